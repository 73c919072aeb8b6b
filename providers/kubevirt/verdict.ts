/** The decision table: from what one look at a VM showed, to its state. Pure, and the first match wins. */
import { type Cause, NO_POSITIVE_CONTROL, type VmState } from "../../src/provider.ts";
import type { Trust } from "./config.ts";
import { outsideSelector } from "./identity.ts";
import type { Boot, Process } from "./ledger.ts";
import { isFinal, type Launcher, type Vm, type Vmi } from "./model.ts";
import { DENIED } from "./port.ts";
import {
  CONFIRM_FENCED,
  type Doubt,
  hostUnreachable,
  type HostSight,
  isFenced,
  NOT_YET,
  taintCommand,
  type Standing,
  standingOf,
} from "./proof.ts";

export interface Sight {
  /** `namespace/name`, for messages. */
  label: string;
  /** `-n namespace name`, for commands. */
  target: string;
  /** Only if they are the very VM that was asked about, and not a later one of its name. */
  vm: Vm | undefined;
  vmi: Vmi | undefined;
  /** In place of `vmi`: an instance that is stalled or ending before any host has taken it, and so has no qemu. */
  unstarted: Vmi | undefined;
  /** When we last saw the VM change. */
  changedAt: number | undefined;
  launchers: readonly Launcher[];
  host(name: string): HostSight;
  /** Oldest first. */
  boots: readonly Boot[];
  /** The VMI's boot, or with no VMI the last one that we know this VM to have had, and that may have run. */
  last: Boot | undefined;
  /** The last one, whether it ran or not. */
  newest: Boot | undefined;
  now: number;
}

/** What a look beyond the VM's own objects showed. */
export interface Surroundings {
  /** Why we know that this is the right place to miss the VM in. */
  control?: string;
  /** Given when `surveyNeeded` asks for it. */
  survey?: { evidence: readonly string[]; doubt?: undefined } | { doubt: Doubt };
}

export interface Verdict extends Doubt {
  state: VmState;
  evidence: readonly string[];
  inTransition?: boolean;
  unstoppable?: Cause;
}

export interface Judged {
  boot: Boot;
  process: Process;
  pod: Launcher | undefined;
  standing: Standing;
}

const BOOT_MS = 300_000;
/** For KubeVirt to notice that a launcher has ended. */
const NOTICE_MS = 60_000;

export function judgeProcesses(sight: Sight, trust: Trust): Judged[] {
  const boots = sight.boots.filter(({ uid }) => uid !== sight.unstarted?.uid);
  return boots.flatMap((boot) =>
    boot.processes
      .filter(({ unused }) => !unused)
      .map((process) => {
        const pod = sight.launchers.find(({ uid }) => uid === process.uid);
        const when = { now: sight.now, endingAt: boot.endingAt, superseded: boot !== sight.last };
        return { boot, process, pod, standing: standingOf(process, pod, sight.host(process.host), trust, when) };
      }),
  );
}

/**
 * With no VMI, our record may be too thin to prove anything. `hosts`: this process missed the end of the last boot,
 * and so perhaps a migration or a later boot too, so no host at all may be silent. `all`: we know of no host, so the absence rule applies.
 */
export function surveyNeeded({ vmi, last }: Sight): "hosts" | "all" | undefined {
  if (vmi || last?.vetted) return undefined;
  const used = last?.processes.filter(({ unused }) => !unused) ?? [];
  if (!last || used.length === 0) return "all";
  const sawEnd = last.version !== undefined && (last.finished ?? used.every(({ shown }) => shown === "terminated"));
  return sawEnd ? undefined : "hosts";
}

