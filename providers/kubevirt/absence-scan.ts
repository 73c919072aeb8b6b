/** Reads beyond a VM's own objects, for when those are missing: the positive control and the absence rule. */
import { ignoring } from "../../src/kube/errors.ts";
import { AbsenceTimer, absenceUnconfirmed, SCAN_LIFE_MS } from "../../src/provider/absence-timer.ts";
import { ExpiringMap } from "../../src/provider/expiring-map.ts";
import type { Inquiry, Volume } from "../../src/provider/interface.ts";
import type { Clock } from "../../src/support/clock.ts";
import { durationInWords } from "../../src/support/duration.ts";
import { objection, type Scan, silentHost } from "./absence.ts";
import { batched } from "./batch.ts";
import type { BootHistory } from "./boot-history.ts";
import type { Trust } from "./config.ts";
import { isName, type Subject } from "./identity.ts";
import type { HostAttachment, Vm, Vmi } from "./model.ts";
import { DENIED, type Denied, type Port } from "./port.ts";
import { stoppedForMs } from "./stop-dates.ts";
import type { Snapshot, Surroundings } from "./types.ts";
import { noControl, scanNeeded } from "./verdict.ts";

interface LastScan {
  /** Cached verdicts repeat this. */
  found: Surroundings;
  /** The claims that it looked for. */
  claims: readonly string[];
  /** The boot history's, when it began. */
  epoch: number;
}

const CONTROLS_KEPT = 4;
const NOTHING_SEEN = "No instance, launcher pod or user of its disks was found";

export class AbsenceScanner {
  /** Every VM and VMI of the namespace. */
  readonly machines: () => Promise<[Vm[], Vmi[]]>;
  /** Every host, with only the fences that stand. */
  readonly hosts: Port["listHosts"];
  readonly #pods: Port["listPods"];
  readonly #attachments: Port["listAttachments"];
  readonly #port: Port;
  readonly #history: BootHistory;
  readonly #trust: Trust;
  readonly #clock: Clock;
  readonly #timer: AbsenceTimer;
  readonly #lastScans: ExpiringMap<LastScan>;
  /** Volumes and VMs of this cluster's other nodes, for a node that has no volume left to serve as the control. */
  readonly #volumes = new Map<string, Volume>();
  readonly #siblings = new Map<string, string>();
  /** Handles that are known to name a claim. */
  readonly #claims: ExpiringMap<true>;
  /** VMs against whose absence a scan has lately found something, which outweighs any record. */
  readonly #objected: ExpiringMap<true>;
  #home: boolean | undefined;

  constructor(port: Port, history: BootHistory, trust: Trust, clock: Clock) {
    this.#port = port;
    this.#history = history;
    this.#trust = trust;
    this.#clock = clock;
    this.#timer = new AbsenceTimer(trust.absenceGrace, clock);
    this.#lastScans = new ExpiringMap(trust.absenceGrace + SCAN_LIFE_MS, clock);
    this.#objected = new ExpiringMap(trust.absenceGrace, clock);
    this.#claims = new ExpiringMap(SCAN_LIFE_MS, clock);
    this.machines = batched(() => Promise.all([port.listVms(), port.listVmis()]));
    this.#pods = batched(() => port.listPods());
    this.#attachments = batched(() => port.listAttachments());
    this.hosts = batched(async () => {
      const hosts = await port.listHosts();
      if (hosts === DENIED) return hosts;
      for (const host of hosts) history.hosts.note(host);
      return hosts.map((host) => history.hosts.vet(host));
    });
  }

