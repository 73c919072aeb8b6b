/** The workload cluster's objects, cut down to the fields that decisions use. */
import { providerTypes } from "../../providers/index.ts";
import { hash } from "node:crypto";
import type { KubeObject } from "../kube/client.ts";
import type { Versioned } from "../kube/store.ts";
import type { Volume } from "../provider/interface.ts";
import { clip } from "../support/text.ts";
import type { Selector } from "../kube/selector.ts";
import {
  PLUGINS_MARK,
  type Taint,
  TAINT_MARK,
  TAINT_OWNER,
  type Tainted,
  type Toleration,
  toleratesOutOfService,
} from "./taints.ts";

export const NODES = { apiVersion: "v1", plural: "nodes" };
export const PODS = { apiVersion: "v1", plural: "pods" };
export const PERSISTENT_VOLUMES = { apiVersion: "v1", plural: "persistentvolumes" };
export const LEASES = { apiVersion: "coordination.k8s.io/v1", plural: "leases" };
export const ATTACHMENTS = { apiVersion: "storage.k8s.io/v1", plural: "volumeattachments" };
export const CSI_NODES = { apiVersion: "storage.k8s.io/v1", plural: "csinodes" };
export const NODE_LEASE_NAMESPACE = "kube-node-lease";
export const IGNORE = "nodebridge.io/ignore";

// Kubernetes translates an in-tree vsphereVolume to this driver, with the path as its handle.
const IN_TREE_VSPHERE_DRIVER = "csi.vsphere.vmware.com";
const ID_ANNOTATIONS = [
  "cluster.x-k8s.io/",
  ...Object.values(providerTypes).flatMap((type) => type.nodeAnnotations ?? []),
];
const CONTROL_PLANE_ROLES = ["control-plane", "master", "controlplane", "etcd"];
const DEFAULT_LEASE_SECONDS = 40;
const NONE: readonly never[] = [];

export function versioned({ name, uid, resourceVersion }: KubeObject["metadata"]): Versioned {
  return { name, uid, version: resourceVersion };
}

export interface RawNode extends KubeObject {
  spec?: { providerID?: string; unschedulable?: boolean; taints?: Taint[] };
  status?: {
    conditions?: { type: string; status: string; reason?: string; lastHeartbeatTime?: string | null }[];
    nodeInfo?: { systemUUID?: string; bootID?: string };
    volumesInUse?: string[];
    volumesAttached?: { name: string }[];
  };
}

export interface NodeInfo extends Versioned, Tainted {
  providerId: string | undefined;
  systemUuid: string | undefined;
  bootId?: string;
  idAnnotations: Readonly<Record<string, string>>;
  ready: boolean;
  /** When the kubelet last posted its status, by its own clock. */
  postedAt?: string;
  cordoned: boolean;
  controlPlane: boolean;
  selected: boolean;
  ignored: boolean;
  volumesInUse: readonly string[];
  volumesAttached: readonly string[];
}

export function slimNode({ metadata, spec, status }: RawNode, selector: Selector): NodeInfo {
  const { labels = {}, annotations = {} } = metadata;
  const ready = status?.conditions?.find((each) => each.type === "Ready");
  const volumesInUse = status?.volumesInUse ?? NONE;
  return {
    ...versioned(metadata),
    providerId: spec?.providerID || undefined,
    systemUuid: status?.nodeInfo?.systemUUID || undefined,
    bootId: status?.nodeInfo?.bootID || undefined,
    idAnnotations: Object.fromEntries(
      Object.entries(annotations).filter(([key]) => ID_ANNOTATIONS.some((prefix) => key.startsWith(prefix))),
    ),
    ready: ready?.status === "True",
    // The node controller sets this time in one case: for a kubelet that has never posted.
    postedAt: (ready?.reason !== "NodeStatusNeverUpdated" && ready?.lastHeartbeatTime) || undefined,
    cordoned: spec?.unschedulable === true,
    controlPlane: CONTROL_PLANE_ROLES.some((role) => `node-role.kubernetes.io/${role}` in labels),
    selected: selector(labels),
    ignored: annotations[IGNORE]?.trim().toLowerCase() === "true",
    taints: spec?.taints ?? NONE,
    taintMark: annotations[TAINT_MARK],
    taintOwner: annotations[TAINT_OWNER],
    pluginsMark: annotations[PLUGINS_MARK],
    volumesInUse,
    // The two lists mostly name the same volumes, so they share their strings.
    volumesAttached:
      status?.volumesAttached?.map(({ name }) => volumesInUse.find((each) => each === name) ?? name) ?? NONE,
  };
}

