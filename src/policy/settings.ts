/** The config file's `mode` and `policy`, with durations in milliseconds and `never` as Infinity. */
export interface Policy {
  mode: "recover" | "observe";
  nodeSelector: string;
  heartbeatGrace: number;
  stuckAfter: number;
  maxUnhealthy: { percent: number } | { count: number };
  powerOffAfter: number;
  afterPowerOff: "restart" | "leaveOff";
  retention: number;
  detachOrphans: boolean;
  deleteNodeAfter: number;
  releaseLeasesIn: readonly string[];
  /** The config file's `deadlines`. */
  workloadDeadline: number;
  providerDeadline: number;
}

export const DEFAULT_POLICY: Policy = {
  mode: "recover",
  nodeSelector: "",
  heartbeatGrace: 2000,
  stuckAfter: 30_000,
  maxUnhealthy: { percent: 50 },
  powerOffAfter: Infinity,
  afterPowerOff: "restart",
  retention: 168 * 3_600_000,
  detachOrphans: false,
  deleteNodeAfter: Infinity,
  releaseLeasesIn: [],
  workloadDeadline: 20_000,
  providerDeadline: 30_000,
};

export const MAX_EVIDENCE_AGE_MS = 10_000;
/** No write leaves later than this after the last read that confirms its preconditions. */
export const evidenceLifeMs = (policy: Policy): number => Math.max(MAX_EVIDENCE_AGE_MS, policy.workloadDeadline / 2);
/** A request that got no answer, and that shows neither as a task nor by its effect after this long, never will. */
export const landingMs = (policy: Policy): number => 2 * policy.providerDeadline;
/** The same for a write to the cluster. An API server goes on with one for up to 34 s, if it thinks that we still wait. */
export const clusterLandingMs = (policy: Policy): number => Math.max(35_000, policy.workloadDeadline);
/** Kubernetes' own wait before it calls a silent node NotReady. */
export const NODE_MONITOR_GRACE_MS = 50_000;
/** Lets the scheduler's and the taint evictor's caches catch up with a write of ours. */
export const CACHE_CATCH_UP_MS = 2000;
/** A heartbeat this long after the proof was not merely in flight when the VM stopped. */
export const LATE_HEARTBEAT_MS = 5000;
/** A manual request, with any `confirmFenced`, counts for this long. */
export const REQUEST_LIFE_MS = 15 * 60_000;
/** After we have restarted a VM, no request powers it off again for this long. */
export const BOOT_ALLOWANCE_MS = 5 * 60_000;
/** The longest that an attacher waits for its driver's attach, as shipped: 3 minutes on KubeVirt, 5 on vSphere. */
export const LONGEST_ATTACH_MS = 5 * 60_000;
/** How long a VM that its infrastructure is restarting gets to come back in place, if `stuckAfter` is no shorter. */
export const RESTART_ALLOWANCE_MS = 30_000;
/** Pods wait this long for a detach that is under way: twice a usual reconfigure on vSphere. */
export const SLOW_DETACH_MS = 8000;
/** Of a node's recoveries, and of its declined cases. */
export const ENTRIES_KEPT = 20;
/** What observe mode saw of a deleted node is kept at least this long, so that a week's trial can be summed up later. */
export const TRIAL_MS = 14 * 86_400_000;
