/** Read-only reports on a node, for `status`, `explain` and dry runs, and the filing of manual requests. */
import { randomUUID } from "node:crypto";
import type { Kubelet } from "../cluster/heartbeats.ts";
import type { NodeStatus, Phase, RecordedVolume, Recovery, Request } from "../cluster/nodevm.ts";
import { podName } from "../cluster/objects.ts";
import { isOutOfService, ownTaint } from "../cluster/taints.ts";
import { isStaying, type Safety, safeToDelete } from "../policy/predicates.ts";
import { asksTheSame, isLive, refusalByMode, type RequestOptions, resultOf } from "../policy/request.ts";
import type { Policy } from "../policy/settings.ts";
import { describeAction } from "../policy/steps.ts";
import type { Action, Finding, ObservedVolume, Wait } from "../policy/types.ts";
import { type Cause, causeOf, type VmHost, type VmState } from "../provider/interface.ts";
import { kubeTime } from "../support/clock.ts";
import { retryOnConflict } from "../support/retry.ts";
import { type Context, isKnown } from "./context.ts";
import { type Drill, drill } from "./drill.ts";
import type { NodeState } from "./node-state.ts";
import type { ObserveOptions } from "./observe/observe.ts";
import { observePeers } from "./observe/peers.ts";
import { askVolumeHealth, backendFindings } from "./observe/volume-health.ts";
import { type Evaluation, Reconciler } from "./reconcile.ts";
import { recordedVolume } from "./recoveries.ts";
import { hostOf } from "./status.ts";

/** Public: this is `explain -o json` and `GET /v1/nodes/{name}`. */
export interface NodeReport {
  node: string;
  nodeExists: boolean;
  ready: boolean;
  phase: Phase;
  kubelet: Kubelet["state"];
  /** Who set the out-of-service taint. */
  taint: "none" | "ours" | "foreign";
  vm: Cause & { provider?: string; name?: string; state: VmState; evidence: readonly string[]; confirmed: boolean };
  /** The hypervisor that the VM runs on, or last ran on. */
  host?: VmHost;
  earlierVms: { name?: string; state: VmState; evidence: readonly string[] }[];
  volumes: (Omit<RecordedVolume, "attachmentUid" | "serial"> & { place: ObservedVolume["place"]; pods: string[] })[];
  /** The pods that a recovery would evict. Read only for a node that is in doubt, or for a deep report. */
  pods: string[];
  findings: readonly Finding[];
  next:
    | { step: Action["do"]; description: string }
    | ({ step: "wait"; stance: Wait["outcome"]; recheckInSeconds?: number } & Cause);
  safeToDelete: Safety;
  request?: Request;
  lastRequest?: NodeStatus["lastRequest"];
  recoveries: Recovery[];
}

export interface Assessment {
  report: NodeReport;
  /** The request as it would be filed. */
  request: Request;
  refusal: Cause | undefined;
  /** It is refused for what was observed, and not only for the mode. */
  unsafe: boolean;
}

export class NodeReporter {
  readonly #context: Context;
  readonly #stateOf: (name: string) => NodeState | undefined;

  /** `stateOf` lends the leader's memory of a node, so that the answer is the loop's own. */
  constructor(context: Context, stateOf: (name: string) => NodeState | undefined = () => undefined) {
    this.#context = context;
    this.#stateOf = stateOf;
  }

  /** A request could be carried out, but can't be stored. */
  get lacksCrd(): boolean {
    return !this.#context.cluster.storesRecords && !refusalByMode(this.#context.policy);
  }

  /** Every Node, and every name that a record or an attachment of our drivers still has. */
  names(): string[] {
    return this.#context.cluster.cache
      .names()
      .filter((name) => this.knows(name))
      .toSorted();
  }

