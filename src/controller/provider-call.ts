/**
 * R9: a write to a provider, from the moment that it is recorded until it is seen to have ended. The call runs beside
 * the node's turns, so a task of minutes holds up neither the other steps nor the lifting of a taint.
 */
import type { Outstanding } from "../cluster/nodevm.ts";
import { type Cause, PROVIDER_ERROR, type WritePreconditions } from "../provider/interface.ts";
import { kubeTime } from "../support/clock.ts";
import { messageOf, StaleError, UnansweredError } from "../support/errors.ts";
import { effectsOf, expect, targetOf } from "./expectations.ts";
import type { Preconditions } from "./preconditions.ts";
import { type ActionRecord, actionRecord } from "./listener.ts";
import { type Observation, type ProviderAction, subject, type ObservedVm } from "../policy/types.ts";
import { hasNewAttachment, type Context } from "./observe/observe.ts";
import { landingMs } from "../policy/settings.ts";
import { because } from "../policy/reasons.ts";
import type { NodeState } from "./node-state.ts";
import { sharersWrite } from "./observe/shared-vm.ts";
import { recordedVolume } from "./status.ts";

export interface Call {
  write: Outstanding;
  record: ActionRecord;
  /** By the monotonic clock. */
  startedAt: number;
  /** Asks the provider to cancel its task, if the preconditions have gone or `vmChanged`. */
  review?(vmChanged: boolean): void;
  /** Undefined while the provider is at work. */
  outcome?: Outcome;
  /** The audit log knows what to expect of it. */
  reported?: boolean;
}

interface Outcome {
  at: number;
  /** `stale`: nothing was sent, or its precondition failed. */
  kind: "accepted" | "refused" | "stale" | "unanswered";
  tasks: string[];
  /** By the key of the effect. */
  failures: Map<string, Cause>;
}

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

export interface Errand {
  context: Context;
  session: NodeState;
  observation: Observation;
  preconditions: Preconditions;
}

/** Makes the call for a write that has been stored. Never rejects. */
export async function send(errand: Errand, action: ProviderAction, write: Outstanding): Promise<void> {
  const { context, session, observation, preconditions } = errand;
  const { clock } = context;
  const vm = action.do === "detach" ? action.vm : observation.vm;
  const [withdrawn, ended] = [new AbortController(), new AbortController()];
  const known = [...observation.volumes, ...observation.otherAttachments].flatMap((each) => each.attachment ?? []);
  // On a live node, a new attachment may be a new pod's claim on the very disk.
  const isClaimed = (): boolean =>
    action.do === "detach" &&
    vm.inspection.state === "running" &&
    hasNewAttachment(context.cluster.cache, observation.name, known);
  const review = (vmChanged: boolean): void => {
    if (action.do !== "powerOn" && (vmChanged || isClaimed() || preconditions.change())) withdrawn.abort();
  };
  const guard = (): void => {
    preconditions.guard();
    if (isClaimed()) throw new StaleError("the node has a new attachment");
    if (withdrawn.signal.aborted) throw new StaleError("its preconditions have gone");
  };

  const record = actionRecord(observation, action, session.status, clock.wall());
  const call: Call = { write, record, startedAt: clock.now(), review };
  session.call = call;
  void preconditions.keepFresh(ended.signal, () => review(false));
  const { proof = vm.inspection } = vm;
  const given = { proof, guard, confirmed: preconditions.confirmed, cancelGuard: preconditions.assertLeading };
  const { stale, ...outcome } = await callProvider(context, vm, action, write, {
    ...given,
    withdrawn: withdrawn.signal,
  });
  ended.abort();

  for (const { key } of effectsOf(write)) {
    const slow = outcome.kind === "accepted" && action.do !== "powerOn";
    const failure = session.attempted(key, action.do, context, { failure: outcome.failures.get(key), stale, slow });
    if (failure) outcome.failures.set(key, failure);
  }
  if (outcome.kind !== "stale") session.actedFor = observation.request?.id;
  call.outcome = { ...outcome, at: clock.now() };
}

