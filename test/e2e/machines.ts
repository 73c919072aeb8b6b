import type { Physics } from "../lab/infra.ts";
import type { GuestState, Truth } from "../lab/truth.ts";
import type { Machine } from "./machine.ts";

/** Does to real machines what an infrastructure reports, and tells the hidden truth what they have mounted. */
export class Machines implements Physics {
  readonly all: Machine[] = [];
  readonly #truth: Truth;
  readonly #handles = new Set<string>();

  constructor(truth: Truth) {
    this.#truth = truth;
    setInterval(() => this.#readMounts(), 250).unref();
  }

  /** A VM's identity is known only once it runs, so its machine starts late. */
  add(machine: Machine): void {
    this.all.push(machine);
    this.#truth.hosts(machine.name, machine.name);
    this.guest(machine.name, this.#truth.stateOf(machine.name));
  }

  named(name: string): Machine | undefined {
    return this.all.find((machine) => machine.name === name);
  }

  guest(vm: string, state: GuestState): void {
    this.named(vm)?.setState(state);
    this.#truth.guest(vm, state);
    // No scenario here gives grounds for a power-off, not even a pause.
    this.#truth.kubelet(vm, vm, state !== "off");
  }

  disks(vm: string, handles: string[]): void {
    for (const handle of handles) this.#handles.add(handle);
    this.#readMounts();
    this.#truth.disks(vm, handles);
    this.named(vm)?.setDisks(handles);
  }

  destroyed(what: string): void {
    this.#truth.destroyed(what);
  }

  #readMounts(): void {
    for (const handle of this.#handles) {
      const now = this.all.filter((machine) => machine.mountsOf(handle).length > 0).map(({ name }) => name);
      const before = this.#truth.mountersOf(handle);
      for (const vm of before.filter((each) => !now.includes(each))) this.#truth.unmount(vm, handle);
      for (const vm of now.filter((each) => !before.includes(each))) this.#truth.mount(vm, handle);
    }
  }
}
