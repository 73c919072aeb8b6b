/** What `nodebridge check` says of each BMC, from the last survey. */
import type { Cause, CheckResult } from "../../../provider/interface.ts";
import { plural } from "../../../support/text.ts";
import { offButHeard, powerUnclear } from "./causes.ts";
import type { Bmc, Matches } from "./matches.ts";
import { quoted } from "./replies.ts";
import { DEADLINE_MS } from "./session.ts";
import type { System } from "./systems.ts";

type Problem = Pick<Cause, "message" | "remedy">;
const MOST_LISTED = 5;

const SLOW: Problem = {
  message: `It is slow, and an answer that takes over ${DEADLINE_MS / 1000} s proves nothing.`,
  remedy: "Reset the BMC, or lessen what else polls it.",
};
const NO_SYSTEMS: Problem = {
  message: "It lists no system.",
  remedy: "Give the address of the host's own BMC, and an account that may see its system.",
};

export function checkBmc(bmc: Bmc, matches: Matches, needs: { forceOff: boolean }): CheckResult {
  const subject = `BMC ${bmc.origin} (${bmc.name})`;
  if (bmc.problem) return { status: "failed", subject, message: bmc.problem.message, remedy: bmc.problem.remedy };
  const verdicts = (bmc.systems ?? []).map((system) => judge(bmc, system, matches, needs.forceOff));
  const hosts = verdicts.flatMap(({ host, problem }) => (host && !problem ? [host] : []));
  // A chassis may hold machines that are none of our hosts.
  const ours = verdicts.some(({ host }) => host) ? verdicts.filter(({ host }) => host) : verdicts;
  const problems = ours.flatMap(({ host, problem }) =>
    problem ? [{ ...problem, message: `${host ? `Host ${host}: ` : ""}${problem.message}` }] : [],
  );
  if (verdicts.length === 0) problems.push(NO_SYSTEMS);
  if (bmc.session.lastReadMs > DEADLINE_MS / 2) problems.push(SLOW);
  const untried = needs.forceOff ? " The right to ForceOff is not tried." : "";
  if (problems.length === 0) return { status: "ok", subject, message: `Matched to ${hosts.join(", ")}.${untried}` };
  const listed = problems.slice(0, MOST_LISTED);
  const more = problems.length > MOST_LISTED ? ` And ${plural(problems.length - MOST_LISTED, "more problem")}.` : "";
  const remedy = [...new Set(listed.map((each) => each.remedy))].join("\n");
  return { status: "warning", subject, message: listed.map((each) => each.message).join(" ") + more, remedy };
}

function judge(bmc: Bmc, system: System, matches: Matches, forceOff: boolean): { host?: string; problem?: Problem } {
  const { uuid, path, power, resetTarget } = system;
  const host = uuid === undefined ? undefined : matches.hostWith(uuid);
  if (!host) {
    const what = uuid ? `has the UUID ${uuid}, which no watched host has in either byte order` : "has no usable UUID";
    const remedy = "Compare it with the Node's status.nodeInfo.systemUUID, and check the address and hostSelector.";
    return { problem: { message: `System ${quoted(path)} ${what}.`, remedy } };
  }
  const of = (problem: Problem | undefined): { host: string; problem?: Problem } => ({ host: host.name, problem });
  const { cause } = matches.lookUp(host);
  if (cause && !cause.benign) return of(cause);
  if (power === "Off" && host.beating) return of(offButHeard(bmc.name));
  if (power !== "On" && power !== "Off") return of(powerUnclear(bmc.name, power));
  if (cause || !forceOff || resetTarget) return of(cause);
  return of({
    message: "Its system offers no ForceOff, so forceOffAfter can't work.",
    remedy: "Update the BMC's firmware, or power the host off by hand if it hangs.",
  });
}
