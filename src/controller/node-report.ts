/** Read-only looks at a node, for `status`, `explain` and dry runs, and the filing of manual requests. */
import { randomUUID } from "node:crypto";
import type { Kubelet } from "../cluster/heartbeats.ts";
import { podName } from "../cluster/objects.ts";
import type { NodeStatus, Phase, RecordedVolume, Recovery, Request } from "../cluster/nodevm.ts";
import { isOutOfService, ownTaint } from "../cluster/taints.ts";
import type { Cause, VmState } from "../provider/interface.ts";
import { kubeTime } from "../support/clock.ts";
import { retryOnConflict } from "../support/retry.ts";
import { plural } from "../support/text.ts";
import { backendFindings, examine } from "./observe/volume-health.ts";
import { describeAction } from "./listener.ts";
import { isDown, isStaying } from "../policy/predicates.ts";
import type { Action, Finding, Observation, ObservedVolume, Wait } from "../policy/types.ts";
import type { Look, Context } from "./observe/observe.ts";
import { asksTheSame, resultOf, isLive, type RequestOptions } from "../policy/request.ts";
import { NodeState } from "./node-state.ts";
import { recordedVolume } from "./status.ts";
import { conclude, type Conclusion } from "./reconcile.ts";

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
  earlierVms: { name?: string; state: VmState; evidence: readonly string[] }[];
  volumes: (Omit<RecordedVolume, "attachmentUid" | "serial"> & { place: ObservedVolume["place"]; pods: string[] })[];
  /** The pods that a recovery would evict. Read only for a node that is in doubt, or on a deep look. */
  pods: string[];
  findings: readonly Finding[];
  next:
    | { step: Action["do"]; description: string }
    | ({ step: "wait"; stance: Wait["outcome"]; recheckInSeconds?: number } & Cause);
  safeToDelete: { safe: boolean; message: string };
  request?: Request;
  lastRequest?: NodeStatus["lastRequest"];
  recoveries: Recovery[];
}

export interface Assessment {
  report: NodeReport;
  /** The request as it would be filed. */
  request: Request;
  /** Set if it would be refused as unsafe. */
  refusal: Cause | undefined;
}

export class NodeReporter {
  readonly #context: Context;
  readonly #stateOf: (name: string) => NodeState | undefined;

  /** `sessionOf` lends the leader's memory of a node, so that the answer is the loop's own. */
  constructor(context: Context, stateOf: (name: string) => NodeState | undefined = () => undefined) {
    this.#context = context;
    this.#stateOf = stateOf;
  }

  /** False while the CRD is missing. */
  get takesRequests(): boolean {
    return this.#context.cluster.storesRecords;
  }

  /** Every Node, and every name that a record or an attachment of our drivers still has. */
  names(): string[] {
    return this.#context.cluster.cache
      .names()
      .filter((name) => this.knows(name))
      .toSorted();
  }

  knows(name: string): boolean {
    const { cache } = this.#context.cluster;
    const ours = (driver: string): boolean => this.#context.providers.some((each) => each.drivers.includes(driver));
    return (
      Boolean(cache.nodes.get(name) ?? cache.records.get(name) ?? cache.nodelessVms.get(name)) ||
      cache.attachmentsOf(name).some((each) => ours(each.driver))
    );
  }

