/** The infra cluster's objects. The model keeps them flat, and hands them out as the API would, for the provider to parse. */
import type { RunStrategy } from "../../providers/kubevirt/model.ts";
import { wallTime } from "./kernel.ts";
import { flatTable } from "./table.ts";

interface Row {
  name: string;
  uid: string;
  version: string;
  deleting?: boolean;
}

export interface Vm extends Row {
  cluster: string;
  firmwareUuid: string;
  generation: number;
  runStrategy: RunStrategy;
  /** The boot disk, then the hot-plugged ones. */
  volumes: readonly string[];
  /** From here on, its status. */
  adding: readonly string[];
  removing: readonly string[];
  requests: readonly { action: "Start" | "Stop"; uid?: string }[];
  created?: boolean;
  seenStrategy?: RunStrategy;
  desiredGeneration?: number;
  observedGeneration?: number;
  startFailure?: { vmiUid: string; count: number; retryAt: number };
}

export interface Vmi extends Row {
  cluster: string;
  firmwareUuid: string;
  owner: string;
  vmGeneration: number;
  graceSeconds: number;
  volumes: readonly string[];
  phase: "" | "Pending" | "Scheduling" | "Scheduled" | "Running" | "Succeeded" | "Failed";
  /** It has been Running. */
  ran?: boolean;
  /** The VM controller has removed its finalizer. */
  released?: boolean;
  host?: string;
  /** The reason of a false Ready condition. */
  unready?: string;
  unschedulable?: boolean;
  paused?: boolean;
  pods: readonly { uid: string; host?: string }[];
  /** The phase of each hot-plugged volume. */
  volumeStatus: Readonly<Record<string, string>>;
  migration?: { sourceNode: string; targetNode: string; targetPod: string; completed?: boolean; failed?: boolean };
}

export interface Launcher extends Row {
  vmiName: string;
  vmiUid: string;
  /** `temporary` only has WaitForFirstConsumer storage bound. `target` was made for a migration. */
  role?: "temporary" | "target";
  host?: string;
  unschedulable?: boolean;
  /** `lost` is ContainerStatusUnknown. */
  compute?: "waiting" | "running" | "terminated" | "lost";
  probeFails?: boolean;
}

/** An `hp-volume` pod. KubeVirt replaces one pod for all volumes, which lives as long for each as one pod apiece. */
export interface AttachmentPod extends Row {
  launcherUid: string;
  host: string;
  claim: string;
  running?: boolean;
}

export interface HostNode extends Row {
  ready: boolean;
  readyChangedAt: number;
  heartbeatAt: number;
  /** The label that virt-handler keeps. */
  schedulable: boolean;
  boots: number;
  /** The annotation: which boot it names, and when it was written. */
  fence?: { boot: number; at: number };
  /** The out-of-service taint that evicts. */
  outOfService?: boolean;
  /** The rest are set only where `watch-hosts` runs. */
  uuid?: string;
  postedAt?: number;
  /** When a watcher wrote Ready=False. */
  markedAt?: number;
  annotations?: Readonly<Record<string, string>>;
  taints?: readonly { key: string; value?: string; effect: string }[];
  cordoned?: boolean;
  controlPlane?: boolean;
}

export class Objects {
  readonly vms = flatTable<Vm>();
  readonly vmis = flatTable<Vmi>();
  readonly launchers = flatTable<Launcher>();
  readonly attachmentPods = flatTable<AttachmentPod>();
  readonly nodes = flatTable<HostNode>();

  podsOf = (vmi: Vmi) => this.launchers.all().filter((pod) => pod.vmiUid === vmi.uid);
  attachmentsOf = (pod: Launcher) => this.attachmentPods.all().filter((each) => each.launcherUid === pod.uid);

  editSpec(vm: Vm, spec: Partial<Pick<Vm, "volumes" | "runStrategy">>) {
    const same = Object.entries(spec).every(([key, value]) => String(vm[key]) === String(value));
    return same ? vm : this.vms.put({ ...vm, ...spec, generation: vm.generation + 1 });
  }

  /** A pod that no host has taken goes at once. Any other waits for its kubelet. */
  deletePod(pod: Launcher) {
    if (pod.host) this.launchers.change(pod.name, { deleting: true });
    else this.launchers.remove(pod.name);
  }
}

export const isFinal = (vmi: Vmi) => vmi.phase === "Succeeded" || vmi.phase === "Failed";
export const hasEnded = (pod: Launcher) => pod.compute === "terminated" || pod.compute === "lost";
export const without = (names: readonly string[], name: string): readonly string[] =>
  names.filter((each) => each !== name);

const SOME_TIME = wallTime(0);

function metadataOf({ name, uid, version, deleting }: Row, more: object) {
  return { name, uid, resourceVersion: version, deletionTimestamp: deleting ? SOME_TIME : undefined, ...more };
}

function condition(type: string, falseBecause: string | undefined) {
  return { type, status: falseBecause ? "False" : "True", reason: falseBecause };
}

function specOf({ volumes, firmwareUuid }: Vm | Vmi) {
  return {
    volumes: volumes.map((name, index) => ({ name, dataVolume: { name, hotpluggable: index > 0 } })),
    domain: { firmware: { uuid: firmwareUuid }, devices: { disks: volumes.map((name) => ({ name })) } },
  };
}