/** Of an entry of `volumesInUse` or `volumesAttached`, if it is a CSI volume's. */
export function volumeOfEntry(entry: string): Volume | undefined {
  const [, driver, handle] = /^kubernetes\.io\/csi\/([^^]+)\^(.+)$/s.exec(entry) ?? [];
  return driver && handle ? { driver, handle } : undefined;
}

export interface RawLease extends KubeObject {
  metadata: KubeObject["metadata"] & { managedFields?: { time?: string; fieldsV1?: { "f:spec"?: object } }[] };
  spec?: { leaseDurationSeconds?: number; renewTime?: string | null };
}

export interface LeaseInfo extends Versioned {
  renewalMs: number;
  /** By the kubelet's clock. */
  renewedAt?: string;
  /** The same moment by the API server's clock. */
  storedAt?: string;
}

export const DEFAULT_RENEWAL_MS = (DEFAULT_LEASE_SECONDS * 1000) / 4;

export function slimLease({ metadata, spec }: RawLease): LeaseInfo {
  const renewalMs = ((spec?.leaseDurationSeconds || DEFAULT_LEASE_SECONDS) * 1000) / 4;
  const storedAt = metadata.managedFields?.find(({ fieldsV1 }) => "f:renewTime" in (fieldsV1?.["f:spec"] ?? {}))?.time;
  return { ...versioned(metadata), renewalMs, renewedAt: spec?.renewTime || undefined, storedAt };
}

interface RawVolumeSpec {
  csi?: { driver: string; volumeHandle: string; volumeAttributes?: Record<string, string> };
  vsphereVolume?: { volumePath?: string };
  claimRef?: { namespace?: string; name?: string; uid?: string };
  accessModes?: string[];
}

function volumeOf({ csi, vsphereVolume }: RawVolumeSpec = {}): Volume | undefined {
  if (csi) return { driver: csi.driver, handle: csi.volumeHandle, serial: csi.volumeAttributes?.["serial"] };
  return vsphereVolume?.volumePath ? { driver: IN_TREE_VSPHERE_DRIVER, handle: vsphereVolume.volumePath } : undefined;
}

export interface PersistentVolumeInfo extends Versioned {
  volume: Volume | undefined;
  /** namespace/name */
  claim: string | undefined;
  claimUid?: string;
  /** Its claim has been deleted, so a claim of that name is now another volume's. */
  released?: boolean;
  /** Many nodes may mount it, so it may be a file share that no VM lists as a disk. */
  shared: boolean;
}

interface RawPersistentVolume extends KubeObject {
  spec?: RawVolumeSpec;
  status?: { phase?: string };
}

export function slimPersistentVolume({ metadata, spec, status }: RawPersistentVolume): PersistentVolumeInfo {
  return {
    ...versioned(metadata),
    volume: volumeOf(spec),
    claim: spec?.claimRef?.name ? [spec.claimRef.namespace, spec.claimRef.name].join("/") : undefined,
    claimUid: spec?.claimRef?.uid,
    released: status?.phase === "Released" || status?.phase === "Failed" || undefined,
    shared: spec?.accessModes?.some((mode) => mode.endsWith("Many")) ?? false,
  };
}

export interface RawAttachment extends KubeObject {
  spec: {
    attacher: string;
    nodeName: string;
    source: { persistentVolumeName?: string; inlineVolumeSpec?: RawVolumeSpec };
  };
  status?: {
    attached?: boolean;
    attachError?: { message?: string };
    detachError?: { message?: string; time?: string };
  };
}

