/** R11: the reasons why a pod waits, or why something stays, though no step of a recovery has failed. */
import { leaseName } from "../cluster/election-leases.ts";
import { type Attachment, type PodInfo, podName, stagingPath } from "../cluster/objects.ts";
import { benign, type Cause, type Volume } from "../provider/interface.ts";
import { durationInWords } from "../support/duration.ts";
import { shellWord } from "../support/shell.ts";
import { because, cause, driverSays, ON_REQUEST, POWER_OFF, some } from "./reasons.ts";
import type { HeldLease } from "./types.ts";

const RENEW = "Run `nodebridge recover NODE`, which deletes the VolumeAttachment so that Kubernetes makes it anew.";

const NO_FINALIZERS = `-p '{"metadata":{"finalizers":null}}'`;
const MEND_CONTROLLER_MANAGER = "Start or restart kube-controller-manager. Its log has the cause.";
const MEND_DRIVER = "Start or restart the CSI driver's controller. Its log has the cause.";
/** What to do about a wait that should have passed, by its code. */
const WHEN_NOT_PASSING: Record<string, string> = {
  AttachmentsLeft: MEND_CONTROLLER_MANAGER,
  AttachNotStarted: MEND_CONTROLLER_MANAGER,
  AwaitingNotReady: MEND_CONTROLLER_MANAGER,
  UnconfirmedMatch: MEND_CONTROLLER_MANAGER,
  AttachMayBeUnderWay: MEND_DRIVER,
  NodeDeletedVmRunning: "Restart the kubelet so that it registers again, or stop the VM.",
  NodeRenamed: MEND_DRIVER,
  VmReturned: POWER_OFF,
  VmRunning: POWER_OFF,
};
const LOOK_CLOSER = "Run `nodebridge explain NODE`: its evidence names what has yet to change.";

const podArguments = ({ namespace, name }: PodInfo): string =>
  `-n ${shellWord(namespace, "NAMESPACE")} ${shellWord(name, "POD")}`;

const renewalRemedy = (user: PodInfo | undefined): string =>
  user
    ? `Pod ${podName(user)} may have it mounted, so it is left alone. Run \`kubectl delete pod ${podArguments(user)}\`.`
    : RENEW;

/** With its version, so that it does nothing once a standby leads. */
function releaseCommand({ namespace, name, version }: HeldLease): string {
  const patch = JSON.stringify({ metadata: { resourceVersion: version }, spec: { holderIdentity: "" } });
  const target = `-n ${shellWord(namespace, "NAMESPACE")} ${shellWord(name, "LEASE")}`;
  return `kubectl patch lease ${target} -p ${shellWord(patch, "PATCH")}`;
}

