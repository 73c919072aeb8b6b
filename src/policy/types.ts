/** What `observe` hands to `decide`, and what `decide` hands back. Plain data: no clock and no connection. */
import type { ElectionLease } from "../cluster/election-leases.ts";
import type { Kubelet } from "../cluster/heartbeats.ts";
import type { Attachment, NodeInfo, PodInfo, Waiter } from "../cluster/objects.ts";
import type { Pause } from "../cluster/pause.ts";
import type {
  Identity,
  NodeStatus,
  Outstanding,
  Phase,
  RecordedLease,
  Request,
  StoredFinding,
} from "../cluster/nodevm.ts";
import type { Cause, Disk, Inspection, Volume } from "../provider/interface.ts";
import type { Instant } from "../support/clock.ts";

/** `cached` makes no request. `cluster` reads the workload cluster anew, and `fresh` the provider too. */
export type ReadLevel = "cached" | "cluster" | "fresh";

export interface ObservedVm {
  /** Undefined when no VM could be matched; the inspection then says why. */
  identity: Identity | undefined;
  inspection: Inspection;
  /** The provider's own inspection, set only when `confirmFenced` has replaced its verdict. */
  proof?: Inspection;
}

/** A volume of one of our drivers that is attached to the node, on its VM, or recorded for its recovery. */
export interface ObservedVolume {
  driver: string;
  /** Undefined when its PV has gone and nothing else gives its handle. */
  volume: Volume | undefined;
  persistentVolume: string | undefined;
  claim: string | undefined;
  shared: boolean;
  attachment: Attachment | undefined;
  /** `free` only if the node's current VM, and any other that the attachment may be for, shows it free. */
  place: "held" | "free" | "unidentified" | "unreadable";
  holder: { vm: ObservedVm; disk: Disk } | undefined;
  /** The attachment dates from an earlier VM of the node's name. */
  inherited: boolean;
  /** The Node's `volumesInUse` names it. */
  inUse: boolean;
  /** The node's unfinished pods that name it. Empty in a cached observation. */
  pods: readonly PodInfo[];
  /** How long it has looked as it does, or undefined if it looks as an attached volume should. */
  anomalousForMs: number | undefined;
  /** All that is odd about it is that the kubelet does not list it in use. */
  idle?: boolean;
}

/** A pod of the dead node holds it, and has not renewed it since the proof. */
export interface HeldLease extends ElectionLease {
  /** namespace/name. The pod may have gone. */
  pod: string;
  /** What else its holder could be. */
  namesake?: string;
}

/** The last answer about a dead node's leader-election Leases. */
export interface ObservedLeases {
  /** All that its pods have been seen to hold, as first seen. */
  sighted: readonly RecordedLease[];
  held: readonly HeldLease[];
  /** The UIDs of those with no holder. */
  vacant: readonly string[];
  /** Namespaces of `releaseLeasesIn` that could not be read. */
  unread: readonly { namespace: string; error: string }[];
  /** Leases are not watched. */
  recheckInMs: number | undefined;
}

/** An earlier try at a write. */
export interface Attempt {
  step: Action["do"];
  count: number;
  /** Zero when it may be tried again. */
  dueInMs: number;
  failure: Cause | undefined;
}

/** Another Node that stands for the same VM. */
export interface Sharer {
  name: string;
  /** Its record names the VM. Otherwise it only has the same providerID or system UUID. */
  matched: boolean;
  silent: boolean;
  ready: boolean;
}

/** A node that this installation handles. */
export interface Peer {
  /** Undefined if the Node has been deleted. */
  ready: boolean | undefined;
  beating: boolean;
  /** Its VM has left the provider's watch. */
  vmVanished: boolean;
  status: NodeStatus;
}

/** A write to a provider that may still land. */
export interface WriteInFlight {
  step: Outstanding["step"];
  vm: string;
  /** We are waiting for the provider's answer. Otherwise it got none, or an earlier leader sent it. */
  running: boolean;
  forMs: number;
  /** How much longer a request that has left no trace could still arrive. */
  waitMs: number | undefined;
}

/** How much longer a write to the cluster that got no answer, or that the last leader may have sent, could land. */
export interface LateWrites {
  /** Of one of the node's attachments. */
  deletionMs: number;
  unshieldMs: number;
}

