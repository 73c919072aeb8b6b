/** From an infra Node to a host, with the dates that tell a fence that stands from one that the host has outlived. */
import * as z from "zod";
import type { ObjectMeta } from "../../src/kube/client.ts";
import { parseMemory } from "../../src/provider/memory.ts";
import { clip } from "../../src/support/text.ts";
import { READY_AFTER_DEATH_MS } from "./fences.ts";
import {
  FENCE_RECORD_ANNOTATION,
  FENCED_ANNOTATION,
  type FenceDate,
  type Host,
  OUT_OF_SERVICE_TAINT,
} from "./model.ts";

/** `time` is the API server's, from the last change to any field of the entry. */
export interface ManagedFields {
  manager?: string;
  time?: string;
  fieldsV1?: {
    "f:metadata"?: { "f:annotations"?: object };
    "f:spec"?: object;
    "f:status"?: { "f:conditions"?: object };
  };
}

export interface RawNode {
  metadata: ObjectMeta & { managedFields?: ManagedFields[] };
  spec?: { taints?: { key: string; timeAdded?: string }[] };
  status?: {
    conditions?: { type: string; status: string; lastTransitionTime?: string; lastHeartbeatTime?: string }[];
    nodeInfo?: { bootID?: string };
  };
}

export const HEARTBEAT_ANNOTATION = "kubevirt.io/heartbeat";
const LONGEST_RECORD_CHARS = 16_384;
const fenceRecord = z.object({ bootID: z.string().trim().toLowerCase(), by: z.string().trim().min(1) });

export function slimHost(raw: RawNode): Host {
  const { metadata, spec, status } = raw;
  const bootId = status?.nodeInfo?.bootID || undefined;
  const declared = metadata.annotations?.[FENCED_ANNOTATION]?.trim().toLowerCase();
  const ready = status?.conditions?.find(({ type }) => type === "Ready");
  const taints = spec?.taints?.filter(({ key }) => key === OUT_OF_SERVICE_TAINT) ?? [];
  const host: Host = {
    name: metadata.name,
    uid: metadata.uid,
    version: metadata.resourceVersion,
    ready: ready?.status === "True",
    readyChanged: ready?.lastTransitionTime,
    heartbeat: metadata.annotations?.[HEARTBEAT_ANNOTATION],
    bootId,
    declaredFenced: bootId !== undefined && declared === bootId.toLowerCase(),
    outOfService: taints.length > 0,
  };
  if (!host.declaredFenced && !host.outOfService) return host;

  // No time here is the host's own, as its clock may be wrong. Only the controller manager writes Unknown.
  const entries = metadata.managedFields ?? [];
  const heardAt = Math.max(
    ...entries.filter(isFromHost).map(timeOf),
    ready?.status === "Unknown" ? timeOf({ time: ready.lastTransitionTime }) - READY_AFTER_DEATH_MS : -Infinity,
  );
  const dated = (at: number, exact: boolean): FenceDate | undefined =>
    Number.isFinite(at) ? { at, exact, heardLater: heardAt > at } : undefined;
  // A server-side apply of the same value adds an owner, and writes nothing anew.
  const [writer] = entries.filter((each) => owns(each, FENCED_ANNOTATION)).sort((a, b) => timeOf(a) - timeOf(b));
  const dates = {
    annotation: writer && dated(timeOf(writer), leaves(writer.fieldsV1) === 1),
    taint: dated(Math.max(...taints.map(({ timeAdded: time }) => timeOf({ time }))), true),
  };
  const record = parseMemory(fenceRecord, metadata.annotations?.[FENCE_RECORD_ANNOTATION], LONGEST_RECORD_CHARS);
  const declaredBy = record && host.declaredFenced && record.bootID === declared ? clip(record.by, 200) : undefined;
  return { ...host, declaredBy, dates };
}

/** virt-handler is known by its heartbeat. It never writes a spec, so a manager that does is someone else. */
export function isFromHost(entry: ManagedFields): boolean {
  return entry.manager === "kubelet" || (owns(entry, HEARTBEAT_ANNOTATION) && !entry.fieldsV1?.["f:spec"]);
}

function owns({ fieldsV1 }: ManagedFields, annotation: string): boolean {
  return `f:${annotation}` in (fieldsV1?.["f:metadata"]?.["f:annotations"] ?? {});
}

function timeOf({ time = "" }: ManagedFields): number {
  return Date.parse(time) || -Infinity;
}

/** How many fields an entry owns. The key "." stands for the map itself. */
function leaves(fields: unknown): number {
  const children = Object.entries(fields ?? {}).filter(([key]) => key !== ".");
  return children.length === 0 ? 1 : children.reduce((sum, [, child]) => sum + leaves(child), 0);
}
