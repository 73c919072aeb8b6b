/** What every cached object keeps, however little else. */
export interface Versioned {
  name: string;
  uid: string;
  version: string;
}

type StoreListener<T> = (now: T | undefined, before: T | undefined) => void;

/** The side of a store that whatever fills it needs. */
export type StoreInput<T extends Versioned> = Pick<
  Store<T>,
  "get" | "holds" | "put" | "remove" | "tombstone" | "keepOnly" | "beginRead" | "rewind" | "rewound"
>;

/** Takes the answer to one read or list. An answer older than what was held when it was sent rewinds the store. */
interface FreshRead<T> {
  put(item: T): void;
  /** The resourceVersion of the collection. */
  at(version: string): void;
}

/** resourceVersions of one resource are decimal integers, too long for a double. */
export function isNewer(version: string, than: string): boolean {
  return version.length === than.length ? version > than : version.length > than.length;
}

/**
 * Objects by name, fed by a watch and by the replies to our own calls. It never goes back in time, so a lagging
 * watch can't make us repeat a write, unless a fresh read shows that etcd itself has.
 */
export class Store<T extends Versioned> {
  readonly #items = new Map<string, T>();
  /** UIDs that we know to be gone, until the watch says so too. */
  readonly #tombstones = new Set<string>();
  readonly #listeners: StoreListener<T>[] = [];
  readonly #relistingListeners: (() => void)[] = [];
  /** The highest version that the server has shown us. */
  #newest = "";
  /** From a rewind to the next complete list: the names whose versions mean nothing. */
  #unversioned: Set<string> | undefined;
  #epoch = new AbortController();

  /** From a rewind until a complete list is in. The objects are then those of a history that was undone. */
  get relisting(): boolean {
    return this.#unversioned !== undefined;
  }

  /** Aborts at the next rewind. */
  get rewound(): AbortSignal {
    return this.#epoch.signal;
  }

  get size(): number {
    return this.#items.size;
  }

  get(name: string): T | undefined {
    return this.#items.get(name);
  }

  /** This very version is held, so there is no need to decode it again. */
  holds({ name, uid, resourceVersion }: { name: string; uid: string; resourceVersion: string }): boolean {
    const held = this.#items.get(name);
    return held?.version === resourceVersion && held.uid === uid && !this.#unversioned?.has(name);
  }

  values(): IterableIterator<T> {
    return this.#items.values();
  }

  onChange(listener: StoreListener<T>): void {
    this.#listeners.push(listener);
  }

  /** Called at each rewind, before any restored object is put, and when the list after it is in. */
  onRelisting(listener: () => void): void {
    this.#relistingListeners.push(listener);
  }

  /** Groups the objects by `keysOf`, and returns the look-up. Call it before the store is filled. */
  index(keysOf: (item: T) => readonly (string | undefined)[]): (key: string) => readonly T[] {
    const groups = new Map<string, T[]>();
    this.#listeners.unshift((now, before) => {
      for (const key of before ? keysOf(before) : []) {
        if (key === undefined) continue;
        const rest = groups.get(key)?.filter((item) => item !== before) ?? [];
        if (rest.length > 0) groups.set(key, rest);
        else groups.delete(key);
      }
      for (const key of now ? keysOf(now) : []) {
        // Replaced, not grown in place, so that a group once handed out stays a snapshot.
        if (key !== undefined && now) groups.set(key, groups.get(key)?.concat(now) ?? [now]);
      }
    });
    return (key) => groups.get(key) ?? [];
  }

  put(item: T): void {
    const before = this.#items.get(item.name);
    const outdated = before && !this.#unversioned?.delete(item.name) && !isNewer(item.version, before.version);
    if (outdated || this.#tombstones.has(item.uid)) return;
    this.#noteVersion(item.version);
    this.#items.set(item.name, item);
    for (const listener of this.#listeners) listener(item, before);
  }

  /** Call it before sending a read or a list that the server answers from its present state. */
  beginRead(): FreshRead<T> {
    const [newest, epoch] = [this.#newest, this.#epoch];
    const check = (version: string, held: string): void => {
      // What came in while the read was under way may well be newer than its answer.
      if (epoch === this.#epoch && isNewer(held, version) && !isNewer(held, newest)) this.rewind();
    };
    return {
      at: (version) => check(version, newest),
      put: (item) => {
        const held = this.#items.get(item.name);
        if (held && !this.#unversioned?.has(item.name)) check(item.version, held.version);
        this.put(item);
      },
    };
  }

  /** Forgets every version. The objects stay until they are read again, since none was seen to be deleted. */
  rewind(): void {
    const ended = this.#epoch;
    this.#epoch = new AbortController();
    this.#unversioned = new Set(this.#items.keys());
    this.#newest = "";
    this.#tombstones.clear();
    ended.abort();
    for (const listener of this.#relistingListeners) listener();
  }

  /** The watch reported this object deleted. */
  remove(gone: Pick<T, "name" | "uid">): void {
    this.#tombstones.delete(gone.uid);
    const before = this.#items.get(gone.name);
    if (before?.uid !== gone.uid) return;
    this.#items.delete(gone.name);
    this.#unversioned?.delete(gone.name);
    for (const listener of this.#listeners) listener(undefined, before);
  }

  /** We learnt ahead of the watch that this object is gone, so its late events must not bring it back. */
  tombstone(gone: Pick<T, "name" | "uid">): void {
    if (this.#items.get(gone.name)?.uid !== gone.uid) return;
    this.remove(gone);
    this.#tombstones.add(gone.uid);
  }

  /** A complete list at `version` held these UIDs, so anything older that it lacks is gone. */
  keepOnly(uids: ReadonlySet<string>, version: string): void {
    for (const item of this.#items.values()) {
      if (!uids.has(item.uid) && (this.#unversioned?.has(item.name) || !isNewer(item.version, version)))
        this.remove(item);
    }
    for (const uid of this.#tombstones) if (!uids.has(uid)) this.#tombstones.delete(uid);
    this.#noteVersion(version);
    if (!this.#unversioned) return;
    this.#unversioned = undefined;
    for (const listener of this.#relistingListeners) listener();
  }

  #noteVersion(version: string): void {
    if (isNewer(version, this.#newest)) this.#newest = version;
  }
}
