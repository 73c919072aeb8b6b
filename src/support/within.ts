import type { Clock } from "./clock.ts";

/** What `work` gives, or undefined if that takes more than `ms`. The work goes on. */
export function within<T>(clock: Clock, ms: number, work: Promise<T>): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const cancel = clock.after(ms, () => resolve(undefined));
    void work.then(resolve, reject).finally(cancel);
  });
}
