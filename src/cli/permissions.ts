/** The permissions that the bridge needs in the workload cluster, and which of them an account lacks. */
import { attacherLeaseName } from "../cluster/election-leases.ts";
import { NODE_LEASE_NAMESPACE } from "../cluster/objects.ts";
import { type Config, typeOf } from "../config/schema.ts";
import { type Access, allow, checkPermission, missingAccess, type Permission, READ } from "../kube/access.ts";
import type { KubeClient } from "../kube/client.ts";
import type { CheckResult, ObjectRef } from "../provider/interface.ts";

const STORAGE = "storage.k8s.io";
const COORDINATION = "coordination.k8s.io";

export function leaseAccess({ namespace, name }: ObjectRef): Access[] {
  return [
    ...allow(["create"], COORDINATION, "leases", { namespace }),
    ...allow([...READ, "update"], COORDINATION, "leases", { namespace, name }),
  ];
}

const OBSERVE = [
  ...allow(READ, "", "nodes"),
  ...allow(["list"], "", "pods"),
  ...allow(READ, "", "persistentvolumes"),
  ...allow(["list", "watch"], STORAGE, "csinodes"),
  ...allow(READ, STORAGE, "volumeattachments"),
  ...allow(READ, COORDINATION, "leases", { namespace: NODE_LEASE_NAMESPACE }),
];

function leasePermissions({ policy, providers }: Config): Permission[] {
  const observing = policy.mode !== "recover";
  const release: Permission = {
    subject: "right to release Leases",
    without: `${observing ? "with mode: recover, " : ""}a dead leader's Lease in policy.releaseLeasesIn is waited out`,
    optional: observing,
    access: policy.releaseLeasesIn.flatMap((namespace) =>
      allow(["list", "patch"], COORDINATION, "leases", { namespace }),
    ),
  };
  const drivers = new Set(providers.flatMap((entry) => typeOf(entry).electingDrivers ?? []));
  const read: Permission = {
    subject: "right to read the attacher's Lease",
    without: "a pod that waits for a dead CSI attacher's Lease is not told why",
    optional: true,
    access: [...drivers].flatMap((driver) =>
      allow(["get"], COORDINATION, "leases", { name: attacherLeaseName(driver) }),
    ),
  };
  return [release, read].filter(({ access }) => access.length > 0);
}

function permissionsFor(config: Config): Permission[] {
  const { policy, lease } = config;
  const observing = policy.mode !== "recover";
  return [
    { subject: "right to observe", without: "no node can be judged", access: OBSERVE },
    {
      subject: "right to recover",
      without: `${observing ? "with mode: recover, " : ""}a recovery stops part of the way`,
      optional: observing,
      access: [
        ...allow(policy.deleteNodeAfter < Infinity ? ["patch", "delete"] : ["patch"], "", "nodes"),
        ...allow(["patch"], "", "nodes/status"),
        ...allow(["delete"], "", "pods"),
        ...allow(["patch", "delete"], STORAGE, "volumeattachments"),
      ],
    },
    {
      subject: "right to lead",
      without: "the loop can't run or keep its records",
      access: [...allow([...READ, "create", "patch", "delete"], "nodebridge.io", "nodevms"), ...leaseAccess(lease)],
    },
    ...leasePermissions(config),
    {
      subject: "right to record Events",
      without: "no Event is recorded",
      access: allow(["create"], "", "events"),
      optional: true,
    },
    {
      subject: "right to review callers",
      without: "the /v1 API of --listen can't answer",
      access: [
        ...allow(["create"], "authentication.k8s.io", "tokenreviews"),
        ...allow(["create"], "authorization.k8s.io", "subjectaccessreviews"),
      ],
      optional: true,
    },
  ];
}

export const checkPermissions = (client: KubeClient, config: Config): Promise<CheckResult[]> =>
  checkGranted(client, permissionsFor(config));

export function checkGranted(client: KubeClient, permissions: readonly Permission[]): Promise<CheckResult[]> {
  const addTo = (namespace: string | undefined): string =>
    `Add to ${namespace === undefined ? "a ClusterRole" : `a Role in namespace ${namespace}`} of this account:`;
  return Promise.all(
    permissions.map(async (each) => checkPermission(each, await missingAccess(client, each.access), addTo)),
  );
}
