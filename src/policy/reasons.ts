/** Every reason of the loop's own. The codes are public; `docs/reasons.md` lists them. */
import { attacherFinalizer, type Attachment, IGNORE, type PodInfo, podName } from "../cluster/objects.ts";
import { describePause, type Pause } from "../cluster/pause.ts";
import { APPLY_THE_CRD, type Identity } from "../cluster/nodevm.ts";
import { OUT_OF_SERVICE, RETURNING, DETACHING } from "../cluster/taints.ts";
import { benign, type Cause, type Inspection, type Remedy } from "../provider/interface.ts";
import { REGISTER_ANEW } from "../provider/remedies.ts";
import { durationInWords } from "../support/duration.ts";
import { shellWord } from "../support/shell.ts";
import { LONGEST_ATTACH_MS, type Policy } from "./settings.ts";
import type { WriteInFlight } from "./types.ts";

export function cause(reason: string, message: string, remedy: string | Remedy): Cause {
  return { reason, message, ...(typeof remedy === "string" ? { remedy } : remedy) };
}
export const driverSays = (error: string | undefined): string => (error ? ` The CSI driver says: ${error}` : "");
export const some = (names: readonly string[]): string =>
  names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${names.length - 3} more` : "");

const BY_ITSELF = benign("Nothing: this passes by itself.");
const IN_TRANSITION = benign("Nothing yet: the guest is booting or shutting down.");
export const ON_REQUEST = "Run `nodebridge recover NODE --detach-orphans`, or set policy.detachOrphans.";
const ASK_POWER_OFF = "`nodebridge recover NODE --power-off`";
export const POWER_OFF = `Fix the kubelet or its network, stop the VM, or run ${ASK_POWER_OFF}.`;
const TAINT_REMOVED_BY: Record<string, string> = { lift: OUT_OF_SERVICE, admitPods: RETURNING, unshield: DETACHING };

/** A request speaks for the node's present VM alone, so `confirmFenced` is no way out. */
function forEarlierVm({ remedy, benign }: Remedy): Remedy {
  const others = remedy.split(/(?<=\.) /).filter((sentence) => !sentence.includes("--confirm-fenced"));
  return { remedy: others.join(" ") || "Let the provider see that VM and its host again.", benign };
}

/** A dead kubelet confirms no deletion, so kubectl would wait for one. */
function deletePods(pods: readonly PodInfo[]): string {
  const names = pods.map(({ name }) => shellWord(name, "POD")).join(" ");
  return `\`kubectl delete pod -n ${shellWord(pods[0]?.namespace ?? "", "NAMESPACE")} ${names} --wait=false\``;
}

/** Any other finalizer stays. */
function release({ name, driver, deleting }: Attachment): string {
  const object = `volumeattachment ${shellWord(name, "NAME")}`;
  const patch = { metadata: { "$deleteFromPrimitiveList/finalizers": [attacherFinalizer(driver)] } };
  const unfinalize = `kubectl patch ${object} -p ${shellWord(JSON.stringify(patch), "PATCH")}`;
  return `\`${deleting ? "" : `kubectl delete ${object} --wait=false && `}${unfinalize}\``;
}

