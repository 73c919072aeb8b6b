/** Reads the VMs that have pods on a host. Nothing here is cached: it is needed only once a host is off. */
import { isLauncher, type RawPod, type RawVm, type RawVmi } from "../../providers/kubevirt/slim.ts";
import { slimClaimUser, slimLauncher, slimVm, slimVmi } from "../../providers/kubevirt/slim.ts";
import { PODS } from "../cluster/objects.ts";
import { ignoring } from "../kube/errors.ts";
import { fieldEquals } from "../kube/paths.ts";
import type { InfraClient } from "./cache.ts";
import type { Guest, HostPod } from "./policy/guest.ts";

export const VMS = { apiVersion: "kubevirt.io/v1", plural: "virtualmachines" };
export const VMIS = { apiVersion: "kubevirt.io/v1", plural: "virtualmachineinstances" };
export const VM_PODS = "kubevirt.io in (virt-launcher,hotplug-disk)";

type Pod = RawPod & { metadata: { deletionGracePeriodSeconds?: number }; spec?: { volumes?: { name?: string }[] } };

export interface GuestPods {
  namespace: string;
  name: string;
  vmiUid: string | undefined;
  launcher: HostPod | undefined;
  attachmentPods: HostPod[];
}

const everything = (): boolean => true;

function podOf({ metadata, spec }: Pod): HostPod {
  const claims = (spec?.volumes ?? []).filter((each) => "persistentVolumeClaim" in each);
  const volumes = claims.map((each) => (each as { name: string }).name);
  return { namespace: metadata.namespace ?? "", name: metadata.name, uid: metadata.uid, volumes };
}

/** In every namespace, unless one is given. */
export async function listGuests(client: InfraClient, host: string, namespace?: string): Promise<GuestPods[]> {
  const selection = { namespace, labelSelector: VM_PODS, fieldSelector: fieldEquals("spec.nodeName", host) };
  // Only a finalizer keeps a pod that was deleted with no grace period, and another deletion would not hasten it.
  const pods = (await client.list<Pod>(PODS, selection)).filter(
    ({ metadata, spec }) => spec?.nodeName === host && metadata.deletionGracePeriodSeconds !== 0,
  );
  const guests = new Map<string, GuestPods>();
  for (const raw of pods) {
    const pod = podOf(raw);
    const key = `${pod.namespace}/${slimClaimUser(raw).launcherUid ?? pod.uid}`;
    const guest = guests.get(key) ?? { ...pod, vmiUid: undefined, launcher: undefined, attachmentPods: [] };
    guests.set(key, guest);
    if (!isLauncher(raw)) guest.attachmentPods.push(pod);
    else {
      const { vmiName, vmiUid, compute } = slimLauncher(raw);
      // A launcher that ended long ago, as after a migration, holds nothing up.
      if (compute !== "terminated") Object.assign(guest, { name: vmiName || pod.name, vmiUid, launcher: pod });
    }
  }
  return [...guests.values()].filter(({ launcher, attachmentPods }) => launcher ?? attachmentPods.length > 0);
}

export async function readGuest(client: InfraClient, host: string, pods: GuestPods): Promise<Guest> {
  const { namespace, name, vmiUid, launcher, attachmentPods } = pods;
  const [rawVm, rawVmi] = launcher
    ? await Promise.all([
        client.get<RawVm>(VMS, { namespace, name }),
        client.get<RawVmi>(VMIS, { namespace, name }).catch(ignoring("denied")),
      ])
    : [];
  const vmi = rawVmi && slimVmi(rawVmi, everything);
  const isHere = vmi?.uid === vmiUid && vmi?.host === host && !vmi.migrating;
  return {
    namespace,
    name,
    launcher,
    attachmentPods,
    vm: rawVm && slimVm(rawVm, everything),
    vmi: isHere ? vmi : undefined,
  };
}
