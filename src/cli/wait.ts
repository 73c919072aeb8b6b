/** A process that has just started knows neither whether a kubelet is silent nor whether a VM has stayed off. */
import type { Bridge } from "../bridge.ts";
import type { NodeReport, NodeReporter } from "../controller/node-report.ts";
import { reportsOf } from "../report/reports.ts";
import { sleep, systemClock } from "../support/clock.ts";
import { plural } from "../support/text.ts";
import type { Invocation } from "./flags.ts";

/** An API server that keeps failing starts the count of silence anew each time. */
const MOST_INTERVALS = 3;
/** A longer wait, such as `absenceGrace`, is reported instead. */
const LONGEST_SETTLE_SECONDS = 5;

/** The provider has seen the VM go down, and waits to see that it stays down. */
export function isSettling({ vm, next }: NodeReport): boolean {
  return vm.state === "unknown" && next.step === "wait" && next.stance !== "refused";
}

/** Returns once each kubelet has sent a heartbeat or is overdue with one. */
export async function waitForKubelets(bridge: Bridge, names: readonly string[], call: Invocation): Promise<void> {
  const { terminal, stop } = call;
  const { heartbeats } = bridge.context.cluster.cache;
  const isUndecided = (name: string): boolean =>
    heartbeats.of(name).state === "undecided" && !heartbeats.isOverdue(name);
  const pending = names.filter(isUndecided);
  if (pending.length === 0) return;
  const limitMs = pending.reduce((most, name) => Math.max(most, heartbeats.of(name).limitMs), 0);
  const whose = pending.length === 1 ? pending[0] : plural(pending.length, "node");
  terminal.progress(`Listening up to ${Math.ceil(limitMs / 1000)} s for a heartbeat from ${whose}...`);
  const deadline = systemClock.now() + MOST_INTERVALS * limitMs;
  while (pending.some(isUndecided) && systemClock.now() < deadline && !stop.aborted)
    await sleep(systemClock, 100, stop);
  terminal.progress(undefined);
}

/** These nodes' reports once each kubelet's state is known, and a short settle time has passed. */
export async function settledReports(
  session: Pick<NodeReporter, "report"> & { bridge: Bridge },
  names: readonly string[],
  call: Invocation,
): Promise<NodeReport[]> {
  await waitForKubelets(session.bridge, names, call);
  const reports = await reportsOf(session, names, true);
  const waits = reports.filter(isSettling).map(({ next }) => (next.step === "wait" && next.recheckInSeconds) || 0);
  const seconds = Math.max(0, ...waits.filter((each) => each <= LONGEST_SETTLE_SECONDS));
  if (seconds === 0) return reports;
  call.terminal.progress("Seeing whether the VM stays down...");
  await sleep(systemClock, seconds * 1000, call.stop);
  call.terminal.progress(undefined);
  return reportsOf(session, names, true);
}
