import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll, expect, it, vi } from "vitest";
import { parseCloudConfig } from "../../../providers/kubevirt/cloud-config.ts";
import { schema } from "../../../providers/kubevirt/config.ts";
import { loadTarget } from "../../../providers/kubevirt/target.ts";
import { createSources } from "../../../src/config/sources.ts";
import { ConfigError } from "../../../src/support/errors.ts";

const directory = mkdtempSync(join(tmpdir(), "kubevirt-config-"));
afterAll(() => rmSync(directory, { recursive: true }));
vi.stubEnv("KUBERNETES_SERVICE_HOST", "");

const kubeconfig = (server: string, namespace = "from-context") => `apiVersion: v1
kind: Config
clusters: [{name: c, cluster: {server: "https://${server}.example.com"}}]
users: [{name: u, user: {token: very-secret-token}}]
contexts: [{name: x, context: {cluster: c, user: u, namespace: "${namespace}"}}]
current-context: x
`;
writeFileSync(join(directory, "infra"), kubeconfig("file"));
const CLOUD_CONFIG = "kubeconfig: infra\nnamespace: tenant-a\nloadBalancer:\n  enabled: true\n";
const ref = { namespace: "kube-system", name: "infra" };

interface Given {
  byFlags?: boolean;
  config?: object;
  file?: string | Buffer;
  secret?: Record<string, string>;
  configMap?: Record<string, string>;
}

async function load({ byFlags, config, file, secret, configMap }: Given): Promise<string> {
  if (file !== undefined) writeFileSync(join(directory, "cloud-config"), file);
  const keys = {
    configFile: file === undefined ? undefined : "cloud-config",
    secretRef: secret && ref,
    configMapRef: configMap && ref,
  };
  const { connection, namespace } = await loadTarget(
    { ...schema.parse({ name: "kv", type: "kubevirt", ...keys, ...config }), byFlags },
    {
      ...createSources(undefined as never, directory),
      secret: async () => Object.fromEntries(Object.entries(secret!).map(([key, value]) => [key, Buffer.from(value)])),
      configMap: async () => configMap!,
    },
  );
  return `${new URL(connection.server).hostname.split(".")[0]} ${namespace}`;
}

// prettier-ignore
it.each<Given & { when: string; want: string }>([
  { when: "a kubeconfig file", config: { kubeconfig: "infra" }, want: "file from-context" },
  { when: "a cloud-config", file: CLOUD_CONFIG, want: "file tenant-a" },
  { when: "a namespace of its own", file: CLOUD_CONFIG, config: { namespace: "mine" }, want: "file mine" },
  { when: "a cloud-config with no namespace", file: "kubeconfig: infra\nnamespace:\n", want: "file from-context" },
  { when: "a namespace that looks like a number", file: "kubeconfig: infra\nnamespace: 0042\n", want: "file 0042" },
  { when: "a BOM and CRLF", file: `\uFEFF${CLOUD_CONFIG.replaceAll("\n", "\r\n")}`, want: "file tenant-a" },
  { when: "UTF-16", file: Buffer.from(`\uFEFF${CLOUD_CONFIG}`, "utf16le"), want: "file tenant-a" },
  { when: "no-break spaces", file: CLOUD_CONFIG.replaceAll(" ", "\u00a0"), want: "file tenant-a" },
  { when: "aliases", file: "x: &a tenant-a\ny: &b {kubeconfig: infra}\nnamespace: *a\n<<: *b\n", want: "file tenant-a" },
  { when: "a kubeconfig with a merge", file: `x: &a {namespace: merged}\n${kubeconfig("a").replace('namespace: "from-context"', "<<: *a")}`, want: "a merged" },
  { when: "other letter case", file: "KubeConfig: infra\nNAMESPACE: Tenant-A\n", want: "file tenant-a" },
  { when: "a kubeconfig inside the cloud-config", file: `kubeconfig: |\n${kubeconfig("inline").replaceAll(/^/gm, "  ")}`, want: "inline from-context" },
  { when: "Harvester's cloud-config", file: kubeconfig("harvester", "guests"), want: "harvester guests" },
  { when: "a ConfigMap", configMap: { "cloud-config": `\uFEFF${CLOUD_CONFIG}`, other: "" }, want: "file tenant-a" },
  { when: "a Secret", secret: { value: "", kubeconfig: kubeconfig("secret") }, want: "secret from-context" },
  { when: "Cluster API's Secret", secret: { value: kubeconfig("secret"), other: "" }, want: "secret from-context" },
  { when: "a Secret with one key", secret: { anything: kubeconfig("secret") }, want: "secret from-context" },
  { when: "a Secret beside a cloud-config whose path is not here", file: "kubeconfig: /nowhere\nnamespace: tenant-a", secret: { kubeconfig: kubeconfig("secret") }, want: "secret tenant-a" },
])("reads $when", async (given) => {
  expect(await load(given)).toBe(given.want);
});

