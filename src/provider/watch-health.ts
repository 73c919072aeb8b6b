/** Whether a provider's cache can be used, and when the controller hears that every VM may have changed. */
import type { Log } from "../support/log.ts";
import type { NamedTimers } from "../support/timers.ts";

/** Rides out a lost login or a server's restart without rewriting every NodeVM twice. */
const BROKEN_GRACE_MS = 10_000;
/** A server that throttles us, or asks for a new list, is there. Getting back in may take several slow calls. */
const SLOW_GRACE_MS = 120_000;
/** Reconciling every node is costly, so a burst of new VMs shares one notification. */
const NOTIFY_ALL_DELAY_MS = 250;

export class WatchMonitor {
  /** As in `Provider.watch`. */
  notify: (vmId?: string) => void = () => {};
  /** Why the cache can't be used, once that has lasted. */
  outage: string | undefined;
  readonly #api: string;
  readonly #timers: NamedTimers;
  readonly #log: Log;
  /** The watch's latest error, which may be too recent to be an outage. */
  #problem: string | undefined;
  #everSynced = false;

  constructor(api: string, timers: NamedTimers, log: Log) {
    this.#api = api;
    this.#timers = timers;
    this.#log = log;
    this.outage = `The watch of ${api} has not started`;
  }

  /** The watch has been tried, and is in an outage. */
  get failing(): boolean {
    return this.outage !== undefined && this.#problem !== undefined;
  }

  notifyAllSoon(): void {
    this.#timers.start("notify", NOTIFY_ALL_DELAY_MS, () => this.notify());
  }

  /** `changed`: any VM may have changed, even if there was no outage. */
  synced(changed: boolean): void {
    this.#timers.cancel("broken");
    this.#timers.cancel("slow");
    const wasOut = this.outage !== undefined;
    if (this.failing) this.#log.info({}, `The watch of ${this.#api} works again`);
    this.outage = this.#problem = undefined;
    this.#everSynced = true;
    if (wasOut || changed) this.notify();
  }

  failed(problem: string, slow = false): void {
    const isNew = problem !== this.#problem;
    this.#problem = problem;
    if (!this.#everSynced && isNew) this.#beginOutage();
    if (this.outage !== undefined) return;
    const [timer, graceMs] = slow ? ["slow", SLOW_GRACE_MS] : ["broken", BROKEN_GRACE_MS];
    this.#timers.start(timer, graceMs, () => this.outage === undefined && this.#beginOutage());
  }

  #beginOutage(): void {
    this.outage = this.#problem;
    this.#log.warn({ error: this.outage }, `Cannot watch ${this.#api}`);
    this.notify();
  }
}
