/** What is worth telling of a step or a change of status. Pure; the log and the Events share it. */
import type { NodeStatus } from "../cluster/nodevm.ts";
import type { Cause } from "../provider/interface.ts";
import type { ActionRecord } from "../controller/listener.ts";
import { onNode } from "../provider/remedies.ts";
import { formatDuration } from "../support/duration.ts";
import { plural } from "../support/text.ts";

export interface EventMessage {
  level: "info" | "warn" | "error";
  reason: string;
  message: string;
  /** Set if it is about a claim (namespace/name), and not the Node. */
  claim?: string;
  /** The PV or the attachment through which the claim is known. */
  via?: string;
}

const STEP_REASONS: Partial<Record<ActionRecord["action"], string>> = {
  taint: "TaintedOutOfService",
  detach: "DisksDetached",
  release: "AttachmentsReleased",
  evict: "PodsEvicted",
  lift: "TaintLifted",
  powerOff: "PowerOffRequested",
  powerOn: "VmRestarted",
  deleteNode: "NodeDeleted",
};

const ON_THE_VM = new Set(["detach", "powerOff", "powerOn"]);

const info = (reason: string, message: string): EventMessage => ({ level: "info", reason, message });
const warn = (reason: string, message: string): EventMessage => ({ level: "warn", reason, message });
const told = ({ message, remedy }: Cause): string => `${message} ${remedy}`;

function askedFor({ caller, requestReason }: ActionRecord): string {
  return caller === "controller" ? "" : ` Asked for by ${caller}${requestReason ? `: "${requestReason}"` : ""}.`;
}

function whereOf({ host, fencedBy }: { host?: string; fencedBy?: string }): string {
  return host === undefined ? "" : ` Host: ${host}${fencedBy ? `, fenced by ${fencedBy}` : ""}.`;
}

export function eventsOfStep(record: ActionRecord): EventMessage[] {
  const { action, result, description, failures, volumes, node, vm } = record;
  const onClaims = (event: EventMessage, which = volumes): EventMessage[] =>
    which.flatMap(({ claim, persistentVolume: via }) => (claim === undefined ? [] : { ...event, claim, via }));
  const by = askedFor(record);

  if (
    record.recovery?.nothingToFree &&
    (result === "skipped" || (!failures[0] && ["record", "finish"].includes(action)))
  )
    return [];
  if (result === "skipped") return [info("ObserveOnly", `Only observing. The next step would be to ${description}.`)];
  if (result === "pending") {
    return failures[0]
      ? [warn("StepUnanswered", `It is not yet known whether we could ${description}. ${failures[0].message}`)]
      : [];
  }
  if (failures[0]) return [warn("StepFailed", `Could not ${description}. ${told(onNode(failures[0], node))}`)];
  if (action === "record") {
    const level = volumes.length > 0 ? warn : info;
    const proof = `VM ${vm} of node ${node} is ${record.vmState}.${whereOf(record)} ${record.recovery?.evidence.join(" ")}`;
    const event =
      record.recovery?.outcome === "Observed"
        ? level("WouldRecover", `Only observing; a recovery would have begun now. ${proof}`)
        : level("RecoveryStarted", `${proof}${by}`);
    return [event, ...onClaims(event)];
  }
  if (action === "finish") {
    const freed = `${plural(volumes.length, "volume")} and ${plural(record.pods.length, "pod")}`;
    return [info("Recovered", `Recovered, with ${freed}.${whereOf(record)} Recovery ${record.recovery?.id}.`)];
  }
  if (action === "releaseLeases") {
    const done = `Done: ${description}, whose holder died with the node: ${record.leases?.join(", ")}.`;
    return [info("LeasesReleased", `${done} A standby takes over at its next try.${by}`)];
  }
  const reason = STEP_REASONS[action];
  if (reason === undefined) return [];
  const event = (action === "powerOff" ? warn : info)(
    reason,
    `Done: ${description}.${ON_THE_VM.has(action) ? whereOf(record) : ""}${by}`,
  );
  if (action === "release") return [event, ...onClaims(info("VolumeReleased", `Released from node ${node}.${by}`))];
  // A disk with an attachment is told of when that is released.
  const loose = volumes.filter(({ attachment }) => attachment === undefined);
  return [event, ...onClaims(info("DiskDetached", `Detached from VM ${vm} of node ${node}.${by}`), loose)];
}

export function eventsOfChange(now: NodeStatus, before: NodeStatus): EventMessage[] {
  const events: EventMessage[] = [];
  const { wait, lastRequest } = now;
  // Observe mode's wait comes with a skipped step, and a recovery's with a finding.
  const known =
    before.wait !== undefined && before.wait.reason === wait?.reason && !before.wait.benign && !before.drained;
  if (wait && !wait.benign && !now.drained && now.phase === "Waiting" && !known && wait.reason !== "ObserveOnly") {
    const message = `${wait.message}${whereOf({ ...now.host, host: now.host?.name })} ${wait.remedy}`;
    events.push({ level: wait.reason === "WrongMatch" ? "error" : "warn", reason: wait.reason, message });
  }
  for (const finding of now.findings ?? []) {
    const { subject, reason, claim } = finding;
    const old = before.findings?.some((each) => each.subject === subject && each.reason === reason && !each.benign);
    if (old || finding.benign) continue;
    events.push(warn(reason, `${claim ?? subject}: ${told(finding)}`));
    if (claim !== undefined) events.push({ ...warn(reason, told(finding)), claim, via: subject });
  }
  if (lastRequest && lastRequest.id !== before.lastRequest?.id && lastRequest.outcome !== "Done") {
    events.push(
      warn(`Request${lastRequest.outcome}`, `${lastRequest.caller} asked for a recovery. ${told(lastRequest)}`),
    );
  }
  const { id, steps, unwatched } = now.recoveries?.[0] ?? {};
  if (steps?.releasedByKubernetes && !before.recoveries?.find((old) => old.id === id)?.steps.releasedByKubernetes) {
    const later = formatDuration(Date.parse(steps.releasedByKubernetes) - Date.parse(steps.recorded));
    const message = `A recovery would have begun at ${steps.recorded}. The volumes were released ${unwatched ? "at most " : ""}${later} later.`;
    events.push(info("ReleasedByKubernetes", message));
  }
  return events;
}
