import { describe, expect, it } from "vitest";
import { disksOf } from "../../../providers/vsphere/disks.ts";
import { match, parseIdentifiers } from "../../../providers/vsphere/identity.ts";
import { judgeAbsent, judgeDeleted, judgeVm, objectionToAbsence } from "../../../providers/vsphere/verdict.ts";
import { absenceUnconfirmed } from "../../../src/provider/absence-timer.ts";
import { swapByteOrder } from "../../../src/support/uuid.ts";

const UUID = "421a2b3c-4d5e-6f70-8192-a3b4c5d6e7f8";
const OTHER = "42ffffff-4d5e-6f70-8192-a3b4c5d6e7f8";
const id = (n: number) => `0000000${n}-aaaa-4bbb-8ccc-dddddddddddd`;
const host = { id: "host-1", name: "esx-1", connection: "connected" };
const boot = { key: 2000, file: "[ds] w1/w1.vmdk" };
const vm = {
  id: "vm-1",
  name: "w1",
  uuid: UUID,
  instanceUuid: OTHER,
  power: "poweredOff",
  connection: "connected",
  home: "[ds] w1/w1.vmx",
  disks: [boot],
};
const reading = (over: any = {}): any => ({
  tasks: (over.tasks ?? []).map((kind) => ({ id: kind, kind })),
  vm: { ...vm, ...over.vm },
  host: "host" in over ? over.host && { ...host, ...over.host } : host,
});
const lost = (haState: string) => ({
  vm: { connection: "disconnected" },
  host: { connection: "notResponding", haState },
});
const summary = (verdict) => `${verdict.state} ${verdict.reason}${verdict.fenceable ? " fenceable" : ""}`;

describe("a VM that vCenter lists", () => {
  it.each([
    ["off and connected", {}, "stopped VmStopped"],
    ["off, while a disk is being attached", { tasks: ["VirtualMachine.reconfigure"] }, "stopped VmStopped"],
    ["off, but powering on", { tasks: ["VirtualMachine.powerOn"] }, "unknown TaskUnderWay"],
    ["off, but being moved", { tasks: ["VirtualMachine.relocate"] }, "unknown TaskUnderWay"],
    ["off, with a task that we don't know", { tasks: ["com.example.boot"] }, "unknown TaskUnderWay"],
    ["off, with a task that has no name", { tasks: [""] }, "unknown TaskUnderWay"],
    ["off, while a snapshot is removed", { tasks: ["vm.Snapshot.remove"] }, "stopped VmStopped"],
    ["off, but reverting to a snapshot", { tasks: ["vm.Snapshot.revert"] }, "unknown TaskUnderWay"],
    ["off, while CNS updates a volume", { tasks: ["com.vmware.cns.tasks.updatevolume"] }, "stopped VmStopped"],
    ["off, while CNS extends a volume", { tasks: ["com.vmware.cns.tasks.extendvolume"] }, "stopped VmStopped"],
    ["on", { vm: { power: "poweredOn" } }, "running VmRunning"],
    ["suspended", { vm: { power: "suspended" } }, "running VmSuspended"],
    ["in no power state", { vm: { power: undefined } }, "unknown VmUnreadable"],
    ["disconnected", { vm: { connection: "disconnected" }, host: undefined }, "unknown HostUnreachable fenceable"],
    ["disconnected, on a host that answers", { vm: { connection: "disconnected" } }, "unknown VmUnreadable"],
    ["on a lost host that HA calls down", lost("hostDown"), "unknown HostUnreachable fenceable"],
    ["on a lost host that HA can't tell of", lost("fdmUnreachable"), "unknown HostUnreachable fenceable"],
    ["on a lost host that HA's master hears", lost("connectedToMaster"), "unknown HostAlive"],
    ["on a lost host that is only isolated", lost("networkIsolated"), "unknown HostAlive"],
    ["on a lost host that is only partitioned", lost("networkPartitionedFromMaster"), "unknown HostAlive"],
    ["moving off a lost host", { ...lost("hostDown"), tasks: ["Drm.ExecuteVMotionLRO"] }, "unknown TaskUnderWay"],
    ["starting on a hidden host", { host: undefined, tasks: ["VirtualMachine.powerOn"] }, "unknown TaskUnderWay"],
    [
      "on a host that is not responding",
      { host: { connection: "notResponding" } },
      "unknown HostUnreachable fenceable",
    ],
    [
      "on, on a disconnected host",
      { vm: { power: "poweredOn" }, host: { connection: "disconnected" } },
      "unknown HostUnreachable fenceable",
    ],
    ["on a host that we can't see", { host: undefined }, "unknown HostUnreadable fenceable"],
    ["inaccessible", { vm: { connection: "inaccessible" } }, "unknown VmUnreadable"],
    ["invalid", { vm: { connection: "invalid" } }, "unknown VmUnreadable"],
    ["without its devices", { vm: { disks: undefined } }, "unknown VmUnreadable"],
    ["orphaned", { vm: { connection: "orphaned" } }, "unknown VmOrphaned"],
    ["on a host that HA calls down", { host: { haState: "hostDown" } }, "unknown HostInDoubt"],
    ["on an isolated host", { host: { haState: "networkIsolated" } }, "unknown HostInDoubt"],
    ["on a partitioned host", { host: { haState: "networkPartitionedFromMaster" } }, "unknown HostInDoubt"],
    ["on a host whose HA agent is unreachable", { host: { haState: "fdmUnreachable" } }, "stopped VmStopped"],
    ["on a healthy HA host", { host: { haState: "connectedToMaster" } }, "stopped VmStopped"],
    [
      "being restarted by HA",
      { vm: { failingOver: true }, host: { connection: "notResponding" } },
      "unknown HaRestarting",
    ],
    ["fault tolerant", { vm: { faultTolerance: "running" } }, "unknown FaultTolerant"],
    ["not fault tolerant", { vm: { faultTolerance: "notConfigured" } }, "stopped VmStopped"],
  ])("%s", (_, over, want) => expect(summary(judgeVm(reading(over), 0))).toBe(want));

  it("is not stopped until it has settled", () => {
    expect(judgeVm(reading(), 700)).toMatchObject({ state: "unknown", settling: true, recheckInMs: 700 });
  });
});

