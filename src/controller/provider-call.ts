/**
 * R9: a write to a provider, from the moment that it is recorded until it is seen to have ended. The call runs beside
 * the node's reconciles, so a task of minutes holds up neither the other steps nor the lifting of a taint.
 */
import type { Outstanding } from "../cluster/nodevm.ts";
import { withTries } from "../policy/backoff.ts";
import { because } from "../policy/reasons.ts";
import { landingMs, type Policy } from "../policy/settings.ts";
import { type Observation, type ObservedVm, type ProviderAction, subject } from "../policy/types.ts";
import { unknownVm } from "../policy/verdict.ts";
import { causeOf, PROVIDER_ERROR, type WritePreconditions } from "../provider/interface.ts";
import { WITHDRAWN } from "../provider/write-checks.ts";
import { kubeTime } from "../support/clock.ts";
import { messageOf, StaleError, UnansweredError } from "../support/errors.ts";
import { type Context, providerNamed } from "./context.ts";
import { effectsOf, expecting, targetOf } from "./expectations.ts";
import { actionRecord } from "./listener.ts";
import type { Call, CallResult, NodeState } from "./node-state.ts";
import { hasNewAttachment } from "./observe/cluster-reads.ts";
import { sharersWrite } from "./observe/shared-vm.ts";
import type { Preconditions } from "./preconditions.ts";
import { recordedVolume } from "./recoveries.ts";

export function writeOf(observation: Observation, action: ProviderAction, wallMs: number): Outstanding {
  const { identity, inspection } = action.do === "detach" ? action.vm : observation.vm;
  if (!identity) throw new StaleError("the VM is not known");
  const held = action.do === "detach" ? action.volumes : undefined;
  return {
    step: action.do,
    provider: identity.provider,
    vmId: identity.id,
    incarnation: inspection.incarnation,
    caller: observation.request?.caller ?? "controller",
    at: new Date(wallMs).toISOString(),
    disks: held?.flatMap((observed) =>
      observed.holder ? { id: observed.holder.disk.id, ...recordedVolume(observed) } : [],
    ),
  };
}

/** Starts the call for a write that has been stored. */
export function send(
  context: Context,
  observation: Observation,
  preconditions: Preconditions,
  action: ProviderAction,
  write: Outstanding,
): Call {
  const { clock, cluster } = context;
  const vm = action.do === "detach" ? action.vm : observation.vm;
  const [withdrawn, ended] = [new AbortController(), new AbortController()];
  const known = [...observation.volumes, ...observation.otherAttachments].flatMap((each) => each.attachment ?? []);
  // On a live node, a new attachment may be a new pod's claim on the very disk.
  const isClaimed = (): boolean =>
    action.do === "detach" &&
    vm.inspection.state === "running" &&
    hasNewAttachment(cluster.cache, observation.name, known);
  const review = (vmStarted: boolean): void => {
    if (action.do !== "powerOn" && (vmStarted || isClaimed() || preconditions.change())) withdrawn.abort();
  };
  const guard = (): void => {
    preconditions.guard();
    if (isClaimed()) throw new StaleError("the node has a new attachment");
    if (withdrawn.signal.aborted) throw new StaleError(WITHDRAWN);
  };

  const [startedAt, record] = [clock.now(), actionRecord(observation, action, clock.wall())];
  void preconditions.keepFresh(ended.signal, () => review(false));
  const { confirmed, assertLeading: cancelGuard } = preconditions;
  const given = { proof: vm.proof ?? vm.inspection, guard, confirmed, cancelGuard, withdrawn: withdrawn.signal };
  const done = callProvider(context, vm, action, write, given).then((result) => {
    ended.abort();
    running.result = { ...result, at: clock.now() };
  });
  const running: NonNullable<Call["running"]> = { review, done };
  return { write, record, startedAt, requestId: observation.request?.id, running };
}

async function callProvider(
  { providers }: Context,
  { identity }: ObservedVm,
  action: ProviderAction,
  write: Outstanding,
  preconditions: WritePreconditions,
): Promise<Omit<CallResult, "at">> {
  try {
    const provider = providerNamed(providers, write.provider);
    if (!provider || !identity) throw new StaleError("the VM is not known");
    if (action.do !== "detach") {
      const { tasks } = await provider[action.do](identity, preconditions);
      return { kind: "accepted", tasks, failures: new Map() };
    }
    const disks = [...new Set(action.volumes.flatMap((observed) => observed.holder?.disk ?? []))];
    const { tasks, failed } = await provider.detach(identity, disks, preconditions);
    const failures = new Map(failed.map((each) => [subject.diskOf(write.vmId, each.diskId), causeOf(each)]));
    return { kind: "accepted", tasks, failures };
  } catch (error) {
    if (error instanceof StaleError) return { kind: "stale", failures: new Map(), stale: error.message };
    const cause = because.writeFailed(action.do, messageOf(error));
    const failures = new Map(effectsOf(write).map(({ key }) => [key, cause]));
    return { kind: error instanceof UnansweredError ? "unanswered" : "refused", failures };
  }
}

