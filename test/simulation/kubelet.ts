import { HEARTBEAT_MS } from "./assumptions.ts";
import { EPOCH_MS, wallTime } from "./kernel.ts";
import { type Guest, isReady } from "./truth.ts";
import type { Universe } from "./universe.ts";

const MOUNT_RETRY_MS = 10_000;

/** Registers its Node, renews its Lease, and mounts what its pods need. Cut off, it keeps what it has mounted. */
export class Kubelet {
  readonly poke: () => void;
  cutUntil = 0;
  readonly #universe: Universe;
  readonly #guest: Guest;
  readonly name: string;
  readonly #bootId: string;
  #registered = false;
  #ended = false;
  /** It has yet to catch up with what happened while it was cut off. */
  #missed = true;

  constructor(universe: Universe, guest: Guest, name: string) {
    this.#universe = universe;
    this.#guest = guest;
    this.name = name;
    this.#bootId = `${guest.machine.name}-${universe.kernel.now}`;
    this.poke = universe.kernel.loop(
      () => universe.dice.between(50, 1500),
      () => this.#sync(),
    );
    this.#beat(
      universe.setup.staggered && universe.kernel.now < 5000 ? universe.dice.between(0, HEARTBEAT_MS) : HEARTBEAT_MS,
    );
  }

  get connected() {
    const { kernel, api } = this.#universe;
    const { machine, paused } = this.#guest;
    return this.cutUntil <= kernel.now && api.server.up && !paused && machine.guests.at(-1) === this.#guest;
  }

  /** A kubelet registers only when it starts. */
  restart() {
    this.#registered = false;
  }

  end() {
    this.#ended = true;
    this.cutUntil = Infinity;
  }

  #beat(intervalMs = HEARTBEAT_MS) {
    const { api, kernel, dice, setup } = this.#universe;
    if (this.#ended || !this.#guest.machine.guests.includes(this.#guest)) return;
    const { connected } = this;
    kernel.after(connected ? intervalMs + dice.between(0, 400) : dice.between(3000, 7000), () => this.#beat());
    if (!connected) return;
    if (!this.#registered) this.#register();
    const node = api.nodes.get(this.name);
    // It makes no Lease that it can't give an owner.
    if (!node) return;
    const lease = api.leases.get(this.name);
    if (setup.leaseless && this.name === "node-0") this.#post({});
    else {
      const spec = { leaseDurationSeconds: 40, renewTime: new Date(EPOCH_MS + kernel.now).toISOString() };
      if (lease) api.leases.put({ ...lease, spec });
      else api.create(api.leases, { metadata: { name: this.name }, spec });
      this.#heard();
    }
    if (!isReady(node) || this.#missed) this.poke();
  }

  #heard() {
    this.#universe.checks.heartbeat(this.name);
    this.#universe.control.heartbeat(this.name);
  }

  #ready = () => [{ type: "Ready", status: "True", lastHeartbeatTime: wallTime(this.#universe.kernel.now) }];

  /** Two posts within one second show as one. */
  #post(status: object) {
    const { api } = this.#universe;
    const conditions = this.#ready();
    if (api.nodes.get(this.name).status.conditions[0].lastHeartbeatTime !== conditions[0].lastHeartbeatTime)
      this.#heard();
    api.patch(api.nodes, this.name, { status: { conditions, ...status } });
  }

  #register() {
    const { api, infra, checks, decoy, setup } = this.#universe;
    const { machine } = this.#guest;
    const name = this.name;
    const misled = this.#universe.misled === name;
    const bare = misled && setup.wrongMatch !== "providerId";
    const nodeInfo = { systemUUID: bare ? "" : machine.uuid, bootID: this.#bootId };
    const status = { conditions: this.#ready(), nodeInfo };
    const spec = { providerID: infra.providerId(misled ? decoy : machine) };
    checks.registered(name, machine);
    if (api.nodes.get(name)) api.patch(api.nodes, name, { status });
    else api.create(api.nodes, { metadata: { name }, spec, status });
    const drivers = bare ? [] : [{ name: infra.driver, nodeID: infra.csiNodeId(machine) }];
    if (api.csinodes.get(name)) api.patch(api.csinodes, name, { spec: { drivers } });
    else api.create(api.csinodes, { metadata: { name }, spec: { drivers } });
    this.#registered = true;
    this.#heard();
  }

  #sync() {
    this.#missed = !this.connected || !this.#registered;
    if (this.#missed) return;
    const universe = this.#universe;
    const { api } = universe;
    const { mounts, disks, busy } = this.#guest;
    const uidOf = ({ name }) => api.pods.get(name).metadata.uid;
    const pods = api.pods.all().filter((pod) => pod.spec.nodeName === this.name);
    const wanted = pods.filter((pod) => !pod.metadata.deletionTimestamp).map((pod) => universe.volumeOfPod(pod));
    const unwanted = universe.volumes.filter((volume) => mounts.has(volume.handle) && !wanted.includes(volume));
    for (const { handle } of unwanted) if (!busy.has(handle)) mounts.delete(handle);
    for (const volume of wanted) volume.runningPod = mounts.has(volume.handle) ? uidOf(volume) : undefined;
    for (const pod of pods) if (pod.metadata.deletionTimestamp) api.delete(api.pods, pod.metadata.name);

    const node = api.nodes.get(this.name);
    if (!node) return;
    const inUse = [...wanted, ...unwanted.filter(({ handle }) => mounts.has(handle))];
    const volumesInUse = inUse.map(({ driver, spelt }) => `kubernetes.io/csi/${driver}^${spelt}`);
    if (!isReady(node) || String(node.status.volumesInUse ?? "") !== String(volumesInUse)) {
      // It mounts nothing that it has not reported in use.
      return this.#post({ volumesInUse });
    }
    for (const volume of wanted) {
      const attachment = api.volumeattachments.get(universe.attachmentName(volume, this.name));
      // As Kubernetes' verifyAttachmentStatus: "volume attachment is being deleted".
      const attached = attachment?.status.attached && !attachment.metadata.deletionTimestamp;
      if (!attached || mounts.has(volume.handle)) continue;
      if (!volume.foreign && !disks.has(volume.handle)) {
        // The disk may yet land with no event in the cluster.
        universe.kernel.once(`mount ${this.name}`, MOUNT_RETRY_MS, this.poke);
        continue;
      }
      mounts.add(volume.handle);
      volume.runningPod = uidOf(volume);
      universe.checks.mounted(this.#guest, volume);
    }
  }
}
