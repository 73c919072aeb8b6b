/** Looks beyond a VM's own objects, for when those are missing: the positive control and the absence rule. */
import type { Inquiry, Volume } from "../../src/provider.ts";
import { isKubeError } from "../../src/kube/errors.ts";
import type { Clock } from "../../src/support/clock.ts";
import { objection, silentHost, type Survey } from "./absence.ts";
import { batched } from "./batch.ts";
import type { Trust } from "./config.ts";
import { isName, type Subject } from "./identity.ts";
import type { Ledger } from "./ledger.ts";
import type { Host, HostAttachment, Vm, Vmi } from "./model.ts";
import { DENIED, type Denied, type Port } from "./port.ts";
import { absenceUnconfirmed } from "./proof.ts";
import { type Sight, type Surroundings, surveyNeeded } from "./verdict.ts";

interface Progress {
  /** The last fresh findings, which cached verdicts repeat. */
  found: Surroundings;
  /** When the first of an unbroken run of clean surveys ended. */
  cleanSince?: number;
  served?: boolean;
  /** The claims that the survey which ended the wait looked for. */
  cleared?: readonly string[];
  touchedAt: number;
}

const WITNESSES_KEPT = 4;
const NOTHING_SEEN = "No instance, launcher pod or user of its disks was found";

export class Surveyor {
  /** Every VM and VMI of the namespace. */
  readonly machines: () => Promise<[Vm[], Vmi[]]>;
  readonly #pods: Port["listPods"];
  readonly #hosts: () => Promise<Host[] | Denied>;
  readonly #attachments: Port["listAttachments"];
  readonly #port: Port;
  readonly #ledger: Ledger;
  readonly #trust: Trust;
  readonly #clock: Clock;
  readonly #progress = new Map<string, Progress>();
  /** Volumes and VMs of this cluster's other nodes, for a node that has no volume left to serve as the control. */
  readonly #volumes = new Map<string, Volume>();
  readonly #siblings = new Map<string, string>();

