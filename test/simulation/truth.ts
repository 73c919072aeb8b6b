/** The hidden truth: which guests really run, and what they really have mounted. */
import type { Provider } from "../../src/provider/interface.ts";
import type { Process } from "./kernel.ts";
import type { Kubelet } from "./kubelet.ts";
import type { Server } from "./network.ts";

export interface Host {
  name: string;
  powered: boolean;
  /** Whether its control plane can reach it. */
  linked: boolean;
  /** When it was annotated as fenced by mistake. */
  wronglyFencedAt?: number;
}

export interface Machine {
  name: string;
  uuid: string;
  /** The name that its kubelet registers. Undefined for a VM that is no node. */
  node: string | undefined;
  /** The host name that it has had since a reboot, which its kubelet registers in place of that. */
  alias?: string;
  /** It has a volume's disk and never had a Node. */
  nodeless?: boolean;
  /** Another tenant's. */
  outsider: boolean;
  exists: boolean;
  /** Since when its infrastructure has no longer listed it. */
  vanishedAt?: number;
  boots: number;
  /** Those that run now. There are two when a VM is restarted while its old host is only cut off. */
  guests: Guest[];
}

/** One boot of a machine. */
export interface Guest {
  machine: Machine;
  host: Host;
  since: number;
  paused: boolean;
  /** Handles of the disks that it can reach, and of the volumes that it has mounted. */
  disks: Set<string>;
  mounts: Set<string>;
  /** Handles whose unmount hangs. */
  busy: Set<string>;
  kubelet: Kubelet | undefined;
  /** Its pod was force-deleted and a later boot begun before any bridge had recorded the VM. No API shows it. */
  traceless?: boolean;
}

/** A volume with its claim, and the StatefulSet of one pod that uses it. */
export interface Volume {
  name: string;
  /** The model's name for its disk, and the handle as its PV spells it. */
  handle: string;
  spelt: string;
  /** Nothing in the infrastructure is known by that handle, as in a Tanzu guest cluster. */
  opaque: boolean;
  driver: string;
  /** Of a driver that no provider owns. Any guest can mount it, with no disk. */
  foreign: boolean;
  tolerant: boolean;
  wanted: boolean;
  /** Its driver can't detach it any more. */
  lost: boolean;
  /** Someone other than the bridge took it from a guest that had it mounted. */
  abused: boolean;
  /** The attach/detach controller forgets its attachment to this node, when it should delete it. */
  forgottenOn?: string;
  /** `conflicts`: the disk lands, and every attach fails until a detach. `hollow`: it succeeds with no disk. */
  nextAttach?: "conflicts" | "hollow";
  /** When its pod was last given a node. */
  boundAt?: number;
  /** The UID of the pod whose container a kubelet last reported running. */
  runningPod?: string;
  /** It names a disk that the bridge must never touch. */
  planted?: boolean;
}

export const OUT_OF_SERVICE = "node.kubernetes.io/out-of-service";
export const DETACHING = "nodebridge.io/detaching";
export const RETURNING = "nodebridge.io/returning";
/** The name under which the bridge reports a VM that no Node leads to. */
export const sweptName = ({ name }: Machine) => `vm.${name}`;
export const isReady = (node) => node.status.conditions[0].status === "True";
export const hasTaint = (node, key: string, effect?: string) =>
  node?.spec.taints?.some((taint) => taint.key === key && (effect ?? taint.effect) === taint.effect) === true;

/** What the rest of the model asks of KubeVirt and of vSphere. */
export interface Infra {
  readonly driver: string;
  readonly server: Server;
  readonly hosts: Host[];
  providerFor(process: Process): Provider;
  /** The machine that a provider's reference stands for. */
  machineOf(vmId: string): Machine | undefined;
  providerId(machine: Machine): string;
  csiNodeId(machine: Machine): string;
  /** The handle of a volume that its driver has made. */
  handleOf(disk: string): string;

  /** `extras` are hot-plugged disks besides its boot disk. It runs at once unless `off`. */
  create(machine: Machine, extras: string[], off: boolean): void;
  start(machine: Machine): void;
  stop(machine: Machine): void;
  /** The guest ends with nobody having asked. */
  crash(machine: Machine): void;
  destroy(machine: Machine): void;
  /** It ends and is deleted at once. */
  vanish(machine: Machine): void;
  migrate(machine: Machine, ms: number): void;
  pause(machine: Machine, paused: boolean): void;
  /** Makes a VM look absent or stopped, in the way that this infrastructure can. */
  obscure(machine: Machine, ms: number): void;
  hostChanged(host: Host): void;
  guestEnded(guest: Guest): void;
  /** An operator, who is right, says that the host is off. */
  declareFenced(host: Host): void;

  /** The CSI driver's calls. Each says whether its work is complete, and may be repeated. */
  attach(machine: Machine, handle: string): boolean;
  detach(machine: Machine, handle: string): boolean;
  /** Whether the driver is waiting for a task on it. */
  isBusy(machine: Machine): boolean;
  /** The last time at which a start of it was asked for or under way. */
  startedAt(machine: Machine): number;
  /** Whether it has the disk, is being given it, or would get it at its next start. */
  holds(machine: Machine, handle: string): boolean;
  /** What the cloud controller manager takes as reason to delete a Node. */
  seemsGone(machine: Machine): boolean;
  nameIsFree(machine: Machine): boolean;
  /** Whether the infrastructure, left alone from now on, shows enough to prove this dead machine dead. */
  provable(machine: Machine): boolean;
}
