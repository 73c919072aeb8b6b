/** The audit records, log lines and Events of `watch-hosts`. */
import type { Mode } from "../report/audit.ts";
import type { EventMessage } from "../report/event-messages.ts";
import type { EventRecorder } from "../report/events.ts";
import type { Log } from "../support/log.ts";
import type { HostsListener, HostStatus, HostStepRecord } from "./context.ts";
import { HOST_STEPS } from "./policy/reasons.ts";

function eventOfStep(record: HostStepRecord): EventMessage | undefined {
  const { host, action, result, by, vm, alarming, evidence = [], pods = [] } = record;
  // A failure is told once, as the host's status.
  if (result !== "done") return undefined;
  const event = (reason: string, message: string): EventMessage => ({
    level: alarming ? "warn" : "info",
    reason,
    message,
  });
  if (action === "fence") return event("HostFenced", `Host ${host.name} is off, says ${by}. ${evidence.join(" ")}`);
  if (action === "forceOff")
    return event("HostForcedOff", `Host ${host.name} was told to power off. It stays off until a person starts it.`);
  if (action === "lift") return event("FenceLifted", `${evidence.join(" ")} Its fence is lifted.`);
  if (action !== "deletePods") return undefined;
  const late = alarming ? " No tenant took its hot-plugged disks out in time, so it starts again with them." : "";
  return event("VmPodsDeleted", `Deleted pods of VM ${vm}: ${pods.join(", ")}.${late}`);
}

function eventOfChange({ cause }: HostStatus): EventMessage | undefined {
  return cause.benign
    ? undefined
    : { level: "warn", reason: cause.reason, message: `${cause.message} ${cause.remedy}` };
}

/** `docs/hosts.md` lists the fields. Each is always present. */
function auditRecord(record: HostStepRecord, mode: Mode): object {
  const { host, action, result, error = null, by = null, vm = null, evidence = [], pods = [], volumes = [] } = record;
  const about = { version: 1, mode, host: host.name, bootID: host.bootId ?? null };
  const seconds = Math.round(record.seconds * 1000) / 1000;
  return { ...about, action, description: HOST_STEPS[action], result, error, by, evidence, vm, pods, volumes, seconds };
}

export function hostsReporter(audit: Log, log: Log, mode: Mode, events: EventRecorder | undefined): HostsListener {
  return {
    acted(record) {
      audit.info({ audit: auditRecord(record, mode) }, "audit");
      const event = eventOfStep(record);
      if (event) events?.add(record.host, event, record.host.version);
    },
    changed(host, now, before) {
      const event = eventOfChange(now);
      if (event) events?.add(host, event, host.bootId);
      const { state, cause } = now;
      const ordinary = state === "Excluded" || (state === "Healthy" && (before?.state ?? state) === state);
      if (event || !ordinary)
        log[event?.level ?? "info"]({ host: host.name, state, reason: cause.reason }, event?.message ?? cause.message);
    },
  };
}
