/** A history is plain data: a cluster, a policy and a list of faults. A seed makes one, and shrinking edits it. */
import type { RunStrategy } from "../../providers/kubevirt/model.ts";
import type { Policy } from "../../src/policy/settings.ts";
import { FAULT_KINDS, LASTING } from "./faults.ts";
import type { HostsSetup } from "./hosts/history.ts";
import { Dice } from "./kernel.ts";

export interface Setup {
  infra: "kubevirt" | "vsphere";
  nodes: number;
  /** One letter for each volume: plain, of a foreign driver, with an opaque handle, or with a pod that tolerates every taint. */
  volumes: string;
  policy: Partial<Policy>;
  /** What runs beside the first replica. */
  second?: "standby" | "dryRun";
  /** The replicas run on the cluster's nodes, and die with them. */
  onNodes?: boolean;
  /** The bridge is installed only after this long. */
  installedAt?: number;
  cloudController?: boolean;
  /** Its detach fails on a VM that is not running. On KubeVirt it also plugs into the instance alone. */
  oldDriver?: boolean;
  /** The last node points at a decoy VM: by its providerID, by all its identifiers, or at another tenant's VM. */
  wrongMatch?: "providerId" | "running" | "stopped" | "outsider";
  /** A PV and an attachment name the first node's boot disk. */
  bootVolume?: boolean;
  /** A VM has no disk but its boot disk and the cluster's volumes. */
  noScratch?: boolean;
  /** The kubelets beat out of step. */
  staggered?: boolean;
  /** The first node's kubelet has no Lease, and posts its status in place of renewing one. */
  leaseless?: boolean;
  /** What stays wrong after the faults have stopped. Only the lifting of taints is then required. */
  lastingHold?: "outage" | "pause";
  /** vSphere HA registers a lost host's VMs elsewhere and leaves them off. Unless it is `trusted`, it may be wrong. */
  haRegisters?: "doubted" | "trusted";
  /** This and the rest apply to KubeVirt alone. */
  runStrategy: RunStrategy;
  declarative?: boolean;
  /** The KubeVirt account may not read hosts. */
  blind?: boolean;
  /** It may call `removevolume`, but not patch VMs. */
  noPatch?: boolean;
  /** Guests have a readiness probe. */
  probes?: boolean;
  /** Each start waits for its storage to be bound, through a temporary pod. */
  firstConsumer?: boolean;
  /** A host that is not Ready is drained, as on Harvester, which starts a migration. */
  evacuation?: boolean;
  /** A Ready node once ran virt-handler, and keeps its last heartbeat. */
  formerHost?: boolean;
  /** `watch-hosts` runs in the infra cluster. */
  hosts?: HostsSetup;
}

export interface Fault {
  kind: string;
  at: number;
  /** It then waits until the servers have served this many more of the bridge's writes, or reads. */
  writes?: number;
  reads?: number;
  /** Or until `delay` after the bridge has next asked a provider for this. */
  step?: string;
  delay?: number;
  node: number;
  ms: number;
  pick: number;
}

export interface History {
  /** Drives every delay and every choice of the model's controllers. */
  seed: number;
  setup: Setup;
  faults: Fault[];
}

