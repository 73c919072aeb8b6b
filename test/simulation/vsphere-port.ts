/** The real vSphere provider, on a port that the model answers. */
import { createHash } from "node:crypto";
import { vsphere } from "../../providers/vsphere/index.ts";
import type { DiskFacts, HostFacts, VmFacts } from "../../providers/vsphere/model.ts";
import { type VCenter, VSphereError, type WatchListener } from "../../providers/vsphere/port.ts";
import { VSphereProvider } from "../../providers/vsphere/provider.ts";
import { silentLog } from "../../src/support/log.ts";
import { PROVIDER_DEADLINE_MS } from "./assumptions.ts";
import { type Process, wallTime } from "./kernel.ts";
import type { Arrival, Client } from "./network.ts";
import type { ProviderWrite } from "./outstanding.ts";
import { PortWatch } from "./port-watch.ts";
import { flatTable } from "./table.ts";
import type { Machine } from "./truth.ts";
import type { Universe } from "./universe.ts";
import type { Task } from "./vsphere-tasks.ts";
import type { VmRow, VSphere } from "./vsphere.ts";

const CONFIG = vsphere.schema.parse({ name: "infra", type: "vsphere", configFile: "unread", absenceGrace: "90s" });
const TASK_IDS = {
  powerOn: "VirtualMachine.powerOn",
  powerOff: "VirtualMachine.powerOff",
  migrate: "VirtualMachine.migrate",
  reconfigure: "VirtualMachine.reconfigure",
  destroy: "VirtualMachine.destroy",
};

export const VSPHERE_CLIENT: Client = {
  deadlineMs: PROVIDER_DEADLINE_MS,
  errorOf: (failure) =>
    new VSphereError(`vCenter is ${failure}`, {
      fault: failure === "denied" ? "NoPermission" : undefined,
      refused: failure === "throttled" || failure === "unreachable",
      throttled: failure === "throttled",
      transient: failure !== "denied" && failure !== "timeout",
    }),
  retryInMs: (error, write, tries) =>
    (error.throttled ? tries < 5 : !write && error.transient && tries < 3) ? 75 * tries : undefined,
};

const fcdIds = new Map<string, string>();
const disksById = new Map<string, string>();

/** A first-class disk's id is a UUID. */
export function fcdIdOf(disk: string) {
  if (!fcdIds.has(disk)) {
    const id = createHash("md5")
      .update(disk)
      .digest("hex")
      .replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
    fcdIds.set(disk, id);
    disksById.set(id, disk);
  }
  return fcdIds.get(disk)!;
}

const fault = (name: string) => new VSphereError(name, { fault: name });

const hostFacts = ({ name, responding, down = false, isolated = false }): HostFacts => ({
  id: name,
  name,
  connection: responding ? "connected" : "notResponding",
  haState: isolated ? "networkIsolated" : down ? "hostDown" : undefined,
});

function diskFacts(handle: string): DiskFacts {
  const boot = handle.endsWith("-boot");
  const file = boot ? `[ds] ${handle.slice(0, -"-boot".length)}/${handle}.vmdk` : `[ds] fcd/${handle}.vmdk`;
  const key = handle.split("").reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 9973, 0);
  // Any disk can be registered as a first-class one, a boot disk too.
  return { key, fcdId: fcdIdOf(handle), file, delta: false };
}

const known = new WeakMap<VmRow, VmFacts>();

function vmFacts(row: VmRow): VmFacts {
  if (known.has(row)) return known.get(row)!;
  const { name, uuid } = row.machine;
  const readable = row.connection !== "inaccessible";
  const facts = {
    id: row.name,
    name,
    uuid: readable ? uuid : undefined,
    instanceUuid: readable ? `5${uuid.slice(1)}` : undefined,
    changeVersion: readable ? String(row.changeVersion) : undefined,
    home: readable ? `[ds] ${name}/${name}.vmx` : undefined,
    disks: readable ? row.disks.map(diskFacts) : undefined,
    power: row.power,
    connection: row.connection,
    host: row.host.name,
    bootTime: row.bootedAt === undefined ? undefined : wallTime(row.bootedAt),
    failingOver: row.failingOver,
  };
  known.set(row, facts);
  return facts;
}

