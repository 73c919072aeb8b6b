/** One node's turn: observe, decide and act, until there is a reason to wait. */
import type { Guard } from "../cluster/cluster.ts";
import { type NodeStatus, openRecovery, type Request, sameValue } from "../cluster/nodevm.ts";
import { hasDetachTaint, ownTaint, returningTaint } from "../cluster/taints.ts";
import { kubeTime, sleep } from "../support/clock.ts";
import { messageOf } from "../support/errors.ts";
import { Actor, storeRecord } from "./act.ts";
import { decide } from "../policy/decide.ts";
import { confirmEffects } from "./expectations.ts";
import { backendFindings, examine } from "./observe/volume-health.ts";
import { actionRecord, describeAction, type Listener } from "./listener.ts";
import { isDown, waiting } from "../policy/predicates.ts";
import type { Action, ReadLevel, Finding, Observation, Wait } from "../policy/types.ts";
import { exclusionOf, type Look, observe, type Context } from "./observe/observe.ts";
import { followCall } from "./provider-call.ts";
import { because } from "../policy/reasons.ts";
import { resultOf } from "../policy/request.ts";
import type { NodeState } from "./node-state.ts";
import { summarise } from "./status.ts";

/** A quick provider's call ends within this, and then costs no extra observation. */
const CALL_PATIENCE_MS = 1000;
/** Another installation's guard for an orphan's detach is left to it for this long. */
const ABANDONED_SHIELD_MS = 5 * 60_000;

export interface Turn {
  context: Context;
  name: string;
  session: NodeState;
  listener: Listener;
  assertLeading: Guard;
  /** Whether this turn may store a status that nothing rests on. Those writes queue behind the urgent ones. */
  storeRoutine: boolean;
  wake(): void;
  /** Resolves when this turn may read afresh. `down`: the VM was last seen stopped or gone. */
  admit(down: boolean): Promise<void>;
  /** Aborts when the kubelet is heard under our taint, whose lifting must not wait for a slow provider. */
  interrupt: AbortSignal;
}

export interface Rest {
  wait: Wait;
  /** A routine change of status has yet to be stored. */
  unstored: boolean;
  /** Heartbeats tell us nothing new. */
  untroubled: boolean;
}

export interface Conclusion {
  observation: Observation;
  step: Action | Wait;
  findings: readonly Finding[];
}

/** Whether there is anything of this name for us to look after. */
export function isOurs(context: Context, name: string): boolean {
  const { cache } = context.cluster;
  const [node, record] = [cache.nodes.get(name), cache.records.get(name)];
  if (exclusionOf(context, name, record?.request) === "NotSelected") {
    return record?.status.owner === context.owner || node?.taintOwner === context.owner;
  }
  const drivers = context.providers.flatMap((provider) => provider.drivers);
  return (
    Boolean(node ?? record ?? cache.nodelessVms.get(name)) ||
    cache.attachmentsOf(name).some((attachment) => drivers.includes(attachment.driver))
  );
}

/** Observes and decides, looking deeper for as long as `decide` asks for it. Writes nothing. */
export async function conclude(
  context: Context,
  name: string,
  session: NodeState,
  look: Look,
  turn?: Pick<Turn, "admit" | "listener">,
): Promise<Conclusion> {
  for (let { read } = look, down = wasDown(session); ;) {
    if (read === "fresh") await turn?.admit(down);
    const seen = await observe(context, name, session, { ...look, read });
    const outstanding = followCall(context, session, seen);
    for (const record of confirmEffects(session, seen)) turn?.listener.acted?.(record);
    const unconfirmed = session.expected.map(({ record }) => record.action);
    const observation = { ...seen, status: session.status, outstanding, unconfirmed };
    const { step, findings } = decide(observation, context.policy);
    if (step.do !== "read") return { observation, step, findings };
    read = step.read;
    down = isDown(observation.vm);
  }
}

export async function takeTurn(turn: Turn): Promise<Rest | undefined> {
  const { context, name, session } = turn;
  for (;;) {
    turn.assertLeading();
    if (!isOurs(context, name)) return undefined;
    const look = { read: firstDepth(turn), interrupt: turn.interrupt };
    const { observation, step, findings } = await conclude(context, name, session, look, turn);
    const unheard = observation.read === "cached" && observation.vm.inspection.state === "unknown";
    // Until the first sweep, every forgotten VM looks as if it had been claimed.
    if (observation.vm.identity?.forgotten && context.providersStarting()) return undefined;
    if (step.do === "wait" && unheard && context.providersStarting()) return undefined;
    if (step.do === "wait") return rest(turn, observation, step, findings);
    if (context.policy.mode === "observe" && !isTakenWhileObserving(step, observation, context)) {
      const wait = waiting("refused", because.observeOnly(describeAction(step)));
      if (!sameValue(session.status.wait, wait.cause)) {
        turn.listener.acted?.(actionRecord(observation, step, session.status, observation.wallMs));
      }
      return rest(turn, observation, wait, findings);
    }
    await act(turn, observation, step);
  }
}

