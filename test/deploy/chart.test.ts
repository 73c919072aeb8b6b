import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { toleratesOutOfService } from "../../src/cluster/taints.ts";
import { parseConfig } from "../../src/config/file.ts";
import { REPO, run } from "../lab/process.ts";
import { promtool } from "../metrics/promtool.ts";
import { CHART, IMAGE, isHook, objectsOf, ofKind, permissions, render } from "./chart.ts";

const read = (path: string) => readFileSync(join(REPO, path), "utf8");

const ofBridge = async (example: string, values: object = {}) =>
  permissions((await render(example, { rbac: { userRoles: false }, ...values })).filter((each) => !isHook(each)));

test("the plain manifests, the values schema and the chart's CRD are current", async () => {
  await expect(run(process.execPath, ["scripts/manifests.ts", "--check"], { cwd: REPO })).resolves.toBe("");
});

test("the chart passes helm lint, and has the package's version", async () => {
  const values = `--values=${join(REPO, "deploy/examples/kubevirt.yaml")}`;
  expect(await run("helm", ["lint", "--strict", CHART, IMAGE, values])).toContain("0 chart(s) failed");
  const { version } = JSON.parse(read("package.json"));
  expect(parse(read("deploy/chart/Chart.yaml"))).toMatchObject({ version, appVersion: version });
});

test("the schema knows exactly the keys of values.yaml", () => {
  const { global: _, ...known } = JSON.parse(read("deploy/chart/values.schema.json")).properties;
  expect(Object.keys(known).toSorted()).toEqual(Object.keys(parse(read("deploy/chart/values.yaml"))).toSorted());
});

test.each(["kubevirt", "vsphere", "hosted"])("the bridge accepts the config of the %s example", async (example) => {
  const config = { policy: { stuckAfter: "1m", maxUnhealthy: 3 }, limits: { burst: 2_000_000 } };
  const text = ofKind(await render(example, { config }), "ConfigMap").data["config.yaml"];
  expect(parseConfig(text, example)).toMatchObject({
    providers: [{}],
    policy: { mode: "recover", stuckAfter: 60_000, maxUnhealthy: { count: 3 } },
    lease: { namespace: "kube-system", name: "nodebridge" },
    limits: { workload: { burst: 2_000_000 } },
  });
});

test.each([
  ["a misspelt value", { replicas: 3 }, /replicas/],
  ["a misspelt policy", { config: { policy: { powerOfAfter: "5m" } } }, /powerOfAfter/],
  ["releasing heartbeats", { config: { policy: { releaseLeasesIn: ["kube-node-lease"] } } }, /heartbeats/],
  ["no provider", { config: { providers: [] } }, /Set config.providers/],
  ["the API without a certificate", { api: { enabled: true } }, /Set api.tlsSecretName/],
  ["hosting without a kubeconfig", { placement: "hosted" }, /Set hosted.kubeconfigSecret.name/],
  ["a toleration of everything", { tolerations: [{ operator: "Exists" }] }, /out-of-service/],
  ["a toleration of our taint", { tolerations: [{ key: "node.kubernetes.io/out-of-service" }] }, /out-of-service/],
])("%s is refused", async (_, values, message) => {
  await expect(render("kubevirt", values)).rejects.toThrow(message);
});

test("no shipped role has a wildcard, and a Secret is read only by name", async () => {
  const plain = objectsOf(await run("kubectl", ["kustomize", join(REPO, "deploy/manifests")]));
  const all = [...plain, ...(await render("vsphere")), ...(await render("hosted", {}, "tenant-a"))];
  expect(JSON.stringify(all.flatMap(({ rules = [] }) => rules))).not.toContain("*");
  expect(permissions(all).filter((permission) => /secrets|configmaps/.test(permission))).toEqual([
    "get secrets kube-system nodebridge-infra",
    "get configmaps kube-system vsphere-cloud-config",
    "get secrets kube-system vsphere-cloud-secret",
    "get secrets tenant-a nodebridge-infra",
  ]);
});

test("a permission is granted only with the value that needs it", async () => {
  const base = await ofBridge("kubevirt");
  const added = async (values: object) => (await ofBridge("kubevirt", values)).filter((each) => !base.includes(each));
  expect(await added({ config: { policy: { deleteNodeAfter: "never" } } })).toEqual([]);
  expect(await added({ config: { policy: { deleteNodeAfter: 0 } } })).toEqual(["delete nodes"]);
  const policy = { releaseLeasesIn: ["csi", "csi"] };
  expect(await added({ config: { policy } })).toEqual(["list leases csi", "patch leases csi"]);
  expect(await added({ config: { policy, mode: "observe" } })).toEqual(["list leases csi"]);
  expect(await added({ api: { enabled: true, tlsSecretName: "tls" } })).toEqual([
    "create tokenreviews",
    "create subjectaccessreviews",
  ]);
  expect(await added({ config: { providers: [{ name: "dc", type: "vsphere", configFile: "/a" }] } })).toEqual([
    "list cnsvspherevolumemigrations",
    "get leases external-attacher-leader-csi-vsphere-vmware-com",
  ]);
});

