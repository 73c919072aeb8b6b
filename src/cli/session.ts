/** A command's view of the cluster: through the providers, or through a live controller's records. */
import type { Bridge } from "../bridge.ts";
import { settingsOf } from "../cluster/leader-settings.ts";
import { modeOf } from "../cluster/mode.ts";
import type { NodeStatus } from "../cluster/nodevm.ts";
import type { Setup } from "../config/load.ts";
import { providersOfFlags } from "../config/provider-flags.ts";
import type { Listener } from "../controller/listener.ts";
import type { Assessment, NodeReport } from "../controller/node-report.ts";
import type { LeaderLease } from "../kube/leader.ts";
import type { RequestOptions } from "../policy/request.ts";
import type { Policy } from "../policy/settings.ts";
import { reportsOf } from "../report/reports.ts";
import { systemClock } from "../support/clock.ts";
import { ConfigError } from "../support/errors.ts";
import { connect, openBridge } from "./connect.ts";
import type { Invocation } from "./flags.ts";
import { renewedLease, seemsLed } from "./live-controller.ts";
import { adoptSilences, recordedProvider } from "./recorded-provider.ts";
import { styled } from "./terminal.ts";
import { isSettling, settledReports } from "./wait.ts";

export interface SessionOptions {
  /** Hears the steps that this command takes itself. */
  listener?: Listener;
  /** Uses whatever provider credentials can be found, though the operator has named none and a controller is live. */
  wantsProviders?: boolean;
}

export class Session {
  readonly setup: Setup;
  readonly bridge: Bridge;
  /** With `record`, the bridge's providers can't write, and it must not lead. */
  readonly source: "provider" | "record";
  readonly #seenRenewing: string | undefined;

  /** `seenRenewing` is a holder of the Lease that was seen to be alive. */
  constructor(setup: Setup, bridge: Bridge, source: Session["source"], seenRenewing?: string) {
    this.#seenRenewing = seenRenewing;
    this.setup = setup;
    this.bridge = bridge;
    this.source = source;
  }

  /** The controller that leads, if one does. One of an older release states no mode. */
  get controller(): { mode: Policy["mode"] | undefined } | undefined {
    const { election, context } = this.bridge;
    const seen = this.#seenRenewing !== undefined && this.#seenRenewing === election.lease?.spec?.holderIdentity;
    const live = this.source === "record" || seen || seemsLed(election.lease, context.clock.wall());
    return live ? { mode: modeOf(election.lease) } : undefined;
  }

  /** That of whoever would serve a request. */
  get policy(): Policy {
    const { election, context } = this.bridge;
    return (this.controller && settingsOf(election.lease)?.policy) ?? context.policy;
  }

  async report(name: string, deep: boolean): Promise<NodeReport> {
    const report = await this.bridge.reporter.report(name, deep);
    const status = this.#recordOf(report);
    if (!status) return report;
    if (this.source === "record") return withDecision({ ...report, findings: findingsIn(status) }, status);
    // Only the controller knows which of its writes were refused, and what has waited for long.
    const more = findingsIn(status).filter(({ subject }) => !report.findings.some((each) => each.subject === subject));
    return { ...report, findings: [...report.findings, ...more] };
  }

  /** Every node's report. With `wait`, a node in doubt is listened to first. */
  async reports(call: Invocation, wait = true): Promise<NodeReport[]> {
    const reports = await reportsOf(this, this.bridge.reporter.names());
    const doubtful = reports.filter((each) => wait && (dependsOnKubelet(each) || isSettling(each)));
    const names = doubtful.map(({ node }) => node);
    const again = new Map((await settledReports(this, names, call)).map((report) => [report.node, report]));
    return reports.map((report) => again.get(report.node) ?? report);
  }

  /** What a request would lead to. Whoever serves it decides again, on reads of its own. */
  async assess(name: string, options: RequestOptions, dryRun?: boolean): Promise<Assessment> {
    const assessment = await this.bridge.reporter.assess(name, options, dryRun);
    const status = this.#recordOf(assessment.report);
    if (!status || this.source !== "record") return assessment;
    // Only the controller can tell whether that VM may be named.
    const unjudged = options.vm !== undefined && assessment.unsafe && { refusal: undefined, unsafe: false };
    return { ...assessment, ...unjudged, report: { ...assessment.report, findings: findingsIn(status) } };
  }

  /** Closing logs out, which matters to a vCenter that limits its sessions. */
  close(): Promise<void> {
    return this.bridge.close();
  }

