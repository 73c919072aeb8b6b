/** Whether one qemu process is proven to have ended. Pure. */
import { absenceUnconfirmed } from "../../src/provider/absence-timer.ts";
import { benign } from "../../src/provider/interface.ts";
import { confirmFenced } from "../../src/provider/remedies.ts";
import { durationInWords } from "../../src/support/duration.ts";
import { shellWord } from "../../src/support/shell.ts";
import type { Trust } from "./config.ts";
import type { Process } from "./boots.ts";
import { fenceAnewCommand } from "./fences.ts";
import type { EndProof } from "./memory.ts";
import { FENCED_ANNOTATION, type Host, type Launcher, OUT_OF_SERVICE_TAINT } from "./model.ts";
import { DENIED, type Denied } from "./port.ts";
import type { Doubt, ObservedHost, Standing } from "./types.ts";

/** A Node stays Ready for up to this long after its kubelet has died, and virt-handler may outlive the kubelet. */
const READY_LAG_MS = 60_000;
/** Where the account may get hosts but not watch them, only another read shows a change. */
export const HOST_RECHECK_MS = 15_000;
/** KubeVirt's own limit for a host's heartbeat. */
const UNRESPONSIVE_MS = 300_000;

export const NOT_YET = benign("Nothing yet: this usually passes by itself.");
/** The inspector puts the VM's name in. */
export const CONFIRM_FENCED = confirmFenced("VM");

interface Context {
  trust: Trust;
  now: number;
  /** When its VMI began to end. */
  endingAt: number | undefined;
  /** A later boot has followed its own. */
  superseded: boolean;
}

const EVIDENCE: Record<EndProof, (host: string, trust: Trust) => string> = {
  terminated: (host) => `The kubelet of host ${host} reported the launcher's compute container terminated.`,
  reaped: (host) => `The launcher pod is gone, and host ${host} stayed Ready, with a heartbeat, past its grace period.`,
  fenced: (host) => `Host ${host} was declared fenced.`,
  trusted: (host, { absenceGrace }) =>
    `The launcher pod on host ${host} has stayed gone for ${durationInWords(absenceGrace)}, and trustAbsence is set.`,
};

export function standingOf(
  process: Process,
  pod: Launcher | undefined,
  host: ObservedHost,
  context: Context,
): Standing {
  const { trust, now, endingAt, superseded } = context;
  const name = process.host;
  const ended = (how: EndProof): Standing => ({ ended: how, evidence: EVIDENCE[how](name, trust) });
  // What the pod shows now outweighs anything remembered.
  const present = pod?.compute === "notTerminated";
  if (pod?.compute === "terminated") return ended("terminated");
  const by = fencedBy(host, trust);
  const earlier = present ? undefined : process.ended;
  if (by !== undefined && (earlier ?? "fenced") === "fenced")
    return { ended: "fenced", evidence: `Host ${name} is declared fenced by ${by}.` };
  if (earlier) return ended(earlier);
  if (process.vouched && superseded && !present) return ended("fenced");
  if (host !== DENIED && !host?.ready) return { doubt: hostUnreachable(name, host) };
  if (present) {
    const left = (process.deletingAt ?? endingAt ?? -Infinity) + process.graceSeconds * 1000 - now;
    const orConfirm = host === DENIED ? ` If that host is powered off, run ${CONFIRM_FENCED}.` : "";
    const doubt = {
      reason: "LauncherNotTerminated",
      message: `Launcher pod ${pod.name} on host ${name} has not reported its compute container terminated.`,
      remedy: `It has outlasted its grace period. End its qemu process on host ${name}; do not force-delete the pod.${orConfirm}`,
      fenceable: host === DENIED,
    };
    return { doubt: left > 0 ? { ...doubt, ...NOT_YET, settling: true, recheckInMs: left } : doubt };
  }

  if (host === DENIED) {
    const seen = `The launcher pod on host ${name} went without showing that qemu ended`;
    if (!trust.trustAbsence) return { doubt: hostsUnreadable(seen) };
    const left = (process.missedAt ?? now) + trust.absenceGrace - now;
    return left > 0 ? { doubt: absenceUnconfirmed(seen, trust.absenceGrace, left) } : ended("trusted");
  }
  const doubt = awaitingHost(process, host, now);
  return doubt ? { doubt } : ended("reaped");
}

