/** What one leader keeps in memory about one node. Losing it costs time, never safety. */
import type { ClusterCache } from "../cluster/cache.ts";
import { type NodeStatus, type Outstanding, sameValue } from "../cluster/nodevm.ts";
import type { Attempts } from "../policy/backoff.ts";
import type { Observation } from "../policy/types.ts";
import type { SeenDown } from "../policy/verdict.ts";
import type { Cause } from "../provider/interface.ts";
import type { ActionRecord } from "./listener.ts";
import type { LeaseSearch } from "./observe/dead-leaders.ts";
import type { VolumeHealth } from "./observe/volume-health.ts";

/** A value: functions return a new one, and only the node's `Reconciler` replaces its own. */
export type NodeState = Readonly<{
  /** The working copy of the record's status, and the stored status that it grew from. */
  status: NodeStatus;
  base?: NodeStatus;
  /** What we wrote that became `base`. An older CRD drops the fields that it lacks, so to write them again is futile. */
  written?: NodeStatus;
  /** The status that the listener last heard of. */
  announced?: NodeStatus;
  /** Handles of the VM's disks that no PV names yet. */
  unnamedHandles?: string[];
  /** When each timed condition began. */
  since: ReadonlyMap<string, number>;
  seenDown?: SeenDown;
  /** The request for which a step has been taken. */
  actedFor?: string;
  volumeHealth?: VolumeHealth;
  leaseSearch?: LeaseSearch;
  call?: Call;
  /** Names our last write to a provider, which a stored record may still list. */
  lastWriteAt?: string;
  /** Until when each write to the cluster that got no answer may land, by its effect's key. Undefined until a first look. */
  landsUntil?: ReadonlyMap<string, number>;
  expected: readonly Expectation[];
  attempts: Attempts;
}>;

/** The state's part after a write of the record. */
export type Stored = Required<Pick<NodeState, "status" | "base" | "written">>;

export const INITIAL_STATE: NodeState = { status: {}, since: new Map(), expected: [], attempts: new Map() };

/** A write to a provider that may still land. Times are by the monotonic clock. */
export interface Call {
  write: Outstanding;
  record: ActionRecord;
  startedAt: number;
  requestId?: string;
  /** Undefined for the last leader's write. `review` cancels its task if the preconditions fail, or `vmStarted`. */
  running?: { review(vmStarted: boolean): void; done: Promise<void>; result?: CallResult };
  /** Set once a reconcile has taken note of it. */
  result?: CallResult;
}

export interface CallResult {
  at: number;
  /** `stale`: nothing was sent, or its precondition failed. */
  kind: "accepted" | "refused" | "stale" | "unanswered";
  stale?: string;
  tasks?: string[];
  /** By the key of the effect. */
  failures: ReadonlyMap<string, Cause>;
}

/** One write of a step, or one disk of its batch. */
export interface Effect {
  /** As for an `Attempt`. */
  key: string;
  volume?: ActionRecord["volumes"][number];
  pod?: string;
  /** namespace/name */
  lease?: string;
  shows(observation: Observation): boolean;
}

/** A step that has yet to be reported as done. */
export interface Expectation {
  record: ActionRecord;
  startedAt: number;
  effects: readonly Effect[];
  /** The failures that have yet to be reported. Undefined once the first report is out. */
  failures: Cause[] | undefined;
  /** Without an effect, it is known to have failed. */
  refused: boolean;
  /** Some of the step's writes failed for certain, and have no effect to look for. */
  incomplete: boolean;
}

/** Someone else's write to the record, such as the last leader's, replaces our working copy. */
export function withStoredStatus(state: NodeState, cache: ClusterCache, name: string): NodeState {
  const base = cache.records.get(name)?.status;
  const { status, written } = sameValue(base, state.base) ? state : { status: base ?? {}, written: base };
  const vm = cache.nodelessVms.get(name);
  return { ...state, base, written, status: vm && vm.id !== status.vm?.id ? { ...status, vm } : status };
}
