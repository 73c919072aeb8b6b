/** Stands in for the kubelets of our own pods, which no scheduler places: runs each, and reports how it really does. */
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { bundlePath } from "../lab/bundle.ts";
import type { ControlPlane } from "../lab/control-plane.ts";
import { PODS, sleep } from "../lab/index.ts";
import { type RunningPod, runPod } from "./pod.ts";

export const quoted = (text: string) => `'${text.replaceAll("'", `'\\''`)}'`;

export interface Container extends RunningPod {
  pod: any;
  component: string;
  reported?: string;
}

export class Containers {
  /** All that were ever started. */
  readonly all: Container[] = [];
  readonly #plane: ControlPlane;
  readonly #directory: string;
  readonly #abort = new AbortController();
  readonly #loop: Promise<void>;

  /** `kubectl.sh` finds a running container under `directory`. */
  constructor(plane: ControlPlane, directory: string) {
    this.#plane = plane;
    this.#directory = directory;
    this.#loop = this.#keepSyncing();
  }

  of(component: string): Container[] {
    return this.all.filter((each) => each.component === component);
  }

  /** For a test that has failed. */
  get output(): string {
    return this.all
      .map(({ pod, child }) => `${pod.metadata.name}:\n${(child.stdout + child.stderr).slice(-1500)}`)
      .join("\n");
  }

  async stop(): Promise<void> {
    this.#abort.abort();
    await this.#loop;
    await Promise.all(this.all.map(({ child }) => child.kill()));
  }

  async #keepSyncing(): Promise<void> {
    while (!this.#abort.signal.aborted) {
      const pods = await this.#plane.admin.list<any>(PODS, { labelSelector: "app.kubernetes.io/name=nodebridge" });
      for (const { pod, child } of this.all) {
        if (pods.some(({ metadata }) => metadata.uid === pod.metadata.uid)) continue;
        rmSync(this.#door(pod), { force: true });
        if (child.running && !child.process.killed) child.signal("SIGTERM");
      }
      // As a kubelet does, it tries again when a volume can't be mounted yet.
      await Promise.allSettled(pods.map((pod) => this.#sync(pod)));
      await sleep(200);
    }
  }

  async #sync(pod: any): Promise<void> {
    const container = this.all.find((each) => each.pod.metadata.uid === pod.metadata.uid) ?? (await this.#start(pod));
    if (container.child.running && (container.reported || !pod.spec.containers[0].readinessProbe)) return;
    if (container.child.running && !(await container.passesProbes())) return;
    const ended = async () => ((await container.child.exited).code === 0 ? "Succeeded" : "Failed");
    const phase = container.child.running ? "Running" : await ended();
    if (phase === container.reported) return;
    const ready = { type: "Ready", status: phase === "Running" ? "True" : "False", lastTransitionTime: new Date() };
    const status = { phase, conditions: [ready] };
    await this.#plane.admin.patch(PODS, { ...pod.metadata, subresource: "status" }, { status });
    container.reported = phase;
  }

  async #start(pod: any): Promise<Container> {
    const running = await runPod(this.#plane, this.#directory, pod.metadata.namespace, pod.spec);
    const container = { ...running, pod, component: pod.metadata.labels["app.kubernetes.io/component"] };
    this.all.push(container);
    const env = Object.entries<string>(running.env).flatMap(([name, value]) => (value ? `${name}=${value}` : []));
    const program = [...env, process.execPath, bundlePath()].map(quoted).join(" ");
    const script = `[ "$1" = nodebridge ] && shift && exec env -i ${program} "\${@/#\\/etc/${running.root}/etc}"`;
    mkdirSync(join(this.#door(pod), ".."), { recursive: true });
    if (container.component === "controller") writeFileSync(this.#door(pod), script);
    return container;
  }

  #door({ metadata }: any): string {
    return join(this.#directory, "containers", metadata.namespace, metadata.name);
  }
}
