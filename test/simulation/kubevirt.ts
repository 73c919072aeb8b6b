/** A KubeVirt cluster as the rest of the model sees it: what operators do to its VMs, and its CSI driver. */
import { KubeError } from "../../src/kube/errors.ts";
import { kubeClient } from "./api.ts";
import { PROVIDER_DEADLINE_MS } from "./assumptions.ts";
import type { Detach } from "./checks.ts";
import { leavesAHostInDoubt } from "./hosts/goals.ts";
import type { Process } from "./kernel.ts";
import { Subresources } from "./kubevirt-api.ts";
import { isUp, KubeVirtHosts } from "./kubevirt-hosts.ts";
import { InstanceController } from "./kubevirt-instances.ts";
import { KubeVirtKubelets } from "./kubevirt-kubelets.ts";
import { isFinal, Objects, type Vmi, without } from "./kubevirt-objects.ts";
import { kubeVirtProvider } from "./kubevirt-port.ts";
import { VmController, wantsStart } from "./kubevirt-vms.ts";
import { Server } from "./network.ts";
import type { Guest, Host, Infra, Machine } from "./truth.ts";
import type { Universe } from "./universe.ts";

/** Until then the first VMs boot, at once, for a history begins with a cluster that is up. */
const FOUNDING_MS = 2000;

const names = (vmi: Vmi | undefined, handle: string) =>
  vmi !== undefined && (vmi.volumes.includes(handle) || handle in vmi.volumeStatus);

export class KubeVirt implements Infra {
  readonly driver = "csi.kubevirt.io";
  readonly hosts = ["host-a", "host-b", "host-c"].map((name): Host => ({ name, powered: true, linked: true }));
  readonly server: Server;
  readonly objects = new Objects();
  readonly subresources: Subresources;
  readonly kubelets: KubeVirtKubelets;
  /** Disks whose removal the bridge, and not the CSI driver, asked for last. */
  readonly askedByBridge = new Map<string, Detach>();
  /** Machines whose waiting VMI the bridge deleted, until they get another or an operator stops them. */
  readonly interrupted = new Set<Machine>();
  /** Until then virt-controller's caches and calls lag by seconds. */
  slowUntil = 0;
  /** Until then admission holds each VMI's creation, for up to the API server's limit. */
  heldUntil = 0;
  readonly #universe: Universe;
  readonly #hosts: KubeVirtHosts;
  readonly #instances: InstanceController;
  readonly #vms = new Map<Machine, { uid: string; controller: VmController }>();
  /** By the VM's UID: until when it had a VMI that was waiting to run. */
  readonly #waitedUntil = new Map<string | undefined, number>();

