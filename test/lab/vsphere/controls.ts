import type { LabDisk, LabVm } from "../infra.ts";
import type { Simulator } from "./simulator.ts";

export interface VmOptions {
  host?: string;
  /** Of a new host. The default is `dc1`. `eu/north` is in a folder. */
  datacenter?: string;
  /** The BIOS UUID, in vCenter's byte order. */
  uuid?: string;
  /** The guest reports its UUID with the bytes of the first three groups reversed. */
  swappedUuid?: boolean;
}

/** What vCenter shows of a VM, whatever its guest does. */
export interface VmMarks {
  /** The bridge's accounts have no permission on it. */
  hidden?: boolean;
  template?: boolean;
  connectionState?: "connected" | "disconnected" | "orphaned" | "inaccessible" | "invalid";
  faultToleranceState?: "notConfigured" | "disabled" | "enabled" | "needSecondary" | "starting" | "running";
  vmFailoverInProgress?: boolean;
  /** How long each of the bridge's tasks runs on this VM. Zero leaves it to the settings. */
  taskMs?: number;
}

export type HostConnection = "connected" | "notResponding" | "disconnected";
export type HaState =
  "master" | "connectedToMaster" | "hostDown" | "networkIsolated" | "networkPartitionedFromMaster" | "fdmUnreachable";
/**
 * `migrated` is an in-tree VMDK registered as a first-class disk. `multiWriter` is one that takes no lock. `supervisor`
 * has a Tanzu guest cluster's handle, which is not its id.
 */
export type DiskKind = "fcd" | "inTree" | "migrated" | "multiWriter" | "supervisor" | "file";
export type TaskState = "queued" | "running" | "success" | "error" | "cancelled";

export interface Settings {
  /** The most objects in a page of properties, updates or volumes. The default is 100. */
  pageSize?: number;
  /** How long a reconfigure of the bridge's runs, refused or not. The default is 4 s. The driver's take no time. */
  reconfigureMs?: number;
  /** How long a power-on or power-off of the bridge's runs. The default is 30 ms. */
  powerMs?: number;
  /** A running task can be cancelled. By default only a queued one can. */
  cancelRunning?: boolean;
  /** The CSI driver is v2.5, which fails to detach from a VM that it can't find. */
  oldDriver?: boolean;
}

export interface Counts {
  logins: number;
  failedLogins: number;
  /** Logins that are still open. */
  sessions: number;
  /** By SOAP operation. */
  calls: Record<string, number>;
}

export function swapUuid(uuid: string): string {
  const swapped = (group: string, index: number) => (index < 3 ? group.match(/../g)!.toReversed().join("") : group);
  return uuid.split("-").map(swapped).join("-");
}

export function vmControls({ order }: Simulator) {
  const beginTask = async (vm: string, name: string, host?: string) => {
    await order("beginTask", { vm, name });
    return () => order("finishTask", { vm, host });
  };
  return {
    async createVm(name: string, { swappedUuid, ...options }: VmOptions = {}): Promise<LabVm> {
      const uuid = await order<string>("createVm", { name, ...options });
      return {
        name,
        providerId: `vsphere://${uuid}`,
        systemUuid: swappedUuid ? swapUuid(uuid) : uuid,
        csiNodeId: uuid,
      };
    },
    /** Running VMs, named `prefix-0` and up, that have no guest in the lab. */
    createBystanders: (prefix: string, count: number, where: Pick<VmOptions, "host" | "datacenter"> = {}) =>
      order("createBystanders", { name: prefix, count, ...where }),
    describeVm: (vm: string) =>
      order<{ moRef: string; uuid: string; instanceUuid: string; host: string }>("describe", { vm }),
    kill: (vm: string) => order("kill", { vm }),
    /** Fails if a disk that the VM lists is locked by another. */
    start: (vm: string) => order("start", { vm }),
    freeze: (vm: string) => order("suspend", { vm }),
    thaw: (vm: string) => order("start", { vm }),
    migrate: (vm: string, toHost?: string) => beginTask(vm, "RelocateVM_Task", toHost),
    beginShutdown: (vm: string) => beginTask(vm, "PowerOffVM_Task"),
    /** The VM shows as off, with a power-on in `recentTask`, until the result is called. */
    beginPowerOn: (vm: string) => beginTask(vm, "PowerOnVM_Task"),
    /** vSphere HA starts a dead VM on another host, with the disks that it lists. */
    failOver: (vm: string, toHost?: string) => order("failOver", { vm, host: toHost }),
    /** vSphere HA registers a dead VM on another host, and leaves it off. */
    registerElsewhere: (vm: string) => order("registerElsewhere", { vm }),
    markVm: (vm: string, set: VmMarks) => order("mark", { vm, set }),
    /** The bridge's tasks on the VM stay queued until the result is called. Everyone else's overtake them. */
    async holdTasks(vm: string) {
      await order("mark", { vm, set: { holdTasks: true } });
      return () => order("mark", { vm, set: { holdTasks: false } });
    },
    /** The bridge's tasks on the VM, oldest first. */
    tasksOf: (vm: string) => order<TaskState[]>("tasksOf", { vm }),
    /** The disks that the VM has now can't be removed until the result is called. */
    async snapshot(vm: string) {
      await order("snapshot", { vm, on: true });
      return () => order("snapshot", { vm, on: false });
    },
    /** Takes finished tasks out of `recentTask`, as ten minutes would. */
    forgetTasks: (vm: string) => order("forgetTasks", { vm }),
    cloneIdentity: (vm: string, twin: string) => order("clone", { vm, name: twin }),
    /** The VM leaves the inventory. A guest that runs keeps its disks and their locks. */
    unregisterVm: (vm: string) => order("unregister", { vm }),
    deleteVm: (vm: string) => order("delete", { vm }),
  };
}

