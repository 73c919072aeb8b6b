import type { Cluster } from "../../cluster/cluster.ts";
import { type Attachment, attachmentName, type PodInfo } from "../../cluster/objects.ts";
import type { Pause } from "../../cluster/pause.ts";
import { type Identity, type NodeStatus, openRecovery, type Request, sameValue } from "../../cluster/nodevm.ts";
import { hasDetachTaint, ownTaint, returningTaint } from "../../cluster/taints.ts";
import type { ClusterCache } from "../../cluster/cache.ts";
import type { Inquiry, Provider, Volume } from "../../provider/interface.ts";
import type { Clock } from "../../support/clock.ts";
import { StaleError } from "../../support/errors.ts";
import { censusOf } from "./node-health.ts";
import { pluginsRun } from "../../policy/returning-node.ts";
import { unlessHeldElsewhere } from "./nodeless-vms.ts";
import { identify } from "./identify.ts";
import { isEvictable } from "../../policy/predicates.ts";
import {
  type ReadLevel,
  type Instant,
  type Observation,
  subject as subjects,
  type ObservedVm,
  type ObservedVolume,
} from "../../policy/types.ts";
import type { Policy } from "../../policy/settings.ts";
import { because } from "../../policy/reasons.ts";
import { hasLapsed, isLive } from "../../policy/request.ts";
import { type NodeState, Stopwatch } from "../node-state.ts";
import { sharersOf } from "./shared-vm.ts";
import { claimedVolumes, persistentVolumesOn, observeVolumes } from "./volumes.ts";
import { crossExamine, unknownVm, withConfirmFenced } from "../../policy/verdict.ts";

/** All that the loop reaches the outside through. */
export interface Context {
  cluster: Cluster;
  providers: readonly Provider[];
  policy: Policy;
  clock: Clock;
  /** `namespace/name` of the leader's Lease, which names this installation in what it writes. */
  owner: string;
  /** The node that the bridge runs on, if it is one of the workload cluster's. */
  ownNode: string | undefined;
  /** Nothing at all is written. The policy's mode is then `observe`. */
  dryRun?: boolean;
  pause(): Pause | undefined;
  /** Some provider's first list is not in yet, so its caches know nothing. */
  providersStarting(): boolean;
}

export interface Look {
  read: ReadLevel;
  /** Stands in for the stored request, to see what it would lead to. */
  request?: Request;
  oneShot?: boolean;
  /** Gives up waiting for the provider. */
  interrupt?: AbortSignal;
}

export const instant = (clock: Clock): Instant => ({ at: clock.now(), wallMs: clock.wall() });

function unlessInterrupted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const giveUp = (): void => reject(new StaleError("the kubelet was heard while the provider was being read"));
    if (signal.aborted) return giveUp();
    signal.addEventListener("abort", giveUp);
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", giveUp));
  });
}

