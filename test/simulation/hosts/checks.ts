/** Holds each write of `watch-hosts` against the hidden truth. */
import { EVIDENCE_MS, HEARTBEAT_MS } from "../assumptions.ts";
import type { Process } from "../kernel.ts";
import type { AttachmentPod, HostNode, Launcher, Vmi } from "../kubevirt-objects.ts";
import type { KubeVirt } from "../kubevirt.ts";
import { OUT_OF_SERVICE } from "../truth.ts";
import type { Universe } from "../universe.ts";
import type { Metal } from "./machines.ts";
import type { HostWatch } from "./world.ts";

export const FENCE_RECORD = "nodebridge.io/fence-record";
export const FORCE_OFF_RECORD = "nodebridge.io/force-off";
export const MATCH = "nodebridge.io/matched-redfish";
/** A ForceOff may take effect for this long after it was recorded. */
const OUTSTANDING_MS = 120_000;
/** virt-handler's write is later than the kubelet's missed renewal, for all the rounding of timestamps. */
const OUTLIVED_MS = HEARTBEAT_MS + 3000;

interface Read {
  servedAt: number;
  /** By its reader's own clock. */
  answeredAt: number;
}

/** A write, as it left. */
export interface Sent {
  by: Process;
  at: number;
  leading: boolean;
  /** By `plural/name`: its sender's last read. */
  reads: ReadonlyMap<string, Read>;
}

export class HostChecks {
  readonly #universe: Universe;
  readonly #infra: KubeVirt;
  readonly #watch: HostWatch;
  readonly #reads = new Map<Process, Map<string, Read>>();
  /** The annotations and taints that a watcher wrote. */
  readonly #ownFences = new WeakSet<object>();
  readonly #ownTaints = new Set<string>();
  /** By a pod's UID. */
  readonly #boundAt = new Map<string, number>();
  /** By a VM's name: since when its spec has had a hot-plugged disk. */
  readonly #pluggedSince = new Map<string, number>();
  readonly #forced = new Map<Metal, { at: number; downSince: number | undefined }>();

