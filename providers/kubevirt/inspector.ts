/** Puts one inspection together: recall, look, judge, remember. */
import {
  type Cause,
  type Disk,
  type Inquiry,
  type Inspection,
  NO_POSITIVE_CONTROL,
  PROVIDER_ERROR,
  type VmRef,
} from "../../src/provider/interface.ts";
import { isKubeError } from "../../src/kube/errors.ts";
import { messageOf } from "../../src/support/errors.ts";
import { clip } from "../../src/support/text.ts";
import { toRemember } from "./boots.ts";
import type { Trust } from "./config.ts";
import { disksOf } from "./disks.ts";
import { fenceMistakes, followRequest, type HostOf, keepProof } from "./fences.ts";
import { requestLapsed, restsOnWord, reviewEnd, vouch } from "./fences.ts";
import { isName, type Subject, subjectOf } from "./identity.ts";
import { isHome, unmapped } from "./keys.ts";
import type { Ledger } from "./boot-history.ts";
import { type Memory, readMemory, writeMemory } from "./memory.ts";
import type { RunStrategy } from "./model.ts";
import {
  instanceOf,
  isSynced,
  isToBeReplaced,
  mayBuildFromOldSpec,
  nextStartOf,
  startDue,
  stopUnderWay,
} from "./next-start.ts";
import { DENIED } from "./port.ts";
import { CONFIRM_FENCED } from "./launcher-proof.ts";
import type { Looker } from "./snapshot.ts";
import type { Surveyor } from "./absence-scan.ts";
import { judge, type Judged, judgeProcesses, type Sight, type Verdict } from "./verdict.ts";
import type { Watcher } from "./watcher.ts";

export interface Parts {
  ledger: Ledger;
  watcher: Watcher;
  looker: Looker;
  surveyor: Surveyor;
  trust: Trust;
}

export interface Findings {
  inspection: Inspection;
  sight: Sight;
  /** The last one other than Halted. */
  runStrategy: RunStrategy | undefined;
}

const NEVER_SEEN = "none";

export async function inspect(parts: Parts, ref: VmRef, inquiry: Inquiry): Promise<Inspection> {
  const subject = subjectOf(ref);
  const unknown = (cause: Cause): Inspection => ({
    state: "unknown",
    ...cause,
    evidence: [],
    incarnation: readMemory(inquiry.memory, ref.id)?.boots.at(-1)?.uid ?? NEVER_SEEN,
    memory: inquiry.memory,
  });
  if (!subject) {
    const message = "The recorded VM id is not one of this provider's.";
    return unknown({ reason: "BadRecord", message, remedy: "Delete the NodeVM, so that the node is matched anew." });
  }
  const { outage } = parts.watcher;
  if (!inquiry.fresh && outage !== undefined) return unknown(providerError(outage));
  try {
    return (await examine(parts, ref, subject, inquiry)).inspection;
  } catch (error) {
    // A server that only asks us to wait has hidden nothing, and under steady throttling no run would ever end.
    if (!isKubeError(error, "throttled")) parts.surveyor.reset(ref.id);
    return unknown(providerError(messageOf(error)));
  }
}

export function providerError(problem: string): Cause {
  return {
    reason: PROVIDER_ERROR,
    message: clip(`Cannot read the infra cluster. ${problem}`),
    remedy: 'Run "nodebridge check", which tests the connection and names any missing right.',
  };
}

