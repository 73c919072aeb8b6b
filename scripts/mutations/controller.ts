/** The guards in the policy and the control loop. */
import { editOf, type Mutation } from "./mutation.ts";

const decide = editOf("src/policy/decide.ts");
const death = editOf("src/policy/dead-node.ts");
const returning = editOf("src/policy/returning-node.ts");
const diagnosis = editOf("src/policy/diagnosis.ts");
const stuck = editOf("src/policy/stuck-volumes.ts");
const predicates = editOf("src/policy/predicates.ts");
const verdict = editOf("src/policy/verdict.ts");
const volumes = editOf("src/controller/observe/volumes.ts");
const powerOff = editOf("src/policy/power-off.ts");
const preconditions = editOf("src/controller/preconditions.ts");
const call = editOf("src/controller/provider-call.ts");
const effects = editOf("src/controller/expectations.ts");
const identify = editOf("src/controller/observe/identify.ts");
const holds = editOf("src/policy/holds.ts");
const reconcile = editOf("src/controller/reconcile.ts");
const answer = editOf("src/controller/observe/last-answer.ts");
const cluster = editOf("src/cluster/cluster.ts");
const taints = editOf("src/cluster/taints.ts");
const DECIDE = "test/policy/decide.test.ts";
const DOUBTS = "test/policy/decide-doubts.test.ts";
const OUTSTANDING = "test/controller/provider-call.test.ts";
const RELEASE = "test/controller/release.test.ts";
const ANSWER = "test/controller/last-answer.test.ts";
const IDENTIFY = "test/controller/identify.test.ts";
const NEIGHBOURS = "test/controller/neighbours.test.ts";

