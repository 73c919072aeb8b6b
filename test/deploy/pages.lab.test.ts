/** Pastes every command of docs/install.md and runbook.md, and the install steps of hosts.md, in order, against two real API servers. */
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { issueKubeconfig } from "../../src/enroll/credentials.ts";
import { applyObjects } from "../../src/enroll/objects.ts";
import { ignoring } from "../../src/kube/errors.ts";
import { type ControlPlane, kubeconfigText, userOf } from "../lab/control-plane.ts";
import { eventually, type LabNode, LEASES, NAMESPACES, type Scene, useLab } from "../lab/index.ts";
import type { KubeVirtInfra } from "../lab/kubevirt/index.ts";
import { Child, freePort } from "../lab/process.ts";
import { Rack } from "../lab/rack.ts";
import { expectWait, hang } from "../scenarios/steps.ts";
import { Containers } from "./containers.ts";
import { SECRETS } from "./pod.ts";
import { Page, Shell } from "./shell.ts";

const { lab } = useLab({ crd: false, providers: ["kubevirt"] });
const install = new Page("docs/install.md");
const ACCOUNT = { namespace: "kube-system", serviceAccount: "nodebridge" };
const ADMIN_SECRET = { namespace: "team-a", name: "cluster-a-kubeconfig" };
/** Keeps our own pods off the lab's nodes, whose kubelets would call them ready without running them. */
const APPS_ONLY = { key: "lab/apps-only", effect: "NoSchedule" };

let scene: Scene<KubeVirtInfra>;
let shell: Shell;
let inWorkload: Containers;
let inManagement: Containers;
let managers: Child[] = [];
let nodes: LabNode[];
let app: Awaited<ReturnType<Scene["run"]>>;

const paste = (heading: string) => shell.run(install.next(heading));
/** The management cluster is the infra cluster, as it often is. */
const management = () => scene.infra.plane;

function startControllers({ adminKubeconfig }: ControlPlane, ...names: string[]): Child {
  return new Child("kube-controller-manager", [
    `--kubeconfig=${adminKubeconfig}`,
    `--service-account-private-key-file=${join(dirname(adminKubeconfig), "accounts.key")}`,
    `--controllers=${names.map((name) => `${name}-controller`).join(",")}`,
    "--leader-elect=false",
    "--secure-port=0",
  ]);
}

beforeAll(async () => {
  const { plane, directory } = lab();
  scene = await lab().scene(lab().infra("kubevirt") as KubeVirtInfra, "shop");
  scene.shortLeases = true;
  managers = [
    startControllers(plane, "serviceaccount-token"),
    startControllers(management(), "serviceaccount-token", "deployment", "replicaset", "job", "garbage-collector"),
  ];
  shell = new Shell(directory, { workload: plane, infra: management(), management: management() });
  [inWorkload, inManagement] = [new Containers(plane, directory), new Containers(management(), directory)];
  nodes = await scene.addNodes(3);
  await Promise.all(nodes.map((node) => node.addTaint(APPS_ONLY)));
  app = await scene.run("StatefulSet", { name: "db", on: nodes[0], pod: { tolerations: [APPS_ONLY] } });
  await management().admin.create(NAMESPACES, {}, { metadata: { name: "team-a" } });
  // The lab has made the account that the page makes.
  await management().kubectl("delete", "clusterrolebinding/nodebridge-hosts-tenant-a");
  await management().kubectl("delete", "-n", "tenant-a", "serviceaccount/nodebridge", "rolebinding/nodebridge");
});

afterAll(async () => {
  await Promise.all([inWorkload?.stop(), inManagement?.stop(), ...managers.map((each) => each.kill())]);
  expect((await scene?.end()) ?? []).toEqual([]);
});

let broken = false;
beforeEach(({ onTestFailed }) => {
  if (broken) throw new Error("This step needs the one that failed.");
  onTestFailed(() => {
    broken = true;
    console.error(inWorkload.output, inManagement.output);
  });
});

const home = () => nodes.find(({ name }) => app.runningOn.includes(name))!;

/** The phase would not do: a VM that we powered off is started again, and its node is back within seconds. */
async function expectMovedFrom(node: LabNode, since: number): Promise<void> {
  await eventually(() => {
    expect(app.runningOn.filter((name) => name !== node.name)).toHaveLength(1);
    expect(Date.parse(node.record?.recoveries?.[0]?.steps.finished ?? "")).toBeGreaterThanOrEqual(since - 1000);
  });
}

/** A replica loses its rights before it can release its Lease. This spares the cleanup the wait for that to run out. */
async function uninstall(heading: string): Promise<void> {
  const replicas = [inWorkload, inManagement].flatMap((each) => each.of("controller"));
  const lapse = async () => {
    await Promise.all(replicas.map(({ child }) => child.exited));
    const where = { namespace: "kube-system", name: "nodebridge" };
    const { spec, metadata } = (await lab().plane.admin.get<any>(LEASES, where)) ?? {};
    if (!spec?.holderIdentity || spec.holderIdentity.includes("_cleanup_")) return;
    const patch = { metadata: { resourceVersion: metadata.resourceVersion }, spec: { holderIdentity: "" } };
    await lab().plane.admin.patch(LEASES, where, patch).catch(ignoring("conflict", "notFound"));
  };
  await Promise.all([paste(heading), lapse()]);
  await expectNothingLeft();
}

