/** The loop's waits that need someone. */
import type { VSphere } from "../simulation/vsphere.ts";
import { incident, pasteRemedy } from "./incident.ts";
import { followRemedy, isNoWait } from "./virtual.ts";

incident("a silent guest is stopped", {}, async (it) => {
  it.strike("partition");
  await followRemedy(it, "loop:VmRunning", () => it.strike("stop"));
});

incident("a cordoned node is powered off on request", { policy: { powerOffAfter: 1000 } }, async (it) => {
  it.api.patch(it.api.nodes, it.node, { spec: { unschedulable: true } });
  it.strike("partition");
  await pasteRemedy(it, "NeverPoweredOff");
});

incident("nobody wants to wait for powerOffAfter", { policy: { powerOffAfter: 3_600_000 } }, async (it) => {
  it.strike("partition");
  await pasteRemedy(it, "AwaitingPowerOff");
});

incident("the kubelet of a deleted Node is restarted", {}, async (it) => {
  it.strike("deleteNode");
  await followRemedy(it, "NodeDeletedVmRunning", () => it.machine.guests[0]!.kubelet!.restart());
});

incident("a VM boots under another host name", {}, async (it) => {
  it.strike("renameHost");
  await pasteRemedy(it, "VmSharedWithNode");
  // The VM is the new Node's now, so nothing may ask to stop it.
  await isNoWait(it, "NodeRenamed");
});

incident("one node is recovered during a pause", {}, async (it) => {
  it.strike("pause");
  it.strike("crash");
  await pasteRemedy(it, "Paused", /recover/);
});

incident("most VMs vanish at once", {}, async (it) => {
  const other = it.universe.machines.find((each) => each !== it.machine)!;
  for (const machine of [it.machine, other]) it.infra.vanish(machine);
  await pasteRemedy(it, "TooManyUnhealthy");
});

incident("the mode is changed", { policy: { mode: "observe" } }, async (it) => {
  it.strike("crash");
  await followRemedy(it, "ObserveOnly", () => it.restartBridge({ mode: "recover" }));
});

incident("a node has left the selector", {}, async (it) => {
  const label = (value: string | null) =>
    it.api.patch(it.api.nodes, it.node, { metadata: { labels: { ours: value } } });
  label("yes");
  it.restartBridge({ nodeSelector: "ours" });
  await it.pass(30_000);
  label(null);
  it.strike("crash");
  await followRemedy(it, "NotSelected", () => label("yes"));
});

incident("a node of no provider is left out", {}, async (it) => {
  it.turnTo("metal");
  const status = { conditions: [{ type: "Ready", status: "True" }], nodeInfo: {} };
  it.api.create(it.api.nodes, { metadata: { name: it.node, labels: { metal: "yes" } }, spec: {}, status });
  await followRemedy(it, "NoProvider", () => it.restartBridge({ nodeSelector: "!metal" }));
});

incident("the provider's API refuses us", {}, async (it) => {
  it.infra.server.outage(3_600_000, "denied");
  it.strike("crash");
  await followRemedy(it, "ProviderError", () => (it.infra.server.downUntil = 0));
});

incident("a deleted Node's record names no VM", {}, async (it) => {
  it.api.delete(it.api.nodes, it.node);
  it.api.patch(it.api.nodevms, it.node, { status: { vm: { id: "nonsense" } } });
  it.restartBridge();
  it.strike("crash");
  await pasteRemedy(it, "BadRecord");
});

incident("the VM that had a node's name before runs on", {}, async (it) => {
  const old = it.machine;
  it.strike("breakDetach");
  it.strike("replaceVm");
  await followRemedy(it, "OnEarlierVm", () => it.infra.stop(old));
});

incident("a node dies while the VM that had its name before runs on", {}, async (it) => {
  const old = it.machine;
  it.strike("breakDetach");
  it.strike("replaceVm");
  await it.pass(60_000);
  it.turnTo(it.node);
  it.strike("crash");
  await followRemedy(it, "EarlierVmNotDown", () => it.infra.stop(old));
});

incident<VSphere>("the VM that had a node's name before can't be read", {}, async (it) => {
  const { name } = it.infra.rowOf(it.machine)!;
  it.strike("breakDetach");
  it.strike("replaceVm");
  it.strike("scaleDown");
  await it.pass(60_000);
  it.infra.vms.change(name, { connection: "inaccessible" });
  await followRemedy(it, "DisksUnreadable", () => it.infra.vms.change(name, { connection: "connected" }));
  it.strike("stop");
});

incident("a VM of no Node holds a volume", {}, async (it) => {
  const machine = it.universe.addNodelessMachine(false);
  it.turnTo(`vm.${machine.name}`);
  await followRemedy(it, "ForgottenVm", () => {
    it.infra.stop(machine);
    it.restartBridge({ detachOrphans: true });
  });
});

