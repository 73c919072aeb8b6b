/** The guards that `npm run mutate` removes. Each `find` must occur exactly once in its file. */

export interface Mutation {
  /** Begins with the safety rule. */
  name: string;
  /** Several where one guard backs up another. */
  edits: { file: string; find: string; put: string }[];
  /** The unit test file that must fail. Without it, the quick simulation must. */
  test?: string;
}

const editOf = (file: string) => (find: string, put: string) => ({ file, find, put });
const decide = editOf("src/recovery/decide.ts");
const death = editOf("src/recovery/decide-death.ts");
const returning = editOf("src/recovery/decide-return.ts");
const settling = editOf("src/recovery/decide-settling.ts");
const judgements = editOf("src/recovery/judgements.ts");
const witnesses = editOf("src/recovery/witnesses.ts");
const volumes = editOf("src/recovery/volumes.ts");
const observe = editOf("src/recovery/observe.ts");
const act = editOf("src/recovery/act.ts");
const turn = editOf("src/recovery/turn.ts");
const cluster = editOf("src/cluster/cluster.ts");
const taints = editOf("src/cluster/taints.ts");
const heartbeats = editOf("src/cluster/heartbeats.ts");
const leader = editOf("src/kube/leader.ts");
const kubevirt = (file: string) => editOf(`providers/kubevirt/${file}.ts`);
const vsphere = (file: string) => editOf(`providers/vsphere/${file}.ts`);

const DECIDE = "test/recovery/decide.test.ts";
const KUBEVIRT_VERDICTS = "test/providers/kubevirt/verdicts.test.ts";
const KUBEVIRT_STARTS = "test/providers/kubevirt/next-start.test.ts";
const KUBEVIRT_WRITES = "test/providers/kubevirt/writes.test.ts";

