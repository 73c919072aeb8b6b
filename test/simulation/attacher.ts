/** The external attacher, with the CSI drivers behind it. */
import { settingsOf } from "../lab/attacher-settings.ts";
import { wallTime } from "./kernel.ts";
import type { Machine, Volume } from "./truth.ts";
import type { Universe } from "./universe.ts";

const NODE_ID = "csi.alpha.kubernetes.io/node-id";
const POLL_MS = 1000;

export const finalizerOf = (driver: string) => `external-attacher/${driver.replaceAll(".", "-")}`;

interface Work {
  /** Which call is inside the driver. */
  call: "attach" | "detach" | undefined;
  failures: number;
  retryAt: number;
  deleting: boolean;
  /** The periodic reconcile has found that the driver disagrees with the attachment. */
  forced?: boolean;
  /** The disk has landed, and the driver says of each attach that it exists already. */
  conflicts?: boolean;
  /** The VM that the driver was last asked to attach to. */
  machine?: Machine;
}

export class Attacher {
  readonly poke: () => void;
  downUntil = 0;
  slowUntil = 0;
  lastCallAt = -Infinity;
  /** When the last slow attach that has begun lands. */
  landsAt = 0;
  /** By the attachment's UID. */
  readonly work = new Map<string, Work>();
  readonly #universe: Universe;

  constructor(universe: Universe) {
    this.#universe = universe;
    this.poke = universe.kernel.loop(
      () => universe.dice.between(5, 400),
      () => this.#reconcile(),
    );
    const { reconcileMs } = settingsOf(universe.infra.driver);
    if (reconcileMs) universe.kernel.after(universe.dice.between(0, reconcileMs), () => this.#listVolumes(reconcileMs));
  }

  /** Its pod dies. With leader election, the next one also waits out the Lease. */
  die(ms: number) {
    const { infra, dice, kernel } = this.#universe;
    const { election } = settingsOf(infra.driver);
    const downMs = Math.max(ms, election ? election.leaseMs + dice.between(0, election.retryMs) : 0);
    this.downUntil = Math.max(this.downUntil, kernel.now + downMs);
    kernel.after(downMs, this.poke);
  }

  #listVolumes(everyMs: number) {
    const { api, infra, kernel } = this.#universe;
    kernel.after(everyMs, () => this.#listVolumes(everyMs));
    if (!infra.server.up || this.downUntil > kernel.now) return;
    for (const attachment of api.volumeattachments.all()) {
      const work = this.work.get(attachment.metadata.uid);
      const volume = this.#universe.volumeNamed(attachment.spec.source.persistentVolumeName);
      if (!work || volume.foreign || !api.persistentvolumes.get(volume.name)) continue;
      const machine = this.#machine(this.#nodeId(attachment));
      if (attachment.status.attached === (machine !== undefined && infra.holds(machine, volume.handle))) continue;
      Object.assign(work, { forced: true, retryAt: 0 });
      this.poke();
    }
  }

  /** As after a restart, which forgets every back-off. */
  resync() {
    for (const work of this.work.values()) work.failures = work.retryAt = 0;
    this.poke();
  }

  #reconcile() {
    const { api, kernel } = this.#universe;
    if (!api.server.up || this.downUntil > kernel.now) return;
    for (const attachment of api.volumeattachments.all()) {
      const { uid, deletionTimestamp, finalizers } = attachment.metadata;
      const deleting = deletionTimestamp !== undefined;
      let work = this.work.get(uid);
      if (!work) this.work.set(uid, (work = { call: undefined, failures: 0, retryAt: 0, deleting }));
      if (work.call) continue;
      if (work.deleting !== deleting) Object.assign(work, { deleting, failures: 0, retryAt: 0 });
      if (work.retryAt > kernel.now) continue;
      const volume = this.#universe.volumeNamed(attachment.spec.source.persistentVolumeName);
      const { forced } = work;
      work.forced = false;
      if (!deleting && (forced || !attachment.status.attached)) this.#attach(attachment, volume, work);
      else if (deleting && finalizers.includes(finalizerOf(volume.driver))) this.#detach(attachment, volume, work);
    }
  }

