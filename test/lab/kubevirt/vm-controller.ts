/** Stands in for virt-controller's VirtualMachine loop: pkg/virt-controller/watch/vm/vm.go. */
import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { applyRequest, dropFinalizer, GENERATION, hasVolume, isDeleting, isFinal, isHotplug } from "./objects.ts";
import { ownedBy, runStrategyOf, VM_FINALIZER, VMI_FINALIZER } from "./objects.ts";
import { ApiError, type VirtApi, volumeOf } from "./virt-api.ts";
import { statusOf } from "./vm-status.ts";
import { enterPhase } from "./vmi-controller.ts";
import type { World } from "./world.ts";

export function derivedUuid(name: string): string {
  const namespace = Buffer.from("6a1a24a1-4061-4607-8bf4-a3963d0c5895".replaceAll("-", ""), "hex");
  const hex = createHash("sha1").update(namespace).update(name).digest("hex");
  const variant = "89ab"[Number.parseInt(hex[16]!, 16) % 4];
  return [
    hex.slice(0, 8),
    hex.slice(8, 12),
    `5${hex.slice(13, 16)}`,
    variant + hex.slice(17, 20),
    hex.slice(20, 32),
  ].join("-");
}

/** It decides from a cache that lags. Its updates of a VM then conflict, but what it does to a VMI lands. */
export class VmController {
  readonly #world: World;
  readonly #api: VirtApi;
  /** For each VM, the version in the cache, followed by those on their way to it. */
  readonly #versions = new Map<string, { vm: any; id: string }[]>();
  /** The template that each VM's latest VMI was built from. */
  readonly #revisions = new Map<string, object>();

  constructor(world: World, api: VirtApi) {
    this.#world = world;
    this.#api = api;
    world.vms.onChange((vm, gone) => {
      const { name, resourceVersion } = vm.metadata;
      const known = this.#versions.get(name) ?? [{ vm: undefined, id: "" }];
      this.#versions.set(name, [...known, { vm: gone ? undefined : vm, id: `${resourceVersion} ${gone}` }]);
    });
  }

