/** KubeVirt's codes. Those of states that the simulation does not model are asked of the provider alone. */
import { it as test } from "vitest";
import { KubeError } from "../../src/kube/errors.ts";
import type { Cause, VmRef } from "../../src/provider/interface.ts";
import { attachmentPod, crashed, DISK, healthy, host, pod, UUID, vm, vmi } from "../providers/kubevirt/objects.ts";
import { Rig, W0 } from "../providers/kubevirt/rig.ts";
import type { KubeVirt } from "../simulation/kubevirt.ts";
import { type Incident, incident, pasteRemedy } from "./incident.ts";
import { followRemedy, isNoWait, letPass, polled } from "./virtual.ts";

type Here = Incident<KubeVirt>;
const KUBEVIRT = { infra: "kubevirt" } as const;
const BLIND = { ...KUBEVIRT, blind: true };

function setPower({ universe, infra }: Here, target: Here["infra"]["hosts"][number], on: boolean) {
  Object.assign(target, { powered: on, linked: on });
  for (const guest of universe.guests()) if (!on && guest.host === target) universe.halt(guest);
  infra.hostChanged(target);
}

incident("a VM stops, and later is deleted", KUBEVIRT, async (it: Here) => {
  it.strike("stop");
  await isNoWait(it.verdicts, "kubevirt:VmStopped");
  it.strike("destroy");
  await isNoWait(it.verdicts, "kubevirt:VmGone");
});

incident("a VM runs with a silent guest", KUBEVIRT, async (it: Here) => {
  it.strike("partition");
  await followRemedy(it.verdicts, "kubevirt:VmRunning", () => it.strike("stop"));
});

incident("a VM is paused", KUBEVIRT, async (it: Here) => {
  it.infra.pause(it.machine, true);
  await followRemedy(it.verdicts, "VmPaused", () => it.infra.pause(it.machine, false));
});

incident("a launcher pod is force-deleted", KUBEVIRT, async (it: Here) => {
  for (const each of it.infra.objects.podsOf(it.infra.vmiOf(it.machine)!)) it.infra.kubelets.forceDelete(each);
  await letPass(it, "AwaitingHost");
});

incident("the same, with an account that may not read hosts", BLIND, async (it: Here) => {
  for (const each of it.infra.objects.podsOf(it.infra.vmiOf(it.machine)!)) it.infra.kubelets.forceDelete(each);
  await pasteRemedy(it, "kubevirt:HostsUnreadable");
});

incident("a host dies, and the account may not read hosts", BLIND, async (it: Here) => {
  const dead = it.machine.guests[0]!.host;
  setPower(it, dead, false);
  await pasteRemedy(it, "InstanceNotReady");
  setPower(it, dead, true);
});

incident(
  "a VM that was never seen is stopped beside a silent host",
  { ...KUBEVIRT, installedAt: 200_000 },
  async (it: Here) => {
    const other = it.infra.hosts.find((each) => each !== it.machine.guests[0]!.host)!;
    it.infra.vanish(it.machine);
    setPower(it, other, false);
    await followRemedy(it, "kubevirt:SilentHost", () => setPower(it, other, true));
  },
);

/** Every cause that the provider gives of one VM. */
function inspected(objects: unknown[], ref: VmRef = W0) {
  const rig = new Rig().set(objects);
  const look = async () => {
    const inspection = await rig.inspect({}, ref);
    const ofDisks = (inspection.disks ?? []).flatMap(({ blocked, leaving }) => [blocked, leaving]);
    return [inspection, inspection.busy, ...ofDisks].filter((each) => each !== undefined);
  };
  return { rig, subject: polled("kubevirt", look, (ms) => rig.pass(ms)) };
}

function identified(objects: unknown[], node: { systemUuid: string; providerId?: string }) {
  const rig = new Rig().set(objects);
  const look = async (): Promise<Cause[]> => {
    const found = await rig.provider.identify({ nodeName: "w0", csiNodeIds: [], annotations: {}, ...node }, true);
    return found.kind === "unknown" ? [found] : [];
  };
  return { rig, subject: polled("kubevirt", look, (ms) => rig.pass(ms)) };
}

const NEVER_SEEN = { id: `?name:w0,uuid:${UUID}`, name: "w0" };
const OTHER_UUID = "4c1e6b2f-7c42-4f6a-9d11-0a5f2c8e6b90";
const migrating = () => [host(), vm(), vmi({ status: { migrationState: {} } }), pod()];

test("a VM that hangs in its start is stopped", async () => {
  const { rig, subject } = inspected([host(), vm(), vmi({ phase: "Scheduled" }), pod()]);
  await followRemedy(subject, "VmStarting", () => rig.set(crashed()));
});

test("a VM that hangs in its shutdown is stopped", async () => {
  const { rig, subject } = inspected([host(), vm(), vmi({ deleting: true }), pod({ deleting: true })]);
  await followRemedy(subject, "VmStopping", () => rig.set(crashed()));
});

