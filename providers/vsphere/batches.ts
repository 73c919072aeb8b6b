/** Which of a VM's disks go in one task. What a refusal has taught is kept for the next detach. */
const UNTRIED = { batch: 0, refuses: false };

export class Batches {
  readonly #disks = new Map<string, { batch: number; refuses: boolean }>();
  #serial = 0;

  /** Disks that may go together, of those that are `left`. One known to refuse goes alone, and last. */
  next(left: readonly string[]): string[] {
    const of = (id: string): typeof UNTRIED => this.#disks.get(id) ?? UNTRIED;
    const [first] = left.map(of).toSorted((a, b) => Number(a.refuses) - Number(b.refuses) || a.batch - b.batch);
    return left.filter((id) => of(id).batch === first?.batch);
  }

  halve(ids: readonly string[]): void {
    const middle = ids.length >> 1;
    for (const half of [ids.slice(0, middle), ids.slice(middle)]) {
      const batch = ++this.#serial;
      for (const id of half) this.#disks.set(id, { batch, refuses: false });
    }
  }

  blame(id: string): void {
    this.#disks.set(id, { batch: ++this.#serial, refuses: true });
  }

  keepOnly(ids: readonly string[]): void {
    for (const id of this.#disks.keys()) if (!ids.includes(id)) this.#disks.delete(id);
  }
}
