/** Files a request and waits for its outcome: the leader serves it if there is one, and otherwise this process leads for the one node. */
import type { Bridge } from "../bridge.ts";
import type { NodeRecord, Request } from "../cluster/nodevm.ts";
import { missingAccess, rulesFor } from "../kube/access.ts";
import type { KubeClient } from "../kube/client.ts";
import { isHeldByCommand, LEASE_DURATION_MS } from "../kube/leader.ts";
import type { Cause } from "../provider/interface.ts";
import { because } from "../policy/reasons.ts";
import { sleep } from "../support/clock.ts";
import { formatDuration } from "../support/duration.ts";
import { messageOf } from "../support/errors.ts";
import { retryOnConflict } from "../support/retry.ts";
import type { Invocation } from "./flags.ts";
import type { StepPrinter } from "./progress.ts";
import { leaseAccess } from "./permissions.ts";

/** A standby gets the first chance at the Lease, since it looks after every node. */
const STANDBY_FIRST_MS = 3000;

export interface RequestResult extends Cause {
  outcome: "Done" | "Refused" | "Expired" | "Stopped";
  request: Request;
  ledBy: "controller" | "command";
}

type Outcome = Omit<RequestResult, "request" | "ledBy">;
type Call = Invocation<{ timeout: number }>;

const stopped = ({ reason, message, remedy }: Cause): Outcome => ({ outcome: "Stopped", reason, message, remedy });

export class Follower {
  readonly #bridge: Bridge;
  readonly #node: string;
  readonly #printer: StepPrinter;
  readonly #client: KubeClient;
  readonly #call: Call;
  #leads = false;
  #firstRenewal: string | undefined;
  #lease = { state: "", since: 0 };

  constructor(bridge: Bridge, client: KubeClient, node: string, printer: StepPrinter, call: Call) {
    this.#bridge = bridge;
    this.#client = client;
    this.#node = node;
    this.#printer = printer;
    this.#call = call;
  }

