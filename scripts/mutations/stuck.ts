/** What keeps a wait from being silent, and the guards of the cures that a finding advises. */
import { editOf, type Mutation } from "./mutation.ts";

const diagnosis = editOf("src/policy/diagnosis.ts");
const stuck = editOf("src/policy/stuck-volumes.ts");
const volumes = editOf("src/controller/observe/volumes.ts");
const clues = editOf("src/controller/observe/clues.ts");
const POLICY = "test/policy/stuck.test.ts";
const LATE = "test/controller/late-writes.test.ts";
const NAMING = "test/controller/naming.test.ts";

// prettier-ignore
export const STUCK: Mutation[] = [
  { name: "R11 cure: list no waiting pod", edits: [editOf("src/controller/observe/waiters.ts")("atOnce || this.#isListDue(now)", "false")] },
  { name: "R11 cure: take an unused attachment for ordinary", edits: [volumes("ordinary && !idle ? undefined", "ordinary ? undefined")] },
  { name: "R11 cure: advise a renewal that is never made", edits: [diagnosis("renewable && observation.request ?", "false ?")] },
  { name: "R11 cure: let a wait pass by itself for ever", edits: [editOf("src/policy/overdue.ts")("(age ?? 0) < boundMs", "true")], test: POLICY },

  { name: "R3 cure: delete an unused attachment unasked", edits: [diagnosis('allowed ? "deleteUnused" : undefined', '"deleteUnused"')] },
  { name: "R3 cure: delete an unused attachment with no taint", edits: [stuck("untilShielded(observation) ?? {", "{")] },
  { name: "R9 cure: lift the taint while a deletion may land", edits: [editOf("src/policy/decide.ts")("!late?.deletionMs", "!late || true")], test: LATE },
  { name: "R9 cure: admit pods while a deletion may land", edits: [editOf("src/policy/returning-node.ts")("observation.late?.deletionMs", "false")], test: LATE },
  { name: "R9 cure: forget the last leader's deletion", edits: [editOf("src/controller/late-writes.ts")("at + clusterLandingMs(policy)", "at")], test: LATE },
  { name: "R9 cure: trust a taint that may be on its way out", edits: [stuck("observation.late?.unshieldMs ?? 0", "0")], test: LATE },
  { name: "R3 cure: renew an attachment unasked", edits: [diagnosis("renewable && observation.request ?", "renewable ?")] },
  { name: "R3 cure: renew an attachment under a container", edits: [diagnosis('pod.containers !== "unstarted"', "false")], test: POLICY },
  { name: "R3 cure: renew an attachment that vSphere's attacher may publish", edits: [editOf("providers/vsphere/provider.ts")("republishMs = 4 * 60_000", "republishMs = 90_000")], test: "test/controller/republish.test.ts" },
  { name: "R3 cure: renew an attachment that the attacher is seen to publish", edits: [diagnosis("contested && attachment.attachFailed", "false")], test: POLICY },
  { name: "R3 cure: renew an attachment whose volume the kubelet has taken up", edits: [editOf("src/controller/act.ts")("removeFinalizer ? this.#guard", "true ? this.#guard")], test: "test/controller/release.test.ts" },
  { name: "R3 cure: clear a live node's volumesAttached unasked", edits: [stuck("request && stale.clearable", "stale.clearable")] },

  { name: "R5 cure: let any holder be named over the Node's own VM", edits: [clues("if (identity && !identity.missing) return [identity];", "")], test: NAMING },
  { name: "R2 cure: take a named VM for dead beside another holder", edits: [editOf("src/controller/observe/vms.ts")("(identity.named && isDown(vms.vm))", "false")], test: NAMING },
];