// prettier-ignore
export const MUTATIONS: Mutation[] = [
  { name: "R1 act with no missed heartbeat", edits: [decide('  if (kubelet.state !== "silent") {', "  if (false) {")] },
  { name: "R1 take silence alone for death", edits: [decide("  if (isDown(vm)) {", '  if (isDown(vm) || kubelet.state === "silent") {')] },
  { name: "R1 forget a heartbeat that contradicted the match", edits: [witnesses("if (!contradicted) return vm;", "return vm;")] },
  { name: "R1 let a wrong match lie unproven while the kubelet beats", edits: [decide(" || vm.inspection.settling === true", "")] },
  { name: "R1 trust a match that was never confirmed", edits: [decide("if (!vm.identity?.confirmed && node?.ready)", "if (false)")], test: DECIDE },
  { name: "R1 call a kubelet silent at half the interval", edits: [heartbeats("lease.renewalMs + graceMs", "lease.renewalMs / 2")] },
  { name: "R1 count an API outage as silence", edits: [heartbeats("Math.max(pulse.since, this.#calmSince)", "pulse.since")], test: "test/cluster/heartbeats.test.ts" },
  { name: "R1 power off with no policy or request", edits: [death("  if (!asked) {", "  if (false) {")] },
  { name: "R1 power off a Ready node", edits: [death('if (node?.ready)\n    return waiting("pending", vm', 'if (false)\n    return waiting("pending", vm')] },
  { name: "R1 let an operator's word outlast its boot", edits: [witnesses("request?.incarnation === inspection.incarnation;", "request !== undefined;")], test: "test/recovery/operators-word.test.ts" },

  { name: "R2 take unknown for down", edits: [decide('if (vm.inspection.state === "unknown") return', "if (false) return"), judgements('inspection.state === "stopped" || inspection.state === "gone"', 'inspection.state !== "running"')] },
  { name: "R2 KubeVirt: take an error for absence", edits: [kubevirt("inspector")('    state: "unknown",\n    ...cause,', '    state: "gone",\n    ...cause,')] },
  { name: "R2 KubeVirt: believe a final instance", edits: [kubevirt("verdict")("if (doubt) return unknown(doubt);", "")] },
  { name: "R2 KubeVirt: do not wait for a returned host", edits: [kubevirt("proof")("Math.max(missedAt, host.steadySince ?? now)", "missedAt")] },
  { name: "R2 KubeVirt: need no positive control", edits: [kubevirt("verdict")("if (surroundings.control === undefined) return unknown(noControl(label));", "")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: take a stalled instance for one that has no host", edits: [kubevirt("slim")("!status?.nodeName && !receives", "!receives")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: overlook a guest that comes from another cluster", edits: [kubevirt("slim")(" && !receives &&", " &&")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: overlook a stalled instance's started launcher", edits: [kubevirt("sight")(" && !hasStarted(own)", "")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: call a VM gone while its instance can still start", edits: [kubevirt("sight")("(vm && this.#isStalled(", "(this.#isStalled(")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: take an instance that never ran for the last boot", edits: [kubevirt("verdict")('if (!last || used.length === 0) return "all";', "if (!last) return undefined;")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: call a migration's target unused after the hand-over", edits: [kubevirt("boots")(" || process.host === vmi.targetHost", "")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: call a pod unused that we never saw pending", edits: [kubevirt("boots")('process.stage === "pending" && (over', 'process.stage !== "started" && (over')], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: let a temporary pod stand for the launcher", edits: [kubevirt("boots")(" && !unused : uid", " : uid")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: keep an operator's word that nothing was done on", edits: [kubevirt("inspector")(" && inquiry.fenceActedOn", "")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: keep an operator's word on a host that is heard from", edits: [kubevirt("inspector")("process.vouched = false;", ";")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: let an operator's word outlast its request", edits: [kubevirt("proof")(" && superseded &&", " &&")], test: KUBEVIRT_VERDICTS },
  { name: "R2 vSphere: take an error for absence", edits: [vsphere("inspector")("unknown(providerError(error), { evidence: [] })", 'unknown(providerError(error), { evidence: [], state: "gone" })')] },
  { name: "R2 vSphere: take suspended for off", edits: [vsphere("verdict")('if (vm.power === "suspended") return running(', 'if (vm.power === "suspended") return { ...gone(vm.name, evidence), state: "stopped" };\n  if (false) running(')] },
  { name: "R2 vSphere: ignore a power-on that is under way", edits: [vsphere("verdict")("  if (moving) {", "  if (false) {")] },

  { name: "R3 detach an orphan unasked", edits: [settling("policy.detachOrphans || observation.request?.detachOrphans === true", "true")] },
  { name: "R3 detach an orphan that is in use", edits: [settling("sight.pods.length > 0 || sight.inUse", "false")] },
  { name: "R3 detach an orphan with no shield", edits: [settling("if (vm === observation.vm) {", "if (false) {")], test: DECIDE },
  { name: "R3 let pods onto a returning node at once", edits: [returning("if (dueInMs <= 0)", "if (true)")] },
  { name: "R3 take a CSI node plugin of the last boot for running", edits: [returning(' > (node?.pluginsMark ?? "")', ' > ""')], test: "test/recovery/csi-plugins.test.ts" },
  { name: "R3 detach from an earlier VM that runs", edits: [settling("return isDown(holder.vm) ? detachRuling", "return true ? detachRuling")] },

  { name: "R4 release a disk that is still held", edits: [death('!attachment || place !== "free" ||', "!attachment ||")] },
  { name: "R4 release while an attach is under way", edits: [judgements("  if (!attachment) return false;", "  return attachment !== undefined;")] },
  { name: "R4 give a driver's attach only stuckAfter", edits: [judgements("LONGEST_ATTACH_MS + policy.stuckAfter", "policy.stuckAfter")] },
  { name: "R4 overlook a second attach that failed", edits: [judgements(" && !attachment.attachFailed", "")], test: DECIDE },
  { name: "R4 ignore the VM that the attachment was made for", edits: [volumes("[around.vm, ...earlier].map(", "[around.vm].map(")] },
  { name: "R4 release what an earlier boot may hold", edits: [volumes(": partial ||", ": false ||")] },
  { name: "R4 remove every finalizer", edits: [cluster("each !== attacherFinalizer(attachment.driver)", "false")] },
  { name: "R4 KubeVirt: free a disk while a start is due", edits: [kubevirt("inspector")("disks.push(...carried);", "")], test: KUBEVIRT_STARTS },
  { name: "R4 KubeVirt: believe a halt that KubeVirt has not acted on", edits: [kubevirt("next-start")(" || starts(syncedStrategy)", "")], test: KUBEVIRT_STARTS },
  { name: "R4 KubeVirt: overlook a start request", edits: [kubevirt("next-start")('requests.includes("Start") || starts', "starts")], test: KUBEVIRT_STARTS },
  { name: "R4 KubeVirt: believe an instance while the controller lags", edits: [kubevirt("next-start")("(lagsBehind(vm) || unheard)", "unheard")], test: KUBEVIRT_STARTS },
  { name: "R4 KubeVirt: overlook a generation that we missed", edits: [kubevirt("next-start")(" || generation > before.generation + 1", "")], test: KUBEVIRT_STARTS },
  { name: "R4 KubeVirt: judge a read by a later state of the VM", edits: [kubevirt("ledger")("known?.version === version ? known.carried : undefined", "known?.carried")], test: KUBEVIRT_STARTS },
  { name: "R4 KubeVirt: delete a waiting instance ahead of the controller", edits: [kubevirt("disks")(" && !lagsBehind(vm)", "")], test: KUBEVIRT_WRITES },
  { name: "R4 evict a pod whose disk the next start may take", edits: [death("patient || mayBootWith(sight)", "patient")], test: DECIDE },

  { name: "R5 KubeVirt: detach a boot disk", edits: [kubevirt("disks")("removable: removable && (known?.removable ?? true) && handles.length === 1", "removable: true")] },
  { name: "R5 vSphere: detach a boot disk", edits: [vsphere("disks")("const removable = !own.includes(disk);", "const removable = true;")] },
  { name: "R5 delete a Node unasked", edits: [death("Date.parse(finished) + policy.deleteNodeAfter - wallMs", "0")] },
  { name: "R5 KubeVirt: ignore vmSelector", edits: [kubevirt("identity")("if (!first.machine.selected)", "if (false)"), kubevirt("verdict")("if ((vm ?? vmi ?? unstarted)?.selected === false)", "if (false)")] },

  { name: "R6 act on the caches", edits: [decide('if (suspect && depth !== "fresh")', "if (false)"), turn('? "fresh" : "cached"', '? "cluster" : "cached"')] },
  { name: "R6 act on old evidence", edits: [act("> MAX_EVIDENCE_AGE_MS)", "> Infinity)")] },
  { name: "R6 trust the monotonic clock for the age of evidence", edits: [act("Math.max(clock.now() - at, clock.wall() - wallMs)", "clock.now() - at")] },
  { name: "R6 write with no resourceVersion", edits: [cluster("return { uid, resourceVersion: version };", "return { uid };")] },
  { name: "R6 delete a pod by name", edits: [cluster("preconditions: { uid }, gracePeriodSeconds", "preconditions: {}, gracePeriodSeconds")] },
  { name: "R6 KubeVirt: detach though the VM has changed", edits: [kubevirt("writer")("if (state !== proof.state || incarnation !== proof.incarnation || !sameDoubt)", "if (false)")], test: KUBEVIRT_WRITES },
  { name: "R6 KubeVirt: delete an instance that a host has taken", edits: [kubevirt("writer")("first.uid && runsNothing(vmi) &&", "first.uid &&")], test: KUBEVIRT_WRITES },
  { name: "R6 KubeVirt: make up for a start that an operator has stopped", edits: [kubevirt("ledger")("newest && isToldToStop(vm)", "false")], test: KUBEVIRT_WRITES },
  { name: "R6 KubeVirt: make up for a start that took place", edits: [kubevirt("boots")("boot.cancelled = false;", ";")], test: KUBEVIRT_WRITES },
  { name: "R6 KubeVirt: call removevolume on a VM that has started", edits: [kubevirt("writer")(" || started)", ")")], test: KUBEVIRT_WRITES },
  { name: "R6 vSphere: detach though the VM has changed", edits: [vsphere("writer")("if (!same) throw new StaleError(message);", "")] },

  { name: "R7 lift anyone's taint", edits: [taints(" && markOf(taint) === node.taintMark", "")] },
  { name: "R7 let a pause hold the lift", edits: [decide('if (ownTaint(node) && kubelet.state === "beating")', 'if (ownTaint(node) && kubelet.state === "beating" && !observation.pause)')] },
  { name: "R7 let a provider's outage hold the lift", edits: [decide('if (ownTaint(node) && kubelet.state === "beating")', 'if (ownTaint(node) && kubelet.state === "beating" && observation.vm.inspection.state === "running")')] },
  { name: "R7 keep pods off a returning node for ever", edits: [returning(", LONGEST_RETURN_MS - ages.returning)", ")")], test: DECIDE },
  { name: "R7 leave the shield on", edits: [decide("if (isShielded(node) && !decision.step.shielding)", "if (false)")] },

  { name: "R8 write without leading", edits: [leader('if (!this.leading) throw new StaleError("this replica is not the leader");', ""), editOf("src/recovery/controller.ts")('if (this.#stopped) throw new StaleError("this term of leadership has ended");', "")] },
  { name: "R8 take a Lease that has not expired", edits: [leader("|| this.#expiresInMs() <= 0)", "|| true)")] },
  { name: "R8 trust the monotonic clock across a suspend", edits: [leader(", clock.wall() - this.#renewed.wall)", ")")], test: "test/kube/suspended-leader.test.ts" },
  { name: "R8 act in observe mode", edits: [turn('if (world.policy.mode === "observe" &&', "if (false &&")] },
  { name: "R8 store records in a dry run", edits: [cluster("    if (!this.storesRecords) {", "    if (false) {")] },
  { name: "R8 overlook a disk whose attachment went before a crash", edits: [observe("openRecovery(session.status)?.volumes ?? []", "[]"), volumes("if (!disk.removable || accounted.has(disk)) continue;", "continue;")] },
];
