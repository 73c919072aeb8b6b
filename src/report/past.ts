/** What the NodeVMs say of the past, read so that it claims no more than they show. Pure. */
import type { Declined, NodeRecord, Recovery } from "../cluster/nodevm.ts";
import { formatDuration } from "../support/duration.ts";

export type PastRecovery = Recovery & { node: string };
export type PastDecline = Declined & { node: string };

export function recoveriesSince(records: readonly NodeRecord[], sinceMs: number): PastRecovery[] {
  const all = records.flatMap(({ name, status: { recoveries = [] } }) =>
    recoveries.map((each, index) => {
      // Older records lack the flag. Only a change of mode ends one recovery at the instant that the next begins.
      const superseded = each.steps.ended !== undefined && each.steps.ended === recoveries[index - 1]?.steps.recorded;
      return { node: name, ...each, modeChanged: each.modeChanged || superseded || undefined };
    }),
  );
  return all
    .filter(({ nothingToFree, steps }) => !nothingToFree && !(Date.parse(steps.recorded) < sinceMs))
    .toSorted((a, b) => b.steps.recorded.localeCompare(a.steps.recorded));
}

export function declinedSince(records: readonly NodeRecord[], sinceMs: number): PastDecline[] {
  return records
    .flatMap(({ name, status: { declined = [] } }) => declined.map((each) => ({ node: name, ...each })))
    .filter(({ since }) => !(Date.parse(since) < sinceMs))
    .toSorted((a, b) => b.since.localeCompare(a.since));
}

/** The nodes that have dropped entries of that period. */
export function incompleteSince(records: readonly NodeRecord[], sinceMs: number): string[] {
  return records.filter(({ status }) => Date.parse(status.droppedUntil ?? "") >= sinceMs).map(({ name }) => name);
}

/** Undefined if a time is missing, or if two leaders' clocks put them out of order. */
export function msBetween(from: string | undefined, to: string | undefined): number | undefined {
  const ms = Date.parse(to ?? "") - Date.parse(from ?? "");
  return ms >= 0 ? ms : undefined;
}

export const freedVolumes = ({ volumes }: Recovery): Recovery["volumes"] => volumes.filter(({ stays }) => !stays);

/** How an observed death's wait ended, and when. Undefined while it lasts. */
export function endOfWait({ steps, modeChanged }: Recovery): { by: keyof typeof ENDS_OF_WAIT; at: string } | undefined {
  if (steps.releasedByKubernetes) return { by: "Release", at: steps.releasedByKubernetes };
  return steps.ended ? { by: modeChanged ? "ModeChange" : "Return", at: steps.ended } : undefined;
}

export const ENDS_OF_WAIT = {
  Release: "the volumes were released",
  Return: "the node came back",
  ModeChange: "the mode changed",
};

export function outcomeOf(recovery: Recovery): string {
  const { outcome, steps, lastHeartbeat, modeChanged } = recovery;
  const after = (to: string | undefined): string => {
    const [outage, work] = [msBetween(lastHeartbeat, to), msBetween(steps.recorded, to)];
    if (outage !== undefined) return ` ${formatDuration(outage)} after the last heartbeat`;
    return work === undefined ? "" : ` ${formatDuration(work)} after the proof of its death`;
  };
  if (outcome === "Observed") return `Observed: would have begun${after(steps.recorded)}${aftermathOf(recovery)}.`;
  if (steps.finished) return `Recovered${after(steps.finished)}.`;
  if (!steps.ended) return "Not finished.";
  return modeChanged ? "Not finished: the mode changed to observe." : "Returned before the recovery had finished.";
}

function aftermathOf(recovery: Recovery): string {
  const end = endOfWait(recovery);
  if (!end) return freedVolumes(recovery).some(({ attachment }) => attachment) ? "; no release is on record" : "";
  const ms = recovery.unwatched ? undefined : msBetween(recovery.steps.recorded, end.at);
  return `; ${ENDS_OF_WAIT[end.by]} ${ms === undefined ? "at an unknown time" : `${formatDuration(ms)} later`}`;
}
