import { listRecords } from "../config/installed.ts";
import { loadSetup } from "../config/load.ts";
import { ignoring } from "../kube/errors.ts";
import { fieldEquals } from "../kube/paths.ts";
import { incompleteSince, recoveriesSince } from "../report/past.ts";
import { summaryOf } from "../report/summary.ts";
import { kubeTime } from "../support/clock.ts";
import { EXIT, type ExitStatus } from "./exit.ts";
import type { Invocation } from "./flags.ts";
import { showIncomplete, showRecoveries, showSummary } from "./show-history.ts";
import { parseSince } from "./since.ts";

/** Reads the NodeVMs alone, so it needs no provider. An empty `node` stands for all. */
export async function history(
  call: Invocation<{ since?: string; summary?: boolean }>,
  node: string,
): Promise<ExitStatus> {
  const { flags, terminal } = call;
  const sinceMs = flags.since === undefined ? -Infinity : parseSince(flags.since, Date.now());
  const { client } = await loadSetup(flags);
  const selection = { fieldSelector: node && fieldEquals("metadata.name", node) };
  const listed = await listRecords(client, selection).catch(ignoring("notFound"));
  const [records, json] = [listed ?? [], flags.output === "json"];
  if (!listed) {
    terminal.note("The NodeVM CRD is not installed, so no history is kept.");
    terminal.note('"kubectl get events -A" has the recent steps.');
  } else if (records.length === 0) {
    terminal.note(node ? `No NodeVM has the name ${node}.` : "There is no NodeVM, so no controller has run here.");
  }

  if (flags.summary) {
    const summary = summaryOf(records, sinceMs);
    if (json) terminal.json(summary);
    else if (records.length > 0) showSummary(terminal, summary);
    return EXIT.done;
  }
  const recoveries = recoveriesSince(records, sinceMs);
  if (recoveries.length === 0 && listed) {
    const period = flags.since === undefined ? "" : ` since ${kubeTime(sinceMs)}`;
    terminal.note(`No recovery is on record${node && ` for ${node}`}${period}.`);
  }
  const incomplete = incompleteSince(records, sinceMs);
  if (json) terminal.json({ recoveries, incomplete });
  else {
    showRecoveries(terminal, recoveries);
    showIncomplete(terminal, incomplete);
  }
  return EXIT.done;
}
