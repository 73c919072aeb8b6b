/** Puts one inspection together: load the memory, read, judge, store the memory. */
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
import { requestLapsed, restsOnFence, reviewEnd, vouch } from "./fences.ts";
import { isName, type Subject, subjectOf } from "./identity.ts";
import { isHome, unmapped } from "./keys.ts";
import type { BootHistory } from "./boot-history.ts";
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
import type { SnapshotReader } from "./snapshot.ts";
import type { AbsenceScanner } from "./absence-scan.ts";
import { judge, type Judged, judgeProcesses, type Snapshot, type Verdict } from "./verdict.ts";
import type { Watcher } from "./watcher.ts";

export interface Parts {
  history: BootHistory;
  watcher: Watcher;
  reader: SnapshotReader;
  scanner: AbsenceScanner;
  trust: Trust;
}

export interface Inspected {
  inspection: Inspection;
  snapshot: Snapshot;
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
    return (await inspectOrThrow(parts, ref, subject, inquiry)).inspection;
  } catch (error) {
    // A server that only asks us to wait has hidden nothing, and under steady throttling no run would ever end.
    if (!isKubeError(error, "throttled")) parts.scanner.reset(ref.id);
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
export async function inspectOrThrow(parts: Parts, ref: VmRef, subject: Subject, inquiry: Inquiry): Promise<Inspected> {
  const { history, watcher, reader, scanner, trust } = parts;
  const stored = readMemory(inquiry.memory, ref.id);
  if (subject.seen) history.recall(subject.name, subject.uid, stored);
  const name = clip(ref.name, 253);
  const snapshot = inquiry.fresh ? await reader.fresh(subject, name) : reader.cached(subject, name);

  const hostOf: HostOf = (hostName) => {
    const host = snapshot.host(hostName);
    return host && host !== DENIED ? history.hosts.newest(hostName) : undefined;
  };
  history.hosts.recall(stored?.fences ?? []);
  for (const process of snapshot.boots.flatMap(({ processes }) => processes)) reviewEnd(process, hostOf(process.host));
  const judged = judgeProcesses(snapshot, trust);
  if (inquiry.fresh || watcher.current) keepProof(judged, hostOf);
  const open = judged.filter(({ process }) => !process.ended || restsOnFence(process));
  const hosts = [...new Set(open.map(({ process }) => process.host))];
  const served = stored?.absent === true;
  const onRecord = stored?.namespace === snapshot.namespace;
  const [found, home] = await Promise.all([
    inquiry.fresh
      ? scanner.fresh(ref.id, subject, snapshot, inquiry, served)
      : scanner.cached(ref.id, snapshot, served),
    onRecord || isHome(scanner, snapshot, inquiry),
  ]);
  let verdict = judge(snapshot, { ...found, onRecord, namesake: home === false }, trust);
  const incarnation = snapshot.last?.uid ?? NEVER_SEEN;
  const request = inquiry.fencedIncarnation === incarnation ? inquiry.fenceRequest : undefined;
  const unproven = judged.flatMap(({ process, standing }) => (standing.ended ? [] : [process.host]));
  const inDoubt = [...unproven, ...(verdict.awaits ?? [])];
  const confirmation =
    request === undefined ? undefined : followRequest(request, stored?.confirmation, inDoubt, hostOf);
  if (confirmation?.heard && verdict.fenceable)
    verdict = { ...verdict, ...requestLapsed(confirmation.heard), fenceable: undefined };
  const down = verdict.state === "stopped" || verdict.state === "gone";
  if (inquiry.fresh && down && !snapshot.vmi && snapshot.last?.processes.length) snapshot.last.vetted = true;
  const { awaits, ...shown } = verdict;
  // The name comes from a record that a tenant can edit, and a remedy gets pasted into a shell.
  if (isName(name)) shown.remedy = shown.remedy.replace(CONFIRM_FENCED, CONFIRM_FENCED.replace("VM`", `${name}\``));
  watcher.awaitHeartbeat(ref.id, awaits);
  if (snapshot.vm?.selected && inquiry.volumes[0]) scanner.noteVolume(inquiry.volumes[0]);

  const known = subject.seen ? history.vm(subject.name) : undefined;
  const runStrategy =
    (subject.seen && known?.uid === subject.uid ? known.runStrategy : undefined) ?? stored?.runStrategy;
  const confirmed = verdict.fenceable === true && inquiry.fencedIncarnation === incarnation;
  const inspection: Inspection = { ...shown, incarnation, memory: inquiry.memory };
  // Nothing of another tenant's VM goes into this cluster's records.
  if (verdict.reason === "OutsideSelector")
    return { inspection: { ...inspection, incarnation: NEVER_SEEN }, snapshot, runStrategy };

  if (confirmed && inquiry.fenceActedOn && inquiry.fresh) vouch(judged, hostOf);
  noteFences(inspection, parts, snapshot, hosts);
  if (verdict.state === "running") inspection.busy = stopUnderWay(snapshot);
  const dead = confirmed || down;
  // R9: noted ahead of the deletion, whose answer, or whose leader, may be lost.
  if (dead && snapshot.newest && isToBeReplaced(snapshot)) snapshot.newest.cancelled ??= true;
  if (dead) inspection.nextStart = nextStartOf(snapshot);
  const absent = !snapshot.vmi && (scanner.served(ref.id) ?? served);
  const boots = subject.seen ? toRemember(snapshot.boots) : [];
  const fences = history.hosts.toRemember(hosts, stored?.fences ?? []);
  const memory: Memory = {
    vm: ref.id,
    boots,
    runStrategy,
    absent: absent || undefined,
    namespace: home ? snapshot.namespace : stored?.namespace,
    fences: fences.length > 0 ? fences : undefined,
    confirmation,
  };
  inspection.memory = writeMemory(memory);
  if (verdict.reason !== NO_POSITIVE_CONTROL || confirmed) {
    const disks = disksOf(snapshot, shown, dead, inquiry.volumes);
    inspection.disks = disks;
    const carried =
      verdict.state !== "unknown" || confirmed ? carriedDisks(history, snapshot, inquiry, disks, dead) : undefined;
    if (carried) {
      disks.push(...carried);
      inspection.partial = true;
    }
    if (!confirmed && mayHoldMore(snapshot, verdict, judged)) {
      const listed = new Set(disks.flatMap(({ handles }) => handles));
      inspection.partial = true;
      inspection.unidentified = inquiry.volumes.map(({ handle }) => handle).filter((handle) => !listed.has(handle));
    } else if (!subject.seen || snapshot.vm || instanceOf(snapshot)) {
      const handles = await unmapped(scanner, disks, inquiry);
      if (handles.length > 0) inspection.unidentified = handles;
    }
    const strayed = inquiry.volumes
      .map(({ handle }) => handle)
      .filter((handle) => snapshot.unwatched?.includes(handle));
    if (strayed.length > 0) inspection.unidentified = [...new Set([...(inspection.unidentified ?? []), ...strayed])];
  }
  return { inspection, snapshot, runStrategy };
}

/** The asked-for volumes that no object lists, but that the next instance may have. Undefined if it can have none. */
function carriedDisks(
  history: BootHistory,
  snapshot: Snapshot,
  { volumes }: Inquiry,
  listed: Disk[],
  dead: boolean,
): Disk[] | undefined {
  const { vm } = snapshot;
  if (vm && isSynced(vm, instanceOf(snapshot))) history.noteSynced(vm);
  if (!vm || !mayBuildFromOldSpec(snapshot, dead)) return undefined;
  const unlisted = (claim: string): boolean => !listed.some(({ handles }) => handles.includes(claim));
  const known = history.carried(vm)?.claims.filter(unlisted);
  if (known?.length === 0) return undefined;
  const claims = known ?? [...new Set(volumes.map(({ handle }) => handle))].filter(unlisted);
  return claims.map((claim) => ({ id: claim, handles: [claim], removable: true, blocked: startDue(snapshot) }));
}

function noteFences(
  inspection: Inspection,
  { history, trust }: Parts,
  snapshot: Snapshot,
  hosts: readonly string[],
): void {
  for (const name of hosts) {
    const host = snapshot.host(name);
    const mistakes = host && host !== DENIED ? fenceMistakes(host, trust.trustHostTaint) : [];
    if (mistakes.length > 0) inspection.warnings = [...(inspection.warnings ?? []), ...mistakes];
    const left = history.hosts.lapsesInMs(name);
    if (left !== undefined) inspection.recheckInMs = Math.min(left, inspection.recheckInMs ?? Infinity);
  }
}

/** A qemu that the API no longer shows keeps its disks, whatever the objects list. */
function mayHoldMore(snapshot: Snapshot, verdict: Verdict, judged: readonly Judged[]): boolean {
  if (verdict.state !== "running") return verdict.state === "unknown";
  return judged.some(({ boot, standing }) => boot !== snapshot.last && !standing.ended);
}
