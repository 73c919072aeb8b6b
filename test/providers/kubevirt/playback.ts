/** Plays a recording as an API server would. It takes the place of `Transport`, so all above the socket is real. */
import { KubeError } from "../../../src/kube/errors.ts";
import { parseSelector } from "../../../src/kube/selector.ts";
import type { Exchange } from "../../../src/kube/transport.ts";
import type { Recording, WatchEvent } from "./recorded/load.ts";

const PATH = /^\/(?:api\/v1|apis\/[^/]+\/[^/]+)(?:\/namespaces\/[^/]+)?\/([^/]+)(?:\/([^/]+))?$/;

export class Playback {
  readonly #recording: Recording;
  readonly #objects = new Map<string, WatchEvent>();
  readonly #watches = new Set<(event: WatchEvent) => void>();

  constructor(recording: Recording) {
    this.#recording = recording;
  }

  all(kind: WatchEvent["kind"]): any[] {
    return [...this.#objects.values()].filter((event) => event.kind === kind).map(({ object }) => object);
  }

  play(event: WatchEvent) {
    const key = `${event.kind}/${event.object.metadata.name}`;
    if (event.type === "DELETED") this.#objects.delete(key);
    else this.#objects.set(key, event);
    for (const hear of this.#watches) hear(event);
  }

  read(exchange: Exchange) {
    const { name, fits } = this.#parse(exchange);
    const items = [...this.#objects.values()].filter(fits).map(({ object }) => object);
    if (name === undefined) return { metadata: { resourceVersion: "1" }, items };
    const found = items.find(({ metadata }) => metadata.name === name);
    if (!found) throw KubeError.fromReply(exchange.path, 404, { kind: "Status", details: { name } });
    return found;
  }

  watch(exchange: Exchange, onOpen: () => void, onLine: (line: unknown) => void) {
    const { fits } = this.#parse(exchange);
    const hear = (event: WatchEvent) => fits(event) && onLine(event);
    this.#watches.add(hear);
    onOpen();
    return new Promise<void>((_, reject) =>
      exchange.signal!.addEventListener("abort", () => {
        this.#watches.delete(hear);
        reject(new KubeError("unreachable", "The watch was closed"));
      }),
    );
  }

  #parse({ method, path }: Exchange) {
    if (method !== "GET") throw new Error(`A recording takes no writes: ${method} ${path}`);
    const { pathname, searchParams } = new URL(path, "https://infra.example.com");
    const [, plural, name] = PATH.exec(pathname)!;
    const clusterWide = !pathname.includes("/namespaces/");
    if (clusterWide && !this.#recording.seesHosts) throw KubeError.fromReply(path, 403, { kind: "Status" });
    const selects = parseSelector(searchParams.get("labelSelector") ?? "")!;
    const fits = ({ kind, object }: WatchEvent) =>
      `${kind.toLowerCase()}s` === plural && selects(object.metadata.labels);
    return { name, fits };
  }
}

/** Its connection carries the playback. */
export class PlaybackTransport {
  readonly connection: { playback: Playback };

  constructor(connection: { playback: Playback }) {
    this.connection = connection;
  }

  json = async (exchange: Exchange) => this.connection.playback.read(exchange);
  stream = async (exchange: Exchange, onOpen: () => void, onLine: (line: unknown) => void) =>
    this.connection.playback.watch(exchange, onOpen, onLine);
  close() {}
}
