/** virt-api's subresources, with each refusal of pkg/virt-api/rest. Operators and the bridge both come through here. */
import { KubeError } from "../../src/kube/errors.ts";
import { notFound } from "./api.ts";
import { isFinal, type Objects, type Vm, without } from "./kubevirt-objects.ts";

const refusal = (message: string) => new KubeError("conflict", message, 409);

export class Subresources {
  readonly #objects: Objects;
  readonly #declarative: boolean;

  constructor(objects: Objects, declarative: boolean) {
    this.#objects = objects;
    this.#declarative = declarative;
  }

  existing(name: string) {
    const vm = this.#objects.vms.get(name);
    if (!vm) throw notFound(name);
    return vm;
  }

  start(name: string) {
    const [vm, vmi] = [this.existing(name), this.#objects.vmis.get(name)];
    const { runStrategy } = vm;
    if (vmi && !isFinal(vmi) && vmi.phase !== "") throw refusal("VM is already running");
    if (runStrategy === "Halted") return void this.#objects.editSpec(vm, { runStrategy: "Always" });
    if (runStrategy === "Always" || runStrategy === "Once")
      throw refusal(`${runStrategy} does not support manual start`);
    if (runStrategy === "RerunOnFailure" && vmi?.phase === "Failed") throw refusal("can't start from failed state");
    this.#request(vm, [
      ...(vmi && isFinal(vmi) ? [{ action: "Stop" as const, uid: vmi.uid }] : []),
      { action: "Start" },
    ]);
  }

  stop(name: string, graceSeconds?: number) {
    const [vm, vmi] = [this.existing(name), this.#objects.vmis.get(name)];
    const live = vmi && !isFinal(vmi) ? vmi : undefined;
    if (live && graceSeconds !== undefined) this.#objects.vmis.change(name, { graceSeconds });
    if (vm.runStrategy === "Always" || vm.runStrategy === "Once") {
      return void this.#objects.editSpec(vm, { runStrategy: "Halted" });
    }
    if (!live) throw refusal("VM is not running");
    if (vm.runStrategy === "Halted" && (graceSeconds ?? Infinity) >= live.graceSeconds) {
      throw refusal("Halted only supports manual stop requests with a shorter graceperiod");
    }
    this.#request(vm, [{ action: "Stop", uid: live.uid }]);
  }

  restart(name: string) {
    const [vm, vmi] = [this.existing(name), this.#objects.vmis.get(name)];
    if (vm.runStrategy === "Halted" || vm.runStrategy === "Once" || !vmi) throw refusal("VM is not running");
    this.#request(vm, [{ action: "Stop", uid: vmi.uid }, { action: "Start" }]);
  }

  removeVmVolume(name: string, volume: string) {
    const vm = this.existing(name);
    this.#requireHotplugged(vm.volumes, volume);
    if (this.#declarative) return void this.#objects.editSpec(vm, { volumes: without(vm.volumes, volume) });
    if (vm.removing.includes(volume)) throw refusal(`A remove volume request for ${volume} is still being processed`);
    this.#objects.vms.change(name, { removing: [...vm.removing, volume], adding: without(vm.adding, volume) });
  }

  removeVmiVolume(name: string, volume: string) {
    const vmi = this.#objects.vmis.get(name);
    if (!vmi) throw notFound(name);
    if (this.#declarative) throw new KubeError("invalid", `VMI ${name} is owned by a VM`, 400);
    if (vmi.phase !== "Running") throw refusal("VMI is not running");
    this.#requireHotplugged(vmi.volumes, volume);
    this.#objects.vmis.change(name, { volumes: without(vmi.volumes, volume) });
  }

  #requireHotplugged(volumes: readonly string[], volume: string) {
    if (volumes[0] === volume) throw refusal(`Unable to remove volume ${volume} because it is not hotpluggable`);
    if (!volumes.includes(volume)) throw refusal(`Unable to remove volume ${volume} because it does not exist`);
  }

  /** Only a lone stop may replace what is queued. */
  #request(vm: Vm, requests: Vm["requests"]) {
    if (vm.requests.length > 0 && requests.at(-1)!.action !== "Stop") {
      throw new KubeError("server", "unable to complete request: stop/start already underway", 500);
    }
    this.#objects.vms.change(vm.name, { requests, startFailure: undefined });
  }
}