const oursIn = (plane: ControlPlane) =>
  plane.kubectl(
    "get",
    "clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,configmaps,secrets,deployments,cronjobs",
    "-A",
    "-o=name",
    "-l=app.kubernetes.io/name=nodebridge",
  );

async function expectNothingLeft(): Promise<void> {
  expect(await Promise.all([lab().plane, management()].map(oursIn))).toEqual(["", ""]);
  await eventually(() => nodes.every((node) => node.outOfService.length === 0));
  expect(await lab().plane.kubectl("get", "leases", "-n", "kube-system", "-o=name")).not.toContain("nodebridge");
}

test("before the install", async () => {
  await paste("Before you install");
  expect(await paste("Before you install")).toContain("docker push registry.example/node-lifecycle-bridge:0.1.0");
  await paste("Before you install");
  expect(await shell.run("kubectl --kubeconfig infra.kubeconfig auth whoami")).toContain("tenant-a:nodebridge");
});

test("in the workload cluster", async () => {
  expect(await paste("In the workload cluster")).toContain(" 0 failed.");
  expect(inWorkload.all[0]!.pod.spec.containers[0].image).toBe("registry.example/node-lifecycle-bridge:0.1.0");
  await scene.confirmed();
});

test("the runbook, with the role that it names", async () => {
  const runbook = new Page("docs/runbook.md");
  const stuck = home();
  await shell.run(`nodebridge pause
    kubectl create serviceaccount on-call
    kubectl create clusterrolebinding on-call --clusterrole nodebridge-operate --serviceaccount default:on-call`);
  const onCall = await lab().plane.kubeconfigFor({ namespace: "default", serviceAccount: "on-call" });
  await shell.run(`KUBECONFIG=${onCall}`);
  const since = Date.now();
  await stuck.kill();
  await expectWait(stuck, "stopped", "Paused");

  const found = await shell.run(runbook.next("Find what holds its volume"));
  expect(found).toContain(`nodebridge recover ${stuck.name}`);
  expect(found).toContain(`is held by node ${stuck.name}`);
  await shell.run(runbook.next("The VM is down"), { types: "y" });
  await expectMovedFrom(stuck, since);
  await stuck.start();

  const hung = home();
  await hang(hung);
  await shell.run(runbook.next("The VM runs but its kubelet is silent", { NODE: hung.name }), { types: "y" });
  await expectMovedFrom(hung, since);

  expect(await shell.run(runbook.next("Afterwards"))).toMatch(/db-0 +1\/1 +Running.*kernel hang.*database down/s);
  await shell.run("unset KUBECONFIG");
  expect(await shell.run(runbook.next("To hold the bridge"))).toContain("Resumed.");
  expect(runbook.left).toEqual([]);
  await eventually(() => nodes.every(({ ready, outOfService }) => ready && outOfService.length === 0));
});

test("its upgrade and uninstall", async () => {
  expect(await paste("Upgrade")).toContain("REVISION: 2");
  await uninstall("Uninstall");
});

test("without Helm", async () => {
  expect(await paste("Without Helm")).toContain("successfully rolled out");
  await uninstall("Without Helm");
});

test("hosted, with one release, for a cluster that is still being made", async () => {
  await paste("Hosted beside the control plane");
  const installed = paste("With one release");
  const says = (text: string) => eventually(() => inManagement.of("enroll")[0]!.child.stderr.includes(text));
  const { plane } = lab();
  const arrives = async () => {
    await says("Secret team-a/cluster-a-kubeconfig does not exist");
    const value = kubeconfigText({ ...plane, url: `https://127.0.0.1:${await freePort()}` }, plane.adminToken);
    const secret = { metadata: ADMIN_SECRET, type: "cluster.x-k8s.io/secret", stringData: { value } };
    await management().admin.create(SECRETS, { namespace: "team-a" }, secret);
    await says("ECONNREFUSED");
    expect(inManagement.of("controller")).toEqual([]);
    // From here on it has Kamaji's keys.
    const stringData = { "admin.conf": value, "admin.svc": kubeconfigText(plane, plane.adminToken) };
    await management().admin.patch(SECRETS, ADMIN_SECRET, { data: { value: null }, stringData });
  };
  await Promise.all([installed, arrives()]);

  for (const { root } of inManagement.all) {
    const files = readdirSync(root, { recursive: true, withFileTypes: true }).filter((each) => each.isFile());
    expect(files.map((each) => readFileSync(join(each.parentPath, each.name))).join()).not.toContain(plane.adminToken);
  }
  const asBridge = "--as system:serviceaccount:team-a:nodebridge -n team-a";
  expect(await shell.run(`kubectl ${asBridge} get secret "$ADMIN"`, { exits: 1 })).toContain("Forbidden");
});