/** By then the first pods run. */
const FIRST_FAULT_MS = 15_000;
/** Most histories begin with one of these, or little would be asked of the bridge. `@` names a step to wait for. */
const OPENINGS = [
  ["stop"],
  ["stop"],
  ["crash"],
  ["crash"],
  ["destroy"],
  ["stop", "start"],
  ["crash", "start"],
  ["crash", "start", "crash"],
  ["crash", "start", "partition"],
  ["stop", "deleteNode"],
  ["partition", "replaceVm"],
  ["migrate", "hostCut", "obscure"],
  ["strayAttach", "movePod", "movePod"],
  ["destroy", "replaceVm"],
  ["partition"],
  ["partition", "recoverPowerOff"],
  ["partition", "obscure"],
  ["hostCut", "obscure"],
  ["hostDies", "recoverFenced"],
  ["hostFenced"],
  ["slowAttach", "movePod", "crash"],
  ["slowAttach", "movePod", "scaleDown"],
  ["breakDetach", "movePod"],
  ["breakDetach", "scaleDown"],
  ["breakDetach", "crash"],
  ["forgetAttachment"],
  ["busyMount"],
  ["attachConflicts"],
  ["attachIsHollow"],
  ["staleEntry"],
  ["staleEntry", "stop"],
  ["renameHost"],
  ["renameHost", "stop"],
  ["allVanish"],
  ["apiRestored", "crash"],
  ["nodelessVm"],
  ["denyPodDeletions", "stop"],
  ["slowTasks", "stop", "start@detach"],
  ["slowTasks", "stop", "leaderCrashes@detach"],
  ["slowTasks", "breakDetach", "scaleDown"],
  ["infraMute", "stop", "start@detach"],
  ["infraMute", "breakDetach", "scaleDown"],
  ["partition", "recoverPowerOff", "withdraw@powerOff"],
  ["partition", "recoverPowerOff", "partition"],
];
const KUBEVIRT_OPENINGS = [
  ["restart"],
  ["slowController", "restart"],
  ["slowController", "evictVm", "stop"],
  ["slowPull", "crash"],
  ["slowAdmission", "crash"],
  ["slowAdmission", "crash", "recover"],
  ["slowAdmission", "crash", "stop"],
  ["slowController", "noRoom", "crash"],
  ["noRoom", "crash"],
  ["noRoom", "crash"],
  ["noRoom", "evictVm"],
  ["noRoom", "restart"],
  ["noRoom", "hostFenced"],
  ["cancelMigration", "stop"],
  ["slowController", "migrate", "hostCut"],
  ["hang"],
  ["hang", "recoverPowerOff"],
  ["hang", "recoverPowerOff", "withdraw@powerOff"],
  ["mistakenFence"],
];

const PASSING_HINDRANCES = [
  ["apiSlow"],
  ["infraSlow"],
  ["apiErrors", "infraErrors"],
  ["apiSlow", "infraSlow", "staleWatch"],
  ["staleWatch"],
  ["apiMute", "infraMute"],
  ["infraMute"],
];
const LASTING_HINDRANCES = [
  ["apiCrawls"],
  ["infraCrawls"],
  ["apiThrottles", "infraThrottles"],
  ["slowTasks"],
  ["slowTasks"],
  ["apiCrawls", "infraCrawls", "slowTasks"],
  ["apiCrawls", "infraCrawls", "apiThrottles", "infraThrottles", "slowTasks"],
];
const PASSING = FAULT_KINDS.filter((kind) => !LASTING.includes(kind) && kind !== "allVanish");
const LIKELIEST = ["start", "start", "leaderCrashes", "leaderFreezes", "leaderSuspended", "movePod"];