  async sync(name: string): Promise<void> {
    const { vms, vmis, inFlight, delays } = this.#world;
    let vm = this.#cached(name);
    if (inFlight.has(name)) {
      const { vmi, id } = inFlight.get(name)!;
      if (delays.isOver(name, "create", id)) await vmis.create(vmi).finally(() => inFlight.delete(name));
      return;
    }
    if (!vm) return;
    const vmi = await this.#bumpGeneration(vm, vmis.get(name));
    if (isDeleting(vm)) {
      if (!vmi) return this.#update(vm, (copy) => dropFinalizer(copy, VM_FINALIZER));
      if (!isDeleting(vmi)) await vmis.delete(vmi);
    } else {
      await this.#followRunStrategy(vm, vmi);
      if (inFlight.has(name)) return this.#world.wake(name);
      if (vmis.get(name) === vmi) vm = await this.#hotplug(vm, vmi);
    }
    const status = statusOf(vm, vmi, this.#world.delayOf(name, "backOff"));
    if (!(await this.#update(vm, (copy) => (copy.status = status), "status")) || !vms.get(name)) return;
    const now = vmis.get(name);
    if (vmi && isFinal(vmi) && now) await vmis.update(now, (copy) => dropFinalizer(copy, VM_FINALIZER));
  }

  #cached(name: string): any {
    const versions = this.#versions.get(name) ?? [];
    const arrived = versions.map(({ id }, index) => index === 0 || this.#world.delays.isOver(name, "cache", id));
    versions.splice(0, arrived.lastIndexOf(true));
    return versions[0]?.vm;
  }

  /** Undefined if the cache is behind. The API server would refuse that update, so it is spared the request. */
  async #update(vm: any, change: (copy: any) => unknown, subresource?: "status"): Promise<any> {
    const { vms } = this.#world;
    return vms.get(vm.metadata.name) === vm ? vms.update(vm, change, subresource) : undefined;
  }

  async #bumpGeneration(vm: any, vmi: any): Promise<any> {
    if (!vmi || isDeleting(vm) || !isDeepStrictEqual(this.#revisions.get(vm.metadata.name), vm.spec.template))
      return vmi;
    return this.#world.vmis.update(
      vmi,
      ({ metadata }) => (metadata.annotations[GENERATION] = `${vm.metadata.generation}`),
    );
  }

  async #followRunStrategy(vm: any, vmi: any): Promise<void> {
    const { vms, vmis } = this.#world;
    const strategy = runStrategyOf(vm);
    const requests = vm.status?.stateChangeRequests ?? [];
    if (!vmi) {
      const asked = requests[0]?.action === "Start";
      const rerun = strategy === "RerunOnFailure" && (asked || vm.status?.runStrategy !== strategy);
      if (strategy === "Once" || (strategy === "Manual" && asked)) this.#start(vm);
      else if ((strategy === "Always" || rerun) && !this.#backsOff(vm)) this.#start(vm);
      return;
    }
    if (isDeleting(vmi) || strategy === "Once") return;
    const stopAsked = requests[0]?.action === "Stop" && requests[0].uid === vmi.metadata.uid;
    if (!(strategy === "Halted" || stopAsked || (isFinal(vmi) && strategy !== "Manual"))) return;
    if (strategy === "Always" && vmi.status.migrationState?.targetState) {
      await this.#update(vm, ({ spec }) => (spec.runStrategy ? (spec.runStrategy = "Halted") : (spec.running = false)));
      return;
    }
    await vmis.delete(vmi);
    if (strategy === "RerunOnFailure" && vmi.status.phase === "Failed") {
      const stateChangeRequests = [...requests, { action: "Start" }];
      await vms.patch(vm.metadata.name, { status: { stateChangeRequests } }, "status");
    }
  }

  #backsOff({ metadata, status }: any): boolean {
    const { retryAfterTimestamp: until, lastFailedVMIUID: uid } = status?.startFailure ?? {};
    const leftMs = Date.parse(until) - Date.now();
    return leftMs > 0 && !this.#world.delays.hasPassed(metadata.name, `backOff ${uid}`, leftMs);
  }

  #start(vm: any): void {
    const { name, resourceVersion } = vm.metadata;
    if (!this.#world.delays.isOver(name, "start", resourceVersion)) return;
    this.#revisions.set(name, vm.spec.template);
    this.#world.inFlight.set(name, { vmi: instanceOf(vm), id: `${performance.now()}` });
  }

  /** Gives the VM, with any requests carried into its spec. */
  async #hotplug(vm: any, vmi: any): Promise<any> {
    const { name } = vm.metadata;
    const requests = vm.status?.volumeRequests ?? [];
    for (const request of vmi && !isDeleting(vmi) ? requests : []) {
      if (hasVolume(vmi.spec, volumeOf(request)) === Boolean(request.addVolumeOptions)) continue;
      try {
        await this.#api.volumeOnVmi(name, request);
      } catch (error) {
        // A VMI that is not running refuses, and then the VM's spec never changes.
        if (error instanceof ApiError) return vm;
        throw error;
      }
    }
    await this.#mirror(vm, vmi);
    const apply = (copy: any) => requests.forEach((each: any) => applyRequest(copy.spec.template.spec, each));
    return (await this.#update(vm, apply)) ?? vm;
  }

  /** Declarative hot-plug. */
  async #mirror(vm: any, vmi: any): Promise<void> {
    const { name } = vm.metadata;
    const mirrors =
      this.#world.variants.get(name)?.hotplug !== "legacy" && vm.spec.updateVolumesStrategy !== "Migration";
    if (!mirrors || vmi?.status?.phase !== "Running") return;
    const wanted = vm.spec.template.spec;
    await this.#world.vmis.update(vmi, ({ spec, status }) => {
      for (const volume of spec.volumes.filter(isHotplug)) {
        if (!hasVolume(wanted, volume.name)) applyRequest(spec, { removeVolumeOptions: volume });
      }
      for (const { name: volume, ...volumeSource } of wanted.volumes.filter(isHotplug)) {
        if (status.volumeStatus?.some((each: any) => each.name === volume)) continue;
        const disk = wanted.domain.devices.disks.find((each: any) => each.name === volume);
        applyRequest(spec, { addVolumeOptions: { name: volume, volumeSource, disk } });
      }
    });
  }
}

function instanceOf(vm: any): object {
  const { namespace, name, generation } = vm.metadata;
  const { metadata, spec } = structuredClone(vm.spec.template);
  spec.domain.firmware ??= { uuid: derivedUuid(name) };
  return {
    kind: "VirtualMachineInstance",
    metadata: {
      ...metadata,
      namespace,
      name,
      annotations: { [GENERATION]: `${generation}` },
      finalizers: [VM_FINALIZER, VMI_FINALIZER],
      ownerReferences: ownedBy("VirtualMachine", vm),
    },
    spec,
    status: enterPhase({}, "Pending"),
  };
}
