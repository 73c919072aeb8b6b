/** Performs one step. Every write is guarded, and none is repeated here: the loop observes again. */
import type { Guard } from "../cluster/cluster.ts";
import type { NodeInfo } from "../cluster/objects.ts";
import { type NodeStatus, type Request, sameValue, type StepName } from "../cluster/record.ts";
import { ownedBy, RETURNING, SHIELD, type Tainted, withKey, withOwnTaint } from "../cluster/taints.ts";
import type { Cause, Provider, VmRef, WriteGrounds } from "../provider.ts";
import { kubeTime } from "../support/clock.ts";
import { messageOf, StaleError } from "../support/errors.ts";
import { lastPluginStart } from "./decide-return.ts";
import { hasAttacherFinalizer } from "./judgements.ts";
import { type Action, type Observation, type Release, subject, type VmSight } from "./observation.ts";
import { hasNewAttachment, type World } from "./observe.ts";
import { MAX_EVIDENCE_AGE_MS } from "./policy.ts";
import { because } from "./reasons.ts";
import type { Session } from "./session.ts";
import { withEvicted, withRecovery, withStep } from "./status.ts";

export interface Performance {
  /** How many of the step's writes went through. */
  done: number;
  /** Why others did not. A write that was merely outrun is no failure. */
  failures: Cause[];
  tasks: string[];
}

/** Stores the session's status, and removes the request `ended`. Any other stays as it now is: it is its caller's. */
export async function storeRecord(
  world: World,
  name: string,
  session: Session,
  ended: Request | undefined,
  guard: Guard,
): Promise<void> {
  const { cluster } = world;
  const status = { ...session.status, owner: world.owner };
  const stored = cluster.view.records.get(name);
  if (!sameValue(stored?.status, session.base)) throw new StaleError(`The record of ${name} has changed`);
  const request = stored?.request?.id === ended?.id ? undefined : stored?.request;
  await cluster.writeRecord(name, stored, { request, status }, guard);
  session.status = status;
  session.base = status;
}

/** Carries out the steps of one observation. */
export class Actor {
  readonly #world: World;
  readonly #session: Session;
  readonly #observation: Observation;
  readonly #assertLeading: Guard;
  readonly #performance: Performance = { done: 0, failures: [], tasks: [] };

  constructor(world: World, session: Session, observation: Observation, assertLeading: Guard) {
    this.#world = world;
    this.#session = session;
    this.#observation = observation;
    this.#assertLeading = assertLeading;
  }

