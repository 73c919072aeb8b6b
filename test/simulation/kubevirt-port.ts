/** The real KubeVirt provider, on a port that the model answers. */
import { schema } from "../../providers/kubevirt/config.ts";
import { DENIED, type Port } from "../../providers/kubevirt/port.ts";
import { KubeVirtProvider } from "../../providers/kubevirt/provider.ts";
import { slimClaimUser, slimHost, slimLauncher, slimVm, slimVmi } from "../../providers/kubevirt/slim.ts";
import { parseSelector } from "../../src/kube/selector.ts";
import { Store } from "../../src/kube/store.ts";
import { silentLog } from "../../src/support/log.ts";
import { conflict, kubeFailure, notFound } from "./api.ts";
import type { Process } from "./kernel.ts";
import {
  type HostNode,
  isFinal,
  type Launcher,
  rawAttachmentPod,
  rawLauncher,
  rawNode,
  rawVm,
  rawVmi,
  type Vm,
  type Vmi,
  without,
} from "./kubevirt-objects.ts";
import type { KubeVirt } from "./kubevirt.ts";
import type { Arrival } from "./network.ts";
import type { ProviderWrite } from "./outstanding.ts";
import { PortWatch } from "./port-watch.ts";
import type { Table } from "./table.ts";
import type { Machine } from "./truth.ts";
import type { Universe } from "./universe.ts";

const CONFIG = schema.parse({ name: "infra", type: "kubevirt", absenceGrace: "90s" });
const SELECTOR = parseSelector("cluster=a")!;

/** Rows never change, so each is parsed once. */
function once<Row extends object, T>(parse: (row: Row) => T) {
  const parsed = new WeakMap<Row, T>();
  return (row: Row) => parsed.get(row) ?? parsed.set(row, parse(row)).get(row)!;
}

function one<Row, T>(table: Table<Row>, parse: (row: Row) => T, name: string) {
  const row = table.get(name);
  return row === undefined ? undefined : parse(row);
}

