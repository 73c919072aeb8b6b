/** One node's reconcile: observe, decide and act, until there is a reason to wait. */
import type { Guard } from "../cluster/cluster.ts";
import { openRecovery, type Request, sameValue } from "../cluster/nodevm.ts";
import { hasDetachTaint, ownTaint, returningTaint } from "../cluster/taints.ts";
import { decide } from "../policy/decide.ts";
import { isDown, soonest } from "../policy/predicates.ts";
import { because } from "../policy/reasons.ts";
import { resultOf } from "../policy/request.ts";
import type { Action, Finding, Observation, ReadLevel, Wait } from "../policy/types.ts";
import { kubeTime, sleep } from "../support/clock.ts";
import { messageOf } from "../support/errors.ts";
import { Actor, storeRecord } from "./act.ts";
import { type Context, isOurs } from "./context.ts";
import { confirmEffects } from "./expectations.ts";
import { followLateWrites } from "./late-writes.ts";
import { actionRecord, type Listener } from "./listener.ts";
import { INITIAL_STATE, type NodeState, withStoredStatus } from "./node-state.ts";
import { type Answer, mayRestOn, outlasts } from "./observe/last-answer.ts";
import { observe, type ObserveOptions } from "./observe/observe.ts";
import { ASK_AGAIN_MS, askVolumeHealth, backendFindings } from "./observe/volume-health.ts";
import { followCall, reviewCall, withCallResult } from "./provider-call.ts";
import { iso } from "./recoveries.ts";
import { summarise } from "./status.ts";
import { afterStep } from "./step-result.ts";

/** A quick provider's call ends within this, and then costs no extra observation. */
const QUICK_CALL_MS = 1000;

/** What the controller lends one reconcile. */
export interface Run {
  listener: Listener;
  assertLeading: Guard;
  /** Whether it may store a status that nothing rests on. Those writes queue behind the urgent ones. */
  storeRoutine: boolean;
  enqueue(this: void): void;
  /** Resolves when it may read live. `down`: the VM was last seen stopped or gone. */
  admit(down: boolean): Promise<void>;
  /** Aborts when the kubelet is heard under our taint, whose lifting must not wait for a slow provider. */
  interrupt: AbortSignal;
}

export interface Result {
  requeueAfterMs?: number;
  /** A routine change of status has yet to be stored. */
  unstored?: boolean;
  /** Heartbeats tell us nothing new. */
  steady?: boolean;
  /** The node is not ours, or its provider has yet to list its VMs. */
  skipped?: boolean;
}

export interface Evaluation {
  observation: Observation;
  step: Action | Wait;
  findings: readonly Finding[];
}

/** The only writer of a node's state. */
export class Reconciler {
  readonly #context: Context;
  readonly #name: string;
  #state: NodeState;

  constructor(context: Context, name: string, state = INITIAL_STATE) {
    this.#context = context;
    this.#name = name;
    this.#state = state;
  }

  get state(): NodeState {
    return this.#state;
  }

