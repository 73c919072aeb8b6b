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
import { hostInDoubt, isSilent, isSound, lostHost } from "./lost-host.ts";
import type { HostFacts, VmFacts, VmReading } from "./model.ts";

type Trust = { trustHa: boolean } & Pick<Inquiry, "volumes">;
export type Judgement = Verdict & { host?: VmHost };

const OR_TRUST = " Or set the provider's trustHa, to take vSphere HA's word.";

/** HA's master stops hearing a host's agent before it calls the host down. */
export const hasLetGo = (host: HostFacts | undefined): boolean => isSound(host) && host.haState !== "fdmUnreachable";

export const downAmong = (hosts: Iterable<HostFacts>): HostFacts[] =>
  [...hosts].filter(({ haState }) => haState === "hostDown");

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
  const doubt: Doubt = ranOn?.connection === "connected" ? hostInDoubt(ranOn) : lostHost(ranOn, vm.name);
  const moved = `VM ${vm.name} is now registered, powered off, on host ${now?.name}.`;
  const message = [doubt.message, moved, (trustHa && unlocked) || []].flat().join(" ");
  const orTrust = trustable && isSilent(ranOn) ? OR_TRUST : "";
  return {
    ...unknown({ ...doubt, message, remedy: doubt.remedy + orTrust }, [...off.evidence.slice(0, 2), doubt.message]),
    host,
  };
}

/** Nothing shows where the VM last ran, so HA may have taken it from any of these hosts, which it calls `down`. */
export function judgeUnseen(off: Verdict, { vm }: VmReading, down: readonly HostFacts[], trust: Trust): Judgement {
  const names = down.map(({ name }) => name).toSorted();
  const seen = clip(
    `We did not see where VM ${vm.name} last ran, and vSphere HA calls these hosts down: ${names.join(", ")}.`,
  );
  // To fence one of several hosts would prove nothing.
  const host = down[0] && down.length === 1 ? { name: down[0].name, lost: true } : undefined;
  const unlocked = whyUnlocked(vm, trust.volumes);
  if (trust.trustHa && !unlocked) {
    const evidence = [...off.evidence, `${seen} trustHa is set.`];
    return { ...off, evidence, host: host && { ...host, fencedBy: "vSphere HA" } };
  }
  const doubt = {
    reason: "HostUnreachable",
    message: [seen, "It may have been moved from there while its guest runs on.", (trust.trustHa && unlocked) || []]
      .flat()
      .join(" "),
    remedy: `Make sure that the VM runs on none of them, then run ${confirmFenced(vm.name)}. Or bring them back.${unlocked ? "" : OR_TRUST}`,
    fenceable: true,
  };
  return { ...unknown(doubt, [...off.evidence.slice(0, 2), seen]), host };
}

function whyUnlocked({ sharesDisks }: VmFacts, volumes: Trust["volumes"]): string | undefined {
  if (sharesDisks) return "The VM has a multi-writer disk or a shared SCSI bus, which no lock guards.";
  return volumes.some(({ driver, handle }) => driver !== VSPHERE_DRIVER || !(isDiskId(handle) || isPath(handle)))
    ? "The node has a file volume, or one of another kind that no lock is known to guard."
    : undefined;
}
