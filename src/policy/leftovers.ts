/** What no step of a recovery waits for: stale entries of `volumesAttached`, and what a finalizer keeps. */
import { openRecovery } from "../cluster/nodevm.ts";
import { podName } from "../cluster/objects.ts";
import { findingOn, hasAttacherFinalizer, nextRetryInMs, soonest } from "./predicates.ts";
import { because } from "./reasons.ts";
import type { Policy } from "./settings.ts";
import { staleEntriesOf } from "./stale-entries.ts";
import { stuckBecause } from "./stuck-reasons.ts";
import type { Decision, Finding, Observation, ObservedVolume, Step, Wait } from "./types.ts";
import { isAwaited } from "./waiting-pods.ts";

/** Only someone else's finalizer is left, which is not ours to remove. */
export function isDone({ place, attachment }: ObservedVolume): boolean {
  return place === "free" && attachment?.deleting === true && !hasAttacherFinalizer(attachment);
}

export function withLeftovers(step: Step, observation: Observation, policy: Policy): Decision {
  if (step.do !== "wait" || !openRecovery(observation.status)) return { step, findings: [] };
  const stale = staleEntriesOf(observation, policy);
  const kept = withFinalizers(step, observation, policy);
  const findings = [...stale.findings, ...kept.findings];
  if (stale.clearable) return { step: { do: "clearAttached" }, findings };
  const retryInMs = stale.findings.length > 0 ? nextRetryInMs(observation) : undefined;
  return {
    step: { ...kept.step, recheckInMs: soonest(kept.step.recheckInMs, stale.recheckInMs, retryInMs) },
    findings,
  };
}

/** Names the evicted pods, and the awaited attachments, that another controller's finalizer keeps. */
export function withFinalizers(wait: Wait, observation: Observation, policy: Policy): Decision & { step: Wait } {
  const { status, pods, volumes, ages } = observation;
  const finished = openRecovery(status)?.steps.finished !== undefined;
  const kept = pods.filter((pod) => pod.evicted && pod.finalizers.length > 0);
  const overdue = finished || ages.emptied >= policy.stuckAfter ? kept : [];
  const ofPods = overdue.map((pod): Finding => ({
    kind: "pod",
    subject: podName(pod),
    ...stuckBecause.podFinalizer(pod),
  }));
  const ofAttachments = volumes
    .filter((observed) => isDone(observed) && isAwaited(observed, observation))
    .map((observed) => findingOn(observed, because.foreignFinalizer(observed.attachment?.finalizers ?? [])));
  const [first] = ofPods;
  const cause = first && wait.cause === because.recovered ? stuckBecause.recoveredBut(first) : wait.cause;
  // Pods are not watched.
  const recheckInMs = soonest(wait.recheckInMs, kept.length > 0 ? policy.stuckAfter : 0);
  return { step: { ...wait, cause, recheckInMs }, findings: [...ofPods, ...ofAttachments] };
}
