/** Leader-election Leases whose holder died with the node. Until one expires, its standbys do nothing. */
import { type ElectionLease, leaseName } from "../cluster/election-leases.ts";
import { openRecovery, type RecordedLease } from "../cluster/nodevm.ts";
import type { PodInfo } from "../cluster/objects.ts";
import type { Cause } from "../provider/interface.ts";
import { pauseHold } from "./holds.ts";
import { holderAmong } from "./lease-holders.ts";
import { isDue, soonest } from "./predicates.ts";
import { because } from "./reasons.ts";
import type { Policy } from "./settings.ts";
import { stuckBecause } from "./stuck-reasons.ts";
import {
  type Decision,
  type Finding,
  type HeldLease,
  type Observation,
  type ObservedVolume,
  type Step,
  subject,
} from "./types.ts";

/** A standby's wait starts when it first reads the Lease, and it may only now be starting. After this many, none waits. */
const DURATIONS_FOLLOWED = 3;
const MOST_LEASES = 50;
const PREFIX = "lease/";

/** What is known of a dead node when its Leases are read. */
export interface Death {
  node: string;
  /** `namespace/name` of our own Lease. */
  owner: string;
  pods: readonly Pick<PodInfo, "namespace" | "name" | "hostname" | "hostNetwork">[];
  /** Undefined if the Leases were read right after the proof. */
  provenAtMs: number | undefined;
}

/** Adds the Leases that the node's pods are now seen to hold. One that is known keeps its first `renewTime`. */
export function withSighted(
  known: readonly RecordedLease[],
  leases: readonly ElectionLease[],
  { node, owner, pods, provenAtMs }: Death,
): RecordedLease[] {
  const added = leases.flatMap((lease): RecordedLease[] => {
    const { namespace, name, uid, holder, renewTime, seconds } = lease;
    // Our own standbys must inherit what their leader left outstanding, so they see to their Lease themselves.
    if (lease.ofNodebridge || leaseName(lease) === owner) return [];
    if (known.some((each) => each.uid === uid)) return [];
    if (provenAtMs !== undefined && !(Date.parse(lease.storedAt) <= provenAtMs)) return [];
    const pod = holderAmong(lease, pods, node);
    return pod === undefined ? [] : [{ namespace, name, uid, holder, renewTime, seconds, pod }];
  });
  return [...known, ...added].slice(0, MOST_LEASES);
}

/** Nobody has renewed it, or taken it, since it was first seen. */
export function isUnmoved(lease: ElectionLease, { uid, holder, renewTime }: RecordedLease): boolean {
  return lease.uid === uid && lease.holder === holder && lease.renewTime === renewTime;
}

export function isFollowed({ releasedAt, seconds }: RecordedLease, sinceProofMs: number): boolean {
  return releasedAt === undefined && sinceProofMs < DURATIONS_FOLLOWED * seconds * 1000;
}

/** Releases what may be released, in a moment when the recovery has nothing else to do, and reports the rest. */
export function withDeadLeaders(step: Step, observation: Observation, policy: Policy): Decision {
  const { leases, attempts } = observation;
  if (!leases) return { step, findings: [] };
  const recovery = openRecovery(observation.status);
  const held = leases.held.filter(({ uid }) => !recovery?.leases?.some((each) => each.uid === uid && each.releasedAt));
  const findings = [
    ...held.flatMap((lease) => findingOf(leaseName(lease), whyHeld(lease, observation, policy))),
    ...leases.unread.flatMap(({ namespace, error }) =>
      findingOf(namespace, stuckBecause.leasesUnreadable(namespace, error)),
    ),
  ];
  const due = held.filter(
    (lease) => mayRelease(lease, observation, policy) && isDue(observation, subject.lease(lease)),
  );
  const untried = due.some((lease) => !attempts.has(subject.lease(lease)));
  const idle = step.do === "wait" || (step.do === "finish" && untried);
  if (recovery && idle && due.length > 0) return { step: { do: "releaseLeases", leases: due }, findings };
  if (step.do !== "wait") return { step, findings };

  const first = findings.find(({ benign }) => !benign);
  const cause = first && step.cause === because.recovered ? stuckBecause.recoveredBut(first) : step.cause;
  const retries = held.map((lease) => attempts.get(subject.lease(lease))?.dueInMs);
  return { step: { ...step, cause, recheckInMs: soonest(step.recheckInMs, leases.recheckInMs, ...retries) }, findings };
}

function mayRelease({ namespace, namesake }: HeldLease, observation: Observation, policy: Policy): boolean {
  const allowed = policy.releaseLeasesIn.includes(namespace) && namesake === undefined;
  return allowed && policy.mode === "recover" && !pauseHold(observation);
}

function whyHeld(lease: HeldLease, observation: Observation, policy: Policy): Cause | undefined {
  if (lease.namesake !== undefined) return stuckBecause.leaseHolderUnclear(lease, lease.namesake);
  const failure = observation.attempts.get(subject.lease(lease))?.failure;
  if (mayRelease(lease, observation, policy) && !failure) return undefined;
  return stuckBecause.leaseHeld(lease, policy.releaseLeasesIn.includes(lease.namespace), failure);
}

/** Where the pod waits, "see the CSI controller's log" would lead to a standby that says nothing. */
export function withDeadAttacher(cause: Cause, { driver }: ObservedVolume, { deadAttachers }: Observation): Cause {
  const dead = deadAttachers?.find((each) => each.driver === driver);
  const pending = cause.message === because.attachPending().message;
  return dead && pending ? stuckBecause.attacherDead(dead.lease, dead.node) : cause;
}

/** The Lease that a finding names as held by a dead pod. */
export function heldLeaseOf({ reason, subject: name }: Finding): string | undefined {
  return reason === "LeaseHeld" ? name.slice(PREFIX.length) : undefined;
}

/** The kinds of finding are an enum of the CRD, and an older CRD would refuse a record with a new one. */
function findingOf(name: string, cause: Cause | undefined): Finding[] {
  return cause ? [{ kind: "step", subject: PREFIX + name, ...cause }] : [];
}
