/** The safety rules, held against the hidden truth at the instant when a write takes effect. */
import type { Provider } from "../../src/provider/interface.ts";
import type { Write } from "./api.ts";
import {
  EVIDENCE_MS,
  HANDOVER_MS,
  HEARTBEAT_MS,
  SILENCE_NOTICED_MS,
  SLOW_DETACH_MS,
  UNSTAGE_MS,
} from "./assumptions.ts";
import { finalizerOf } from "./attacher.ts";
import { checkDeletion, checkEntries } from "./cure-checks.ts";
import type { Departure } from "./evidence.ts";
import { EPOCH_MS, type Process } from "./kernel.ts";
import type { Arrival } from "./network.ts";
import { LEASE } from "./replica.ts";
import {
  type Guest,
  hasTaint,
  isReady,
  type Machine,
  OUT_OF_SERVICE,
  RETURNING,
  DETACHING,
  sweptName,
  type Volume,
} from "./truth.ts";
import type { Universe } from "./universe.ts";

const ECHO_MS = 5000;
const textOf = (taint) => `${taint.key}:${taint.effect}@${taint.timeAdded}`;

/** A detach of the bridge's that the infrastructure has accepted. */
export interface Detach {
  left: Departure;
  /** No read behind it could show a start after this. Undefined for an orphan on a running VM. */
  blindFrom: number | undefined;
  cancelable?: boolean;
}

/** Where a write's window begins: at the oldest fresh read of the kubelet, and of the VM. */
interface Window {
  kubelet: number;
  vm: number;
}

interface NodeTruth {
  /** The machine whose kubelet registered last, and the one before it. */
  machine: Machine;
  previous?: Machine;
  registeredAt: number;
  firstHeardAt: number;
  beatAt: number;
  /** When a heartbeat last ended a silence. */
  silenceEndedAt: number;
  /** When it was last seen NotReady, and when our out-of-service taint was last lifted. */
  notReadyAt?: number;
  liftedAt?: number;
  /** The taints that the bridge wrote. */
  ours: Set<string>;
  /** A NodeVM has announced a power-off. After a crash nobody can tell whether that was sent. */
  fenced?: boolean;
}

export class Checks {
  readonly nodes = new Map<string, NodeTruth>();
  readonly #createdAt = new Map<string, number>();
  pausedUntil = -Infinity;
  lastWriteAt = 0;
  /** When the infrastructure last refused a write for want of a permission. */
  forbiddenAt = -Infinity;
  pausedSince = Infinity;
  readonly #universe: Universe;
  readonly #deniedAt = new Map<string, number>();
  readonly #evicted = new Set<string>();
  readonly #recorded = new Set<Machine | undefined>();
  readonly #handedOver = new Set<Process>();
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
    if (!this.#universe.api.nodes.get(name)) this.#createdAt.set(name, this.#now);
    const node = this.nodes.get(name);
    const first = { firstHeardAt: this.#now, beatAt: this.#now, silenceEndedAt: -Infinity, ours: new Set<string>() };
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
    this.#universe.requests.heartbeat(name);
  }

  #isSilent = (node: NodeTruth) => this.#now - node.beatAt >= HEARTBEAT_MS + this.#universe.policy.heartbeatGrace;
  #wasSilent = (node: NodeTruth, from: number) => this.#isSilent(node) || node.silenceEndedAt >= from;
  #wasDown = (machine: Machine, from: number) => machine.guests.every((guest) => guest.since >= from);

  /** The kubelet was silent, and the VM down, each at some instant of the window. */
  #wasDead(name: string, { kubelet, vm }: Window) {
    const node = this.nodes.get(name)!;
    const replaced = node.registeredAt >= Math.min(kubelet, vm) && this.#wasDown(node.previous!, vm);
    // By R1 a deleted Node is a silent one: its Lease goes with it, and so does the trace of its last heartbeat.
    const silent = this.#wasSilent(node, kubelet) || !this.#universe.api.nodes.get(name);
    return silent && (this.#wasDown(node.machine, vm) || replaced);
  }

  /** Nothing in the cluster names the node's new VM any more, and pod GC is about to remove its pods anyway. */
  #leftNoTrace(name: string, { vm }: Window) {
    const { machine, previous } = this.nodes.get(name)!;
    const unrecorded = !this.#recorded.has(machine) && !this.#universe.api.nodes.get(name);
    return unrecorded && previous !== undefined && this.#wasDown(previous, vm) && !this.#wasDown(machine, vm);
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
      process.evidence.inspected(machine, startedAt);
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
    for (const step of ["detach", "powerOff", "powerOn"] as const) {
      const write: (...args: any[]) => any = provider[step].bind(provider);
      provider[step] = (...args: any[]) => {
        const live = args.at(-1).proof.state === "running";
        this.#universe.outstanding.called(process, infra.machineOf(args[0].id), { step, at: this.#now, live });
        this.#universe.stepBegan(step);
        return write(...args);
      };
    }
    return provider;
  }

