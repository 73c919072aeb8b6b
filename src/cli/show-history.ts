/** `history` and its summary, for people. */
import { leaseName } from "../cluster/election-leases.ts";
import { ENTRIES_KEPT } from "../policy/settings.ts";
import { ENDS_OF_WAIT, freedVolumes, outcomeOf, type PastDecline, type PastRecovery } from "../report/past.ts";
import type { Summary, WouldRecover } from "../report/summary.ts";
import { formatDuration } from "../support/duration.ts";
import { plural } from "../support/text.ts";
import { styled, type Terminal } from "./terminal.ts";

const INDENT = 13;
const MOST_LISTED = 20;
const MOST_NAMED = 5;

const UNCOUNTED = {
  NoAttachments: "no volume to free",
  NotEnded: "no end of the wait is on record, so it is not counted",
  EndNotSeen: "no controller saw when the wait ended, so it is not counted",
};

const inSeconds = (time: string): string => time.replace(/\.\d+Z$/, "Z");
const withReason = (caller: string, reason?: string): string => `${caller}${reason ? `: "${reason}"` : ""}`;

function some(names: readonly string[]): string {
  const all = [...new Set(names)];
  return all.slice(0, MOST_NAMED).join(", ") + (all.length > MOST_NAMED ? ` and ${all.length - MOST_NAMED} more` : "");
}

export function showRecoveries(terminal: Terminal, recoveries: readonly PastRecovery[]): void {
  for (const [index, recovery] of recoveries.entries()) {
    if (index > 0) terminal.line();
    terminal.field(styled("bold", inSeconds(recovery.steps.recorded)), styled("bold", recovery.node), 22);
    for (const [label, text] of factsOf(recovery)) if (text) terminal.field(`  ${label}`, text, INDENT);
  }
}

function factsOf(recovery: PastRecovery): [label: string, text: string | undefined | false][] {
  const { vm, state, host, fencedBy, lastHeartbeat, caller, reason, steps, modeChanged } = recovery;
  const back = steps.ended && !modeChanged ? `; heard again by ${inSeconds(steps.ended)}` : "";
  return [
    ["Outcome", outcomeOf(recovery)],
    ["Heartbeat", `${lastHeartbeat ? `last at ${inSeconds(lastHeartbeat)}` : "the last is not on record"}${back}`],
    ["VM", `${vm} (${state})`],
    ["Host", host],
    ["Fenced by", fencedBy],
    ["Power-off", powerOffOf(recovery)],
    ["Restart", steps.restarted && `by nodebridge at ${inSeconds(steps.restarted)}`],
    ["Volumes", volumesOf(recovery)],
    ["Pods", recovery.pods.length > 0 && `${recovery.pods.length} evicted: ${some(recovery.pods)}`],
    ["Leases", leasesOf(recovery)],
    ["Asked by", caller !== "controller" && withReason(caller, reason)],
  ];
}

function leasesOf({ leases = [] }: PastRecovery): string {
  const [released, left] = [leases.filter((each) => each.releasedAt), leases.filter((each) => !each.releasedAt)];
  return Object.entries({ released, "not released": left })
    .flatMap(([fate, which]) => (which.length > 0 ? `${which.length} ${fate}: ${some(which.map(leaseName))}` : []))
    .join("; ");
}

function powerOffOf({ powerOff, caller }: PastRecovery): string | undefined {
  if (!powerOff) return undefined;
  const why =
    powerOff.caller === "controller"
      ? "after a long silence"
      : powerOff.caller === caller
        ? "on request"
        : `for ${withReason(powerOff.caller, powerOff.reason)}`;
  return `by nodebridge at ${inSeconds(powerOff.at)}, ${why}`;
}

function volumesOf(recovery: PastRecovery): string {
  const { volumes, steps } = recovery;
  const moving = freedVolumes(recovery);
  const names = moving.flatMap(({ claim, persistentVolume, handle }) => claim ?? persistentVolume ?? handle ?? []);
  const parts = [
    moving.length > 0 && `${moving.length} ${steps.finished ? "freed" : "to free"}: ${some(names)}`,
    moving.length < volumes.length && `${volumes.length - moving.length} left with a pod that tolerates the taint`,
  ];
  return parts.filter(Boolean).join("; ") || "none";
}

export function showSummary(terminal: Terminal, summary: Summary): void {
  const { since, wouldRecover, wouldAlso, declined, recovered, saving } = summary;
  const heading = (text: string): void => {
    terminal.line();
    terminal.line(styled("bold", text));
  };
  terminal.line(since ? `On record since ${inSeconds(since)}:` : "On record:");
  heading(`Would have recovered from ${plural(wouldRecover.length, "death")}`);
  list(terminal, wouldRecover, (death) => [death.at, describeDeath(death)]);
  if (wouldAlso.length > 0) heading(`Would have taken ${plural(wouldAlso.length, "other step")}`);
  list(terminal, wouldAlso, ({ since: at, node, message }) => [at, `${node}: ${message}`]);

  heading(`Declined ${plural(declined.flatMap(({ cases }) => cases).length, "time")}`);
  for (const { reason, cases } of declined) {
    terminal.field(
      "",
      `${reason}, ${plural(cases.length, "time")}. ${cases.length > 1 ? "The latest: " : ""}${cases[0]?.message}`,
      2,
    );
    list(terminal, cases, (each) => [each.since, describeDecline(each)], MOST_NAMED);
  }

  const total = saving.seconds > 0 ? `up to ${formatDuration(saving.seconds * 1000)}` : "none on record";
  heading(`Downtime that it would have saved: ${total}`);
  if (saving.deaths > 0) terminal.field("", `Summed over ${plural(saving.deaths, "death")}. ${saving.reckoning}`, 2);
  if (recovered > 0) heading(`Really recovered from ${plural(recovered, "death")}, which "nodebridge history" lists`);
  showIncomplete(terminal, summary.incomplete);
}

function list<T>(
  terminal: Terminal,
  items: readonly T[],
  row: (item: T) => [string, string],
  most = MOST_LISTED,
): void {
  for (const [at, text] of items.slice(0, most).map(row)) terminal.field(`  ${inSeconds(at)}`, text, 24);
  if (items.length > most) terminal.line(`  and ${items.length - most} more, which -o json lists`);
}

const onHost = ({ node, host }: { node: string; host?: string }): string => (host ? `${node} on ${host}` : node);

function describeDeath(death: WouldRecover): string {
  const { attachments, endedBy, savedSeconds = 0, uncounted } = death;
  const volumes = attachments > 0 ? `, ${plural(attachments, "volume")}` : "";
  const end = uncounted
    ? UNCOUNTED[uncounted]
    : `${endedBy && ENDS_OF_WAIT[endedBy]} ${formatDuration(savedSeconds * 1000)} later`;
  return `${onHost(death)}${volumes}: ${end}`;
}

function describeDecline(declined: PastDecline): string {
  const { volumes, until, proceeded } = declined;
  const end = until ? `${proceeded ? "a recovery was due" : "over"} by ${until}` : "no end is on record";
  return `${onHost(declined)}, ${plural(volumes, "volume")}: ${end}`;
}

export function showIncomplete(terminal: Terminal, nodes: readonly string[]): void {
  if (nodes.length === 0) return;
  terminal.line();
  terminal.field("", `Older entries are missing for ${some(nodes)}: a node keeps its last ${ENTRIES_KEPT}.`, 0);
}
