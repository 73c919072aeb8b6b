/** Every file and Secret that we read is decoded by the same rule. */
import { describe, expect, test } from "vitest";
import { schema } from "../../providers/kubevirt/config.ts";
import { loadTarget } from "../../providers/kubevirt/target.ts";
import { loadSettings } from "../../providers/vsphere/config/load.ts";
import { findInstalled } from "../../src/config/installed.ts";
import { workloadConnection } from "../../src/config/kubeconfig.ts";
import { loadSetup } from "../../src/config/load.ts";
import { createSources } from "../../src/config/sources.ts";
import { cluster, file, folder, HEAD, kubeconfig, kubeconfigOf } from "./cluster.ts";

const SERVER = "https://127.0.0.1:1";
const ref = { namespace: "ns", name: "a" };
const files = createSources(undefined as never, folder);
const kubeconfigText = (user: object) => JSON.stringify(kubeconfigOf(SERVER, user), null, 2);
const utf16 = (text: string) => Buffer.from(text, "utf16le");

async function bearer(text: string | Buffer): Promise<string> {
  const connection = await workloadConnection({ kubeconfig: file("workload", text) });
  return ((await connection.credentials()).headers as any).Authorization;
}

async function vspherePassword(keys: object, sources: object = {}): Promise<string> {
  return (await loadSettings(keys as any, { ...files, ...sources }))[0]!.password;
}

const inConf = (bytes: Buffer) => vspherePassword({ configFile: file("vsphere.conf", bytes) });
const loginFrom = (keys: string) => ({ configFile: file("login.conf", `[VirtualCenter "vc"]\n${keys}`) });
const inSecret = (data: object) =>
  vspherePassword(loginFrom("secret-name=a\nsecret-namespace=ns"), {
    secret: async () => ({ "vc.username": Buffer.from("u"), ...data }),
  });

async function vmNamespace(keys: object, sources: object = {}): Promise<string> {
  const config = schema.parse({ name: "a", type: "kubevirt", kubeconfig: kubeconfig("infra", SERVER), ...keys });
  return (await loadTarget(config, { ...files, ...sources })).namespace;
}

const INI = '[VirtualCenter "vc"]\nuser = u\npassword = wanted\n';
const CONFIG = `${HEAD}leaderElection:\n  name: wanted\n`;

type Format = [name: string, text: string, read: (bytes: Buffer) => Promise<string>, place: string];

// prettier-ignore
describe.each<Format>([
  ["the config", CONFIG, async (bytes) => (await loadSetup({ config: file("c.yaml", bytes), kubeconfig: kubeconfig("k", SERVER) })).config.lease.name, "c.yaml"],
  ["a kubeconfig", kubeconfigText({ token: "wanted" }), bearer, "workload"],
  ["a token file", "wanted\n", (bytes) => bearer(kubeconfigText({ tokenFile: file("token", bytes) })), "token"],
  ["a cloud-config", "namespace: wanted\n", (bytes) => vmNamespace({ configFile: file("cloud", bytes) }), "cloud"],
  ["a kubeconfig in a Secret", kubeconfigText({}).replace("vms", "wanted"), (value) => vmNamespace({ kubeconfig: undefined, secretRef: ref }, { secret: async () => ({ value }) }), "Secret ns/a, key value"],
  ["vSphere's INI", INI, inConf, "vsphere.conf"],
  ["vSphere's YAML", "vcenter:\n  vc:\n    user: u\n    password: wanted\n", inConf, "vsphere.conf"],
  ["a password in a Secret", "wanted\n", (bytes) => inSecret({ "vc.password": bytes }), "Secret ns/a, key vc.password"],
  ["a password file", "wanted\n", (bytes) => {
    file("vc.username", "u");
    file("vc.password", bytes);
    return vspherePassword(loginFrom("secrets-directory=."));
  }, "vc.password"],
])("%s", (_, text, read, place) => {
  const windows = `\ufeff${text.replaceAll("\n", "\r\n")}`;

  test.each([
    ["UTF-8", Buffer.from(windows)],
    ["UTF-16LE", utf16(windows)],
    ["UTF-16BE", utf16(windows).swap16()],
  ])("is read in %s with a BOM and CRLF", async (_, bytes) => expect(await read(bytes)).toMatch(/^(Bearer )?wanted$/));

  test.each([
    ["UTF-16LE with no BOM", utf16(text), /UTF-16 with no byte order mark.*Save it as UTF-8/],
    ["UTF-16BE with no BOM", utf16(text).swap16(), /UTF-16 with no byte order mark.*Save it as UTF-8/],
    ["Latin-1", Buffer.from(text.replace("wanted", "wänted"), "latin1"), /line \d+: .*not valid.*Save it as UTF-8/],
    ["UTF-16 that is cut short", utf16(windows).subarray(0, -1), /line \d+: .*not valid.*Save it as UTF-8/],
  ])("is refused in %s", async (_, bytes, message) => {
    const error = await read(bytes).catch((thrown) => thrown);
    expect(error).toMatchObject({ name: "ConfigError", message: expect.stringMatching(message) });
    expect(error.message).toContain(place);
    expect(error.message).not.toContain("nted");
  });
});

test("a Latin-1 character in a comment does no harm", async () => {
  const commented = (text: string) => Buffer.from(text.replace("\n", " # Büro\n"), "latin1");
  expect(await inConf(commented(`; Büro\n${INI}`))).toBe("wanted");
  expect(await vmNamespace({ configFile: file("cloud", commented("namespace: wanted\n")) })).toBe("wanted");
});

// Such a file is valid UTF-8, so `kubectl create configmap` stores it as text.
describe.each<[string, string, (value: string) => Promise<string>]>([
  [
    "the installed config",
    CONFIG,
    async (value) => {
      const client = await cluster({ "kube-system/configmaps/nodebridge": { data: { "config.yaml": value } } });
      return (await findInstalled(client, undefined)).config.lease.name;
    },
  ],
  ["vsphere.conf", INI, (value) => vspherePassword({ configMapRef: ref }, { configMap: async () => ({ value }) })],
])("%s in a ConfigMap", (_, text, read) => {
  test("is read with a BOM and CRLF", async () => {
    expect(await read(`\ufeff${text.replaceAll("\n", "\r\n")}`)).toBe("wanted");
  });

  test("is refused in UTF-16 with no BOM", async () => {
    await expect(read(utf16(text).toString())).rejects.toThrow(/^ConfigMap .*UTF-16 with no byte order mark/);
  });
});

test("a Secret may hold binary data under keys that we do not read", async () => {
  expect(await inSecret({ "vc.password": Buffer.from("pä"), keystore: Buffer.from([0, 0xff]) })).toBe("pä");
});
