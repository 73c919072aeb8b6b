/** Puts one inspection together: load the memory, read, judge, store the memory. */
import { type Inquiry, type Inspection, NO_POSITIVE_CONTROL, type VmRef } from "../../src/provider/interface.ts";
import { BAD_RECORD, failedInspection, NO_BOOT_SEEN, providerError } from "../../src/provider/unknown.ts";
import type { Clock } from "../../src/support/clock.ts";
import { clip } from "../../src/support/text.ts";
import type { AbsenceScanner } from "./absence-scan.ts";
import type { BootHistory } from "./boot-history.ts";
import { toRemember } from "./boots.ts";
import type { KubeVirtConfig } from "./config.ts";
import { disksOf, inEarlierGuest } from "./disks.ts";
import { fenceMistakes, followRequest, type HostOf, keepProof } from "./fences.ts";
import { requestLapsed, restsOnFence, reviewEnd, vouch } from "./fences.ts";
import { isName, type Subject, subjectOf } from "./identity.ts";
import { isHome, unmapped } from "./keys.ts";
import { CONFIRM_FENCED } from "./launcher-proof.ts";
import { type Memory, readMemory } from "./memory.ts";
import type { RunStrategy } from "./model.ts";
import { carriedDisks, instanceOf, isSynced, isToBeReplaced, nextStartOf, stopUnderWay } from "./next-start.ts";
import { DENIED, INFRA_CLUSTER, type Port } from "./port.ts";
import { endWithBoot, noteHostBoots } from "./reboots.ts";
import type { SnapshotReader } from "./snapshot.ts";
import type { Judged, Snapshot, Verdict } from "./types.ts";
import { judge, judgeProcesses } from "./verdict.ts";
import { vmHostOf } from "./vm-host.ts";
import type { Watcher } from "./watcher.ts";

export interface Parts {
  port: Port;
  clock: Clock;
  history: BootHistory;
  watcher: Watcher;
  reader: SnapshotReader;
  scanner: AbsenceScanner;
  config: KubeVirtConfig;
}

export interface Inspected {
  inspection: Inspection;
  snapshot: Snapshot;
  /** The last one other than Halted. */
  runStrategy: RunStrategy | undefined;
}

/** What the steps of one inspection share. */
interface Reading {
  subject: Subject;
  inquiry: Inquiry;
  stored: Memory | undefined;
  snapshot: Snapshot;
  judged: Judged[];
  /** Those that may still run a qemu of the VM, or whose fence is all that says they don't. */
  hosts: string[];
  hostOf: HostOf;
}

export async function inspect(parts: Parts, ref: VmRef, inquiry: Inquiry): Promise<Inspection> {
  const subject = subjectOf(ref);
  const lastBoot = (): string | undefined => readMemory(inquiry.memory, ref.id)?.boots.at(-1)?.uid;
  if (!subject) return failedInspection(BAD_RECORD, inquiry.memory, lastBoot());
  try {
    if (!inquiry.fresh) parts.watcher.assertUsable();
    return (await inspectOrThrow(parts, ref, subject, inquiry)).inspection;
  } catch (error) {
    if (inquiry.fresh) parts.scanner.reset(ref.id);
    return failedInspection(providerError(INFRA_CLUSTER, error), inquiry.memory, lastBoot());
  }
}

