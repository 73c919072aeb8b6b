/**
 * What the controller asks of an infrastructure. A provider knows VMs and disks, and nothing of taints, finalizers or policy.
 *
 * Text that a provider returns is stored in the NodeVM, which is written on change, so it must be the same for the
 * same situation: no ages, counters or clock readings. It never holds a credential.
 */
import type { Option } from "commander";
import type { z } from "zod";
import type { KubeClient } from "../kube/client.ts";
import type { Clock } from "../support/clock.ts";
import type { Limits } from "../support/limiter.ts";
import type { Log } from "../support/log.ts";

/** What the workload cluster says about a node's VM. A tenant can edit all of it. */
export interface NodeIdentifiers {
  nodeName: string;
  providerId?: string;
  systemUuid?: string;
  /** From the CSINode and from VolumeAttachments, for this provider's drivers only. */
  csiNodeIds: readonly string[];
  /** Cluster API's annotations of the Node, and those that a provider type lists in `nodeAnnotations`. */
  annotations: Readonly<Record<string, string>>;
}

export interface VmRef {
  /** Opaque, and all that a provider needs to find the VM again after a restart. Another VM has another id. */
  id: string;
  /** For people, and what `confirmFenced` names. */
  name: string;
}

/** A stable reason code, what was seen, and what would change it. */
export interface Cause {
  reason: string;
  message: string;
  remedy: string;
  /** No person is needed, so it raises no Warning. */
  benign?: boolean;
}

/** The cause alone, out of anything that has one. */
export const causeOf = ({ reason, message, remedy, benign }: Cause): Cause => ({ reason, message, remedy, benign });

/** A remedy that asks nothing of anyone. */
export const benign = (remedy: string): Remedy => ({ remedy, benign: true });
export type Remedy = Pick<Cause, "remedy" | "benign">;

export type Identification =
  | { kind: "matched"; vm: VmRef }
  /** The identifiers are of this provider's kind but fit no VM. `vm` stands for them, so `inspect` can judge the absence. */
  | { kind: "missing"; vm: VmRef }
  /** Nothing in the identifiers points at this provider. */
  | { kind: "foreign" }
  /** An error, several matches, identifiers that disagree, or a VM that we may not touch. */
  | ({ kind: "unknown" } & Cause);

/** A CSI volume. An in-tree volume appears as its CSI translation. */
export interface Volume {
  driver: string;
  handle: string;
  /** The PV's `serial` attribute, if it has one. */
  serial?: string;
}

export interface Disk {
  id: string;
  /** Every volume handle that names this disk. An asked-for handle that does is listed as it was spelt. */
  handles: readonly string[];
  /** False for a boot disk or any other that must never be detached. */
  removable: boolean;
  /** A volume could name this disk by a spelling that `handles` lacks. */
  inexact?: boolean;
  /** Why a detach can't work or can't finish now. The controller shows it, and leaves the disk alone. */
  blocked?: Cause;
  /** It is blocked until a person acts, so its pods gain nothing by waiting for it. */
  stranded?: boolean;
  /** Its removal has been asked for. This is what it waits on, which another detach may not hasten. */
  leaving?: Cause;
}

export type VmState = Verdict["state"];

/** An `unknown` with this reason says that the provider could not show that it is the right place to look. */
export const NO_POSITIVE_CONTROL = "NoPositiveControl";
/** An `unknown` with this reason says that the provider's API failed or refused. */
export const PROVIDER_ERROR = "ProviderError";

interface Running {
  state: "running";
  /** No guest runs yet, and the start may still stall, so a manual request should wait. */
  settling?: boolean;
  /** The guest is booting or shutting down, and has not yet taken long over it. */
  inTransition?: boolean;
  /** Why `powerOff` can't work, and what would. */
  unstoppable?: Cause;
}

interface Down {
  state: "stopped" | "gone";
  /**
   * `due`: the infrastructure is about to start the VM. `stalled`: it is trying to, and may succeed at any moment.
   * `owed`: a detach had to cancel such a start, which `powerOn` makes up for.
   */
  nextStart?: "due" | "stalled" | "owed";
}

interface Unknown {
  state: "unknown";
  /** Only a settle time or `absenceGrace` has yet to pass, so a manual request should wait. */
  settling?: boolean;
  /** Only the VM's host is out of reach, so `confirmFenced` may stand in for the proof. */
  fenceable?: boolean;
  /** Given once `confirmFenced` does stand in. */
  nextStart?: Down["nextStart"];
}

/** Forbids the fields of other states. Merely to leave them out would let a spread carry them in. */
type Only<State> = State & Partial<Record<Exclude<keyof Running | keyof Down | keyof Unknown, keyof State>, never>>;

/** A VM's state, and why. */
export type Verdict = (Only<Running> | Only<Down> | Only<Unknown>) &
  Cause & {
    /** The facts behind it, one short sentence each. */
    evidence: readonly string[];
    /** Time alone, or something that the watch does not cover, may change the verdict after this long. */
    recheckInMs?: number;
  };

