/** Everything that a history can do to the world. */
import { LEAST_BOOT_MS, UNSEEN_OUTAGE_MS } from "./assumptions.ts";
import { HOST_FAULT_KINDS, inflictOnHosts } from "./hosts/faults.ts";
import { wallTime } from "./kernel.ts";
import { KubeVirt } from "./kubevirt.ts";
import { LEASE } from "./replica.ts";
import { STUCK_VOLUMES } from "./stuck-faults.ts";
import { type Machine, OUT_OF_SERVICE } from "./truth.ts";
import type { Universe } from "./universe.ts";
import { VSphere } from "./vsphere.ts";

export interface Target {
  node: string;
  /** The node's latest VM. */
  machine: Machine;
  ms: number;
  /** Chooses among whatever else the fault has to choose from. */
  pick: <T>(items: readonly T[]) => T;
}

/** Returns false if the world is in no state for it. */
type Effect = (universe: Universe, target: Target) => unknown;

/** Longer than virt-handler's longest pause between heartbeats. */
const HOST_HEARD_MS = 150_000;

const runs = (machine: Machine) => machine.guests.length > 0;
const until = (universe: Universe, ms: number) => universe.kernel.now + ms;
const volumesOn = ({ volumes, api }: Universe, node: string) =>
  volumes.filter((each) => api.pods.get(each.name)?.spec.nodeName === node);

function cutOff(universe: Universe, machine: Machine, ms: number) {
  if (ms < Infinity) universe.forAWhile(ms, () => {});
  for (const { kubelet } of machine.guests)
    if (kubelet) kubelet.cutUntil = Math.max(kubelet.cutUntil, until(universe, ms));
}

function loseHost(universe: Universe, { machine, ms, pick }: Target, how: "cut" | "dead" | "fenced") {
  const { infra } = universe;
  const host = machine.guests.at(-1)?.host;
  const guests = universe.guests().filter((guest) => guest.host === host);
  if (!host?.linked || guests.some((guest) => !universe.maySilence(guest.machine))) return false;
  // Until the host has been heard from again, nothing tells a mistaken fence from a true one.
  if (how === "cut" && universe.kernel.now < (host.wronglyFencedAt ?? -Infinity) + HOST_HEARD_MS) return false;
  Object.assign(host, { linked: false, powered: how === "cut" });
  if (how !== "cut") for (const guest of guests) universe.halt(guest);
  else if (pick([true, true, false])) for (const guest of guests) cutOff(universe, guest.machine, 2 * ms);
  infra.hostChanged(host);
  if (
    how === "fenced" &&
    host.wronglyFencedAt === undefined &&
    infra.hosts.filter((each) => !each.powered).length === 1
  )
    return infra.declareFenced(host);
  return universe.forAWhile(2 * ms, () => {
    Object.assign(host, { linked: true, powered: true });
    universe.note(`${host.name} is back`);
    infra.hostChanged(host);
  });
}

function onKubeVirt(act: (infra: KubeVirt, target: Target, universe: Universe) => unknown): Effect {
  return (universe, target) => universe.infra instanceof KubeVirt && act(universe.infra, target, universe);
}

