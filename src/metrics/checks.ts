/** A provider that can read but not detach seems healthy until a node dies. Only its `check` shows that beforehand. */
import type { CheckResult, Needs, Provider } from "../provider/interface.ts";
import type { Clock } from "../support/clock.ts";
import type { Log } from "../support/log.ts";

const PASSED_FOR_MS = 10 * 60_000;
const FAILED_FOR_MS = 60_000;

export class ProviderChecks {
  /** By provider, as of the last check that has ended. */
  readonly results = new Map<string, CheckResult[]>();
  readonly #dueAt = new Map<string, number>();
  readonly #clock: Clock;
  readonly #log: Log;

  constructor(clock: Clock, log: Log) {
    this.#clock = clock;
    this.#log = log;
  }

  /** Starts the checks that are due, and does not wait for them: a hung provider must not hang a scrape. */
  refresh(providers: readonly Provider[], needs: Needs): void {
    for (const provider of providers) {
      if (this.#clock.now() < (this.#dueAt.get(provider.name) ?? -Infinity)) continue;
      this.#dueAt.set(provider.name, Infinity);
      void provider.check({ ...needs, askOnly: true }).then((results) => this.#keep(provider.name, results));
    }
  }

  #keep(provider: string, results: CheckResult[]): void {
    const failures = results.filter(({ status }) => status === "failed");
    const known = this.results.get(provider) ?? [];
    for (const { subject, message, remedy } of failures) {
      if (known.some((each) => each.status === "failed" && each.subject === subject)) continue;
      this.#log.warn({ provider, subject, cause: message, remedy }, "provider check failed");
    }
    this.results.set(provider, results);
    this.#dueAt.set(provider, this.#clock.now() + (failures.length > 0 ? FAILED_FOR_MS : PASSED_FOR_MS));
  }
}
