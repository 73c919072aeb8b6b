/** A PropertyCollector watch of every VM and host, rebuilt after any failure. Its long poll keeps the login alive. */
import { type Clock, sleep } from "../../../src/support/clock.ts";
import { messageOf } from "../../../src/support/errors.ts";
import { backoffMs } from "../../../src/support/retry.ts";
import { isFault, VSphereError, type WatchListener } from "../port.ts";
import { expectReference, filterSpec, missingFault, VMS_AND_HOSTS, withViews } from "./collector.ts";
import { factsOf, HOST, kept, vmReaders } from "./properties.ts";
import type { Login, Session } from "./session.ts";
import { child, many, type Reference, text, type Xml } from "./values.ts";

const POLL_SECONDS = 25;
/** Each comes with all its devices, and the largest reply that is parsed sets the peak of memory. */
const VMS_PER_REPLY = 20;
const SHORTEST_IDLE_POLL_MS = 1000;
const LONGEST_RETRY_MS = 5000;

export interface WatchParts {
  session: Session;
  clock: Clock;
  signal: AbortSignal;
  containers(login: Login): Promise<Reference[]>;
}

/** Never rejects. */
export async function keepWatching(parts: WatchParts, listener: WatchListener): Promise<void> {
  const { session, clock, signal } = parts;
  for (let failures = 1; !signal.aborted; failures++) {
    const startedAt = clock.now();
    try {
      await session.run(async (login) =>
        withViews(login, await parts.containers(login), VMS_AND_HOSTS, (views) => watch(parts, login, views, listener)),
      );
    } catch (error) {
      if (!signal.aborted) listener.broken(messageOf(error));
    }
    if (clock.now() - startedAt > POLL_SECONDS * 1000) failures = 1;
    await sleep(clock, backoffMs(failures, 200, LONGEST_RETRY_MS) * (0.5 + Math.random() / 2), signal);
  }
}

async function watch(parts: WatchParts, login: Login, views: Reference[], listener: WatchListener): Promise<void> {
  const { clock, signal } = parts;
  const created = await login.call("CreatePropertyCollector", login.service.propertyCollector);
  const collector = expectReference("CreatePropertyCollector", created);
  try {
    const properties = { VirtualMachine: Object.keys(vmReaders(login.apiVersion)), HostSystem: Object.keys(HOST) };
    await login.call("CreateFilter", collector, {
      spec: filterSpec({ properties, start: views, follow: ["view"] }),
      partialUpdates: false,
    });
    listener.listing();
    let [version, listing] = ["", true];
    while (!signal.aborted) {
      const startedAt = clock.now();
      // An empty inventory has no first update to wait for.
      const options = { maxWaitSeconds: listing ? 0 : POLL_SECONDS, maxObjectUpdates: VMS_PER_REPLY };
      const longPoll = { waitMs: options.maxWaitSeconds * 1000, signal };
      const updates = await login.call("WaitForUpdatesEx", collector, { version, options }, longPoll);
      if (updates !== undefined) version = deliver(updates, login, listener);
      const earlyByMs = startedAt + SHORTEST_IDLE_POLL_MS - clock.now();
      if (text(updates, "truncated") === "true") continue;
      if (listing) listener.synced();
      else listener.caughtUp();
      if (!listing && updates === undefined && earlyByMs > 0) await sleep(clock, earlyByMs, signal);
      listing = false;
    }
  } finally {
    if (!signal.aborted) login.call("DestroyPropertyCollector", collector).catch(() => {});
  }
}

/** Returns the version to go on from. */
function deliver(updates: Xml, login: Login, listener: WatchListener): string {
  const version = kept(updates, "version");
  if (version === undefined) throw new VSphereError("WaitForUpdatesEx answered with no version");
  for (const update of many(child(updates, "filterSet")).flatMap((filter) => many(child(filter, "objectSet")))) {
    const fault = missingFault("WaitForUpdatesEx", update);
    if (isFault(fault, "NotAuthenticated")) throw fault;
    const id = kept(update, "obj") ?? "";
    const type = text(update, "obj", "attributes", "type");
    const changes = text(update, "kind") === "leave" ? undefined : many(child(update, "changeSet"));
    // A property that can't be read is unset, which no verdict takes for a stop.
    changes?.push(...many(child(update, "missingSet")).map((missing) => ({ name: text(missing, "path") })));
    if (type === "VirtualMachine") listener.vm(id, changes && factsOf(vmReaders(login.apiVersion), changes));
    else if (type === "HostSystem") listener.host(id, changes && factsOf(HOST, changes));
  }
  return version;
}
