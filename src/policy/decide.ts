/** The one function that says what happens next. It does no I/O and reads no clock. */
import { type NodeStatus, openRecovery } from "../cluster/nodevm.ts";
import { hasDetachTaint, ownTaint } from "../cluster/taints.ts";
import { type Cause, causeOf, PROVIDER_ERROR } from "../provider/interface.ts";
import { onNode } from "../provider/remedies.ts";
import { decideDeadNode } from "./dead-node.ts";
import { decideSilentGuest } from "./power-off.ts";
import { decideLift, decideReturning, whileReturning } from "./returning-node.ts";
import { decideStuckVolumes } from "./stuck-volumes.ts";
import { withBound } from "./overdue.ts";
import { withWaitingPods } from "./waiting-pods.ts";
import { observeModeHold } from "./holds.ts";
import { withFinalizers } from "./leftovers.ts";
import { findingOn, isAbsent, isDown, soonest, waiting, whenDue, writeHold } from "./predicates.ts";
import type { Decision, Finding, Observation, ObservedVm, Step, Wait } from "./types.ts";
import { LATE_HEARTBEAT_MS, LONGEST_ATTACH_MS, type Policy, TRIAL_MS } from "./settings.ts";
import { because } from "./reasons.ts";
import { isLive } from "./request.ts";

/** A silent node is read anew this often, since a watch can be silently behind. */
const SILENT_RECHECK_MS = 5000;
/** With no Node and no attachment, nobody is waiting. */
const ABSENT_RECHECK_MS = 10 * 60_000;

export function decide(seen: Observation, policy: Policy): Decision {
  const { step, findings } = decideWithHolds(seen, policy);
  return {
    step: step.do === "wait" ? { ...step, cause: onNode(step.cause, seen.name) } : step,
    findings: findings.map((finding) => onNode(finding, seen.name)),
  };
}

function decideWithHolds(seen: Observation, policy: Policy): Decision {
  const lapsed = seen.request && (seen.requestLapsed || !isLive(seen.request, seen.wallMs));
  const observation = lapsed ? { ...seen, request: undefined } : seen;
  const decision = decideStep(observation, policy);
  const { step: due, findings } = decision;
  if (due.do === "read") return decision;
  const step = due.do === "wait" ? due : observeModeHold(due, observation, policy);
  if (!step) return { step: due, findings: withWaitingPods(observation, undefined, findings) };
  const stalled = stalledSteps(observation, step, findings, policy);
  const all = [...withWaitingPods(observation, step, findings), ...stalled, ...warnings(observation)];
  return withBound(observation, step, all, policy);
}

function decideStep(observation: Observation, policy: Policy): Decision {
  const { node, kubelet, status, outstanding } = observation;
  if (ownTaint(node) && kubelet.state === "beating") return only(decideLift(observation, policy));
  const returning = decideReturning(observation, policy);
  if (returning && returning.do !== "wait") return only(returning);

  const decision = withLateDeletion(decideByState(observation, policy), observation);
  if (decision.step.do !== "wait") return decision;
  if (hasDetachTaint(node) && !decision.step.keepsDetachTaint && !outstanding && !isUnplugging(observation, policy))
    return { ...decision, step: whenDue(observation, { do: "unshield" }) };

  // A VM that the sweep still finds would only be recorded again.
  const expires = isAbsent(observation) && !observation.nodeless;
  const retention = retentionOf(status, policy);
  const absentForMs = expires ? observation.wallMs - Date.parse(status.absentSince ?? "") || 0 : -Infinity;
  if (absentForMs >= retention && status.absentSince && !outstanding)
    return only(whenDue(observation, { do: "forget" }));

  const step = returning ? whileReturning(decision.step, returning) : { ...decision.step };
  const hold = outstanding && writeHold(observation, observation.vm, policy);
  if (hold && step.outcome === "settled") Object.assign(step, { outcome: "pending", cause: hold });
  const { inspection, proof = inspection } = observation.vm;
  const nobodyWaits = isAbsent(observation) && step.outcome !== "pending";
  step.recheckInMs = soonest(
    step.recheckInMs,
    Math.max(1, retention - absentForMs),
    // The end of our own call enqueues the node.
    (nobodyWaits && !proof.settling) || outstanding?.running ? undefined : inspection.recheckInMs,
    outstanding && soonest(outstanding.waitMs, SILENT_RECHECK_MS),
    ...observation.earlier.map((each) => each.inspection.recheckInMs),
  );
  const { state } = inspection;
  const asBefore = state === status.verdict?.state || (state === "unknown" && status.verdict?.state !== "running");
  step.provisional ||=
    kubelet.state === "undecided" && asBefore && status.phase !== "Excluded" && !observation.exclusion;
  return { ...decision, step };
}