  /** A node of this cluster was matched to this VM by something that can't repeat in another namespace. */
  noteSibling(name: string, uid: string): void {
    keepRecent(this.#siblings, name, uid);
  }

  noteVolume(volume: Volume): void {
    keepRecent(this.#volumes, volume.handle, volume);
  }

  reset(id: string): void {
    this.#timer.reset(id);
    this.#lastScans.delete(id);
  }

  async surroundings(id: string, subject: Subject, snapshot: Snapshot, inquiry: Inquiry): Promise<Surroundings> {
    const needed = scanNeeded(snapshot);
    if (snapshot.vmi || (snapshot.vm && !needed)) {
      this.reset(id);
      return {};
    }
    const last = this.#lastScans.get(id);
    if (!inquiry.fresh) {
      // With no request: the last live result, or else the least that will make the controller read live.
      const control = "The namespace is taken to be the right one until a fresh read tests it.";
      const doubt = absenceUnconfirmed(NOTHING_SEEN, this.#trust.absenceGrace);
      return last?.found ?? { control, scan: needed === "all" ? { doubt } : undefined };
    }
    const { epoch } = this.#history;
    const claims = inquiry.volumes.map(({ handle }) => handle).filter(isName);
    const covered = last?.epoch === epoch && claims.every((claim) => last.claims.includes(claim));
    // A VM that still exists can't start without its VMI showing, so its absence need not be proven at every step.
    if (snapshot.vm && needed === "all" && covered && this.#timer.renew(id)) return this.#lastScans.set(id, last).found;
    return this.#read(id, subject, snapshot, inquiry, claims);
  }

  async #read(id: string, subject: Subject, snapshot: Snapshot, inquiry: Inquiry, claims: string[]) {
    const [needed, startedAt, { epoch }] = [scanNeeded(snapshot), this.#clock.now(), this.#history];
    const [control, scan, hosts] = await Promise.all([
      snapshot.vm ? undefined : this.#control(subject, inquiry),
      needed === "all" ? this.#scan(claims) : undefined,
      needed === "hosts" ? this.hosts() : undefined,
    ]);
    if (!scan || this.#lastScans.get(id)?.epoch !== epoch) this.#timer.reset(id);
    const sought = subject.seen ? { keys: [], uid: subject.uid } : { keys: subject.keys, uid: undefined };
    const doubt = scan
      ? objection({ ...sought, claims, unstarted: snapshot.unstarted?.uid }, scan, this.#trust)
      : silentHost(hosts === DENIED ? [] : (hosts ?? []), this.#trust);

    const found: Surroundings = { control, scan: doubt && { doubt } };
    if (doubt || (!snapshot.vm && control === undefined)) {
      this.#objected.set(id, true);
      this.#timer.object(id, inquiry, doubt ?? noControl(snapshot.label, false));
    } else if (scan) {
      if (snapshot.vm && scan.hosts !== DENIED) await this.#countTimePassed(id, snapshot.vm);
      const pending = this.#timer.count(id, inquiry, startedAt, NOTHING_SEEN);
      const ofHosts = scan.hosts === DENIED ? "trustAbsence is set." : "No KubeVirt host is silent.";
      const grace = durationInWords(this.#trust.absenceGrace);
      const evidence = this.#timer.isBackdated(id)
        ? [`${NOTHING_SEEN}.`, `The infra cluster's records show no instance, and every host Ready, for over ${grace}.`]
        : [`${NOTHING_SEEN}, in two complete reads ${grace} apart.`, ofHosts];
      found.scan = pending ? { doubt: pending } : { evidence };
    }
    return this.#lastScans.set(id, { found, claims, epoch }).found;
  }

  /** After a restore of etcd, or a fence that proved wrong, the records show nothing. Nor does a read that fails. */
  async #countTimePassed(id: string, vm: Vm): Promise<void> {
    const mayCount = (): boolean => this.#history.epoch === 0 && !this.#objected.get(id) && !this.#timer.hasBegun(id);
    const dates = mayCount() ? await this.#port.getStopDates(vm).catch(() => undefined) : undefined;
    if (dates && mayCount()) this.#timer.backdate(id, stoppedForMs(dates, this.#clock.wall()));
  }

  /**
   * Whether this namespace is the cluster's, for a VM that only its name ties to a node. One sign settles that for
   * good. Undefined if nothing has been read yet, or the node has no volume to look for.
   */
  async isHome(listed: boolean, { fresh, volumes }: Inquiry): Promise<boolean | undefined> {
    if (listed || this.#home || this.#siblings.size > 0) return (this.#home = true);
    if (volumes.length === 0) return undefined;
    if (!fresh) return this.#home;
    const found = (await this.#anyHeld(volumes)) || (await this.#holdsOthers());
    return (this.#home ||= found);
  }

  /** Those of these handles that name no claim here, and so may name a disk in a way that we don't know. */
  async strangers(handles: readonly string[], fresh: boolean): Promise<string[]> {
    const check = async (handle: string): Promise<void> => {
      if (this.#claims.get(handle) || (fresh && (await this.#port.getClaim(handle)))) this.#claims.set(handle, true);
    };
    await Promise.all(handles.map(check));
    return handles.filter((handle) => !this.#claims.get(handle));
  }

  /** Whether a volume of the workload cluster is in this namespace, which a wrong namespace or cluster can't fake. */
  async holdsVolume({ handle, serial }: Volume): Promise<boolean> {
    if (!isName(handle)) return false;
    if (serial === undefined) return (await this.#port.getClaim(handle))?.boundTo !== undefined;
    // This cluster may serve no DataVolumes at all.
    return (await this.#port.getDataVolume(handle).catch(ignoring("notFound")))?.uid === serial;
  }

  async #control(subject: Subject, { volumes, nodeExists }: Inquiry): Promise<string | undefined> {
    const right = `Namespace ${this.#port.namespace} is the right one:`;
    if (subject.seen && this.#history.hasSeen(subject.name, subject.uid)) return `${right} we saw the VM in it.`;
    if (await this.#anyHeld(volumes)) return `${right} it holds this node's volumes.`;
    // A Node whose VM we never saw may simply live in another namespace than its siblings.
    if (!subject.seen && nodeExists) return undefined;
    return (await this.#holdsOthers()) ? `${right} it holds VMs or volumes of this cluster's other nodes.` : undefined;
  }

  async #holdsOthers(): Promise<boolean> {
    const siblings = [...this.#siblings].map(async ([name, uid]) => (await this.#port.getVm(name))?.uid === uid);
    return (await Promise.all([this.#anyHeld([...this.#volumes.values()]), ...siblings])).includes(true);
  }

  /** The first nearly always answers, so the rest are seldom read. */
  async #anyHeld([first, ...rest]: readonly Volume[]): Promise<boolean> {
    if (first && (await this.holdsVolume(first))) return true;
    return (await Promise.all(rest.map((volume) => this.holdsVolume(volume)))).includes(true);
  }

  async #scan(claims: readonly string[]): Promise<Scan> {
    const listed = claims.length > 0 ? this.#attachments() : [];
    const [pods, hosts, all] = await Promise.all([this.#pods(), this.hosts(), listed]);
    // After the pods, or the launcher of a VM that has just started would seem to have no instance.
    const [[vms, vmis], attachments] = await Promise.all([this.machines(), this.#attachmentsOf(claims, all)]);
    return { vms, vmis, ...pods, hosts, attachments };
  }

  async #attachmentsOf(claims: readonly string[], all: HostAttachment[] | Denied): Promise<Scan["attachments"]> {
    if (all === DENIED || all.length === 0) return [];
    const lists = claims.map(async (claim) => {
      const volume = (await this.#port.getClaim(claim))?.boundTo;
      return all
        .filter((each) => volume !== undefined && each.persistentVolume === volume)
        .map((each) => ({ ...each, claim }));
    });
    return (await Promise.all(lists)).flat();
  }
}

function keepRecent<T>(map: Map<string, T>, key: string, value: T): void {
  map.delete(key);
  map.set(key, value);
  for (const oldest of map.keys()) if (map.size > CONTROLS_KEPT) map.delete(oldest);
}
