/** R11: every pod that has waited too long for a volume of this node is named in a finding. */
import { podName, type Waiter } from "../cluster/objects.ts";
import { type Cause, causeOf } from "../provider/interface.ts";
import { findingSubject } from "./predicates.ts";
import { stuckBecause } from "./stuck-reasons.ts";
import type { Finding, Observation, ObservedVolume, Wait } from "./types.ts";

const MOST_PODS = 20;

const isFor = ({ handle, attachments }: Waiter, { volume, attachment }: ObservedVolume): boolean =>
  handle === volume?.handle || attachments.includes(attachment?.name ?? "");

/** Those that this node holds up, and that have waited long enough to be spoken of. */
function heldUp({ waiters, name, oneShot }: Observation): Waiter[] {
  return waiters.filter(({ holders, overdue }) => holders.includes(name) && (overdue || oneShot));
}

/** A pod on another node waits for it. */
export function isAwaited(observed: ObservedVolume, observation: Observation): boolean {
  return heldUp(observation).some((waiter) => waiter.node !== observation.name && isFor(waiter, observed));
}

/** The other node that has the volume for which a pod of this one waits. */
export function otherHolder(observed: ObservedVolume, { waiters, name }: Observation): string | undefined {
  const waiter = waiters.find((each) => each.node === name && each.handle === observed.volume?.handle);
  return waiter?.holders.find((each) => each !== name);
}

/** Why a volume that is attached as it should be stays on a live node. */
export function whyKept({ pods, volume }: ObservedVolume): Cause | undefined {
  const user = pods.find((pod) => !pod.terminating);
  return user ? stuckBecause.volumeInUse(user) : volume && stuckBecause.unmountStuck(volume, pods[0]);
}

/** Adds to each finding the pods that wait for it. A volume with none gets what the node waits for. */
export function withWaitingPods(
  observation: Observation,
  wait: Wait | undefined,
  findings: readonly Finding[],
): Finding[] {
  const volumes = [...observation.volumes, ...observation.staleEntries];
  const all = new Map(findings.map((finding) => [`${finding.kind}/${finding.subject}`, finding]));
  const add = (finding: Finding, names: readonly string[]): void => {
    const pods = [...new Set([...(finding.pods ?? []), ...names])].toSorted().slice(0, MOST_PODS);
    all.set(`${finding.kind}/${finding.subject}`, { ...finding, pods });
  };
  const on = (subject: string): Finding | undefined => all.get(`attachment/${subject}`) ?? all.get(`orphan/${subject}`);

  for (const observed of volumes) {
    const finding = on(findingSubject(observed));
    const pending = observed.pods.filter((pod) => pod.pendingSince !== undefined && !pod.terminating);
    if (finding && pending.length > 0 && !isAwaited(observed, observation)) add(finding, pending.map(podName));
  }
  for (const waiter of heldUp(observation)) {
    const observed = volumes.find((each) => isFor(waiter, each));
    const subject = observed ? findingSubject(observed) : (waiter.persistentVolume ?? waiter.handle);
    const cause = wait && causeFor(waiter, wait);
    const finding = on(subject) ?? (cause && { kind: "attachment" as const, subject, claim: waiter.claim, ...cause });
    if (finding) add(finding, [waiter.pod]);
  }
  return [...all.values()];
}

function causeFor({ node, overdue }: Waiter, wait: Wait): Cause | undefined {
  if (wait.outcome !== "settled" && wait.phase !== "Healthy") return causeOf(wait.cause);
  // A glance can't tell an attach that is about to start from one that never will.
  return overdue ? stuckBecause.attachNotStarted(node) : undefined;
}
