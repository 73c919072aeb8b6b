/** Counts and times what the process does: steps, recoveries and requests. */
import { Counter, Histogram, type Registry } from "@prometheus-io/client";
import type { NodeStatus } from "../cluster/nodevm.ts";
import type { CallReport } from "../kube/client.ts";
import { PLUGIN_RESULTS, type PluginResult } from "../kube/plugin.ts";
import { type ActionRecord, type Listener, STEPS } from "../controller/listener.ts";

const REQUEST_BUCKETS = [0.01, 0.05, 0.25, 1, 5, 30];
const STEP_BUCKETS = [0.05, 0.25, 1, 2.5, 5, 15, 60];
const RECOVERY_BUCKETS = [2.5, 5, 10, 20, 30, 60, 120, 360];

export class Activity implements Listener {
  readonly #steps: Counter<"step" | "result">;
  readonly #stepSeconds: Histogram<"step">;
  readonly #recoveries: Counter<"outcome">;
  readonly #recoverySeconds: Histogram;
  readonly #recoveredAttachments: Counter;
  readonly #providerRequests: Counter<"provider" | "result">;
  readonly #providerSeconds: Histogram<"provider" | "operation">;
  readonly #kubeRequests: Counter<"method" | "resource" | "result">;
  readonly #kubeSeconds: Histogram<"method">;
  readonly #pluginRuns: Counter<"result">;

  constructor(registry: Registry) {
    const counter = <Label extends string>(name: string, help: string, labelNames: Label[]): Counter<Label> =>
      new Counter({ name: `nodebridge_${name}_total`, help, labelNames, registers: [registry] });
    const timer = <Label extends string>(
      name: string,
      help: string,
      labelNames: Label[],
      buckets: number[],
    ): Histogram<Label> =>
      new Histogram({ name: `nodebridge_${name}_duration_seconds`, help, labelNames, buckets, registers: [registry] });

    this.#steps = counter("steps", "Steps taken, tried or, when only observing, skipped.", ["step", "result"]);
    this.#stepSeconds = timer("step", "Time that one step took.", ["step"], STEP_BUCKETS);
    this.#recoveries = counter("recoveries", "Recoveries by how they ended.", ["outcome"]);
    this.#recoverySeconds = timer("recovery", "Time from the proof of a death to the last step.", [], RECOVERY_BUCKETS);
    this.#recoveredAttachments = counter("recovered_attachments", "VolumeAttachments of finished recoveries.", []);
    this.#providerRequests = counter("provider_requests", "Requests to a provider.", ["provider", "result"]);
    this.#providerSeconds = timer(
      "provider_request",
      "Latency of a provider.",
      ["provider", "operation"],
      REQUEST_BUCKETS,
    );
    this.#kubeRequests = counter("kube_requests", "Requests to the workload cluster.", [
      "method",
      "resource",
      "result",
    ]);
    this.#kubeSeconds = timer("kube_request", "Latency of the workload cluster.", ["method"], REQUEST_BUCKETS);
    this.#pluginRuns = counter("credential_plugin_runs", "Runs of a kubeconfig's credential plugin.", ["result"]);

    // increase() misses the first event of a series that did not exist at zero.
    for (const step of STEPS) for (const result of ["done", "partial", "failed"]) this.#steps.inc({ step, result }, 0);
    for (const step of ["record", "taint", "detach", "release", "evict"]) this.#stepSeconds.zero({ step });
    for (const outcome of ["Recovered", "Returned", "Observed"]) this.#recoveries.inc({ outcome }, 0);
    for (const result of PLUGIN_RESULTS) this.#pluginRuns.inc({ result }, 0);
  }

  pluginRun(result: PluginResult): void {
    this.#pluginRuns.inc({ result });
  }

  addProvider(provider: string): void {
    for (const result of ["ok", "failed"]) this.#providerRequests.inc({ provider, result }, 0);
  }

  acted({ action: step, result, seconds, recovery }: ActionRecord): void {
    this.#steps.inc({ step, result });
    if (result !== "skipped" && result !== "pending") this.#stepSeconds.observe({ step }, seconds);
    if (step !== "finish" || result !== "done" || !recovery) return;
    this.#recoveries.inc({ outcome: "Recovered" });
    this.#recoveredAttachments.inc(recovery.volumes.filter((volume) => volume.attachment).length);
    // The record may have been edited, or begun by a leader whose clock was ahead.
    const tookMs = Date.parse(recovery.steps.finished ?? "") - Date.parse(recovery.steps.recorded);
    if (tookMs >= 0) this.#recoverySeconds.observe(tookMs / 1000);
  }

  changed(_node: unknown, now: NodeStatus, before: NodeStatus): void {
    const [latest, earlier] = [now.recoveries?.[0], before.recoveries?.[0]];
    if (latest?.outcome === "Returned" && earlier?.outcome !== "Returned")
      this.#recoveries.inc({ outcome: "Returned" });
    // In observe mode nothing follows the record, so the record is what counts.
    if (latest?.outcome === "Observed" && earlier?.id !== latest.id) this.#recoveries.inc({ outcome: "Observed" });
  }

  providerCall(provider: string, operation: string, seconds: number, failed: boolean): void {
    this.#providerRequests.inc({ provider, result: failed ? "failed" : "ok" });
    this.#providerSeconds.observe({ provider, operation }, seconds);
  }

  kubeCall({ method, resource, seconds, error }: CallReport): void {
    this.#kubeRequests.inc({ method, resource, result: error?.kind ?? "ok" });
    this.#kubeSeconds.observe({ method }, seconds);
  }
}