  constructor(universe: Universe) {
    this.#universe = universe;
    this.server = new Server(universe, kubeClient(PROVIDER_DEADLINE_MS));
    this.subresources = new Subresources(this.objects, universe.setup.declarative === true);
    this.#hosts = new KubeVirtHosts(universe, this);
    this.#instances = new InstanceController(universe, this);
    this.kubelets = new KubeVirtKubelets(universe, this);
    const { vmis, launchers, attachmentPods, nodes } = this.objects;
    for (const table of [vmis, launchers, attachmentPods]) table.listeners.add(this.kubelets.poke);
    for (const table of [vmis, launchers, attachmentPods, nodes]) table.listeners.add(this.#instances.poke);
    for (const table of [launchers, attachmentPods, nodes]) table.listeners.add(this.#hosts.poke);
    vmis.listeners.add((vmi, deleted) => {
      if (!deleted && !vmi.deleting && !vmi.ran && !isFinal(vmi)) this.#waitedUntil.set(vmi.owner, Infinity);
      else if (this.#waitedUntil.get(vmi.owner) === Infinity) this.#waitedUntil.set(vmi.owner, universe.kernel.now);
    });
  }

  delay(mostMs: number) {
    const { kernel, dice } = this.#universe;
    return dice.between(1, kernel.now < FOUNDING_MS ? 20 : mostMs);
  }

  controllerDelay = (mostMs: number) => this.delay(this.slowUntil > this.#universe.kernel.now ? mostMs + 8000 : mostMs);

  providerFor = (process: Process) => kubeVirtProvider(this.#universe, this, process);
  providerId = (machine: Machine) => `kubevirt://${machine.name}`;
  csiNodeId = (machine: Machine) => (this.#universe.setup.oldDriver ? machine.uuid : `tenant/${machine.name}`);
  handleOf = (disk: string) => disk;
  isBusy = () => false;
  seemsGone = (machine: Machine) => !this.vmiOf(machine);
  nameIsFree = (machine: Machine) => !this.objects.vms.get(machine.name);
  guestEnded = (guest: Guest) => this.kubelets.guestEnded(guest);
  annotateFenced = (host: Host) => this.#hosts.annotate(host);

  declareFenced(host: Host) {
    const metal = this.#universe.hostWatch?.metalNamed(host.name);
    if (metal) metal.declared = true;
    this.#hosts.declareFenced(host);
  }

  hostChanged(host: Host) {
    this.#universe.hostWatch?.hostChanged(host);
    this.#hosts.changed(host);
    this.kubelets.hostChanged(host);
  }

  /** An account that can't read hosts has only what each pod showed, for a moment, to a bridge that was watching. */
  provable(machine: Machine) {
    const { setup, hinderedAt } = this.#universe;
    if (leavesAHostInDoubt(this.#universe)) return false;
    // Only a patch can halt a VM whose finished VMI stays.
    if (setup.noPatch && this.vmOf(machine)?.runStrategy === "Once") return false;
    if (!setup.blind) return true;
    const watched = hinderedAt === Infinity && setup.installedAt === undefined;
    return watched && machine.boots > 0 && this.hosts.every(isUp) && !this.kubelets.unreported.has(machine);
  }

  machineOf(vmId: string) {
    for (const [machine, { uid }] of this.#vms) if (vmId.endsWith(uid)) return machine;
    const keys = vmId.slice(1).split(",");
    const { machines } = this.#universe;
    const byUuid = machines.find((each) => keys.includes(`uuid:${each.uuid}`));
    return byUuid ?? machines.find((each) => keys.includes(`name:${each.name}`));
  }

  vmOf(machine: Machine) {
    const vm = this.objects.vms.get(machine.name);
    return vm?.uid === this.#vms.get(machine)!.uid ? vm : undefined;
  }

  startedAt(machine: Machine) {
    const vm = this.vmOf(machine);
    const asked =
      vm && (wantsStart({ ...vm, deleting: false }) || vm.requests.some(({ action }) => action === "Start"));
    return asked ? Infinity : (this.#waitedUntil.get(this.#vms.get(machine)!.uid) ?? -Infinity);
  }

  vmiOf(machine: Machine) {
    const vmi = this.objects.vmis.get(machine.name);
    return vmi?.owner === this.#vms.get(machine)!.uid ? vmi : undefined;
  }

  create(machine: Machine, extras: string[], off: boolean) {
    const { name, uuid, outsider } = machine;
    const uid = this.#universe.newUid();
    const runStrategy = off ? "Halted" : this.#universe.setup.runStrategy;
    this.#vms.set(machine, { uid, controller: new VmController(this.#universe, this, machine, uid) });
    const spec = { firmwareUuid: uuid, runStrategy, volumes: [`${name}-boot`, ...extras] };
    const status = {
      adding: [],
      removing: [],
      requests: runStrategy === "Manual" ? [{ action: "Start" as const }] : [],
    };
    this.objects.vms.put({ name, uid, version: "", generation: 1, cluster: outsider ? "b" : "a", ...spec, ...status });
  }

  /** False if virt-api refuses. */
  #ask(machine: Machine, call: (name: string) => void) {
    if (!this.vmOf(machine)) return false;
    try {
      call(machine.name);
      return true;
    } catch (error) {
      if (error instanceof KubeError) return false;
      throw error;
    }
  }

  start(machine: Machine) {
    const vmi = this.vmiOf(machine);
    // Once takes no start request, but boots again when its VMI is deleted.
    if (this.vmOf(machine)?.runStrategy === "Once" && vmi && isFinal(vmi)) {
      return this.objects.vmis.change(vmi.name, { deleting: true });
    }
    return this.#ask(machine, (name) => this.subresources.start(name));
  }

  stop(machine: Machine) {
    return this.#ask(machine, (name) => {
      this.subresources.stop(name);
      this.interrupted.delete(machine);
    });
  }

  isOwedAStart = (machine: Machine) => this.interrupted.has(machine) && this.vmOf(machine)?.runStrategy !== "Halted";
  restart = (machine: Machine) => this.#ask(machine, (name) => this.subresources.restart(name));
  migrate = (machine: Machine, ms: number) => this.#instances.migrate(this.vmiOf(machine), ms);
  cancelMigration = (machine: Machine, ms: number) => this.#instances.migrate(this.vmiOf(machine), ms, ms);

  crash(machine: Machine) {
    for (const guest of machine.guests) this.#universe.halt(guest);
  }

  destroy(machine: Machine) {
    machine.exists = false;
    if (this.vmOf(machine)) this.objects.vms.change(machine.name, { deleting: true });
  }

  vanish(machine: Machine) {
    const vmi = this.vmiOf(machine);
    this.crash(machine);
    machine.exists = false;
    for (const pod of vmi ? this.objects.podsOf(vmi) : []) {
      if (pod.compute === "running") this.objects.launchers.change(pod.name, { compute: "terminated" });
      this.kubelets.forceDelete(pod);
    }
    if (vmi) this.objects.vmis.remove(vmi.name);
    if (this.vmOf(machine)) this.objects.vms.remove(machine.name);
    machine.vanishedAt = this.#universe.kernel.now;
  }

  /** As a drain does to a VM that can't migrate. */
  evict(machine: Machine) {
    const vmi = this.vmiOf(machine);
    for (const pod of vmi ? this.objects.podsOf(vmi) : []) this.objects.deletePod(pod);
  }

  hang(guest: Guest) {
    this.kubelets.hung.add(guest);
    this.kubelets.poke();
  }

  /** No host fits its next pod for this long. */
  fillHosts({ name }: Machine, ms: number) {
    this.#hosts.fullUntil.set(name, this.#universe.kernel.now + ms);
    if (ms < Infinity) this.#universe.forAWhile(ms, this.#hosts.poke);
  }

  pause(machine: Machine, paused: boolean) {
    const vmi = this.vmiOf(machine);
    const guest = vmi && this.kubelets.guestOf(vmi);
    if (!guest || (paused && !isUp(guest.host))) return;
    guest.paused = paused;
    this.objects.vmis.change(vmi.name, { paused });
  }

  /** Someone force-deletes its launcher pods, or virt-handler loses touch with a launcher that lives. */
  obscure(machine: Machine) {
    const vmi = this.vmiOf(machine);
    if (!vmi) return;
    if (vmi.host && this.#universe.dice.chance(0.3)) this.objects.vmis.change(vmi.name, { phase: "Failed" });
    else for (const pod of this.objects.podsOf(vmi)) this.kubelets.forceDelete(pod);
  }

  attach(machine: Machine, handle: string) {
    const { vms, vmis } = this.objects;
    const { oldDriver, declarative } = this.#universe.setup;
    const [vm, vmi] = [this.vmOf(machine), this.vmiOf(machine)];
    if (!vm || vmis.all().some((each) => each !== vmi && names(each, handle))) return false;
    this.askedByBridge.delete(handle);
    this.#universe.outstanding.attaching(machine, handle);
    if (oldDriver) {
      if (vmi?.phase === "Running" && !names(vmi, handle)) vmis.change(vmi.name, { volumes: [...vmi.volumes, handle] });
    } else if (vm.volumes.includes(handle) || vm.adding.includes(handle)) {
      // Asked for already.
    } else if (declarative) this.objects.editSpec(vm, { volumes: [...vm.volumes, handle] });
    else vms.change(vm.name, { adding: [...vm.adding, handle], removing: without(vm.removing, handle) });
    return vmi?.volumes.includes(handle) === true && vmi.volumeStatus[handle] === "Ready";
  }

  detach(machine: Machine, handle: string) {
    if (!this.lists(machine, handle)) return true;
    this.askedByBridge.delete(handle);
    const inSpec = !this.#universe.setup.oldDriver && this.vmOf(machine)?.volumes.includes(handle);
    this.#ask(machine, (name) => this.subresources[inSpec ? "removeVmVolume" : "removeVmiVolume"](name, handle));
    return false;
  }

  holds = (machine: Machine, handle: string) =>
    this.lists(machine, handle) ||
    machine.guests.some((guest) => guest.disks.has(handle)) ||
    (machine.vanishedAt === undefined && this.#vms.get(machine)!.controller.mayStartWith(handle));

  lists(machine: Machine, handle: string) {
    const vm = this.vmOf(machine);
    return [vm?.volumes, vm?.adding].some((list) => list?.includes(handle)) || names(this.vmiOf(machine), handle);
  }
}
