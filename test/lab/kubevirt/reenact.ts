/** Does to the stand-in what was done to the real KubeVirt in a recording, and compares what follows. */
import { expect } from "vitest";
import { isEvent, type Line, loadRecording, type Recording } from "../../providers/kubevirt/recorded/load.ts";
import { eventually } from "../wait.ts";
import type { KubeVirtInfra, Variant } from "./index.ts";
import { callSubresource } from "./install.ts";
import { DOMAIN, isUnschedulable, NAMESPACE, PODS, VMIS, VMS } from "./objects.ts";
import { Tracks } from "./tracks.ts";

/** Where the recording's first patch met KubeVirt between two VMIs. The stand-in is held at the same point. */
const PATCHED_DURING: Record<string, "start" | "create" | "cache"> = {
  "crash-always-slow-controller": "start",
  "crash-rerun-slow-controller": "start",
  "host-fenced-with-migration-target": "start",
  "create-in-flight-legacy": "create",
  "create-in-flight-declarative": "create",
  "create-in-flight-natural": "cache",
  "boot-hotplug-restart-declarative": "cache",
};

/** The last state of each kind of object, once the VM runs with its disk. */
const RUNNING = {
  "VM 1 disks": "disk 1",
  "VM 1 volume requests": "",
  "VMI 1 disk 1": "Ready",
  "hp-volume 1 phase": "Running",
};
/** It ends before the next guest boots. */
const CUT_SHORT = "create-in-flight-natural";
/** After this long with no change of state, the real KubeVirt had nothing left to do. */
const AT_REST_SECONDS = 8;

/** Cause and effect across objects. Other pairs race on a real cluster, and the recordings have them both ways. */
export const ORDERED = [
  ["VM 1 strategy: Halted", "VMI 1 object: deleting"],
  ["VM 1 object: deleting", "VMI 1 object: deleting"],
  ["VMI 1 object: deleting", "launcher 1 object: deleting"],
  ["launcher 1 compute: Completed", "launcher 1 object: gone"],
  ["launcher 1 object: gone", "VMI 1 object: gone"],
  ["launcher 1 phase: Failed", "VMI 1 phase: Failed"],
  ["launcher 1 ready: false", "VMI 1 object: gone"],
  ["hp-volume 1 object: gone", "VMI 1 disk 1: unlisted"],
  ["VMI 1 disk 1: unlisted", "VMI 1 phase: Failed"],
  ["hp-volume 2 phase: Running", "VMI 1 disk 2: Ready"],
  ["VMI 1 disk 2: UnMountedFromPod", "hp-volume 2 object: gone"],
  ["hp-volume 3 phase: Running", "hp-volume 2 object: gone"],
  ["hp-volume 2 object: gone", "VMI 1 disk 2: unlisted"],
  ["VMI 1 object: gone", "VM 1 object: gone"],
  ["VMI 1 object: gone", "VMI 2 object: exists"],
  ["VM 1 disks: ", "VMI 2 object: exists"],
  ["launcher 2 object: exists", "VMI 2 phase: Scheduling"],
  ["launcher 2 compute: running", "VMI 2 phase: Scheduled"],
  ["hp-volume 2 phase: Running", "VMI 2 phase: Running"],
  ["VMI 2 phase: Running", "VMI 2 ready: true"],
  ["VMI 2 ready: true", "VMI 2 disks: "],
] as const;

/** One watch of each kind for all re-enactments, as a controller's cache would skip versions. */
export async function watchAll({ admin }: KubeVirtInfra, signal: AbortSignal) {
  const listeners = new Map<string, (kind: string, type: string, object: any) => void>();
  const kinds = { VirtualMachine: VMS, VirtualMachineInstance: VMIS, Pod: PODS };
  for (const [kind, resource] of Object.entries(kinds)) {
    const selection = { namespace: NAMESPACE };
    const resourceVersion = await admin.listPages(resource, selection, () => {});
    const onEvent = ({ type, object }: any) => {
      const { name, annotations } = object.metadata;
      listeners.get(annotations?.[DOMAIN] ?? annotations?.["lab/vm"] ?? name)?.(kind, type, object);
    };
    const options = { resourceVersion, timeoutSeconds: 3600, signal, onOpen() {}, onEvent };
    admin.watch(resource, selection, options).catch((error) => (signal.aborted ? undefined : Promise.reject(error)));
  }
  return listeners;
}

