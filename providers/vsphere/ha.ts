/**
 * vSphere HA may register a lost host's VM on another host and leave it off. That shows only that HA has given the host
 * up: the guest may still run there, and nothing but the disks' locks keeps a second writer out. Pure.
 */
import type { Doubt, Inquiry, Verdict, VmHost } from "../../src/provider/interface.ts";
import { confirmFenced } from "../../src/provider/remedies.ts";
import { unknown } from "../../src/provider/unknown.ts";
import { clip } from "../../src/support/text.ts";
import { VSPHERE_DRIVER } from "./config/schema.ts";
import { isDiskId, isPath } from "./handles.ts";
import { hostInDoubt, isDoubtedByHa, isSilent, isSound, lostHost } from "./lost-host.ts";
import type { HostFacts, VmFacts, VmReading } from "./model.ts";

type Trust = { trustHa: boolean } & Pick<Inquiry, "volumes">;
export type Judgement = Verdict & { host?: VmHost };

const OR_TRUST = " Or set the provider's trustHa, to take vSphere HA's word.";

/** HA's master stops hearing a host's agent before it calls the host down. */
export const hasLetGo = (host: HostFacts | undefined): boolean => isSound(host) && host.haState !== "fdmUnreachable";

const isDown = ({ haState }: HostFacts): boolean => haState === "hostDown";

/** HA may have taken VMs from these. One that it called down can turn isolated, if its storage comes back first. */
export const lostAmong = (hosts: Iterable<HostFacts>): HostFacts[] =>
  [...hosts].filter((host) => isDown(host) || (host.connection !== "connected" && isDoubtedByHa(host)));

/** `off` is the verdict on the VM where it is now. It last ran on `ranOn`, which has not let go of it. */
export function judgeMoved(
  off: Verdict,
  { vm, host: now }: VmReading,
  ranOn: HostFacts | undefined,
  { trustHa, volumes }: Trust,
): Judgement {
  const host = ranOn && { name: ranOn.name, lost: true };
  const unlocked = whyUnlocked(vm, volumes);
  const trustable = ranOn?.haState === "hostDown" && unlocked === undefined;
  if (host && trustable && trustHa) {
    const evidence = [
      ...off.evidence,
      `It last ran on host ${host.name}, which vSphere HA calls down, and trustHa is set.`,
    ];
    return { ...off, evidence, host: { ...host, fencedBy: "vSphere HA" } };
  }
  const doubt = doubtOfHost(ranOn, vm.name);
  const moved = `VM ${vm.name} is now registered, powered off, on host ${now?.name}.`;
  const message = [doubt.message, moved, (trustHa && unlocked) || []].flat().join(" ");
  const orTrust = trustable && isSilent(ranOn) ? OR_TRUST : "";
  return {
    ...unknown({ ...doubt, message, remedy: doubt.remedy + orTrust }, [...off.evidence.slice(0, 2), doubt.message]),
    host,
  };
}

/** Nothing shows where the VM last ran, so HA may have taken it from any of the `suspects`. */
export function judgeUnseen(off: Verdict, vm: VmFacts, suspects: readonly HostFacts[], trust: Trust): Judgement {
  const unlocked = whyUnlocked(vm, trust.volumes);
  const trustable = suspects.every(isDown) && unlocked === undefined;
  if (!trust.trustHa || !trustable)
    return inDoubt(off, vm.name, suspects, { why: (trust.trustHa && unlocked) || undefined, trustable });
  const host = soleHost(suspects);
  const evidence = [...off.evidence, `${missed(vm.name, suspects)} trustHa is set.`];
  return { ...off, evidence, host: host && { ...host, fencedBy: "vSphere HA" } };
}

/** R10: a person's word counts only while every suspect is silent, or called down. */
export function inDoubt(
  seen: Verdict,
  vm: string,
  suspects: readonly HostFacts[],
  { why, trustable }: { why?: string; trustable?: boolean } = {},
): Judgement {
  const heard = suspects.find((host) => !isDown(host) && !isSilent(host));
  const doubt: Doubt = heard
    ? doubtOfHost(heard, vm)
    : {
        reason: "HostUnreachable",
        message: "It may have been moved from there while its guest runs on.",
        remedy: `Make sure that the VM runs on none of them, then run ${confirmFenced(vm)}. Or bring them back.${trustable ? OR_TRUST : ""}`,
        fenceable: true,
      };
  const message = [missed(vm, suspects), doubt.message, why ?? []].flat().join(" ");
  const evidence = [...seen.evidence.slice(0, 2), missed(vm, suspects)];
  return { ...unknown({ ...doubt, message }, evidence), host: soleHost(suspects) };
}

function missed(vm: string, suspects: readonly HostFacts[]): string {
  const hosts = suspects.every(isDown) ? "vSphere HA calls these hosts down" : "these hosts were lost and are not back";
  const names = suspects.map(({ name }) => name).toSorted();
  return clip(`We did not see where VM ${vm} last ran, and ${hosts}: ${names.join(", ")}.`);
}

/** To fence one of several hosts would prove nothing, and one that can't be read has no name to fence it by. */
function soleHost([host, ...more]: readonly HostFacts[]): VmHost | undefined {
  return host?.connection !== undefined && more.length === 0 ? { name: host.name, lost: true } : undefined;
}

function doubtOfHost(host: HostFacts | undefined, vm: string): Doubt {
  return host?.connection === "connected" ? hostInDoubt(host) : lostHost(host, vm);
}

function whyUnlocked({ sharesDisks }: VmFacts, volumes: Trust["volumes"]): string | undefined {
  if (sharesDisks) return "The VM has a multi-writer disk or a shared SCSI bus, which no lock guards.";
  return volumes.some(({ driver, handle }) => driver !== VSPHERE_DRIVER || !(isDiskId(handle) || isPath(handle)))
    ? "The node has a file volume, or one of another kind that no lock is known to guard."
    : undefined;
}
