/** The end of one provider's run. */
import { writeFileSync } from "node:fs";
import type { Release } from "./release.ts";
import type { Orders, Result, Stage } from "./stage.ts";

const tail = (text: string, count: number) =>
  text
    .trimEnd()
    .split("\n")
    .slice(-count)
    .map((line) => line.slice(0, 400))
    .join("\n");

/** What someone needs to see of a run that has failed, since nothing of it stays. */
async function describe({ lab, machines, recordOf }: Stage, release: Release): Promise<string> {
  const kubectl = (...args: string[]) => lab.plane.kubectl("--request-timeout=15s", ...args).catch(String);
  const logs = release.pods.map(({ metadata }) => kubectl("logs", "--namespace=kube-system", metadata.name));
  return [
    ...machines.all.flatMap((machine) => [
      `${machine.name} is ${lab.truth.stateOf(machine.name)}: ${JSON.stringify(recordOf(machine))}`,
      tail(machine.boot?.stderr ?? "", 20),
    ]),
    ...(await Promise.all(logs)).map((text) => tail(text, 20)),
    tail(await kubectl("get", "events", "--all-namespaces", "--sort-by=.metadata.resourceVersion"), 30),
    await kubectl("get", "nodes,pods,volumeattachments", "--all-namespaces", "--output=wide"),
    ...lab.truth.take(),
  ].join("\n\n");
}

/** Hands the result to main.ts, or shows what went wrong, and exits. */
export async function conclude(run: Promise<Result>, orders: Orders, stage: Stage, release: Release): Promise<void> {
  try {
    writeFileSync(orders.result, JSON.stringify(await run));
  } catch (error) {
    console.error(await describe(stage, release));
    console.error(`On ${orders.type}:`, error);
    process.exitCode = 1;
  }
  // Standard error is a pipe, which takes its time.
  process.stderr.write("", () => process.exit());
}
