/** `nodebridge recover`: assess the node, ask for confirmation, file the request and wait for its outcome. */
import type { Listener } from "../controller/listener.ts";
import type { Assessment, NodeReport } from "../controller/node-report.ts";
import { because } from "../policy/reasons.ts";
import type { Policy } from "../policy/settings.ts";
import { type AuditRecord, auditRecord, joinListeners } from "../report/audit.ts";
import type { EventRecorder } from "../report/events.ts";
import { eventsOf } from "../report/recorder.ts";
import { ConfigError } from "../support/errors.ts";
import { silentLog } from "../support/log.ts";
import { type Aim, aim, nothingToDo, showLead } from "./aim.ts";
import { callerOf } from "./connect.ts";
import { drillOn } from "./drill.ts";
import { EXIT, type ExitStatus } from "./exit.ts";
import type { Invocation } from "./flags.ts";
import { followRequests, withRemedy } from "./follow-request.ts";
import { StepPrinter } from "./progress.ts";
import { reasonOf } from "./reason.ts";
import { chosenNode, inFlags, type RecoverFlags } from "./recover-flags.ts";
import { showResult } from "./recover-result.ts";
import type { Session } from "./session.ts";
import { showDrill } from "./show-drill.ts";
import { showCause, showEvidence, showNext, showSource } from "./show.ts";
import { unlessStopped } from "./stop.ts";
import { styled } from "./terminal.ts";
import { waitForKubelets } from "./wait.ts";

type Call = Invocation<RecoverFlags>;

const EVENT_FLUSH_MS = 5000;

export async function recover(call: Call): Promise<ExitStatus> {
  const { flags, terminal, stop } = call;
  if (flags.vm?.trim() === "") throw new ConfigError("--vm is empty. Give the VM's name.");
  if (flags.confirmFenced?.trim() === "") throw new ConfigError("--confirm-fenced is empty. Give the VM's name.");
  reasonOf(flags);

  const printer = new StepPrinter(terminal);
  const actions: AuditRecord[] = [];
  const collector: Listener = { acted: (record) => void actions.push(auditRecord(record, "recover")) };
  let events: EventRecorder | undefined;
  const aimed: Aim = await unlessStopped(
    aim(call, ({ connection }) => {
      events = eventsOf(() => aimed.session.bridge, connection, silentLog);
      return { listener: joinListeners(printer, collector, events) };
    }),
    stop,
  );
  const { session } = aimed;
  try {
    if (flags.output !== "json") showLead(terminal, aimed);
    const node = chosenNode(aimed, flags);
    if (node === undefined) return nothingToRecover(aimed, call);
    const assessment = await unlessStopped(assess(session, node, call), stop);
    const early = (await unlessStopped(preview(aimed, assessment, call), stop)) ?? (await ask(aimed, assessment, call));
    if (early !== undefined) return early;

    const [result] = await followRequests(session, [assessment], call, { printer });
    await events?.flush(EVENT_FLUSH_MS);
    if (result) await showResult(session, inFlags(result), actions, call);
    return result?.outcome === "Done" ? EXIT.done : result?.outcome === "Refused" ? EXIT.refused : EXIT.failed;
  } finally {
    await session.close();
  }
}

function nothingToRecover({ lead, describe }: Aim, { flags, terminal }: Call): ExitStatus {
  if (flags.output === "json" && lead) {
    const remedy = describe ? `Run \`${describe}\`.` : "Nothing.";
    terminal.json({ outcome: "Refused", reason: "NoHolder", message: nothingToDo(lead), remedy, target: lead });
  } else terminal.note("Nothing was done.");
  return EXIT.refused;
}

async function assess(session: Session, node: string, call: Call): Promise<Assessment> {
  const { powerOff, detachOrphans, confirmFenced, dryRun } = call.flags;
  const caller = await callerOf(session.setup.client);
  const options = {
    caller,
    powerOff,
    detachOrphans,
    confirmFenced: confirmFenced?.trim(),
    vm: call.flags.vm?.trim(),
    reason: reasonOf(call.flags),
  };
  const assessment = await session.assess(node, options, dryRun);
  const { kubelet, taint } = assessment.report;
  // Whatever the provider says, our taint comes off a node that turns out to be back.
  if (kubelet !== "undecided" || (assessment.unsafe && taint !== "ours")) return assessment;
  await waitForKubelets(session.bridge, [node], call);
  return session.assess(node, options, dryRun);
}

