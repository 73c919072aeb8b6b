/**
 * vSphere HA may register a lost host's VM on another host and leave it off. That shows only that HA has given the host
 * up: the guest may still run there, and nothing but the disks' locks keeps a second writer out. Pure.
 */
import type { Doubt, Inquiry, Verdict, VmHost } from "../../src/provider/interface.ts";
import { unknown } from "../../src/provider/unknown.ts";
import { VSPHERE_DRIVER } from "./config/schema.ts";
import { isDiskId, isPath } from "./handles.ts";
import { hostInDoubt, isSilent, isSound, lostHost } from "./lost-host.ts";
import type { HostFacts, VmReading } from "./model.ts";

/** HA's master stops hearing a host's agent before it calls the host down. */
export const hasLetGo = (host: HostFacts | undefined): boolean => isSound(host) && host.haState !== "fdmUnreachable";

/** `off` is the verdict on the VM where it is now. It last ran on `ranOn`, which has not let go of it. */
export function judgeMoved(
  off: Verdict,
  { vm, host: now }: VmReading,
  ranOn: HostFacts | undefined,
  { trustHa, volumes }: { trustHa: boolean } & Pick<Inquiry, "volumes">,
): Verdict & { host: VmHost | undefined } {
  const host = ranOn && { name: ranOn.name, lost: true };
  const unlocked = vm.sharesDisks
    ? "The VM has a multi-writer disk or a shared SCSI bus, which no lock guards."
    : volumes.some(({ driver, handle }) => driver !== VSPHERE_DRIVER || !(isDiskId(handle) || isPath(handle)))
      ? "The node has a file volume, or one of another kind that no lock is known to guard."
      : undefined;
  const trustable = ranOn?.haState === "hostDown" && unlocked === undefined;
  if (host && trustable && trustHa) {
    const evidence = [
      ...off.evidence,
      `It last ran on host ${host.name}, which vSphere HA calls down, and trustHa is set.`,
    ];
    return { ...off, evidence, host: { ...host, fencedBy: "vSphere HA" } };
  }
  const doubt: Doubt = ranOn?.connection === "connected" ? hostInDoubt(ranOn) : lostHost(ranOn, vm.name);
  const moved = `VM ${vm.name} is now registered, powered off, on host ${now?.name}.`;
  const message = [doubt.message, moved, (trustHa && unlocked) || []].flat().join(" ");
  const orTrust = trustable && isSilent(ranOn) ? " Or set the provider's trustHa, to take vSphere HA's word." : "";
  return {
    ...unknown({ ...doubt, message, remedy: doubt.remedy + orTrust }, [...off.evidence.slice(0, 2), doubt.message]),
    host,
  };
}
