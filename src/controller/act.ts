/** Performs one step. Every write is guarded, and none is repeated here: the loop observes again. */
import type { Guard } from "../cluster/cluster.ts";
import { type NodeInfo, type PodInfo, podName } from "../cluster/objects.ts";
import { type NodeStatus, openRecovery, type Request, sameValue } from "../cluster/nodevm.ts";
import { ownedBy, RETURNING, DETACHING, type Tainted, withKey, withOwnTaint } from "../cluster/taints.ts";
import { isKubeError, mayHaveLanded } from "../kube/errors.ts";
import type { Cause } from "../provider/interface.ts";
import { kubeTime } from "../support/clock.ts";
import { messageOf, StaleError } from "../support/errors.ts";
import { lastPluginStart } from "../policy/returning-node.ts";
import { type Effect, effectsOf, expect, SHOWN, stamp } from "./expectations.ts";
import { Preconditions } from "./preconditions.ts";
import { type ActionRecord, actionRecord, narrowed } from "./listener.ts";
import { hasAttacherFinalizer } from "../policy/predicates.ts";
import { type Action, type Observation, type ProviderAction, type Release, subject } from "../policy/types.ts";
import type { Context } from "./observe/observe.ts";
import { send, writeOf } from "./provider-call.ts";
import { because } from "../policy/reasons.ts";
import type { NodeState } from "./node-state.ts";
import { sharersWrite } from "./observe/shared-vm.ts";
import { recordedVolume, withRecovery, withStep } from "./status.ts";

export interface Performance {
  /** For the audit log. Undefined if nothing was written, or if a read has yet to show what was. */
  record?: ActionRecord;
  /** Resolves when the provider's call, which goes on beside the loop, has ended. */
  call?: Promise<void>;
}

type ClusterAction = Exclude<Action, ProviderAction>;

/** Stores the session's status, and removes the request `ended`. Any other stays as it now is: it is its caller's. */
export async function storeRecord(
  context: Context,
  name: string,
  session: NodeState,
  ended: Request | undefined,
  guard: Guard,
): Promise<void> {
  const { cluster } = context;
  const status = { ...session.status, owner: context.owner };
  const stored = cluster.cache.records.get(name);
  if (!sameValue(stored?.status, session.base)) throw new StaleError(`The record of ${name} has changed`);
  const request = stored?.request?.id === ended?.id ? undefined : stored?.request;
  await cluster.writeRecord(name, stored, { request, status }, guard);
  session.status = status;
  session.base = status;
}

/** Carries out one step of one observation. */
export class Actor {
  readonly #context: Context;
  readonly #session: NodeState;
  readonly #observation: Observation;
  readonly #preconditions: Preconditions;
  readonly #guard: Guard;
  readonly #done: Effect[] = [];
  readonly #unanswered: Effect[] = [];
  /** A write that was merely outrun is no failure. */
  readonly #failures: Cause[] = [];
  /** Some write got no reply at all, not even a 5xx. */
  #silence = false;

  constructor(context: Context, session: NodeState, observation: Observation, assertLeading: Guard) {
    this.#context = context;
    this.#session = session;
    this.#observation = observation;
    this.#preconditions = new Preconditions(context, observation, assertLeading);
    this.#guard = this.#preconditions.guard;
  }

