const MEMORY_MS = 30_000;

/** The slowest of the answers that came within 30 s of the latest. */
export class RoundTrips {
  /** Slowest and oldest first. */
  #samples: { ms: number; at: number }[] = [];

  get worstMs(): number {
    return this.#samples[0]?.ms ?? 0;
  }

  note(ms: number, at: number): void {
    this.#samples = this.#samples.filter((each) => each.ms > ms && at - each.at < MEMORY_MS);
    this.#samples.push({ ms, at });
  }
}
