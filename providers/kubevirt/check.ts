import { type Access, ONLY_ASKED, rulesFor } from "../../src/kube/access.ts";
import { isKubeError } from "../../src/kube/errors.ts";
import type { CheckResult, Needs } from "../../src/provider/interface.ts";
import { messageOf } from "../../src/support/errors.ts";
import { plural } from "../../src/support/text.ts";
import { HARVESTER_DRIVER, type KubeVirtConfig } from "./config.ts";
import { fenceMistakes } from "./fences.ts";
import type { Vm } from "./model.ts";
import { DENIED, type Port, type WriteKind } from "./port.ts";

interface Right {
  subject: string;
  access: Access[];
  /** What is lost without it. */
  without: string;
  optional?: boolean;
  /** The writes that it allows. */
  writes?: WriteKind[];
  /** Only `mode: recover` would need it, and the mode is observe. */
  later?: boolean;
  /** A lesser right that does most of the job. */
  fallback?: Pick<Right, "access" | "without" | "writes">;
}

const READ = ["get", "list", "watch"];

export async function check(
  port: Port,
  config: KubeVirtConfig,
  needs: Needs,
  hosts: Port["listHosts"],
): Promise<CheckResult[]> {
  const rights = rightsFor(port.namespace, config, needs);
  try {
    const missing = await port.missingAccess([
      ...new Set(rights.flatMap(({ access, fallback }) => [...access, ...(fallback?.access ?? [])])),
    ]);
    const [{ result, vm }, fences] = await Promise.all([checkNamespace(port, config), checkFences(hosts, config)]);
    const judged = rights.map(async (right) => {
      const { verdict, writes } = judgeRight(right, missing, port.namespace);
      return writes && !right.later && !needs.askOnly ? tryWrites(port, verdict, writes, vm) : verdict;
    });
    return [
      { status: "ok", subject: "connection", message: `Logged in at ${port.endpoint}.` },
      ...(await Promise.all(judged)),
      result,
      ...fences,
    ];
  } catch (error) {
    const remedy = isKubeError(error, "unauthorized")
      ? "The infra cluster refuses these credentials. Renew the token or certificate in the kubeconfig."
      : "Check the server's address and CA in the kubeconfig, and that it can be reached from here.";
    return [
      { status: "failed", subject: "connection", message: messageOf(error), remedy },
      { status: "failed", subject: "rights and VMs", message: "Could not be checked without a connection." },
    ];
  }
}

function rightsFor(namespace: string, config: KubeVirtConfig, needs: Needs): Right[] {
  const everywhere = (verbs: string[], group: string, path: string): Access[] => {
    const [resource = "", subresource] = path.split("/");
    return verbs.map((verb) => ({ verb, group, resource, subresource }));
  };
  const here: typeof everywhere = (...rule) => everywhere(...rule).map((access) => ({ ...access, namespace }));
  const calls = (path: string): Access[] => here(["update"], "subresources.kubevirt.io", path);
  const patch = here(["patch"], "kubevirt.io", "virtualmachines");

  const read: Right = {
    subject: "right to read VMs",
    without: "no VM can be proven dead",
    access: [
      ...here(READ, "kubevirt.io", "virtualmachines"),
      ...here(READ, "kubevirt.io", "virtualmachineinstances"),
      ...here(READ, "", "pods"),
      ...here(["get"], "", "persistentvolumeclaims"),
      // Harvester's volumes are plain claims.
      ...here(
        config.drivers.every((each) => each === HARVESTER_DRIVER) ? [] : ["get"],
        "cdi.kubevirt.io",
        "datavolumes",
      ),
    ],
  };
  const detach: Right[] = [
    {
      subject: "right to detach",
      without: "a stopped VM keeps its disks",
      access: patch,
      writes: ["patch"],
      fallback: {
        without: "disks leave by removevolume, which takes no precondition, and a finished VM under Once keeps them",
        access: calls("virtualmachines/removevolume"),
        writes: ["removeVolume"],
      },
    },
    {
      subject: "right to delete instances",
      without: "a disk stays in an instance that has finished under Manual, or that waits for a host",
      access: here(["delete"], "kubevirt.io", "virtualmachineinstances"),
      writes: ["deleteVmi"],
      optional: true,
    },
    {
      subject: "right to hot-unplug",
      without: "an orphan can't be detached from a running VM under legacy hot-plug",
      access: calls("virtualmachineinstances/removevolume"),
      writes: ["unplug"],
      optional: true,
    },
  ];
  const power: Right = {
    subject: "right to power off",
    without: "no VM can be fenced or started again",
    access: [...calls("virtualmachines/stop"), ...calls("virtualmachines/start"), ...(needs.detach ? [] : patch)],
    writes: ["stop", "start"],
  };
  const hosts: Right = {
    subject: "right to read hosts",
    without: config.trustAbsence
      ? "a host can't be declared fenced, and a VM that went unseen is taken for dead on trustAbsence alone"
      : "a VM counts as dead only if its launcher pod is seen to terminate: " +
        "one that was deleted unseen, or lost its host, needs --confirm-fenced",
    access: [...everywhere(READ, "", "nodes"), ...everywhere(["list"], "storage.k8s.io", "volumeattachments")],
    optional: !config.trustHostTaint,
  };
  const wanted = (need: "detach" | "power", rights: Right[]): Right[] =>
    needs[need] ? rights : needs.later?.[need] ? rights.map((right) => ({ ...right, later: true })) : [];
  return [read, ...wanted("detach", detach), ...wanted("power", [power]), hosts];
}

