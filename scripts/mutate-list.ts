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
const decide = editOf("src/policy/decide.ts");
const death = editOf("src/policy/dead-node.ts");
const returning = editOf("src/policy/returning-node.ts");
const settling = editOf("src/policy/stuck-volumes.ts");
const judgements = editOf("src/policy/predicates.ts");
const witnesses = editOf("src/policy/verdict.ts");
const volumes = editOf("src/controller/observe/volumes.ts");
const observe = editOf("src/controller/observe/observe.ts");
const powerOff = editOf("src/policy/power-off.ts");
const grounds = editOf("src/controller/preconditions.ts");
const outstanding = editOf("src/controller/provider-call.ts");
const effects = editOf("src/controller/expectations.ts");
const census = editOf("src/controller/observe/node-health.ts");
const turn = editOf("src/controller/reconcile.ts");
const cluster = editOf("src/cluster/cluster.ts");
const taints = editOf("src/cluster/taints.ts");
const heartbeats = editOf("src/cluster/heartbeats.ts");
const leader = editOf("src/kube/leader.ts");
const kubevirt = (file: string) => editOf(`providers/kubevirt/${file}.ts`);
const vsphere = (file: string) => editOf(`providers/vsphere/${file}.ts`);

const DECIDE = "test/policy/decide.test.ts";
const DOUBTS = "test/policy/decide-doubts.test.ts";
const OUTSTANDING = "test/controller/provider-call.test.ts";
const RELEASE = "test/controller/release.test.ts";
const NEIGHBOURS = "test/controller/neighbours.test.ts";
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
  { name: "R1 power off with no policy or request", edits: [powerOff("if (objection) return objection;", "")] },
  { name: "R1 look for a second Node in the cache alone", edits: [observe(" await cluster.refreshNodes();", ";")] },
  { name: "R3 leave pods bound under a slow detach", edits: [death(" && slowInMs > 0;", ";")] },
  { name: "R1 power off a Ready node", edits: [powerOff('if (node?.ready)\n    return waiting("pending", vm', 'if (false)\n    return waiting("pending", vm')] },
  { name: "R1 let an operator's word outlast its boot", edits: [witnesses("request?.incarnation === inspection.incarnation;", "request !== undefined;")], test: "test/policy/confirm-fenced.test.ts" },
  { name: "R1 hear no status post", edits: [editOf("src/cluster/heartbeats.ts")("this.#hear(node.name, { postedAt: node.postedAt });", "")], test: "test/cluster/heartbeats.test.ts" },
  { name: "R1 hear a Lease's deletion", edits: [editOf("src/cluster/heartbeats.ts")("lease.renewedAt ?? lease.version", "lease.version")], test: "test/kube/slow-api.test.ts" },
  { name: "R1 count an outage of 429s as silence", edits: [editOf("src/cluster/api-health.ts")("this.#throttled >= THROTTLED_IN_A_ROW", "false")], test: "test/cluster/heartbeats.test.ts" },
  { name: "R1 count very late answers as silence", edits: [editOf("src/cluster/api-health.ts")("if (seconds * 1000 >= VERY_LATE_MS) return true;", "")], test: "test/kube/slow-api.test.ts" },
  { name: "R1 give a kubelet no more time on a slow API server", edits: [editOf("src/cluster/heartbeats.ts")(" + this.#api.slackMs", "")], test: "test/cluster/heartbeats.test.ts" },
  { name: "R1 take a restored Lease for a heartbeat", edits: [editOf("src/cluster/restore.ts")("heartbeats.startAfresh();", "")], test: "test/cluster/restore.test.ts" },
  { name: "R1 power off a VM that is heard under another name", edits: [powerOff("if (sharer && (node || asked))", "if (false)")], test: DOUBTS },
  { name: "R1 call a VM dead that is heard under another name", edits: [decide("!silent && (matched || vm.proof)", "false")], test: DOUBTS },
  { name: "R1 write though another name has been heard since", edits: [grounds("return woken && ", "return undefined && ")], test: OUTSTANDING },
  { name: "R1 power off at once where there is no Node", edits: [powerOff("if (notReadyInMs > 0)", "if (false)")], test: DOUBTS },
  { name: "R1 count no vanished VM toward maxUnhealthy", edits: [census("(await hasVanished(status.vm))", "false")], test: NEIGHBOURS },
  { name: "R1 count no deleted Node toward maxUnhealthy", edits: [census("if (goneForMs === undefined) return census;", "return census;")], test: NEIGHBOURS },
  { name: "R1 count by a watch that lags", edits: [judgements("census.behind ?", "false ?")], test: DOUBTS },

  { name: "R2 take unknown for down", edits: [decide('if (vm.inspection.state === "unknown") {', "if (false) {"), judgements('inspection.state === "stopped" || inspection.state === "gone"', 'inspection.state !== "running"')] },
  { name: "R2 KubeVirt: take an error for absence", edits: [kubevirt("inspector")('    state: "unknown",\n    ...cause,', '    state: "gone",\n    ...cause,')] },
  { name: "R2 KubeVirt: believe a final instance", edits: [kubevirt("verdict")("if (doubt) return unknown(doubt);", "")] },
  { name: "R2 KubeVirt: do not wait for a returned host", edits: [kubevirt("launcher-proof")("Math.max(missedAt, host.steadySince ?? now)", "missedAt")] },
  { name: "R2 KubeVirt: need no positive control", edits: [kubevirt("verdict")("if (surroundings.control === undefined) return unknown(noControl(label, answerable));", "")], test: "test/providers/kubevirt/verdicts.test.ts" },
  { name: "R2 KubeVirt: take a stalled instance for one that has no host", edits: [kubevirt("slim")("!status?.nodeName && !receives", "!receives")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: overlook a guest that comes from another cluster", edits: [kubevirt("slim")(" && !receives &&", " &&")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: overlook a stalled instance's started launcher", edits: [kubevirt("snapshot")(" && !hasStarted(own)", "")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: call a VM gone while its instance can still start", edits: [kubevirt("snapshot")("(vm && this.#isStalled(", "(this.#isStalled(")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: take an instance that never ran for the last boot", edits: [kubevirt("verdict")('if (!last || used.length === 0) return "all";', "if (!last) return undefined;")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: call a migration's target unused after the hand-over", edits: [kubevirt("boots")(" || process.host === vmi.targetHost", "")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: call a pod unused that we never saw pending", edits: [kubevirt("boots")('process.stage === "pending" && (over', 'process.stage !== "started" && (over')], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: let a temporary pod stand for the launcher", edits: [kubevirt("boots")(" && !unused : uid", " : uid")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: keep an operator's word that nothing was done on", edits: [kubevirt("inspector")(" && inquiry.fenceActedOn", "")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: keep an operator's word on a host that is heard from", edits: [kubevirt("fences")("if (vouched) process.vouched = false;", "")], test: "test/providers/kubevirt/verdicts.test.ts" },
  { name: "R2 KubeVirt: let an operator's word outlast its request", edits: [kubevirt("launcher-proof")(" && superseded &&", " &&")], test: KUBEVIRT_VERDICTS },
  { name: "R2 vSphere: take an error for absence", edits: [vsphere("inspector")("unknown(providerError(error), { evidence: [] })", 'unknown(providerError(error), { evidence: [], state: "gone" })')] },
  { name: "R2 vSphere: take suspended for off", edits: [vsphere("verdict")('if (vm.power === "suspended") return running(', 'if (vm.power === "suspended") return { ...gone(vm.name, evidence), state: "stopped" };\n  if (false) running(')] },
  { name: "R2 vSphere: ignore a power-on that is under way", edits: [vsphere("verdict")("  if (moving) {", "  if (false) {")] },
  { name: "R2 KubeVirt: seek a disk by its claim alone", edits: [kubevirt("disks")("!claims.includes(volume.handle) &&", "false &&")], test: "test/providers/kubevirt/keys.test.ts" },
  { name: "R2 KubeVirt: call a handle free that can be no claim", edits: [kubevirt("keys")("!isName(handle) || strangers", "strangers")], test: "test/providers/kubevirt/keys.test.ts" },
  { name: "R2 KubeVirt: believe a namesake", edits: [kubevirt("verdict")("if (surroundings.namesake)", "if (false)")], test: "test/providers/kubevirt/keys.test.ts" },
  { name: "R2 KubeVirt: overlook a holder outside vmSelector", edits: [kubevirt("absence")("!live.every(isSelected)", "false")], test: "test/providers/kubevirt/keys.test.ts" },
  { name: "R2 KubeVirt: trust the ledger after a restore of etcd", edits: [kubevirt("boot-history")("    this.hosts.rewind();\n", "")], test: "test/providers/kubevirt/restore.test.ts" },
  { name: "R2 call a VM gone while another holds its volume", edits: [editOf("src/controller/observe/nodeless-vms.ts")("if (holder === undefined) return sight;", "return sight;")], test: NEIGHBOURS },
  { name: "R2 take a lost handle to be a disk's id", edits: [volumes("(each.removable && !hasVolume(each))", "false")], test: "test/controller/volumes.test.ts" },
  { name: "R2 vSphere: call a foreign handle free", edits: [vsphere("disks")("if (isForeign(handle) && key === undefined) return true;", ";")], test: "test/providers/vsphere/verdicts.test.ts" },
  { name: "R2 vSphere: call a foreign handle free of a VM that is gone", edits: [vsphere("inspector")(".filter(isForeign)", ".filter(() => false)")], test: "test/providers/vsphere/misses.test.ts" },
  { name: "R2 vSphere: call a renamed disk free", edits: [vsphere("disks")("if (key !== undefined) return disk.key === key;", "if (key !== undefined) return false;")], test: "test/providers/vsphere/misses.test.ts" },
  { name: "R2 vSphere: miss a VM that holds the volume", edits: [vsphere("absence")("findDisk(handle, each.disks ?? [])", "false")], test: "test/providers/vsphere/misses.test.ts" },
  { name: "R2 vSphere: fence a lost host while another vCenter is silent", edits: [vsphere("inspector")(" && isConnected(reading)", "")], test: "test/providers/vsphere/misses.test.ts" },

  { name: "R3 detach an orphan unasked", edits: [settling("policy.detachOrphans || observation.request?.detachOrphans === true", "true")] },
  { name: "R3 detach an orphan that is in use", edits: [settling("sight.pods.length > 0 || sight.inUse", "false")] },
  { name: "R3 detach an orphan with no shield", edits: [settling("if (vm === observation.vm) {", "if (false) {")], test: DECIDE },
  { name: "R3 let pods onto a returning node at once", edits: [returning("if (dueInMs <= 0)", "if (true)")] },
  { name: "R3 take a CSI node plugin of the last boot for running", edits: [returning(' > (node?.pluginsMark ?? "")', ' > ""')], test: "test/policy/csi-plugins.test.ts" },
  { name: "R3 detach from an earlier VM that runs", edits: [settling("return isDown(holder.vm) ? detachRuling", "return true ? detachRuling")] },
  { name: "R3 take another Node's disk on a shared VM for an orphan", edits: [settling("if (sharer) return", "if (false) return")], test: DOUBTS },
  { name: "R3 vSphere: leave a detach queued for a VM that starts", edits: [vsphere("task")("if (now && isStarting(now))", "if (false)")], test: "test/providers/vsphere/writes.test.ts" },

  { name: "R4 release a disk that is still held", edits: [death('!attachment || place !== "free" ||', "!attachment ||")] },
  { name: "R4 release while an attach is under way", edits: [judgements("  if (!attachment) return false;", "  return attachment !== undefined;")] },
  { name: "R4 give a driver's attach only stuckAfter", edits: [judgements("LONGEST_ATTACH_MS + policy.stuckAfter", "policy.stuckAfter")] },
  { name: "R4 overlook a second attach that failed", edits: [judgements(" && !attachment.attachFailed", "")], test: DECIDE },
  { name: "R4 ignore the VM that the attachment was made for", edits: [volumes("[around.vm, ...earlier].map(", "[around.vm].map(")] },
  { name: "R4 release what an earlier boot may hold", edits: [volumes(": partial ||", ": false ||")] },
  { name: "R4 remove every finalizer", edits: [cluster("each !== attacherFinalizer(attachment.driver)", "false")], test: RELEASE },
  { name: "R4 release over a change that an attach may have made", edits: [editOf("src/controller/act.ts")(" && attachment.detachTried", "")], test: RELEASE },
  { name: "R4 KubeVirt: free a disk that a new VM of the name holds", edits: [kubevirt("inspector")("if (strayed.length > 0)", "if (false)")], test: "test/providers/kubevirt/keys.test.ts" },
  { name: "R4 KubeVirt: free a disk while a start is due", edits: [kubevirt("inspector")("disks.push(...carried);", "")], test: KUBEVIRT_STARTS },
  { name: "R4 KubeVirt: believe a halt that KubeVirt has not acted on", edits: [kubevirt("next-start")(" || starts(syncedStrategy)", "")], test: KUBEVIRT_STARTS },
  { name: "R4 KubeVirt: overlook a start request", edits: [kubevirt("next-start")('requests.includes("Start") || starts', "starts")], test: KUBEVIRT_STARTS },
  { name: "R4 KubeVirt: believe an instance while the controller lags", edits: [kubevirt("next-start")("(lagsBehind(vm) || unheard)", "unheard")], test: KUBEVIRT_STARTS },
  { name: "R4 KubeVirt: overlook a generation that we missed", edits: [kubevirt("next-start")(" || generation > before.generation + 1", "")], test: KUBEVIRT_STARTS },
  { name: "R4 KubeVirt: judge a read by a later state of the VM", edits: [kubevirt("boot-history")("known?.version === version ? known.carried : undefined", "known?.carried")], test: KUBEVIRT_STARTS },
  { name: "R4 KubeVirt: delete a waiting instance ahead of the controller", edits: [kubevirt("disks")(" && !lagsBehind(vm)", "")], test: KUBEVIRT_WRITES },
  { name: "R4 evict a pod whose disk the next start may take", edits: [death("patient || mayBootWith(sight)", "patient")], test: DECIDE },
  { name: "R4 vSphere: take another's task for our own removal", edits: [vsphere("disks")(" && !hints.removals?.has(task.id)", " && !hints.removals?.size")], test: "test/providers/vsphere/writes.test.ts" },

  { name: "R5 KubeVirt: detach a boot disk", edits: [kubevirt("disks")("plugs.every((plug) => plug.removable) && claims.length === 1", "true")], test: "test/providers/kubevirt/writes.test.ts" },
  { name: "R5 vSphere: detach a boot disk", edits: [vsphere("disks")("const removable = !own.includes(disk);", "const removable = true;")] },
  { name: "R5 delete a Node unasked", edits: [death("Date.parse(finished) + policy.deleteNodeAfter - wallMs", "0")] },
  { name: "R5 KubeVirt: ignore vmSelector", edits: [kubevirt("identity")("if (!first.machine.selected)", "if (false)"), kubevirt("verdict")("if ((vm ?? vmi ?? unstarted)?.selected === false)", "if (false)")] },
  { name: "R5 a vmSelector with no value takes every VM", edits: [editOf("src/config/file.ts")(", ...problemsOfBlanks(tidier.blanks)", "")], test: "test/config/file.test.ts" },

  { name: "R6 act on the caches", edits: [decide('if ((suspect || observation.outstanding) && read !== "fresh")', "if (false)"), turn('? "fresh" : "cached"', '? "cluster" : "cached"')] },
  { name: "R6 act on old evidence", edits: [grounds("> evidenceLifeMs(policy)", "> Infinity")], test: OUTSTANDING },
  { name: "R6 trust the monotonic clock for the age of evidence", edits: [grounds("Math.max(clock.now() - at, clock.wall() - wallMs)", "clock.now() - at")], test: OUTSTANDING },
  { name: "R6 write with no resourceVersion", edits: [cluster("return { uid, resourceVersion: version };", "return { uid };")] },
  { name: "R6 delete a pod by name", edits: [cluster("preconditions: { uid }, gracePeriodSeconds", "preconditions: {}, gracePeriodSeconds")] },
  { name: "R6 KubeVirt: detach though the VM has changed", edits: [kubevirt("confirmer")("if (state !== proof.state || incarnation !== proof.incarnation || !sameDoubt)", "if (false)")], test: "test/providers/kubevirt/writes.test.ts" },
  { name: "R6 KubeVirt: delete an instance that a host has taken", edits: [kubevirt("writer")("first.uid && runsNothing(vmi) &&", "first.uid &&")], test: KUBEVIRT_WRITES },
  { name: "R6 KubeVirt: make up for a start that an operator has stopped", edits: [kubevirt("boot-history")("newest && isToldToStop(vm)", "false")], test: KUBEVIRT_WRITES },
  { name: "R6 KubeVirt: make up for a start that took place", edits: [kubevirt("boots")("boot.cancelled = false;", ";")], test: KUBEVIRT_WRITES },
  { name: "R6 KubeVirt: call removevolume on a VM that has started", edits: [kubevirt("writer")(" || started)", ")")], test: KUBEVIRT_WRITES },
  { name: "R6 vSphere: detach though the VM has changed", edits: [vsphere("writer")("if (!same) throw new StaleError(message);", "")] },
  { name: "R6 keep a cache that a fresh read shows to be undone", edits: [editOf("src/kube/store.ts")("check(item.version, held.version);", "void 0;")], test: "test/cluster/restore.test.ts" },
  { name: "R6 watch a restored server from a version that it has not reached", edits: [editOf("src/kube/informer.ts")("isNewer(ours, version) &&", "false &&")], test: "test/cluster/restore.test.ts" },
  { name: "R6 KubeVirt: confirm on an old read of the instance", edits: [kubevirt("confirmer")("confirmer.confirmed(findings.sight.readAt);", "confirmer.confirmed();")], test: "test/providers/kubevirt/slow.test.ts" },
  { name: "R6 take a failed read of the cluster for a confirmation", edits: [grounds('status === "fulfilled"', "status")], test: OUTSTANDING },
  { name: "R6 write on an old read of the VM", edits: [grounds("if (isOld(this.#provider))", "if (false)")], test: OUTSTANDING },
  { name: "R6 vSphere: let a slow read undo a start", edits: [vsphere("inventory")("> askedAt) return before;", "> Infinity) return before;")], test: "test/providers/vsphere/writes.test.ts" },

  { name: "R7 lift anyone's taint", edits: [taints(" && markOf(taint) === node.taintMark", "")] },
  { name: "R7 let a pause hold the lift", edits: [decide('if (ownTaint(node) && kubelet.state === "beating")', 'if (ownTaint(node) && kubelet.state === "beating" && !observation.pause)')] },
  { name: "R7 let a provider's outage hold the lift", edits: [decide('if (ownTaint(node) && kubelet.state === "beating")', 'if (ownTaint(node) && kubelet.state === "beating" && observation.vm.inspection.state === "running")')] },
  { name: "R7 keep pods off a returning node for ever", edits: [returning(", LONGEST_RETURN_MS - ages.returning)", ")")], test: DECIDE },
  { name: "R7 leave the shield on", edits: [decide("if (hasDetachTaint(node) && !decision.step.keepsDetachTaint", "if (false")] },
  { name: "R7 need the CRD to lift a taint", edits: [editOf("src/cluster/cluster.ts")("    if (!this.storesRecords) return;\n    const { records }", "    if (true) return;\n    const { records }")], test: "test/cluster/deleted-crd.test.ts" },

  { name: "R8 write without leading", edits: [leader('if (!this.leading) throw new StaleError("this replica is not the leader");', ""), editOf("src/controller/controller.ts")('if (this.#stopped) throw new StaleError("this term of leadership has ended");', "")] },
  { name: "R8 take a Lease that has not expired", edits: [leader("|| this.#expiresInMs() <= 0)", "|| true)")] },
  { name: "R8 trust the monotonic clock across a suspend", edits: [leader(", clock.wall() - this.#renewed.wall)", ")")], test: "test/kube/suspended-leader.test.ts" },
  { name: "R8 act in observe mode", edits: [turn('if (context.policy.mode === "observe" &&', "if (false &&")] },
  { name: "R8 store records in a dry run", edits: [cluster("    if (!this.storesRecords) {", "    if (false) {")] },
  { name: "R8 overlook a disk whose attachment went before a crash", edits: [observe("openRecovery(session.status)?.volumes ?? []", "[]"), volumes("if (!disk.removable || accounted.has(disk)) continue;", "continue;")] },
  { name: "R8 take a restored Lease at once", edits: [editOf("src/kube/leader.ts")("holderIdentity && holderIdentity !== this.#identity", "false")], test: "test/cluster/restore.test.ts" },
  { name: "R8 keep a long term after asking for a shorter Lease", edits: [editOf("src/kube/leader.ts")("if (this.#renewed) this.#renewed.termMs", "if (false) this.#renewed.termMs")], test: "test/kube/slow-api.test.ts" },
  { name: "R8 vSphere: cancel a task when deposed", edits: [vsphere("task")("grounds.cancelGuard?.()", "undefined")], test: "test/providers/vsphere/writes.test.ts" },

  { name: "R9 KubeVirt: take no answer for a failure", edits: [kubevirt("confirmer")("mayHaveLanded(error) ?", "false ?")], test: "test/providers/kubevirt/slow.test.ts" },
  { name: "R9 leave pods bound under a slow detach", edits: [death(" && slowInMs > 0", "")], test: DOUBTS },
  { name: "R9 send a second detach", edits: [death("!holdOn(holder.vm) &&", "")], test: DOUBTS },
  { name: "R9 send a second power call", edits: [judgements("return hold ? waiting(", "return false ? waiting(")], test: DOUBTS },
  { name: "R9 finish under an outstanding write", edits: [death("!untilNoExecute && !outstanding", "!untilNoExecute")], test: DOUBTS },
  { name: "R9 drop the shield under an outstanding write", edits: [decide("keepsDetachTaint && !outstanding", "shielding")], test: DOUBTS },
  { name: "R9 drop the shield before the guest has let go", edits: [decide(" && !isUnplugging(observation, policy)", "")], test: DOUBTS },
  { name: "R9 open a returning node under an outstanding write", edits: [returning("if (hold) return", "if (false) return")], test: DOUBTS },
  { name: "R9 take no answer for a failure", edits: [outstanding("error instanceof UnansweredError", "false")], test: OUTSTANDING },
  { name: "R9 end a write while a task runs", edits: [outstanding(" || busy)", ")")], test: OUTSTANDING },
  { name: "R9 take another's effect for our write's end", edits: [outstanding("(spent === true && ", "(")], test: OUTSTANDING },
  { name: "R9 report a write that may still land", edits: [effects("!taken.includes(effect.key) && ", "")], test: OUTSTANDING },
  { name: "R9 write beside the VM's other Node", edits: [editOf("src/controller/observe/shared-vm.ts")("record.name !== name &&", "false &&")], test: OUTSTANDING },
  { name: "R9 send although the VM's other Node was first", edits: [editOf("src/controller/act.ts")("if (sharersWrite(", "if (false && sharersWrite(")], test: OUTSTANDING },
  { name: "R3 detach what is attached under the VM's other name", edits: [volumes(" || (vm === around.vm && isSharers(pv.volume, around))", "")], test: "test/controller/volumes.test.ts" },
  { name: "R9 forget the last leader's write", edits: [outstanding("if (!session.call && stored &&", "if (false &&")], test: OUTSTANDING },
  { name: "R9 send a write without storing it", edits: [editOf("src/controller/act.ts")("await this.#store({ ...observation.status, outstanding: write });", "")] },
  { name: "R9 leave a task running when the VM starts", edits: [outstanding("call.review?.(started);", "")], test: OUTSTANDING },
  { name: "R9 report what no read has shown", edits: [effects(" && effect.shows(observation)", "")], test: OUTSTANDING },
  { name: "R9 vSphere: take a lost answer for a refusal", edits: [vsphere("task")("? new UnansweredError(error.message) : error", "? error : error")], test: "test/providers/vsphere/writes.test.ts" },
  { name: "R9 vSphere: end the wait at a failed poll", edits: [vsphere("task")("if (!isFault(error, \"NoPermission\")) return undefined;", ";")], test: "test/providers/vsphere/writes.test.ts" },
  { name: "R9 vSphere: take a host's silence for a refusal", edits: [vsphere("task")("if (error && HOST_UNHEARD.includes(error.fault))", "if (false)")], test: "test/providers/vsphere/writes.test.ts" },
  { name: "R9 vSphere: queue a task behind another", edits: [vsphere("writer")("if (now.inspection.busy) throw", "if (false) throw")], test: "test/providers/vsphere/writes.test.ts" },

  { name: "R10 KubeVirt: keep a fence after a heartbeat", edits: [kubevirt("host-history")(" || heartbeat !== fence.heartbeat", "")], test: "test/providers/kubevirt/fences.test.ts" },
  { name: "R10 KubeVirt: keep a fence on a host that came back", edits: [kubevirt("host-history")(" || cameBack;", ";")], test: "test/providers/kubevirt/fences.test.ts" },
  { name: "R10 KubeVirt: keep a fence on a host that stays Ready", edits: [kubevirt("host-history")(">= READY_AFTER_DEATH_MS) fence.lapsed = true;", ">= Infinity) fence.lapsed = true;")], test: "test/providers/kubevirt/fences.test.ts" },
  { name: "R10 KubeVirt: forget a lapse at a restart", edits: [kubevirt("host-history")("if (stored.lapsed || beat)", "if (beat)")], test: "test/providers/kubevirt/fences.test.ts" },
  { name: "R10 KubeVirt: ignore the dates on a host's Node", edits: [kubevirt("slim-host")("heardLater: heardAt > at", "heardLater: false")], test: "test/providers/kubevirt/fences.test.ts" },
  { name: "R10 KubeVirt: take any later date for a new fence", edits: [kubevirt("host-history")("date?.exact === true &&", "date !== undefined &&")], test: "test/providers/kubevirt/fences.test.ts" },
  { name: "R10 KubeVirt: keep an end that a lapsed fence proved", edits: [kubevirt("fences")(" && !rebooted) process.ended", " && false) process.ended")], test: "test/providers/kubevirt/fences.test.ts" },
  { name: "R10 KubeVirt: keep a survey that a lapsed fence passed", edits: [kubevirt("host-history")("last.host.bootId) this.#onDisproof();", "last.host.bootId) void 0;")], test: "test/providers/kubevirt/fences.test.ts" },
  { name: "R10 KubeVirt: keep confirmFenced after its host is heard", edits: [kubevirt("fences")("known?.heard ?? heard?.name", "undefined")], test: "test/providers/kubevirt/fences.test.ts" },
  { name: "R10 act on a withdrawn request", edits: [grounds("if (request && cache.records", "if (false && cache.records")], test: OUTSTANDING },
  { name: "R10 act on a word that a heartbeat has outlived", edits: [decide("seen.requestLapsed || ", "")], test: DOUBTS },
  { name: "R10 keep a withdrawn power-off on record", edits: [editOf("src/controller/status.ts")('fence.caller !== "controller" &&', "false &&")], test: DOUBTS },
  { name: "R10 vSphere: leave a task queued when its grounds go", edits: [vsphere("task")("grounds.withdrawn?.addEventListener(\"abort\", withdraw);", ";")], test: "test/providers/vsphere/writes.test.ts" },
  { name: "R10 vSphere: fence a host that HA still hears", edits: [vsphere("verdict")("if (HA_HEARS.includes(host?.haState ?? \"\"))", "if (false)")], test: "test/providers/vsphere/verdicts.test.ts" },
  { name: "R10 vSphere: fence a VM that is moving off its host", edits: [vsphere("verdict")("return moving ? underWay(", "return false ? underWay(")], test: "test/providers/vsphere/verdicts.test.ts" },
  { name: "R10 vSphere: keep the incarnation over a start with no boot time", edits: [vsphere("inventory")("vm.bootTime ?? started ??", "vm.bootTime ??")], test: "test/providers/vsphere/misses.test.ts" },

  { name: "R11 say nothing of a step that never starts", edits: [editOf("src/controller/node-state.ts")("const failure = stalled ?", "const failure = false ?")], test: OUTSTANDING },

  { name: "R12 a found kubeconfig may run a program", edits: [editOf("src/kube/connection.ts")("if (origin.untrusted) assertSelfContained(kubeconfig);", "")], test: "test/config/untrusted.test.ts" },
  { name: "R12 a found config may name a file", edits: [editOf("src/config/untrusted.ts")("if (mayReadFiles) return", "return")], test: "test/config/untrusted.test.ts" },
  { name: "R12 a flag for the namespace vouches for installed credentials", edits: [editOf("src/config/load.ts")("entry === own || hasCredentials(own)", "true")], test: "test/config/untrusted.test.ts" },
  { name: "R12 a found provider may use another cluster's pod token", edits: [kubevirt("target")("areFound(sources) && !sources.found.mayReadFiles", "false")], test: "test/config/untrusted.test.ts" },
  { name: "R12 Harvester's host file is read on any machine", edits: [editOf("src/config/discover.ts")("mayReadFiles && onANode", "onANode")], test: "test/config/load.test.ts" },
];
