/** What would happen if a live node died now. Each step is the real `decide`'s, and is taken on a copy. Pure. */
import { leaseName } from "../cluster/election-leases.ts";
import { podName } from "../cluster/objects.ts";
import { withOwnTaint } from "../cluster/taints.ts";
import { decide } from "../policy/decide.ts";
import { massFailureHold } from "../policy/holds.ts";
import { volumeName } from "../policy/predicates.ts";
import { because } from "../policy/reasons.ts";
import type { Policy } from "../policy/settings.ts";
import { describeAction } from "../policy/steps.ts";
import type { Action, Observation, ObservedVm, ObservedVolume, Peer, Wait } from "../policy/types.ts";
import { type Cause, causeOf } from "../provider/interface.ts";
import { kubeTime } from "../support/clock.ts";
import { withLeasesReleased, withStep } from "./recoveries.ts";
import { withRecovery } from "./status.ts";

/** Public: `drill` in `recover --dry-run -o json`. */
export interface Drill {
  steps: { step: Action["do"]; description: string; volumes?: string[]; pods?: string[]; leases?: string[] }[];
  /** What would stop or delay the recovery, or leave a volume behind. The steps are those that follow once it is gone. */
  obstacles: (Omit<Cause, "benign"> & { subject?: string })[];
}

interface World {
  seen: Observation;
  policy: Policy;
}

/** Far more than a recovery has. */
const MOST_TURNS = 40;
const LONG_MS = 3_600_000;

/** `live` is a fresh observation, with the peers that `maxUnhealthy` counts. */
export function drill(live: Observation, policy: Policy): Drill {
  const steps: Drill["steps"] = [];
  const obstacles = new Map<string, Drill["obstacles"][number]>();
  const note = ({ reason, message, remedy }: Cause, subject?: string): void =>
    void obstacles.set(`${reason}/${subject}`, { subject, reason, message, remedy });

  let world: World | undefined = { seen: asDead(live, "stopped"), policy };
  for (let turn = 0; world && turn < MOST_TURNS; turn++) {
    const { step, findings } = decide(world.seen, world.policy);
    for (const finding of findings) note(finding, finding.claim ?? finding.subject);
    if (step.do === "read") break;
    if (step.do === "wait") {
      if (step.phase !== "Recovering" && step.outcome !== "settled") note(step.cause);
      world = past(step, world);
    } else {
      // Observe mode records and no more, so the same step comes again once that hold is set aside.
      if (world.policy.mode === "recover" || step.do !== "record") steps.push(stepOf(step));
      world = after(step, world);
    }
  }
  const asGone = { ...asDead(live, "gone"), listed: false, peers: withOneMoreDown(live.peers) };
  const mass = live.exclusion ? undefined : massFailureHold(asGone, policy)?.cause;
  if (mass) note({ ...mass, message: `If the VM were deleted, and not only stopped: ${mass.message}` });
  for (const { attachment } of live.exclusion ? [] : live.otherAttachments) {
    note(otherDriver(attachment.driver), attachment.persistentVolume ?? attachment.name);
  }
  return { steps, obstacles: [...obstacles.values()] };
}

const otherDriver = (driver: string): Cause => ({
  reason: "OtherDriver",
  message: `Its driver is ${driver}. The taint lets Kubernetes detach it at once, but nodebridge can't force that.`,
  remedy: "Make sure that this driver can detach from a node that is down.",
});

/** A VM whose state can't be told now could not be proven down either, so it stays as it is. */
function asDead(live: Observation, state: "stopped" | "gone"): Observation {
  const { identity, inspection } = live.vm;
  const { evidence, incarnation, disks, unidentified, partial, warnings, memory } = inspection;
  const details = { evidence, incarnation, disks, unidentified, partial, warnings, memory };
  const vm: ObservedVm =
    inspection.state === "unknown" ? live.vm : { identity, inspection: { ...causeOf(inspection), ...details, state } };
  const volumes = live.volumes.map((each): ObservedVolume => {
    const holder = each.holder?.vm === live.vm ? { ...each.holder, vm } : each.holder;
    return { ...each, holder };
  });
  const kubelet = { ...live.kubelet, state: "silent" as const, quietForMs: live.kubelet.limitMs };
  const status = { ...live.status, recoveries: undefined, fence: undefined };
  const afresh = { request: undefined, outstanding: undefined, attempts: new Map(), staleEntries: [], waiters: [] };
  return { ...live, vm, volumes, kubelet, status, ...afresh };
}

