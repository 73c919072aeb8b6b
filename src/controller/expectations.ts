/** A write that a provider accepted, or that got no answer, is done only once a read shows its effect. */
import { type NodeStatus, openRecovery, type Outstanding, type StepName } from "../cluster/nodevm.ts";
import { hasDetachTaint, isOutOfService, ownTaint, returningTaint } from "../cluster/taints.ts";
import { isDown } from "../policy/predicates.ts";
import { type Action, type Observation, type ObservedVm, subject } from "../policy/types.ts";
import { type ActionRecord, narrowed } from "./listener.ts";
import type { Effect, Expectation, NodeState } from "./node-state.ts";
import { withEvicted, withLeasesReleased, withPoweredOff, withStep } from "./recoveries.ts";

/** Outside a recovery, an effect is no longer expected after this long. */
const EXPECTED_FOR_MS = 2 * 60_000;

const STAMPS: Partial<Record<Action["do"], StepName>> = {
  taint: "tainted",
  detach: "detached",
  release: "released",
  noExecute: "noExecute",
  powerOn: "restarted",
  lift: "lifted",
  keepPodsOff: "lifted",
};

export const SHOWN: Partial<Record<Action["do"], Effect["shows"]>> = {
  record: ({ status }) => openRecovery(status) !== undefined,
  taint: ({ node }) => ownTaint(node) !== undefined,
  clearInUse: ({ node }) => node?.volumesInUse.length === 0,
  clearAttached: ({ staleEntries }) => staleEntries.length === 0,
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
  const off = (vm: ObservedVm): boolean => isDown(vm) || (rebooted(vm) && !vm.inspection.earlierBootMayRun);
  const on = (vm: ObservedVm): boolean => starting(vm) || rebooted(vm);
  return [{ key: write.step, shows: onVm(write.step === "powerOff" ? off : on) }];
}

/** A new try at the same write answers for the old one. */
export function expecting(state: NodeState, expectation: Expectation): NodeState {
  const keys = new Set(expectation.effects.map(({ key }) => key));
  const older = state.expected.map((each) => ({ ...each, effects: each.effects.filter(({ key }) => !keys.has(key)) }));
  return { ...state, expected: [...older.filter((each) => each.effects.length > 0 || each.failures), expectation] };
}

/** Stamps the status with the effects that the observation shows, and returns the audit records that are due. */
export function confirmEffects(
  state: NodeState,
  observation: Observation,
): { state: NodeState; records: ActionRecord[] } {
  const { read, at, wallMs } = observation;
  const records: ActionRecord[] = [];
  if (read === "cached") return { state, records };
  let { status } = state;
  // R9: nothing is done while a write for it may still land.
  const taken = state.call ? effectsOf(state.call.write).map(({ key }) => key) : [];
  const expected = state.expected.flatMap((expectation) => {
    const { record, startedAt, effects, failures, refused } = expectation;
    const shown = effects.filter((effect) => !taken.includes(effect.key) && effect.shows(observation));
    const left = effects.filter((effect) => !shown.includes(effect));
    if (shown.length > 0) status = stamped(status, record.action, shown, wallMs);
    if (shown.length > 0 || failures) {
      const failed = left.length > 0 || expectation.incomplete ? (failures ?? []) : [];
      const unshown = refused && failed.length > 0 ? "failed" : "pending";
      const result = shown.length === 0 ? unshown : failed.length > 0 ? "partial" : "done";
      const now = { result, failures: failed, recovery: openRecovery(status) } as const;
      records.push({ ...narrowed(record, shown), ...now, seconds: (observation.confirmedAt.at - startedAt) / 1000 });
    }
    const stillExpected = openRecovery(status) !== undefined || at - startedAt < EXPECTED_FOR_MS;
    return left.length > 0 && stillExpected ? { ...expectation, effects: left, failures: undefined } : [];
  });
  return { state: { ...state, status, expected }, records };
}

export function stamped(
  status: NodeStatus,
  action: Action["do"],
  effects: readonly Effect[],
  wallMs: number,
): NodeStatus {
  const [step, pods] = [STAMPS[action], effects.flatMap(({ pod }) => pod ?? [])];
  if (action === "powerOff") return withPoweredOff(status, wallMs);
  const leases = effects.flatMap(({ lease }) => lease ?? []);
  if (leases.length > 0) return withLeasesReleased(status, leases, wallMs);
  if (step) return withStep(status, step, wallMs);
  return pods.length > 0 ? withEvicted(status, pods, wallMs) : status;
}
