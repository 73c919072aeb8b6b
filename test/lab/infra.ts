/** The contract between the lab's core and each infrastructure, so that one scenario runs on both. */
import type { KubeClient } from "../../src/kube/client.ts";

/** What an infrastructure tells the hidden truth. It reports what really happens, never what its API shows. */
export interface Physics {
  /** The guest began to run (its kubelet starts), froze with its mounts kept, or stopped (its mounts are gone). */
  guest(vm: string, state: "running" | "frozen" | "off"): void;
  /** The disks that this VM's guest can reach are now exactly these handles. */
  disks(vm: string, handles: string[]): void;
  /** A disk's data, or a VM, was destroyed by something other than the test. */
  destroyed(what: string): void;
}

export interface LabVm {
  /** Unique within the lab. */
  name: string;
  providerId: string;
  /** As the guest reports it in `nodeInfo.systemUUID`. */
  systemUuid: string;
  csiNodeId: string;
  nodeAnnotations?: Record<string, string>;
}

export interface LabDisk {
  handle: string;
  volumeAttributes?: Record<string, string>;
}

/** An endpoint that the bridge should use instead of the real one: the lab's fault proxy. */
export interface Detour {
  url: string;
  caPem: string;
}

export interface InfraWrite {
  vm: string;
  action: "detach" | "deleteInstance" | "powerOff" | "powerOn" | "other";
  /** When the API received it, in milliseconds since the epoch. */
  at: number;
}

export interface InfraOptions {
  physics: Physics;
  /** A scratch folder of its own. */
  directory: string;
}

/** Each infrastructure adds options and controls of its own. Every change resolves once `Physics` has heard of it. */
export interface LabInfra {
  readonly type: "kubevirt" | "vsphere";
  readonly driver: string;
  /** The API that the bridge talks to, for a fault proxy to stand before. */
  readonly upstream: Detour;
  /** KubeVirt: the infra cluster as its administrator. */
  readonly admin?: KubeClient;

  /** An entry for the config file's `providers:`, with the least rights that `deploy/` documents. */
  providerConfig(options?: { via?: Detour; readOnly?: boolean }): Promise<Record<string, unknown>>;

  /** Creates a VM with a boot disk and starts it. VMs that name no host share a healthy one. */
  createVm(name: string, options?: { host?: string }): Promise<LabVm>;
  createDisk(name: string, options?: { shared?: boolean }): Promise<LabDisk>;
  /** Deletes the volume at the back end. */
  deleteDisk(handle: string): Promise<void>;

  /** The CSI driver's ControllerPublishVolume and ControllerUnpublishVolume, with its real faults and messages. */
  publish(handle: string, csiNodeId: string): Promise<void>;
  unpublish(handle: string, csiNodeId: string): Promise<void>;
  /** Handles that the VM holds or would get back at its next start, without its boot disk. */
  disksOf(vm: string): Promise<string[]>;

  /** The guest dies at once, and none runs until `start`. The VM keeps its disks, and may be waiting for a host. */
  kill(vm: string): Promise<void>;
  start(vm: string): Promise<void>;
  /** Pause or suspend. */
  freeze(vm: string): Promise<void>;
  thaw(vm: string): Promise<void>;
  /** Begins a migration that lasts until the result is called. */
  migrate(vm: string): Promise<() => Promise<void>>;
  /** Begins a shutdown in which the guest runs on until the result is called. */
  beginShutdown(vm: string): Promise<() => Promise<void>>;
  deleteVm(vm: string): Promise<void>;
  /** Makes a second VM that the same clues match. */
  cloneIdentity(vm: string, twin: string): Promise<void>;
  /** The API loses sight of the host and shows stale state. Its guests die with it or run on. */
  loseHost(host: string, guests: "die" | "live"): Promise<void>;
  restoreHost(host: string): Promise<void>;

  /** Each write that the bridge's account has made here, oldest first. */
  bridgeWrites(): Promise<InfraWrite[]>;
  /** Hands over the complaints of a hidden truth of its own, such as one about hosts. */
  violations?(): string[];
  /** Kills the API's process, or drops its logins and connections, and brings it back with its state. */
  restartApi(): Promise<void>;
  stop(): Promise<void>;
}