test("that bridge recovers a node, under its own account", async () => {
  const node = home();
  await scene.confirmed();
  const since = Date.now();
  await node.kill();
  await expectMovedFrom(node, since);
  const asked = lab()
    .plane.audit()
    .filter(({ user, at }) => user === userOf(ACCOUNT) && at > since);
  expect(asked).toContainEqual(expect.objectContaining({ verb: "patch", resource: "nodes", name: node.name }));
  expect(asked.filter(({ code }) => code === 403)).toEqual([]);
});

test("a renewal gives a new token of seven days, and mends the tenant's roles", async () => {
  const token = async () => {
    const { data } = await management().admin.get<any>(SECRETS, { namespace: "team-a", name: "nodebridge-account" });
    return JSON.parse(
      Buffer.from(JSON.parse(atob(data.kubeconfig)).users[0].user.token.split(".")[1], "base64url").toString(),
    );
  };
  const before = await token();
  await lab().plane.kubectl("delete", "clusterrole/nodebridge-view");
  await paste("With one release");
  const after = await token();
  expect(after.exp).toBeGreaterThan(before.exp);
  expect(after).toMatchObject({ sub: userOf(ACCOUNT), exp: after.iat + 7 * 86_400 });
  expect(await oursIn(lab().plane)).toContain("nodebridge-view");

  const { root } = inManagement.of("enroll")[0]!;
  const flags = `--objects ${root}/etc/nodebridge/config/objects.json --secret nodebridge-account --timeout 1s`;
  const asJob = await management().kubeconfigFor({ namespace: "team-a", serviceAccount: "nodebridge-enroll" });
  const refused = await shell.run(`nodebridge enroll --kubeconfig ${asJob} --admin-secret other ${flags}`, {
    exits: 1,
  });
  expect(refused).toMatch(/Gave up after 1s: .*403/s);
});

test("its upgrade takes away the rights that it no longer needs, and its uninstall the rest", async () => {
  const tainted = nodes.filter(({ outOfService }) => outOfService.length > 0).map(({ name }) => name);
  expect(tainted).toHaveLength(1);
  await shell.run(`${install.next("With one release").trim()} --set config.mode=observe,rbac.userRoles=false`);
  const { rules } = JSON.parse(await lab().plane.kubectl("get", "clusterrole/nodebridge", "-o=json"));
  const onNodes = rules.filter(({ verbs, resources }) => verbs.includes("patch") && resources.includes("nodes"));
  expect(onNodes).toMatchObject([{ resourceNames: tainted }]);
  expect(await oursIn(lab().plane)).not.toContain("nodebridge-view");

  await uninstall("With one release");
  expect(inManagement.of("cleanup")[0]!.child.stdout).toContain("3 NodeVMs");
});

test("hosted, with two releases", async () => {
  await paste("With two releases");
  const account = { namespace: "kube-system", name: "nodebridge" };
  const { admin } = lab().plane;
  await expect(
    applyObjects(admin, { account, objects: [{ kind: "ServiceAccount", metadata: account }] }),
  ).rejects.toThrow("ServiceAccount kube-system/nodebridge of another installation");
  // As Rancher's proxy does, another server refuses the account's token.
  const proxy = { text: kubeconfigText(management(), "admin"), origin: { name: "a proxy" } };
  await expect(issueKubeconfig(admin, proxy, account, 600_000)).rejects.toThrow("does not take a token");

  await uninstall("With two releases");
  expect(await shell.run("nodebridge unenroll --admin-secret gone")).toContain("Nothing was removed");
  expect(install.left).toEqual([]);
});

test("watch-hosts", async () => {
  const rack = new Rack(scene);
  rack.account.username = "nodebridge";
  const host = await rack.addHost();
  const { address, secret } = rack.bmcOf(host);
  writeFileSync(join(shell.clone, "bmc-password"), `${rack.account.password}\n`);
  writeFileSync(join(shell.clone, "bmc-ca.crt"), secret["ca.crt"]);
  const example = join(shell.clone, "deploy/examples/watch-hosts.yaml");
  const values = parse(readFileSync(example, "utf8"));
  values.config.redfish[0].address = address;
  values.config.hostSelector = `lab/rack=${scene.name}`;
  writeFileSync(example, stringify(values));

  const page = new Page("docs/hosts.md");
  const steps = [1, 2, 3].map(() => page.next("Guard KubeVirt's hosts"));
  const beat = setInterval(() => void host.heartbeat().catch(() => {}), 1000);
  const output = await shell.run(steps.join("")).finally(() => clearInterval(beat));
  expect(output).toMatch(new RegExp(`ok +${host.name}`));
  expect(
    management()
      .audit()
      .filter(({ user, code }) => user.endsWith(":nodebridge-watch-hosts") && code === 403),
  ).toEqual([]);
});