test("observe mode may write only NodeVMs, Events and its Lease", async () => {
  const granted = await ofBridge("kubevirt", { config: { mode: "observe", policy: { deleteNodeAfter: "1h" } } });
  const written = granted
    .filter((permission) => !/^(get|list|watch) /.test(permission))
    .map((permission) => permission.split(" ")[1]);
  expect(new Set(written)).toEqual(new Set(["events", "nodevms", "leases"]));
});

test("a hosted release has nothing cluster-wide, and its tenant side has no pod and no config", async () => {
  const hosted = await render("hosted", {}, "tenant-a");
  expect(new Set(hosted.map(({ metadata }) => metadata.namespace))).toEqual(new Set(["tenant-a"]));
  // The name of a management node could be that of a tenant's.
  expect(JSON.stringify(hosted)).not.toMatch(/NODE_NAME|POD_UID/);

  const tenant = await render("hosted", { placement: "tenant" });
  const kinds = tenant.map(({ kind }) => kind).filter((kind) => !kind.includes("Role"));
  expect(kinds.toSorted((a, b) => a.localeCompare(b))).toEqual(["CustomResourceDefinition", "ServiceAccount"]);
  expect(permissions(tenant).join()).not.toContain("secrets");
});

test("the pods are placed like a cloud controller manager's, and leave a dead node", async () => {
  const pods = (await render("kubevirt")).flatMap(({ spec }) => spec?.template?.spec ?? []);
  expect(pods).toHaveLength(2);
  for (const { priorityClassName, tolerations } of pods) {
    expect(priorityClassName).toBe("system-cluster-critical");
    expect(toleratesOutOfService(tolerations, "NoSchedule")).toBe(false);
    expect(toleratesOutOfService(tolerations, "NoExecute")).toBe(false);
  }
  const plain = ofKind(await render("kubevirt", { priorityClassName: "", tolerations: [] }), "Deployment");
  expect(Object.keys(plain.spec.template.spec).filter((key) => /priority|tolerations/.test(key))).toEqual([]);
});

test.each([
  ["the image's by default", {}, [], 65532],
  ["the one given for the container", { securityContext: { runAsGroup: 7 } }, [], 7],
  ["the one given for the pod", { podSecurityContext: { runAsGroup: 8 } }, [], 8],
  ["left to OpenShift", {}, ["--api-versions=security.openshift.io/v1"], undefined],
])("the containers' group is %s", async (_, values, flags, group) => {
  const objects = await render("kubevirt", values, "kube-system", ...flags);
  const pods = objects.flatMap(({ spec }) => spec?.template?.spec ?? []);
  const contexts = pods.map((pod) => ({ ...pod.securityContext, ...pod.containers[0].securityContext }));
  expect(contexts.map(({ runAsGroup }) => runAsGroup)).toEqual([group, group]);
  expect(contexts.filter((context) => "runAsUser" in context || "fsGroup" in context)).toEqual([]);
});

test("the monitoring objects select this release's own series", async () => {
  const on = { enabled: true };
  const metrics = { serviceMonitor: on, prometheusRule: on, dashboard: on };
  const objects = await render("hosted", { metrics, fullnameOverride: "bridge" }, "tenant-a");
  const service = ofKind(objects, "Service");
  const { selector, endpoints } = ofKind(objects, "ServiceMonitor").spec;
  expect(service.metadata).toMatchObject({ name: "bridge", labels: selector.matchLabels });
  expect(service.spec.ports).toMatchObject([{ name: endpoints[0].port }]);

  const { spec } = ofKind(objects, "PrometheusRule");
  for (const { expr } of spec.groups[0].rules) expect(expr).toContain('{job="bridge",namespace="tenant-a"');
  expect(await promtool(["check", "rules"], spec)).toContain("SUCCESS");
  const dashboard = objects.find(({ metadata }) => metadata.name === "bridge-dashboard").data["nodebridge.json"];
  expect(JSON.parse(dashboard)).toEqual(JSON.parse(read("deploy/chart/files/dashboard.json")));
});
