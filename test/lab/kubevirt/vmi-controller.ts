/** Stands in for virt-controller's VirtualMachineInstance loop: pkg/virt-controller/watch/vmi/lifecycle.go. */
import { kubeTime } from "../../../src/support/clock.ts";
import { ensureAttachmentPod, podVolumes, retireAttachmentPods, volumeStatusOf } from "./attachment-pods.ts";
import { computeEnded, computeOf, conditionOf, CREATED_BY, DOMAIN, dropFinalizer, isDeleting } from "./objects.ts";
import { isFinal, isHotplug, isTemporary, isUnschedulable, ownedBy, setCondition, TEMPORARY } from "./objects.ts";
import { VM_FINALIZER, VMI_FINALIZER } from "./objects.ts";
import type { World } from "./world.ts";

const isGoingDown = (pod: any) => isDeleting(pod) || computeEnded(pod) || pod.status.phase === "Failed";
export const isUp = (pod: any): boolean => pod !== undefined && !isGoingDown(pod) && "running" in computeOf(pod);

export function enterPhase(status: any, phase: string): object {
  if (status.phase === phase) return status;
  const transition = { phase, phaseTransitionTimestamp: kubeTime(Date.now()) };
  const phaseTransitionTimestamps = [...(status.phaseTransitionTimestamps ?? []), transition];
  return Object.assign(status, { phase, phaseTransitionTimestamps });
}

export function createLauncher({ pods }: World, vmi: any, more: { labels?: object; annotations?: object } = {}) {
  const { namespace, name, uid, labels } = vmi.metadata;
  return pods.create({
    kind: "Pod",
    metadata: {
      namespace,
      generateName: `virt-launcher-${name}-`,
      labels: {
        ...labels,
        "kubevirt.io": "virt-launcher",
        [CREATED_BY]: uid,
        "vm.kubevirt.io/name": name.slice(0, 63),
        ...more.labels,
      },
      annotations: { [DOMAIN]: name, ...more.annotations },
      ownerReferences: ownedBy("VirtualMachineInstance", vmi),
    },
    spec: {
      restartPolicy: "Never",
      terminationGracePeriodSeconds: vmi.spec.terminationGracePeriodSeconds + 30,
      containers: [{ name: "compute", image: "virt-launcher" }],
      volumes: podVolumes(vmi.spec.volumes.filter((volume: any) => !isHotplug(volume))),
    },
  });
}

/** The pod that the guest runs in, or will. */
export function currentPod(world: World, vmi: any): any {
  const { nodeName } = vmi.status;
  return world.launchersOf(vmi).findLast((pod) => !isTemporary(pod) && (!nodeName || pod.spec.nodeName === nodeName));
}

export async function syncVmi(world: World, name: string): Promise<void> {
  const { vmis, pods } = world;
  const vmi = vmis.get(name);
  if (!vmi) return;
  if (isDeleting(vmi)) {
    for (const pod of world.launchersOf(vmi)) if (!isDeleting(pod)) await pods.delete(pod);
  } else if (isFinal(vmi)) {
    for (const pod of world.attachmentPods(name)) await pods.delete(pod);
  } else if (vmi.status.phase === "Pending" && !currentPod(world, vmi)) {
    await provisionAndLaunch(world, vmi);
  }

  const pod = currentPod(world, vmi);
  const plugs = vmi.status.nodeName && !isDeleting(vmi) && !isFinal(vmi) && isUp(pod);
  if (plugs) await ensureAttachmentPod(world, vmi, pod);
  const updated = await vmis.update(vmi, (copy) => updateStatus(world, copy, pod));
  if (plugs) await retireAttachmentPods(world, updated, pod);
}

/** WaitForFirstConsumer storage is bound by a pod that has a launcher's labels and runs no qemu. */
async function provisionAndLaunch(world: World, vmi: any): Promise<void> {
  const { name, uid } = vmi.metadata;
  if (world.unprovisioned.has(name)) {
    const [temporary] = world.launchersOf(vmi);
    if (!temporary) await createLauncher(world, vmi, { annotations: { [TEMPORARY]: "true" } });
    if (!isUp(temporary) || !world.delays.isOver(name, "provision", uid)) return;
    await world.pods.delete(temporary, 0);
    world.unprovisioned.delete(name);
  }
  await createLauncher(world, vmi);
}

function updateStatus(world: World, vmi: any, pod: any): void {
  const { status } = vmi;
  const { phase } = status;
  const own = world.launchersOf(vmi);
  const places = own.map(({ metadata, spec }) => [metadata.uid, spec.nodeName ?? ""]);
  status.activePods = own.length > 0 ? Object.fromEntries(places) : undefined;

  const down = !pod ? "PodNotExists" : isGoingDown(pod) ? "PodTerminating" : undefined;
  const reason = down ?? (phase === "Running" ? undefined : "GuestNotRunning");
  const ready = reason ? { status: "False", reason } : conditionOf(pod, "Ready");
  setCondition(vmi, "Ready", ready.status, ready.reason);

  if (isFinal(vmi)) {
    if (own.length === 0) dropFinalizer(vmi, VMI_FINALIZER);
    const owner = vmi.metadata.ownerReferences?.[0].uid;
    if (!owner || world.vms.get(vmi.metadata.name)?.metadata.uid !== owner) dropFinalizer(vmi, VM_FINALIZER);
  } else if (phase === "Pending") {
    if (pod || isDeleting(vmi)) enterPhase(status, pod ? "Scheduling" : "Failed");
  } else if (!pod) {
    // No host is asked, so this says nothing of qemu.
    enterPhase(status, "Failed");
  } else if (phase === "Scheduling") {
    setCondition(vmi, "PodScheduled", isUnschedulable(pod) ? "False" : undefined, "Unschedulable");
    if (down) enterPhase(status, "Failed");
    if (!isUp(pod) || isDeleting(vmi)) return;
    enterPhase(status, "Scheduled");
    Object.assign(status, { nodeName: pod.spec.nodeName, volumeStatus: volumeStatusOf(world, vmi, pod) });
  } else {
    status.volumeStatus = volumeStatusOf(world, vmi, pod);
  }
}