export const because = {
  healthy: cause("VmRunning", "The VM is running.", benign("Nothing: there is no death to recover from.")),
  recovered: cause(
    "Recovered",
    "The node's volumes and pods have been freed.",
    "Start the VM, and the taint is lifted at the kubelet's first heartbeat. Or delete the Node.",
  ),
  nothingLeft: cause(
    "NothingLeft",
    "The Node is gone, and its VM is down and holds nothing of this cluster.",
    benign("Nothing."),
  ),
  excluded: (why: "Ignored" | "NotSelected", nodeExists: boolean, { nodeSelector }: Policy): Cause => {
    if (!nodeExists) {
      const message = "The Node is gone, and no record shows that it was ours to handle.";
      return cause(why, message, "Run `nodebridge recover NODE`.");
    }
    return why === "Ignored"
      ? cause(
          why,
          `The Node is annotated ${IGNORE}.`,
          `If it should be handled, run \`kubectl annotate node NODE ${IGNORE}-\`.`,
        )
      : cause(why, `The Node does not match the selector "${nodeSelector}".`, "Label the Node, or widen the selector.");
  },

  noProvider: cause(
    "NoProvider",
    "No configured provider recognises this node's providerID, system UUID or CSI node id.",
    "Configure its provider, or leave the node out with policy.nodeSelector.",
  ),
  severalProviders: (matches: readonly Identity[]): Cause =>
    cause(
      "SeveralProviders",
      `More than one provider may own this node: ${matches.map((each) => `${each.provider} (${each.name})`).join(", ")}.`,
      "Make the providers' scopes disjoint.",
    ),
  matchChanged: cause("MatchChanged", "The node now seems to match another VM.", BY_ITSELF),
  wrongMatch: (vm: string): Cause =>
    cause(
      "WrongMatch",
      `The kubelet sent a heartbeat while VM ${vm} was down, so that is not this node's VM.`,
      `To correct the match, ${REGISTER_ANEW}. It is also trusted again once this VM is seen running.`,
    ),
  unconfirmedMatch: cause(
    "UnconfirmedMatch",
    "This VM was never seen running beside the kubelet's heartbeats, and the Node is still Ready.",
    benign("Nothing: Kubernetes marks a silent Node NotReady within about a minute."),
  ),
  earlierVmNotDown: (vm: string, { state, message, remedy, benign }: Inspection): Cause =>
    cause(
      "EarlierVmNotDown",
      `VM ${vm} also had this node's name, and is ${state}. ${message}`,
      forEarlierVm({ remedy, benign }),
    ),
  confirmedFenced: (caller: string, vm: string): Cause =>
    cause("ConfirmedFenced", `${caller} has confirmed that VM ${vm} is off.`, BY_ITSELF),
  otherVmNamed: (named: string, vm: string): Cause =>
    cause(
      "OtherVmNamed",
      `confirmFenced names VM ${named}, but this node's VM is ${vm}.`,
      `Make sure that ${vm} is off, and run \`nodebridge recover NODE --confirm-fenced ${shellWord(vm, "VM")}\`.`,
    ),

  volumeOnOtherVm: (vm: string, holder: string): Cause =>
    cause(
      "VolumeOnOtherVm",
      `VM ${vm} is not found, but VM ${holder}, which is no other Node's, holds a volume of this node and may be its VM.`,
      `If it is, correct the Node's providerID. If not, stop ${holder} and detach the disk from it.`,
    ),
  vmSharedWith: (node: string, old = "NODE"): Cause =>
    cause(
      "VmSharedWithNode",
      `This node's VM is also the VM of Node ${node}, which may be alive. It may have booted under another host name.`,
      `If so, delete the old Node: \`kubectl delete node ${old}\`.`,
    ),

  awaitingSilence: cause(
    "AwaitingSilence",
    "The VM is down, but the kubelet has not yet missed a heartbeat.",
    benign("Nothing: a dead kubelet misses one within seconds."),
  ),
  awaitingHeartbeat: cause("AwaitingHeartbeat", "It is not yet known whether the kubelet is alive.", BY_ITSELF),
  kubeletAlive: cause(
    "KubeletAlive",
    "The kubelet is sending heartbeats, so its pods may be using their volumes.",
    "To move them, run `kubectl drain NODE --ignore-daemonsets`.",
  ),
  vmRunning: ({ reason, message, remedy, inTransition }: Inspection): Cause =>
    cause(
      "VmRunning",
      `The kubelet is silent, but the guest may still be writing to its disks. ${message}`,
      // Of a VM that is paused, say, the provider knows better.
      inTransition ? IN_TRANSITION : reason === "VmRunning" ? POWER_OFF : `${remedy} Or run ${ASK_POWER_OFF}.`,
    ),
  awaitingRestart: cause(
    "AwaitingRestart",
    "The VM is down, but is about to be started again with its disks.",
    benign("Nothing: it comes back in place, or a recovery begins within 30 s."),
  ),
  vmReturned: cause(
    "VmReturned",
    "The VM is running again, so nothing more is forced.",
    benign("Nothing, if it is booting: the taint is lifted at the kubelet's first heartbeat."),
  ),
  nodeDeletedVmRunning: ({ inTransition }: Inspection): Cause =>
    cause(
      "NodeDeletedVmRunning",
      "The Node was deleted, but its VM is running and may be using its disks.",
      inTransition ? IN_TRANSITION : "Restart the kubelet so that it registers again, or stop the VM.",
    ),
  nodeRenamed: (node: string): Cause =>
    cause(
      "NodeRenamed",
      `The Node was deleted, and its VM runs on as Node ${node}.`,
      benign("Nothing: Kubernetes detaches whatever is left under the old name in about 7 minutes."),
    ),
  neverPoweredOff: (what: string): Cause =>
    cause("NeverPoweredOff", `The kubelet is silent and the VM runs, but this is ${what}.`, POWER_OFF),
  awaitingPowerOff: (afterMs: number): Cause =>
    cause(
      "AwaitingPowerOff",
      `The VM is powered off once its kubelet has been silent for ${durationInWords(afterMs)}.`,
      POWER_OFF,
    ),
  awaitingNotReady: cause(
    "AwaitingNotReady",
    "The kubelet is silent, but may have lost only a connection. The VM is not powered off while the Node is Ready.",
    benign("Nothing: Kubernetes marks a silent Node NotReady within about a minute."),
  ),

  paused: (pause: Pause): Cause =>
    cause("Paused", describePause(pause), "Run `nodebridge resume`, or `nodebridge recover NODE`."),
  tooManyUnhealthy: (unhealthy: number, total: number, most: Policy["maxUnhealthy"]): Cause =>
    cause(
      "TooManyUnhealthy",
      `${unhealthy} of ${total} nodes are unhealthy, which is above the limit of ${"count" in most ? most.count : `${most.percent}%`}.`,
      "Find the common cause. `nodebridge recover NODE` overrides this hold.",
    ),
  awaitingCount: cause(
    "AwaitingCensus",
    "The VM is gone, and it is not yet known how many others went with it.",
    benign("Nothing: this takes two heartbeat intervals at most."),
  ),
  observeOnly: (what: string, dryRun = false): Cause =>
    cause(
      "ObserveOnly",
      `Only observing${dryRun ? ", because of --dry-run" : ""}. The next step would be to ${what}.`,
      dryRun
        ? "Start the controller without --dry-run."
        : "Set mode: recover in the config, and restart the controller.",
    ),

  awaitingEffect: (step: string): Cause =>
    cause("AwaitingEffect", `The ${step} step has not shown its effect yet.`, BY_ITSELF),
  writeFailed: (step: string, error: string): Cause =>
    cause(
      "WriteFailed",
      `The ${step} step failed: ${error}`,
      step in TAINT_REMOVED_BY
        ? `Let the bridge patch this Node, or run \`kubectl taint node NODE ${TAINT_REMOVED_BY[step]}-\`.`
        : "It is retried. `nodebridge check` tests connections and permissions.",
    ),
  stepNotStarting: (step: string, why: string): Cause =>
    cause(
      "StepNotStarting",
      `The ${step} step can't get started. Last time: ${why}`,
      "Find what keeps changing, or slowing, the object named. If an API is just slow, raise `deadlines` in the config.",
    ),
  writeOutstanding: ({ step, vm }: WriteInFlight, overdue: boolean): Cause =>
    cause(
      "WriteOutstanding",
      `The ${step} that was sent to VM ${vm} has not been seen to end. Until then no other is sent.`,
      overdue
        ? "See the VM's tasks at the provider, and end one that hangs. `nodebridge check` tests the connection."
        : benign("Nothing yet: a task can take minutes."),
    ),
  awaitingDetach: (volumes: readonly string[]): Cause =>
    cause("AwaitingDetach", `The provider does not yet show these free: ${some(volumes)}.`, BY_ITSELF),
  awaitingNoExecute: cause(
    "AwaitingNoExecute",
    "The taint becomes NoExecute a moment after the pods have gone.",
    BY_ITSELF,
  ),
  attachmentsLeft: cause(
    "AttachmentsLeft",
    "The node is back, and Kubernetes has yet to drop an old attachment.",
    BY_ITSELF,
  ),
  nodeReturning: cause(
    "NodeReturning",
    "The node is back. New pods stay off until its CSI node plugin has had time to clean up the old mounts.",
    benign("Nothing: this takes two minutes at most."),
  ),
  attachMayBeUnderWay: ({ stuckAfter }: Policy): Cause =>
    cause(
      "AttachMayBeUnderWay",
      "The last attach call never completed, so it may still be running inside the CSI driver.",
      benign(
        "Nothing: it is released once the driver has tried a detach, " +
          `or after ${durationInWords(LONGEST_ATTACH_MS + stuckAfter)}.`,
      ),
    ),
  podStays: (pods: readonly PodInfo[]): Cause =>
    cause(
      "PodToleratesTaint",
      `The volume stays with a pod that tolerates the out-of-service taint: ${some(pods.map(podName))}.`,
      `Remove the toleration from the workload, then run ${deletePods(pods)}.`,
    ),
  notRemovable: cause(
    "NotRemovable",
    "The volume is a boot disk, or another that is never detached.",
    "If it must move, remove it from the VM by hand, keeping its data.",
  ),
  disksUnreadable: (holder: Inspection): Cause =>
    cause(
      "DisksUnreadable",
      `The disks of a VM that may hold the volume can't be read. ${holder.message}`,
      forEarlierVm(holder),
    ),
  unidentified: (attachment: Attachment | undefined): Cause =>
    cause(
      "VolumeUnidentified",
      "The volume can't be matched to a disk, or its attachment to a VM, so it can't be shown free.",
      `Make sure at the provider that no VM holds the disk${attachment ? `. Only then run ${release(attachment)}` : ""}.`,
    ),

  awaitingDriver: ({ stuckAfter }: Policy): Cause =>
    cause("DriversTurn", `The CSI driver has ${durationInWords(stuckAfter)} to settle this by itself.`, BY_ITSELF),
  detachingOrphan: cause(
    "DetachingOrphan",
    "New pods are kept off the node while an unused disk is detached.",
    BY_ITSELF,
  ),
  forgottenVm: (vm: string): Cause =>
    cause(
      "ForgottenVm",
      `VM ${vm} holds a volume of this cluster, but is the VM of no Node.`,
      "If it should not, stop it and run `nodebridge recover NODE --detach-orphans`, or set policy.detachOrphans.",
    ),
  orphan: cause("OrphanDisk", "The disk is on the running VM, with no attachment and no pod.", ON_REQUEST),
  detachStuck: (error?: string): Cause =>
    cause("DetachStuck", `Nothing uses the disk, but it has not left the running VM.${driverSays(error)}`, ON_REQUEST),
  inUseWithoutAttachment: (error?: string): Cause =>
    cause(
      "DiskInUse",
      `The disk has no live attachment, but a pod or the kubelet still names it.${driverSays(error)}`,
      "Move the pod to another node. The disk is left alone until then.",
    ),
  onEarlierVm: (vm: string, state: string): Cause =>
    cause(
      "OnEarlierVm",
      `The disk is on VM ${vm} (${state}), which had this node's name before.`,
      "Stop that VM, and the disk is detached.",
    ),
  staleAttachment: ({ stuckAfter }: Policy, error?: string): Cause =>
    cause(
      "StaleAttachment",
      `The disk is not on the VM, but the attachment's deletion hangs.${driverSays(error)}`,
      benign(`Nothing: it is released after ${durationInWords(stuckAfter)}.`),
    ),
  unwanted: ({ stuckAfter }: Policy, error?: string): Cause =>
    cause(
      "UnwantedAttachment",
      `No pod of this VM wants the attachment.${driverSays(error)}`,
      benign(`Nothing: it is deleted after ${durationInWords(stuckAfter)}.`),
    ),
  foreignFinalizer: (finalizers: readonly string[]): Cause =>
    cause(
      "ForeignFinalizer",
      `The disk is free, but the attachment is held by ${some(finalizers)}.`,
      "See that the finalizer's controller runs, and read its log. Only it knows whether the finalizer may go.",
    ),
  attachPending: (error?: string): Cause =>
    cause(
      "AttachPending",
      `A pod is waiting for an attach that has not finished.${driverSays(error)}`,
      "See the CSI controller's log.",
    ),
  noCrd: cause("CrdMissing", "The NodeVM CRD is not installed, so no request can reach the controller.", APPLY_THE_CRD),
  requestExpired: cause(
    "RequestExpired",
    "The request was not finished in its 15 minutes.",
    "`nodebridge explain NODE` shows what the node waits for. Mend that, and ask again.",
  ),
};