export function kubeVirtProvider(universe: Universe, infra: KubeVirt, process: Process) {
  const { vms, vmis, launchers, attachmentPods, nodes } = infra.objects;
  const { subresources, askedByBridge } = infra;
  const { blind, declarative, noPatch, probes = false } = universe.setup;
  const parse = {
    vms: once((vm: Vm) => slimVm(rawVm(vm), SELECTOR)),
    vmis: once((vmi: Vmi) => slimVmi(rawVmi(vmi, probes), SELECTOR)),
    launchers: once((pod: Launcher) => slimLauncher(rawLauncher(pod))),
    hosts: once((node: HostNode) => slimHost(rawNode(node))),
  };
  const machineOf = (name: string) =>
    infra.machineOf(vms.get(name)?.uid ?? vmis.get(name)?.owner ?? "") ??
    universe.machines.findLast((each) => each.name === name)!;
  const read = <T>(serve: () => T, subject?: Machine) => infra.server.call(process, serve, { subject });
  /** It is meant for the VM that has the name now. `serve` gets a function that holds the write against the truth. */
  const write = <T>(
    name: string,
    guard: () => void,
    effect: Omit<ProviderWrite, "machine">,
    serve: (check: (kind: string) => void) => T,
  ) => {
    const machine = machineOf(name);
    const { handles = [] } = effect;
    const check = (arrival: Arrival, kind: string) => {
      if (machineOf(name) !== machine)
        return universe.reach("window: a call that takes no UID met a new VM of the same name", name);
      const detach = universe.checks.infraWrite(arrival, machine, kind, handles);
      if (kind !== "detach") return;
      for (const handle of handles) askedByBridge.set(handle, detach);
      if (blind && infra.kubelets.unstarted.has(machine) && machine.guests.length === 0) {
        universe.count("event: a pod that never ran did not block an account that can't read hosts");
      }
    };
    const call = { write: true, guard, effect: { machine, ...effect } };
    return infra.server.call(process, (arrival) => serve((kind) => check(arrival, kind)), call);
  };
  const volumeOf = (handle: string) => universe.volumes.find((each) => each.handle === handle && !each.lost);

  const port: Port = {
    endpoint: "model",
    namespace: "tenant",
    caches: { vms: new Store(), vmis: new Store(), launchers: new Store(), hosts: new Store() },

    async watch(onHealth) {
      const tables = { vms, vmis, launchers, ...(blind ? {} : { hosts: nodes }) };
      const errors = new Map<string, string | undefined>();
      let started = false;
      const report = () => onHealth({ error: errors.values().find(Boolean), hosts: !blind });
      const attempts = Object.entries(tables).map(([kind, table]) =>
        new PortWatch(universe, infra.server, process, table, {
          store: port.caches[kind],
          slim: parse[kind],
          onHealth(error) {
            errors.set(kind, error?.message);
            if (started) report();
          },
        }).connect(),
      );
      await Promise.all(attempts);
      started = true;
      report();
    },

    getVm: (name) => read(() => one(vms, parse.vms, name)),
    getVmi: (name) => read(() => one(vmis, parse.vmis, name), machineOf(name)),
    launchersOf: (uids) =>
      read(() =>
        launchers
          .all()
          .filter((pod) => uids.includes(pod.vmiUid))
          .map(parse.launchers),
      ),
    getHost: (name) => read(() => (blind ? DENIED : one(nodes, parse.hosts, name))),
    getDataVolume: (name) => read(() => volumeOf(name) && { uid: `serial-${name}` }),
    getClaim: (name) => read(() => volumeOf(name) && { boundTo: `infra-${name}` }),
    listVms: () => read(() => vms.all().map(parse.vms)),
    listVmis: () => read(() => vmis.all().map(parse.vmis)),
    listPods: () =>
      read(() => ({
        launchers: launchers.all().map(parse.launchers),
        claimUsers: attachmentPods.all().map((pod) => slimClaimUser(rawAttachmentPod(pod))),
      })),
    // The model keeps no managedFields.
    getStopDates: () => Promise.resolve({ now: Number.NaN, stoppedAt: Number.NaN, hosts: [] }),
    listHosts: () => read(() => (blind ? DENIED : nodes.all().map(parse.hosts))),
    listAttachments: () => read(() => DENIED),

    editVm({ name, version }, { removeVolumes = [], runStrategy }, guard) {
      const isVoid = () => vms.get(name)?.version !== version;
      return write(name, guard, { handles: removeVolumes, isVoid }, (check) => {
        if (noPatch) {
          universe.checks.forbiddenAt = universe.kernel.now;
          throw kubeFailure("denied");
        }
        const vm = subresources.existing(name);
        if (isVoid()) throw conflict(name);
        check(runStrategy && runStrategy !== "Halted" ? "powerOn" : "detach");
        const volumes = removeVolumes.reduce(without, vm.volumes);
        return parse.vms(infra.objects.editSpec(vm, { volumes, runStrategy: runStrategy ?? vm.runStrategy }));
      });
    },

    deleteVmi({ name, version }, guard) {
      const isVoid = () => vmis.get(name)?.version !== version;
      return write(name, guard, { isVoid }, (check) => {
        const vmi = vmis.get(name);
        if (!vmi) throw notFound(name);
        if (isVoid()) throw conflict(name);
        check("deleteInstance");
        if (!isFinal(vmi) && !vmi.deleting) {
          universe.reach("event: we deleted a VMI that was waiting for a host", name);
          if (vms.get(name)?.requests.at(-1)?.action !== "Stop") infra.interrupted.add(machineOf(name));
        }
        vmis.change(name, { deleting: true });
      });
    },

    unplug: (name, volume, guard) =>
      write(name, guard, { handles: [volume], isVoid: () => declarative === true }, (check) => {
        if (declarative && vmis.get(name)) return "mirrored";
        subresources.removeVmiVolume(name, volume);
        check("detach");
        return "accepted";
      }),

    removeVolume: (name, volume, guard) =>
      write(name, guard, { handles: [volume] }, (check) => {
        subresources.removeVmVolume(name, volume);
        check("detach");
        universe.count("event: we detached with removevolume, for want of a patch");
      }),

    stop: (name, guard) =>
      write(name, guard, {}, (check) => {
        subresources.stop(name, 0);
        check("powerOff");
      }),

    start: (name, guard) =>
      write(name, guard, {}, (check) => {
        subresources.start(name);
        check(infra.interrupted.has(machineOf(name)) ? "resumeStart" : "powerOn");
      }),

    tryWrite: () => Promise.resolve(),
    missingAccess: () => Promise.resolve([]),
    reload: () => Promise.resolve(),
    close() {},
  };
  return new KubeVirtProvider(CONFIG, port, { clock: process, log: silentLog });
}
