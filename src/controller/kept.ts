import type { NodeStatus } from "../cluster/nodevm.ts";
import { ENTRIES_KEPT } from "../policy/settings.ts";

type Entry<List extends "recoveries" | "declined"> = NonNullable<NodeStatus[List]>[number];

/** Puts an entry first in a bounded list. If one falls out, the record says up to when it is incomplete. */
export function withEntry<List extends "recoveries" | "declined">(
  status: NodeStatus,
  list: List,
  entry: Entry<List>,
  timeOf: (entry: Entry<List>) => string,
): NodeStatus {
  const all: Entry<List>[] = [entry, ...(status[list] ?? [])];
  const times = [...all.slice(ENTRIES_KEPT).map(timeOf), status.droppedUntil ?? []].flat();
  return { ...status, [list]: all.slice(0, ENTRIES_KEPT), droppedUntil: times.toSorted().at(-1) };
}