/** `writes` are those that RBAC allows. */
function judgeRight(right: Right, all: Access[], namespace: string): { verdict: CheckResult; writes?: WriteKind[] } {
  const { subject, access, optional, later } = right;
  const missing = access.filter((each) => all.includes(each));
  if (missing.length === 0) {
    return {
      verdict: { status: "ok", subject, message: right.writes ? ONLY_ASKED : "Granted." },
      writes: right.writes,
    };
  }
  const fallback = right.fallback?.access.some((each) => all.includes(each)) ? undefined : right.fallback;
  const without = `${later ? "with mode: recover, " : ""}${(fallback ?? right).without}`;
  const clusterWide = access[0]?.namespace === undefined;
  const nothing = !clusterWide && access.length > 3 && missing.length === access.length;
  const role = clusterWide ? "a ClusterRole of the infra cluster" : `the account's Role in namespace ${namespace}`;
  const verdict: CheckResult = {
    status: optional || later || fallback ? "warning" : "failed",
    subject,
    message: nothing
      ? `The account may read nothing in namespace ${namespace}. Is that the namespace of the VMs?`
      : `Not granted in full, so ${without}.`,
    remedy: [`${nothing ? 'Correct "namespace", or add' : "Add"} to ${role}:`, ...rulesFor(missing)].join("\n"),
  };
  return { verdict, writes: fallback?.writes };
}

/** RBAC is only the first of the things that can refuse a write. */
async function tryWrites(
  port: Port,
  verdict: CheckResult,
  writes: WriteKind[],
  vm: Vm | undefined,
): Promise<CheckResult> {
  const admitted = writes.includes("patch") && vm !== undefined;
  try {
    for (const kind of writes) await port.tryWrite(kind, vm);
  } catch (error) {
    const remedy = admitted
      ? "Have the infra cluster's admission, and any gateway before it, let this account patch VMs."
      : "See that virt-api is available and hot-plug is enabled, and that no gateway alters or blocks the call.";
    return {
      ...verdict,
      status: "failed",
      message: `Granted by RBAC, but a trial failed: ${messageOf(error)}`,
      remedy,
    };
  }
  const tried = admitted
    ? `A dry run of an empty patch of VM ${vm.name} passed admission.`
    : "Tried on a VM that can't exist, which tests all but admission.";
  return { ...verdict, message: `${verdict.status === "ok" ? "Granted." : verdict.message} ${tried}` };
}

async function checkFences(list: Port["listHosts"], { trustHostTaint }: KubeVirtConfig): Promise<CheckResult[]> {
  try {
    const hosts = await list();
    return (hosts === DENIED ? [] : hosts).flatMap((host) =>
      fenceMistakes(host, trustHostTaint).map(({ message, remedy }) => ({
        status: "warning" as const,
        subject: `host ${host.name}`,
        message,
        remedy,
      })),
    );
  } catch (error) {
    return [{ status: "failed", subject: "fences on hosts", message: `Could not list the hosts: ${messageOf(error)}` }];
  }
}

interface NamespaceCheck {
  result: CheckResult;
  /** One that we may write to. */
  vm?: Vm;
}

async function checkNamespace(port: Port, { vmSelector }: KubeVirtConfig): Promise<NamespaceCheck> {
  const subject = `namespace ${port.namespace}`;
  const failed = (message: string, remedy: string): NamespaceCheck => ({
    result: { status: "failed", subject, message, remedy },
  });
  try {
    const [vms, vmis] = await Promise.all([port.listVms(), port.listVmis()]);
    const all = [...vms, ...vmis.filter(({ owner, uid }) => owner === uid)];
    const selected = all.filter((machine) => machine.selected).length;
    if (all.length === 0) {
      const remedy = "Set \"namespace\" to the one that holds this cluster's VMs, and check the kubeconfig's server.";
      return failed("It holds no VM, so it is probably the wrong namespace or cluster.", remedy);
    }
    if (selected === 0) {
      const message = `vmSelector "${vmSelector}" selects none of its ${plural(all.length, "VM")}.`;
      return failed(message, "Correct vmSelector, or label the VirtualMachines.");
    }
    const share = selected === all.length ? "" : `, ${selected} of them inside vmSelector`;
    const message = `It holds ${plural(all.length, "VM")}${share}.`;
    return { result: { status: "ok", subject, message }, vm: vms.find((each) => each.selected) };
  } catch (error) {
    return isKubeError(error, "notFound")
      ? failed(
          `${port.endpoint} does not serve KubeVirt's API.`,
          "Give the infra cluster's kubeconfig, not the workload cluster's.",
        )
      : failed(`Could not list its VMs: ${messageOf(error)}`, 'Check "namespace" and the account\'s rights.');
  }
}
