/** An API server on vitest's fake timers. It takes the place of `Transport`, so all above the socket is real. */
import { KubeError } from "../../src/kube/errors.ts";
import type { Exchange } from "../../src/kube/transport.ts";

const PATH = /^\/(?:api\/v1|apis\/[^/]+\/[^/]+)(?:\/namespaces\/([^/]+))?\/([^/]+)(?:\/([^/]+))?$/;

export const pass = (ms: number) => new Promise<void>((resolve) => setTimeout(resolve, ms));
const refusal = (code: number, name?: string) =>
  KubeError.fromReply("The call", code, { kind: "Status", details: { name } }, code === 429 ? "1" : undefined);

interface Watcher {
  onOpen: () => void;
  onLine: (line: unknown) => void;
}

interface Change {
  collection: string;
  type: string;
  object: any;
}

export class VirtualApi {
  /** Each request is this late. */
  latencyMs = 2;
  /** The share of requests that get a 429. */
  throttled = 0;
  /** A request is lost, or it lands and its answer is lost. */
  loses: (exchange: Exchange) => "request" | "answer" | undefined = () => undefined;
  /** What becomes of a watch from a version that the server has not reached. */
  futureWatch: "hang" | 504 = "hang";
  hasCrd = true;
  readonly requests: string[] = [];
  readonly #random: () => number;
  readonly #watches = new Set<{ hear(change: Change): void; cut(): void }>();
  /** The version of each change is its place here, from 1. */
  #history: Change[] = [{ collection: "", type: "ADDED", object: {} }];
  #objects = new Map<string, any>();
  #uids = 0;

  constructor(random: () => number) {
    this.#random = random;
  }

  get(collection: string, name: string) {
    return this.#objects.get(`${collection}/${name}`);
  }

  put(collection: string, given: any) {
    const before = this.get(collection, given.metadata.name);
    const uid = before?.metadata.uid ?? `uid-${++this.#uids}`;
    return this.#change(collection, before ? "MODIFIED" : "ADDED", { ...given, metadata: { ...given.metadata, uid } });
  }

  remove(collection: string, name: string) {
    return this.#change(collection, "DELETED", this.get(collection, name));
  }

