import type { NodeReport, NodeReporter } from "../controller/node-report.ts";

const SIDE_BY_SIDE = 16;

/** A look at many nodes. Those in doubt cost requests, which must not crowd out a recovery's. */
export async function reportsOf(
  reporter: Pick<NodeReporter, "report">,
  names: readonly string[],
  deep = false,
): Promise<NodeReport[]> {
  const reports: NodeReport[] = [];
  const queue = names.entries();
  async function work(): Promise<void> {
    for (const [index, name] of queue) {
      reports[index] = await reporter.report(name, deep);
      // Looks at the cache never wait, and thousands in a row would keep timers and sockets waiting.
      await new Promise(setImmediate);
    }
  }
  await Promise.all(Array.from({ length: SIDE_BY_SIDE }, work));
  return reports;
}
