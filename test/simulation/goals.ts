/** What must come true once the faults have stopped. */
import { leavesAHostInDoubt } from "./hosts/goals.ts";
import { KubeVirt } from "./kubevirt.ts";
import { isReady, type Machine, OUT_OF_SERVICE, sweptName, type Volume } from "./truth.ts";
import type { Universe } from "./universe.ts";

/** The first goal that is not met yet, as a rule and a message. */
export function unmetGoal(universe: Universe): [string, string] | undefined {
  const { api, checks, infra, policy, setup, volumes } = universe;
  if (universe.attacher.landsAt > universe.kernel.now) return ["stuck", "an attach is still inside the driver"];
  if (universe.outstanding.any) return ["stuck", "a write of ours is still outstanding"];
  const isAttached = (volume, node: string) => api.volumeattachments.rows.has(universe.attachmentName(volume, node));
  for (const [name, { machine }] of checks.nodes) {
    const node = api.nodes.get(name);
    const kubelet = machine.guests.at(-1)?.kubelet;
    // No write is seen to end while the provider is down.
    const guarding = setup.lastingHold === "outage" && api.nodevms.get(name)?.status.outstanding;
    const taints = node ? checks.ownTaints(node).filter(({ key }) => !guarding || key === OUT_OF_SERVICE) : [];
    if (kubelet?.connected && kubelet.name === name && taints.length > 0) return ["R7", `${name} is back, but tainted`];

    const hindered = policy.mode === "observe" || setup.lastingHold !== undefined || universe.misled === name;
    const unmet = !hindered && infra instanceof KubeVirt && unmetPowerGoal(universe, infra, machine);
    if (unmet) return ["stuck", unmet];
    const dead = universe.machinesNamed(name).every((each) => each.guests.length === 0);
    if (hindered || !dead || !infra.provable(machine) || (!machine.exists && isMassFailure(universe))) continue;
    const unproven = universe.machinesNamed(name).some((each) => !infra.provable(each));
    const reason = api.nodevms.get(name)?.status.wait?.reason;
    if (unproven && (reason === "EarlierVmNotDown" || (setup.noPatch && reason === "DetachRefused"))) continue;
    // A VM that was made for the node and never registered leaves its identity in doubt.
    if (universe.machinesNamed(name).at(-1) !== machine) continue;
    const intact = (volume) =>
      !volume.lost &&
      !volume.foreign &&
      !volume.opaque &&
      api.persistentvolumes.get(volume.name) &&
      isAttached(volume, name);
    const seen = api.nodevms.get(name)?.status.vm?.confirmed;
    // Nothing is left to show that this is the right place to miss the VM in.
    if (!machine.exists && !seen && !volumes.some(intact)) continue;
    // CNS counts only beside some other VM.
    const uncontrolled =
      !volumes.some(intact) || (setup.infra === "vsphere" && !universe.machines.some((each) => each.exists));
    if (!machine.exists && uncontrolled && reportsNoControl(universe, name)) continue;
    if (!machine.exists && reportsOtherHolder(universe, name)) continue;
    // A permission could be hiding a vSphere VM that was never seen, so its Node has to go first.
    if (!machine.exists && !seen && node && setup.infra === "vsphere") continue;
    const stays = (volume) => {
      const pod = api.pods.get(volume.name);
      return volume.tolerant && node && pod?.spec.nodeName === name && !pod.metadata.deletionTimestamp;
    };
    for (const volume of volumes.filter((each) => !stays(each) && !each.planted)) {
      const left = (what: string): [string, string] => ["stuck", `${name} is dead, but ${what} ${volume.name}`];
      if (api.pods.get(volume.name)?.spec.nodeName === name) return left("has pod");
      if (volume.opaque || reportsLostHandle(universe, name, volume)) continue;
      if (isAttached(volume, name) && !volume.foreign) return left("has an attachment of");
      // The VM's other Node answers for it.
      if (universe.namesOf(machine).some((each) => each !== name && api.nodes.get(each) && isAttached(volume, each)))
        continue;
      const known = api.persistentvolumes.get(volume.name) && (node ?? api.nodevms.get(name)?.status.vm);
      if (known && infra.holds(machine, volume.handle)) return left("its VM holds the disk of");
    }
  }
  const unswept = universe.machines.map((each) => unmetSweepGoal(universe, each)).find(Boolean);
  return unswept ? ["stuck", unswept] : undefined;
}

/** A VM with no Node loses its volume if it is dead and the policy allows that. Otherwise it is reported. */
function unmetSweepGoal({ api, infra, policy, setup }: Universe, machine: Machine) {
  const { name, nodeless, guests } = machine;
  if (!nodeless || setup.lastingHold || !infra.holds(machine, `${name}-disk`)) return undefined;
  if (policy.detachOrphans && policy.mode === "recover" && guests.length === 0 && infra.provable(machine)) {
    return `VM ${name} is dead and has no Node, but holds a volume's disk`;
  }
  return api.nodevms.get(sweptName(machine))
    ? undefined
    : `VM ${name} has a volume's disk and no Node, and is not reported`;
}

