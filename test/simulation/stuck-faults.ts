/** Faults that leave a volume stuck between nodes that are alive. */
import type { Target } from "./faults.ts";
import type { Volume } from "./truth.ts";
import type { Universe } from "./universe.ts";

/** Spoils one of the node's volumes, and has its pod replaced, which brings that to light. */
function underNextPod(spoil: (volume: Volume, target: Target) => void) {
  return ({ volumes, api, control }: Universe, target: Target) => {
    const here = volumes.filter(({ name, foreign }) => !foreign && api.pods.get(name)?.spec.nodeName === target.node);
    const volume = target.pick(here);
    if (!volume) return false;
    spoil(volume, target);
    return control.deletePod(volume.name);
  };
}

export const STUCK_VOLUMES = {
  forgetAttachment: underNextPod((volume, { node }) => (volume.forgottenOn = node)),
  busyMount: underNextPod(({ handle }, { machine }) => machine.guests.at(-1)?.busy.add(handle)),
  attachConflicts: underNextPod((volume) => (volume.nextAttach = "conflicts")),
  attachIsHollow: underNextPod((volume) => (volume.nextAttach = "hollow")),
  staleEntry({ api, volumes }: Universe, { node, pick }: Target) {
    const { driver, spelt, planted } = pick(volumes);
    const name = `kubernetes.io/csi/${driver}^${spelt}`;
    const listed = api.nodes.get(node)?.status.volumesAttached ?? [];
    if (planted || listed.some((entry) => entry.name === name)) return false;
    return api.patch(api.nodes, node, { status: { volumesAttached: [...listed, { name }] } }) !== undefined;
  },
};
