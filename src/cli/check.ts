/** `nodebridge check`. It goes on after a failure, and what could not be checked counts as one. */
import type { Bridge } from "../bridge.ts";
import { loadSetup, planProviders, type Setup, withInstalled } from "../config/load.ts";
import { namesHostsConfig } from "../hosts/config.ts";
import type { CheckResult, Provider } from "../provider/interface.ts";
import type { NodeReport } from "../controller/node-report.ts";
import { reportsOf } from "../report/reports.ts";
import { plural } from "../support/text.ts";
import { Checklist } from "./checklist.ts";
import { announcedProvider, callerOf, openBridge } from "./connect.ts";
import type { ExitStatus } from "./exit.ts";
import type { Invocation } from "./flags.ts";
import { checkHosts } from "./hosts-check.ts";
import { isSettling } from "./wait.ts";
import { checkPermissions } from "./permissions.ts";
import { remedyFor } from "./show.ts";

type Call = Invocation<{ powerOff?: boolean }>;

const MOST_NODES_SHOWN = 20;
const CLUSTER = "workload cluster";

export async function check(call: Call): Promise<ExitStatus> {
  const { flags, terminal } = call;
  if (await namesHostsConfig(flags)) return checkHosts(call);
  const checklist = new Checklist(flags.output === "json" ? undefined : terminal);
  const setup = await checkCluster(await loadSetup(flags), checklist, call);
  // One instance serves the whole command, so a password that was refused is not tried again.
  const providers = await checkProviders(setup, checklist, call);
  if (providers.length === 0) {
    const message = "Could not be checked without a provider.";
    checklist.add("nodes", [{ status: "failed", subject: "matches", message }]);
  } else {
    terminal.progress(process.stderr.isTTY ? "Matching nodes to VMs..." : undefined);
    const remedy = "The nodes could not be checked. Mend the failures above.";
    const matchNodes = async (): Promise<void> => checkNodes(await openBridge(setup, providers), checklist);
    await checklist.attempt("nodes", "matches", matchNodes, remedy);
    terminal.progress(undefined);
    await Promise.allSettled(providers.map((provider) => provider.close()));
  }

  return checklist.finish(terminal);
}

async function checkCluster(local: Setup, checklist: Checklist, { flags }: Call): Promise<Setup> {
  const remedy = "Check --kubeconfig and --context, its credentials, and that the server can be reached from here.";
  const setup =
    (await checklist.attempt(CLUSTER, "installed config", () => withInstalled(local, flags), remedy)) ?? local;
  const { client, connection, origin, config } = setup;
  const ask = (): Promise<CheckResult[]> => checkPermissions(client, config);
  const permissions = await checklist.attempt(CLUSTER, "connection and rights", ask, remedy);
  if (!permissions) return setup;
  const lease = `${config.lease.namespace}/${config.lease.name}`;
  checklist.add(CLUSTER, [
    { status: "ok", subject: "connection", message: `Logged in at ${connection.server} as ${await callerOf(client)}.` },
    { status: "ok", subject: "config", message: `${origin ?? "The defaults"}, with Lease ${lease}.` },
    ...permissions,
  ]);
  return setup;
}

async function checkProviders(setup: Setup, checklist: Checklist, { flags, terminal }: Call): Promise<Provider[]> {
  const { mode, powerOffAfter } = setup.config.policy;
  const detach = mode === "recover";
  const later = { detach: true, power: flags.powerOff === true || powerOffAfter < Infinity };
  const needs = detach ? later : { detach, power: flags.powerOff === true, later, askOnly: true };
  const providers: Provider[] = [];
  for (const plan of (await checklist.attempt("providers", "config", () => planProviders(setup, flags))) ?? []) {
    const area = `provider ${plan.entry.name}`;
    const provider = await checklist.attempt(area, "config", () => announcedProvider(plan, setup, terminal));
    if (!provider) continue;
    providers.push(provider);
    checklist.add(area, [{ status: "ok", subject: "config", message: `It names ${provider.endpoints.join(", ")}.` }]);
    terminal.progress(process.stderr.isTTY ? `Testing ${provider.name}...` : undefined);
    checklist.add(area, await provider.check(needs));
    terminal.progress(undefined);
  }
  return providers;
}

async function checkNodes({ reporter, context }: Bridge, checklist: Checklist): Promise<void> {
  const reports = await reportsOf(reporter, reporter.names());
  const handled = reports.filter(({ phase, nodeExists }) => phase !== "Excluded" && nodeExists);
  // A cache can't say why a VM is missing. A live read of the first few is enough to show the cause.
  const unknown = handled.filter(({ vm }) => vm.state === "unknown").slice(0, MOST_NODES_SHOWN);
  const live = await Promise.all(unknown.map(({ node }) => reporter.report(node, true)));
  const matches = handled.map((report) => checkMatch(live.find(({ node }) => node === report.node) ?? report));

  const general: CheckResult[] = [];
  if (!context.cluster.storesRecords) {
    const message = 'Not installed. "recover" works without it, but "run" does not, and no history is kept.';
    general.push({ status: "warning", subject: "NodeVM CRD", message, remedy: "kubectl apply -f deploy/crds/" });
  }
  const excluded = reports.filter(({ phase }) => phase === "Excluded").length;
  const message = `${plural(handled.length, "node")} handled${excluded > 0 ? `, ${excluded} left out by selector or annotation` : ""}.`;
  const remedy = handled.length === 0 ? "Check policy.nodeSelector, and that this is the workload cluster." : undefined;
  general.push({ status: remedy ? "failed" : "ok", subject: "scope", message, remedy });

  const worstFirst = ["failed", "warning", "ok"].flatMap((status) => matches.filter((each) => each.status === status));
  const shown = worstFirst.slice(0, MOST_NODES_SHOWN);
  const status = worstFirst[MOST_NODES_SHOWN]?.status;
  if (status) shown.push({ status, subject: `${matches.length - shown.length} more`, message: "-o json lists them." });
  checklist.add("nodes", [...general, ...matches], [...general, ...shown]);
}

function checkMatch(report: NodeReport): CheckResult {
  const { node: subject, ready, vm } = report;
  if (vm.state === "unknown") {
    // A Ready node whose VM can't be found is a wrong scope, not a VM on its way down.
    const goingDown = isSettling(report) && (vm.confirmed || !ready);
    const status = goingDown || report.phase === "Recovered" ? "warning" : "failed";
    return { status, subject, message: `${vm.message} (${vm.reason})`, remedy: remedyFor(subject, vm) };
  }
  const message = `VM ${vm.name} on ${vm.provider} is ${vm.state}.`;
  if (vm.state === "running") return { status: "ok", subject, message };
  const doubt = ready ? "The Node is Ready, so it has just died or the match is wrong. " : "";
  return { status: "warning", subject, message, remedy: `${doubt}Run: nodebridge explain ${subject}` };
}
