/** The absence rule: when complete lists that show nothing of a VM may stand as proof. Pure. */
import { shellWord } from "../../src/support/shell.ts";
import { clip } from "../../src/support/text.ts";
import type { Trust } from "./config.ts";
import { type Key, keysOf, machineOf } from "./identity.ts";
import type { ClaimUser, Host, HostAttachment, Launcher, Vm, Vmi } from "./model.ts";
import { handlesOf, isFinal } from "./model.ts";
import { DENIED, type Denied } from "./port.ts";
import { HOST_RECHECK_MS, hostsUnreadable, hostUnreachable, isFenced } from "./launcher-proof.ts";
import type { Doubt } from "./types.ts";

export interface Scan {
  vms: readonly Vm[];
  vmis: readonly Vmi[];
  launchers: readonly Launcher[];
  claimUsers: readonly ClaimUser[];
  hosts: readonly Host[] | Denied;
  /** The infra cluster's attachments of the claims in question. */
  attachments: readonly (HostAttachment & { claim: string })[];
}

export interface Sought {
  /** No VM may have any of these. Empty for a VM that we know by its UID. */
  keys: readonly Key[];
  uid: string | undefined;
  claims: readonly string[];
  /** The UID of its instance that no host has taken. */
  unstarted: string | undefined;
}

/** The first thing in the scan that speaks against the VM being off with its disks unused. */
export function objection(sought: Sought, scan: Scan, trust: Trust): Doubt | undefined {
  const hosts = scan.hosts === DENIED ? [] : scan.hosts;
  const fenced = new Set<string | undefined>(hosts.filter((host) => isFenced(host, trust)).map(({ name }) => name));

  const found = [...scan.vms, ...scan.vmis].find(
    (object) =>
      keysOf(machineOf(object)).some((key) => sought.keys.includes(key)) ||
      ("owner" in object && object.owner === sought.uid && !(object.uid === sought.unstarted && object.unassigned)),
  );
  const nothing = "Nothing: it is matched at the next reconcile.";
  if (found) return { ...doubt("VmAppeared", `VM ${found.name} now fits this node.`, nothing), benign: true };

  const vmis = new Set(scan.vmis.map(({ uid }) => uid));
  const stray = scan.launchers.find(
    (pod) =>
      !vmis.has(pod.vmiUid) && pod.compute === "notTerminated" && !pod.temporary && pod.host && !fenced.has(pod.host),
  );
  if (stray) {
    const message = `Launcher pod ${stray.name} on host ${stray.host} has no instance and has not terminated.`;
    const fence = `\`nodebridge fence ${shellWord(stray.host ?? "", "HOST")}\``;
    const remedy = `Delete that pod, without --force. If its host is down, make sure that it is powered off, then run ${fence}.`;
    return doubt("StrayLauncher", message, remedy);
  }

  const held = holder(sought, scan, fenced);
  if (held) return doubt("DiskStillHeld", held, "Find out what is using the claim, and stop it or fence its host.");
  if (scan.hosts !== DENIED) return silentHost(scan.hosts, trust);
  return trust.trustAbsence ? undefined : hostsUnreadable("Nothing shows where the VM last ran");
}

/**
 * With no record of where a VM ran, any host that we can't hear may be running it. The kubelet of a Ready one ends a
 * pod that has left the API. Its KubeVirt heartbeat says nothing, as the last one stays when virt-handler leaves.
 */
export function silentHost(hosts: readonly Host[], trust: Trust): Doubt | undefined {
  const silent = hosts.filter((host) => host.heartbeat !== undefined && !host.ready && !isFenced(host, trust));
  const [first] = silent;
  if (!first) return undefined;
  const names = silent.map(({ name }) => name);
  return {
    ...hostUnreachable(first.name, first),
    reason: "SilentHost",
    message: clip(`We did not see where the VM last ran, and these hosts are silent: ${names.join(", ")}.`),
    awaits: names,
  };
}

/** A claim may have moved on to another VM that runs. Anything else that names it may be the VM that we seek. */
function holder(sought: Sought, scan: Scan, fenced: ReadonlySet<string | undefined>): string | undefined {
  const hasInstance = ({ vmiUid }: Launcher): boolean => scan.vmis.some(({ uid }) => uid === vmiUid);
  for (const claim of sought.claims) {
    const names = (plugs: Vm["plugs"]): boolean => plugs.some((plug) => handlesOf(plug).includes(claim));
    const live = scan.vmis.filter((vmi) => !isFinal(vmi) && (names(vmi.plugs) || names(vmi.unplugging)));
    const isSelected = (vmi: Vmi): boolean => (scan.vms.find(({ uid }) => uid === vmi.owner) ?? vmi).selected;
    // Such a VM is no other node of this cluster, and no Node's identifiers can show whether it is this one.
    if (!live.every(isSelected)) return `A running VM outside vmSelector has claim ${claim}.`;
    const pods = scan.launchers.filter((pod) => live.some(({ uid }) => uid === pod.vmiUid));
    const explained = (user: ClaimUser): boolean => {
      const pod = scan.launchers.find(({ uid }) => uid === user.launcherUid);
      // The attachment pod of a live VM may come before, or go after, the entry in its VMI.
      return fenced.has(user.host) || pod?.compute === "terminated" || (pod !== undefined && hasInstance(pod));
    };
    const user = scan.claimUsers.find((each) => each.claims.includes(claim) && !explained(each));
    if (user) return `Pod ${user.name} still names claim ${claim}.`;

    const expected = (host: string): boolean => fenced.has(host) || pods.some((pod) => pod.host === host);
    const attachment = scan.attachments.find((each) => each.claim === claim && !expected(each.host));
    if (attachment) return `Claim ${claim} is still attached to host ${attachment.host} in the infra cluster.`;

    const running = new Set(scan.vmis.filter((vmi) => !isFinal(vmi)).map(({ owner }) => owner));
    const idle = [
      ...scan.vms.filter((vm) => names(vm.plugs) || names(vm.adding)),
      ...scan.vmis.filter((vmi) => names(vmi.plugs) || names(vmi.unplugging)),
    ].find((object) => sought.uid === undefined && !running.has(machineOf(object).uid));
    if (idle) return `VM ${idle.name}, which is not running, still names claim ${claim}.`;
  }
  return undefined;
}

function doubt(reason: string, message: string, remedy: string): Doubt {
  return { reason, message, remedy, recheckInMs: HOST_RECHECK_MS };
}
