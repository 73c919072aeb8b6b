/** What every experiment does with the lab: start it, time a death, and notice the moment that something happens. */
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
import type { Mirror } from "../lab/cluster.ts";
import type { InfraOptions, LabInfra } from "../lab/infra.ts";
import type { KubeVirtInfra } from "../lab/kubevirt/index.ts";
import { Lab, type LabOptions } from "../lab/lab.ts";
import type { LabNode } from "../lab/node.ts";
import { startVSphere } from "../lab/vsphere/index.ts";
import { sleep } from "../lab/wait.ts";
import type { Workload } from "../lab/workloads.ts";

const PATIENCE_MS = 300_000;
/** Kubernetes' pod collector comes round this often, and its check of the Nodes four times as often. */
const COLLECTOR_MS = 20_000;
/** What an interrupted run must still stop. */
export const open = new Set<Pick<Lab, "stop">>();

export const now = () => performance.now();
export const secondsBetween = (from: number, to: number) => (to - from) / 1000;
export const sleepUntil = (at: number) => sleep(Math.max(0, at - now()));
export const range = (count: number) => Array.from({ length: count }, (_, index) => index);

/** A fast result is worth nothing if the hidden truth objects to how it was reached. */
export async function withLab<T>(options: LabOptions, experiment: (lab: Lab) => Promise<T>): Promise<T> {
  // The targets are for a provider that answers at once.
  const vsphere = (given: InfraOptions) => startVSphere({ ...given, settings: { reconfigureMs: 0 } });
  const lab = await Lab.start({ start: { vsphere }, ...options });
  open.add(lab);
  try {
    const result = await experiment(lab);
    for (const infra of lab.infras) lab.truth.judgeStops(await infra.bridgeWrites());
    const violations = lab.violations();
    if (violations.length > 0) throw new Error(violations.join("\n"));
    return result;
  } finally {
    open.delete(lab);
    await lab.stop();
  }
}

export async function stopLabs(): Promise<void> {
  await Promise.all([...open].map((lab) => lab.stop()));
}

/** The KubeVirt VM is stopped, as the vSphere one is, so that no rival has to deal with a waiting instance. */
export function fair(infra: LabInfra): LabInfra {
  return infra.type === "kubevirt" ? (infra as KubeVirtInfra).variant({ killedBy: "stop" }) : infra;
}

/** Runs `work` on each item, `width` at a time, so that setting up does not swamp the control plane. */
export async function inBatches<T, R>(items: T[], width: number, work: (item: T) => Promise<R>): Promise<R[]> {
  const results: R[] = [];
  const queue = items.entries();
  const worker = async () => {
    for (const [index, item] of queue) results[index] = await work(item);
  };
  await Promise.all(range(width).map(worker));
  return results;
}

/** The shortest round of `leastMs` or more, of which `count` in a row cover the pod collector's cycle evenly. */
export function roundMs(count: number, leastMs: number): number {
  const divisor = (a: number, b: number): number => (b === 0 ? a : divisor(b, a % b));
  let shares = Math.ceil((leastMs * count) / COLLECTOR_MS);
  while (divisor(shares, count) > 1) shares++;
  return (shares * COLLECTOR_MS) / count;
}

const waiters = new WeakMap<Mirror, Set<() => void>>();

/** The time of the first watch event after which `holds` is true. Polling would blur it. */
export function moment(mirror: Mirror, what: string, holds: () => unknown): Promise<number> {
  if (!waiters.has(mirror)) {
    waiters.set(mirror, new Set());
    mirror.onChange(() => waiters.get(mirror)!.forEach((look) => look()));
  }
  return new Promise((resolve, reject) => {
    const timer = setTimeout(reject, PATIENCE_MS, new Error(`Waited in vain for ${what}.`)).unref();
    const look = () => {
      if (!holds()) return;
      clearTimeout(timer);
      waiters.get(mirror)!.delete(look);
      resolve(now());
    };
    waiters.get(mirror)!.add(look);
    look();
  });
}

/** When the API first shows the pod of each of these StatefulSets Running on `node`. */
export function runningOn(lab: Lab, namespace: string, apps: Workload[], node: LabNode): Promise<number> {
  const { pods } = lab.cluster;
  return moment(pods, `the pods of ${namespace} to run on ${node.name}`, () =>
    apps.every(({ name }) => {
      const pod = pods.get(`${namespace}/${name}-0`);
      return pod?.spec.nodeName === node.name && pod.status.phase === "Running";
    }),
  );
}

export interface Death {
  diedAt: number;
  /** The first moment at which the kubelet counts as silent. The VM is off by then, so both witnesses are known. */
  witnessedAt: number;
}

export interface Dying {
  /** The default stops the VM. */
  kill?: () => unknown;
  /** The policy's `heartbeatGrace`. */
  graceMs?: number;
}

/** Death number `index` of `count` falls in the middle of its own share of the heartbeat interval. */
export async function die(node: LabNode, index: number, count: number, dying: Dying = {}): Promise<Death> {
  const { kill = () => node.kill(), graceMs = DEFAULT_POLICY.heartbeatGrace } = dying;
  const renewalMs = (node.kubelet.leaseSeconds * 1000) / 4;
  await node.kubelet.heartbeat();
  const beatAt = now();
  await sleep(((index + 0.5) / count) * renewalMs);
  const diedAt = now();
  await kill();
  return { diedAt, witnessedAt: beatAt + renewalMs + graceMs };
}