/** Also hands over the objects that a write needs. */
export async function inspectOrThrow(parts: Parts, ref: VmRef, subject: Subject, inquiry: Inquiry): Promise<Inspected> {
  const { history, watcher, reader, scanner, config } = parts;
  const stored = readMemory(inquiry.memory, ref.id);
  if (subject.seen) history.recall(subject.name, subject.uid, stored);
  const name = clip(ref.name, 253);
  const snapshot = inquiry.fresh ? await reader.fresh(subject, name) : reader.cached(subject, name);
  const reading = { subject, inquiry, stored, snapshot, ...reviewProcesses(parts, snapshot, stored, inquiry) };
  const onRecord = stored?.namespace === snapshot.namespace;
  const [found, home] = await Promise.all([
    scanner.surroundings(ref.id, subject, snapshot, inquiry),
    onRecord || isHome(scanner, snapshot, inquiry),
  ]);
  const { awaits, ...verdict } = judge(snapshot, { ...found, onRecord, namesake: home === false }, config);
  const confirmation = followConfirmFenced(reading, awaits);
  if (confirmation?.heard && verdict.fenceable)
    Object.assign(verdict, requestLapsed(confirmation.heard), { fenceable: undefined });
  // The name comes from a record that a tenant can edit, and a remedy gets pasted into a shell.
  if (isName(name)) verdict.remedy = verdict.remedy.replace(CONFIRM_FENCED, CONFIRM_FENCED.replace("VM`", `${name}\``));
  watcher.awaitHeartbeat(ref.id, awaits);
  if (snapshot.vm?.selected && inquiry.volumes[0]) scanner.noteVolume(inquiry.volumes[0]);

  const known = subject.seen ? history.vm(subject.name) : undefined;
  const runStrategy =
    (subject.seen && known?.uid === subject.uid ? known.runStrategy : undefined) ?? stored?.runStrategy;
  // Nothing of another tenant's VM goes into this cluster's records.
  if (verdict.reason === "OutsideSelector")
    return { inspection: { ...verdict, incarnation: NO_BOOT_SEEN, memory: inquiry.memory }, snapshot, runStrategy };

  const inspection = inspectionOf(parts, reading, verdict);
  const fences = history.hosts.toRemember(reading.hosts, stored?.fences ?? []);
  inspection.memory = JSON.stringify({
    vm: ref.id,
    boots: subject.seen ? toRemember(snapshot.boots) : [],
    runStrategy,
    namespace: home ? snapshot.namespace : stored?.namespace,
    fences: fences.length > 0 ? fences : undefined,
    confirmation,
  } satisfies Memory);
  if (verdict.reason !== NO_POSITIVE_CONTROL || isConfirmed(reading, verdict))
    await addDisks(inspection, parts, reading);
  return { inspection, snapshot, runStrategy };
}

/** Judges each qemu, once the proofs that rest on a lapsed fence have been dropped. */
function reviewProcesses(parts: Parts, snapshot: Snapshot, stored: Memory | undefined, { fresh }: Inquiry) {
  const { history, watcher, config } = parts;
  const hostOf: HostOf = (name) => {
    const host = snapshot.host(name);
    return host && host !== DENIED ? history.hosts.newest(name) : undefined;
  };
  history.hosts.recall(stored?.fences ?? []);
  for (const process of snapshot.boots.flatMap(({ processes }) => processes)) {
    reviewEnd(process, hostOf(process.host));
    endWithBoot(process, hostOf(process.host));
  }
  const judged = judgeProcesses(snapshot, config);
  if (fresh || watcher.current) keepProof(judged, hostOf);
  noteHostBoots(snapshot, judged, fresh);
  const open = judged.filter(({ process }) => !process.ended || restsOnFence(process));
  return { judged, hostOf, hosts: [...new Set(open.map(({ process }) => process.host))] };
}

function followConfirmFenced({ inquiry, stored, snapshot, judged, hostOf }: Reading, awaits: readonly string[] = []) {
  if (inquiry.fenceRequest === undefined || inquiry.fencedIncarnation !== incarnationOf(snapshot)) return undefined;
  const unproven = judged.flatMap(({ process, standing }) => (standing.ended ? [] : [process.host]));
  return followRequest(inquiry.fenceRequest, stored?.confirmation, [...unproven, ...awaits], hostOf);
}

const incarnationOf = ({ last }: Snapshot): string => last?.uid ?? NO_BOOT_SEEN;
const isDown = ({ state }: Verdict): boolean => state === "stopped" || state === "gone";
/** `confirmFenced` stands in for the proof. */
const isConfirmed = ({ inquiry, snapshot }: Reading, { fenceable }: Verdict): boolean =>
  fenceable === true && inquiry.fencedIncarnation === incarnationOf(snapshot);

