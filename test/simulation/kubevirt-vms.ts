/** virt-controller's VM controller (watch/vm/vm.go) for one VM. It reads caches that lag, and its writes land later. */
import { isFinal, type Objects, type Vm, type Vmi, without } from "./kubevirt-objects.ts";
import type { KubeVirt } from "./kubevirt.ts";
import type { Table } from "./table.ts";
import type { Machine } from "./truth.ts";
import type { Universe } from "./universe.ts";

const LONGEST_BACK_OFF_SECONDS = 300;

/** What an informer shows of one object, and the versions that it has yet to show. */
class Cached<T> {
  now: T | undefined;
  readonly coming: (T | undefined)[] = [];
  dueAt = 0;
}

export class VmController {
  readonly #universe: Universe;
  readonly #infra: KubeVirt;
  readonly #objects: Objects;
  readonly #machine: Machine;
  readonly #vm: Cached<Vm>;
  readonly #vmi: Cached<Vmi>;
  readonly #poke: () => void;
  /** A sync waits for this call to return, and no other sync of the VM runs meanwhile. */
  #calling: { carries: readonly string[] } | undefined;
  /** What the VMI cache must show before the controller acts again. */
  #expects: ((vmi: Vmi | undefined) => boolean) | undefined;
  /** As docs/safety.md assumes, it never goes back behind a generation that it has written into the status. */
  #reported = 0;

