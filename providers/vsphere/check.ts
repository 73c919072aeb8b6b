/** `nodebridge check` for one vCenter. */
import type { CheckResult, Needs } from "../../src/provider/interface.ts";
import { messageOf } from "../../src/support/errors.ts";
import { clip, plural } from "../../src/support/text.ts";
import { isForeign } from "./handles.ts";
import { isAmong } from "./identity.ts";
import type { VmFacts } from "./model.ts";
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

type Say = (status: CheckResult["status"], what: string, message: string, remedy?: string) => void;

/** `nodeIds` are the CSI node ids of the cluster's nodes, which tell its VMs from others'. */
export async function check(vCenter: VCenter, needs: Needs, nodeIds: readonly string[]): Promise<CheckResult[]> {
  const results: CheckResult[] = [];
  const say: Say = (status, what, message, remedy) =>
    void results.push({ status, subject: `${vCenter.endpoint} ${what}`, message, remedy });

  const listed = await vCenter
    .listAll()
    .catch((error) => say("failed", "connection", messageOf(error), remedyFor(error)));
  if (!listed) return results;
  const { vms } = listed;
  const hosts = listed.hosts.filter((host) => host.connection !== undefined);
  const nodes = vms.filter(isAmong(nodeIds));
  say("ok", "connection", `Logged in, and sees ${plural(vms.length, "VM")} on ${plural(hosts.length, "host")}.`);
  const showVms = "Check `datacenters` in vsphere.conf, and grant Read-only on the node VMs.";
  if (vms.length === 0) say("failed", "VMs", "No VM is visible.", showVms);
  const hostless = nodes.filter((vm) => !hosts.some((host) => host.id === vm.host));
  const showHosts = "Grant Read-only on the datacenter, and on the cluster with its children.";
  if (hosts.length === 0) say("failed", "hosts", "No host is visible, so no stop can be proven.", showHosts);
  else if (hostless.length > 0) {
    const which = `${plural(hostless.length, "node VM")}, such as ${hostless[0]?.name}`;
    say("failed", "hosts", `No stop can be proven for ${which}, whose host is not visible.`, showHosts);
  }

  await checkPrivileges(vCenter, needs, nodes, vms, say).catch((error) => {
    const status = privilegesFor(needs).length > 0 ? "failed" : "warning";
    say(status, "privileges", `Could not check: ${messageOf(error)}`, "Grant Read-only on the node VMs.");
  });
  await checkCns(vCenter, say);
  return results;
}

function remedyFor(error: unknown): string {
  if (isFault(error, "InvalidLogin"))
    return "Correct the user or password. It was tried once, as a few more tries would lock the account.";
  return isFault(error, "NoPermission")
    ? "Grant Read-only on the vCenter root, which some versions need for paging, and on the datacenters."
    : "Check the server, port, datacenters and CA or thumbprint in vsphere.conf.";
}

async function checkPrivileges(vCenter: VCenter, needs: Needs, nodes: VmFacts[], vms: VmFacts[], say: Say) {
  const needed = privilegesFor(needs);
  const wanted = [...new Set([...needed, ...privilegesFor(needs.later)])];
  const asked = (nodes.length > 0 ? nodes : vms).slice(0, MOST_VMS_ASKED);
  if (wanted.length === 0 || asked.length === 0) return;
  const answers = await Promise.all(
    asked.map((vm) => vCenter.missingPrivileges(vm.id, [...wanted, ...PRIVILEGES.cancel])),
  );
  const lacking = (privileges: readonly string[]): VmFacts[] => {
    const short = asked.filter((_, index) => answers[index]?.some((each) => privileges.includes(each)));
    // Among VMs that may be anyone's, it is enough that some are ours to change.
    return nodes.length > 0 || short.length === asked.length ? short : [];
  };
  const add = (privileges: string[]): string => `Add to its role on the node VMs' folder: ${privileges.join(", ")}`;
  const short = lacking(wanted);
  if (short.length > 0) {
    const missing = [...new Set(answers.flat())].filter((each) => wanted.includes(each));
    const message = `The account lacks ${missing.join(", ")} on ${plural(short.length, "VM")}, such as ${short[0]?.name}.`;
    if (missing.some((each) => needed.includes(each))) say("failed", "privileges", message, add(missing));
    else say("warning", "privileges", `${message} Only mode: recover needs that.`, add(missing));
  } else say("ok", "privileges", `The account has ${wanted.join(", ")}, says vCenter; not tried.`);
  const cannotCancel = "Recoveries work, but a queued detach can't be cancelled if its VM starts.";
  if (lacking(PRIVILEGES.cancel).length > 0) say("warning", "cancelling", cannotCancel, add(PRIVILEGES.cancel));
}

async function checkCns(vCenter: VCenter, say: Say): Promise<void> {
  try {
    if ((await vCenter.missingPrivileges(undefined, PRIVILEGES.cns)).length > 0)
      throw new Error("the account lacks the privilege");
    await vCenter.queryVolumes(["00000000-0000-4000-8000-000000000000"]);
    say("ok", "CNS", "CNS answers.");
  } catch (error) {
    const message = `Recoveries work, but a volume that CNS has lost can't be reported: ${messageOf(error)}`;
    say("warning", "CNS", message, `Grant ${PRIVILEGES.cns.join(", ")} on the vCenter root.`);
  }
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
