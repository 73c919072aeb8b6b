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
import { type Inventory, OwnedObjects } from "./owned-objects.ts";
import { Interrupted, unlessStopped } from "./stop.ts";
import { styled, type Terminal } from "./terminal.ts";

type Call = Invocation<{ yes?: boolean; timeout: number }>;
type Target = Pick<Setup, "client" | "config">;

const SUMMARIES = {
  NothingFound: "Nothing of ours is left in the cluster.",
  DryRun: "Dry run: nothing was removed.",
  Refused:
    "Refused: a controller is still running, and would put it all back. Uninstall it or scale it to 0, and run this again.",
  Failed: "Not everything was removed. Mend the errors, and run this again.",
  Done: "Removed. The CRD stays; to remove it too: kubectl delete crd nodevms.nodebridge.io",
};
type Outcome = keyof typeof SUMMARIES;

export async function cleanup(call: Call): Promise<ExitStatus> {
  return cleanUpCluster(call, await unlessStopped(findSetup(call), call.stop));
}

export async function cleanUpCluster(call: Call, setup: Target): Promise<ExitStatus> {
  const { flags, terminal, stop } = call;
  const owned = new OwnedObjects(setup.client, setup.config.lease);
  const found = await unlessStopped(owned.find(), stop);
  if (flags.output !== "json") show(terminal, found);
  if (found.nodes.length + found.nodeVms.length === 0 && !found.lease) return finish(call, "NothingFound", found);
  if (flags.dryRun) return finish(call, "DryRun", found);
  if (!flags.yes && !(await terminal.confirm("Remove these?", stop))) {
    terminal.note("Nothing was done.");
    return EXIT.failed;
  }
  return removeAsLeader(call, setup, owned, found);
}

/** R8: holding the Lease shows that no controller writes while we do. */
async function removeAsLeader(call: Call, setup: Target, owned: OwnedObjects, found: Inventory): Promise<ExitStatus> {
  const campaign = new AbortController();
  let lastError: unknown;
  const election = new Election(setup.client, {
    ...setup.config.lease,
    identity: `${hostname()}_cleanup_${randomUUID()}`,
    clock: systemClock,
    log: { ...silentLog, warn: ({ cause }) => (lastError = cause) },
    onChange: () => {},
  });
  const running = election.run(campaign.signal);
  try {
    if (!(await waitToLead(election, owned.owner, call))) {
      if (typeof lastError === "string") throw new Error(`Cannot take Lease ${owned.owner}: ${lastError}`);
      return finish(call, "Refused", found);
    }
    // The controller may have written more before it stopped.
    const inventory = await owned.find();
    const failures = await owned.remove(inventory, () => {
      if (call.stop.aborted) throw new Interrupted();
      election.assertLeading();
    });
    campaign.abort();
    await running;
    if (failures.length === 0) await owned.removeLease().catch((error: unknown) => failures.push(messageOf(error)));
    for (const failure of failures.slice(0, 10)) call.terminal.error(failure);
    return finish(call, failures.length === 0 ? "Done" : "Failed", inventory, failures);
  } finally {
    campaign.abort();
    await running;
    // If that fails, the Lease runs out by itself.
    await election.release().catch(() => {});
  }
}

function finish(call: Call, outcome: Outcome, inventory: Inventory, failures: string[] = []): ExitStatus {
  if (call.flags.output === "json") call.terminal.json({ outcome, ...inventory, failures });
  else call.terminal.line(SUMMARIES[outcome]);
  return outcome === "Refused" ? EXIT.refused : outcome === "Failed" ? EXIT.failed : EXIT.done;
}

async function waitToLead(election: Election, lease: string, { flags, terminal, stop }: Call): Promise<boolean> {
  const start = systemClock.now();
  while (!election.leading && systemClock.now() - start < flags.timeout) {
    if (stop.aborted) throw new Interrupted();
    const holder = election.lease?.spec?.holderIdentity;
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
