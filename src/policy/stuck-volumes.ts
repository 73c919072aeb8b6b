/** What is stuck on a node that is alive. */
import { hasDetachTaint } from "../cluster/taints.ts";
import type { Cause } from "../provider/interface.ts";
import {
  findingOn,
  hasAttacherFinalizer,
  isDown,
  isDue,
  nextRetryInMs,
  noAttachUnderWay,
  pauseHold,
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

interface Ruling {
  observed: ObservedVolume;
  cause: Cause | undefined;
  /** What we may do about it, once the CSI driver has had its time. */
  cure?: "delete" | "release" | "detach";
  atOnce?: boolean;
}

export function decideStuckVolumes(observation: Observation, policy: Policy): Decision {
  const { kubelet, request, status, read, oneShot } = observation;
  const odd = observation.volumes.filter((observed) => observed.anomalousForMs !== undefined);
  const ripe = (observed: ObservedVolume): boolean => (observed.anomalousForMs ?? 0) >= policy.stuckAfter;
  const known = (observed: ObservedVolume): boolean => {
    const name = findingOn(observed, because.healthy).subject;
    return status.findings?.some((finding) => finding.subject === name) ?? false;
  };
  const notable = odd.filter(
    (observed) => ripe(observed) || oneShot || request || known(observed) || wasDetachedByUs(observed, observation),
  );
  if (notable.length > 0 && read !== "fresh") return { step: { do: "read", read: "fresh" }, findings: [] };

  const rulings = notable.map((observed) => rule(observed, observation, policy));
  const findings = rulings.flatMap(({ observed, cause }) => (cause ? [findingOn(observed, cause)] : []));
  // A request skips the driver's turn, but a disk must still have stayed an orphan.
  const curable = rulings.filter(
    ({ observed, cure, atOnce }) => cure && (ripe(observed) || atOnce || (request && cure !== "detach")),
  );
  // Pods are not watched, so what is stuck is read again now and then.
  const recheckInMs = soonest(
    nextRetryInMs(observation),
    ...odd.map((observed) => policy.stuckAfter - (observed.anomalousForMs ?? 0)),
    findings.length > 0 ? policy.stuckAfter : undefined,
  );

  const healthy: Wait = { ...waiting("settled", because.healthy, recheckInMs), phase: "Healthy" };
  const powerOffAsked = request?.powerOff === true && request.incarnation === observation.vm.inspection.incarnation;
  if (kubelet.state !== "beating") {
    const undecided = request !== undefined || (oneShot && rulings.some((ruling) => ruling.cure));
    const cause = undecided ? because.awaitingHeartbeat : because.healthy;
    return { step: { ...healthy, outcome: undecided ? "pending" : "settled", cause }, findings };
  }
  if (powerOffAsked || request?.confirmFenced !== undefined) {
    return { step: { ...healthy, outcome: "refused", cause: because.kubeletAlive }, findings };
  }
  const step = cure(curable, observation, policy);
  if (step) return { step: step.do === "wait" ? step : (pauseHold(observation) ?? step), findings };
  const coming = rulings.some((ruling) => ruling.cure);
  return { step: coming ? { ...healthy, outcome: "pending", cause: because.awaitingDriver } : healthy, findings };
}

/** The VM came back between our detach and our release, so the attachment claims a disk that we took. */
function wasDetachedByUs({ attachment, place }: ObservedVolume, { status }: Observation): boolean {
  const recovery = status.recoveries?.[0];
  const recorded =
    recovery?.outcome !== "Observed" && recovery?.volumes.some((each) => each.attachmentUid === attachment?.uid);
  return recorded === true && place === "free" && attachment?.attached === true && !attachment.deleting;
}

function rule(observed: ObservedVolume, observation: Observation, policy: Policy): Ruling {
  const { attachment, holder, place } = observed;
  const wanted = observed.pods.length > 0 || observed.inUse;
  const failure = attachment && observation.attempts.get(subject.attachment(attachment))?.failure;
  const ruling = (cause: Cause, cure?: Ruling["cure"]): Ruling => ({
    observed,
    cause: (cure && failure) ?? cause,
    cure,
  });

  if (holder && holder.vm !== observation.vm) {
    const cause = because.onEarlierVm(holder.vm.identity?.name ?? "", holder.vm.inspection.state);
    return isDown(holder.vm) ? detachRuling(observed, observation, cause) : ruling(cause);
  }
  if (holder && (!attachment || attachment.deleting)) {
    if (wanted) return ruling(because.inUseWithoutAttachment(attachment?.error));
    // The disk may be attached under the other Node's name, and in use there.
    const [sharer] = observation.sharers;
    if (sharer) return ruling(because.vmSharedWith(sharer.name, sharer.name));
    const allowed = policy.detachOrphans || observation.request?.detachOrphans === true;
    const cause = attachment ? because.detachStuck(attachment.error) : because.orphan;
    return allowed ? detachRuling(observed, observation, cause) : ruling(holder.disk.leaving ?? cause);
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
    return ruling(because.attachPending(attachment.error));
  }
  if (place === "unidentified" || place === "unreadable") return ruling(because.cannotPlace(place));
  if (attachment.deleting) {
    if (!hasAttacherFinalizer(attachment)) return ruling(because.foreignFinalizer(attachment.finalizers));
    const settled = noAttachUnderWay(observed, policy);
    return ruling(settled ? because.staleAttachment(attachment.error) : because.attachMayBeUnderWay, "release");
  }
  if (wasDetachedByUs(observed, observation)) return { ...ruling(because.diskMissing, "delete"), atOnce: true };
  if (!wanted || (observed.inherited && place === "free")) return ruling(because.unwanted(attachment.error), "delete");
  return ruling(attachment.attached ? because.diskMissing : because.attachPending(attachment.error));
}

function detachRuling(observed: ObservedVolume, { attempts }: Observation, cause: Cause): Ruling {
  const { holder } = observed;
  if (!holder?.disk.removable) return { observed, cause: because.notRemovable };
  if (holder.disk.blocked) return { observed, cause: holder.disk.blocked };
  const attempt = attempts.get(subject.disk(holder.vm, holder.disk));
  const overdue = attempt && attempt.count >= TAINTED_TRIES ? holder.disk.leaving : undefined;
  return { observed, cause: attempt?.failure ?? overdue ?? cause, cure: "detach" };
}

function cure(rulings: Ruling[], observation: Observation, policy: Policy): Step | undefined {
  const releases = rulings.flatMap(({ observed, cure: how }): Release[] => {
    const { attachment } = observed;
    if (!attachment || how === "detach" || !isDue(observation, subject.attachment(attachment))) return [];
    if (how === "delete") return [{ attachment, removeFinalizer: false }];
    return noAttachUnderWay(observed, policy) ? [{ attachment, removeFinalizer: true }] : [];
  });
  if (releases.length > 0) return { do: "release", releases };

  const held = rulings.flatMap(({ observed, cure: how }) => {
    const { holder } = observed;
    if (how !== "detach" || !holder) return [];
    return [{ observed, vm: holder.vm, attempt: observation.attempts.get(subject.disk(holder.vm, holder.disk)) }];
  });
  const due = held.filter(({ attempt }) => !attempt?.dueInMs);
  const vm = due[0]?.vm;
  const shielded = (recheckInMs: number | undefined): Wait => ({
    ...waiting("pending", because.detachingOrphan, recheckInMs),
    phase: "Healthy",
    keepsDetachTaint: true,
  });
  if (!vm) {
    const unplugging = held.some(({ attempt }) => attempt && !attempt.failure && attempt.count < TAINTED_TRIES);
    return unplugging ? shielded(nextRetryInMs(observation)) : undefined;
  }
  const hold = writeHold(observation, vm, policy);
  if (hold) return { ...waiting("pending", hold, policy.stuckAfter), phase: "Healthy" };
  if (vm === observation.vm) {
    if (!hasDetachTaint(observation.node)) return whenDue(observation, { do: "shield" });
    if (observation.ages.detachTaint < CACHE_CATCH_UP_MS)
      return shielded(CACHE_CATCH_UP_MS - observation.ages.detachTaint);
  }
  return { do: "detach", vm, volumes: due.filter((each) => each.vm === vm).map((each) => each.observed) };
}