describe("a VM that vCenter does not list", () => {
  it.each([
    ["its last host is connected", host, 0, "gone VmGone"],
    ["it has only just gone", host, 1, "unknown Settling"],
    ["its last host is silent", { ...host, connection: "notResponding" }, 0, "unknown HostUnreachable fenceable"],
    ["HA doubts its last host", { ...host, haState: "networkIsolated" }, 0, "unknown HostAlive"],
    ["its last host was removed", undefined, 0, "unknown HostUnreachable fenceable"],
  ])("that we saw: %s", (_, last, left, want) => expect(summary(judgeDeleted("w1", last, left))).toBe(want));

  it.each([
    ["nothing objects", {}, undefined],
    ["there is no positive control", { control: undefined, trust: true }, "NoPositiveControl"],
    ["it is in another datacenter", { elsewhere: true }, "OutsideDatacenters"],
    ["its Node exists", { nodeExists: true, trust: true }, "VmNotFound"],
    ["some VM is unreadable", { vms: [{ name: "x", connection: "inaccessible" }] }, "VmUnreadable"],
    ["some host is silent", { hosts: [host, { name: "h", connection: "disconnected" }], trust: true }, "SilentHost"],
    ["no host is visible", { hosts: [] }, "HostsUnreadable"],
    ["but absence is trusted", { hosts: [], trust: true }, undefined],
  ])("that we never saw: %s", (_, over: any, want) => {
    const scan = { vms: [vm], hosts: [host], control: "c", elsewhere: false, ...over };
    expect(objectionToAbsence("w9", scan, over.nodeExists, over.trust)?.reason).toBe(want);
  });

  it("is gone only once the grace has passed", () => {
    const states = [absenceUnconfirmed("", 1), undefined].map((pending) => judgeAbsent("w9", "c", 5000, pending).state);
    expect(states).toEqual(["unknown", "gone"]);
  });
});

