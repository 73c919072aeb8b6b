/**
 * A VM that we have no record of is down only after two clean scans `absenceGrace` apart, with no failed read and no
 * objection between them. The timer is not stored: a new leader can't know what happened while nobody was watching.
 */
import type { Clock } from "../support/clock.ts";
import { durationInWords } from "../support/duration.ts";
import { ExpiringMap } from "./expiring-map.ts";
import { benign, type Cause, causeOf, type Doubt, type Inquiry, NO_POSITIVE_CONTROL } from "./interface.ts";

/** A scan counts for this long beyond `absenceGrace`. It is twice the controller's longest pause between two reads. */
export const SCAN_LIFE_MS = 1_200_000;

interface Wait {
  /** When the first clean scan ended, unless it is `backdated`. */
  since?: number;
  backdated?: boolean;
  elapsed?: boolean;
  /** The nodes whose scans were clean. A VM has several if it has booted under another host name. */
  nodes: Set<Inquiry["nodeName"]>;
  /** What last restarted the wait. */
  objection?: Cause & { nodeName: string };
}

export class AbsenceTimer {
  readonly #waits: ExpiringMap<Wait>;
  readonly #graceMs: number;
  readonly #clock: Clock;

  constructor(graceMs: number, clock: Clock) {
    this.#waits = new ExpiringMap(graceMs + SCAN_LIFE_MS, clock);
    this.#graceMs = graceMs;
    this.#clock = clock;
  }

  /** A read has failed, or has found the VM. Not for a cached inspection that fails: anyone may poll the reports. */
  reset(vmId: string): void {
    this.#waits.delete(vmId);
  }

  /** A scan has found something that speaks against the absence. */
  object(vmId: string, { nodeName }: Inquiry, cause: Cause): void {
    // That one node has no positive control says nothing against the scans of another, which has one.
    if (cause.reason === NO_POSITIVE_CONTROL)
      return this.#waits.get(vmId)?.nodes.has(nodeName) ? this.reset(vmId) : undefined;
    const objection = nodeName === undefined ? undefined : { nodeName, ...causeOf(cause) };
    this.#waits.set(vmId, { nodes: new Set(), objection });
  }

  /** Whether a clean scan has begun the wait. */
  hasBegun(vmId: string): boolean {
    return this.#waits.get(vmId)?.since !== undefined;
  }

  /** The infrastructure's own records show that the wait could have begun this long ago. */
  backdate(vmId: string, byMs: number): void {
    if (byMs <= 0 || this.hasBegun(vmId)) return;
    this.#waits.set(vmId, { nodes: new Set(), since: this.#clock.now() - byMs, backdated: true });
  }

  isBackdated(vmId: string): boolean {
    return this.#waits.get(vmId)?.backdated === true;
  }

  /** Counts a clean scan that began at `startedAt` and showed `seen`. Returns why that is not yet enough. */
  count(vmId: string, { nodeName }: Inquiry, startedAt: number, seen: string): Doubt | undefined {
    const wait = this.#waits.set(vmId, this.#waits.get(vmId) ?? { nodes: new Set() });
    wait.elapsed ||= wait.since !== undefined && startedAt - wait.since >= this.#graceMs;
    wait.since ??= this.#clock.now();
    wait.nodes.add(nodeName);
    if (wait.elapsed) return undefined;
    const recheckInMs = Math.max(1, wait.since + this.#graceMs - this.#clock.now());
    if (!wait.objection || wait.nodes.has(wait.objection.nodeName))
      return absenceUnconfirmed(seen, this.#graceMs, recheckInMs);
    // R11: time alone will not end a wait that another node's objection keeps restarting.
    const { nodeName: other, ...cause } = wait.objection;
    return { ...cause, message: `Node ${other} has the same VM. ${cause.message}`, recheckInMs };
  }

  /** Whether the wait is over, which it then stays for as long as if a scan had just been counted. */
  renew(vmId: string): boolean {
    const wait = this.#waits.get(vmId);
    if (wait?.elapsed) this.#waits.set(vmId, wait);
    return wait?.elapsed === true;
  }
}

export function absenceUnconfirmed(seen: string, graceMs: number, recheckInMs = graceMs): Doubt {
  const grace = durationInWords(graceMs);
  return {
    reason: "AbsenceUnconfirmed",
    message: `${seen}. That counts once it has been so for ${grace}.`,
    ...benign(`Nothing: this takes ${grace} at most.`),
    settling: true,
    recheckInMs,
  };
}