/** Gathers one observation of a node, and brings the session's identities and stopwatch up to date. */
export async function observe(context: Context, name: string, session: NodeState, look: Look): Promise<Observation> {
  const { cluster, clock } = context;
  const { cache } = cluster;
  const { read } = look;
  const { at, wallMs } = instant(clock);
  if (read === "cached" && cache.heartbeats.isOverdue(name)) await cluster.readHeartbeat(name);
  if (read !== "cached") await readLostVolumes(context, name);

  adoptStored(cache, name, session);
  const stored = cache.records.get(name);
  const request = look.request ?? stored?.request;
  const exclusion = exclusionOf(context, name, request);
  const providers = exclusion ? [] : context.providers;
  const owned = (attachment: Attachment): boolean => providers.some((each) => each.drivers.includes(attachment.driver));

  // Taken before the provider is asked: a disk seen free must be seen so after what its attachment says.
  const before = {
    node: cache.nodes.get(name),
    attachments: cache.attachmentsOf(name),
    mark: cache.heartbeats.mark(name),
  };
  const attachments = before.attachments.filter(owned);
  const claimed = claimedVolumes(cache, before.node, attachments, openRecovery(session.status)?.volumes ?? []);
  const volumes = claimed.flatMap((each) => each.volume ?? []);
  const fresh = read === "fresh";
  const subject = { name, node: before.node, csiNode: cache.csiNodes.get(name), attachments, volumes, fresh };
  const interrupt = fresh ? look.interrupt : undefined;
  const identities = await unlessInterrupted(identify(providers, subject, session.status), interrupt);

  const stands = request && isLive(request, wallMs) && !hasLapsed(request, before.mark);
  const fenced = stands && request.confirmFenced !== undefined ? request : undefined;
  const begun = openRecovery(session.status);
  const fenceActedOn = fenced !== undefined && begun?.request === fenced.id && begun.outcome !== "Observed";
  const inquiry = {
    fresh,
    nodeName: name,
    nodeExists: before.node !== undefined,
    fencedIncarnation: fenced?.incarnation,
  };
  const inspections = Promise.all([
    identities.current && !identities.doubt
      ? inspect(providers, identities.current, volumes, { ...inquiry, fenceActedOn, fenceRequest: fenced?.id })
      : { identity: identities.current, inspection: unknownVm(identities.doubt ?? because.noProvider) },
    Promise.all(
      identities.earlier.map(async (identity) => {
        // The current VM's own disks would speak against the absence of one that we never saw.
        const own = claimed.filter(
          ({ attachment }) => !identity.missing || identity.attachments.includes(attachment?.uid ?? ""),
        );
        const asked = own.flatMap((each) => each.volume ?? []);
        const observed = await inspect(providers, identity, asked, { ...inquiry, nodeExists: false });
        return { observed, attachments: identity.attachments };
      }),
    ),
  ]);
  const [inspected, earlier] = await unlessInterrupted(inspections, interrupt);
  const seen = fresh ? await unlessHeldElsewhere(context, name, inspected, claimed) : inspected;

  // R1: the VM that we are about to power off may just have come back under another name.
  const { fence } = session.status;
  const fencing = fence && !fence.restartedAt && fence.incarnation === seen.inspection.incarnation;
  if (fresh && fencing && seen.inspection.state === "running" && !session.call) await cluster.refreshNodes();

  // Read last, so that the kubelet has the last word.
  const confirmedAt = instant(clock);
  let pods: PodInfo[] = [];
  if (read !== "cached") {
    const kubelets = [name, ...(fresh ? sharersOf(cache, name, seen.identity) : []).map((each) => each.name)];
    const reads = [...kubelets.map((each) => cluster.readHeartbeat(each)), cluster.refresh("records", name)];
    [pods] = await Promise.all([cluster.podsOn(name), ...reads]);
  }
  const node = cache.nodes.get(name);
  const sameMachine =
    node?.uid === before.node?.uid &&
    node?.providerId === before.node?.providerId &&
    node?.systemUuid === before.node?.systemUuid;
  if (!sameMachine || cache.records.get(name) !== stored || exclusionOf(context, name, request) !== exclusion) {
    throw new StaleError(`${name} changed while it was being observed`);
  }

  const kubelet = cache.heartbeats.of(name);
  const marks = { before: before.mark, after: cache.heartbeats.mark(name) };
  const requestLapsed = read !== "cached" && request !== undefined && hasLapsed(request, marks.after);
  const examined = crossExamine(seen, { kubelet, fresh, at, marks }, session);
  const vm = withConfirmFenced(examined, requestLapsed ? undefined : fenced);
  if (!exclusion) {
    const kept = earlier.flatMap(({ observed, attachments: uids }) =>
      observed.identity ? { ...observed.identity, attachments: uids } : [],
    );
    session.status = { ...session.status, vm: vm.identity, earlier: kept.length > 0 ? kept : undefined };
  }

  const stopwatch = new Stopwatch(session.starts, at);
  const drivers = providers.find((each) => each.name === vm.identity?.provider)?.drivers ?? [];
  const { unplaced } = identities;
  const around = { name, cache, node, vm, drivers, earlier, unplaced, pods, stopwatch };
  let allObserved = observeVolumes(claimed, around);
  if (fresh && (await readOrphans(cluster, name, allObserved, before.attachments)))
    allObserved = observeVolumes(claimed, around);

  const state = `${vm.identity?.id}/${vm.inspection.incarnation}/${vm.inspection.state}`;
  const recovery = openRecovery(session.status);
  const attempts = session.attempts(clock.now());
  const toEvict = (pod: PodInfo): boolean => isEvictable(pod, node) && !attempts.get(subjects.pod(pod))?.failure;
  const emptied = recovery !== undefined && read !== "cached" && !pods.some(toEvict);
  const returning = returningTaint(node);
  const ages = {
    state: stopwatch.age(state),
    unknown: stopwatch.age("unknown", vm.inspection.state === "unknown" && kubelet.state === "silent"),
    recovery: stopwatch.age(`${recovery?.id}/${state}`, recovery !== undefined),
    emptied: stopwatch.age("emptied", emptied),
    detachTaint: stopwatch.age("shield", hasDetachTaint(node)),
    returned: stopwatch.age("returned", kubelet.state === "beating" && ownTaint(node) !== undefined),
    // The taint's own time bounds the wait across changes of leader.
    returning: returning
      ? Math.max(stopwatch.age(`returning/${returning.timeAdded}`), wallMs - Date.parse(returning.timeAdded ?? "") || 0)
      : 0,
    csiPlugins: stopwatch.age(
      `csiPlugins/${returning?.timeAdded}`,
      returning !== undefined && read !== "cached" && pluginsRun(pods, node),
    ),
  };
  session.starts = stopwatch.starts;
  session.strangeHandles = vm.inspection.disks
    ?.filter((disk) => disk.removable && persistentVolumesOn(cache, disk).length === 0)
    .flatMap((disk) => disk.handles);

  const wanted = (attachment: Attachment): boolean => {
    const claim = cache.persistentVolumes.get(attachment.persistentVolume ?? "")?.claim;
    return claim === undefined || pods.some((pod) => !pod.finished && pod.claims.includes(claim));
  };
  const gone = vm.inspection.state === "gone";
  const mayBeHeld =
    fresh && kubelet.state === "silent" && !recovery && (gone || context.policy.powerOffAfter < Infinity);
  const census = mayBeHeld
    ? await censusOf(context, vm.identity, gone ? ages.state : undefined)
    : { unhealthy: 0, total: 0 };
  return {
    name,
    read,
    at,
    wallMs,
    confirmedAt,
    exclusion,
    node,
    kubelet,
    heartbeatMark: marks.after,
    vm,
    sharers: fresh ? sharersOf(cache, name, vm.identity) : [],
    earlier: earlier.map((each) => each.observed),
    volumes: allObserved,
    otherAttachments: before.attachments
      .filter((attachment) => !owned(attachment))
      .map((attachment) => ({ attachment, wanted: wanted(attachment) })),
    pods,
    status: session.status,
    request,
    requestLapsed,
    pause: context.pause(),
    census,
    ownNode: context.ownNode === name,
    forgotten: cache.nodelessVms.has(name),
    oneShot: look.oneShot ?? false,
    ages,
    attempts,
  };
}

