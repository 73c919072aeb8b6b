/** Every write to vCenter. Each begins with a fresh read, which must agree with the caller's proof. */
import { ExpiringMap } from "../../src/provider/expiring-map.ts";
import type { Cause, DetachResult, Disk, VmRef } from "../../src/provider/interface.ts";
import type { WritePreconditions, WriteResult } from "../../src/provider/interface.ts";
import { assertIdle, assertUnchanged, refusalOf } from "../../src/provider/write-checks.ts";
import { sleep } from "../../src/support/clock.ts";
import { StaleError } from "../../src/support/errors.ts";
import { Batches } from "./batches.ts";
import { diskIdOf, inSnapshot } from "./disks.ts";
import type { Confirmed, Inspector } from "./inspector.ts";
import type { DiskFacts, TaskError, VmFacts } from "./model.ts";
import { isFault, VSphereError } from "./port.ts";
import { followTask, startTask, type TaskContext, type TaskOutcome } from "./task.ts";
import { TASK_RECHECK_MS } from "./verdict.ts";

const REMOVE_DISK = "VirtualMachine.Config.RemoveDisk";
/** Someone else is changing the VM. */
const RACES = ["ConcurrentAccess", "TaskInProgress", "InvalidPowerState", "ManagedObjectNotFound"];
/** These are about the VM or the account, so a smaller batch would fare no better. */
const WHOLESALE = ["NoPermission", "HostNotConnected", "InvalidState", "RequestCanceled"];
/** Between two of our tasks, another's is waited for this long. After that the controller does the waiting. */
const LONGEST_WAIT_MS = 30_000;
const BATCHES_KEPT_MS = 3_600_000;

export class Writer {
  readonly #inspector: Inspector;
  readonly #context: TaskContext;
  readonly #batches: ExpiringMap<Batches>;

  constructor(inspector: Inspector, context: TaskContext) {
    this.#inspector = inspector;
    this.#context = context;
    this.#batches = new ExpiringMap(BATCHES_KEPT_MS, context.clock);
  }

  /** One reconfigure, or as few as it takes to single out a disk that refuses. */
  async detach(ref: VmRef, disks: readonly Disk[], preconditions: WritePreconditions): Promise<DetachResult> {
    const result: DetachResult = { tasks: [], failed: [], changed: false };
    let now = await this.#confirm(ref, preconditions);
    assertIdle(now.inspection);
    const batches = this.#batches.set(ref.id, this.#batches.get(ref.id) ?? new Batches());
    batches.keepOnly(now.reading.vm.disks?.map(diskIdOf) ?? []);
    const unsent = new Set(disks.map(({ id }) => id));
    const wanted = (id: string): boolean => unsent.has(id) && !result.failed.some(({ diskId }) => diskId === id);
    const left = (): DiskFacts[] => {
      for (const disk of now.inspection.disks ?? []) {
        const refusal = refusalOf(disk, preconditions.proof);
        if (refusal && wanted(disk.id)) result.failed.push({ diskId: disk.id, ...refusal });
      }
      return now.reading.vm.disks?.filter((disk) => wanted(diskIdOf(disk))) ?? [];
    };

    try {
      for (let rest = left(); rest.length > 0; rest = left()) {
        const ids = batches.next(rest.map(diskIdOf));
        const batch = rest.filter((disk) => ids.includes(diskIdOf(disk)));
        const { task, error } = await this.#remove(now, batch, preconditions);
        if (task) result.tasks.push(task);
        if (error) {
          const refusing = WHOLESALE.includes(error.fault) ? rest.map(diskIdOf) : singleOut(ids, error, batches);
          result.failed.push(...refusing.map((diskId) => ({ diskId, ...refused(now.reading.vm, error) })));
        } else for (const id of ids) unsent.delete(id);
        now = await this.#confirm(ref, preconditions);
        if (left().length > 0) now = await this.#awaitIdle(now, ref, preconditions);
      }
    } catch (error) {
      if (result.tasks.length === 0) throw error;
      if (error instanceof StaleError) return { ...result, changed: true };
      // The tasks so far must still be reported. The next inspection shows what is left.
      if (!(error instanceof VSphereError)) throw error;
      const cause = {
        reason: "DetachRefused",
        message: error.message,
        remedy: "Mend the connection to vCenter, which `nodebridge check` tests. The detach is tried again.",
      };
      result.failed.push(...left().map((disk) => ({ diskId: diskIdOf(disk), ...cause })));
    }
    return result;
  }

