/** What is stuck on a node that is alive. */
import { hasDetachTaint } from "../cluster/taints.ts";
import type { Cause } from "../provider/interface.ts";
import { pauseHold } from "./holds.ts";
import {
  cannotPlace,
  findingOn,
  findingSubject,
  hasAttacherFinalizer,
  isDown,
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

/** An accepted detach that has not shown after this many tries no longer keeps pods off the node. */
const TAINTED_TRIES = 5;

interface Diagnosis {
  observed: ObservedVolume;
  cause: Cause | undefined;
  /** What we may do about it, once the CSI driver has had its time. */
  fix?: "delete" | "release" | "detach";
  atOnce?: boolean;
}

export function decideStuckVolumes(observation: Observation, policy: Policy): Decision {
  const { kubelet, request, status, read, oneShot } = observation;
  const anomalous = observation.volumes.filter((observed) => observed.anomalousForMs !== undefined);
  const isOverdue = (observed: ObservedVolume): boolean => (observed.anomalousForMs ?? 0) >= policy.stuckAfter;
  const known = (observed: ObservedVolume): boolean =>
    status.findings?.some((finding) => finding.subject === findingSubject(observed)) ?? false;
  const notable = anomalous.filter(
    (observed) =>
      isOverdue(observed) || oneShot || request || known(observed) || wasDetachedByUs(observed, observation),
  );
  if (notable.length > 0 && read !== "fresh") return { step: { do: "read", read: "fresh" }, findings: [] };

  const diagnoses = notable.map((observed) => diagnose(observed, observation, policy));
  const findings = diagnoses.flatMap(({ observed, cause }) => (cause ? [findingOn(observed, cause)] : []));
  // A request skips the wait for the driver, but a disk must still have stayed an orphan.
  const fixable = diagnoses.filter(
    ({ observed, fix, atOnce }) => fix && (isOverdue(observed) || atOnce || (request && fix !== "detach")),
  );
  // Pods are not watched, so what is stuck is read again now and then.
  const recheckInMs = soonest(
    nextRetryInMs(observation),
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
  const step = nextFix(fixable, observation, policy);
  if (step) return { step: step.do === "wait" ? step : (pauseHold(observation) ?? step), findings };
  const coming = diagnoses.some((diagnosis) => diagnosis.fix);
  return { step: coming ? { ...healthy, outcome: "pending", cause: because.awaitingDriver } : healthy, findings };
}

/** The VM came back between our detach and our release, so the attachment claims a disk that we took. */
function wasDetachedByUs({ attachment, place }: ObservedVolume, { status }: Observation): boolean {
  const recovery = status.recoveries?.[0];
  const recorded =
    recovery?.outcome !== "Observed" && recovery?.volumes.some((each) => each.attachmentUid === attachment?.uid);
  return recorded === true && place === "free" && attachment?.attached === true && !attachment.deleting;
}

function diagnose(observed: ObservedVolume, observation: Observation, policy: Policy): Diagnosis {
  const { attachment, holder, place } = observed;
  const wanted = observed.pods.length > 0 || observed.inUse;
  const failure = attachment && observation.attempts.get(subject.attachment(attachment))?.failure;
  const diagnosis = (cause: Cause, fix?: Diagnosis["fix"]): Diagnosis => ({
    observed,
    cause: (fix && failure) ?? cause,
    fix,
  });

  if (holder && holder.vm !== observation.vm) {
    const cause = because.onEarlierVm(holder.vm.identity?.name ?? "", holder.vm.inspection.state);
    return isDown(holder.vm) ? toDetach(observed, observation, cause) : diagnosis(cause);
  }
  if (holder && (!attachment || attachment.deleting)) {
    if (wanted) return diagnosis(because.inUseWithoutAttachment(attachment?.error));
    // The disk may be attached under the other Node's name, and in use there.
    const [sharer] = observation.sharers;
    if (sharer) return diagnosis(because.vmSharedWith(sharer.name, sharer.name));
    const allowed = policy.detachOrphans || observation.request?.detachOrphans === true;
    const cause = attachment ? because.detachStuck(attachment.error) : because.orphan;
    return allowed ? toDetach(observed, observation, cause) : diagnosis(holder.disk.leaving ?? cause);
  }
  if (!attachment) return { observed, cause: undefined };
  // The driver's own attach is a task, and no disk can be placed while one runs.
  if (
    place === "unidentified" &&
    observation.vm.inspection.busy &&
    wanted &&
    !attachment.attached &&
    !attachment.deleting
  ) {
    return diagnosis(because.attachPending(attachment.error));
  }
  if (place === "unidentified" || place === "unreadable") return diagnosis(cannotPlace(observed, observation));
  if (attachment.deleting) {
    if (!hasAttacherFinalizer(attachment)) return diagnosis(because.foreignFinalizer(attachment.finalizers));
    const settled = noAttachUnderWay(observed, policy);
    return diagnosis(settled ? because.staleAttachment(attachment.error) : because.attachMayBeUnderWay, "release");
  }
  if (wasDetachedByUs(observed, observation)) return { ...diagnosis(because.diskMissing, "delete"), atOnce: true };
  if (!wanted || (observed.inherited && place === "free"))
    return diagnosis(because.unwanted(attachment.error), "delete");
  return diagnosis(attachment.attached ? because.diskMissing : because.attachPending(attachment.error));
}

function toDetach(observed: ObservedVolume, { attempts }: Observation, cause: Cause): Diagnosis {
  const { holder } = observed;
  if (!holder?.disk.removable) return { observed, cause: because.notRemovable };
  if (holder.disk.blocked) return { observed, cause: holder.disk.blocked };
  const attempt = attempts.get(subject.disk(holder.vm, holder.disk));
  const overdue = attempt && attempt.count >= TAINTED_TRIES ? holder.disk.leaving : undefined;
  return { observed, cause: attempt?.failure ?? overdue ?? cause, fix: "detach" };
}

function nextFix(diagnoses: Diagnosis[], observation: Observation, policy: Policy): Step | undefined {
  const releases = diagnoses.flatMap(({ observed, fix }): Release[] => {
    const { attachment } = observed;
    if (!attachment || fix === "detach" || !isDue(observation, subject.attachment(attachment))) return [];
    if (fix === "delete") return [{ attachment, removeFinalizer: false }];
    return noAttachUnderWay(observed, policy) ? [{ attachment, removeFinalizer: true }] : [];
  });
  if (releases.length > 0) return { do: "release", releases };

  const held = diagnoses.flatMap(({ observed, fix }) => {
    const { holder } = observed;
    if (fix !== "detach" || !holder) return [];
    return [{ observed, vm: holder.vm, attempt: observation.attempts.get(subject.disk(holder.vm, holder.disk)) }];
  });
  const due = held.filter(({ attempt }) => !attempt?.dueInMs);
  const vm = due[0]?.vm;
  const underTaint = (recheckInMs: number | undefined): Wait => ({
    ...waiting("pending", because.detachingOrphan, recheckInMs),
    phase: "Healthy",
    keepsDetachTaint: true,
  });
  if (!vm) {
    const unplugging = held.some(({ attempt }) => attempt && !attempt.failure && attempt.count < TAINTED_TRIES);
    return unplugging ? underTaint(nextRetryInMs(observation)) : undefined;
  }
  const hold = writeHold(observation, vm, policy);
  if (hold) return { ...waiting("pending", hold, policy.stuckAfter), phase: "Healthy" };
  if (vm === observation.vm) {
    if (!hasDetachTaint(observation.node)) return whenDue(observation, { do: "shield" });
    if (observation.ages.detachTaint < CACHE_CATCH_UP_MS)
      return underTaint(CACHE_CATCH_UP_MS - observation.ages.detachTaint);
  }
  return { do: "detach", vm, volumes: due.filter((each) => each.vm === vm).map((each) => each.observed) };
}
