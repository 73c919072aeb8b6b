import pLimit from "p-limit";
import type { NodeReport, NodeReporter } from "../controller/node-report.ts";

const SIDE_BY_SIDE = 16;

/** Nodes in doubt cost requests, which must not crowd out a recovery's. */
export function reportsOf(
  reporter: Pick<NodeReporter, "report">,
  names: readonly string[],
  deep = false,
): Promise<NodeReport[]> {
  return pLimit(SIDE_BY_SIDE).map(names, async (name) => {
    const report = await reporter.report(name, deep);
    // Reads of the cache never wait, and thousands in a row would keep timers and sockets waiting.
    await new Promise(setImmediate);
    return report;
  });
}
