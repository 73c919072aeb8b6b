/** Stands in for the infra cluster's scheduler and kube-controller-manager. None of them hears from a host. */
import { computeEnded, hasTaint, isDeleting, isTrue, MIGRATION, OUT_OF_SERVICE, setCondition } from "./objects.ts";
import { takesAttachmentPods } from "./objects.ts";
import { DEFAULT_HOST, SPARE_HOST, type World } from "./world.ts";

const evicts = (host: any) => hasTaint(host, OUT_OF_SERVICE, "NoExecute");

/** With `realControllers`, only scheduling and the collection of pods whose owner has gone are left to do here. */
export async function syncKubernetes(world: World, name: string, realControllers: boolean): Promise<void> {
  for (const pod of world.attachmentPods(name)) {
    const owner = world.launchers(name).find(({ metadata }) => metadata.uid === pod.metadata.ownerReferences[0].uid);
    const host = world.hosts.get(owner?.spec.nodeName);
    if (!owner || (!realControllers && pod.spec.nodeName && evicts(host))) await world.pods.delete(pod);
    else if (!pod.spec.nodeName && takesAttachmentPods(host))
      await world.pods.bind(pod.metadata.name, host.metadata.name);
  }
  for (const pod of world.launchers(name)) {
    if (!pod.spec.nodeName) await schedule(world, name, pod);
    else if (!realControllers) await tendLostPod(world, name, pod);
  }
}

async function schedule({ pods, hosts, vmis, placement, noRoom }: World, vm: string, pod: any): Promise<void> {
  const source = pod.metadata.labels[MIGRATION] && vmis.get(vm)?.status.nodeName;
  const fits = (name: string) => {
    const host = hosts.get(name);
    return name !== source && isTrue(host, "Ready") && !host.spec.unschedulable && !host.spec.taints;
  };
  const host = noRoom.has(vm) ? undefined : [placement.get(vm)!, DEFAULT_HOST, SPARE_HOST].find(fits);
  if (host) return pods.bind(pod.metadata.name, host);
  if (pod.status.conditions) return;
  await pods.update(pod, (copy) => setCondition(copy, "PodScheduled", "False", "Unschedulable"), "status");
}

/** The node lifecycle controller, taint eviction and the pod garbage collector. */
async function tendLostPod({ pods, hosts, delays }: World, vm: string, pod: any): Promise<void> {
  const host = hosts.get(pod.spec.nodeName);
  if (isTrue(host, "Ready")) return;
  if (host && isTrue(pod, "Ready")) {
    await pods.update(pod, (copy) => setCondition(copy, "Ready", "False"), "status");
  } else if (host && !isDeleting(pod)) {
    if (evicts(host)) await pods.delete(pod);
  } else if ((!host || hasTaint(host, OUT_OF_SERVICE)) && delays.isOver(vm, "podGc", pod.metadata.uid)) {
    if (!computeEnded(pod)) await pods.patch(pod.metadata.name, { status: { phase: "Failed" } }, "status");
    await pods.delete(pod, 0);
  }
}