/** R9: the driver would take the disk from a pod that came before the deletion of its attachment has landed. */
function withLateDeletion(decision: Decision, { node, late }: Observation): Decision {
  const { step } = decision;
  if (step.do !== "wait" || !late?.deletionMs || !hasDetachTaint(node)) return decision;
  const pending = step.outcome === "settled" ? ({ outcome: "pending", cause: because.detachingOrphan } as const) : {};
  const recheckInMs = soonest(step.recheckInMs, late.deletionMs);
  return { ...decision, step: { ...step, ...pending, recheckInMs, keepsDetachTaint: true } };
}

function retentionOf({ recoveries, declined }: NodeStatus, { mode, retention }: Policy): number {
  const summedUp = declined !== undefined || recoveries?.some((each) => !each.nothingToFree);
  return mode === "observe" && summedUp ? Math.max(retention, TRIAL_MS) : retention;
}

/** R9: the provider has accepted a detach that the running guest has yet to see. One that never does is a finding. */
function isUnplugging({ volumes, vm, ages }: Observation, { stuckAfter }: Policy): boolean {
  const leaving = volumes.some(({ holder }) => holder?.vm === vm && holder.disk.leaving);
  return leaving && vm.inspection.state === "running" && ages.detachTaint < LONGEST_ATTACH_MS + stuckAfter;
}

/** R11: what keeps failing to start, or to end, is a finding whatever the node waits for. */
function stalledSteps(observation: Observation, wait: Wait, others: readonly Finding[], policy: Policy): Finding[] {
  const { attempts, outstanding, vm } = observation;
  const shown = (cause: Cause): boolean => [wait.cause, ...others].some(({ message }) => message === cause.message);
  const causes = new Map<string, Cause>();
  for (const [key, { step, failure }] of attempts) {
    // A disk, attachment or pod that is refused has a finding of its own.
    const ofStep = key === step || failure?.reason === because.stepNotStarting("", "").reason;
    if (failure && ofStep && shown(failure)) causes.set(step, failure);
  }
  const hold = outstanding && outstanding.forMs >= policy.stuckAfter && writeHold(observation, vm, policy);
  if (hold) causes.set(outstanding.step, hold);
  return [...causes].map(([subject, cause]) => ({ kind: "step", subject, ...cause }));
}

function warnings({ vm }: Observation): Finding[] {
  return (vm.inspection.warnings ?? []).map((cause) => ({ kind: "vm", subject: vm.identity?.name ?? "", ...cause }));
}

const only = (step: Step): Decision => ({ step, findings: [] });

function decideByState(observation: Observation, policy: Policy): Decision {
  const { exclusion, node, kubelet, vm, read } = observation;
  if (exclusion)
    return only({ ...waiting("refused", because.excluded(exclusion, node !== undefined, policy)), phase: "Excluded" });

  const ofNodelessVm = vm.identity?.forgotten ? decideNodelessVm(observation, policy) : undefined;
  if (ofNodelessVm) return ofNodelessVm;

  const doubted = vm.identity?.contradicted === true || vm.inspection.reason === because.matchChanged.reason;
  // Only fresh reads serve a provider's wait, and a wrong match is found out only if that ends while the kubelet beats.
  const seemsDown = isDown(vm) || vm.inspection.settling === true;
  const suspect = kubelet.state === "silent" || seemsDown || doubted || observation.request !== undefined;
  if ((suspect || observation.outstanding) && read !== "fresh") return only({ do: "read", read: "fresh" });
  const recheckInMs =
    kubelet.state !== "silent" ? undefined : isAbsent(observation) ? ABSENT_RECHECK_MS : SILENT_RECHECK_MS;

  if (vm.inspection.state === "unknown") {
    if (staysRecovered(observation)) return decideRecoveredInDoubt(observation, policy, recheckInMs);
    const step = decideUnknown(observation, recheckInMs);
    // R11: Kubernetes is trying to move these, so a pod is probably waiting.
    const overdue = observation.ages.unknown >= policy.stuckAfter && !vm.inspection.settling;
    const stuck = observation.volumes.filter((observed) => overdue && observed.attachment?.deleting);
    return { step, findings: stuck.map((observed) => findingOn(observed, step.cause)) };
  }
  if (isDown(vm)) {
    const objection = objectionToDeath(observation);
    return objection ? only(objection) : decideDeadNode(observation, policy);
  }
  if (kubelet.state === "silent") {
    const step = decideSilentGuest(observation, policy);
    return only(step.do === "wait" ? { ...step, recheckInMs: soonest(step.recheckInMs, recheckInMs) } : step);
  }
  if (!node && kubelet.state === "undecided" && observation.request?.powerOff) {
    return only(waiting("pending", because.awaitingHeartbeat));
  }
  if (!node) return only(waiting("refused", because.nodeDeletedVmRunning(vm.inspection)));
  return decideStuckVolumes(observation, policy);
}

