/** What `watch-hosts` serves at `/metrics`. `docs/monitoring.md` lists it. */
import { Counter, Registry } from "@prometheus-io/client";
import type { Page } from "../http/health.ts";
import { addGauge, addProcessMetrics } from "../metrics/process.ts";
import { Tally } from "../metrics/tally.ts";
import type { HostStepRecord } from "./context.ts";
import { coverageOf } from "./observe.ts";
import type { HostWatcher } from "./watcher.ts";

export class HostMetrics {
  readonly #registry = new Registry();
  readonly #watcher: () => HostWatcher | undefined;
  readonly #lost = this.#tally("host_lost", "1 while a host is silent and not fenced.");
  readonly #fenced = this.#tally("host_fenced", "1 while a host is fenced.");
  readonly #provable = this.#tally("host_provable", "1 if a source could prove the host's death.");
  readonly #steps = this.#counter("host_steps_total", "Steps taken on hosts.", ["step", "result"]);
  readonly #calls = this.#counter("host_source_calls_total", "Calls to BMCs and other sources.", [
    "source",
    "operation",
    "result",
  ]);

  constructor(clusterName: string | undefined, watcher: () => HostWatcher | undefined) {
    if (clusterName) this.#registry.setDefaultLabels({ cluster: clusterName });
    this.#watcher = watcher;
    addGauge(this.#registry, "nodebridge_watch_hosts_leader", "1 on the replica that runs the loop.", () =>
      Boolean(watcher()?.loop),
    );
    addProcessMetrics(this.#registry);
  }

  acted({ action, result }: HostStepRecord): void {
    this.#steps.labels(action, result).inc();
  }

  sourceCall(source: string, operation: string, failed: boolean): void {
    this.#calls.labels(source, operation, failed ? "failed" : "ok").inc();
  }

  async page(): Promise<Page> {
    for (const tally of [this.#lost, this.#fenced, this.#provable]) tally.clear();
    const { loop, context } = this.#watcher() ?? {};
    for (const host of (loop && context?.cache.watched()) ?? []) {
      const state = loop?.statusOf(host.name)?.state;
      const provable = context !== undefined && coverageOf(context, host).some((each) => each.provable);
      this.#lost.add([host.name], Number(state === "Silent"));
      this.#fenced.add([host.name], Number(state === "Fenced"));
      this.#provable.add([host.name], Number(provable));
    }
    return { status: 200, body: await this.#registry.metrics(), contentType: this.#registry.contentType };
  }

  #tally(name: string, help: string): Tally<["host"]> {
    return new Tally(this.#registry, name, help, ["host"]);
  }

  #counter(name: string, help: string, labelNames: string[]): Counter {
    return new Counter({ name: `nodebridge_${name}`, help, labelNames, registers: [this.#registry] });
  }
}
