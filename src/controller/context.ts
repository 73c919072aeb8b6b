/** What the loop works with, and which nodes are its own. */
import type { Cluster } from "../cluster/cluster.ts";
import type { Request } from "../cluster/nodevm.ts";
import type { Pause } from "../cluster/pause.ts";
import type { Policy } from "../policy/settings.ts";
import type { Observation } from "../policy/types.ts";
import type { Provider } from "../provider/interface.ts";
import type { Clock } from "../support/clock.ts";

export interface Context {
  cluster: Cluster;
  providers: readonly Provider[];
  policy: Policy;
  clock: Clock;
  /** `namespace/name` of the leader's Lease, which names this installation in what it writes. */
  owner: string;
  /** The node that the bridge runs on, if it is one of the workload cluster's. */
  ownNode: string | undefined;
  /** Nothing at all is written. The policy's mode is then `observe`. */
  dryRun?: boolean;
  pause(): Pause | undefined;
  /** Some provider's first list is not in yet, so its caches know nothing. */
  providersStarting(): boolean;
}

export function providerNamed(providers: readonly Provider[], name: string | undefined): Provider | undefined {
  return providers.find((each) => each.name === name);
}

/** The name has a Node, a record, a VM with no Node, or an attachment of our drivers. */
export function isKnown({ cluster: { cache }, providers }: Context, name: string): boolean {
  return (
    Boolean(cache.nodes.get(name) ?? cache.records.get(name) ?? cache.nodelessVms.get(name)) ||
    cache.attachmentsOf(name).some(({ driver }) => providers.some((each) => each.drivers.includes(driver)))
  );
}

/** Whether there is anything of this name for us to reconcile. */
export function isOurs(context: Context, name: string): boolean {
  const { nodes, records } = context.cluster.cache;
  if (exclusionOf(context, name, records.get(name)?.request) !== "NotSelected") return isKnown(context, name);
  return records.get(name)?.status.owner === context.owner || nodes.get(name)?.taintOwner === context.owner;
}

export function exclusionOf(context: Context, name: string, request: Request | undefined): Observation["exclusion"] {
  const { nodes, records } = context.cluster.cache;
  const node = nodes.get(name);
  if (node) return node.selected ? (node.ignored ? "Ignored" : undefined) : "NotSelected";
  // The labels went with the Node, so the record has to say whether it was ours.
  if (request?.owner === context.owner) return undefined;
  const status = records.get(name)?.status ?? {};
  if (status.phase === "Excluded") return status.wait?.reason === "Ignored" ? "Ignored" : "NotSelected";
  return context.policy.nodeSelector.trim() === "" || status.owner === context.owner ? undefined : "NotSelected";
}
