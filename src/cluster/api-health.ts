import type { CallReport } from "../kube/client.ts";
import { isKubeError, isOutage } from "../kube/errors.ts";
import type { Clock } from "../support/clock.ts";
import { RoundTrips } from "../support/round-trips.ts";
import { LEASES } from "./objects.ts";

/** A kubelet gives a renewal up after 10 s, so answers this late are an outage. */
const VERY_LATE_MS = 8000;
/** The heartbeat's grace covers this much. */
const USUAL_ROUND_TRIP_MS = 500;
const THROTTLED_IN_A_ROW = 5;
/** For this long after a 429 of ours, a kubelet is given time for a few of its own, with their Retry-After. */
const THROTTLING_MEMORY_MS = 60_000;
const KUBELET_RETRIES = 3;
const RETRY_AFTER_MS = 1000;
/** A process that makes no further call must not stop counting for good. */
const LONGEST_STALL_MS = 5000;

/** What our own calls say of whether a kubelet could have got its heartbeat through. */
export class ApiHealth {
  readonly #clock: Clock;
  readonly #roundTrips = new RoundTrips();
  #throttled = 0;
  #throttledAt = -Infinity;
  #stalledAt: number | undefined;
  #lostMs = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** A clock that stands still from each 429 to the next answer. */
  now(): number {
    const now = this.#clock.now();
    return now - this.#lostMs - Math.min(LONGEST_STALL_MS, now - (this.#stalledAt ?? now));
  }

  /** A kubelet's interval starts when its last renewal is answered, and the next may take a read and a write. */
  get slackMs(): number {
    const { worstMs } = this.#roundTrips;
    const retries = this.#clock.now() - this.#throttledAt < THROTTLING_MEMORY_MS ? KUBELET_RETRIES : 0;
    return 2 * Math.max(0, worstMs - USUAL_ROUND_TRIP_MS) + retries * (RETRY_AFTER_MS + worstMs);
  }

  /** True if the call shows an outage. */
  note({ method, resource, seconds, error, list }: CallReport): boolean {
    // A 5xx or a delay on another kind of write is usually one webhook, and would otherwise hold up every recovery.
    if (method !== "GET" && resource !== LEASES.plural) return isKubeError(error, "unreachable");
    const now = this.#clock.now();
    const throttled = isKubeError(error, "throttled");
    this.#lostMs = now - this.now();
    this.#stalledAt = throttled ? now : undefined;
    this.#throttled = throttled ? this.#throttled + 1 : 0;
    if (throttled) this.#throttledAt = now;
    if (throttled) return this.#throttled >= THROTTLED_IN_A_ROW || seconds * 1000 >= VERY_LATE_MS;
    if (isOutage(error)) return true;
    // A list is slow on a large cluster, however well it is.
    if (list) return false;
    if (seconds * 1000 >= VERY_LATE_MS) return true;
    this.#roundTrips.note(seconds * 1000, now);
    return false;
  }
}
