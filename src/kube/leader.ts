import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { ageOf, type Clock, type Instant, instant, sleep } from "../support/clock.ts";
import { messageOf, StaleError } from "../support/errors.ts";
import type { Log } from "../support/log.ts";
import { retryOnConflict } from "../support/retry.ts";
import { RoundTrips } from "../support/round-trips.ts";
import type { CallOptions, KubeClient, KubeObject } from "./client.ts";
import { isConflict, isKubeError, KubeError } from "./errors.ts";
import { isNewer } from "./store.ts";

export const LEADER_LEASES = { apiVersion: "coordination.k8s.io/v1", plural: "leases" };
/** On a quick API server. On a slow one the Lease lasts for `ROUND_TRIPS_A_LEASE`, up to `LONGEST_LEASE_MS`. */
export const LEASE_DURATION_MS = 15_000;
const LONGEST_LEASE_MS = 60_000;
const ROUND_TRIPS_A_LEASE = 12;
/** A leader writes for this share of the Lease from the send of its last good renewal. The rest lets those writes end. */
const TERM_SHARE = 2 / 3;
const RETRY_MS = 2000;
/** Three round trips within these bounds, so that a renewal lost on a dead connection is sent again within the term. */
const SHORTEST_CALL_MS = 4000;
const LONGEST_CALL_MS = 15_000;
const COMMAND_SUFFIX = "_command";

export interface LeaderLease extends KubeObject {
  spec?: {
    holderIdentity?: string;
    leaseDurationSeconds?: number;
    acquireTime?: string;
    renewTime?: string;
    leaseTransitions?: number;
  };
}

export type LeaseCalls = Pick<KubeClient, "get" | "create" | "put">;

export interface ElectionOptions {
  namespace: string;
  name: string;
  /** Unique to this process. */
  identity: string;
  clock: Clock;
  log: Log;
  /** What the holder says of itself on the Lease. */
  annotations?: () => Record<string, string>;
  onChange: (leading: boolean) => void;
  /** A read showed an older Lease than we had seen. */
  onRestore?: () => void;
}

/** Another process, whose Lease has yet to run out. */
export interface Rival {
  holder: string;
  /** Its last `renewTime`. */
  renewal: string;
  unrenewedForMs: number;
  /** The part of its Lease that follows its term, and lets its last writes land. */
  handoverMs: number;
}

export const newIdentity = (): string => `${hostname()}_${randomUUID()}`;

/** The holder is a one-off command, which will let go, and not a controller. */
export function isHeldByCommand(lease: LeaderLease | undefined): boolean {
  return lease?.spec?.holderIdentity?.endsWith(COMMAND_SUFFIX) ?? false;
}

/** Lease-based election as client-go does it: a Lease expires by the observer's clock, never by its timestamps. */
export class Election {
  readonly #client: LeaseCalls;
  readonly #options: ElectionOptions;
  readonly #roundTrips = new RoundTrips();
  #identity: string;
  #lease: LeaderLease | undefined;
  /** etcd was restored since `#lease` was seen. */
  #restored = false;
  #notBefore = -Infinity;
  #timeouts = 0;
  #cancelExpiry: (() => void) | undefined;
  /** When we first saw the Lease's present holder and renewal. */
  #seenAt: number;
  /** We saw that renewal come. A Lease that we only found may be a restored one, while a later holder still writes. */
  #seenLive = false;
  #deadRival: (Rival & { guard: () => void }) | undefined;
  #renewed: (Instant & { termMs: number }) | undefined;
  #leading = false;
  #interrupt = new AbortController();

  constructor(client: LeaseCalls, options: ElectionOptions) {
    this.#client = client;
    this.#options = options;
    this.#identity = options.identity;
    this.#seenAt = options.clock.now();
  }

  /** The Lease as last read. */
  get lease(): LeaderLease | undefined {
    return this.#lease;
  }

  get leading(): boolean {
    return this.#renewed !== undefined && ageOf(this.#renewed, this.#options.clock) < this.#renewed.termMs;
  }

