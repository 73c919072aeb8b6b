/** The drill of `recover --dry-run`: what the policy would do, and what only a command can find out. */
import type { Drill } from "../controller/drill.ts";
import type { NodeReport } from "../controller/node-report.ts";
import type { CheckResult } from "../provider/interface.ts";
import { checkPermissions } from "./permissions.ts";
import type { Session } from "./session.ts";

export interface FullDrill extends Drill {
  /** Whose rights were asked about, or why nobody's were. */
  rights: string;
}

const IN_THE_POD = "For the controller's own, run nodebridge check in its pod.";
/** The loop's own remedies for these are for a node that has died. */
const BEFOREHAND: Record<string, string> = {
  Paused: "Run `nodebridge resume`.",
  ObserveOnly: "Set mode: recover in the controller's config, and restart it.",
  TooManyUnhealthy: "Bring the other nodes back, or raise the limit.",
  UnconfirmedMatch: "Nothing, once a controller has run for a few seconds. Until then it costs about a minute.",
};

/** Undefined unless the node is alive. */
export async function drillOn(session: Session, report: NodeReport): Promise<FullDrill | undefined> {
  const { node, ready, kubelet, taint, vm } = report;
  if (!ready || kubelet === "silent" || taint !== "none" || vm.state === "stopped" || vm.state === "gone")
    return undefined;
  const { controller, source, setup, bridge } = session;
  const [drill, checks] = await Promise.all([
    bridge.reporter.drill(node, session.policy),
    rightsOf(session, vm.provider),
  ]);
  const missing = checks
    .filter(({ status }) => status === "failed")
    .map(({ subject, message, remedy = "" }) => ({ subject, reason: "MissingRights", message, remedy }));
  const nobody = {
    reason: "NoController",
    message: "No controller is running, so nothing would happen until someone asked.",
    remedy: "Install the controller, or after the death run `nodebridge recover NODE`.",
  };
  const own = setup.connection.ownAccount;
  const tested =
    source === "provider"
      ? "Those of this account and its provider credentials were asked about."
      : own
        ? "Only this account's in this cluster were asked about."
        : "They were not tested.";
  const rights = controller && !(own && source === "provider") ? `${tested} ${IN_THE_POD}` : tested;
  const found = drill.obstacles.map((each) => ({ ...each, remedy: BEFOREHAND[each.reason] ?? each.remedy }));
  return { ...drill, obstacles: [...(controller ? [] : [nobody]), ...found, ...missing], rights };
}

/** Someone who only reads the controller's records has rights that say nothing of the controller's. */
async function rightsOf({ source, setup, bridge }: Session, provider: string | undefined): Promise<CheckResult[]> {
  if (source === "record" && !setup.connection.ownAccount) return [];
  const config = { ...setup.config, policy: { ...setup.config.policy, mode: "recover" as const } };
  const needs = { detach: true, power: config.policy.powerOffAfter < Infinity, askOnly: true };
  const providers = bridge.context.providers.filter(({ name }) => name === provider);
  const checks = [checkPermissions(setup.client, config), ...providers.map((each) => each.check(needs))];
  return (await Promise.all(checks)).flat();
}