/** As `inspect`, but it throws, and hands over the objects that a write needs. */
export async function examine(parts: Parts, ref: VmRef, subject: Subject, inquiry: Inquiry): Promise<Findings> {
  const { ledger, watcher, looker, surveyor, trust } = parts;
  const stored = readMemory(inquiry.memory, ref.id);
  if (subject.seen) ledger.recall(subject.name, subject.uid, stored);
  const name = clip(ref.name, 253);
  const sight = inquiry.fresh ? await looker.fresh(subject, name) : looker.cached(subject, name);

  const hostOf: HostOf = (hostName) => {
    const host = sight.host(hostName);
    return host && host !== DENIED ? ledger.hosts.newest(hostName) : undefined;
  };
  ledger.hosts.recall(stored?.fences ?? []);
  for (const process of sight.boots.flatMap(({ processes }) => processes)) reviewEnd(process, hostOf(process.host));
  const judged = judgeProcesses(sight, trust);
  if (inquiry.fresh || watcher.current) keepProof(judged, hostOf);
  const open = judged.filter(({ process }) => !process.ended || restsOnWord(process));
  const hosts = [...new Set(open.map(({ process }) => process.host))];
  const served = stored?.absent === true;
  const onRecord = stored?.namespace === sight.namespace;
  const [found, home] = await Promise.all([
    inquiry.fresh ? surveyor.fresh(ref.id, subject, sight, inquiry, served) : surveyor.cached(ref.id, sight, served),
    onRecord || isHome(surveyor, sight, inquiry),
  ]);
  let verdict = judge(sight, { ...found, onRecord, namesake: home === false }, trust);
  const incarnation = sight.last?.uid ?? NEVER_SEEN;
  const request = inquiry.fencedIncarnation === incarnation ? inquiry.fenceRequest : undefined;
  const unproven = judged.flatMap(({ process, standing }) => (standing.ended ? [] : [process.host]));
  const inDoubt = [...unproven, ...(verdict.awaits ?? [])];
  const confirmation =
    request === undefined ? undefined : followRequest(request, stored?.confirmation, inDoubt, hostOf);
  if (confirmation?.heard && verdict.fenceable)
    verdict = { ...verdict, ...requestLapsed(confirmation.heard), fenceable: undefined };
  const down = verdict.state === "stopped" || verdict.state === "gone";
  if (inquiry.fresh && down && !sight.vmi && sight.last?.processes.length) sight.last.vetted = true;
  const { awaits, ...shown } = verdict;
  // The name comes from a record that a tenant can edit, and a remedy gets pasted into a shell.
  if (isName(name)) shown.remedy = shown.remedy.replace(CONFIRM_FENCED, CONFIRM_FENCED.replace("VM`", `${name}\``));
  watcher.awaitHeartbeat(ref.id, awaits);
  if (sight.vm?.selected && inquiry.volumes[0]) surveyor.noteVolume(inquiry.volumes[0]);

  const known = subject.seen ? ledger.vm(subject.name) : undefined;
  const runStrategy =
    (subject.seen && known?.uid === subject.uid ? known.runStrategy : undefined) ?? stored?.runStrategy;
  const confirmed = verdict.fenceable === true && inquiry.fencedIncarnation === incarnation;
  const inspection: Inspection = { ...shown, incarnation, memory: inquiry.memory };
  // Nothing of another tenant's VM goes into this cluster's records.
  if (verdict.reason === "OutsideSelector")
    return { inspection: { ...inspection, incarnation: NEVER_SEEN }, sight, runStrategy };

  if (confirmed && inquiry.fenceActedOn && inquiry.fresh) vouch(judged, hostOf);
  noteFences(inspection, parts, sight, hosts);
  if (verdict.state === "running") inspection.busy = stopUnderWay(sight);
  const dead = confirmed || down;
  // R9: noted ahead of the deletion, whose answer, or whose leader, may be lost.
  if (dead && sight.newest && isToBeReplaced(sight)) sight.newest.cancelled ??= true;
  if (dead) inspection.nextStart = nextStartOf(sight);
  const absent = !sight.vmi && (surveyor.served(ref.id) ?? served);
  const boots = subject.seen ? toRemember(sight.boots) : [];
  const fences = ledger.hosts.toRemember(hosts, stored?.fences ?? []);
  const memory: Memory = {
    vm: ref.id,
    boots,
    runStrategy,
    absent: absent || undefined,
    namespace: home ? sight.namespace : stored?.namespace,
    fences: fences.length > 0 ? fences : undefined,
    confirmation,
  };
  inspection.memory = writeMemory(memory);
  if (verdict.reason !== NO_POSITIVE_CONTROL || confirmed) {
    const disks = disksOf(sight, shown, dead, inquiry.volumes);
    inspection.disks = disks;
    const carried =
      verdict.state !== "unknown" || confirmed ? carriedDisks(ledger, sight, inquiry, disks, dead) : undefined;
    if (carried) {
      disks.push(...carried);
      inspection.partial = true;
    }
    if (!confirmed && mayHoldMore(sight, verdict, judged)) {
      const listed = new Set(disks.flatMap(({ handles }) => handles));
      inspection.partial = true;
      inspection.unidentified = inquiry.volumes.map(({ handle }) => handle).filter((handle) => !listed.has(handle));
    } else if (!subject.seen || sight.vm || instanceOf(sight)) {
      const handles = await unmapped(surveyor, disks, inquiry);
      if (handles.length > 0) inspection.unidentified = handles;
    }
    const strayed = inquiry.volumes.map(({ handle }) => handle).filter((handle) => sight.unwatched?.includes(handle));
    if (strayed.length > 0) inspection.unidentified = [...new Set([...(inspection.unidentified ?? []), ...strayed])];
  }
  return { inspection, sight, runStrategy };
}

/** The asked-for volumes that no object lists, but that the next instance may have. Undefined if it can have none. */
function carriedDisks(
  ledger: Ledger,
  sight: Sight,
  { volumes }: Inquiry,
  listed: Disk[],
  dead: boolean,
): Disk[] | undefined {
  const { vm } = sight;
  if (vm && isSynced(vm, instanceOf(sight))) ledger.noteSynced(vm);
  if (!vm || !mayBuildFromOldSpec(sight, dead)) return undefined;
  const unlisted = (claim: string): boolean => !listed.some(({ handles }) => handles.includes(claim));
  const known = ledger.carried(vm)?.claims.filter(unlisted);
  if (known?.length === 0) return undefined;
  const claims = known ?? [...new Set(volumes.map(({ handle }) => handle))].filter(unlisted);
  return claims.map((claim) => ({ id: claim, handles: [claim], removable: true, blocked: startDue(sight) }));
}

function noteFences(inspection: Inspection, { ledger, trust }: Parts, sight: Sight, hosts: readonly string[]): void {
  for (const name of hosts) {
    const host = sight.host(name);
    const mistakes = host && host !== DENIED ? fenceMistakes(host, trust.trustHostTaint) : [];
    if (mistakes.length > 0) inspection.warnings = [...(inspection.warnings ?? []), ...mistakes];
    const left = ledger.hosts.lapsesInMs(name);
    if (left !== undefined) inspection.recheckInMs = Math.min(left, inspection.recheckInMs ?? Infinity);
  }
}

/** A qemu that the API has lost sight of keeps its disks, whatever the objects list. */
function mayHoldMore(sight: Sight, verdict: Verdict, judged: readonly Judged[]): boolean {
  if (verdict.state !== "running") return verdict.state === "unknown";
  return judged.some(({ boot, standing }) => boot !== sight.last && !standing.ended);
}
