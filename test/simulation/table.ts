export interface Change<T = any> {
  type: "ADDED" | "MODIFIED" | "DELETED";
  object: T;
}

/** One collection of an API server. Rows are never changed in place, so they can be handed out without a copy. */
export class Table<T = any> {
  readonly rows = new Map<string, T>();
  readonly listeners = new Set<(row: T, deleted: boolean) => void>();
  version = 1;
  /** The change that led to each version, from 2 on. */
  readonly #changes: Change<T>[] = [];
  readonly #nameOf: (row: T) => string;
  readonly #stamp: (row: T, version: string) => T;

  constructor(nameOf: (row: T) => string, stamp: (row: T, version: string) => T) {
    this.#nameOf = nameOf;
    this.#stamp = stamp;
  }

  get = (name: string) => this.rows.get(name);
  all = () => [...this.rows.values()];
  changesAfter = (version: number) => this.#changes.slice(version - 1);

  put(row: T) {
    const stamped = this.#stamp(row, String(++this.version));
    this.#changes.push({ type: this.rows.has(this.#nameOf(row)) ? "MODIFIED" : "ADDED", object: stamped });
    this.rows.set(this.#nameOf(row), stamped);
    for (const listener of this.listeners) listener(stamped, false);
    return stamped;
  }

  /** Writes only if a field differs. */
  change(name: string, fields: Partial<T>) {
    const row = this.rows.get(name);
    if (!row) return;
    for (const key in fields) if (row[key] !== fields[key]) return void this.put({ ...row, ...fields });
  }

  /** Returns a function that undoes every change from now on, and tells no listener. */
  backUp() {
    const [rows, version] = [new Map(this.rows), this.version];
    return () => {
      this.rows.clear();
      for (const [name, row] of rows) this.rows.set(name, row);
      this.version = version;
      this.#changes.length = version - 1;
    };
  }

  remove(name: string) {
    const row = this.rows.get(name);
    if (!row) return;
    this.rows.delete(name);
    const last = this.#stamp(row, String(++this.version));
    this.#changes.push({ type: "DELETED", object: last });
    for (const listener of this.listeners) listener(last, true);
  }
}

/** Of whole Kubernetes objects. */
export const objectTable = () =>
  new Table(
    (row) => row.metadata.name,
    (row, resourceVersion) => ({ ...row, metadata: { ...row.metadata, resourceVersion } }),
  );

/** Of objects in the cut-down form that a provider's port hands over. */
export const flatTable = <T extends { name: string; version: string }>() =>
  new Table<T>(
    (row) => row.name,
    (row, version) => ({ ...row, version }),
  );