/** Undefined once a Ready host must have ended the qemu of a pod that has gone. */
function awaitingHost(
  process: Process,
  host: Exclude<ObservedHost, Denied | undefined>,
  now: number,
): Doubt | undefined {
  const name = process.host;
  // A host that has just come back has yet to learn that the pod is gone, so the wait starts again.
  const since = Math.max(process.missedAt ?? now, host.steadySince ?? now);
  const waitedAt = since + Math.max(process.graceSeconds * 1000, READY_LAG_MS);
  const left = waitedAt - now;
  // An earlier heartbeat may have come from a moment of contact, with Ready lagging behind the next cut.
  if (host.heartbeatAt !== undefined && host.heartbeatAt >= waitedAt) return undefined;
  const doubt = {
    reason: "AwaitingHost",
    message: `The launcher pod on host ${name} went without showing that qemu ended.`,
    recheckInMs: Math.min(left > 0 ? left : Infinity, HOST_RECHECK_MS),
    awaits: [name],
  };
  if (now - waitedAt < UNRESPONSIVE_MS) {
    const remedy = `Nothing yet: the pod's grace period and the next KubeVirt heartbeat of host ${name} take about three minutes.`;
    return { ...doubt, ...benign(remedy), settling: true };
  }
  const remedy = `Get virt-handler to run on host ${name}. Or make sure that this qemu is off, then run ${CONFIRM_FENCED}.`;
  return { ...doubt, remedy, fenceable: true };
}

/** Whose word that the host is off counts. A host that is Ready contradicts them all. */
export function fencedBy(host: Host | undefined | Denied, trust: Trust): string | undefined {
  if (host === undefined || host === DENIED || host.ready) return undefined;
  if (host.declaredFenced) return host.declaredBy ?? `the annotation ${FENCED_ANNOTATION}`;
  return trust.trustHostTaint && host.outOfService ? `the taint ${OUT_OF_SERVICE_TAINT}` : undefined;
}

export const isFenced = (host: Host | undefined | Denied, trust: Trust): boolean => fencedBy(host, trust) !== undefined;

/** Makes Kubernetes remove a fenced host's pods. */
export function taintCommand(host: string | undefined): string {
  return `\`kubectl taint --overwrite node ${host} ${OUT_OF_SERVICE_TAINT}=nodeshutdown:NoExecute\``;
}

export function hostUnreachable(name: string, host: Host | undefined, fenceable = true): Doubt {
  const orConfirm = fenceable ? ` For this VM alone, run ${CONFIRM_FENCED}.` : "";
  const declare = host?.lapsed?.includes("annotation")
    ? `\`${fenceAnewCommand(host)}\` in the infra cluster`
    : `\`nodebridge fence ${shellWord(name, "HOST")}\``;
  const lapsed = host?.lapsed?.length ? " It was heard from after it was declared fenced, so that does not count." : "";
  return {
    reason: "HostUnreachable",
    message: `Host ${name} ${host ? "is not Ready" : "has no Node any more"}, so the VM may still be running on it.${lapsed}`,
    remedy: host
      ? `Make sure that the host is powered off, then run ${declare}.${orConfirm} Or bring the host back.`
      : `Make sure that the host is powered off, then run ${CONFIRM_FENCED}. Once is enough for that boot.`,
    fenceable,
    recheckInMs: HOST_RECHECK_MS,
  };
}

export function hostsUnreadable(seen: string): Doubt {
  return {
    reason: "HostsUnreadable",
    message: `${seen}. This account may not read hosts, and a forced deletion on a cut-off host looks the same.`,
    remedy:
      "Grant get, list and watch on nodes in the infra cluster. Or set trustAbsence, if pods there are " +
      `force-deleted only after fencing. Or make sure that the VM is off, then run ${CONFIRM_FENCED}.`,
    fenceable: true,
  };
}
