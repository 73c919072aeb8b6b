/** What runs on the hosts: each launcher pod's containers and qemu, under the kubelet and virt-handler. */
import { isUp } from "./kubevirt-hosts.ts";
import { hasEnded, isFinal, type Launcher, type Objects, type Vmi } from "./kubevirt-objects.ts";
import type { KubeVirt } from "./kubevirt.ts";
import type { Guest, Host, Machine } from "./truth.ts";
import type { Universe } from "./universe.ts";

/** What is really behind a launcher pod. */
interface Sandbox {
  pod: string;
  machine: Machine;
  vmiUid: string;
  host?: Host;
  /** Its image is pulled by then. */
  startsAt: number;
  guest?: Guest;
  /** How its qemu ended, or that it handed the guest on. */
  outcome?: "Succeeded" | "Failed" | "migrated";
  /** When `compute` follows. */
  exitsAt?: number;
  rebooted?: boolean;
  ending?: "shutdown" | "kill";
}

export class KubeVirtKubelets {
  readonly poke: () => void;
  /** Guests that answer neither a probe nor the power button. */
  readonly hung = new Set<Guest>();
  /** Machines with a pod that may have run qemu, and never showed its end. */
  readonly unreported = new Set<Machine>();
  /** Machines with a pod that reached a host, and was deleted before it started. */
  readonly unstarted = new Set<Machine>();
  /** A pod that is made before then takes minutes to pull its image. */
  coldUntil = 0;
  readonly #universe: Universe;
  readonly #infra: KubeVirt;
  readonly #objects: Objects;
  readonly #sandboxes = new Map<string, Sandbox>();

  constructor(universe: Universe, infra: KubeVirt) {
    this.#universe = universe;
    this.#infra = infra;
    this.#objects = infra.objects;
    this.poke = universe.kernel.loop(
      () => infra.delay(300),
      () => this.#sandboxes.forEach((sandbox) => this.#reconcile(sandbox)),
    );
  }

  #sandboxOf = (vmi?: Vmi) => this.#sandboxes.values().find((each) => each.vmiUid === vmi?.uid && each.guest);
  guestOf = (vmi?: Vmi) => this.#sandboxOf(vmi)?.guest;

