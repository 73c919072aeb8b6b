/** No qemu outlives the boot of its host, but a host that is back turns Ready before it reports on its pods. Pure. */
import { benign } from "../../src/provider/interface.ts";
import type { Process } from "./boots.ts";
import type { Host } from "./model.ts";
import { DENIED } from "./port.ts";
import type { Doubt, Judged, Snapshot } from "./types.ts";

/** A kubelet that has been Ready for this long, and lets a pod stand as running, does run it. */
const REPORT_MS = 120_000;

const isOfEarlierBoot = ({ bootId }: Pick<Process, "bootId">, host: Host | undefined): boolean =>
  bootId !== undefined && host?.bootId !== undefined && bootId !== host.bootId;

/** How much longer a Ready host may take to report on its pods. */
function reportInMs(snapshot: Snapshot, name: string): number {
  const [seen, { now }] = [snapshot.host(name), snapshot];
  return seen && seen !== DENIED && seen.ready ? (seen.steadySince ?? now) + REPORT_MS - now : Infinity;
}

/**
 * Notes under which boot of its host each launcher runs. That is a guess, as a Node can lag behind its pods. It is
 * sure once a read that follows it finds that boot fenced, with the guest already started.
 */
export function noteHostBoots(snapshot: Snapshot, judged: readonly Judged[], fresh: boolean): void {
  for (const { boot, process, pod, standing } of judged) {
    const host = snapshot.host(process.host);
    if (!host || host === DENIED || pod?.compute !== "notTerminated" || pod.pending) continue;
    const { vmi } = snapshot;
    const started = vmi?.uid === boot.uid && vmi.phase === "Running" && vmi.host === process.host;
    if (fresh && started && standing.ended === "fenced" && process.bootId === host.bootId)
      process.fencedIn = host.bootId;
    const outlasted = isOfEarlierBoot(process, host) && reportInMs(snapshot, process.host) <= 0;
    if (process.bootId === undefined || outlasted) [process.bootId, process.fencedIn] = [host.bootId, undefined];
  }
}

/** A fence is taken off when its host is back, perhaps before we have seen the pod go. */
export function endWithBoot(process: Process, host: Host | undefined): void {
  if (process.missedAt !== undefined && isOfEarlierBoot({ bootId: process.fencedIn }, host)) process.ended ??= "fenced";
}

/** For a VM that is listed as running on this Ready host. */
export function hostRebooted(snapshot: Snapshot, host: Host): Doubt | undefined {
  const here = snapshot.last?.processes.filter((process) => process.host === host.name) ?? [];
  const known = here.filter(({ bootId, ended }) => bootId !== undefined || !ended);
  const recheckInMs = reportInMs(snapshot, host.name);
  if (known.length === 0 || recheckInMs <= 0 || !known.every((each) => isOfEarlierBoot(each, host))) return undefined;
  return {
    reason: "HostRebooted",
    message: `Host ${host.name} has booted again since VM ${snapshot.label} was seen on it, and has yet to report its end.`,
    ...benign("Nothing: a host reports on its pods within 2 minutes of turning Ready."),
    settling: true,
    recheckInMs,
  };
}