async function callProvider(
  { providers }: Context,
  { identity }: ObservedVm,
  action: ProviderAction,
  write: Outstanding,
  preconditions: WritePreconditions,
): Promise<Omit<Outcome, "at"> & { stale?: string }> {
  const effects = effectsOf(write);
  try {
    const provider = providers.find((each) => each.name === write.provider);
    if (!provider || !identity) throw new StaleError("the VM is not known");
    if (action.do !== "detach") {
      return {
        kind: "accepted",
        tasks: (await provider[action.do](identity, preconditions)).tasks,
        failures: new Map(),
      };
    }
    const disks = [...new Set(action.volumes.flatMap((observed) => observed.holder?.disk ?? []))];
    const { tasks, failed } = await provider.detach(identity, disks, preconditions);
    const failures = failed.map(({ diskId, reason, message, remedy }): [string, Cause] => [
      subject.diskOf(write.vmId, diskId),
      { reason, message, remedy },
    ]);
    return { kind: "accepted", tasks, failures: new Map(failures) };
  } catch (error) {
    if (error instanceof StaleError) return { kind: "stale", tasks: [], failures: new Map(), stale: error.message };
    const failures = new Map(effects.map(({ key }) => [key, because.writeFailed(action.do, messageOf(error))]));
    return { kind: error instanceof UnansweredError ? "unanswered" : "refused", tasks: [], failures };
  }
}

/** Brings the session's call up to date with an observation, and says whether its write may still land. */
export function followCall(context: Context, session: NodeState, observation: Observation): Observation["outstanding"] {
  const { at, read, status } = observation;
  const stored = status.outstanding;
  if (!session.call && stored && stored.at !== session.lastWriteAt) session.call = inherit(stored, observation);
  const { call } = session;
  // An observation that began before the call ended can't show what came of it.
  const outcome = call?.outcome && call.outcome.at <= at ? call.outcome : undefined;
  const vm = call && targetOf(observation, call.write);
  if (call && !call.outcome && read === "fresh") {
    const started = vm?.inspection.state === "running" && call.record.vmState !== "running";
    call.review?.(started);
  }
  if (call && outcome && !call.reported) {
    report(session, call, outcome);
    session.call = { ...call, reported: true };
  }

  const waitMs = outcome ? outcome.at + landingMs(context.policy) - at : undefined;
  const ended =
    !call || (outcome && (outcome.kind !== "unanswered" || isSeenEnded(context, call, observation, waitMs)));
  if (call && ended) close(session, call, observation.wallMs);
  if (stored !== session.call?.write) session.status = { ...session.status, outstanding: session.call?.write };
  if (!call || ended) return inFlightForSharer(context, observation);
  return { step: call.write.step, vm: call.record.vm ?? "", running: !outcome, forMs: at - call.startedAt, waitMs };
}

/** The other node's turns see it to its end. */
function inFlightForSharer({ cluster }: Context, { name, vm, wallMs }: Observation): Observation["outstanding"] {
  const write = sharersWrite(cluster.cache, name, vm.identity);
  if (!write) return undefined;
  const forMs = wallMs - Date.parse(write.at) || 0;
  return { step: write.step, vm: vm.identity?.name ?? "", running: false, forMs, waitMs: undefined };
}

/** The last leader may have sent it at any time until its term ended. */
function inherit(write: Outstanding, observation: Observation): Call {
  const { at, vm, status } = observation;
  const target = targetOf(observation, write) ?? vm;
  const action = write.step === "detach" ? { do: write.step, vm: target, volumes: [] } : { do: write.step };
  const record = { ...actionRecord(observation, action, status, 0), caller: write.caller, startedAt: write.at };
  return { write, record, startedAt: at, outcome: { at, kind: "unanswered", tasks: [], failures: new Map() } };
}

function isSeenEnded({ providers }: Context, { write }: Call, observation: Observation, waitMs = 0): boolean {
  const vm = observation.exclusion ? undefined : targetOf(observation, write);
  // No read will ever show a VM that the node no longer leads to.
  if (!vm) return waitMs <= 0;
  const { reason, busy } = vm.proof ?? vm.inspection;
  if (observation.read !== "fresh" || reason === PROVIDER_ERROR || busy) return false;
  // Someone else may have had the same effect. A write with no precondition would then still land.
  const spent = write.step === "detach" && providers.find((each) => each.name === write.provider)?.conditionalDetach;
  return waitMs <= 0 || (spent === true && effectsOf(write).every((effect) => effect.shows(observation)));
}

function report(session: NodeState, { write, record, startedAt }: Call, { kind, tasks, failures }: Outcome): void {
  if (kind === "stale" && failures.size === 0) return;
  const effects = effectsOf(write).filter(({ key }) => kind === "unanswered" || !failures.has(key));
  const refused = kind !== "unanswered";
  const told = { record: { ...record, tasks }, failures: [...failures.values()] };
  expect(session, { ...told, startedAt, effects, refused, incomplete: refused && failures.size > 0 });
}

function close(session: NodeState, { write, outcome }: Call, wallMs: number): void {
  const { fence } = session.status;
  if (fence && write.step === "powerOn" && outcome?.kind === "accepted") {
    session.status = { ...session.status, fence: { ...fence, restartedAt: kubeTime(wallMs) } };
  }
  session.lastWriteAt = write.at;
  session.call = undefined;
}
