/** R11, once the faults have stopped: whatever is stuck is reported in time, and an operator who does as told ends it. */
import { isReady, type Volume } from "./truth.ts";
import type { Universe } from "./universe.ts";

/** Beyond `stuckAfter`: the kubelet's report, two scans, an undecided kubelet and a change of leader. */
const NOTICED_MS = 60_000;
const PASSES_MS = 300_000;
const OPERATOR_MS = 20_000;
export const CURABLE = ["UnusedAttachment", "UnmountStuck", "AttachConflict", "DiskMissing", "StaleVolumesAttached"];

export class NeverStuck {
  readonly #universe: Universe;
  /** Since when each thing has gone unreported, or each cause has been said to pass by itself. */
  #since = new Map<string, number>();
  readonly #advisedAt = new Map<string, number>();

  constructor(universe: Universe) {
    this.#universe = universe;
  }

  /** Holds the NodeVMs against the truth, follows their remedies, and returns what has yet to end. */
  unmetGoal(): [string, string] | undefined {
    const { kernel, policy, hinderedUntil } = this.#universe;
    const [silent, passing] = [this.#unreported(), this.#passing()];
    this.#since = new Map([...silent, ...passing].map((what) => [what, this.#since.get(what) ?? kernel.now]));
    for (const [what, since] of this.#since) {
      const allowedMs = NOTICED_MS + (silent.includes(what) ? policy.stuckAfter : PASSES_MS + 3 * policy.stuckAfter);
      if (kernel.now - Math.max(since, hinderedUntil) > allowedMs) this.#universe.violate("R11", what);
    }
    const [unmet] = [...this.#followRemedies(), ...silent, ...passing];
    return unmet === undefined ? undefined : ["R11", unmet];
  }

  reportsStuck = (reason: string) =>
    this.#records().some(({ findings = [] }) => findings.some((each) => each.reason === reason && !each.benign));

  #records = () => this.#universe.api.nodevms.all().map(({ metadata, status }) => ({ name: metadata.name, ...status }));

  /** The guest of a Ready node whose kubelet is heard. */
  #liveGuest(name: string) {
    const { api, checks } = this.#universe;
    const [node, guest] = [api.nodes.get(name), checks.nodes.get(name)?.machine.guests.at(-1)];
    return node && isReady(node) && guest?.kubelet?.connected && guest.kubelet.name === name ? guest : undefined;
  }

  #unreported(): string[] {
    const { api, volumes } = this.#universe;
    const named = this.#records().flatMap(({ findings = [] }) => findings.flatMap(({ pods = [] }) => pods));
    return volumes.flatMap((volume) => {
      if (volume.foreign || !api.persistentvolumes.get(volume.name)) return [];
      const pod = api.pods.get(volume.name);
      const guest = pod && !pod.metadata.deletionTimestamp ? this.#liveGuest(pod.spec.nodeName) : undefined;
      const waits = guest !== undefined && !guest.mounts.has(volume.handle) && !this.#isBeyondUs(volume, pod);
      if (waits && named.includes(`default/${volume.name}`)) this.#universe.count("outcome: a waiting pod was named");
      else if (waits) return `pod ${volume.name} waits on ${pod.spec.nodeName}, and no finding names it`;
      return this.#leftovers(volume);
    });
  }

  /** Kubernetes calls it attached, and nothing that we can read says otherwise. */
  #isBeyondUs(volume: Volume, { spec: { nodeName } }) {
    const attachment = this.#universe.api.volumeattachments.get(this.#universe.attachmentName(volume, nodeName));
    const settled = attachment?.status.attached && !attachment.metadata.deletionTimestamp;
    return settled && !this.#isJudged(nodeName);
  }

  #isJudged(name: string) {
    const { api, checks, infra } = this.#universe;
    const { verdict, vm } = api.nodevms.get(name)?.status ?? {};
    return verdict?.state === "running" && infra.machineOf(vm.id) === checks.nodes.get(name)?.machine;
  }

  /** What holds up no pod yet: an attachment that nothing uses, or an entry with nothing behind it. */
  #leftovers(volume: Volume): string[] {
    const { api, infra } = this.#universe;
    return this.#records().flatMap(({ name, findings = [] }) => {
      const guest = this.#liveGuest(name);
      const unused = guest && !guest.mounts.has(volume.handle) && api.pods.get(volume.name)?.spec.nodeName !== name;
      if (!unused || volume.opaque || !this.#isJudged(name)) return [];
      const attachment = this.#universe.attachmentName(volume, name);
      if (findings.some(({ subject }) => subject === attachment || subject === volume.name)) return [];
      if (api.volumeattachments.get(attachment)) return `${volume.name} stays attached to ${name}, unreported`;
      // An earlier boot that was not seen to end may hold any disk, so no entry can be called stale.
      if (this.#universe.setup.infra === "kubevirt" && guest.machine.boots > 1) return [];
      const listed = api.nodes.get(name).status.volumesAttached?.some((each) => each.name.endsWith(`^${volume.spelt}`));
      return listed && !infra.holds(guest.machine, volume.handle) ? `${name} lists ${volume.name}, unreported` : [];
    });
  }

  #passing(): string[] {
    return this.#records().flatMap(({ name, phase, wait, findings = [], absentSince }) =>
      [...(wait && phase !== "Recovered" && !absentSince ? [wait] : []), ...findings]
        .filter(({ benign }) => benign)
        .map(({ reason, subject = "" }) => `${reason} ${subject} of ${name} is still said to pass by itself`),
    );
  }

  #followRemedies(): string[] {
    const { kernel, policy, setup } = this.#universe;
    if (policy.mode === "observe" || setup.lastingHold === "outage") return [];
    return this.#records().flatMap(({ name, findings = [] }) => {
      const finding = findings.find(({ reason }) => CURABLE.includes(reason));
      if (!finding || !this.#liveGuest(name)) return [];
      if (kernel.now - (this.#advisedAt.get(name) ?? -Infinity) >= OPERATOR_MS) {
        this.#advisedAt.set(name, kernel.now);
        this.#follow(name, finding);
      }
      return `${finding.reason} of ${name} outlasts its remedy`;
    });
  }

  #follow(name: string, { reason, remedy }) {
    const universe = this.#universe;
    const [, command = ""] = /`([^`]+)`/.exec(remedy) ?? [];
    universe.reach(`remedy: ${reason}`, command);
    if (command.startsWith("kubectl delete pod")) universe.control.deletePod(command.split(" ").at(-1)!);
    else if (command.startsWith(`nodebridge recover ${name}`)) {
      if (universe.api.nodevms.get(name).spec.request) return;
      const options = { caller: "operator", detachOrphans: command.endsWith(" --detach-orphans") };
      universe.replicas.find((each) => each.leading && !each.process.dead)?.request(name, options, () => true);
    } else if (reason === "UnmountStuck") {
      this.#liveGuest(name)!.busy.clear();
      universe.pokeAll();
    }
  }
}
