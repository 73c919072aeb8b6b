/** Stands in for what runs on a host: its kubelet, virt-handler and qemu. */
import { isDeepStrictEqual } from "node:util";
import { entryOf, isRunning } from "./attachment-pods.ts";
import { claimOf, computeEnded, computeOf, conditionOf, hasVolume, isDeleting, isFinal, isHotplug } from "./objects.ts";
import { MIGRATION, setCondition } from "./objects.ts";
import { currentPod, enterPhase, isUp } from "./vmi-controller.ts";
import type { Guest, World } from "./world.ts";

/** virt-handler: makes the guest match its VMI, and reports on it. */
export async function syncHandler(world: World, name: string): Promise<void> {
  const vmi = world.vmis.get(name);
  if (!vmi || isFinal(vmi) || !vmi.status.nodeName || world.cutOff.has(vmi.status.nodeName)) return;
  const { uid } = vmi.metadata;
  const pod = currentPod(world, vmi);
  const stopping = isDeleting(vmi) || (pod !== undefined && isDeleting(pod));
  const wanted = vmi.spec.volumes.filter(isHotplug);
  const mountable = wanted.filter((volume: any) => entryOf(vmi, volume.name)?.hotplugVolume.attachPodUID);
  const guestOf = () => world.guests(name).find(({ vmiUid }) => vmiUid === uid);
  if (!guestOf() && isUp(pod) && !stopping && mountable.length === wanted.length) {
    const [podUid, host] = [pod.metadata.uid, pod.spec.nodeName];
    world.boot({ vm: name, vmiUid: uid, podUid, host, state: "running", disks: wanted.map(claimOf) });
  }

  const guest = guestOf();
  if (guest && guest.state !== "off") {
    if (!stopping) plugDisks(world, guest, wanted.map(claimOf), mountable.map(claimOf));
    else if (vmi.spec.terminationGracePeriodSeconds === 0) world.change(guest, { state: "off", end: "destroyed" });
    else if (world.delays.isOver(name, "shutdown", uid)) world.change(guest, { state: "off", end: "shutdown" });
  }

  await world.vmis.update(vmi, (copy) => {
    const { status } = copy;
    if (!guest || guest.state === "off") {
      if (guest || stopping) enterPhase(status, guest?.end === "shutdown" ? "Succeeded" : "Failed");
      return;
    }
    enterPhase(status, "Running");
    setCondition(copy, "Paused", guest.state === "frozen" ? "True" : undefined, "PausedByUser");
    for (const entry of status.volumeStatus.filter(({ hotplugVolume }: any) => hotplugVolume)) {
      if (guest.disks.includes(entry.persistentVolumeClaimInfo.claimName)) entry.phase = "Ready";
      else if (entry.phase === "Ready" && !hasVolume(vmi.spec, entry.name)) entry.phase = "UnMountedFromPod";
    }
  });
}

function plugDisks(world: World, guest: Guest, wanted: string[], mountable: string[]): void {
  const kept = guest.disks.filter((disk) => wanted.includes(disk) || !world.delays.isOver(guest.vm, "unplug", disk));
  const disks = [...new Set([...kept, ...mountable])];
  if (!isDeepStrictEqual(guest.disks, disks)) world.change(guest, { disks });
}

/** The kubelet: kills what has no pod, reports each container, and completes deletions. */
export async function syncKubelet(world: World, name: string): Promise<void> {
  const { pods, untended, delays } = world;
  const isHeard = ({ spec }: any) => spec.nodeName !== undefined && !untended.has(spec.nodeName);
  for (const guest of world.guests(name)) {
    const orphaned = !world.launchers(name).some(({ metadata }) => metadata.uid === guest.podUid);
    if (orphaned && guest.state !== "off" && !untended.has(guest.host))
      world.change(guest, { state: "off", end: "destroyed" });
  }
  for (const pod of world.attachmentPods(name).filter(isHeard)) {
    if (!isRunning(pod)) await report(world, pod, { running: {} });
  }
  for (const pod of world.launchers(name).filter(isHeard)) {
    if (!computeEnded(pod)) await reportLauncher(world, name, pod);
    else if (isDeleting(pod) && delays.isOver(name, "reap", pod.metadata.uid)) await pods.delete(pod, 0);
  }
}

function reportLauncher(world: World, vm: string, pod: any): Promise<void> {
  const { uid, labels } = pod.metadata;
  const guest = world.guests(vm).find(({ podUid }) => podUid === uid);
  const end = (exitCode: number, reason: string) => report(world, pod, { terminated: { exitCode, reason } });
  if (!computeOf(pod).running) {
    // The kubelet's placeholder for a container that it can't find.
    if (isDeleting(pod)) return end(137, "ContainerStatusUnknown");
    if (!world.delays.isOver(vm, "pull", uid))
      return report(world, pod, { waiting: { reason: "ContainerCreating" } }, "ContainersNotReady");
  }
  if (guest?.end === "host lost power") return end(255, "Unknown");
  // virt-launcher outlives qemu, and exits with 0 even after a crash.
  const idle = guest ? guest.state === "off" : isDeleting(pod) || world.discarded.has(uid);
  if (idle && world.delays.isOver(vm, "exit", uid)) return end(0, "Completed");
  if (idle) return Promise.resolve();
  const gated = guest ? guest.state === "frozen" : labels[MIGRATION] !== undefined;
  const notReady = guest?.failsProbe ? "ContainersNotReady" : gated ? "ReadinessGatesNotReady" : undefined;
  return report(world, pod, { running: {} }, notReady);
}

async function report({ pods }: World, pod: any, state: any, notReady?: string): Promise<void> {
  const { terminated, running } = state;
  const reason = terminated ? "PodCompleted" : notReady;
  const before = conditionOf(pod, "Ready");
  const status = reason ? "False" : "True";
  if (isDeepStrictEqual(Object.keys(computeOf(pod)), Object.keys(state)) && before?.status === status) return;
  const change = (copy: any) => {
    const { name, image } = pod.spec.containers[0];
    const ready = running !== undefined && reason !== "ContainersNotReady";
    copy.status.phase = running ? "Running" : !terminated ? "Pending" : terminated.exitCode ? "Failed" : "Succeeded";
    copy.status.containerStatuses = [{ name, image, imageID: "", ready, restartCount: 0, state }];
    setCondition(copy, "Ready", status, reason);
  };
  await pods.update(pod, change, "status");
}
