/** The steps of `fence` in KubeVirt's infra cluster. */
import { FENCED_ANNOTATION } from "../../../providers/kubevirt/model.ts";
import { taintCommand } from "../../../providers/kubevirt/launcher-proof.ts";
import { listGuests } from "../../hosts/guests.ts";
import { HostHeardError, ManualFence, type ManualFenceOptions } from "../../hosts/manual-fence.ts";
import type { HostsPolicy } from "../../hosts/policy/settings.ts";
import type { KubeClient } from "../../kube/client.ts";
import { systemClock } from "../../support/clock.ts";
import { formatDuration } from "../../support/duration.ts";
import { shellWord } from "../../support/shell.ts";
import { callerOf } from "../connect.ts";
import type { FenceDialog, FenceResult } from "./dialog.ts";

const RIGHTS = "those of ClusterRole nodebridge-watch-hosts";

export function openFence(
  { host, call }: FenceDialog,
  options: Pick<ManualFenceOptions, "client" | "policy" | "own">,
): Promise<ManualFence | undefined> {
  return ManualFence.open({ ...options, clock: systemClock, host, stop: call.stop });
}

export function listenTo(fence: ManualFence, { call, host }: FenceDialog): Promise<void> {
  if (!fence.host.unreachable) call.terminal.progress(`Listening for host ${host}...`);
  return fence.listen();
}

/** Resolves once the host's Node says that it is off. False from `freed`: the time ran out, or the command was stopped. */
export async function declareOff(
  fence: ManualFence,
  dialog: FenceDialog,
  caller: string,
): Promise<{ freed: Promise<boolean> }> {
  const { flags, terminal } = dialog.call;
  // R10: with no watcher running, nobody else would take the word back.
  const takeBack = async (error: unknown): Promise<never> => {
    if (error instanceof HostHeardError && fence.rights.fence && (await fence.lift())) dialog.step("lift");
    throw error;
  };
  await fence.declare(caller, flags.reason, (step) => dialog.step(step)).catch(takeBack);
  if (fence.rights.pods === "none") return { freed: Promise.resolve(true) };
  const freed = fence.freeVms(
    flags.timeout,
    ({ namespace, name }, action, _startedAt, error) => dialog.step(action.do, `${namespace}/${name}`, error),
    (left) => terminal.progress(left),
  );
  return { freed: freed.catch(takeBack) };
}

/** What is left for whoever runs the infra cluster. */
export function stepsLeft(host: string, fence: ManualFence | undefined): string[] {
  const word = shellWord(host, "HOST");
  const lift = `When the host is back, watch-hosts lifts the fence. If none runs: \`nodebridge fence ${word} --lift\``;
  if (fence?.rights.fence && fence.rights.pods === "all") return [lift];
  if (fence?.isInHand) return [];
  const bootId = shellWord(
    fence?.host.bootId ?? "",
    `"$(kubectl get node ${word} -o jsonpath='{.status.nodeInfo.bootID}')"`,
  );
  const annotate = `\`kubectl annotate --overwrite node ${word} ${FENCED_ANNOTATION}=${bootId}\``;
  const byHand = fence?.rights.fence ? taintCommand(host) : `${annotate} and ${taintCommand(host)}`;
  return [
    `This account may not free all of the host's VMs. With an administrator's kubeconfig of the infra cluster: \`nodebridge fence ${word} --kubeconfig "$INFRA_KUBECONFIG"\`. Or in that cluster: ${byHand}`,
    ...(fence?.rights.fence ? [lift] : []),
  ];
}

export function unfinished({ call }: FenceDialog): FenceResult {
  const message = call.stop.aborted ? "Interrupted." : `Not finished after ${formatDuration(call.flags.timeout)}.`;
  const left = ["The steps that were taken stay. Run the command again to carry on."];
  return { outcome: "Stopped", reason: call.stop.aborted ? "Interrupted" : "TimedOut", message, left };
}

export async function liftFence(fence: ManualFence | undefined, dialog: FenceDialog): Promise<FenceResult> {
  const { host, call } = dialog;
  if (!fence?.rights.fence) {
    throw new Error(`Only a KubeVirt host has a fence to lift, in the infra cluster. That takes ${RIGHTS}.`);
  }
  if (!fence.host.fence)
    return { outcome: "Done", reason: "NotFenced", message: `Host ${host} has no fence of nodebridge's.` };
  if (call.flags.dryRun)
    return { outcome: "DryRun", reason: "DryRun", message: `The fence of host ${host} would be lifted.` };
  await fence.lift();
  dialog.step("lift");
  return { outcome: "Done", reason: "FenceLifted", message: `The fence of host ${host} is lifted.` };
}

/** For all tenants at once. Their bridges read the fence and move their own pods. */
export async function fenceInInfra(dialog: FenceDialog, client: KubeClient, policy: HostsPolicy): Promise<FenceResult> {
  const { host, call } = dialog;
  const fence = await openFence(dialog, { client, policy });
  if (!fence) throw new Error(`The infra cluster has no Node "${host}". "kubectl get nodes" lists the names.`);
  if (call.flags.lift) return liftFence(fence, dialog);
  if (fence.rights.pods !== "all") throw new Error(`This account may not fence a host. Give it ${RIGHTS}.`);
  if (fence.host.bootId === undefined) throw new Error(`Node ${host} has no boot ID that a fence could be tied to.`);
  await listenTo(fence, dialog);
  if (call.stop.aborted) return unfinished(dialog);

  const vms = (await listGuests(client, host)).map(({ namespace, name, launcher, attachmentPods }) => ({
    vm: `${namespace}/${name}`,
    pods: [...(launcher ? [launcher] : []), ...attachmentPods].map((pod) => pod.name),
  }));
  const plan = `Mark it fenced and NotReady, and taint it. Give each VM's tenant up to ${formatDuration(policy.tenantTimeout)} to take its disks out, then force-delete the VM's pods.`;
  const ended = await dialog.confirm(vms, plan);
  if (ended) return ended;
  const { freed } = await declareOff(fence, dialog, await callerOf(client));
  if (!(await freed)) return unfinished(dialog);
  return {
    outcome: "Done",
    reason: "HostFenced",
    message: `Host ${host} is fenced, and holds no VM's disks.`,
    left: stepsLeft(host, fence),
  };
}
