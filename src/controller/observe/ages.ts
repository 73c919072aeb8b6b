/** How long the conditions that the policy times have held. */
import { openRecovery } from "../../cluster/nodevm.ts";
import { hasDetachTaint, ownTaint, returningTaint } from "../../cluster/taints.ts";
import { shownCauses } from "../../policy/overdue.ts";
import { isEvictable } from "../../policy/predicates.ts";
import { pluginsRun } from "../../policy/returning-node.ts";
import { type Observation, subject } from "../../policy/types.ts";

/** Times one observation's conditions. One that it is not asked about has ended. */
export class Stopwatch {
  readonly #before: ReadonlyMap<string, number>;
  readonly #now: number;
  readonly since = new Map<string, number>();

  constructor(before: ReadonlyMap<string, number>, now: number) {
    this.#before = before;
    this.#now = now;
  }

  age(condition: string, holds = true): number {
    if (!holds) return 0;
    const start = this.#before.get(condition) ?? this.#now;
    this.since.set(condition, start);
    return this.#now - start;
  }

  /** The conditions that held last time and begin with `prefix`, without it. */
  timed(prefix: string): string[] {
    return [...this.#before.keys()].flatMap((each) => (each.startsWith(prefix) ? each.slice(prefix.length) : []));
  }
}

type Timed = Pick<Observation, "read" | "wallMs" | "node" | "kubelet" | "vm" | "pods" | "status" | "attempts">;

export function agesOf(seen: Timed, stopwatch: Stopwatch): Observation["ages"] {
  const { read, wallMs, node, kubelet, vm, pods, status, attempts } = seen;
  const state = `${vm.identity?.id}/${vm.inspection.incarnation}/${vm.inspection.state}`;
  const [recovery, returning, hasPods] = [openRecovery(status), returningTaint(node), read !== "cached"];
  const toEvict = pods.some((pod) => isEvictable(pod, node) && !attempts.get(subject.pod(pod))?.failure);
  // The taint's own time bounds the wait across changes of leader.
  const taintedForMs = wallMs - Date.parse(returning?.timeAdded ?? "") || 0;
  return {
    state: stopwatch.age(state),
    unknown: stopwatch.age("unknown", vm.inspection.state === "unknown" && kubelet.state === "silent"),
    recovery: stopwatch.age(`${recovery?.id}/${state}`, recovery !== undefined),
    emptied: stopwatch.age("emptied", recovery !== undefined && hasPods && !toEvict),
    detachTaint: stopwatch.age("detachTaint", hasDetachTaint(node)),
    returned: stopwatch.age("returned", kubelet.state === "beating" && ownTaint(node) !== undefined),
    returning: Math.max(stopwatch.age(`returning/${returning?.timeAdded}`, returning !== undefined), taintedForMs),
    csiPlugins: stopwatch.age(`csiPlugins/${returning?.timeAdded}`, !!returning && hasPods && pluginsRun(pods, node)),
    shown: new Map(shownCauses(status, stopwatch.timed("shown/")).map((key) => [key, stopwatch.age(`shown/${key}`)])),
  };
}
