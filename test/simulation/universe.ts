/** One history's world, with the bridge in it. */
import { createHash } from "node:crypto";
import { setImmediate } from "node:timers/promises";
import { DEFAULT_POLICY, type Policy } from "../../src/policy/settings.ts";
import { Api } from "./api.ts";
import { LEAST_BOOT_MS } from "./assumptions.ts";
import { AttachDetach } from "./attach-detach.ts";
import { Attacher, finalizerOf } from "./attacher.ts";
import { Checks, type Detach } from "./checks.ts";
import { ControlPlane } from "./control-plane.ts";
import type { Departure } from "./evidence.ts";
import type { History, Setup } from "./history.ts";
import { HostWatch } from "./hosts/world.ts";
import { Dice, Kernel, type Process } from "./kernel.ts";
import { Kubelet } from "./kubelet.ts";
import { KubeVirt } from "./kubevirt.ts";
import { Outstanding } from "./outstanding.ts";
import { LEASE, Replica } from "./replica.ts";
import { Requests } from "./requests.ts";
import type { Guest, Host, Infra, Machine, Volume } from "./truth.ts";
import { VSphere } from "./vsphere.ts";

export interface Violation {
  rule: string;
  message: string;
}

const attachmentNames = new Map<string, string>();
/** By then a bridge has heard a kubelet go on beating beside a VM that it has proven down. */
const CONTRADICTED_AFTER_MS = 130_000;
const RESCHEDULED_MS = 20_000;
/** A call that a hindrance met has timed out by then, and a new leader has begun. */
export const AFTERMATH_MS = 40_000;

export class Universe {
  readonly kernel = new Kernel();
  /** For the model's controllers, and for the network. */
  readonly dice: Dice;
  readonly wire: Dice;
  readonly setup: Setup;
  readonly policy: Policy;
  readonly checks = new Checks(this);
  readonly api = new Api(this);
  readonly outstanding = new Outstanding(this);
  readonly requests = new Requests(this);
  readonly infra: Infra;
  /** Set if `watch-hosts` runs in this history. */
  readonly hostWatch: HostWatch | undefined;
  readonly control: ControlPlane;
  readonly attacher: Attacher;
  readonly machines: Machine[] = [];
  readonly volumes: Volume[] = [];
  readonly replicas: Replica[] = [];
  /** The node whose identifiers point at the decoy. */
  readonly misled: string | undefined;
  readonly decoy: Machine | undefined;
  readonly reached = new Set<string>();
  readonly trace: string[] | undefined;
  readonly pokeAll: () => void;
  violation: Violation | undefined;
  terms = 0;
  /** When the last fault that lasts a while ends. */
  troubleUntil = 0;
  /** When the bridge was first hindered, and when the last hindrance that passes ends. */
  hinderedAt = Infinity;
  hinderedUntil = -Infinity;
  served: (write: boolean) => void = () => {};
  stepBegan: (step: string) => void = () => {};
  readonly #replicaOf = new Map<Process, Replica>();
  #uids = 0;
  #processes = 0;

  constructor({ seed, setup }: History, traced: boolean) {
    this.trace = traced ? [] : undefined;
    this.dice = new Dice(seed, 1);
    this.wire = new Dice(seed, 2);
    this.setup = setup;
    this.policy = { ...DEFAULT_POLICY, ...setup.policy };
    this.infra = setup.infra === "kubevirt" ? new KubeVirt(this) : new VSphere(this);
    if (setup.hosts) this.hostWatch = new HostWatch(this, this.infra as KubeVirt);
    this.control = new ControlPlane(this);
    this.attacher = new Attacher(this);
    const attachDetach = new AttachDetach(this);
    this.pokeAll = () => {
      for (const each of [this.control, attachDetach, this.attacher]) each.poke();
      for (const { guests } of this.machines) for (const guest of guests) guest.kubelet?.poke();
    };
    const { api, kernel } = this;
    for (const table of [api.nodes, api.pods, api.volumeattachments, api.csinodes]) table.listeners.add(this.pokeAll);
    api.nodes.listeners.add((node) => this.checks.nodeChanged(node));

    for (let index = 0; index < setup.nodes; index++) this.addMachine(`vm-${index}`, `node-${index}`);
    if (setup.wrongMatch) {
      this.misled = `node-${setup.nodes - 1}`;
      const outsider = setup.wrongMatch === "outsider";
      this.decoy = this.addMachine("decoy", undefined, outsider, setup.wrongMatch !== "running");
      if (outsider) this.#plantAttachment("decoy-scratch", this.misled);
    }
    if (setup.bootVolume) this.#plantAttachment("vm-0-boot", "node-0");
    kernel.after(2000, () => {
      for (const [index, kind] of setup.volumes.split("").entries()) this.#addVolume(`disk-${index}`, kind);
      this.pokeAll();
    });
    kernel.after(setup.installedAt ?? 3000, () => {
      this.startReplica(0);
      if (setup.second) this.startReplica(1);
    });
  }

