/** KubeVirt's objects as the API serves them. Each builder gives a healthy one, and a row states what differs. */
export const UUID = "3b0d5a1e-7c42-4f6a-9d11-0a5f2c8e6b90";
export const DISK = { driver: "csi.kubevirt.io", handle: "pvc-1", serial: "serial-1" };

const conditions = (wanted: Record<string, boolean>) =>
  Object.entries(wanted).map(([type, holds]) => ({ type, status: holds ? "True" : "False" }));
const deletion = (deleting: boolean) => (deleting ? { deletionTimestamp: "2026-01-01T00:00:00Z" } : {});
const hotplug = (name: string) => ({ dataVolume: { name, hotpluggable: true } });

function specOf(disks: string[], uuid: string | null) {
  return {
    domain: { firmware: uuid ? { uuid } : undefined, devices: { disks: ["root", ...disks].map((name) => ({ name })) } },
    volumes: [{ name: "root", dataVolume: { name: "root" } }, ...disks.map((name) => ({ name, ...hotplug(name) }))],
  };
}

export function vm({
  name = "w0",
  uid = "vm-1",
  uuid = UUID as string | null,
  runStrategy = "Manual",
  disks = ["pvc-1"],
  adding = [] as string[],
  removing = [] as string[],
  requests = [] as string[],
  cluster = "a",
  generation = 1,
  /** What KubeVirt's controller has acted on, where it lags behind the spec. */
  synced = {} as { desiredGeneration?: number; runStrategy?: string },
  spec = {},
} = {}): any {
  return {
    kind: "vms",
    metadata: { name, uid, generation, labels: { cluster } },
    spec: { runStrategy, template: { spec: specOf(disks, uuid) }, ...spec },
    status: {
      desiredGeneration: generation,
      runStrategy,
      ...synced,
      stateChangeRequests: requests.map((action) => ({ action })),
      volumeRequests: [
        ...adding.map((disk) => ({ addVolumeOptions: { name: disk, volumeSource: hotplug(disk) } })),
        ...removing.map((disk) => ({ removeVolumeOptions: { name: disk } })),
      ],
    },
  };
}

export function vmi({
  name = "w0",
  uid = "boot-1",
  owner = "vm-1" as string | null,
  uuid = UUID,
  phase = "Running",
  ready = undefined as boolean | undefined,
  paused = false,
  deleting = false,
  host = "h1" as string | null,
  disks = ["pvc-1"],
  unplugging = [] as string[],
  grace = 30,
  status = {},
} = {}): any {
  const ownerReferences = owner ? [{ kind: "VirtualMachine", uid: owner }] : undefined;
  return {
    kind: "vmis",
    metadata: { name, uid, ownerReferences, labels: { cluster: "a" }, ...deletion(deleting) },
    spec: { ...specOf(disks, uuid), terminationGracePeriodSeconds: grace },
    status: {
      phase,
      nodeName: host ?? undefined,
      conditions: conditions({ Ready: ready ?? (phase === "Running" && !paused && !deleting), Paused: paused }),
      volumeStatus: [...disks, ...unplugging].map((disk) => ({ name: disk, hotplugVolume: { attachPodName: "hp-1" } })),
      ...status,
    },
  };
}

export function pod({
  uid = "pod-1",
  of = "boot-1",
  vm: domain = "w0",
  host = "h1" as string | null,
  ended = undefined as string | undefined,
  waiting = false,
  ready = true,
  temporary = false,
  phase = "Running",
  deleting = false,
} = {}): any {
  const labels = { "kubevirt.io": "virt-launcher", "kubevirt.io/created-by": of };
  const state = ended ? { terminated: { reason: ended } } : waiting ? { waiting: {} } : { running: {} };
  const annotations = {
    "kubevirt.io/domain": domain,
    ...(temporary && { "kubevirt.io/ephemeral-provisioning": "true" }),
  };
  return {
    kind: "launchers",
    metadata: { name: uid, uid, labels, annotations, ...deletion(deleting) },
    spec: { nodeName: host ?? undefined, terminationGracePeriodSeconds: 60 },
    status: { phase, containerStatuses: [{ name: "compute", state, ready }] },
  };
}

/** The VM's next instance, whose launcher pod fits on no host. */
export function unschedulable(options: Parameters<typeof vmi>[0] = {}): any {
  const status = { conditions: [{ type: "PodScheduled", status: "False", reason: "Unschedulable" }], volumeStatus: [] };
  return vmi({ uid: "boot-2", phase: "Scheduling", host: null, status, ...options });
}

export function attachmentPod({ owner = "pod-1", host = "h1" } = {}): any {
  return {
    kind: "otherPods",
    metadata: { name: "hp-volume-1", uid: "hp-1", ownerReferences: [{ kind: "Pod", uid: owner }] },
    spec: { nodeName: host, volumes: [{ persistentVolumeClaim: { claimName: "pvc-1" } }] },
  };
}

export function host({
  name = "h1",
  ready = true,
  beatAtMs = 0,
  fenced = undefined as string | undefined,
  /** The text of the fence record. */
  record = undefined as string | undefined,
  tainted = false,
  bootId = "boot-id",
  /** By the API server's clock. With it, the Node has managedFields. */
  fencedAtMs = undefined as number | undefined,
  /** Whoever wrote the fence owns another annotation too. */
  sharedManager = false,
  readyChangedMs = undefined as number | undefined,
  taintedAtMs = undefined as number | undefined,
} = {}): any {
  const time = (ms?: number) => (ms === undefined ? undefined : new Date(1e12 + ms).toISOString());
  const entry = (manager: string, ms: number, keys: string[]) => {
    const owned = Object.fromEntries([".", ...keys.map((key) => `f:${key}`)].map((key) => [key, {}]));
    return { manager, time: time(ms), fieldsV1: { "f:metadata": { "f:annotations": owned } } };
  };
  const managedFields =
    fencedAtMs === undefined && taintedAtMs === undefined
      ? undefined
      : [
          entry("virt-handler", beatAtMs, ["kubevirt.io/heartbeat"]),
          entry("kubectl-annotate", fencedAtMs ?? 0, ["nodebridge.io/fenced", ...(sharedManager ? ["note"] : [])]),
        ];
  const condition = { type: "Ready", status: ready ? "True" : "Unknown", lastTransitionTime: time(readyChangedMs) };
  const annotations = {
    "kubevirt.io/heartbeat": new Date(beatAtMs).toISOString(),
    "nodebridge.io/fenced": fenced,
    "nodebridge.io/fence-record": record,
  };
  return {
    kind: "hosts",
    metadata: { name, uid: name, annotations, managedFields },
    spec: { taints: tainted ? [{ key: "node.kubernetes.io/out-of-service", timeAdded: time(taintedAtMs) }] : [] },
    status: { conditions: [condition], nodeInfo: { bootID: bootId } },
  };
}

export const healthy = () => [host(), vm(), vmi(), pod()];
export const crashed = (options: Parameters<typeof vm>[0] = {}) => [
  host(),
  vm(options),
  vmi({ phase: "Failed" }),
  pod({ ended: "Error" }),
];
