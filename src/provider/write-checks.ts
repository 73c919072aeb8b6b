/** R5, R6 and R9: what the live read before a write must show. */
import { StaleError } from "../support/errors.ts";
import type { Cause, Disk, Inspection, WritePreconditions } from "./interface.ts";

export const WITHDRAWN = "its preconditions no longer hold";

const NOT_REMOVABLE: Cause = {
  reason: "NotRemovable",
  message: "It is a boot disk, or another of the VM's own.",
  remedy: "If it must move, remove it from the VM by hand, keeping its data.",
};

/** The reason counts too: a pause or a migration explains a silence in its own way, so the decision is made again. */
export function assertUnchanged(now: Inspection, proof: Inspection): void {
  const same = now.state === proof.state && now.incarnation === proof.incarnation && now.reason === proof.reason;
  if (!same || Boolean(now.fenceable) !== Boolean(proof.fenceable)) throw new StaleError(now.message);
}

/** A write behind another would wait without bound, and land when nobody has checked its preconditions. */
export function assertIdle({ busy }: Inspection): void {
  if (busy) throw new StaleError(busy.message);
}

/** For the last moment before a request leaves. */
export function assertMayWrite({ guard, withdrawn }: WritePreconditions): void {
  guard();
  if (withdrawn?.aborted) throw new StaleError(WITHDRAWN);
}

/** Why a disk, as just read, stays. The proof counts too, as only it knows whether `confirmFenced` stands. */
export function refusalOf({ id, removable, blocked }: Disk, proof: Inspection): Cause | undefined {
  return removable ? (blocked ?? proof.disks?.find((disk) => disk.id === id)?.blocked) : NOT_REMOVABLE;
}
