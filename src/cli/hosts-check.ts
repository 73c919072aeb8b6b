/** `nodebridge check` with a HostsConfig. */
import { SOURCE_KEYS } from "../hosts/config.ts";
import type { HostsContext } from "../hosts/context.ts";
import type { Host } from "../hosts/objects.ts";
import { hostPermissions } from "../hosts/permissions.ts";
import { HANDLER_INTERVAL_MS } from "../hosts/policy/settings.ts";
import { type HostsSetup, loadHostsSetup } from "../hosts/setup.ts";
import type { HostWatcher } from "../hosts/watcher.ts";
import type { CheckResult } from "../provider/interface.ts";
import { formatDuration } from "../support/duration.ts";
import { anyOf, plural } from "../support/text.ts";
import { Checklist } from "./checklist.ts";
import { callerOf } from "./connect.ts";
import type { ExitStatus } from "./exit.ts";
import type { Invocation } from "./flags.ts";
import { byName, provabilityOf, surveyHosts, withWatcher } from "./hosts-connect.ts";
import { checkGranted } from "./permissions.ts";
import type { Terminal } from "./terminal.ts";

const CLUSTER = "infra cluster";

export async function checkHosts({ flags, terminal }: Invocation): Promise<ExitStatus> {
  const checklist = new Checklist(flags.output === "json" ? undefined : terminal);
  const setup = await loadHostsSetup(flags);
  const { client, connection, config } = setup;
  const remedy = "Check --kubeconfig and --context, its credentials, and that the server can be reached from here.";
  const ask = (): Promise<CheckResult[]> => checkGranted(client, hostPermissions(config));
  const permissions = await checklist.attempt(CLUSTER, "connection and rights", ask, remedy);
  if (permissions) {
    const message = `Logged in at ${connection.server} as ${await callerOf(client)}.`;
    checklist.add(CLUSTER, [{ status: "ok", subject: "connection", message }, ...checkConfig(setup), ...permissions]);
    const work = (): Promise<void> => withWatcher(setup, (watcher) => checkSources(watcher, checklist, terminal));
    await checklist.attempt(
      "hosts",
      "sources of proof",
      work,
      "The hosts could not be checked. Mend the failures above.",
    );
  }
  return checklist.finish(terminal);
}

function checkConfig({ config: { policy, lease, sources } }: HostsSetup): CheckResult[] {
  const results: CheckResult[] = [
    { status: "ok", subject: "config", message: `Mode ${policy.mode}, with Lease ${lease.namespace}/${lease.name}.` },
  ];
  if (Object.keys(sources).length === 0) {
    const message = "It has no source of proof, so only a person can fence a host.";
    results.push({ status: "warning", subject: "config", message, remedy: `Add ${SOURCE_KEYS}.` });
  }
  if (policy.forceOffAfter < HANDLER_INTERVAL_MS) {
    const [set, needed] = [policy.forceOffAfter, HANDLER_INTERVAL_MS].map(formatDuration);
    const message = `It is ${set}, and virt-handler's heartbeats can be ${needed} apart. A host whose kubelet alone has stopped may be forced off with its VMs running.`;
    results.push({ status: "warning", subject: "forceOffAfter", message, remedy: "Set it to 3m or more." });
  }
  return results;
}

async function checkSources(watcher: HostWatcher, checklist: Checklist, terminal: Terminal): Promise<void> {
  const { context } = watcher;
  const forceOff = context.policy.forceOffAfter < Infinity;
  await surveyHosts(watcher, terminal);
  for (const [key, source] of context.sources) checklist.add(key, await source.check({ forceOff }));

  const hosts = byName(context.cache.watched());
  const remedy =
    hosts.length === 0 ? "Check hostSelector, and that this is the cluster where KubeVirt runs." : undefined;
  const message = `${plural(hosts.length, "host")} with a virt-handler and within hostSelector.`;
  const scope: CheckResult[] = [{ status: remedy ? "failed" : "ok", subject: "scope", message, remedy }];
  if (forceOff && ![...context.sources.values()].some((source) => source.forceOff !== undefined)) {
    const message = "No configured source can power a host off.";
    scope.push({ status: "warning", subject: "forceOffAfter", message, remedy: "Add redfish, or set it to never." });
  }
  checklist.add("hosts", [...scope, ...hosts.map((host) => checkHost(context, host))]);
}

function checkHost(context: HostsContext, host: Host): CheckResult {
  const subject = host.name;
  const { provable, by, gaps } = provabilityOf(context, host);
  if (host.fence) return { status: "warning", subject, message: `It is fenced, by ${host.fence.by}.` };
  if (!context.cache.leases.get(subject)) {
    const message = "It has no Lease in kube-node-lease, so its heartbeats can't be followed.";
    return { status: "failed", subject, message, remedy: "See its kubelet's log." };
  }
  const verdict = provable ? `Its death could be proven by ${anyOf(by)}.` : "Its death could not be proven.";
  return {
    status: gaps.length > 0 ? "warning" : "ok",
    subject,
    message: [verdict, ...gaps.map(({ message, reason }) => `${message} (${reason})`)].join(" "),
    remedy: gaps.map(({ remedy }) => remedy).join("\n") || undefined,
  };
}
