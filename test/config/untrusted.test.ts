/** Text found in the cluster never makes a command run a program or read a file. */
import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { stringify } from "yaml";
import { type ConfigFlags, createProvider, loadSetup, planProviders, withInstalled } from "../../src/config/load.ts";
import { inClusterConnection } from "../../src/kube/connection.ts";
import { silentLog } from "../../src/support/log.ts";
import { json, scripted } from "../kube/server.ts";
import { createAuthority } from "../lab/certs.ts";
import { cluster, file, folder, HEAD, kubeconfig, kubeconfigOf } from "./cluster.ts";

// A pod's account is at a fixed path, which a test must not write to.
vi.mock("../../src/kube/connection.ts", async (original) => ({ ...(await original()), inClusterConnection: vi.fn() }));

const marker = join(folder, "marker");
const exec = { command: "touch", args: [marker] };
const local = file("local", "local-token");
const ca = file("ca.pem", (await createAuthority()).caPem);
const CSI_SECRET = "kubevirt-csi-driver/secrets/infra-cluster-credentials";
const secretRef = { namespace: "kubevirt-csi-driver", name: "infra-cluster-credentials" };

let infra: string;
beforeEach(async () => {
  rmSync(marker, { force: true });
  vi.stubEnv("KUBERNETES_SERVICE_HOST", "");
  vi.stubEnv("KUBECONFIG", "");
  infra = (await scripted((response) => json(response, 403, {}))).client.connection.server;
});

const secret = (text: string, key = "kubeconfig") => ({ data: { [key]: Buffer.from(text).toString("base64") } });
const installed = (provider: object) => ({
  "kube-system/configmaps/nodebridge": {
    data: { "config.yaml": HEAD + stringify({ providers: [{ name: "infra", ...provider }] }) },
  },
});
const vsphereConf = (keys: string) => ({
  "vmware-system-csi/secrets/vsphere-config-secret": secret(
    `[VirtualCenter "127.0.0.1"]\n${keys}\n[Global]\n${keys}`,
    "csi-vsphere.conf",
  ),
});

/** What a command does, up to its first requests to KubeVirt. */
async function connect(objects: Record<string, object>, more: ConfigFlags = {}, where = "desk") {
  const { connection } = await cluster(objects);
  if (where !== "desk") vi.stubEnv("KUBERNETES_SERVICE_HOST", "127.0.0.1");
  vi.mocked(inClusterConnection).mockReturnValue(connection);
  const flags = { kubeconfig: where === "own pod" ? undefined : kubeconfig("workload", connection.server), ...more };
  const setup = await withInstalled(await loadSetup(flags), flags);
  const [plan] = await planProviders(setup, flags);
  const provider = await createProvider(plan!, setup, silentLog);
  onTestFinished(() => provider.close());
  if (plan!.entry.type === "kubevirt") await provider.check({ detach: false, power: false });
  return provider;
}

describe.each<[string, (yaml: string) => string]>([
  ["as it is", (yaml) => yaml],
  ["indented with no-break spaces", (yaml) => yaml.replaceAll(/^ +/gm, (indent) => "\u00a0".repeat(indent.length))],
  ["inside a cloud-config", (yaml) => stringify({ kubeconfig: yaml })],
])("a discovered kubeconfig, %s,", (_, saved) => {
  test.each<[string, object, object?]>([
    ["exec", { exec }],
    ["auth-provider", { "auth-provider": { name: "gcp", config: { "cmd-path": "touch", "cmd-args": marker } } }],
    ["auth-provider", { "auth-provider": { name: "any", config: { tokenFile: local } } }],
    ["tokenFile", { tokenFile: local }],
    ["token-file", { "token-file": local }],
    ["client-key", { "client-key": local }],
    ["client-certificate", { "client-certificate": local }],
    ["certificate-authority", { token: "t" }, { "certificate-authority": ca }],
  ])("may not have %s", async (key, user, more) => {
    const text = saved(stringify(kubeconfigOf(infra, user, more)));
    const outcome = await connect({ [CSI_SECRET]: secret(text) }).catch((error) => error);
    expect(existsSync(marker)).toBe(false);
    expect(outcome).toMatchObject({ name: "ConfigError", message: expect.stringContaining(`"${key}"`) });
    expect(outcome.message).toMatch(/^Secret kubevirt-csi-driver\/infra-cluster-credentials.*--kubevirt-kubeconfig/);
  });

  test("may have inline credentials, whatever they spell", async () => {
    const text = saved(stringify(kubeconfigOf(infra, { token: "exec" })));
    expect((await connect({ [CSI_SECRET]: secret(text) })).endpoints).toEqual([`${infra} (namespace vms)`]);
  });
});

