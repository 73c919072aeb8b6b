/** A person says that a host is off. That is one witness, and the host's silence is still the other. */
import { READY_AFTER_DEATH_MS } from "../../../providers/kubevirt/fences.ts";
import { isOutOfService } from "../../cluster/taints.ts";
import type { Host, HostLease } from "../objects.ts";
import { handlerOutlivedKubelet, hasLapsedAnnotation, isOver } from "./decide.ts";
import { HANDLER_INTERVAL_MS, type HostsPolicy } from "./settings.ts";

/** One read of a host. It has no Lease if the account may not read that. */
export interface Sighting {
  host: Host;
  lease: HostLease | undefined;
}

/** In the form of `Heartbeats.mark`, so that a watcher can lift this fence too. */
export const markOf = ({ host, lease }: Sighting): string => `${lease?.renewedAt ?? ""}/${host.postedAt ?? ""}`;

/** What the host has done between two reads, in a sentence. */
export function signOfLife(first: Sighting, now: Sighting | undefined): string | undefined {
  const { name, uid, bootId, handlerHeartbeat } = first.host;
  if (now?.host.uid !== uid) return `The Node of host ${name} was deleted meanwhile.`;
  if (now.host.bootId !== bootId) return `Host ${name} has booted again.`;
  if (markOf(now) !== markOf(first)) return `The kubelet of host ${name} is still heard.`;
  return now.host.handlerHeartbeat === handlerHeartbeat
    ? undefined
    : `The virt-handler of host ${name} is still heard.`;
}

/** How long to listen from `sinceWallMs` on, and whether to hear nothing in that time shows silence. */
export function listenForMs(
  { host, lease }: Sighting,
  sinceWallMs: number,
  { heartbeatGrace }: HostsPolicy,
): { forMs: number; thenSilent: boolean } {
  const fenced = host.fence !== undefined && host.annotated !== undefined && !host.ready;
  if (!lease) {
    const silent = host.unreachable || fenced;
    return { forMs: silent ? 0 : READY_AFTER_DEATH_MS, thenSilent: silent };
  }
  const handlerAge = Math.max(0, sinceWallMs - Date.parse(host.handlerHeartbeat ?? "") || 0);
  const outlived = host.handlerHeartbeat !== undefined && handlerOutlivedKubelet(host, lease);
  const handlerMs = outlived ? HANDLER_INTERVAL_MS + heartbeatGrace - handlerAge : 0;
  return { forMs: Math.max(host.unreachable ? 0 : lease.renewalMs + heartbeatGrace, handlerMs), thenSilent: true };
}

export type ManualStep = "lift" | "withdraw" | "fence" | "markNotReady" | "taint";

/** The next write to the host's Node. */
export function decideManualStep(
  now: Sighting,
  may: { fence: boolean; markNotReady: boolean },
): ManualStep | undefined {
  const { host, lease } = now;
  if (!may.fence || host.bootId === undefined) return undefined;
  if (!host.fence) return hasLapsedAnnotation(host, lease) ? "withdraw" : "fence";
  // With no watcher to lift it, the fence of an earlier outage may still be there.
  if (isOver(host.fence, host, markOf(now)) || !host.annotated) return "lift";
  if (host.ready && may.markNotReady) return "markNotReady";
  return isOutOfService(host) ? undefined : "taint";
}
