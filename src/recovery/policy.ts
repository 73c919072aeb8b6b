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
  /** `deadlines.provider` */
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
  providerDeadline: 30_000,
};

/** No write rests on reads that began longer ago than this. */
export const MAX_EVIDENCE_AGE_MS = 10_000;
/** Lets the scheduler's and the taint evictor's caches catch up with a write of ours. */
export const CACHE_CATCH_UP_MS = 2000;
/** A heartbeat this long after the proof was not merely in flight when the VM stopped. */
export const LATE_HEARTBEAT_MS = 5000;
/** A manual request, with any word that a VM is fenced, counts for this long. */
export const REQUEST_LIFE_MS = 15 * 60_000;
/** After we have restarted a VM, no request powers it off again for this long. */
export const BOOT_ALLOWANCE_MS = 5 * 60_000;
/** The longest that an attacher waits for its driver's attach, as shipped: 3 minutes on KubeVirt, 5 on vSphere. */
export const LONGEST_ATTACH_MS = 5 * 60_000;
/** How long a VM that its infrastructure is restarting gets to come back in place, if `stuckAfter` is no shorter. */
export const RESTART_ALLOWANCE_MS = 30_000;
export const RECOVERIES_KEPT = 5;
