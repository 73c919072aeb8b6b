/** The other ways to free a dead node's volumes. Each acts as the administrator, and checks nothing. */
import { ATTACHMENTS, NODE_VMS, OUT_OF_SERVICE, PODS } from "../lab/cluster.ts";
import type { LabHost } from "../lab/kubevirt/host.ts";
import type { KubeVirtInfra } from "../lab/kubevirt/index.ts";
import type { Lab } from "../lab/lab.ts";
import type { LabNode } from "../lab/node.ts";
import { RESET_MS } from "../lab/rack.ts";
import { eventually, sleep } from "../lab/wait.ts";
import { moment } from "./stage.ts";

function taint(node: LabNode, effect: string): Promise<void> {
  return node.addTaint({ key: OUT_OF_SERVICE, value: "nodeshutdown", effect });
}

async function forceDeletePods({ cluster }: Lab, node: LabNode): Promise<void> {
  const pods = cluster.pods.all().filter(({ spec }) => spec.nodeName === node.name);
  const deletions = pods.map(({ metadata: { namespace, name, uid } }) =>
    cluster.client.delete(PODS, { namespace, name }, { preconditions: { uid }, gracePeriodSeconds: 0 }),
  );
  await Promise.all(deletions);
}

/** The best case of a remediation operator: no waiting period, and no fencing but for `fence`. */
export async function taintAtNotReady(lab: Lab, node: LabNode, fence?: () => unknown): Promise<void> {
  await moment(lab.cluster.nodes, `${node.name} to turn NotReady`, () => !node.ready);
  await fence?.();
  await taint(node, "NoExecute");
}

/** The same in both clusters, for a host and for its guests. A host that has power loses it first, by its BMC. */
export async function fenceAtNotReady(lab: Lab, host: LabHost, nodes: LabNode[]): Promise<void> {
  const notReady = eventually(() => !host.ready, { what: `${host.name} to turn NotReady`, intervalMs: 20 });
  const off = host.power === "off" ? undefined : notReady.then(() => sleep(RESET_MS)).then(() => host.powerOff());
  const taintHost = async () => {
    await (off ?? notReady);
    await host.addTaint({ key: OUT_OF_SERVICE, value: "nodeshutdown", effect: "NoExecute" });
  };
  await Promise.all([taintHost(), ...nodes.map((node) => taintAtNotReady(lab, node, () => off))]);
}

/** NoSchedule is the kinder choice: under NoExecute, Kubernetes would delete the replacements too. */
export async function taintAndForceDelete(lab: Lab, node: LabNode): Promise<void> {
  await taint(node, "NoSchedule");
  await forceDeletePods(lab, node);
}

/** The bridge's writes up to the eviction, in its order, from what is already in memory. `providerMs` is spent on the detach. */
export async function sameWrites(lab: Lab, node: LabNode, handles: string[], providerMs = 0): Promise<void> {
  const { client } = lab.cluster;
  const record = { apiVersion: NODE_VMS.apiVersion, kind: "NodeVM", metadata: { name: node.name }, spec: {} };
  await client.create(NODE_VMS, {}, record);
  await taint(node, "NoSchedule");
  await node.patch({ status: { volumesInUse: null } }, "status");
  await Promise.all([detach(node, handles), providerMs > 0 && sleep(providerMs)]);
  const releases = node.attachments.map(async ({ metadata: { name, uid } }) => {
    await client.patch(ATTACHMENTS, { name }, { metadata: { finalizers: null } });
    await client.delete(ATTACHMENTS, { name }, { preconditions: { uid } });
  });
  await Promise.all(releases);
  await forceDeletePods(lab, node);
}

async function detach({ infra, vm }: LabNode, handles: string[]): Promise<void> {
  if (infra.type === "kubevirt") {
    const { vms } = (infra as KubeVirtInfra).world;
    const { volumes, domain } = vms.get(vm.name).spec.template.spec;
    const kept = (list: any[]) => list.filter(({ name }) => !handles.includes(name));
    const spec = { volumes: kept(volumes), domain: { devices: { disks: kept(domain.devices.disks) } } };
    await vms.patch(vm.name, { spec: { template: { spec } } });
  } else await Promise.all(handles.map((handle) => infra.unpublish(handle, vm.csiNodeId)));
}
