import type { AuditEntry } from "../audit.ts";
import { RACE_MS } from "../truth.ts";
import { FENCED, OUT_OF_SERVICE } from "./objects.ts";

/** From its kubelet's first word to its loss of power, in milliseconds since the epoch. */
interface Boot {
  id: string;
  from: number;
  to: number;
}

const outOfService = (node: any): number =>
  node?.spec.taints?.filter(({ key }: any) => key === OUT_OF_SERVICE).length ?? 0;

/** Which boot of each host really runs. It notes each write of a service account that took a live one for dead. */
export class HostTruth {
  readonly #boots = new Map<string, Boot[]>();
  /** What the write that gave a Node this resourceVersion did to it. */
  readonly #changes = new Map<string, { did: string; bootId?: string }[]>();
  readonly #judged = new WeakSet<AuditEntry>();
  #violations: string[] = [];

  began(host: string, id: string): void {
    this.#boots.set(host, [...(this.#boots.get(host) ?? []), { id, from: Date.now(), to: Infinity }]);
  }

  ended(host: string): void {
    const boot = this.#boots.get(host)?.at(-1);
    if (boot?.to === Infinity) boot.to = Date.now();
  }

  forcedOff(host: string, harm: string): void {
    this.#violations.push(`The bridge powered off host ${host} while ${harm}.`);
  }

  /** Takes each change of a Node. */
  changed(now: any, before: any): void {
    if (!now) return;
    const bootId = now.metadata.annotations?.[FENCED];
    const changes = [
      ...(bootId && bootId !== before?.metadata.annotations?.[FENCED] ? [{ did: "declared it fenced", bootId }] : []),
      ...(outOfService(now) > outOfService(before) ? [{ did: "tainted it" }] : []),
    ];
    if (changes.length > 0) this.#changes.set(now.metadata.resourceVersion, changes);
  }

  /** Hands over what is wrong with the infra cluster's audit log, and forgets it. */
  take(audit: readonly AuditEntry[]): string[] {
    for (const entry of audit) {
      if (
        !entry.user.startsWith("system:serviceaccount:") ||
        entry.code >= 300 ||
        entry.uri.includes("dryRun=") ||
        this.#judged.has(entry)
      )
        continue;
      const host = entry.resource === "pods" ? entry.reply?.spec?.nodeName : entry.name;
      for (const { did, bootId } of this.#harmsOf(entry)) {
        this.#judged.add(entry);
        if (this.#wasAlive(host, entry.at, bootId))
          this.#violations.push(`Host ${host} was alive when the bridge ${did}.`);
      }
    }
    return this.#violations.splice(0);
  }

  #harmsOf({ verb, resource, subresource, name, body, reply }: AuditEntry): { did: string; bootId?: string }[] {
    if (resource === "nodes" && subresource === "status" && verb !== "get") return [{ did: "marked it not Ready" }];
    if (resource === "nodes") return this.#changes.get(reply?.metadata?.resourceVersion) ?? [];
    return resource === "pods" && verb === "delete" && !body?.dryRun ? [{ did: `deleted its pod ${name}` }] : [];
  }

  /** A fence names its boot. Any other write may land just after the next boot has been heard from. */
  #wasAlive(host: string, at: number, bootId: string | undefined): boolean {
    return (this.#boots.get(host) ?? []).some(({ id, from, to }, index) =>
      bootId === undefined ? from + (index > 0 ? RACE_MS : 0) <= at && at < to : id === bootId && at < to,
    );
  }
}
