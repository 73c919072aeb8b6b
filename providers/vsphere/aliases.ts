/** A volume may go by a path on one side and a first-class disk id on the other. */
import type { Clock } from "../../src/support/clock.ts";
import { within } from "../../src/support/within.ts";
import { isDiskId, isPath, normalId, normalPath } from "./handles.ts";
import type { VCenter, Workload } from "./port.ts";

/** Asking again on every step of a recovery would let a CNS outage slow it down. */
const ASK_AGAIN_MS = 30_000;
/** Storage vMotion changes a path. */
const ALIAS_LIFE_MS = 60_000;
/** A slower answer serves the next inspection, and does not age this one's reading of the VM. */
const LONGEST_WAIT_MS = 2000;

export class AliasBook {
  readonly #workload: Workload;
  readonly #clock: Clock;
  readonly #entries = new Map<string, { alias: string | undefined; until: number }>();
  readonly #asking = new Set<string>();

  constructor(workload: Workload, clock: Clock) {
    this.#workload = workload;
    this.#clock = clock;
  }

  readonly of = (handle: string): string | undefined => this.#entries.get(handle)?.alias;
  readonly isAsking = (handle: string): boolean => this.#asking.has(handle);

  /** Never rejects: a handle with no alias stays unidentified. */
  async learn(handles: readonly string[], vCenter: VCenter): Promise<void> {
    for (const [handle, { until }] of this.#entries) if (this.#clock.now() > until) this.#entries.delete(handle);
    const wanted = handles.filter(
      (handle) => (isDiskId(handle) || isPath(handle)) && !this.#entries.has(handle) && !this.#asking.has(handle),
    );
    if (wanted.length > 0) await within(this.#clock, LONGEST_WAIT_MS, this.#ask(wanted, vCenter));
  }

  async #ask(handles: readonly string[], vCenter: VCenter): Promise<void> {
    for (const handle of handles) this.#asking.add(handle);
    const ids = handles.filter(isDiskId).map(normalId);
    const [migrations, volumes] = await Promise.all([
      this.#workload.migrations().catch(() => []),
      ids.length > 0 ? vCenter.queryVolumes(ids).catch(() => []) : [],
    ]);
    for (const handle of handles) {
      const hasId = ({ id }: { id: string }): boolean => normalId(id) === normalId(handle);
      const alias = isPath(handle)
        ? migrations.find(({ path }) => normalPath(path) === normalPath(handle))?.id
        : (volumes.find(hasId)?.file ?? migrations.find(hasId)?.path);
      const lifeMs = alias === undefined ? ASK_AGAIN_MS : ALIAS_LIFE_MS;
      this.#entries.set(handle, { alias, until: this.#clock.now() + lifeMs });
      this.#asking.delete(handle);
    }
  }
}