  async setPower(ref: VmRef, on: boolean, preconditions: WritePreconditions): Promise<WriteResult> {
    const now = await this.#confirm(ref, preconditions);
    const { vm } = now.reading;
    if (vm.power === (on ? "poweredOn" : "poweredOff")) return { tasks: [] };
    assertIdle(now.inspection);
    const { vCenter } = now.inventory;
    const { task, error } = await outcomeOf(async () => {
      const id = await startTask((guard) => vCenter.setPower(vm.id, on, guard), preconditions);
      return followTask(id, now, preconditions, false, this.#context);
    });
    if (error) throw new VSphereError(`vCenter would not power VM ${vm.name} ${on ? "on" : "off"}: ${error.message}`);
    // The task takes no precondition. This read starts the settle time, and the next inspection judges the result.
    await this.#inspector.reread(ref, preconditions.proof).catch(() => {});
    return { tasks: [task] };
  }

  #remove(now: Confirmed, batch: readonly DiskFacts[], preconditions: WritePreconditions): Promise<TaskOutcome> {
    const { vCenter, removals } = now.inventory;
    const { id, name, changeVersion, power } = now.reading.vm;
    if (changeVersion === undefined) throw new VSphereError(`VM ${name} shows no changeVersion to guard a detach with`);
    return outcomeOf(async () => {
      const task = await startTask((guard) => vCenter.removeDisks(id, changeVersion, batch, guard), preconditions);
      removals.add(task);
      try {
        return await followTask(task, now, preconditions, power === "poweredOff", this.#context);
      } finally {
        removals.delete(task);
      }
    });
  }

  /** The VM's power state is the last thing read before a write. */
  async #confirm(ref: VmRef, { proof, confirmed }: WritePreconditions): Promise<Confirmed> {
    const now = await this.#inspector.reread(ref, proof);
    if (!now) throw new StaleError(`VM ${ref.name} is no longer where it was`);
    assertUnchanged(now.inspection, proof);
    confirmed?.(this.#context.clock.now() - now.readAt);
    return now;
  }

  async #awaitIdle(first: Confirmed, ref: VmRef, preconditions: WritePreconditions): Promise<Confirmed> {
    const { clock } = this.#context;
    const until = clock.now() + LONGEST_WAIT_MS;
    let now = first;
    while (now.inspection.busy && clock.now() < until && !preconditions.withdrawn?.aborted) {
      await sleep(clock, TASK_RECHECK_MS, now.inventory.closing);
      now = await this.#confirm(ref, preconditions);
    }
    assertIdle(now.inspection);
    return now;
  }
}

/** A refusal may come from the call or from its task. */
async function outcomeOf(write: () => Promise<TaskOutcome>): Promise<TaskOutcome> {
  const outcome = await write().catch((error: unknown): TaskOutcome => {
    if (!isFault(error, ...RACES, ...WHOLESALE)) throw error;
    return { task: "", error: { fault: error.fault ?? "", message: error.message } };
  });
  if (outcome.error && RACES.includes(outcome.error.fault)) throw new StaleError(outcome.error.message);
  return outcome;
}

/** The disk that a refusal of `ids` is about, or none if that takes more tasks to find. */
function singleOut(ids: readonly string[], { deviceIndex }: TaskError, batches: Batches): string[] {
  const culprit = ids.length === 1 ? ids[0] : ids[deviceIndex ?? -1];
  if (culprit === undefined) batches.halve(ids);
  else batches.blame(culprit);
  return culprit === undefined ? [] : [culprit];
}

function refused(vm: VmFacts, { fault, message }: TaskError): Cause {
  // With no `faultMessage` after it, this is how a disk in a snapshot is refused.
  if (vm.hasSnapshot && /invalid configuration for device \S+$|snapshot/i.test(message)) {
    const cause = inSnapshot(vm);
    return { ...cause, message: `${cause.message} vCenter says: ${message}` };
  }
  const remedy =
    fault === "NoPermission"
      ? `Grant ${REMOVE_DISK} on the VM.`
      : "Resolve what vCenter objects to. The detach is tried again.";
  return { reason: "DetachRefused", message: `vCenter refused the detach (${fault}): ${message}`, remedy };
}
