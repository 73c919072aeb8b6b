import { describe, expect, it } from "vitest";
import { KubeError } from "../../../src/kube/errors.ts";
import { attachmentPod, crashed, DISK, healthy, host, pod, unschedulable, UUID, vm, vmi } from "./objects.ts";
import { Rig, type RigOptions, W0 } from "./rig.ts";

interface Row extends RigOptions {
  when: string;
  /** What the cluster holds at each inspection, or milliseconds to let pass. */
  history: (any[] | number)[];
  want: string;
  fenceable?: true;
}

const lost = host({ ready: false });
const fenced = host({ ready: false, fenced: "boot-id" });
const beaten = host({ beatAtMs: 50_000 });
const failed = vmi({ phase: "Failed" });
const ended = pod({ ended: "Error" });
const second = [
  vmi({ uid: "boot-2", host: "h2" }),
  pod({ uid: "pod-2", of: "boot-2", host: "h2" }),
  host({ name: "h2" }),
];
const secondCrashed = [
  vmi({ uid: "boot-2", host: "h2", phase: "Failed" }),
  pod({ uid: "pod-2", of: "boot-2", host: "h2", ended: "Error" }),
  host({ name: "h2" }),
];
const away = { migrationState: { completed: true, sourceState: {}, targetState: { syncAddress: "a:1" } } };
const h2 = host({ name: "h2" });
const withPods = (uids: string[], options = {}, status = {}) =>
  vmi({
    ...options,
    status: { activePods: Object.fromEntries(uids.map((uid) => [uid, uid === "pod-1" ? "h1" : "h2"])), ...status },
  });
const target = (options = {}) => pod({ uid: "pod-2", host: "h2", waiting: true, ...options });
const targetPending = [vm(), withPods(["pod-1", "pod-2"]), pod(), target()];
const handedOver = { migrationState: { targetNode: "h2", failed: true } };
const pullFails = unschedulable({
  status: { conditions: [{ type: "Synchronized", status: "False", reason: "ImagePullBackOff" }] },
});
const nextPod = (options = {}) => pod({ uid: "pod-2", of: "boot-2", waiting: true, ...options });
const trustTaint = { trustHostTaint: true };

