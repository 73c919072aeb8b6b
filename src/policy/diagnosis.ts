/** Why one volume of a live node is stuck, and what may be done about it. */
import type { Attachment } from "../cluster/objects.ts";
import type { Cause } from "../provider/interface.ts";
import { cannotPlace, hasAttacherFinalizer, isDown, noAttachUnderWay } from "./predicates.ts";
import { because } from "./reasons.ts";
import type { Policy } from "./settings.ts";
import { stuckBecause } from "./stuck-reasons.ts";
import { type Observation, type ObservedVolume, subject } from "./types.ts";
import { isAwaited, otherHolder, whyKept } from "./waiting-pods.ts";

/** An accepted detach that has not shown after this many tries no longer keeps pods off the node. */
export const TAINTED_TRIES = 5;

export interface Diagnosis {
  observed: ObservedVolume;
  cause: Cause | undefined;
  /**
   * What we may do about it, once the CSI driver has had its time. `deleteUnused` and `renew` delete an attachment
   * as `delete` does, but one whose disk a running guest may have.
   */
  fix?: "delete" | "release" | "detach" | "deleteUnused" | "renew";
  atOnce?: boolean;
  /** The fix is not due, however long the volume has been stuck and whoever asks. */
  notYet?: boolean;
}

/** The VM came back between our detach and our release, so the attachment claims a disk that we took. */
export function wasDetachedByUs({ attachment, place }: ObservedVolume, { status }: Observation): boolean {
  const recovery = status.recoveries?.[0];
  const recorded =
    recovery?.outcome !== "Observed" && recovery?.volumes.some((each) => each.attachmentUid === attachment?.uid);
  return recorded === true && place === "free" && attachment?.attached === true && !attachment.deleting;
}

const isWanted = (observed: ObservedVolume): boolean => observed.pods.length > 0 || observed.inUse;

export function diagnose(observed: ObservedVolume, observation: Observation, policy: Policy): Diagnosis {
  const { attachment, holder, place } = observed;
  const wanted = isWanted(observed);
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
  const found = diagnoseStanding(observed, attachment, observation, policy);
  return { ...found, ...diagnosis(found.cause, found.fix) };
}

/** The attachment is not being deleted, and its disk can be placed. */
function diagnoseStanding(
  observed: ObservedVolume,
  attachment: Attachment,
  observation: Observation,
  policy: Policy,
): Omit<Diagnosis, "observed"> & { cause: Cause } {
  const { place, anomalousForMs = 0 } = observed;
  const wanted = isWanted(observed);
  const ours = wasDetachedByUs(observed, observation);
  const outdated = ours || (observed.inherited && place === "free");
  // R3: the attacher may bring the disk back unseen, and the kubelet mount it just before our deletion pulls it.
  const { republishMs, ages } = observation;
  const contested = outdated && wanted && attachment.attached && republishMs !== undefined;
  if (contested && Math.min(anomalousForMs, ages.state) < republishMs)
    return { cause: stuckBecause.awaitingRepublish(republishMs), fix: "delete", notYet: true };
  const stillPublishing = contested && attachment.attachFailed;
  if (ours && !stillPublishing) return { cause: stuckBecause.diskMissing(), fix: "delete", atOnce: true };
  if (!wanted || (outdated && !stillPublishing))
    return { cause: because.unwanted(policy, attachment.error), fix: "delete" };
  const { cause, renewable } = whyUnattached(observed, attachment, observation);
  return { cause, fix: renewable && observation.request ? "renew" : undefined };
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
    // The driver answers the deletion with a detach.
    if (holder?.disk.blocked) return { observed, cause: holder.disk.blocked };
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
