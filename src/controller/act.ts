/** Performs one step. Every write is guarded, and none is repeated here: the loop observes again. */
import type { Guard } from "../cluster/cluster.ts";
import { leaseName } from "../cluster/election-leases.ts";
import { type NodeStatus, type Request, sameValue } from "../cluster/nodevm.ts";
import { type NodeInfo, type PodInfo, podName } from "../cluster/objects.ts";
import { DETACHING, ownedBy, RETURNING, type Tainted, withKey, withOwnTaint } from "../cluster/taints.ts";
import { KubeError } from "../kube/errors.ts";
import { hasAttacherFinalizer } from "../policy/predicates.ts";
import { lastPluginStart } from "../policy/returning-node.ts";
import {
  type Action,
  type HeldLease,
  type Observation,
  type ProviderAction,
  type Release,
  subject,
} from "../policy/types.ts";
import { instant, kubeTime } from "../support/clock.ts";
import { StaleError } from "../support/errors.ts";
import { within } from "../support/within.ts";
import type { Context } from "./context.ts";
import { effectsOf, SHOWN, targetOf } from "./expectations.ts";
import type { Effect, NodeState, Stored } from "./node-state.ts";
import { sharersWrite } from "./observe/shared-vm.ts";
import { Preconditions } from "./preconditions.ts";
import { send, writeOf } from "./provider-call.ts";
import { recordedVolume, withFinished } from "./recoveries.ts";
import { withRecovery } from "./status.ts";
import type { StepResult } from "./step-result.ts";

type PlainStep = Exclude<Action["do"], ProviderAction["do"] | "release" | "evict" | "releaseLeases">;

/** No step of the recovery needs a Lease's release, so the loop waits no longer for its answer. */
const LEASE_ANSWER_MS = 500;

/** Stores a status, and removes the request `ended`. Any other stays as it now is: it is its caller's. */
export async function storeRecord(
  { cluster, owner }: Context,
  name: string,
  state: Pick<NodeState, "status" | "base">,
  ended: Request | undefined,
  guard: Guard,
): Promise<Stored> {
  const status = { ...state.status, owner };
  const stored = cluster.cache.records.get(name);
  if (!sameValue(stored?.status, state.base)) throw new StaleError(`The record of ${name} has changed`);
  const request = stored?.request?.id === ended?.id ? undefined : stored?.request;
  return { status, written: status, base: await cluster.writeRecord(name, stored, { request, status }, guard) };
}

/** Carries out one step of one observation. */
export class Actor {
  readonly #context: Context;
  readonly #base: NodeStatus | undefined;
  readonly #observation: Observation;
  readonly #preconditions: Preconditions;
  readonly #guard: Guard;
  readonly #result: StepResult;

  /** `base` is the stored status that the observation's grew from. */
  constructor(context: Context, base: NodeStatus | undefined, observation: Observation, assertLeading: Guard) {
    this.#context = context;
    this.#base = base;
    this.#observation = observation;
    this.#preconditions = new Preconditions(context, observation, assertLeading);
    this.#guard = this.#preconditions.guard;
    this.#result = { began: instant(context.clock), writes: [] };
  }

