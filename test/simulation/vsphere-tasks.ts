/** The tasks that the bridge begins. Each may wait in vCenter's queue, then runs while no other does on its VM. */
import type { Arrival } from "./network.ts";
import type { Machine } from "./truth.ts";
import type { Universe } from "./universe.ts";
import type { TaskKind, VSphere } from "./vsphere.ts";

const LONGEST_TASK_MS = 150_000;

export interface Task {
  id: string;
  cancelable: boolean;
  state: "queued" | "running" | "success" | "error";
  fault?: string;
  /** False if it is too late. */
  cancel: () => boolean;
}

export class Tasks {
  readonly all = new Map<string, Task>();
  readonly #universe: Universe;
  readonly #infra: VSphere;

  constructor(universe: Universe, infra: VSphere) {
    this.#universe = universe;
    this.#infra = infra;
  }

  removeDisks(arrival: Arrival, machine: Machine, changeVersion: string, handles: readonly string[]) {
    const infra = this.#infra;
    const stale = () => changeVersion !== String(infra.rowOf(machine)!.changeVersion);
    if (stale()) return this.#submit(arrival, machine, "reconfigure", () => "ConcurrentAccess");
    const detach = this.#universe.checks.infraWrite(arrival, machine, "detach", handles);
    const task = this.#submit(arrival, machine, "reconfigure", (finish, ended) => {
      if (stale()) return "ConcurrentAccess";
      const apply = (reached: boolean) => {
        const rest = () => infra.rowOf(machine)!.disks.filter((handle) => !handles.includes(handle));
        if (reached) infra.setDisks(machine, rest(), { ...detach, cancelable: task.cancelable });
        finish(reached);
      };
      return infra.runTask(machine, "reconfigure", infra.reconfigureMs(LONGEST_TASK_MS), apply, ended);
    });
    return task;
  }

  setPower(arrival: Arrival, machine: Machine, on: boolean) {
    const kind = on ? "powerOn" : "powerOff";
    const needless = () => this.#infra.rowOf(machine)!.power === (on ? "poweredOn" : "poweredOff");
    if (needless()) return this.#submit(arrival, machine, kind, () => "InvalidPowerState");
    this.#universe.checks.infraWrite(arrival, machine, kind);
    return this.#submit(arrival, machine, kind, (finish, ended) => {
      if (needless()) return "InvalidPowerState";
      return this.#infra[on ? "start" : "stop"](machine, finish, ended) && (() => false);
    });
  }

  /** `run` gives a fault, or false if the host is out of reach, or the way to cancel what it has begun. */
  #submit(
    arrival: Arrival,
    machine: Machine,
    kind: TaskKind,
    run: (finish: (reached: boolean) => void, ended: () => void) => string | false | (() => boolean),
  ) {
    const universe = this.#universe;
    const { kernel, dice } = universe;
    const infra = this.#infra;
    const settle = arrival.hold();
    const dequeue = infra.enqueue(machine, kind);
    let fault: string | undefined = "RequestCanceled";
    const end = () => {
      settle();
      Object.assign(task, { state: fault ? "error" : "success", fault, cancel: () => false });
      universe.note(`${task.id} (${kind} of VM ${machine.name}) ends${fault ? ` with ${fault}` : ""}`);
    };
    const finish = (reached: boolean) => {
      settle();
      fault = reached ? undefined : "HostCommunication";
    };
    const begin = () => {
      if (task.state !== "queued") return;
      if (infra.isBusy(machine)) return void kernel.after(1000, begin);
      dequeue();
      const begun = infra.rowOf(machine) ? run(finish, end) : "ManagedObjectNotFound";
      if (typeof begun === "function") return void Object.assign(task, { state: "running", cancel: begun });
      fault = begun || "HostNotConnected";
      end();
    };
    const cancel = () => {
      dequeue();
      end();
      return true;
    };
    const task: Task = { id: `task-${this.all.size + 1}`, cancelable: dice.chance(0.5), state: "queued", cancel };
    this.all.set(task.id, task);
    if (infra.slowTasks && dice.chance(0.5)) {
      universe.reach("event: a task of ours waited in the queue", task.id);
      kernel.after(dice.between(1000, LONGEST_TASK_MS), begin);
    } else begin();
    return task;
  }
}