/** Also notes in the boot history what follows from the verdict. */
function inspectionOf({ history, config }: Parts, reading: Reading, verdict: Verdict): Inspection {
  const { inquiry, snapshot } = reading;
  const { vmi, last, newest } = snapshot;
  const inspection: Inspection = { ...verdict, incarnation: incarnationOf(snapshot), memory: inquiry.memory };
  inspection.host = vmHostOf(snapshot, reading, verdict.state === "running", config);
  const confirmed = isConfirmed(reading, verdict);
  if (inquiry.fresh && isDown(verdict) && !vmi && last?.processes.length) last.vetted = true;
  if (confirmed && inquiry.fenceActedOn && inquiry.fresh) vouch(reading.judged, reading.hostOf);
  for (const name of reading.hosts) {
    const host = snapshot.host(name);
    const excused = history.hosts.markedInMs(name);
    const mistakes = host && host !== DENIED ? fenceMistakes(host, config.trustHostTaint, excused !== undefined) : [];
    if (mistakes.length > 0) inspection.warnings = [...(inspection.warnings ?? []), ...mistakes];
    const left = excused ?? history.hosts.lapsesInMs(name);
    if (left !== undefined) inspection.recheckInMs = Math.min(left, inspection.recheckInMs ?? Infinity);
  }
  if (inspection.state === "running") inspection.busy = stopUnderWay(snapshot);
  else if (confirmed || isDown(verdict)) {
    // R9: noted ahead of the deletion, whose answer, or whose leader, may be lost.
    if (newest && isToBeReplaced(snapshot)) newest.cancelled ??= true;
    inspection.nextStart = nextStartOf(snapshot);
  }
  return inspection;
}

async function addDisks(inspection: Inspection, { history, scanner }: Parts, reading: Reading): Promise<void> {
  const { subject, inquiry, snapshot } = reading;
  const { vm, unwatched = [] } = snapshot;
  const asked = inquiry.volumes.map(({ handle }) => handle);
  const confirmed = isConfirmed(reading, inspection);
  const dead = confirmed || isDown(inspection);
  const disks = (inspection.disks = disksOf(snapshot, inspection, dead, inquiry.volumes));
  if (vm && (dead || inspection.state === "running")) {
    if (isSynced(vm, instanceOf(snapshot))) history.noteSynced(vm);
    const carried = carriedDisks(snapshot, history.carried(vm), asked, disks, dead);
    if (carried) inspection.partial = true;
    disks.push(...(carried ?? []));
  }
  const earlier = inspection.state === "running" ? earlierGuest(reading) : undefined;
  if (earlier) inspection.earlierBootMayRun = true;
  for (const disk of disks) if (earlier && disk.removable) disk.blocked ??= inEarlierGuest(snapshot, disk.id, earlier);
  if (earlier || (inspection.state === "unknown" && !confirmed)) {
    inspection.partial = true;
    inspection.unidentified = asked.filter((handle) => !disks.some(({ handles }) => handles.includes(handle)));
  } else if (!subject.seen || vm || instanceOf(snapshot)) {
    const handles = await unmapped(scanner, disks, inquiry);
    if (handles.length > 0) inspection.unidentified = handles;
  }
  if (unwatched.length > 0) inspection.partial = true;
  const strayed = asked.filter((handle) => unwatched.includes(handle));
  if (strayed.length > 0) inspection.unidentified = [...new Set([...(inspection.unidentified ?? []), ...strayed])];
}

/** A qemu that the API no longer shows keeps its disks, whatever the objects list. */
function earlierGuest({ snapshot, judged }: Reading): Judged | undefined {
  return judged.find(({ boot, standing }) => boot !== snapshot.last && !standing.ended);
}
