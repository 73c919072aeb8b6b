/** One node's turn: observe, decide and act, until there is a reason to wait. */
import type { Guard } from "../cluster/cluster.ts";
import { type NodeStatus, openRecovery, type Request, sameValue } from "../cluster/record.ts";
import { isShielded, ownTaint, returningTaint } from "../cluster/taints.ts";
import { kubeTime } from "../support/clock.ts";
import { Actor, storeRecord } from "./act.ts";
import { decide } from "./decide.ts";
import { backendFindings, examine } from "./examine.ts";
import { actionRecord, describeAction, type Journal } from "./journal.ts";
import { isDown, waiting } from "./judgements.ts";
import type { Action, Depth, Finding, Observation, Wait } from "./observation.ts";
import { exclusionOf, type Look, observe, type World } from "./observe.ts";
import { because } from "./reasons.ts";
import { endingOf } from "./request.ts";
import type { Session } from "./session.ts";
import { summarise } from "./status.ts";

export interface Turn {
  world: World;
  name: string;
  session: Session;
  journal: Journal;
  assertLeading: Guard;
  /** Whether this turn may store a status that nothing rests on. Those writes queue behind the urgent ones. */
  storeRoutine: boolean;
  wake(): void;
  /** Resolves when this turn may read afresh. `down`: the VM was last seen stopped or gone. */
  admit(down: boolean): Promise<void>;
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
export function isOurs(world: World, name: string): boolean {
  const { view } = world.cluster;
  const [node, record] = [view.nodes.get(name), view.records.get(name)];
  if (exclusionOf(world, name, record?.request) === "NotSelected") {
    return record?.status.owner === world.owner || node?.taintOwner === world.owner;
  }
  const drivers = world.providers.flatMap((provider) => provider.drivers);
  return (
    Boolean(node ?? record ?? view.forgottenVms.get(name)) ||
    view.attachmentsOf(name).some((attachment) => drivers.includes(attachment.driver))
  );
}

/** Observes and decides, looking deeper for as long as `decide` asks for it. Writes nothing. */
export async function conclude(
  world: World,
  name: string,
  session: Session,
  look: Look,
  admit?: Turn["admit"],
): Promise<Conclusion> {
  for (let { depth } = look, down = wasDown(session); ;) {
    if (depth === "fresh") await admit?.(down);
    const observation = await observe(world, name, session, { ...look, depth });
    const { step, findings } = decide(observation, world.policy);
    if (step.do !== "look") return { observation, step, findings };
    depth = step.depth;
    down = isDown(observation.vm);
  }
}

export async function takeTurn(turn: Turn): Promise<Rest | undefined> {
  const { world, name, session } = turn;
  for (;;) {
    turn.assertLeading();
    if (!isOurs(world, name)) return undefined;
    const look = { depth: firstDepth(turn) };
    const { observation, step, findings } = await conclude(world, name, session, look, (down) => turn.admit(down));
    const unheard = observation.depth === "cached" && observation.vm.inspection.state === "unknown";
    // Until the first sweep, every forgotten VM looks as if it had been claimed.
    if (observation.vm.identity?.forgotten && world.providersStarting()) return undefined;
    if (step.do === "wait" && unheard && world.providersStarting()) return undefined;
    if (step.do === "wait") return rest(turn, observation, step, findings);
    if (world.policy.mode === "observe" && !isTakenWhileObserving(step, observation, world)) {
      const wait = waiting("refused", because.observeOnly(describeAction(step)));
      if (!sameValue(session.status.wait, wait.cause)) {
        const timing = { wallMs: observation.wallMs, seconds: 0 };
        turn.journal.acted?.(actionRecord(observation, step, session.status, undefined, timing));
      }
      return rest(turn, observation, wait, findings);
    }
    await act(turn, observation, step);
  }
}

/** R7 outranks the mode: a taint that this installation set while it was recovering still comes off. */
function isTakenWhileObserving(action: Action, { node }: Observation, world: World): boolean {
  if (["lift", "admitPods", "unshield"].includes(action.do)) return !world.dryRun && node?.taintOwner === world.owner;
  return action.do === "record" || action.do === "forget";
}

/** A cache that lags behind a fresh proof would make the verdict flicker, so such a node is always read anew. */
function firstDepth({ world, name, session }: Turn): Depth {
  const { view } = world.cluster;
  const [node, { state }] = [view.nodes.get(name), view.heartbeats.of(name)];
  if (state === "beating" && (ownTaint(node) ?? returningTaint(node))) return "cluster";
  return state === "silent" || wasDown(session) || (isShielded(node) && session.status.findings) ? "fresh" : "cached";
}

function wasDown({ status }: Session): boolean {
  return status.verdict?.state === "stopped" || status.verdict?.state === "gone";
}

async function act(turn: Turn, observation: Observation, action: Action): Promise<void> {
  const { world, session } = turn;
  const [startedAt, wallMs] = [world.clock.now(), world.clock.wall()];
  const performance = await new Actor(world, session, observation, turn.assertLeading).perform(action);
  if (performance.done > 0) session.actedFor = observation.request?.id;
  if (performance.done === 0 && performance.failures.length === 0) return;
  const timing = { wallMs, seconds: (world.clock.now() - startedAt) / 1000 };
  turn.journal.acted?.(actionRecord(observation, action, session.status, performance, timing));
}

async function rest(turn: Turn, observation: Observation, wait: Wait, findings: readonly Finding[]): Promise<Rest> {
  const { world, name, session } = turn;
  const { request, kubelet, node, wallMs } = observation;
  void examine(world, session, observation, findings, () => turn.wake());
  const status: NodeStatus = summarise(observation, wait, [...findings, ...backendFindings(session, observation)]);
  status.owner = world.owner;

  let ended: Request | undefined;
  const ending = request && endingOf(request, wait, status, session.actedFor === request.id, wallMs);
  if (request && ending) {
    status.lastRequest = { id: request.id, caller: request.caller, at: kubeTime(wallMs), ...ending };
    ended = request;
  }
  session.status = status;
  const before = session.told ?? session.base ?? {};
  if (!sameValue(before, status)) turn.journal.changed?.({ name, uid: node?.uid }, status, before);
  session.told = status;

  const untroubled = wait.phase === "Healthy" && wait.stance === "settled" && !status.findings && !status.fence;
  if (untroubled && kubelet.state === "beating") session.forgetAttempts();
  const changed = !sameValue(status, session.base) || ended !== undefined;
  const routine = observation.depth === "cached" && !request && sameValue(status.recoveries, session.base?.recoveries);
  const stores = changed && (!routine || turn.storeRoutine);
  if (stores) await storeRecord(world, name, session, ended, turn.assertLeading);
  // The decision rested on the request, so it is made again without it.
  if (ended) turn.wake();
  const confirmed = status.vm?.confirmed === true && kubelet.state === "beating" && !openRecovery(status);
  return { wait, unstored: changed && !stores, untroubled: untroubled && confirmed };
}
