/** KubeVirt's objects, cut down to what verdicts and writes use. */
import type { Versioned } from "../../src/kube/store.ts";

export const RUN_STRATEGIES = ["Always", "RerunOnFailure", "Once", "Manual", "Halted", "WaitAsReceiver"] as const;
export type RunStrategy = (typeof RUN_STRATEGIES)[number];

export const FENCED_ANNOTATION = "nodebridge.io/fenced";
/** Says who wrote that, and of which boot. It proves nothing. */
export const FENCE_RECORD_ANNOTATION = "nodebridge.io/fence-record";
export const OUT_OF_SERVICE_TAINT = "node.kubernetes.io/out-of-service";
/** The two ways to say on a host's Node that it is off. */
export const FENCE_KINDS = ["annotation", "taint"] as const;
export type FenceKind = (typeof FENCE_KINDS)[number];

/** A volume that a claim backs. */
export interface Plug {
  name: string;
  claim: string;
  /** The disk's, which KubeVirt's CSI driver takes from the PV. */
  serial?: string;
  /** Hot-pluggable, and not a disk that the VM boots from or owns. */
  removable: boolean;
}

export interface Vm extends Versioned {
  /** Inside `vmSelector`. */
  selected: boolean;
  /** In lower case. */
  firmwareUuid: string;
  deleting?: boolean;
  runStrategy: RunStrategy;
  /** The spec names a run strategy that we don't know, which `runStrategy` gives as Halted. */
  strangeStrategy?: boolean;
  generation?: number;
  /** The last generation that KubeVirt's controller has acted on. It says so only while the VM has an instance. */
  syncedGeneration?: number;
  /** The last run strategy that the controller has acted on. Older releases don't say. */
  syncedStrategy?: RunStrategy;
  /** `updateVolumesStrategy: Migration`, under which a running instance does not follow the spec's volumes. */
  unmirrored?: boolean;
  plugs: readonly Plug[];
  /** From `status.volumeRequests`, which only legacy hot-plug fills. */
  adding: readonly Plug[];
  removing: readonly string[];
  /** From `status.stateChangeRequests`. */
  requests: readonly string[];
  /** Where things are in the spec, which only a patch needs. Caches leave it out. */
  layout?: { volumes: readonly string[]; disks: readonly string[]; usesRunning: boolean };
}

export interface Vmi extends Versioned {
  selected: boolean;
  /** Its VM's UID, or its own if it has no VM. */
  owner: string;
  firmwareUuid: string | undefined;
  phase: string;
  deleting: boolean;
  /** Only once it is being deleted. */
  finalizers?: readonly string[];
  ready: boolean;
  paused: boolean;
  migrating: boolean;
  /** It takes part in a migration between clusters or namespaces. */
  moved: boolean;
  host: string | undefined;
  /** The host that its latest migration was handed to. */
  targetHost?: string;
  /** It has not been handed to a host's virt-handler, which alone starts qemu. It may have failed before that. */
  unassigned?: boolean;
  /** KubeVirt's reason why it gets no further, such as `Unschedulable`. */
  stalled?: string;
  graceSeconds: number;
  /** From `status.activePods`. */
  pods: readonly { uid: string; host: string | undefined }[];
  plugs: readonly Plug[];
  /** Out of the spec, but still in `status.volumeStatus`, where `pod` is its attachment pod. */
  unplugging: readonly (Plug & { pod?: string })[];
}

export interface Launcher extends Versioned {
  vmiName: string;
  vmiUid: string;
  host: string | undefined;
  /** `lost` is the kubelet's placeholder for a container that it can no longer find. */
  compute: "terminated" | "lost" | "notTerminated";
  /** No start of `compute` has been reported. */
  pending?: boolean;
  /** The kubelet reports `compute` running but not ready. A host that has gone silent reports no such thing. */
  failsProbe?: boolean;
  /** It only gives first-consumer storage a host to bind to, and has no qemu. */
  temporary?: boolean;
  deleting: boolean;
  /** Only once it is being deleted. */
  finalizers?: readonly string[];
  graceSeconds: number;
}

/** Any pod of the namespace that names claims, such as a hot-plug attachment pod. */
export interface ClaimUser {
  name: string;
  /** The launcher pod that it serves: its owner, or itself. */
  launcherUid: string | undefined;
  host: string | undefined;
  claims: readonly string[];
}

export interface Host extends Versioned {
  ready: boolean;
  /** When Ready last changed, by the host's clock. Only compared with itself, to notice an outage that we missed. */
  readyChanged?: string;
  /** virt-handler's. Undefined on a node that runs no VMs. */
  heartbeat: string | undefined;
  bootId: string | undefined;
  /** It carries the fenced annotation, for its present boot. */
  declaredFenced: boolean;
  /** Who declared that, by the fence record of the same boot. */
  declaredBy?: string;
  outOfService: boolean;
  dates?: Record<FenceKind, FenceDate | undefined>;
  /** Set by `HostHistory.vet`, which takes these fences out of the two fields above. */
  lapsed?: readonly FenceKind[];
}

export interface FenceDate {
  /** When the fence was written, in milliseconds since the epoch. Unless `exact`, it may have been earlier. */
  at: number;
  exact: boolean;
  /** The Node itself shows that the host was alive after that. */
  heardLater: boolean;
}

export interface HostDates {
  readySince: number;
  heardAt: number;
}

/** In milliseconds since the epoch, or NaN where the records have none. */
export interface StopDates {
  /** The API server's `Date`. */
  now: number;
  stoppedAt: number;
  hosts: readonly HostDates[];
}

/** A VolumeAttachment of the infra cluster. */
export interface HostAttachment {
  name: string;
  host: string;
  persistentVolume: string | undefined;
}

/** Both CSI drivers attach a volume by its claim, but look for it by the volume's name. A storage migration parts the two. */
export function handlesOf({ name, claim, removable }: Plug): string[] {
  return removable && name !== claim ? [claim, name] : [claim];
}

export function isFinal(vmi: Vmi): boolean {
  return vmi.phase === "Succeeded" || vmi.phase === "Failed";
}