// prettier-ignore
const ROWS: Row[] = [
  { when: "all is well", history: [healthy()], want: "running VmRunning" },
  { when: "all is well and hosts can't be read", blind: true, history: [healthy()], want: "running VmRunning" },
  { when: "it is starting", history: [[vm(), vmi({ phase: "Pending", host: null })]], want: "running VmStarting" },
  { when: "it is paused", history: [[host(), vm(), vmi({ paused: true }), pod()]], want: "running VmPaused" },
  { when: "it migrates", history: [[host(), vm(), vmi({ ready: false, status: { migrationState: {} } }), pod()]], want: "running VmMigrating" },
  { when: "it is shutting down", history: [[host(), vm(), vmi({ deleting: true }), pod({ deleting: true })]], want: "running VmStopping" },
  { when: "a new instance follows one that is unproven", history: [healthy(), [lost, vm(), ...second]], want: "running VmRunning" },
  { when: "D5 it is not Ready, while compute runs on a Ready host", history: [[host(), vm(), vmi({ ready: false }), pod()]], want: "running VmRunning" },
  { when: "D5 its kubelet reports a failed probe, and hosts can't be read", blind: true, history: [[vm(), vmi({ ready: false }), pod({ ready: false })]], want: "running VmRunning" },
  { when: "D5 its pod is being evicted", history: [[host(), vm(), vmi({ ready: false }), pod({ deleting: true })]], want: "running VmStopping" },
  { when: "it is not Ready, and compute has ended", history: [[host(), vm(), vmi({ ready: false }), ended]], want: "unknown InstanceNotReady" },
  { when: "it is not Ready and hosts can't be read", blind: true, history: [[vm(), vmi({ ready: false }), pod()]], want: "unknown InstanceNotReady", fenceable: true },
  { when: "a shutdown outlasts its grace and hosts can't be read", blind: true, history: [[vm(), vmi({ deleting: true }), pod({ deleting: true })], 60_000], want: "unknown InstanceNotReady", fenceable: true },
  { when: "its host is not Ready", history: [[lost, vm(), vmi(), pod()]], want: "unknown HostUnreachable", fenceable: true },
  { when: "its host's Node was deleted", history: [[vm(), vmi(), pod()]], want: "unknown HostUnreachable", fenceable: true },
  { when: "its host is lost in a migration to a healthy one", history: [[lost, host({ name: "h2" }), vm(), vmi(), pod(), pod({ uid: "pod-2", host: "h2" })]], want: "unknown HostUnreachable" },
  { when: "it migrated to another cluster", history: [[host(), vm(), vmi({ phase: "Succeeded", status: away }), ended]], want: "unknown MigratedAway" },
  { when: "it migrated to another cluster, and the marker has gone", history: [[host(), vm(), vmi({ phase: "Succeeded", status: away }), ended], [host(), vm()]], want: "unknown MigratedAway" },
  { when: "it is outside vmSelector", history: [crashed({ cluster: "b" })], want: "unknown OutsideSelector" },

  { when: "P1: compute terminated", history: [crashed()], want: "stopped VmStopped" },
  { when: "P1 with no access to hosts", blind: true, history: [crashed()], want: "stopped VmStopped" },
  { when: "P1 was seen, and the pod has gone", history: [crashed(), [host(), vm()]], want: "stopped VmStopped" },
  { when: "P1 was seen, and the VM has gone", history: [crashed(), [host()]], want: "gone VmGone" },
  { when: "P1 was seen, and a new VM of the name runs", history: [crashed(), [host(), vm({ uid: "vm-2" }), vmi({ uid: "boot-2", owner: "vm-2" }), pod({ uid: "pod-2", of: "boot-2" })]], want: "gone VmGone" },
  { when: "the VM has gone but its instance runs on, orphaned", history: [healthy(), [host(), vmi({ owner: null }), pod()]], want: "running VmRunning" },
  { when: "the instance failed before any host took it", history: [crashed(), [vm(), vmi({ uid: "boot-2", phase: "Failed", host: null })]], want: "stopped VmStopped" },
  { when: "the instance is Failed but compute runs", history: [[host(), vm(), failed, pod()]], want: "unknown LauncherNotTerminated" },
  { when: "only the pod's phase says Failed", history: [[lost, vm(), failed, pod({ phase: "Failed" })]], want: "unknown HostUnreachable", fenceable: true },
  { when: "only a migration's source pod has terminated", history: [[host(), host({ name: "h2" }), vm(), failed, ended, pod({ uid: "pod-2", host: "h2" })]], want: "unknown LauncherNotTerminated" },
  { when: "this boot ended but an earlier one was on a lost host", history: [healthy(), [lost, vm(), ...secondCrashed]], want: "unknown HostUnreachable", fenceable: true },

  { when: "D3 the next instance has no host", history: [crashed(), [vm(), unschedulable(), nextPod({ host: null })]], want: "stopped VmStopped" },
  { when: "D3 the next instance can't pull its image", blind: true, history: [crashed(), [vm(), pullFails, nextPod()]], want: "stopped VmStopped" },
  { when: "D3 that instance was deleted, and its pod went with no status", blind: true, history: [crashed(), [vm(), pullFails, nextPod()], [vm(), unschedulable({ deleting: true }), nextPod()], [vm()]], want: "stopped VmStopped" },
  { when: "D3 its launcher has started after all", history: [crashed(), [host(), vm(), unschedulable(), nextPod({ waiting: false })]], want: "running VmStarting" },
  { when: "D3 it has been handed to a host, and still shows its condition", history: [crashed(), [host(), vm(), unschedulable({ host: "h1" })]], want: "running VmStarting" },
  { when: "D3 its phase says that it runs, and it names no host", history: [crashed(), [vm(), unschedulable({ phase: "Scheduled" })]], want: "running VmStarting" },
  { when: "D3 it waits for a guest from another cluster", history: [crashed(), [vm(), unschedulable({ status: { ...unschedulable().status, migrationState: {} } })]], want: "running VmStarting" },
  { when: "D3 it has been slow to find a host, and gives no reason", history: [crashed(), [vm(), unschedulable({ status: {} }), nextPod()], 119_000], want: "running VmStarting" },
  { when: "D3 it has been too slow", history: [crashed(), [vm(), unschedulable({ status: {} }), nextPod()], 120_000], want: "stopped VmStopped" },
  { when: "D3 it has no VM, and could still start", history: [crashed(), [host(), unschedulable()]], want: "running VmStarting" },
  { when: "D3 the last qemu is on a lost host", history: [healthy(), [lost, vm(), unschedulable()]], want: "unknown HostUnreachable", fenceable: true },
  { when: "D3 we never saw the last qemu", history: [[host(), vm(), unschedulable()]], want: "unknown AbsenceUnconfirmed" },
  { when: "D3 we never saw it, and the absence rule holds", history: [[host(), vm(), unschedulable()], 120_000], want: "stopped VmStopped" },
  { when: "D3 we never saw it, and a host is silent", history: [[lost, vm(), unschedulable()], 120_000], want: "unknown SilentHost", fenceable: true },
  { when: "D3 the end of an instance that never ran says nothing of that host", history: [[lost, vm(), unschedulable({ phase: "Failed" })], [lost, vm()], 120_000], want: "unknown SilentHost", fenceable: true },

  { when: "D4 a migration was cancelled while its target was pending", blind: true, history: [targetPending, [vm(), withPods(["pod-1", "pod-2"]), pod(), target({ ended: "ContainerStatusUnknown" })], healthy(), crashed()], want: "stopped VmStopped" },
  { when: "D4 the temporary pod of first-consumer storage was force-deleted", blind: true, history: [[vm(), vmi({ phase: "Pending", host: null }), pod({ uid: "pod-0", temporary: true })], healthy(), crashed()], want: "stopped VmStopped" },
  { when: "D4 the temporary pod does not stand for the launcher on its host", blind: true, history: [[vm(), vmi({ phase: "Pending", host: null }), pod({ uid: "pod-0", temporary: true })], [vm(), failed]], want: "unknown HostsUnreadable", fenceable: true },
  { when: "D4 the target was handed the migration while we did not look", blind: true, history: [targetPending, [vm(), withPods(["pod-1"], { phase: "Failed" }, handedOver), ended]], want: "unknown HostsUnreadable", fenceable: true },
  { when: "D4 the target's container ran", blind: true, history: [targetPending, [...targetPending.slice(0, 3), target({ waiting: false })], healthy(), crashed()], want: "unknown HostsUnreadable", fenceable: true },
  { when: "D4 we know the target only from the instance", blind: true, history: [targetPending.slice(0, 3), healthy(), crashed()], want: "unknown HostsUnreadable", fenceable: true },
  { when: "D4 a pending launcher and its instance went unseen", blind: true, history: [[vm(), vmi({ phase: "Scheduling", host: null }), pod({ waiting: true })], [vm()]], want: "unknown HostsUnreadable", fenceable: true },

  { when: "P2: the pod has gone, and the host has beaten past the grace", history: [healthy(), [host(), vm(), failed], 60_000, [beaten, vm(), failed]], want: "stopped VmStopped" },
  { when: "P2 with the VM deleted", history: [healthy(), [host()], 60_000, [beaten]], want: "gone VmGone" },
  { when: "P2 lacks the grace", history: [healthy(), [host(), vm(), failed], 59_000, [beaten, vm(), failed]], want: "unknown AwaitingHost" },
  { when: "P2's host has only just come back", history: [healthy(), [lost, vm(), failed], 60_000, [beaten, vm(), failed], 59_000], want: "unknown AwaitingHost" },
  { when: "P2's host beat only as it came back, and may be cut off again", history: [healthy(), [lost, vm(), failed], 60_000, [beaten, vm(), failed], 60_000], want: "unknown AwaitingHost" },
  { when: "P2's host has been back for the grace", history: [healthy(), [lost, vm(), failed], 60_000, [beaten, vm(), failed], 60_000, [host({ beatAtMs: 120_000 }), vm(), failed]], want: "stopped VmStopped" },
  { when: "P2 lacks the heartbeat", history: [healthy(), [host(), vm(), failed], 200_000], want: "unknown AwaitingHost" },
  { when: "P2 has a heartbeat but no Ready kubelet", history: [healthy(), [host(), vm(), failed], 60_000, [host({ ready: false, beatAtMs: 50_000 }), vm(), failed]], want: "unknown HostUnreachable", fenceable: true },
  { when: "the kubelet lost the container", history: [[host(), vm(), failed, pod({ ended: "ContainerStatusUnknown" })]], want: "unknown AwaitingHost" },
  { when: "the kubelet lost the container, and P2 follows", history: [[host(), vm(), failed, pod({ ended: "ContainerStatusUnknown" })], 60_000, [beaten, vm(), failed, pod({ ended: "ContainerStatusUnknown" })]], want: "stopped VmStopped" },
  { when: "the pod was force-deleted with its host's Node", history: [healthy(), [vm(), failed], 600_000], want: "unknown HostUnreachable", fenceable: true },
  { when: "the pod has gone and hosts can't be read", blind: true, history: [healthy(), [vm(), failed], 600_000], want: "unknown HostsUnreadable", fenceable: true },
  { when: "the same with trustAbsence, too soon", blind: true, config: { trustAbsence: true }, history: [healthy(), [vm(), failed], 119_000], want: "unknown AbsenceUnconfirmed" },
  { when: "the same with trustAbsence", blind: true, config: { trustAbsence: true }, history: [healthy(), [vm(), failed], 120_000], want: "stopped VmStopped" },
  { when: "trustAbsence does not excuse a host that is seen to be lost", config: { trustAbsence: true }, history: [healthy(), [lost, vm(), failed], 600_000], want: "unknown HostUnreachable", fenceable: true },

  { when: "P3: the host is declared fenced, and the phase is stale", history: [[fenced, vm(), vmi(), pod()]], want: "stopped VmStopped" },
  { when: "P3 outlasts the host's next boot", history: [healthy(), [fenced, vm(), failed], [host({ bootId: "next" }), vm(), failed]], want: "stopped VmStopped" },
  { when: "the declaration is withdrawn while the pod is there", history: [[fenced, vm(), vmi(), pod()], [lost, vm(), vmi(), pod()]], want: "unknown HostUnreachable", fenceable: true },
  { when: "the declaration is for an earlier boot of the host", history: [[host({ ready: false, fenced: "old" }), vm(), vmi(), pod()]], want: "unknown HostUnreachable", fenceable: true },
  { when: "the declared host is Ready", history: [[host({ fenced: "boot-id" }), vm(), vmi(), pod()]], want: "running VmRunning" },
  { when: "only one of a migration's two hosts is fenced", history: [[fenced, h2, vm(), vmi(), pod(), pod({ uid: "pod-2", host: "h2" })]], want: "unknown MigrationTargetRemains" },
  { when: "D8 the fenced host's migration target has vanished", history: [[fenced, h2, vm(), vmi(), pod(), target({ waiting: false })], [fenced, h2, vm(), vmi(), pod()]], want: "unknown AwaitingHost" },
  { when: "D8 compute ended just before its host died and was fenced", history: [[fenced, vm(), vmi(), ended]], want: "stopped VmStopped" },
  { when: "D6 P2 waits for a virt-handler that has left the host", history: [healthy(), [host(), vm(), failed], 360_000], want: "unknown AwaitingHost", fenceable: true },
  { when: "the host is tainted, as Harvester does on a timer", history: [healthy(), [host({ ready: false, tainted: true }), vm(), failed]], want: "unknown HostUnreachable", fenceable: true },
  { when: "the host is tainted, with trustHostTaint", config: trustTaint, history: [healthy(), [host({ ready: false, tainted: true }), vm(), failed]], want: "stopped VmStopped" },

  { when: "a stopped VM was never seen running, at first", history: [[host(), vm()]], want: "unknown AbsenceUnconfirmed" },
  { when: "a stopped VM was never seen running", history: [[host(), vm()], 120_000], want: "stopped VmStopped" },
  { when: "a stopped VM was never seen running, and a host is silent", history: [[lost, vm()], 120_000], want: "unknown SilentHost", fenceable: true },
  { when: "a stopped VM was never seen running, and its launcher lingers", history: [[host(), vm(), pod()], 120_000], want: "unknown LauncherNotTerminated|StrayLauncher" },
];

