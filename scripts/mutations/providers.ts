/** The guards in the providers. */
import { editOf, type Mutation } from "./mutation.ts";

const shared = (file: string) => editOf(`src/provider/${file}.ts`);
const kubevirt = (file: string) => editOf(`providers/kubevirt/${file}.ts`);
const vsphere = (file: string) => editOf(`providers/vsphere/${file}.ts`);
const KUBEVIRT_VERDICTS = "test/providers/kubevirt/verdicts.test.ts";
const KUBEVIRT_STARTS = "test/providers/kubevirt/next-start.test.ts";
const KUBEVIRT_WRITES = "test/providers/kubevirt/writes.test.ts";

// prettier-ignore
export const PROVIDERS: Mutation[] = [
  { name: "R2 both: take an error for absence", edits: [shared("unknown")('state: "unknown", ...cause', 'state: "gone", ...cause')] },
  { name: "R2 both: take one clean scan for two", edits: [shared("absence-timer")("startedAt - wait.since >= this.#graceMs", "true")], test: KUBEVIRT_VERDICTS },
  { name: "R2 both: keep the absence timer of a node that has lost its control", edits: [shared("absence-timer")("?.nodes.has(nodeName)", "?.nodes.has(\"\")")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: keep the absence timer over a failed read", edits: [kubevirt("inspector")("if (inquiry.fresh) parts.scanner.reset(ref.id);", "")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: believe a final instance", edits: [kubevirt("verdict")("if (doubt) return unknown(doubt);", "")] },
  { name: "R2 KubeVirt: do not wait for a returned host", edits: [kubevirt("launcher-proof")("Math.max(process.missedAt ?? now, host.steadySince ?? now)", "process.missedAt ?? now")] },
  { name: "R2 KubeVirt: need no positive control", edits: [kubevirt("verdict")("if (surroundings.control === undefined) return unknown(noControl(label, answerable));", "")], test: "test/providers/kubevirt/verdicts.test.ts" },
  { name: "R2 KubeVirt: take a stalled instance for one that has no host", edits: [kubevirt("slim")("!status?.nodeName && !receives", "!receives")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: overlook a guest that comes from another cluster", edits: [kubevirt("slim")(" && !receives &&", " &&")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: overlook a stalled instance's started launcher", edits: [kubevirt("snapshot")(" && !hasStarted(own)", "")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: call a VM gone while its instance can still start", edits: [kubevirt("snapshot")("(vm && this.#isStalled(", "(this.#isStalled(")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: take an instance that never ran for the last boot", edits: [kubevirt("verdict")('if (!last || used.length === 0) return "all";', "if (!last) return undefined;")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: call a migration's target unused after the hand-over", edits: [kubevirt("boots")(" || process.host === vmi.targetHost", "")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: call a pod unused that we never saw pending", edits: [kubevirt("boots")('process.stage === "pending" && (over', 'process.stage !== "started" && (over')], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: let a temporary pod stand for the launcher", edits: [kubevirt("boots")(" && !unused : uid", " : uid")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: keep confirmFenced that nothing was done on", edits: [kubevirt("inspector")(" && inquiry.fenceActedOn", "")], test: KUBEVIRT_VERDICTS },
  { name: "R2 KubeVirt: keep confirmFenced on a host that is heard from", edits: [kubevirt("fences")("if (vouched) process.vouched = false;", "")], test: "test/providers/kubevirt/verdicts.test.ts" },
  { name: "R2 KubeVirt: let confirmFenced outlast its request", edits: [kubevirt("launcher-proof")(" && superseded &&", " &&")], test: KUBEVIRT_VERDICTS },
  { name: "R2 vSphere: take an error for absence", edits: [vsphere("inspector")('failedInspection(providerError("vCenter", error), inquiry.memory, lastBoot())', '{ ...failedInspection(providerError("vCenter", error), inquiry.memory, lastBoot()), state: "gone" }')] },
  { name: "R2 vSphere: take suspended for off", edits: [vsphere("verdict")('if (vm.power === "suspended") return running(', 'if (vm.power === "suspended") return { ...gone(vm.name, evidence), state: "stopped" };\n  if (false) running(')] },
  { name: "R2 vSphere: ignore a power-on that is under way", edits: [vsphere("verdict")("if (reading.tasks.some(mayStartVm))", "if (false)")] },
  { name: "R2 KubeVirt: seek a disk by its claim alone", edits: [kubevirt("disks")("!claims.includes(volume.handle) &&", "false &&")], test: "test/providers/kubevirt/keys.test.ts" },
  { name: "R2 KubeVirt: call a handle free that can be no claim", edits: [kubevirt("keys")("!isName(handle) || strangers", "strangers")], test: "test/providers/kubevirt/keys.test.ts" },
  { name: "R2 KubeVirt: believe a namesake", edits: [kubevirt("verdict")("if (surroundings.namesake)", "if (false)")], test: "test/providers/kubevirt/keys.test.ts" },
  { name: "R2 KubeVirt: overlook a holder outside vmSelector", edits: [kubevirt("absence")("!live.every(isSelected)", "false")], test: "test/providers/kubevirt/keys.test.ts" },
  { name: "R2 KubeVirt: trust the boot history after a restore of etcd", edits: [kubevirt("boot-history")("    this.hosts.rewind();\n", "")], test: "test/providers/kubevirt/restore.test.ts" },
  { name: "R2 vSphere: call a foreign handle free", edits: [vsphere("disks")("if (isForeign(handle) && key === undefined) return true;", ";")], test: "test/providers/vsphere/verdicts.test.ts" },
  { name: "R2 vSphere: call a foreign handle free of a VM that is gone", edits: [vsphere("inspector")(".filter(isForeign)", ".filter(() => false)")], test: "test/providers/vsphere/misses.test.ts" },
  { name: "R2 vSphere: call a renamed disk free", edits: [vsphere("disks")("if (key !== undefined) return disk.key === key;", "if (key !== undefined) return false;")], test: "test/providers/vsphere/misses.test.ts" },
  { name: "R2 vSphere: miss a VM that holds the volume", edits: [vsphere("absence")("findDisk(handle, disks)", "false")], test: "test/providers/vsphere/misses.test.ts" },
  { name: "R2 vSphere: fence a lost host while another vCenter is silent", edits: [vsphere("inspector")(" && isConnected(reading)", "")], test: "test/providers/vsphere/misses.test.ts" },

  { name: "R3 vSphere: leave a detach queued for a VM that starts", edits: [vsphere("task")("if (now && isStarting(now))", "if (false)")], test: "test/providers/vsphere/writes.test.ts" },

  { name: "R4 KubeVirt: free a disk that a new VM of the name holds", edits: [kubevirt("inspector")("if (strayed.length > 0)", "if (false)")], test: "test/providers/kubevirt/keys.test.ts" },
  { name: "R4 KubeVirt: free a disk while a start is due", edits: [kubevirt("inspector")("disks.push(...(carried ?? []));", "")], test: KUBEVIRT_STARTS },
  { name: "R4 KubeVirt: free a lost handle that a new VM of the name may hold", edits: [kubevirt("inspector")("if (unwatched.length > 0)", "if (false)")], test: "test/providers/kubevirt/keys.test.ts" },
  { name: "R4 KubeVirt: believe a halt that KubeVirt has not acted on", edits: [kubevirt("next-start")(" || starts(syncedStrategy)", "")], test: KUBEVIRT_STARTS },
  { name: "R4 KubeVirt: overlook a start request", edits: [kubevirt("next-start")('requests.includes("Start") || starts', "starts")], test: KUBEVIRT_STARTS },
  { name: "R4 KubeVirt: believe an instance while the controller lags", edits: [kubevirt("next-start")("(lagsBehind(vm) || unheard)", "unheard")], test: KUBEVIRT_STARTS },
  { name: "R4 KubeVirt: overlook a generation that we missed", edits: [kubevirt("next-start")(" || generation > before.generation + 1", "")], test: KUBEVIRT_STARTS },
  { name: "R4 KubeVirt: judge a read by a later state of the VM", edits: [kubevirt("boot-history")("known?.version === version ? known.carried : undefined", "known?.carried")], test: KUBEVIRT_STARTS },
  { name: "R4 KubeVirt: delete a waiting instance ahead of the controller", edits: [kubevirt("disks")(" && !lagsBehind(vm)", "")], test: KUBEVIRT_WRITES },
  { name: "R4 vSphere: take another's task for our own removal", edits: [vsphere("disks")(" && !hints.removals?.has(task.id)", " && !hints.removals?.size")], test: "test/providers/vsphere/writes.test.ts" },

  { name: "R5 KubeVirt: detach a boot disk", edits: [kubevirt("disks")("plugs.every((plug) => plug.removable) && claims.length === 1", "true")], test: "test/providers/kubevirt/writes.test.ts" },
  { name: "R5 vSphere: detach a boot disk", edits: [vsphere("disks")("removable = !own.includes(disk)", "removable = true")] },
  { name: "R5 KubeVirt: ignore vmSelector", edits: [kubevirt("identity")("if (!first.machine.selected)", "if (false)"), kubevirt("verdict")("if ((vm ?? vmi ?? unstarted)?.selected === false)", "if (false)")] },

  { name: "R6 KubeVirt: delete an instance that a host has taken", edits: [kubevirt("writer")("first.uid || !(isFinal(vmi) || vmi.unassigned)", "first.uid")], test: KUBEVIRT_WRITES },
  { name: "R6 KubeVirt: detach though the VM has changed", edits: [kubevirt("confirmer")("assertUnchanged(inspection, proof);", "")], test: KUBEVIRT_WRITES },
  { name: "R6 KubeVirt: make up for a start that an operator has stopped", edits: [kubevirt("boot-history")("newest && isToldToStop(vm)", "false")], test: KUBEVIRT_WRITES },
  { name: "R6 KubeVirt: make up for a start that took place", edits: [kubevirt("boots")("boot.cancelled = false;", ";")], test: KUBEVIRT_WRITES },
  { name: "R6 KubeVirt: call removevolume on a VM that has started", edits: [kubevirt("writer")(" || started)", ")")], test: KUBEVIRT_WRITES },
  { name: "R6 vSphere: detach though the VM has changed", edits: [vsphere("writer")("assertUnchanged(now.inspection, proof);", "")] },
  { name: "R3 KubeVirt: unplug what an earlier guest may have mounted", edits: [kubevirt("inspector")("earlier && disk.removable", "false")], test: "test/providers/kubevirt/verdicts.test.ts" },
  { name: "R6 KubeVirt: confirm on an old read of the instance", edits: [kubevirt("confirmer")("confirmer.confirmed(snapshot.readAt);", "confirmer.confirmed();")], test: "test/providers/kubevirt/slow.test.ts" },
  { name: "R6 vSphere: let a slow read undo a start", edits: [vsphere("inventory")("> askedAt) return before;", "> Infinity) return before;")], test: "test/providers/vsphere/writes.test.ts" },

  { name: "R8 vSphere: cancel a task when deposed", edits: [vsphere("task")("preconditions.cancelGuard?.()", "undefined")], test: "test/providers/vsphere/writes.test.ts" },

  { name: "R9 KubeVirt: take no answer for a failure", edits: [kubevirt("confirmer")("mayHaveLanded(error) ?", "false ?")], test: "test/providers/kubevirt/slow.test.ts" },
  { name: "R9 vSphere: take a lost answer for a refusal", edits: [vsphere("task")("? new UnansweredError(error.message) : error", "? error : error")], test: "test/providers/vsphere/writes.test.ts" },
  { name: "R9 vSphere: end the wait at a failed poll", edits: [vsphere("task")("if (!isFault(error, \"NoPermission\")) return undefined;", ";")], test: "test/providers/vsphere/writes.test.ts" },
  { name: "R9 vSphere: take a host's silence for a refusal", edits: [vsphere("task")("if (error && HOST_UNHEARD.includes(error.fault))", "if (false)")], test: "test/providers/vsphere/writes.test.ts" },
  { name: "R9 both: queue a write behind another", edits: [shared("write-checks")("if (busy) throw", "if (false) throw")], test: "test/providers/vsphere/writes.test.ts" },

  { name: "R10 KubeVirt: keep a fence after a heartbeat", edits: [kubevirt("host-history")(" || heartbeat !== fence.heartbeat", "")], test: "test/providers/kubevirt/fences.test.ts" },
  { name: "R10 KubeVirt: keep a fence on a host that came back", edits: [kubevirt("host-history")(" || cameBack;", ";")], test: "test/providers/kubevirt/fences.test.ts" },
  { name: "R10 KubeVirt: keep a fence on a host that stays Ready", edits: [kubevirt("host-history")(">= READY_AFTER_DEATH_MS) fence.lapsed = true;", ">= Infinity) fence.lapsed = true;")], test: "test/providers/kubevirt/fences.test.ts" },
  { name: "R10 KubeVirt: forget a lapse at a restart", edits: [kubevirt("host-history")("if (stored.lapsed || beat)", "if (beat)")], test: "test/providers/kubevirt/fences.test.ts" },
  { name: "R10 KubeVirt: ignore the dates on a host's Node", edits: [kubevirt("slim-host")("heardLater: heardAt > at", "heardLater: false")], test: "test/providers/kubevirt/fences.test.ts" },
  { name: "R10 KubeVirt: take any later date for a new fence", edits: [kubevirt("host-history")("date?.exact === true &&", "date !== undefined &&")], test: "test/providers/kubevirt/fences.test.ts" },
  { name: "R10 KubeVirt: keep an end that a lapsed fence proved", edits: [kubevirt("fences")(" && !rebooted) process.ended", " && false) process.ended")], test: "test/providers/kubevirt/fences.test.ts" },
  { name: "R10 KubeVirt: keep a scan that a lapsed fence passed", edits: [kubevirt("host-history")("last.host.bootId) this.#onDisproof();", "last.host.bootId) void 0;")], test: "test/providers/kubevirt/fences.test.ts" },
  { name: "R10 KubeVirt: keep confirmFenced after its host is heard", edits: [kubevirt("fences")("known?.heard ?? heard?.name", "undefined")], test: "test/providers/kubevirt/fences.test.ts" },
  { name: "R2 vSphere: call a VM that was never seen running stopped beside a host that is down", edits: [vsphere("judge")("down.length > 0 ?", "false ?")], test: "test/providers/vsphere/lost-host.test.ts" },
  { name: "R2 vSphere: clear a host that went down as the VM went off", edits: [vsphere("suspects")("[...wentOff, ...vmsOn(host)]", "vmsOn(host)")], test: "test/providers/vsphere/missed-move.test.ts" },
  { name: "R2 vSphere: clear a host that the VM was on", edits: [vsphere("suspects")("[...wentOff, ...vmsOn(host)]", "wentOff")], test: "test/providers/vsphere/missed-move.test.ts" },
  { name: "R2 vSphere: clear a host that was down before a gap", edits: [vsphere("suspects")("known && !afterGap", "known")], test: "test/providers/vsphere/missed-move.test.ts" },
  { name: "R2 vSphere: clear a host that went down while the VM was hidden", edits: [vsphere("suspects")("wentOff.filter((id) => this.#wentOff.get(id))", "[]")], test: "test/providers/vsphere/missed-move.test.ts" },
  { name: "R2 vSphere: take a stalled watch's word that no host is down", edits: [vsphere("judge")("lists ? inventory.hostsDown() : known", "known")], test: "test/providers/vsphere/missed-move.test.ts" },
  { name: "R2 vSphere: call a VM gone that a host which is down may run", edits: [vsphere("inventory")("if (suspect && ", "if (false && ")], test: "test/providers/vsphere/missed-move.test.ts" },
  { name: "R2 vSphere: believe a watch that is behind the record", edits: [vsphere("inventory")("recorded && !own", "false")], test: "test/providers/vsphere/lost-host.test.ts" },
  { name: "R2 vSphere: forget a lost host for the record's", edits: [vsphere("inventory")("recorded && !own", "recorded")], test: "test/providers/vsphere/lost-host.test.ts" },
  { name: "R10 vSphere: leave a task queued when its preconditions fail", edits: [vsphere("task")("preconditions.withdrawn?.addEventListener(\"abort\", withdraw);", ";")], test: "test/providers/vsphere/writes.test.ts" },
  { name: "R10 vSphere: fence a host that HA still hears", edits: [vsphere("lost-host")("if (HA_HEARS.includes(host?.haState ?? \"\"))", "if (false)")], test: "test/providers/vsphere/verdicts.test.ts" },
  { name: "R10 vSphere: fence a VM that is moving off its host", edits: [vsphere("verdict")("if (tasks.some(mayStartVm))", "if (false)")], test: "test/providers/vsphere/verdicts.test.ts" },
  { name: "R10 vSphere: keep the incarnation over a start with no boot time", edits: [vsphere("inventory")("vm.bootTime ?? started ??", "vm.bootTime ??")], test: "test/providers/vsphere/misses.test.ts" },
];
