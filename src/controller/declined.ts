/** Keeps on record each time that no recovery began for a node that looked dead, or a step was only observed. Pure. */
import { type Declined, type NodeStatus, openRecovery } from "../cluster/nodevm.ts";
import { describeAction } from "../policy/steps.ts";
import { type Action, type Observation, PLAIN_STEPS, type Wait } from "../policy/types.ts";
import { kubeTime } from "../support/clock.ts";
import { clip } from "../support/text.ts";
import { withEntry } from "./kept.ts";

const HOLDS = new Set(["Paused", "TooManyUnhealthy"]);
/** Observe mode holds back the first step, which says little of where it leads. */
const PREPARES: Partial<Record<Action["do"], [step: Action["do"], what: string]>> = {
  recordFence: ["powerOff", PLAIN_STEPS.powerOff],
  shield: ["detach", "detach an unused disk"],
};

/** One entry covers one silence, and has its latest reason. */
export function withDeclined(status: NodeStatus, observation: Observation, wait: Wait): NodeStatus {
  const { wallMs, kubelet, volumes, exclusion } = observation;
  const [latest, ...older] = status.declined ?? [];
  const open = latest?.until === undefined ? latest : undefined;
  const why = status.drained || openRecovery(status) ? undefined : whyNot(observation, wait);
  if (!why) {
    const over = status.drained || exclusion || (kubelet.state === "beating" && wait.outcome !== "pending");
    return over ? withDeclineEnded(status, wallMs) : status;
  }
  const now = { ...why, host: status.host?.name };
  if (open) return open.reason === why.reason ? status : { ...status, declined: [{ ...open, ...now }, ...older] };
  const entry = { ...now, volumes: volumes.length, since: kubeTime(wallMs) };
  return withEntry(status, "declined", entry, ({ since }) => since);
}

export function withDeclineEnded(status: NodeStatus, wallMs: number, proceeded?: true): NodeStatus {
  const [latest, ...older] = status.declined ?? [];
  if (!latest || latest.until !== undefined) return status;
  return { ...status, declined: [{ ...latest, until: kubeTime(wallMs), proceeded }, ...older] };
}

function whyNot(
  { node, kubelet, exclusion }: Observation,
  { cause, outcome, skipped }: Wait,
): Pick<Declined, "reason" | "message" | "step"> | undefined {
  const { reason, message } = cause;
  if (skipped) {
    const [step, what] = PREPARES[skipped.do] ?? [skipped.do, describeAction(skipped)];
    return { reason, message: `It would ${what}.`, step };
  }
  const looksDead = !exclusion && (!node || kubelet.state === "silent");
  const declines = HOLDS.has(reason) || (outcome === "refused" && !cause.benign);
  return looksDead && declines ? { reason, message: clip(message, 300), step: undefined } : undefined;
}
