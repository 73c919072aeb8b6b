/** R2: a miss proves nothing unless we looked in the right place, by the right key. */
import type { Disk, Inquiry } from "../../src/provider/interface.ts";
import { DEFAULT_DRIVERS } from "./config.ts";
import { fits, plugsIn } from "./disks.ts";
import { isName, isUnique } from "./identity.ts";
import type { AbsenceScanner } from "./absence-scan.ts";
import type { Snapshot } from "./types.ts";

/**
 * Whether the VM that we found is in this cluster's namespace. Another namespace may have a VM of its name, and that
 * one's state and disks say nothing of ours. Undefined if there is no VM, or no telling.
 */
export async function isHome(
  scanner: AbsenceScanner,
  snapshot: Snapshot,
  inquiry: Inquiry,
): Promise<boolean | undefined> {
  const { vm } = snapshot;
  if (!vm?.selected) return undefined;
  const listed = plugsIn(snapshot).some((plug) => inquiry.volumes.some((volume) => fits(plug, volume)));
  if (!listed && inquiry.nodeExists && isUnique(`uuid:${vm.firmwareUuid}`)) return true;
  return scanner.isHome(listed, inquiry);
}

/** The handles that no disk has, but that we may have looked for by the wrong key. */
export async function unmapped(
  scanner: AbsenceScanner,
  disks: readonly Disk[],
  { volumes, fresh }: Inquiry,
): Promise<string[]> {
  const missed = volumes.filter(({ handle }) => !disks.some(({ handles }) => handles.includes(handle)));
  const unclaimed = disks.some(
    ({ removable, handles }) => removable && !volumes.some(({ handle }) => handles.includes(handle)),
  );
  // Only the two drivers whose source we know are sure to name a volume by its claim.
  const foreign = missed.flatMap(({ driver, handle }) => (DEFAULT_DRIVERS.includes(driver) ? [] : handle));
  const strangers = unclaimed ? await scanner.strangers(foreign.filter(isName), fresh) : [];
  return missed.map(({ handle }) => handle).filter((handle) => !isName(handle) || strangers.includes(handle));
}
