/** Runs a loop for each term that the election gives us, and hands the Lease over once its writes have ended. */
import { endsWithin } from "../support/clock.ts";
import { messageOf } from "../support/errors.ts";
import { Election, type ElectionOptions, type LeaseCalls } from "./leader.ts";

/** The stages of a shutdown. With `CLOSE_MS` they fit a pod's default grace period of 30 s. */
const SHUTDOWN_MS = { writes: 5000, release: 15_000 };
/** For closing whatever the loop worked with. */
export const CLOSE_MS = 5000;

export interface Term {
  /** No write starts after this call. Resolves when those under way have ended. */
  stop(): Promise<void>;
}

export interface LeadershipOptions<T> extends Omit<ElectionOptions, "onChange"> {
  /** Takes no Lease, and leads as soon as it campaigns. */
  dryRun?: boolean;
  begin: () => T;
}

export class Leadership<T extends Term> {
  readonly election: Election;
  readonly #options: LeadershipOptions<T>;
  readonly #endedTerms = new Set<Promise<void>>();
  #term: T | undefined;
  #campaign: Promise<void> | undefined;
  #resigning = new AbortController();
  #elected = false;
  #relisting = false;

  constructor(client: LeaseCalls, options: LeadershipOptions<T>) {
    this.#options = options;
    this.election = new Election(client, { ...options, onChange: (leading) => this.#setElected(leading) });
  }

  /** Undefined on a standby. */
  get term(): T | undefined {
    return this.#term;
  }

  campaign(as?: "controller" | "command"): void {
    this.#resigning = new AbortController();
    if (this.#options.dryRun) this.#setElected(true);
    else this.#campaign = this.election.run(this.#resigning.signal, as);
  }

  /** No term runs from a restore of etcd until the caches have been listed again. */
  setRelisting(relisting: boolean): void {
    if (relisting)
      this.#options.log.warn({}, "resourceVersions went back, as after a restore of etcd; starting afresh");
    this.#relisting = relisting;
    this.#update();
  }

  /** Stops writing and hands the Lease over. It may `campaign` again. */
  async stepDown(): Promise<void> {
    const { clock, log } = this.#options;
    const campaign = this.#campaign;
    this.#campaign = undefined;
    this.#resigning.abort();
    this.#update();
    await campaign;
    // If a write may still be under way, the Lease is left to run out.
    if ((await endsWithin(clock, SHUTDOWN_MS.writes, () => Promise.all(this.#endedTerms))) && campaign) {
      const warn = (error: unknown): void => log.warn({ cause: messageOf(error) }, "cannot release the Lease");
      await endsWithin(clock, SHUTDOWN_MS.release, (signal) => this.election.release(signal).catch(warn));
    }
    this.election.resign();
  }

  #setElected(elected: boolean): void {
    this.#elected = elected;
    this.#update();
  }

  #update(): void {
    const { namespace, name, log, dryRun, begin } = this.#options;
    const leads = this.#elected && !this.#relisting && !this.#resigning.signal.aborted;
    if (leads === (this.#term !== undefined)) return;
    const message = !leads ? "no longer leading" : dryRun ? "dry run: nothing will be written" : "leading";
    log.info({ lease: `${namespace}/${name}` }, message);
    if (this.#term) {
      const ended = this.#term.stop().finally(() => this.#endedTerms.delete(ended));
      this.#endedTerms.add(ended);
    }
    this.#term = leads ? begin() : undefined;
  }
}
