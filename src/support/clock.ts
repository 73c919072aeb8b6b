/** All time comes through here, so that the simulation can run the product on a virtual clock. */
export interface Clock {
  /** Monotonic milliseconds. Every age that a decision rests on is measured with this. */
  now(): number;
  /** Milliseconds since the epoch, for timestamps that people read or that outlive the process. */
  wall(): number;
  /** Runs `callback` once after `ms`; the result cancels it. */
  after(ms: number, callback: () => void): () => void;
}

// Node fires a longer timer at once.
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => performance.now(),
  wall: () => Date.now(),
  after(ms, callback) {
    const timer = setTimeout(callback, Math.max(0, Math.min(ms, LONGEST_TIMER_MS)));
    return () => clearTimeout(timer);
  },
};

/** By the monotonic clock and by the wall clock. */
export interface Instant {
  at: number;
  wallMs: number;
}

export const instant = (clock: Clock, agoMs = 0): Instant => ({
  at: clock.now() - agoMs,
  wallMs: clock.wall() - agoMs,
});

/** The monotonic clock stands still while a machine is suspended, and the wall clock may jump. This believes the worse. */
export function ageOf(then: Instant, clock: Clock): number {
  return Math.max(clock.now() - then.at, clock.wall() - then.wallMs);
}

/** Resolves after `ms`, or as soon as `signal` aborts. */
export function sleep(clock: Clock, ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const finish = (): void => {
      cancel();
      signal?.removeEventListener("abort", finish);
      resolve();
    };
    const cancel = clock.after(ms, finish);
    signal?.addEventListener("abort", finish);
  });
}

/** RFC 3339 in whole seconds, the only form that Kubernetes hands back unchanged. */
export function kubeTime(wallMs: number): string {
  return new Date(wallMs).toISOString().replace(/\.\d+Z$/, "Z");
}

/** False if `work` outlasts `ms`. Its signal aborts either way. */
export function endsWithin(
  clock: Clock,
  ms: number,
  work: (signal: AbortSignal) => Promise<unknown>,
): Promise<boolean> {
  const over = new AbortController();
  const deadline = sleep(clock, ms, over.signal).then(() => false);
  return Promise.race([work(over.signal).then(() => true), deadline]).finally(() => over.abort());
}