/** A leader that never saw the VM itself, or whose NodeVM was deleted, can only say so if no other VM is left to find. */
function reportsNoControl({ api, checks, misled, setup, terms, outstanding }: Universe, name: string) {
  const { wait, findings = [] } = api.nodevms.get(name)?.status ?? {};
  const alone = [...checks.nodes].every(([each, { machine }]) => each === misled || !machine.exists);
  const stuck = api.volumeattachments
    .all()
    .filter(({ spec, metadata }) => spec.nodeName === name && metadata.deletionTimestamp);
  const told = stuck.every(({ metadata }) => findings.some(({ subject }) => subject === metadata.name));
  const unseen =
    terms > 1 || setup.installedAt !== undefined || outstanding.lostRecordSince(checks.nodes.get(name)!.machine, 0);
  return unseen && alone && wait?.reason === "NoPositiveControl" && told;
}

/** R2: no VM is gone while a VM of no Node holds one of its volumes. */
function reportsOtherHolder(universe: Universe, name: string) {
  const { api, checks, infra, machines, volumes } = universe;
  const known = [...checks.nodes].filter(([each]) => api.nodes.get(each) && each !== universe.misled);
  const claimed = known.map(([, { machine }]) => machine);
  const own = volumes.filter((volume) => api.volumeattachments.rows.has(universe.attachmentName(volume, name)));
  const held = machines.some((each) => !claimed.includes(each) && own.some(({ handle }) => infra.holds(each, handle)));
  return held && api.nodevms.get(name)?.status.wait?.reason === "VolumeOnOtherVm";
}

/** Its PV went before any NodeVM had its handle, and each VM has a disk that no PV names. */
function reportsLostHandle(universe: Universe, name: string, volume: Volume) {
  const { findings = [], recoveries = [] } = universe.api.nodevms.get(name)?.status ?? {};
  if (universe.api.persistentvolumes.get(volume.name)) return false;
  const recorded = recoveries[0]?.volumes.some(({ handle }) => handle === volume.spelt);
  return !recorded && findings.some(({ subject }) => subject === universe.attachmentName(volume, name));
}

function unmetPowerGoal(universe: Universe, infra: KubeVirt, machine: Machine) {
  const { api, policy, setup, machines } = universe;
  const current = machines.findLast((each) => each.node === machine.node) === machine;
  if (
    !current ||
    !machine.exists ||
    !api.nodes.get(machine.node!) ||
    !api.nodevms.get(machine.node!)?.status.vm?.confirmed
  )
    return undefined;
  // A VMI whose pod was bound to a host that never answers again can't be replaced.
  if (infra.isOwedAStart(machine) && !leavesAHostInDoubt(universe))
    return `VM ${machine.name} was to start, and stays off since we deleted its VMI`;
  const [guest, ...others] = machine.guests;
  const hung =
    infra.kubelets.hung.has(guest) && others.length === 0 && infra.kubelets.guestOf(infra.vmiOf(machine)) === guest;
  const due =
    hung && infra.vmiOf(machine)!.phase === "Running" && policy.powerOffAfter < Infinity && !isMassFailure(universe);
  // Of two Nodes on one VM, the old one has to be deleted first.
  const shared = universe.namesOf(machine).filter((each) => api.nodes.get(each)).length > 1;
  // One that hangs before our taint is lifted has no pods to free, and is left to the person whom its finding asks for.
  const { findings = [] } = api.nodevms.get(machine.node!).status;
  const tainted = universe.checks.ownTaints(api.nodes.get(machine.node!)).some(({ key }) => key === OUT_OF_SERVICE);
  const reported = tainted && findings.some(({ reason, benign }) => reason === "VmReturned" && !benign);
  return due && !shared && !reported && (!setup.blind || infra.provable(machine))
    ? `VM ${machine.name} hangs, but is not powered off`
    : undefined;
}

/** `maxUnhealthy` may then hold, for good, a recovery that rests on a VM's absence. */
function isMassFailure({ api, checks, policy: { maxUnhealthy } }: Universe) {
  const exceeds = (names: string[]) => {
    const limit = "count" in maxUnhealthy ? maxUnhealthy.count : (names.length * maxUnhealthy.percent) / 100;
    return names.filter((name) => !api.nodes.get(name) || !isReady(api.nodes.get(name))).length > Math.max(1, limit);
  };
  const all = [...checks.nodes.keys()];
  // A deleted Node whose VM is still there counts only if it went at about the same time.
  return exceeds(all.filter((name) => api.nodes.get(name) ?? !checks.nodes.get(name)!.machine.exists)) || exceeds(all);
}