async function play(rig: Rig, history: Row["history"], ref = W0) {
  let inspection;
  for (const step of history)
    inspection = await (typeof step === "number" ? rig.pass(step) : rig.set(step)).inspect({}, ref);
  return inspection!;
}

function expectRow({ state, reason, fenceable, remedy }: any, row: Pick<Row, "want" | "fenceable">) {
  const [wantedState, wantedReason] = row.want.split(" ");
  expect({ state, reason }).toEqual({ state: wantedState, reason: expect.stringMatching(`^(${wantedReason})$`) });
  expect(fenceable || undefined).toBe(row.fenceable);
  if (state === "unknown") expect(remedy).not.toBe("");
}

describe.each([
  { how: "with a watch", watching: true },
  { how: "by fresh reads alone", watching: false },
])("the decision table, $how", ({ watching }) => {
  it.each(ROWS)("$when: $want", async (row) => {
    const rig = new Rig(row);
    if (watching) await rig.watch();
    expectRow(await play(rig, row.history), row);
    if (watching) expectRow(await rig.inspect({ fresh: false }), row);
    expect(rig.writes).toEqual([]);
  });
});

describe("a VM that was deleted before we saw it", () => {
  const missing = { id: `?name:w0,uuid:${UUID}`, name: "w0" };
  const other = { name: "w1", uuid: "00000000-0000-4000-8000-000000000001" };
  const otherRuns = [
    vm({ ...other, uid: "vm-9" }),
    vmi({ ...other, uid: "boot-9", owner: "vm-9" }),
    pod({ uid: "pod-9", of: "boot-9", vm: "w1" }),
  ];

  // prettier-ignore
  it.each<Row>([
    { when: "one read", history: [[host()]], want: "unknown AbsenceUnconfirmed" },
    { when: "two reads, too close", history: [[host()], 119_999], want: "unknown AbsenceUnconfirmed" },
    { when: "two reads absenceGrace apart", history: [[host()], 120_000], want: "gone VmGone" },
    { when: "a short absenceGrace is used as given", config: { absenceGrace: "1s" }, history: [[host()], 1000], want: "gone VmGone" },
    { when: "the disk has moved to another VM that runs", history: [[host(), ...otherRuns, attachmentPod({ owner: "pod-9" })], 120_000], want: "gone VmGone" },
    { when: "a host is not Ready", history: [[lost], 120_000], want: "unknown SilentHost", fenceable: true },
    { when: "D6 a Ready host's heartbeat is stale", history: [[host()], 300_000], want: "gone VmGone" },
    { when: "a host was silent between the reads", history: [[host()], 60_000, [lost], [host()], 60_000], want: "unknown AbsenceUnconfirmed" },
    { when: "the silent host is declared fenced", history: [[fenced, pod()], 120_000], want: "gone VmGone" },
    { when: "hosts can't be read", blind: true, history: [[], 120_000], want: "unknown HostsUnreadable", fenceable: true },
    { when: "hosts can't be read, with trustAbsence", blind: true, config: { trustAbsence: true }, history: [[], 120_000], want: "gone VmGone" },
    { when: "a launcher pod has no instance", history: [[host(), pod({ vm: "any" })], 120_000], want: "unknown StrayLauncher" },
    { when: "an attachment pod names the claim", history: [[host(), attachmentPod()], 120_000], want: "unknown DiskStillHeld" },
    { when: "a stopped VM of another name has the disk", history: [[host(), otherRuns[0]], 120_000], want: "unknown DiskStillHeld" },
    { when: "a VM has the firmware UUID", history: [[host(), vm({ name: "renamed", disks: [] })], 120_000], want: "unknown VmAppeared" },
  ])("$when: $want", async (row) => {
    const inspection = await play(new Rig(row), row.history, missing);
    expectRow(inspection, row);
    expect(inspection.unidentified).toEqual(inspection.state === "gone" ? undefined : ["pvc-1"]);
  });

  it("waits while the infra cluster has the claim attached to a host", async () => {
    const rig = new Rig();
    rig.attachments = [{ name: "csi-1", host: "h1", persistentVolume: "pv-pvc-1" }];
    expect(await play(rig, [[host()], 120_000], missing)).toMatchObject({ reason: "DiskStillHeld" });
  });

  it.each([
    { kind: "server", afterMs: 60_000 },
    { kind: "throttled", afterMs: 60_000 },
    { kind: "server", afterMs: 120_000 },
  ] as const)("starts the wait again after a read that fails as $kind at $afterMs ms", async ({ kind, afterMs }) => {
    const rig = new Rig();
    await play(rig, [[host()], afterMs], missing);
    rig.before = () => {
      throw new KubeError(kind, "no");
    };
    await rig.inspect({}, missing);
    rig.before = () => {};
    expect(await play(rig, [60_000], missing)).toMatchObject({
      reason: "AbsenceUnconfirmed",
      settling: true,
      recheckInMs: 120_000,
    });
  });

  it("has the next leader wait again, whatever the memory says, and test every condition", async () => {
    const rig = new Rig();
    await play(rig, [[host()], 120_000], missing);
    const memory = JSON.stringify({ ...JSON.parse(rig.memory!), absent: true });
    expect((await rig.restart().inspect({ memory }, missing)).reason).toBe("AbsenceUnconfirmed");
    expect((await play(rig, [120_000], missing)).state).toBe("gone");
    expect((await rig.restart().set([lost]).inspect({}, missing)).reason).toBe("SilentHost");
  });

  describe("that two Nodes share", () => {
    const reasonFor = async (rig: Rig, nodeName: string, volumes = [DISK]) =>
      (await rig.inspect({ nodeName, volumes }, missing)).reason;

    it("is gone for one, though the other has no positive control", async () => {
      const rig = new Rig().set([host()]);
      await reasonFor(rig, "old");
      expect(await reasonFor(rig.pass(60_000), "new", [])).toBe("NoPositiveControl");
      expect(await reasonFor(rig.pass(60_000), "old")).toBe("VmGone");
    });

    it("waits again if a node loses its own positive control", async () => {
      const rig = new Rig().set([host()]);
      await reasonFor(rig, "old");
      await reasonFor(rig.pass(60_000), "old", []);
      expect(await reasonFor(rig.pass(60_000), "old")).toBe("AbsenceUnconfirmed");
    });

    it("tells one that the other's disk is still held", async () => {
      const rig = new Rig().set([host(), attachmentPod()]);
      rig.dataVolumes.set("pvc-2", DISK.serial);
      await reasonFor(rig, "new");
      expect(await reasonFor(rig, "old", [{ ...DISK, handle: "pvc-2" }])).toBe("DiskStillHeld");
    });
  });

  it.each([
    { when: "the DataVolume is missing", volumes: [{ ...DISK, handle: "pvc-2" }], controlled: false },
    { when: "the DataVolume is a copy with another UID", volumes: [{ ...DISK, serial: "other" }], controlled: false },
    { when: "the node has no volume", volumes: [], controlled: false },
    { when: "the handle is no name", volumes: [{ ...DISK, handle: "../pvc-1" }], controlled: false },
    { when: "a later volume is there", volumes: [{ ...DISK, handle: "pvc-2" }, DISK], controlled: true },
    { when: "Harvester's claim is bound", volumes: [{ ...DISK, serial: undefined }], controlled: true },
  ])("positive control: $when", async ({ volumes, controlled }) => {
    const { reason, disks } = await new Rig().set([host()]).inspect({ volumes }, missing);
    expect({ reason, disks }).toEqual(
      controlled ? { reason: "AbsenceUnconfirmed", disks: [] } : { reason: "NoPositiveControl" },
    );
  });

  it("with no volume, takes another node's VM as the control, but only once the Node has gone", async () => {
    const rig = new Rig().set([host(), ...otherRuns]);
    await rig.provider.identify({ nodeName: "w1", systemUuid: other.uuid, csiNodeIds: [], annotations: {} }, true);
    expect((await rig.inspect({ volumes: [] }, missing)).reason).toBe("NoPositiveControl");
    expect((await rig.inspect({ volumes: [], nodeExists: false }, missing)).reason).toBe("AbsenceUnconfirmed");
  });
});

