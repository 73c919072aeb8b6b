/** A node's report, for people. */
import type { Cause, VmHost, VmState } from "../provider/interface.ts";
import type { NodeReport } from "../controller/node-report.ts";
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
const COMMAND = /`((?:nodebridge|kubectl|virtctl|govc|helm) [^`]+)`/;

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

function volumeLine({ claim, persistentVolume, handle, attachment, place }: NodeReport["volumes"][number]): string {
  const volume = claim ?? persistentVolume ?? handle ?? attachment;
  return `${volume}: ${PLACES[place]}${attachment ? "" : ", with no VolumeAttachment"}`;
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

/** Each command gets lines of its own, so that it can be pasted. */
export function showRemedy(terminal: Terminal, remedy: string): void {
  const alone = /^Run `([^`]+)`\.$/.exec(remedy)?.[1];
  if (alone !== undefined) return terminal.command(styled("bold", "Run:"), alone);
  const parts = remedy
    .split(COMMAND)
    .map((part, index) => (index % 2 === 0 ? part.replace(/^[.,;]/, "").trim() : part));
  let label = "To do:";
  for (const [index, part] of parts.entries()) {
    if (part === "") continue;
    if (index % 2 === 0) terminal.field(styled("bold", label), part);
    else terminal.command(styled("bold", label), part, 13);
    label = "";
  }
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
