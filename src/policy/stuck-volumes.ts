/** When to step in for what is stuck on a node that is alive, and in which order. */
import { hasDetachTaint } from "../cluster/taints.ts";
import { withDeadAttacher } from "./dead-leaders.ts";
import { diagnose, type Diagnosis, TAINTED_TRIES, wasDetachedByUs } from "./diagnosis.ts";
import { pauseHold } from "./holds.ts";
import {
  findingOn,
  findingSubject,
  isDue,
  nextRetryInMs,
  noAttachUnderWay,
  soonest,
  waiting,
  whenDue,
  writeHold,
} from "./predicates.ts";
import {
  type Decision,
  type Observation,
  type Release,
  type Step,
  subject,
  type ObservedVolume,
  type Wait,
} from "./types.ts";
import { CACHE_CATCH_UP_MS, type Policy } from "./settings.ts";
import { because } from "./reasons.ts";
import { staleEntriesOf } from "./stale-entries.ts";
import { isAwaited } from "./waiting-pods.ts";

export function decideStuckVolumes(observation: Observation, policy: Policy): Decision {
  const { kubelet, request, read, oneShot } = observation;
  const anomalous = observation.volumes.filter((observed) => observed.anomalousForMs !== undefined);
  const isOverdue = (observed: ObservedVolume): boolean => (observed.anomalousForMs ?? -1) >= policy.stuckAfter;
  const notable = observation.volumes.filter((observed) => isOverdue(observed) || isNotable(observed, observation));
  const stale = staleEntriesOf(observation, policy);
  if (notable.length + stale.findings.length > 0 && read !== "fresh")
    return { step: { do: "read", read: "fresh" }, findings: [] };

  const diagnoses = notable.map((observed) => diagnose(observed, observation, policy));
  const findings = diagnoses.flatMap(({ observed, cause }) =>
    cause ? [findingOn(observed, withDeadAttacher(cause, observed, observation))] : [],
  );
  findings.push(...stale.findings);
  // A request skips the wait for the driver, but a disk must still have stayed an orphan.
  const fixable = diagnoses.filter(
    ({ observed, fix, atOnce, notYet }) =>
      fix && !notYet && (isOverdue(observed) || atOnce || (request && (fix === "delete" || fix === "release"))),
  );
  // Pods are not watched, so what is stuck is read again now and then.
  const recheckInMs = soonest(
    nextRetryInMs(observation),
    stale.recheckInMs,
    ...anomalous.map((observed) => policy.stuckAfter - (observed.anomalousForMs ?? 0)),
    findings.length > 0 ? policy.stuckAfter : undefined,
  );

  const healthy: Wait = { ...waiting("settled", because.healthy, recheckInMs), phase: "Healthy" };
  const powerOffAsked = request?.powerOff === true && request.incarnation === observation.vm.inspection.incarnation;
  if (kubelet.state !== "beating") {
    const undecided = request !== undefined || (oneShot && diagnoses.some((diagnosis) => diagnosis.fix));
    const cause = undecided ? because.awaitingHeartbeat : because.healthy;
    return { step: { ...healthy, outcome: undecided ? "pending" : "settled", cause }, findings };
  }
  if (powerOffAsked || request?.confirmFenced !== undefined) {
    return { step: { ...healthy, outcome: "refused", cause: because.kubeletAlive }, findings };
  }
  if (request && stale.clearable) return { step: { do: "clearAttached" }, findings };
  const step = nextFix(fixable, observation, policy);
  if (step) return { step: step.do === "wait" ? step : (pauseHold(observation) ?? step), findings };
  const coming = diagnoses.some((diagnosis) => diagnosis.fix);
  const cause = diagnoses.find(({ notYet }) => notYet)?.cause ?? because.awaitingDriver(policy);
  return { step: coming ? { ...healthy, outcome: "pending", cause } : healthy, findings };
}

/** Worth a diagnosis before it is overdue. */
function isNotable(observed: ObservedVolume, observation: Observation): boolean {
  const { oneShot, request, status } = observation;
  if (isAwaited(observed, observation)) return true;
  if (observed.anomalousForMs === undefined) return false;
  const known = status.findings?.some((finding) => finding.subject === findingSubject(observed)) ?? false;
  return oneShot || request !== undefined || known || wasDetachedByUs(observed, observation);
}

function nextFix(diagnoses: Diagnosis[], observation: Observation, policy: Policy): Step | undefined {
  const releases = diagnoses.flatMap(({ observed, fix }): Release[] => {
    const { attachment } = observed;
    if (!attachment || fix === "detach" || !isDue(observation, subject.attachment(attachment))) return [];
    if (fix !== "release") return [{ attachment, removeFinalizer: false, unused: fix === "deleteUnused" || undefined }];
    return noAttachUnderWay(observed, policy) ? [{ attachment, removeFinalizer: true }] : [];
  });
  const plain = releases.filter(({ unused }) => !unused);
  if (plain.length > 0) return { do: "release", releases: plain };
  if (releases.length > 0) return untilShielded(observation) ?? { do: "release", releases };
  return nextDetach(diagnoses, observation, policy);
}

const underTaint = (recheckInMs: number | undefined): Wait => ({
  ...waiting("pending", because.detachingOrphan, recheckInMs),
  phase: "Healthy",
  keepsDetachTaint: true,
});

/** R3: no pod may come for a disk that is about to leave the running VM. */
function untilShielded(observation: Observation): Step | undefined {
  if (!hasDetachTaint(observation.node)) return whenDue(observation, { do: "shield" });
  // R9: a taint that may be on its way out guards nothing.
  const leftMs = Math.max(CACHE_CATCH_UP_MS - observation.ages.detachTaint, observation.late?.unshieldMs ?? 0);
  return leftMs > 0 ? underTaint(leftMs) : undefined;
}

function nextDetach(diagnoses: Diagnosis[], observation: Observation, policy: Policy): Step | undefined {
  const held = diagnoses.flatMap(({ observed, fix }) => {
    const { holder } = observed;
    if (fix !== "detach" || !holder) return [];
    return [{ observed, vm: holder.vm, attempt: observation.attempts.get(subject.disk(holder.vm, holder.disk)) }];
  });
  const due = held.filter(({ attempt }) => !attempt?.dueInMs);
  const vm = due[0]?.vm;
  if (!vm) {
    const unplugging = held.some(({ attempt }) => attempt && !attempt.failure && attempt.count < TAINTED_TRIES);
    return unplugging ? underTaint(nextRetryInMs(observation)) : undefined;
  }
  const hold = writeHold(observation, vm, policy);
  if (hold) return { ...waiting("pending", hold, policy.stuckAfter), phase: "Healthy" };
  if (vm === observation.vm) {
    const first = untilShielded(observation);
    if (first) return first;
  }
  return { do: "detach", vm, volumes: due.filter((each) => each.vm === vm).map((each) => each.observed) };
}
