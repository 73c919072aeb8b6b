/** Opens the cluster for `explain` and `recover`, and follows what the operator named to a node. */
import { loadSetup, type Setup, withInstalled } from "../config/load.ts";
import { reportsOf } from "../report/reports.ts";
import { shellWord } from "../support/shell.ts";
import { assertKnown } from "./connect.ts";
import type { Invocation } from "./flags.ts";
import { type Lead, leadOf } from "./holders.ts";
import { pathWord } from "./own-flags.ts";
import { openSession, type Session, type SessionOptions } from "./session.ts";
import { parseTarget } from "./target.ts";
import { styled, type Terminal } from "./terminal.ts";
import { type Trace, trace } from "./trace.ts";

export interface Aim {
  session: Session;
  nodes: string[];
  /** Undefined if a node was named. */
  lead?: Lead;
  /** The command that shows what Kubernetes knows of the pod. */
  describe?: string;
}

/** The caller closes the session. */
export async function aim(
  call: Invocation<{ namespace?: string }>,
  optionsFor?: (setup: Setup) => SessionOptions,
): Promise<Aim> {
  const { flags, args } = call;
  const target = parseTarget(args, flags.namespace);
  const local = await loadSetup(flags);
  const traced = await trace(local.client, target, local.connection.namespace ?? "default");
  const setup = await withInstalled(local, flags, traced ? likelyNode(traced) : target.name);
  const session = await openSession(call, setup, optionsFor?.(setup));
  try {
    if (!traced) {
      assertKnown(session.bridge, target.name);
      return { session, nodes: [target.name] };
    }
    const { reporter, context } = session.bridge;
    const drivers = context.providers.flatMap((each) => each.drivers);
    const lead = leadOf(traced, await reportsOf(session, reporter.names()), drivers);
    const nodes = lead.nodes.filter((node) => reporter.knows(node));
    return { session, nodes, lead, describe: traced.pod && describeCommand(traced.pod, call) };
  } catch (error) {
    await session.close();
    throw error;
  }
}

/** In a cluster with several installations, this node's record says which one is meant. */
function likelyNode({ pod, volumes }: Trace): string | undefined {
  const nodes = volumes.flatMap(({ attachments }) => attachments.map(({ node }) => node));
  return nodes.find((node) => node !== pod?.node) ?? pod?.node;
}

function describeCommand({ namespace, name }: { namespace: string; name: string }, { flags }: Invocation): string {
  const cluster = (["kubeconfig", "context"] as const).flatMap((key) =>
    flags[key] === undefined ? [] : [`--${key}`, pathWord(flags[key])],
  );
  return ["kubectl describe pod", shellWord(name, "POD"), "-n", shellWord(namespace, "NAMESPACE"), ...cluster].join(
    " ",
  );
}

export function showLead(terminal: Terminal, { lead, describe, nodes }: Aim): void {
  if (!lead) return;
  if (lead.pod) terminal.field(styled("bold", "Pod:"), `${lead.subject.replace(/^pod /, "")} ${lead.pod}`);
  for (const [index, { name, message }] of lead.volumes.entries()) {
    terminal.field(styled("bold", index === 0 ? "Volume:" : ""), `${name} ${message}`);
  }
  if (nodes.length > 0) return terminal.line();
  terminal.field(styled("bold", "Verdict:"), nothingToDo(lead));
  if (describe) terminal.command(styled("bold", "Run:"), describe);
}

export const nothingToDo = ({ otherCause }: Lead): string =>
  otherCause ?? "No node has anything for nodebridge to free.";