/** Someone else's write to the record, such as our predecessor's, replaces our working copy. */
function adoptStored(cache: ClusterCache, name: string, session: NodeState): void {
  const stored = cache.records.get(name)?.status;
  if (!sameValue(stored, session.base)) session.status = stored ?? {};
  session.base = stored;
  const forgotten = cache.nodelessVms.get(name);
  if (forgotten && forgotten.id !== session.status.vm?.id) session.status = { ...session.status, vm: forgotten };
}

export function exclusionOf(context: Context, name: string, request: Request | undefined): Observation["exclusion"] {
  const { nodes, records } = context.cluster.cache;
  const node = nodes.get(name);
  if (node) return node.selected ? (node.ignored ? "Ignored" : undefined) : "NotSelected";
  // The labels went with the Node, so the record has to say whether it was ours.
  if (request?.owner === context.owner) return undefined;
  const status: NodeStatus = records.get(name)?.status ?? {};
  if (status.phase === "Excluded") return status.wait?.reason === "Ignored" ? "Ignored" : "NotSelected";
  return context.policy.nodeSelector.trim() === "" || status.owner === context.owner ? undefined : "NotSelected";
}

async function inspect(
  providers: readonly Provider[],
  identity: Identity,
  volumes: readonly Volume[],
  inquiry: Omit<Inquiry, "memory" | "volumes">,
): Promise<ObservedVm> {
  const provider = providers.find((each) => each.name === identity.provider);
  if (!provider) return { identity, inspection: unknownVm(because.noProvider) };
  const own = volumes.filter((volume) => provider.drivers.includes(volume.driver));
  const inspection = await provider.inspect(identity, { ...inquiry, memory: identity.memory, volumes: own });
  return { identity: { ...identity, memory: inspection.memory }, inspection };
}

/** A PV counts as gone only if a fresh read says so. */
async function readLostVolumes({ cluster }: Context, name: string): Promise<void> {
  const names = cluster.cache.attachmentsOf(name).flatMap((attachment) => attachment.persistentVolume ?? []);
  const lost = names.filter((each) => !cluster.cache.persistentVolumes.get(each));
  await Promise.all(lost.map((each) => cluster.refresh("persistentVolumes", each)));
}

/** Reads anew all that could show a running VM's seeming orphan to be wanted. True if there was one. */
async function readOrphans(
  cluster: Cluster,
  name: string,
  allObserved: readonly ObservedVolume[],
  known: readonly Attachment[],
): Promise<boolean> {
  const reads: Promise<void>[] = [];
  for (const { holder, attachment, driver } of allObserved) {
    if (holder?.vm.inspection.state !== "running" || (attachment && !attachment.deleting)) continue;
    for (const pv of persistentVolumesOn(cluster.cache, holder.disk))
      reads.push(cluster.refresh("persistentVolumes", pv.name));
    for (const handle of holder.disk.handles)
      reads.push(cluster.refresh("attachments", attachmentName(handle, driver, name)));
  }
  if (reads.length === 0) return false;
  await Promise.all(reads);
  if (hasNewAttachment(cluster.cache, name, known)) throw new StaleError(`${name} has a new attachment`);
  return true;
}

export function hasNewAttachment(cache: ClusterCache, name: string, known: readonly Attachment[]): boolean {
  return cache.attachmentsOf(name).some(({ uid }) => !known.some((each) => each.uid === uid));
}
