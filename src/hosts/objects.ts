/** A host's Node and Lease, cut down to what decisions use, and what we store on the Node. */
import * as z from "zod";
import { FENCE_RECORD_ANNOTATION, FENCED_ANNOTATION } from "../../providers/kubevirt/model.ts";
import { type RawNode as RawHostNode, slimHost } from "../../providers/kubevirt/slim-host.ts";
import { type LeaseInfo, type NodeInfo, type RawLease, type RawNode, slimLease, slimNode } from "../cluster/objects.ts";
import { OUT_OF_SERVICE, type Taint } from "../cluster/taints.ts";
import type { Selector } from "../kube/selector.ts";

export const FORCE_OFF_RECORD = "nodebridge.io/force-off";
/** Followed by a source's key. */
export const MATCHED = "nodebridge.io/matched-";

const outage = z.looseObject({
  bootID: z.string(),
  /** The kubelet's last heartbeat, as `Heartbeats.mark` names it. */
  heartbeat: z.string().default(""),
  /** virt-handler's. */
  handlerHeartbeat: z.string().optional(),
  at: z.string(),
  /** The Lease of the watcher that wrote it. A person's has none. */
  owner: z.string().optional(),
});

const fenceRecord = outage.extend({
  by: z.string(),
  reason: z.string().optional(),
  /** The fenced annotation was someone else's already. */
  foreignAnnotation: z.boolean().optional(),
  /** The `timeAdded` of our taint. */
  taintedAt: z.string().optional(),
});

export type OutageRecord = z.infer<typeof outage>;
export type FenceRecord = z.infer<typeof fenceRecord>;
export type RawHost = RawNode & RawHostNode;

export interface Host extends NodeInfo {
  bootId: string | undefined;
  /** Kubernetes itself has found its kubelet silent. */
  unreachable: boolean;
  /** When its kubelet last posted it, by the API server's clock. */
  statusWrittenAt: number | undefined;
  /** The place of Ready among its conditions. */
  readyIndex: number;
  /** virt-handler's, by the host's clock. Undefined on a node that runs no VMs. */
  handlerHeartbeat: string | undefined;
  /** It carries the fenced annotation for its present boot, written at this time of the API server's if that is known. */
  annotated: { at: number | undefined; heardLater: boolean } | undefined;
  annotation: string | undefined;
  fence: FenceRecord | undefined;
  forceOff: OutageRecord | undefined;
  /** By source. */
  matches: Readonly<Record<string, string>>;
}

export interface HostLease extends LeaseInfo {
  /** The last write, by the API server's clock. */
  writtenAt?: number;
}

export function slimHostNode(raw: RawHost, selector: Selector): Host {
  const { annotations = {} } = raw.metadata;
  const { bootId, heartbeat, declaredFenced, dates } = slimHost(raw);
  const node = slimNode(raw, selector);
  const { at, heardLater = false } = dates?.annotation ?? {};
  return {
    ...node,
    selected: node.selected && heartbeat !== undefined,
    bootId,
    unreachable: raw.status?.conditions?.some(({ type, status }) => type === "Ready" && status === "Unknown") ?? false,
    statusWrittenAt: lastWrite(raw.metadata.managedFields?.filter(({ manager }) => manager === "kubelet")),
    readyIndex: raw.status?.conditions?.findIndex(({ type }) => type === "Ready") ?? -1,
    handlerHeartbeat: heartbeat,
    annotated: declaredFenced ? { at, heardLater } : undefined,
    annotation: annotations[FENCED_ANNOTATION],
    fence: parsed(fenceRecord, annotations[FENCE_RECORD_ANNOTATION]),
    forceOff: parsed(outage, annotations[FORCE_OFF_RECORD]),
    matches: Object.fromEntries(
      Object.entries(annotations).flatMap(([key, value]) =>
        key.startsWith(MATCHED) ? [[key.slice(MATCHED.length), value]] : [],
      ),
    ),
  };
}

export function slimHostLease(raw: RawLease & { metadata: { managedFields?: { time?: string }[] } }): HostLease {
  return { ...slimLease(raw), writtenAt: lastWrite(raw.metadata.managedFields) };
}

function lastWrite(entries: readonly { time?: string }[] = []): number | undefined {
  const times = entries.map(({ time = "" }) => Date.parse(time)).filter(Number.isFinite);
  return times.length > 0 ? Math.max(...times) : undefined;
}

export function ownHostTaint({ taints, fence }: Host): Taint | undefined {
  const at = fence?.taintedAt;
  return taints.find(
    (each) => each.key === OUT_OF_SERVICE && each.effect === "NoSchedule" && at && each.timeAdded === at,
  );
}

function parsed<T>(schema: z.ZodType<T>, text: string | undefined): T | undefined {
  try {
    return text === undefined ? undefined : schema.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}
