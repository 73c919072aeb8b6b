/** The NodeVM: all that we store about a node. `deploy/crds/` is generated from these shapes. */
import * as z from "zod";
import type { KubeObject } from "../kube/client.ts";
import type { Versioned } from "../kube/store.ts";
import { versioned } from "./objects.ts";

export const NODE_VMS = { apiVersion: "nodebridge.io/v1alpha1", plural: "nodevms" };
export const APPLY_THE_CRD = "Apply it, from the folder of this release: `kubectl apply -f deploy/crds/`.";

const text = z.string();
const flag = z.boolean().optional();
const cause = { reason: text.describe("A stable code."), message: text, remedy: text };
const benign = flag.describe("No person is needed.");

const identity = z.object({
  provider: text,
  id: text,
  name: text,
  providerId: text.optional(),
  systemUuid: text.optional(),
  csiNodeIds: z.array(text),
  missing: flag.describe("The VM was never seen; the id stands for the node's identifiers."),
  forgotten: flag.describe("No Node leads to this VM, but it holds a volume of the cluster."),
  named: flag.describe("An operator has said that this is the node's VM."),
  confirmed: flag.describe("The VM was seen running while the kubelet sent heartbeats."),
  contradicted: flag.describe("The kubelet sent a heartbeat while this VM was down, so the match is wrong."),
  memory: text.optional().describe("The provider's own notes."),
});

const host = z.object({
  name: text,
  lost: flag.describe("The infrastructure has lost touch with it."),
  fencedBy: text.optional().describe("Who or what says that it is off."),
});

const recordedVolume = z.object({
  driver: text,
  handle: text.optional(),
  serial: text.optional(),
  persistentVolume: text.optional(),
  claim: text.optional().describe("namespace/name"),
  attachment: text.optional(),
  attachmentUid: text.optional(),
});

const recordedLease = z.object({
  namespace: text,
  name: text,
  uid: text,
  holder: text,
  pod: text.describe("The pod that the holder stands for, as namespace/name."),
  renewTime: text.describe("As first seen after the proof. With any other, the holder is alive."),
  seconds: z.number(),
  releasedAt: text.optional(),
});

const stepTimes = z.object({
  recorded: text,
  tainted: text.optional(),
  detached: text.optional(),
  released: text.optional(),
  evicted: text.optional(),
  leasesReleased: text.optional(),
  noExecute: text.optional(),
  finished: text.optional(),
  lifted: text.optional(),
  ended: text.optional().describe("When the kubelet was heard again, or the mode changed."),
  restarted: text.optional().describe("When we started the VM again."),
  releasedByKubernetes: text.optional().describe("In observe mode: when the last recorded attachment went."),
});

const recovery = z.object({
  id: text,
  outcome: z.enum(["InProgress", "Recovered", "Returned", "Observed"]).optional(),
  caller: text.describe("`controller`, or who asked."),
  request: text.optional(),
  reason: text.optional().describe("The caller's own words."),
  vm: text,
  state: text,
  host: text.optional(),
  fencedBy: text.optional().describe("Who or what said that the host, or the VM on it, was off."),
  lastHeartbeat: text.optional().describe("By the controller's clock or the API server's, never the node's."),
  powerOff: z.object({ at: text, caller: text, reason: text.optional() }).optional().describe("One of ours."),
  nothingToFree: flag.describe("The node was drained, or already freed. History and metrics leave it out."),
  modeChanged: flag.describe("A change of mode ended it, and not the node's return."),
  unwatched: flag.describe("In observe mode: its wait may have ended while no controller was watching."),
  evidence: z.array(text),
  volumes: z.array(recordedVolume.extend({ stays: flag.describe("Its pod tolerates the taint, so it is not freed.") })),
  pods: z.array(text).describe("Evicted pods, as namespace/name."),
  leases: z.array(recordedLease).optional().describe("Leader-election Leases that the node's pods held."),
  steps: stepTimes,
});

