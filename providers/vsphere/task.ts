/** Sends one write and follows its task to the end, however long that takes (R9). */
import type { ProviderContext, WritePreconditions } from "../../src/provider/interface.ts";
import { assertMayWrite, WITHDRAWN } from "../../src/provider/write-checks.ts";
import { sleep } from "../../src/support/clock.ts";
import { messageOf, StaleError, UnansweredError } from "../../src/support/errors.ts";
import type { TaskError, TaskFacts, VmReading } from "./model.ts";
import { isFault, type VCenter, VSphereError } from "./port.ts";
import type { Found } from "./search.ts";
import { mayStartVm } from "./task-kinds.ts";

/** vCenter lost the host's answer, so the host may still do the work. */
const HOST_UNHEARD = ["HostCommunication", "HostNotReachable", "Timedout"];
/** As the answer to the call, these do not say whether a task was made. */
const UNSURE = [...HOST_UNHEARD, "SystemError", "ServerFault"];

export type TaskContext = Pick<ProviderContext, "clock" | "log">;

export interface TaskOutcome {
  task: string;
  error: TaskError | undefined;
}

/** Gives the task's id. What it throws is a definite no, unless it is an `UnansweredError`. */
export async function startTask(
  send: (guard: () => void) => Promise<string>,
  preconditions: WritePreconditions,
): Promise<string> {
  let left = false;
  try {
    return await send(() => {
      assertMayWrite(preconditions);
      left = true;
    });
  } catch (error) {
    if (!left || !(error instanceof VSphereError) || error.refused) throw error;
    throw error.fault === undefined || UNSURE.includes(error.fault) ? new UnansweredError(error.message) : error;
  }
}

/** `whileOff`: the task is only right while the VM stays off. Throws `StaleError` if we had it cancelled. */
export async function followTask(
  task: string,
  { inventory, reading }: Found,
  preconditions: WritePreconditions,
  whileOff: boolean,
  context: TaskContext,
): Promise<TaskOutcome> {
  const { vCenter, closing } = inventory;
  const { clock } = context;
  const cancel = new Cancellation(() => vCenter.cancelTask(task, () => preconditions.cancelGuard?.()), task, context);
  const withdraw = (): void => cancel.want(WITHDRAWN);
  const lookForStart = async (): Promise<void> => {
    const now = await vCenter.readVm(reading.vm.id).catch(() => undefined);
    if (now && isStarting(now)) cancel.want(`VM ${now.vm.name} is starting`);
  };

  if (preconditions.withdrawn?.aborted) withdraw();
  preconditions.withdrawn?.addEventListener("abort", withdraw);
  try {
    for (const startedAt = clock.now(); !closing.aborted;) {
      const [facts] = await Promise.all([
        poll(vCenter, task),
        whileOff && cancel.undecided ? lookForStart() : undefined,
      ]);
      if (facts?.state === "success" || facts?.state === "error") {
        const { error } = facts;
        if (error && HOST_UNHEARD.includes(error.fault)) throw unseen(task, error.message);
        if (error?.fault === "RequestCanceled" && cancel.why !== undefined)
          throw new StaleError(`Task ${task} was cancelled, as ${cancel.why}`);
        return { task, error };
      }
      cancel.polled(facts?.cancelable);
      await sleep(clock, pauseAfter(clock.now() - startedAt), closing);
    }
    throw unseen(task, "nodebridge is stopping");
  } finally {
    preconditions.withdrawn?.removeEventListener("abort", withdraw);
  }
}

/** Undefined for a poll that failed, which says nothing of the task. */
async function poll(vCenter: VCenter, task: string): Promise<TaskFacts | undefined> {
  try {
    const facts = await vCenter.readTask(task);
    if (facts) return facts;
  } catch (error) {
    if (!isFault(error, "NoPermission")) return undefined;
  }
  throw unseen(task, `${vCenter.endpoint} no longer shows it`);
}

const unseen = (task: string, why: string) => new UnansweredError(`The end of task ${task} was not seen: ${why}`);

/** Doubles up to half a second, and slows to two seconds for a task of a minute or more. */
function pauseAfter(elapsedMs: number): number {
  return Math.min(Math.max(20, elapsedMs), Math.max(500, elapsedMs / 30), 2000);
}

function isStarting({ vm, tasks }: VmReading): boolean {
  return vm.power !== "poweredOff" || vm.failingOver === true || tasks.some(mayStartVm);
}

/** Asks as soon as it is wanted, and again after a poll if that failed and the task can still be cancelled. */
class Cancellation {
  why: string | undefined;
  readonly #send: () => Promise<void>;
  readonly #task: string;
  readonly #context: TaskContext;
  #possible = true;
  #asked = false;
  #warned = false;

  constructor(send: () => Promise<void>, task: string, context: TaskContext) {
    this.#send = send;
    this.#task = task;
    this.#context = context;
  }

  get undecided(): boolean {
    return this.#possible && this.why === undefined;
  }

  want(why: string): void {
    this.why ??= why;
    this.#ask();
  }

  polled(cancelable: boolean | undefined): void {
    this.#possible = cancelable ?? this.#possible;
    this.#ask();
  }

  #ask(): void {
    if (this.why === undefined || this.#asked) return;
    if (!this.#possible) return this.#warn("vCenter does not allow it for this task");
    this.#asked = true;
    this.#send().catch((error: unknown) => {
      this.#asked = !(error instanceof VSphereError) || isFault(error, "NoPermission");
      this.#warn(messageOf(error));
    });
  }

  #warn(error: string): void {
    if (!this.#warned) this.#context.log.warn({ task: this.#task, why: this.why, error }, "Cannot cancel a task");
    this.#warned = true;
  }
}
