/** The safety rules, held against the hidden truth at the instant when a write takes effect. */
import type { Provider } from "../../src/provider.ts";
import type { Write } from "./api.ts";
import { HEARTBEAT_MS, UNSTAGE_MS, WINDOW_MS } from "./assumptions.ts";
import { finalizerOf } from "./attacher.ts";
import { EPOCH_MS, type Process } from "./kernel.ts";
import { LEASE } from "./replica.ts";
import { type Guest, hasTaint, isReady, type Machine, OUT_OF_SERVICE, type Volume } from "./truth.ts";
import type { Universe } from "./universe.ts";

const SHIELD = "nodebridge.io/detaching";
const RETURNING = "nodebridge.io/returning";
const ECHO_MS = 5000;
const textOf = (taint) => `${taint.key}:${taint.effect}@${taint.timeAdded}`;

interface NodeTruth {
  /** The machine whose kubelet registered last, and the one before it. */
  machine: Machine;
  previous?: Machine;
  registeredAt: number;
  beatAt: number;
  /** When a heartbeat last ended a silence. */
  silenceEndedAt: number;
  /** When it was last seen NotReady, and when our out-of-service taint was last lifted. */
  notReadyAt?: number;
  liftedAt?: number;
  /** The taints that the bridge wrote. */
  ours: Set<string>;
  /** What operators have asked for. */
  asked: Set<string>;
}

export class Checks {
  readonly nodes = new Map<string, NodeTruth>();
  lastWriteAt = 0;
  pausedSince = Infinity;
  readonly #universe: Universe;
  /** By process and machine: when the last fresh inspection that has ended began, and when the last write call began. */
  readonly #readAt = new Map<string, number>();
  readonly #calledAt = new Map<string, number>();
  readonly #recorded = new Set<Machine | undefined>();
  readonly #lateAt = new Map<string, number>();

  constructor(universe: Universe) {
    this.#universe = universe;
  }

