/** What tests do to VMs. Each change resolves once the guest, and the API if it can, shows it. */
import { randomUUID } from "node:crypto";
import type { LabVm } from "../infra.ts";
import { eventually } from "../wait.ts";
import type { Step } from "./delays.ts";
import { nodeIdOf } from "./drivers.ts";
import { beginMigration } from "./migration-controller.ts";
import { claimOf, isHotplug, isTrue, runStrategyOf, VM_FINALIZER } from "./objects.ts";
import type { VirtApi } from "./virt-api.ts";
import { derivedUuid } from "./vm-controller.ts";
import { currentPod } from "./vmi-controller.ts";
import { DEFAULT_HOST, type Guest, type Variant, type World } from "./world.ts";

export function vmControls(world: World, api: VirtApi, ensureHost: (name: string) => Promise<unknown>) {
  const { vms, vmis, pods, delays } = world;
  const deleted = new Set<string>();
  const guestOf = (vm: string): Guest => {
    const guest = world.alive(vm);
    if (!guest) throw new Error(`VM ${vm} is not running`);
    return guest;
  };
  const untilReady = (vm: string) => world.settled(vm, () => isTrue(vmis.get(vm), "Ready") && world.alive(vm));
  const change = (vm: string, how: Partial<Guest>) => {
    world.change(guestOf(vm), how);
    return world.settled(vm);
  };
  const after = async (vm: string, write: Promise<unknown>) => {
    await write;
    await world.settled(vm);
  };

  async function define(name: string, variant: Variant, uuid: string | undefined): Promise<any> {
    const { namespace, runStrategy, labels, evictionStrategy } = variant;
    world.variants.set(name, variant);
    return vms.create({
      kind: "VirtualMachine",
      metadata: { namespace, name, labels, finalizers: [VM_FINALIZER] },
      spec: {
        ...(runStrategy === "running" ? { running: true } : { runStrategy }),
        template: {
          metadata: { labels },
          spec: {
            evictionStrategy,
            terminationGracePeriodSeconds: 30,
            domain: { firmware: uuid && { uuid }, devices: { disks: [{ name: "root", disk: { bus: "virtio" } }] } },
            volumes: [{ name: "root", dataVolume: { name: `${name}-root` } }],
          },
        },
      },
    });
  }

  const controls = {
    async createVm(name: string, variant: Variant, host = DEFAULT_HOST): Promise<LabVm> {
      await ensureHost(host);
      world.placement.set(name, host);
      const systemUuid = variant.derivedUuid ? derivedUuid(name) : randomUUID();
      const { metadata } = await define(name, variant, variant.derivedUuid ? undefined : systemUuid);
      if (variant.runStrategy === "Manual") await api.start(name);
      await untilReady(name);
      const providerId = variant.driverAge === "harvester" ? `harvester://${metadata.uid}` : `kubevirt://${name}`;
      return { name, providerId, systemUuid, csiNodeId: nodeIdOf(variant, name, systemUuid) };
    },

    async cloneIdentity(vm: string, twin: string): Promise<void> {
      const uuid = vms.get(vm).spec.template.spec.domain.firmware?.uuid ?? derivedUuid(vm);
      await define(twin, { ...world.variants.get(vm)!, runStrategy: "Manual" }, uuid);
    },

    async disksOf(name: string): Promise<string[]> {
      const next = world.inFlight.get(name)?.vmi;
      const [vm, vmi] = await Promise.all([vms.read(name), vmis.read(name)]);
      const requested = vm?.status?.volumeRequests?.flatMap((each: any) => each.addVolumeOptions?.volumeSource ?? []);
      const specs = [vm?.spec.template.spec, { volumes: requested }, vmi?.spec, next?.spec];
      const volumes = specs.flatMap((spec) => spec?.volumes ?? []);
      return [...new Set([...volumes.filter(isHotplug).map(claimOf), ...(world.alive(name)?.disks ?? [])])].sort();
    },

    /** qemu dies, and the VM's run strategy decides what follows. */
    crash: (vm: string) => change(vm, { state: "off", end: "crashed" }),

    /** The guest powers itself off, and the VM's run strategy decides what follows. */
    shutDown: (vm: string) => change(vm, { state: "off", end: "shutdown" }),

    /** If KubeVirt starts the VM again, the new VMI waits for a host until `start`. */
    async kill(vm: string): Promise<void> {
      const restarts = ["Always", "RerunOnFailure"].includes(runStrategyOf(vms.get(vm)));
      if (restarts && world.variants.get(vm)!.killedBy === "stop") return after(vm, api.stop(vm, 0));
      if (restarts) world.noRoom.add(vm);
      await controls.crash(vm);
    },

    async start(vm: string): Promise<void> {
      controls.makeRoom(vm);
      // An earlier stop may still be under way, and KubeVirt may start the VM by itself.
      const started = () => world.settled(vm).then(() => world.alive(vm) ?? api.start(vm));
      await eventually(started, { what: `KubeVirt to accept a start of ${vm}` });
      await untilReady(vm);
    },

    /** No host fits the VM's next launcher pod. */
    leaveNoRoom: (vm: string) => void world.noRoom.add(vm),

    makeRoom(vm: string): void {
      world.noRoom.delete(vm);
      world.wake(vm);
    },

    /** The VM's next boot begins with the temporary pod of WaitForFirstConsumer storage. */
    unprovision: (vm: string) => void world.unprovisioned.add(vm),

    /** `virtctl stop`. */
    stopVm: (vm: string) => after(vm, api.stop(vm)),

    /** `virtctl restart`. */
    restartVm: (vm: string) => after(vm, api.restart(vm)),

    freeze: (vm: string) => change(vm, { state: "frozen" }),

    async thaw(vm: string): Promise<void> {
      world.change(guestOf(vm), { state: "running" });
      await untilReady(vm);
    },

    /** The guest's readiness probe fails, while qemu and `compute` run on. */
    failProbe: (vm: string) => change(vm, { failsProbe: true }),

    async migrate(vm: string): Promise<() => Promise<void>> {
      const release = delays.hold(vm, "migration");
      beginMigration(world, vmis.get(vm));
      await world.settled(vm);
      return () => (release(), untilReady(vm));
    },

    /** Begins a migration whose target pod never starts. The result cancels it. */
    async migrateInVain(vm: string): Promise<() => Promise<void>> {
      const release = delays.hold(vm, "pull");
      const migration = beginMigration(world, vmis.get(vm));
      await world.settled(vm);
      const target = () => world.launchers(vm).find(({ metadata }) => metadata.uid === migration.targetUid);
      return () => after(vm, pods.delete(target())).finally(release);
    },

    /** The guest moves to another cluster and runs on there. Here its VMI ends as Succeeded, with the marker. */
    async migrateAway(vm: string): Promise<void> {
      const guest = guestOf(vm);
      const targetState = { syncAddress: "sync.example.com:9185" };
      const migrationState = { completed: true, sourceState: {}, targetState };
      await vmis.patch(vm, { status: { phase: "Succeeded", migrationState } });
      for (const hosts of [world.cutOff, world.untended]) hosts.add("another-cluster");
      world.discarded.add(guest.podUid);
      await change(vm, { host: "another-cluster", podUid: "" });
    },

    async beginShutdown(vm: string): Promise<() => Promise<void>> {
      const release = delays.hold(vm, "shutdown");
      await controls.stopVm(vm);
      return () => (release(), world.settled(vm));
    },

    /** The eviction of the launcher pod. Unless the strategy is None, KubeVirt refuses it and marks the VMI. */
    evict(vm: string): Promise<void> {
      const vmi = vmis.get(vm);
      if (vmi.spec.evictionStrategy === "None") return after(vm, pods.delete(currentPod(world, vmi)));
      return after(vm, vmis.patch(vm, { status: { evacuationNodeName: vmi.status.nodeName } }));
    },

    async deleteVm(vm: string): Promise<void> {
      deleted.add(vms.get(vm).metadata.uid);
      await vms.delete(vms.get(vm));
      await world.settled(vm, () => !vms.get(vm));
    },

    /** `kubectl delete --cascade=orphan`: the VM goes, and its VMI runs on. */
    async orphanInstance(vm: string): Promise<void> {
      const resume = delays.hold(vm, "controller");
      await world.settled(vm);
      deleted.add(vms.get(vm).metadata.uid);
      await vmis.patch(vm, { metadata: { ownerReferences: null } });
      await vms.delete(await vms.patch(vm, { metadata: { finalizers: null } }));
      resume();
      await world.settled(vm);
    },

    /** `kubectl delete --force`: the pod leaves the API with no word from its kubelet. */
    forceDeleteLauncher: (vm: string) => after(vm, Promise.all(world.launchers(vm).map((pod) => pods.delete(pod, 0)))),

    /** This step does not end for this VM until the result is called. */
    hold: (vm: string, step: Step) => delays.hold(vm, step),
  };
  return { controls, wasDeletedByTest: (uid: string) => deleted.has(uid) };
}