incident("a disk is on a running VM with no attachment", {}, async (it) => {
  it.strike("scaleDown");
  await it.pass(20_000);
  it.strike("strayAttach");
  await pasteRemedy(it, "OrphanDisk");
});

incident("the driver can't detach a disk from a running VM", {}, async (it) => {
  it.strike("breakDetach");
  it.strike("scaleDown");
  await pasteRemedy(it, "DetachStuck");
});

incident("an attachment is deleted under a running pod", {}, async (it) => {
  it.strike("attacherDown", 100_000);
  it.api.delete(it.api.volumeattachments, it.attachment.metadata.name);
  await followRemedy(it, "DiskInUse", () => {
    it.api.patch(it.api.nodes, it.node, { spec: { taints: [{ key: "cordon", effect: "NoSchedule" }] } });
    it.strike("movePod");
  });
});

incident("another controller's finalizer holds an attachment", {}, async (it) => {
  it.strike("foreignFinalizer");
  it.strike("scaleDown");
  await followRemedy(it, "ForeignFinalizer", () =>
    it.api.patch(it.api.volumeattachments, it.attachment.metadata.name, { metadata: { finalizers: [] } }),
  );
});

incident("a pod tolerates the taint", { volumes: "t" }, async (it) => {
  it.strike("crash");
  await followRemedy(it, "PodToleratesTaint", (remedy) => {
    it.volume.tolerant = false;
    it.paste(remedy);
  });
});

incident<VSphere>("a PV names a boot disk", { bootVolume: true }, async (it) => {
  it.turnTo("node-0");
  it.strike("crash");
  const others = () => it.infra.rowOf(it.machine)!.disks.slice(1);
  await followRemedy(it, "NotRemovable", () => it.infra.setDisks(it.machine, others()));
});

incident("a volume's handle names no disk", { volumes: "o" }, async (it) => {
  it.strike("breakDetach");
  it.strike("crash");
  await followRemedy(it, "VolumeUnidentified", async () => {
    it.infra.detach(it.machine, it.volume.handle);
    await it.pass(10_000);
    it.api.volumeattachments.remove(it.attachment.metadata.name);
  });
});

incident("a Node points at another VM", { wrongMatch: "stopped" }, async (it) => {
  it.turnTo(it.universe.misled!);
  await followRemedy(it, "WrongMatch", () => {
    Object.assign(it.universe, { misled: undefined });
    it.api.delete(it.api.nodes, it.node);
    it.machine.guests[0]!.kubelet!.restart();
  });
});

incident("a VM that is not found has left its disk on a VM of no Node", {}, async (it) => {
  const other = it.universe.addMachine("restored", undefined, false, true, [it.volume.handle]);
  it.infra.vanish(it.machine);
  await followRemedy(it, "loop:VolumeOnOtherVm", () => it.infra.detach(other, it.volume.handle));
});

incident<VSphere>("a request outlasts a task that hangs", {}, async (it) => {
  it.strike("pause");
  it.strike("crash");
  const end = it.infra.enqueue(it.machine, "reconfigure");
  await it.pass(30_000);
  it.strike("recover");
  await followRemedy(it, "RequestExpired", () => {
    end();
    it.strike("recover");
  });
});

incident("the CSI controller is down", {}, async (it) => {
  it.strike("scaleDown", 20_000);
  await it.pass(15_000);
  it.strike("attacherDown");
  await it.pass(10_000);
  it.turnTo(it.api.pods.get(it.volume.name).spec.nodeName);
  await followRemedy(it, "loop:AttachPending", () => {
    it.universe.attacher.downUntil = 0;
    it.universe.attacher.resync();
  });
});

incident("another driver can't detach from a node that is down", { volumes: "f" }, async (it) => {
  it.strike("attacherDown");
  it.strike("crash");
  await followRemedy(it.drilled, "OtherDriver", () => {
    it.universe.attacher.downUntil = 0;
    it.universe.attacher.resync();
  });
});

incident("a webhook denies our deletions of pods", { policy: { stuckAfter: 600_000 } }, async (it) => {
  it.strike("denyPodDeletions");
  it.strike("crash");
  await followRemedy(it, "WriteFailed", () => (it.api.protectsPods = false));
});

incident<VSphere>("confirmFenced names another VM", {}, async (it) => {
  it.strike("crash");
  const { host } = it.infra.rowOf(it.machine)!;
  const setLink = (linked: boolean) => it.infra.hostChanged(Object.assign(host, { linked }));
  setLink(false);
  await it.pass(90_000);
  it.file({ confirmFenced: "other" });
  await followRemedy(it, "OtherVmNamed", async () => {
    it.strike("recoverFenced");
    await it.until(60_000, () => it.status?.phase === "Recovering" || undefined);
    setLink(true);
  });
});
