/** From the API's objects to the model's. A field that is missing reads as the side that proves nothing. */
import { v5 as uuidV5 } from "uuid";
import type { KubeObject, ObjectMeta } from "../../src/kube/client.ts";
import type { Versioned } from "../../src/kube/store.ts";
import { clip } from "../../src/support/text.ts";
import type { ClaimUser, Launcher, Plug, Vm, Vmi } from "./model.ts";
import { RUN_STRATEGIES } from "./model.ts";
import type { ManagedFields } from "./slim-host.ts";
import type { Selector } from "../../src/kube/selector.ts";

export { type RawNode, slimHost } from "./slim-host.ts";

interface VolumeSource {
  dataVolume?: { name: string; hotpluggable?: boolean };
  persistentVolumeClaim?: { claimName: string; hotpluggable?: boolean };
}

interface InstanceSpec {
  terminationGracePeriodSeconds?: number;
  volumes?: ({ name: string } & VolumeSource)[];
  domain?: {
    firmware?: { uuid?: string };
    devices?: { disks?: { name: string; bootOrder?: number; serial?: string }[] };
  };
}

type Conditions = { type: string; status: string; reason?: string }[];

export interface RawVm extends KubeObject {
  metadata: ObjectMeta & { managedFields?: ManagedFields[] };
  spec?: {
    running?: boolean;
    runStrategy?: string;
    updateVolumesStrategy?: string;
    dataVolumeTemplates?: { metadata?: { name?: string } }[];
    template?: { spec?: InstanceSpec };
  };
  status?: {
    conditions?: Conditions;
    desiredGeneration?: number;
    runStrategy?: string;
    stateChangeRequests?: { action: string }[];
    volumeRequests?: {
      addVolumeOptions?: { name: string; volumeSource?: VolumeSource };
      removeVolumeOptions?: { name: string };
    }[];
  };
}

export interface RawVmi extends KubeObject {
  spec?: InstanceSpec;
  status?: {
    phase?: string;
    nodeName?: string;
    conditions?: Conditions;
    activePods?: Record<string, string>;
    volumeStatus?: {
      name: string;
      hotplugVolume?: { attachPodName?: string };
      persistentVolumeClaimInfo?: { claimName?: string };
    }[];
    migrationState?: {
      completed?: boolean;
      failed?: boolean;
      targetNode?: string;
      sourceState?: { syncAddress?: string };
      targetState?: { syncAddress?: string };
    };
  };
}

export interface RawPod extends KubeObject {
  spec?: { nodeName?: string; terminationGracePeriodSeconds?: number; volumes?: VolumeSource[] };
  status?: {
    phase?: string;
    containerStatuses?: {
      name: string;
      ready?: boolean;
      state?: { waiting?: object; running?: object; terminated?: { reason?: string } };
    }[];
  };
}

export const LAUNCHER_LABEL = "kubevirt.io=virt-launcher";
export const CREATED_BY_LABEL = "kubevirt.io/created-by";
const FIRMWARE_NAMESPACE = "6a1a24a1-4061-4607-8bf4-a3963d0c5895";
const UNASSIGNED_PHASES = ["Pending", "Scheduling", "Failed"];
/** No host fits or a claim is missing; the pod was refused or its image can't be pulled. */
const STALLING_CONDITIONS = ["PodScheduled", "Synchronized"];
const NONE: readonly never[] = [];

export function slimVm(raw: RawVm, selector: Selector): Vm {
  const { metadata, spec, status } = raw;
  const template = spec?.template?.spec;
  const requests = status?.volumeRequests ?? [];
  const owned = spec?.dataVolumeTemplates?.map((each) => each.metadata?.name) ?? [];
  const strategy = RUN_STRATEGIES.find((each) => each === spec?.runStrategy);
  const adding = requests.flatMap(({ addVolumeOptions: add }) => {
    const claim = add?.volumeSource && claimOf(add.volumeSource);
    return add && claim !== undefined ? [{ name: add.name, claim, removable: true }] : [];
  });
  return {
    ...versioned(metadata),
    selected: selector(metadata.labels),
    firmwareUuid: template?.domain?.firmware?.uuid?.toLowerCase() || defaultFirmwareUuid(metadata.name),
    runStrategy: strategy ?? (spec?.running ? "Always" : "Halted"),
    strangeStrategy: strategy === undefined && spec?.runStrategy !== undefined,
    deleting: metadata.deletionTimestamp !== undefined,
    generation: metadata.generation,
    syncedGeneration: status?.desiredGeneration,
    syncedStrategy: RUN_STRATEGIES.find((each) => each === status?.runStrategy),
    unmirrored: spec?.updateVolumesStrategy === "Migration",
    plugs: plugsOf(template, owned),
    adding: shared(adding),
    removing: shared(requests.flatMap((request) => request.removeVolumeOptions?.name ?? [])),
    requests: shared(status?.stateChangeRequests?.map((request) => request.action) ?? []),
  };
}

export function layoutOf({ spec }: RawVm): Vm["layout"] {
  const template = spec?.template?.spec;
  return {
    volumes: template?.volumes?.map(({ name }) => name) ?? [],
    disks: template?.domain?.devices?.disks?.map(({ name }) => name) ?? [],
    usesRunning: typeof spec?.running === "boolean",
  };
}

