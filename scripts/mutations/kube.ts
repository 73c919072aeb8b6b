/** The guards in the election, the caches and the heartbeats. */
import { editOf, type Mutation } from "./mutation.ts";

const heartbeats = editOf("src/cluster/heartbeats.ts");
const leader = editOf("src/kube/leader.ts");

// prettier-ignore
export const KUBE: Mutation[] = [
  { name: "R1 call a kubelet silent at half the interval", edits: [heartbeats("lease.renewalMs + graceMs", "lease.renewalMs / 2")] },
  { name: "R1 count an API outage as silence", edits: [heartbeats("Math.max(last.since, this.#healthySince)", "last.since")], test: "test/cluster/heartbeats.test.ts" },
  { name: "R1 hear no status post", edits: [editOf("src/cluster/heartbeats.ts")("this.#hear(node.name, { postedAt: node.postedAt });", "")], test: "test/cluster/heartbeats.test.ts" },
  { name: "R1 hear a Lease's deletion", edits: [editOf("src/cluster/heartbeats.ts")("lease.renewedAt ?? lease.version", "lease.version")], test: "test/kube/slow-api.test.ts" },
  { name: "R1 count an outage of 429s as silence", edits: [editOf("src/cluster/api-health.ts")("this.#throttled >= THROTTLED_IN_A_ROW", "false")], test: "test/cluster/heartbeats.test.ts" },
  { name: "R1 count very late answers as silence", edits: [editOf("src/cluster/api-health.ts")("if (seconds * 1000 >= VERY_LATE_MS) return true;", "")], test: "test/kube/slow-api.test.ts" },
  { name: "R1 give a kubelet no more time on a slow API server", edits: [editOf("src/cluster/heartbeats.ts")(" + this.#api.slackMs", "")], test: "test/cluster/heartbeats.test.ts" },
  { name: "R1 take a restored Lease for a heartbeat", edits: [editOf("src/cluster/restore.ts")("heartbeats.startAfresh();", "")], test: "test/cluster/restore.test.ts" },

  { name: "R6 keep a cache that a fresh read shows to be undone", edits: [editOf("src/kube/store.ts")("check(item.version, held.version);", "void 0;")], test: "test/cluster/restore.test.ts" },
  { name: "R6 watch a restored server from a version that it has not reached", edits: [editOf("src/kube/informer.ts")("isNewer(ours, version) &&", "false &&")], test: "test/cluster/restore.test.ts" },

  { name: "R8 write without leading", edits: [leader('if (!this.leading) throw new StaleError("this replica is not the leader");', ""), editOf("src/controller/controller.ts")('if (this.#queue.stopped) throw new StaleError("this term of leadership has ended");', "")] },
  { name: "R8 take a Lease that has not expired", edits: [leader("|| this.#expiresInMs() <= 0)", "|| true)")] },
  { name: "R8 trust the monotonic clock across a suspend", edits: [leader("ageOf(this.#renewed, this.#options.clock)", "this.#options.clock.now() - this.#renewed.at")], test: "test/kube/suspended-leader.test.ts" },
  { name: "R8 take a restored Lease at once", edits: [editOf("src/kube/leader.ts")("holderIdentity && holderIdentity !== this.#identity", "false")], test: "test/cluster/restore.test.ts" },
  { name: "R8 keep a long term after asking for a shorter Lease", edits: [editOf("src/kube/leader.ts")("if (this.#renewed) this.#renewed.termMs", "if (false) this.#renewed.termMs")], test: "test/kube/slow-api.test.ts" },
];
