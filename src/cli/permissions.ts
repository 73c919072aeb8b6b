/** The rights that the bridge needs in the workload cluster, and which of them an account lacks. */
import { NODE_LEASE_NAMESPACE } from "../cluster/objects.ts";
import type { Config } from "../config/schema.ts";
import { type Access, missingAccess, ONLY_ASKED, rulesFor } from "../kube/access.ts";
import type { KubeClient } from "../kube/client.ts";
import type { CheckResult, ObjectRef } from "../provider/interface.ts";

interface Need {
  subject: string;
  access: Access[];
  /** What is lost without it. */
  without: string;
  optional?: boolean;
}

const READ = ["get", "list", "watch"];
const STORAGE = "storage.k8s.io";
const COORDINATION = "coordination.k8s.io";

function allow(verbs: string[], group: string, path: string, where: Partial<ObjectRef> = {}): Access[] {
  const [resource = "", subresource] = path.split("/");
  return verbs.map((verb) => ({ verb, group, resource, subresource, ...where }));
}

export function leaseRights({ namespace, name }: ObjectRef): Access[] {
  return [
    ...allow(["create"], COORDINATION, "leases", { namespace }),
    ...allow([...READ, "update"], COORDINATION, "leases", { namespace, name }),
  ];
}

function needsOf({ policy, lease }: Config): Need[] {
  const observing = policy.mode !== "recover";
  const recovering: Need = {
    subject: "right to recover",
    without: `${observing ? "with mode: recover, " : ""}a recovery stops part of the way`,
    optional: observing,
    access: [
      ...allow(policy.deleteNodeAfter < Infinity ? ["patch", "delete"] : ["patch"], "", "nodes"),
      ...allow(["patch"], "", "nodes/status"),
      ...allow(["delete"], "", "pods"),
      ...allow(["patch", "delete"], STORAGE, "volumeattachments"),
    ],
  };
  return [
    {
      subject: "right to observe",
      without: "no node can be judged",
      access: [
        ...allow(READ, "", "nodes"),
        ...allow(["list"], "", "pods"),
        ...allow(READ, "", "persistentvolumes"),
        ...allow(["list", "watch"], STORAGE, "csinodes"),
        ...allow(READ, STORAGE, "volumeattachments"),
        ...allow(READ, COORDINATION, "leases", { namespace: NODE_LEASE_NAMESPACE }),
      ],
    },
    recovering,
    {
      subject: "right to lead",
      without: "the loop can't run or keep its records",
      access: [...allow([...READ, "create", "patch", "delete"], "nodebridge.io", "nodevms"), ...leaseRights(lease)],
    },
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

export async function checkRights(client: KubeClient, config: Config): Promise<CheckResult[]> {
  const checks = needsOf(config).map(async ({ subject, access, without, optional }): Promise<CheckResult> => {
    const missing = await missingAccess(client, access);
    if (missing.length === 0) return { status: "ok", subject, message: ONLY_ASKED };
    const remedy = [...new Set(missing.map(({ namespace }) => namespace))].flatMap((namespace) => [
      `Add to ${namespace === undefined ? "a ClusterRole" : `a Role in namespace ${namespace}`} of this account:`,
      ...rulesFor(missing.filter((each) => each.namespace === namespace)),
    ]);
    return {
      status: optional ? "warning" : "failed",
      subject,
      message: `Not granted in full, so ${without}.`,
      remedy: remedy.join("\n"),
    };
  });
  return Promise.all(checks);
}
