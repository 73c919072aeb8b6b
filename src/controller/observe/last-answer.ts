/**
 * A recovery's steps in the cluster take milliseconds each, and a slow provider would add a read to every one. They
 * share one answer while it is younger than half the time that it took, which a new one could be by its arrival.
 */
import { isDown } from "../../policy/predicates.ts";
import type { Action, Observation, Step } from "../../policy/types.ts";
import { ageOf, type Clock, type Instant } from "../../support/clock.ts";
import type { Snapshot } from "./cluster-reads.ts";
import type { Vms } from "./volumes.ts";

const OLDEST_MS = 500;
/** These leave the VM as it was read. */
const LEADING: readonly string[] = ["record", "taint", "clearInUse", "release"] satisfies Action["do"][];
/** A detach begins with a read of its own. A release always gets one, since it rests on the disks (R4). */
const FOLLOWING: readonly string[] = ["taint", "clearInUse", "detach", "evict"] satisfies Action["do"][];

/** What the providers said to the question `asked`, and when. */
export interface Answer {
  asked: Snapshot;
  vms: Vms;
  at: Instant;
  tookMs: number;
}

/** Whether the step after this one may do without a new read: only on both witnesses, and on nobody's word. */
export function outlasts(step: Action, { vm, kubelet, request, outstanding, earlier }: Observation): boolean {
  const proven = isDown(vm) && !vm.proof && !request && kubelet.state === "silent";
  return proven && !outstanding && earlier.length === 0 && LEADING.includes(step.do);
}

/** Whether nothing has changed that the providers were asked about, but that attachments have gone. */
export function stillAnswers(answer: Answer, now: Snapshot, clock: Clock): boolean {
  const { asked } = answer;
  const same = (key: "uid" | "providerId" | "systemUuid") => now.node?.[key] === asked.node?.[key];
  const sameNode = same("uid") && same("providerId") && same("systemUuid") && now.csiNode === asked.csiNode;
  const sameAttachments = now.attachments.every(({ uid, version }) =>
    asked.attachments.some((each) => each.uid === uid && each.version === version),
  );
  const undisturbed = !now.request && !now.exclusion && now.heartbeatMark === asked.heartbeatMark;
  return asked.fresh && now.fresh && sameNode && sameAttachments && undisturbed && isYoung(answer, clock);
}

export function mayRestOn(answer: Answer, step: Step, clock: Clock): boolean {
  return FOLLOWING.includes(step.do) && isYoung(answer, clock);
}

function isYoung({ at, tookMs }: Answer, clock: Clock): boolean {
  return ageOf(at, clock) < Math.min(tookMs / 2, OLDEST_MS);
}
