import { setMaxListeners } from "node:events";
import { type ControlPlane, startControlPlane } from "../control-plane.ts";
import type { Detour, InfraOptions, LabDisk, LabInfra } from "../infra.ts";
import { WorkQueue } from "../queue.ts";
import { sleep } from "../wait.ts";
import { vmControls } from "./controls.ts";
import { Drivers, plugsIntoInstance } from "./drivers.ts";
import { hostControls } from "./host-controls.ts";
import { syncHandler, syncKubelet } from "./hosts.ts";
import { ACCOUNTS, actionOf, install, installTenant, untilSubresourcesServed } from "./install.ts";
import { syncKubernetes } from "./kubernetes.ts";
import { syncMigration } from "./migration-controller.ts";
import { CLAIMS, DATA_VOLUMES, NAMESPACE } from "./objects.ts";
import { VirtApi } from "./virt-api.ts";
import { VmController } from "./vm-controller.ts";
import { syncVmi } from "./vmi-controller.ts";
import { DEFAULT_HOST, SPARE_HOST, type Variant, World } from "./world.ts";

export type { Variant };

export interface KubeVirtInfra
  extends LabInfra, Omit<ReturnType<typeof vmControls>["controls"], "createVm">, ReturnType<typeof hostControls> {
  readonly admin: ControlPlane["admin"];
  readonly plane: ControlPlane;
  readonly world: World;
  readonly namespace: string;
  /** `hosts: false` leaves out the optional ClusterRole. `patch: false` is Harvester's account before 1.8. */
  providerConfig(options?: {
    via?: Detour;
    readOnly?: boolean;
    hosts?: boolean;
    patch?: boolean;
  }): Promise<Record<string, unknown>>;
  /** The same cluster, as the tenant of a new namespace sees it. */
  tenant(namespace: string): Promise<KubeVirtInfra>;
  /** The same cluster, whose new VMs and disks are of another kind. */
  variant(changes: Partial<Variant>): KubeVirtInfra;
}

export interface KubeVirtOptions extends InfraOptions {
  /** The real kube-controller-manager marks silent hosts NotReady, evicts their pods and collects them. */
  realControllers?: boolean;
}

const DEFAULTS: Variant = {
  namespace: NAMESPACE,
  runStrategy: "Always",
  hotplug: "declarative",
  driverAge: "2026-06",
  derivedUuid: false,
  labels: { cluster: "tenant-a" },
  evictionStrategy: "None",
  killedBy: "crash",
  delaysMs: {},
};
const HEARTBEAT_MS = 60_000;
const CONTROLLERS = ["node-lifecycle", "taint-eviction", "pod-garbage-collector", "serviceaccount"];

