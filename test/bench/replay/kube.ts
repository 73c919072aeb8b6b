/** Adds copies of recorded objects to a real API server's lists and watches. All else reaches the server unchanged. */
import { randomUUID } from "node:crypto";
import type { ServerResponse } from "node:http";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { pathOf } from "../../../src/kube/paths.ts";
import { NODE_VMS } from "../../lab/cluster.ts";
import type { Detour } from "../../lab/infra.ts";
import { type Front, passOn, startFront, type Visit } from "./front.ts";
import { copyOf, type Track } from "./tape.ts";

const RECORDS = pathOf(NODE_VMS, {});

interface Channel {
  size(): number;
  item(index: number): string;
  /** The last version that came from the real server. */
  realVersion: string;
  /** It serves one watcher. Events wait here while that one reconnects. */
  watcher?: ServerResponse;
  backlog?: string[];
}

export class KubeReplay {
  front!: Front;
  /** The copies' NodeVMs by name, as the bridge wrote them. */
  readonly records = new Map<string, any>();
  readonly #tracks: Map<string, Track>;
  readonly #channels = new Map<string, Channel>();
  /** By path and copy, once it has changed. */
  readonly #changes = new Map<string, { version: number; at: string }>();

  private constructor(tracks: Track[], copies: number) {
    this.#tracks = new Map(tracks.map((track) => [track.path, track]));
    for (const track of tracks) {
      const item = (index: number) => this.#text(track, (index % copies) + 1, Math.floor(index / copies));
      this.#channels.set(track.path, { size: () => copies * track.stencils.length, item, realVersion: "" });
    }
    let listed: any[] = [];
    const size = () => (listed = [...this.records.values()]).length;
    this.#channels.set(RECORDS, { size, item: (index) => JSON.stringify(listed[index]), realVersion: "" });
  }

  static async start(upstream: Detour, tracks: Track[], copies: number): Promise<KubeReplay> {
    const replay = new KubeReplay(tracks, copies);
    replay.front = await startFront(upstream, (visit) => replay.#serve(visit));
    return replay;
  }

  /** The copy's object gets a new version, and a Lease a new `renewTime`: only that is a heartbeat. */
  touch(track: Track, copy: number): void {
    const key = `${track.path}/${copy}`;
    const at = new Date().toISOString().replace("Z", "000Z");
    this.#changes.set(key, { version: (this.#changes.get(key)?.version ?? 1) + 1, at });
    this.#announce(track.path, "MODIFIED", this.#text(track, copy, 0));
  }

  #text({ path, stencils }: Track, copy: number, stencil: number): string {
    const change = this.#changes.get(`${path}/${copy}`);
    const object = stencils[stencil](copy, change?.version);
    return change ? object.replace(/"renewTime":"[^"]*"/, `"renewTime":"${change.at}"`) : object;
  }

  #announce(path: string, type: string, object: string): void {
    const { watcher, backlog } = this.#channels.get(path)!;
    const line = `{"type":"${type}","object":${object}}\n`;
    if (watcher) watcher.write(line);
    else backlog?.push(line);
  }

  async #serve(visit: Visit): Promise<unknown> {
    const { method, url, body } = visit;
    const { pathname, searchParams: query } = url;
    const channel = this.#channels.get(pathname);
    // These select the pods of one real node or VM.
    const narrowed = query.has("fieldSelector") || query.get("labelSelector")?.includes(" in ");
    if (method === "GET" && channel && !narrowed) {
      return query.has("watch") ? this.#watch(visit, channel) : this.#list(visit, channel);
    }
    const cut = pathname.lastIndexOf("/");
    const creates = method === "POST" && pathname === RECORDS;
    const [path, name] = creates
      ? [RECORDS, JSON.parse(body).metadata.name]
      : [pathname.slice(0, cut), pathname.slice(cut + 1)];
    if (copyOf(name) === 0 || !this.#channels.has(path)) return passOn(visit);
    if (path === RECORDS) return this.#record(visit, name);
    if (method !== "GET") return answer(visit, 405, "{}");
    const track = this.#tracks.get(path)!;
    const texts = track.stencils.map((_, stencil) => this.#text(track, copyOf(name), stencil));
    return answerWith(
      visit,
      name,
      texts.find((each) => JSON.parse(each).metadata.name === name),
    );
  }

  /** The real objects come first, in one page, so that the watch starts from a real version. */
  async #list(visit: Visit, channel: Channel): Promise<void> {
    const { searchParams: query } = visit.url;
    const [limit, from] = [Number(query.get("limit")), Number(query.get("continue"))];
    let items: string[];
    if (query.has("continue")) {
      items = Array.from({ length: Math.min(limit, channel.size() - from) }, (_, index) => channel.item(from + index));
    } else {
      query.delete("limit");
      const real = JSON.parse(await text(await visit.forward()));
      channel.realVersion = real.metadata.resourceVersion;
      channel.backlog = [];
      items = real.items.map((item: object) => JSON.stringify(item));
    }
    const next = query.has("continue") ? from + items.length : 0;
    const metadata = {
      resourceVersion: channel.realVersion,
      continue: next < channel.size() ? String(next) : undefined,
    };
    answer(visit, 200, `{"metadata":${JSON.stringify(metadata)},"items":[${items.join(",")}]}`);
  }

  async #watch({ url, response, forward }: Visit, channel: Channel): Promise<void> {
    url.searchParams.set("resourceVersion", channel.realVersion);
    const reply = await forward();
    response.writeHead(reply.statusCode ?? 502, { "content-type": "application/json" }).flushHeaders();
    for (const line of channel.backlog?.splice(0) ?? []) response.write(line);
    channel.watcher = response;
    const leave = () => channel.watcher === response && (channel.watcher = undefined);
    response.on("close", leave);
    for await (const line of createInterface({ input: reply })) {
      channel.realVersion = JSON.parse(line).object.metadata.resourceVersion ?? channel.realVersion;
      response.write(`${line}\n`);
    }
    leave();
    response.end();
  }

  #record(visit: Visit, name: string): void {
    const { method, body } = visit;
    const stored = this.records.get(name);
    if (method === "GET") return answerWith(visit, name, stored && JSON.stringify(stored));
    const sent = JSON.parse(body);
    const part = (path: string) => sent.find((operation: any) => operation.path === path).value;
    const record = stored ? { ...stored, spec: part("/spec"), status: part("/status") } : sent;
    const resourceVersion = String(Number(stored?.metadata.resourceVersion ?? 0) + 1);
    record.metadata = { uid: randomUUID(), ...record.metadata, resourceVersion };
    this.records.set(name, record);
    answer(visit, stored ? 200 : 201, JSON.stringify(record));
    this.#announce(RECORDS, stored ? "MODIFIED" : "ADDED", JSON.stringify(record));
  }
}

function answer({ response }: Visit, status: number, body: string): void {
  response.writeHead(status, { "content-type": "application/json" }).end(body);
}

function answerWith(visit: Visit, name: string, object: string | undefined): void {
  const missing = { kind: "Status", code: 404, reason: "NotFound", details: { name } };
  answer(visit, object ? 200 : 404, object ?? JSON.stringify(missing));
}