  knows(name: string): boolean {
    return isKnown(this.#context, name);
  }

  /** `deep` reads everything anew and asks the storage back end. Otherwise a healthy node costs no request. */
  async report(name: string, deep: boolean): Promise<NodeReport> {
    const { observation, step, findings } = await this.#evaluate(name, { read: deep ? "fresh" : "cached" });
    const known = this.#stateOf(name)?.volumeHealth;
    const health = deep ? askVolumeHealth(this.#context, known, observation, findings) : known;
    if (health !== known) await health?.answered;
    const all = [...findings, ...backendFindings(health, observation)];
    return reportOf({ observation, step, findings: all }, this.#context.policy);
  }

  /** What a request would lead to. Writes nothing. The mode is no ground to refuse a `dryRun`. */
  async assess(name: string, options: RequestOptions, dryRun = false): Promise<Assessment> {
    const { clock, owner, policy, cluster } = this.#context;
    const request: Request = {
      id: randomUUID(),
      caller: options.caller,
      owner,
      at: kubeTime(clock.wall()),
      reason: options.reason,
      powerOff: options.powerOff || undefined,
      detachOrphans: options.detachOrphans || undefined,
      confirmFenced: options.confirmFenced,
      vm: options.vm,
    };
    if (request.powerOff || request.confirmFenced !== undefined) {
      const { observation } = await this.#evaluate(name, { read: "fresh", request });
      request.incarnation = observation.vm.inspection.incarnation;
      request.heartbeat = observation.heartbeatMark;
    }
    const { observation, findings, step: decided } = await this.#evaluate(name, { read: "fresh", request });
    const step = (decided.do === "wait" && decided.skipped) || decided;
    const result = step.do === "wait" ? resultOf(request, step, observation.status, false, observation) : undefined;
    const unsafe = result?.outcome === "Refused";
    const refusal = unsafe ? causeOf(result) : dryRun ? undefined : refusalByMode(policy);
    const stored = cluster.cache.records.get(name)?.request;
    const report = { ...reportOf({ observation, step, findings }, policy), request: stored };
    return { report, request, refusal, unsafe };
  }

  /** What would happen if this node died now, under a controller with this policy. Writes nothing. */
  async drill(name: string, policy: Policy): Promise<Drill> {
    const { observation } = await this.#evaluate(name, { read: "fresh", asIfDead: true });
    const counted = await observePeers(this.#context, observation.vm.identity);
    return drill({ ...observation, ...counted }, policy);
  }

  /** Stores the request for the leader. If the same is pending already, that one stands and is returned. */
  async file(name: string, request: Request): Promise<Request> {
    const { cluster, clock } = this.#context;
    return retryOnConflict(async () => {
      await cluster.refresh("records", name);
      const stored = cluster.cache.records.get(name);
      const pending = stored?.request;
      if (pending && isLive(pending, clock.wall()) && asksTheSame(pending, request)) return pending;
      await cluster.writeRecord(name, stored, { request, status: stored?.status ?? {} }, () => {});
      return request;
    });
  }

  /** On a reconciler of its own, so that the loop's is not disturbed. */
  #evaluate(name: string, options: ObserveOptions): Promise<Evaluation> {
    return retryOnConflict(() =>
      new Reconciler(this.#context, name, this.#stateOf(name)).evaluate({ ...options, oneShot: true }),
    );
  }
}

/** The API's schemas allow no further field. */
const shown = <T extends Cause>(cause: T): T => ({ ...cause, benign: undefined });

function reportOf(evaluation: Evaluation, policy: Policy): NodeReport {
  const { observation, step, findings } = evaluation;
  const { name, node, vm, status } = observation;
  const { state, evidence } = vm.inspection;
  const { provider, name: vmName, confirmed = false } = vm.identity ?? {};
  const recheckInSeconds = step.do === "wait" && step.recheckInMs ? Math.ceil(step.recheckInMs / 1000) : undefined;
  return {
    node: name,
    nodeExists: node !== undefined,
    ready: node?.ready ?? false,
    phase: phaseOf(evaluation, policy),
    kubelet: observation.kubelet.state,
    taint: ownTaint(node) ? "ours" : node && isOutOfService(node) ? "foreign" : "none",
    vm: { provider, name: vmName, state, evidence, confirmed, ...shown(causeOf(vm.inspection)) },
    host: hostOf(vm, status),
    earlierVms: observation.earlier.map(({ identity, inspection }) => ({
      name: identity?.name,
      state: inspection.state,
      evidence: inspection.evidence,
    })),
    volumes: observation.volumes.map((observed) => {
      const { attachmentUid: _uid, serial: _serial, ...names } = recordedVolume(observed);
      return { ...names, place: observed.place, pods: observed.pods.map(podName) };
    }),
    pods: observation.pods.filter((pod) => !pod.evicted && !isStaying(pod, node)).map(podName),
    findings: findings.map(shown),
    next:
      step.do === "wait"
        ? { step: "wait", stance: step.outcome, recheckInSeconds, ...shown(step.cause) }
        : { step: step.do, description: describeAction(step) },
    safeToDelete: safeToDelete(observation),
    request: observation.request,
    lastRequest: status.lastRequest,
    recoveries: status.recoveries ?? [],
  };
}

function phaseOf({ observation: { exclusion, kubelet, node }, step }: Evaluation, { mode }: Policy): Phase {
  // Its next step may still be to lift a taint, but no provider was asked about it.
  if (exclusion) return "Excluded";
  if (step.do === "wait") return step.phase;
  if (step.do === "record" && mode === "observe") return "Waiting";
  return kubelet.state === "silent" || ownTaint(node) ? "Recovering" : "Healthy";
}