export function judge(sight: Sight, surroundings: Surroundings, trust: Trust): Verdict {
  const { label, vm, vmi, unstarted, last } = sight;
  const evidence = describe(sight);
  const unknown = (doubt: Doubt): Verdict => ({ state: "unknown", evidence, ...doubt });

  if ((vm ?? vmi ?? unstarted)?.selected === false)
    return { state: "unknown", evidence: [], ...outsideSelector(label) };
  if (!vm && !vmi) {
    if (surroundings.control === undefined) return unknown(noControl(label));
    evidence.push(surroundings.control);
  }
  if (last?.moved) return unknown(movedAway(label));

  const judged = judgeProcesses(sight, trust);
  if (vmi && !isFinal(vmi)) {
    const own = judged.filter(({ boot }) => boot === last);
    const home = own.filter(({ process }) => process.host === vmi.host);
    const fenced = home.some(
      ({ standing, process }) => standing.ended === "fenced" || isFenced(sight.host(process.host), trust),
    );
    if (!fenced) return judgeLive(sight, vmi, judged, evidence);
    const target = own.find(
      ({ standing, pod }) =>
        standing.ended === undefined && !standing.doubt.fenceable && pod?.compute === "notTerminated",
    );
    if (target?.pod) return unknown(targetRemains(target.pod, vmi));
  }

  const doubts = judged.flatMap(({ standing }) => (standing.ended ? [] : [standing.doubt]));
  const { survey } = surroundings;
  if (survey?.doubt) doubts.push(survey.doubt);
  // An operator's word stands in only if it answers every doubt, so any other doubt is the one to show.
  const firm = doubts.filter((each) => !each.fenceable);
  const doubt = firm.find((each) => !each.settling) ?? firm[0] ?? doubts[0];
  if (doubt) return unknown(doubt);

  const proofs = judged.flatMap(({ boot, standing }) => (boot === last && standing.ended ? [standing.evidence] : []));
  if (survey && !survey.doubt) proofs.push(...survey.evidence);
  evidence.push(...(proofs.length > 0 ? [...new Set(proofs)].sort() : ["Its last instance never reached a host."]));
  return vm
    ? { state: "stopped", evidence, reason: "VmStopped", message: `VM ${label} is stopped.`, remedy: "" }
    : { state: "gone", evidence, reason: "VmGone", message: `VM ${label} no longer exists.`, remedy: "" };
}

function judgeLive(sight: Sight, vmi: Vmi, judged: readonly Judged[], evidence: readonly string[]): Verdict {
  const { label, vm, last, now } = sight;
  const host = vmi.host === undefined ? DENIED : sight.host(vmi.host);
  const open = judged.flatMap((each) => (each.standing.ended ? [] : [{ ...each, doubt: each.standing.doubt }]));
  const own = open.filter(({ boot }) => boot === last);
  // Half-way through a migration the guest may be on either host.
  const elsewhere = own.some(({ process, pod, doubt }) => process.host !== vmi.host && pod && !doubt.fenceable);
  const unknown = (doubt: Doubt): Verdict => ({
    state: "unknown",
    evidence,
    ...doubt,
    fenceable: doubt.fenceable && !elsewhere,
  });

  if (vmi.host !== undefined && host !== DENIED && !host?.ready)
    return unknown(hostUnreachable(vmi.host, host, !elsewhere));
  const pod = own.find(({ process, pod }) => process.host === vmi.host && pod?.compute === "notTerminated")?.pod;
  // The host's loss also makes an instance not Ready, so it takes a sign that the host is there.
  const activity = activityOf(vmi, pod !== undefined && (host !== DENIED || pod.failsProbe === true) ? pod : undefined);
  const bootLeft = (last?.startingAt ?? -Infinity) + BOOT_MS - now;
  if (activity === undefined) {
    const endedAt = Math.max(
      ...(last?.processes ?? []).map(({ endedAt, missedAt }) => endedAt ?? missedAt ?? -Infinity),
    );
    return unknown(notReady(sight, host === DENIED, pod ? bootLeft : endedAt + NOTICE_MS - now));
  }

  // Without sight of the host, a shutdown that outlasts its grace period is the only sign of losing it.
  const deadlines = own.flatMap(({ process: { deletingAt, graceSeconds } }) =>
    host === DENIED && deletingAt !== undefined ? [deletingAt + graceSeconds * 1000 - now] : [],
  );
  if (deadlines.length > 0 && deadlines.length === own.length && deadlines.every((left) => left <= 0)) {
    return unknown(notReady(sight, true, 0));
  }

  // Finishing the proof for a pod that has gone saves that wait at the next death.
  const pending = open.filter(({ process, doubt }) => process.missedAt !== undefined && !doubt.fenceable);
  const waits = [...deadlines.filter((left) => left > 0), ...pending.flatMap(({ doubt }) => doubt.recheckInMs ?? [])];
  const stopLeft = Math.max(
    ...own.map(
      ({ process }) => (process.deletingAt ?? last?.endingAt ?? -Infinity) + process.graceSeconds * 1000 - now,
    ),
    (last?.endingAt ?? -Infinity) + NOTICE_MS - now,
  );
  return {
    state: "running",
    evidence,
    reason: `Vm${activity.reason}`,
    message: `VM ${label} is ${activity.words}.`,
    remedy: "Stop the VM if its guest is hung.",
    recheckInMs: waits.length > 0 ? Math.min(...waits) : undefined,
    inTransition: (activity.reason === "Stopping" ? stopLeft : bootLeft) > 0 || undefined,
    unstoppable: vm || vmi.deleting ? undefined : withoutVm(sight),
  };
}

