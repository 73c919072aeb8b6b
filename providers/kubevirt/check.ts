import { type Access, allow, checkPermission, type Permission, READ } from "../../src/kube/access.ts";
import { isKubeError } from "../../src/kube/errors.ts";
import type { CheckResult, Needs } from "../../src/provider/interface.ts";
import { messageOf } from "../../src/support/errors.ts";
import { plural } from "../../src/support/text.ts";
import { HARVESTER_DRIVER, type KubeVirtConfig, namespaceSetting } from "./config.ts";
import { fenceMistakes } from "./fences.ts";
import type { Vm } from "./model.ts";
import { DENIED, type Port, type WriteKind } from "./port.ts";

interface InfraPermission extends Permission {
  /** The writes that it allows. */
  writes?: WriteKind[];
  /** Only `mode: recover` would need it, and the mode is observe. */
  later?: boolean;
  /** A lesser permission that does most of the job. */
  fallback?: Pick<InfraPermission, "access" | "without" | "writes">;
}

const KUBEVIRT = "kubevirt.io";
const SUBRESOURCES = "subresources.kubevirt.io";

export async function check(
  port: Port,
  config: KubeVirtConfig,
  needs: Needs,
  hosts: Port["listHosts"],
): Promise<CheckResult[]> {
  const permissions = permissionsFor(port.namespace, config, needs);
  try {
    const missing = await port.missingAccess([
      ...new Set(permissions.flatMap(({ access, fallback }) => [...access, ...(fallback?.access ?? [])])),
    ]);
    const [{ result, vm }, fences] = await Promise.all([checkNamespace(port, config), checkFences(hosts, config)]);
    const checks = permissions.map(async (permission) => {
      const { rbac, writes } = checkRbac(permission, missing, port.namespace, namespaceSetting(config));
      return writes && !permission.later && !needs.askOnly ? tryWrites(port, rbac, writes, vm) : rbac;
    });
    return [
      { status: "ok", subject: "connection", message: `Logged in at ${port.endpoint}.` },
      ...(await Promise.all(checks)),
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

function permissionsFor(namespace: string, config: KubeVirtConfig, needs: Needs): InfraPermission[] {
  const here = (verbs: string[], group: string, path: string): Access[] => allow(verbs, group, path, { namespace });
  // Harvester's volumes are plain claims.
  const onlyHarvester = config.drivers.every((each) => each === HARVESTER_DRIVER);
  const read: InfraPermission = {
    subject: "right to read VMs",
    without: "no VM can be proven dead",
    access: [
      ...here(READ, KUBEVIRT, "virtualmachines"),
      ...here(READ, KUBEVIRT, "virtualmachineinstances"),
      ...here(READ, "", "pods"),
      ...here(["get"], "", "persistentvolumeclaims"),
      ...here(onlyHarvester ? [] : ["get"], "cdi.kubevirt.io", "datavolumes"),
    ],
  };
  const power: InfraPermission = {
    subject: "right to power off",
    without: "no VM can be fenced or started again",
    access: [
      ...here(["update"], SUBRESOURCES, "virtualmachines/stop"),
      ...here(["update"], SUBRESOURCES, "virtualmachines/start"),
      ...here(needs.detach ? [] : ["patch"], KUBEVIRT, "virtualmachines"),
    ],
    writes: ["stop", "start"],
  };
  const hosts: InfraPermission = {
    subject: "right to read hosts",
    without: config.trustAbsence
      ? "a host can't be declared fenced, and a VM that went unseen is taken for dead on trustAbsence alone"
      : "a VM counts as dead only if its launcher pod is seen to terminate: " +
        "one that was deleted unseen, or lost its host, needs --confirm-fenced",
    access: [...allow(READ, "", "nodes"), ...allow(["list"], "storage.k8s.io", "volumeattachments")],
    optional: !config.trustHostTaint,
  };
  const wanted = (need: "detach" | "power", all: InfraPermission[]): InfraPermission[] =>
    needs[need] ? all : needs.later?.[need] ? all.map((each) => ({ ...each, later: true })) : [];
  return [read, ...wanted("detach", detachPermissions(namespace)), ...wanted("power", [power]), hosts];
}

const detachPermissions = (namespace: string): InfraPermission[] => [
  {
    subject: "right to detach",
    without: "a stopped VM keeps its disks",
    access: allow(["patch"], KUBEVIRT, "virtualmachines", { namespace }),
    writes: ["patch"],
    fallback: {
      without: "disks leave by removevolume, which takes no precondition, and a finished VM under Once keeps them",
      access: allow(["update"], SUBRESOURCES, "virtualmachines/removevolume", { namespace }),
      writes: ["removeVolume"],
    },
  },
  {
    subject: "right to delete instances",
    without: "a disk stays in an instance that has finished under Manual, or that waits for a host",
    access: allow(["delete"], KUBEVIRT, "virtualmachineinstances", { namespace }),
    writes: ["deleteVmi"],
    optional: true,
  },
  {
    subject: "right to hot-unplug",
    without: "an orphan can't be detached from a running VM under legacy hot-plug",
    access: allow(["update"], SUBRESOURCES, "virtualmachineinstances/removevolume", { namespace }),
    writes: ["unplug"],
    optional: true,
  },
];

/** `writes` are those that RBAC allows. */
function checkRbac(wanted: InfraPermission, denied: Access[], namespace: string, setting: string) {
  const { subject, access, later, writes } = wanted;
  const missing = access.filter((each) => denied.includes(each));
  const fallback = wanted.fallback?.access.some((each) => denied.includes(each)) ? undefined : wanted.fallback;
  const without = `${later ? "with mode: recover, " : ""}${(fallback ?? wanted).without}`;
  const optional = wanted.optional || later || fallback !== undefined;
  const readsNothing = access[0]?.namespace !== undefined && access.length > 3 && missing.length === access.length;
  const rbac = checkPermission({ subject, access, without, optional }, missing, (inside) =>
    inside === undefined
      ? "Add to a ClusterRole of the infra cluster:"
      : `${readsNothing ? `Correct ${setting}, or add` : "Add"} to the account's Role in namespace ${inside}:`,
  );
  if (readsNothing)
    rbac.message = `The account may read nothing in namespace ${namespace}. Is that the namespace of the VMs?`;
  if (missing.length === 0 && !writes) rbac.message = "Granted.";
  return { rbac, writes: missing.length === 0 ? writes : fallback?.writes };
}

/** RBAC is only the first of the things that can refuse a write. */
async function tryWrites(port: Port, rbac: CheckResult, writes: WriteKind[], vm: Vm | undefined): Promise<CheckResult> {
  const admitted = writes.includes("patch") && vm !== undefined;
  try {
    for (const kind of writes) await port.tryWrite(kind, vm);
  } catch (error) {
    const remedy = admitted
      ? "Have the infra cluster's admission, and any gateway before it, let this account patch VMs."
      : "See that virt-api is available and hot-plug is enabled, and that no gateway alters or blocks the call.";
    const message = `Granted by RBAC, but a trial failed: ${messageOf(error)}`;
    return { ...rbac, status: "failed", message, remedy };
  }
  const tried = admitted
    ? `A dry run of an empty patch of VM ${vm.name} passed admission.`
    : "Tried on a VM that can't exist, which tests all but admission.";
  return { ...rbac, message: `${rbac.status === "ok" ? "Granted." : rbac.message} ${tried}` };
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

async function checkNamespace(port: Port, config: KubeVirtConfig): Promise<NamespaceCheck> {
  const [{ vmSelector }, setting] = [config, namespaceSetting(config)];
  const subject = `namespace ${port.namespace}`;
  const failed = (message: string, remedy: string): NamespaceCheck => ({
    result: { status: "failed", subject, message, remedy },
  });
  try {
    const [vms, vmis] = await Promise.all([port.listVms(), port.listVmis()]);
    const all = [...vms, ...vmis.filter(({ owner, uid }) => owner === uid)];
    const selected = all.filter((machine) => machine.selected).length;
    if (all.length === 0) {
      const remedy = `Set ${setting} to the one that holds this cluster's VMs, and check the kubeconfig's server.`;
      return failed("It holds no VM, so it is probably the wrong namespace or cluster.", remedy);
    }
    if (selected === 0) {
      const message = `vmSelector "${vmSelector}" selects none of its ${plural(all.length, "VM")}.`;
      return failed(message, "Correct vmSelector, or label the VirtualMachines.");
    }
    const share = selected === all.length ? "" : `, ${selected} of them inside vmSelector "${vmSelector}"`;
    const message = `It holds ${plural(all.length, "VM")}${share}.`;
    return { result: { status: "ok", subject, message }, vm: vms.find((each) => each.selected) };
  } catch (error) {
    return isKubeError(error, "notFound")
      ? failed(
          `${port.endpoint} does not serve KubeVirt's API.`,
          "Give the infra cluster's kubeconfig, not the workload cluster's.",
        )
      : failed(`Could not list its VMs: ${messageOf(error)}`, `Check ${setting} and the account's rights.`);
  }
}
