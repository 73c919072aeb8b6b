/** What one process has read, and when. It gives each write its window: the time in which no read could show a change. */
import type { Request } from "../../src/cluster/nodevm.ts";
import { EVIDENCE_MS } from "./assumptions.ts";
import type { Kernel, Process } from "./kernel.ts";
import type { Machine } from "./truth.ts";

/** A write of the bridge's, as it left. */
export interface Departure {
  by: Process;
  at: number;
  leading: boolean;
  /** By node: the request that its sender had been told of. */
  requests: Map<string, Request | undefined>;
}

export interface Read {
  askedAt: number;
  /** The earliest instant that its answer may describe. */
  from: number;
  answeredAt: number;
}

interface Inspected extends Read {
  machine: Machine | undefined;
  waitedMs: number;
}

export class Evidence {
  readonly #kernel: Kernel;
  /** Each in the order of its answers. */
  readonly #reads = new Map<string | Machine, Read[]>();
  readonly #inspections: Inspected[] = [];
  #openCalls = 0;
  #waitedMs = 0;
  #countedAt = 0;

  constructor(kernel: Kernel) {
    this.#kernel = kernel;
  }

  /** How long the process has had a call open, in all. `change` opens or closes one. */
  waited(change = 0) {
    if (this.#openCalls > 0) this.#waitedMs += this.#kernel.now - this.#countedAt;
    this.#countedAt = this.#kernel.now;
    this.#openCalls += change;
    return this.#waitedMs;
  }

  /** `subject` is `plural/name`, or the machine whose power state was read. */
  read(subject: string | Machine, read: Read) {
    const reads = this.#reads.get(subject);
    if (reads) reads.push(read);
    else this.#reads.set(subject, [read]);
  }

  inspected(machine: Machine | undefined, from: number) {
    this.#inspections.push({ machine, askedAt: from, from, answeredAt: this.#kernel.now, waitedMs: this.waited() });
  }

  /** The oldest read that a write which left at `at` may rest on. */
  oldestFresh(subject: string | Machine, at: number): Read | undefined {
    const fresh = (this.#reads.get(subject) ?? []).filter(
      ({ askedAt, answeredAt }) =>
        answeredAt <= at && at - (typeof subject === "string" ? askedAt : answeredAt) <= EVIDENCE_MS,
    );
    return fresh.toSorted((a, b) => a.from - b.from)[0];
  }

  /**
   * When the oldest inspection began that such a write may rest on. The cluster is read after it, so it does not age
   * while the process waits for an answer, but one that was superseded before `lease` was asked for no longer counts.
   */
  inspectedFrom(machine: Machine | undefined, lease: Read, at: number): number | undefined {
    const waitedMs = this.waited();
    const fresh = this.#inspections.filter(
      (each) => each.answeredAt <= at && at - each.answeredAt - (waitedMs - each.waitedMs) <= EVIDENCE_MS,
    );
    const own = fresh.filter((each) => each.machine === machine);
    const relevant = own.length > 0 ? own : fresh;
    const last = relevant.findLastIndex((each) => each.answeredAt <= lease.askedAt);
    return relevant.length > 0 ? Math.min(...relevant.slice(Math.max(0, last)).map(({ from }) => from)) : undefined;
  }

  lastReadFrom = (subject: string, at: number) =>
    this.#reads.get(subject)?.findLast(({ answeredAt }) => answeredAt <= at)?.from;
  lastInspectedFrom = (machine: Machine) => this.#inspections.findLast((each) => each.machine === machine)?.from;
}