/** `pod` is its launcher, if that is known to be up. */
function activityOf(vmi: Vmi, pod: Launcher | undefined): { reason: string; words: string } | undefined {
  if (vmi.deleting || pod?.deleting)
    return { reason: "Stopping", words: "shutting down, and its guest may still be running" };
  if (vmi.phase !== "Running") return { reason: "Starting", words: "starting" };
  if (vmi.paused) return { reason: "Paused", words: "paused, and can resume with its mounts" };
  if (vmi.migrating) return { reason: "Migrating", words: "migrating" };
  if (vmi.ready) return { reason: "Running", words: "running" };
  return pod && { reason: "Running", words: "running, but not Ready" };
}

function describe({ label, vm, unstarted, vmi = unstarted }: Sight): string[] {
  const why = unstarted?.stalled === undefined ? "" : ` (${unstarted.stalled})`;
  const where = unstarted ? `, and no host has taken it${why}` : vmi?.host === undefined ? "" : ` on host ${vmi.host}`;
  return [
    vm ? `VirtualMachine ${label} has run strategy ${vm.runStrategy}.` : `VirtualMachine ${label} does not exist.`,
    vmi ? `Its instance ${vmi.uid} is ${vmi.phase || "new"}${where}.` : "It has no instance.",
  ];
}

function noControl(label: string): Cause {
  return {
    reason: NO_POSITIVE_CONTROL,
    message: `VM ${label} was not found, but neither was any of this cluster's volumes, so this may be the wrong place.`,
    remedy: 'Check the provider\'s namespace and kubeconfig with "nodebridge check".',
  };
}

function movedAway(label: string): Cause {
  return {
    reason: "MigratedAway",
    message: `VM ${label} took part in a migration between clusters or namespaces, so its guest may run elsewhere.`,
    remedy: "Point the provider at where the VM lives now, and restart the VM there once.",
  };
}

/** For `usualForMs` more, an ordinary boot or stop would explain it. */
function notReady({ label, target }: Sight, blind: boolean, usualForMs: number): Doubt {
  const doubt = {
    reason: "InstanceNotReady",
    message: `VM ${label} is listed as running but is not Ready${blind ? ", and this account may not read its host" : ""}.`,
    fenceable: blind,
  };
  if (usualForMs > 0) return { ...doubt, remedy: NOT_YET, recheckInMs: usualForMs };
  const remedy = blind
    ? `If its host is down, make sure that it is powered off, then run ${CONFIRM_FENCED}.`
    : `Its launcher has ended, and KubeVirt has not noticed. In the infra cluster: \`kubectl delete vmi ${target}\`.`;
  return { ...doubt, remedy };
}

function targetRemains({ name, host }: Launcher, vmi: Vmi): Doubt {
  return {
    reason: "MigrationTargetRemains",
    message: `Host ${vmi.host} is fenced, but the guest may have migrated to pod ${name} on host ${host}, which has not ended.`,
    remedy: `KubeVirt ends that pod once the fenced host's has gone. In the infra cluster: ${taintCommand(vmi.host)}.`,
  };
}

function withoutVm({ label, target }: Sight): Cause {
  return {
    reason: "InstanceWithoutVm",
    message: `Instance ${label} is running with no VirtualMachine, so it can't be powered off from here.`,
    remedy: `Fix the kubelet or its network. Or end it for good, in the infra cluster: \`kubectl delete vmi ${target}\`.`,
  };
}
