/** States and rights of vCenter that the simulation does not model, laid over what it answers. */
import type { HostFacts, VmFacts } from "../../providers/vsphere/model.ts";
import { type VCenter, VSphereError } from "../../providers/vsphere/port.ts";
import { vSphereProvider } from "../simulation/vsphere-port.ts";
import type { VSphere } from "../simulation/vsphere.ts";
import type { Incident } from "./incident.ts";

export interface View {
  /** Undefined hides it from the account. */
  vm?(this: void, facts: VmFacts): VmFacts | undefined;
  host?(this: void, facts: HostFacts): HostFacts | undefined;
  /** It is in none of the configured datacenters. */
  outside?(this: void, facts: VmFacts): boolean;
  deniesDetach?: boolean;
}

/** From now on, and until the result is called. A bridge that runs is restarted, to get the new port. */
export function show(incident: Incident<VSphere>, view: View): () => void {
  const { universe, infra } = incident;
  let current = view;
  infra.providerFor = (process) =>
    vSphereProvider(universe, infra, process, (port) => seenThrough(port, () => current));
  if (universe.replicas.length > 0) incident.restartBridge();
  return () => {
    current = {};
    // The watch tells of the change.
    for (const table of [infra.vms, infra.hostStates]) for (const row of table.all()) table.put(row as never);
  };
}

function seenThrough(port: VCenter, view: () => View): VCenter {
  const vmOf = (vm: VmFacts | undefined) => vm && (view().vm ?? ((same) => same))(vm);
  const inside = (vm: VmFacts | undefined) => (vm && view().outside?.(vm) ? undefined : vmOf(vm));
  const hostOf = (host: HostFacts | undefined) => host && (view().host ?? ((same) => same))(host);
  return {
    ...port,
    watch: (listener) =>
      port.watch({
        listing: () => listener.listing(),
        synced: () => listener.synced(),
        caughtUp: () => listener.caughtUp(),
        broken: (why) => listener.broken(why),
        vm: (id, vm) => listener.vm(id, inside(vm)),
        host: (id, host) => listener.host(id, hostOf(host)),
      }),
    async readVm(id) {
      const reading = await port.readVm(id);
      const vm = vmOf(reading?.vm);
      return vm && { ...reading!, vm, host: hostOf(reading!.host) };
    },
    readHost: async (id) => hostOf(await port.readHost(id)),
    async findByUuid(uuid, anywhere) {
      const vms = (await port.listAll(false)).vms.map(anywhere ? vmOf : inside);
      return vms.flatMap((vm) => (vm?.uuid === uuid ? vm.id : []));
    },
    async listAll(withDisks) {
      const { vms, hosts } = await port.listAll(withDisks);
      return { vms: vms.flatMap((vm) => inside(vm) ?? []), hosts: hosts.flatMap((host) => hostOf(host) ?? []) };
    },
    async removeDisks(...args) {
      if (!view().deniesDetach) return port.removeDisks(...args);
      throw new VSphereError("Permission to perform this operation was denied.", { fault: "NoPermission" });
    },
  };
}
