/** `nodebridge status` with a HostsConfig. */
import type { HostsContext } from "../hosts/context.ts";
import type { Host } from "../hosts/objects.ts";
import { loadHostsSetup } from "../hosts/setup.ts";
import { ignoring } from "../kube/errors.ts";
import { LEADER_LEASES, type LeaderLease } from "../kube/leader.ts";
import { EXIT, type ExitStatus } from "./exit.ts";
import type { Invocation } from "./flags.ts";
import { byName, type Provability, provabilityOf, surveyHosts, withWatcher } from "./hosts-connect.ts";
import { recentHolder } from "./live-controller.ts";
import { type Span, styled, type Terminal } from "./terminal.ts";

interface HostReport extends Provability {
  host: string;
  ready: boolean;
  cordoned: boolean;
  fence: { by: string; reason?: string; at?: string } | undefined;
  forcedOffAt: string | undefined;
}

export async function hostsStatus({ flags, terminal }: Invocation<{ wait: boolean }>): Promise<ExitStatus> {
  const setup = await loadHostsSetup(flags);
  return withWatcher(setup, async (watcher) => {
    const { context } = watcher;
    const lease = await setup.client.get<LeaderLease>(LEADER_LEASES, setup.config.lease).catch(ignoring("denied"));
    const leader = recentHolder(lease, context.clock.wall());
    // A watcher records its matches. Each login of ours with a wrong password would count towards a lock-out.
    if (!leader && flags.wait) await surveyHosts(watcher, terminal);
    const hosts = byName(context.cache.watched()).map((host) => reportOf(context, host));
    if (flags.output === "json") terminal.json({ hosts, leader, mode: context.policy.mode });
    else {
      show(terminal, hosts);
      if (!leader) terminal.note(`No watcher holds Lease ${context.owner}, so no host is guarded.`);
      else if (context.policy.mode === "observe")
        terminal.note('This config only observes. "check" asks the BMCs themselves.');
    }
    return EXIT.done;
  });
}

function reportOf(context: HostsContext, host: Host): HostReport {
  const { name, ready, cordoned, fence, annotated, forceOff } = host;
  const ours = fence && { by: fence.by, reason: fence.reason, at: fence.at };
  return {
    host: name,
    ready,
    cordoned,
    ...provabilityOf(context, host),
    fence: annotated && !annotated.heardLater ? (ours ?? { by: "an annotation" }) : undefined,
    forcedOffAt: forceOff?.at,
  };
}

function row({ host, ready, cordoned, fence, provable, by, gaps }: HostReport): Span[] {
  const state = `${fence ? "Fenced" : ready ? "Ready" : "NotReady"}${cordoned ? ",Cordoned" : ""}`;
  const proof = provable ? `yes, by ${by.join(", ")}` : `no: ${gaps.map(({ reason }) => reason).join(", ")}`;
  return [host, styled(ready ? undefined : "red", state), styled(provable ? undefined : "yellow", proof)];
}

function show(terminal: Terminal, hosts: HostReport[]): void {
  if (hosts.length === 0) return terminal.note("No Node within hostSelector runs a virt-handler.");
  terminal.table(["HOST", "STATUS", "DEATH PROVABLE"], hosts.map(row));
  for (const { host, ready, fence, forcedOffAt, provable, gaps } of hosts) {
    const lines = provable || fence ? [] : gaps.map(({ message, remedy }) => `${message} ${remedy}`);
    if (fence)
      lines.push(
        `Fenced by ${fence.by}${fence.at ? ` at ${fence.at}` : ""}${fence.reason ? `: ${fence.reason}` : "."}`,
      );
    else if (forcedOffAt) lines.push(`It was told to power off at ${forcedOffAt}.`);
    else if (!ready) lines.push(`It is not proven off. Once you know that it is: \`nodebridge fence ${host}\``);
    if (lines.length > 0) terminal.line();
    for (const [index, line] of lines.entries()) terminal.field(styled("bold", index === 0 ? `${host}:` : ""), line);
  }
}
