/** What the record keeps of an inspection beyond its verdict, so that a command can decide with no provider. Pure. */
import type { RecordedInspection } from "../cluster/nodevm.ts";
import type { Finding, Observation, ObservedVm, ObservedVolume } from "../policy/types.ts";
import { causeOf } from "../provider/interface.ts";

export function recordedInspection(observation: Observation, findings: readonly Finding[]): RecordedInspection {
  const { vm, earlier, volumes, kubelet, heartbeatMark } = observation;
  // A healthy node's record must not be rewritten at each attach, and its attachments say what its VM holds.
  const asAttached = vm.inspection.state === "running" && findings.length === 0 && !volumes.some(staysUnusual);
  const unidentified = volumes.flatMap(({ place, volume }) =>
    place === "unidentified" && volume ? volume.handle : [],
  );
  const earlierVms = earlier.map((each) => {
    const { state, reason, evidence } = each.inspection;
    return { id: each.identity?.id ?? "", state, reason, evidence: [...evidence], ...detailsOf(each, volumes) };
  });
  return {
    ...detailsOf(vm, asAttached ? undefined : volumes),
    unidentified: unidentified.length > 0 && !asAttached ? unidentified : undefined,
    silentAfter: kubelet.state === "silent" ? heartbeatMark : undefined,
    earlier: earlierVms.length > 0 ? earlierVms : undefined,
  };
}

function staysUnusual({ anomalousForMs, holder }: ObservedVolume): boolean {
  return anomalousForMs === undefined && (!holder?.disk.removable || holder.disk.blocked !== undefined);
}

function detailsOf(vm: ObservedVm, volumes: readonly ObservedVolume[] | undefined) {
  const { message, remedy, incarnation, settling, unstoppable, nextStart, disks } = vm.inspection;
  const kept =
    volumes &&
    disks?.flatMap((disk) => {
      const handles = volumes.flatMap(({ holder, volume }) => (holder?.disk === disk && volume ? volume.handle : []));
      const { removable, blocked } = disk;
      // Tenants read this, so a disk that is not theirs is only counted.
      return handles.length > 0 || removable ? { handles, removable, blocked: blocked && causeOf(blocked) } : [];
    });
  return {
    message,
    remedy,
    incarnation,
    settling: settling || undefined,
    fenceable: (vm.proof ?? vm.inspection).fenceable || undefined,
    unstoppable: unstoppable && causeOf(unstoppable),
    nextStart,
    disks: kept,
  };
}