/** Shows what was found. Returns the exit status if the command ends here. */
async function preview({ session, lead }: Aim, assessment: Assessment, call: Call): Promise<ExitStatus | undefined> {
  const { flags, terminal } = call;
  const { report } = assessment;
  const { node } = report;
  const refusal = assessment.refusal && inFlags(withRemedy(assessment.refusal));
  const drill = flags.dryRun ? await drillOn(session, report) : undefined;
  if (flags.output === "json") {
    const more = { report, drill, target: lead, source: session.source };
    if (refusal ?? flags.dryRun) terminal.json({ node, outcome: refusal ? "Refused" : "DryRun", ...refusal, ...more });
  } else {
    showEvidence(terminal, report);
    showSource(terminal, session);
    terminal.line();
    if (drill) showDrill(terminal, node, drill);
    // Whoever runs a drill does not want the node drained.
    if (drill && refusal?.reason === because.kubeletAlive.reason) {
      terminal.field(
        styled("bold", "Refused:"),
        `Without --dry-run nothing would be done, as the node is alive. (${refusal.reason})`,
      );
    } else if (refusal) showCause(terminal, node, styled("red", "Refused:"), refusal);
    else if (flags.dryRun) showNext(terminal, report);
    if (!refusal) terminal.field(styled("bold", "Plan:"), planOf(report, flags, session.policy));
  }
  if (flags.dryRun) terminal.note("Dry run: nothing was written.");
  return refusal ? EXIT.refused : flags.dryRun ? EXIT.done : undefined;
}

/** Returns the exit status if the answer is no. */
async function ask({ session }: Aim, { report }: Assessment, call: Call): Promise<ExitStatus | undefined> {
  const { flags, terminal, stop } = call;
  if (flags.yes) return undefined;
  const plan = flags.output === "json" ? `${planOf(report, flags, session.policy)} ` : "";
  if (await terminal.confirm(`${plan}Go ahead with node ${report.node}?`, stop)) return undefined;
  terminal.note("Nothing was done.");
  return EXIT.failed;
}

function planOf({ vm, kubelet, taint, next }: NodeReport, flags: RecoverFlags, policy: Policy): string {
  const admit = "Let new pods onto it once its CSI node plugin has had time to clean up.";
  if (taint === "ours" && kubelet === "beating") return `The node is back: lift our out-of-service taint. ${admit}`;
  if (next.step === "wait" ? next.reason === because.nodeReturning.reason : next.step === "admitPods") {
    return `The node is back. ${admit}`;
  }
  const word = flags.vm === undefined ? "" : `Take your word that this node's VM is ${flags.vm}. `;
  if (word && vm.state === "running" && !flags.powerOff) return word.trim();
  if (next.step === "clearAttached") return `${word}Remove the stale entries of the Node's volumesAttached.`;
  if (next.step === "wait" && next.stance === "settled") return "Nothing is left to do.";
  const leases = `Release the Leases that its pods hold in ${policy.releaseLeasesIn.join(", ")}.`;
  if (next.step === "releaseLeases") return `${word}${leases}`;
  const recovery =
    `${word}Taint the node, detach its disks, release their attachments and force-delete its pods.` +
    (policy.releaseLeasesIn.length > 0 ? ` ${leases}` : "");
  if (vm.reason === "ConfirmedFenced") {
    return `Take your word that VM ${vm.name} is off. If it still runs, its volumes may be corrupted. ${recovery}`;
  }
  const after = policy.afterPowerOff === "restart" ? "Then start the VM again." : "Leave the VM off.";
  if (vm.state === "unknown" && flags.powerOff) return `If VM ${vm.name} turns out to run, power it off. ${recovery}`;
  if (vm.state !== "running") return recovery;
  if (flags.powerOff) {
    return `Power off VM ${vm.name}, as if its plug were pulled, and prove it stopped. ${recovery} ${after}`;
  }
  return `Release or renew the stuck attachments${flags.detachOrphans ? `, and detach unused disks from the running VM ${vm.name}` : ""}.`;
}
