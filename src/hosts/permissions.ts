/** The permissions that `watch-hosts` needs in the infra cluster. */
import { leaseAccess } from "../cli/permissions.ts";
import { NODE_LEASE_NAMESPACE } from "../cluster/objects.ts";
import { allow, type Permission, READ } from "../kube/access.ts";
import type { HostsConfig } from "./config.ts";
import { sourceTypes } from "./sources/index.ts";

export function hostPermissions({ policy, lease, sources }: HostsConfig): Permission[] {
  const observing = policy.mode !== "recover";
  const later = observing ? "with mode: recover, " : "";
  return [
    {
      subject: "right to observe",
      without: "no host can be judged",
      access: [
        ...allow(READ, "", "nodes"),
        ...allow(READ, "coordination.k8s.io", "leases", { namespace: NODE_LEASE_NAMESPACE }),
      ],
    },
    {
      subject: "right to fence",
      without: `${later}a dead host's VMs are not freed`,
      optional: observing,
      access: [
        ...allow(["patch"], "", "nodes"),
        ...allow(["patch"], "", "nodes/status"),
        ...allow(["list", "delete"], "", "pods"),
        ...allow(["get"], "kubevirt.io", "virtualmachines"),
      ],
    },
    {
      subject: "right to unplug",
      without: `${later}a VM may start again before its tenant has moved its pods`,
      optional: true,
      access: [
        ...allow(["get"], "kubevirt.io", "virtualmachineinstances"),
        ...allow(["update"], "subresources.kubevirt.io", "virtualmachineinstances/removevolume"),
      ],
    },
    // It reads its Lease in turns, and does not watch it.
    {
      subject: "right to lead",
      without: "the loop can't run",
      access: leaseAccess(lease).filter(({ verb }) => verb !== "list" && verb !== "watch"),
    },
    {
      subject: "right to record Events",
      without: "no Event is recorded",
      access: allow(["create"], "", "events", { namespace: "default" }),
      optional: true,
    },
    ...Object.entries(sources).flatMap(([key, config]) => sourceTypes[key]?.permissions(config) ?? []),
  ];
}