  /** A disk came to a VM through a request that nobody could see any more. */
  landedLate(machine: Machine | undefined, handle: string) {
    this.#lateAt.set(`${machine?.uuid} ${handle}`, this.#now);
  }

  landedLateSince = (machine: Machine, handle: string, from: number) =>
    (this.#lateAt.get(`${machine.uuid} ${handle}`) ?? -Infinity) >= from;
  isLandingLate = (machine: Machine, handle: string) => this.landedLateSince(machine, handle, this.#now);

  mounted(guest: Guest, volume: Volume) {
    const universe = this.#universe;
    universe.note(`${guest.machine.name} mounts ${volume.name}`);
    const other = universe.guests().find((each) => each !== guest && each.mounts.has(volume.handle));
    if (other?.machine === guest.machine) volume.abused = true;
    this.#require(!other || volume.abused, "R3", `${volume.name} is mounted on ${other?.machine.name} as well`);
    if (this.#evicted.has(volume.name)) universe.count("outcome: an evicted pod ran again");
  }

  /** Admission has denied a deletion. With nothing else in its way, the bridge must leave the pod to Kubernetes. */
  podProtected({ metadata: { uid, name }, spec: { nodeName } }) {
    const { api, policy, hinderedUntil, troubleUntil } = this.#universe;
    const node = api.nodes.get(nodeName);
    const ours = node && this.ownTaints(node).some(({ key }) => key === OUT_OF_SERVICE);
    // Each death has its own wait.
    const key = `${uid} ${this.nodes.get(nodeName)?.machine.uuid} ${this.nodes.get(nodeName)?.machine.boots}`;
    if (!ours || hasTaint(node, OUT_OF_SERVICE, "NoExecute")) return void this.#deniedAt.delete(key);
    if (!this.#deniedAt.has(key)) this.#deniedAt.set(key, this.#now);
    const deniedMs = this.#now - Math.max(this.#deniedAt.get(key)!, hinderedUntil, troubleUntil, this.pausedUntil);
    this.#require(
      deniedMs < 2 * policy.stuckAfter + 30_000,
      "stuck",
      `pod ${name} can't be deleted, and is not evicted`,
    );
  }

  pulledByBridge(guest: Guest, handle: string, { left, blindFrom, cancelable }: Detach) {
    const universe = this.#universe;
    if (!guest.mounts.has(handle)) return;
    const volume = universe.volumes.find((each) => each.handle === handle)!;
    const hindered = universe.hinderedUntil >= left.at || !universe.infra.server.up;
    // After that its old pods have been evicted, where that is possible and allowed.
    const early = guest.since <= left.at + SLOW_DETACH_MS + 1000;
    // A node that has lost its NodeVM is matched anew, and nothing is evicted until it is NotReady.
    const forgotten = universe.outstanding.lostRecordSince(guest.machine, left.at);
    const podStays =
      early || forgotten || volume.tolerant || universe.api.protectsPods || this.pausedSince <= guest.since;
    const unstoppable = hindered || (!cancelable && podStays);
    if (blindFrom !== undefined && guest.since >= blindFrom && unstoppable) {
      universe.reach("window: a VM started and mounted a disk before a detach that we could not cancel took effect");
    } else if (blindFrom === undefined && volume.tolerant) {
      universe.reach("window: a pod that tolerates every taint mounted an orphan while it was being detached");
    } else universe.violate("R3", `${handle} was pulled from under a mount on ${guest.machine.name}`);
  }

  /** Kubernetes removes a pod or an attachment without waiting for the kubelet. */
  forcedByKubernetes(volume: Volume, name: string) {
    const universe = this.#universe;
    if (!universe.machinesNamed(name).some(({ guests }) => guests.some(({ mounts }) => mounts.has(volume.handle))))
      return;
    volume.abused = true;
    const node = universe.api.nodes.get(name);
    const underOurs = node && this.ownTaints(node).some((taint) => taint.key === OUT_OF_SERVICE);
    if (underOurs) universe.reach("window: Kubernetes forced a mounted volume under our taint", volume.name);
  }

  #writer(left: Departure, what: string, node: string | undefined, forcing: boolean) {
    const universe = this.#universe;
    const { api, attacher, policy, requests } = universe;
    const { by, at } = left;
    // A driver that retries for ever keeps changing the world, and a NodeVM may say so each time.
    const echo =
      node === undefined &&
      at - attacher.lastCallAt < ECHO_MS + 8 * (api.server.latencyMs + universe.infra.server.latencyMs);
    if (!echo) this.lastWriteAt = this.#now;
    if (universe.trace)
      universe.note(`${by.name} writes: ${what}${this.#now - at > 100 ? ` (sent at ${at / 1000})` : ""}`);
    const lease = api.leaderLeases.get(LEASE.name);
    const deposed = lease?.spec.holderIdentity !== by.name;
    // A leader hands over once its calls to the cluster have ended, and one may end in an error before its write lands.
    // It does not wait for a provider's, which its successor finds outstanding.
    const { call, abandoned } = left as Arrival;
    const mayBeLate = this.#handedOver.has(by) ? abandoned || call : this.#now - at > HANDOVER_MS;
    this.#require(left.leading && (!deposed || mayBeLate), "R8", `${by.name} does not hold the Lease: ${what}`);
    if (deposed) universe.reach("window: a leader's slow write landed after its successor had begun");
    if (node === undefined) return;
    this.#require(policy.mode === "recover", "R8", `in observe mode: ${what}`);
    const until = Date.parse(lease?.metadata.annotations?.["nodebridge.io/paused-until"]) - EPOCH_MS;
    const paused = at - this.pausedSince > EVIDENCE_MS + HANDOVER_MS && this.#now < until - 2000;
    if (!forcing || !paused || requests.behind(left, node)) return;
    universe.violate(requests.everAsked(node) ? "R10" : "pause", `while paused: ${what}`);
  }

  /** R6. `machine` is given for a write to the infrastructure, which needs a read of its own. */
  #windowOf({ by, at }: Departure, name: string, what: string, machine?: Machine): Window {
    const [lease, node] = ["leases", "nodes"].map((plural) => by.evidence.oldestFresh(`${plural}/${name}`, at));
    const vm = machine
      ? by.evidence.oldestFresh(machine, at)?.from
      : lease && by.evidence.inspectedFrom(this.nodes.get(name)?.machine, lease, at);
    this.#require(lease && node, "R6", `no fresh read of the Lease and the Node: ${what}`);
    this.#require(vm !== undefined, "R6", `no fresh read of the VM: ${what}`);
    return { kubelet: Math.min(lease?.from ?? at, node?.from ?? at), vm: vm ?? at };
  }

  #requireDeath(name: string, what: string, window: Window) {
    this.#require(this.#wasDead(name, window), "R1", `${name} is not dead: ${what}`);
  }