export interface Attachment extends Versioned {
  node: string;
  driver: string;
  persistentVolume: string | undefined;
  inline: Volume | undefined;
  /** The CSI node id of the VM that it was made for. */
  nodeId: string | undefined;
  attached: boolean;
  /** The last attach call failed. Beside `attached`, the attacher has found the disk missing and called again. */
  attachFailed: boolean;
  deleting: boolean;
  /** The attacher has tried a detach since the deletion, so no attach of its own is still running. */
  detachTried: boolean;
  /** The driver's last error in the operation that is due. */
  error: string | undefined;
  finalizers: readonly string[];
}

export function slimAttachment({ metadata, spec, status }: RawAttachment): Attachment {
  const { deletionTimestamp } = metadata;
  const error = (deletionTimestamp ? status?.detachError : status?.attachError)?.message;
  return {
    ...versioned(metadata),
    node: spec.nodeName,
    driver: spec.attacher,
    persistentVolume: spec.source.persistentVolumeName,
    inline: volumeOf(spec.source.inlineVolumeSpec),
    nodeId: metadata.annotations?.["csi.alpha.kubernetes.io/node-id"],
    attached: status?.attached === true,
    attachFailed: Boolean(status?.attachError),
    deleting: deletionTimestamp !== undefined,
    detachTried: Date.parse(status?.detachError?.time ?? "") >= Date.parse(deletionTimestamp ?? ""),
    error: error === undefined ? undefined : clip(error, 300),
    finalizers: metadata.finalizers ?? NONE,
  };
}

/** The name that Kubernetes gives the attachment of a volume to a node. */
export function attachmentName(handle: string, driver: string, node: string): string {
  return `csi-${hash("sha256", `${handle}${driver}${node}`)}`;
}

/** Where a kubelet stages a CSI volume, below its root folder. */
export function stagingPath({ driver, handle }: Volume): string {
  return `plugins/kubernetes.io/csi/${driver}/${hash("sha256", handle)}/globalmount`;
}

export function attacherFinalizer(driver: string): string {
  return `external-attacher/${driver.replaceAll(/[^a-zA-Z0-9-]/g, "-").replace(/-$/, "-X")}`;
}

export interface RawCsiNode extends KubeObject {
  spec?: { drivers?: { name: string; nodeID: string }[] | null };
}

export interface CsiNodeInfo extends Versioned {
  ids: readonly { driver: string; id: string }[];
}

export function slimCsiNode({ metadata, spec }: RawCsiNode): CsiNodeInfo {
  const ids = (spec?.drivers ?? []).map(({ name, nodeID }) => ({ driver: name, id: nodeID }));
  return { ...versioned(metadata), ids };
}

interface ContainerStatus {
  ready?: boolean;
  state?: { running?: { startedAt?: string }; terminated?: unknown };
  lastState?: { terminated?: unknown };
}

export interface RawPod extends KubeObject {
  metadata: KubeObject["metadata"] & {
    creationTimestamp?: string;
    deletionGracePeriodSeconds?: number;
    ownerReferences?: { kind: string }[];
  };
  spec: {
    nodeName?: string;
    hostname?: string;
    hostNetwork?: boolean;
    containers?: { name: string; image?: string }[];
    tolerations?: Toleration[];
    volumes?: {
      name: string;
      persistentVolumeClaim?: { claimName: string };
      ephemeral?: unknown;
      hostPath?: { path: string };
      vsphereVolume?: { volumePath?: string };
    }[];
  };
  status?: {
    phase?: string;
    conditions?: { type: string; lastTransitionTime?: string | null }[];
    containerStatuses?: ContainerStatus[];
    initContainerStatuses?: ContainerStatus[];
    ephemeralContainerStatuses?: ContainerStatus[];
  };
}

