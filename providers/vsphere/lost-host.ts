/** A host that vCenter has lost: what that leaves in doubt, and what a person can do about it. Pure. */
import type { Cause, Doubt, VmHost } from "../../src/provider/interface.ts";
import { shellWord } from "../../src/support/shell.ts";
import type { HostFacts, VmFacts } from "./model.ts";

/** `fdmUnreachable` is not among them: on a connected host it means only that the HA agent is broken. */
const HA_DOUBTS = ["hostDown", "networkIsolated", "networkPartitionedFromMaster"];
/** vSphere HA hears the host, over the network or through a datastore. */
const HA_HEARS = ["master", "connectedToMaster", "networkIsolated", "networkPartitionedFromMaster"];

export const isDoubtedByHa = ({ haState }: HostFacts): boolean => HA_DOUBTS.includes(haState ?? "");

/** What vCenter shows of its VMs can be believed. */
export function isSound(host: HostFacts | undefined): host is HostFacts & { connection: "connected" } {
  return host?.connection === "connected" && !isDoubtedByHa(host);
}

/** R10: a person's word that it is off counts only while this holds. */
export function isSilent(host: HostFacts | undefined): boolean {
  return host?.connection !== "connected" && !HA_HEARS.includes(host?.haState ?? "");
}

export function vmHostOf(host: HostFacts | undefined): VmHost | undefined {
  const lost = host?.connection !== "connected" || host.haState === "hostDown";
  return host && { name: host.name, lost: lost || undefined };
}

/** `confirmFenced` stands in only while nothing hears that host. */
export function lostHost(host: HostFacts | undefined, vm: string): Doubt {
  const name = host?.name ?? "(hidden, or no longer in the inventory)";
  if (HA_HEARS.includes(host?.haState ?? "")) {
    const message = `vSphere HA still hears host ${name} (${host?.haState}), so VM ${vm} may be running on it.`;
    const remedy = "Connect the host to vCenter again, or power the host off.";
    return { reason: "HostAlive", message, remedy };
  }
  const message = `vCenter has lost host ${name}, so VM ${vm} may still be running on it.`;
  const word = host ? `fence ${shellWord(name, "HOST")}` : `recover NODE --confirm-fenced ${shellWord(vm, "VM")}`;
  const remedy = `Make sure that the host is powered off, then run \`nodebridge ${word}\`. Or bring it back.`;
  return { reason: "HostUnreachable", message, remedy, fenceable: true };
}

/** vCenter calls a host connected for a minute after HA has missed it. */
export function hostInDoubt({ name, haState }: HostFacts): Doubt {
  const message = `vSphere HA reports host ${name} as ${haState}.`;
  return { reason: "HostInDoubt", message, remedy: "Wait for vSphere HA, or mend the host's network." };
}

/** Why no disk can leave the VM. `confirmed`: a person has said that it is off. */
export function outOfReach(vm: VmFacts, host: HostFacts | undefined, confirmed: boolean): Cause {
  const message = `vCenter can't reconfigure VM ${vm.name} while its host is out of reach.`;
  const remedy = confirmed ? takeOutOfInventory(vm, host) : lostHost(host, vm.name).remedy;
  return { reason: "HostUnreachable", message, remedy };
}

/**
 * Neither command touches a file. A UUID, unlike a name or an id, can't fit a VM of another vCenter. vCenter unregisters
 * no VM that it takes for powered on, but always lets a disconnected host go.
 */
export function takeOutOfInventory({ uuid = "UUID" }: VmFacts, host: HostFacts | undefined): string {
  const name = shellWord(host?.name ?? "", "HOST");
  return (
    `Bring the host back. Or take the VM out of the inventory, with GOVC_DATACENTER set to its datacenter: \`govc vm.unregister -vm.uuid ${uuid}\`. ` +
    `If vCenter refuses, take out the host with all its VMs: \`govc host.disconnect ${name} && govc host.remove ${name}\`.`
  );
}
