/** The API server's side of one informer's watch, over all its connections. */
import type { WatchOptions } from "../../src/kube/client.ts";
import { KubeError } from "../../src/kube/errors.ts";
import { SILENCE_NOTICED_MS } from "./assumptions.ts";
import type { Process } from "./kernel.ts";
import type { Server, Watched } from "./network.ts";
import type { Change, Table } from "./table.ts";
import type { Universe } from "./universe.ts";

interface Connection {
  onEvent: (change: Change) => void;
  end: (error?: Error) => void;
  /** The last version that was sent. */
  version: number;
  /** Nothing gets through any more, not even its end. */
  silent?: boolean;
}

export class ApiWatch implements Watched {
  readonly process: Process;
  readonly #universe: Universe;
  readonly #server: Server;
  readonly #table: Table;
  #connection: Connection | undefined;
  /** Outlives a connection, as the lag of a server's watch cache does. */
  #lastDueAt = 0;
  /** Until then each new connection breaks. */
  #cutUntil = 0;
  /** The server no longer has the changes up to this version. */
  #compacted = 0;
  #broke = false;

  constructor(universe: Universe, process: Process, table: Table, server = universe.api.server) {
    this.#universe = universe;
    this.#server = server;
    this.process = process;
    this.#table = table;
    this.#server.watches.add(this);
    table.listeners.add(this.#onChange);
  }

  /** As `KubeClient.watch`. */
  async connect(options: WatchOptions<any>) {
    const { kernel } = this.#universe;
    const from = Number(options.resourceVersion);
    const admit = () => {
      if (kernel.now < this.#cutUntil) throw this.#server.client.errorOf("cut");
      if (from >= Math.min(this.#compacted, this.#table.version)) return;
      this.#universe.count("event: a watch expired, and its informer listed again");
      throw new KubeError("expired", "too old resource version", 410);
    };
    await this.#server.call(this.process, admit, { urgent: true, deadlineMs: SILENCE_NOTICED_MS });
    if (options.signal.aborted) return;
    if (this.#broke) this.#universe.count("event: a watch resumed after a break");
    this.#broke = false;
    await this.#stream(from, options);
  }

  stall(ms: number) {
    if (this.#connection && ms > SILENCE_NOTICED_MS) this.#connection.silent = true;
    this.#lastDueAt = Math.max(this.#lastDueAt, this.#universe.kernel.now + Math.min(ms, SILENCE_NOTICED_MS));
  }

  cut(ms: number) {
    const { kernel, wire } = this.#universe;
    const connection = this.#connection;
    this.#connection = undefined;
    this.#cutUntil = Math.max(this.#cutUntil, kernel.now + ms);
    if (ms > 0 || wire.chance(0.5)) kernel.after(ms, () => (this.#compacted = this.#table.version));
    kernel.after(1, () => connection?.end(this.#server.client.errorOf("cut")), this.process);
  }

  #stream(from: number, { timeoutSeconds, signal, onOpen, onEvent }: WatchOptions<any>) {
    const { process } = this;
    return new Promise<void>((resolve, reject) => {
      const abort = () => end();
      const end = (error?: Error) => {
        if (this.#connection === connection) this.#connection = undefined;
        cancelEnd();
        signal.removeEventListener("abort", abort);
        this.#broke = error !== undefined;
        if (error) reject(error);
        else resolve();
      };
      const connection: Connection = (this.#connection = { onEvent, end, version: from });
      let cancelEnd = process.after(timeoutSeconds * 1000, () => {
        if (!connection.silent) return end();
        const timeOut = () => end(this.#server.client.errorOf("timeout"));
        cancelEnd = process.after(SILENCE_NOTICED_MS - timeoutSeconds * 1000, timeOut);
      });
      signal.addEventListener("abort", abort);
      onOpen();
      this.#sendChanges(connection);
    });
  }

  #sendChanges(connection: Connection) {
    const { kernel, wire } = this.#universe;
    for (const change of this.#table.changesAfter(connection.version)) {
      const deliver = () => this.#connection === connection && !connection.silent && connection.onEvent(change);
      this.#lastDueAt = Math.max(this.#lastDueAt, kernel.now + wire.between(1, 25));
      kernel.after(this.#lastDueAt - kernel.now, deliver, this.process);
    }
    // A restored server sends nothing until it has caught up with the client.
    connection.version = Math.max(connection.version, this.#table.version);
  }

  readonly #onChange = () => {
    if (this.process.dead) {
      this.#server.watches.delete(this);
      this.#table.listeners.delete(this.#onChange);
    } else if (this.#connection) this.#sendChanges(this.#connection);
  };
}