describe("matching a node", () => {
  const twin = { ...vm, id: "vm-2", name: "copy" };
  it.each([
    ["by providerID, in any case", { providerId: ` vsphere://${UUID.toUpperCase()} ` }, [vm], "matched"],
    ["by a system UUID in the other byte order", { systemUuid: swapByteOrder(UUID) }, [vm], "matched"],
    ["under k3s's providerID", { providerId: "k3s://w1", systemUuid: UUID }, [vm], "matched"],
    ["by a node id with no dashes", { csiNodeIds: [UUID.replaceAll("-", "")] }, [vm], "matched"],
    ["by a node id in braces", { csiNodeIds: [`{${UUID.toUpperCase()}}`] }, [vm], "matched"],
    ["by a node id that is a providerID", { csiNodeIds: [`vsphere://${UUID}`] }, [vm], "matched"],
    ["by a serial number", { csiNodeIds: ["VMware-42 1a 2b 3c 4d 5e 6f 70-81 92 a3 b4 c5 d6 e7 f8"] }, [vm], "matched"],
    ["by an old driver's node id", { csiNodeIds: ["W1"] }, [vm], "matched"],
    [
      "but never by a name when there is a UUID",
      { providerId: `vsphere://${OTHER}`, csiNodeIds: ["w1"] },
      [vm],
      "missing",
    ],
    ["a system UUID alone claims nothing", { systemUuid: OTHER }, [vm], "foreign"],
    ["two VMs share the UUID", { systemUuid: UUID }, [vm, twin], "AmbiguousVm"],
    [
      "one has it in the other byte order",
      { systemUuid: UUID },
      [vm, { ...twin, uuid: swapByteOrder(UUID) }],
      "AmbiguousVm",
    ],
    ["a template is no twin", { systemUuid: UUID }, [vm, { ...twin, template: true }], "matched"],
    [
      "the providerID is another machine's",
      { providerId: `vsphere://${UUID}`, systemUuid: OTHER },
      [vm],
      "CluesDisagree",
    ],
  ])("%s", (_, ids, vms: any, want) => {
    const found = match(parseIdentifiers({ nodeName: "w1", csiNodeIds: [], annotations: {}, ...ids }), vms);
    expect(found.kind === "unknown" ? found.reason : found.kind).toBe(want);
  });
});