/** A real API server with KubeVirt's resources, and stand-ins for everything that acts on them. */
export async function startKubeVirt(options: KubeVirtOptions): Promise<KubeVirtInfra> {
  const { physics, directory, realControllers = false } = options;
  const controllerManagerArgs = [`--controllers=${CONTROLLERS.map((name) => `${name}-controller`).join(",")}`];
  const plane = await startControlPlane({
    directory,
    controllers: realControllers,
    scheduler: false,
    controllerManagerArgs,
  });
  const { admin } = plane;
  const abort = new AbortController();
  setMaxListeners(0, abort.signal);
  const world = new World(admin, physics, abort.signal);
  const api = new VirtApi(world);
  const drivers = new Drivers(world, api);
  const server = await api.serve();
  const hosts = hostControls(world);
  // The next beat repeats one that failed.
  const timer = setInterval(() => hosts.heartbeats().catch(() => {}), HEARTBEAT_MS).unref();
  const stop = async () => {
    abort.abort();
    clearInterval(timer);
    server.close();
    await plane.stop();
  };

  const { controls, wasDeletedByTest } = vmControls(world, api, hosts.addHost);
  world.vms.onChange(
    ({ metadata }, gone) => gone && !wasDeletedByTest(metadata.uid) && physics.destroyed(`VM ${metadata.name}`),
  );

  const vmController = new VmController(world, api);
  const sync = (name: string) =>
    world.turn(name, async () => {
      await syncKubernetes(world, name, realControllers);
      await syncKubelet(world, name);
      await syncHandler(world, name);
      if (!world.delays.isOver(name, "controller")) return;
      await syncVmi(world, name);
      await syncMigration(world, name);
      await vmController.sync(name);
    });
  const queue = new WorkQueue(sync, { workers: 32, firstRetryMs: 5, longestRetryMs: 1000, signal: abort.signal });
  world.onWake((name) => queue.add(name));

  try {
    await install(plane, server.port);
    world.watch();
    await Promise.all([DEFAULT_HOST, SPARE_HOST].map((name) => hosts.addHost(name)));
  } catch (error) {
    await stop();
    throw error;
  }

  async function createDisk(handle: string, shared: boolean, { namespace, driverAge }: Variant): Promise<LabDisk> {
    const harvester = driverAge === "harvester";
    const [where, metadata] = [{ namespace }, { name: handle }];
    const spec = {
      accessModes: ["ReadWriteMany"],
      volumeName: `pv-${handle}`,
      resources: { requests: { storage: "1Gi" } },
    };
    const dataVolume = { apiVersion: DATA_VOLUMES.apiVersion, kind: "DataVolume", metadata };
    await admin.create(CLAIMS, where, { metadata, spec });
    const serial = harvester ? undefined : (await admin.create<any>(DATA_VOLUMES, where, dataVolume)).metadata.uid;
    drivers.disks.set(handle, { shared, serial });
    return serial ? { handle, volumeAttributes: { bus: "scsi", serial } } : { handle };
  }

  async function deleteDisk(name: string, namespace: string): Promise<void> {
    drivers.disks.delete(name);
    const where = { namespace, name };
    // No controller runs here to drop a claim's protection finalizer.
    await admin.patch(CLAIMS, where, { metadata: { finalizers: null } });
    for (const resource of [DATA_VOLUMES, CLAIMS]) {
      const object = await admin.get(resource, where);
      if (object) await admin.delete(resource, where, { preconditions: { uid: object.metadata.uid } });
    }
  }

  const infraOf = (variant: Variant): KubeVirtInfra => ({
    ...controls,
    ...hosts,
    type: "kubevirt",
    driver: variant.driverAge === "harvester" ? "driver.harvesterhci.io" : "csi.kubevirt.io",
    upstream: { url: plane.url, caPem: plane.caPem },
    namespace: variant.namespace,
    admin,
    plane,
    world,
    stop,
    deleteDisk: (name) => deleteDisk(name, variant.namespace),
    violations: () => world.hostTruth.take(plane.audit()),
    async tenant(namespace) {
      await installTenant(plane, namespace);
      return infraOf({ ...variant, namespace, labels: { cluster: namespace } });
    },
    variant(changes) {
      // A driver that plugs into the VMI can't work with declarative hot-plug.
      const implied = changes.driverAge && plugsIntoInstance(changes.driverAge) ? { hotplug: "legacy" as const } : {};
      return infraOf({ ...variant, ...implied, ...changes });
    },
    async providerConfig({ via, readOnly, hosts: seesHosts = true, patch = true } = {}) {
      const serviceAccount =
        ACCOUNTS[readOnly ? "readOnly" : !patch ? "noPatch" : seesHosts ? "full" : "namespaceOnly"];
      const { namespace } = variant;
      const kubeconfig = await plane.kubeconfigFor({ namespace, serviceAccount }, via);
      return { name: "kubevirt", type: "kubevirt", namespace, kubeconfig };
    },
    async createVm(name, { host } = {}) {
      const vm = await controls.createVm(name, variant, host);
      drivers.ages.set(vm.csiNodeId, variant.driverAge);
      return vm;
    },
    createDisk: (name, { shared = false } = {}) => createDisk(name, shared, variant),
    publish: (handle, nodeId) => drivers.publish(handle, nodeId),
    unpublish: (handle, nodeId) => drivers.unpublish(handle, nodeId),
    async bridgeWrites() {
      // The server logs a request just after it has answered it.
      await sleep(50);
      return Object.values(ACCOUNTS)
        .flatMap((serviceAccount) => plane.writesBy({ namespace: variant.namespace, serviceAccount }))
        .filter(({ code, uri }) => (code < 300 || code === 403) && !uri.includes("dryRun="))
        .sort((a, b) => a.at - b.at)
        .map((entry) => ({ vm: entry.name ?? "", action: actionOf(entry), at: entry.at }));
    },
    async restartApi() {
      await plane.restartApi();
      await untilSubresourcesServed(plane);
    },
  });
  return infraOf(DEFAULTS);
}