/** Gives the pairs of `ORDERED` that this recording has. */
export async function reenact(cluster: KubeVirtInfra, watches: Awaited<ReturnType<typeof watchAll>>, name: string) {
  const recording = loadRecording(name);
  const { world } = cluster;
  const [real, ours] = [new Tracks(), new Tracks()];
  watches.set(name, (kind, type, object) => ours.event(kind, type, object));
  const act = await setUp(cluster, name, recording);
  // All but two recordings begin with a VM that runs, so the stand-in's way there is left out.
  const fromBirth = name.startsWith("boot-");
  const last = (track: string) => ours.states[track]?.at(-1);
  await eventually(() => expect(Object.keys(RUNNING).map(last)).toEqual(Object.values(RUNNING)));
  if (!fromBirth) ours.forgetHistory();

  const compare = async (exactly: boolean) => {
    await world.settled(name);
    const qemu = world.guests(name).flatMap(({ end }) => (end ? ["running", end] : ["running"]));
    await eventually(() => {
      const [wanted, got] = [comparable(real.states, fromBirth), comparable({ ...ours.states, qemu }, fromBirth)];
      const soFar = Object.entries(wanted).map(([track, states]) => [track, got[track]?.slice(0, states.length)]);
      expect(exactly ? got : Object.fromEntries(soFar)).toEqual(wanted);
    });
  };

  let changedAt = 0;
  if (!fromBirth) real.note("qemu", "running");
  for (const line of recording.lines) {
    const before = JSON.stringify(real.states);
    const action = act(line);
    if (action) {
      // A write that came while KubeVirt was still busy finds the stand-in further on, or held on the way.
      if (line.t > 0.5 && !PATCHED_DURING[name] && isWrite(line)) await compare(line.t - changedAt > AT_REST_SECONDS);
      await world.settled(name);
      await action();
    }
    const truth = "note" in line ? /^truth: qemu on \S+ is (?:off \((.*)\)|running)/.exec(line.note) : null;
    if (truth) real.note("qemu", truth[1] ?? "running");
    if (isEvent(line) && line.kind !== "Node") real.event(line.kind, line.type, line.object);
    if (action || JSON.stringify(real.states) !== before) changedAt = line.t;
  }
  await compare(name !== CUT_SHORT);

  const holds = ({ versions }: Tracks, [first, then]: (typeof ORDERED)[number]) =>
    versions.get(first)! < versions.get(then)!;
  const pairs = ORDERED.filter((pair) => holds(real, pair));
  expect(pairs.filter((pair) => !holds(ours, pair))).toEqual([]);
  return pairs;
}

const isWrite = (line: Line) => "bridgeWrote" in line || ("note" in line && line.note.startsWith("operator"));

/** Leaves out the passing states that the recordings show only some of the time. */
function comparable(states: Record<string, string[]>, fromBirth: boolean): Record<string, string[]> {
  const passing = (track: string, state: string, before = "") =>
    // Some recordings begin a moment before the first disk is Ready.
    (track === "VMI 1 disk 1" && state === "AttachedToNode" && !fromBirth) ||
    // With no other disk to keep it, the pod may go before this is written.
    (track === "VMI 2 disk 1" && state === "Detaching") ||
    // Two requests may be dropped one by one.
    (track === "VM 1 volume requests" && state !== "" && before.includes(","));
  return Object.fromEntries(
    Object.entries(states).map(([track, list]) => [
      track,
      list.filter((state, index) => !passing(track, state, list[index - 1])),
    ]),
  );
}