/** Why a state is `unknown`. */
export type Doubt = Cause & Pick<Unknown, "settling" | "fenceable"> & Pick<Verdict, "recheckInMs">;

export type Inspection = Verdict & VmDetails;

/** The hypervisor that a VM runs on, or last ran on. */
export interface VmHost {
  name: string;
  /** The infrastructure has lost touch with it. */
  lost?: boolean;
  /** Who or what says that it is off, if that word counts. */
  fencedBy?: string;
}

interface VmDetails {
  host?: VmHost;
  /** Names one boot of the VM. It changes when the VM starts again. */
  incarnation: string;
  /**
   * Every disk that the VM holds, is being given, or would get back at its next start. Undefined when that can't be
   * read; empty for a VM that is gone and holds nothing.
   */
  disks?: readonly Disk[];
  /** Asked-for handles of which the provider can't say whether the VM holds them. */
  unidentified?: readonly string[];
  /** The VM may hold disks that `disks` lacks, so a volume whose handle is lost can't be shown free either. */
  partial?: boolean;
  /** The VM runs, and an earlier boot of it was not seen to end. */
  earlierBootMayRun?: boolean;
  /**
   * R9: a write to this VM's disks or power, ours or another's, is queued or running. The controller sends none
   * meanwhile, and keeps whatever guards its own.
   */
  busy?: Cause;
  /** Mistakes that an operator should hear of while the node is healthy. They change no verdict. */
  warnings?: readonly Cause[];
  /** Replaces the stored memory. On an error, hand back what was given. */
  memory: string | undefined;
}

export interface Inquiry {
  /**
   * False: answer from the watch's cache with no request, as this is asked for every healthy node. A cached verdict
   * only leads to a live read. True: read now, bypassing every cache; only such a verdict is acted on.
   */
  fresh: boolean;
  /** From the last inspection. It was stored where a tenant can edit it: validate it, and never act on it alone. */
  memory: string | undefined;
  /** This node's volumes of this provider's drivers. */
  volumes: readonly Volume[];
  /** The node that asks, if one does. */
  nodeName: string | undefined;
  nodeExists: boolean;
  /** An operator has said that this incarnation is off. The verdict stays the provider's own; `blocked` may change. */
  fencedIncarnation?: string;
  /** Names that `confirmFenced` request, so that a new one can be told from one that has lapsed. */
  fenceRequest?: string;
  /** A recovery has begun on that request, so the provider may keep it, and not ask about that boot at a later death. */
  fenceActedOn?: boolean;
  /** A recovery is open, and no word given for it was withdrawn or has lapsed. One that has merely expired still stands. */
  fenceStands?: boolean;
}

export interface WritePreconditions {
  /** The fresh inspection that the decision rests on. If state or incarnation has changed, throw `StaleError`. */
  proof: Inspection;
  /** Call it at the last moment before each write, after any queueing. Let what it throws pass. */
  guard: () => void;
  /** R6: a read of the VM, answered `agoMs` ago, confirms `proof`. `guard` throws once the last is 10 s old. */
  confirmed?: (agoMs: number) => void;
  /** Aborts if the preconditions fail while a task runs. Then cancel the task if that is possible, behind `cancelGuard`. */
  withdrawn?: AbortSignal;
  cancelGuard?: () => void;
}

export interface WriteResult {
  /** Names the provider's tasks or writes, for the audit record. */
  tasks: string[];
}

export interface DetachResult extends WriteResult {
  /** Disks whose detach was refused. The rest were asked for; the next inspection shows whether they are free. */
  failed: ({ diskId: string } & Cause)[];
  /** The read after the write found that the VM had started or otherwise changed. */
  changed: boolean;
}

export interface CheckResult {
  /** `failed` includes "could not check". `warning` is a limit on what can be proven or done. */
  status: "ok" | "warning" | "failed";
  subject: string;
  message: string;
  /** The exact rule or privilege to add, or step to take. It may have several lines. */
  remedy?: string;
}

/** Which permissions `check` should ask for. */
export interface Needs {
  detach: boolean;
  power: boolean;
  /** In observe mode, what `mode: recover` would need. A lack of it is only a warning. */
  later?: { detach: boolean; power: boolean };
  /** Only ask about permissions. Otherwise a provider may try writes that can change nothing. */
  askOnly?: boolean;
}

export interface Provider {
  readonly name: string;
  /** The CSI drivers whose volumes this provider owns. */
  readonly drivers: readonly string[];
  /** Where it connects, without credentials. Known before any login. */
  readonly endpoints: readonly string[];
  /** Every request of a detach has a precondition, so one that arrives after its disks have gone changes nothing. */
  readonly conditionalDetach: boolean;
  /** Set if its drivers' attacher publishes a disk again that has gone missing: how long that may take. */
  readonly republishMs?: number;
  /** It repeats what NodeVMs say, so `identify` answers for the node whatever the identifiers. */
  readonly secondHand?: boolean;

  /**
   * Starts the watch and keeps it going until `close`. `onChange` gets the id of a VM whose verdict or disks may have
   * changed, or undefined when any match or verdict may have (first sync, outage, a new VM). Resolves once the first
   * attempt has succeeded or failed; never rejects.
   */
  watch(onChange: (vmId?: string) => void): Promise<void>;

