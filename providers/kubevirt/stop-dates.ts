/**
 * How long the infra cluster's own records show a VM to have been stopped, with every host Ready. Pure.
 *
 * A condition's times are by its writer's clock, which may be wrong. Only `managedFields` and the `Date` header are the
 * API server's. A missing date is NaN, which spoils every sum, so that no time counts.
 */
import type { HostDates, StopDates } from "./model.ts";
import { startsUnasked } from "./next-start.ts";
import { HEARTBEAT_ANNOTATION, isFromHost, type ManagedFields, type RawNode } from "./slim-host.ts";
import { type RawVm, slimVm } from "./slim.ts";

/** Dates are in whole seconds, and a write takes a moment. */
const SLACK_MS = 5000;

const dateOf = (text = ""): number => Date.parse(text);
const latest = (entries: readonly ManagedFields[]): number =>
  entries.length > 0 ? Math.max(...entries.map(({ time }) => dateOf(time))) : Number.NaN;

/** Since when this very VM has said that it has no instance, with no write that could have started one. */
export function stoppedAt(raw: RawVm | undefined, uid: string): number {
  const ready = raw?.status?.conditions?.find(({ type }) => type === "Ready");
  if (raw?.metadata.uid !== uid || ready?.reason !== "VMINotExists") return Number.NaN;
  // Such a VM gets an instance with no write to it, and KubeVirt may have failed to say so.
  const vm = slimVm(raw, () => true);
  if (startsUnasked(vm) || vm.requests.length > 0) return Number.NaN;
  const entries = raw.metadata.managedFields ?? [];
  const reported = latest(entries.filter(({ fieldsV1 }) => fieldsV1?.["f:status"]?.["f:conditions"]));
  return Math.max(reported, latest(entries));
}

/** Undefined for a Node that has never run VMs. */
export function hostDates({ metadata, status }: RawNode): HostDates | undefined {
  if (metadata.annotations?.[HEARTBEAT_ANNOTATION] === undefined) return undefined;
  const entries = metadata.managedFields ?? [];
  const ready = status?.conditions?.find(({ type }) => type === "Ready");
  const ownsReady = ({ fieldsV1 }: ManagedFields): boolean =>
    'k:{"type":"Ready"}' in (fieldsV1?.["f:status"]?.["f:conditions"] ?? {});
  const writtenAt = ready?.status === "True" ? latest(entries.filter(ownsReady)) : Number.NaN;
  // The kubelet's last write is dated by both clocks, and so tests its own.
  const clockIsRight = Math.abs(dateOf(ready?.lastHeartbeatTime) - writtenAt) <= SLACK_MS;
  const readySince = clockIsRight ? Math.min(dateOf(ready?.lastTransitionTime), writtenAt) : writtenAt;
  return { readySince, heardAt: latest(entries.filter(isFromHost)) };
}

/** `wallMs` is our own clock, in case the `Date` is a proxy's. */
export function stoppedForMs({ now, stoppedAt: since, hosts }: StopDates, wallMs: number): number {
  // With no controller manager at work, a silent host would stay Ready.
  if (hosts.length === 0 || !hosts.every(({ heardAt }) => heardAt > since)) return 0;
  const from = hosts.reduce((last, { readySince }) => Math.max(last, readySince), since);
  return Math.max(0, Math.min(now, wallMs) - from - SLACK_MS) || 0;
}
