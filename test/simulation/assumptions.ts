/** What the model grants the bridge. The figures are the design's, written out so that no change to the product moves them. */

/** A write leaves at most this long after the cluster was last asked, and the provider last answered. */
export const EVIDENCE_MS = 10_000;
/** How long the bridge waits for one answer. A write to the workload cluster lands within that, or never. */
export const WORKLOAD_DEADLINE_MS = 20_000;
export const PROVIDER_DEADLINE_MS = 30_000;
/** A write reaches the infrastructure within this long of leaving, or never. The task that it begins has no limit. */
export const PROVIDER_WRITE_LANDS_MS = 2 * PROVIDER_DEADLINE_MS;
/** A leader's last write has this long to land before a successor can take the Lease. */
export const HANDOVER_MS = 5000;
/** The least time from a VM's start to its kubelet's first heartbeat, and so to its first mount. */
export const LEAST_BOOT_MS = 20_000;
/** The scheduler binds a pod from a cache of the nodes that is at most this old. */
export const SCHEDULER_LAG_MS = 1500;
export const HEARTBEAT_MS = 10_000;
/** A returning kubelet has unstaged its old volumes this long after its CSI driver has registered. */
export const UNSTAGE_MS = 15_000;
/** A dead node's pods wait this long for a detach that is under way. */
export const SLOW_DETACH_MS = 8000;
/** The server ends a watch after 30 s, and the client gives it 5 s more. */
export const SILENCE_NOTICED_MS = 35_000;
/** The bridge renews its Lease every 2 s, and may ask nothing in between. */
export const UNSEEN_OUTAGE_MS = 2000;
