/** What `watch-hosts` must bring about once the faults have stopped. */
import { EPOCH_MS } from "../kernel.ts";
import { isUp } from "../kubevirt-hosts.ts";
import { OUT_OF_SERVICE } from "../truth.ts";
import type { Universe } from "../universe.ts";
import { FENCE_RECORD, MATCH } from "./checks.ts";
import type { Metal } from "./machines.ts";
import { LISTED_AGENT } from "./watcher.ts";

const STEPS = "match fence withdraw markNotReady taint unplug deletePods lift recordForceOff forceOff forgetForceOff";
const REASONS = "BmcTimeout BmcConfirming BmcSystemChanged BmcMiswired BmcDuplicateUuid BmcPowerUnclear HandlerHeard";

/** What a set of histories has to reach. */
export const HOSTS_REQUIRED = [
  ...STEPS.split(" ").map((step) => `hosts: ${step}`),
  ...`${REASONS} RemediationStale AgentNotListed`.split(" ").map((reason) => `hosts: reason ${reason}`),
  "hosts: a guard stopped a ForceOff",
  "hosts: a launcher went at the time-out",
];

/** Its own BMC answers, and has never lied. */
function hasSoundBmc({ hostWatch, setup }: Universe, metal: Metal) {
  const { twin, downUntil, flickeredAt } = hostWatch!.bmcOf(metal);
  return setup.hosts!.only !== "fenceAgents" && !twin && downUntil < Infinity && flickeredAt === undefined;
}

function isProvable(universe: Universe, metal: Metal) {
  const { api, policy } = universe.hostWatch!;
  const heardAt = Math.max(metal.renewals.at(-1)!, metal.node.postedAt!, metal.node.heartbeatAt);
  const remediated = api.fenceagentsremediations.all().some(({ metadata, spec, status }) => {
    const own = Object.values(metadata.annotations).includes(metal.host.name) && spec.agent === LISTED_AGENT;
    const fresh = Date.parse(metadata.creationTimestamp) - EPOCH_MS > heardAt;
    return own && fresh && status?.conditions[0].status === "True" && universe.setup.hosts!.only !== "redfish";
  });
  const matched = hasSoundBmc(universe, metal) && metal.node.annotations?.[MATCH] !== undefined;
  return policy.mode === "recover" && !metal.host.powered && (matched || remediated);
}

/** A tenant can't prove the death of a VM whose host stays silent and unfenced. */
export const leavesAHostInDoubt = (universe: Universe) =>
  universe.hostWatch?.metals.some((each) => !isUp(each.host) && !isProvable(universe, each)) === true;

export function unmetHostGoal(universe: Universe): [string, string] | undefined {
  for (const metal of universe.hostWatch?.metals ?? []) {
    const { host, node } = metal;
    const [mark] = isUp(host) ? universe.hostWatch!.checks.ownMarks(node) : [];
    if (mark) return ["R7", `watcher: ${host.name} is back, but keeps our ${mark}`];
    const unmet = isUp(host)
      ? ofLive(universe, metal)
      : host.powered
        ? ofHung(universe, metal)
        : ofDead(universe, metal);
    if (unmet) return ["stuck", `watcher: ${host.name} ${unmet}`];
  }
  return undefined;
}

function ofLive(universe: Universe, metal: Metal) {
  const { policy, bmcOf } = universe.hostWatch!;
  const [match, bmc] = [metal.node.annotations?.[MATCH], bmcOf(metal)];
  if (policy.mode !== "recover") return undefined;
  if (hasSoundBmc(universe, metal)) return (!match || match.startsWith("miswired")) && "is healthy, and has no match";
  const lies = bmc.twin?.powered === false && bmc.downUntil < Infinity;
  return lies && match && !match.startsWith("miswired") && "runs, and is matched to a machine that is off";
}

function ofHung(universe: Universe, metal: Metal) {
  const { policy, metals } = universe.hostWatch!;
  const { node, renewals } = metal;
  const spared = universe.setup.hosts!.spared && metal === metals[0];
  const alone = metals.every((each) => each === metal || isUp(each.host)) || policy.maxUnhealthy["percent"] === 100;
  const heard = node.heartbeatAt > renewals.at(-1)! + 11_000;
  const asked = policy.mode === "recover" && policy.forceOffAfter < Infinity;
  const matched = hasSoundBmc(universe, metal) && node.annotations?.[MATCH] !== undefined;
  return asked && matched && alone && !spared && !heard && "hangs, and is not forced off";
}

function ofDead(universe: Universe, metal: Metal) {
  if (!isProvable(universe, metal)) return undefined;
  const { launchers, attachmentPods } = universe.hostWatch!.infra.objects;
  const { name, fence, boots, ready, taints = [], outOfService, annotations = {} } = metal.node;
  if (fence?.boot !== boots || !annotations[FENCE_RECORD]) return "is off, and not fenced";
  if (ready || !(outOfService || taints.some(({ key }) => key === OUT_OF_SERVICE))) return "is fenced, but in service";
  const pods = [...launchers.all().filter(({ compute }) => compute !== "terminated"), ...attachmentPods.all()];
  const pod = pods.find(({ host }) => host === name);
  return pod && `is fenced, but has the pod ${pod.name}`;
}
