import { Limiter, type Limits } from "../support/limiter.ts";
import { retryRead } from "../support/retry.ts";
import { RoundTrips } from "../support/round-trips.ts";
import type { Connection } from "./connection.ts";
import { isKubeError, KubeError, type StatusBody } from "./errors.ts";
import { pathOf, type Query, type Resource, type Where, withQuery } from "./paths.ts";
import { isWorthRereading, throughThrottling } from "./retries.ts";
import { type Exchange, Transport } from "./transport.ts";

export interface ObjectMeta {
  name: string;
  namespace?: string;
  uid: string;
  resourceVersion: string;
  generation?: number;
  creationTimestamp?: string;
  deletionTimestamp?: string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  finalizers?: string[];
  ownerReferences?: { kind: string; uid: string }[];
}

export interface KubeObject {
  metadata: ObjectMeta;
}

export interface Selection {
  namespace?: string;
  labelSelector?: string;
  fieldSelector?: string;
}

export interface CallOptions {
  /** Runs after any queueing, just before each try leaves, and stops it by throwing. */
  guard?: () => void;
  deadlineMs?: number;
  signal?: AbortSignal;
  onDate?: Exchange["onDate"];
  /** Skips the limiter. For the leader's Lease, which must not wait behind a mass recovery. */
  urgent?: boolean;
  /** The server checks a write, with its admission, and stores nothing. KubeVirt's subresources ignore this. */
  dryRun?: boolean;
  /** Owns the fields that a write changes, in place of `nodebridge`. */
  fieldManager?: string;
}

export interface DeleteOptions extends CallOptions {
  preconditions: { uid: string; resourceVersion?: string };
  gracePeriodSeconds?: number;
}

export interface CallReport {
  method: string;
  resource: string;
  /** It read a collection, not one object. */
  list?: boolean;
  seconds: number;
  error?: KubeError;
}

export interface WatchEvent<T> {
  type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK";
  object: T;
}

export interface WatchOptions<T> {
  resourceVersion: string;
  /** The server ends the watch after this long, so one that outlives it is a silent connection. */
  timeoutSeconds: number;
  signal: AbortSignal;
  onOpen: () => void;
  onEvent: (event: WatchEvent<T>) => void;
}

type Request = Omit<Exchange, "deadlineMs"> & Pick<CallReport, "list">;

interface Page<T> {
  metadata?: { continue?: string; resourceVersion?: string };
  items?: T[] | null;
}

export const DEFAULT_LIMITS: Limits = { concurrency: 32, requestsPerSecond: 300, burst: 1000 };
/** Outlasts an admission webhook that hangs for its default 10 s on a slow API server. */
export const REQUEST_DEADLINE_MS = 20_000;
const LIST_DEADLINE_MS = 30_000;
/** A server that has been quick gets this long for a first try at a read, in case the connection is dead. */
const FIRST_TRY_MS = 5000;
const SHORTEST_QUIET_WATCH_MS = 500;
const WATCH_SLACK_MS = 5000;
const PAGE_SIZE = 250;

/** Typed calls to one API server. Reads are retried; a write is sent again only after a 429. */
export class KubeClient {
  readonly #transport: Transport;
  readonly #limiter: Limiter;
  readonly #deadlineMs: number;
  readonly #reads = new RoundTrips();
  readonly #listeners: ((report: CallReport) => void)[] = [];

  constructor(connection: Connection, limits: Limits = DEFAULT_LIMITS, deadlineMs = REQUEST_DEADLINE_MS) {
    this.#deadlineMs = deadlineMs;
    this.#transport = new Transport(connection);
    this.#limiter = new Limiter(limits);
  }

  get connection(): Connection {
    return this.#transport.connection;
  }

  /** Swaps in new credentials. Watches take them up when they next reconnect. */
  use(connection: Connection): void {
    this.#transport.use(connection);
  }

  onCall(listener: (report: CallReport) => void): void {
    this.#listeners.push(listener);
  }

  close(): void {
    this.#transport.close();
  }

