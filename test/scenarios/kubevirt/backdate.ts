import { expect } from "vitest";
import { kubeTime } from "../../../src/support/clock.ts";
import { eventually, type LabNode, LEASES } from "../../lab/index.ts";
import { VMS } from "../../lab/kubevirt/objects.ts";
import type { KubeVirtScene } from "./cast.ts";

/** Makes both clusters' records read as if the VM had stopped this long ago, on hosts that were up long before. */
export async function backdateStop({ infra, lab }: KubeVirtScene, node: LabNode, ms: number): Promise<void> {
  const { vms, hosts } = infra.world;
  const then = kubeTime(Date.now() - ms);
  await eventually(() => expect(vms.get(node.vm.name).status.conditions[0].reason).toBe("VMINotExists"));
  // The API server drops a write that changes nothing but these times.
  const aged = (entry: any) => ({ ...entry, manager: `${entry.manager}-earlier`, time: then });
  const { managedFields } = (await infra.admin.get<any>(VMS, { namespace: infra.namespace, name: node.vm.name }))
    .metadata;
  await vms.patch(node.vm.name, { metadata: { managedFields: managedFields.map(aged) } });

  const times = { lastHeartbeatTime: kubeTime(Date.now()), lastTransitionTime: kubeTime(Date.now() - 10 * ms) };
  for (const { metadata, status } of hosts.all()) {
    const conditions = status.conditions.map((each: object) => ({ ...each, ...times }));
    await infra.host(metadata.name).patchAs("kubelet", { status: { conditions } }, "status");
  }

  const lease = { spec: { renewTime: then.replace("Z", ".000000Z") } };
  await lab.plane.admin.patch(LEASES, { namespace: "kube-node-lease", name: node.name }, lease);
  const unknown = { status: "Unknown", lastHeartbeatTime: then, lastTransitionTime: then };
  const conditions = node.object.status.conditions.map((each: object) => ({ ...each, ...unknown }));
  await node.patch({ status: { conditions } }, "status");
}
