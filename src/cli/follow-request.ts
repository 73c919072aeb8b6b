/** Files requests and waits for their outcomes: a controller serves them if there is one, and otherwise this process does. */
import type { NodeRecord, NodeStatus, Request } from "../cluster/nodevm.ts";
import type { Assessment } from "../controller/node-report.ts";
import { isKubeError } from "../kube/errors.ts";
import { isHeldByCommand } from "../kube/leader.ts";
import { because } from "../policy/reasons.ts";
import { type Cause, causeOf } from "../provider/interface.ts";
import { kubeTime, sleep } from "../support/clock.ts";
import { formatDuration } from "../support/duration.ts";
import { messageOf, StaleError } from "../support/errors.ts";
import { retryOnConflict } from "../support/retry.ts";
import type { Invocation } from "./flags.ts";
import { LeaseTurn } from "./lease-turn.ts";
import type { StepPrinter } from "./progress.ts";
import type { Session } from "./session.ts";

export interface RequestResult extends Cause {
  node: string;
  outcome: "Done" | "Refused" | "Expired" | "Stopped";
  request: Request;
  ledBy: "controller" | "command";
}

export interface FollowOptions {
  printer: StepPrinter;
  /** Asked again and again of each node that waits. A cause stops the following of that node, and its request stands. */
  stopAt?: (node: string, wait: Cause, status: NodeStatus) => Cause | undefined;
}

type Outcome = Pick<RequestResult, "outcome"> & Cause;
type Call = Invocation<{ timeout: number }>;

interface Filed {
  node: string;
  request: Request;
  /** Otherwise someone had asked for the same already. */
  ours: boolean;
  /** The record's wait from before the request, for as long as it stands and says nothing of the request. */
  staleWait: string | undefined;
  result?: RequestResult;
}

const stopped = ({ reason, message, remedy }: Cause): Outcome => ({ outcome: "Stopped", reason, message, remedy });

/** One result for each assessment, in their order. */
export function followRequests(
  session: Session,
  assessments: readonly Pick<Assessment, "report" | "request">[],
  call: Call,
  options: FollowOptions,
): Promise<RequestResult[]> {
  const nodes = assessments.map(({ report }) => report.node);
  return new Follower(session, new LeaseTurn(session, nodes, call.terminal), call, options).follow(assessments);
}

class Follower {
  readonly #session: Session;
  readonly #turn: LeaseTurn;
  readonly #call: Call;
  readonly #options: FollowOptions;
  readonly #outcomes = new Map<string, Outcome>();
  #firstRenewal: string | undefined;

  constructor(session: Session, turn: LeaseTurn, call: Call, options: FollowOptions) {
    this.#session = session;
    this.#turn = turn;
    this.#call = call;
    this.#options = options;
  }

  async follow(assessments: readonly Pick<Assessment, "report" | "request">[]): Promise<RequestResult[]> {
    const { flags, terminal, stop } = this.#call;
    const { cluster, clock } = this.#session.bridge.context;
    cluster.cache.records.onChange((record) => {
      const last = record?.status.lastRequest;
      if (last) this.#outcomes.set(last.id, { outcome: last.outcome, ...causeOf(last) });
    });
    const ourJob = this.#turn.isOurJob;
    if (ourJob) await this.#turn.assertMayLead();
    // Filed first, or the loop could begin the recovery in nobody's name.
    const all = await Promise.all(assessments.map((each) => this.#file(each)));
    this.#begin(ourJob, all);

    const deadline = clock.now() + flags.timeout;
    for (;;) {
      const over = stop.aborted || clock.now() > deadline;
      for (const filed of all.filter(({ result }) => !result)) await this.#review(filed, over);
      const [first, ...others] = all.filter(({ result }) => !result);
      if (!first) break;
      await this.#turn.tick();
      const whose = all.length > 1 ? `${first.node}${others.length > 0 ? ` and ${others.length} more` : ""}: ` : "";
      terminal.progress(whose + this.#waitingFor(first));
      await sleep(clock, 100, stop);
    }
    terminal.progress(undefined);
    return all.flatMap(({ result }) => result ?? []);
  }

  async #file({ report: { node, next }, request: assessed }: Pick<Assessment, "report" | "request">): Promise<Filed> {
    const { reporter, context } = this.#session.bridge;
    const before = this.#record(node)?.status;
    this.#options.printer.skip(node, before);
    // A question may have waited a long time for its answer.
    const wanted = { ...assessed, at: kubeTime(context.clock.wall()) };
    const request = await reporter.file(node, wanted).catch((error: unknown) => {
      if (!isKubeError(error, "denied")) throw error;
      const remedy = "Whoever files a request needs ClusterRole nodebridge-operate, or create and patch on nodevms.";
      throw new Error(`${error.message}\n${remedy}`, { cause: error });
    });
    const stillApplies = next.step === "wait" && next.reason === before?.wait?.reason;
    return { node, request, ours: request === wanted, staleWait: stillApplies ? undefined : before?.wait?.message };
  }

  #begin(ourJob: boolean, all: readonly Filed[]): void {
    const { terminal } = this.#call;
    const { election, context } = this.#session.bridge;
    const holder = election.lease?.spec?.holderIdentity;
    for (const { node, request, ours } of all) {
      if (!ours) terminal.note(`${request.caller} has asked for the same for ${node}. Following that request.`);
    }
    if (!ourJob) {
      if (context.cluster.storesRecords) terminal.note(`Filed with the controller that holds Lease ${context.owner}.`);
    } else if (!holder || all.some(({ ours }) => ours)) {
      const turns = `Another command holds Lease ${context.owner}. This one does its own work in its turn.`;
      terminal.note(holder ? turns : `No controller holds Lease ${context.owner}, so this command does the work.`);
      this.#turn.campaign();
    }
  }

  async #review(filed: Filed, over: boolean): Promise<void> {
    const { node, request } = filed;
    const { printer, stopAt } = this.#options;
    const { election } = this.#session.bridge;
    const status = this.#record(node)?.status ?? {};
    // The loop tells the printer of its own steps.
    if (election.leading) printer.skip(node, status);
    else printer.read(node, status);
    if (status.wait?.message !== filed.staleWait) filed.staleWait = undefined;
    const wait = this.#waitOf(filed);
    const halt = wait && stopAt?.(node, wait, status);
    const ended =
      this.#outcomes.get(request.id) ??
      this.#unreachable() ??
      this.#replaced(filed) ??
      (halt ? stopped(halt) : over ? await this.#giveUp(filed) : undefined);
    if (ended)
      filed.result = { node, ...withRemedy(ended), request, ledBy: this.#turn.isOurJob ? "command" : "controller" };
    else if (wait && status.phase === "Recovering") printer.advise(node, wait);
  }

  #record(node: string): NodeRecord | undefined {
    return this.#session.bridge.context.cluster.cache.records.get(node);
  }

  #waitOf({ node, staleWait }: Filed): Cause | undefined {
    const { wait, phase } = this.#record(node)?.status ?? {};
    return staleWait === undefined && phase !== "Recovered" ? wait : undefined;
  }

