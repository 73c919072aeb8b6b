/** All that the provider asks of one vCenter. SOAP implements it, and so does the simulation's model. */
import type { CnsVolume, DiskFacts, HostFacts, TaskFacts, VmFacts, VmReading } from "./model.ts";

/** An answer of "no" from vCenter, or the lack of an answer. Its message holds no credential. */
export class VSphereError extends Error {
  override readonly name = "VSphereError";
  /** vCenter's fault type, such as `NoPermission`. Undefined if no well-formed answer came. */
  readonly fault: string | undefined;
  /** The object that the fault names. */
  readonly object: { type: string; id: string } | undefined;
  /** Worth another try at once, if the call was a read. */
  readonly transient: boolean = false;
  /** The request was turned away unread, as with HTTP 429. */
  readonly refused: boolean = false;
  /** HTTP 429 or 503. */
  readonly throttled: boolean = false;

  constructor(message: string, details: Partial<Omit<VSphereError, keyof Error>> = {}) {
    super(message);
    Object.assign(this, details);
  }
}

export function isFault(error: unknown, ...faults: string[]): error is VSphereError {
  return error instanceof VSphereError && faults.includes(error.fault ?? "");
}

export interface WatchListener {
  /** `change` holds the properties that were set or unset. */
  vm(id: string, change: Partial<VmFacts> | undefined): void;
  host(id: string, change: Partial<HostFacts> | undefined): void;
  /** A full listing is about to be delivered. Whatever it has not mentioned by `synced` is gone. */
  listing(): void;
  synced(): void;
  /** Outside a listing, all that has changed is delivered. Until then a VM may be newer or older than a host. */
  caughtUp(): void;
  broken(problem: string): void;
}

export interface VCenter {
  /** `host:port` */
  readonly endpoint: string;
  /** `about.instanceUuid` */
  instance(): Promise<string>;
  /** Keeps the listener current until `close`. Resolves after the first `synced` or `broken`. */
  watch(listener: WatchListener): Promise<void>;

  /** Undefined only when vCenter says that this very object does not exist. */
  readVm(id: string): Promise<VmReading | undefined>;
  /** Undefined if it does not exist, or the account can't see it. */
  readHost(id: string): Promise<HostFacts | undefined>;
  /** Every VM of that BIOS UUID in the configured datacenters, or `anywhere` in this vCenter. */
  findByUuid(uuid: string, anywhere?: boolean): Promise<string[]>;
  /** Every VM and host of the configured datacenters. The disks make the answer many times larger. */
  listAll(withDisks?: boolean): Promise<{ vms: VmFacts[]; hosts: HostFacts[] }>;
  /** CNS leaves out the ids that it does not know. */
  queryVolumes(ids: readonly string[]): Promise<CnsVolume[]>;
  /** Those that the account lacks on a VM, or on the root folder. */
  missingPrivileges(vmId: string | undefined, privileges: readonly string[]): Promise<string[]>;

  /**
   * Starts one task that removes the devices and keeps their files, and gives its id. `guard` runs just before the
   * request leaves.
   */
  removeDisks(vmId: string, changeVersion: string, disks: readonly DiskFacts[], guard: () => void): Promise<string>;
  setPower(vmId: string, on: boolean, guard: () => void): Promise<string>;
  /** Undefined only when vCenter says that this very task does not exist. */
  readTask(id: string): Promise<TaskFacts | undefined>;
  /** Only asks. A task that is cancelled ends with the fault `RequestCanceled`. */
  cancelTask(id: string, guard: () => void): Promise<void>;

  close(): Promise<void>;
}

/** What the workload cluster knows that vCenter does not. */
export interface Workload {
  /** The CSI driver's record of which first-class disk each migrated in-tree path became. */
  migrations(): Promise<{ path: string; id: string }[]>;
  /** The CSI node ids of the cluster's nodes. */
  nodeIds(): Promise<string[]>;
  /** The handles of the cluster's PVs of this provider's drivers. */
  volumeHandles(): Promise<string[]>;
}
