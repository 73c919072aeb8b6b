/** What lies between the bridge and a server: calls and watches that are late, lost or refused. */
import { PROVIDER_WRITE_LANDS_MS } from "./assumptions.ts";
import type { Departure } from "./evidence.ts";
import type { Process } from "./kernel.ts";
import type { ProviderCall, ProviderWrite } from "./outstanding.ts";
import type { Machine } from "./truth.ts";
import type { Universe } from "./universe.ts";

/** `unreachable`: no connection was made. `cut`: it broke once the request had left. */
export type Failure = "unreachable" | "cut" | "timeout" | "server" | "throttled" | "denied";

export interface Call {
  write?: boolean;
  /** Of a write to the infrastructure. */
  effect?: ProviderWrite;
  /** Of a read that a write may rest on: `plural/name`, or the machine whose power state it shows. */
  subject?: string | Machine;
  guard?: () => void;
  deadlineMs?: number;
  /** Skips the client's queue, and sets off no fault. */
  urgent?: boolean;
  /** Ends the wait for an answer. A request that has left may still land. */
  signal?: AbortSignal;
  /** Hears of each try. */
  report?: (seconds: number, error?: Error) => void;
}

/** A write as the server gets it. */
export interface Arrival extends Departure {
  call?: ProviderCall;
  /** Its sender has had an error in place of the answer. */
  abandoned: boolean;
  /** It has begun a task, and so is outstanding until the function that this returns is called. */
  hold: () => () => void;
}

/** The product's client of one kind of server. */
export interface Client {
  deadlineMs: number;
  errorOf: (failure: Failure) => Error;
  /** The pause before another try, if there is to be one. */
  retryInMs: (error: any, write: boolean, failures: number) => number | undefined;
}

/** A process's watch of one collection, as faults see it. */
export interface Watched {
  readonly process: Process;
  /** Events are held back, and the client knows nothing of it until the connection is overdue. */
  stall(ms: number): void;
  /** The connection breaks, and what happens in the next `ms` shows only as its sum in a new list. */
  cut(ms: number): void;
}

/** The longest that a call takes in an ordinary slow spell. */
const SLOW_MS = 5000;

export class Server {
  downUntil = 0;
  /** How it fails while it is down. */
  failure: Failure = "unreachable";
  flakyUntil = 0;
  slowUntil = 0;
  /** Until then every other write gets no answer, and lands late. */
  muteUntil = 0;
  /** These two last: what every call takes, and whether one in five is refused with 429. */
  latencyMs = 0;
  throttles = false;
  readonly watches = new Set<Watched>();
  readonly client: Client;
  readonly #universe: Universe;

  constructor(universe: Universe, client: Client) {
    this.#universe = universe;
    this.client = client;
  }

  get up() {
    return this.downUntil <= this.#universe.kernel.now;
  }