  #waitingFor(filed: Filed): string {
    const { election, context } = this.#session.bridge;
    if (this.#turn.isOurJob && filed.ours && !election.leading) return `Waiting for Lease ${context.owner}...`;
    const wait = this.#waitOf(filed);
    if (wait) return `Waiting (${wait.reason}): ${wait.message}`;
    return election.leading ? "Working..." : "Waiting for the controller...";
  }

  /** Without the CRD, a request reaches only the process that it was filed in. */
  #unreachable(): Outcome | undefined {
    const { election, context } = this.#session.bridge;
    if (this.#session.source === "record" && this.#turn.isAbandoned) {
      const message = `The controller has stopped renewing Lease ${context.owner}. The request stands for 15 minutes.`;
      const remedy = "Start the controller, or run the command again with provider credentials.";
      return stopped({ reason: "ControllerGone", message, remedy });
    }
    const { holderIdentity, renewTime } = election.lease?.spec ?? {};
    this.#firstRenewal ??= renewTime;
    const live = holderIdentity && renewTime !== this.#firstRenewal && !isHeldByCommand(election.lease);
    return context.cluster.storesRecords || !live ? undefined : stopped(because.noCrd);
  }

  #replaced({ node, request }: Filed): Outcome | undefined {
    const pending = this.#record(node)?.request;
    if (pending?.id === request.id) return undefined;
    const how = pending ? `replaced by one from ${pending.caller}` : "removed from the NodeVM";
    const remedy = "Run `nodebridge explain NODE`, and ask again if need be.";
    return stopped({ reason: "RequestReplaced", message: `The request was ${how}.`, remedy });
  }

  /** Ctrl-C takes the request back. So does a lapse of its grounds, and leaving when nobody else is there to serve it soon. */
  async #giveUp(filed: Filed): Promise<Outcome> {
    const { flags, stop } = this.#call;
    const { bridge } = this.#session;
    const wait = this.#waitOf(filed);
    const state = wait ? wait.message : this.#waitingFor(filed);
    const cause = stop.aborted
      ? { reason: "Interrupted", message: "Interrupted." }
      : { reason: "TimedOut", message: `Not finished after ${formatDuration(flags.timeout)}. ${state}` };
    const advice = wait && !wait.benign && !stop.aborted ? `${wait.remedy} ` : "";
    const unserved = this.#turn.isOurJob || !bridge.context.cluster.storesRecords;
    const unmeant = stop.reason === "SIGINT" || stop.reason instanceof StaleError;
    if (!filed.ours || !(unserved || unmeant)) {
      const remedy = "The request stands for 15 minutes. To see how it goes, run `nodebridge explain NODE`.";
      return stopped({ ...cause, remedy: advice + remedy });
    }
    // Our own loop must not be in the middle of a step when its request goes.
    await bridge.controller?.stop();
    const remedy = await retryOnConflict(() => this.#withdraw(filed)).then(
      () => "The request is withdrawn, and the steps already taken stay. Run the command again to carry on.",
      (error: unknown) => `The request stands for 15 minutes, as it could not be withdrawn: ${messageOf(error)}`,
    );
    return stopped({ ...cause, remedy: advice + remedy });
  }

  async #withdraw({ node, request }: Filed): Promise<void> {
    const record = this.#record(node);
    if (record?.request?.id !== request.id) return;
    const content = { request: undefined, status: record.status };
    await this.#session.bridge.context.cluster.writeRecord(node, record, content, () => {});
  }
}

/** What someone at the command line can do about a controller that only observes. */
export function withRemedy<T extends Cause>(cause: T): T {
  if (cause.reason !== "ObserveOnly") return cause;
  const remedy =
    "The controller only observes. Set mode: recover in its config and restart it; " +
    "or scale it to 0 and run recover with provider credentials that may detach.";
  return { ...cause, remedy };
}
