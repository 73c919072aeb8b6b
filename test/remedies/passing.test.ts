/** The loop's waits that ask for nothing: nobody acts, and each passes. */
import { test } from "vitest";
import { identify } from "../../src/controller/observe/identify.ts";
import { vm } from "../providers/kubevirt/objects.ts";
import { Rig, W0 } from "../providers/kubevirt/rig.ts";
import type { KubeVirt } from "../simulation/kubevirt.ts";
import type { VSphere } from "../simulation/vsphere.ts";
import { incident } from "./incident.ts";
import { followRemedy, isNoWait, letPass, polled } from "./virtual.ts";

const KUBEVIRT = { infra: "kubevirt" } as const;

incident("a node dies, is recovered and returns", {}, async (it) => {
  it.strike("crash");
  await letPass(it, "WriteOutstanding");
  await letPass(it, "AwaitingNoExecute");
  await followRemedy(it, "Recovered", () => it.strike("start"));
});

incident<KubeVirt>("KubeVirt is slow to drop a dead VM's disk", KUBEVIRT, async (it) => {
  it.strike("slowController", 30_000);
  it.strike("crash");
  await letPass(it, "AwaitingSilence");
  await letPass(it, "AwaitingDetach");
});

incident<KubeVirt>("a VM is about to be started again", { ...KUBEVIRT, runStrategy: "Always" }, async (it) => {
  it.strike("slowAdmission", 0);
  it.strike("crash");
  await letPass(it, "AwaitingRestart");
});

incident("a dead node's Node and VM are deleted", {}, async (it) => {
  it.strike("scaleDown");
  await it.pass(20_000);
  it.api.delete(it.api.nodes, it.node);
  it.infra.vanish(it.machine);
  await isNoWait(it, "NothingLeft");
});

incident("a VM vanishes behind the watch's back", { policy: { maxUnhealthy: { percent: 100 } } }, async (it) => {
  for (const watch of it.infra.server.watches) watch.stall(60_000);
  it.infra.vanish(it.machine);
  await letPass(it, "AwaitingCensus");
});

incident("a VM died just before the bridge was installed", { installedAt: 31_000 }, async (it) => {
  it.strike("crash");
  await letPass(it, "UnconfirmedMatch");
});

incident("a VM and its Node went before the bridge was installed", { installedAt: 31_000 }, async (it) => {
  it.infra.vanish(it.machine);
  it.api.delete(it.api.nodes, it.node);
  await letPass(it, "AbsenceUnconfirmed");
});

incident("a power-off is asked for as soon as the kubelet is silent", {}, async (it) => {
  it.strike("partition");
  await it.pass(20_000);
  it.strike("recoverPowerOff");
  await letPass(it, "AwaitingNotReady");
});

incident("a new leader finds a request to power off a deleted Node", {}, async (it) => {
  it.strike("partition");
  it.strike("deleteNode");
  it.universe.replicas[0]!.close();
  await it.pass(1000);
  it.file({ powerOff: true });
  it.api.patch(it.api.nodevms, it.node, { status: { phase: null } });
  it.universe.startReplica(0);
  await letPass(it, "AwaitingHeartbeat");
  it.strike("stop");
});

incident("a VM starts again in mid-recovery", {}, async (it) => {
  it.strike("crash");
  await it.until(60_000, () => it.status?.phase === "Recovered" || undefined);
  it.strike("start");
  await letPass(it, "VmReturned");
});

incident("a node returns before Kubernetes has dropped another driver's attachment", { volumes: "f" }, async (it) => {
  const left = it.attachment;
  it.strike("crash");
  await it.until(60_000, () => it.status?.phase === "Recovered" || undefined);
  it.strike("start");
  await it.pass(5000);
  it.api.create(it.api.volumeattachments, left);
  await letPass(it, "AttachmentsLeft");
});

incident("a webhook undoes our taint for a while", {}, async (it) => {
  const undo = ({ metadata, spec }) =>
    spec.taints?.length && it.api.patch(it.api.nodes, metadata.name, { spec: { taints: null } });
  it.api.nodes.listeners.add(undo);
  it.strike("crash");
  await letPass(it, "AwaitingEffect", () => it.api.nodes.listeners.delete(undo));
});

incident<VSphere>("the driver can't release a disk that has left the VM", {}, async (it) => {
  it.strike("pause", 30_000);
  it.strike("breakDetach");
  it.strike("scaleDown");
  await it.pass(5000);
  it.infra.detach(it.machine, it.volume.handle);
  await letPass(it, "StaleAttachment");
});

incident("an attach that nobody wants any more keeps failing", {}, async (it) => {
  const left = it.attachment;
  it.strike("scaleDown");
  await it.pass(20_000);
  it.strike("attacherDown", 60_000);
  it.strike("pause", 30_000);
  it.api.create(it.api.volumeattachments, { ...left, status: { attached: false } });
  await letPass(it, "UnwantedAttachment");
  await letPass(it, "AttachMayBeUnderWay");
});

incident("a node is back, and new pods stay off", {}, async (it) => {
  it.strike("crash");
  await it.until(60_000, () => it.status?.phase === "Recovered" || undefined);
  it.strike("start");
  await letPass(it.explained, "NodeReturning");
});

incident("an orphan disk is detached from a running VM", { policy: { detachOrphans: true } }, async (it) => {
  it.strike("scaleDown");
  await it.pass(20_000);
  it.strike("strayAttach");
  await letPass(it.explained, "DriversTurn");
  await letPass(it.explained, "DetachingOrphan");
});

incident<KubeVirt>("an operator's word stands in for a proof", { ...KUBEVIRT, blind: true }, async (it) => {
  for (const pod of it.infra.objects.podsOf(it.infra.vmiOf(it.machine)!)) it.infra.kubelets.forceDelete(pod);
  await it.pass(120_000);
  it.strike("slowController", 30_000);
  it.strike("recoverFenced");
  await isNoWait(it.verdicts, "ConfirmedFenced");
});

// `decide` answers it with a live read, so no operator sees it.
test("the cache matches a node to another VM than its record", async () => {
  const rig = await new Rig().set([vm({ uid: "vm-2" })]).watch();
  const node = { providerId: "kubevirt://w0", idAnnotations: {} };
  const subject: any = { name: "w0", node, attachments: [], volumes: [], fresh: false };
  const status = { vm: { provider: "kv", ...W0, csiNodeIds: [] } };
  const look = async () => [(await identify([rig.provider], subject, status)).doubt ?? []].flat();
  const matching = polled("kubevirt", look, () => {});
  await letPass(matching, "MatchChanged", () => (subject.fresh = true));
});
