/** The two parts of `status`, for people. */
import type { NodeReport } from "../controller/node-report.ts";
import { formatDuration } from "../support/duration.ts";
import { plural } from "../support/text.ts";
import { readiness, showRemedy, stateOf } from "./show.ts";
import { type Span, styled, type Terminal } from "./terminal.ts";
import type { Trouble } from "./troubles.ts";

/** More would push the command, or the first entry, off a screen. */
const MOST_LISTED = 8;
const MOST_QUIET_ROWS = 10;

export function showHeadline(terminal: Terminal, troubles: Trouble[]): void {
  const waiting = new Set(troubles.flatMap(({ pods }) => pods.map(({ pod }) => pod))).size;
  if (waiting > 0)
    terminal.line(styled("red", `${plural(waiting, "pod")} ${waiting === 1 ? "is" : "are"} waiting for a volume.`));
  else terminal.line(styled(troubles.length > 0 ? "yellow" : "green", "No pod is waiting for a volume."));
}

export function showTroubles(terminal: Terminal, troubles: Trouble[], nodes: NodeReport[], wallMs: number): void {
  const reports = new Map(nodes.map((report) => [report.node, report]));
  for (const trouble of troubles) {
    terminal.line();
    showTrouble(terminal, trouble, reports, wallMs);
  }
  terminal.line();
}

function showTrouble(terminal: Terminal, trouble: Trouble, reports: Map<string, NodeReport>, wallMs: number): void {
  const { pods, subjects, nodes, remedies, reason, message } = trouble;
  const each = <T>(items: readonly T[], noun: string, show: (item: T, first: boolean) => void): void => {
    const shown = terminal.width === Infinity ? items : items.slice(0, MOST_LISTED);
    for (const [index, item] of shown.entries()) show(item, index === 0);
    if (items.length > shown.length)
      terminal.field("", `and ${plural(items.length - shown.length, `more ${noun}`)}; -o json has all`);
  };
  const label = (text: string, first = true): Span => styled("bold", first ? text : "");
  each(pods, "pod", ({ pod, since, stranded, volumes }) => {
    const forMs = wallMs - Date.parse(since ?? "");
    const how = stranded
      ? "is on a node that is down"
      : `has waited${forMs >= 1000 ? ` for ${formatDuration(forMs)}` : ""}`;
    terminal.field(label("Pod:"), `${pod} ${how}`);
    terminal.field(label("Volume:"), volumes.join(", "));
  });
  each(subjects, "volume", (subject, first) => terminal.field(label("About:", first), subject));
  each(nodes, "node", (node, first) => {
    const text = holderLine(node, reports.get(node));
    terminal.field(label(pods.length > 0 ? "Held by:" : "Node:", first), text);
  });
  terminal.field(label("Why:"), `${message} (${reason})`);
  showRemedy(terminal, ...(terminal.width === Infinity ? remedies : remedies.slice(0, MOST_LISTED)));
}

function holderLine(node: string, report: NodeReport | undefined): string {
  if (!report || report.phase === "Excluded") return `node ${node}`;
  const { vm, kubelet, nodeExists } = report;
  const state = vm.state === "unknown" ? "VM state unknown" : `VM ${vm.state}`;
  return `node ${node} (${state}${nodeExists ? (kubelet === "silent" ? ", kubelet silent" : "") : ", Node deleted"})`;
}

export function showNodes(terminal: Terminal, nodes: NodeReport[], wide: boolean, troubles: readonly Trouble[]): void {
  if (nodes.length === 0) return terminal.line("The cluster has no nodes.");
  const header = ["NODE", "STATUS", "VM", "VM STATE", "VOLUMES", "STUCK", "ORPHANS", "NEXT"];
  const awaited = new Set(troubles.flatMap(({ pods }) => pods.flatMap(({ volumes }) => volumes)));
  const row = (report: NodeReport): Span[] => rowOf(report, awaited);
  if (wide) {
    const rows = nodes.map((each) => [...row(each), hostOf(each), each.host?.fencedBy ?? "-"]);
    return terminal.table([...header, "HOST", "FENCED BY"], rows);
  }
  const quiet = nodes.filter(isQuiet).length;
  const crowded = terminal.width < Infinity && quiet > MOST_QUIET_ROWS;
  const shown = crowded ? nodes.filter((each) => !isQuiet(each)) : nodes;
  if (shown.length > 0) terminal.table(header, shown.map(row), ["VM", "ORPHANS", "VOLUMES", "STUCK"]);
  if (crowded)
    terminal.field(
      "",
      `${quiet}${shown.length > 0 ? " more" : ""} nodes are healthy or left alone. -o wide lists every node.`,
      0,
    );
}

const isQuiet = ({ phase, findings, ready, next }: NodeReport): boolean =>
  phase === "Excluded" || (phase === "Healthy" && ready && findings.length === 0 && next.step === "wait");

const hostOf = ({ host }: NodeReport): Span =>
  host?.lost ? styled("red", `${host.name} (lost)`) : (host?.name ?? "-");

function rowOf(report: NodeReport, awaited: ReadonlySet<string>): Span[] {
  const { node, vm, volumes, findings, phase } = report;
  const orphans = findings.filter(({ kind }) => kind === "orphan").length;
  const holdsUp = volumes.filter(({ claim, persistentVolume = "" }) => awaited.has(claim ?? persistentVolume)).length;
  const count = (found: number): Span => styled(found > 0 ? "yellow" : undefined, String(found));
  const state = phase === "Excluded" ? "-" : stateOf(report);
  const counts = [String(volumes.length), count(Math.max(findings.length - orphans, holdsUp)), count(orphans)];
  return [node, readiness(report), vm.name ?? "-", state, ...counts, nextOf(report)];
}

function nextOf({ next, phase }: NodeReport): Span {
  if (next.step !== "wait") return styled("red", ["lift", "admitPods"].includes(next.step) ? "Lift taint" : "Recover");
  if (phase === "Healthy") return "-";
  return styled(phase === "Waiting" ? "yellow" : undefined, next.reason);
}
