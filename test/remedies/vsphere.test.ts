/** vSphere's codes. Where the model has no such state, the test changes what vCenter shows. */
import type { VmFacts } from "../../providers/vsphere/model.ts";
import type { VSphere } from "../simulation/vsphere.ts";
import { type Incident, incident, pasteRemedy } from "./incident.ts";
import { show, type View } from "./vcenter-view.ts";
import { followRemedy, isNoWait, letPass } from "./virtual.ts";

type Here = Incident<VSphere>;
/** Installed just after the incident, so that it has never seen the VM. */
const LATE = { installedAt: 31_000 };

const only = ({ machine }: Here, facts: Partial<VmFacts>): View => ({
  vm: (vm) => (vm.name === machine.name ? { ...vm, ...facts } : vm),
});
const NO_HOSTS: View = { host: () => undefined };

/** The VM dies while vCenter shows it so. Returns the undo. */
function dieShowing(it: Here, view: View) {
  const undo = show(it, view);
  it.strike("crash");
  return undo;
}

function vanish(it: Here) {
  it.infra.vanish(it.machine);
  it.api.delete(it.api.nodes, it.node);
}

function setLink({ infra, machine }: Here, linked: boolean, host = infra.rowOf(machine)!.host) {
  Object.assign(host, { linked });
  infra.hostChanged(host);
}

incident("a VM stops, and later is deleted", {}, async (it: Here) => {
  it.strike("crash");
  await letPass(it, "Settling");
  await isNoWait(it.verdicts, "vsphere:VmStopped");
  it.infra.vanish(it.machine);
  await isNoWait(it.verdicts, "vsphere:VmGone");
});

incident("a VM runs with a silent guest", {}, async (it: Here) => {
  it.strike("partition");
  await followRemedy(it.verdicts, "vsphere:VmRunning", () => it.strike("stop"));
});

incident("a VM is suspended", {}, async (it: Here) => {
  it.infra.pause(it.machine, true);
  await followRemedy(it.verdicts, "VmSuspended", () => it.infra.pause(it.machine, false));
});

incident("Fault Tolerance is turned off", {}, async (it: Here) => {
  await followRemedy(it, "FaultTolerant", dieShowing(it, only(it, { faultTolerance: "enabled" })));
});

incident("vSphere HA gives up a restart", {}, async (it: Here) => {
  await followRemedy(it, "HaRestarting", dieShowing(it, only(it, { failingOver: true })));
});

incident("an orphaned VM is registered again", {}, async (it: Here) => {
  await followRemedy(it, "VmOrphaned", dieShowing(it, only(it, { connection: "orphaned" })));
});

incident("a VM's datastore is restored", {}, async (it: Here) => {
  await followRemedy(it, "VmUnreadable", dieShowing(it, only(it, { connection: "inaccessible", disks: undefined })));
});

incident("the account is let see a stopped VM's host", {}, async (it: Here) => {
  await followRemedy(it, "HostUnreadable", dieShowing(it, NO_HOSTS));
});

incident("an isolated host's network is mended", {}, async (it: Here) => {
  await followRemedy(it, "HostInDoubt", dieShowing(it, { host: (host) => ({ ...host, haState: "networkIsolated" }) }));
});

incident("a host that HA still hears is connected again", {}, async (it: Here) => {
  const state = { connection: "disconnected", haState: "connectedToMaster" };
  await followRemedy(it, "HostAlive", dieShowing(it, { host: (host) => ({ ...host, ...state }) }));
});

incident("a lost host is brought back", {}, async (it: Here) => {
  it.strike("crash");
  setLink(it, false);
  await followRemedy(it, "vsphere:HostUnreachable", () => setLink(it, true));
});

incident("a power-on that hangs is cancelled", {}, async (it: Here) => {
  it.strike("crash");
  await followRemedy(it, "TaskUnderWay", it.infra.enqueue(it.machine, "powerOn"));
});

