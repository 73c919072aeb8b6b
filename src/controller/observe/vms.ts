/** Asks the providers about a node's VM, and about the earlier ones that had its name. */
import { type Identity, type NodeStatus, openRecovery } from "../../cluster/nodevm.ts";
import { isDown } from "../../policy/predicates.ts";
import { because } from "../../policy/reasons.ts";
import { isLive, standingConfirmation } from "../../policy/request.ts";
import type { ObservedVm } from "../../policy/types.ts";
import { isNotFound, unknownVm, withOtherHolder } from "../../policy/verdict.ts";
import type { Inquiry, Provider } from "../../provider/interface.ts";
import { StaleError } from "../../support/errors.ts";
import { type Context, providerNamed } from "../context.ts";
import type { NodeState } from "../node-state.ts";
import type { Snapshot } from "./cluster-reads.ts";
import { namedVm, withClues } from "./clues.ts";
import { identify } from "./identify.ts";
import { otherHoldersOf } from "./nodeless-vms.ts";
import type { Claimed, Listed, Vms } from "./volumes.ts";

export async function observeVms(
  context: Context,
  before: Snapshot,
  state: NodeState,
  wallMs: number,
  interrupt?: AbortSignal,
): Promise<Vms> {
  const { request } = before;
  const name = request && isLive(request, wallMs) && !before.exclusion ? request.vm : undefined;
  const named =
    name === undefined
      ? undefined
      : await unlessInterrupted(namedVm(context, before, name, state.status.vm), interrupt);
  const { doubted, ...vms } = await judgeVms(context, { ...before, named }, state, wallMs, interrupt);
  return doubted ? { ...vms, vm: await withClues(context, before, vms.vm) } : vms;
}

/** `doubted`: it is not known which VM is the node's. */
type Judged = Vms & { doubted: boolean };

async function judgeVms(
  context: Context,
  before: Snapshot,
  { status, call }: NodeState,
  wallMs: number,
  interrupt?: AbortSignal,
): Promise<Judged> {
  if (!before.fresh) return inspectAll(before, status, wallMs);
  const vms = await unlessInterrupted(inspectAll(before, status, wallMs, interrupt), interrupt);
  const { identity, inspection } = vms.vm;
  // R1: the VM that we are about to power off may just have come back under another name.
  const { fence } = status;
  const poweringOff = fence && !fence.restartedAt && fence.incarnation === inspection.incarnation;
  // Only a call that still runs is sure to hold the power-off back in this observation.
  const held = call && !call.result;
  if (poweringOff && inspection.state === "running" && !held) await context.cluster.refreshNodes();
  if (!identity || !(isNotFound(vms.vm) || (identity.named && isDown(vms.vm)))) return vms;
  const [holder] = await otherHoldersOf(context, before.name, identity, before.claimed);
  return { ...vms, vm: withOtherHolder(vms.vm, holder?.name), doubted: holder !== undefined };
}

/** An entry's disk may have moved on to another VM, which must not count against this one's absence. */
function askedAbout({ listed }: Snapshot, { verdict }: NodeStatus, identity: Identity | undefined): readonly Listed[] {
  return identity?.missing || verdict?.state === "gone" || verdict?.state === "unknown" ? [] : listed;
}

/** The entries of `volumesAttached` of which the VM's inspection can speak. */
export function placeable(before: Snapshot, status: NodeStatus, vm: ObservedVm): readonly Listed[] {
  return vm.inspection.state === "gone" ? before.listed : askedAbout(before, status, vm.identity);
}

function unlessInterrupted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    const giveUp = (): void => reject(new StaleError("the kubelet was heard while the provider was being read"));
    if (signal?.aborted) giveUp();
    signal?.addEventListener("abort", giveUp);
    work.then(resolve, reject).finally(() => signal?.removeEventListener("abort", giveUp));
  });
}

async function inspectAll(subject: Snapshot, status: NodeStatus, wallMs: number, stop?: AbortSignal): Promise<Judged> {
  const { providers, claimed, fresh, name, node } = subject;
  const { current, doubt, earlier, unplaced } = await identify(providers, subject, status);
  stop?.throwIfAborted();
  const confirmation = standingConfirmation(subject.request, wallMs, subject.heartbeatMark);
  const recovery = openRecovery(status);
  const fenceActedOn =
    confirmation !== undefined && recovery?.request === confirmation.id && recovery.outcome !== "Observed";
  const inquiry = { fresh, nodeName: name, nodeExists: false, fencedIncarnation: confirmation?.incarnation };
  const ofCurrent = {
    ...inquiry,
    nodeExists: node !== undefined,
    fenceActedOn,
    fenceRequest: confirmation?.id,
    fenceStands: fenceStands(subject.request, status),
  };
  const [vm, ...others] = await Promise.all([
    current && !doubt
      ? inspect(providers, current, [...claimed, ...askedAbout(subject, status, current)], ofCurrent)
      : { identity: current, inspection: unknownVm(doubt ?? because.noProvider) },
    ...earlier.map((identity) => {
      // The current VM's own disks would speak against the absence of one that we never saw.
      const own = claimed.filter(
        ({ attachment }) => !identity.missing || identity.attachments.includes(attachment?.uid ?? ""),
      );
      return inspect(providers, identity, own, inquiry);
    }),
  ]);
  const doubted = vm.inspection.state === "unknown" && (doubt !== undefined || current?.missing === true);
  return { vm, earlier: others, unplaced, doubted };
}

/** R10: a request that ends in any other way than by its withdrawal leaves a `lastRequest`. A heartbeat lifts the taint. */
function fenceStands(request: Snapshot["request"], status: NodeStatus): boolean {
  const recovery = openRecovery(status);
  if (!recovery || recovery.outcome === "Observed" || recovery.steps.lifted) return false;
  return request !== undefined || Date.parse(status.lastRequest?.at ?? "") >= Date.parse(recovery.steps.recorded);
}

async function inspect<Kind extends Identity>(
  providers: readonly Provider[],
  identity: Kind,
  claimed: readonly Claimed[],
  inquiry: Omit<Inquiry, "memory" | "volumes">,
): Promise<ObservedVm & { identity: Kind }> {
  const provider = providerNamed(providers, identity.provider);
  if (!provider) return { identity, inspection: unknownVm(because.noProvider) };
  const volumes = claimed.flatMap(({ volume }) => (volume && provider.drivers.includes(volume.driver) ? volume : []));
  const inspection = await provider.inspect(identity, { ...inquiry, memory: identity.memory, volumes });
  return { identity: { ...identity, memory: inspection.memory }, inspection };
}