  get #now() {
    return this.#universe.kernel.now;
  }

  #require(holds: unknown, rule: string, message: string) {
    if (!holds) this.#universe.violate(rule, message);
  }

  registered(name: string, machine: Machine) {
    const node = this.nodes.get(name);
    const first = { beatAt: this.#now, silenceEndedAt: -Infinity, ours: new Set<string>(), asked: new Set<string>() };
    if (!node) this.nodes.set(name, { machine, registeredAt: -Infinity, ...first });
    else if (node.machine !== machine)
      Object.assign(node, { previous: node.machine, machine, registeredAt: this.#now });
  }

  nodeChanged(node) {
    const truth = this.nodes.get(node.metadata.name);
    if (!truth) return;
    if (!isReady(node)) truth.notReadyAt = Infinity;
    else if (truth.notReadyAt === Infinity) truth.notReadyAt = this.#now;
  }

  hasRecord = (machine: Machine) => this.#recorded.has(machine);

  heartbeat(name: string) {
    const node = this.nodes.get(name)!;
    if (this.#isSilent(node)) node.silenceEndedAt = this.#now;
    node.beatAt = this.#now;
  }

  #isSilent = (node: NodeTruth) => this.#now - node.beatAt >= HEARTBEAT_MS + this.#universe.policy.heartbeatGrace;
  #wasSilent = (node: NodeTruth) => this.#isSilent(node) || this.#now - node.silenceEndedAt <= WINDOW_MS;
  #wasDown = (machine: Machine) => machine.guests.every((guest) => this.#now - guest.since <= WINDOW_MS);

  /** Both witnesses were right at some instant of the window. */
  #wasDead(name: string) {
    const node = this.nodes.get(name)!;
    const replaced = this.#now - node.registeredAt <= WINDOW_MS && this.#wasDown(node.previous!);
    // By R1 a deleted Node is a silent one: its Lease goes with it, and so does the trace of its last heartbeat.
    const silent = this.#wasSilent(node) || !this.#universe.api.nodes.get(name);
    return silent && (this.#wasDown(node.machine) || replaced);
  }

  /** Nothing in the cluster names the node's new VM any more, and pod GC is about to remove its pods anyway. */
  #leftNoTrace(name: string) {
    const { machine, previous } = this.nodes.get(name)!;
    const unrecorded = !this.#recorded.has(machine) && !this.#universe.api.nodes.get(name);
    return unrecorded && previous !== undefined && this.#wasDown(previous) && !this.#wasDown(machine);
  }

  ownTaints = (node) => (node.spec.taints ?? []).filter((each) => this.#isOurs(node.metadata.name, each));
  #isOurs = (name: string, taint) => this.nodes.get(name)!.ours.has(textOf(taint));

  /** The provider, with each fresh verdict held against the truth. */
  watched(process: Process, provider: Provider): Provider {
    const { infra } = this.#universe;
    const inspect = provider.inspect.bind(provider);
    provider.inspect = async (vm, inquiry) => {
      if (!inquiry.fresh) return inspect(vm, inquiry);
      const startedAt = this.#now;
      const inspection = await inspect(vm, inquiry);
      const machine = infra.machineOf(vm.id);
      // A slow read of one VM may end after a newer read of another.
      for (const key of [`${process.name} ${machine?.uuid}`, process.name]) {
        this.#readAt.set(key, Math.max(startedAt, this.#readAt.get(key) ?? startedAt));
      }
      const alive = machine?.guests.some((guest) => guest.since < startedAt);
      if (alive && (inspection.state === "stopped" || inspection.state === "gone")) {
        this.#universe.violate(
          "R2",
          `VM ${vm.name} runs, but is ${inspection.state}. ${inspection.evidence.join(" ")}`,
        );
      }
      this.#universe.count(`verdict: ${inspection.state}`);
      return inspection;
    };
    const detach = provider.detach.bind(provider);
    provider.detach = (vm, disks, grounds) => {
      const key = `${process.name} ${infra.machineOf(vm.id)?.uuid}`;
      this.#calledAt.set(key, grounds.proof.state === "running" ? -Infinity : this.#now);
      return detach(vm, disks, grounds);
    };
    return provider;
  }

  /** A disk came to a VM through a request that nobody could see any more. */
  landedLate(machine: Machine | undefined, handle: string) {
    this.#lateAt.set(`${machine?.uuid} ${handle}`, this.#now);
  }

  mounted(guest: Guest, volume: Volume) {
    const universe = this.#universe;
    universe.note(`${guest.machine.name} mounts ${volume.name}`);
    const other = universe.guests().find((each) => each !== guest && each.mounts.has(volume.handle));
    if (other?.machine === guest.machine) volume.abused = true;
    this.#require(!other || volume.abused, "R3", `${volume.name} is mounted on ${other?.machine.name} as well`);
    if (this.nodes.values().some((node) => node.asked.has(`evicted ${volume.name}`))) {
      universe.count("outcome: an evicted pod ran again");
    }
  }

  pulledByBridge(guest: Guest, handle: string) {
    this.#require(!guest.mounts.has(handle), "R3", `${handle} was pulled from under a mount on ${guest.machine.name}`);
  }

  /** Kubernetes removes a pod or an attachment with no word from the kubelet. */
  forcedByKubernetes(volume: Volume, name: string) {
    const universe = this.#universe;
    if (!universe.guests().some((guest) => guest.machine.node === name && guest.mounts.has(volume.handle))) return;
    volume.abused = true;
    const node = universe.api.nodes.get(name);
    const underOurs = node && this.ownTaints(node).some((taint) => taint.key === OUT_OF_SERVICE);
    if (underOurs) universe.reach("window: Kubernetes forced a mounted volume under our taint", volume.name);
  }

  #writer(by: Process, what: string, node: string | undefined, forcing: boolean) {
    const { api, attacher, policy } = this.#universe;
    // A driver that retries for ever keeps changing the world, and a record may say so each time.
    const echo = node === undefined && this.#now - attacher.lastCallAt < ECHO_MS;
    if (!echo) this.lastWriteAt = this.#now;
    this.#universe.note(`${by.name} writes: ${what}`);
    const lease = api.leaderLeases.get(LEASE.name);
    this.#require(lease?.spec.holderIdentity === by.name, "R8", `${by.name} does not hold the Lease: ${what}`);
    if (node === undefined) return;
    this.#require(policy.mode === "recover", "R8", `in observe mode: ${what}`);
    const until = Date.parse(lease?.metadata.annotations?.["nodebridge.io/paused-until"]) - EPOCH_MS;
    const paused = this.#now - this.pausedSince > WINDOW_MS && this.#now < until - 2000;
    this.#require(!forcing || !paused || this.nodes.get(node)?.asked.has("recover"), "pause", `while paused: ${what}`);
  }

  #requireFresh(by: Process, what: string, machine?: Machine) {
    const ageMs = this.#now - (this.#readAt.get(machine ? `${by.name} ${machine.uuid}` : by.name) ?? -Infinity);
    this.#require(ageMs <= WINDOW_MS, "R6", `the provider was last read ${ageMs} ms before: ${what}`);
  }

  #requireDeath(by: Process, name: string, what: string) {
    this.#require(this.#wasDead(name), "R1", `${name} is not dead: ${what}`);
    this.#requireFresh(by, what);
  }

  clusterWrite({ by, plural, before, after, preconditions }: Write) {
    const { name } = (before ?? after).metadata;
    this.#require(!by.name.startsWith("dry"), "R8", `a dry run wrote ${plural}/${name}`);
    if (plural === "leases") return;
    const guarded = !before || (preconditions.uid && (preconditions.resourceVersion || plural === "pods"));
    this.#require(guarded, "R6", `a write to ${plural}/${name} lacks a precondition`);
    if (plural === "nodes") this.#nodeWrite(by, name, before, after);
    else if (plural === "volumeattachments") this.#attachmentWrite(by, before, after);
    else if (plural === "pods") {
      const { nodeName } = before.spec;
      this.#writer(by, `force-delete pod ${name} of ${nodeName}`, nodeName, true);
      if (this.#leftNoTrace(nodeName)) this.#universe.reach("window: a new VM's Node came and went unrecorded", name);
      else this.#requireDeath(by, nodeName, `pod ${name} is force-deleted`);
      this.nodes.get(nodeName)!.asked.add(`evicted ${name}`);
    } else if (plural !== "nodevms") this.#universe.violate("R5", `${plural}/${name} was written`);
    // Any replica may file a request.
    else if (!after?.spec.request || after.spec.request.id === before?.spec.request?.id) {
      this.#writer(by, `${after ? "store" : "delete"} the record of ${name}`, undefined, false);
      if (after?.status.vm) this.#recorded.add(this.#universe.infra.machineOf(after.status.vm.id));
      // After a crash nobody can tell whether the power-off that a record announces was sent.
      if (after?.status.fence) this.nodes.get(name)?.asked.add("fenced");
    }
  }

  #nodeWrite(by: Process, name: string, before, after) {
    const { policy } = this.#universe;
    const [was, now] = [before, after ?? before].map((node): string[] => (node.spec.taints ?? []).map(textOf));
    const [added, removed] = [now.filter((each) => !was.includes(each)), was.filter((each) => !now.includes(each))];
    const cleared = before.status.volumesInUse !== after?.status.volumesInUse;
    const taints = [...added.map((each) => `+${each}`), ...removed.map((each) => `-${each}`)].join(" ");
    const what = after ? `Node ${name} ${taints || "status"}` : `delete Node ${name}`;
    const forcing = !after || cleared || added.some((each) => !each.startsWith(SHIELD) && !each.startsWith(RETURNING));
    this.#writer(by, what, name, forcing);
    if (forcing) this.#requireDeath(by, name, what);
    this.#require(after || policy.deleteNodeAfter < Infinity, "R5", `nobody asked to ${what}`);
    const node = this.nodes.get(name)!;
    const { ours } = node;
    if (after && !hasTaint(after, OUT_OF_SERVICE)) {
      if (hasTaint(before, OUT_OF_SERVICE)) node.liftedAt = this.#now;
      const early =
        this.#now - (node.liftedAt ?? -Infinity) < UNSTAGE_MS && removed.some((each) => !each.startsWith(SHIELD));
      this.#require(!early || hasTaint(after, RETURNING), "R3", `old mounts may not be cleaned up yet: ${what}`);
    }
    for (const taint of removed) this.#require(ours.delete(taint), "R7", `${taint} on ${name} was not ours to lift`);
    for (const taint of added) ours.add(taint);
  }

  #attachmentWrite(by: Process, before, after) {
    const universe = this.#universe;
    const { infra, attacher } = universe;
    const { nodeName, source } = before.spec;
    const volume = universe.volumeNamed(source.persistentVolumeName);
    const what = `${after ? "remove the finalizer of" : "delete"} the attachment of ${volume.name} to ${nodeName}`;
    this.#writer(by, what, nodeName, true);
    this.#requireFresh(by, what);
    this.#require(!volume.foreign, "R4", `another driver's: ${what}`);
    const work = attacher.work.get(before.metadata.uid);
    const machines = [work?.machine, this.nodes.get(nodeName)?.machine].filter((each) => each !== undefined);
    const uses = ({ mounts, disks }: Guest) => mounts.has(volume.handle) && disks.has(volume.handle);
    const user = machines.find((machine) => machine.guests.some(uses));
    this.#require(!user, "R3", `${user?.name} has it mounted: ${what}`);
    if (!after) return;

    const removed = before.metadata.finalizers.filter((each) => !after.metadata.finalizers.includes(each));
    this.#require(removed.join() === finalizerOf(volume.driver), "R4", `not the attacher's finalizer alone: ${what}`);
    if (work?.call === "attach") {
      const unseen = before.status.attached && !before.status.attachError;
      if (unseen) universe.reach("window: a volume was being published again as we released it", volume.name);
      else universe.violate("R4", `an attach is under way: ${what}`);
    }
    for (const machine of machines) {
      if (!infra.holds(machine, volume.handle)) continue;
      const late = this.#now - (this.#lateAt.get(`${machine.uuid} ${volume.handle}`) ?? -Infinity) <= WINDOW_MS;
      if (late) universe.reach("window: a disk landed between our read and our release", volume.name);
      else universe.violate("R4", `VM ${machine.name} holds the disk: ${what}`);
    }
  }

  infraWrite(by: Process, machine: Machine, kind: string, handles: readonly string[] = []) {
    const { policy, volumes } = this.#universe;
    const what = `${kind} ${handles.join()} on VM ${machine.name}`;
    this.#require(!machine.outsider, "R5", `another tenant's: ${what}`);
    const name = machine.node ?? this.#universe.misled!;
    const node = this.nodes.get(name)!;
    this.#writer(by, what, name, true);
    this.#requireFresh(by, what, machine);
    const ofTheCluster = (handle: string) => volumes.some((each) => each.handle === handle && !each.planted);
    this.#require(handles.every(ofTheCluster), "R5", `no volume of this cluster: ${what}`);

    if (kind === "resumeStart") this.#universe.reach("event: we asked again for a start that we had interrupted");
    else if (kind === "powerOn") this.#require(node.asked.has("fenced"), "R5", `we never set out to stop it: ${what}`);
    else if (kind === "powerOff") {
      this.#require(policy.powerOffAfter < Infinity || node.asked.has("powerOff"), "R1", `nobody asked: ${what}`);
      this.#require(this.#wasSilent(node), "R1", `the kubelet is not silent: ${what}`);
      const wasNotReady = this.#now - (node.notReadyAt ?? -Infinity) <= WINDOW_MS;
      this.#require(wasNotReady || !this.#universe.api.nodes.get(name), "R1", `the Node is Ready: ${what}`);
    } else if (this.#calledAt.get(`${by.name} ${machine.uuid}`) === -Infinity) {
      this.#require(policy.detachOrphans || node.asked.has("detachOrphans"), "R3", `nobody asked: ${what}`);
      const healthy = this.#now - node.beatAt <= HEARTBEAT_MS + policy.heartbeatGrace + WINDOW_MS + 35_000;
      this.#require(healthy, "R3", `no healthy kubelet vouches for it: ${what}`);
      this.#universe.reach("event: an orphan was detached from a running VM");
    } else {
      const calledAt = this.#calledAt.get(`${by.name} ${machine.uuid}`)!;
      const started = machine.guests.some((guest) => guest.since < calledAt);
      this.#require(!started, this.#wasDown(machine) ? "R6" : "R3", `it ran before the last read: ${what}`);
      if (machine.guests.length > 0) this.#universe.reach("window: a VM started between our read and our detach");
    }
  }
}
