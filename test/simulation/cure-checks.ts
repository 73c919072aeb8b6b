/** R2 and R3 for the writes that end a wait on a live node. `from` is the start of the oldest read behind the write. */
import type { Departure } from "./evidence.ts";
import { DETACHING, hasTaint, type Machine } from "./truth.ts";
import type { Universe } from "./universe.ts";

interface Cure {
  left: Departure;
  node: string;
  machine: Machine;
  from: number;
  what: string;
}

const ranThroughout = ({ machine, from }: Cure) => machine.guests.some(({ since }) => since < from);

/** The driver answers the deletion of an attachment by taking the disk from the VM. */
export function checkDeletion(universe: Universe, cure: Cure, attachment) {
  const { api, checks, policy, requests } = universe;
  const { left, node, machine, from, what } = cure;
  const volume = universe.volumeNamed(attachment.spec.source.persistentVolumeName);
  const plugged = machine.guests.some(({ disks }) => disks.has(volume.handle));
  if (!ranThroughout(cure) || !plugged || checks.landedLateSince(machine, volume.handle, from)) return;
  if (attachment.status.attached) {
    const asked = policy.detachOrphans || requests.behind(left, node, "detachOrphans");
    if (!asked) universe.violate("R3", `nobody asked: ${what}`);
    if (!hasTaint(api.nodes.get(node), DETACHING)) universe.violate("R3", `pods are not kept off: ${what}`);
    return universe.reach("event: an unused attachment of a running VM was deleted");
  }
  const pod = api.pods.get(volume.name);
  if (pod?.spec.nodeName !== node || (volume.boundAt ?? 0) >= from) return;
  // Its pod is terminating and its PV has gone, so nothing will ever mount it.
  const abandoned = pod.metadata.deletionTimestamp && !api.persistentvolumes.get(volume.name);
  if (abandoned && !machine.guests.some(({ mounts }) => mounts.has(volume.handle))) return;
  if (!requests.behind(left, node)) universe.violate("R3", `a pod wants it, and nobody asked: ${what}`);
  universe.reach("event: a failing attachment of a running VM was renewed");
}

/** Cluster API destroys a VM once its Node lists no volume. */
export function checkEntries(universe: Universe, cure: Cure, removed: { name: string }[]) {
  const { checks, infra, requests } = universe;
  const { left, node, machine, from, what } = cure;
  if (ranThroughout(cure) && !requests.behind(left, node)) universe.violate("R3", `nobody asked: ${what}`);
  for (const { name } of removed) {
    const { handle, foreign } = universe.volumeSpelt(name.split("^")[1])!;
    if (foreign) universe.violate("R4", `another driver's: ${what}`);
    if (infra.holds(machine, handle) && !checks.landedLateSince(machine, handle, from))
      universe.violate("R4", `VM ${machine.name} holds ${handle}: ${what}`);
  }
}
