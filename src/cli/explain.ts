import type { NodeReport } from "../controller/node-report.ts";
import { aim, showLead } from "./aim.ts";
import { EXIT, type ExitStatus } from "./exit.ts";
import type { Invocation } from "./flags.ts";
import { withRemedy } from "./follow-request.ts";
import type { Session } from "./session.ts";
import { showController, showEvidence, showNext, showRemedy, showSource } from "./show.ts";
import { styled, type Terminal } from "./terminal.ts";
import { isSettling, settledReports } from "./wait.ts";

type Call = Invocation<{ wait: boolean; namespace?: string }>;

export async function explain(call: Call): Promise<ExitStatus> {
  const { flags, terminal } = call;
  const aimed = await aim(call);
  const { session, nodes, lead } = aimed;
  try {
    const reports = await reportsOn(session, nodes, call);
    const { source } = session;
    if (flags.output === "json") {
      terminal.json(lead ? { ...lead, nodes: reports, source } : { ...reports[0], source });
      return EXIT.done;
    }
    showLead(terminal, aimed);
    for (const [index, report] of reports.entries()) {
      if (index > 0) terminal.line();
      show(terminal, report, session);
    }
    if (reports.some(({ phase }) => phase !== "Healthy")) showController(terminal, session);
    showSource(terminal, session);
    return EXIT.done;
  } finally {
    await session.close();
  }
}

async function reportsOn(session: Session, nodes: readonly string[], call: Call): Promise<NodeReport[]> {
  const reports = await Promise.all(nodes.map((node) => session.report(node, true)));
  const inDoubt = (each: NodeReport): boolean =>
    (each.kubelet === "undecided" || isSettling(each)) && each.phase !== "Excluded";
  return call.flags.wait && reports.some(inDoubt) ? settledReports(session, nodes, call) : reports;
}

function show(terminal: Terminal, report: NodeReport, { controller }: Session): void {
  const { node, request, recoveries, safeToDelete, next } = report;
  showEvidence(terminal, report);
  if (request)
    terminal.field(styled("bold", "Request:"), `${request.caller} asked at ${request.at}. ${request.reason ?? ""}`);
  if (recoveries[0]) {
    const { outcome, steps, caller } = recoveries[0];
    terminal.field(
      styled("bold", "Latest:"),
      `A recovery began at ${steps.recorded} (${caller}). Outcome: ${outcome}.`,
    );
  }
  terminal.line();
  showNext(terminal, next.step === "wait" ? { ...report, next: withRemedy(next) } : report);
  if (next.step !== "wait" && !controller) showRemedy(terminal, `Run \`nodebridge recover ${node}\`.`);
  const verdict = safeToDelete.safe ? "The VM is safe to delete." : "The VM is NOT safe to delete.";
  terminal.field(styled("bold", "Delete?"), `${verdict} ${safeToDelete.message}`);
}