/** Faults of one node, which may silence its kubelet. */
const OF_A_NODE: Record<string, Effect> = {
  crash: ({ infra }, { machine }) => runs(machine) && infra.crash(machine),
  stop: ({ infra }, { machine }) => runs(machine) && infra.stop(machine),
  start: ({ infra }, { machine }) => machine.exists && !runs(machine) && infra.start(machine),
  destroy: ({ infra }, { machine }) => machine.exists && infra.destroy(machine),
  migrate: ({ infra }, { machine, ms }) => runs(machine) && infra.migrate(machine, ms / 4),
  obscure: ({ infra }, { machine, ms }) => machine.exists && infra.obscure(machine, 2 * ms),
  restart: onKubeVirt((infra, { machine }) => infra.restart(machine)),
  evictVm: onKubeVirt((infra, { machine }) => runs(machine) && infra.evict(machine)),
  cancelMigration: onKubeVirt((infra, { machine, ms }) => infra.cancelMigration(machine, ms / 10)),
  noRoom: onKubeVirt((infra, { machine, ms, pick }) => infra.fillHosts(machine, pick([Infinity, Infinity, 2 * ms]))),
  hang: onKubeVirt((infra, { machine }, universe) => {
    if (!machine.guests.at(-1)?.kubelet) return false;
    for (const guest of machine.guests) infra.hang(guest);
    return cutOff(universe, machine, Infinity);
  }),
  suspendVm(universe, { machine, ms }) {
    if (!runs(machine)) return false;
    universe.infra.pause(machine, true);
    for (const guest of machine.guests) if (guest.paused) universe.freezeReplicasOn(guest, ms);
    return universe.forAWhile(ms, () => universe.infra.pause(machine, false));
  },
  partition: (universe, { machine, ms }) => runs(machine) && cutOff(universe, machine, 2 * ms),
  hostCut: (universe, target) => loseHost(universe, target, "cut"),
  hostDies: (universe, target) => loseHost(universe, target, "dead"),
  hostFenced: (universe, target) => loseHost(universe, target, "fenced"),
  mistakenFence: onKubeVirt((infra, target, universe) => {
    const host = target.machine.guests.at(-1)?.host;
    if (!host?.linked || host.wronglyFencedAt !== undefined) return false;
    host.wronglyFencedAt = universe.kernel.now;
    infra.annotateFenced(host);
    return universe.forAWhile(HOST_HEARD_MS + target.ms, () => {
      if (target.machine.guests.at(-1)?.host !== host || loseHost(universe, { ...target, ms: 60_000 }, "cut") === false)
        return;
      universe.reach("event: a host that was fenced by mistake was cut off", host.name);
    });
  }),
  renameHost(universe, { node, machine }) {
    const [guest, ...others] = machine.guests;
    if (!guest?.kubelet?.connected || others.length > 0 || machine.alias || universe.misled === node) return false;
    machine.alias = `${node}-renamed`;
    universe.reboot(guest);
    return universe.forAWhile(2 * LEAST_BOOT_MS, () => {});
  },
  allVanish(universe, { pick }) {
    const { api, infra, machines } = universe;
    const victims = machines.filter((each) => each.node && each.exists).slice(pick([0, 0, 1]));
    if (!victims.every((each) => universe.maySilence(each) && each.guests.every(({ host }) => host.linked)))
      return false;
    const withNodes = pick([false, true]);
    for (const machine of victims) {
      infra.vanish(machine);
      if (withNodes) api.delete(api.nodes, machine.node!);
    }
    return true;
  },
  deleteNode(universe, { node, machine, ms }) {
    const { api } = universe;
    if (!api.delete(api.nodes, node)) return false;
    return universe.forAWhile(ms, () => machine.guests.at(-1)?.kubelet?.restart());
  },
  replaceVm(universe, { node, machine }) {
    const { api, infra } = universe;
    if (
      universe.misled === node ||
      machine.alias ||
      universe.kernel.now - (machine.guests[0]?.since ?? -Infinity) < 2 * LEAST_BOOT_MS
    ) {
      return false;
    }
    // The old one keeps what it has mounted, and is never heard from again.
    cutOff(universe, machine, Infinity);
    for (const volume of universe.volumes)
      volume.abused ||= machine.guests.some((each) => each.mounts.has(volume.handle));
    const sameName = !machine.exists && !runs(machine) && infra.nameIsFree(machine);
    if (!sameName) api.delete(api.nodes, node);
    return universe.addMachine(sameName ? machine.name : `${machine.name}x`, node);
  },
  foreignTaint(universe, { node, pick }) {
    const { api, kernel } = universe;
    const effect = pick(["NoExecute", "NoSchedule"]);
    const others = api.nodes
      .get(node)
      ?.spec.taints?.filter((each) => each.key !== OUT_OF_SERVICE || each.effect !== effect);
    const timeAdded = pick([undefined, wallTime(kernel.now - 3_600_000)]);
    const taints = [...(others ?? []), { key: OUT_OF_SERVICE, value: "nodeshutdown", effect, timeAdded }];
    return api.patch(api.nodes, node, { spec: { taints } }) !== undefined;
  },
};

function onLeader(act: (universe: Universe, index: number, ms: number) => void): Effect {
  return (universe, { ms }) => {
    const index = universe.replicas.findIndex((each) => each.leading && !each.process.dead);
    return index >= 0 && act(universe, index, ms);
  };
}