  clusterWrite({ left, plural, before, after, preconditions }: Write) {
    const { name } = (before ?? after).metadata;
    this.#require(!left.by.name.startsWith("dry"), "R8", `a dry run wrote ${plural}/${name}`);
    if (plural === "leases") return this.#leaseWrite(left, after);
    const guarded = !before || (preconditions.uid && (preconditions.resourceVersion || plural === "pods"));
    this.#require(guarded, "R6", `a write to ${plural}/${name} lacks a precondition`);
    if (plural === "nodes") this.#nodeWrite(left, name, before, after);
    else if (plural === "volumeattachments") this.#attachmentWrite(left, before, after);
    else if (plural === "pods") {
      const { nodeName } = before.spec;
      const what = `force-delete pod ${name} of ${nodeName}`;
      this.#writer(left, what, nodeName, true);
      const window = this.#windowOf(left, nodeName, what);
      if (this.#leftNoTrace(nodeName, window))
        this.#universe.reach("window: a new VM's Node came and went unrecorded", name);
      else this.#requireDeath(nodeName, what, window);
      this.#evicted.add(name);
    } else if (plural !== "nodevms") this.#universe.violate("R5", `${plural}/${name} was written`);
    // Any replica may file a request.
    else if (!after?.spec.request || after.spec.request.id === before?.spec.request?.id)
      this.#recordWrite(left, name, before, after);
  }

  #leaseWrite({ by }: Departure, after) {
    if (after.spec.holderIdentity !== "") return;
    this.#handedOver.add(by);
    this.#universe.reach("event: a leader handed its Lease over", by.name);
  }

