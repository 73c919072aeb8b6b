/** What a set of histories has to reach before its silence means anything. */
import { FAULT_KINDS } from "./faults.ts";
import { CURABLE } from "./never-stuck.ts";
import { HOST_FAULT_KINDS } from "./hosts/faults.ts";
import { HOSTS_REQUIRED } from "./hosts/goals.ts";
import type { Batch } from "./workers.ts";

const STEPS = "record taint clearInUse detach release evict noExecute finish lift admitPods shield unshield";
const RARER_STEPS = "clearAttached keepPodsOff recordFence powerOff powerOn deleteNode forget";

const OF_HOSTS = [...HOSTS_REQUIRED, ...HOST_FAULT_KINDS.map((kind) => `fault: ${kind}`)];

export const REQUIRED = [
  ...OF_HOSTS,
  ...`${STEPS} ${RARER_STEPS}`.split(" ").map((step) => `step: ${step}`),
  ...FAULT_KINDS.map((kind) => `fault: ${kind}`),
  ...["running", "stopped", "gone", "unknown"].map((state) => `verdict: ${state}`),
  ...CURABLE.map((reason) => `remedy: ${reason}`),
  "outcome: a waiting pod was named",
  "event: an unused attachment of a running VM was deleted",
  "event: a failing attachment of a running VM was renewed",
  "request: filed",
  "request: refused",
  "outcome: an evicted pod ran again",
  "event: a guard stopped a write",
  "event: a precondition refused a write",
  "event: a write landed but timed out",
  "event: a write got no answer and landed late",
  "event: a task of ours waited in the queue",
  "event: we cancelled a task",
  "event: a host that was fenced by mistake was cut off",
  "event: an attach outlived its call",
  "event: the attacher published a volume again",
  "event: an orphan was detached from a running VM",
  "event: a VM moved to another host",
  "event: a VM started while its last guest still ran",
  "event: a start carried a disk that we had taken out of the spec",
  "event: we deleted a VMI that was waiting for a host",
  "event: a pod that never ran did not block an account that can't read hosts",
  "event: we asked again for a start that we had interrupted",
  "event: we detached with removevolume, for want of a patch",
  "event: a temporary pod was force-deleted",
  "event: a lost host was evacuated",
  "event: HA restarted a VM",
  "event: HA registered a dead VM elsewhere",
  "event: HA registered a live VM elsewhere",
  "event: a host that HA called down turned isolated",
  "event: pod GC removed a pod",
  "event: the cloud controller deleted a Node",
  "event: the sweep found a VM with no Node",
  "event: a disk was detached from a VM with no Node",
  "event: a watch resumed after a break",
  "event: a watch expired, and its informer listed again",
  "event: a replica started afresh after a restore of etcd",
  "event: a leader handed its Lease over",
  "event: the leader changed",
  "event: a standby found the leader dead with its node",
  "event: the leader crashed right after a write",
];

/** Chance reaches the rarest host steps once in some 250 host histories. The quick set has saved ones for them. */
export const mustReachAll = ({ seeds, hosts }: Batch) => !seeds || seeds.count >= (hosts ? 5000 : 100_000);

export class Coverage {
  /** In how many histories each thing was reached. */
  readonly counts: Map<string, number>;

  constructor(hostsOnly: boolean) {
    this.counts = new Map((hostsOnly ? OF_HOSTS : REQUIRED).map((what) => [what, 0]));
  }

  add(reached: Iterable<string>) {
    for (const what of reached) this.counts.set(what, (this.counts.get(what) ?? 0) + 1);
  }

  missing = () => REQUIRED.filter((what) => this.counts.get(what) === 0);

  table() {
    const rows = [...this.counts].sort(([a], [b]) => (a < b ? -1 : 1));
    return ["histories  reached", ...rows.map(([what, count]) => `${String(count).padStart(9)}  ${what}`)].join("\n");
  }
}