  deleteCrd() {
    for (const { metadata } of this.#all("nodevms")) this.remove("nodevms", metadata.name);
    this.hasCrd = false;
    this.cutWatches();
  }

  /** The result restores etcd, and leaves the watches open and mute. */
  backUp(): () => void {
    const [history, objects] = [[...this.#history], new Map(this.#objects)];
    return () => {
      [this.#history, this.#objects] = [history, objects];
      for (const watch of this.#watches) watch.hear = () => {};
    };
  }

  cutWatches() {
    for (const watch of this.#watches) watch.cut();
  }

  /** Resolves when a request sent now has got through, or throws its 429. */
  async admit() {
    await pass(this.latencyMs);
    if (this.#random() < this.throttled) throw refusal(429);
  }

  async serve(exchange: Exchange, watcher?: Watcher): Promise<unknown> {
    this.requests.push(`${exchange.method} ${exchange.path}`);
    const lost = this.loses(exchange);
    if (lost === "request") return new Promise(() => {});
    await this.admit();
    const { pathname, searchParams } = new URL(exchange.path, "https://api.example");
    const [, namespace, plural, name] = PATH.exec(pathname)!;
    const collection = namespace ? `${namespace}/${plural}` : plural!;
    if (plural === "nodevms" && !this.hasCrd) throw refusal(404);
    if (watcher) return this.#watch(collection, searchParams, watcher);
    const reply = this.#answer(exchange, collection, name);
    return lost ? new Promise(() => {}) : reply;
  }

  #answer({ method, body }: Exchange, collection: string, name: string | undefined) {
    const sent = JSON.parse(body ?? "{}");
    if (method === "POST") {
      if (this.get(collection, sent.metadata.name)) throw refusal(409, sent.metadata.name);
      return this.put(collection, sent);
    }
    if (!name) return { metadata: { resourceVersion: String(this.#history.length) }, items: this.#all(collection) };
    const before = this.get(collection, name);
    if (!before) throw refusal(404, name);
    if (method === "GET") return before;
    const after = method === "PATCH" ? patched(before, sent) : sent;
    const { resourceVersion } = sent.preconditions ?? after.metadata;
    if (resourceVersion !== before.metadata.resourceVersion) throw refusal(409, name);
    return method === "DELETE" ? this.remove(collection, name) : this.put(collection, after);
  }

  #watch(collection: string, query: URLSearchParams, { onOpen, onLine }: Watcher) {
    const from = Number(query.get("resourceVersion"));
    if (from > this.#history.length && this.futureWatch === 504) throw refusal(504);
    const hear = (change: Change) => {
      if (change.collection === collection && Number(change.object.metadata.resourceVersion) > from) onLine(change);
    };
    onOpen();
    this.#history.slice(from).forEach(hear);
    const { promise, resolve, reject } = Promise.withResolvers<void>();
    const watch = { hear, cut: () => reject(new KubeError("unreachable", "socket hang up")) };
    this.#watches.add(watch);
    setTimeout(() => resolve(), Number(query.get("timeoutSeconds")) * 1000);
    return promise.finally(() => this.#watches.delete(watch));
  }

  #all(collection: string) {
    return [...this.#objects].filter(([key]) => key.startsWith(`${collection}/`)).map(([, object]) => object);
  }

  #change(collection: string, type: string, given: any) {
    const object = { ...given, metadata: { ...given.metadata, resourceVersion: String(this.#history.length + 1) } };
    const change = { collection, type, object };
    this.#history.push(change);
    if (type === "DELETED") this.#objects.delete(`${collection}/${object.metadata.name}`);
    else this.#objects.set(`${collection}/${object.metadata.name}`, object);
    for (const watch of this.#watches) watch.hear(change);
    return object;
  }
}

/** A merge patch, or the JSON patch of a record. */
function patched(target: any, patch: any): any {
  if (!Array.isArray(patch)) return merged(target, patch);
  const {
    "/metadata/resourceVersion": resourceVersion,
    "/spec": spec,
    "/status": status,
  } = Object.fromEntries(patch.map(({ path, value }) => [path, value]));
  return { ...target, metadata: { ...target.metadata, resourceVersion }, spec, status };
}

function merged(target: any, patch: any): any {
  if (typeof patch !== "object" || Array.isArray(patch)) return patch;
  const changes = Object.entries(patch).map(([key, value]) => [
    key,
    value === null ? undefined : merged(target?.[key], value),
  ]);
  return JSON.parse(JSON.stringify({ ...target, ...Object.fromEntries(changes) }));
}

/** Its connection carries the server. */
export class VirtualTransport {
  readonly connection: { api: VirtualApi };

  constructor(connection: { api: VirtualApi }) {
    this.connection = connection;
  }

  json = (exchange: Exchange) => this.#exchange(exchange);
  stream = (exchange: Exchange, onOpen: () => void, onLine: (line: unknown) => void) =>
    this.#exchange(exchange, onOpen, onLine);
  close() {}

  async #exchange(exchange: Exchange, onOpen?: () => void, onLine?: (line: unknown) => void) {
    const { guard, signal, deadlineMs } = exchange;
    guard?.();
    const { promise: failed, reject } = Promise.withResolvers<never>();
    const abort = () => reject(new KubeError("unreachable", "aborted"));
    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);
    const timer = setTimeout(() => reject(new KubeError("timeout", "no answer")), deadlineMs);
    let open = true;
    const watcher = onOpen && { onOpen: () => open && onOpen(), onLine: (line: unknown) => open && onLine!(line) };
    try {
      return await Promise.race([failed, this.connection.api.serve(exchange, watcher)]);
    } finally {
      open = false;
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
    }
  }
}
