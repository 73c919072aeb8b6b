/** The closing lines of `recover`: its outcome, and the state that it leaves the VM and the Node in. */
import type { NodeStatus } from "../cluster/nodevm.ts";
import { ownTaint, returningTaint } from "../cluster/taints.ts";
import type { NodeReport } from "../controller/node-report.ts";
import type { AuditRecord } from "../report/audit.ts";
import { sleep } from "../support/clock.ts";
import type { Invocation } from "./flags.ts";
import type { RequestResult } from "./follow-request.ts";
import type { Session } from "./session.ts";
import { remedyFor, showCause, showFindings, showRemedy } from "./show.ts";
import { styled, type Terminal } from "./terminal.ts";

/** Whoever has pressed Ctrl-C is not kept waiting for a slow provider. */
const LAST_LOOK_MS = 5000;

type Vm = Pick<NodeReport["vm"], "name" | "state" | "reason">;

export async function showResult(
  session: Session,
  result: RequestResult,
  actions: AuditRecord[],
  { flags, terminal }: Invocation,
): Promise<void> {
  const { node, outcome, ledBy } = result;
  const vm = await lastLook(session, node);
  const { nodes, records } = session.bridge.context.cluster.cache;
  const status = records.get(node)?.status ?? {};
  const { findings = [], recoveries } = status;
  const tainted = ownTaint(nodes.get(node)) !== undefined;
  if (flags.output === "json") {
    return terminal.json({ ...result, tainted, vm, recovery: recoveries?.[0], findings, actions });
  }
  terminal.line();
  showFindings(terminal, node, findings);
  const message = result.reason === "VmRunning" ? `${node} is alive, and nothing more is due.` : result.message;
  if (outcome === "Done") terminal.field(styled("green", "Done:"), message);
  else showCause(terminal, node, styled("red", `${outcome}:`), result);
  terminal.field(styled("bold", "VM:"), vmSentence(vm, status, restartOf(session, result)));
  showTaint(terminal, node, ledBy, tainted, returningTaint(nodes.get(node)) !== undefined);
}

async function lastLook(session: Session, node: string): Promise<Vm> {
  const { clock, cluster } = session.bridge.context;
  const over = new AbortController();
  const look = session.report(node, true).catch(() => undefined);
  const report = await Promise.race([look, sleep(clock, LAST_LOOK_MS, over.signal)]).finally(() => over.abort());
  if (report) return { name: report.vm.name, state: report.vm.state, reason: report.vm.reason };
  return { name: cluster.cache.records.get(node)?.status.vm?.name, state: "unknown", reason: "ProviderError" };
}

/** Who starts a VM that we have powered off. */
function restartOf({ policy, bridge: { context } }: Session, { outcome, ledBy }: RequestResult): string {
  if (policy.afterPowerOff === "leaveOff") return "It is left off until you start it.";
  if (ledBy === "controller") return "The controller starts it again once the recovery has finished.";
  const again = outcome !== "Done" && context.cluster.storesRecords;
  return again ? "It stays off until you start it, or run this command again." : "It stays off until you start it.";
}

export function vmSentence({ name, state, reason }: Vm, { fence, outstanding }: NodeStatus, restart: string): string {
  const known = state === "unknown" ? `in an unknown state (${reason})` : state;
  const is = `${name ?? "The VM"} is ${reason === "ConfirmedFenced" ? "off by a person's word" : known}.`;
  if (fence?.restartedAt !== undefined) return `${is} It was powered off, and has been started again.`;
  if (outstanding?.step === "powerOn") return `${is} It was powered off, and a start has been sent.`;
  if (!fence) return is;
  if (state === "stopped") return `${is} It was powered off for ${fence.caller}. ${restart}`;
  return `${is} A power-off was begun, and may still take effect. ${restart.replace(/^It /, "If it does, it ")}`;
}

function showTaint(terminal: Terminal, node: string, ledBy: string, tainted: boolean, returning: boolean): void {
  const [label, command] = [styled("bold", "Taint:"), "run `nodebridge recover NODE`."];
  if (ledBy === "command" && returning) {
    terminal.field(label, `New pods stay off ${node} for now.`);
    showRemedy(terminal, remedyFor(node, { remedy: `To let them on, ${command}` }));
  }
  if (!tainted) return;
  const lifter =
    ledBy === "controller" ? "The controller lifts it when the node is back." : "No controller is running to lift it.";
  terminal.field(label, `${node} keeps the out-of-service taint. ${lifter}`);
  if (ledBy === "command") showRemedy(terminal, remedyFor(node, { remedy: `When the node is back, ${command}` }));
}
