/** A write that a provider accepted, or that got no answer, is done only once a read shows its effect. */
import { type Outstanding, openRecovery, type StepName } from "../cluster/nodevm.ts";
import { isOutOfService, hasDetachTaint, ownTaint, returningTaint } from "../cluster/taints.ts";
import type { Cause } from "../provider/interface.ts";
import { type ActionRecord, narrowed } from "./listener.ts";
import { isDown } from "../policy/predicates.ts";
import { type Action, type Observation, subject, type ObservedVm } from "../policy/types.ts";
import type { NodeState } from "./node-state.ts";
import { withEvicted, withStep } from "./status.ts";

/** Outside a recovery, we stop looking for an effect after this long. */
const EXPECTED_FOR_MS = 2 * 60_000;

/** One write of a step, or one disk of its batch. */
export interface Effect {
  /** As for an `Attempt`. */
  key: string;
  volume?: ActionRecord["volumes"][number];
  pod?: string;
  shows(observation: Observation): boolean;
}

/** A step that has yet to be reported as done. */
export interface Expectation {
  record: ActionRecord;
  /** By the monotonic clock. */
  startedAt: number;
  effects: readonly Effect[];
  /** The failures that have yet to be reported. Undefined once the first report is out. */
  failures: Cause[] | undefined;
  /** Without an effect, it is known to have failed. */
  refused: boolean;
  /** Some of the step's writes failed for certain, and have no effect to look for. */
  incomplete: boolean;
}

const STAMPS: Partial<Record<Action["do"], StepName>> = {
  taint: "tainted",
  detach: "detached",
  release: "released",
  noExecute: "noExecute",
  lift: "lifted",
  keepPodsOff: "lifted",
};

export const SHOWN: Partial<Record<Action["do"], Effect["shows"]>> = {
  record: ({ status }) => openRecovery(status) !== undefined,
  taint: ({ node }) => ownTaint(node) !== undefined,
  clearInUse: ({ node }) => node?.volumesInUse.length === 0,
  noExecute: ({ node }) => node !== undefined && isOutOfService(node, "NoExecute"),
  finish: ({ status }) => status.recoveries?.[0]?.steps.finished !== undefined,
  lift: ({ node }) => node !== undefined && !ownTaint(node),
  keepPodsOff: ({ node }) => returningTaint(node) !== undefined,
  admitPods: ({ node }) => !returningTaint(node),
  shield: ({ node }) => hasDetachTaint(node),
  unshield: ({ node }) => !hasDetachTaint(node),
  recordFence: ({ status }) => status.fence !== undefined,
  deleteNode: ({ node }) => !node,
};

export function targetOf({ vm, earlier }: Observation, write: Outstanding): ObservedVm | undefined {
  return [vm, ...earlier].find(({ identity }) => identity?.provider === write.provider && identity.id === write.vmId);
}

export function effectsOf(write: Outstanding): Effect[] {
  const onVm =
    (test: (vm: ObservedVm) => boolean): Effect["shows"] =>
    (observation) => {
      const vm = targetOf(observation, write);
      return observation.read === "fresh" && vm !== undefined && vm.inspection.state !== "unknown" && test(vm);
    };
  if (write.step === "detach") {
    return (write.disks ?? []).map(({ id, ...volume }) => ({
      key: subject.diskOf(write.vmId, id),
      volume,
      shows: onVm(({ inspection: { disks, partial } }) => !partial && disks?.every((disk) => disk.id !== id) === true),
    }));
  }
  const rebooted = ({ inspection }: ObservedVm): boolean => inspection.incarnation !== write.incarnation;
  const starting = ({ inspection: { state, nextStart } }: ObservedVm): boolean =>
    state === "running" || nextStart === "due" || nextStart === "stalled";
  const test = write.step === "powerOff" ? isDown : starting;
  return [{ key: write.step, shows: onVm((vm) => test(vm) || rebooted(vm)) }];
}

/** A new try at the same write answers for the old one. */
export function expect(session: NodeState, expectation: Expectation): void {
  const keys = new Set(expectation.effects.map(({ key }) => key));
  const older = session.expected.map((each) => ({
    ...each,
    effects: each.effects.filter(({ key }) => !keys.has(key)),
  }));
  session.expected = [...older.filter((each) => each.effects.length > 0 || each.failures), expectation];
}

/** Stamps the session's status with what the observation shows, and returns the audit records that are due. */
export function confirmEffects(session: NodeState, observation: Observation): ActionRecord[] {
  const { read, at, wallMs, status } = observation;
  if (read === "cached") return [];
  const records: ActionRecord[] = [];
  // R9: nothing is done while a write for it may still land.
  const taken = session.call ? effectsOf(session.call.write).map(({ key }) => key) : [];
  session.expected = session.expected.flatMap((expectation) => {
    const { record, startedAt, effects, failures, refused } = expectation;
    const shown = effects.filter((effect) => !taken.includes(effect.key) && effect.shows(observation));
    const left = effects.filter((effect) => !shown.includes(effect));
    if (shown.length > 0) stamp(session, record.action, shown, wallMs);
    if (shown.length > 0 || failures) {
      const failed = left.length > 0 || expectation.incomplete ? (failures ?? []) : [];
      const unshown = refused && failed.length > 0 ? "failed" : "pending";
      const result = shown.length === 0 ? unshown : failed.length > 0 ? "partial" : "done";
      const now = { result, failures: failed, recovery: openRecovery(session.status) } as const;
      records.push({ ...narrowed(record, shown), ...now, seconds: (observation.confirmedAt.at - startedAt) / 1000 });
    }
    const patient = openRecovery(status) !== undefined || at - startedAt < EXPECTED_FOR_MS;
    return left.length > 0 && patient ? { ...expectation, effects: left, failures: undefined } : [];
  });
  return records;
}

export function stamp(session: NodeState, action: Action["do"], effects: readonly Effect[], wallMs: number): void {
  const step = STAMPS[action];
  if (step) session.status = withStep(session.status, step, wallMs);
  const pods = effects.flatMap(({ pod }) => pod ?? []);
  if (pods.length > 0) session.status = withEvicted(session.status, pods, wallMs);
}