export function slimVmi({ metadata, spec, status }: RawVmi, selector: Selector): Vmi {
  const migration = status?.migrationState;
  const { sourceState: source, targetState: target } = migration ?? {};
  const inSpec = new Set(spec?.volumes?.map(({ name }) => name));
  const unplugging = (status?.volumeStatus ?? [])
    .filter((volume) => volume.hotplugVolume && !inSpec.has(volume.name))
    .map(({ name, persistentVolumeClaimInfo: info, hotplugVolume }) => ({
      name,
      claim: info?.claimName || name,
      removable: true,
      pod: hotplugVolume?.attachPodName,
    }));
  // An instance that receives a guest from another cluster gets its qemu by another route.
  const receives = migration !== undefined || metadata.annotations?.["kubevirt.io/create-migration-target"] === "true";
  const unassigned = !status?.nodeName && !receives && UNASSIGNED_PHASES.includes(status?.phase ?? "");
  const obstacle = status?.conditions?.find(
    (each) => each.status === "False" && STALLING_CONDITIONS.includes(each.type),
  );
  return {
    ...versioned(metadata),
    selected: selector(metadata.labels),
    owner: metadata.ownerReferences?.find(({ kind }) => kind === "VirtualMachine")?.uid ?? metadata.uid,
    firmwareUuid: spec?.domain?.firmware?.uuid?.toLowerCase(),
    phase: status?.phase ?? "",
    deleting: metadata.deletionTimestamp !== undefined,
    finalizers: metadata.deletionTimestamp === undefined ? undefined : metadata.finalizers,
    ready: holds(status?.conditions, "Ready"),
    paused: holds(status?.conditions, "Paused"),
    migrating: migration !== undefined && !migration.completed && !migration.failed,
    moved: Boolean(source && target && !migration?.failed && !source.syncAddress !== !target.syncAddress),
    host: status?.nodeName || undefined,
    targetHost: migration?.targetNode || undefined,
    unassigned,
    stalled: unassigned && obstacle ? clip(obstacle.reason || obstacle.type, 100) : undefined,
    graceSeconds: spec?.terminationGracePeriodSeconds ?? 30,
    pods: Object.entries(status?.activePods ?? {}).map(([uid, host]) => ({ uid, host: host || undefined })),
    plugs: plugsOf(spec, []),
    unplugging: shared(unplugging),
  };
}

export function isLauncher({ metadata }: RawPod): boolean {
  return metadata.labels?.["kubevirt.io"] === "virt-launcher";
}

export function slimLauncher({ metadata, spec, status }: RawPod): Launcher {
  // The pod's phase shows no end: the pod garbage collector sets it without asking the host.
  const compute = status?.containerStatuses?.find(({ name }) => name === "compute");
  const end = compute?.state?.terminated;
  return {
    ...versioned(metadata),
    vmiName: metadata.annotations?.["kubevirt.io/domain"] ?? "",
    vmiUid: metadata.labels?.[CREATED_BY_LABEL] ?? "",
    host: spec?.nodeName || undefined,
    compute: !end ? "notTerminated" : end.reason === "ContainerStatusUnknown" ? "lost" : "terminated",
    pending: compute ? compute.state?.waiting !== undefined : status?.phase === "Pending" || status?.phase === "Failed",
    failsProbe: compute?.state?.running !== undefined && compute.ready === false,
    temporary: metadata.annotations?.["kubevirt.io/ephemeral-provisioning"] !== undefined,
    deleting: metadata.deletionTimestamp !== undefined,
    finalizers: metadata.deletionTimestamp === undefined ? undefined : metadata.finalizers,
    graceSeconds: spec?.terminationGracePeriodSeconds ?? 60,
  };
}

export function slimClaimUser(raw: RawPod): ClaimUser {
  const { metadata, spec } = raw;
  return {
    name: metadata.name,
    launcherUid: isLauncher(raw) ? metadata.uid : metadata.ownerReferences?.find(({ kind }) => kind === "Pod")?.uid,
    host: spec?.nodeName || undefined,
    claims: spec?.volumes?.flatMap((volume) => claimOf(volume) ?? []) ?? [],
  };
}

/** Up to KubeVirt 1.5 a VM's spec may hold no UUID. Each of its VMIs then gets this one: UUIDv5 of the name. */
const defaultFirmwareUuid = (name: string): string => uuidV5(name, FIRMWARE_NAMESPACE);

function plugsOf(spec: InstanceSpec | undefined, ownedClaims: readonly (string | undefined)[]): Plug[] {
  const disks = spec?.domain?.devices?.disks ?? [];
  const ordered = disks.filter((disk) => disk.bootOrder !== undefined);
  // Harvester may mark even a root disk hot-pluggable.
  const bootable = (ordered.length > 0 ? ordered : disks.slice(0, 1)).map(({ name }) => name);
  return (spec?.volumes ?? []).flatMap((volume) => {
    const { name, dataVolume, persistentVolumeClaim } = volume;
    const claim = claimOf(volume);
    if (claim === undefined) return [];
    const hotpluggable = (dataVolume ?? persistentVolumeClaim)?.hotpluggable === true;
    const removable = hotpluggable && !bootable.includes(name) && !ownedClaims.includes(claim);
    return [{ name, claim, serial: disks.find((disk) => disk.name === name)?.serial, removable }];
  });
}

function claimOf(source: VolumeSource): string | undefined {
  return source.dataVolume?.name ?? source.persistentVolumeClaim?.claimName;
}

function versioned({ name, uid, resourceVersion }: ObjectMeta): Versioned {
  return { name, uid, version: resourceVersion };
}

function holds(conditions: Conditions | undefined, type: string): boolean {
  return conditions?.some((condition) => condition.type === type && condition.status === "True") ?? false;
}

/** Most of these lists are empty, in thousands of cached objects. */
function shared<T>(items: readonly T[]): readonly T[] {
  return items.length > 0 ? items : NONE;
}
