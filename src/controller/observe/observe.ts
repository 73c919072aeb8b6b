/** Gathers one observation of a node: the cluster, then the providers, then the cluster again. */
import type { ClusterCache } from "../../cluster/cache.ts";
import type { Request } from "../../cluster/nodevm.ts";
import { attemptsAt } from "../../policy/backoff.ts";
import { needsUnhealthyCount } from "../../policy/holds.ts";
import { hasLapsed, standingConfirmation } from "../../policy/request.ts";
import type { Observation, ReadLevel } from "../../policy/types.ts";
import { nextSeenDown, withConfirmFenced, withMatchChecked } from "../../policy/verdict.ts";
import { type Instant, instant } from "../../support/clock.ts";
import { type Context, providerNamed } from "../context.ts";
import { type NodeState, withStoredStatus } from "../node-state.ts";
import { withLeases } from "../recoveries.ts";
import { agesOf, Stopwatch } from "./ages.ts";
import { assertUnchanged, readAgain, readMissing, readOrphans, type Snapshot, snapshot } from "./cluster-reads.ts";
import { deadAttachers, observeLeases } from "./dead-leaders.ts";
import { type Answer, stillAnswers } from "./last-answer.ts";
import { observePeers } from "./peers.ts";
import { sharersOf } from "./shared-vm.ts";
import { observeVms, placeable } from "./vms.ts";
import { isWanted, observeStaleEntries, observeVolumes, unnamedHandles, type Vms } from "./volumes.ts";
import { waitersOf } from "./waiters.ts";

export interface ObserveOptions {
  read: ReadLevel;
  /** Stands in for the stored request, to see what it would lead to. */
  request?: Request;
  oneShot?: boolean;
  /** Reads the Leases that a death would leave held. */
  asIfDead?: boolean;
  /** Gives up waiting for the provider. */
  interrupt?: AbortSignal;
  /** The providers' answer for the step before, which spares a read if it still stands. */
  answer?: Answer;
}

/** Also returns the node's state, with its VMs and timers brought up to date. */
export async function observe(
  context: Context,
  name: string,
  last: NodeState,
  options: ObserveOptions,
): Promise<{ observation: Observation; state: NodeState; answer: Answer }> {
  const { cluster, clock, policy } = context;
  const { cache } = cluster;
  const began = instant(clock);
  await readMissing(context, name, options.read);
  const state = withStoredStatus(last, cache, name);
  const before = snapshot(context, name, state.status, options);
  const answer = await ask(context, before, state, began, options);
  const { vms, at: confirmedAt } = answer;
  const pods = await readAgain(cluster, before, vms.vm);
  assertUnchanged(context, before);

  const { seenDown, ...witnesses } = compareWitnesses(cache, before, vms, state, began);
  const { node, vm } = witnesses;
  const stopwatch = new Stopwatch(state.since, began.at);
  const { drivers = [], republishMs } = providerNamed(before.providers, vm.identity?.provider) ?? {};
  const around = { ...vms, name, cache, node, vm, drivers, pods, stopwatch };
  let volumes = observeVolumes(before.claimed, around);
  if (before.fresh && (await readOrphans(cluster, before, volumes))) volumes = observeVolumes(before.claimed, around);

  const attempts = attemptsAt(state.attempts, clock.now());
  const seen = { ...began, ...witnesses, confirmedAt, pods, volumes, republishMs, attempts };
  const { leases, search } = await observeLeases(context, seen, state.leaseSearch, options);
  const status = withLeases(seen.status, leases?.sighted);
  const observation: Observation = {
    ...seen,
    leases,
    deadAttachers: deadAttachers(cache, seen),
    status,
    staleEntries: observeStaleEntries(placeable(before, state.status, vm), around),
    waiters: waitersOf(cache, name),
    ages: agesOf(seen, stopwatch),
    ...(needsUnhealthyCount(seen, policy) ? await observePeers(context, vm.identity) : { peers: [], listed: false }),
    sharers: before.fresh ? sharersOf(cache, name, vm.identity) : [],
    otherAttachments: before.foreign.map((attachment) => ({ attachment, wanted: isWanted(cache, attachment, pods) })),
    pause: context.pause(),
    owner: context.owner,
    ownNode: context.ownNode === name,
    nodeless: cache.nodelessVms.has(name),
    dryRun: context.dryRun === true,
    oneShot: options.oneShot === true,
  };
  const learnt = { status, seenDown, since: stopwatch.since, unnamedHandles: unnamedHandles(cache, vm) };
  return { observation, answer, state: { ...state, ...learnt, leaseSearch: search } };
}

async function ask(context: Context, asked: Snapshot, state: NodeState, began: Instant, options: ObserveOptions) {
  const askedAt = instant(context.clock);
  if (options.answer && stillAnswers(options.answer, asked, context.clock)) return options.answer;
  const vms = await observeVms(context, asked, state, began.wallMs, options.interrupt);
  const at = instant(context.clock);
  return { asked, vms, at, tookMs: at.at - askedAt.at };
}

/** Holds the provider's verdict against the kubelet's heartbeats, as they are now. */
function compareWitnesses(cache: ClusterCache, before: Snapshot, vms: Vms, state: NodeState, { at, wallMs }: Instant) {
  const { name, read, fresh, request, exclusion } = before;
  const node = cache.nodes.get(name);
  const [kubelet, heartbeatMark] = [cache.heartbeats.of(name), cache.heartbeats.mark(name)];
  const heard = { kubelet, fresh, at, marks: { before: before.heartbeatMark, after: heartbeatMark } };
  const requestLapsed = read !== "cached" && request !== undefined && hasLapsed(request, heartbeatMark);
  const confirmation = requestLapsed ? undefined : standingConfirmation(request, wallMs, before.heartbeatMark);
  const vm = withConfirmFenced(withMatchChecked(vms.vm, heard, state.seenDown), confirmation);
  const { earlier } = vms;
  const identities = earlier.length > 0 ? earlier.map((each) => each.identity) : undefined;
  const status = exclusion ? state.status : { ...state.status, vm: vm.identity, earlier: identities };
  const seenDown = nextSeenDown(vms.vm, heard, state.seenDown);
  return { name, read, exclusion, node, kubelet, heartbeatMark, request, requestLapsed, vm, earlier, status, seenDown };
}