/** R7 outranks the mode: a taint that an earlier mode or a command left still comes off. */
function isTakenWhileObserving(action: Action, { node, ages }: Observation, context: Context): boolean {
  if (action.do === "lift" || action.do === "admitPods") return !context.dryRun;
  if (action.do === "unshield") {
    return !context.dryRun && (node?.taintOwner === context.owner || ages.detachTaint >= ABANDONED_SHIELD_MS);
  }
  return action.do === "record" || action.do === "forget";
}

/** A cache that lags behind a fresh proof would make the verdict flicker, so such a node is always read anew. */
function firstDepth({ context, name, session }: Turn): ReadLevel {
  const { cache } = context.cluster;
  const [node, { state }] = [cache.nodes.get(name), cache.heartbeats.of(name)];
  if (state === "beating" && (ownTaint(node) ?? returningTaint(node))) return "cluster";
  const unsettled = session.expected.length > 0 || (hasDetachTaint(node) && session.status.findings);
  return state === "silent" || wasDown(session) || unsettled ? "fresh" : "cached";
}

function wasDown({ status }: NodeState): boolean {
  return status.verdict?.state === "stopped" || status.verdict?.state === "gone";
}

async function act(turn: Turn, observation: Observation, action: Action): Promise<void> {
  const { context, session } = turn;
  const { record, call } = await new Actor(context, session, observation, turn.assertLeading).perform(action);
  if (record) turn.listener.acted?.(record);
  if (!call) return;
  const ended = new AbortController();
  let waited = false;
  void call.then(() => (waited ? turn.wake() : ended.abort()));
  await sleep(context.clock, CALL_PATIENCE_MS, ended.signal);
  waited = true;
}

/** R11: a node whose turns keep failing gets a finding, which its next whole turn removes. Never rejects. */
export async function reportStall(
  { context, name, session, listener, assertLeading }: Turn,
  error: unknown,
): Promise<void> {
  const before = session.status;
  if (before.findings?.some(({ kind, subject }) => kind === "step" && subject === "observe")) return;
  const cause = because.stepNotStarting("observe", messageOf(error));
  const finding = { kind: "step" as const, subject: "observe", ...cause, since: kubeTime(context.clock.wall()) };
  session.told = session.status = { ...before, findings: [...(before.findings ?? []), finding] };
  listener.changed?.({ name, uid: context.cluster.cache.nodes.get(name)?.uid }, session.status, before);
  await storeRecord(context, name, session, undefined, assertLeading).catch(() => {});
}

async function rest(turn: Turn, observation: Observation, wait: Wait, findings: readonly Finding[]): Promise<Rest> {
  const { context, name, session } = turn;
  const { request, kubelet, node, wallMs } = observation;
  void examine(context, session, observation, findings, () => turn.wake());
  const status: NodeStatus = summarise(observation, wait, [...findings, ...backendFindings(session, observation)]);
  status.owner = context.owner;

  let ended: Request | undefined;
  const ending = request && resultOf(request, wait, status, session.actedFor === request.id, observation);
  if (request && ending) {
    status.lastRequest = { id: request.id, caller: request.caller, at: kubeTime(wallMs), ...ending };
    ended = request;
  }
  session.status = status;
  const before = session.told ?? session.base ?? {};
  if (!sameValue(before, status)) turn.listener.changed?.({ name, uid: node?.uid }, status, before);
  session.told = status;

  const untroubled = wait.phase === "Healthy" && wait.outcome === "settled" && !status.findings && !status.fence;
  if (untroubled && kubelet.state === "beating") session.forgetAttempts();
  const changed = !sameValue(status, session.base) || ended !== undefined;
  const routine = observation.read === "cached" && !request && sameValue(status.recoveries, session.base?.recoveries);
  const stores = changed && (!routine || turn.storeRoutine);
  if (stores) await storeRecord(context, name, session, ended, turn.assertLeading);
  // The decision rested on the request, so it is made again without it.
  if (ended) turn.wake();
  const confirmed = status.vm?.confirmed === true && kubelet.state === "beating" && !openRecovery(status);
  return { wait, unstored: changed && !stores, untroubled: untroubled && confirmed };
}
