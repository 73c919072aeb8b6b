/** Puts the cache, the heartbeats and the sources' answers into one observation. */
import type { HostsContext } from "./context.ts";
import type { Host } from "./objects.ts";
import { RETURN_MS } from "./policy/force-off.ts";
import type { HostObservation, HostPeer, SourceReading } from "./policy/types.ts";
import type { Coverage, HostRef, Outage } from "./sources/interface.ts";

/** What one reconcile has read so far. */
export interface Reads {
  /** Set once the host has been read anew. It throws when that read is too old to write on. */
  assertFresh?: () => void;
  /** The sources' answers, and the outage that they were asked about. */
  asked?: { outage: string; readings: SourceReading[] };
}

export function refOf({ name, systemUuid, matches }: Host, source: string): HostRef {
  return { name, systemUuid, match: matches[source] };
}

export function outageOf({ cache }: HostsContext, host: Host, source: string): Outage {
  const renewedAt = cache.leases.get(host.name)?.writtenAt;
  // A new boot may post its Node, and be cut off before it has renewed its Lease.
  const lastHeardAt = renewedAt === undefined ? undefined : Math.max(renewedAt, host.statusWrittenAt ?? 0);
  return { ...refOf(host, source), bootId: host.bootId ?? "", lastHeardAt };
}

/** Differs after any sign of life, and for another Node of that name. */
export function outageKey({ cache }: HostsContext, host: Host): string {
  return [host.uid, host.bootId, host.systemUuid, host.handlerHeartbeat, cache.heartbeats.mark(host.name)].join(" ");
}

export function coverageOf({ sources }: HostsContext, host: Host): (Coverage & { source: string })[] {
  return [...sources].flatMap(([source, each]) => {
    const coverage = each.coverage(refOf(host, source));
    return coverage ? [{ ...coverage, source }] : [];
  });
}

/** A source that proves the host off is not kept waiting for a slower one. */
export function askSources(context: HostsContext, host: Host, read: SourceReader): Promise<SourceReading[]> {
  const answers = [...context.sources].map(async ([source, each]): Promise<SourceReading[]> => {
    const reading = await read(source, () => each.read(outageOf(context, host, source)));
    return reading ? [{ source, reading, canForceOff: each.forceOff !== undefined }] : [];
  });
  const all = Promise.all(answers).then((each) => each.flat());
  const proofs = answers.map(async (answer) => ((await answer)[0]?.reading.power === "off" ? answer : all));
  return Promise.race([all, ...proofs]);
}

/** Runs `read`, unless that source has yet to answer the last question about this host. */
export type SourceReader = (
  source: string,
  read: () => Promise<SourceReading["reading"] | undefined>,
) => Promise<SourceReading["reading"] | undefined>;

export function observe(
  context: HostsContext,
  host: Host,
  reads: Reads,
  forcedOffForMs: (host: Host) => number | undefined = () => (host.forceOff ? 0 : undefined),
): HostObservation {
  const { cache, clock, owner, ownHost, dryRun } = context;
  const { name } = host;
  const readings = reads.asked?.outage === outageKey(context, host) ? reads.asked.readings : undefined;
  const peerOf = (peer: Host): HostPeer => {
    const settled = clock.now() - cache.timesOf(peer.name).returnedAt >= RETURN_MS;
    const healthy = peer.ready && settled && cache.heartbeats.of(peer.name).state === "beating";
    return { name: peer.name, healthy, forcedOffForMs: forcedOffForMs(peer) };
  };
  const changed = coverageOf(context, host).filter(({ source, match }) => match !== host.matches[source]);
  return {
    host,
    lease: cache.leases.get(name),
    kubelet: cache.heartbeats.of(name),
    heartbeatMark: cache.heartbeats.mark(name),
    fresh: reads.assertFresh !== undefined,
    readings,
    newMatches: Object.fromEntries(changed.map(({ source, match = null }) => [source, match])),
    handlerQuietForMs: clock.now() - cache.timesOf(name).handlerAt,
    forcedOffForMs: forcedOffForMs(host),
    peers: readings ? cache.watched().map(peerOf) : [],
    owner,
    ownHost: ownHost === name,
    dryRun,
  };
}
