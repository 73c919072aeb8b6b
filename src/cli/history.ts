import type { NodeRecord, Recovery } from "../cluster/nodevm.ts";
import { listRecords } from "../config/installed.ts";
import { loadSetup } from "../config/load.ts";
import { ignoring } from "../kube/errors.ts";
import { fieldEquals } from "../kube/paths.ts";
import { formatDuration } from "../support/duration.ts";
import { EXIT, type ExitStatus } from "./exit.ts";
import type { Invocation } from "./flags.ts";

type Entry = Recovery & { node: string };

const entriesOf = ({ name, status }: NodeRecord): Entry[] =>
  (status.recoveries ?? []).map((each) => ({ node: name, ...each }));

/** Reads the NodeVMs alone, so it works while a provider is down. An empty `node` stands for all. */
export async function history({ flags, terminal }: Invocation, node: string): Promise<ExitStatus> {
  const { client } = await loadSetup(flags);
  const selection = { fieldSelector: node && fieldEquals("metadata.name", node) };
  const records = await listRecords(client, selection).catch(ignoring("notFound"));
  const nothing = records
    ? `No recovery is on record${node && ` for ${node}`}.`
    : 'The NodeVM CRD is not installed, so no history is kept. "kubectl get events -A" has the recent steps.';
  const recoveries = (records ?? []).flatMap(entriesOf);
  recoveries.sort((a, b) => b.steps.recorded.localeCompare(a.steps.recorded));

  if (recoveries.length === 0) terminal.note(nothing);
  if (flags.output === "json") terminal.json({ recoveries });
  else if (recoveries.length > 0) {
    terminal.table(["STARTED", "NODE", "VM STATE", "VOLUMES", "PODS", "CALLER", "OUTCOME"], recoveries.map(row));
  }
  return EXIT.done;
}

function row(entry: Entry): string[] {
  const { steps, node, state, volumes, pods, caller } = entry;
  const started = steps.recorded.replace(/\.\d+Z$/, "Z");
  return [started, node, state, String(volumes.length), String(pods.length), caller, outcomeOf(entry)];
}

function outcomeOf({ outcome, steps }: Entry): string {
  const after = (time: string): string => formatDuration(Date.parse(time) - Date.parse(steps.recorded));
  if (outcome !== "Observed")
    return steps.finished ? `${outcome ?? "Finished"} in ${after(steps.finished)}` : (outcome ?? "Unknown");
  if (steps.releasedByKubernetes) return `Observed; Kubernetes took ${after(steps.releasedByKubernetes)} longer`;
  return steps.ended ? `Observed; back after ${after(steps.ended)}` : "Observed; Kubernetes has not released it";
}
