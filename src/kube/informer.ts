import { type Clock, sleep, systemClock } from "../support/clock.ts";
import { backoffMs } from "../support/retry.ts";
import type { KubeClient, KubeObject, Selection } from "./client.ts";
import { isKubeError } from "./errors.ts";
import type { Resource } from "./paths.ts";
import { isNewer, type StoreInput, type Versioned } from "./store.ts";

export type InformerCalls = Pick<KubeClient, "listPages" | "versionOf" | "watch">;

export interface InformerOptions<Raw, T extends Versioned> {
  resource: Resource;
  selection?: Selection;
  store: StoreInput<T>;
  /** Keeps only the fields that decisions use. */
  slim: (raw: Raw) => T;
  /** Called with each failure, and with undefined when the watch is open again. */
  onHealth?: (error: unknown) => void;
  /** How long one watch connection lasts, which bounds how long a silent one goes unnoticed. */
  watchSeconds?: number;
  clock?: Clock;
}

const FIRST_RETRY_MS = 100;
const LONGEST_RETRY_MS = 2000;
const REFUSED_RETRY_MS = 10_000;
const SHORTEST_WATCH_MS = 1000;

/** Keeps a store equal to a collection through restarts, expired versions, silent connections and restores of etcd. */
export class Informer<Raw extends KubeObject, T extends Versioned> {
  readonly #client: InformerCalls;
  readonly #options: InformerOptions<Raw, T>;
  #version: string | undefined;
  /** The store's `rewound` when `#version` was listed. */
  #listedIn: AbortSignal | undefined;
  #failures = 0;

  constructor(client: InformerCalls, options: InformerOptions<Raw, T>) {
    this.#client = client;
    this.#options = options;
  }

  /** One complete list into the store. It throws, so a command can fail at once where `run` would keep trying. */
  async sync(signal?: AbortSignal): Promise<void> {
    const { resource, selection = {}, store, slim } = this.#options;
    const uids = new Set<string>();
    const { rewound } = store;
    const read = store.beginRead();
    const onPage = (items: Raw[]): void => {
      for (const item of items) {
        uids.add(item.metadata.uid);
        if (!rewound.aborted) read.put(slim(item));
      }
    };
    const version = await this.#client.listPages(resource, selection, onPage, { signal });
    read.at(version);
    // Part of this list was compared with versions from before the restore.
    if (rewound.aborted) return this.sync(signal);
    this.#version = version;
    this.#listedIn = rewound;
    store.keepOnly(uids, version);
  }

  /** Lists if need be, then watches until `signal` aborts. Never rejects. */
  async run(signal: AbortSignal): Promise<void> {
    const { store, onHealth } = this.#options;
    while (!signal.aborted) {
      if (this.#listedIn?.aborted) this.#version = undefined;
      const { rewound } = store;
      await this.#follow(AbortSignal.any([signal, rewound]));
      if (rewound.aborted && !signal.aborted)
        onHealth?.(new Error("resourceVersions went back, as after a restore of etcd"));
    }
  }

  async #follow(signal: AbortSignal): Promise<void> {
    const { clock = systemClock } = this.#options;
    while (!signal.aborted) {
      const startedAt = clock.now();
      let pauseMs: number;
      try {
        if (this.#version === undefined) await this.sync(signal);
        else if (this.#failures > 0) await this.#checkVersion(this.#version, signal);
        if (signal.aborted) return;
        await this.#watch(signal);
        this.#failures = 0;
        pauseMs = SHORTEST_WATCH_MS - (clock.now() - startedAt);
      } catch (error) {
        if (signal.aborted) return;
        pauseMs = this.#failed(error, clock.now() - startedAt) * (0.5 + Math.random() / 2);
      }
      if (pauseMs > 0) await sleep(clock, pauseMs, signal);
    }
  }

  /** A restored server may accept a watch from a version that it has not reached, and send nothing. */
  async #checkVersion(ours: string, signal: AbortSignal): Promise<void> {
    const { resource, selection = {}, store } = this.#options;
    const version = await this.#client.versionOf(resource, selection, { signal });
    if (isNewer(ours, version) && !signal.aborted) store.rewind();
  }

  #failed(error: unknown, lastedMs: number): number {
    // A server restored from a backup answers "too large resource version" with a 504.
    if (isKubeError(error, "expired", "malformed") || (isKubeError(error, "server") && error.status === 504)) {
      this.#version = undefined;
    }
    this.#options.onHealth?.(error);
    this.#failures = lastedMs > REFUSED_RETRY_MS ? 1 : this.#failures + 1;
    const refused = isKubeError(error, "unauthorized", "denied", "notFound");
    return backoffMs(this.#failures, FIRST_RETRY_MS, refused ? REFUSED_RETRY_MS : LONGEST_RETRY_MS);
  }

  #watch(signal: AbortSignal): Promise<void> {
    const { resource, selection = {}, store, slim, onHealth, watchSeconds = 30 } = this.#options;
    return this.#client.watch<Raw>(resource, selection, {
      resourceVersion: this.#version ?? "",
      timeoutSeconds: watchSeconds,
      signal,
      onOpen: () => onHealth?.(undefined),
      onEvent: ({ type, object }) => {
        if (signal.aborted) return;
        // A deletion carries the object's last state, which may be the only event that shows it.
        const known = type === "BOOKMARK" || (type !== "DELETED" && store.holds(object.metadata));
        const item = known ? undefined : slim(object);
        if (item) store.put(item);
        if (item && type === "DELETED") store.remove(item);
        this.#version = object.metadata.resourceVersion;
      },
    });
  }
}
