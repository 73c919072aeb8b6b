/** Events on Nodes and claims. They are best effort: queued, bounded, sent once, and never waited for by the loop. */
import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
import type { KubeClient } from "../kube/client.ts";
import type { Listener } from "../controller/listener.ts";
import { type Clock, kubeTime, sleep } from "../support/clock.ts";
import { messageOf, StaleError } from "../support/errors.ts";
import type { Limits } from "../support/limiter.ts";
import type { Log } from "../support/log.ts";
import { clip, escaped } from "../support/text.ts";
import { type EventMessage, eventsOfChange, eventsOfStep } from "./event-messages.ts";

/** For a client of their own, so that no Event takes a place in the recovery's queue. */
export const EVENT_LIMITS: Limits = { concurrency: 1, requestsPerSecond: 50, burst: 100 };
export const MOST_QUEUED = 1500;
const EVENTS = { apiVersion: "v1", plural: "events" };
const REPEAT_AFTER_MS = 10 * 60_000;
const MOST_REMEMBERED = 2000;
/** A claim's Event waits this long, by when the steps that move its volume are usually over. */
const CLAIM_DELAY_MS = 3000;
const WARN_EVERY_MS = 60_000;

export interface EventOptions {
  client: Pick<KubeClient, "create">;
  clock: Clock;
  log: Log;
  /** Throws unless this process may write. */
  guard: () => void;
  /** `kubectl describe` shows only the Events that carry the claim's UID. */
  claimUid: (via: string) => string | undefined;
}

interface Queued {
  involvedObject: { apiVersion: "v1"; kind: string; namespace?: string; name: string; uid: string | undefined };
  event: EventMessage;
  wallMs: number;
  dueAt: number;
}

export class EventRecorder implements Listener {
  readonly #options: EventOptions;
  readonly #ofNodes: Queued[] = [];
  readonly #ofClaims: Queued[] = [];
  readonly #queuedAt = new Map<string, number>();
  #sending: Promise<void> | undefined;
  #interrupt = new AbortController();
  #flushing = false;
  #lost = 0;
  #warnedAt = -Infinity;

  constructor(options: EventOptions) {
    this.#options = options;
  }

  readonly acted: NonNullable<Listener["acted"]> = (record) => {
    const node = { name: record.node, uid: record.nodeUid };
    for (const event of eventsOfStep(record)) this.add(node, event, record.recovery?.id);
  };

  readonly changed: NonNullable<Listener["changed"]> = (node, now, before) => {
    for (const event of eventsOfChange(now, before)) this.add(node, event, now.lastRequest?.id);
  };

  /** Sends what is queued, for at most `withinMs`, before the process ends. */
  async flush(withinMs: number): Promise<void> {
    this.#flushing = true;
    this.#interrupt.abort();
    const done = new AbortController();
    await Promise.race([this.#sending, sleep(this.#options.clock, withinMs, done.signal)]);
    done.abort();
  }

  /** The same event on another `occasion` is no repeat. */
  add(node: { name: string; uid: string | undefined }, event: EventMessage, occasion: string | undefined): void {
    const { clock, claimUid } = this.#options;
    if (this.#isRepeat([node.name, event.claim, event.reason, event.message, occasion].join("\n"))) return;
    const queue = event.claim === undefined ? this.#ofNodes : this.#ofClaims;
    if (queue.length >= MOST_QUEUED) return this.#drop("too many are waiting to be sent");
    const [namespace, name = ""] = event.claim?.split("/") ?? [];
    const target = namespace
      ? { kind: "PersistentVolumeClaim", namespace, name, uid: claimUid(event.via ?? "") }
      : { kind: "Node", ...node };
    const dueAt = clock.now() + (namespace ? CLAIM_DELAY_MS : 0);
    queue.push({ involvedObject: { apiVersion: "v1", ...target }, event, wallMs: clock.wall(), dueAt });
    if (!namespace) this.#interrupt.abort();
    this.#sending ??= this.#drain();
  }

  #isRepeat(key: string): boolean {
    const now = this.#options.clock.now();
    if (now - (this.#queuedAt.get(key) ?? -Infinity) < REPEAT_AFTER_MS) return true;
    this.#queuedAt.delete(key);
    this.#queuedAt.set(key, now);
    for (const [oldest, at] of this.#queuedAt) {
      if (this.#queuedAt.size <= MOST_REMEMBERED && now - at < REPEAT_AFTER_MS) break;
      this.#queuedAt.delete(oldest);
    }
    return false;
  }

  async #drain(): Promise<void> {
    const { clock } = this.#options;
    for (;;) {
      const queue = this.#ofNodes.length > 0 ? this.#ofNodes : this.#ofClaims;
      const next = queue[0];
      if (!next) break;
      if (next.dueAt > clock.now() && !this.#flushing) {
        this.#interrupt = new AbortController();
        await sleep(clock, next.dueAt - clock.now(), this.#interrupt.signal);
        continue;
      }
      queue.shift();
      await this.#send(next).catch((error: unknown) => {
        if (!(error instanceof StaleError)) this.#drop(messageOf(error));
      });
    }
    this.#sending = undefined;
  }

  async #send({ involvedObject, event, wallMs }: Queued): Promise<void> {
    const { client, guard } = this.#options;
    const stem = involvedObject.name.slice(0, 200).replace(/[.-]+$/, "");
    const body = {
      metadata: { name: `${stem}.${wallMs.toString(16)}${randomBytes(3).toString("hex")}` },
      involvedObject,
      type: event.level === "info" ? "Normal" : "Warning",
      reason: event.reason,
      message: clip(escaped(event.message), 1000),
      source: { component: "nodebridge" },
      reportingComponent: "nodebridge",
      reportingInstance: hostname(),
      firstTimestamp: kubeTime(wallMs),
      lastTimestamp: kubeTime(wallMs),
      count: 1,
    };
    await client.create(EVENTS, { namespace: involvedObject.namespace ?? "default" }, body, { guard });
  }

  #drop(cause: string): void {
    const { clock, log } = this.#options;
    this.#lost++;
    if (clock.now() - this.#warnedAt < WARN_EVERY_MS) return;
    this.#warnedAt = clock.now();
    log.warn({ cause, lostSoFar: this.#lost }, "an Event was not recorded");
  }
}
