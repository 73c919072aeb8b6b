/** Histories in which `watch-hosts` runs beside a tenant's bridge. Their seeds are a series of their own. */
import type { HostsPolicy } from "../../../src/hosts/policy/settings.ts";
import { type Fault, type History, historyOf } from "../history.ts";
import { Dice } from "../kernel.ts";

export interface HostsSetup {
  policy: Partial<HostsPolicy>;
  /** Its only source of proof. Otherwise it has both. */
  only?: "redfish" | "fenceAgents";
  second?: "standby" | "dryRun";
  /**
   * The first host's UUID is also that of a spare machine, which is on or off. `beside`: both BMCs are listed.
   * Otherwise only the spare's is.
   */
  twin?: "on" | "off" | "beside";
  /** Why the first host must never be forced off. */
  spared?: "cordoned" | "controlPlane" | "own";
  /** The BMCs have no sessions. */
  basic?: boolean;
}

/** By then every host has been heard and matched. */
const FIRST_FAULT_MS = 30_000;

/** `@` names a write of the watcher's to wait for, and `+` another host than the first. */
const OPENINGS = [
  ["powerLoss"],
  ["powerLoss"],
  ["powerLoss", "powerLoss+"],
  ["powerLoss", "hostReturns"],
  ["powerLoss", "hostReturns@fence"],
  ["powerLoss", "hostReturns@taint"],
  ["powerLoss", "hostReturns@deletePods"],
  ["powerLoss", "staleWatch@taint", "hostReturns@taint"],
  ["powerLoss", "hostReturns", "hostHangs"],
  ["powerLoss", "hostFlaps"],
  ["powerLoss", "watcherCrashes@fence"],
  ["powerLoss", "watcherFreezes@fence"],
  ["powerLoss", "watcherCutOff@taint"],
  ["powerLoss", "hostTainted", "hostReturns"],
  ["powerLoss", "hostAnnotated", "hostReturns"],
  ["watcherCrashes", "powerLoss"],
  ["bmcDown", "powerLoss", "watcherCrashes"],
  ["bmcSlow", "powerLoss"],
  ["bmcSlow", "powerLoss", "hostReturns"],
  ["mistakenFence", "powerLoss", "hostReturns"],
  ["hostFenced"],
  ["hostDies"],
  ["hostCut"],
  ["migrate", "powerLoss"],
  ["bmcDown", "hostHangs"],
  ["hostHangs", "bmcFlickers"],
  ["hostHangs", "bmcRewired"],
  ["hostHangs", "remediation"],
  ["hostHangs", "remediation", "hostHangs@lift"],
  ["hostHangs", "remediation", "hostFlaps@fence"],
  ["hostHangs", "idleRemediation"],
];
const FORCED_OPENINGS = [
  ["hostHangs"],
  ["hostHangs"],
  ["hostHangs", "hostHangs+"],
  ["switchFails"],
  ["hostCut"],
  ["bmcSlow", "hostHangs", "hostReturns@recordForceOff"],
  ["bmcIgnores", "hostHangs"],
  ["hostHangs", "watcherCrashes@forceOff"],
  ["hostHangs", "watcherFreezes@recordForceOff"],
  ["hostHangs", "bmcRewired@recordForceOff"],
  ["hostHangs", "hostReturns@forceOff"],
];
const OTHERS = [
  ..."watcherCrashes watcherCrashes watcherRestarts watcherFreezes watcherSuspended watcherCutOff".split(" "),
  ..."bmcDown bmcSlow bmcRewired hostTainted hostReturns".split(" "),
  ..."infraOutage infraErrors infraSlow infraMute infraThrottles staleWatch lostWatch".split(" "),
  ..."leaderCrashes apiSlow movePod migrate crash slowController".split(" "),
];

function setupOf(dice: Dice, opening: string[], forced: boolean): HostsSetup {
  const sometimes = <T>(probability: number, ...values: T[]) =>
    dice.chance(probability) ? dice.pick(values) : undefined;
  const remediated = opening.some((kind) => /remediation/i.test(kind));
  const ownFaults = !opening.some((kind) => /^(hostCut|hostDies|hostFenced|mistakenFence)/.test(kind));
  return {
    policy: {
      mode: sometimes(0.05, "observe"),
      forceOffAfter: sometimes(forced ? 0.9 : remediated ? 0 : 0.15, 20_000, 70_000, 140_000),
      maxUnhealthy: sometimes(opening.includes("hostHangs+") ? 0.7 : 0.2, { percent: 100 }),
      tenantTimeout: sometimes(0.3, 25_000),
    },
    only: remediated ? sometimes(0.7, "fenceAgents") : sometimes(0.6, "redfish"),
    second: sometimes(0.6, "standby", "standby", "standby", "dryRun"),
    twin: ownFaults && !remediated ? sometimes(0.15, "on", "off", "beside") : undefined,
    spared: sometimes(forced ? 0.3 : 0, "cordoned", "controlPlane", "own"),
    basic: sometimes(0.3, true),
  };
}

export function hostsHistoryOf(seed: number): History {
  const dice = new Dice(seed, 4);
  const forced = dice.chance(0.35);
  const opening = dice.pick(forced ? FORCED_OPENINGS : OPENINGS);
  const hosts = setupOf(dice, opening, forced);
  const { runStrategy, oldDriver, declarative, probes, evacuation, staggered } = historyOf(2 * seed).setup;
  const tenant = { nodes: dice.pick([2, 3]), volumes: dice.pick(["p", "pp"]), policy: {}, noScratch: dice.chance(0.7) };
  const setup = { infra: "kubevirt", ...tenant, runStrategy, oldDriver, declarative, probes, evacuation, staggered };

  const fault = (kind: string, at: number, node = 0): Fault => {
    return { kind, at, node, ms: dice.between(2, 60) * 1000, pick: dice.between(0, 59) };
  };
  // A survey comes every five minutes, and only then is the spare found out.
  const begin = FIRST_FAULT_MS + dice.between(0, 10_000) + (hosts.twin === "on" ? 360_000 : 0);
  const faults = hosts.twin === "on" ? [fault("twinStops", FIRST_FAULT_MS)] : [];
  let at = begin;
  for (const entry of opening) {
    const [kind, step] = entry.replace("+", "").split("@");
    const trigger = step && { step, delay: dice.between(0, dice.pick([10, 3000, 20_000])) };
    faults.push({ ...fault(kind, at, Number(entry.endsWith("+"))), ...trigger });
    if (!opening.some((each) => each.includes("@"))) at += dice.between(0, dice.pick([3000, 20_000, 60_000]));
    else if (!step) at += kind === "hostHangs" ? 12_000 : 100;
  }
  for (let count = dice.between(0, 4); count > 0; count--) {
    const trigger = dice.chance(0.3) && { writes: dice.between(1, 6) };
    const when = begin + dice.between(-5000, trigger ? 20_000 : 80_000);
    faults.push({ ...fault(dice.pick(OTHERS), when, dice.pick([0, 0, 0, 1])), ...trigger });
  }
  return JSON.parse(JSON.stringify({ seed, setup: { ...setup, hosts }, faults: faults.sort((a, b) => a.at - b.at) }));
}
