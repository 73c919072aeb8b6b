/** The status that virt-controller gives a VirtualMachine: `updateStatus` in pkg/virt-controller/watch/vm/vm.go. */
import { kubeTime } from "../../../src/support/clock.ts";
import { conditionOf, GENERATION, hasVolume, isDeleting, isFinal, isTrue, isUnschedulable } from "./objects.ts";
import { runStrategyOf } from "./objects.ts";
import { isMigrating, volumeOf } from "./virt-api.ts";

const LONGEST_BACK_OFF_MS = 300_000;

export function statusOf(vm: any, vmi: any, backOffMs: number): object {
  const before = vm.status ?? {};
  const done = (request: any) =>
    hasVolume(vm.spec.template.spec, volumeOf(request)) === Boolean(request.addVolumeOptions);
  const [first, ...later] = before.stateChangeRequests ?? [];
  const served = first?.action === "Stop" ? first.uid !== vmi?.metadata.uid : vmi && !isDeleting(vmi) && !isFinal(vmi);
  const startFailure = startFailureOf(vm, vmi, backOffMs);
  const ready = vmi ? conditionOf(vmi, "Ready") : { type: "Ready", status: "False", reason: "VMINotExists" };
  const others = ((vmi?.status ?? before).conditions ?? []).filter(({ type }: any) => type !== "Ready");
  return {
    created: vmi ? true : undefined,
    ready: isTrue(vmi, "Ready") || undefined,
    printableStatus: printableStatusOf(vm, vmi, startFailure),
    conditions: [ready ?? { type: "Ready", status: "False", reason: "VMIConditionMissing" }, ...others],
    runStrategy: vmi || before.runStrategy ? runStrategyOf(vm) : undefined,
    // With no VMI these stand still, so they don't show whether the controller has seen a patch.
    observedGeneration: vmi ? Number(vmi.metadata.annotations[GENERATION]) : before.observedGeneration,
    desiredGeneration: vmi ? vm.metadata.generation : before.desiredGeneration,
    startFailure,
    stateChangeRequests: unlessEmpty(first && !served ? [first, ...later] : later),
    volumeRequests: unlessEmpty((before.volumeRequests ?? []).filter((request: any) => !done(request))),
  };
}

/** Any VMI that ends without having run counts, even one that was deleted while it waited for a host. */
function startFailureOf(vm: any, vmi: any, backOffMs: number): object | undefined {
  const before = vm.status?.startFailure;
  const ran = vmi?.status.phaseTransitionTimestamps.some(({ phase }: any) => phase === "Running");
  if (ran || ["Halted", "Manual"].includes(runStrategyOf(vm))) return undefined;
  if (!vmi || !isFinal(vmi) || before?.lastFailedVMIUID === vmi.metadata.uid) return before;
  const count = (before?.consecutiveFailCount ?? 0) + 1;
  return {
    consecutiveFailCount: count,
    lastFailedVMIUID: vmi.metadata.uid,
    retryAfterTimestamp: kubeTime(Date.now() + Math.min(backOffMs * count ** 2, LONGEST_BACK_OFF_MS)),
  };
}

function printableStatusOf(vm: any, vmi: any, startFailure: unknown): string {
  const live = vmi && !isFinal(vmi);
  if (isDeleting(vm)) return "Terminating";
  if (live && isDeleting(vmi)) return "Stopping";
  if (live && isMigrating(vmi)) return "Migrating";
  if (vmi?.status.phase === "Running") return isTrue(vmi, "Paused") ? "Paused" : "Running";
  if (isUnschedulable(vmi)) return "ErrorUnschedulable";
  if (live) return "Starting";
  return startFailure ? "CrashLoopBackOff" : "Stopped";
}

function unlessEmpty(list: unknown[]): unknown[] | undefined {
  return list.length > 0 ? list : undefined;
}
