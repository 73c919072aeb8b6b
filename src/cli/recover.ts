/** `nodebridge recover`: assess the node, ask for confirmation, file the request and wait for its outcome. */
import type { Bridge } from "../bridge.ts";
import { ownTaint, returningTaint } from "../cluster/taints.ts";
import { LONGEST_REASON } from "../http/body.ts";
import type { Listener } from "../controller/listener.ts";
import type { Policy } from "../policy/settings.ts";
import { because } from "../policy/reasons.ts";
import type { Assessment, NodeReport } from "../controller/node-report.ts";
import { type AuditRecord, auditRecord, joinListeners } from "../report/audit.ts";
import { eventsOf } from "../report/recorder.ts";
import { kubeTime } from "../support/clock.ts";
import { ConfigError } from "../support/errors.ts";
import { silentLog } from "../support/log.ts";
import { assertKnown, callerOf, connect, findSetup } from "./connect.ts";
import { EXIT, type ExitStatus } from "./exit.ts";
import type { Invocation } from "./flags.ts";
import { Follower, type RequestResult } from "./follow-request.ts";
import { StepPrinter } from "./progress.ts";
import { waitForKubelets } from "./wait.ts";
import { showCause, showEvidence, showFindings, showNext } from "./show.ts";
import { unlessStopped } from "./stop.ts";
import { styled } from "./terminal.ts";

interface RecoverFlags {
  powerOff?: boolean;
  detachOrphans?: boolean;
  confirmFenced?: string;
  reason?: string;
  yes?: boolean;
  timeout: number;
}

type Call = Invocation<RecoverFlags>;

const EVENT_FLUSH_MS = 5000;

export async function recover(call: Call, node: string): Promise<ExitStatus> {
  const { flags, terminal, stop } = call;
  if (flags.confirmFenced?.trim() === "") throw new ConfigError("--confirm-fenced is empty. Give the VM's name.");
  if ((flags.reason?.length ?? 0) > LONGEST_REASON)
    throw new ConfigError(`Keep --reason to ${LONGEST_REASON} characters.`);

  const setup = await unlessStopped(findSetup(call, node), stop);
  const printer = new StepPrinter(terminal);
  const actions: AuditRecord[] = [];
  const events = eventsOf(() => bridge, setup.connection, silentLog);
  const collector: Listener = { acted: (record) => void actions.push(auditRecord(record, "recover")) };
  const bridge: Bridge = await unlessStopped(connect(call, setup, joinListeners(printer, collector, events)), stop);
  try {
    assertKnown(bridge, node);
    const assessment = await unlessStopped(assess(bridge, node, await callerOf(setup.client), call), stop);
    const early = await preview(assessment, planOf(assessment.report, flags, bridge.context.policy), call);
    if (early !== undefined) return early;

    // The question may have waited a long time for its answer.
    const request = { ...assessment.request, at: kubeTime(Date.now()) };
    const result = await new Follower(bridge, setup.client, node, printer, call).follow(request);
    terminal.progress(undefined);
    await events.flush(EVENT_FLUSH_MS);
    showResult(bridge, node, result, actions, call);
    return result.outcome === "Done" ? EXIT.done : result.outcome === "Refused" ? EXIT.refused : EXIT.failed;
  } finally {
    await bridge.close();
  }
}

async function assess(bridge: Bridge, node: string, caller: string, call: Call): Promise<Assessment> {
  const { powerOff, detachOrphans, confirmFenced, reason, dryRun } = call.flags;
  const options = { caller, powerOff, detachOrphans, confirmFenced: confirmFenced?.trim(), reason };
  const assessment = await bridge.reporter.assess(node, options, dryRun);
  const { kubelet, taint } = assessment.report;
  // Whatever the provider says, our taint comes off a node that turns out to be back.
  if (kubelet !== "undecided" || (assessment.unsafe && taint !== "ours")) return assessment;
  await waitForKubelets(bridge, [node], call);
  return bridge.reporter.assess(node, options, dryRun);
}