export function historyOf(seed: number): History {
  const dice = new Dice(seed, 0);
  const sometimes = <T>(probability: number, ...values: T[]) =>
    dice.chance(probability) ? dice.pick(values) : undefined;
  const infra = seed % 2 === 0 ? "kubevirt" : "vsphere";
  const opening = dice.pick(infra === "kubevirt" ? [...OPENINGS, ...KUBEVIRT_OPENINGS] : OPENINGS);
  const oldDriver = sometimes(0.4, true);
  const policy: Setup["policy"] = {
    mode: sometimes(0.04, "observe"),
    stuckAfter: sometimes(0.5, 20_000),
    powerOffAfter: sometimes(opening.includes("renameHost") ? 0.7 : 0.3, 25_000, 40_000),
    afterPowerOff: sometimes(0.3, "leaveOff"),
    detachOrphans: sometimes(opening.includes("scaleDown") || opening.includes("nodelessVm") ? 0.7 : 0.4, true),
    deleteNodeAfter: sometimes(0.15, 5000, 30_000),
    retention: sometimes(0.15, 20_000),
    maxUnhealthy: sometimes(0.5, { percent: 100 }),
  };
  const setup: Setup = {
    infra,
    nodes: dice.pick(opening.includes("allVanish") ? [2, 3, 5] : [2, 2, 3]),
    volumes: dice.pick(["p", "p", "pp", "pp", "ppp", "pf", "pt", "ppft", "op"]),
    policy,
    second: sometimes(0.4, "standby", "standby", "standby", "standby", "dryRun"),
    installedAt: sometimes(0.08, 30_000, 60_000),
    cloudController: sometimes(0.3, true),
    oldDriver,
    wrongMatch: sometimes(0.1, "providerId", "running", "stopped", infra === "kubevirt" ? "outsider" : "stopped"),
    bootVolume: sometimes(0.05, true),
    staggered: sometimes(0.5, true),
    leaseless: sometimes(0.06, true),
    lastingHold: sometimes(0.06, "outage", "pause"),
    runStrategy: dice.pick(["Always", "Always", "Always", "RerunOnFailure", "Manual", "Once"]),
    declarative: oldDriver ? undefined : sometimes(0.6, true),
    blind: sometimes(opening.includes("cancelMigration") ? 0.7 : 0.15, true),
    probes: sometimes(0.5, true),
    firstConsumer: sometimes(0.2, true),
    evacuation: sometimes(0.3, true),
    formerHost: sometimes(0.2, true),
    noPatch: sometimes(0.1, true),
    noScratch: sometimes(0.4, true),
  };

  const victim = dice.pick([0, 0, setup.wrongMatch ? setup.nodes - 1 : 1]);
  const fault = (kind: string, at: number): Fault => {
    const node = dice.chance(0.8) ? victim : dice.between(0, setup.nodes - 1);
    return { kind, at, node, ms: dice.between(2, 60) * 1000, pick: dice.between(0, 59) };
  };
  const faults: Fault[] = [];
  const begin = FIRST_FAULT_MS + dice.between(0, 10_000) + (setup.wrongMatch === "stopped" ? 120_000 : 0);
  let at = begin;
  const awaiting = (step: string) => ({ step, delay: dice.between(0, dice.pick([10, 5000, 30_000])) });
  for (const entry of setup.wrongMatch === "running" ? ["decoyStops"] : opening) {
    const [kind, step] = entry.split("@");
    faults.push({ ...fault(kind, step ? begin : at), node: victim, ...(step && awaiting(step)) });
    at += dice.between(0, dice.pick([3000, 20_000, 60_000]));
  }
  // A window is widest, and so easiest to hit, while calls are slow and watches behind.
  for (const kind of sometimes(0.3, ...PASSING_HINDRANCES) ?? []) {
    faults.push({ ...fault(kind, begin + dice.between(0, 15_000)), ms: dice.between(30, 60) * 1000 });
  }
  for (const kind of sometimes(0.15, ...LASTING_HINDRANCES) ?? [])
    faults.push(fault(kind, begin - dice.between(0, 3000)));
  for (let count = dice.between(0, 6); count > 0; count--) {
    const kind = dice.pick(dice.chance(0.25) ? LIKELIEST : PASSING);
    const trigger = sometimes(0.45, { writes: dice.between(1, 9) }, { reads: dice.between(1, 60) });
    faults.push({ ...fault(kind, begin + dice.between(-5000, trigger ? 20_000 : 60_000)), ...trigger });
  }
  if (infra === "vsphere") setup.haRegisters = sometimes(0.4, "doubted", "trusted");
  if (setup.second === "standby") setup.onNodes = sometimes(0.5, true);
  // Without the keys that are undefined, so that it reads well and survives JSON.
  return JSON.parse(JSON.stringify({ seed, setup, faults: faults.sort((a, b) => a.at - b.at) }));
}