const declined = z.object({
  reason: cause.reason,
  message: text,
  step: text.optional().describe("The step that only observe mode held back."),
  host: text.optional(),
  volumes: z.number(),
  since: text,
  until: text.optional(),
  proceeded: flag.describe("A recovery was recorded later in the same silence."),
});

const condition = z.object({
  type: text.describe("Recoverable or VolumesDetached."),
  status: z.enum(["True", "False", "Unknown"]),
  reason: text,
  message: text,
  lastTransitionTime: text,
});

const request = z.object({
  id: text,
  caller: text,
  owner: text.describe("The Lease of the controller that it was filed with."),
  at: text,
  reason: text.optional(),
  powerOff: flag,
  detachOrphans: flag,
  vm: text.optional().describe("The VM that the caller says is this node's."),
  confirmFenced: text.optional().describe("The VM that the caller says is off."),
  incarnation: text.optional().describe("The boot of the VM that powerOff and confirmFenced apply to."),
  heartbeat: text.optional().describe("The kubelet's last heartbeat. powerOff and confirmFenced lapse at the next."),
});

const outstanding = z.object({
  step: z.enum(["detach", "powerOff", "powerOn"]),
  provider: text,
  vmId: text,
  incarnation: text,
  caller: text,
  at: text,
  disks: z.array(recordedVolume.extend({ id: text })).optional(),
});

const verdict = z.object({
  state: z.enum(["running", "stopped", "gone", "unknown"]),
  reason: text,
  evidence: z.array(text),
});

const details = {
  message: text,
  remedy: text,
  incarnation: text,
  settling: flag,
  fenceable: flag,
  unstoppable: z.object({ ...cause, benign }).optional(),
  nextStart: z.enum(["due", "stalled", "owed"]).optional(),
  disks: z
    .array(
      z.object({ handles: z.array(text), removable: z.boolean(), blocked: z.object({ ...cause, benign }).optional() }),
    )
    .optional()
    .describe("Left out while a running VM simply holds what is attached."),
};

const inspection = z.object({
  ...details,
  unidentified: z.array(text).optional(),
  silentAfter: text.optional().describe("The last heartbeat of a kubelet that has missed the next."),
  earlier: z.array(verdict.extend({ id: text, ...details })).optional(),
});

export const specSchema = z.object({ request: request.optional().describe("A pending manual request.") });

export const statusSchema = z.object({
  owner: text.optional().describe("The Lease of the controller that keeps this record."),
  phase: z.enum(["Healthy", "Waiting", "Recovering", "Recovered", "Excluded"]).optional(),
  conditions: z.array(condition).optional(),
  drained: flag.describe("The node is out of use, silent or deleted, and has no volume or pod to free."),
  vm: identity.optional(),
  host: host.optional().describe("The hypervisor that the VM runs on, or last ran on."),
  earlier: z
    .array(identity.extend({ attachments: z.array(text) }))
    .optional()
    .describe("Other VMs that had this node's name, with the UIDs of their unsettled attachments."),
  verdict: verdict.optional(),
  inspection: inspection.optional().describe("The rest of the provider's answer, for commands with no credentials."),
  wait: z
    .object({ ...cause, benign })
    .optional()
    .describe("Why nothing more is being done, and what would end that."),
  findings: z
    .array(
      z.object({
        kind: z.enum(["attachment", "orphan", "pod", "backend", "step", "vm"]),
        subject: text,
        claim: text.optional(),
        pods: z.array(text).optional().describe("The pods that wait for it, as namespace/name."),
        ...cause,
        benign,
        since: text,
      }),
    )
    .optional(),
  fence: z
    .object({
      vmId: text,
      incarnation: text,
      caller: text,
      reason: text.optional(),
      at: text,
      poweredOffAt: text.optional(),
      restartedAt: text.optional(),
    })
    .optional()
    .describe("A power-off of ours, until the kubelet is heard again."),
  outstanding: outstanding.optional().describe("A write to the provider that may still land."),
  recoveries: z.array(recovery).optional().describe("The latest, newest first."),
  declined: z.array(declined).optional().describe("The latest times that nothing was done, newest first."),
  droppedUntil: text.optional().describe("Recoveries or declined cases up to this time are no longer kept."),
  lastRequest: z
    .object({ id: text, caller: text, outcome: z.enum(["Done", "Refused", "Expired"]), at: text, ...cause })
    .optional(),
  absentSince: text.optional().describe("Since when there has been no Node and no attachment."),
});