/** Shows what was found. Returns the exit status if the command ends here. */
async function preview(
  { report, refusal }: Assessment,
  plan: string,
  { flags, terminal, stop }: Call,
): Promise<ExitStatus | undefined> {
  const { node } = report;
  if (flags.output === "json") {
    if (refusal ?? flags.dryRun) terminal.json({ node, outcome: refusal ? "Refused" : "DryRun", ...refusal, report });
  } else {
    showEvidence(terminal, report);
    terminal.line();
    if (refusal) showCause(terminal, node, styled("red", "Refused:"), refusal);
    else if (flags.dryRun) showNext(terminal, report);
    if (!refusal) terminal.field(styled("bold", "Plan:"), plan);
  }
  if (refusal) return EXIT.refused;
  if (flags.dryRun) {
    terminal.note("Dry run: nothing was written.");
    return EXIT.done;
  }
  if (flags.yes) return undefined;
  const question = flags.output === "json" ? `${plan} Go ahead with ${node}?` : "Go ahead?";
  if (await terminal.confirm(question, stop)) return undefined;
  terminal.note("Nothing was done.");
  return EXIT.failed;
}

function planOf({ vm, kubelet, taint, next }: NodeReport, flags: RecoverFlags, policy: Policy): string {
  const admit = "Let new pods onto it once its CSI node plugin has had time to clean up.";
  if (taint === "ours" && kubelet === "beating") return `The node is back: lift our out-of-service taint. ${admit}`;
  if (next.step === "wait" ? next.reason === because.nodeReturning.reason : next.step === "admitPods") {
    return `The node is back. ${admit}`;
  }
  if (next.step === "wait" && next.stance === "settled") return "Nothing is left to do.";
  const recovery = "Taint the node, detach its disks, release their attachments and force-delete its pods.";
  if (vm.reason === "ConfirmedFenced") {
    return `Take your word that VM ${vm.name} is off. If it still runs, its volumes may be corrupted. ${recovery}`;
  }
  if (vm.state !== "running") return recovery;
  if (flags.powerOff) {
    const after = policy.afterPowerOff === "restart" ? "Then start the VM again." : "Leave the VM off.";
    return `Power off VM ${vm.name}, as if its plug were pulled, and prove it stopped. ${recovery} ${after}`;
  }
  return `Release the stuck attachments${flags.detachOrphans ? `, and detach unused disks from the running VM ${vm.name}` : ""}.`;
}

function showResult(bridge: Bridge, node: string, result: RequestResult, actions: AuditRecord[], call: Call): void {
  const { flags, terminal } = call;
  const { nodes, records } = bridge.context.cluster.cache;
  const { findings = [], recoveries } = records.get(node)?.status ?? {};
  const tainted = ownTaint(nodes.get(node)) !== undefined;
  const { outcome, ledBy } = result;
  if (flags.output === "json") {
    return terminal.json({ node, ...result, tainted, recovery: recoveries?.[0], findings, actions });
  }
  terminal.line();
  showFindings(terminal, node, findings);
  const message = result.reason === "VmRunning" ? `${node} is alive, and nothing more is due.` : result.message;
  if (outcome === "Done") terminal.field(styled("green", "Done:"), message);
  else showCause(terminal, node, styled("red", `${outcome}:`), result);
  if (ledBy === "command" && returningTaint(nodes.get(node))) {
    terminal.field(styled("bold", "Taint:"), `New pods stay off ${node} until you run: nodebridge recover ${node}`);
  }
  if (!tainted) return;
  const lifter =
    ledBy === "controller"
      ? "The controller lifts it when the node is back."
      : `No controller is running to lift it. When the node is back, run: nodebridge recover ${node}`;
  terminal.field(styled("bold", "Taint:"), `${node} keeps the out-of-service taint. ${lifter}`);
}