it("D3 has a request wait until the next instance gets a host or stalls", async () => {
  const rig = new Rig();
  const pending = [vm(), vmi({ uid: "boot-2", phase: "Pending", host: null })];
  expect(await play(rig, [crashed(), pending])).toMatchObject({ state: "running", settling: true });
  expect((await play(rig, [[vm(), ...second]])).settling).toBeUndefined();
});

describe("D9 confirmFenced on a host whose Node has gone", () => {
  const third = [
    h2,
    vm(),
    vmi({ uid: "boot-3", host: "h2", phase: "Failed" }),
    pod({ uid: "pod-3", of: "boot-3", host: "h2", ended: "Error" }),
  ];

  // prettier-ignore
  it.each([
    { when: "a recovery began on it", death: [vm(), ...secondCrashed], confirmation: { fencedIncarnation: "boot-2", fenceActedOn: true }, want: "VmStopped" },
    { when: "it was given at that boot's own death", death: [vm()], confirmation: { fencedIncarnation: "boot-1", fenceActedOn: true }, want: "VmStopped" },
    { when: "it was withdrawn before anything was done", death: [vm(), ...secondCrashed], confirmation: { fencedIncarnation: "boot-2" }, want: "HostUnreachable" },
    { when: "it was for another boot", death: [vm(), ...secondCrashed], confirmation: { fencedIncarnation: "boot-0", fenceActedOn: true }, want: "HostUnreachable" },
    { when: "the pod was still there", death: [vm(), vmi(), pod()], confirmation: { fencedIncarnation: "boot-1", fenceActedOn: true }, want: "HostUnreachable" },
  ])("at a later death, under another leader, if $when: $want", async ({ death, confirmation, want }) => {
    const rig = new Rig();
    expect((await play(rig, [healthy(), death])).remedy).toContain("`nodebridge recover NODE --confirm-fenced w0`");
    await rig.inspect(confirmation);
    expect((await play(rig.restart(), [third])).reason).toBe(want);
  });

  it("does not outlast its request for the boot that it names", async () => {
    const rig = new Rig();
    await play(rig, [healthy(), [vm()]]);
    await rig.inspect({ fencedIncarnation: "boot-1", fenceActedOn: true });
    expect((await rig.inspect()).state).toBe("unknown");
  });

  it("is advised with no name that a tenant has made into a command", async () => {
    const { remedy } = await play(new Rig(), [healthy(), [vm()]], { ...W0, name: "w0; reboot" });
    expect(remedy).toContain("--confirm-fenced VM`");
  });

  it("lapses when the host is heard from", async () => {
    const rig = new Rig();
    await play(rig, [healthy(), [vm()]]);
    await rig.inspect({ fencedIncarnation: "boot-1", fenceActedOn: true });
    expect((await play(rig, [[host(), vm()], third])).reason).toBe("HostUnreachable");
  });
});

