/** `nodebridge check` for one vCenter. */
import type { CheckResult, Needs } from "../../src/provider/interface.ts";
import { messageOf } from "../../src/support/errors.ts";
import { clip, plural } from "../../src/support/text.ts";
import { isForeign } from "./handles.ts";
import { isAmong } from "./identity.ts";
import { isFault, type VCenter, type Workload } from "./port.ts";

export const PRIVILEGES = {
  detach: ["VirtualMachine.Config.RemoveDisk"],
  power: ["VirtualMachine.Interact.PowerOff", "VirtualMachine.Interact.PowerOn"],
  cancel: ["Global.CancelTask"],
  cns: ["Cns.Searchable"],
};
const MOST_VMS_ASKED = 100;

function privilegesFor(needs: Needs["later"]): string[] {
  return [...(needs?.detach ? PRIVILEGES.detach : []), ...(needs?.power ? PRIVILEGES.power : [])];
}

/** `nodeIds` are the CSI node ids of the cluster's nodes, which tell its VMs from others'. */
export async function check(vCenter: VCenter, needs: Needs, nodeIds: readonly string[]): Promise<CheckResult[]> {
  const results: CheckResult[] = [];
  const say = (status: CheckResult["status"], what: string, message: string, remedy?: string): void =>
    void results.push({ status, subject: `${vCenter.endpoint} ${what}`, message, remedy });

  let scan: Awaited<ReturnType<VCenter["listAll"]>>;
  try {
    scan = await vCenter.listAll();
  } catch (error) {
    const remedy = isFault(error, "InvalidLogin")
      ? "Correct the user or password. It was tried once, as a few more tries would lock the account."
      : isFault(error, "NoPermission")
        ? "Grant Read-only on the vCenter root, which some versions need for paging, and on the datacenters."
        : "Check the server, port, datacenters and CA or thumbprint in vsphere.conf.";
    say("failed", "connection", messageOf(error), remedy);
    return results;
  }
  const { vms } = scan;
  const hosts = scan.hosts.filter((host) => host.connection !== undefined);
  const nodes = vms.filter(isAmong(nodeIds));
  say("ok", "connection", `Logged in, and sees ${plural(vms.length, "VM")} on ${plural(hosts.length, "host")}.`);
  if (vms.length === 0) {
    say(
      "failed",
      "VMs",
      "No VM is visible.",
      "Check `datacenters` in vsphere.conf, and grant Read-only on the node VMs.",
    );
  }
  const hostless = nodes.filter((vm) => !hosts.some((host) => host.id === vm.host));
  const showHosts = "Grant Read-only on the datacenter, and on the cluster with its children.";
  if (hosts.length === 0) say("failed", "hosts", "No host is visible, so no stop can be proven.", showHosts);
  else if (hostless.length > 0) {
    const which = `${plural(hostless.length, "node VM")}, such as ${hostless[0]?.name}`;
    say("failed", "hosts", `No stop can be proven for ${which}, whose host is not visible.`, showHosts);
  }

  const needed = privilegesFor(needs);
  const wanted = [...new Set([...needed, ...privilegesFor(needs.later)])];
  const asked = (nodes.length > 0 ? nodes : vms).slice(0, MOST_VMS_ASKED);
  try {
    const answers = await Promise.all(
      (wanted.length > 0 ? asked : []).map((vm) => vCenter.missingPrivileges(vm.id, [...wanted, ...PRIVILEGES.cancel])),
    );
    const lacks = answers.map((each) => each.filter((privilege) => wanted.includes(privilege)));
    const short = asked.filter((_, index) => lacks[index]?.length);
    const missing = [...new Set(lacks.flat())].join(", ");
    // Among VMs that may be anyone's, it is enough that some are ours to change.
    if (short.length > 0 && (nodes.length > 0 || short.length === asked.length)) {
      const message = `The account lacks ${missing} on ${plural(short.length, "VM")}, such as ${short[0]?.name}.`;
      const now = lacks.flat().some((privilege) => needed.includes(privilege));
      const when = now ? "" : " Only mode: recover needs that.";
      say(
        now ? "failed" : "warning",
        "privileges",
        message + when,
        `Add to its role on the node VMs' folder: ${missing}`,
      );
    } else if (lacks.length > 0)
      say("ok", "privileges", `The account has ${wanted.join(", ")}, says vCenter; not tried.`);
    const cannotCancel = (each: string[]): boolean => each.some((privilege) => PRIVILEGES.cancel.includes(privilege));
    if (answers.length > 0 && (nodes.length > 0 ? answers.some(cannotCancel) : answers.every(cannotCancel))) {
      const message = "Recoveries work, but a queued detach can't be cancelled if its VM starts.";
      say("warning", "cancelling", message, `Add to its role on the node VMs' folder: ${PRIVILEGES.cancel.join(", ")}`);
    }
  } catch (error) {
    say(
      needed.length > 0 ? "failed" : "warning",
      "privileges",
      `Could not check: ${messageOf(error)}`,
      "Grant Read-only on the node VMs.",
    );
  }

  const remedy = `Grant ${PRIVILEGES.cns.join(", ")} on the vCenter root.`;
  try {
    if ((await vCenter.missingPrivileges(undefined, PRIVILEGES.cns)).length > 0)
      throw new Error("the account lacks the privilege");
    await vCenter.queryVolumes(["00000000-0000-4000-8000-000000000000"]);
    say("ok", "CNS", "CNS answers.");
  } catch (error) {
    say(
      "warning",
      "CNS",
      `Recoveries work, but a volume that CNS has lost can't be reported: ${messageOf(error)}`,
      remedy,
    );
  }
  return results;
}

/** Says nothing if every PV can be matched to a disk. */
export async function checkHandles(workload: Workload): Promise<CheckResult[]> {
  const warn = (message: string, remedy: string): CheckResult[] => [
    { status: "warning", subject: "volume handles", message: clip(message), remedy },
  ];
  try {
    const foreign = (await workload.volumeHandles()).filter(isForeign);
    if (foreign.length === 0) return [];
    return warn(
      `The handles of ${plural(foreign.length, "PV")}, such as ${clip(foreign[0] ?? "", 100)}, name no disk in vCenter, as in a Tanzu guest cluster. For their pods, a dead node gets the taint and the eviction only.`,
      "Nothing to change. The CSI driver detaches those volumes, and nodebridge reports any that it fails to.",
    );
  } catch (error) {
    return warn(`Could not check: ${messageOf(error)}`, "Allow the account to list PersistentVolumes.");
  }
}