incident("a snapshot is removed", {}, async (it: Here) => {
  const inSnapshot = (vm: VmFacts) => ({
    ...vm,
    hasSnapshot: true,
    disks: vm.disks?.map((disk) => ({ ...disk, delta: true })),
  });
  it.strike("breakDetach");
  const remove = dieShowing(it, { vm: inSnapshot });
  await followRemedy(it, "DiskInSnapshot", remove);
  await followRemedy(it, "MissingFromCns", () => (it.volume.lost = false));
});

incident("the right to remove a disk is granted", {}, async (it: Here) => {
  it.strike("attacherDown", 300_000);
  await followRemedy(it, "vsphere:DetachRefused", dieShowing(it, { deniesDetach: true }));
});

incident("a VM's datacenter is added to the config", {}, async (it: Here) => {
  await followRemedy(it, "OutsideDatacenters", dieShowing(it, { outside: ({ name }) => name === it.machine.name }));
});

incident("a copy of a VM gets a UUID of its own", {}, async (it: Here) => {
  it.universe.addMachine("copy", undefined, false, true);
  const undo = dieShowing(it, { vm: (vm) => (vm.name === "copy" ? { ...vm, uuid: it.machine.uuid } : vm) });
  await followRemedy(it, "vsphere:AmbiguousVm", undo);
});

incident("a node's providerID and UUID disagree", {}, async (it: Here) => {
  const providerID = "vsphere://42000000-1122-4334-8556-778899aabbcc";
  it.api.patch(it.api.nodes, it.node, { spec: { providerID } });
  await followRemedy(it, "vsphere:CluesDisagree", () => {
    it.api.delete(it.api.nodes, it.node);
    it.machine.guests[0]!.kubelet!.restart();
  });
});

incident("another VM has the UUID of a deleted Node's", {}, async (it: Here) => {
  it.api.delete(it.api.nodes, it.node);
  dieShowing(it, only(it, { instanceUuid: "52000000-1122-4334-8556-778899aabbcc" }));
  await pasteRemedy(it, "VmReplaced");
});

incident("a VM that was never seen is not found, and its Node is deleted", LATE, async (it: Here) => {
  it.infra.vanish(it.machine);
  await pasteRemedy(it, "VmNotFound");
});

incident("the account is let see the other nodes' VMs", LATE, async (it: Here) => {
  vanish(it);
  await followRemedy(it, "vsphere:NoPositiveControl", show(it, { vm: () => undefined }));
});

incident("a VM that was never seen is confirmed off beside a silent host", LATE, async (it: Here) => {
  vanish(it);
  show(it, { host: (host) => (host.name === "host-c" ? { ...host, connection: "notResponding" } : host) });
  await pasteRemedy(it, "vsphere:SilentHost");
});

incident("a VM that stopped unseen is confirmed off beside a host that HA calls down", LATE, async (it: Here) => {
  const other = it.infra.hosts.find((host) => host !== it.infra.rowOf(it.machine)!.host)!;
  const down = { connection: "notResponding", haState: "hostDown" };
  dieShowing(it, { host: (host) => (host.name === other.name ? { ...host, ...down } : host) });
  await pasteRemedy(it, "vsphere:HostUnreachable");
});

incident("the account is let see the hosts, to miss a VM in", LATE, async (it: Here) => {
  vanish(it);
  await followRemedy(it, "vsphere:HostsUnreadable", show(it, NO_HOSTS));
});

incident("a VM that was never seen has left its disk on another", LATE, async (it: Here) => {
  const other = it.universe.addMachine("restored", undefined, false, true, [it.volume.handle]);
  vanish(it);
  await followRemedy(it, "vsphere:VolumeOnOtherVm", () => it.infra.detach(other, it.volume.handle));
});

incident("a VM has the short name that an old attachment gives", LATE, async (it: Here) => {
  const annotations = { "csi.alpha.kubernetes.io/node-id": "old.example.com" };
  it.api.patch(it.api.volumeattachments, it.attachment.metadata.name, { metadata: { annotations } });
  const namesake = it.universe.addMachine("old", undefined, false, true);
  vanish(it);
  await followRemedy(it, "vsphere:VmAppeared", () => it.infra.vanish(namesake));
});