  reconcile(run: Run): Promise<Result> {
    return this.#untilWait(run).catch((error: unknown) => {
      // The metrics and the retry go by the status, of which a new leader has only the stored one.
      this.#state = withStoredStatus(this.#state, this.#context.cluster.cache, this.#name);
      throw error;
    });
  }

  async #untilWait(run: Run): Promise<Result> {
    for (let standing: Answer | undefined; ;) {
      run.assertLeading();
      if (!isOurs(this.#context, this.#name)) return { skipped: true };
      const options = { read: this.#firstRead(), interrupt: run.interrupt, answer: standing };
      const { observation, step, findings, answer } = await this.evaluate(options, run);
      const { vm, read } = observation;
      const unlisted = step.do === "wait" && read === "cached" && vm.inspection.state === "unknown";
      // Until the first sweep, every VM with no Node seems to have found one.
      if ((unlisted || vm.identity?.forgotten) && this.#context.providersStarting()) return { skipped: true };
      if (step.do === "wait") return this.#updateStatus(run, observation, step, findings);
      await this.#act(run, observation, step);
      standing = outlasts(step, observation) ? answer : undefined;
    }
  }

  /** Observes and decides, reading more for as long as `decide` asks for it. Without `run`, it writes nothing. */
  async evaluate(options: ObserveOptions, run?: Run): Promise<Evaluation & { answer: Answer }> {
    const context = this.#context;
    for (let { read, answer } = options, down = this.#wasDown; ; answer = undefined) {
      if (read === "fresh") await run?.admit(down);
      // Only an observation that begins after a call has ended can show what came of it.
      this.#state = withCallResult(this.#state, context.policy);
      const seen = await observe(context, this.#name, this.#state, { ...options, read, answer });
      if (run) reviewCall(seen.state, seen.observation);
      const { outstanding, state: followed } = followCall(context, seen.state, seen.observation);
      const { late, state: timed } = followLateWrites(followed, seen.observation, context.policy);
      const { records, state } = confirmEffects(timed, seen.observation);
      this.#state = state;
      for (const record of records) run?.listener.acted?.(record);

      const unconfirmed = state.expected.map(({ record }) => record.action);
      const observation = { ...seen.observation, status: state.status, outstanding, late, unconfirmed };
      const { step, findings } = decide(observation, context.policy);
      if (seen.answer === answer && !mayRestOn(answer, step, context.clock)) continue;
      if (step.do !== "read") return { observation, step, findings, answer: seen.answer };
      read = step.read;
      down = isDown(observation.vm);
    }
  }

  /** R11: a node whose reconciles keep failing gets a finding, which the next whole one removes. Never rejects. */
  async reportStall(run: Run, error: unknown): Promise<void> {
    const { cluster, clock } = this.#context;
    const before = this.#state.status;
    if (before.findings?.some(({ kind, subject }) => kind === "step" && subject === "observe")) return;
    const cause = because.stepNotStarting("observe", messageOf(error));
    const finding = { kind: "step" as const, subject: "observe", ...cause, since: kubeTime(clock.wall()) };
    const status = { ...before, findings: [...(before.findings ?? []), finding] };
    this.#update({ status, announced: status });
    run.listener.changed?.({ name: this.#name, uid: cluster.cache.nodes.get(this.#name)?.uid }, status, before);
    await this.#store(run).catch(() => {});
  }

  /** A cache that lags behind a live proof would make the verdict flicker, so such a node is always read live. */
  #firstRead(): ReadLevel {
    const { cache } = this.#context.cluster;
    const [node, { state }] = [cache.nodes.get(this.#name), cache.heartbeats.of(this.#name)];
    if (state === "beating" && (ownTaint(node) ?? returningTaint(node))) return "cluster";
    const unsettled = this.#state.expected.length > 0 || (hasDetachTaint(node) && this.#state.status.findings);
    return state === "silent" || this.#wasDown || unsettled ? "fresh" : "cached";
  }

  get #wasDown(): boolean {
    const { verdict } = this.#state.status;
    return verdict?.state === "stopped" || verdict?.state === "gone";
  }

  async #act(run: Run, observation: Observation, action: Action): Promise<void> {
    const result = await new Actor(this.#context, this.#state.base, observation, run.assertLeading).perform(action);
    const { state, record } = afterStep(this.#context, this.#state, observation, action, result);
    this.#state = state;
    if (record) run.listener.acted?.(record);
    if (!result.call?.running) return;
    const ended = new AbortController();
    let waited = false;
    void result.call.running.done.then(() => (waited ? run.enqueue() : ended.abort()));
    await sleep(this.#context.clock, QUICK_CALL_MS, ended.signal);
    waited = true;
  }

  async #updateStatus(run: Run, observation: Observation, wait: Wait, findings: readonly Finding[]): Promise<Result> {
    const { request, kubelet, node, wallMs } = observation;
    const { status: last, base, written, announced = base ?? {}, actedFor } = this.#state;
    if (wait.skipped && !sameValue(last.wait, wait.cause)) {
      run.listener.acted?.(actionRecord(observation, wait.skipped, wallMs));
    }
    const volumeHealth = askVolumeHealth(this.#context, this.#state.volumeHealth, observation, findings);
    if (volumeHealth !== this.#state.volumeHealth) void volumeHealth.answered?.then(run.enqueue);
    const found = [...findings, ...backendFindings(volumeHealth, observation)];
    const status = summarise(observation, wait, found, this.#state.announced === undefined);
    status.owner = this.#context.owner;
    const result = request && resultOf(request, wait, status, actedFor === request.id, observation);
    // As precise as the recovery's steps, with which it is compared.
    if (result) status.lastRequest = { id: request.id, caller: request.caller, at: iso(wallMs), ...result };

    const settled = wait.phase === "Healthy" && wait.outcome === "settled" && !status.findings && !status.fence;
    const healthy = settled && kubelet.state === "beating";
    this.#update({ status, announced: status, volumeHealth, ...(healthy && { attempts: INITIAL_STATE.attempts }) });
    if (!sameValue(announced, status)) run.listener.changed?.({ name: this.#name, uid: node?.uid }, status, announced);

    const changed = !sameValue(status, written) || result !== undefined;
    const routine = observation.read === "cached" && !request && sameValue(status.recoveries, written?.recoveries);
    const unstored = changed && routine && !run.storeRoutine;
    if (changed && !unstored) await this.#store(run, result && request);
    // The decision rested on the request, so it is made again without it.
    if (result) run.enqueue();
    const steady = healthy && status.vm?.confirmed === true && !openRecovery(status);
    const requeueAfterMs = volumeHealth.findings?.length ? soonest(wait.recheckInMs, ASK_AGAIN_MS) : wait.recheckInMs;
    return { requeueAfterMs, unstored, steady };
  }

  async #store(run: Run, ended?: Request): Promise<void> {
    this.#update(await storeRecord(this.#context, this.#name, this.#state, ended, run.assertLeading));
  }

  #update(change: Partial<NodeState>): void {
    this.#state = { ...this.#state, ...change };
  }
}
