import { assertKnown, withBridge } from "./connect.ts";
import { EXIT, type ExitStatus } from "./exit.ts";
import type { Invocation } from "./flags.ts";
import { isSettling, settledReports } from "./wait.ts";
import { showEvidence, showNext } from "./show.ts";
import { styled } from "./terminal.ts";

export function explain(call: Invocation<{ wait: boolean }>, node: string): Promise<ExitStatus> {
  const { flags, terminal } = call;
  return withBridge(call, node, async (bridge) => {
    assertKnown(bridge, node);
    let report = await bridge.reporter.report(node, true);
    if (flags.wait && (report.kubelet === "undecided" || isSettling(report)) && report.phase !== "Excluded") {
      report = (await settledReports(bridge, [node], call))[0] ?? report;
    }
    if (flags.output === "json") {
      terminal.json(report);
      return EXIT.done;
    }

    const { request, recoveries, safeToDelete } = report;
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
    showNext(terminal, report);
    const verdict = safeToDelete.safe ? "The VM is safe to delete." : "The VM is NOT safe to delete.";
    terminal.field(styled("bold", "Delete?"), `${verdict} ${safeToDelete.message}`);
    return EXIT.done;
  });
}