  /** Undefined only when the server says that this very object does not exist. */
  async get<T extends KubeObject>(resource: Resource, where: Where, options?: CallOptions): Promise<T | undefined> {
    try {
      const object = await this.#readOne(resource, pathOf(resource, where), options);
      if (isObject(object) && object.metadata.name === where.name) return object as T;
      throw new KubeError("malformed", `GET ${pathOf(resource, where)} answered with something else`);
    } catch (error) {
      if (isKubeError(error, "notFound") && error.objectName === where.name) return undefined;
      throw error;
    }
  }

  /** The complete, current collection, or an error. */
  async list<T extends KubeObject>(resource: Resource, selection: Selection = {}, options?: CallOptions): Promise<T[]> {
    const all: T[] = [];
    await this.listPages<T>(resource, selection, (items) => all.push(...items), options);
    return all;
  }

  /** As `list`, holding one page at a time. Returns the resourceVersion to watch from. */
  async listPages<T extends KubeObject>(
    resource: Resource,
    selection: Selection,
    onPage: (items: T[]) => void,
    options?: CallOptions,
  ): Promise<string> {
    let token: string | undefined;
    for (;;) {
      const page = await this.#page<T>(resource, selection, { limit: PAGE_SIZE, continue: token }, options);
      onPage(page.items);
      token = page.token;
      if (!token) return page.version;
    }
  }

