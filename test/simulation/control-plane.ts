/** StatefulSets, the scheduler, the node controller, taint eviction, pod GC and the cloud controller manager. */
import { SCHEDULER_LAG_MS } from "./assumptions.ts";
import { hasTaint, isReady, OUT_OF_SERVICE, type Volume } from "./truth.ts";
import type { Universe } from "./universe.ts";

const NOT_READY_AFTER_MS = 50_000;
const UNREACHABLE_TOLERATED_MS = 300_000;
const ORPHAN_QUARANTINE_MS = 40_000;
const POD_GC_PERIOD_MS = 20_000;

export class ControlPlane {
  readonly poke: () => void;
  readonly #universe: Universe;
  readonly #beats = new Map<string, number>();

  constructor(universe: Universe) {
    this.#universe = universe;
    this.poke = universe.kernel.loop(
      () => universe.dice.between(10, 300),
      () => this.#reconcile(),
    );
  }

  heartbeat(name: string) {
    const { kernel, api } = this.#universe;
    const at = kernel.now;
    this.#beats.set(name, at);
    const lapse = () => {
      const node = api.nodes.get(name);
      if (this.#beats.get(name) !== at || !node || !isReady(node)) return;
      if (!api.server.up) return void kernel.after(NOT_READY_AFTER_MS, lapse);
      api.patch(api.nodes, name, { status: { conditions: [{ ...node.status.conditions[0], status: "Unknown" }] } });
    };
    kernel.after(NOT_READY_AFTER_MS, lapse);
  }

  #later(key: string, ms: number, work: () => void) {
    this.#universe.kernel.once(key, ms, () => {
      if (this.#universe.api.server.up) work();
      this.poke();
    });
  }

  #reconcile() {
    const { api, volumes, setup, infra, dice } = this.#universe;
    if (!api.server.up) return;
    for (const volume of volumes) {
      const pod = api.pods.get(volume.name);
      if (!pod && volume.wanted) this.#createPod(volume);
      else if (pod && !pod.spec.nodeName) this.#schedule(pod, volume);
      else if (pod) this.#evict(pod, volume);
    }
    if (!setup.cloudController) return;
    for (const { metadata, spec } of api.nodes.all().filter((node) => !isReady(node))) {
      const gone = () => {
        const named = this.#universe.machines.filter((each) => infra.providerId(each) === spec.providerID);
        const node = api.nodes.get(metadata.name);
        return node && !isReady(node) && named.every((each) => infra.seemsGone(each));
      };
      if (!gone()) continue;
      this.#later(`ccm ${metadata.uid}`, dice.between(0, 5000), () => {
        if (!gone()) return;
        this.#universe.reach("event: the cloud controller deleted a Node", metadata.name);
        api.delete(api.nodes, metadata.name);
      });
    }
  }

  #createPod({ name, tolerant }: Volume) {
    const { api } = this.#universe;
    const spec = {
      tolerations: tolerant ? [{ operator: "Exists" }] : [],
      volumes: [{ name: "data", persistentVolumeClaim: { claimName: name } }],
    };
    api.create(api.pods, { metadata: { name, namespace: "default" }, spec });
  }

  #schedule({ metadata: { name, uid } }, volume: Volume) {
    const { api, dice } = this.#universe;
    if (this.#universe.kernel.isQueued(`bind ${uid}`)) return;
    const fits = (node) =>
      (volume.tolerant || (isReady(node) && !node.spec.taints?.length)) &&
      (volume.foreign || api.csinodes.get(node.metadata.name)?.spec.drivers.length > 0);
    const node = dice.pick(api.nodes.all().filter(fits));
    if (!node) return;
    this.#later(`bind ${uid}`, dice.between(5, SCHEDULER_LAG_MS), () => {
      if (api.pods.get(name)?.metadata.uid !== uid) return;
      this.#universe.note(`pod ${name} is bound to ${node.metadata.name}`);
      volume.boundAt = this.#universe.kernel.now;
      api.patch(api.pods, name, { spec: { nodeName: node.metadata.name } });
    });
  }

  #evict({ metadata: { name, uid, deletionTimestamp }, spec: { nodeName } }, volume: Volume) {
    const { api, dice } = this.#universe;
    const same = () => api.pods.get(name)?.metadata.uid === uid;
    const node = () => api.nodes.get(nodeName);
    const collectable = () => !node() || (deletionTimestamp && !isReady(node()) && hasTaint(node(), OUT_OF_SERVICE));
    if (collectable()) {
      const ms = dice.between(0, POD_GC_PERIOD_MS) + (node() ? 0 : ORPHAN_QUARANTINE_MS);
      return this.#later(`collect ${uid}`, ms, () => {
        if (!same() || !collectable()) return;
        this.#universe.reach("event: pod GC removed a pod", name);
        this.#universe.checks.forcedByKubernetes(volume, nodeName);
        api.delete(api.pods, name);
      });
    }
    if (deletionTimestamp || volume.tolerant) return;
    if (hasTaint(node(), OUT_OF_SERVICE, "NoExecute")) {
      // By name, so it may hit the pod's replacement.
      this.#later(`evict ${uid}`, dice.between(5, 500), () => {
        this.#universe.reach("event: a taint evicted a pod", name);
        this.deletePod(name);
      });
    } else if (!isReady(node())) {
      const beat = this.#beats.get(nodeName);
      this.#later(`unreachable ${uid}`, UNREACHABLE_TOLERATED_MS, () => {
        if (same() && this.#beats.get(nodeName) === beat) this.deletePod(name);
      });
    }
  }

  /** Gracefully: the pod's kubelet has to agree. */
  deletePod(name: string) {
    const { api } = this.#universe;
    api.delete(api.pods, name, api.pods.get(name)?.spec.nodeName !== undefined);
  }
}