  async perform(action: Action): Promise<Performance> {
    const { clock } = this.#context;
    const [startedAt, wallMs] = [clock.now(), clock.wall()];
    if (action.do === "detach" || action.do === "powerOff" || action.do === "powerOn") {
      const { call } = await this.#begin(action);
      if (call) return { call };
    } else await this.#write(action);

    const session = this.#session;
    const [done, failures] = [this.#done, this.#failures];
    const record = actionRecord(this.#observation, action, session.status, wallMs);
    if (done.length > 0) session.actedFor = this.#observation.request?.id;
    if (this.#unanswered.length > 0) {
      const effects = [...done.map((effect) => ({ ...effect, shows: () => true })), ...this.#unanswered];
      const incomplete = failures.length > this.#unanswered.length;
      expect(session, { record, startedAt, effects, failures, refused: !this.#silence, incomplete });
      return {};
    }
    if (done.length === 0 && failures.length === 0) return {};
    const result = failures.length === 0 ? "done" : done.length > 0 ? "partial" : "failed";
    const seconds = (clock.now() - startedAt) / 1000;
    return { record: { ...narrowed(record, done), result, failures, seconds, recovery: openRecovery(session.status) } };
  }

  /** The write is stored before it is sent, so that the next leader knows of it. */
  async #begin(action: ProviderAction): Promise<Pick<Performance, "call">> {
    const [context, session, observation] = [this.#context, this.#session, this.#observation];
    const write = writeOf(observation, action, context.clock.wall());
    session.lastWriteAt = write.at;
    try {
      await this.#store({ ...observation.status, outstanding: write });
      // Of two nodes on one VM, the second to have stored its write sees the first's.
      if (sharersWrite(context.cluster.cache, observation.name, observation.vm.identity))
        throw new StaleError("another node's write to the VM is outstanding");
    } catch (error) {
      for (const { key } of effectsOf(write)) this.#failed(action, key, error);
      return {};
    }
    return { call: send({ context, session, observation, preconditions: this.#preconditions }, action, write) };
  }

  async #write(action: ClusterAction): Promise<void> {
    if (action.do === "release") {
      const releases = action.releases.map((release) =>
        this.#attempt(action, this.#released(release), () => this.#release(release)),
      );
      await Promise.all(releases);
    } else if (action.do === "evict") {
      const evictions = action.pods.map((pod) =>
        this.#attempt(action, evicted(pod), () => this.#context.cluster.forceDeletePod(pod, this.#guard)),
      );
      await Promise.all(evictions);
    } else {
      const effect = { key: action.do, shows: SHOWN[action.do] ?? (() => false) };
      await this.#attempt(action, effect, () => this.#plain(action.do));
    }
  }

  async #plain(step: Exclude<ClusterAction["do"], "release" | "evict">): Promise<void> {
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
      case "finish":
        return this.#store(withStep(status, "finished", now, { outcome: "Recovered" }));
      case "shield":
      case "unshield":
        return this.#setTaints(withKey(this.#node, DETACHING, step === "shield"));
      case "recordFence": {
        if (!vm.identity) throw new StaleError("the VM is not known");
        const { incarnation } = vm.inspection;
        const caller = request?.caller ?? "controller";
        return this.#store({ ...status, fence: { vmId: vm.identity.id, incarnation, caller, at: kubeTime(now) } });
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
  async #release({ attachment, removeFinalizer }: Release): Promise<void> {
    const { cluster } = this.#context;
    const strip = removeFinalizer && hasAttacherFinalizer(attachment);
    // No attach follows a tried detach. Its retries change the version faster than a slow provider can be read.
    const latest = attachment.deleting && attachment.detachTried && cluster.cache.attachments.get(attachment.name);
    const current = latest && latest.uid === attachment.uid ? latest : attachment;
    const left = strip ? await cluster.removeAttacherFinalizer(current, this.#guard) : attachment;
    try {
      if (left && !left.deleting) await cluster.deleteAttachment(left, this.#guard);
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

  /** Runs one write, and notes how it went so that the next decision can pace or report it. */
  async #attempt(action: Action, effect: Effect, write: () => Promise<void>): Promise<void> {
    try {
      await write();
    } catch (error) {
      if (mayHaveLanded(error)) {
        this.#unanswered.push(effect);
        this.#silence ||= !isKubeError(error, "server");
      }
      return this.#failed(action, effect.key, error);
    }
    this.#done.push(effect);
    stamp(this.#session, action.do, [effect], this.#context.clock.wall());
    this.#session.attempted(effect.key, action.do, this.#context, {});
  }

  #failed(action: Action, key: string, error: unknown): void {
    const outcome =
      error instanceof StaleError
        ? { stale: error.message }
        : { failure: because.writeFailed(action.do, messageOf(error)) };
    const failure = this.#session.attempted(key, action.do, this.#context, outcome);
    if (failure) this.#failures.push(failure);
  }

  async #setTaints(tainted: Tainted): Promise<void> {
    const { cluster, owner } = this.#context;
    await cluster.setTaints(this.#node, ownedBy(tainted, owner), this.#guard);
  }

  /** The later steps rest on what is stored, so the session keeps the status only if the write went through. */
  async #store(status: NodeStatus): Promise<void> {
    const { name } = this.#observation;
    this.#session.status = status;
    try {
      await storeRecord(this.#context, name, this.#session, undefined, this.#guard);
    } catch (error) {
      this.#session.status = this.#observation.status;
      throw error;
    }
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
