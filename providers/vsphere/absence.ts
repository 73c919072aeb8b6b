/** The absence rule, for a VM that we never saw. */
import { AbsenceTimer } from "../../src/provider/absence-timer.ts";
import type { Inquiry, Verdict } from "../../src/provider/interface.ts";
import type { Clock } from "../../src/support/clock.ts";
import { findDisk } from "./disks.ts";
import { isDiskId, isForeign, normalId } from "./handles.ts";
import { isAmong, keysOfNodeId, namesOf } from "./identity.ts";
import type { Inventory } from "./inventory.ts";
import type { HostFacts, VmFacts } from "./model.ts";
import type { Workload } from "./port.ts";
import { judgeAbsent, objectionToAbsence, unknown } from "./verdict.ts";

export interface AbsenceSettings {
  absenceGrace: number;
  trustAbsence: boolean;
}

export interface Sought {
  id: string;
  name: string;
  uuids: readonly string[];
  names: readonly string[];
}

export class AbsenceScanner {
  readonly timer: AbsenceTimer;
  readonly #inventories: readonly Inventory[];
  readonly #workload: Workload;
  readonly #settings: AbsenceSettings;
  readonly #clock: Clock;

  constructor(inventories: readonly Inventory[], workload: Workload, settings: AbsenceSettings, clock: Clock) {
    this.#inventories = inventories;
    this.#workload = workload;
    this.#settings = settings;
    this.#clock = clock;
    this.timer = new AbsenceTimer(settings.absenceGrace, clock);
  }

  async judge(sought: Sought, inquiry: Inquiry): Promise<Verdict> {
    const startedAt = this.#clock.now();
    const vCenters = this.#inventories.map((inventory) => inventory.vCenter);
    // A working watch has every VM's disks already.
    const unwatched = this.#inventories.map(
      ({ monitor }) => monitor.outage !== undefined && inquiry.volumes.length > 0,
    );
    const [scans, anywhere, nodeIds] = await Promise.all([
      Promise.all(vCenters.map((vCenter, index) => vCenter.listAll(unwatched[index]))),
      Promise.all(vCenters.flatMap((vCenter) => sought.uuids.map((uuid) => vCenter.findByUuid(uuid, true)))),
      this.#workload.nodeIds(),
    ]);
    const vms = scans.flatMap((scan) => scan.vms);
    const hosts: HostFacts[] = scans.every((scan) => scan.hosts.length > 0) ? scans.flatMap((scan) => scan.hosts) : [];
    const own = [...sought.uuids, ...sought.names];
    const others = nodeIds.filter((id) => !keysOfNodeId(id).some((key) => own.includes(key)));
    const control = await this.#control(vms, others, inquiry);
    const onlyName = sought.uuids.length === 0 && inquiry.volumes.some(({ handle }) => isForeign(handle));
    const scan = { vms, hosts, control, elsewhere: anywhere.flat().length > 0, onlyName };
    const watched = this.#inventories.flatMap((inventory, index) => (unwatched[index] ? [] : [...inventory.vms()]));
    const objection =
      lookalike(sought, vms) ??
      holder(sought, [...vms, ...watched], others, inquiry) ??
      objectionToAbsence(sought.name, scan, inquiry.nodeExists, this.#settings.trustAbsence);
    if (objection) {
      this.timer.object(sought.id, inquiry, objection);
      return objection;
    }
    const pending = this.timer.count(sought.id, inquiry, startedAt, `No VM fits ${sought.name}`);
    return judgeAbsent(sought.name, control ?? "", this.#settings.absenceGrace, pending);
  }

  /** Another node's VM shows both the right place and the right permissions. CNS serves only where there is none. */
  async #control(
    vms: readonly VmFacts[],
    otherNodes: readonly string[],
    { volumes }: Inquiry,
  ): Promise<string | undefined> {
    if (otherNodes.length > 0)
      return vms.some(isAmong(otherNodes)) ? "The VMs of other nodes of this cluster are visible." : undefined;
    const ids = volumes.map(({ handle }) => normalId(handle)).filter(isDiskId);
    if (ids.length === 0 || vms.length === 0) return undefined;
    const known = await Promise.all(this.#inventories.map(({ vCenter }) => vCenter.queryVolumes(ids).catch(() => [])));
    return known.flat().length > 0 ? "CNS knows the node's volumes, and other VMs are visible." : undefined;
  }
}

/** A node's name may have a domain that the VM's lacks, or the other way round. */
function lookalike({ name, uuids, names }: Sought, vms: readonly VmFacts[]): Verdict | undefined {
  const hostLabel = (each: string): string | undefined => (/^[\d.]+$/.test(each) ? each : each.split(".")[0]);
  const labels = names.map(hostLabel);
  const vm = vms.find(
    (each) =>
      !each.template &&
      (uuids.includes(each.uuid ?? "") || namesOf(each).some((one) => labels.includes(hostLabel(one)))),
  );
  const message = `VM ${vm?.name} may be the VM of ${name}.`;
  return (
    vm && unknown({ reason: "VmAppeared", message, remedy: "Wait for it to be matched, or detach its disks by hand." })
  );
}

/**
 * We may have the wrong key, and a VM that holds one of the volumes be the one. Where that key is only a name, even
 * another node's VM may be: the guest may have been renamed.
 */
function holder(
  { name, uuids }: Sought,
  vms: readonly VmFacts[],
  otherNodes: readonly string[],
  { volumes }: Inquiry,
): Verdict | undefined {
  const isOtherNodes = isAmong(uuids.length > 0 ? otherNodes : []);
  const vm = vms.find(
    (each) => !isOtherNodes(each) && volumes.some(({ handle }) => findDisk(handle, each.disks ?? [])),
  );
  const message = `No VM fits ${name}, but VM ${vm?.name} holds one of its volumes and may be it.`;
  const remedy = "Make sure that no guest uses the volume, then remove the disk from that VM, keeping its file.";
  return vm && unknown({ reason: "VolumeOnOtherVm", message, remedy });
}
