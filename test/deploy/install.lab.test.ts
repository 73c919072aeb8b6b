/** Installs the product in each way that the docs give, and lets it recover a node. */
import { chmodSync, existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { request } from "node:https";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { gunzipSync } from "node:zlib";
import { beforeAll, expect } from "vitest";
import { missingAccess } from "../../src/kube/access.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { createAuthority } from "../lab/certs.ts";
import { connectionTo, type ControlPlane, kubeconfigText, userOf } from "../lab/control-plane.ts";
import { eventually, isReady, LEASES, NAMESPACES, PODS, type Scene, useLab } from "../lab/index.ts";
import type { KubeVirtInfra } from "../lab/kubevirt/index.ts";
import { REPO, run } from "../lab/process.ts";
import { dashboardQueries, firing, samplesOf, scraped, testRules } from "../metrics/promtool.ts";
import { CHART, IMAGE, ofKind, render } from "./chart.ts";
import { expectLicenses, fromArchive, fromDockerfile, fromGit } from "./package.ts";
import { CONFIG_MAPS, type RunningPod, runPod, SECRETS } from "./pod.ts";

const { scenario, lab } = useLab({ crd: false });
const KUBEVIRT = { only: "kubevirt" } as const;
const RESTRICTED = { "pod-security.kubernetes.io/enforce": "restricted" };
const HOSTED = `--values=${join(REPO, "deploy/examples/hosted.yaml")}`;

function helm(plane: ControlPlane, namespace: string, args: string[], values?: object): Promise<string> {
  const given = values ? [CHART, IMAGE, "--values=-"] : [];
  const env = { PATH: process.env["PATH"], HOME: lab().directory, KUBECONFIG: plane.adminKubeconfig };
  return run("helm", [...args, ...given, `--namespace=${namespace}`], { env, input: JSON.stringify(values) });
}

const restrict = ({ admin }: ControlPlane, name: string) =>
  admin.patch(NAMESPACES, { name }, { metadata: { labels: RESTRICTED } });
const addSecret = ({ admin }: ControlPlane, namespace: string, name: string, stringData: object) =>
  admin.create(SECRETS, { namespace }, { metadata: { name }, stringData });

function podsOf(namespace: string, component: string): any[] {
  const all = lab()
    .cluster.pods.all()
    .filter(({ metadata }) => metadata.namespace === namespace && !metadata.deletionTimestamp);
  return all.filter(({ metadata }) => metadata.labels?.["app.kubernetes.io/component"] === component);
}

async function start(scene: Scene, plane: ControlPlane, namespace: string, spec: any): Promise<RunningPod> {
  const pod = await runPod(plane, scene.lab.directory, namespace, spec);
  scene.defer(() => pod.child.kill());
  return pod;
}

/** The text of a kubeconfig for the infra cluster's shipped account. */
const infraKubeconfig = async ({ infra }: Scene<KubeVirtInfra>) =>
  readFileSync((await infra.providerConfig())["kubeconfig"] as string, "utf8");

async function recover(scene: Scene, { node, spare, app }: Awaited<ReturnType<Scene["pair"]>>): Promise<void> {
  await scene.confirmed();
  await node.kill();
  await app.runsOn(spare);
  await eventually(() => node.record?.phase === "Recovered");
  expect(await node.disks()).toEqual([]);
  expect(node.outOfService).toHaveLength(1);
}

async function expectNothingLeft({ nodes, lab: { plane } }: Scene, lease: string): Promise<void> {
  await eventually(() => nodes.every((node) => node.outOfService.length === 0 && node.record === undefined));
  expect(JSON.stringify(nodes.map(({ object }) => object.metadata.annotations))).not.toContain("nodebridge.io");
  expect(await plane.admin.get(LEASES, { namespace: "kube-system", name: lease })).toBeUndefined();
}

// The hosted scenario's tenant side. It also gives the whole lab its CRD.
beforeAll(async () => {
  await helm(lab().plane, "kube-system", ["install", "hosted", HOSTED], {
    placement: "tenant",
    fullnameOverride: "hosted",
  });
  await lab().plane.kubectl("wait", "--for=condition=Established", "crd/nodevms.nodebridge.io");
});

scenario<KubeVirtInfra>(
  "helm installs two replicas, which recover a node; an upgrade opens the API; an uninstall leaves no taint",
  async (scene) => {
    const { plane } = scene.lab;
    const [namespace, name] = ["helm-bridge", "by-helm"];
    await plane.admin.create(NAMESPACES, {}, { metadata: { name: namespace, labels: RESTRICTED } });
    await addSecret(plane, namespace, "infra", { kubeconfig: await infraKubeconfig(scene) });
    const [pair, hosts] = await Promise.all([scene.pair(), scene.addNodes(2, { labels: { runs: name } })]);
    const uninitialized = {
      key: "node.cloudprovider.kubernetes.io/uninitialized",
      value: "true",
      effect: "NoSchedule",
    };
    await Promise.all(hosts.map((host) => host.addTaint(uninitialized)));
    const values = {
      fullnameOverride: name,
      clusterName: "lab",
      crds: { install: false },
      nodeSelector: { runs: name },
      networkPolicy: { enabled: true, metricsFrom: [{ podSelector: {} }], egress: [{ ports: [{ port: 443 }] }] },
      config: {
        providers: [
          {
            name: "infra",
            type: "kubevirt",
            namespace: scene.infra.namespace,
            secretRef: { namespace, name: "infra" },
          },
        ],
        policy: { nodeSelector: `lab/scene=${scene.name}` },
      },
    };
    const replicas = async (wanted: (pod: any) => boolean) => {
      await eventually(() => podsOf(namespace, "controller").filter(isReady).filter(wanted).length === 2);
      const pods = podsOf(namespace, "controller");
      expect(new Set(pods.map(({ spec }) => spec.nodeName))).toEqual(new Set(hosts.map((host) => host.name)));
      const running = await Promise.all(pods.map(({ spec }) => start(scene, plane, namespace, spec)));
      await Promise.all(running.map((pod) => eventually(() => pod.passesProbes())));
      return running;
    };

    await helm(plane, namespace, ["install", name], values);
    const first = await replicas(() => true);
    await scene.confirmed();
    const leads = async (pod: RunningPod) => samplesOf(await pod.metrics())['nodebridge_leader{cluster="lab"}'] === 1;
    const leading = await Promise.all(first.map(leads));
    expect(leading.filter(Boolean)).toHaveLength(1);
    const leader = first[leading.indexOf(true)]!;
    const scrape = (wanted: RegExp) =>
      eventually(async () => {
        const page = await leader.metrics();
        expect(page).toMatch(wanted);
        return page;
      });
    const before = await scrape(/provider_checks.*status="failed".* 0\n/);
    expect(before).not.toContain("node=");
    expect(await leader.exec("check")).toMatchObject({ code: 0 });

    // A pause holds the recovery for as long as a scrape needs to see the stranded volume.
    const pause = (until: string | null) => {
      const annotations = { "nodebridge.io/paused-until": until };
      return plane.admin.patch(LEASES, { namespace: "kube-system", name }, { metadata: { annotations } });
    };
    await pause("2999-01-01T00:00:00Z");
    await scrape(/^nodebridge_paused.* 1$/m);
    const recovered = recover(scene, pair);
    const during = await scrape(/^nodebridge_node_stranded_attachments.* 1$/m).finally(() => pause(null));
    await recovered;
    await expectRecoveryInMetrics([before, during, await leader.metrics()]);

    const authority = await createAuthority();
    const { certPem, keyPem } = await authority.issue();
    await addSecret(plane, namespace, "tls", { "tls.crt": certPem, "tls.key": keyPem });
    await helm(plane, namespace, ["upgrade", name], { ...values, api: { enabled: true, tlsSecretName: "tls" } });
    for (const { code } of await Promise.all(first.map(({ child }) => child.kill("SIGTERM")))) expect(code).toBe(0);
    const second = await replicas(({ spec }) => spec.containers[0].ports.length === 2);
    await expectUserRoles(scene, name, { url: `https://${second[0]!.addresses["api"]}`, caPem: authority.caPem });
    const account = userOf({ namespace, serviceAccount: name });
    expect(plane.audit().filter(({ user, code }) => user === account && code === 403)).toEqual([]);

    // The replicas are left running through all of it, as on a node whose kubelet is slow to stop them.
    expect(pair.node.outOfService).toHaveLength(1);
    // F16: an observing bridge may patch the Nodes that have our taint, and no other.
    const observing = { ...values, config: { ...values.config, mode: "observe" } };
    const rendered = await helm(plane, namespace, ["upgrade", name, "--dry-run=server"], observing);
    const patchable = /resources: \[nodes\], resourceNames: (.*), verbs: \[patch\]/.exec(rendered)?.[1] ?? "[]";
    const tainted = scene.nodes.filter((each) => each.outOfService.length > 0);
    expect(scene.nodes.filter((each) => JSON.parse(patchable).includes(each.name))).toEqual(tainted);
    expect(tainted).toHaveLength(1);

    const uninstalled = helm(plane, namespace, ["uninstall", name]);
    await eventually(() => podsOf(namespace, "cleanup").some(isReady));
    const [hook] = podsOf(namespace, "cleanup");
    expect(await (await start(scene, plane, namespace, hook.spec)).child.exited).toMatchObject({ code: 0 });
    await plane.admin.patch(PODS, { ...hook.metadata, subresource: "status" }, { status: { phase: "Succeeded" } });
    await uninstalled;
    await expectNothingLeft(scene, name);
    const kinds = "clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,configmaps,deployments,jobs";
    expect(await plane.kubectl("get", kinds, "-A", "-o=name", `-l=app.kubernetes.io/instance=${name}`)).toBe("");
  },
  KUBEVIRT,
);

/** The pages are from before, during and after one recovery of one volume. */
async function expectRecoveryInMetrics(pages: string[]): Promise<void> {
  const after = samplesOf(pages[2]!.replaceAll(/,?cluster="lab",?/g, "").replaceAll("{}", ""));
  expect(after).toMatchObject({
    'nodebridge_recoveries_total{outcome="Recovered"}': 1,
    nodebridge_recovered_attachments_total: 1,
    nodebridge_recovery_duration_seconds_count: 1,
    'nodebridge_steps_total{step="taint",result="done"}': 1,
    'nodebridge_nodes{phase="Recovered"}': 1,
    'nodebridge_nodes{phase="Healthy"}': 3,
    nodebridge_unrecoverable_nodes: 0,
  });
  // Nothing was stuck or unrecoverable here, so those two panels are rightly empty.
  const hasData = (query: string) => (/nodebridge_(findings|node_unrecoverable)\b/.test(query) ? 0 : 1);
  const panels = dashboardQueries.map((query) => ({
    expr: `count(count_over_time((${query})[3m:1m])) > bool 0`,
    eval_time: "2m",
    exp_samples: hasData(query) ? [{ labels: "{}", value: 1 }] : [],
  }));
  const alerts = [firing(1, []), firing(2, ["NodeBridgeVolumesRecovered"])];
  expect(await testRules(scraped(pages), [...panels, ...alerts])).toContain("SUCCESS");
}

/** Each shipped role gets through the trigger API as far as its name says, and may write no NodeVM. */
async function expectUserRoles(scene: Scene, name: string, api: { url: string; caPem: string }): Promise<void> {
  const { plane } = scene.lab;
  const path = `/v1/nodes/${scene.nodes[0]!.name}`;
  const allowed: Record<string, boolean[]> = {};
  for (const role of ["view", "trigger", "fence"]) {
    const account = { namespace: scene.name, serviceAccount: role };
    await plane.admin.create({ apiVersion: "v1", plural: "serviceaccounts" }, account, { metadata: { name: role } });
    await plane.kubectl(
      "create",
      "clusterrolebinding",
      `${role}-user`,
      `--clusterrole=${name}-${role}`,
      `--user=${userOf(account)}`,
    );
    const token = await plane.tokenFor(account);
    const mayCall = (route: string, body?: object) =>
      new Promise<boolean>((resolve, reject) => {
        const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
        request(api.url + route, { method: body ? "POST" : "GET", headers, ca: api.caPem, agent: false }, (reply) => {
          const { statusCode = 0 } = reply.resume();
          if ([200, 403, 409].includes(statusCode)) resolve(statusCode !== 403);
          else reject(new Error(`${route} answered ${statusCode}`));
        })
          .on("error", reject)
          .end(JSON.stringify(body));
      });
    await eventually(() => mayCall(path));
    allowed[role] = await Promise.all(
      [{}, { powerOff: true }].map((more) => mayCall(`${path}/recover`, { dryRun: true, ...more })),
    );
    const client = new KubeClient(connectionTo(plane, token));
    const writes = ["create", "update", "patch", "delete"].map((verb) => ({
      verb,
      group: "nodebridge.io",
      resource: "nodevms",
    }));
    expect(await missingAccess(client, writes).finally(() => client.close())).toEqual(writes);
  }
  expect(allowed).toEqual({ view: [false, false], trigger: [true, false], fence: [true, true] });
}

scenario<KubeVirtInfra>(
  "hosted beside the control plane, it recovers a node with no infra credential in the tenant",
  async (scene) => {
    const [tenant, home, namespace] = [scene.lab.plane, scene.infra.plane, "tenant-control-plane"];
    const account = { namespace: "kube-system", serviceAccount: "hosted" };
    const kubeconfig = await infraKubeconfig(scene);
    await home.admin.create(NAMESPACES, {}, { metadata: { name: namespace } });
    await addSecret(home, namespace, "infra", { kubeconfig });
    await addSecret(home, namespace, "nodebridge-workload", {
      kubeconfig: kubeconfigText(tenant, await tenant.tokenFor(account)),
    });
    const provider = {
      name: "infra",
      type: "kubevirt",
      namespace: scene.infra.namespace,
      vmSelector: "cluster=tenant-a",
    };
    const config = {
      providers: [{ ...provider, secretRef: { namespace, name: "infra" } }],
      policy: { nodeSelector: `lab/scene=${scene.name}` },
    };
    await helm(home, namespace, ["install", "hosted", HOSTED], { fullnameOverride: "hosted", config });
    // That cluster has no controllers, so the pods come from the templates.
    const template = async (plural: string, apiVersion: string, name: string) =>
      (await home.admin.get<any>({ apiVersion, plural }, { namespace, name })).spec.template.spec;
    const pod = await start(scene, home, namespace, await template("deployments", "apps/v1", "hosted"));
    await eventually(() => pod.passesProbes());

    await recover(scene, await scene.pair());

    const asked = tenant.audit().filter(({ user }) => user === userOf(account));
    expect(asked.filter(({ resource, code }) => code === 403 || /secrets|configmaps/.test(resource))).toEqual([]);
    const secrets = (await tenant.admin.list<any>(SECRETS, { namespace: "kube-system" })).flatMap(({ type, data }) =>
      Object.values<string>(data).map((value) =>
        type.startsWith("helm.sh/") ? gunzipSync(Buffer.from(atob(value), "base64")).toString() : atob(value),
      ),
    );
    expect(secrets.join()).toContain("nodevms.nodebridge.io");
    const inTenant = JSON.stringify([secrets, asked, await tenant.admin.list(CONFIG_MAPS)]);
    expect(inTenant).not.toContain(JSON.parse(kubeconfig).users[0].user.token);

    const uninstalled = helm(home, namespace, ["uninstall", "hosted"]);
    const hook = await start(
      scene,
      home,
      namespace,
      await eventually(() => template("jobs", "batch/v1", "hosted-cleanup")),
    );
    await pod.child.kill("SIGTERM");
    expect(await hook.child.exited).toMatchObject({ code: 0 });
    const now = new Date().toISOString();
    const conditions = ["SuccessCriteriaMet", "Complete"].map((type) => ({ type, status: "True" }));
    const status = { succeeded: 1, startTime: now, completionTime: now, conditions };
    await home.admin.patch(
      { apiVersion: "batch/v1", plural: "jobs" },
      { namespace, name: "hosted-cleanup", subresource: "status" },
      { status },
    );
    await uninstalled;
    await expectNothingLeft(scene, "hosted");
  },
  KUBEVIRT,
);

scenario(
  "plain manifests meet the restricted Pod Security level, which a host file does not",
  async (scene) => {
    const { plane } = scene.lab;
    await Promise.all(["kube-system", scene.name].map((name) => restrict(plane, name)));
    // An overlay as in the docs. Its node selector keeps the pods off other scenarios' nodes.
    const overlay = mkdtempSync(join(scene.lab.directory, "overlay-"));
    await run("cp", ["-R", join(REPO, "deploy/manifests"), join(overlay, "base")]);
    const patch = JSON.stringify([{ op: "add", path: "/spec/template/spec/nodeSelector", value: { runs: "nowhere" } }]);
    const images = [{ name: "registry.invalid/node-lifecycle-bridge", newName: "example.invalid/mine" }];
    const kustomization = { resources: ["base"], images, patches: [{ target: { kind: "Deployment" }, patch }] };
    writeFileSync(join(overlay, "kustomization.yaml"), JSON.stringify(kustomization));

    // In this lab, Helm owns the CRD already.
    await plane.kubectl("apply", "--server-side", "--force-conflicts", "--warnings-as-errors", "-k", overlay);

    await eventually(() => podsOf("kube-system", "controller").length === 2);
    expect(podsOf("kube-system", "controller")[0].spec.containers[0].image).toMatch(/^example.invalid\/mine:/);
    const { spec } = ofKind(await render("kubevirt", { hostFiles: ["/etc/kubernetes/vsphere.conf"] }), "Deployment");
    const pod = { metadata: { name: "with-host-file" }, spec: spec.template.spec };
    await expect(plane.admin.create(PODS, { namespace: scene.name }, pod)).rejects.toThrow(/PodSecurity.*restricted/);
  },
  KUBEVIRT,
);

scenario<KubeVirtInfra>(
  "permissions that only read make a healthy node unrecoverable, and that raises an alert",
  async (scene) => {
    await scene.addNode();
    const bridge = await scene.startBridge({ provider: await scene.infra.providerConfig({ readOnly: true }) });
    await scene.confirmed();
    const page = await eventually(async () => {
      const { body } = await bridge.probe("/metrics");
      return body.includes('reason="ProviderCheckFailed"') && body;
    });
    const alerts = firing(16, ["NodeBridgeNodeUnrecoverable", "NodeBridgeProviderCheckFailing"]);
    expect(await testRules(scraped(Array(17).fill(page)), [alerts])).toContain("SUCCESS");
    expect(bridge.logs()).toContainEqual(expect.objectContaining({ subject: "right to detach" }));
  },
  KUBEVIRT,
);

/** Copies a file of the lab, and those that it names, to where another user can read them. */
function copyOut(path: string, folder: string): string {
  const copy = join(folder, basename(path));
  const named = (found: string) => (found.startsWith(lab().directory) ? copyOut(found, folder) : found);
  writeFileSync(copy, readFileSync(path, "utf8").replaceAll(/\/[^\s"']+/g, named));
  chmodSync(copy, 0o644);
  return copy;
}

// vSphere needs the WSDL beside the bundle.
for (const [title, install, only] of [
  ["archive from npm pack", fromArchive, "vsphere"],
  ["git URL", fromGit, "kubevirt"],
  ["image's steps, read-only and as another user", fromDockerfile, "vsphere"],
] as const) {
  scenario(
    `${title}: installed outside the checkout, it recovers a node`,
    async (scene) => {
      const folder = mkdtempSync(join(tmpdir(), "nodebridge-installed-"));
      scene.defer(() => run("chmod", ["-R", "u+w", folder]).then(() => rmSync(folder, { recursive: true })));
      const [installed, bridge, pair] = await Promise.all([install(folder), scene.installBridge(), scene.pair()]);
      if ("uid" in installed) expect(installed.uid).toBeGreaterThan(0);
      else expect(existsSync(join(installed.root, "deploy/crds/nodevms.yaml"))).toBe(true);
      expect(existsSync(join(installed.root, "node_modules"))).toBe(false);
      expectLicenses(join(installed.root, "dist"));
      expect(readFileSync(join(installed.root, "LICENSE"), "utf8")).toContain("Apache License");
      const [config, kubeconfig] = [bridge.configPath, bridge.kubeconfig].map((path) => copyOut(path, folder));

      const child = installed.start(["run", `--config=${config}`, `--kubeconfig=${kubeconfig}`]);
      scene.defer(() => child.kill());

      const crashed = child.exited.then(({ stdout, stderr }) => Promise.reject(new Error(stderr + stdout)));
      await Promise.race([recover(scene, pair), crashed]);
      expect(await child.kill("SIGTERM")).toMatchObject({ code: 0, stderr: "" });
    },
    { only },
  );
}
