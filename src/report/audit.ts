/** The audit log. `docs/api.md` lists its fields; each is always present, and none is ever renamed. */
import type { NodeStatus, Recovery, Request } from "../cluster/nodevm.ts";
import type { ActionRecord, Listener } from "../controller/listener.ts";
import type { Log } from "../support/log.ts";
import { eventsOfChange } from "./event-messages.ts";

export type Mode = "recover" | "observe" | "dryRun";

export interface AuditRecord {
  version: 1;
  mode: Mode;
  node: string;
  action: ActionRecord["action"];
  description: string;
  result: ActionRecord["result"];
  failures: ActionRecord["failures"];
  recoveryId: string | null;
  caller: string;
  requestReason: string | null;
  provider: string | null;
  vm: string | null;
  vmState: string;
  host: string | null;
  fencedBy: string | null;
  evidence: readonly string[];
  pods: string[];
  leases: string[];
  claims: string[];
  volumes: { driver: string; handle: string | null; persistentVolume: string | null; attachment: string | null }[];
  tasks: string[];
  startedAt: string;
  seconds: number;
  steps: Partial<Recovery["steps"]>;
}

export function auditRecord(record: ActionRecord, mode: Mode): AuditRecord {
  return {
    version: 1,
    mode,
    node: record.node,
    action: record.action,
    description: record.description,
    result: record.result,
    failures: record.failures,
    recoveryId: record.recovery?.id ?? null,
    caller: record.caller,
    requestReason: record.requestReason ?? null,
    provider: record.provider ?? null,
    vm: record.vm ?? null,
    vmState: record.vmState,
    host: record.host ?? null,
    fencedBy: record.fencedBy ?? null,
    evidence: record.evidence,
    pods: record.pods,
    leases: record.leases ?? [],
    claims: [...new Set(record.volumes.flatMap(({ claim }) => claim ?? []))],
    volumes: record.volumes.map(({ driver, handle = null, persistentVolume = null, attachment = null }) => ({
      driver,
      handle,
      persistentVolume,
      attachment,
    })),
    tasks: record.tasks,
    startedAt: record.startedAt,
    seconds: Math.round(record.seconds * 1000) / 1000,
    steps: record.recovery?.steps ?? {},
  };
}

/** `audit` must let `info` through whatever the log level. */
export function auditListener(audit: Log, log: Log, mode: Mode): Listener {
  return {
    acted: (record) => audit.info({ audit: auditRecord(record, mode) }, "audit"),
    changed({ name }, now: NodeStatus, before: NodeStatus) {
      for (const { level, reason, message, claim } of eventsOfChange(now, before)) {
        log[level]({ node: name, reason, claim }, message);
      }
    },
  };
}

/** Who asked for what, whether or not any action follows. */
export function auditRequest(audit: Log, node: string, request: Request, outcome: string): void {
  audit.info({ node, request, outcome }, "recovery requested");
}

export function joinListeners(...listeners: Listener[]): Listener {
  return {
    acted: (record) => listeners.forEach((listener) => listener.acted?.(record)),
    changed: (node, now, before) => listeners.forEach((listener) => listener.changed?.(node, now, before)),
  };
}