export interface PodInfo {
  namespace: string;
  name: string;
  uid: string;
  node?: string;
  /** When it was given its node. Undefined once it is no longer Pending. */
  pendingSince?: string;
  /** namespace/name */
  claims: readonly string[];
  inlineHandles: readonly string[];
  mirror: boolean;
  daemon?: boolean;
  /** A DaemonSet's pod that registers a plugin with the kubelet, and has no volume to move. */
  csiPlugin: boolean;
  /** It runs a CSI driver's external-attacher. */
  csiAttacher?: boolean;
  hostname?: string;
  hostNetwork?: boolean;
  /** When its first container started, by the node's clock. Undefined unless all are ready. */
  runningSince: string | undefined;
  /** `unstarted`: none has ever run, so the kubelet has not been seen to mount the pod's volumes. */
  containers: "unstarted" | "stopped" | "running";
  finalizers: readonly string[];
  finished: boolean;
  terminating: boolean;
  /** Force-deleted already; only someone's finalizer keeps the object. */
  evicted: boolean;
  toleratesNoSchedule: boolean;
  toleratesNoExecute: boolean;
}

export function slimPod({ metadata, spec, status }: RawPod): PodInfo {
  const { namespace = "", name, uid } = metadata;
  const { volumes = [], tolerations = [] } = spec;
  const claims = volumes.flatMap((each) =>
    each.ephemeral ? [`${name}-${each.name}`] : (each.persistentVolumeClaim?.claimName ?? []),
  );
  const daemon = (metadata.ownerReferences ?? []).some(({ kind }) => kind === "DaemonSet");
  const starts = status?.containerStatuses?.map(({ ready, state }) => (ready && state?.running?.startedAt) || "");
  const scheduledAt = status?.conditions?.find(({ type }) => type === "PodScheduled")?.lastTransitionTime;
  return {
    namespace,
    name,
    uid,
    node: spec.nodeName,
    pendingSince: status?.phase === "Pending" ? (scheduledAt ?? metadata.creationTimestamp ?? "") : undefined,
    claims: claims.map((claim) => `${namespace}/${claim}`),
    inlineHandles: volumes.flatMap((each) => each.vsphereVolume?.volumePath ?? []),
    mirror: metadata.annotations?.["kubernetes.io/config.mirror"] !== undefined,
    daemon,
    csiPlugin:
      claims.length === 0 && daemon && volumes.some(({ hostPath }) => hostPath?.path.includes("plugins_registry")),
    csiAttacher: spec.containers?.some((each) => `${each.name} ${each.image}`.includes("attacher")),
    hostname: spec.hostname,
    hostNetwork: spec.hostNetwork,
    runningSince: starts?.toSorted()[0] || undefined,
    containers: containersOf(status),
    finalizers: metadata.finalizers ?? NONE,
    finished: status?.phase === "Succeeded" || status?.phase === "Failed",
    terminating: metadata.deletionTimestamp !== undefined,
    evicted: metadata.deletionGracePeriodSeconds === 0,
    toleratesNoSchedule: toleratesOutOfService(tolerations, "NoSchedule"),
    toleratesNoExecute: toleratesOutOfService(tolerations, "NoExecute"),
  };
}

function containersOf(status: RawPod["status"] = {}): PodInfo["containers"] {
  const { phase, containerStatuses = [], initContainerStatuses = [], ephemeralContainerStatuses = [] } = status;
  const all = [...containerStatuses, ...initContainerStatuses, ...ephemeralContainerStatuses];
  if (all.some(({ state }) => state?.running) || (all.length === 0 && phase !== "Pending")) return "running";
  const ran = all.some(({ state, lastState }) => state?.terminated ?? lastState?.terminated);
  return phase === "Pending" && !ran ? "unstarted" : "stopped";
}

export const podName = (pod: PodInfo): string => `${pod.namespace}/${pod.name}`;

export interface AwaitedVolume {
  /** namespace/name. An inline volume has no claim and no PV. */
  claim?: string;
  persistentVolume?: string;
  handle: string;
  /** The nodes to look at: others that have it attached, or else the pod's own. They may have no Node. */
  holders: string[];
  /** The names of its attachments to those nodes. */
  attachments: string[];
}

/** One pod's wait for one volume. `overdue`: it has lasted for `stuckAfter`. */
export type Waiter = AwaitedVolume & { pod: string; node: string; overdue: boolean };