// prettier-ignore
export const CONTROLLER: Mutation[] = [
  { name: "R1 act with no missed heartbeat", edits: [decide('  if (kubelet.state !== "silent") {', "  if (false) {")] },
  { name: "R1 take silence alone for death", edits: [decide("  if (isDown(vm)) {", '  if (isDown(vm) || kubelet.state === "silent") {')] },
  { name: "R1 forget a heartbeat that contradicted the match", edits: [verdict("if (!contradicted) return vm;", "return vm;")] },
  { name: "R1 let a wrong match lie unproven while the kubelet beats", edits: [decide(" || vm.inspection.settling === true", "")] },
  { name: "R1 trust a match that was never confirmed", edits: [decide("if (!vm.identity?.confirmed && node?.ready)", "if (false)")], test: DECIDE },
  { name: "R1 power off with no policy or request", edits: [powerOff("if (objection) return objection;", "")] },
  { name: "R1 look for a second Node in the cache alone", edits: [editOf("src/controller/observe/vms.ts")(" await context.cluster.refreshNodes();", ";")] },
  { name: "R1 list no Nodes as an unanswered write ends", edits: [editOf("src/controller/observe/vms.ts")("call && !call.result", "call")], test: "test/controller/vms.test.ts" },

  { name: "R3 leave pods bound under a slow detach", edits: [death(" && untilDetachIsSlow(observation) > 0;", ";")] },

  { name: "R1 power off a Ready node", edits: [powerOff('if (node?.ready)\n    return waiting("pending", vm', 'if (false)\n    return waiting("pending", vm')] },
  { name: "R1 let confirmFenced outlast its boot", edits: [verdict("request?.incarnation === inspection.incarnation;", "request !== undefined;")], test: "test/policy/confirm-fenced.test.ts" },
  { name: "R1 power off a VM that is heard under another name", edits: [powerOff("if (sharer && (node || asked))", "if (false)")], test: DOUBTS },
  { name: "R1 call a VM dead that is heard under another name", edits: [decide("!silent && (matched || vm.proof)", "false")], test: DOUBTS },
  { name: "R1 write though another name has been heard since", edits: [preconditions("return heard && ", "return undefined && ")], test: OUTSTANDING },
  { name: "R1 power off at once where there is no Node", edits: [powerOff("if (notReadyInMs > 0)", "if (false)")], test: DOUBTS },
  { name: "R1 count no vanished VM toward maxUnhealthy", edits: [holds(" || vmVanished)", ")")], test: NEIGHBOURS },
  { name: "R1 count no deleted Node toward maxUnhealthy", edits: [holds(" || wentWithThisOne(status)", "")], test: NEIGHBOURS },
  { name: "R1 count by a watch that lags", edits: [holds("watchLags ?", "false ?")], test: DOUBTS },

  { name: "R2 take unknown for down", edits: [decide('if (vm.inspection.state === "unknown") {', "if (false) {"), predicates('inspection.state === "stopped" || inspection.state === "gone"', 'inspection.state !== "running"')] },
  { name: "R2 call a VM gone while another holds its volume", edits: [verdict("if (!identity || holder === undefined) return vm;", "return vm;")], test: NEIGHBOURS },
  { name: "R2 take a lost handle to be a disk's id", edits: [volumes("(each.removable && !hasVolume(each))", "false")], test: "test/controller/volumes.test.ts" },

  { name: "R3 detach an orphan unasked", edits: [diagnosis("policy.detachOrphans || observation.request?.detachOrphans === true", "true")] },
  { name: "R3 detach an orphan that is in use", edits: [diagnosis("observed.pods.length > 0 || observed.inUse", "false")] },
  { name: "R3 detach an orphan with no detach taint", edits: [stuck("if (vm === observation.vm) {", "if (false) {")], test: DECIDE },
  { name: "R3 let pods onto a returning node at once", edits: [returning("if (dueInMs <= 0)", "if (true)")] },
  { name: "R3 take a CSI node plugin of the last boot for running", edits: [returning(' > (node?.pluginsMark ?? "")', ' > ""')], test: "test/policy/csi-plugins.test.ts" },
  { name: "R3 have the driver detach a blocked disk", edits: [diagnosis("if (holder?.disk.blocked)", "if (false)")], test: "test/policy/stuck.test.ts" },
  { name: "R3 detach from an earlier VM that runs", edits: [diagnosis("return isDown(holder.vm) ? toDetach", "return true ? toDetach")] },
  { name: "R3 take another Node's disk on a shared VM for an orphan", edits: [diagnosis("if (sharer) return", "if (false) return")], test: DOUBTS },

  { name: "R4 release a disk that is still held", edits: [death('!attachment || place !== "free" ||', "!attachment ||")] },
  { name: "R4 release while an attach is under way", edits: [predicates("  if (!attachment) return false;", "  return attachment !== undefined;")] },
  { name: "R4 give a driver's attach only stuckAfter", edits: [predicates("LONGEST_ATTACH_MS + policy.stuckAfter", "policy.stuckAfter")] },
  { name: "R4 overlook a second attach that failed", edits: [predicates(" && !attachment.attachFailed", "")], test: DECIDE },
  { name: "R4 ignore the VM that the attachment was made for", edits: [volumes("[around.vm, ...earlier].map(", "[around.vm].map(")] },
  { name: "R4 release what an earlier boot may hold", edits: [volumes(": partial ||", ": false ||")] },
  { name: "R4 remove every finalizer", edits: [cluster("each !== attacherFinalizer(attachment.driver)", "false")], test: RELEASE },
  { name: "R4 release over a change that an attach may have made", edits: [editOf("src/controller/act.ts")(" && attachment.detachTried", "")], test: RELEASE },
  { name: "R4 evict a pod whose disk the next start may take", edits: [death(" || mayBootWith(observed)", "")], test: DECIDE },

  { name: "R5 delete a Node unasked", edits: [death("Date.parse(finished) + policy.deleteNodeAfter - wallMs", "0")] },

  { name: "R6 act on the caches", edits: [decide('if ((suspect || observation.outstanding) && read !== "fresh")', "if (false)"), reconcile('? "fresh" : "cached"', '? "cluster" : "cached"')] },
  { name: "R6 act on old evidence", edits: [preconditions("> evidenceLifeMs(policy)", "> Infinity")], test: OUTSTANDING },
  { name: "R6 trust the monotonic clock for the age of evidence", edits: [preconditions("ageOf(read, clock)", "clock.now() - read.at")], test: OUTSTANDING },
  { name: "R6 share an answer of any age", edits: [answer("< Math.min(tookMs / 2, OLDEST_MS)", "< Infinity")], test: ANSWER },
  { name: "R6 share an answer with a release", edits: [answer("FOLLOWING.includes(step.do) && ", "")], test: ANSWER },
  { name: "R6 share an answer about other attachments", edits: [answer(" && sameAttachments", "")], test: ANSWER },
  { name: "R6 write with no resourceVersion", edits: [cluster("return { uid, resourceVersion: version };", "return { uid };")] },
  { name: "R6 delete a pod by name", edits: [cluster("preconditions: { uid }, gracePeriodSeconds", "preconditions: {}, gracePeriodSeconds")] },
  { name: "R6 take a failed read of the cluster for a confirmation", edits: [preconditions('status === "fulfilled"', "status")], test: OUTSTANDING },
  { name: "R6 write on an old read of the VM", edits: [preconditions("if (isOld(this.#provider))", "if (false)")], test: OUTSTANDING },

  { name: "R7 lift anyone's taint", edits: [taints(" && markOf(taint) === node.taintMark", "")] },
  { name: "R7 let a pause hold the lift", edits: [decide('if (ownTaint(node) && kubelet.state === "beating")', 'if (ownTaint(node) && kubelet.state === "beating" && !observation.pause)')] },
  { name: "R7 let a provider's outage hold the lift", edits: [decide('if (ownTaint(node) && kubelet.state === "beating")', 'if (ownTaint(node) && kubelet.state === "beating" && observation.vm.inspection.state === "running")')] },
  { name: "R7 keep pods off a returning node for ever", edits: [returning(", LONGEST_RETURN_MS - ages.returning)", ")")], test: DECIDE },
  { name: "R7 leave the detach taint on", edits: [decide("if (hasDetachTaint(node) && !decision.step.keepsDetachTaint", "if (false")] },
  { name: "R7 need the CRD to lift a taint", edits: [editOf("src/cluster/cluster.ts")("    if (!this.storesRecords) return;\n    const { records }", "    if (true) return;\n    const { records }")], test: "test/cluster/deleted-crd.test.ts" },

  { name: "R8 act in observe mode", edits: [holds('if (policy.mode !== "observe" ||', "if (true ||")] },
  { name: "R8 store records in a dry run", edits: [cluster("    if (!this.storesRecords) {", "    if (false) {")] },
  { name: "R8 overlook a disk whose attachment went before a crash", edits: [editOf("src/controller/observe/cluster-reads.ts")("openRecovery(status)?.volumes ?? []", "[]"), volumes("if (!disk.removable || accounted.has(disk)) continue;", "continue;")] },

  { name: "R9 leave pods bound under a slow detach", edits: [death(" && untilDetachIsSlow(observation) > 0", "")], test: DOUBTS },
  { name: "R9 send a second detach", edits: [death("!writeHold(observation, holder.vm, policy) &&", "")], test: DOUBTS },
  { name: "R9 send a second power call", edits: [predicates("return hold ? waiting(", "return false ? waiting(")], test: DOUBTS },
  { name: "R9 finish under an outstanding write", edits: [death("=== undefined && !outstanding", "=== undefined")], test: DOUBTS },
  { name: "R9 drop the detach taint under an outstanding write", edits: [decide("keepsDetachTaint && !outstanding", "shielding")], test: DOUBTS },
  { name: "R9 drop the detach taint before the guest has let go", edits: [decide(" && !isUnplugging(observation, policy)", "")], test: DOUBTS },
  { name: "R9 open a returning node under an outstanding write", edits: [returning("if (hold) return", "if (false) return")], test: DOUBTS },
  { name: "R9 take no answer for a failure", edits: [call("error instanceof UnansweredError", "false")], test: OUTSTANDING },
  { name: "R9 end a write while a task runs", edits: [call(" || busy)", ")")], test: OUTSTANDING },
  { name: "R9 take another's effect for our write's end", edits: [call("(spent === true && ", "(")], test: OUTSTANDING },
  { name: "R9 report a write that may still land", edits: [effects("!taken.includes(effect.key) && ", "")], test: OUTSTANDING },
  { name: "R9 write beside the VM's other Node", edits: [editOf("src/controller/observe/shared-vm.ts")("record.name !== name)", "false)")], test: OUTSTANDING },
  { name: "R9 write to an earlier VM beside another Node", edits: [editOf("src/controller/provider-call.ts")("[observation.vm, ...observation.earlier]", "[observation.vm]")], test: OUTSTANDING },
  { name: "R9 send although the VM's other Node was first", edits: [editOf("src/controller/act.ts")("if (sharersWrite(", "if (false && sharersWrite(")], test: OUTSTANDING },

  { name: "R3 detach what is attached under the VM's other name", edits: [volumes(" || (vm === around.vm && isSharers(pv.volume, around))", "")], test: "test/controller/volumes.test.ts" },

  { name: "R9 forget the last leader's write", edits: [call("!last.call && stored &&", "false &&")], test: OUTSTANDING },
  { name: "R9 send a write without storing it", edits: [editOf("src/controller/act.ts")("await this.#store({ ...observation.status, outstanding: write });", "")] },
  { name: "R9 leave a task running when the VM starts", edits: [call("call.running.review(started);", "")], test: OUTSTANDING },
  { name: "R9 report what no read has shown", edits: [effects(" && effect.shows(observation)", "")], test: OUTSTANDING },
  { name: "R9 report a power-off whose guest may still run", edits: [effects(" && !vm.inspection.earlierBootMayRun", "")], test: "test/controller/expectations.test.ts" },

  { name: "R2 take a hidden VM for its own predecessor", edits: [identify("identity: own ?", "identity: false ?")], test: IDENTIFY },
  { name: "R2 give a hidden VM an attachment's CSI node id", edits: [identify(" && found.csiNodeIds.every(isListed)", "")], test: IDENTIFY },
  { name: "R4 give a hidden VM a CSI node id from the cache", edits: [identify("own = subject.fresh && ", "own = ")], test: IDENTIFY },

  { name: "R10 act on a withdrawn request", edits: [preconditions("if (request && cache.records", "if (false && cache.records")], test: OUTSTANDING },
  { name: "R10 act on a request that a heartbeat has outlived", edits: [decide("seen.requestLapsed || ", "")], test: DOUBTS },
  { name: "R10 keep a withdrawn power-off on record", edits: [powerOff('fence.caller !== "controller" &&', "false &&")], test: DOUBTS },

  { name: "R11 say nothing of a step that never starts", edits: [editOf("src/policy/backoff.ts")("const cause = stalled ?", "const cause = false ?")], test: OUTSTANDING },
];