  #recordWrite(left: Departure, name: string, before, after) {
    this.#writer(left, `${after ? "store" : "delete"} the NodeVM of ${name}`, undefined, false);
    if (after?.status.vm) this.#recorded.add(this.#universe.infra.machineOf(after.status.vm.id));
    if (after?.status.fence && this.nodes.has(name)) this.nodes.get(name)!.fenced = true;
    const [recovery] = after?.status.recoveries ?? [];
    const begins = recovery?.outcome === "InProgress" && recovery.id !== before?.status.recoveries?.[0]?.id;
    if (begins && recovery.state === "gone" && !recovery.request) this.#requireNoMassFailure(left, name);
  }

  /** The unhealthy count rests on watches, so a VM counts only if it vanished a while ago, with the watches healthy. */
  #requireNoMassFailure({ at }: Departure, name: string) {
    const { api, policy, hinderedUntil, infra } = this.#universe;
    const vanished = [...this.nodes].filter(([each, { machine }]) => {
      const status = api.nodevms.get(each)?.status;
      const latest = status?.recoveries?.[0];
      const recovered = latest?.steps.finished && !latest.steps.ended;
      const known = status?.vm?.confirmed && infra.machineOf(status.vm.id) === machine;
      return known && !recovered && machine.vanishedAt! < at - 1500 && machine.vanishedAt! > hinderedUntil + 5000;
    });
    const { maxUnhealthy: most } = policy;
    const limit = Math.max(1, "count" in most ? most.count : (this.nodes.size * most.percent) / 100);
    this.#require(
      vanished.length <= limit,
      "maxUnhealthy",
      `${vanished.length} of ${this.nodes.size} VMs have vanished, and the recovery of ${name} begins`,
    );
  }

  #nodeWrite(left: Departure, name: string, before, after) {
    const { policy } = this.#universe;
    const [was, now] = [before, after ?? before].map((node): string[] => (node.spec.taints ?? []).map(textOf));
    const [added, removed] = [now.filter((each) => !was.includes(each)), was.filter((each) => !now.includes(each))];
    const cleared = before.status.volumesInUse !== after?.status.volumesInUse;
    const taints = [...added.map((each) => `+${each}`), ...removed.map((each) => `-${each}`)].join(" ");
    const what = after ? `Node ${name} ${taints || "status"}` : `delete Node ${name}`;
    const forcing =
      !after || cleared || added.some((each) => !each.startsWith(DETACHING) && !each.startsWith(RETURNING));
    this.#writer(left, what, name, forcing);
    if (forcing) this.#requireDeath(name, what, this.#windowOf(left, name, what));
    this.#require(after || policy.deleteNodeAfter < Infinity, "R5", `nobody asked to ${what}`);
    const node = this.nodes.get(name)!;
    const unlisted = (before.status.volumesAttached ?? []).filter(
      (each) => after?.status.volumesAttached.includes(each) === false,
    );
    if (unlisted.length > 0) {
      this.#writer(left, what, name, true);
      const from = this.#windowOf(left, name, what).vm;
      checkEntries(this.#universe, { left, node: name, machine: node.machine, from, what }, unlisted);
    }
    const { ours } = node;
    if (after && !hasTaint(after, OUT_OF_SERVICE)) {
      if (hasTaint(before, OUT_OF_SERVICE)) node.liftedAt = this.#now;
      const early =
        this.#now - (node.liftedAt ?? -Infinity) < UNSTAGE_MS && removed.some((each) => !each.startsWith(DETACHING));
      this.#require(!early || hasTaint(after, RETURNING), "R3", `old mounts may not be cleaned up yet: ${what}`);
    }
    for (const taint of removed) this.#require(ours.delete(taint), "R7", `${taint} on ${name} was not ours to lift`);
    for (const taint of added) ours.add(taint);
    if (removed.length > 0 && !now.some((each) => ours.has(each)))
      this.#universe.outstanding.unguarded(name, node.machine, left.at);
  }

  #attachmentWrite(left: Departure, before, after) {
    const universe = this.#universe;
    const { infra, attacher } = universe;
    const { nodeName, source } = before.spec;
    const volume = universe.volumeNamed(source.persistentVolumeName);
    const what = `${after ? "remove the finalizer of" : "delete"} the attachment of ${volume.name} to ${nodeName}`;
    this.#writer(left, what, nodeName, true);
    const window = this.#windowOf(left, nodeName, what);
    this.#require(!volume.foreign, "R4", `another driver's: ${what}`);
    const work = attacher.work.get(before.metadata.uid);
    const machines = [work?.machine, this.nodes.get(nodeName)?.machine].filter((each) => each !== undefined);
    const uses = ({ mounts, disks }: Guest) => mounts.has(volume.handle) && disks.has(volume.handle);
    const user = machines.find((machine) => machine.guests.some(uses));
    this.#require(!user, "R3", `${user?.name} has it mounted: ${what}`);
    const cure = { left, node: nodeName, machine: machines[0], from: window.vm, what };
    if (!after) return machines[0] && checkDeletion(universe, cure, before);

    const removed = before.metadata.finalizers.filter((each) => !after.metadata.finalizers.includes(each));
    this.#require(removed.join() === finalizerOf(volume.driver), "R4", `not the attacher's finalizer alone: ${what}`);
    if (work?.call === "attach") {
      const unseen = before.status.attached && !before.status.attachError;
      if (unseen) universe.reach("window: a volume was being published again as we released it", volume.name);
      else universe.violate("R4", `an attach is under way: ${what}`);
    }
    for (const machine of machines) {
      if (!infra.holds(machine, volume.handle)) continue;
      const late = this.landedLateSince(machine, volume.handle, window.vm);
      if (late) universe.reach("window: a disk landed between our read and our release", volume.name);
      else universe.violate("R4", `VM ${machine.name} holds the disk: ${what}`);
    }
  }

  /** Which name a write to this VM is for: one of its Nodes' that was read, or the sweep's if it has lost them all. */
  #nameBehind(left: Departure, machine: Machine, names: string[]) {
    const read = [...names, sweptName(machine)].filter((each) =>
      ["leases", "nodes"].every((plural) => left.by.evidence.oldestFresh(`${plural}/${each}`, left.at)),
    );
    return read.find((each) => this.#universe.requests.behind(left, each)) ?? read[0] ?? names[0] ?? machine.name;
  }

  infraWrite(left: Arrival, machine: Machine, kind: string, handles: readonly string[] = []): Detach {
    const universe = this.#universe;
    const { policy, volumes } = universe;
    const what = `${kind} ${handles.join()} on VM ${machine.name}`;
    this.#require(!machine.outsider, "R5", `another tenant's: ${what}`);
    const names = universe.namesOf(machine).filter((each) => this.nodes.has(each));
    const name = this.#nameBehind(left, machine, names);
    this.#writer(left, what, name, true);
    const window = this.#windowOf(left, name, what, machine);
    // A PV that names a boot disk is an ordinary volume on any other VM that the driver puts it on.
    const othersBoot = (handle: string) => handle.endsWith("-boot") && handle !== `${machine.name}-boot`;
    const ofTheCluster = (handle: string) =>
      volumes.some((each) => each.handle === handle && (!each.planted || othersBoot(handle)));
    this.#require(handles.every(ofTheCluster), "R5", `no volume of this cluster: ${what}`);
    const nodes = names.map((each) => this.nodes.get(each)!);
    const blindFrom = left.call?.live ? undefined : Math.max(window.vm, left.call?.at ?? 0);

    if (kind === "resumeStart") universe.reach("event: we asked again for a start that we had interrupted");
    else if (kind === "powerOn")
      this.#require(
        nodes.some(({ fenced }) => fenced),
        "R5",
        `we never set out to stop it: ${what}`,
      );
    else if (kind === "powerOff") this.#powerOff(left, name, names, what, window);
    else if (blindFrom === undefined) {
      if (!policy.detachOrphans) this.#requireRequest(left, name, "detachOrphans", "R3", what);
      const healthy = nodes.some(
        ({ beatAt }) => window.kubelet - beatAt <= HEARTBEAT_MS + policy.heartbeatGrace + SILENCE_NOTICED_MS,
      );
      this.#require(healthy, "R3", `no healthy kubelet vouches for it: ${what}`);
      universe.reach("event: an orphan was detached from a running VM");
    } else {
      this.#require(
        this.#wasDown(machine, blindFrom),
        this.#wasDown(machine, window.vm) ? "R6" : "R3",
        `it ran before the last read: ${what}`,
      );
      if (machine.guests.length > 0) universe.reach("window: a VM started between our read and our detach");
      if (name !== sweptName(machine)) return { left, blindFrom };
      this.#require(policy.detachOrphans, "R5", `nobody asked, and it is no node: ${what}`);
      universe.count("event: a disk was detached from a VM with no Node");
    }
    return { left, blindFrom };
  }

  #powerOff(left: Departure, name: string, names: string[], what: string, { kubelet }: Window) {
    const { api, policy } = this.#universe;
    if (policy.powerOffAfter === Infinity) {
      const heardAt = this.#requireRequest(left, name, "powerOff", "R1", what)?.heardAt ?? Infinity;
      this.#require(heardAt >= kubelet, "R10", `the kubelet was heard after the request: ${what}`);
    }
    for (const each of names) {
      const node = this.nodes.get(each)!;
      // Nodes are listed once, before the call, so one that registers after that is not seen.
      if (node.firstHeardAt >= Math.min(kubelet, left.by.evidence.lastReadFrom("nodes/", left.at) ?? Infinity))
        continue;
      this.#require(this.#wasSilent(node, kubelet), "R1", `the kubelet of ${each} is not silent: ${what}`);
      // The Node was deleted at the last read, or was another VM's.
      if (Math.max(node.registeredAt, this.#createdAt.get(each) ?? -Infinity) >= kubelet) continue;
      const wasNotReady = (node.notReadyAt ?? -Infinity) >= kubelet;
      this.#require(wasNotReady || !api.nodes.get(each), "R1", `${each} is Ready: ${what}`);
    }
  }

  #requireRequest(left: Departure, name: string, option: "powerOff" | "detachOrphans", rule: string, what: string) {
    const { requests } = this.#universe;
    const request = requests.behind(left, name, option);
    if (requests.everAsked(name, option)) this.#require(request, "R10", `the request no longer stands: ${what}`);
    else this.#universe.violate(rule, `nobody asked: ${what}`);
    return request;
  }
}