  /** Never rejects. */
  async perform(action: Action): Promise<Performance> {
    const { cluster, clock } = this.#world;
    if (action.do === "detach") await this.#detach(action);
    else if (action.do === "release") {
      const releases = action.releases.map((release) =>
        this.#attempt(action, subject.attachment(release.attachment), () => this.#release(release)),
      );
      await Promise.all(releases);
    } else if (action.do === "evict") {
      const evictions = action.pods.map((pod) =>
        this.#attempt(action, subject.pod(pod), async () => {
          await cluster.forceDeletePod(pod, this.#guard);
          this.#session.status = withEvicted(this.#session.status, [pod], clock.wall());
        }),
      );
      await Promise.all(evictions);
    } else await this.#attempt(action, action.do, () => this.#plain(action.do));
    return this.#performance;
  }

  /** R1, R6 and R8, at the last moment before a write leaves. */
  readonly #guard: Guard = () => {
    const { name, at, wallMs, kubelet, request } = this.#observation;
    const { clock } = this.#world;
    this.#assertLeading();
    // The monotonic clock stands still while our machine is suspended.
    const ageMs = Math.max(clock.now() - at, clock.wall() - wallMs);
    if (ageMs > MAX_EVIDENCE_AGE_MS) throw new StaleError("the evidence is too old");
    const { state } = this.#world.cluster.view.heartbeats.of(name);
    if (state !== kubelet.state) throw new StaleError(`the kubelet is now ${state}`);
    if (!request && !this.#observation.pause && this.#world.pause()) throw new StaleError("a pause has begun");
  };

  async #plain(step: Exclude<Action["do"], "detach" | "release" | "evict">): Promise<void> {
    const { cluster, clock, policy } = this.#world;
    const { name, vm, request, status, pods } = this.#observation;
    const now = clock.wall();
    switch (step) {
      case "record":
        return this.#store(withRecovery(this.#observation, policy, now));
      case "taint": {
        const tainted = withOwnTaint(withKey(this.#node, RETURNING, false), "NoSchedule", kubeTime(now));
        return this.#setTaints({ ...tainted, pluginsMark: lastPluginStart(pods) }, "tainted");
      }
      case "noExecute":
        return this.#setTaints(withOwnTaint(this.#node, "NoExecute", kubeTime(now)), "noExecute");
      case "lift":
      case "keepPodsOff": {
        const lifted = withOwnTaint(this.#node, undefined, kubeTime(now));
        return this.#setTaints(withKey(lifted, RETURNING, true, kubeTime(now)), "lifted");
      }
      case "admitPods":
        return this.#setTaints(withKey(this.#node, RETURNING, false));
      case "clearInUse":
        return cluster.clearVolumesInUse(this.#node, this.#guard);
      case "finish":
        return this.#store(withStep(status, "finished", now, { outcome: "Recovered" }));
      case "shield":
      case "unshield":
        return this.#setTaints(withKey(this.#node, SHIELD, step === "shield"));
      case "recordFence": {
        const { incarnation } = vm.inspection;
        const caller = request?.caller ?? "controller";
        return this.#store({ ...status, fence: { vmId: this.#at(vm).ref.id, incarnation, caller, at: kubeTime(now) } });
      }
      case "powerOff":
      case "powerOn": {
        const { provider, ref, grounds } = this.#at(vm);
        this.#performance.tasks = (await provider[step](ref, grounds)).tasks;
        const fence =
          status.fence && step === "powerOn" ? { ...status.fence, restartedAt: kubeTime(now) } : status.fence;
        this.#session.status = { ...status, fence };
        return;
      }
      case "deleteNode":
        return cluster.deleteNode(this.#node, this.#guard);
      case "forget": {
        const record = cluster.view.records.get(name);
        return record && cluster.deleteRecord(record, this.#guard);
      }
    }
  }

  /**
   * The finalizer goes first. Deleted with it, an attachment sets the attacher to detach a disk that is already free,
   * and the replacements' attaches queue behind that at five requests a second.
   */
  async #release({ attachment, removeFinalizer }: Release): Promise<void> {
    const { cluster } = this.#world;
    const strip = removeFinalizer && hasAttacherFinalizer(attachment);
    const left = strip ? await cluster.removeAttacherFinalizer(attachment, this.#guard) : attachment;
    try {
      if (left && !left.deleting) await cluster.deleteAttachment(left, this.#guard);
    } catch (error) {
      // Kubernetes may delete it first. Our other write still landed, and belongs in the audit log.
      if (!strip || !(error instanceof StaleError)) throw error;
    }
    this.#stamp("released");
  }

  async #detach({ vm, volumes }: Extract<Action, { do: "detach" }>): Promise<void> {
    const { name, volumes: all, otherAttachments } = this.#observation;
    const disks = [...new Set(volumes.flatMap((sight) => sight.holder?.disk ?? []))];
    const known = [...all, ...otherAttachments].flatMap((each) => each.attachment ?? []);
    const guard: Guard = () => {
      this.#guard();
      // On a live node, a new attachment may be a new pod's claim on the very disk.
      if (vm.inspection.state === "running" && hasNewAttachment(this.#world.cluster.view, name, known)) {
        throw new StaleError("the node has a new attachment");
      }
    };
    const batch = Promise.resolve().then(() => {
      const { provider, ref, grounds } = this.#at(vm);
      return provider.detach(ref, disks, { ...grounds, guard });
    });
    const attempts = disks.map((disk) =>
      this.#attempt({ do: "detach", vm, volumes }, subject.disk(vm, disk), async () => {
        const { failed, tasks } = await batch;
        this.#performance.tasks = tasks;
        const failure = failed.find((each) => each.diskId === disk.id);
        if (failure) return { reason: failure.reason, message: failure.message, remedy: failure.remedy };
        return this.#stamp("detached");
      }),
    );
    await Promise.all(attempts);
  }

  /** Runs one write, and notes how it went so that the next decision can pace or report it. */
  async #attempt(action: Action, key: string, write: () => Promise<Cause | void>): Promise<void> {
    let outcome: { failure?: Cause; slow?: boolean };
    try {
      const failure = (await write()) ?? undefined;
      outcome = { failure, slow: action.do === "detach" || action.do === "powerOff" };
      if (!failure) this.#performance.done++;
    } catch (error) {
      outcome = error instanceof StaleError ? {} : { failure: because.writeFailed(action.do, messageOf(error)) };
    }
    if (outcome.failure) this.#performance.failures.push(outcome.failure);
    this.#session.attempted(key, this.#world.clock.now(), outcome);
  }

  async #setTaints(tainted: Tainted, step?: StepName): Promise<void> {
    const { cluster, owner } = this.#world;
    await cluster.setTaints(this.#node, ownedBy(tainted, owner), this.#guard);
    if (step) this.#stamp(step);
  }

  /** The later steps rest on what is stored, so the session keeps the status only if the write went through. */
  async #store(status: NodeStatus): Promise<void> {
    const { name } = this.#observation;
    this.#session.status = status;
    try {
      await storeRecord(this.#world, name, this.#session, undefined, this.#guard);
    } catch (error) {
      this.#session.status = this.#observation.status;
      throw error;
    }
  }

  #stamp(step: StepName): void {
    this.#session.status = withStep(this.#session.status, step, this.#world.clock.wall());
  }

  get #node(): NodeInfo {
    if (!this.#observation.node) throw new StaleError("the Node is gone");
    return this.#observation.node;
  }

  #at({ identity, inspection, proof = inspection }: VmSight): {
    provider: Provider;
    ref: VmRef;
    grounds: WriteGrounds;
  } {
    const provider = this.#world.providers.find((each) => each.name === identity?.provider);
    if (!provider || !identity) throw new StaleError("the VM is not known");
    return { provider, ref: identity, grounds: { proof, guard: this.#guard } };
  }
}
