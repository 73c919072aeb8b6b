/** The absence rule, for a VM that we never saw. */
import type { AbsenceTimer } from "../../src/provider/absence-timer.ts";
import type { Inquiry, Verdict } from "../../src/provider/interface.ts";
import { unknown } from "../../src/provider/unknown.ts";
import type { Clock } from "../../src/support/clock.ts";
import type { VSphereConfig } from "./config/schema.ts";
import { findDisk } from "./disks.ts";
import { isDiskId, isForeign, normalId } from "./handles.ts";
import { isAmong, keysOfNodeId, namesOf } from "./identity.ts";
import type { Inventory } from "./inventory.ts";
import type { HostFacts, VmFacts } from "./model.ts";
import type { VCenter, Workload } from "./port.ts";
import { judgeAbsent, objectionToAbsence } from "./verdict.ts";

export interface Parts {
  inventories: readonly Inventory[];
  workload: Workload;
  config: Pick<VSphereConfig, "absenceGrace" | "trustAbsence" | "trustHa" | "settleTime">;
  clock: Clock;
}

export interface Sought {
  id: string;
  name: string;
  uuids: readonly string[];
  names: readonly string[];
}

export async function scanFor(sought: Sought, inquiry: Inquiry, parts: Parts, timer: AbsenceTimer): Promise<Verdict> {
  const { inventories, workload, config, clock } = parts;
  const startedAt = clock.now();
  const vCenters = inventories.map((inventory) => inventory.vCenter);
  // A working watch has every VM's disks already.
  const unwatched = inventories.map(({ monitor }) => monitor.outage !== undefined && inquiry.volumes.length > 0);
  const [scans, anywhere, nodeIds] = await Promise.all([
    Promise.all(vCenters.map((vCenter, index) => vCenter.listAll(unwatched[index]))),
    Promise.all(vCenters.flatMap((vCenter) => sought.uuids.map((uuid) => vCenter.findByUuid(uuid, true)))),
    workload.nodeIds(),
  ]);
  const vms = scans.flatMap((scan) => scan.vms);
  const hosts: HostFacts[] = scans.every((scan) => scan.hosts.length > 0) ? scans.flatMap((scan) => scan.hosts) : [];
  const own = [...sought.uuids, ...sought.names];
  const others = nodeIds.filter((id) => !keysOfNodeId(id).some((key) => own.includes(key)));
  const control = await controlAmong(vms, others, inquiry, vCenters);
  const onlyName = sought.uuids.length === 0 && inquiry.volumes.some(({ handle }) => isForeign(handle));
  const scan = { vms, hosts, elsewhere: anywhere.flat().length > 0, onlyName };
  const watched = inventories.flatMap((inventory, index) => (unwatched[index] ? [] : [...inventory.vms()]));
  const found = lookalike(sought, vms) ?? holder(sought, [...vms, ...watched], others, inquiry);
  const objectionWith = (control: string | undefined): Verdict | undefined =>
    found ?? objectionToAbsence(sought.name, { ...scan, control }, inquiry.nodeExists, config.trustAbsence);
  const objection = objectionWith(control);
  if (objection) {
    // A missing control hides the other objections, which hold for every node of this VM.
    timer.object(sought.id, inquiry, objectionWith("assumed") ?? objection);
    return objection;
  }
  const pending = timer.count(sought.id, inquiry, startedAt, `No VM fits ${sought.name}`);
  return judgeAbsent(sought.name, control ?? "", config.absenceGrace, pending);
}

/** Another node's VM shows both the right place and the right permissions. CNS serves only where there is none. */
async function controlAmong(vms: VmFacts[], otherNodes: string[], { volumes }: Inquiry, vCenters: VCenter[]) {
  if (otherNodes.length > 0)
    return vms.some(isAmong(otherNodes)) ? "The VMs of other nodes of this cluster are visible." : undefined;
  const ids = volumes.map(({ handle }) => normalId(handle)).filter(isDiskId);
  if (ids.length === 0 || vms.length === 0) return undefined;
  const known = await Promise.all(vCenters.map((vCenter) => vCenter.queryVolumes(ids).catch(() => [])));
  return known.flat().length > 0 ? "CNS knows the node's volumes, and other VMs are visible." : undefined;
}

/** A node's name may have a domain that the VM's lacks, or the other way round. */
function lookalike({ name, uuids, names }: Sought, vms: readonly VmFacts[]): Verdict | undefined {
  const hostLabel = (each: string): string | undefined => (/^[\d.]+$/.test(each) ? each : each.split(".")[0]);
  const labels = names.map(hostLabel);
  const hasName = (each: VmFacts): boolean => namesOf(each).some((one) => labels.includes(hostLabel(one)));
  const vm = vms.find((each) => !each.template && (uuids.includes(each.uuid ?? "") || hasName(each)));
  const remedy = "If it is, stop it and remove the volumes' disks from it, keeping their files. If not, rename it.";
  return vm && unknown({ reason: "VmAppeared", message: `VM ${vm.name} may be the VM of ${name}.`, remedy });
}

/**
 * We may have the wrong key, and a VM that holds one of the volumes be the one. Where that key is only a name, even
 * another node's VM may be: the guest may have been renamed.
 */
function holder({ name, uuids }: Sought, vms: VmFacts[], otherNodes: string[], inquiry: Inquiry): Verdict | undefined {
  const isOtherNodes = isAmong(uuids.length > 0 ? otherNodes : []);
  const holdsOne = ({ disks = [] }: VmFacts): boolean => inquiry.volumes.some(({ handle }) => findDisk(handle, disks));
  const vm = vms.find((each) => !isOtherNodes(each) && holdsOne(each));
  const message = `No VM fits ${name}, but VM ${vm?.name} holds one of its volumes and may be it.`;
  const remedy = "Make sure that no guest uses the volume, then remove the disk from that VM, keeping its file.";
  return vm && unknown({ reason: "VolumeOnOtherVm", message, remedy });
}
