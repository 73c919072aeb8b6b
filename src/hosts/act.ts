/** Takes one step on a host. */
import { isConflict, mayHaveLanded } from "../kube/errors.ts";
import { messageOf, StaleError, UnansweredError } from "../support/errors.ts";
import type { HostsContext, HostStepRecord } from "./context.ts";
import { beginRead, FRESH_MS } from "./freshness.ts";
import type { Host } from "./objects.ts";
import { outageKey, outageOf } from "./observe.ts";
import type { HostAction, HostObservation } from "./policy/types.ts";
import { HostWrites } from "./writes.ts";

export interface Grounds {
  assertLeading: () => void;
  /** From `beginRead`, for the last read of the host. */
  assertFresh: () => void;
}

/** Throws unless we lead, the read is recent, and the host has given no sign of life since. */
export function guardOf(context: HostsContext, host: Host, { assertLeading, assertFresh }: Grounds): () => void {
  const { cache } = context;
  const outage = outageKey(context, host);
  return () => {
    assertLeading();
    const now = cache.hosts.get(host.name);
    if (!now || outageKey(context, now) !== outage) throw new StaleError("the host was heard from");
    assertFresh();
  };
}

/** Throws `StaleError` if the Node has changed since it was observed. */
export async function act(
  context: HostsContext,
  observation: HostObservation,
  action: HostAction,
  grounds: Grounds,
): Promise<void> {
  const { client, cache, clock, owner } = context;
  const { assertLeading } = grounds;
  const { host, heartbeatMark } = observation;
  const restsOnSilence = !["match", "lift", "forgetForceOff"].includes(action.do);
  const guard = restsOnSilence ? guardOf(context, host, grounds) : assertLeading;
  // R10: taken before the first write, so that a heartbeat during it stops a power-off.
  const outage = outageKey(context, host);
  const writes = new HostWrites(client, clock, { guard });
  const witness = { heartbeat: heartbeatMark, owner };
  const write =
    action.do === "match"
      ? writes.match(host, action.matches)
      : action.do === "fence"
        ? writes.fence(host, witness, action.by)
        : action.do === "forceOff"
          ? writes.recordForceOff(host, witness)
          : writes[action.do](host);
  const reply = await write.catch((error: unknown) => {
    throw isConflict(error) ? new StaleError("the Node has changed") : error;
  });
  cache.hosts.put(cache.slim(reply));
  if (action.do !== "forceOff") return;
  await forceOff(context, host, action.source, outage, grounds).catch(async (error: unknown) => {
    // Nothing can land, so the record would only say what did not happen.
    const now = cache.hosts.get(host.name);
    if (now && !(error instanceof UnansweredError)) {
      const forgotten = new HostWrites(client, clock, { guard: assertLeading }).forgetForceOff(now);
      await forgotten.then(
        (raw) => cache.hosts.put(cache.slim(raw)),
        () => {},
      );
    }
    throw error;
  });
}

/** A BMC can take longer over its own reads than one of ours stays fresh, so the host is read all the while. */
async function forceOff(
  context: HostsContext,
  host: Host,
  source: string,
  outage: string,
  grounds: Grounds,
): Promise<void> {
  const { cache, clock, sources } = context;
  let fresh = guardOf(context, host, grounds);
  const reread = async (): Promise<void> => {
    const next = guardOf(context, host, { ...grounds, assertFresh: beginRead(clock) });
    await cache.refresh(host.name).then(
      () => (fresh = next),
      () => {},
    );
  };
  let cancel: (() => void) | undefined;
  const renew = (): void => {
    cancel = clock.after(FRESH_MS / 4, () => {
      renew();
      void reread();
    });
  };
  const guard = (): void => {
    fresh();
    const now = cache.hosts.get(host.name);
    if (!now || now.ready || now.cordoned || outageKey(context, now) !== outage)
      throw new StaleError("the host has changed");
  };
  renew();
  try {
    // The write of the record has used up some of the first read's time.
    await reread();
    await sources.get(source)?.forceOff?.(outageOf(context, host, source), guard);
  } finally {
    cancel?.();
  }
}

export function recordOf(host: Host, action: HostAction, seconds: number, error?: unknown): HostStepRecord {
  return {
    host,
    action: action.do,
    ...outcomeOf(error),
    by: action.do === "fence" ? action.by : host.fence?.by,
    evidence: action.do === "lift" ? [action.cause] : "evidence" in action ? action.evidence : undefined,
    alarming: action.do === "lift" ? action.mistaken : action.do === "forceOff",
    seconds,
  };
}

export function outcomeOf(error: unknown): Pick<HostStepRecord, "result" | "error"> {
  if (error === undefined) return { result: "done" };
  return {
    result: error instanceof UnansweredError || mayHaveLanded(error) ? "pending" : "failed",
    error: messageOf(error),
  };
}