  async follow(wanted: Request): Promise<RequestResult> {
    const { flags, terminal, stop } = this.#call;
    const { reporter, context, election } = this.#bridge;
    const { cluster, clock, owner } = context;
    const outcomes = new Map<string, Outcome>();
    cluster.cache.records.onChange((record) => {
      if (record?.name !== this.#node || !record.status.lastRequest) return;
      const { id, outcome, reason, message, remedy } = record.status.lastRequest;
      outcomes.set(id, { outcome, reason, message, remedy });
    });
    this.#printer.skip(this.#record?.status);
    const holder = election.lease?.spec?.holderIdentity;
    if (!holder) await this.#assertMayLead();
    // Filed first, or the loop could begin the recovery in nobody's name.
    const request = await reporter.file(this.#node, wanted);
    if (request !== wanted) terminal.note(`${request.caller} has asked for the same. Following that request.`);
    if (!holder) this.#lead(`No controller holds Lease ${owner}, so this command does the work.`);
    else if (cluster.storesRecords) terminal.note(`Filed with the holder of Lease ${owner}, ${holder}.`);

    const deadline = clock.now() + flags.timeout;
    for (;;) {
      if (!this.#leads) this.#printer.read(this.#record?.status);
      const ended =
        outcomes.get(request.id) ??
        this.#unreachable() ??
        this.#replaced(request) ??
        (stop.aborted || clock.now() > deadline ? await this.#giveUp(request, request === wanted) : undefined);
      if (ended) return { ...withRemedy(ended), request, ledBy: this.#leads ? "command" : "controller" };
      if (!this.#leads && this.#isAbandoned()) {
        await this.#assertMayLead();
        this.#lead(`Nobody renews Lease ${owner}, so this command takes over.`);
      }
      const { phase, wait } = this.#record?.status ?? {};
      if (phase === "Recovering" && wait) this.#printer.advise(this.#node, wait);
      terminal.progress(this.#waitingFor());
      await sleep(clock, 100, stop);
    }
  }

  get #record(): NodeRecord | undefined {
    return this.#bridge.context.cluster.cache.records.get(this.#node);
  }

  async #assertMayLead(): Promise<void> {
    const { context, election } = this.#bridge;
    const [namespace = "", name = ""] = context.owner.split("/");
    const needed = leaseAccess({ namespace, name }).filter(({ verb }) => verb !== "create" || !election.lease);
    // Without this check the election would retry for ever, and print nothing.
    const missing = await missingAccess(this.#client, needed);
    if (missing.length > 0) {
      const problem = `No controller is running, and this account may not take its Lease. Add to a Role in ${namespace}:`;
      throw new Error([problem, ...rulesFor(missing)].join("\n"));
    }
  }

  #lead(why: string): void {
    this.#call.terminal.note(why);
    this.#leads = true;
    this.#bridge.lead(this.#node);
  }

  /** By our own clock, as in the election. */
  #isAbandoned(): boolean {
    const { election, context } = this.#bridge;
    const { holderIdentity, renewTime, leaseDurationSeconds } = election.lease?.spec ?? {};
    const state = `${holderIdentity}/${renewTime}`;
    if (state !== this.#lease.state) this.#lease = { state, since: context.clock.now() };
    const heldForMs = holderIdentity ? (leaseDurationSeconds ?? LEASE_DURATION_MS / 1000) * 1000 : 0;
    return context.clock.now() - this.#lease.since > heldForMs + STANDBY_FIRST_MS;
  }

  #waitingFor(): string {
    const { election, context } = this.#bridge;
    // Without the CRD no request can reach the holder, who must be another `recover`.
    if (this.#leads ? !election.leading : !context.cluster.storesRecords)
      return `Waiting for Lease ${context.owner}...`;
    const { wait, phase } = this.#record?.status ?? {};
    if (wait && phase !== "Recovered") return `Waiting (${wait.reason}): ${wait.message}`;
    return this.#leads ? "Working..." : "Waiting for the controller...";
  }

  /** Without the CRD, a request reaches only the process that it was filed in. */
  #unreachable(): Outcome | undefined {
    const { election, context } = this.#bridge;
    const { holderIdentity, renewTime } = election.lease?.spec ?? {};
    this.#firstRenewal ??= renewTime;
    const live = holderIdentity && renewTime !== this.#firstRenewal && !isHeldByCommand(election.lease);
    return context.cluster.storesRecords || this.#leads || !live ? undefined : stopped(because.noCrd);
  }

  #replaced({ id }: Request): Outcome | undefined {
    const pending = this.#record?.request;
    if (pending?.id === id) return undefined;
    const how = pending ? `replaced by one from ${pending.caller}` : "removed from the NodeVM";
    const remedy = "Run `nodebridge explain NODE`, and ask again if need be.";
    return stopped({ reason: "RequestReplaced", message: `The request was ${how}.`, remedy });
  }

  /** Ctrl-C takes the request back, and so does leaving when nobody else is there to serve it soon. */
  async #giveUp(request: Request, ours: boolean): Promise<Outcome> {
    const { flags, stop } = this.#call;
    const { wait } = this.#record?.status ?? {};
    const state = wait ? `${wait.message} ${wait.remedy}` : this.#waitingFor();
    const cause = stop.aborted
      ? { reason: "Interrupted", message: "Interrupted." }
      : { reason: "TimedOut", message: `Not finished after ${formatDuration(flags.timeout)}. ${state}` };
    const unserved = this.#leads || !this.#bridge.context.cluster.storesRecords;
    if (!ours || !(unserved || stop.reason === "SIGINT")) {
      const remedy = "The request stands for 15 minutes. `nodebridge explain NODE` shows how it goes.";
      return stopped({ ...cause, remedy });
    }
    // Our own loop must not be in the middle of a step when its request goes.
    if (this.#leads) await this.#bridge.controller?.stop();
    const remedy = await retryOnConflict(() => this.#withdraw(request)).then(
      () => "The request is withdrawn, and the steps already taken stay. Run the command again to carry on.",
      (error: unknown) => `The request stands for 15 minutes, as it could not be withdrawn: ${messageOf(error)}`,
    );
    return stopped({ ...cause, remedy });
  }

  async #withdraw({ id }: Request): Promise<void> {
    const record = this.#record;
    if (record?.request?.id !== id) return;
    const content = { request: undefined, status: record.status };
    await this.#bridge.context.cluster.writeRecord(this.#node, record, content, () => {});
  }
}

function withRemedy(ended: Outcome): Outcome {
  if (ended.reason !== "ObserveOnly") return ended;
  const remedy =
    "The controller is in observe mode and holds the Lease. Set `mode: recover` and restart it; " +
    "or scale it to 0 and run this again, with provider credentials that may detach.";
  return { ...ended, remedy };
}
