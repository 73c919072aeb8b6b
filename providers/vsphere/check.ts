/** `nodebridge check` for one vCenter. */
import type { CheckResult, Needs } from "../../src/provider.ts";
import { messageOf } from "../../src/support/errors.ts";
import { plural } from "../../src/support/text.ts";
import { namesOf } from "./identity.ts";
import type { VmFacts } from "./model.ts";
import { isFault, type VCenter } from "./port.ts";

export const PRIVILEGES = {
  detach: ["VirtualMachine.Config.RemoveDisk"],
  power: ["VirtualMachine.Interact.PowerOff", "VirtualMachine.Interact.PowerOn"],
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

  let survey: Awaited<ReturnType<VCenter["survey"]>>;
  try {
    survey = await vCenter.survey();
  } catch (error) {
    const remedy = isFault(error, "InvalidLogin")
      ? "Correct the user or password. It was tried once, as a few more tries would lock the account."
      : "Check the server, port, datacenters and CA or thumbprint in vsphere.conf.";
    say("failed", "connection", messageOf(error), remedy);
    return results;
  }
  const { vms, hosts } = survey;
  say("ok", "connection", `Logged in, and sees ${plural(vms.length, "VM")} on ${plural(hosts.length, "host")}.`);
  if (vms.length === 0) {
    say(
      "failed",
      "VMs",
      "No VM is visible.",
      "Check `datacenters` in vsphere.conf, and grant Read-only on the node VMs.",
    );
  }
  if (hosts.length === 0)
    say("failed", "hosts", "No host is visible, so no stop can be proven.", "Grant Read-only on the hosts.");

  const needed = privilegesFor(needs);
  const wanted = [...new Set([...needed, ...privilegesFor(needs.later)])];
  const ids = new Set(nodeIds.map((id) => id.toLowerCase()));
  const isNode = (vm: VmFacts): boolean => ids.has(vm.uuid ?? "") || namesOf(vm).some((name) => ids.has(name));
  const nodes = vms.filter(isNode);
  const asked = (nodes.length > 0 ? nodes : vms).slice(0, MOST_VMS_ASKED);
  try {
    const lacks =
      wanted.length > 0 ? await Promise.all(asked.map((vm) => vCenter.missingPrivileges(vm.id, wanted))) : [];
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