  constructor(port: Port, ledger: Ledger, trust: Trust, clock: Clock) {
    this.#port = port;
    this.#ledger = ledger;
    this.#trust = trust;
    this.#clock = clock;
    this.machines = batched(() => Promise.all([port.listVms(), port.listVmis()]));
    this.#pods = batched(() => port.listPods());
    this.#attachments = batched(() => port.listAttachments());
    this.#hosts = batched(async () => {
      const hosts = await port.listHosts();
      if (hosts === DENIED) return hosts;
      for (const host of hosts) ledger.noteHost(host);
      return hosts;
    });
  }

  /** A node of this cluster was matched to this VM by something that can't repeat in another namespace. */
  noteSibling(name: string, uid: string): void {
    keepRecent(this.#siblings, name, uid);
  }

  noteVolume(volume: Volume): void {
    keepRecent(this.#volumes, volume.handle, volume);
  }

  /** A failed read breaks the run of clean surveys. */
  reset(id: string): void {
    this.#progress.delete(id);
  }

  served(id: string): boolean | undefined {
    return this.#progress.get(id)?.served;
  }

  sweep(before: number): void {
    for (const [id, { touchedAt }] of this.#progress) {
      if (touchedAt + this.#trust.absenceGrace < before) this.#progress.delete(id);
    }
  }

  /** With no request: the last fresh findings, or else the least that will make the loop take a fresh look. */
  cached(id: string, sight: Sight, servedBefore: boolean): Surroundings {
    const needed = surveyNeeded(sight);
    const progress = this.#progress.get(id);
    if (sight.vmi || (sight.vm && !needed)) this.#progress.delete(id);
    else if (progress) return progress.found;
    const control = "The namespace is taken to be the right one until a fresh read tests it.";
    if (needed !== "all") return { control };
    const doubt = absenceUnconfirmed(NOTHING_SEEN, this.#trust.absenceGrace);
    return { control, survey: servedBefore ? { evidence: [`${NOTHING_SEEN}.`] } : { doubt } };
  }

  async fresh(
    id: string,
    subject: Subject,
    sight: Sight,
    inquiry: Inquiry,
    servedBefore: boolean,
  ): Promise<Surroundings> {
    const needed = surveyNeeded(sight);
    if (sight.vmi || (sight.vm && !needed)) {
      this.#progress.delete(id);
      return {};
    }
    const startedAt = this.#clock.now();
    const claims = inquiry.volumes.map(({ handle }) => handle).filter(isName);
    // A VM that still exists can't start without its VMI showing, so its absence need not be proven at every step.
    const proven = sight.vm && needed === "all" ? this.#progress.get(id) : undefined;
    if (proven?.cleared && claims.every((claim) => proven.cleared?.includes(claim))) {
      proven.touchedAt = startedAt;
      return proven.found;
    }
    const [control, survey, hosts] = await Promise.all([
      sight.vm ? undefined : this.#control(subject, inquiry),
      needed === "all" ? this.#survey(claims) : undefined,
      needed === "hosts" ? this.#hosts() : undefined,
    ]);

    const now = this.#clock.now();
    const earlier = this.#progress.get(id);
    const progress: Progress = { found: { control }, touchedAt: now };
    const sought = subject.seen ? { keys: [], uid: subject.uid } : { keys: subject.keys, uid: undefined };
    const doubt = survey
      ? objection({ ...sought, claims, unstarted: sight.unstarted?.uid }, survey, this.#trust)
      : silentHost(hosts === DENIED ? [] : (hosts ?? []), this.#trust);

    if (doubt || (!sight.vm && control === undefined)) {
      progress.found.survey = doubt && { doubt };
      progress.served = false;
    } else if (survey) {
      progress.cleanSince = earlier?.cleanSince ?? now;
      const left = progress.cleanSince + this.#trust.absenceGrace - startedAt;
      progress.served = (earlier?.served ?? servedBefore) || (earlier?.cleanSince !== undefined && left <= 0);
      if (progress.served) progress.cleared = claims;
      const hostsWord = survey.hosts === DENIED ? "trustAbsence is set." : "No KubeVirt host is silent.";
      progress.found.survey = progress.served
        ? { evidence: [`${NOTHING_SEEN}, in two complete reads absenceGrace apart.`, hostsWord] }
        : {
            doubt: absenceUnconfirmed(NOTHING_SEEN, Math.max(1, progress.cleanSince + this.#trust.absenceGrace - now)),
          };
    }
    this.#progress.set(id, progress);
    return progress.found;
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
    if (subject.seen && this.#ledger.witnessed(subject.name, subject.uid)) return `${right} we saw the VM in it.`;
    if (await this.#anyHeld(volumes)) return `${right} it holds this node's volumes.`;
    // A Node whose VM we never saw may simply live in another namespace than its siblings.
    if (!subject.seen && nodeExists) return undefined;
    const siblings = [...this.#siblings].map(async ([name, uid]) => (await this.#port.getVm(name))?.uid === uid);
    const found = await Promise.all([this.#anyHeld([...this.#volumes.values()]), ...siblings]);
    return found.includes(true) ? `${right} it holds VMs or volumes of this cluster's other nodes.` : undefined;
  }

  /** The first nearly always answers, so the rest are seldom read. */
  async #anyHeld([first, ...rest]: readonly Volume[]): Promise<boolean> {
    if (first && (await this.holdsVolume(first))) return true;
    return (await Promise.all(rest.map((volume) => this.holdsVolume(volume)))).includes(true);
  }

  async #survey(claims: readonly string[]): Promise<Survey> {
    const [pods, hosts, attachments] = await Promise.all([this.#pods(), this.#hosts(), this.#attachmentsOf(claims)]);
    // After the pods, or the launcher of a VM that has just started would seem to have no instance.
    const [vms, vmis] = await this.machines();
    return { vms, vmis, ...pods, hosts, attachments };
  }

  async #attachmentsOf(claims: readonly string[]): Promise<(HostAttachment & { claim: string })[]> {
    const all = claims.length > 0 ? await this.#attachments() : [];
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
  for (const oldest of map.keys()) if (map.size > WITNESSES_KEPT) map.delete(oldest);
}
