/** What is stuck on a node that is alive. */
import type { Attachment } from "../cluster/objects.ts";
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
import { staleEntriesOf } from "./stale-entries.ts";
import { stuckBecause } from "./stuck-reasons.ts";
import { isAwaited, otherHolder, whyKept } from "./waiting-pods.ts";

/** An accepted detach that has not shown after this many tries no longer keeps pods off the node. */
const TAINTED_TRIES = 5;

interface Diagnosis {
  observed: ObservedVolume;
  cause: Cause | undefined;
  /**
   * What we may do about it, once the CSI driver has had its time. `deleteUnused` and `renew` delete an attachment
   * as `delete` does, but one whose disk a running guest may have.
   */
  fix?: "delete" | "release" | "detach" | "deleteUnused" | "renew";
  atOnce?: boolean;
}

export function decideStuckVolumes(observation: Observation, policy: Policy): Decision {
  const { kubelet, request, status, read, oneShot } = observation;
  const anomalous = observation.volumes.filter((observed) => observed.anomalousForMs !== undefined);
  const isOverdue = (observed: ObservedVolume): boolean => (observed.anomalousForMs ?? 0) >= policy.stuckAfter;
  const known = (observed: ObservedVolume): boolean =>
    status.findings?.some((finding) => finding.subject === findingSubject(observed)) ?? false;
  const isNotable = (observed: ObservedVolume): unknown =>
    isOverdue(observed) || oneShot || request || known(observed) || wasDetachedByUs(observed, observation);
  const notable = observation.volumes.filter(
    (observed) => (observed.anomalousForMs !== undefined && isNotable(observed)) || isAwaited(observed, observation),
  );
  const stale = staleEntriesOf(observation, policy, oneShot || request !== undefined);
  if (notable.length + stale.findings.length > 0 && read !== "fresh")
    return { step: { do: "read", read: "fresh" }, findings: [] };

  const diagnoses = notable.map((observed) => diagnose(observed, observation, policy));
  const findings = diagnoses.flatMap(({ observed, cause }) => (cause ? [findingOn(observed, cause)] : []));
  findings.push(...stale.findings);
  // A request skips the wait for the driver, but a disk must still have stayed an orphan.
  const fixable = diagnoses.filter(
    ({ observed, fix, atOnce }) =>
      fix && (isOverdue(observed) || atOnce || (request && (fix === "delete" || fix === "release"))),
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
  return {
    step: coming ? { ...healthy, outcome: "pending", cause: because.awaitingDriver(policy) } : healthy,
    findings,
  };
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
  if (observed.anomalousForMs === undefined || (observed.idle && wanted)) {
    return { observed, cause: isAwaited(observed, observation) ? whyKept(observed) : undefined };
  }
  if (holder ? !attachment || attachment.deleting || observed.idle : observed.idle && place === "free") {
    if (wanted) return diagnosis(because.inUseWithoutAttachment(attachment?.error));
    return diagnoseOrphan(observed, observation, policy);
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
    return diagnosis(
      settled ? because.staleAttachment(policy, attachment.error) : because.attachMayBeUnderWay(policy),
      "release",
    );
  }
  if (wasDetachedByUs(observed, observation))
    return { ...diagnosis(stuckBecause.diskMissing(), "delete"), atOnce: true };
  if (!wanted || (observed.inherited && place === "free"))
    return diagnosis(because.unwanted(policy, attachment.error), "delete");
  const { cause, renewable } = whyUnattached(observed, attachment, observation);
  return diagnosis(cause, renewable && observation.request ? "renew" : undefined);
}

/** Nothing on the node uses the volume, yet its disk, or its attachment, stays. */
function diagnoseOrphan(observed: ObservedVolume, observation: Observation, policy: Policy): Diagnosis {
  const { attachment, holder } = observed;
  // The disk may be attached under the other Node's name, and in use there.
  const [sharer] = observation.sharers;
  if (sharer) return { observed, cause: because.vmSharedWith(sharer.name, sharer.name) };
  const allowed = policy.detachOrphans || observation.request?.detachOrphans === true;
  if (attachment && observed.idle) {
    if (holder?.disk.removable === false) return { observed, cause: because.notRemovable };
    const failure = observation.attempts.get(subject.attachment(attachment))?.failure;
    return { observed, cause: failure ?? stuckBecause.unusedAttachment, fix: allowed ? "deleteUnused" : undefined };
  }
  const cause = attachment ? because.detachStuck(attachment.error) : because.orphan;
  return allowed ? toDetach(observed, observation, cause) : { observed, cause: holder?.disk.leaving ?? cause };
}

/** Something on the node wants the volume, and the attachment and the VM disagree, or the attach has not finished. */
function whyUnattached(
  observed: ObservedVolume,
  { attached, attachFailed, error }: Attachment,
  observation: Observation,
): { cause: Cause; renewable?: boolean } {
  const { holder, pods } = observed;
  if (attached) {
    const user = pods.find((pod) => pod.containers === "running");
    return { cause: stuckBecause.diskMissing(user), renewable: !user };
  }
  const elsewhere = otherHolder(observed, observation);
  if (elsewhere) return { cause: stuckBecause.attachedElsewhere(elsewhere, error) };
  // R3: with no pod to account for it, the kubelet's use of the volume may be a mount.
  const conflicts = attachFailed && holder?.disk.removable && pods.length > 0 && observation.sharers.length === 0;
  if (!conflicts) return { cause: because.attachPending(error) };
  // Between two runs of a container, its mount stays.
  const user = pods.find((pod) => pod.containers !== "unstarted");
  return { cause: stuckBecause.attachConflict(user, error), renewable: !user };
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
  const leftMs = CACHE_CATCH_UP_MS - observation.ages.detachTaint;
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