export function vSphereProvider(universe: Universe, infra: VSphere, process: Process, adapt = (port: VCenter) => port) {
  const { vms, hostStates, server } = infra;
  const { api } = universe;
  const read = <T>(serve: () => T, subject?: Machine) => server.call(process, serve, { subject });
  const visible = () => vms.all().filter((row) => !row.hidden);
  const find = (id: string) => {
    if (vms.get(id)?.hidden) throw fault("NoPermission");
    return vms.get(id);
  };

  const begin = (
    id: string,
    guard: () => void,
    effect: Omit<ProviderWrite, "machine">,
    submit: (arrival: Arrival, machine: Machine) => Task,
  ) => {
    const machine = infra.machineAt(id);
    const serve = (arrival: Arrival) => {
      const row = find(id);
      if (!row) throw fault("ManagedObjectNotFound");
      if (row.task) throw fault("TaskInProgress");
      if (!row.host.linked || row.connection !== "connected") throw fault("HostNotConnected");
      return submit(arrival, machine).id;
    };
    return server.call(process, serve, { write: true, guard, effect: { machine, ...effect } });
  };
  const vCenter: VCenter = {
    endpoint: "model:443",
    instance: () => Promise.resolve("vcenter-1"),
    watch: (listener) => watch(universe, infra, process, listener),
    readVm: (id) =>
      read(() => {
        const row = find(id);
        const tasks = [row?.task ?? [], row?.queued ?? []]
          .flat()
          .map((kind, index) => ({ id: `${id}-${index}`, kind: TASK_IDS[kind] }));
        return row && { vm: vmFacts(row), host: hostFacts(hostStates.get(row.host.name)!), tasks };
      }, infra.machineAt(id)),
    readHost: (id) => read(() => hostStates.get(id) && hostFacts(hostStates.get(id)!)),
    findByUuid: (uuid) => read(() => visible().flatMap((row) => (vmFacts(row).uuid === uuid ? [row.name] : []))),
    listAll: (withDisks) =>
      read(() => ({
        vms: visible().map((row) => (withDisks ? vmFacts(row) : { ...vmFacts(row), disks: undefined })),
        hosts: hostStates.all().map(hostFacts),
      })),
    queryVolumes: (ids) =>
      read(() =>
        universe.volumes
          .filter(({ handle, lost }) => ids.includes(fcdIdOf(handle)) && !lost)
          .map(({ handle }) => ({ id: fcdIdOf(handle), file: diskFacts(handle).file })),
      ),
    missingPrivileges: () => Promise.resolve([]),

    removeDisks(id, changeVersion, disks, guard) {
      const handles = disks.map((disk) => disksById.get(disk.fcdId!)!);
      const isVoid = () => changeVersion !== String(vms.get(id)?.changeVersion);
      return begin(id, guard, { handles, isVoid }, (arrival, machine) =>
        infra.tasks.removeDisks(arrival, machine, changeVersion, handles),
      );
    },
    setPower: (id, on, guard) => begin(id, guard, {}, (arrival, machine) => infra.tasks.setPower(arrival, machine, on)),
    readTask: (id) =>
      read(() => {
        const { state, cancelable, fault: name } = infra.tasks.all.get(id)!;
        return { state, cancelable, error: name ? { fault: name, message: name } : undefined };
      }),
    cancelTask(id, guard) {
      const serve = () => {
        const task = infra.tasks.all.get(id)!;
        if (!task.cancelable) throw fault("NotSupported");
        if (!task.cancel()) throw fault("InvalidState");
        universe.reach("event: we cancelled a task", id);
      };
      return server.call(process, serve, { write: true, guard });
    },

    close: () => Promise.resolve(),
  };
  const nodeIds = () => api.csinodes.all().flatMap(({ spec }) => spec.drivers.map(({ nodeID }) => nodeID));
  const workload = { migrations: () => Promise.resolve([]), nodeIds: () => api.server.call(process, nodeIds) };
  const ports = { vCenters: [adapt(vCenter)], workload, reload: () => Promise.resolve() };
  return new VSphereProvider({ ...CONFIG, trustHa: universe.setup.haRegisters === "trusted" }, ports, {
    clock: process,
    log: silentLog,
  });
}

/** One stream of VMs and hosts, as a property collector gives. A hidden VM leaves it as a deleted one does. */
async function watch(
  universe: Universe,
  { vms, hostStates, server }: VSphere,
  process: Process,
  listener: WatchListener,
) {
  const view = flatTable<any>();
  const showVm = (row: VmRow, deleted: boolean) => {
    if (deleted || row.hidden) view.remove(row.name);
    else view.put({ name: row.name, uid: row.name, vm: vmFacts(row) });
  };
  const showHost = (row) => void view.put({ name: row.name, uid: row.name, host: hostFacts(row) });
  for (const row of vms.all()) showVm(row, false);
  for (const row of hostStates.all()) showHost(row);
  vms.listeners.add(showVm);
  hostStates.listeners.add(showHost);

  const store = {
    put({ name, vm, host }: any) {
      if (vm) listener.vm(name, vm);
      else listener.host(name, host);
      listener.caughtUp();
    },
    remove({ name }) {
      listener.vm(name, undefined);
      listener.caughtUp();
    },
    keepOnly: () => listener.synced(),
  };
  const onHealth = (error: Error | undefined) => error && listener.broken(error.message);
  await new PortWatch(universe, server, process, view, { store, onList: () => listener.listing(), onHealth }).connect();
}
