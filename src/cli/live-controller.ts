/** Whether a controller leads. */
import type { KubeClient } from "../kube/client.ts";
import { ignoring } from "../kube/errors.ts";
import { isHeldByCommand, LEADER_LEASES, LEASE_DURATION_MS, type LeaderLease } from "../kube/leader.ts";
import type { ObjectRef } from "../provider/interface.ts";
import { type Clock, sleep } from "../support/clock.ts";

const POLL_MS = 250;
/** Two renewals and some slack. */
const SHORTEST_WATCH_MS = 5000;

const namesController = (lease: LeaderLease | undefined): lease is LeaderLease =>
  Boolean(lease?.spec?.holderIdentity) && !isHeldByCommand(lease);

export const durationOf = (lease: LeaderLease | undefined): number =>
  (lease?.spec?.leaseDurationSeconds ?? LEASE_DURATION_MS / 1000) * 1000;

/** By the Lease's own timestamp, which is good enough for a hint. */
export function seemsLed(lease: LeaderLease | undefined, wallMs: number): boolean {
  return namesController(lease) && Math.abs(wallMs - Date.parse(lease.spec?.renewTime ?? "")) < durationOf(lease);
}

/** The holder, if the same timestamp is less than a minute old. */
export function recentHolder(lease: LeaderLease | undefined, wallMs: number): string | undefined {
  const { holderIdentity, renewTime = "" } = lease?.spec ?? {};
  return (wallMs - Date.parse(renewTime) < 60_000 && holderIdentity) || undefined;
}

/** The Lease, once a controller is seen to renew it. Its timestamp only says how long that is worth waiting for. */
export async function renewedLease(
  client: Pick<KubeClient, "get">,
  where: ObjectRef,
  clock: Clock,
): Promise<LeaderLease | undefined> {
  const read = () => client.get<LeaderLease>(LEADER_LEASES, where).catch(ignoring("denied", "notFound"));
  const first = await read();
  const deadline = clock.now() + Math.max(SHORTEST_WATCH_MS, seemsLed(first, clock.wall()) ? durationOf(first) : 0);
  for (let lease = first; namesController(lease); lease = await read()) {
    if (lease.spec?.renewTime !== first?.spec?.renewTime) return lease;
    if (clock.now() > deadline) break;
    await sleep(clock, POLL_MS);
  }
  return undefined;
}