export type NodeStatus = z.infer<typeof statusSchema>;
export type Phase = NonNullable<NodeStatus["phase"]>;
export type Identity = z.infer<typeof identity>;
export type EarlierIdentity = NonNullable<NodeStatus["earlier"]>[number];
export type StoredFinding = NonNullable<NodeStatus["findings"]>[number];
export type RecordedInspection = z.infer<typeof inspection>;
export type Recovery = z.infer<typeof recovery>;
export type Declined = z.infer<typeof declined>;
export type Condition = z.infer<typeof condition>;
export type RecordedVolume = z.infer<typeof recordedVolume>;
export type RecordedLease = z.infer<typeof recordedLease>;
export type StepName = keyof Recovery["steps"];
export type Outstanding = z.infer<typeof outstanding>;
export type Request = z.infer<typeof request>;

export interface RawRecord extends KubeObject {
  spec?: unknown;
  status?: unknown;
}

export interface NodeRecord extends Versioned {
  request: Request | undefined;
  status: NodeStatus;
}

export function slimRecord({ metadata, spec, status }: RawRecord): NodeRecord {
  const { request } = fitting(specSchema, spec) ?? {};
  return { ...versioned(metadata), request, status: fitting(statusSchema, status) ?? {} };
}

/**
 * The value without what does not fit its shape, which a newer release or an editor wrote. An object that thereby
 * lacks a required field goes too. Unknown fields stay.
 */
function fitting<T>(schema: z.ZodType<T>, raw: unknown): T | undefined {
  for (let value = raw; ;) {
    const { error } = schema.safeParse(value);
    if (!error) return value as T;
    const paths = error.issues.map(({ path }) => path);
    value = without(value, paths);
    if (value === undefined) return undefined;
  }
}

function without(value: unknown, paths: readonly PropertyKey[][]): unknown {
  if (paths.length === 0) return value;
  const fields = value as Record<PropertyKey, unknown>;
  if (paths.some(([key]) => key === undefined || fields[key] === undefined)) return undefined;
  const below = new Map<string, PropertyKey[][]>();
  for (const [key, ...rest] of paths) below.set(String(key), [...(below.get(String(key)) ?? []), rest]);
  const kept = Object.entries(fields)
    .map(([key, field]) => [key, without(field, below.get(key) ?? [])] as const)
    .filter(([, field]) => field !== undefined);
  return Array.isArray(value) ? kept.map(([, field]) => field) : Object.fromEntries(kept);
}

/** Equality of JSON values, in which a key set to undefined is no key. */
export function sameValue(a: unknown, b: unknown): boolean {
  if (a === b) return true;
  if (typeof a !== "object" || typeof b !== "object" || a === null || b === null) return false;
  const [left, right] = [a as Record<string, unknown>, b as Record<string, unknown>];
  // Not `for…in`, whose optimised code V8 throws away each time that it meets an array.
  if (Array.isArray(a) && Array.isArray(b))
    return a.length === b.length && a.every((each, at) => sameValue(each, b[at]));
  let unmatched = 0;
  for (const value of Object.values(right)) if (value !== undefined) unmatched++;
  for (const key of Object.keys(left)) {
    const value = left[key];
    if (value === undefined) continue;
    if (!sameValue(value, right[key])) return false;
    unmatched--;
  }
  return unmatched === 0;
}

/** The recovery that has begun and whose node has not been heard from since. */
export function openRecovery(status: NodeStatus): Recovery | undefined {
  const latest = status.recoveries?.[0];
  return latest?.steps.ended === undefined ? latest : undefined;
}
