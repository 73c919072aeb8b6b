import type { Bridge } from "../bridge.ts";
import type { NodeReport } from "../controller/node-report.ts";
import { reportsOf } from "../report/reports.ts";
import { withBridge } from "./connect.ts";
import { EXIT, type ExitStatus } from "./exit.ts";
import type { Invocation } from "./flags.ts";
import { isSettling, settledReports } from "./wait.ts";
import { readiness, remedyFor, showFindings, stateOf } from "./show.ts";
import { type Span, styled, type Terminal } from "./terminal.ts";

export function status(call: Invocation<{ wait: boolean }>): Promise<ExitStatus> {
  const { flags, terminal } = call;
  return withBridge(call, undefined, async (bridge) => {
    let nodes = await reportsOf(bridge.reporter, bridge.reporter.names());
    const doubtful = flags.wait
      ? nodes.filter((each) => dependsOnKubelet(each) || isSettling(each)).map(({ node }) => node)
      : [];
    const again = new Map((await settledReports(bridge, doubtful, call)).map((report) => [report.node, report]));
    nodes = nodes.map((report) => again.get(report.node) ?? report);

    const pause = bridge.context.pause();
    const paused = pause && { until: pause.until, by: pause.by };
    if (flags.output === "json") terminal.json({ nodes, leader: leaderOf(bridge), paused });
    else show(terminal, nodes, bridge);
    return EXIT.done;
  });
}

/** A Ready node whose VM is not known to be down costs no wait. */
function dependsOnKubelet({ kubelet, phase, ready, taint, vm }: NodeReport): boolean {
  const suspect = !ready || taint === "ours" || vm.state === "stopped" || vm.state === "gone";
  return kubelet === "undecided" && phase !== "Excluded" && suspect;
}

/** By the Lease's own timestamp, which is good enough for a hint. */
function leaderOf({ election, context }: Bridge): string | undefined {
  const { holderIdentity, renewTime = "" } = election.lease?.spec ?? {};
  return (context.clock.wall() - Date.parse(renewTime) < 60_000 && holderIdentity) || undefined;
}

function show(terminal: Terminal, nodes: NodeReport[], bridge: Bridge): void {
  if (nodes.length === 0) return terminal.note("The cluster has no nodes.");
  terminal.table(["NODE", "STATUS", "VM", "VM STATE", "VOLUMES", "STUCK", "ORPHANS", "NEXT"], nodes.map(row));
  for (const { node, findings } of nodes.filter((each) => each.findings.length > 0)) {
    terminal.line();
    terminal.line(styled("bold", node));
    showFindings(terminal, node, findings);
  }

  const hints: string[] = [];
  const [leader, pause] = [leaderOf(bridge), bridge.context.pause()];
  if (pause)
    hints.push(`Paused until ${pause.until}${pause.by ? ` by ${pause.by}` : ""}. "nodebridge resume" ends that.`);
  const due = nodes.find(({ next }) => next.step !== "wait" || next.reason === "UnconfirmedMatch");
  const held = nodes.find(({ next, phase }) => next.step === "wait" && phase === "Waiting");
  if (due)
    hints.push(
      `${leader ? "To follow or force it" : "No controller is running. To act now"}: nodebridge recover ${due.node}`,
    );
  else if (held?.next.step === "wait") {
    hints.push(`${held.node}: ${held.next.message} ${remedyFor(held.node, held.next)}`);
    hints.push(`For the evidence: nodebridge explain ${held.node}`);
  }
  if (hints.length > 0) terminal.note();
  for (const hint of hints) terminal.note(hint);
}

function row(report: NodeReport): Span[] {
  const { node, vm, volumes, findings, phase } = report;
  const orphans = findings.filter(({ kind }) => kind === "orphan").length;
  const count = (found: number): Span => styled(found > 0 ? "yellow" : undefined, String(found));
  const state = phase === "Excluded" ? "-" : stateOf(report);
  const counts = [String(volumes.length), count(findings.length - orphans), count(orphans)];
  return [node, readiness(report), vm.name ?? "-", state, ...counts, nextOf(report)];
}

function nextOf({ next, phase }: NodeReport): Span {
  if (next.step !== "wait") return styled("red", ["lift", "admitPods"].includes(next.step) ? "Lift taint" : "Recover");
  if (phase === "Healthy") return "-";
  return styled(phase === "Waiting" ? "yellow" : undefined, next.reason);
}