describe("D10 calls for a person only once it has lasted", () => {
  // prettier-ignore
  it.each([
    { when: "the instance is final before compute ends", history: [healthy(), [host(), vm(), failed, pod()]], ms: 60_000 },
    { when: "compute ends before the instance is final", history: [healthy(), [host(), vm(), vmi({ ready: false }), ended]], ms: 60_000 },
    { when: "the pod went unseen", history: [healthy(), [host(), vm()]], ms: 360_000 },
    { when: "the guest shuts down", history: [healthy(), [host(), vm(), vmi({ deleting: true }), pod({ deleting: true })]], ms: 60_000 },
    { when: "its pod is evicted, and hosts can't be read", blind: true, history: [healthy(), [vm(), vmi({ ready: false }), pod({ deleting: true })]], ms: 60_000 },
    { when: "the guest boots", history: [[vm(), vmi({ phase: "Pending", host: null })], healthy()], ms: 300_000 },
    { when: "it boots, and hosts can't be read", blind: true, history: [[vm(), vmi({ phase: "Pending", host: null })], [vm(), vmi({ ready: false }), pod()]], ms: 300_000 },
  ])("$when", async ({ history, ms, blind }) => {
    const quiet = ({ state, remedy, inTransition }: any) => (state === "running" ? inTransition === true : remedy.startsWith("Nothing"));
    const rig = new Rig({ blind });
    expect(quiet(await play(rig, history))).toBe(true);
    expect(quiet(await play(rig, [ms]))).toBe(false);
  });

  it("and never for absenceGrace", async () => {
    expect((await play(new Rig(), [[host(), vm()]])).remedy).toMatch(/^Nothing/);
  });
});

