/** A new kind of infrastructure takes one folder, and its name in `providers/index.ts`. */
import { readdirSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { beforeEach, expect, test, vi } from "vitest";
import { main } from "../../src/cli/program.ts";
import { slimNode } from "../../src/cluster/objects.ts";
import { parseConfig } from "../../src/config/file.ts";
import { object } from "../kube/server.ts";
import { cluster, file, HEAD, kubeconfig } from "./cluster.ts";

vi.mock("../../providers/index.ts", async (original) => {
  const { providerTypes } = await original<typeof import("../../providers/index.ts")>();
  return { providerTypes: { ...providerTypes, acme: (await import("./acme.ts")).acme } };
});

beforeEach(() => void vi.stubEnv("KUBERNETES_SERVICE_HOST", ""));

async function output(...args: string[]): Promise<string> {
  let text = "";
  const spies = [process.stdout, process.stderr].map((stream) =>
    vi.spyOn(stream, "write").mockImplementation((chunk) => Boolean((text += String(chunk)))),
  );
  await main(args);
  for (const spy of spies) spy.mockRestore();
  return text;
}

async function status(objects: Record<string, object>, ...flags: string[]): Promise<string> {
  return output("status", "--kubeconfig", kubeconfig("k", (await cluster(objects)).connection.server), ...flags);
}

const configWith = (keys: string) => `${HEAD}providers:\n- {name: mine, type: acme, ${keys}}`;
const installed = (keys: string) => ({
  "kube-system/configmaps/nodebridge": { data: { "config.yaml": configWith(keys) } },
});
const SECRET = { "acme/secrets/login": { data: { login: btoa("from-secret") } } };

test("the help lists its name and its flags", async () => {
  expect(await output("--help")).toMatch(/KubeVirt, vSphere or Acme.*--acme-login <file> .*--acme-region <name> /s);
});

test("its flags make a provider, and are checked by its schema", async () => {
  const login = ["--acme-login", file("login", "from-file")];
  expect(await status({}, ...login, "--acme-region", "north")).toContain("acme in north with from-file");
  expect(await status({}, ...login, "--acme-region", "west")).toContain("--acme-region: ");
});

test("its entry in a config file is read as leniently as any, and its mistakes are named", async () => {
  file("login", "from-file");
  const config = file("c.yaml", configWith("Login_File: login, region: North"));
  expect(await status({}, "--config", config)).toContain("mine in north with from-file");
  expect(() => parseConfig(configWith("regoin: north"), "c")).toThrow('Did you mean "region"?');
  expect(() => parseConfig(configWith("loginFile: "), "c")).toThrow("loginFile: it is empty");
});

test("its flag replaces the installed provider's credentials, and keeps the other keys", async () => {
  const objects = { ...SECRET, ...installed("region: north, secretRef: {namespace: acme, name: login}") };
  expect(await status(objects, "--acme-login", file("login", "from-file"))).toContain("mine in north with from-file");
});

test("an installed entry may name no file, even with a flag for another key", async () => {
  const objects = installed(`loginFile: ${file("login", "from-file")}`);
  expect(await status(objects, "--acme-region", "north")).toMatch(/is not read.*--acme-login FILE/);
});

test("it is discovered, and is named if nothing is", async () => {
  expect(await status(SECRET)).toMatch(/acme in south with from-secret.*found in Secret acme\/login/);
  expect(await status({})).toMatch(/or Acme config was found.*, or --acme-login FILE --acme-region NAME\./s);
});

test("the cache keeps the Node annotations that it asks for", () => {
  const metadata = { ...object("node").metadata, annotations: { "acme.example/vm": "a", "other.example/vm": "b" } };
  expect(slimNode({ metadata }, () => true).idAnnotations).toEqual({ "acme.example/vm": "a" });
});

test("no code in src names a provider, but for the part that runs in KubeVirt's infra cluster", () => {
  const root = resolve(import.meta.dirname, "../../src");
  const code = readdirSync(root, { recursive: true, encoding: "utf8" })
    .filter((path) => path.endsWith(".ts") && !/^(hosts\/|cli\/(hosts-|fence\/))/.test(path))
    .flatMap((path) => readFileSync(join(root, path), "utf8").split("\n"))
    .filter((line) => !/^\s*(\/\/|\/?\*)/.test(line));
  const inTreeVolume = /vsphereVolume|IN_TREE_VSPHERE_DRIVER/; // a field of Kubernetes' own API
  const helpExample =
    /--vsphere-config csi-vsphere\.conf|--kubevirt-kubeconfig infra\.kubeconfig|In KubeVirt's infra cluster:|a KubeVirt host,/;
  expect(code.length).toBeGreaterThan(1000);
  expect(
    code.filter(
      (line) => /kubevirt|vsphere|harvester/i.test(line) && !inTreeVolume.test(line) && !helpExample.test(line),
    ),
  ).toEqual([]);
});
