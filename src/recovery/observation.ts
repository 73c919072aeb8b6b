/** What `observe` hands to `decide`, and what `decide` hands back. Plain data: no clock and no connection. */
import type { Kubelet } from "../cluster/heartbeats.ts";
import type { Attachment, NodeInfo, PodInfo } from "../cluster/objects.ts";
import type { Pause } from "../cluster/pause.ts";
import type { Identity, NodeStatus, Phase, Request, StoredFinding } from "../cluster/record.ts";
import type { Cause, Disk, Inspection, Volume } from "../provider.ts";

/** `cached` makes no request. `cluster` reads the workload cluster anew, and `fresh` the provider too. */
export type Depth = "cached" | "cluster" | "fresh";

export interface VmSight {
  /** Undefined when no VM could be matched; the inspection then says why. */
  identity: Identity | undefined;
  inspection: Inspection;
  /** The provider's own inspection, set only when an operator's word has replaced its verdict. */
  proof?: Inspection;
}

/** A volume of one of our drivers that is attached to the node, on its VM, or recorded for its recovery. */
export interface VolumeSight {
  driver: string;
  /** Undefined when its PV has gone and nothing else gives its handle. */
  volume: Volume | undefined;
  persistentVolume: string | undefined;
  claim: string | undefined;
  shared: boolean;
  attachment: Attachment | undefined;
  /** `free` only if the node's current VM, and any other that the attachment may be for, shows it free. */
  place: "held" | "free" | "unidentified" | "unreadable";
  holder: { vm: VmSight; disk: Disk } | undefined;
  /** The attachment dates from an earlier VM of the node's name. */
  inherited: boolean;
  /** The Node's `volumesInUse` names it. */
  inUse: boolean;
  /** The node's unfinished pods that name it. Empty in a cached observation. */
  pods: readonly PodInfo[];
  /** How long it has looked as it does, or undefined if it looks as an attached volume should. */
  oddForMs: number | undefined;
}

/** An earlier try at a write. */
export interface Attempt {
  count: number;
  /** Zero when it may be tried again. */
  dueInMs: number;
  failure: Cause | undefined;
}

export interface Observation {
  name: string;
  depth: Depth;
  /** When the reads began, by the monotonic clock and by the wall clock. */
  at: number;
  wallMs: number;
  /** Why we leave this node alone, if we do. */
  exclusion: "Ignored" | "NotSelected" | undefined;
  node: NodeInfo | undefined;
  kubelet: Kubelet;
  vm: VmSight;
  earlier: readonly VmSight[];
  volumes: readonly VolumeSight[];
  /** Attachments of drivers that no provider owns. */
  otherAttachments: readonly { attachment: Attachment; wanted: boolean }[];
  pods: readonly PodInfo[];
  /** The record, with the VM's identity brought up to date. */
  status: NodeStatus;
  request: Request | undefined;
  pause: Pause | undefined;
  /** Nodes that are silent or NotReady with no finished recovery, out of all. Counted in a fresh observation. */
  census: { unhealthy: number; total: number };
  /** The bridge itself runs on this node. */
  ownNode: boolean;
  /** The last sweep found this VM holding our volumes with no Node. */
  forgotten: boolean;
  /** Lists what looks stuck without waiting to see whether it stays so. For commands that look only once. */
  impatient: boolean;
  /** How long each of these has held without a break. */
  ages: {
    /** This boot of the VM, in this state. */
    state: number;
    /** The open recovery, in that state. */
    recovery: number;
    /** The node has had no pod for us to evict. */
    emptied: number;
    shield: number;
    /** The kubelet has been heard again under our taint. */
    returned: number;
    /** The node has had the taint that follows ours. */
    returning: number;
    /** Under that taint, each of its CSI node plugins has been running in this boot. */
    csiPlugins: number;
  };
  attempts: ReadonlyMap<string, Attempt>;
}

export type Finding = Omit<StoredFinding, "since">;

export interface Wait {
  do: "wait";
  phase: Phase;
  /** `settled`: there is nothing to do. `pending`: time will tell. `refused`: to act would be unsafe. */
  stance: "settled" | "pending" | "refused";
  cause: Cause;
  recheckInMs?: number;
  /** We know less than the record does, as after a restart, so the record's account stands. */
  provisional?: boolean;
  /** An orphan's detach is under way, so new pods stay off the node. */
  shielding?: boolean;
}

export interface Release {
  attachment: Attachment;
  /** Otherwise it is only deleted, and the CSI driver finishes. */
  removeFinalizer: boolean;
}

/** The steps that need no more than the observation that they came from. */
type PlainAction =
  | "record"
  | "taint"
  | "clearInUse"
  | "noExecute"
  | "finish"
  | "lift"
  | "keepPodsOff"
  | "admitPods"
  | "shield"
  | "unshield"
  | "recordFence"
  | "powerOff"
  | "powerOn"
  | "deleteNode"
  | "forget";

export type Action =
  | { do: PlainAction }
  | { do: "detach"; vm: VmSight; volumes: readonly VolumeSight[] }
  | { do: "release"; releases: readonly Release[] }
  | { do: "evict"; pods: readonly PodInfo[] };

export type Step = Action | Wait | { do: "look"; depth: Depth };

export interface Decision {
  step: Step;
  /** What is stuck or skipped, whatever the step. */
  findings: readonly Finding[];
}

/** What an attempt is kept under. */
export const subject = {
  disk: (vm: VmSight, disk: Disk): string => `disk/${vm.identity?.id}/${disk.id}`,
  attachment: (attachment: Attachment): string => `attachment/${attachment.uid}`,
  pod: (pod: PodInfo): string => `pod/${pod.uid}`,
};