describe("D11 advises what works", () => {
  const disk = async (objects: any[]) => (await new Rig().set(objects).inspect()).disks!.at(-1)!;

  it("for a disk that stays in volumeStatus", async () => {
    const { leaving } = await disk([host(), vm({ disks: [] }), vmi({ disks: [], unplugging: ["pvc-1"] }), pod()]);
    expect(leaving).toMatchObject({ reason: "UnplugPending", message: expect.stringContaining("hp-1") });
    expect(leaving!.remedy).toContain("`virtctl restart -n ns w0`");
  });

  it("for a disk that KubeVirt does not take out of the instance", async () => {
    const unmirrored = vm({ disks: [], spec: { updateVolumesStrategy: "Migration" } });
    expect((await disk([host(), unmirrored, vmi(), pod()])).leaving?.message).toContain("updateVolumesStrategy");
    expect((await disk([host(), vm({ disks: [] }), vmi(), pod()])).leaving).toBeUndefined();
  });

  it("for an instance that runs on without its VM", async () => {
    const { unstoppable } = await play(new Rig(), [healthy(), [host(), vmi({ owner: null }), pod()]]);
    expect(unstoppable?.remedy).toContain("`kubectl delete vmi -n ns w0`");
    expect((await play(new Rig(), [healthy()])).unstoppable).toBeUndefined();
  });
});