/** Makes the recording's VM, and gives what each of its lines asks to be done. */
async function setUp(cluster: KubeVirtInfra, vm: string, { runStrategy, hotplug }: Recording) {
  const infra = cluster.variant({
    runStrategy: runStrategy as Variant["runStrategy"],
    hotplug: hotplug.startsWith("legacy") ? "legacy" : "declarative",
    evictionStrategy: vm.includes("external") ? "External" : vm.includes("migration") ? "LiveMigrate" : "None",
  });
  const { world, plane } = infra;
  const host = `host-of-${vm}`;
  const [disk, second] = [`${vm}-disk-1`, `${vm}-disk-2`];
  // The first boot of this one waited for a host.
  const waits = vm === "boot-hotplug-orphan-legacy";
  if (waits) infra.leaveNoRoom(vm);
  const created = infra.createVm(vm, { host });
  if (waits) await world.settled(vm, () => isUnschedulable(world.vmis.get(vm))).then(() => infra.makeRoom(vm));
  const [{ csiNodeId }] = await Promise.all([created, infra.createDisk(disk), infra.createDisk(second)]);
  await infra.publish(disk, csiNodeId);
  await world.settled(vm);

  const during = PATCHED_DURING[vm];
  let release = during && infra.hold(vm, during === "cache" ? "start" : during);
  const patch = async (operations: object[]) => {
    const thaw = during === "cache" ? infra.hold(vm, "cache") : undefined;
    await world.vms.patch(vm, operations);
    if (!thaw) await world.settled(vm);
    release?.();
    release = undefined;
    if (thaw) await world.until(vm, () => world.vmis.get(vm)).then(thaw);
  };
  const call = async (resource: string, action: string, body: object, code = 202) => {
    const accept = code === 406 ? "application/json" : "application/json, */*";
    expect(await callSubresource(plane, `${resource}/${vm}/${action}`, body, accept)).toBe(code);
  };
  const power = (action: string) => () => call("virtualmachines", action, {});
  let cancelMigration: () => Promise<void>;
  const requestVolumes = async () => {
    const calls = [() => infra.unpublish(disk, csiNodeId), () => infra.publish(second, csiNodeId)];
    for (const [index, each] of (runStrategy === "Once" ? calls.toReversed() : calls).entries()) {
      // Neither call can end while the finished VMI is there.
      each().catch(() => {});
      await world.until(vm, () => world.vms.get(vm).status.volumeRequests?.length > index);
    }
  };

  const notes: [RegExp, () => unknown][] = [
    [/^operator: stop/, power("stop")],
    [/^operator: start/, power("start")],
    [/^operator: restart/, power("restart")],
    [/^operator: delete VM/, () => infra.deleteVm(vm)],
    [/^operator: evict/, () => infra.evict(vm)],
    [/^operator.* delete the VMI/, () => world.vmis.delete(world.vmis.get(vm))],
    [/^operator: kubectl drain/, () => (infra.leaveNoRoom(vm), infra.evict(vm))],
    [/^operator: .* is cordoned/, () => infra.leaveNoRoom(vm)],
    [/^operator: migrate/, async () => (cancelMigration = await infra.migrateInVain(vm))],
    [/^operator: cancel the migration/, () => cancelMigration()],
    [/^operator: host tainted .*out-of-service/, () => infra.taintHost(host)],
    [/^operator: host tainted .*drain/, () => infra.drainHost(host)],
    [/^operator: host annotated fenced/, () => infra.declareFenced(host)],
    [/^operator: .* Node is deleted/, () => infra.deleteHost(host)],
    [/^truth: .*\(crashed\)/, () => infra.crash(vm)],
    // Where something else asked for the shutdown, it has happened by now.
    [/^truth: .*\(shutdown\)/, () => world.guests(vm).length === 1 && world.alive(vm) && infra.shutDown(vm)],
    [/^truth: .*\(host lost power\)/, () => infra.loseHost(host, "die").then(() => infra.makeRoom(vm))],
    [/^truth: the host is cut off/, () => infra.loseHost(host, "live")],
    [/^truth: the host is back/, () => infra.restoreHost(host)],
    [/^truth: .*readiness probe fails/, () => infra.failProbe(vm)],
    [/^an attach of/, () => infra.publish(second, csiNodeId)],
    [/^the CSI driver asks/, requestVolumes],
  ];

  let driverDetaches = vm === "no-patch-right-legacy";
  return (line: Line): (() => unknown) | undefined => {
    if ("note" in line) {
      const action = notes.find(([pattern]) => pattern.test(line.note))?.[1];
      if (!action && line.note.startsWith("operator")) throw new Error(`Nothing re-enacts "${line.note}"`);
      return action;
    }
    if (driverDetaches && isEvent(line) && line.object.status?.volumeRequests) {
      driverDetaches = false;
      return () => infra.unpublish(disk, csiNodeId);
    }
    if (!("bridgeWrote" in line)) return undefined;
    const [, verb, resource, action, code, body] = /^(\w+) (\w+)\/?(\w*) (\d+) ?(.*)/.exec(line.bridgeWrote)!;
    if (action) {
      const options = { stop: { gracePeriod: 0 }, removevolume: { name: second } }[action] ?? {};
      return () => call(resource!, action, options, Number(code));
    }
    if (code !== "200") return undefined;
    return verb === "delete" ? () => world.vmis.delete(world.vmis.get(vm)) : () => patch(JSON.parse(body!));
  };
}
