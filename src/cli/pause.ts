import { describePause, PAUSED_BY, PAUSED_REASON, PAUSED_UNTIL, pauseOf } from "../cluster/pause.ts";
import type { Setup } from "../config/load.ts";
import { isConflict } from "../kube/errors.ts";
import { LEADER_LEASES, type LeaderLease } from "../kube/leader.ts";
import { kubeTime } from "../support/clock.ts";
import { retryOnConflict } from "../support/retry.ts";
import { callerOf, findSetup } from "./connect.ts";
import { EXIT, type ExitStatus } from "./exit.ts";
import type { Invocation } from "./flags.ts";
import { reasonOf } from "./reason.ts";

// The leader rewrites the Lease every two seconds.
const ATTEMPTS = 8;

export async function pause(call: Invocation<{ for: number; reason?: string }>): Promise<ExitStatus> {
  const { flags, terminal } = call;
  const reason = reasonOf(flags);
  const setup = await findSetup(call);
  const [by, until] = [await callerOf(setup.client), kubeTime(Date.now() + flags.for)];
  const wanted = { [PAUSED_UNTIL]: until, [PAUSED_BY]: by, ...(reason && { [PAUSED_REASON]: reason }) };
  const before = await annotate(setup, wanted, flags.dryRun);
  const lease = leaseName(setup);
  if (flags.output === "json") terminal.json({ lease, paused: { until, by, reason }, dryRun: flags.dryRun });
  else {
    terminal.field(
      "",
      describePause({ until, by: undefined, reason }).replace("Paused", flags.dryRun ? "Would pause" : "$&"),
      0,
    );
    terminal.line('Taints are still lifted, and "nodebridge recover" still works.');
  }
  if (!before?.spec?.holderIdentity)
    terminal.note(`No controller holds Lease ${lease}. The pause binds one that takes it.`);
  return EXIT.done;
}

export async function resume(call: Invocation): Promise<ExitStatus> {
  const { flags, terminal } = call;
  const setup = await findSetup(call);
  const wasPaused = pauseOf(await annotate(setup, undefined, flags.dryRun), Date.now()) !== undefined;
  const lease = leaseName(setup);
  if (flags.output === "json") terminal.json({ lease, wasPaused, dryRun: flags.dryRun });
  else terminal.line(wasPaused ? (flags.dryRun ? "Would resume." : "Resumed.") : `Lease ${lease} holds no pause.`);
  return EXIT.done;
}

const leaseName = ({ config: { lease } }: Setup): string => `${lease.namespace}/${lease.name}`;

/** Sets the pause, or with undefined removes it. Returns the Lease as it was. */
function annotate(
  { client, config: { lease: where } }: Setup,
  wanted: Record<string, string> | undefined,
  dryRun: boolean | undefined,
): Promise<LeaderLease | undefined> {
  const write = async (): Promise<LeaderLease | undefined> => {
    const lease = await client.get<LeaderLease>(LEADER_LEASES, where);
    const {
      [PAUSED_UNTIL]: until,
      [PAUSED_BY]: _by,
      [PAUSED_REASON]: _reason,
      ...others
    } = lease?.metadata.annotations ?? {};
    if (dryRun || (!wanted && until === undefined)) return lease;
    const metadata = { ...lease?.metadata, name: where.name, annotations: { ...others, ...wanted } };
    // An update, as the controller's own account may not patch.
    if (lease) await client.put(LEADER_LEASES, where, { ...lease, metadata });
    else await client.create(LEADER_LEASES, { namespace: where.namespace }, { metadata });
    return lease;
  };
  return retryOnConflict(write, isConflict, ATTEMPTS);
}