describe("matching a volume to a disk", () => {
  const made = `kubernetes-dynamic-pvc-${UUID}.vmdk`;
  const fcd = { key: 2001, fcdId: id(1), file: "[ds] fcd/1.vmdk" };
  const at = (file, fcdId?: string) => ({ key: 2002, file, fcdId });
  it.each([
    ["a first-class disk", id(1), [fcd], undefined, "held"],
    ["one that is not there", id(2), [fcd], undefined, "free"],
    ["a file share", `file:${OTHER}`, [at("[ds] x/y.vmdk")], undefined, "free"],
    ["an id in upper case, with padding", ` ${id(1).toUpperCase()}\n`, [fcd], undefined, "held"],
    ["a handle that only begins as a file share's", "file:///vmfs/a", [fcd], undefined, "unidentified"],
    ["an unknown kind of handle, on a VM with only its boot disk", "pvc-1", [], undefined, "unidentified"],
    ["a Tanzu guest cluster's handle", `${UUID}-${OTHER}`, [fcd], undefined, "unidentified"],
    [
      "a path beside a first-class disk that it may have become",
      `[ds] kubevols/${made}`,
      [fcd],
      undefined,
      "unidentified",
    ],
    [
      "a path that may have been moved among the VM's own",
      "[ds] v/a.vmdk",
      [at("[ds] w1/w1_1.vmdk")],
      undefined,
      "unidentified",
    ],
    ["a path in another case", `[ds] v/${made.toUpperCase()}`, [at(`[ds] v/${made}`)], undefined, "unidentified"],
    ["a path beside another provisioned file", "[ds] v/a.vmdk", [at(`[ds] v/${made}`)], undefined, "free"],
    ["an id whose path has a vSAN folder's name", id(7), [at(`[ds] ${OTHER}/a.vmdk`)], "[ds] v/a.vmdk", "unidentified"],
    [
      "a copy of a provisioned file",
      `[ds] kubevols/${made}`,
      [at(`[backup] kubevols/${made}`)],
      undefined,
      "unidentified",
    ],
    ["a path", "[ds] kubevols/a.vmdk", [at("[ds] kubevols/a.vmdk")], undefined, "held"],
    ["a path as people write it", "[cluster/ds]kubevols/a", [at("[ds] kubevols/a.vmdk")], undefined, "held"],
    [
      "a provisioned path under a vSAN folder's UUID",
      `[vsan] kubevols/${made}`,
      [at(`[vsan] ${OTHER}/${made}`)],
      undefined,
      "held",
    ],
    [
      "a plain name under another folder",
      "[vsan] kubevols/a.vmdk",
      [at(`[vsan] ${OTHER}/a.vmdk`)],
      undefined,
      "unidentified",
    ],
    ["a migrated path whose file has moved", "[ds] kubevols/a.vmdk", [at("[ds2] w1/w1_1.vmdk", id(7))], id(7), "held"],
    [
      "the same with no record of the migration",
      "[ds] kubevols/a.vmdk",
      [at("[ds2] w1/w1_1.vmdk", id(7))],
      undefined,
      "unidentified",
    ],
    ["an id whose disk shows only a path", id(7), [at("[ds] kubevols/a.vmdk")], "[ds] kubevols/a.vmdk", "held"],
    ["the same while CNS is down", id(7), [at("[ds] kubevols/a.vmdk")], undefined, "unidentified"],
    ["an id beside the VM's own data disk", id(7), [at("[ds] w1/w1_1.vmdk")], undefined, "free"],
  ])("%s", (_, handle, more, alias, want) => {
    const { disks, unidentified } = disksOf(reading({ vm: { disks: [boot, ...more] } }), [handle], () => alias);
    const held = disks.some(({ handles }) => handles.includes(handle));
    expect(held ? "held" : unidentified.length > 0 ? "unidentified" : "free").toBe(want);
  });

  it("calls nothing free while the VM's devices are being changed", () => {
    expect(disksOf(reading({ tasks: ["VirtualMachine.attachDisk"] }), [id(2)], () => undefined).unidentified).toEqual([
      id(2),
    ]);
  });

  it.each([
    ["beside the .vmx", [boot, fcd], [false, true]],
    ["registered as a first-class disk", [{ ...boot, fcdId: id(0) }, fcd], [false, true]],
    ["listed after a volume", [fcd, { ...boot, key: 16_000 }], [true, false]],
    [
      "elsewhere, with a data disk beside the .vmx",
      [{ ...boot, file: "[fast] os.vmdk" }, at("[ds] w1/w1_1.vmdk")],
      [false, false],
    ],
    [
      "of a linked clone, nor its second disk",
      [0, 1].map((n) => ({ key: n, file: `[ds] template/${n}.vmdk`, delta: true, deltaFile: `[ds] w1/w1_${n}.vmdk` })),
      [false, false],
    ],
    ["on another datastore", [{ ...boot, file: "[fast] w1/w1.vmdk" }, fcd], [false, true]],
  ])("never removes a boot disk %s", (_, disks, want) => {
    expect(disksOf(reading({ vm: { disks } }), [], () => undefined).disks.map(({ removable }) => removable)).toEqual(
      want,
    );
  });

  it("blocks a disk that a snapshot holds, and only that one", () => {
    const disks = [boot, { ...fcd, delta: true }, at("[ds] fcd/2.vmdk", id(2))];
    const found = disksOf(reading({ vm: { disks, hasSnapshot: true } }), [], () => undefined).disks;
    expect(found.map(({ blocked }) => blocked?.reason)).toEqual([undefined, "DiskInSnapshot", undefined]);
  });
});