  #nodeId({ spec, metadata }): string | undefined {
    return this.#universe.api.csinodes.get(spec.nodeName)?.spec.drivers[0]?.nodeID ?? metadata.annotations?.[NODE_ID];
  }

  #machine(nodeId: string | undefined) {
    const { machines, infra } = this.#universe;
    return machines.findLast((each) => infra.csiNodeId(each) === nodeId);
  }

  #attach(attachment, volume: Volume, work: Work) {
    const { api, infra, kernel, dice } = this.#universe;
    const { name, finalizers } = attachment.metadata;
    const nodeId = volume.foreign ? attachment.spec.nodeName : this.#nodeId(attachment);
    if (!nodeId || !api.persistentvolumes.get(volume.name)) return this.#end(attachment, volume, work, "attach", false);
    if (!finalizers?.length || attachment.metadata.annotations?.[NODE_ID] !== nodeId) {
      const metadata = { finalizers: [finalizerOf(volume.driver)], annotations: { [NODE_ID]: nodeId } };
      api.patch(api.volumeattachments, name, { metadata });
    }
    const machine = (work.machine = this.#machine(nodeId));
    const again = attachment.status.attached;
    const attach = () => {
      if (again) this.#universe.checks.landedLate(machine, volume.handle);
      if (volume.nextAttach === "hollow") return !(volume.nextAttach = undefined);
      const landed = volume.foreign || (machine !== undefined && infra.attach(machine, volume.handle));
      if (landed && volume.nextAttach === "conflicts") [work.conflicts, volume.nextAttach] = [true, undefined];
      return landed && !work.conflicts;
    };
    const { callMs } = settingsOf(volume.driver);
    const slow = this.slowUntil > kernel.now;
    const ms = slow ? dice.between(5000, dice.pick([40_000, 1.5 * callMs])) : dice.between(50, 1500);
    if (slow) this.landsAt = Math.max(this.landsAt, kernel.now + ms);
    if (again) this.#universe.reach("event: the attacher published a volume again", volume.name);
    if (ms < callMs) return this.#call(attachment, volume, work, "attach", ms, attach);
    this.#call(attachment, volume, work, "attach", callMs, () => false);
    kernel.after(ms, () => {
      this.#universe.reach("event: an attach outlived its call", `${volume.name} on ${machine?.name}`);
      this.#universe.checks.landedLate(machine, volume.handle);
      attach();
    });
  }

  #detach(attachment, volume: Volume, work: Work) {
    const { api, infra, dice, setup } = this.#universe;
    const machine = this.#machine(this.#nodeId(attachment));
    this.#call(attachment, volume, work, "detach", dice.between(50, 1500), () => {
      if (!api.persistentvolumes.get(volume.name)) return false;
      if (volume.foreign) return true;
      if (volume.lost || !machine) return false;
      // Older drivers fail for ever on a VM that is not running.
      if (setup.oldDriver && infra.seemsGone(machine)) return false;
      if (setup.oldDriver && machine.guests.length === 0) return false;
      return infra.detach(machine, volume.handle);
    });
  }

  /** The driver begins after `ms`. If its work is not complete at once, it waits for the VM's tasks and checks again. */
  #call(attachment, volume: Volume, work: Work, call: "attach" | "detach", ms: number, attempt: () => boolean) {
    const { kernel, infra } = this.#universe;
    const works = () => (volume.foreign || infra.server.up) && attempt();
    const end = (done: boolean) => this.#end(attachment, volume, work, call, done);
    const deadline = kernel.now + settingsOf(volume.driver).callMs;
    const machine = this.#machine(this.#nodeId(attachment));
    let tries = 0;
    const look = () => {
      this.lastCallAt = kernel.now;
      const waits = tries > 0 && machine !== undefined && infra.isBusy(machine);
      if (!waits && works()) return end(true);
      const last = !waits && ++tries > (machine && infra.isBusy(machine) ? 2 : 1);
      if (last || kernel.now + POLL_MS > deadline) end(false);
      else kernel.after(POLL_MS, look);
    };
    work.call = call;
    this.lastCallAt = kernel.now;
    kernel.after(ms, look);
  }

  #end({ metadata: { name, uid }, spec }, volume: Volume, work: Work, call: string, done: boolean) {
    const { api, kernel } = this.#universe;
    work.call = undefined;
    this.lastCallAt = kernel.now;
    this.poke();
    if (api.volumeattachments.get(name)?.metadata.uid !== uid || !api.server.up) return;
    this.#universe.note(`the driver's ${call} of ${volume.name} for ${spec.nodeName} ${done ? "is done" : "fails"}`);
    if (done) {
      const own = finalizerOf(volume.driver);
      const finalizers = api.volumeattachments.get(name).metadata.finalizers?.filter((each) => each !== own);
      const patch =
        call === "attach" ? { status: { attached: true, attachError: null } } : { metadata: { finalizers } };
      return void api.patch(api.volumeattachments, name, patch);
    }
    const pauseMs = Math.min(settingsOf(volume.driver).longestRetryMs, 1000 * 2 ** work.failures++);
    work.retryAt = kernel.now + pauseMs;
    kernel.after(pauseMs, this.poke);
    const error = { message: `${call} failed`, time: wallTime(kernel.now) };
    api.patch(api.volumeattachments, name, { status: { [`${call}Error`]: error } });
  }
}
