/** What a kubelet writes to the API server. */
import { isKubeError } from "../../src/kube/errors.ts";
import { kubeTime } from "../../src/support/clock.ts";
import { type Cluster, CSI_NODES, LEASES, NODES, PODS } from "./cluster.ts";

export interface NodeIdentity {
  name: string;
  providerId?: string;
  systemUuid: string;
  labels: Record<string, string>;
  annotations: Record<string, string>;
  /** CSI node ids by driver. */
  drivers: Record<string, string>;
}

const LEASE_NAMESPACE = "kube-node-lease";
const CAPACITY = { cpu: "64", memory: "256Gi", pods: "250" };

const ownedBy = ({ metadata: { name, uid } }: any) => [{ apiVersion: "v1", kind: "Node", name, uid }];

/** Creates the Node unless it exists, and makes its CSINode current. */
export async function register({ client, nodes }: Cluster, identity: NodeIdentity, status: object): Promise<void> {
  const { name } = identity;
  const metadata = {
    name,
    labels: { "kubernetes.io/hostname": name.slice(0, 63), "kubernetes.io/os": "linux", ...identity.labels },
    annotations: { "volumes.kubernetes.io/controller-managed-attach-detach": "true", ...identity.annotations },
  };
  const node =
    (await client.get(NODES, { name })) ??
    (await client.create(NODES, {}, { metadata, spec: { providerID: identity.providerId }, status }));
  nodes.put(await client.patch(NODES, { name, subresource: "status" }, { status }));

  const drivers = Object.entries(identity.drivers).map(([driver, nodeID]) => ({ name: driver, nodeID }));
  const old = await client.get<any>(CSI_NODES, { name });
  const sameIds = drivers.every(({ nodeID }, index) => old?.spec.drivers?.[index]?.nodeID === nodeID);
  if (sameIds && old?.metadata.ownerReferences[0].uid === node.metadata.uid) return;
  // A CSINode's ids can't be changed.
  if (old) await client.delete(CSI_NODES, { name }, { preconditions: { uid: old.metadata.uid } });
  const annotations = { "storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/vsphere-volume" };
  await client.create(
    CSI_NODES,
    {},
    { metadata: { name, annotations, ownerReferences: ownedBy(node) }, spec: { drivers } },
  );
}

export function nodeStatus(
  identity: Pick<NodeIdentity, "systemUuid">,
  bootId: string,
  volumesInUse: string[],
  nowMs: number,
  ready = true,
): object {
  const readiness = ready ? { status: "True", reason: "KubeletReady" } : { status: "False", reason: "KubeletNotReady" };
  const times = { lastHeartbeatTime: kubeTime(nowMs), lastTransitionTime: kubeTime(nowMs) };
  const pressures = ["MemoryPressure", "DiskPressure", "PIDPressure"].map((type) => ({
    type,
    status: "False",
    ...times,
  }));
  return {
    capacity: CAPACITY,
    allocatable: CAPACITY,
    nodeInfo: { systemUUID: identity.systemUuid, bootID: bootId, kubeletVersion: "v1.34.3", operatingSystem: "linux" },
    conditions: [...pressures, { type: "Ready", ...readiness, ...times }],
    volumesInUse,
  };
}

/** A real kubelet makes no new Lease while its Node is missing, since the Lease needs it as its owner. */
export async function renewLease(
  { client }: Pick<Cluster, "client">,
  name: string,
  seconds: number,
  nowMs: number,
): Promise<void> {
  const renewTime = new Date(nowMs).toISOString().replace("Z", "000Z");
  const spec = { holderIdentity: name, leaseDurationSeconds: seconds, renewTime };
  try {
    await client.patch(LEASES, { namespace: LEASE_NAMESPACE, name }, { spec }, { urgent: true });
  } catch (error) {
    if (!isKubeError(error, "notFound")) throw error;
    const node = await client.get(NODES, { name });
    if (!node) return;
    await client
      .create(LEASES, { namespace: LEASE_NAMESPACE }, { metadata: { name, ownerReferences: ownedBy(node) }, spec })
      // A test's extra heartbeat may cross the kubelet's first.
      .catch((cause) => (isKubeError(cause, "conflict") ? undefined : Promise.reject(cause)));
  }
}

export async function setPodStatus(
  { client, pods }: Cluster,
  pod: any,
  phase: string,
  nowMs: number,
  { reason, startedAt }: { reason?: string; startedAt?: string },
) {
  const { namespace, name, uid } = pod.metadata;
  const ready = phase === "Running" ? "True" : "False";
  const conditions = Object.entries({
    PodScheduled: "True",
    Initialized: "True",
    ContainersReady: ready,
    Ready: ready,
  }).map(([type, status]) => ({ type, status, lastTransitionTime: kubeTime(nowMs) }));
  const state = startedAt ? { running: { startedAt } } : { waiting: { reason: "ContainerCreating" } };
  const containerStatuses = pod.spec.containers.map(({ name, image }: any) => ({
    name,
    image,
    imageID: "",
    restartCount: 0,
    ready: startedAt !== undefined,
    state,
  }));
  const patch = { metadata: { uid }, status: { phase, reason, conditions, containerStatuses } };
  pods.put(await client.patch(PODS, { namespace, name, subresource: "status" }, patch));
}

export async function finishDeletion({ client }: Cluster, { metadata: { namespace, name, uid } }: any): Promise<void> {
  try {
    await client.delete(PODS, { namespace, name }, { preconditions: { uid }, gracePeriodSeconds: 0 });
  } catch (error) {
    if (!isKubeError(error, "notFound", "conflict")) throw error;
  }
}
