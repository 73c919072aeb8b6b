/** What `/metrics` serves. `docs/monitoring.md` lists it. */
import { Registry } from "@prometheus-io/client";
import type { Bridge } from "../bridge.ts";
import type { Page } from "../http/health.ts";
import { systemClock } from "../support/clock.ts";
import type { Log } from "../support/log.ts";
import { Activity } from "./activity.ts";
import { ProviderChecks } from "./checks.ts";
import { NodeGauges, type Snapshot } from "./nodes.ts";
import { addGauge, addProcessMetrics } from "./process.ts";

export class Metrics {
  readonly activity: Activity;
  readonly #registry = new Registry();
  readonly #nodes: NodeGauges;
  readonly #checks: ProviderChecks;
  #bridge: Bridge | undefined;

  /** `clusterName` becomes the `cluster` label of every series. */
  constructor(clusterName: string | undefined, log: Log) {
    if (clusterName) this.#registry.setDefaultLabels({ cluster: clusterName });
    this.activity = new Activity(this.#registry);
    this.#nodes = new NodeGauges(this.#registry);
    this.#checks = new ProviderChecks(systemClock, log);

    // Not the election's answer, as a dry run takes no Lease and runs the loop all the same.
    this.#gauge("nodebridge_leader", "1 on the replica that runs the loop.", () => Boolean(this.#bridge?.controller));
    this.#gauge("nodebridge_paused", "1 during a pause.", () => this.#bridge?.context.pause() !== undefined);
    this.#gauge("nodebridge_observe_only", "1 in observe mode.", () => this.#bridge?.context.policy.mode === "observe");
    addProcessMetrics(this.#registry);
  }

  /** The page is served from the start, but the bridge exists only once its providers' Secrets have been read. */
  follow(bridge: Bridge): void {
    this.#bridge = bridge;
    for (const { name } of bridge.context.providers) this.activity.addProvider(name);
  }

  async page(): Promise<Page> {
    this.#nodes.update(this.#snapshot());
    return { status: 200, body: await this.#registry.metrics(), contentType: this.#registry.contentType };
  }

  #snapshot(): Snapshot | undefined {
    const { context, controller } = this.#bridge ?? {};
    if (!context || !controller) return undefined;
    const { providers, policy, cluster, clock } = context;
    const detach = policy.mode === "recover";
    this.#checks.refresh(providers, { detach, power: detach && policy.powerOffAfter < Infinity });
    return {
      statuses: controller.statuses(),
      cache: cluster.cache,
      providers: providers.map(({ name }) => name),
      checks: this.#checks.results,
      wallMs: clock.wall(),
    };
  }

  #gauge(name: string, help: string, read: () => number | boolean): void {
    addGauge(this.#registry, name, help, read);
  }
}
