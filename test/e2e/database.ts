import assert from "node:assert/strict";
import { get } from "node:http";
import { json } from "node:stream/consumers";
import { PODS } from "../lab/cluster.ts";
import { sleep } from "../lab/wait.ts";
import type { LabVolume } from "../lab/workloads.ts";
import type { Machine } from "./machine.ts";
import { databaseStatefulSet } from "./manifests.ts";
import { type Stage, until } from "./stage.ts";

const STATEFUL_SETS = { apiVersion: "apps/v1", plural: "statefulsets" };
const BETWEEN_COMMITS_MS = 40;
const CALL_TIMEOUT_MS = 20_000;

interface Commit {
  id: number;
  node: string;
  /** By `performance.now()`. */
  sentAt: number;
  acknowledgedAt: number;
}

/** The StatefulSet, and a client outside every node that commits without end and notes each acknowledgement. */
export class Database {
  readonly volume: LabVolume;
  readonly commits: Commit[] = [];
  readonly #stage: Stage;
  readonly #name: string;
  readonly #pod: { namespace: string; name: string };
  #samePod = new AbortController();

  constructor(stage: Stage, volume: LabVolume, name = "database") {
    this.#name = name;
    this.#pod = { namespace: "default", name: `${name}-0` };
    this.#stage = stage;
    this.volume = volume;
    // As when a Service drops an endpoint, a call to a pod that has gone is given up.
    stage.cluster.pods.onChange((now, before) => {
      if (before?.metadata.name !== this.#pod.name || now?.metadata.uid === before.metadata.uid) return;
      this.#samePod.abort();
      this.#samePod = new AbortController();
    });
    void this.#keepCommitting();
  }

  get pod(): any {
    return this.#stage.cluster.pods.get(`${this.#pod.namespace}/${this.#pod.name}`);
  }

  /** Says where the next pod may go, best first. A pod that exists stays. */
  async allow(...machines: Machine[]): Promise<void> {
    const { plane } = this.#stage.lab;
    const names = machines.map(({ name }) => name);
    await plane.apply(JSON.stringify(databaseStatefulSet(this.#name, this.volume.name, names)));
    await until("the StatefulSet's controller", async () => {
      const { metadata, status } = await plane.admin.get<any>(STATEFUL_SETS, { ...this.#pod, name: this.#name });
      return status.observedGeneration === metadata.generation;
    });
  }

  /** In the ordinary way. It resolves once there is a replacement. */
  async deletePod(): Promise<void> {
    const { uid } = this.pod.metadata;
    await this.#stage.cluster.client.delete(PODS, this.#pod, { preconditions: { uid } });
    await until("the database's pod to be replaced", () => this.pod.metadata.uid !== uid);
  }

  /** Waits for the first commit there that was sent after `since`. */
  commitsOn({ name }: Machine, since = performance.now()): Promise<Commit> {
    const first = () => this.commits.find(({ node, sentAt }) => node === name && sentAt > since) ?? false;
    return until(`a commit on ${name}`, first) as Promise<Commit>;
  }

  /** Counts the acknowledged commits that are missing, and runs SQLite's own check. */
  async audit(): Promise<{ acknowledged: number; lost: number }> {
    const acknowledged = [...this.commits];
    const { ids, integrity } = await this.call("contents");
    assert.deepEqual(integrity, ["ok"]);
    const stored = new Set(ids);
    return { acknowledged: acknowledged.length, lost: acknowledged.filter(({ id }) => !stored.has(id)).length };
  }

  /** One of the calls of database-server.mjs. */
  call(path: string): Promise<any> {
    return new Promise((resolve, reject) => {
      const url = new URL(`http://${this.pod.status.podIP ?? assert.fail("The pod has no address.")}:8080/${path}`);
      const signal = AbortSignal.any([this.#samePod.signal, AbortSignal.timeout(CALL_TIMEOUT_MS)]);
      get(url, { agent: false, signal }, (reply) => resolve(json(reply))).on("error", reject);
    });
  }

  async #keepCommitting(): Promise<void> {
    for (let id = 1; ; id++) {
      const [node, sentAt] = [this.pod?.spec.nodeName, performance.now()];
      const rows = await this.call(`commit/${id}`).catch(() => 0);
      if (rows === 1) this.commits.push({ id, node, sentAt, acknowledgedAt: performance.now() });
      await sleep(BETWEEN_COMMITS_MS);
    }
  }
}