/** A command has not listened to every kubelet, so it goes by their Nodes. */
function withOneMoreDown(peers: readonly Peer[]): Peer[] {
  const healthy = peers.findIndex(({ ready, vmVanished }) => ready && !vmVanished);
  return peers.map((peer, index) => ({ ...peer, beating: peer.ready === true && index !== healthy }));
}

function stepOf(action: Action): Drill["steps"][number] {
  const step = { step: action.do, description: describeAction(action) };
  if (action.do === "detach") return { ...step, volumes: action.volumes.map((each) => each.claim ?? volumeName(each)) };
  if (action.do === "releaseLeases") return { ...step, leases: action.leases.map(leaseName) };
  return action.do === "evict" ? { ...step, pods: action.pods.map(podName) } : step;
}

/** The world once the hold is lifted or the time has passed. Undefined if neither would end the wait. */
function past({ cause, outcome }: Wait, { seen, policy }: World): World | undefined {
  const { node, ages, volumes } = seen;
  if (policy.mode === "observe" && cause.reason === because.observeOnly("").reason) {
    return { seen, policy: { ...policy, mode: "recover" } };
  }
  if (seen.pause && cause.reason === because.paused(seen.pause).reason) {
    return { seen: { ...seen, pause: undefined }, policy };
  }
  if (node?.ready && cause.reason === because.unconfirmedMatch.reason) {
    return { seen: { ...seen, node: { ...node, ready: false } }, policy };
  }
  if (outcome !== "pending" || ages.recovery === LONG_MS) return undefined;
  const later = { ...ages, state: LONG_MS, recovery: LONG_MS, emptied: LONG_MS };
  const aged = volumes.map((each) => ({ ...each, anomalousForMs: LONG_MS }));
  return { seen: { ...seen, ages: later, volumes: aged }, policy };
}

/** The world once the step has had its effect. Undefined if nothing follows it. */
function after(action: Action, { seen, policy }: World): World | undefined {
  const change = effectOf(action, seen, policy);
  return change && { seen: { ...seen, ...change }, policy };
}

function effectOf(action: Action, seen: Observation, policy: Policy): Partial<Observation> | undefined {
  const { node, volumes, pods, status, wallMs } = seen;
  if (action.do === "record") return { status: withRecovery(seen, policy, wallMs) };
  if (action.do === "finish") return { status: withStep(status, "finished", wallMs) };
  if (action.do === "clearInUse") return { node: node && { ...node, volumesInUse: [] } };
  if (action.do === "taint" || action.do === "noExecute") {
    const effect = action.do === "taint" ? "NoSchedule" : "NoExecute";
    return { node: node && { ...node, ...withOwnTaint(node, effect, kubeTime(wallMs)) } };
  }
  if (action.do === "evict") return { pods: pods.filter((pod) => !action.pods.includes(pod)) };
  if (action.do === "releaseLeases")
    return { status: withLeasesReleased(status, action.leases.map(leaseName), wallMs) };
  if (action.do === "detach") {
    const freed = volumes.map((each): ObservedVolume =>
      action.volumes.includes(each) ? { ...each, place: "free", holder: undefined } : each,
    );
    return { volumes: freed.filter((each) => each.attachment || each.place !== "free") };
  }
  if (action.do !== "release") return undefined;
  return {
    volumes: volumes.filter((each) => !action.releases.some(({ attachment }) => attachment === each.attachment)),
  };
}