describe("memory", () => {
  it("keeps the last boot that ran beside one that never did", async () => {
    const rig = new Rig({ blind: true });
    await play(rig, [crashed(), [vm(), unschedulable()]]);
    expect(await rig.restart().inspect()).toMatchObject({ state: "stopped", incarnation: "boot-1" });
  });

  it("keeps that a pod ran no qemu", async () => {
    const rig = new Rig({ blind: true });
    await play(rig, [targetPending, healthy()]);
    expect((await play(rig.restart(), [crashed()])).state).toBe("stopped");
  });

  it("keeps P1 in a standby that only watches", async () => {
    const leader = new Rig().set(healthy());
    const { memory } = await leader.inspect();
    const standby = await new Rig({ blind: true }).set(healthy()).watch();
    standby.set(crashed()).set([]);
    expect(await standby.inspect({ memory, volumes: [] })).toMatchObject({
      state: "gone",
      incarnation: "boot-1",
      disks: [],
    });
  });

  it("carries P1 to a new process, which first makes sure that it missed no boot on a silent host", async () => {
    const rig = new Rig().set(crashed());
    await rig.inspect();
    expect((await rig.restart().set([lost, vm()]).inspect()).reason).toBe("SilentHost");
    expect((await rig.set([host(), vm()]).inspect()).state).toBe("stopped");
    expect((await rig.set([lost, vm()]).inspect()).state).toBe("stopped");
  });

  it("is no positive control by itself", async () => {
    const rig = new Rig().set(crashed());
    await rig.inspect();
    rig.dataVolumes.clear();
    expect(await rig.restart().set([host()]).inspect()).toMatchObject({
      state: "unknown",
      reason: "NoPositiveControl",
    });
  });

  it("that claims an end is overruled by the pod, and corrected", async () => {
    const { memory } = await new Rig().set(crashed()).inspect();
    const rig = await new Rig().set([host(), vm(), failed, pod()]).watch();
    expect((await rig.inspect({ memory, fresh: false })).reason).toBe("LauncherNotTerminated");
    expect((await rig.set([lost, vm(), failed]).inspect()).reason).toBe("HostUnreachable");
  });

  it.each(["", "{", "null", '{"vm":"w0/vm-1","boots":[{"uid":"a),x in (b","order":"1","processes":[]}]}'])(
    "%j counts as none",
    async (memory) => {
      expect(await new Rig().set([host(), vm()]).inspect({ memory })).toMatchObject({
        reason: "AbsenceUnconfirmed",
        incarnation: "none",
      });
    },
  );

  it("has the same text for cached and fresh reads, over time and across restarts", async () => {
    const rig = await new Rig().set(healthy()).watch();
    const first = await rig.inspect();
    rig.pass(90_000).set([beaten, vm({ disks: [] }), vmi({ disks: [] }), pod()]);
    expect((await rig.inspect({ fresh: false })).memory).toBe(first.memory);
    expect(await rig.restart().set(healthy()).inspect()).toEqual(first);
  });

  it("does not grow in a crash loop", async () => {
    const rig = await new Rig().watch();
    for (let count = 0; count < 50; count++) {
      const [uid, podUid] = [`boot-${count}`, `pod-${count}`];
      rig.set([host(), vm(), vmi({ uid, phase: "Failed" }), pod({ uid: podUid, of: uid, ended: "Error" })]);
      expect(await rig.inspect()).toMatchObject({ state: "stopped", incarnation: uid });
    }
    expect(JSON.parse(rig.memory!).boots).toHaveLength(1);
  });

  it("R3 lets no disk leave the next boot until the earlier one is proven over", async () => {
    const rig = await new Rig().set(healthy()).watch();
    const blockOf = async () => (await rig.inspect()).disks!.find(({ id }) => id === "pvc-1")!.blocked;
    rig.set([host(), vm(), ...second]);
    expect(await blockOf()).toMatchObject({ reason: "VmBusy", message: expect.stringContaining("host h1") });
    expect((await rig.inspect()).earlierBootMayRun).toBe(true);
    rig.pass(60_000).set([beaten, vm(), ...second]);
    expect([await blockOf(), (await rig.inspect()).earlierBootMayRun]).toEqual([undefined, undefined]);
  });

  it("proves an earlier boot over while the next one runs", async () => {
    const rig = await new Rig().set(healthy()).watch();
    const fresh = false;
    const doubted = await rig
      .set([host(), vm({ disks: [] }), second[1], second[2], vmi({ uid: "boot-2", host: "h2", disks: [] })])
      .inspect({ fresh });
    expect(doubted).toMatchObject({
      state: "running",
      incarnation: "boot-2",
      unidentified: ["pvc-1"],
      recheckInMs: 15_000,
    });
    await rig
      .pass(60_000)
      .set([beaten, vm(), ...second])
      .inspect({ fresh });
    expect(
      (
        await rig
          .restart()
          .set([lost, vm(), ...secondCrashed])
          .inspect()
      ).state,
    ).toBe("stopped");
  });
});

it.each(["get vm", "get vmi", "get launchers", "get host"])("a failure of %s is never a death", async (call) => {
  const rig = new Rig().set([fenced, vm(), vmi(), pod()]);
  const { memory } = await rig.inspect();
  rig.before = (each) => {
    if (each === call) throw new KubeError("timeout", "no answer");
  };
  const inspection = await rig.inspect();
  expect(inspection).toMatchObject({ state: "unknown", reason: "ProviderError", memory, incarnation: "boot-1" });
  expect(inspection.disks).toBeUndefined();
});