export function hostControls({ order }: Simulator) {
  /** With no `haState`, the host is outside vSphere HA. */
  const setHost = (host: string, connection: HostConnection, haState?: HaState) =>
    order("setHost", { host, connection, haState });
  return {
    setHost,
    /** HA says `hostDown` either way: a host cut off from network and storage heartbeats looks the same. */
    async loseHost(host: string, guests: "die" | "live") {
      await setHost(host, "notResponding", "hostDown");
      if (guests === "die") await order("killGuests", { host });
    },
    restoreHost: (host: string) => setHost(host, "connected", "connectedToMaster"),
  };
}

export function diskControls({ order }: Simulator) {
  return {
    async createDisk(name: string, options: { shared?: boolean; kind?: DiskKind } = {}): Promise<LabDisk> {
      const { kind = options.shared ? "file" : "fcd" } = options;
      const handle = await order<string>("createDisk", { name, kind });
      const type = kind === "file" ? "vSphere CNS File Volume" : "vSphere CNS Block Volume";
      return handle.endsWith(".vmdk") ? { handle } : { handle, volumeAttributes: { type } };
    },
    /** Its first-class id, if it has one, and its path as a VM shows it. */
    describeDisk: (handle: string) => order<{ id: string; path: string }>("describeDisk", { handle }),
    deleteDisk: (handle: string) => order("deleteDisk", { handle }),
    /** CNS forgets the volume. Its disk stays intact, and attached. */
    loseFromCns: (handle: string) => order("markDisk", { handle, set: { lost: true } }),
    /** Every removal of this disk, by anyone, fails with `message` until the result is called. */
    async failDetach(handle: string, message = "The disk could not be detached.", { faultHasIndex = false } = {}) {
      await order("markDisk", { handle, set: { detachFault: message, faultHasIndex } });
      return () => order("markDisk", { handle, set: { detachFault: "" } });
    },
    /** An administrator adds the disk by a plain reconfigure, which only a lock stops. */
    plug: (handle: string, vm: string) => order("plug", { handle, vm }),
    /** Waits for the VM's running task. CNS refuses a disk that another VM lists. */
    publish: (handle: string, nodeId: string) => order("publish", { handle, nodeId }),
    unpublish: (handle: string, nodeId: string) => order("unpublish", { handle, nodeId }),
    listVolumes: () => order<Record<string, string[]>>("listVolumes"),
    /** File volumes are no devices, so they are not among these. */
    disksOf: (vm: string) => order<string[]>("disksOf", { vm }),
  };
}

export function apiControls({ order }: Simulator) {
  return {
    configure: (set: Settings) => order("configure", { set }),
    counts: () => order<Counts>("counts"),
    /** Ends every login, as idling would, and leaves the connections open. */
    expireSessions: () => order("endSessions"),
    async restartApi() {
      await order("closeConnections");
      await order("endSessions");
    },
  };
}