  get rival(): Rival | undefined {
    const { holderIdentity: holder, renewTime: renewal, leaseDurationSeconds = 0 } = this.#lease?.spec ?? {};
    if (!holder || !renewal || holder === this.#identity) return undefined;
    if (this.#expiresInMs() <= 0 || !this.#seenLive) return undefined;
    const handoverMs = Math.round(Math.min(leaseDurationSeconds * 1000, LONGEST_LEASE_MS) * (1 - TERM_SHARE));
    return { holder, renewal, unrenewedForMs: this.#options.clock.now() - this.#seenAt, handoverMs };
  }

  /** `rival` is proven dead. Tries once to take its Lease, unless that has moved since or `guard` throws. */
  takeOver(rival: Rival, guard: () => void): void {
    this.#deadRival = { ...rival, guard };
    this.#interrupt.abort();
  }

  /** Called at the last moment before every write. */
  assertLeading(): void {
    if (!this.leading) throw new StaleError("this replica is not the leader");
  }

  /** Feeds in the Lease from a watch, so that a standby takes over the moment it is released. */
  observe(lease: LeaderLease): void {
    this.#store(lease);
    this.#notify();
    if (!this.#lease?.spec?.holderIdentity) this.#interrupt.abort();
  }

  /** etcd was restored, so the Lease may name any earlier holder, while the one that we last saw may still write. */
  startAfresh(): void {
    const { holderIdentity, leaseDurationSeconds = 0 } = this.#lease?.spec ?? {};
    if (holderIdentity && holderIdentity !== this.#identity) {
      this.#notBefore = Math.max(this.#notBefore, this.#options.clock.now() + leaseDurationSeconds * 1000);
    }
    this.#restored = true;
    this.#seenLive = false;
    this.resign();
  }

  /** Campaigns and renews until `signal` aborts. Never rejects. */
  async run(signal: AbortSignal, as: "controller" | "command" = "controller"): Promise<void> {
    const { clock, log, identity } = this.#options;
    this.#identity = as === "command" ? identity + COMMAND_SUFFIX : identity;
    const onAbort = (): void => this.#interrupt.abort();
    signal.addEventListener("abort", onAbort);
    while (!signal.aborted) {
      const startedAt = clock.now();
      this.#interrupt = new AbortController();
      // A term that lapsed is over even if the next renewal succeeds: nothing decided in it carries on.
      this.#notify();
      try {
        await this.#campaign(signal);
      } catch (error) {
        const expected = signal.aborted || isConflict(error) || error instanceof StaleError;
        if (!expected) log.warn({ cause: messageOf(error) }, "cannot read or renew the Lease");
      }
      this.#notify();
      const [dueInMs, expiresInMs] = [Math.max(0, startedAt + RETRY_MS - clock.now()), this.#expiresInMs()];
      await sleep(clock, expiresInMs > 0 ? Math.min(dueInMs, expiresInMs) : dueInMs, this.#interrupt.signal);
    }
    signal.removeEventListener("abort", onAbort);
    this.#cancelExpiry?.();
  }

  /** Ends our term at once. */
  resign(): void {
    this.#renewed = undefined;
    this.#notify();
  }

  /** Lets a successor start now. Call it after `run` has returned, when no write of ours is still under way. */
  async release(signal?: AbortSignal): Promise<void> {
    this.resign();
    const { namespace, name } = this.#options;
    const clearHolder = async (): Promise<void> => {
      const lease = await this.#get(signal);
      if (lease?.spec?.holderIdentity !== this.#identity) return;
      const body = { ...lease, spec: { ...lease.spec, holderIdentity: "", leaseDurationSeconds: 1 } };
      await this.#call(signal, (options) => this.#client.put(LEADER_LEASES, { namespace, name }, body, options));
    };
    // Our last renewal may land between the read and the write.
    await retryOnConflict(clearHolder, isConflict, 2);
  }

  async #campaign(signal: AbortSignal): Promise<void> {
    const holding = !this.#restored && this.#lease?.spec?.holderIdentity === this.#identity;
    try {
      if (holding && this.#options.clock.now() >= this.#notBefore) return await this.#claim(this.#lease, signal);
    } catch (error) {
      if (!isKubeError(error, "conflict", "notFound")) throw error;
    }
    const known = this.#restored ? undefined : this.#lease;
    const lease = await this.#get(signal);
    const wentBack = known && lease && isNewer(known.metadata.resourceVersion, lease.metadata.resourceVersion);
    if (wentBack && known === this.#lease && !this.#restored) {
      this.startAfresh();
      this.#options.onRestore?.();
    }
    // A deleted Lease frees nobody: its holder may go on writing until its term ends.
    if (lease) this.#store(lease);
    if (this.#options.clock.now() < this.#notBefore) return;
    const holder = this.#lease?.spec?.holderIdentity;
    if (!holder || holder === this.#identity || this.#expiresInMs() <= 0) return this.#claim(lease, signal);
    const dead = this.#deadRival;
    this.#deadRival = undefined;
    // The write is conditional on this read, so a renewal that is still on its way either refuses it or is refused.
    const unmoved = dead && lease?.spec?.holderIdentity === dead.holder && lease.spec.renewTime === dead.renewal;
    if (unmoved) await this.#claim(lease, signal, dead.guard);
  }

  async #claim(lease: LeaderLease | undefined, signal: AbortSignal, guard?: () => void): Promise<void> {
    const { namespace, name, clock } = this.#options;
    const wantedMs = Math.min(ROUND_TRIPS_A_LEASE * this.#roundTrips.worstMs, LONGEST_LEASE_MS);
    const leaseDurationSeconds = Math.ceil(Math.max(wantedMs, LEASE_DURATION_MS) / 1000);
    const termMs = leaseDurationSeconds * 1000 * TERM_SHARE;
    // A shorter Lease binds us from the send, since it may land unanswered.
    if (this.#renewed) this.#renewed.termMs = Math.min(this.#renewed.termMs, clock.now() - this.#renewed.at + termMs);
    const time = new Date(clock.wall()).toISOString().replace("Z", "000Z");
    const renewing = lease?.spec?.holderIdentity === this.#identity;
    const spec = {
      holderIdentity: this.#identity,
      leaseDurationSeconds,
      acquireTime: renewing ? lease.spec?.acquireTime : time,
      renewTime: time,
      leaseTransitions: (lease?.spec?.leaseTransitions ?? 0) + (lease && !renewing ? 1 : 0),
    };
    const annotations = this.#options.annotations?.();
    const own = annotations && { annotations: { ...lease?.metadata.annotations, ...annotations } };
    const metadata = { name, ...lease?.metadata, ...own };
    const body = { apiVersion: LEADER_LEASES.apiVersion, kind: "Lease", metadata, spec };
    const send = (options: CallOptions): Promise<LeaderLease> =>
      lease
        ? this.#client.put(LEADER_LEASES, { namespace, name }, body, options)
        : this.#client.create(LEADER_LEASES, { namespace }, body, options);
    const { reply, sent } = await this.#call(signal, send, guard);
    this.#store(reply);
    if (this.#lease?.spec?.holderIdentity !== this.#identity) return;
    this.#renewed = { ...sent, termMs };
    this.#cancelExpiry?.();
    // The next call may outlast the term. A timer can fire a little early.
    this.#cancelExpiry = clock.after(Math.max(0, sent.at + termMs + 10 - clock.now()), () => this.#notify());
  }

  async #get(signal: AbortSignal | undefined): Promise<LeaderLease | undefined> {
    const { namespace, name } = this.#options;
    const get = (options: CallOptions) => this.#client.get<LeaderLease>(LEADER_LEASES, { namespace, name }, options);
    return (await this.#call(signal, get)).reply;
  }

  /** `sent` is when the try that was answered left. */
  async #call<T>(signal: AbortSignal | undefined, send: (options: CallOptions) => Promise<T>, check?: () => void) {
    const { clock } = this.#options;
    let sent = instant(clock);
    const guard = (): void => {
      check?.();
      sent = instant(clock);
    };
    const answered = (): void => {
      this.#timeouts = 0;
      this.#roundTrips.note(Math.min(clock.now() - sent.at, LONGEST_CALL_MS), clock.now());
    };
    // Only a longer wait can tell a server that has become slow from one that is not there.
    const waitMs = Math.max(SHORTEST_CALL_MS, 3 * this.#roundTrips.worstMs) * (1 + this.#timeouts);
    try {
      const reply = await send({ urgent: true, deadlineMs: Math.min(waitMs, LONGEST_CALL_MS), guard, signal });
      answered();
      return { reply, sent };
    } catch (error) {
      if (isKubeError(error, "timeout")) this.#timeouts++;
      else if (error instanceof KubeError && error.status !== undefined) answered();
      throw error;
    }
  }

  #store(lease: LeaderLease): void {
    const known = this.#restored ? undefined : this.#lease?.metadata;
    if (known?.uid === lease.metadata.uid && isNewer(known.resourceVersion, lease.metadata.resourceVersion)) return;
    const [before, now] = [this.#lease?.spec, lease.spec];
    if (before?.holderIdentity !== now?.holderIdentity || before?.renewTime !== now?.renewTime) {
      this.#seenAt = this.#options.clock.now();
      this.#seenLive = known !== undefined;
    }
    this.#lease = lease;
    this.#restored = false;
    if (now?.holderIdentity !== this.#identity) this.#renewed = undefined;
  }

  #expiresInMs(): number {
    const durationMs = (this.#lease?.spec?.leaseDurationSeconds ?? 0) * 1000;
    return this.#seenAt + durationMs - this.#options.clock.now();
  }

  #notify(): void {
    if (this.#leading === this.leading) return;
    this.#leading = !this.#leading;
    this.#options.onChange(this.#leading);
  }
}