  /** `fresh` is as in `Inquiry`. Never rejects. */
  identify(identifiers: NodeIdentifiers, fresh: boolean): Promise<Identification>;

  /** From the cache: each VM that we may touch, and the handles of its removable disks, `asked` ones as spelt. */
  holders(): Iterable<{ vm: VmRef; handles: (asked?: readonly string[]) => readonly string[] }>;

  /** Never rejects: an error is `unknown`. */
  inspect(vm: VmRef, inquiry: Inquiry): Promise<Inspection>;

  /**
   * One batch, with a read before and after. It destroys nothing, and one refused disk does not stop the others.
   *
   * This and the power calls run in the background, and may take as long as their tasks do. R9: they throw
   * `UnansweredError` if a write left and its end was not seen. After any other outcome, nothing can still land.
   */
  detach(vm: VmRef, disks: readonly Disk[], preconditions: WritePreconditions): Promise<DetachResult>;

  /** Asks for a hard stop. Only a later inspection shows that it happened. */
  powerOff(vm: VmRef, preconditions: WritePreconditions): Promise<WriteResult>;

  /** Undoes `powerOff`, or makes a start that is owed, restoring what `preconditions.proof.memory` holds of how the VM ran. */
  powerOn(vm: VmRef, preconditions: WritePreconditions): Promise<WriteResult>;

  /** What the storage back end has to say against these volumes. For reports only: no step waits on it. Never rejects. */
  volumeHealth?(volumes: readonly Volume[]): Promise<({ handle: string } & Cause)[]>;

  /** Tests connection and permissions, going on after a failure. Never rejects. */
  check(needs: Needs): Promise<CheckResult[]>;

  /** Reads its files and Secrets again and takes up any change. If that throws, the last good values stay in use. */
  reload(): Promise<void>;

  close(): Promise<void>;
}

export interface ObjectRef {
  namespace: string;
  name: string;
}

/** Reads configuration from wherever it is kept. Each call reads anew, and fails with a `ConfigError`. */
export interface Sources {
  /** Set if the config was found in the cluster, and not named by the operator (R12). */
  readonly discovered?: { mayReadFiles: boolean };
  /** Decoded with `decodeText`. A relative path starts from the config file's folder. */
  file(path: string): Promise<{ text: string; path: string }>;
  /** Values as stored, since a password's bytes must not be changed. */
  secret(ref: ObjectRef): Promise<Record<string, Uint8Array>>;
  configMap(ref: ObjectRef): Promise<Record<string, string>>;
}

export interface ProviderContext {
  clock: Clock;
  log: Log;
  sources: Sources;
  /** The operator gave it by flags, so messages name those, and not its keys. */
  byFlags?: boolean;
  /** For reading a CSI driver's own objects. */
  workload: KubeClient;
  /** Toward each of the provider's APIs. */
  limits: Limits;
  /** How long one request may take. A task has no deadline. */
  deadlineMs: number;
  /** Reports each call to the infrastructure, for metrics. `operation` comes from a small fixed set. */
  onCall(operation: string, seconds: number, failed: boolean): void;
}

/** One entry of `providers:`. */
export type ProviderEntry = { name: string; type: string } & Record<string, unknown>;

/** A provider's config, found in the workload cluster. */
export interface Discovered {
  /** An entry of `providers:`, without its name. */
  keys: { type: string } & Record<string, unknown>;
  /** The object or file that holds it, for people. */
  origin: string;
}

export interface ClusterSearch {
  /** Undefined if the object does not exist, or if this account may not read it. */
  get<T = { data?: Record<string, string> }>(kind: string, ref: ObjectRef, apiVersion?: string): Promise<T | undefined>;
  /** R12: true only in a pod that runs on that cluster's own account. */
  readonly mayReadFiles: boolean;
  /** Adds a line to the error that is shown if no provider is found. */
  note(text: string): void;
}

/** All that the rest of the program knows of a kind of infrastructure. */
export interface ProviderType<Config extends ProviderEntry> {
  /** As people write it, then any products that are built on it. */
  names: [string, ...string[]];
  /** A strict object for one entry of `providers:`, with `type` as a literal. */
  schema: z.ZodType<Config>;
  /** The keys of an entry that say where its credentials are. */
  sourceKeys: readonly string[];
  /** Global flags, by the key of an entry that each sets. A `<file>` starts from the working directory. */
  flags: Readonly<Record<string, Option>>;
  /** The prefixes of the Node annotations that `identify` reads. The cache keeps no others. */
  nodeAnnotations?: readonly string[];
  /** Its CSI drivers whose attacher elects a leader as shipped. The bridge needs the right to read those Leases. */
  electingDrivers?: readonly string[];
  /** Runs if neither a flag nor a config names a provider. */
  discover(cluster: ClusterSearch): Promise<Discovered | undefined>;
  /** Reads the provider's configuration and throws `ConfigError` if it is bad. Makes no call to the infrastructure. */
  create(config: Config, context: ProviderContext): Promise<Provider>;
}
