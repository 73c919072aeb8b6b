/** Real bridges on a `VirtualApi`, beside pods that hold leader-election Leases. The test file must mock the transport. */
import { execFileSync } from "node:child_process";
import { parseArgs } from "node:util";
import { expect } from "vitest";
import { Bridge } from "../../src/bridge.ts";
import type { NodeStatus } from "../../src/cluster/nodevm.ts";
import type { ActionRecord } from "../../src/controller/listener.ts";
import { KubeError } from "../../src/kube/errors.ts";
import type { Exchange } from "../../src/kube/transport.ts";
import { DEFAULT_POLICY, type Policy } from "../../src/policy/settings.ts";
import { silentLog } from "../../src/support/log.ts";
import { advance, virtualCluster, within } from "../kube/virtual-cluster.ts";
import { aVm } from "../policy/builders.ts";
import { pickCommands } from "../remedies/advice.ts";
import { polled } from "../remedies/virtual.ts";

export const ATTACHER = "external-attacher-leader-csi-example-com";
/** What a request about the Leases in `csi` looks like. */
export const OF_LEASES = /namespaces\/csi\/leases/;

type World = ReturnType<typeof virtualCluster>;

/** Its VMs have no disks. */
function aProvider(stopped: ReadonlySet<string>): any {
  const vmOf = (name: string) => aVm(stopped.has(name) ? "stopped" : "running", { id: name, name });
  return {
    name: "p",
    drivers: ["csi.example.com"],
    watch: async () => {},
    close: async () => {},
    holders: () => [],
    identify: async ({ nodeName }) => ({ kind: "matched", vm: vmOf(nodeName).identity }),
    inspect: async ({ id }) => vmOf(id).inspection,
  };
}

/** Adds what a `VirtualApi` lacks: pods' selectors and deletion, and refusals. */
function extend(api: World["api"], pods: Set<any>, denies: (exchange: Exchange) => boolean) {
  const serve = api.serve.bind(api);
  api.serve = async (exchange, watcher) => {
    const { pathname, searchParams } = new URL(exchange.path, "https://api.example");
    const [ofPods, namespace, name] = /(?:namespaces\/([^/]+)\/)?pods(?:\/(.+))?$/.exec(pathname) ?? [];
    if (!ofPods && !denies(exchange)) return serve(exchange, watcher);
    api.requests.push(`${exchange.method} ${exchange.path}`);
    await api.admit();
    if (denies(exchange)) throw new KubeError("denied", "forbidden", 403);
    const [field, value] = searchParams.get("fieldSelector")?.split("=") ?? ["metadata.name", name];
    const items = [...pods].filter(
      ({ metadata, spec }) =>
        (namespace ?? metadata.namespace) === metadata.namespace &&
        (value === undefined || value === (field === "spec.nodeName" ? spec.nodeName : metadata.name)),
    );
    const { preconditions } = JSON.parse(exchange.body ?? "{}");
    for (const pod of items) if (pod.metadata.uid === preconditions?.uid) pods.delete(pod);
    return { metadata: { resourceVersion: "1" }, items };
  };
}

export class Leaders {
  readonly world: World;
  readonly api: World["api"];
  readonly pods = new Set<any>();
  readonly records: ActionRecord[] = [];
  readonly subject = polled("p", async () => this.findings, advance, 1000);
  denies: (exchange: Exchange) => boolean = () => false;
  bridge!: Bridge;
  readonly #stopped = new Set<string>();
  readonly #kubelet: { runs: boolean };

  /** Node `n` is the one that dies. */
  constructor(seed = 1) {
    this.world = virtualCluster(seed);
    this.api = this.world.api;
    extend(this.api, this.pods, (exchange) => this.denies(exchange));
    this.#kubelet = this.world.addNode("n");
    this.world.addNode("other");
  }

  addPod(name: string, nodeName: string, spec = {}, namespace = "csi") {
    const metadata = { namespace, name, uid: `${namespace}/${name}/${nodeName}` };
    const pod = { metadata, spec: { nodeName, containers: [{ name: "csi-attacher" }], ...spec } };
    this.pods.add(pod);
    return pod;
  }

