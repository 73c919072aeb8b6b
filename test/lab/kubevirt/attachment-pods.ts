/** `hp-volume` pods and a VMI's `volumeStatus`: pkg/virt-controller/watch/vmi/volume-hotplug.go and storage.go. */
import { claimOf, hasVolume, isHotplug, ownedBy, takesAttachmentPods } from "./objects.ts";
import type { World } from "./world.ts";

export const isRunning = (pod: any) => pod?.status.phase === "Running";

export function podVolumes(volumes: any[]): object[] {
  return volumes.map((volume) => ({ name: volume.name, persistentVolumeClaim: { claimName: claimOf(volume) } }));
}

/** One pod holds all hot-plugged claims, and is replaced whenever they change. */
function podsOf(world: World, vmi: any, launcher: any): { wanted: any[]; current: any; old: any[] } {
  const wanted = vmi.spec.volumes.filter(isHotplug);
  const all = world.attachmentPods(vmi.metadata.name, launcher);
  const current = all.find(
    ({ spec }) => spec.volumes.length === wanted.length + 1 && wanted.every(({ name }: any) => hasVolume(spec, name)),
  );
  return { wanted, current, old: all.filter((pod) => pod !== current) };
}

/** Gives the pod for the VMI's present disks, if there is one yet. */
export async function ensureAttachmentPod(world: World, vmi: any, launcher: any): Promise<any> {
  const { wanted, current, old } = podsOf(world, vmi, launcher);
  if (current || wanted.length === 0 || !old.every(isRunning)) return current;
  const { nodeName } = launcher.spec;
  return world.pods.create({
    kind: "Pod",
    metadata: {
      namespace: vmi.metadata.namespace,
      generateName: "hp-volume-",
      labels: { "kubevirt.io": "hotplug-disk" },
      annotations: { "lab/vm": vmi.metadata.name },
      ownerReferences: ownedBy("Pod", launcher),
    },
    spec: {
      // The scheduler places it, on its launcher's host or nowhere.
      nodeName: takesAttachmentPods(world.hosts.get(nodeName)) ? nodeName : undefined,
      terminationGracePeriodSeconds: 0,
      containers: [{ name: "hotplug-disk", image: "virt-launcher" }],
      volumes: [{ name: "hotplug-disks", emptyDir: {} }, ...podVolumes(wanted)],
    },
  });
}

/** An old pod stays until virt-handler has unmounted its removed disks, which on a lost host is never. */
export async function retireAttachmentPods(world: World, vmi: any, launcher: any): Promise<void> {
  const { current, old } = podsOf(world, vmi, launcher);
  const mounted = (name: string) => entryOf(vmi, name)?.phase === "Ready";
  for (const pod of old) {
    const needed = ({ name }: any) =>
      hasVolume(vmi.spec, name) ? isRunning(pod) && !isRunning(current) : mounted(name);
    if (!pod.spec.volumes.some(needed)) await world.pods.delete(pod);
  }
}

export function volumeStatusOf(world: World, vmi: any, launcher: any): object[] {
  const { current, old } = podsOf(world, vmi, launcher);
  const inSpec = vmi.spec.volumes.map((volume: any) => {
    const entry = { name: volume.name, persistentVolumeClaimInfo: { claimName: claimOf(volume) } };
    if (!isHotplug(volume)) return entry;
    const before = entryOf(vmi, volume.name);
    if (before?.phase === "Ready" && !current) return before;
    const phase = before?.phase === "Ready" ? "Ready" : current ? "AttachedToNode" : "Bound";
    const attachPodUID = isRunning(current) ? current.metadata.uid : undefined;
    return { ...entry, phase, hotplugVolume: { attachPodName: current?.metadata.name, attachPodUID } };
  });
  const leaving = (vmi.status.volumeStatus ?? []).flatMap((entry: any) => {
    const holder = !hasVolume(vmi.spec, entry.name) && old.find(({ spec }) => hasVolume(spec, entry.name));
    if (!holder) return [];
    const hotplugVolume = { attachPodName: holder.metadata.name, attachPodUID: holder.metadata.uid };
    return [{ ...entry, hotplugVolume, phase: entry.phase === "Ready" ? "Ready" : "Detaching" }];
  });
  return [...inSpec, ...leaving].sort((a, b) => a.name.localeCompare(b.name));
}

export function entryOf(vmi: any, volume: string): any {
  return vmi?.status?.volumeStatus?.find(({ name }: any) => name === volume);
}