export function rawVm(vm: Vm): any {
  const { adding, removing, startFailure: failure } = vm;
  return {
    metadata: metadataOf(vm, { labels: { cluster: vm.cluster }, generation: vm.generation }),
    spec: { runStrategy: vm.runStrategy, template: { spec: specOf(vm) } },
    status: {
      created: vm.created,
      runStrategy: vm.seenStrategy,
      desiredGeneration: vm.desiredGeneration,
      observedGeneration: vm.observedGeneration,
      stateChangeRequests: vm.requests,
      volumeRequests: [
        ...adding.map((name) => ({ addVolumeOptions: { name, volumeSource: { dataVolume: { name } } } })),
        ...removing.map((name) => ({ removeVolumeOptions: { name } })),
      ],
      startFailure: failure && {
        lastFailedVMIUID: failure.vmiUid,
        consecutiveFailCount: failure.count,
        retryAfterTimestamp: wallTime(failure.retryAt),
      },
    },
  };
}

export function rawVmi(vmi: Vmi, probes: boolean): any {
  const conditions = [condition("Ready", vmi.unready)];
  if (vmi.paused) conditions.push(condition("Paused", undefined));
  if (vmi.unschedulable) conditions.push(condition("PodScheduled", "Unschedulable"));
  return {
    metadata: metadataOf(vmi, {
      labels: { cluster: vmi.cluster },
      annotations: { "kubevirt.io/vm-generation": String(vmi.vmGeneration) },
      ownerReferences: [{ kind: "VirtualMachine", uid: vmi.owner }],
    }),
    spec: { ...specOf(vmi), terminationGracePeriodSeconds: vmi.graceSeconds, readinessProbe: probes ? {} : undefined },
    status: {
      phase: vmi.phase || undefined,
      phaseTransitionTimestamps: [...(vmi.ran ? [{ phase: "Running" }] : []), { phase: vmi.phase }],
      nodeName: vmi.host,
      conditions,
      activePods: Object.fromEntries(vmi.pods.map(({ uid, host }) => [uid, host ?? ""])),
      volumeStatus: Object.entries(vmi.volumeStatus).map(([name, phase]) => ({
        name,
        phase,
        hotplugVolume: {},
        persistentVolumeClaimInfo: { claimName: name },
      })),
      migrationState: vmi.migration,
    },
  };
}

const STATES = {
  waiting: { waiting: { reason: "ContainerCreating" } },
  running: { running: { startedAt: SOME_TIME } },
  terminated: { terminated: { reason: "Completed", startedAt: SOME_TIME } },
  lost: { terminated: { reason: "ContainerStatusUnknown", exitCode: 137 } },
};
const PHASES = { waiting: "Pending", running: "Running", terminated: "Succeeded", lost: "Failed" };

export function rawLauncher(pod: Launcher): any {
  const { compute, role } = pod;
  const labels = { "kubevirt.io": "virt-launcher", "kubevirt.io/created-by": pod.vmiUid };
  const annotations = { "kubevirt.io/domain": pod.vmiName };
  if (role === "temporary") annotations["kubevirt.io/ephemeral-provisioning"] = "true";
  if (role === "target") labels["kubevirt.io/migrationJobUID"] = annotations["kubevirt.io/migrationJobName"] = pod.uid;
  const scheduled = pod.host ?? pod.unschedulable;
  return {
    metadata: metadataOf(pod, { labels, annotations }),
    spec: { nodeName: pod.host, terminationGracePeriodSeconds: 60 },
    status: {
      phase: PHASES[compute ?? "waiting"],
      conditions: scheduled ? [condition("PodScheduled", pod.host ? undefined : "Unschedulable")] : [],
      containerStatuses: compute && [
        { name: "compute", state: STATES[compute], ready: compute === "running" && !pod.probeFails },
      ],
    },
  };
}

export function rawAttachmentPod(pod: AttachmentPod): any {
  const ownerReferences = [{ kind: "Pod", uid: pod.launcherUid }];
  return {
    metadata: metadataOf(pod, { labels: { "kubevirt.io": "hotplug-disk" }, ownerReferences }),
    spec: { nodeName: pod.host, volumes: [{ persistentVolumeClaim: { claimName: pod.claim } }] },
  };
}

export function rawNode(node: HostNode): any {
  const bootID = `boot-${node.boots}`;
  const annotations = { ...node.annotations, "kubevirt.io/heartbeat": wallTime(node.heartbeatAt) };
  if (node.fence) annotations["nodebridge.io/fenced"] = `boot-${node.fence.boot}`;
  const owner = (manager: string, at: number, key: string) => ({
    manager,
    time: wallTime(at),
    fieldsV1: { "f:metadata": { "f:annotations": { [`f:${key}`]: {} } } },
  });
  const postedAt = node.postedAt === undefined ? undefined : wallTime(node.postedAt);
  const managedFields = [
    owner("virt-handler", node.heartbeatAt, "kubevirt.io/heartbeat"),
    ...(node.fence ? [owner("kubectl-annotate", node.fence.at, "nodebridge.io/fenced")] : []),
    ...(postedAt ? [{ manager: "kubelet", time: postedAt }] : []),
  ];
  const status = node.ready ? "True" : node.markedAt === node.readyChangedAt ? "False" : "Unknown";
  const evicting = node.outOfService ? [{ key: "node.kubernetes.io/out-of-service", effect: "NoExecute" }] : [];
  const role = node.controlPlane && { "node-role.kubernetes.io/control-plane": "" };
  return {
    metadata: metadataOf(node, {
      labels: { "kubevirt.io/schedulable": String(node.schedulable), ...role },
      annotations,
      managedFields,
    }),
    spec: { taints: [...evicting, ...(node.taints ?? [])], unschedulable: node.cordoned },
    status: {
      conditions: [
        { type: "Ready", status, lastTransitionTime: wallTime(node.readyChangedAt), lastHeartbeatTime: postedAt },
      ],
      nodeInfo: { bootID, systemUUID: node.uuid },
    },
  };
}