  createPod(vmi: Vmi, role: Launcher["role"], pullMs = 0) {
    const { checks, dice, kernel, newUid } = this.#universe;
    const machine = this.#infra.machineOf(vmi.owner)!;
    for (const other of checks.hasRecord(machine) ? [] : this.#sandboxes.values()) {
      const forgotten = other.vmiUid !== vmi.uid && !this.#objects.launchers.get(other.pod);
      if (other.guest?.machine === machine && forgotten) other.guest.traceless = true;
    }
    const uid = newUid();
    const name = `virt-launcher-${uid}`;
    const startsAt =
      kernel.now + pullMs + (this.coldUntil > kernel.now ? dice.between(100_000, 135_000) : this.#infra.delay(2000));
    this.#sandboxes.set(name, { pod: name, machine, vmiUid: vmi.uid, startsAt });
    kernel.after(startsAt - kernel.now, this.poke);
    this.#objects.launchers.put({ name, uid, version: "", vmiName: vmi.name, vmiUid: vmi.uid, role });
    return name;
  }

  forceDelete({ name }: Launcher) {
    const pod = this.#objects.launchers.get(name);
    if (pod?.host && pod.compute !== "terminated") this.unreported.add(this.#sandboxes.get(name)!.machine);
    this.#objects.launchers.remove(name);
  }

  hostChanged(host: Host) {
    for (const each of this.#sandboxes.values()) if (each.host === host && !host.powered) each.rebooted = true;
    this.poke();
  }

  guestEnded(guest: Guest) {
    const sandbox = this.#sandboxes.values().find((each) => each.guest === guest)!;
    sandbox.guest = undefined;
    sandbox.outcome ??= "Failed";
    this.poke();
  }

  /** The last step of a migration. */
  moveGuest(vmi: Vmi, targetPod: string) {
    const [source, target] = [this.#sandboxOf(vmi), this.#sandboxes.get(targetPod)];
    const pod = this.#objects.launchers.get(targetPod);
    if (!source || !target || !pod || pod.deleting || target.rebooted || source.ending) return false;
    if (!isUp(source.host!) || !isUp(target.host!)) return false;
    [target.guest, source.guest, source.outcome] = [source.guest, undefined, "migrated"];
    target.guest!.host = target.host!;
    this.#universe.reach("event: a VM moved to another host", vmi.name);
    return true;
  }

  #reconcile(sandbox: Sandbox) {
    const { launchers, vmis, attachmentPods } = this.#objects;
    const pod = launchers.get(sandbox.pod);
    if (!pod && !sandbox.guest && (!sandbox.outcome || isUp(sandbox.host!))) {
      this.#report(sandbox);
      return void this.#sandboxes.delete(sandbox.pod);
    }
    if (!sandbox.host) {
      sandbox.host = this.#infra.hosts.find((host) => host.name === pod!.host && isUp(host));
    }
    if (!sandbox.host || !isUp(sandbox.host)) return;
    const named = vmis.get(sandbox.machine.name);
    const vmi = named?.uid === sandbox.vmiUid ? named : undefined;
    const attachments = pod ? this.#objects.attachmentsOf(pod) : [];
    const mounted = attachments.filter(({ running }) => running).map(({ claim }) => claim);
    for (const { name } of attachments) attachmentPods.change(name, { running: true });
    if (sandbox.guest) return this.#tend(sandbox, sandbox.guest, pod, vmi, mounted);

    const { kernel, dice } = this.#universe;
    if (hasEnded(pod!)) {
      this.#report(sandbox);
      if (pod!.deleting) launchers.remove(pod!.name);
    } else if (pod!.compute !== "running") {
      if (pod!.deleting) this.unstarted.add(sandbox.machine);
      const compute = pod!.deleting ? "lost" : kernel.now >= sandbox.startsAt ? "running" : "waiting";
      sandbox.rebooted = false;
      launchers.change(pod!.name, { compute });
    } else if (sandbox.outcome || sandbox.rebooted || pod!.deleting || !vmi || isFinal(vmi)) {
      // Mostly the VMI turns final first, and `compute` ends a moment later.
      if (sandbox.exitsAt === undefined) {
        sandbox.exitsAt = kernel.now + (dice.chance(0.8) ? dice.between(500, 2000) : 0);
        kernel.after(sandbox.exitsAt - kernel.now, this.poke);
      }
      if (kernel.now < sandbox.exitsAt) return this.#report(sandbox);
      const lost = sandbox.rebooted && dice.chance(0.5);
      if (lost) this.unreported.add(sandbox.machine);
      launchers.change(pod!.name, { compute: lost ? "lost" : "terminated" });
    } else if (
      vmi.phase === "Scheduled" &&
      !vmi.deleting &&
      vmi.volumes.slice(1).every((each) => mounted.includes(each))
    ) {
      sandbox.guest = this.#universe.boot(sandbox.machine, sandbox.host, [...vmi.volumes]);
      this.poke();
    }
  }

  /** virt-handler tells the VMI that its qemu is no more. */
  #report({ machine, vmiUid, host, outcome, pod }: Sandbox) {
    const vmi = this.#objects.vmis.get(machine.name);
    if (!host || vmi?.uid !== vmiUid || vmi.host !== host.name || isFinal(vmi) || outcome === "migrated") return;
    const neverHeldIt =
      !outcome && (vmi.phase !== "Scheduled" || this.#objects.launchers.get(pod)?.role === "temporary");
    if (!neverHeldIt) this.#objects.vmis.change(vmi.name, { phase: outcome ?? "Failed" });
  }

  #tend(sandbox: Sandbox, guest: Guest, pod: Launcher | undefined, vmi: Vmi | undefined, mounted: string[]) {
    const universe = this.#universe;
    const { vmis, launchers } = this.#objects;
    if (!pod || pod.deleting || vmi?.deleting) this.#end(sandbox, guest, !pod || vmi?.graceSeconds === 0);
    if (pod && universe.setup.probes && this.hung.has(guest)) launchers.change(pod.name, { probeFails: true });
    if (!vmi || isFinal(vmi)) return;
    const volumeStatus = { ...vmi.volumeStatus };
    for (const claim of mounted.filter((each) => vmi.volumes.includes(each) && each in volumeStatus)) {
      guest.disks.add(claim);
      volumeStatus[claim] = "Ready";
    }
    for (const claim of guest.disks) {
      if (!vmi.volumes.includes(claim)) universe.pull(guest, claim, this.#infra.askedByBridge.get(claim));
    }
    for (const [claim, phase] of Object.entries(volumeStatus)) {
      if (phase === "Ready" && !vmi.volumes.includes(claim)) volumeStatus[claim] = "UnMountedFromPod";
    }
    const same = Object.entries(volumeStatus).every(([claim, phase]) => vmi.volumeStatus[claim] === phase);
    vmis.change(vmi.name, { phase: "Running", ran: true, ...(same ? {} : { volumeStatus }) });
  }

  /** A host that has heard of the deletion needs no network to carry it out. */
  #end(sandbox: Sandbox, guest: Guest, hurried: boolean) {
    const universe = this.#universe;
    const { kernel, dice } = universe;
    const ending = hurried ? "kill" : "shutdown";
    if (sandbox.ending === ending || sandbox.ending === "kill") return;
    sandbox.ending = ending;
    const obeys = !hurried && !guest.paused && !this.hung.has(guest);
    // A guest stops its kubelet early in its shutdown.
    if (obeys && guest.kubelet && dice.chance(0.7)) guest.kubelet.cutUntil = Infinity;
    kernel.after(hurried ? dice.between(100, 5000) : obeys ? dice.between(100, 30_000) : 30_000, () => {
      if (sandbox.guest !== guest) return;
      if (obeys) sandbox.outcome = "Succeeded";
      universe.halt(guest);
    });
  }
}
