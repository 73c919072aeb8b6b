/** A node's report, for people. */
import type { Cause, VmHost, VmState } from "../provider/interface.ts";
import type { NodeReport } from "../controller/node-report.ts";
import { groupBy } from "../support/group.ts";
import type { Session } from "./session.ts";
import { type Span, type Style, styled, type Terminal } from "./terminal.ts";

const STATE_STYLES: Record<VmState, Style> = { running: "green", stopped: "red", gone: "red", unknown: "yellow" };
const KUBELET = {
  beating: "sends heartbeats",
  silent: "is silent: it has missed a heartbeat",
  undecided: "has not been listened to for long enough to say",
};
const TAINT = {
  none: "",
  ours: ", with our out-of-service taint",
  foreign: ", with someone else's out-of-service taint",
};
const MOST_PODS = 20;
export const COMMAND = /`((?:nodebridge|kubectl|virtctl|govc|helm) [^`]+)`/;

export const stateOf = ({ vm }: NodeReport): Span => styled(STATE_STYLES[vm.state], vm.state);

export const readiness = ({ nodeExists, ready }: NodeReport): Span =>
  ready ? "Ready" : styled("red", nodeExists ? "NotReady" : "Deleted");

/** Remedies are stored with NODE in place of the name, and are shown ready to paste. */
export const remedyFor = (node: string, { remedy }: Pick<Cause, "remedy">): string =>
  remedy.replaceAll(/\bNODE\b/g, () => node);

/** The kubelet's and the VM's state, and the volumes and pods that a recovery would touch. */
export function showEvidence(terminal: Terminal, report: NodeReport): void {
  const { node, nodeExists, ready, vm, earlierVms, volumes, pods } = report;
  const list = (label: string, lines: readonly string[]): void =>
    lines.forEach((line, index) => terminal.field(styled("bold", index === 0 ? label : ""), line));
  const earlier = earlierVms.map((each) => `VM ${each.name} is ${each.state}. ${each.evidence.join(" ")}`);

  list("Node:", [`${node} is ${nodeExists ? (ready ? "Ready" : "NotReady") : "deleted"}${TAINT[report.taint]}`]);
  list("Kubelet:", [KUBELET[report.kubelet]]);
  const name = vm.name === undefined ? "not identified, so its state is" : `${vm.name} on ${vm.provider} is`;
  terminal.field(styled("bold", "VM:"), styled(STATE_STYLES[vm.state], `${name} ${vm.state} (${vm.reason})`));
  list("Host:", report.host ? [hostLine(report.host)] : []);
  for (const [index, fact] of vm.evidence.entries()) {
    terminal.field(styled("bold", `${(index === 0 ? "Evidence:" : "").padEnd(11)}-`), fact, 13);
  }
  list("Earlier:", earlier);
  list("Volumes:", volumes.map(volumeLine));
  const more = pods.length > MOST_PODS ? [`and ${pods.length - MOST_PODS} more`] : [];
  list("Pods:", [...pods.slice(0, MOST_PODS), ...more]);
  showFindings(terminal, node, report.findings);
}

function hostLine({ name, lost, fencedBy }: VmHost): string {
  return `${name}${lost ? " is out of reach" : ""}${fencedBy === undefined ? "" : `; fenced by ${fencedBy}`}`;
}

function volumeLine({
  claim,
  persistentVolume,
  handle,
  attachment,
  place,
  pods,
}: NodeReport["volumes"][number]): string {
  const volume = claim ?? persistentVolume ?? handle ?? attachment;
  const users =
    pods[0] === undefined ? "" : `, for pod ${pods[0]}${pods.length > 1 ? ` and ${pods.length - 1} more` : ""}`;
  return `${volume}: ${PLACES[place]}${attachment ? "" : ", with no VolumeAttachment"}${users}`;
}

const PLACES: Record<NodeReport["volumes"][number]["place"], string> = {
  held: "on the VM",
  free: "not on the VM",
  unreadable: "the VM's disks can't be read",
  unidentified: "can't be matched to a disk",
};

export function showFindings(terminal: Terminal, node: string, findings: NodeReport["findings"]): void {
  for (const finding of findings) {
    const { kind, claim, subject, message, reason } = finding;
    const label = styled("yellow", kind === "orphan" ? "Orphan:" : kind === "vm" ? "Warning:" : "Stuck:");
    terminal.field(label, `${claim ?? subject}: ${message} (${reason})`);
    showRemedy(terminal, remedyFor(node, finding));
  }
}

export function showCause(terminal: Terminal, node: string, label: Span, cause: Cause): void {
  terminal.field(label, `${cause.message} (${cause.reason})`);
  showRemedy(terminal, remedyFor(node, cause));
}

/** Each command gets lines of its own, so that it can be pasted. What several nodes' remedies share is said once. */
export function showRemedy(terminal: Terminal, ...remedies: string[]): void {
  const split = remedies.map((remedy) => remedy.split(COMMAND));
  const proseOf = (parts: string[]): string[] => parts.filter((_, index) => index % 2 === 0);
  for (const alike of groupBy(split, (parts) => proseOf(parts).join("\n")).values()) {
    const prose = proseOf(alike[0] ?? []).map((part) => part.replace(/^[.,;]/, "").trim());
    const bare = prose.join("") === "Run";
    let label = bare ? "Run:" : "To do:";
    const labelOnce = (): Span => {
      const shown = styled("bold", label);
      label = "";
      return shown;
    };
    for (const [index, text] of prose.entries()) {
      if (text !== "" && !bare) terminal.field(labelOnce(), text);
      const commands = new Set(alike.flatMap((parts) => parts[2 * index + 1] ?? []));
      for (const command of commands) terminal.command(labelOnce(), command, bare ? 11 : 13);
    }
  }
}

/** What keeps a step that is due from being taken unasked. */
export function showController(terminal: Terminal, { controller }: Pick<Session, "controller">): void {
  const warn = (text: string): void => terminal.field("", styled("yellow", text), 0);
  if (!controller) warn("No controller is running, so nothing is recovered unless you ask.");
  if (controller?.mode === "observe") warn("The controller only observes: it recovers nothing.");
}

export function showSource(terminal: Terminal, { source }: Pick<Session, "source">): void {
  if (source === "record") terminal.note(styled("dim", "From the live controller's records. No provider was asked."));
}

export function showNext(terminal: Terminal, { node, next }: NodeReport): void {
  const label = styled("bold", "Next:");
  if (next.step !== "wait") return terminal.field(label, `The next step is to ${next.description}.`);
  const lead = next.stance === "pending" ? "Wait." : "No step.";
  showCause(terminal, node, label, { ...next, message: `${lead} ${next.message}` });
}
