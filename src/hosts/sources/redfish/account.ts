/**
 * Keeps one username and password from being locked. BMCs that share them may share one count of failures too, in a
 * directory such as LDAP, and three failures can be enough.
 */
import pLimit from "p-limit";
import type { Clock } from "../../../support/clock.ts";
import { backoffMs } from "../../../support/retry.ts";
import { BmcError } from "./wire.ts";

/** Over twice the half hour that a count usually lasts, so it lapses however two replicas' tries fall. */
const FIRST_PAUSE_MS = 65 * 60_000;
const LONGEST_PAUSE_MS = 12 * 3_600_000;
/** A password that was accepted this lately is taken to be right. */
const VOUCHED_MS = 10_000;

export class Account {
  readonly #clock: Clock;
  readonly #oneAtATime = pLimit(1);
  readonly #refusals = new Map<string, { count: number; until: number; error: BmcError }>();
  #accepted: { at: number; by: string } | undefined;
  #pause: { until: number; by: string; count: number } | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get vouched(): boolean {
    return this.#accepted !== undefined && this.#clock.now() - this.#accepted.at < VOUCHED_MS;
  }

  /** Throws while the password may not be sent to this BMC. */
  assertOpen(bmc: string): void {
    const now = this.#clock.now();
    const refusal = this.#refusals.get(bmc);
    if (refusal && now < refusal.until) throw refusal.error;
    if (this.#pause && now < this.#pause.until)
      throw new BmcError("BmcLoginPaused", `is not asked, since ${this.#pause.by} refused the login that they share`);
  }

  /** `send` carries the password, and throws `BmcLoginRefused` if that is refused. */
  async attempt<T>(bmc: string, send: () => Promise<T>, accepted: (result: T) => boolean): Promise<T> {
    const run = async (): Promise<T> => {
      this.assertOpen(bmc);
      try {
        const result = await send();
        if (accepted(result)) this.#noteAccepted(bmc);
        return result;
      } catch (error) {
        if (error instanceof BmcError && error.reason === "BmcLoginRefused") this.#noteRefused(bmc, error);
        throw error;
      }
    };
    // A password that may be wrong is out with one BMC at a time.
    const alone = this.vouched
      ? undefined
      : await this.#oneAtATime(async () => (this.vouched ? undefined : { result: await run() }));
    return alone ? alone.result : run();
  }

  #noteAccepted(bmc: string): void {
    this.#accepted = { at: this.#clock.now(), by: bmc };
    this.#refusals.delete(bmc);
    this.#pause = undefined;
  }

  #noteRefused(bmc: string, error: BmcError): void {
    const now = this.#clock.now();
    const pauseMs = (count: number): number => backoffMs(count, FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
    const count = (this.#refusals.get(bmc)?.count ?? 0) + 1;
    // Longer than the others' pause, so that the next try goes to another BMC.
    this.#refusals.set(bmc, { count, until: now + pauseMs(count + 1), error });
    // If another BMC has just accepted the password, this one has an account of its own.
    if (!this.vouched || this.#accepted?.by === bmc) {
      const pauses = (this.#pause?.count ?? 0) + 1;
      this.#pause = { until: now + pauseMs(pauses), by: bmc, count: pauses };
    }
    this.#accepted = undefined;
  }
}
