/** R10: a fence or `confirmFenced` holds only until the host is heard from. Pure. */
import type { Cause } from "../../src/provider/interface.ts";
import { confirmFenced } from "../../src/provider/remedies.ts";
import { shellWord } from "../../src/support/shell.ts";
import type { Process } from "./boots.ts";
import type { Confirmation, Mark } from "./memory.ts";
import { FENCED_ANNOTATION, type FenceKind, type Host, OUT_OF_SERVICE_TAINT } from "./model.ts";
import type { Judged } from "./types.ts";

/**
 * A dead host's Node stays Ready for up to 55 s, and longer if the controller manager's leader died with it. One that
 * stays Ready for this long has renewed its Lease, which we may not read.
 */
export const READY_AFTER_DEATH_MS = 90_000;

/** `watch-hosts` and `fence` mark a host not Ready in the call after the one that declares it fenced. */
export const MARKED_NOT_READY_MS = 15_000;

/** The newest that we know of a host. Undefined if it has no Node, or we may not read it. */
export type HostOf = (name: string) => Host | undefined;

export function markOf(host: Host | undefined): Mark {
  return { bootId: host?.bootId, heartbeat: host?.heartbeat };
}

/** Only a fence or `confirmFenced` proves its end, and its host has not booted since. */
export function restsOnFence({ ended, mark, vouched }: Process): boolean {
  return vouched === true || (ended === "fenced" && mark !== undefined);
}

/** A pod that is still in the API can show its own end, so only one that has gone needs the confirmation kept. */
export function vouch(judged: readonly Judged[], hostOf: HostOf): void {
  for (const { process, pod, standing } of judged) {
    if (standing.ended || pod || process.vouched) continue;
    process.vouched = true;
    process.mark = markOf(hostOf(process.host));
  }
}

/** A fenced host's pod may outlast the declaration, so that proof is kept only once the pod has gone. */
export function keepProof(judged: readonly Judged[], hostOf: HostOf): void {
  for (const { process, pod, standing } of judged) {
    if (process.ended || process.missedAt === undefined || pod?.compute === "notTerminated") continue;
    process.ended = standing.ended;
    if (standing.ended === "fenced" && !process.vouched) process.mark = markOf(hostOf(process.host));
  }
}

/** A host that is heard from in the same boot may still run the qemu, and can prove its end itself. */
export function reviewEnd(process: Process, host: Host | undefined): void {
  if (!host || !restsOnFence(process)) return;
  const { mark, vouched } = process;
  if (!host.ready && (!mark || mark.heartbeat === host.heartbeat)) return;
  const rebooted = mark?.bootId !== undefined && host.bootId !== undefined && mark.bootId !== host.bootId;
  if (process.ended === "fenced" && !rebooted) process.ended = undefined;
  if (vouched) process.vouched = false;
  process.mark = undefined;
}

/** Follows a `confirmFenced` request, from how the hosts in doubt stood when we first met it. */
export function followRequest(
  request: string,
  before: Confirmation | undefined,
  inDoubt: readonly string[],
  hostOf: HostOf,
): Confirmation {
  const known = before?.request === request ? before : undefined;
  const added = [...new Set(inDoubt)]
    .filter((name) => !known?.hosts.some((each) => each.name === name))
    .map((name) => ({ name, heartbeat: hostOf(name)?.heartbeat, ready: hostOf(name)?.ready || undefined }));
  const heard = known?.hosts.find(({ name, heartbeat, ready }) => {
    const host = hostOf(name);
    return host !== undefined && (host.heartbeat !== heartbeat || (host.ready && !ready));
  });
  return { request, hosts: [...(known?.hosts ?? []), ...added], heard: known?.heard ?? heard?.name };
}

export function requestLapsed(host: string): Cause {
  return {
    reason: "FenceLapsed",
    message: `Host ${host} was heard from after the VM was confirmed fenced, so that confirmation no longer counts.`,
    remedy: `Make sure that the host is powered off, then run ${confirmFenced("VM")} again.`,
  };
}

/** Writing the same value again changes nothing, and only a field manager of its own dates an annotation exactly. */
export function fenceAnewCommand({ name, bootId = "BOOT-ID" }: Host): string {
  const write = `kubectl annotate --field-manager=nodebridge-fence node ${name} ${FENCED_ANNOTATION}=${shellWord(bootId, "BOOT-ID")}`;
  return `${withdrawCommand(name, "annotation")} && ${write}`;
}

/** What is wrong with the fences on a host, as `HostHistory.vet` gives it. `justFenced` excuses its being Ready. */
export function fenceMistakes(host: Host, trustTaint: boolean, justFenced = false): Cause[] {
  const { name, declaredFenced, outOfService, lapsed = [] } = host;
  const ready = host.ready && !justFenced;
  const standing: FenceKind[] = [];
  if (ready && declaredFenced) standing.push("annotation");
  if (ready && outOfService && trustTaint) standing.push("taint");
  const carries = (kind: FenceKind): string =>
    `Host ${name} carries the ${kind} ${kind === "annotation" ? FENCED_ANNOTATION : OUT_OF_SERVICE_TAINT}`;
  const withdraw = (kind: FenceKind): string => `in the infra cluster: \`${withdrawCommand(name, kind)}\`.`;
  return [
    ...lapsed.map((kind) => ({
      reason: "FenceLapsed",
      message: `${carries(kind)}, but has been heard from since. That fence no longer counts.`,
      remedy: `Take it off, ${withdraw(kind)}`,
    })),
    ...standing.map((kind) => ({
      reason: "FencedHostIsReady",
      message: `${carries(kind)}, but is Ready. If it turns NotReady before it is heard from, its VMs count as stopped.`,
      remedy: `Unless the host is powered off, take it off now, ${withdraw(kind)}`,
    })),
  ];
}

function withdrawCommand(host: string, kind: FenceKind): string {
  return kind === "annotation"
    ? `kubectl annotate node ${host} ${FENCED_ANNOTATION}-`
    : `kubectl taint node ${host} ${OUT_OF_SERVICE_TAINT}-`;
}
