/** The infra cluster's Nodes, and what Kubernetes does about them: readiness, scheduling, eviction and pod GC. */
import type { Objects } from "./kubevirt-objects.ts";
import type { KubeVirt } from "./kubevirt.ts";
import { type Host, OUT_OF_SERVICE } from "./truth.ts";
import type { Universe } from "./universe.ts";

export const isUp = (host: Host) => host.powered && host.linked;
/** Pod GC runs every 20 s, and was seen to take this long. */
const POD_GC_MS = 27_000;

export class KubeVirtHosts {
  readonly poke: () => void;
  /** By a VM's name: until when no host has room for another of its pods. */
  readonly fullUntil = new Map<string, number>();
  readonly #universe: Universe;
  readonly #infra: KubeVirt;
  readonly #objects: Objects;
  readonly #lostAt = new Map<Host, number>();
  readonly #wasOff = new Set<Host>();
  /** Hosts whose virt-handler outlives their kubelet. */
  readonly #chatty = new Set<Host>();

  constructor(universe: Universe, infra: KubeVirt) {
    this.#universe = universe;
    this.#infra = infra;
    this.#objects = infra.objects;
    this.poke = universe.kernel.loop(
      () => infra.delay(300),
      () => this.#reconcile(),
    );
    const state = { version: "", ready: true, readyChangedAt: 0, heartbeatAt: 0, schedulable: true, boots: 0 };
    for (const host of infra.hosts) {
      this.#objects.nodes.put({ name: host.name, uid: universe.newUid(), ...state });
      this.#beatLater(host, universe.dice.between(0, 60_000));
    }
    if (universe.setup.formerHost) {
      const left = { schedulable: false, heartbeatAt: -86_400_000 };
      this.#objects.nodes.put({ name: "former-host", uid: universe.newUid(), ...state, ...left });
    }
  }

  changed(host: Host) {
    const { kernel, dice } = this.#universe;
    const { nodes } = this.#objects;
    if (!host.powered) this.#wasOff.add(host);
    if (!host.powered || isUp(host)) this.#chatty.delete(host);
    if (isUp(host)) {
      this.#lostAt.delete(host);
      const { ready, boots, readyChangedAt, postedAt } = nodes.get(host.name)!;
      nodes.change(host.name, {
        ready: true,
        readyChangedAt: ready ? readyChangedAt : kernel.now,
        boots: boots + Number(this.#wasOff.delete(host)),
        heartbeatAt: kernel.now,
        postedAt: postedAt === undefined ? undefined : kernel.now,
      });
    } else if (!this.#lostAt.has(host)) {
      const at = kernel.now;
      this.#lostAt.set(host, at);
      if (host.powered && dice.chance(0.3)) this.#chatty.add(host);
      kernel.after(dice.between(40_000, 55_000), () => {
        if (this.#lostAt.get(host) === at) nodes.change(host.name, { ready: false, readyChangedAt: kernel.now });
      });
    }
  }

  annotate({ name }: Host) {
    const { nodes } = this.#objects;
    nodes.change(name, { fence: { boot: nodes.get(name)!.boots, at: this.#universe.kernel.now } });
  }

  /** The operator annotates the host, and taints it out of service a while later. */
  declareFenced(host: Host) {
    const { kernel, dice } = this.#universe;
    const { name } = host;
    this.annotate(host);
    kernel.after(dice.between(0, 70_000), () => this.#objects.nodes.change(name, { outOfService: true }));
  }

  #beatLater(host: Host, ms: number) {
    const { kernel, dice } = this.#universe;
    kernel.after(ms, () => {
      if (isUp(host) || this.#chatty.has(host)) this.#objects.nodes.change(host.name, { heartbeatAt: kernel.now });
      this.#beatLater(host, dice.between(60_000, 132_000));
    });
  }

  #reconcile() {
    const { kernel, dice } = this.#universe;
    const { launchers, attachmentPods, nodes, vmis } = this.#objects;
    const pods = launchers.all();
    for (const pod of pods) {
      if (pod.host === undefined) {
        const source = pod.role === "target" ? vmis.get(pod.vmiName)?.host : undefined;
        const fits = nodes
          .all()
          .filter(
            (node) =>
              node.ready && node.schedulable && !node.outOfService && !node.taints?.length && node.name !== source,
          );
        const host = (this.fullUntil.get(pod.vmiName) ?? 0) > kernel.now ? undefined : dice.pick(fits)?.name;
        launchers.change(pod.name, { host, unschedulable: host ? undefined : true });
        if (!host && !pod.role) this.#universe.count("event: no host had room for a VM");
        continue;
      }
      const { outOfService, ready, taints } = nodes.get(pod.host)!;
      // Pod GC takes a terminating pod whatever the taint's effect.
      if (!outOfService && !(pod.deleting && taints?.some(({ key }) => key === OUT_OF_SERVICE))) continue;
      this.#objects.deletePod(pod);
      if (!ready)
        kernel.once(`reap ${pod.uid}`, dice.between(0, POD_GC_MS), () => this.#infra.kubelets.forceDelete(pod));
    }
    // These have no grace period, so they go without their kubelet.
    for (const { name, host, launcherUid } of attachmentPods.all()) {
      if (nodes.get(host)!.outOfService || !pods.some(({ uid }) => uid === launcherUid)) attachmentPods.remove(name);
    }
  }
}
