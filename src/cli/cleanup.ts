/** `nodebridge cleanup`: removes this installation's taints, NodeVMs and Lease. It asks no provider. */
import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import type { Setup } from "../config/load.ts";
import { Election } from "../kube/leader.ts";
import { sleep, systemClock } from "../support/clock.ts";
import { formatDuration } from "../support/duration.ts";
import { messageOf } from "../support/errors.ts";
import { silentLog } from "../support/log.ts";
import { plural } from "../support/text.ts";
import { findSetup } from "./connect.ts";
import { EXIT, type ExitStatus } from "./exit.ts";
import type { Invocation } from "./flags.ts";
import { type Inventory, Leftovers } from "./owned-objects.ts";
import { Interrupted, unlessStopped } from "./stop.ts";
import { styled, type Terminal } from "./terminal.ts";

export interface CleanupFlags {
  yes?: boolean;
  timeout: number;
}

type Call = Invocation<CleanupFlags>;

export async function cleanup(call: Call): Promise<ExitStatus> {
  const { flags, terminal, stop } = call;
  const setup = await unlessStopped(findSetup(call), stop);
  const leftovers = new Leftovers(setup.client, setup.config.lease);
  const found = await unlessStopped(leftovers.find(), stop);
  const finish = (outcome: string, inventory: Inventory, failures: string[] = []): void => {
    if (flags.output === "json") terminal.json({ outcome, ...inventory, failures });
    else terminal.line(SUMMARIES[outcome] ?? outcome);
  };

  if (flags.output !== "json") show(terminal, found);
  const empty = found.nodes.length + found.nodeVms.length === 0 && found.lease === undefined;
  if (empty || flags.dryRun) {
    finish(empty ? "NothingFound" : "DryRun", found);
    return EXIT.done;
  }
  if (!flags.yes && !(await terminal.confirm("Remove these?", stop))) {
    terminal.note("Nothing was done.");
    return EXIT.failed;
  }

  const campaign = new AbortController();
  let trouble: unknown;
  const election = new Election(setup.client, {
    ...setup.config.lease,
    identity: `${hostname()}_cleanup_${randomUUID()}`,
    clock: systemClock,
    log: { ...silentLog, warn: ({ cause }) => (trouble = cause) },
    onChange: () => {},
  });
  const running = election.run(campaign.signal);
  try {
    if (!(await won(election, setup, call))) {
      if (typeof trouble === "string") throw new Error(`Cannot take Lease ${leftovers.owner}: ${trouble}`);
      finish("Refused", found);
      return EXIT.refused;
    }
    // The controller may have written more before it stopped.
    const inventory = await leftovers.find();
    const failures = await leftovers.remove(inventory, () => {
      if (stop.aborted) throw new Interrupted();
      election.assertLeading();
    });
    campaign.abort();
    await running;
    if (failures.length === 0) await leftovers.removeLease().catch((error: unknown) => failures.push(messageOf(error)));
    for (const failure of failures.slice(0, 10)) terminal.error(failure);
    finish(failures.length === 0 ? "Done" : "Failed", inventory, failures);
    return failures.length === 0 ? EXIT.done : EXIT.failed;
  } finally {
    campaign.abort();
    await running;
    // If that fails, the Lease runs out by itself.
    await election.release().catch(() => {});
  }
}

const SUMMARIES: Record<string, string> = {
  NothingFound: "Nothing of ours is left in the cluster.",
  DryRun: "Dry run: nothing was removed.",
  Refused:
    "Refused: a controller is still running, and would put it all back. Uninstall it or scale it to 0, and run this again.",
  Failed: "Not everything was removed. Mend the errors, and run this again.",
  Done: "Removed. The CRD stays; to remove it too: kubectl delete crd nodevms.nodebridge.io",
};

/** R8: holding the Lease shows that no controller writes while we do. */
async function won(election: Election, { config }: Setup, { flags, terminal, stop }: Call): Promise<boolean> {
  const start = systemClock.now();
  while (!election.leading && systemClock.now() - start < flags.timeout) {
    if (stop.aborted) throw new Interrupted();
    const holder = election.lease?.spec?.holderIdentity;
    const lease = `${config.lease.namespace}/${config.lease.name}`;
    if (holder)
      terminal.progress(`Waiting up to ${formatDuration(flags.timeout)} for ${holder} to let go of Lease ${lease}...`);
    await sleep(systemClock, 100, stop);
  }
  terminal.progress(undefined);
  return election.leading;
}

function show(terminal: Terminal, { nodes, nodeVms, lease, warnings }: Inventory): void {
  if (nodes.length > 0) terminal.field(styled("bold", "Taints:"), `on ${nodes.join(", ")}`);
  if (nodeVms.length > 0)
    terminal.field(styled("bold", "Records:"), `${plural(nodeVms.length, "NodeVM")}, with their history`);
  if (lease) terminal.field(styled("bold", "Lease:"), lease);
  for (const warning of warnings) terminal.field(styled("yellow", "Warning:"), warning);
}
