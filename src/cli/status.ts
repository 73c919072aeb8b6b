import { describePause } from "../cluster/pause.ts";
import { type WaitingPod, waitingPods } from "../cluster/waiting-pods.ts";
import type { NodeReport } from "../controller/node-report.ts";
import { namesHostsConfig } from "../hosts/config.ts";
import { findSetup } from "./connect.ts";
import { EXIT, type ExitStatus } from "./exit.ts";
import type { Invocation } from "./flags.ts";
import { isDownNode } from "./holders.ts";
import { hostsStatus } from "./hosts-status.ts";
import { recentHolder } from "./live-controller.ts";
import { type Session, withSession } from "./session.ts";
import { showHeadline, showNodes, showTroubles } from "./show-status.ts";
import { showController, showSource } from "./show.ts";
import { styled } from "./terminal.ts";
import { troublesOf } from "./troubles.ts";

export async function status(call: Invocation<{ wait: boolean }>): Promise<ExitStatus> {
  const { flags, terminal } = call;
  if (await namesHostsConfig(flags)) return hostsStatus(call);
  return withSession(call, await findSetup(call), async (session) => {
    const nodes = await session.reports(call, flags.wait);
    const { controller, source, bridge } = session;
    const stuck = troublesOf(nodes, await waitingIn(session, nodes), controller);
    const pause = bridge.context.pause();
    if (flags.output === "json") {
      const paused = pause && { ...pause, remainingMs: undefined };
      const { lease } = bridge.election;
      const leader = (controller && lease?.spec?.holderIdentity) || recentHolder(lease, bridge.context.clock.wall());
      terminal.json({ stuck, nodes, leader, mode: controller?.mode, paused, source });
      return EXIT.done;
    }
    showHeadline(terminal, stuck);
    showController(terminal, session);
    showTroubles(terminal, stuck, nodes, bridge.context.clock.wall());
    showNodes(terminal, nodes, flags.output === "wide", stuck);
    if (pause) terminal.note(styled("yellow", `${describePause(pause)} "nodebridge resume" ends that.`));
    showSource(terminal, session);
    return EXIT.done;
  });
}

function waitingIn({ bridge: { context } }: Session, nodes: readonly NodeReport[]): Promise<WaitingPod[]> {
  const down = nodes.filter((each) => each.phase !== "Excluded" && isDownNode(each)).map(({ node }) => node);
  return waitingPods(context.cluster, { drivers: context.providers.flatMap(({ drivers }) => drivers), down });
}
