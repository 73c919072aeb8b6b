/** What the operator's commands share: finding the cluster and its providers. */
import { userInfo } from "node:os";
import { Bridge } from "../bridge.ts";
import {
  createProvider,
  loadSetup,
  planProviders,
  type ProviderPlan,
  type Setup,
  withInstalled,
} from "../config/load.ts";
import { review } from "../kube/access.ts";
import type { KubeClient } from "../kube/client.ts";
import type { Provider } from "../provider/interface.ts";
import type { Listener } from "../controller/listener.ts";
import { systemClock } from "../support/clock.ts";
import { silentLog } from "../support/log.ts";
import { closest } from "../support/suggest.ts";
import type { Invocation } from "./flags.ts";
import { styled, type Terminal } from "./terminal.ts";

export async function findSetup({ flags }: Invocation, node?: string): Promise<Setup> {
  return withInstalled(await loadSetup(flags), flags, node);
}

/** Says where credentials that the operator did not name will be sent, before they are. */
export async function announcedProvider(plan: ProviderPlan, setup: Setup, terminal: Terminal): Promise<Provider> {
  const provider = await createProvider(plan, setup, silentLog);
  if (plan.foundIn !== undefined) {
    terminal.note(styled("dim", `Using ${provider.name} at ${provider.endpoints.join(", ")}, from ${plan.foundIn}.`));
  }
  return provider;
}

/** Lists the cluster and the providers. Nothing is written unless the caller leads or files a request. */
export async function openBridge(setup: Setup, providers: Provider[], listener: Listener = {}): Promise<Bridge> {
  const { client } = setup;
  const { policy, lease } = setup.config;
  const ownNode = process.env["NODE_NAME"] || undefined;
  const bridge = new Bridge({ client, providers, policy, lease, log: silentLog, listener, ownNode });
  await bridge.open("optional");
  await bridge.providersReady;
  return bridge;
}

export async function connect(call: Invocation, setup: Setup, listener?: Listener): Promise<Bridge> {
  const { flags, terminal } = call;
  const plans = await planProviders(setup, flags);
  const providers = await Promise.all(plans.map((plan) => announcedProvider(plan, setup, terminal)));
  // Only a slow start is worth a line.
  const cancel = systemClock.after(2000, () => terminal.progress("Reading the cluster and its VMs..."));
  try {
    return await openBridge(setup, providers, listener);
  } finally {
    cancel();
    terminal.progress(undefined);
  }
}

export function assertKnown({ reporter }: Bridge, node: string): void {
  if (reporter.knows(node)) return;
  const names = reporter.names();
  const guess = names.find((name) => name.startsWith(`${node}.`)) ?? closest(node, names);
  const remedy = guess ? `Did you mean ${guess}?` : 'No pod has it either. "nodebridge status" lists the names.';
  throw new Error(`No Node, NodeVM or attachment has the name "${node}". ${remedy}`);
}

/** As the cluster knows the operator. One that is too old to say gets the local account's name. */
export async function callerOf(client: KubeClient): Promise<string> {
  const status = await review<{ userInfo?: { username?: string } }>(client, "SelfSubjectReview").catch(() => undefined);
  try {
    return status?.userInfo?.username ?? `local:${userInfo().username}`;
  } catch {
    return "local:unknown";
  }
}
