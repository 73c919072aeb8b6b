/** The verdict on a VM whose instance is not final, and whose host is not fenced. It is never a death. Pure. */
import type { Cause } from "../../src/provider/interface.ts";
import type { Launcher, Vmi } from "./model.ts";
import { DENIED } from "./port.ts";
import { CONFIRM_FENCED, hostUnreachable, NOT_YET } from "./launcher-proof.ts";
import { hostRebooted } from "./reboots.ts";
import type { Doubt, Judged, Snapshot, Verdict } from "./types.ts";

const BOOT_MS = 300_000;
/** For KubeVirt to notice that a launcher has ended. */
const NOTICE_MS = 60_000;

export function judgeLive(snapshot: Snapshot, vmi: Vmi, judged: readonly Judged[], evidence: string[]): Verdict {
  const { label, vm, last, now } = snapshot;
  const host = vmi.host === undefined ? DENIED : snapshot.host(vmi.host);
  const open = judged.flatMap((each) => (each.standing.ended ? [] : [{ ...each, doubt: each.standing.doubt }]));
  const own = open.filter(({ boot }) => boot === last);
  // Half-way through a migration the guest may be on either host.
  const elsewhere = own.some(({ process, pod, doubt }) => process.host !== vmi.host && pod && !doubt.fenceable);
  const unknown = (doubt: Doubt): Verdict => ({ state: "unknown", evidence, ...doubt });

  if (vmi.host !== undefined && host !== DENIED && !host?.ready)
    return unknown(hostUnreachable(vmi.host, host, !elsewhere));
  const rebooted = host && host !== DENIED ? hostRebooted(snapshot, host) : undefined;
  if (rebooted) return unknown(rebooted);
  const pod = own.find(({ process, pod }) => process.host === vmi.host && pod?.compute === "notTerminated")?.pod;
  // The host's loss also makes an instance not Ready, so it takes a sign that the host is there.
  const activity = activityOf(vmi, pod !== undefined && (host !== DENIED || pod.failsProbe === true) ? pod : undefined);
  const { bootLeft, stopLeft, noticeLeft } = allowances(snapshot, own);
  const blind = host === DENIED;
  if (!activity)
    return unknown(notReady(snapshot, blind, elsewhere, Math.max(bootLeft, stopLeft, pod ? 0 : noticeLeft)));

  // Without access to the host, a shutdown that outlasts its grace period is the only sign of losing it.
  const deadlines = own.flatMap(({ process: { deletingAt, graceSeconds } }) =>
    blind && deletingAt !== undefined ? [deletingAt + graceSeconds * 1000 - now] : [],
  );
  const overdue = deadlines.length > 0 && deadlines.length === own.length && deadlines.every((left) => left <= 0);
  if (overdue) return unknown(notReady(snapshot, true, elsewhere, 0));

  // Finishing the proof for a pod that has gone saves that wait at the next death.
  const pending = open.filter(({ process, doubt }) => process.missedAt !== undefined && !doubt.fenceable);
  const waits = [...deadlines.filter((left) => left > 0), ...pending.flatMap(({ doubt }) => doubt.recheckInMs ?? [])];
  return {
    state: "running",
    evidence,
    reason: `Vm${activity.reason}`,
    message: `VM ${label} is ${activity.words}.`,
    remedy: vmi.paused ? "Resume the VM, or stop it." : "Stop the VM if its guest is hung.",
    recheckInMs: waits.length > 0 ? Math.min(...waits) : undefined,
    // A new instance has no phase at first.
    settling: (vm !== undefined && vmi.host === undefined && (vmi.unassigned || vmi.phase === "")) || undefined,
    inTransition: (activity.reason === "Stopping" ? stopLeft : bootLeft) > 0 || undefined,
    unstoppable: vm || vmi.deleting ? undefined : withoutVm(snapshot),
  };
}

/** How much longer an ordinary boot, an ordinary stop, or KubeVirt's noticing of an ended launcher may take. */
function allowances({ last, now }: Snapshot, own: readonly Judged[]) {
  const { startingAt = -Infinity, endingAt = -Infinity, processes = [] } = last ?? {};
  const graceEnds = own.map(({ process }) => (process.deletingAt ?? endingAt) + process.graceSeconds * 1000);
  const ends = processes.map(({ endedAt, missedAt }) => endedAt ?? missedAt ?? -Infinity);
  return {
    bootLeft: startingAt + BOOT_MS - now,
    stopLeft: Math.max(...graceEnds, endingAt + NOTICE_MS) - now,
    noticeLeft: Math.max(...ends) + NOTICE_MS - now,
  };
}

/** `pod` is its launcher, if that is known to be up. */
function activityOf(vmi: Vmi, pod: Launcher | undefined): { reason: string; words: string } | undefined {
  if (vmi.deleting || pod?.deleting)
    return { reason: "Stopping", words: "shutting down, and its guest may still be running" };
  if (vmi.phase !== "Running") return { reason: "Starting", words: "starting" };
  if (vmi.paused) return { reason: "Paused", words: "paused, and can resume with its mounts" };
  if (vmi.migrating) return { reason: "Migrating", words: "migrating" };
  if (vmi.ready) return { reason: "Running", words: "running" };
  return pod && { reason: "Running", words: "running, but not Ready" };
}

/** For `usualForMs` more, an ordinary boot or stop would explain it. */
function notReady({ label, target }: Snapshot, blind: boolean, elsewhere: boolean, usualForMs: number): Doubt {
  const doubt = {
    reason: "InstanceNotReady",
    message: `VM ${label} is listed as running but is not Ready${blind ? ", and this account may not read its host" : ""}.`,
    fenceable: blind && !elsewhere,
  };
  if (usualForMs > 0) return { ...doubt, ...NOT_YET, recheckInMs: usualForMs };
  const remedy = blind
    ? `If its host is down, make sure that it is powered off, then run ${CONFIRM_FENCED}.`
    : `Its launcher has ended, and KubeVirt has not noticed. In the infra cluster: \`kubectl delete vmi ${target}\`.`;
  return { ...doubt, remedy };
}

function withoutVm({ label, target }: Snapshot): Cause {
  return {
    reason: "InstanceWithoutVm",
    message: `Instance ${label} is running with no VirtualMachine, so it can't be powered off from here.`,
    remedy: `Fix the kubelet or its network. Or end it for good, in the infra cluster: \`kubectl delete vmi ${target}\`.`,
  };
}