  async perform(action: Action): Promise<StepResult> {
    const { cluster } = this.#context;
    if (action.do === "detach" || action.do === "powerOff" || action.do === "powerOn") {
      await this.#callProvider(action);
    } else if (action.do === "release") {
      await Promise.all(action.releases.map((each) => this.#attempt(this.#released(each), this.#release(each))));
    } else if (action.do === "evict") {
      await Promise.all(
        action.pods.map((pod) => this.#attempt(evicted(pod), cluster.forceDeletePod(pod, this.#guard))),
      );
    } else if (action.do === "releaseLeases") {
      await Promise.all(action.leases.map((lease) => this.#releaseLease(lease)));
    } else {
      await this.#attempt({ key: action.do, shows: SHOWN[action.do] ?? (() => false) }, this.#plain(action.do));
    }
    return this.#result;
  }

  /** The write is stored before it is sent, so that the next leader knows of it. */
  async #callProvider(action: ProviderAction): Promise<void> {
    const [context, observation, result] = [this.#context, this.#observation, this.#result];
    const write = writeOf(observation, action, context.clock.wall());
    result.lastWriteAt = write.at;
    try {
      await this.#store({ ...observation.status, outstanding: write });
      // Of two nodes on one VM, the second to have stored its write sees the first's.
      if (sharersWrite(context.cluster.cache, observation.name, targetOf(observation, write)?.identity))
        throw new StaleError("another node's write to the VM is outstanding");
      result.call = send(context, observation, this.#preconditions, action, write);
    } catch (error) {
      result.writes = effectsOf(write).map((effect) => ({ ...instant(context.clock), effect, error, unsent: true }));
    }
  }

  async #plain(step: PlainStep): Promise<void> {
    const { cluster, clock, policy } = this.#context;
    const { name, vm, request, status, pods } = this.#observation;
    const now = clock.wall();
    switch (step) {
      case "record":
        return this.#store(withRecovery(this.#observation, policy, now));
      case "taint": {
        const tainted = withOwnTaint(withKey(this.#node, RETURNING, false), "NoSchedule", kubeTime(now));
        return this.#setTaints({ ...tainted, pluginsMark: lastPluginStart(pods) });
      }
      case "noExecute":
        return this.#setTaints(withOwnTaint(this.#node, "NoExecute", kubeTime(now)));
      case "lift":
      case "keepPodsOff": {
        const lifted = withOwnTaint(this.#node, undefined, kubeTime(now));
        return this.#setTaints(withKey(lifted, RETURNING, true, kubeTime(now)));
      }
      case "admitPods":
        return this.#setTaints(withKey(this.#node, RETURNING, false));
      case "clearInUse":
        return cluster.clearVolumesInUse(this.#node, this.#guard);
      case "clearAttached": {
        const entries = this.#observation.staleEntries.map(({ entry }) => entry);
        return cluster.removeVolumesAttached(this.#node, entries, this.#guard);
      }
      case "finish":
        return this.#store(withFinished(this.#observation, now));
      case "shield":
      case "unshield":
        return this.#setTaints(withKey(this.#node, DETACHING, step === "shield"));
      case "recordFence": {
        if (!vm.identity) throw new StaleError("the VM is not known");
        const { incarnation } = vm.inspection;
        const caller = request?.caller ?? "controller";
        const fence = { vmId: vm.identity.id, incarnation, caller, reason: request?.reason, at: kubeTime(now) };
        return this.#store({ ...status, fence });
      }
      case "deleteNode":
        return cluster.deleteNode(this.#node, this.#guard);
      case "forget": {
        const record = cluster.cache.records.get(name);
        return record && cluster.deleteRecord(record, this.#guard);
      }
    }
  }

  /**
   * The finalizer goes first. Deleted with it, an attachment sets the attacher to detach a disk that is already free,
   * and the replacements' attaches queue behind that at five requests a second.
   */
  async #release({ attachment, removeFinalizer, unused }: Release): Promise<void> {
    const { cluster } = this.#context;
    if (unused) return cluster.deleteAttachment(attachment, this.#preconditions.guardUnused);
    const strip = removeFinalizer && hasAttacherFinalizer(attachment);
    // No attach follows a tried detach. Its retries change the version faster than a slow provider can be read.
    const latest = attachment.deleting && attachment.detachTried && cluster.cache.attachments.get(attachment.name);
    const current = latest && latest.uid === attachment.uid ? latest : attachment;
    const left = strip ? await cluster.removeAttacherFinalizer(current, this.#guard) : attachment;
    try {
      // Without `removeFinalizer` the driver detaches whatever the VM has by then.
      const guard = removeFinalizer ? this.#guard : this.#preconditions.guardUnused;
      if (left && !left.deleting) await cluster.deleteAttachment(left, guard);
    } catch (error) {
      // Kubernetes may delete it first. Our other write still landed, and belongs in the audit log.
      if (!strip || !(error instanceof StaleError)) throw error;
    }
  }

  #released({ attachment, removeFinalizer }: Release): Effect {
    const observed = this.#observation.volumes.find((each) => each.attachment === attachment);
    const shows = ({ volumes }: Observation): boolean => {
      const now = volumes.find((each) => each.attachment?.uid === attachment.uid)?.attachment;
      return !now || (now.deleting && !(removeFinalizer && hasAttacherFinalizer(now)));
    };
    return { key: subject.attachment(attachment), volume: observed && recordedVolume(observed), shows };
  }

  async #releaseLease(lease: HeldLease): Promise<void> {
    const { cluster, clock } = this.#context;
    let landed = false;
    const shows = ({ leases }: Observation): boolean => landed || leases?.vacant.includes(lease.uid) === true;
    const effect = { key: subject.lease(lease), lease: leaseName(lease), shows };
    const write = cluster.releaseLease(lease, this.#guard).then(
      () => ((landed = true), {}),
      (error: unknown) => ({ error }),
    );
    const silence = { error: new KubeError("timeout", `Lease ${effect.lease} has no answer yet`), running: true };
    const answer = (await within(clock, LEASE_ANSWER_MS, write)) ?? silence;
    this.#result.writes.push({ ...instant(clock), effect, ...answer });
  }

  async #attempt(effect: Effect, write: Promise<void>): Promise<void> {
    const error = await write.then(
      () => undefined,
      (failure: unknown) => failure,
    );
    this.#result.writes.push({ ...instant(this.#context.clock), effect, error });
  }

  async #setTaints(tainted: Tainted): Promise<void> {
    const { cluster, owner } = this.#context;
    await cluster.setTaints(this.#node, ownedBy(tainted, owner), this.#guard);
  }

  async #store(status: NodeStatus): Promise<void> {
    const state = { status, base: this.#base };
    this.#result.stored = await storeRecord(this.#context, this.#observation.name, state, undefined, this.#guard);
  }

  get #node(): NodeInfo {
    if (!this.#observation.node) throw new StaleError("the Node is gone");
    return this.#observation.node;
  }
}

function evicted(pod: PodInfo): Effect {
  const shows = ({ pods }: Observation): boolean => pods.every((each) => each.uid !== pod.uid || each.evicted);
  return { key: subject.pod(pod), pod: podName(pod), shows };
}