  newUid = () => `u${String(++this.#uids).padStart(4, "0")}`;
  guests = () => this.machines.flatMap((machine) => machine.guests);
  volumeNamed = (name: string) => this.volumes.find((each) => each.name === name)!;
  volumeOfPod = (pod) => this.volumeNamed(pod.metadata.name);
  volumeSpelt = (spelt: string | undefined) => this.volumes.find((each) => each.spelt === spelt);
  namesOf = ({ nodeless, node = this.misled!, alias }: Machine) => (nodeless ? [] : alias ? [node, alias] : [node]);
  machinesNamed = (name: string) => this.machines.filter((each) => each.node === name || each.alias === name);

  departureOf(by: Process, election = false): Departure {
    const leading = this.api.leaderLeases.get(LEASE.name)?.spec.holderIdentity === by.name;
    return {
      by,
      at: this.kernel.now,
      leading,
      requests: (!election && this.#replicaOf.get(by)?.knownRequests()) || new Map(),
    };
  }

  attachmentName({ spelt, driver }: Volume, node: string) {
    const text = spelt + driver + node;
    if (!attachmentNames.has(text)) attachmentNames.set(text, `csi-${createHash("sha256").update(text).digest("hex")}`);
    return attachmentNames.get(text)!;
  }

  note(text: string) {
    this.trace?.push(`${(this.kernel.now / 1000).toFixed(3).padStart(9)}  ${text}`);
  }

  count(what: string) {
    this.reached.add(what);
  }

  reach(what: string, detail?: string) {
    this.reached.add(what);
    if (this.trace) this.note(detail ? `${what} (${detail})` : what);
  }

  violate(rule: string, message: string) {
    if (this.kernel.halted) return;
    this.kernel.halted = true;
    const concerns = ({ name, node }: Machine) => [name, node].some((each) => each && message.includes(each));
    if (/^R[1-4]$/.test(rule) && this.guests().some((guest) => guest.traceless && concerns(guest.machine))) {
      return this.reach("window: a boot was force-deleted and succeeded by another before we knew the VM", message);
    }
    this.violation = { rule, message };
    this.note(`VIOLATION of ${rule}: ${message}`);
  }

  forAWhile(ms: number, end: () => unknown) {
    this.troubleUntil = Math.max(this.troubleUntil, this.kernel.now + ms);
    this.kernel.after(Math.ceil(ms), () => {
      end();
      this.pokeAll();
    });
  }

  /** Two wrong witnesses at once can fool anyone, so a wholly misled node falls silent only once it was found out. */
  maySilence({ node }: Machine) {
    const { wrongMatch, installedAt } = this.setup;
    if (node !== this.misled || wrongMatch === "outsider" || wrongMatch === "providerId") return true;
    const watchedUntil = Math.min(this.kernel.now, this.hinderedAt);
    return wrongMatch === "stopped" && installedAt === undefined && watchedUntil >= CONTRADICTED_AFTER_MS;
  }

  startReplica(index: number) {
    const dryRun = index === 1 && this.setup.second === "dryRun";
    const free = (guest: Guest) => guest.kubelet?.connected && this.#replicasOn(guest).length === 0;
    const guest = this.setup.onNodes ? this.guests().find(free) : undefined;
    this.replicas[index] = new Replica(this, `${dryRun ? "dry-run" : "bridge"}-${++this.#processes}`, dryRun, guest);
    this.#replicaOf.set(this.replicas[index].process, this.replicas[index]);
  }

  isAlive = (replica: string) => this.#replicaOf.keys().some(({ name, dead }) => name === replica && !dead);
  #replicasOn = (guest: Guest) => [...this.#replicaOf.values()].filter((it) => it.guest === guest && !it.process.dead);

  freezeReplicasOn(guest: Guest, ms: number) {
    for (const { process } of this.#replicasOn(guest)) {
      process.freeze(ms, true);
      this.#hinder(ms);
    }
  }

  #killReplicasOn(guest: Guest) {
    for (const replica of this.#replicasOn(guest)) {
      const index = this.replicas.indexOf(replica);
      this.note(`${replica.process.name} dies with its node`);
      replica.process.dead = true;
      this.#hinder(RESCHEDULED_MS);
      if (index >= 0) this.forAWhile(RESCHEDULED_MS, () => this.startReplica(index));
    }
  }