  #recordOf({ node, phase }: NodeReport): NodeStatus | undefined {
    if (!this.controller || phase === "Excluded") return undefined;
    return this.bridge.context.cluster.cache.records.get(node)?.status;
  }
}

/** A provider that the operator names is asked. Otherwise a live controller's records answer, and no login is needed. */
export async function openSession(call: Invocation, setup: Setup, options: SessionOptions = {}): Promise<Session> {
  const { flags, terminal } = call;
  const flagged = providersOfFlags(flags).length > 0;
  const named = flagged || (flags.config !== undefined && setup.config.providers.length > 0);
  const providersFirst = named || options.wantsProviders === true;
  let lease = providersFirst ? undefined : await liveLease(call, setup);
  const records = await openRecords(setup, lease);
  if (records && isInformed(records)) return records;
  await records?.close();

  let bridge: Bridge;
  try {
    bridge = await connect(call, setup, options.listener);
  } catch (error) {
    if (!(error instanceof ConfigError) || flagged) throw error;
    const instead = await openRecords(setup, providersFirst ? await liveLease(call, setup) : lease);
    if (!instead) {
      const { namespace, name } = setup.config.lease;
      const why = `Credentials are needed because no controller of this release renews Lease ${namespace}/${name}.`;
      throw new ConfigError(`${error.message}\n${why}`);
    }
    terminal.note(styled("dim", `No provider is asked: ${error.message.split("\n")[0]}`));
    return instead;
  }
  // An old timestamp may only mean that our clocks differ.
  if (providersFirst && !seemsLed(bridge.election.lease, systemClock.wall())) {
    lease = await liveLease(call, setup).catch(() => undefined);
  }
  return new Session(setup, bridge, "provider", lease?.spec?.holderIdentity);
}

export async function withSession<T>(
  call: Invocation,
  setup: Setup,
  work: (session: Session) => Promise<T>,
  options?: SessionOptions,
): Promise<T> {
  const session = await openSession(call, setup, options);
  try {
    return await work(session);
  } finally {
    await session.close();
  }
}

async function liveLease({ terminal }: Invocation, { client, config }: Setup): Promise<LeaderLease | undefined> {
  const cancel = systemClock.after(3000, () => terminal.progress("Waiting for the controller to renew its Lease..."));
  try {
    return await renewedLease(client, config.lease, systemClock);
  } finally {
    cancel();
    terminal.progress(undefined);
  }
}

async function openRecords(given: Setup, lease: LeaderLease | undefined): Promise<Session | undefined> {
  const settings = settingsOf(lease);
  if (!settings) return undefined;
  const { policy, providers } = settings;
  const setup = { ...given, config: { ...given.config, policy } };
  const recorded = providers.map((each) => recordedProvider(each, () => bridge.context.cluster.cache));
  // These providers list no VM, so nothing asks them about one while the bridge opens.
  const bridge: Bridge = await openBridge(setup, recorded);
  adoptSilences(bridge.context.cluster.cache);
  return new Session(setup, bridge, "record");
}

/** Not if the CRD is missing, or so old that it prunes what a command needs. */
function isInformed({ bridge }: Session): boolean {
  return [...bridge.context.cluster.cache.records.values()].some(({ status }) => status.inspection);
}

/** A Ready node whose VM is not known to be down costs no wait. */
function dependsOnKubelet({ kubelet, phase, ready, taint, vm }: NodeReport): boolean {
  const suspect = !ready || taint === "ours" || vm.state === "stopped" || vm.state === "gone";
  return kubelet === "undecided" && phase !== "Excluded" && suspect;
}

function findingsIn({ findings = [] }: NodeStatus): NodeReport["findings"] {
  return findings.map(({ since: _since, benign: _benign, ...finding }) => finding);
}

/** The controller knows of failed tries and of timers, so its own account of a wait stands. */
function withDecision(report: NodeReport, { phase, wait, inspection }: NodeStatus): NodeReport {
  const { next, kubelet, ready, vm } = report;
  if (phase === "Healthy") {
    const heard = kubelet === "undecided" && ready && vm.confirmed && inspection?.silentAfter === undefined;
    return heard ? { ...report, kubelet: "beating" } : report;
  }
  if (!phase || !wait) return report;
  const { benign, ...cause } = wait;
  const same = next.step === "wait" && next.reason === wait.reason;
  const pending = benign === true || phase === "Recovering";
  const stance = same ? next.stance : phase === "Recovered" ? "settled" : pending ? "pending" : "refused";
  return { ...report, phase, next: { step: "wait", stance, ...cause } };
}
