import type { Access } from "../../src/kube/access.ts";
import type { Store } from "../../src/kube/store.ts";
import type { ClaimUser, Host, HostAttachment, Launcher, RunStrategy, StopDates, Vm, Vmi } from "./model.ts";

/** What messages call the API behind the port. */
export const INFRA_CLUSTER = "the infra cluster";

/** The answer to a cluster-wide read that the account may not make. */
export const DENIED = "denied";
export type Denied = typeof DENIED;

export interface Caches {
  vms: Store<Vm>;
  vmis: Store<Vmi>;
  launchers: Store<Launcher>;
  hosts: Store<Host>;
}

export interface WatchHealth {
  /** Why the caches are falling behind. */
  error: string | undefined;
  /** The server answers, but throttles us or asks for a new list. */
  slow?: boolean;
  /** Whether the account may watch hosts. */
  hosts: boolean;
}

export type WriteKind = "patch" | "deleteVmi" | "removeVolume" | "unplug" | "stop" | "start";

export interface VmEdit {
  removeVolumes?: readonly string[];
  runStrategy?: RunStrategy;
}

/**
 * All that the provider does to one namespace of the infra cluster. Reads bypass the caches, give undefined only for
 * an object that the server says is absent, and otherwise fail with a `KubeError`. Writes call `guard` last of all.
 */
export interface Port {
  readonly endpoint: string;
  readonly namespace: string;
  readonly caches: Caches;

  /** Keeps the caches filled until `close`. Reports its health, and resolves, once the first attempt has ended. */
  watch(onHealth: (health: WatchHealth) => void): Promise<void>;

  getVm(name: string): Promise<Vm | undefined>;
  getVmi(name: string): Promise<Vmi | undefined>;
  launchersOf(vmiUids: readonly string[]): Promise<Launcher[]>;
  getHost(name: string): Promise<Host | undefined | Denied>;
  getDataVolume(name: string): Promise<{ uid: string } | undefined>;
  /** `boundTo` names the infra cluster's PersistentVolume. */
  getClaim(name: string): Promise<{ boundTo: string | undefined } | undefined>;
  /** It reads the hosts only if the VM's own record dates its stop. */
  getStopDates(vm: Vm): Promise<StopDates>;

  listVms(): Promise<Vm[]>;
  listVmis(): Promise<Vmi[]>;
  listPods(): Promise<{ launchers: Launcher[]; claimUsers: ClaimUser[] }>;
  listHosts(): Promise<Host[] | Denied>;
  listAttachments(): Promise<HostAttachment[] | Denied>;

  /** One patch, which fails as `conflict` unless the VM still has this UID and version. */
  editVm(vm: Vm, edit: VmEdit, guard: () => void): Promise<Vm>;
  /** Fails as `conflict` unless the VMI still has this UID and version. */
  deleteVmi(vmi: Vmi, guard: () => void): Promise<void>;
  /** Hot-unplugs from the running VMI. `mirrored`: hot-plug is declarative, so the VMI follows its VM's spec. */
  unplug(name: string, volume: string, guard: () => void): Promise<"accepted" | "mirrored">;
  /** Asks KubeVirt to take a volume out of the VM and its instance. It takes no precondition. */
  removeVolume(name: string, volume: string, guard: () => void): Promise<void>;
  /** With no grace period. */
  stop(name: string, guard: () => void): Promise<void>;
  start(name: string, guard: () => void): Promise<void>;

  /** Sends a write that can change nothing, and fails if it is refused. Only a patch is aimed at `vm`. */
  tryWrite(kind: WriteKind, vm: Vm | undefined): Promise<void>;
  missingAccess(wanted: readonly Access[]): Promise<Access[]>;
  reload(): Promise<void>;
  close(): void;
}