export const stuckBecause = {
  unusedAttachment: cause(
    "UnusedAttachment",
    "The volume is attached, and neither a pod nor the kubelet uses it, but Kubernetes has not detached it.",
    ON_REQUEST,
  ),
  unmountStuck: (volume: Volume, leaving: PodInfo | undefined): Cause =>
    cause(
      "UnmountStuck",
      `${leaving ? `Pod ${podName(leaving)} is still terminating` : "Its pod has gone"}, and the kubelet has not ` +
        `unmounted ${stagingPath(volume)}. A mounted disk is never detached.`,
      "On NODE, end the process that keeps that mount busy, or reboot the node. The kubelet's log has the error.",
    ),
  volumeInUse: (user: PodInfo): Cause =>
    cause(
      "VolumeInUse",
      `Pod ${podName(user)} on this node has the volume, which only one node can have at a time.`,
      `If that pod should make way, run \`kubectl delete pod ${podArguments(user)}\`. ` +
        "A Deployment with such a volume needs the strategy Recreate.",
    ),
  attachNotStarted: (node: string): Cause =>
    cause(
      "AttachNotStarted",
      `Nothing holds the volume, but kube-controller-manager has not attached it to node ${node}.`,
      benign("Nothing yet: it tries again within about two minutes."),
    ),
  attachedElsewhere: (node: string, error?: string): Cause =>
    cause(
      "AttachPending",
      `A pod is waiting for an attach, and node ${node} still has the volume.${driverSays(error)}`,
      `Free it there. \`nodebridge explain ${shellWord(node, "OTHER")}\` says how.`,
    ),
  attacherDead: (lease: string, node: string): Cause =>
    cause(
      "AttachPending",
      `A pod is waiting for an attach, and a pod that died with node ${node} still holds the CSI attacher's Lease ${lease}.`,
      `Release that Lease. \`nodebridge explain ${shellWord(node, "OTHER")}\` says how.`,
    ),
  attachConflict: (user: PodInfo | undefined, error?: string): Cause =>
    cause(
      "AttachConflict",
      `The disk is on the VM already, but its attach fails.${driverSays(error)}`,
      renewalRemedy(user),
    ),
  diskMissing: (user?: PodInfo): Cause =>
    cause(
      "DiskMissing",
      "The attachment says attached and a pod wants it, but the VM does not have the disk.",
      renewalRemedy(user),
    ),
  awaitingRepublish: (withinMs: number): Cause =>
    cause(
      "DiskMissing",
      "The attachment says attached and a pod wants it, but the VM does not have the disk yet.",
      benign(
        "Nothing: the CSI attacher usually publishes it again within a minute. " +
          `If it has not after ${durationInWords(withinMs)}, the VolumeAttachment is made anew.`,
      ),
    ),
  staleVolumesAttached: cause(
    "StaleVolumesAttached",
    "The Node's status.volumesAttached lists a volume that has no VolumeAttachment and is not on the VM. " +
      "Cluster API waits for that list to empty before it deletes a Machine.",
    "Run `nodebridge recover NODE`, which removes the entry.",
  ),
  podFinalizer: (pod: PodInfo): Cause =>
    cause(
      "PodFinalizer",
      `Pod ${podName(pod)} was evicted, but stays in the API for the finalizer ${some(pod.finalizers)}. ` +
        "A StatefulSet makes no replacement until it has gone.",
      "Mend that finalizer's controller, or run " + `\`kubectl patch pod ${podArguments(pod)} ${NO_FINALIZERS}\`.`,
    ),
  leaseHeld: (lease: HeldLease, listed: boolean, failure?: Cause): Cause =>
    cause(
      "LeaseHeld",
      `Pod ${lease.pod} died with the node, and still holds Lease ${leaseName(lease)}. Until its ${lease.seconds} s ` +
        `have run out no standby leads${lease.name.includes("attacher") ? ", and no volume is attached" : ""}.` +
        (failure ? ` ${failure.message}` : ""),
      `Run \`${releaseCommand(lease)}\`.` +
        (listed ? "" : ` To have that done for you, add ${lease.namespace} to policy.releaseLeasesIn.`),
    ),
  leaseHolderUnclear: (lease: HeldLease, namesake: string): Cause =>
    cause(
      "LeaseHolderUnclear",
      `Lease ${leaseName(lease)} is left alone: its holder may be pod ${lease.pod} of this node, or ${namesake}.`,
      benign(`Nothing: a live holder renews it, and a dead one loses it after ${lease.seconds} s.`),
    ),
  leasesUnreadable: (namespace: string, error: string): Cause =>
    cause(
      "LeasesUnreadable",
      `No Lease in namespace ${namespace} is released, because a read failed: ${error}`,
      "Grant the rights that `nodebridge check` lists, or take the namespace out of policy.releaseLeasesIn.",
    ),
  recoveredBut: ({ message, remedy }: Cause): Cause =>
    cause("Recovered", `The node's volumes have been freed. ${message}`, remedy),
  /** Under the code of a Node that no provider knows. */
  noClue: ([attachment]: readonly Attachment[]): Cause =>
    cause(
      "NoProvider",
      "The Node is gone, and no attachment of it has a CSI node id, so nothing says which VM it was.",
      because.unidentified(attachment).remedy,
    ),
  notPassing: ({ reason, message }: Cause, afterMs: number): Cause =>
    cause(
      reason,
      `${message} This has not passed in ${durationInWords(afterMs)}.`,
      WHEN_NOT_PASSING[reason] ?? LOOK_CLOSER,
    ),
  notNameable: (asked: string, nameable: readonly string[]): Cause =>
    cause(
      "VmNotNameable",
      `VM ${asked} can't be taken for this node's. Only the VM of its providerID and system UUID can, or, if they fit ` +
        "none, one that holds a volume of this node and is no other Node's.",
      nameable[0] === undefined ? "Run `nodebridge explain NODE` to see what each clue names." : nameIt(nameable[0]),
    ),
};

export const nameIt = (vm: string): string =>
  `If VM ${vm} is this node's, run \`nodebridge recover NODE --vm ${shellWord(vm, "VM")}\`.`;
