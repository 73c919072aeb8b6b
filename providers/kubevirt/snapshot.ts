/** One read of a VM's own objects, from the caches or from the API. */
import { isNewer } from "../../src/kube/store.ts";
import type { Clock } from "../../src/support/clock.ts";
import { belongsTo, type Boot, hasStarted, type Process } from "./boots.ts";
import { restsOnFence } from "./fences.ts";
import { namesIn, type Subject } from "./identity.ts";
import type { BootHistory } from "./boot-history.ts";
import { handlesOf, type Host, isFinal, type Launcher, type Vm, type Vmi } from "./model.ts";
import { isEnding } from "./next-start.ts";
import { DENIED, type Denied, type Port } from "./port.ts";
import type { Snapshot } from "./types.ts";
import type { Watcher } from "./watcher.ts";

type HostRead = Host | undefined | Denied;

interface Pair {
  vm: Vm | undefined;
  vmi: Vmi | undefined;
  /** When the read of the VMI was answered. */
  readAt?: number;
}

interface Reads extends Pair {
  launchers: readonly Launcher[];
  host: (name: string) => HostRead;
}

/** KubeVirt gives no reason for some waits, such as a volume that its host can't mount. */
const SLOWEST_START_MS = 120_000;

export class SnapshotReader {
  readonly #port: Port;
  readonly #history: BootHistory;
  readonly #watcher: Watcher;
  readonly #clock: Clock;

  constructor(port: Port, history: BootHistory, watcher: Watcher, clock: Clock) {
    this.#port = port;
    this.#history = history;
    this.#watcher = watcher;
    this.#clock = clock;
  }

