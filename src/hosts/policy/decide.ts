/** What happens next to one host. It does no I/O and reads no clock. */
import { heardBetween } from "../../cluster/heartbeats.ts";
import { isOutOfService } from "../../cluster/taints.ts";
import type { Cause } from "../../provider/interface.ts";
import type { Host, HostLease, OutageRecord } from "../objects.ts";
import { decideForceOff, OUTSTANDING_MS } from "./force-off.ts";
import { because, HOST_STEPS } from "./reasons.ts";
import { HANDLER_INTERVAL_MS, type HostsPolicy } from "./settings.ts";
import type { HostAction, HostObservation, HostStep, HostWait } from "./types.ts";

/** The sources are asked this often at first, and less often once a host has been silent for long. */
const ASK_MS = { early: 1000, late: 5000, earlyFor: 5 * 60_000 };
/** Both stamps come from the host's clock, in whole seconds, and a kubelet's interval has jitter. */
const RENEWAL_SLACK_MS = 2000;

export function decideHost(observation: HostObservation, policy: HostsPolicy): HostStep {
  const step = decideStep(observation, policy);
  if (step.do === "wait" || step.do === "read" || step.do === "ask") return step;
  const { host, dryRun } = observation;
  // R7 outranks the mode.
  const undoes = step.do === "lift" || step.do === "forgetForceOff";
  if (!dryRun && (policy.mode === "recover" || undoes)) return step;
  if (undoes || step.do === "match") return listen(observation);
  if (step.do === "freeVms")
    return { ...silent(observation, because.observeOnly(host.name, "free its VMs")), state: "Fenced" };
  return { ...silent(observation, because.observeOnly(host.name, HOST_STEPS[step.do])), skipped: step };
}

function decideStep(observation: HostObservation, policy: HostsPolicy): HostStep {
  const { host, kubelet, fresh, newMatches } = observation;
  const undo = decideUndo(observation);
  if (undo) return fresh ? undo : { do: "read" };
  if (!host.selected) return { do: "wait", state: "Excluded", cause: because.excluded, recheckInMs: undefined };

  if (kubelet.state !== "silent") {
    if (kubelet.quietForMs >= kubelet.limitMs && !fresh) return { do: "read" };
    const changed = kubelet.state === "beating" && Object.keys(newMatches).length > 0;
    return changed ? { do: "match", matches: newMatches } : listen(observation);
  }
  if (!host.fence) return decideUnfenced(observation, policy);
  if (!fresh) return { do: "read" };
  // A tenant counts a fence only on a host that is not Ready, and Harvester lifts the taint from one that is.
  if (host.ready) return { do: "markNotReady" };
  return isOutOfService(host) ? { do: "freeVms" } : { do: "taint" };
}

function listen({ host, kubelet }: HostObservation): HostWait {
  const recheckInMs = Math.max(kubelet.limitMs - kubelet.quietForMs, 100);
  const cause = kubelet.state === "beating" ? because.healthy : because.listening;
  return { do: "wait", state: host.fence && kubelet.state !== "beating" ? "Fenced" : "Healthy", cause, recheckInMs };
}

function silent({ kubelet }: HostObservation, cause: Cause, soonerMs = Infinity): HostWait {
  const usualMs = kubelet.quietForMs < ASK_MS.earlyFor ? ASK_MS.early : ASK_MS.late;
  return { do: "wait", state: "Silent", cause, recheckInMs: Math.min(usualMs, soonerMs) };
}

/** R7 and R10: what we wrote about an outage goes at the first sign of life, whatever the selector says by then. */
function decideUndo({ host, heartbeatMark, owner, forcedOffForMs }: HostObservation): HostAction | undefined {
  const { fence, forceOff, name } = host;
  const isOurs = (record: OutageRecord): boolean => host.selected || record.owner === owner;
  if (fence && isOurs(fence)) {
    if (fence.bootID !== host.bootId) return { do: "lift", cause: `Host ${name} has booted again.`, mistaken: false };
    if (isOver(fence, host, heartbeatMark)) {
      // A new boot's Lease may be renewed before its Node shows the new boot ID.
      const mistaken = host.ready && heardBetween(fence.heartbeat, `/${host.postedAt ?? ""}`);
      return {
        do: "lift",
        cause: `Host ${name} was heard from${mistaken ? " in the boot that was declared off" : ""}.`,
        mistaken,
      };
    }
    if (!host.annotated) return { do: "lift", cause: `The fence of host ${name} was withdrawn.`, mistaken: false };
  }
  if (!forceOff || !isOurs(forceOff)) return undefined;
  // R9: a host that is heard again may still lose its power.
  const ended = forceOff.bootID !== host.bootId || (forcedOffForMs ?? 0) >= OUTSTANDING_MS;
  return ended && isOver(forceOff, host, heartbeatMark) ? { do: "forgetForceOff" } : undefined;
}

/** The host has given a sign of life since this was recorded. */
export function isOver(record: OutageRecord, host: Host, heartbeatMark: string): boolean {
  const handlerBeat = record.handlerHeartbeat !== host.handlerHeartbeat;
  return record.bootID !== host.bootId || handlerBeat || heardBetween(record.heartbeat, heartbeatMark);
}

/** virt-handler wrote after the kubelet should have renewed its Lease, so the two did not fall silent together. */
export function handlerOutlivedKubelet(host: Host, lease: HostLease | undefined): boolean {
  const dueAt = Date.parse(lease?.renewedAt ?? "") + (lease?.renewalMs ?? 0) + RENEWAL_SLACK_MS;
  return !(Date.parse(host.handlerHeartbeat ?? "") <= dueAt);
}

/** Tenants no longer count this annotation, and writing the same value again would change nothing for them. */
export function hasLapsedAnnotation({ annotated }: Host, lease: HostLease | undefined): boolean {
  return annotated !== undefined && (annotated.heardLater || !((annotated.at ?? 0) >= (lease?.writtenAt ?? 0)));
}

function decideUnfenced(observation: HostObservation, policy: HostsPolicy): HostStep {
  const { host, lease, readings, fresh, handlerQuietForMs } = observation;
  if (host.bootId === undefined) return silent(observation, because.noBootId(host.name));
  if (!readings) return { do: "ask" };
  const outlived = handlerOutlivedKubelet(host, lease);

  const [proof] = readings.flatMap(({ reading }) => (reading.power === "off" ? [reading] : []));
  if (proof) {
    // R1: any sign of life vetoes a proof, and virt-handler gives one only now and then.
    if (outlived && handlerQuietForMs <= HANDLER_INTERVAL_MS + policy.heartbeatGrace) {
      return silent(observation, because.handlerHeard(host.name));
    }
    if (!fresh) return { do: "read" };
    const evidence = [...proof.evidence, "The host's kubelet has missed a heartbeat."];
    return hasLapsedAnnotation(host, lease) ? { do: "withdraw" } : { do: "fence", by: proof.by, evidence };
  }

  const powered = readings.find(({ reading }) => reading.power === "on");
  if (powered) {
    const step = outlived ? because.handlerHeard(host.name) : decideForceOff(observation, powered, policy);
    return "do" in step ? (fresh ? step : { do: "read" }) : silent(observation, step);
  }
  const doubts = readings.flatMap(({ reading }) => (reading.power === "unknown" ? [reading] : []));
  const doubt = doubts.find((each) => each.benign) ?? doubts[0];
  if (!doubt) return silent(observation, because.noSource(host.name));
  return silent(observation, because.unproven(host.name, doubt), doubt.recheckInMs);
}
