/** Stands in for kubevirt/csi-driver's controller service at each of its ages, and for Harvester's. */
import { sleep } from "../wait.ts";
import { entryOf } from "./attachment-pods.ts";
import { hasVolume } from "./objects.ts";
import { ApiError, type VirtApi } from "./virt-api.ts";
import type { DriverAge, Variant, World } from "./world.ts";

export interface DiskRecord {
  shared: boolean;
  serial: string | undefined;
}

const rpc = (code: string, description: string) => new Error(`rpc error: code = ${code} desc = ${description}`);
const TIMED_OUT = rpc("Unknown", "context deadline exceeded").message;
/**
 * Kubernetes' once-a-minute check may attach a disk to the dead VM again in any scenario, and the real driver's two
 * minutes would outlast that scenario's time-outs. Benchmarks and the end-to-end test wait them out.
 */
const DEAD_GUEST_WAIT_MS = process.env["VITEST"] ? 20_000 : undefined;

export class Drivers {
  readonly disks = new Map<string, DiskRecord>();
  /** Which driver gave out each node id. */
  readonly ages = new Map<string, DriverAge>();
  readonly #world: World;
  readonly #api: VirtApi;

  constructor(world: World, api: VirtApi) {
    this.#world = world;
    this.#api = api;
  }

  async publish(handle: string, nodeId: string): Promise<void> {
    const { vms, vmis } = this.#world;
    const age = this.#ageOf(nodeId);
    const name = this.#vmName(nodeId, age);
    const disk = this.disks.get(handle);
    if (name === undefined) throw rpc("NotFound", `failed to find VM with domain.firmware.uuid ${nodeId}`);
    if (!disk) throw rpc("NotFound", `volume ${handle} not found`);
    if (age === "harvester" && disk.shared) return;
    const others = (objects: any[]) => (disk.shared ? [] : objects.filter(({ metadata }) => metadata.name !== name));
    if (age === "2026-06" && others(vmis.all()).some((vmi) => entryOf(vmi, handle))) {
      throw rpc("FailedPrecondition", "volume is attached to another VM");
    }
    if (age === "harvester" && others(vms.all()).some((vm) => hasVolume(vm.spec.template.spec, handle))) {
      throw rpc("Internal", `admission webhook denied the request: the volume ${handle} is already used by another VM`);
    }

    const volumeSource =
      age === "harvester"
        ? { persistentVolumeClaim: { claimName: handle, hotpluggable: true } }
        : { dataVolume: { name: handle, hotpluggable: true } };
    const request = {
      addVolumeOptions: { name: handle, volumeSource, disk: { serial: disk.serial, disk: { bus: "scsi" } } },
    };
    if (plugsIntoInstance(age)) {
      await retry(() => hasVolume(vmis.get(name).spec, handle) || this.#api.volumeOnVmi(name, request));
    } else {
      if (!vms.get(name)) throw rpc("NotFound", `vm ${name} not found`);
      await retry(() => this.#inVm(name, handle) || this.#api.volumeOnVm(name, request));
    }
    const ready = () =>
      entryOf(vmis.get(name), handle)?.phase === "Ready" && (plugsIntoInstance(age) || this.#inVm(name, handle));
    const timeoutMs = this.#world.alive(name) ? undefined : DEAD_GUEST_WAIT_MS;
    await this.#world.until(name, () => ready() || !vmis.get(name), TIMED_OUT, timeoutMs);
    if (!ready()) throw rpc("Unknown", `virtualmachineinstances.kubevirt.io "${name}" not found`);
  }

  async unpublish(handle: string, nodeId: string): Promise<void> {
    const { vms, vmis } = this.#world;
    const age = this.#ageOf(nodeId);
    const name = this.#vmName(nodeId, age);
    if (name === undefined) {
      if (age === "2024-08") return;
      throw rpc("NotFound", `failed to find VM with domain.firmware.uuid ${nodeId}`);
    }
    if (age === "2025-03" && !vms.get(name)) return;
    const request = { removeVolumeOptions: { name: handle } };
    const inInstance = () => entryOf(vmis.get(name), handle) !== undefined;
    const free = () => !inInstance() && (plugsIntoInstance(age) || !this.#inVm(name, handle));
    const remove = () => {
      if (!plugsIntoInstance(age) && this.#inVm(name, handle)) return this.#api.volumeOnVm(name, request);
      return age !== "harvester" && inInstance() && this.#api.volumeOnVmi(name, request);
    };
    if (free()) return;
    await retry(remove);
    if (age === "harvester" && !free()) throw rpc("Aborted", `volume ${handle} is still attached to VM ${name}`);
    await this.#world.until(name, free, TIMED_OUT);
  }

  #ageOf(nodeId: string): DriverAge {
    return this.ages.get(nodeId) ?? "2026-06";
  }

  /** The old drivers search the VMIs, so a VM that is merely stopped is not found either. */
  #vmName(nodeId: string, age: DriverAge): string | undefined {
    if (!plugsIntoInstance(age)) return nodeId.split("/").at(-1);
    return this.#world.vmis.all().find(({ spec }) => spec.domain.firmware.uuid === nodeId.toLowerCase())?.metadata.name;
  }

  #inVm(name: string, handle: string): boolean {
    const vm = this.#world.vms.get(name);
    return vm !== undefined && hasVolume(vm.spec.template.spec, handle);
  }
}

export function nodeIdOf({ driverAge: age, namespace }: Variant, name: string, firmwareUuid: string): string {
  return age === "harvester" ? name : plugsIntoInstance(age) ? firmwareUuid : `${namespace}/${name}`;
}

export function plugsIntoInstance(age: DriverAge): boolean {
  return age === "before-2024-08" || age === "2024-08";
}

/** The driver's own back-off. It swallows each cause. */
async function retry(attempt: () => unknown): Promise<void> {
  for (const pauseMs of [1000, 2000, 4000, 8000, 0]) {
    try {
      await attempt();
      return;
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      await sleep(pauseMs, undefined, { ref: false });
    }
  }
  throw rpc("Unknown", "timed out waiting for the condition");
}