function onWatches(act: "stall" | "cut"): Effect {
  return ({ api, infra }, { ms, pick }) => {
    const watches = [...api.server.watches, ...infra.server.watches].filter(({ process }) => !process.dead);
    const stride = pick([1, 2, 3]);
    const offset = pick([0, 1, 2, 3, 4, 5]) % stride;
    for (const [index, watch] of watches.entries()) if (index % stride === offset) watch[act](ms);
  };
}

function request(option?: "powerOff" | "detachOrphans" | "confirmFenced"): Effect {
  return (universe, { node, machine, pick }) => {
    const { boots } = machine;
    // The operator who says that a VM is off is right.
    const meant = () => option !== "confirmFenced" || (!runs(machine) && machine.boots === boots);
    if (!universe.checks.nodes.has(node) || !meant() || universe.replicas.length === 0) return false;
    const options = {
      caller: "operator",
      ...(option && { [option]: option === "confirmFenced" ? machine.name : true }),
    };
    return pick(universe.replicas).request(node, options, meant);
  };
}

const OTHERS: Record<string, Effect> = {
  ...STUCK_VOLUMES,
  movePod(universe, { node, pick }) {
    const volume = pick(volumesOn(universe, node));
    return volume !== undefined && universe.control.deletePod(volume.name);
  },
  scaleDown(universe, { node, ms, pick }) {
    const volume = pick(volumesOn(universe, node));
    if (!volume) return false;
    volume.wanted = false;
    universe.control.deletePod(volume.name);
    return universe.forAWhile(ms, () => (volume.wanted = universe.api.persistentvolumes.rows.has(volume.name)));
  },
  deleteVolume(universe, { node, pick }) {
    const volume = pick(volumesOn(universe, node));
    if (!volume || volume.foreign) return false;
    volume.wanted = false;
    universe.control.deletePod(volume.name);
    return universe.api.persistentvolumes.remove(volume.name);
  },
  breakDetach(universe, { node, pick }) {
    const volume = pick(volumesOn(universe, node));
    return volume !== undefined && (volume.lost = true);
  },
  strayAttach({ infra, volumes, checks }, { machine, pick }) {
    const { handle, foreign, planted } = pick(volumes);
    if (foreign || !machine.exists || planted) return false;
    checks.landedLate(machine, handle);
    return infra.attach(machine, handle) || true;
  },
  foreignFinalizer(universe, { node, ms, pick }) {
    const { api } = universe;
    const table = api.volumeattachments;
    const held = pick(
      table.all().filter((each) => each.spec.nodeName === node && each.metadata.finalizers?.length === 1),
    );
    if (!held) return false;
    const { name, finalizers } = held.metadata;
    api.patch(table, name, { metadata: { finalizers: [...finalizers, "example.com/backup"] } });
    return universe.forAWhile(ms, () => {
      const rest = table.get(name)?.metadata.finalizers?.filter((each) => each !== "example.com/backup");
      api.patch(table, name, { metadata: { finalizers: rest } });
    });
  },
  slowAttach: (universe, { ms }) => (universe.attacher.slowUntil = until(universe, 2 * ms)),
  attacherDown: ({ attacher }, { ms }) => attacher.die(2 * ms),
  slowController: onKubeVirt((infra, { ms }, universe) => (infra.slowUntil = until(universe, 30_000 + ms))),
  slowAdmission: onKubeVirt((infra, { ms }, universe) => (infra.heldUntil = until(universe, 60_000 + ms))),
  slowPull: onKubeVirt((infra, { ms }, universe) => (infra.kubelets.coldUntil = until(universe, 60_000 + ms))),
  decoyStops: ({ infra, decoy }) => decoy !== undefined && runs(decoy) && infra.stop(decoy),
  nodelessVm(universe, { ms, pick }) {
    const [off, step] = pick([[true], [true, "start"], [false], [false, "stop"], [false, "crash"]] as const);
    const machine = universe.addNodelessMachine(off);
    return step && universe.forAWhile(ms, () => universe.infra[step](machine));
  },
  deleteRecord(universe, { node }) {
    if (universe.misled === node) return false;
    universe.outstanding.recordDeleted(node);
    return universe.api.nodevms.remove(node);
  },
  denyPodDeletions: ({ api }) => (api.protectsPods = true),
  slowTasks: ({ infra }) => infra instanceof VSphere && (infra.slowTasks = true),

  apiOutage(universe, { ms, pick }) {
    // One that fits between two of the bridge's renewals shows only as a kubelet's missed heartbeat.
    if (ms <= UNSEEN_OUTAGE_MS && !universe.machines.every((each) => universe.maySilence(each))) return false;
    universe.api.server.outage(ms, pick(["unreachable", "timeout", "server"]));
    return universe.kernel.after(ms, universe.pokeAll);
  },
  apiRestored(universe, { ms }) {
    const { api, kernel } = universe;
    const restore = api.backUp();
    kernel.after(ms, () => {
      if (!restore()) return;
      universe.note("etcd is restored");
      api.server.outage(3000, "unreachable");
    });
    return universe.forAWhile(ms + 3000, () => {});
  },
  infraOutage: ({ infra }, { ms, pick }) =>
    infra.server.outage(ms, pick(["unreachable", "timeout", "server", "denied"])),
  apiErrors: (universe, { ms }) => (universe.api.server.flakyUntil = until(universe, ms)),
  infraErrors: (universe, { ms }) => (universe.infra.server.flakyUntil = until(universe, ms)),
  apiSlow: (universe, { ms }) => (universe.api.server.slowUntil = until(universe, ms)),
  infraSlow: (universe, { ms }) => (universe.infra.server.slowUntil = until(universe, ms)),
  apiMute: (universe, { ms }) => (universe.api.server.muteUntil = until(universe, 2 * ms)),
  infraMute: (universe, { ms }) => (universe.infra.server.muteUntil = until(universe, 2 * ms)),
  apiCrawls: ({ api }) => (api.server.latencyMs = 3000),
  infraCrawls: ({ infra }, { pick }) => (infra.server.latencyMs = pick([5000, 12_000])),
  apiThrottles: ({ api }) => (api.server.throttles = true),
  infraThrottles: ({ infra }) => (infra.server.throttles = true),
  staleWatch: onWatches("stall"),
  lostWatch: onWatches("cut"),

  leaderCrashes: onLeader((universe, index, ms) => {
    universe.replicas[index].process.dead = true;
    universe.forAWhile(ms / 4, () => universe.startReplica(index));
  }),
  leaderRestarts: onLeader((universe, index) => {
    universe.replicas[index].close();
    universe.startReplica(index);
  }),
  leaderFreezes: onLeader(({ replicas }, index, ms) => replicas[index].process.freeze(ms / 2, false)),
  leaderSuspended: onLeader(({ replicas }, index, ms) => replicas[index].process.freeze(ms / 4, true)),
  leaderCutOff: onLeader((universe, index, ms) => {
    const { process } = universe.replicas[index];
    process.cutUntil = until(universe, ms);
    for (const watch of [...universe.api.server.watches, ...universe.infra.server.watches]) {
      if (watch.process === process) watch.stall(ms);
    }
  }),

  pause: (universe, { ms }) => pause(universe, 2 * ms),
  recover: request(),
  recoverPowerOff: request("powerOff"),
  recoverOrphans: request("detachOrphans"),
  recoverFenced: request("confirmFenced"),
  withdraw: ({ api }, { node }) =>
    api.nodevms.get(node)?.spec.request !== undefined && api.patch(api.nodevms, node, { spec: { request: null } }),
};

export function pause({ api, kernel, checks }: Universe, ms: number) {
  const annotations = { "nodebridge.io/paused-until": wallTime(kernel.now + ms) };
  checks.pausedSince = kernel.now;
  checks.pausedUntil = kernel.now + ms;
  return api.patch(api.leaderLeases, LEASE.name, { metadata: { annotations } }) !== undefined;
}

/** These never end, and a recovery has to finish all the same. */
export const LASTING = ["apiCrawls", "infraCrawls", "apiThrottles", "infraThrottles", "slowTasks", "denyPodDeletions"];
export const FAULT_KINDS = [...Object.keys(OF_A_NODE), ...Object.keys(OTHERS)];

export function inflict(universe: Universe, kind: string, target: Target) {
  if (HOST_FAULT_KINDS.includes(kind)) return inflictOnHosts(universe, kind, target);
  if (kind in OF_A_NODE && !universe.maySilence(target.machine)) return false;
  return (OF_A_NODE[kind] ?? OTHERS[kind])(universe, target) !== false;
}