/** Cancels a running call's task if the VM has started, or its preconditions no longer hold. */
export function reviewCall({ call }: NodeState, observation: Observation): void {
  if (!call?.running || call.running.result || observation.read !== "fresh") return;
  const started =
    targetOf(observation, call.write)?.inspection.state === "running" && call.record.vmState !== "running";
  call.running.review(started);
}

/** Takes note of a call that has ended: its tries count, and its effects are expected. */
export function withCallResult(state: NodeState, policy: Policy): NodeState {
  const { call } = state;
  const result = call?.running?.result;
  if (!call || !result || call.result) return state;
  const { at, kind, stale } = result;
  const { step } = call.write;
  const keys = effectsOf(call.write).map(({ key }) => key);
  const slow = kind === "accepted" && step !== "powerOn";
  const tries = keys.map((key) => ({ key, step, at, stale, slow, failure: result.failures.get(key) }));
  const attempts = withTries(state.attempts, tries, policy);
  const failures = new Map(result.failures);
  for (const [key, { failure }] of attempts) if (failure && keys.includes(key)) failures.set(key, failure);
  const actedFor = kind === "stale" ? state.actedFor : (call.requestId ?? state.actedFor);
  return withResult({ ...state, attempts, actedFor }, call, { ...result, failures });
}

function withResult(last: NodeState, call: Call, result: CallResult): NodeState {
  const { kind, tasks = [], failures } = result;
  const state = { ...last, call: { ...call, result } };
  if (kind === "stale" && failures.size === 0) return state;
  const refused = kind !== "unanswered";
  const effects = effectsOf(call.write).filter(({ key }) => !refused || !failures.has(key));
  const told = { record: { ...call.record, tasks }, startedAt: call.startedAt, failures: [...failures.values()] };
  return expecting(state, { ...told, effects, refused, incomplete: refused && failures.size > 0 });
}

/** Brings the state's call up to date with an observation, and says whether a write may still land. */
export function followCall(
  context: Context,
  last: NodeState,
  observation: Observation,
): { state: NodeState; outstanding: Observation["outstanding"] } {
  const { at, wallMs, status } = observation;
  const stored = status.outstanding;
  const inherited = !last.call && stored && stored.at !== last.lastWriteAt;
  const state = inherited ? inherit(last, stored, observation) : last;
  const { call } = state;
  const result = call?.result;
  const waitMs = result && result.at + landingMs(context.policy) - at;
  if (!call || (result && (result.kind !== "unanswered" || isSeenEnded(context, call, observation, waitMs)))) {
    return { state: withoutCall(state, wallMs), outstanding: inFlightForSharer(context, observation) };
  }
  const { write, record, startedAt } = call;
  const outstanding = { step: write.step, vm: record.vm ?? "", running: !result, forMs: at - startedAt, waitMs };
  return { state: { ...state, status: { ...status, outstanding: write } }, outstanding };
}

/** The other node's reconciles see it to its end. */
function inFlightForSharer({ cluster }: Context, observation: Observation): Observation["outstanding"] {
  for (const { identity } of [observation.vm, ...observation.earlier]) {
    const write = sharersWrite(cluster.cache, observation.name, identity);
    if (!write) continue;
    const forMs = observation.wallMs - Date.parse(write.at) || 0;
    return { step: write.step, vm: identity?.name ?? "", running: false, forMs, waitMs: undefined };
  }
  return undefined;
}

/** The last leader may have sent it at any time until its term ended. */
function inherit(state: NodeState, write: Outstanding, observation: Observation): NodeState {
  const { at } = observation;
  // The node may have a new VM by now, to which nothing was sent.
  const identity = { provider: write.provider, id: write.vmId, name: write.vmId, csiNodeIds: [] };
  const target = targetOf(observation, write) ?? { identity, inspection: unknownVm(because.noProvider) };
  const action = write.step === "detach" ? { do: write.step, vm: target, volumes: [] } : { do: write.step };
  const record = { ...actionRecord(observation, action, 0, target), caller: write.caller, startedAt: write.at };
  return withResult(state, { write, record, startedAt: at }, { at, kind: "unanswered", failures: new Map() });
}

function isSeenEnded({ providers }: Context, { write }: Call, observation: Observation, waitMs = 0): boolean {
  const vm = observation.exclusion ? undefined : targetOf(observation, write);
  // No read will ever show a VM that the node no longer leads to.
  if (!vm) return waitMs <= 0;
  const { reason, busy } = vm.proof ?? vm.inspection;
  if (observation.read !== "fresh" || reason === PROVIDER_ERROR || busy) return false;
  // Someone else may have had the same effect. A write with no precondition would then still land.
  const spent = write.step === "detach" && providerNamed(providers, write.provider)?.conditionalDetach;
  return waitMs <= 0 || (spent === true && effectsOf(write).every((effect) => effect.shows(observation)));
}

function withoutCall(state: NodeState, wallMs: number): NodeState {
  const { call, status } = state;
  if (!call && !status.outstanding) return state;
  const restarted = call?.write.step === "powerOn" && call.result?.kind === "accepted";
  const fence = status.fence && restarted ? { ...status.fence, restartedAt: kubeTime(wallMs) } : status.fence;
  const lastWriteAt = call?.write.at ?? state.lastWriteAt;
  return { ...state, status: { ...status, fence, outstanding: undefined }, call: undefined, lastWriteAt };
}
