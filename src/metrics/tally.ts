import { Gauge, type Registry } from "@prometheus-io/client";

/** How many nodes get a series of their own, for each reason. An outage must not make one for every node. */
export const NAMED_NODES = 20;
const MOST_REASONS = 64;

/** A gauge that is filled anew for each scrape. Its labels are given in the order of their names. */
export class Tally<const Names extends readonly string[]> {
  readonly #gauge: Gauge;
  readonly #unlabelled: boolean;

  constructor(registry: Registry, name: string, help: string, labelNames: Names) {
    this.#gauge = new Gauge({ name: `nodebridge_${name}`, help, labelNames, registers: [registry] });
    this.#unlabelled = labelNames.length === 0;
  }

  clear(): void {
    this.#gauge.reset();
    // A reset leaves a gauge without labels at 0, which a standby can't vouch for.
    if (this.#unlabelled) this.#gauge.remove();
  }

  add(labels: { [Index in keyof Names]: string }, amount = 1): void {
    this.#gauge.labels(...labels).inc(amount);
  }
}

/** Keeps one scrape's labels bounded. A reason may come from a stored NodeVM, which a tenant can edit. */
export class LabelBudget {
  readonly #reasons = new Set<string>();
  readonly #named = new Map<string, number>();

  reason(code: string): string {
    if (this.#reasons.size < MOST_REASONS && /^[A-Za-z0-9]{1,48}$/.test(code)) this.#reasons.add(code);
    return this.#reasons.has(code) ? code : "Other";
  }

  /** Whether one more node of this group may have its own series. */
  mayName(group: string): boolean {
    const count = (this.#named.get(group) ?? 0) + 1;
    this.#named.set(group, count);
    return count <= NAMED_NODES;
  }
}
