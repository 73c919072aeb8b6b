/** Stands in for the informers behind a provider's port. */
import type { StoreInput, Versioned } from "../../src/kube/store.ts";
import { SILENCE_NOTICED_MS } from "./assumptions.ts";
import type { Process } from "./kernel.ts";
import type { Server, Watched } from "./network.ts";
import type { Table } from "./table.ts";
import type { Universe } from "./universe.ts";

export interface Follower {
  store: Pick<StoreInput<Versioned>, "put" | "remove" | "keepOnly">;
  slim?: (row: any) => any;
  onList?: () => void;
  onHealth?: (error: Error | undefined) => void;
}

/** A list, events in order, and a new list after a break. */
export class PortWatch implements Watched {
  readonly process: Process;
  readonly #universe: Universe;
  readonly #server: Server;
  readonly #table: Table;
  readonly #follower: Follower;
  #connection = 0;
  #open = false;
  #lastDueAt = 0;
  /** Events that came between the list and its reply. */
  #backlog: (() => void)[] | undefined;

  constructor(universe: Universe, server: Server, process: Process, table: Table, follower: Follower) {
    this.#universe = universe;
    this.#server = server;
    this.process = process;
    this.#table = table;
    this.#follower = follower;
    server.watches.add(this);
    table.listeners.add(this.#hear);
  }

  /** Resolves after the first attempt, with whether it worked. */
  connect(): Promise<boolean> {
    const { store, slim = (row) => row, onHealth } = this.#follower;
    const connection = ++this.#connection;
    const backlog: (() => void)[] = [];
    const list = () => {
      if (connection === this.#connection) [this.#backlog, this.#open] = [backlog, true];
      return { rows: this.#table.all(), version: String(this.#table.version) };
    };
    return this.#server.call(this.process, list, { urgent: true }).then(
      ({ rows, version }) => {
        if (connection !== this.#connection) return false;
        this.#follower.onList?.();
        const items = rows.map(slim);
        for (const item of items) store.put(item);
        store.keepOnly(new Set(items.map((item) => item.uid)), version);
        onHealth?.(undefined);
        this.#backlog = undefined;
        for (const deliver of backlog) deliver();
        return true;
      },
      (error) => {
        if (connection !== this.#connection) return false;
        onHealth?.(error);
        this.#retry(connection, 2000);
        return false;
      },
    );
  }

  stall(ms: number) {
    const { kernel } = this.#universe;
    this.#lastDueAt = Math.max(this.#lastDueAt, kernel.now + Math.min(ms, SILENCE_NOTICED_MS + 1));
    if (ms > SILENCE_NOTICED_MS) kernel.after(SILENCE_NOTICED_MS, () => this.cut(0));
  }

  cut(ms: number) {
    if (!this.#open) return;
    this.#open = false;
    const connection = ++this.#connection;
    this.#universe.kernel.after(1, () => this.#follower.onHealth?.(this.#server.client.errorOf("cut")), this.process);
    this.#retry(connection, ms + 100);
  }

  #retry(connection: number, ms: number) {
    const again = () => {
      this.#lastDueAt = 0;
      if (connection === this.#connection) void this.connect();
    };
    this.#universe.kernel.after(ms, again, this.process);
  }

  readonly #hear = (row: unknown, deleted: boolean) => {
    const { kernel, wire } = this.#universe;
    if (this.process.dead) {
      this.#server.watches.delete(this);
      return void this.#table.listeners.delete(this.#hear);
    }
    if (!this.#open) return;
    const connection = this.#connection;
    const deliver = () => {
      if (connection !== this.#connection) return;
      if (this.#backlog) return void this.#backlog.push(deliver);
      const { store, slim } = this.#follower;
      const item = slim ? slim(row) : row;
      store.put(item);
      if (deleted) store.remove(item);
    };
    this.#lastDueAt = Math.max(this.#lastDueAt, kernel.now + wire.between(1, 25));
    kernel.after(this.#lastDueAt - kernel.now, deliver, this.process);
  };
}