  constructor(universe: Universe, infra: KubeVirt, machine: Machine, uid: string) {
    this.#universe = universe;
    this.#infra = infra;
    this.#objects = infra.objects;
    this.#machine = machine;
    this.#poke = universe.kernel.loop(
      () => infra.delay(100),
      () => this.#sync(),
    );
    this.#vm = this.#follow(infra.objects.vms, (vm) => vm.uid === uid);
    this.#vmi = this.#follow(infra.objects.vmis, (vmi) => vmi.owner === uid);
  }

  /** Whether a VMI that is being created, or that the controller may yet build from its cache, has this disk. */
  mayStartWith(handle: string) {
    if (this.#calling?.carries.includes(handle)) return true;
    const vmi = this.#infra.vmiOf(this.#machine);
    const replaces = (vm: Vm) => !vmi || vmi.deleting === true || (isFinal(vmi) && vm.runStrategy === "Always");
    return [this.#vm.now, ...this.#vm.coming].some(
      (vm) => vm?.volumes.includes(handle) && vm.generation >= this.#reported && wantsStart(vm) && replaces(vm),
    );
  }

  #follow<T>(table: Table<T>, concerns: (row: T) => boolean) {
    const { kernel } = this.#universe;
    const cached = new Cached<T>();
    table.listeners.add((row, deleted) => {
      if (!concerns(row)) return;
      cached.coming.push(deleted ? undefined : row);
      cached.dueAt = Math.max(cached.dueAt, kernel.now + this.#infra.controllerDelay(150));
      kernel.after(cached.dueAt - kernel.now, () => {
        cached.now = cached.coming.shift();
        if (this.#expects?.(this.#vmi.now)) this.#expects = undefined;
        this.#poke();
      });
    });
    return cached;
  }

  #sync() {
    const [vm, vmi] = [this.#vm.now, this.#vmi.now];
    if (!vm || this.#calling || vm.generation < this.#reported) return;
    if (this.#expects) return this.#updateStatus(vm, vmi);
    if (vm.deleting && !vmi) return this.#isCurrent(vm) ? this.#objects.vms.remove(vm.name) : undefined;
    if (vmi) this.#stopIfDue(vm, vmi);
    else this.#startIfDue(vm);
    if (this.#calling) return;
    this.#updateStatus(this.#expects || vm.deleting ? vm : this.#syncVolumes(vm, vmi), vmi);
  }

  #isCurrent = (vm: Vm) => this.#objects.vms.get(vm.name)?.version === vm.version;

  #call(carries: readonly string[], ms: number, land: () => void) {
    this.#calling = { carries };
    this.#universe.kernel.after(ms, () => {
      this.#calling = undefined;
      land();
      this.#poke();
    });
  }

  #stopIfDue(vm: Vm, vmi: Vmi) {
    const { vms, vmis } = this.#objects;
    const { runStrategy, requests } = vm;
    const rerun = runStrategy === "RerunOnFailure";
    const asked = requests[0]?.action === "Stop" && requests[0].uid === vmi.uid && runStrategy !== "Once";
    const over = isFinal(vmi) && (rerun || runStrategy === "Always");
    if (vmi.deleting || !(vm.deleting || runStrategy === "Halted" || asked || over)) return;
    vmis.change(vmi.name, { deleting: true });
    this.#expects = (seen) => !seen || seen.deleting === true;
    if (vm.deleting || !rerun || vmi.phase !== "Failed") return;
    const start = () => vms.change(vm.name, { requests: [...requests, { action: "Start" }] });
    this.#call([], this.#infra.controllerDelay(50), start);
  }

  #startIfDue(vm: Vm) {
    const universe = this.#universe;
    const { kernel } = universe;
    if (vm.runStrategy === "Halted" && vm.requests[0]?.action === "Start" && this.#isCurrent(vm)) {
      this.#objects.editSpec(vm, { runStrategy: "Always" });
    }
    if (!wantsStart(vm)) return;
    const backsOff = vm.runStrategy === "Always" || vm.runStrategy === "RerunOnFailure";
    const waitMs = backsOff ? (vm.startFailure?.retryAt ?? 0) - kernel.now : 0;
    if (waitMs > 0) return void kernel.after(waitMs, this.#poke);

    const { name, uid: owner, cluster, firmwareUuid, volumes, generation: vmGeneration } = vm;
    const heldMs = this.#infra.heldUntil > kernel.now ? universe.dice.between(10_000, 33_000) : 0;
    this.#call(volumes, heldMs + this.#infra.controllerDelay(1000), () => {
      // The garbage collector takes the VMI of a VM that has vanished.
      if (this.#objects.vmis.get(name) || this.#machine.vanishedAt !== undefined) return;
      const uid = universe.newUid();
      this.#infra.interrupted.delete(this.#machine);
      universe.note(`VM ${name} gets instance ${uid}`);
      const removed = volumes.filter((each) => !this.#infra.vmOf(this.#machine)?.volumes.includes(each));
      if (removed.some((each) => this.#infra.askedByBridge.has(each))) {
        universe.reach("event: a start carried a disk that we had taken out of the spec", removed.join());
      }
      const spec = { name, uid, version: "", owner, cluster, firmwareUuid, vmGeneration, volumes, graceSeconds: 30 };
      this.#objects.vmis.put({ ...spec, phase: "", unready: "PodNotExists", pods: [], volumeStatus: {} });
      this.#expects = (seen) => seen?.uid === uid;
      this.#updateStatus(vm, undefined);
    });
  }

  /** Returns the VM as the sync leaves it. */
  #syncVolumes(vm: Vm, vmi: Vmi | undefined) {
    const actual = this.#infra.vmiOf(this.#machine);
    const plug = (volumes: readonly string[]) => {
      if (String(volumes.toSorted()) === String(actual!.volumes.toSorted())) return;
      for (const each of volumes) {
        if (!this.#infra.lists(this.#machine, each)) this.#universe.checks.landedLate(this.#machine, each);
      }
      this.#objects.vmis.change(vm.name, { volumes });
    };
    if (this.#universe.setup.declarative) {
      if (vmi?.phase === "Running" && actual?.volumes === vmi.volumes) plug(vm.volumes);
      return vm;
    }
    if (vm.adding.length + vm.removing.length === 0) return vm;
    const apply = (volumes: readonly string[]) => vm.removing.reduce(without, [...new Set([...volumes, ...vm.adding])]);
    if (vmi && !vmi.deleting && String(apply(vmi.volumes)) !== String(vmi.volumes)) {
      // virt-api refuses, and the spec stays as it is too.
      if (actual?.phase !== "Running") return vm;
      plug(apply(actual.volumes));
    }
    return this.#isCurrent(vm) ? this.#objects.editSpec(vm, { volumes: apply(vm.volumes) }) : vm;
  }

  #updateStatus(vm: Vm, vmi: Vmi | undefined) {
    const keep = (names: readonly string[], open: (name: string) => boolean) =>
      names.every(open) ? names : names.filter(open);
    const [first] = vm.requests;
    const done = first?.action === "Stop" ? first.uid !== vmi?.uid : first && vmi && !vmi.deleting && !isFinal(vmi);
    const status: Partial<Vm> = {
      created: vmi ? true : undefined,
      seenStrategy: vm.seenStrategy || vmi ? vm.runStrategy : undefined,
      adding: keep(vm.adding, (name) => !vm.volumes.includes(name)),
      removing: keep(vm.removing, (name) => vm.volumes.includes(name)),
      requests: done ? vm.requests.slice(1) : vm.requests,
      startFailure: this.#startFailure(vm, vmi),
      ...(vmi && { desiredGeneration: vm.generation, observedGeneration: vmi.vmGeneration }),
    };
    if (Object.entries(status).some(([key, value]) => vm[key] !== value)) {
      if (!this.#isCurrent(vm)) return;
      this.#objects.vms.change(vm.name, status);
      if (vmi) this.#reported = vm.generation;
    }
    const same = vmi?.uid === this.#objects.vmis.get(vm.name)?.uid;
    if (vmi && same && isFinal(vmi)) this.#objects.vmis.change(vm.name, { released: true });
  }

  #startFailure({ startFailure, runStrategy }: Vm, vmi: Vmi | undefined) {
    if (vmi?.ran || (runStrategy !== "Always" && runStrategy !== "RerunOnFailure")) return undefined;
    if (!vmi || !isFinal(vmi) || startFailure?.vmiUid === vmi.uid) return startFailure;
    const { kernel, dice } = this.#universe;
    const count = (startFailure?.count ?? 0) + 1;
    const seconds = Math.min(LONGEST_BACK_OFF_SECONDS, dice.between(10 * count ** 2, 15 * count ** 2));
    return { vmiUid: vmi.uid, count, retryAt: kernel.now + seconds * 1000 };
  }
}

/** Whether the controller, seeing this VM and no VMI, creates one. */
export function wantsStart({ deleting, runStrategy, seenStrategy, requests }: Vm) {
  if (deleting || runStrategy === "Halted") return false;
  if (runStrategy === "Always" || runStrategy === "Once" || requests[0]?.action === "Start") return true;
  return runStrategy === "RerunOnFailure" && seenStrategy !== runStrategy;
}
