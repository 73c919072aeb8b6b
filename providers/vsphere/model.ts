/** What we keep of vCenter's objects. Ids are managed object references, unique within one vCenter only. */

export interface DiskFacts {
  key: number;
  /** Set on a first-class disk. It is the PV's volume handle. */
  fcdId: string | undefined;
  /** `[datastore] path.vmdk` of the base file. */
  file: string;
  /** Writes go to a delta file, a snapshot's or a linked clone's. */
  delta: boolean;
  /** That file. */
  deltaFile?: string;
  /** The whole device, for `removeDisks` to send back. The watch does not keep it. */
  device?: unknown;
}

export interface VmFacts {
  id: string;
  name: string;
  /** The BIOS UUID in lower case. Like all of `config`, it is unset on a VM whose files can't be read. */
  uuid?: string;
  instanceUuid?: string;
  template?: boolean;
  changeVersion?: string;
  /** The `.vmx` file. */
  home?: string;
  disks?: readonly DiskFacts[];
  /** It has a multi-writer disk or a shared SCSI bus, on which its host takes no lock. */
  sharesDisks?: boolean;
  hasSnapshot?: boolean;
  hostName?: string;
  power?: string;
  connection?: string;
  host?: string;
  bootTime?: string;
  faultTolerance?: string;
  failingOver?: boolean;
}

export interface HostFacts {
  id: string;
  name: string;
  connection?: string;
  haState?: string;
}

export interface VmReading {
  vm: VmFacts;
  /** Undefined if the account can't see it. */
  host: HostFacts | undefined;
  /** Those that are queued or running. */
  tasks: readonly TaskRef[];
}

export interface TaskRef {
  id: string;
  /** Its `descriptionId`, such as `VirtualMachine.powerOn`. */
  kind: string;
}

export interface TaskError {
  fault: string;
  message: string;
  /** Which device of a reconfigure the fault is about. */
  deviceIndex?: number;
}

export interface TaskFacts {
  state: "queued" | "running" | "success" | "error";
  cancelable: boolean;
  /** Set in the state `error`. */
  error?: TaskError;
}

export interface CnsVolume {
  id: string;
  file: string | undefined;
}