  /** The collection's resourceVersion now, for the price of one object. */
  async versionOf(resource: Resource, selection: Selection, options?: CallOptions): Promise<string> {
    return (await this.#page(resource, selection, { limit: 1 }, options)).version;
  }

  create<T>(resource: Resource, where: Where, body: unknown, options?: CallOptions): Promise<T> {
    return this.#write("POST", resource, where, body, options);
  }

  /** Replaces an object, or calls a subresource such as KubeVirt's `stop`. */
  put<T>(resource: Resource, where: Where, body: unknown, options?: CallOptions): Promise<T> {
    return this.#write("PUT", resource, where, body, options);
  }

  /** An array is a JSON patch; anything else is a merge patch. */
  patch<T>(resource: Resource, where: Where, patch: unknown, options?: CallOptions): Promise<T> {
    return this.#write("PATCH", resource, where, patch, options);
  }

  /** The object as the server last held it, or undefined if it answered with a Status. */
  async delete<T extends KubeObject>(resource: Resource, where: Where, options: DeleteOptions): Promise<T | undefined> {
    const { preconditions, gracePeriodSeconds } = options;
    // Kubernetes ignores the query of a DELETE that has a body.
    const body = { preconditions, gracePeriodSeconds, dryRun: options.dryRun ? ["All"] : undefined };
    const reply = await this.#write("DELETE", resource, where, body, options);
    return isObject(reply) ? (reply as T) : undefined;
  }

  /** One watch connection, until the server ends it. `Informer` keeps one going. */
  async watch<T extends KubeObject>(resource: Resource, selection: Selection, options: WatchOptions<T>): Promise<void> {
    const { resourceVersion, timeoutSeconds, signal, onOpen, onEvent } = options;
    const query = { watch: "true", allowWatchBookmarks: "true", resourceVersion, timeoutSeconds };
    const path = collectionPath(resource, selection, query);
    const deadlineMs = timeoutSeconds * 1000 + WATCH_SLACK_MS + this.#reads.worstMs;
    const exchange = { method: "GET", path, signal, deadlineMs };
    let emptyUntil = 0;
    const opened = (): void => {
      emptyUntil = performance.now() + SHORTEST_QUIET_WATCH_MS;
      onOpen();
    };
    const onLine = (line: unknown): void => {
      emptyUntil = 0;
      const event = line as { type?: string; object?: StatusBody & Partial<KubeObject> } | null;
      const what = `The watch of ${resource.plural}`;
      if (event?.type === "ERROR") throw KubeError.fromReply(what, event.object?.code ?? 500, event.object);
      if (!event?.object?.metadata?.resourceVersion) throw new KubeError("malformed", `${what} sent no object`);
      onEvent(event as WatchEvent<T>);
    };
    await throughThrottling(() => this.#transport.stream(exchange, opened, onLine), this.#deadlineMs, signal);
    // A gateway that answers 200 with nothing, or with its sign-in page, must not pass for a healthy, quiet watch.
    if (performance.now() < emptyUntil) {
      throw new KubeError("malformed", `The watch of ${resource.plural} ended at once, with no event`);
    }
  }

  async #page<T>(resource: Resource, selection: Selection, query: Query, options?: CallOptions) {
    const request = { path: collectionPath(resource, selection, query), list: true };
    const deadlineMs = Math.max(LIST_DEADLINE_MS, this.#deadlineMs);
    const page = (await this.#read(resource, request, { deadlineMs, ...options })) as Page<T> | null;
    const items = page?.items === null ? [] : page?.items;
    const version = page?.metadata?.resourceVersion;
    if (!Array.isArray(items) || !version || !items.every(isObject)) {
      throw new KubeError("malformed", `GET ${pathOf(resource, selection)} did not answer with a list`);
    }
    return { items, version, token: page?.metadata?.continue };
  }

  async #readOne(resource: Resource, path: string, options: CallOptions = {}): Promise<unknown> {
    const deadlineMs = Math.max(FIRST_TRY_MS, 3 * this.#reads.worstMs);
    if (options.deadlineMs === undefined && deadlineMs < this.#deadlineMs) {
      try {
        return await this.#read(resource, { path }, { ...options, deadlineMs });
      } catch (error) {
        if (!isKubeError(error, "timeout")) throw error;
      }
    }
    return this.#read(resource, { path }, options);
  }

  #read(resource: Resource, request: Pick<Request, "path" | "list">, options: CallOptions): Promise<unknown> {
    const worthRetrying = (error: Error): boolean => isWorthRereading(error) && !options.signal?.aborted;
    return retryRead(() => this.#call(resource, { method: "GET", ...request }, options), worthRetrying);
  }

  async #write<T>(method: string, resource: Resource, where: Where, body: unknown, options: CallOptions = {}) {
    const { dryRun, fieldManager } = options;
    const path = withQuery(pathOf(resource, where), { dryRun: dryRun ? "All" : undefined, fieldManager });
    const patchType = Array.isArray(body) ? "application/json-patch+json" : "application/merge-patch+json";
    const contentType = method === "PATCH" ? patchType : "application/json";
    const reply = await this.#call(resource, { method, path, body: JSON.stringify(body), contentType }, options);
    const bodyIsOptional = method === "DELETE" || where.subresource !== undefined;
    if (!bodyIsOptional && !(reply as Partial<KubeObject> | null | undefined)?.metadata) {
      throw new KubeError("malformed", `${method} ${path} did not answer with the object`);
    }
    return reply as T;
  }

  #call(resource: Resource, { list, ...request }: Request, options: CallOptions): Promise<unknown> {
    const { guard, signal, onDate, deadlineMs = this.#deadlineMs } = options;
    const send = async (): Promise<unknown> => {
      const startedAt = performance.now();
      const report = (error?: KubeError): void => {
        const now = performance.now();
        if (request.method === "GET" && (!error || error.status)) this.#reads.note(now - startedAt, now);
        const seconds = (now - startedAt) / 1000;
        for (const listener of this.#listeners) {
          listener({ method: request.method, resource: resource.plural, list, seconds, error });
        }
      };
      try {
        const reply = await this.#transport.json({ ...request, guard, signal, onDate, deadlineMs });
        report();
        return reply;
      } catch (error) {
        if (error instanceof KubeError) report(error);
        throw error;
      }
    };
    return throughThrottling(() => (options.urgent ? send() : this.#limiter.run(send)), deadlineMs, signal);
  }
}

function collectionPath(resource: Resource, { namespace, ...selectors }: Selection, query: Query): string {
  return withQuery(pathOf(resource, { namespace }), { ...selectors, ...query });
}

function isObject(value: unknown): value is KubeObject {
  const metadata = (value as Partial<KubeObject> | null | undefined)?.metadata;
  return typeof metadata?.name === "string" && typeof metadata.uid === "string";
}
