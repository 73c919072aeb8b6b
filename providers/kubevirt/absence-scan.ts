/** Looks beyond a VM's own objects, for when those are missing: the positive control and the absence rule. */
import type { Inquiry, Volume } from "../../src/provider/interface.ts";
import { isKubeError } from "../../src/kube/errors.ts";
import type { Clock } from "../../src/support/clock.ts";
import { objection, silentHost, type Scan } from "./absence.ts";
import { batched } from "./batch.ts";
import type { Trust } from "./config.ts";
import { isName, type Subject } from "./identity.ts";
import type { BootHistory } from "./boot-history.ts";
import type { HostAttachment, Vm, Vmi } from "./model.ts";
import { DENIED, type Denied, type Port } from "./port.ts";
import { absenceUnconfirmed } from "./launcher-proof.ts";
import { type Snapshot, type Surroundings, scanNeeded } from "./verdict.ts";

interface Progress {
  /** The last live result, which cached verdicts repeat. */
  found: Surroundings;
  /** When the first of an unbroken run of clean scans ended. */
  cleanSince?: number;
  served?: boolean;
  /** The claims that the scan which ended the wait looked for. */
  cleared?: readonly string[];
  /** The boot history's, when the scan began. */
  epoch: number;
  touchedAt: number;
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
  readonly #progress = new Map<string, Progress>();
  /** Volumes and VMs of this cluster's other nodes, for a node that has no volume left to serve as the control. */
  readonly #volumes = new Map<string, Volume>();
  readonly #siblings = new Map<string, string>();
  /** Handles that are known to name a claim, and when each was last asked about. */
  readonly #claims = new Map<string, number>();
  #home: boolean | undefined;

  constructor(port: Port, history: BootHistory, trust: Trust, clock: Clock) {
    this.#port = port;
    this.#history = history;
    this.#trust = trust;
    this.#clock = clock;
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

  /** A failed read breaks the run of clean scans. */
  reset(id: string): void {
    this.#progress.delete(id);
  }

  served(id: string): boolean | undefined {
    return this.#progress.get(id)?.served;
  }

  sweep(before: number): void {
    for (const [handle, askedAt] of this.#claims) if (askedAt < before) this.#claims.delete(handle);
    for (const [id, { touchedAt }] of this.#progress) {
      if (touchedAt + this.#trust.absenceGrace < before) this.#progress.delete(id);
    }
  }

  /** With no request: the last live result, or else the least that will make the controller read live. */
  cached(id: string, snapshot: Snapshot, servedBefore: boolean): Surroundings {
    const needed = scanNeeded(snapshot);
    const progress = this.#progress.get(id);
    if (snapshot.vmi || (snapshot.vm && !needed)) this.#progress.delete(id);
    else if (progress) return progress.found;
    const control = "The namespace is taken to be the right one until a fresh read tests it.";
    if (needed !== "all") return { control };
    const doubt = absenceUnconfirmed(NOTHING_SEEN, this.#trust.absenceGrace);
    return { control, scan: servedBefore ? { evidence: [`${NOTHING_SEEN}.`] } : { doubt } };
  }

  async fresh(
    id: string,
    subject: Subject,
    snapshot: Snapshot,
    inquiry: Inquiry,
    servedBefore: boolean,
  ): Promise<Surroundings> {
    const needed = scanNeeded(snapshot);
    if (snapshot.vmi || (snapshot.vm && !needed)) {
      this.#progress.delete(id);
      return {};
    }
    const [startedAt, { epoch }] = [this.#clock.now(), this.#history];
    const claims = inquiry.volumes.map(({ handle }) => handle).filter(isName);
    // A VM that still exists can't start without its VMI showing, so its absence need not be proven at every step.
    const proven = snapshot.vm && needed === "all" ? this.#progress.get(id) : undefined;
    if (proven?.cleared && proven.epoch === epoch && claims.every((claim) => proven.cleared?.includes(claim))) {
      proven.touchedAt = startedAt;
      return proven.found;
    }
    const [control, scan, hosts] = await Promise.all([
      snapshot.vm ? undefined : this.#control(subject, inquiry),
      needed === "all" ? this.#scan(claims) : undefined,
      needed === "hosts" ? this.hosts() : undefined,
    ]);

    const now = this.#clock.now();
    const last = this.#progress.get(id);
    const earlier = last && last.epoch !== epoch ? { served: false, cleanSince: undefined } : last;
    const progress: Progress = { found: { control }, epoch, touchedAt: now };
    const sought = subject.seen ? { keys: [], uid: subject.uid } : { keys: subject.keys, uid: undefined };
    const doubt = scan
      ? objection({ ...sought, claims, unstarted: snapshot.unstarted?.uid }, scan, this.#trust)
      : silentHost(hosts === DENIED ? [] : (hosts ?? []), this.#trust);

    if (doubt || (!snapshot.vm && control === undefined)) {
      progress.found.scan = doubt && { doubt };
      progress.served = false;
    } else if (scan) {
      progress.cleanSince = earlier?.cleanSince ?? now;
      const left = progress.cleanSince + this.#trust.absenceGrace - startedAt;
      progress.served = (earlier?.served ?? servedBefore) || (earlier?.cleanSince !== undefined && left <= 0);
      if (progress.served) progress.cleared = claims;
      const hostEvidence = scan.hosts === DENIED ? "trustAbsence is set." : "No KubeVirt host is silent.";
      progress.found.scan = progress.served
        ? { evidence: [`${NOTHING_SEEN}, in two complete reads absenceGrace apart.`, hostEvidence] }
        : {
            doubt: absenceUnconfirmed(NOTHING_SEEN, Math.max(1, progress.cleanSince + this.#trust.absenceGrace - now)),
          };
    }
    this.#progress.set(id, progress);
    return progress.found;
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
    const look = async (handle: string): Promise<void> => {
      if (this.#claims.has(handle) || (fresh && (await this.#port.getClaim(handle))))
        this.#claims.set(handle, this.#clock.now());
    };
    await Promise.all(handles.map(look));
    return handles.filter((handle) => !this.#claims.has(handle));
  }

  /** Whether a volume of the workload cluster is in this namespace, which a wrong namespace or cluster can't fake. */
  async holdsVolume({ handle, serial }: Volume): Promise<boolean> {
    if (!isName(handle)) return false;
    if (serial === undefined) return (await this.#port.getClaim(handle))?.boundTo !== undefined;
    try {
      return (await this.#port.getDataVolume(handle))?.uid === serial;
    } catch (error) {
      // This cluster serves no DataVolumes at all.
      if (isKubeError(error, "notFound")) return false;
      throw error;
    }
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
