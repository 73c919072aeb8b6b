/** Sums up a trial in observe mode. Public: this is `history --summary -o json`. Pure. */
import type { NodeRecord } from "../cluster/nodevm.ts";
import { groupBy } from "../support/group.ts";
import {
  declinedSince,
  endOfWait,
  type ENDS_OF_WAIT,
  freedVolumes,
  incompleteSince,
  msBetween,
  type PastDecline,
  type PastRecovery,
  recoveriesSince,
} from "./past.ts";

export const RECKONING =
  "For each death, the time from when a recovery would have begun until its VolumeAttachments went, the node came back or the mode changed. A recovery's own time is not taken off, so this is an upper bound.";

export interface WouldRecover {
  node: string;
  at: string;
  host?: string;
  lastHeartbeat?: string;
  /** Those that a recovery would have freed. */
  attachments: number;
  endedBy?: keyof typeof ENDS_OF_WAIT;
  /** Either this, or why it adds nothing to the saving. */
  savedSeconds?: number;
  uncounted?: "NoAttachments" | "NotEnded" | "EndNotSeen";
}

export interface Summary {
  since: string | undefined;
  wouldRecover: WouldRecover[];
  /** Steps outside a recovery: a power-off, or a fix for a stuck volume. */
  wouldAlso: PastDecline[];
  declined: { reason: string; cases: PastDecline[] }[];
  /** Recoveries that were really finished, in recover mode or by a command. */
  recovered: number;
  saving: { seconds: number; deaths: number; reckoning: string };
  /** Nodes that no longer keep all of the period's entries. */
  incomplete: string[];
}

export function summaryOf(records: readonly NodeRecord[], sinceMs: number): Summary {
  const recoveries = recoveriesSince(records, sinceMs);
  const cases = declinedSince(records, sinceMs);
  const wouldRecover = recoveries.filter(({ outcome }) => outcome === "Observed").map(reckon);
  const saved = wouldRecover.flatMap(({ savedSeconds }) => savedSeconds ?? []);
  const byReason = groupBy(
    cases.filter(({ step }) => step === undefined),
    ({ reason }) => reason,
  );
  return {
    since: sinceMs > -Infinity ? new Date(sinceMs).toISOString() : undefined,
    wouldRecover,
    wouldAlso: cases.filter(({ step }) => step !== undefined),
    declined: Array.from(byReason, ([reason, each]) => ({ reason, cases: each })).toSorted(
      (a, b) => b.cases.length - a.cases.length,
    ),
    recovered: recoveries.filter(({ steps }) => steps.finished).length,
    saving: { seconds: saved.reduce((sum, each) => sum + each, 0), deaths: saved.length, reckoning: RECKONING },
    incomplete: incompleteSince(records, sinceMs),
  };
}

function reckon(recovery: PastRecovery): WouldRecover {
  const { node, host, lastHeartbeat, steps, unwatched } = recovery;
  const attachments = freedVolumes(recovery).filter(({ attachment }) => attachment).length;
  const end = endOfWait(recovery);
  const death = { node, at: steps.recorded, host, lastHeartbeat, attachments, endedBy: end?.by };
  if (attachments === 0) return { ...death, uncounted: "NoAttachments" };
  if (!end) return { ...death, uncounted: "NotEnded" };
  const ms = unwatched ? undefined : msBetween(steps.recorded, end.at);
  return ms === undefined ? { ...death, uncounted: "EndNotSeen" } : { ...death, savedSeconds: Math.round(ms / 1000) };
}