  cached(subject: Subject, name: string): Snapshot {
    const { vms, vmis, hosts } = this.#port.caches;
    const snapshot = this.#snapshot(subject, name, {
      vm: subject.seen ? vms.get(subject.name) : undefined,
      vmi: subject.seen ? vmis.get(subject.name) : undefined,
      launchers: namesOf(subject).flatMap(this.#watcher.launchers),
      host: (hostName) => {
        const host = this.#watcher.seesHosts ? hosts.get(hostName) : DENIED;
        if (host !== DENIED && host?.ready && this.#watcher.current) this.#noteReady(host);
        return host;
      },
    });
    // The pod cache may lag behind a live VMI, so only its deletion event says that such a pod is gone.
    const live = snapshot.vmi && !isFinal(snapshot.vmi) ? snapshot.last : undefined;
    if (this.#watcher.current) this.#noteMissing(snapshot, live);
    return snapshot;
  }

  /** One round of parallel requests for a VM that we know, and another only when that round shows something new. */
  async fresh(subject: Subject, name: string): Promise<Snapshot> {
    const asked = new Set<string>();
    const launchers: Launcher[] = [];
    const hosts = new Map<string, HostRead>();

    const readRest = async (vmi?: Vmi): Promise<boolean> => {
      const boots = this.#boots(subject);
      const uids = boots.map(({ uid }) => uid).filter((uid) => !asked.has(uid));
      const stillListed = ({ uid }: Process): boolean =>
        launchers.some((pod) => pod.uid === uid && pod.compute === "notTerminated");
      const open = boots
        .flatMap(({ processes }) => processes)
        .filter((each) => !each.ended || restsOnFence(each) || stillListed(each));
      const wanted = [...open.map(({ host }) => host), ...(vmi?.host !== undefined && !isFinal(vmi) ? [vmi.host] : [])];
      const names = [...new Set(wanted)].filter((host) => !hosts.has(host));
      for (const uid of uids) asked.add(uid);
      const readPods = async (): Promise<void> => {
        for (const pod of uids.length > 0 ? await this.#port.launchersOf(uids) : []) {
          this.#history.noteLauncher(pod);
          launchers.push(pod);
        }
      };
      await Promise.all([readPods(), ...names.map(async (host) => hosts.set(host, await this.#readHost(host)))]);
      return uids.length + names.length > 0;
    };

    const [pair] = await Promise.all([subject.seen ? this.pair(subject.name) : undefined, readRest()]);
    const vmi = pair?.vmi;
    while (await readRest(vmi));
    const host = (hostName: string): HostRead => (hosts.has(hostName) ? hosts.get(hostName) : DENIED);
    const snapshot = this.#snapshot(subject, name, { vm: pair?.vm, vmi, readAt: pair?.readAt, launchers, host });
    this.#noteMissing(snapshot);
    return { ...snapshot, unwatched: subject.seen && pair ? this.#unwatched(subject.name, pair, snapshot) : undefined };
  }

  async #readHost(name: string): Promise<HostRead> {
    const [known, { epoch }] = [this.#history.hosts.newest(name)?.version, this.#history];
    const host = await this.#port.getHost(name);
    if (!host || host === DENIED) return host;
    if (wentBack(known, host)) this.#rewindOnce(epoch);
    this.#history.hosts.note(host);
    if (host.ready) this.#noteReady(host);
    return host;
  }

  /** The CSI driver attaches by name, and only the watch would lead the controller to a later VM of that name. */
  #unwatched(name: string, { vm, vmi }: Pair, snapshot: Snapshot): string[] {
    const { vms, vmis } = this.#port.caches;
    const later = [vm, vmi].filter(
      (each) => each !== snapshot.vm && each !== snapshot.vmi && each !== snapshot.unstarted,
    );
    const watched = [vms.get(name), vmis.get(name)].filter((cached) => later.some((each) => each?.uid === cached?.uid));
    const held = (object: Vm | Vmi | undefined): string[] =>
      object ? [...object.plugs, ...("adding" in object ? object.adding : [])].flatMap(handlesOf) : [];
    return later.flatMap(held).filter((handle) => !watched.flatMap(held).includes(handle));
  }

  /**
   * The VM and the VMI of one name. A VMI built from an older spec holds disks that the VM no longer lists, so unless
   * the VM is as we knew it before we asked, the VMI is read again after it.
   */
  async pair(name: string): Promise<Pair> {
    const [known, { epoch }] = [this.#history.vm(name)?.version, this.#history];
    const boots = this.#history.boots(name).filter(({ order }) => order !== "0");
    const versions = new Map(boots.map(({ uid, version }) => [uid, version]));
    const readVmi = async (): Promise<Omit<Pair, "vm">> => ({
      vmi: await this.#port.getVmi(name),
      readAt: this.#clock.now(),
    });
    const [vm, early] = await Promise.all([this.#port.getVm(name), readVmi()]);
    if (wentBack(known, vm) || wentBack(versions.get(early.vmi?.uid ?? ""), early.vmi)) this.#rewindOnce(epoch);
    if (early.vmi) this.#history.noteVmi(early.vmi);
    const { vmi, readAt } = vm === undefined || vm.version === known ? early : await readVmi();
    if (vm) this.#history.noteVm(vm);
    if (vmi) this.#history.noteVmi(vmi);
    if (vmi) this.#history.noteNewest(vmi, boots);
    return { vm, vmi, readAt };
  }

  /** Reads that run side by side all find the same restore. */
  #rewindOnce(epoch: number): void {
    if (this.#history.epoch === epoch) this.#history.rewind();
  }

  #noteReady({ name, version }: Host): void {
    if (this.#history.hosts.newest(name)?.version === version) this.#history.hosts.noteStillReady(name);
  }

  #boots(subject: Subject): Boot[] {
    return namesOf(subject).flatMap((name) => this.#history.boots(name, subject.seen ? subject.uid : undefined));
  }

  #snapshot(subject: Subject, name: string, reads: Reads): Snapshot {
    const uid = subject.seen ? subject.uid : undefined;
    const boots = this.#boots(subject);
    const vm = reads.vm?.uid === uid ? reads.vm : undefined;
    // An orphaned VMI keeps running under another owner, or under none.
    const isOurs = (vmi: Vmi): boolean =>
      vmi.owner === uid || boots.some((boot) => boot.uid === vmi.uid && belongsTo(boot, uid));
    const instance = reads.vmi && isOurs(reads.vmi) ? reads.vmi : undefined;
    const own = boots.find((boot) => boot.uid === instance?.uid);
    const idle = instance?.unassigned && own && !hasStarted(own);
    const unstarted =
      idle && (isEnding(instance) || (vm && this.#isStalled(instance, own, boots))) ? instance : undefined;
    const vmi = unstarted ? undefined : instance;
    const others = unstarted ? boots.filter((boot) => boot !== own) : boots;
    const [namespace, vmName] = [this.#port.namespace, subject.seen ? subject.name : name];
    return {
      namespace,
      label: `${namespace}/${vmName}`,
      target: `-n ${namespace} ${vmName}`,
      vm,
      vmi,
      unstarted,
      changedAt: this.#history.vm(vmName)?.at,
      launchers: reads.launchers,
      host: (hostName) => {
        const host = reads.host(hostName);
        if (!host || host === DENIED) return host;
        return { ...this.#history.hosts.vet(host), ...this.#history.hosts.times(hostName) };
      },
      boots,
      last: vmi ? own : others.findLast((boot) => belongsTo(boot, uid) && !boot.unused),
      newest: own ?? boots.findLast((boot) => belongsTo(boot, uid)),
      now: this.#clock.now(),
      readAt: reads.readAt,
    };
  }

  /** Not a safety rule: any instance that no host has taken runs no guest, but most are about to. */
  #isStalled({ stalled }: Vmi, own: Boot, boots: readonly Boot[]): boolean {
    const replacesOne = boots[boots.indexOf(own) - 1]?.cancelled === true;
    return stalled !== undefined || replacesOne || this.#clock.now() - (own.startingAt ?? Infinity) >= SLOWEST_START_MS;
  }

  #noteMissing({ boots, launchers, unstarted, now }: Snapshot, except?: Boot): void {
    for (const boot of boots.filter((each) => each !== except && each.uid !== unstarted?.uid)) {
      for (const process of boot.processes) {
        if (!launchers.some(({ uid }) => uid === process.uid)) process.missedAt ??= now;
      }
    }
  }
}

/** A read is never older than what we knew before it began, unless etcd has been restored. */
function wentBack(known: string | undefined, read: { version: string } | undefined): boolean {
  return known !== undefined && read !== undefined && isNewer(known, read.version);
}

function namesOf(subject: Subject): string[] {
  return subject.seen ? [subject.name] : namesIn(subject.keys);
}