test("a VM that hangs in a migration is stopped", async () => {
  const { rig, subject } = inspected(migrating());
  await followRemedy(subject, "VmMigrating", () => rig.set(crashed()));
});

test("a migration that keeps a disk from being unplugged is cancelled", async () => {
  const { rig, subject } = inspected(migrating());
  await followRemedy(subject, "VmBusy", () => rig.set(healthy()));
});

test("virt-controller is brought back to finish adding a disk", async () => {
  const { rig, subject } = inspected([host(), vm({ adding: ["pvc-1"] }), vmi(), pod()]);
  await followRemedy(subject, "kubevirt:AttachPending", () => rig.set(healthy()));
});

test("what holds up a hard stop is mended", async () => {
  const { rig, subject } = inspected([host(), vm({ runStrategy: "Halted" }), vmi({ grace: 0 }), pod()]);
  await followRemedy(subject, "StopUnderWay", () => rig.set(crashed({ runStrategy: "Halted" })));
});

test("a qemu that outlasts its grace period is ended on its host", async () => {
  const { rig, subject } = inspected([host(), vm(), vmi({ phase: "Failed" }), pod()]);
  await followRemedy(subject, "LauncherNotTerminated", () => rig.set(crashed()));
});

test("a VM that has migrated away is started here again", async () => {
  const status = { migrationState: { completed: true, sourceState: {}, targetState: { syncAddress: "a:1" } } };
  const { rig, subject } = inspected([host(), vm(), vmi({ phase: "Succeeded", status }), pod({ ended: "Completed" })]);
  const restarted = [host(), vm(), vmi({ uid: "boot-2" }), pod({ uid: "pod-2", of: "boot-2" })];
  await followRemedy(subject, "MigratedAway", () => rig.set(restarted));
});

test("a disk that a storage migration has moved is taken off the VM", async () => {
  const moved = vm();
  moved.spec.template.spec.volumes[1].dataVolume.name = "copy";
  const { rig, subject } = inspected([host(), moved]);
  await followRemedy(subject, "ClaimDiffers", () => rig.set([host(), vm({ disks: [] })]));
});

test("a VM is labelled for vmSelector", async () => {
  const { rig, subject } = inspected(crashed({ cluster: "b" }));
  await followRemedy(subject, "OutsideSelector", () => rig.set(crashed()));
});

test("the namespace is corrected", async () => {
  const { rig, subject } = inspected([host()], NEVER_SEEN);
  rig.dataVolumes.clear();
  await followRemedy(subject, "kubevirt:NoPositiveControl", () => rig.dataVolumes.set(DISK.handle, DISK.serial));
});

test("a launcher pod with no instance is deleted", async () => {
  const { rig, subject } = inspected([host(), pod({ vm: "any" })], NEVER_SEEN);
  await followRemedy(subject, "StrayLauncher", () => rig.set([host()]));
});

test("a pod that still names the claim is stopped", async () => {
  const { rig, subject } = inspected([host(), attachmentPod()], NEVER_SEEN);
  await followRemedy(subject, "DiskStillHeld", () => rig.set([host()]));
});

test("a VM appears that the next reconcile matches", async () => {
  const ref = { ...NEVER_SEEN };
  const { rig, subject } = inspected([host(), vm({ name: "renamed", disks: [] })], ref);
  await letPass(subject, "kubevirt:VmAppeared", async () => {
    const node = { nodeName: "w0", systemUuid: UUID, csiNodeIds: [], annotations: {} };
    Object.assign(ref, ((await rig.provider.identify(node, true)) as { vm: VmRef }).vm);
  });
});

test("a copy of a VM gets a UUID of its own", async () => {
  const copy = (uuid: string) => [vm(), vm({ name: "copy", uid: "vm-2", uuid })];
  const { rig, subject } = identified(copy(UUID), { systemUuid: UUID });
  await followRemedy(subject, "kubevirt:AmbiguousVm", () => rig.set(copy(OTHER_UUID)));
});

test("the kubelet of a replaced VM registers", async () => {
  const node = { providerId: "kubevirt://w0", systemUuid: OTHER_UUID };
  const { subject } = identified([vm()], node);
  await followRemedy(subject, "kubevirt:CluesDisagree", () => (node.systemUuid = UUID));
});

test("what a webhook objects to is resolved", async () => {
  const rig = new Rig().set(crashed({ disks: ["pvc-1", "pvc-2"] }));
  rig.before = (call) => {
    if (call.includes("-pvc-2")) throw new KubeError("invalid", "admission webhook denied the request", 400);
  };
  const detach = async () => {
    const proof = await rig.inspect();
    const disks = proof.disks!.filter(({ removable }) => removable);
    return (await rig.provider.detach(W0, disks, { proof, guard() {} })).failed;
  };
  const subject = polled("kubevirt", detach, (ms) => rig.pass(ms));
  await followRemedy(subject, "kubevirt:DetachRefused", () => (rig.before = () => {}));
});