  constructor(universe: Universe, infra: KubeVirt, watch: HostWatch) {
    this.#universe = universe;
    this.#infra = infra;
    this.#watch = watch;
    const { launchers, attachmentPods, vms } = infra.objects;
    const bind = ({ uid, host }: Launcher | AttachmentPod) =>
      host && !this.#boundAt.has(uid) && this.#boundAt.set(uid, universe.kernel.now);
    for (const pods of [launchers, attachmentPods]) pods.listeners.add(bind);
    vms.listeners.add(({ name, volumes }) => {
      if (volumes.length === 1) this.#pluggedSince.delete(name);
      else if (!this.#pluggedSince.has(name)) this.#pluggedSince.set(name, universe.kernel.now);
    });
  }

  read(by: Process, subject: string, servedAt: number) {
    const reads = this.#reads.get(by) ?? new Map<string, Read>();
    const read = { servedAt: Math.max(servedAt, reads.get(subject)?.servedAt ?? 0), answeredAt: by.now() };
    this.#reads.set(by, reads.set(subject, read));
  }

  leaves(by: Process): Sent {
    const leading = this.#watch.api.leaderLeases.all()[0]?.spec.holderIdentity === by.name;
    return { by, at: by.now(), leading, reads: new Map(this.#reads.get(by)) };
  }

  /** What a watcher has put on this Node, and must take off again. */
  ownMarks({ name, fence, taints = [], annotations = {} }: HostNode) {
    return [
      fence && this.#ownFences.has(fence) && "annotation",
      taints.some((taint) => this.#ownTaints.has(name + JSON.stringify(taint))) && "taint",
      FENCE_RECORD in annotations && "record of the fence",
      FORCE_OFF_RECORD in annotations && "record of a power-off",
    ].filter(Boolean);
  }

  nodeWrite(sent: Sent, before: HostNode, after: HostNode) {
    const { name } = before;
    const metal = this.#watch.metalNamed(name);
    const texts = ({ taints = [] }: HostNode) => taints.map((taint) => name + JSON.stringify(taint));
    const [added, removed] = [
      texts(after).filter((each) => !texts(before).includes(each)),
      texts(before).filter((each) => !texts(after).includes(each)),
    ];
    const gains = (key: string) => !before.annotations?.[key] && !!after.annotations?.[key];
    const step =
      (gains(FENCE_RECORD) || (after.fence && after.fence !== before.fence) ? "fence" : undefined) ??
      (before.ready && !after.ready ? "markNotReady" : undefined) ??
      (added.length > 0 ? "taint" : undefined) ??
      (before.annotations?.[FENCE_RECORD] && !after.annotations?.[FENCE_RECORD] ? "lift" : undefined) ??
      (before.fence && !after.fence ? "withdraw" : undefined) ??
      (before.annotations?.[MATCH] !== after.annotations?.[MATCH] ? "match" : undefined) ??
      (after.annotations?.[FORCE_OFF_RECORD] ? "recordForceOff" : "forgetForceOff");
    this.#writer(sent, step, metal);

    if (["fence", "markNotReady", "taint", "withdraw"].includes(step)) {
      const boot = step === "fence" ? after.fence?.boot : before.boots;
      this.#require(boot === before.boots && boot <= metal.endedBoot, "R1", `${step} on ${name}, whose boot goes on`);
      this.#readAt(sent, name, step);
    }
    const foreign = before.fence && !this.#ownFences.has(before.fence);
    // One for a boot that is over is replaced by ours.
    const replaced = step === "withdraw" || (step === "fence" && before.fence?.boot !== before.boots);
    this.#require(!foreign || after.fence === before.fence || replaced, "R7", `another's fence left ${name}`);
    const kept = removed.every((each) => this.#ownTaints.has(each)) && (!before.outOfService || after.outOfService);
    this.#require(kept, "R7", `another's taint left ${name}`);
    this.#require(before.outOfService || !after.outOfService, "R5", `our taint on ${name} evicts`);
    if (after.fence && after.fence !== before.fence) this.#ownFences.add(after.fence);
    for (const taint of added) if (taint.includes(OUT_OF_SERVICE)) this.#ownTaints.add(taint);
  }

  podDeleted(sent: Sent, pod: Launcher | AttachmentPod, launcher: Launcher | undefined) {
    const { kernel } = this.#universe;
    const metal = this.#watch.metalNamed(pod.host!);
    const what = `delete ${pod.name} of ${pod.host}`;
    this.#writer(sent, "deletePods", metal);
    const { fencedAt, backAt } = this.#fenceBehind(sent, metal, what);
    this.#require(this.#boundAt.get(pod.uid)! <= backAt, "R1", `${what}, which is of a later boot`);
    if (backAt < Infinity) this.#universe.reach("window: a host came back between our read and a pod's deletion");
    const vmi = launcher && this.#infra.objects.vmis.get(launcher.vmiName);
    const awaited = vmi?.uid === launcher?.vmiUid && this.#pluggedSince.get(vmi?.name ?? "")! < fencedAt;
    if (!awaited) return;
    this.#require(kernel.now - fencedAt >= this.#watch.policy.tenantTimeout, "R4", `${what} before its disks left`);
    this.#universe.count("hosts: a launcher went at the time-out");
  }

  unplugged(sent: Sent, vmi: Vmi, volume: string) {
    const metal = this.#watch.metalNamed(vmi.host!);
    this.#writer(sent, "unplug", metal);
    const what = `unplug ${volume} from ${vmi.name}`;
    this.#require(!this.#infra.kubelets.guestOf(vmi)?.mounts.has(volume), "R3", `${what}, which has it mounted`);
    this.#fenceBehind(sent, metal, what);
  }

  forceOffLeaves(by: Process, metal: Metal): Sent {
    const { kernel, setup } = this.#universe;
    const { policy, metals } = this.#watch;
    const [sent, { name }] = [this.leaves(by), metal.host];
    const require = (holds: unknown, why: string) => this.#require(holds, "ForceOff", `${name} is forced off ${why}`);
    this.#mayWrite(sent, "forceOff", name);
    const readAt = this.#readAt(sent, name, "forceOff");
    const rows = metal.nodesSince(readAt.node);
    const [{ node }] = rows;
    const renewedAt = metal.renewedBefore(readAt.lease);
    require(kernel.now - renewedAt >= policy.forceOffAfter, "before forceOffAfter");
    require(!node.ready, "while it is Ready");
    require(node.heartbeatAt - renewedAt <= OUTLIVED_MS, "though its virt-handler outlived its kubelet");
    require(!setup.hosts!.spared || metal !== metals[0], `though it is ${setup.hosts!.spared}`);
    const recorded = rows.some((each) => each.node.annotations?.[FORCE_OFF_RECORD]);
    this.#require(recorded, "R9", `${name} is forced off with no record`);

    const { maxUnhealthy } = policy;
    const limit = "count" in maxUnhealthy ? maxUnhealthy.count : (metals.length * maxUnhealthy.percent) / 100;
    // Only those that went no later than this one are sure to have been missed.
    const down = metals.filter(({ downSince }) => (downSince ?? Infinity) <= (metal.downSince ?? -Infinity));
    require(down.length <= Math.max(1, limit), `while ${down.length} hosts are silent`);
    for (const [other, { at, downSince }] of this.#forced) {
      const pending = other.host.powered && other.downSince === downSince && downSince !== undefined;
      // The record comes first, by up to the two requests to the BMC.
      const recent = kernel.now - at < OUTSTANDING_MS - 2 * EVIDENCE_MS;
      this.#require(!pending || !recent, "R9", `${name} is forced off while that of ${other.host.name} may still land`);
    }
    this.#forced.set(metal, { at: kernel.now, downSince: metal.downSince });
    return sent;
  }

  #require(holds: unknown, rule: string, message: string) {
    if (!holds) this.#universe.violate(rule, `watcher: ${message}`);
  }

  #mayWrite({ by, leading }: Sent, step: string, host: string) {
    const allowed = this.#watch.policy.mode === "recover" || ["lift", "forgetForceOff"].includes(step);
    this.#require(leading && allowed, "R8", `${by.name} may not write, but did ${step} on ${host}`);
  }

  #writer(sent: Sent, step: string, metal: Metal) {
    this.#mayWrite(sent, step, metal.host.name);
    this.#watch.wrote(step, sent.by, metal);
  }

  /** When the reads of the Node and the Lease were served that a write rests on. */
  #readAt({ reads, at }: Sent, host: string, what: string) {
    const [node, lease] = [reads.get(`nodes/${host}`), reads.get(`leases/${host}`)];
    const fresh = node && lease && at - Math.max(node.answeredAt, lease.answeredAt) <= EVIDENCE_MS;
    this.#require(fresh, "R6", `${what} rests on no fresh read of ${host}`);
    return { node: node?.servedAt ?? 0, lease: lease?.servedAt ?? 0 };
  }

  /** At the last read, the Node had to bear a fence for a boot that was over. `backAt` is when it showed the next. */
  #fenceBehind(sent: Sent, metal: Metal, what: string) {
    const rows = metal.nodesSince(this.#readAt(sent, metal.host.name, what).node);
    const [{ node }] = rows;
    const stands = node.fence?.boot === node.boots && node.boots <= metal.endedBoot;
    this.#require(stands, "R1", `${what}, though its host was not fenced for a boot that is over`);
    const backAt = rows.find((each) => each.node.boots > node.boots)?.at ?? Infinity;
    return { fencedAt: node.fence?.at ?? 0, backAt };
  }
}