  #hinder(ms: number) {
    this.hinderedAt = Math.min(this.hinderedAt, this.kernel.now);
    this.hinderedUntil = Math.max(this.hinderedUntil, this.kernel.now + ms + AFTERMATH_MS);
  }

  /** Node.js keeps an `AbortSignal.any` with a listener, and so this whole universe, until the signal aborts. */
  async dispose() {
    this.kernel.halted = true;
    for (const replica of this.#replicaOf.values()) replica.dispose();
    this.hostWatch?.dispose();
    await setImmediate();
  }

  /** Each has a boot disk, and mostly a hot-plugged one that is no volume of this cluster. */
  addMachine(name: string, node: string | undefined, outsider = false, off = false, disks: string[] = []) {
    const uuid = `4200aa${String(this.machines.length).padStart(2, "0")}-1122-4334-8556-778899aabbcc`;
    const machine: Machine = { name, uuid, node, outsider, exists: true, boots: 0, guests: [] };
    this.machines.push(machine);
    this.infra.create(machine, this.setup.noScratch && !outsider ? disks : [`${name}-scratch`, ...disks], off);
    return machine;
  }

  /** As a scale-down leaves it: no Node, attachment or NodeVM leads to it, but it has the disk of a PV. */
  addNodelessMachine(off: boolean) {
    const name = `spare-${this.machines.length}`;
    const { handle } = Object.assign(this.#addVolume(`${name}-disk`, "p"), { wanted: false });
    return Object.assign(this.addMachine(name, undefined, false, off, [handle]), { nodeless: true });
  }

  boot(machine: Machine, host: Host, disks: string[]) {
    const { kernel, dice } = this;
    const since = kernel.now;
    const guest: Guest = {
      machine,
      host,
      since,
      paused: false,
      disks: new Set(disks),
      mounts: new Set(),
      busy: new Set(),
      kubelet: undefined,
    };
    this.note(`VM ${machine.name} starts on ${host.name} with ${disks.join(", ")}`);
    if (machine.guests.length > 0) this.reach("event: a VM started while its last guest still ran");
    // The history begins with a cluster that is up already.
    const founding = machine.boots++ === 0 && since < 5000;
    if (founding) guest.since = -Infinity;
    machine.guests = [...machine.guests, guest];
    this.#startKubelet(guest, founding ? 0 : LEAST_BOOT_MS + dice.between(0, 15_000));
    return guest;
  }

  /** The guest boots again within its VM, which its infrastructure does not notice. */
  reboot(guest: Guest) {
    this.#killReplicasOn(guest);
    guest.kubelet?.end();
    guest.kubelet = undefined;
    guest.mounts.clear();
    this.#startKubelet(guest, LEAST_BOOT_MS + this.dice.between(0, 15_000));
  }

  #startKubelet(guest: Guest, ms: number) {
    const { machine } = guest;
    this.kernel.after(ms, () => {
      const current = machine.node && this.machines.findLast((each) => each.node === machine.node) === machine;
      if (!current || !machine.guests.includes(guest)) return;
      this.note(`the kubelet of VM ${machine.name} starts`);
      guest.kubelet = new Kubelet(this, guest, machine.alias ?? machine.node!);
    });
  }

  halt(guest: Guest) {
    const { machine } = guest;
    if (!machine.guests.includes(guest)) return;
    this.note(`VM ${machine.name} stops running on ${guest.host.name}`);
    machine.guests = machine.guests.filter((each) => each !== guest);
    this.#killReplicasOn(guest);
    this.infra.guestEnded(guest);
  }

  pull(guest: Guest, handle: string, byBridge?: Detach) {
    if (!guest.disks.delete(handle)) return;
    this.note(`${handle} leaves the running VM ${guest.machine.name}`);
    if (byBridge) this.checks.pulledByBridge(guest, handle, byBridge);
    guest.mounts.delete(handle);
  }

  #addVolume(handle: string, kind: string) {
    const [name, foreign] = [`pv-${handle}`, kind === "f"];
    const driver = foreign ? "nfs.csi.k8s.io" : this.infra.driver;
    const opaque = kind === "o" && this.setup.infra === "vsphere";
    const spelt = opaque
      ? `${this.infra.handleOf("cluster")}-${this.infra.handleOf(name)}`
      : this.infra.handleOf(handle);
    const state = { wanted: true, lost: false, abused: false };
    const volume = { name, handle, spelt, opaque, driver, foreign, tolerant: kind === "t", ...state };
    const csi = { driver, volumeHandle: spelt, volumeAttributes: { serial: `serial-${handle}` } };
    const spec = { csi, claimRef: { namespace: "default", name }, accessModes: ["ReadWriteOnce"] };
    this.api.create(this.api.persistentvolumes, { metadata: { name }, spec });
    this.volumes.push(volume);
    return volume;
  }

  /** A tenant's PV and attachment for a disk that is not the tenant's to move. The CSI driver refuses it. */
  #plantAttachment(handle: string, nodeName: string) {
    const volume = Object.assign(this.#addVolume(handle, "p"), { wanted: false, lost: true, planted: true });
    const metadata = { name: this.attachmentName(volume, nodeName), finalizers: [finalizerOf(volume.driver)] };
    const spec = { attacher: volume.driver, nodeName, source: { persistentVolumeName: volume.name } };
    this.api.create(this.api.volumeattachments, { metadata, spec, status: { attached: true } });
  }
}
