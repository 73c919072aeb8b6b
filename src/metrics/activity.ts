/** Counts and times what the process does: steps, recoveries and requests. */
import { Counter, Histogram, type Registry } from "@prometheus-io/client";
import type { NodeStatus } from "../cluster/nodevm.ts";
import type { CallReport } from "../kube/client.ts";
import { PLUGIN_RESULTS, type PluginResult } from "../kube/plugin.ts";
import type { ActionRecord, Listener } from "../controller/listener.ts";
import { STEPS } from "../policy/steps.ts";

const REQUEST_BUCKETS = [0.01, 0.05, 0.25, 1, 5, 30];
const STEP_BUCKETS = [0.05, 0.25, 1, 2.5, 5, 15, 60];
const RECOVERY_BUCKETS = [2.5, 5, 10, 20, 30, 60, 120, 360];

function register(registry: Registry) {
  const registers = [registry];
  const counter = <Label extends string>(name: string, help: string, ...labelNames: Label[]): Counter<Label> =>
    new Counter({ name: `nodebridge_${name}_total`, help, labelNames, registers });
  const timer = <Label extends string>(name: string, help: string, buckets: number[], ...labelNames: Label[]) =>
    new Histogram({ name: `nodebridge_${name}_duration_seconds`, help, labelNames, buckets, registers });
  return {
    steps: counter("steps", "Steps taken, tried or, when only observing, skipped.", "step", "result"),
    stepSeconds: timer("step", "Time that one step took.", STEP_BUCKETS, "step"),
    recoveries: counter("recoveries", "Recoveries by how they ended.", "outcome"),
    recoverySeconds: timer("recovery", "Time from the proof of a death to the last step.", RECOVERY_BUCKETS),
    recoveredAttachments: counter("recovered_attachments", "VolumeAttachments of finished recoveries."),
    providerRequests: counter("provider_requests", "Requests to a provider.", "provider", "result"),
    providerSeconds: timer("provider_request", "Latency of a provider.", REQUEST_BUCKETS, "provider", "operation"),
    kubeRequests: counter("kube_requests", "Requests to the workload cluster.", "method", "resource", "result"),
    kubeSeconds: timer("kube_request", "Latency of the workload cluster.", REQUEST_BUCKETS, "method"),
    pluginRuns: counter("credential_plugin_runs", "Runs of a kubeconfig's credential plugin.", "result"),
  };
}

export class Activity implements Listener {
  readonly #metrics;

  constructor(registry: Registry) {
    this.#metrics = register(registry);
    const { steps, stepSeconds, recoveries, pluginRuns } = this.#metrics;
    // increase() misses the first event of a series that did not exist at zero.
    for (const step of STEPS) for (const result of ["done", "partial", "failed"]) steps.inc({ step, result }, 0);
    for (const step of ["record", "taint", "detach", "release", "evict"]) stepSeconds.zero({ step });
    for (const outcome of ["Recovered", "Returned", "Observed"]) recoveries.inc({ outcome }, 0);
    for (const result of PLUGIN_RESULTS) pluginRuns.inc({ result }, 0);
  }

  pluginRun(result: PluginResult): void {
    this.#metrics.pluginRuns.inc({ result });
  }

  addProvider(provider: string): void {
    for (const result of ["ok", "failed"]) this.#metrics.providerRequests.inc({ provider, result }, 0);
  }

  acted({ action: step, result, seconds, recovery }: ActionRecord): void {
    const { steps, stepSeconds, recoveries, recoveredAttachments, recoverySeconds } = this.#metrics;
    steps.inc({ step, result });
    if (result !== "skipped" && result !== "pending") stepSeconds.observe({ step }, seconds);
    if (step !== "finish" || result !== "done" || !recovery || recovery.nothingToFree) return;
    recoveries.inc({ outcome: "Recovered" });
    recoveredAttachments.inc(recovery.volumes.filter(({ attachment, stays }) => attachment && !stays).length);
    // The record may have been edited, or begun by a leader whose clock was ahead.
    const tookMs = Date.parse(recovery.steps.finished ?? "") - Date.parse(recovery.steps.recorded);
    if (tookMs >= 0) recoverySeconds.observe(tookMs / 1000);
  }

  changed(_node: unknown, now: NodeStatus, before: NodeStatus): void {
    const { recoveries } = this.#metrics;
    const [latest, earlier] = [now.recoveries?.[0], before.recoveries?.[0]];
    if (latest?.nothingToFree) return;
    if (latest?.outcome === "Returned" && earlier?.outcome !== "Returned") recoveries.inc({ outcome: "Returned" });
    // In observe mode nothing follows the record, so the record is what counts.
    if (latest?.outcome === "Observed" && earlier?.id !== latest.id) recoveries.inc({ outcome: "Observed" });
  }

  providerCall(provider: string, operation: string, seconds: number, failed: boolean): void {
    this.#metrics.providerRequests.inc({ provider, result: failed ? "failed" : "ok" });
    this.#metrics.providerSeconds.observe({ provider, operation }, seconds);
  }

  kubeCall({ method, resource, seconds, error }: CallReport): void {
    this.#metrics.kubeRequests.inc({ method, resource, result: error?.kind ?? "ok" });
    this.#metrics.kubeSeconds.observe({ method }, seconds);
  }
}
