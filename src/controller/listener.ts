/** What the loop tells whoever listens: the audit log, Events, metrics. */
import { leaseName } from "../cluster/election-leases.ts";
import { podName } from "../cluster/objects.ts";
import { type NodeStatus, openRecovery, type RecordedVolume, type Recovery } from "../cluster/nodevm.ts";
import type { Cause } from "../provider/interface.ts";
import { BATCHES, describeAction, describeBatch } from "../policy/steps.ts";
import type { Action, Observation, ObservedVm } from "../policy/types.ts";
import { recordedVolume } from "./recoveries.ts";

/** One step that was taken or tried. */
export interface ActionRecord {
  node: string;
  nodeUid: string | undefined;
  action: Action["do"];
  /** Completes "The next step is to …". */
  description: string;
  /** `pending`: it was sent, and no read has shown its effect yet. `skipped`: only observing. */
  result: "done" | "partial" | "failed" | "pending" | "skipped";
  failures: Cause[];
  /** The recovery as it stands after the step, if one is open. */
  recovery: Recovery | undefined;
  caller: string;
  requestReason: string | undefined;
  provider: string | undefined;
  vm: string | undefined;
  vmState: string;
  host: string | undefined;
  fencedBy: string | undefined;
  evidence: readonly string[];
  volumes: RecordedVolume[];
  /** namespace/name */
  pods: string[];
  /** namespace/name */
  leases?: string[];
  tasks: string[];
  startedAt: string;
  seconds: number;
}

/** A listener must not throw, and must not make the loop wait. */
export interface Listener {
  acted?(record: ActionRecord): void;
  /** A reconcile has ended with a status that differs from the last one. `before` is the stored one at first. */
  changed?(node: { name: string; uid: string | undefined }, now: NodeStatus, before: NodeStatus): void;
}

/** The step as it was decided on, before anything has come of it. */
export function actionRecord(
  observation: Observation,
  action: Action,
  wallMs: number,
  { identity, inspection }: ObservedVm = action.do === "detach" ? action.vm : observation.vm,
): ActionRecord {
  const ofEarlierVm = identity?.id !== observation.vm.identity?.id;
  const recovery = openRecovery(observation.status);
  return {
    node: observation.name,
    nodeUid: observation.node?.uid,
    action: action.do,
    description: describeAction(action),
    result: "skipped",
    failures: [],
    recovery,
    caller: observation.request?.caller ?? "controller",
    requestReason: observation.request?.reason,
    provider: identity?.provider,
    vm: identity?.name,
    vmState: inspection.state,
    host: inspection.host?.name ?? (ofEarlierVm ? undefined : observation.status.host?.name),
    fencedBy: inspection.host?.fencedBy ?? (ofEarlierVm ? undefined : recovery?.fencedBy),
    evidence: inspection.evidence,
    volumes: action.do === "finish" ? freedBy(recovery) : volumesOf(observation, action).map(recordedVolume),
    pods: action.do === "evict" ? action.pods.map(podName) : action.do === "finish" ? (recovery?.pods ?? []) : [],
    leases: action.do === "releaseLeases" ? action.leases.map(leaseName) : undefined,
    tasks: [],
    startedAt: new Date(wallMs).toISOString(),
    seconds: 0,
  };
}

/** A batch's record, naming only the volumes, pods or Leases on which it took effect. */
export function narrowed(
  record: ActionRecord,
  effects: readonly { volume?: RecordedVolume; pod?: string; lease?: string }[],
): ActionRecord {
  if (!BATCHES.includes(record.action)) return record;
  const [volumes, pods] = [effects.flatMap(({ volume }) => volume ?? []), effects.flatMap(({ pod }) => pod ?? [])];
  const [verb = ""] = record.description.split(" ");
  const description = describeBatch(record.action, verb, effects.length, record.vm);
  const leases = record.leases && effects.flatMap(({ lease }) => lease ?? []);
  return { ...record, volumes, pods, leases, description: effects.length > 0 ? description : record.description };
}

const freedBy = (recovery?: Recovery): RecordedVolume[] => recovery?.volumes.filter(({ stays }) => !stays) ?? [];

function volumesOf({ volumes }: Observation, action: Action): Observation["volumes"] {
  if (action.do === "detach") return action.volumes;
  if (action.do === "record") return volumes;
  if (action.do !== "release") return [];
  return volumes.filter((observed) => action.releases.some((each) => each.attachment === observed.attachment));
}
