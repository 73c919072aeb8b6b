/** What the model grants the bridge. The figures are the design's, written out so that no change to the product moves them. */

/** A write takes effect within this long of its guard, or never. */
export const WRITE_LANDS_MS = 5000;
/** The oldest that the reads behind a write may be when it leaves. */
export const EVIDENCE_MS = 10_000;
/** So a write may land on a world that has been different for this long. */
export const WINDOW_MS = EVIDENCE_MS + WRITE_LANDS_MS;
/** The least time from a VM's start to its kubelet's first heartbeat, and so to its first mount. */
export const LEAST_BOOT_MS = 20_000;
/** The scheduler binds a pod on a view of the nodes that is at most this old. */
export const SCHEDULER_LAG_MS = 1500;
export const HEARTBEAT_MS = 10_000;
/** A returning kubelet has unstaged its old volumes this long after its CSI driver has registered. */
export const UNSTAGE_MS = 15_000;