test("a Secret that gains a plugin is refused at the reload", async () => {
  const objects = { [CSI_SECRET]: secret(stringify(kubeconfigOf(infra, { token: "t" }))) };
  const provider = await connect(objects);
  objects[CSI_SECRET] = secret(stringify(kubeconfigOf(infra, { exec })).replaceAll("  ", "\u00a0\u00a0"));
  await expect(provider.reload()).rejects.toThrow('"exec"');
  expect(existsSync(marker)).toBe(false);
});

test("a flag for the namespace does not vouch for the installed bridge's Secret", async () => {
  const objects = {
    ...installed({ type: "kubevirt", secretRef }),
    [CSI_SECRET]: secret(stringify(kubeconfigOf(infra, { exec }))),
  };
  await expect(connect(objects, { kubevirtNamespace: "vms" })).rejects.toThrow('"exec"');
  expect(existsSync(marker)).toBe(false);
});

describe.each<[string, () => Record<string, object>]>([
  ["a cloud-config's kubeconfig", () => ({ [CSI_SECRET]: secret(`kubeconfig: ${kubeconfig("mine", infra)}`) })],
  ["an installed kubeconfig", () => installed({ type: "kubevirt", kubeconfig: kubeconfig("mine", infra) })],
  ["an installed cloud-config", () => installed({ type: "kubevirt", configFile: kubeconfig("mine", infra) })],
  ["an installed provider's use of the pod's token", () => installed({ type: "kubevirt", namespace: "vms" })],
  [
    "an installed vsphere.conf",
    () => installed({ type: "vsphere", configFile: file("conf", "[Global]\nserver=127.0.0.1\nuser=u\npassword=p") }),
  ],
  ["a ca-file", () => vsphereConf(`user=u\npassword=p\nca-file=${ca}`)],
  [
    "a secrets-directory",
    () => {
      for (const part of ["username", "password"]) file(`127.0.0.1.${part}`, "x");
      return vsphereConf(`secrets-directory=${folder}`);
    },
  ],
])("%s, named in the cluster,", (_, objects) => {
  test("is not read by a command, even in a pod of another cluster", async () => {
    await expect(connect(objects(), {}, "other pod")).rejects.toThrow(/is not read.*pass --kubevirt-kubeconfig/s);
  });

  test("is read in a pod that runs on that cluster's own account", async () => {
    expect((await connect(objects(), {}, "own pod")).endpoints).toHaveLength(1);
  });
});

test("a discovered kubeconfig runs nothing in the bridge's own pod either", async () => {
  const objects = { [CSI_SECRET]: secret(stringify(kubeconfigOf(infra, { exec }))) };
  await expect(connect(objects, {}, "own pod")).rejects.toThrow('"exec"');
});

test.each<[string, (text: string) => ConfigFlags]>([
  ["a flag", (text) => ({ kubevirtKubeconfig: file("mine", text) })],
  [
    "--config",
    () => ({
      config: file("config.yaml", HEAD + stringify({ providers: [{ name: "a", type: "kubevirt", secretRef }] })),
    }),
  ],
])("a kubeconfig that the operator names with %s may run its plugin", async (_, flags) => {
  const text = stringify(kubeconfigOf(infra, { exec }));
  await connect({ ...installed({ type: "kubevirt", secretRef }), [CSI_SECRET]: secret(text) }, flags(text));
  expect(existsSync(marker)).toBe(true);
});