/** Its own instant is when the reads began. */
export interface Observation extends Instant {
  name: string;
  read: ReadLevel;
  /** When the provider had answered, and the last reads of the cluster began. */
  confirmedAt: Instant;
  /** Why we leave this node alone, if we do. */
  exclusion: "Ignored" | "NotSelected" | undefined;
  node: NodeInfo | undefined;
  kubelet: Kubelet;
  /** Changes whenever the kubelet is heard. */
  heartbeatMark: string;
  vm: ObservedVm;
  sharers: readonly Sharer[];
  earlier: readonly ObservedVm[];
  volumes: readonly ObservedVolume[];
  /** That of the VM's provider. */
  republishMs?: number;
  /** Volumes that only the Node's `volumesAttached` ties to it: they have no attachment, no disk and no pod. */
  staleEntries: readonly (ObservedVolume & { entry: string })[];
  /** The node's pods that wait for a volume, and other nodes' that wait for one of its own. For findings alone. */
  waiters: readonly Waiter[];
  /** Attachments of drivers that no provider owns. */
  otherAttachments: readonly { attachment: Attachment; wanted: boolean }[];
  pods: readonly PodInfo[];
  /** Undefined unless the node is dead, and there is a namespace to look in. */
  leases?: ObservedLeases;
  /** For a pod that waits here: the CSI attachers whose Lease, by another node's record, died with that node. */
  deadAttachers?: readonly { driver: string; lease: string; node: string }[];
  /** The record, with the VM's identity brought up to date. */
  status: NodeStatus;
  request: Request | undefined;
  /** R10: the request rests on the node being dead, and its kubelet has been heard since. */
  requestLapsed: boolean;
  outstanding?: WriteInFlight;
  late?: LateWrites;
  /** Steps that were sent, and whose effect has yet to show. */
  unconfirmed?: readonly Action["do"][];
  pause: Pause | undefined;
  /** What `maxUnhealthy` counts, this node included. Empty unless `needsUnhealthyCount`. */
  peers: readonly Peer[];
  /** The provider's watch still lists this node's VM. */
  listed: boolean;
  /** Names this installation. */
  owner: string;
  /** Nothing at all may be written. The policy's mode is then `observe`. */
  dryRun: boolean;
  /** The bridge itself runs on this node. */
  ownNode: boolean;
  /** The last sweep found this VM holding our volumes with no Node. */
  nodeless: boolean;
  /** Lists what looks stuck without waiting to see whether it stays so. For commands that observe only once. */
  oneShot: boolean;
  /** How long each of these has held without a break. */
  ages: {
    /** This boot of the VM, in this state. */
    state: number;
    /** The kubelet has been silent, and the VM's state unknown. */
    unknown: number;
    /** The open recovery, in that state. */
    recovery: number;
    /** The node has had no pod for us to evict, but for those that we fail to delete. */
    emptied: number;
    detachTaint: number;
    /** The kubelet has been heard again under our taint. */
    returned: number;
    /** The node has had the taint that follows ours. */
    returning: number;
    /** Under that taint, each of its CSI node plugins has been running in this boot. */
    csiPlugins: number;
    /** The record has given each of its `shownCauses`. */
    shown: ReadonlyMap<string, number>;
  };
  attempts: ReadonlyMap<string, Attempt>;
}

export type Finding = Omit<StoredFinding, "since">;

export interface Wait {
  do: "wait";
  phase: Phase;
  /** `settled`: there is nothing to do. `pending`: time will tell. `refused`: to act would be unsafe. */
  outcome: "settled" | "pending" | "refused";
  cause: Cause;
  recheckInMs?: number;
  /** We know less than the record does, as after a restart, so the record's account stands. */
  provisional?: boolean;
  /** Only its verdict and conditions stand. */
  keepsVerdict?: boolean;
  /** An orphan's detach is under way, so new pods stay off the node. */
  keepsDetachTaint?: boolean;
  /** The step that observe mode holds back. */
  skipped?: Action;
}

export interface Release {
  attachment: Attachment;
  /** Otherwise it is only deleted, and the CSI driver finishes. */
  removeFinalizer: boolean;
  /** The driver will take the disk from a running VM, because its kubelet does not use it. */
  unused?: boolean;
}

/** The steps that need only their observation, with their descriptions. `shield` sets the detach taint. */
export const PLAIN_STEPS = {
  record: "record the proof and the node's volumes",
  taint: "taint the node out-of-service (NoSchedule)",
  clearInUse: "clear the node's volumesInUse",
  clearAttached: "remove the stale entries of the node's volumesAttached",
  noExecute: "make the taint NoExecute",
  finish: "mark the recovery finished",
  lift: "lift the out-of-service taint",
  keepPodsOff: "keep new pods off the node that is back",
  admitPods: "let new pods onto the node that is back",
  shield: "keep new pods off the node",
  unshield: "let pods onto the node again",
  recordFence: "record the power-off",
  powerOff: "power the VM off",
  powerOn: "start the VM again",
  deleteNode: "delete the Node",
  forget: "remove the node's record",
};

export interface Detach {
  do: "detach";
  vm: ObservedVm;
  volumes: readonly ObservedVolume[];
}

export type ProviderAction = { do: "powerOff" } | { do: "powerOn" } | Detach;

export type Action =
  | { do: Exclude<keyof typeof PLAIN_STEPS, ProviderAction["do"]> }
  | ProviderAction
  | { do: "release"; releases: readonly Release[] }
  | { do: "releaseLeases"; leases: readonly HeldLease[] }
  | { do: "evict"; pods: readonly PodInfo[] };

/** `read` asks for another observation, with more of it read live. */
export type Step = Action | Wait | { do: "read"; read: ReadLevel };

export interface Decision {
  step: Step;
  /** What is stuck or skipped, whatever the step. */
  findings: readonly Finding[];
}

/** What an attempt is kept under. */
export const subject = {
  disk: (vm: ObservedVm, disk: Disk): string => subject.diskOf(vm.identity?.id, disk.id),
  diskOf: (vmId: string | undefined, diskId: string): string => `disk/${vmId}/${diskId}`,
  attachment: (attachment: Attachment): string => `attachment/${attachment.uid}`,
  lease: (lease: ElectionLease): string => `lease/${lease.uid}`,
  pod: (pod: PodInfo): string => `pod/${pod.uid}`,
};