// prettier-ignore
it.each<Given & { when: string; want: RegExp }>([
  { when: "nothing, outside a pod", want: /no kubeconfig.*Set "kubeconfig" or "secretRef"/ },
  { when: "no namespace anywhere", file: kubeconfig("a", ""), want: /no namespace.*Set "namespace"/ },
  { when: "flags, and no kubeconfig", byFlags: true, want: /no kubeconfig.*Pass --kubevirt-kubeconfig FILE/ },
  { when: "flags, and no namespace", byFlags: true, file: kubeconfig("a", ""), want: /Set --kubevirt-namespace to/ },
  { when: "a path that is not here", file: "kubeconfig: /nowhere", want: /cloud-config, key "kubeconfig": Cannot read \/nowhere.*"secretRef"/ },
  { when: "a key set twice", file: `${CLOUD_CONFIG}Namespace: b`, want: /cloud-config, line 5: "namespace" is set twice/ },
  { when: "a list for a namespace", file: "kubeconfig: infra\nnamespace: [a]", want: /line 2: "namespace" must be text/ },
  { when: "a bad namespace", file: "namespace: a/b", want: /line 1: "namespace" is not/ },
  { when: "broken YAML", file: 'namespace: a\n\ttoken: "very-secret-token', want: /line 2: not valid YAML/ },
  { when: "a list for a token", file: kubeconfig("a").replace("very-secret-token", "[$&]"), want: /user "u": token has the wrong form/ },
  { when: "an empty file", file: "", want: /neither a kubeconfig nor a KubeVirt cloud-config/ },
  { when: "a vsphere.conf", file: "Global\nuser = very-secret-token", want: /neither a kubeconfig/ },
  { when: "a Secret with other keys", secret: { a: "", b: "" }, want: /Secret kube-system\/infra has no key "kubeconfig".*a, b/ },
])("refuses $when, naming the place and never the content", async (given) => {
  const error = await load(given).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(ConfigError);
  expect(error.message).toMatch(given.want);
  expect(error.message).not.toContain("very-secret-token");
});

it.each([
  { kubeconfig: "a", secretRef: ref },
  { configFile: "a", configMapRef: ref },
  { vmSelector: "a=b=c" },
  { vmSelector: "a=b," },
  { absenceGrace: 120 },
  { namespace: "a/b" },
  { drivers: [] },
])("the schema refuses %j", (keys) => {
  expect(schema.safeParse({ name: "kv", type: "kubevirt", ...keys }).success).toBe(false);
});

it("any text is a cloud-config or a clear error", () => {
  const pieces = fc.constantFrom(
    "kubeconfig",
    "namespace",
    ": ",
    ":",
    "\n",
    "  ",
    "- ",
    "? ",
    "*a",
    "&a ",
    "[",
    "{",
    "}",
    '"',
    "|",
    "---",
    "!!x ",
    "a",
  );
  const outcome = (text: string) => {
    try {
      return typeof parseCloudConfig(text, "file") === "object";
    } catch (error) {
      return error instanceof ConfigError;
    }
  };
  fc.assert(fc.property(fc.string({ unit: pieces, maxLength: 14 }), outcome), { seed: 1, numRuns: 3000 });
});