/** A VM that was never known as a node is only reported, unless it is down and orphans are to be detached. */
function decideNodelessVm(observation: Observation, policy: Policy): Decision | undefined {
  const { nodeless, vm, volumes, status, request } = observation;
  // The sweep does not see a disk that only a coming start may bring back.
  const onlyWaiting = volumes.every(({ holder }) => !nodeless && holder?.disk.blocked);
  if (openRecovery(status) && isDown(vm) && onlyWaiting) return undefined;
  if (!nodeless) {
    const nothingLeft: Wait = { ...waiting("settled", because.nothingLeft), phase: "Recovered" };
    return only(status.recoveries ? nothingLeft : whenDue(observation, { do: "forget" }));
  }
  if ((policy.detachOrphans || request?.detachOrphans) && vm.inspection.state !== "running") return undefined;
  const cause = because.forgottenVm(vm.identity?.name ?? "");
  return { step: waiting("refused", cause), findings: volumes.map((observed) => findingOn(observed, cause)) };
}

function staysRecovered({ vm, status, volumes }: Observation): boolean {
  const finished = openRecovery(status)?.steps.finished !== undefined;
  return finished && !volumes.some((observed) => observed.attachment) && !vm.identity?.contradicted;
}

function decideRecoveredInDoubt(observation: Observation, policy: Policy, recheckInMs: number | undefined): Decision {
  const { vm, status, ages, waiters } = observation;
  // No event follows a failed read, and a restart or the Node's deletion may still be to come.
  const retryInMs = vm.inspection.reason === PROVIDER_ERROR ? recheckInMs : undefined;
  // R11: any other account, such as that the VM is booting, would stand for as long as the doubt does.
  const keepsVerdict = status.phase === "Recovered";
  // R11: so would a finding whose subject has gone. But a passing error must not make findings flicker.
  const patienceMs = status.findings || waiters.length > 0 ? policy.stuckAfter - ages.state : 0;
  const wait = waiting("settled", because.recovered, soonest(retryInMs, patienceMs));
  const provisional = keepsVerdict && ages.state < policy.stuckAfter;
  return withFinalizers({ ...wait, phase: "Recovered", keepsVerdict, provisional }, observation, policy);
}

function decideUnknown(observation: Observation, recheckInMs: number | undefined): Wait {
  const { vm, status, request } = observation;
  const { settling } = vm.inspection;
  const named = request?.confirmFenced;
  if (named !== undefined && vm.identity && named !== vm.identity.name)
    return waiting("refused", because.otherVmNamed(named, vm.identity.name), recheckInMs);
  // A passing error must not end a request whose work has begun.
  const begun = request !== undefined && (openRecovery(status)?.request === request.id || status.fence !== undefined);
  return waiting(settling || begun ? "pending" : "refused", causeOf(vm.inspection), recheckInMs);
}

/** R1: the provider's proof is one witness. This is the other. */
export function objectionToDeath(observation: Observation): Wait | undefined {
  const { kubelet, node, vm, earlier, ages, request, sharers } = observation;
  if (kubelet.state !== "silent") {
    if (vm.proof && request && kubelet.state === "beating") return waiting("refused", because.kubeletAlive);
    const recheckInMs = soonest(Math.max(1, kubelet.limitMs - kubelet.quietForMs), LATE_HEARTBEAT_MS - ages.state);
    return waiting("pending", because.awaitingSilence, recheckInMs);
  }
  // A mere likeness of UUIDs does not outweigh the provider's own proof, but it does outweigh `confirmFenced`.
  const sharer = sharers.find(({ silent, matched }) => !silent && (matched || vm.proof));
  if (sharer) return waiting("pending", vm.proof ? because.vmSharedWith(sharer.name) : because.awaitingSilence, 1000);
  if (!vm.identity?.confirmed && node?.ready) return waiting("pending", because.unconfirmedMatch);
  const alive = earlier.find((each) => !isDown(each) && !isStranger(each, observation));
  if (!alive) return undefined;
  const cause = because.earlierVmNotDown(alive.identity?.name ?? "", alive.inspection);
  return waiting(alive.inspection.settling ? "pending" : "refused", cause, SILENT_RECHECK_MS);
}

/** Only a CSI node id leads to it, the operator has named another, and it is seen to hold nothing of the node's. */
function isStranger(other: ObservedVm, { vm, volumes }: Observation): boolean {
  const { confirmed, providerId, systemUuid } = other.identity ?? {};
  const { state, disks, partial } = other.inspection;
  const empty = state === "running" && disks && !partial && !volumes.some(({ holder }) => holder?.vm === other);
  return vm.identity?.named === true && empty === true && !confirmed && !providerId && !systemUuid;
}