  /** `deep` reads everything anew and asks the storage back end. Otherwise a healthy node costs no request. */
  async report(name: string, deep: boolean): Promise<NodeReport> {
    const { conclusion, session } = await this.#look(name, { read: deep ? "fresh" : "cached" });
    const { observation, findings } = conclusion;
    if (deep) await examine(this.#context, session, observation, findings, () => {});
    return reportOf({ ...conclusion, findings: [...findings, ...backendFindings(session, observation)] });
  }

  /** What a request would lead to. Writes nothing. */
  async assess(name: string, options: RequestOptions): Promise<Assessment> {
    const { clock, owner } = this.#context;
    const request: Request = {
      id: randomUUID(),
      caller: options.caller,
      owner,
      at: kubeTime(clock.wall()),
      reason: options.reason,
      powerOff: options.powerOff || undefined,
      detachOrphans: options.detachOrphans || undefined,
      confirmFenced: options.confirmFenced,
    };
    if (request.powerOff || request.confirmFenced !== undefined) {
      const { conclusion } = await this.#look(name, { read: "fresh", request });
      request.incarnation = conclusion.observation.vm.inspection.incarnation;
      request.heartbeat = conclusion.observation.heartbeatMark;
    }
    const { conclusion } = await this.#look(name, { read: "fresh", request });
    const { step, observation } = conclusion;
    const ending = step.do === "wait" ? resultOf(request, step, observation.status, false, observation) : undefined;
    const refusal = ending?.outcome === "Refused" ? causeOf(ending) : undefined;
    const stored = this.#context.cluster.cache.records.get(name)?.request;
    return { report: { ...reportOf(conclusion), request: stored }, request, refusal };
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

  #look(name: string, look: Look): Promise<{ conclusion: Conclusion; session: NodeState }> {
    return retryOnConflict(async () => {
      const session = this.#stateOf(name) ?? new NodeState();
      return { conclusion: await conclude(this.#context, name, session, { ...look, oneShot: true }), session };
    });
  }
}

const causeOf = ({ reason, message, remedy }: Cause): Cause => ({ reason, message, remedy });

function reportOf({ observation, step, findings }: Conclusion): NodeReport {
  const { name, node, vm, status } = observation;
  const { state, evidence } = vm.inspection;
  const { provider, name: vmName, confirmed = false } = vm.identity ?? {};
  const recheckInSeconds = step.do === "wait" && step.recheckInMs ? Math.ceil(step.recheckInMs / 1000) : undefined;
  return {
    node: name,
    nodeExists: node !== undefined,
    ready: node?.ready ?? false,
    phase: phaseOf(observation, step),
    kubelet: observation.kubelet.state,
    taint: ownTaint(node) ? "ours" : node && isOutOfService(node) ? "foreign" : "none",
    vm: { provider, name: vmName, state, evidence, confirmed, ...causeOf(vm.inspection) },
    earlierVms: observation.earlier.map(({ identity, inspection }) => ({
      name: identity?.name,
      state: inspection.state,
      evidence: inspection.evidence,
    })),
    volumes: observation.volumes.map((observed) => {
      const { driver, handle, persistentVolume, claim, attachment } = recordedVolume(observed);
      return {
        driver,
        handle,
        persistentVolume,
        claim,
        attachment,
        place: observed.place,
        pods: observed.pods.map(podName),
      };
    }),
    pods: observation.pods.filter((pod) => !pod.evicted && !isStaying(pod, node)).map(podName),
    findings,
    next:
      step.do === "wait"
        ? { step: "wait", stance: step.outcome, recheckInSeconds, ...step.cause }
        : { step: step.do, description: describeAction(step) },
    safeToDelete: safeToDelete(observation),
    request: observation.request,
    lastRequest: status.lastRequest,
    recoveries: status.recoveries ?? [],
  };
}

function phaseOf({ exclusion, kubelet, node }: Observation, step: Conclusion["step"]): Phase {
  // Its next step may still be to lift a taint, but no provider was asked about it.
  if (exclusion) return "Excluded";
  if (step.do === "wait") return step.phase;
  return kubelet.state === "silent" || ownTaint(node) ? "Recovering" : "Healthy";
}

/** Deleting a VM can destroy the disks that it still holds. */
function safeToDelete({ vm, volumes, kubelet }: Observation): NodeReport["safeToDelete"] {
  const { state, disks } = vm.inspection;
  const no = (message: string): NodeReport["safeToDelete"] => ({ safe: false, message });
  if (!isDown(vm) || vm.proof) return no(state === "running" ? "The VM is running." : "The VM's state is not proven.");
  if (kubelet.state === "beating") return no("The kubelet has not yet missed a heartbeat.");
  if (!disks) return no("The VM's disks can't be read.");
  const held = volumes.filter(
    (observed) => observed.holder?.vm === vm || (!observed.holder && observed.place !== "free"),
  );
  if (held.length > 0) return no(`The VM holds, or may hold, ${plural(held.length, "volume")} of this cluster.`);
  const others = disks.filter((disk) => disk.removable).length;
  if (others > 0) return no(`The VM holds ${plural(others, "data disk")} that no volume of this cluster names.`);
  return {
    safe: true,
    message: state === "gone" ? "The VM is gone already." : "The VM is stopped and holds no data disk.",
  };
}