  /** `serve` runs at the server, at one instant after the request has left. */
  call<T>(from: Process, serve: (arrival: Arrival) => T, call: Call = {}): Promise<T> {
    const { kernel, wire } = this.#universe;
    const askedAt = kernel.now;
    const counts = call.urgent ? 0 : 1;
    from.evidence.waited(counts);
    return new Promise((resolve, reject) => {
      let failures = 0;
      let over = false;
      const end = () => {
        over = true;
        from.evidence.waited(-counts);
        call.signal?.removeEventListener("abort", abort);
      };
      const giveUp = (error: unknown) => {
        end();
        reject(error);
      };
      const abort = () => giveUp(this.client.errorOf("cut"));
      if (call.signal?.aborted) return abort();
      call.signal?.addEventListener("abort", abort);
      const send = () => {
        if (over) return;
        try {
          call.guard?.();
        } catch (error) {
          this.#universe.reach("event: a guard stopped a write");
          return giveUp(error);
        }
        const sentAt = from.now();
        this.#send(from, serve, call, (error, value, servedAt) => {
          if (over) return;
          call.report?.((from.now() - sentAt) / 1000, error);
          if (!error) {
            if (call.subject) from.evidence.read(call.subject, { askedAt, from: servedAt!, answeredAt: kernel.now });
            end();
            return resolve(value!);
          }
          const pauseMs = this.client.retryInMs(error, call.write === true, ++failures);
          const late = kernel.now + (pauseMs ?? Infinity) >= askedAt + (call.deadlineMs ?? this.client.deadlineMs);
          if (late) giveUp(error);
          else kernel.after(Math.ceil(pauseMs!), send, from);
        });
      };
      if (call.urgent || this.slowUntil <= kernel.now || wire.chance(0.6)) send();
      else kernel.after(wire.between(1, 9000), send, from);
    });
  }

  #send<T>(
    from: Process,
    serve: (arrival: Arrival) => T,
    call: Call,
    answer: (error: Error | undefined, value?: T, servedAt?: number) => void,
  ) {
    const universe = this.#universe;
    const { kernel, wire } = universe;
    const { deadlineMs = this.client.deadlineMs } = call;
    const sentAt = kernel.now;
    const departure = call.write ? universe.departureOf(from, call.urgent) : undefined;
    const write = call.effect && universe.outstanding.leave(from, call.effect);
    let abandoned = false;
    const failAs = (failure: Failure, ms = 3) => {
      const fail = () => {
        abandoned = true;
        write?.abandon();
        answer(this.client.errorOf(failure));
      };
      kernel.after(failure === "timeout" ? Math.max(0, sentAt + deadlineMs - kernel.now) : ms, fail, from);
    };
    const lose = (failure: Failure, ms?: number) => {
      write?.end();
      failAs(failure, ms);
    };
    if (from.cutUntil > sentAt) return lose("timeout");
    const luck = this.flakyUntil > sentAt ? wire.next() : 1;
    if (luck < 0.12) return lose(luck < 0.08 ? "server" : "timeout");

    const spell = this.slowUntil > sentAt && wire.chance(0.5);
    const longestMs = Math.min(deadlineMs, call.urgent || !spell || wire.chance(0.8) ? SLOW_MS : Infinity) - 20;
    const tripMs = Math.max(this.latencyMs, wire.between(2, spell ? longestMs : 24));
    let thereMs = wire.between(1, tripMs - 1);
    const backMs = tripMs - thereMs;
    if (this.throttles && wire.chance(0.2)) return lose("throttled", tripMs);

    let unanswered = tripMs >= deadlineMs || (call.write && luck < 0.35);
    if (unanswered) failAs("timeout");
    else if (call.write && !call.urgent && this.muteUntil > sentAt && wire.chance(0.5)) {
      unanswered = true;
      thereMs = wire.between(1, (write ? PROVIDER_WRITE_LANDS_MS : deadlineMs) - 20);
      failAs(wire.pick(["timeout", "cut", "server"]), wire.between(1, thereMs % deadlineMs));
      universe.count("event: a write got no answer and landed late");
    }

    kernel.after(thereMs, () => {
      if (!this.up) return unanswered ? write?.end() : lose(this.failure);
      const servedAt = kernel.now;
      let held = false;
      const hold = () => {
        held = true;
        return write!.end;
      };
      let reply: () => void;
      try {
        const value = serve((departure && { ...departure, call: write?.call, abandoned, hold })!);
        reply = () => answer(undefined, value, servedAt);
      } catch (error) {
        if (error instanceof TypeError || error instanceof ReferenceError) throw error;
        reply = () => answer(error as Error);
      }
      if (!held) write?.end();
      if (!unanswered) kernel.after(backMs, reply, from);
      else if (call.write) universe.reach("event: a write landed but timed out");
      if (!call.urgent) universe.served(call.write === true);
    });
  }

  outage(ms: number, failure: Failure) {
    this.downUntil = Math.max(this.downUntil, this.#universe.kernel.now + ms);
    this.failure = failure;
    // A server that hangs closes no connection.
    for (const watch of this.watches) {
      if (failure === "timeout") watch.stall(ms);
      else watch.cut(0);
    }
  }
}