  /** A pod of this node waits for an attach that nobody has begun. */
  awaitVolume(nodeName: string) {
    const [driver, claimRef] = ["csi.example.com", { namespace: "app", name: "data" }];
    const csi = { driver, volumeHandle: "h" };
    this.api.put("persistentvolumes", { metadata: { name: "pv" }, spec: { csi, claimRef } });
    this.addPod("app", nodeName, { volumes: [{ name: "v", persistentVolumeClaim: { claimName: "data" } }] }, "app");
    const spec = { attacher: driver, nodeName, source: { persistentVolumeName: "pv" } };
    this.api.put("volumeattachments", { metadata: { name: "va" }, spec });
  }

  /** Takes the Lease, or renews it. */
  hold(holderIdentity: string, name = ATTACHER, { namespace = "csi", spec = {}, annotations = {} } = {}) {
    const now = new Date().toISOString();
    const held = { holderIdentity, leaseDurationSeconds: 120, acquireTime: now, renewTime: now, ...spec };
    this.api.put(`${namespace}/leases`, { metadata: { namespace, name, annotations }, spec: held });
  }

  holder = (name = ATTACHER, namespace = "csi") => this.api.get(`${namespace}/leases`, name).spec.holderIdentity;
  requests = (pattern: RegExp) => this.api.requests.filter((request) => pattern.test(request));
  releases = () => this.records.filter(({ action }) => action === "releaseLeases");

  get status(): NodeStatus {
    return this.bridge.controller?.stateOf("n")?.status ?? {};
  }

  get findings() {
    return this.status.findings ?? [];
  }

  /** `only` leads as `nodebridge recover` does where no controller runs. */
  async start(policy: Partial<Policy> = {}, { dryRun = false, only = undefined as string[] | undefined } = {}) {
    this.bridge = new Bridge({
      client: this.world.newClient(),
      providers: [aProvider(this.#stopped)],
      policy: { ...DEFAULT_POLICY, releaseLeasesIn: ["csi"], ...policy },
      lease: { namespace: "kube-system", name: "nodebridge" },
      log: silentLog,
      listener: { acted: (record) => void this.records.push(record) },
      dryRun,
    });
    await this.settle(this.bridge.open("required"));
    this.bridge.lead(only);
    await within(60_000, () => this.bridge.controller);
    if (this.#kubelet.runs) await within(60_000, () => this.status.vm?.confirmed);
  }

  async settle<T>(work: Promise<T>): Promise<T> {
    let ended = false;
    void work.finally(() => (ended = true)).catch(() => {});
    await within(60_000, () => ended);
    return work;
  }

  kill() {
    this.#kubelet.runs = false;
    this.#stopped.add("n");
  }

  /** Kills the node, and gives the time from the proof to the end of its recovery. */
  async recover(): Promise<number> {
    this.kill();
    await within(120_000, () => this.status.phase === "Recovered");
    const { recorded, finished } = this.status.recoveries![0]!.steps;
    return Date.parse(finished!) - Date.parse(recorded);
  }

  /** A real shell splits the command. */
  paste(remedy: string) {
    const [command] = pickCommands(remedy);
    const words = execFileSync("sh", ["-c", String.raw`printf '%s\0' ${command}`], { encoding: "utf8" }).split("\0");
    const options = { n: { type: "string", short: "n" }, p: { type: "string", short: "p" } } as const;
    const { values, positionals } = parseArgs({ args: words.slice(0, -1), options, allowPositionals: true });
    expect(positionals.slice(0, 3)).toEqual(["kubectl", "patch", "lease"]);
    const path = `/apis/coordination.k8s.io/v1/namespaces/${values.n}/leases/${positionals[3]}`;
    return this.settle(this.api.serve({ method: "PATCH", path, body: values.p, deadlineMs: 1000 }));
  }
}

/** The usual start: pod `ctl-a` on node `n` leads, and `ctl-b` stands by. */
export async function leadingOnN(policy?: Partial<Policy>, options?: Parameters<Leaders["start"]>[1]) {
  const rig = new Leaders();
  rig.addPod("ctl-a", "n");
  rig.addPod("ctl-b", "other");
  rig.hold("ctl-a");
  await rig.start(policy, options);
  return rig;
}
