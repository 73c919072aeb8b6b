/** virt-controller's VMI, migration and evacuation controllers (watch/vmi, watch/migration, watch/drain). */
import { isUp } from "./kubevirt-hosts.ts";
import { hasEnded, isFinal, type Launcher, type Objects, type Vmi } from "./kubevirt-objects.ts";
import type { KubeVirt } from "./kubevirt.ts";
import type { Universe } from "./universe.ts";

const UNSCHEDULABLE_TARGET_MS = 300_000;
/** The source fails a VMI whose target has not claimed it after this long. */
const HANDOVER_MS = 60_000;

interface Migration {
  vmi: Vmi;
  targetPod: string;
  copyMs: number;
  copying?: boolean;
  /** The guest runs on the target, whose virt-handler tells the VMI so from this time on. */
  handoverAt?: number;
}

export class InstanceController {
  readonly poke: () => void;
  readonly #universe: Universe;
  readonly #infra: KubeVirt;
  readonly #objects: Objects;
  /** By the VMI's UID. */
  readonly #migrations = new Map<string, Migration>();
  readonly #provisioned = new Set<string>();

  constructor(universe: Universe, infra: KubeVirt) {
    this.#universe = universe;
    this.#infra = infra;
    this.#objects = infra.objects;
    this.poke = universe.kernel.loop(
      () => infra.delay(300),
      () => {
        for (const migration of this.#migrations.values()) this.#syncMigration(migration);
        for (const vmi of this.#objects.vmis.all()) this.#sync(vmi);
      },
    );
  }

  /** With `cancelAfterMs`, an operator cancels it while the target pod is still pulling its image. */
  migrate(vmi: Vmi | undefined, copyMs: number, cancelAfterMs?: number) {
    if (vmi?.phase !== "Running" || vmi.deleting || this.#migrations.has(vmi.uid)) return false;
    const migration = { vmi, copyMs, targetPod: this.#infra.kubelets.createPod(vmi, "target", cancelAfterMs) };
    this.#migrations.set(vmi.uid, migration);
    this.#universe.kernel.after(cancelAfterMs ?? UNSCHEDULABLE_TARGET_MS, () => {
      if (this.#objects.launchers.get(migration.targetPod)?.compute !== "running") this.#endMigration(migration, false);
    });
    return true;
  }

  #sync(vmi: Vmi) {
    const { vmis, nodes } = this.#objects;
    const pods = this.#objects.podsOf(vmi);
    if (vmi.deleting) for (const each of pods) this.#objects.deletePod(each);
    if (isFinal(vmi) && vmi.deleting && vmi.released && pods.length === 0) return vmis.remove(vmi.name);
    const pod = pods.findLast((each) => each.role !== "temporary" && (vmi.host ?? each.host) === each.host);
    const active = pods.map(({ uid, host }) => ({ uid, host }));
    const same = JSON.stringify(active) === JSON.stringify(vmi.pods);
    const status: Partial<Vmi> = { pods: same ? vmi.pods : active, unready: this.#unready(vmi, pod) };

    if (isFinal(vmi)) {
      if (!vmi.deleting)
        for (const { name } of pods.flatMap(this.#objects.attachmentsOf)) this.#objects.attachmentPods.remove(name);
    } else if (vmi.phase === "" || vmi.phase === "Pending") {
      status.phase = pod ? "Scheduling" : vmi.deleting ? "Failed" : "Pending";
      if (!pod) status.unschedulable = pods[0]?.unschedulable;
      if (status.phase === "Pending") this.#createLauncher(vmi, pods[0]);
    } else if (!pod) status.phase = "Failed";
    else if (vmi.phase === "Scheduling") {
      status.unschedulable = pod.unschedulable;
      if (pod.deleting || hasEnded(pod)) status.phase = "Failed";
      else if (pod.compute === "running" && !vmi.deleting)
        Object.assign(status, { phase: "Scheduled", host: pod.host });
    } else {
      status.volumeStatus = this.#syncVolumes(vmi, pod);
      const evacuate = this.#universe.setup.evacuation && !nodes.get(vmi.host!)!.ready && !pod.deleting;
      if (evacuate && this.migrate(vmi, 5000)) this.#universe.reach("event: a lost host was evacuated", vmi.name);
    }
    vmis.change(vmi.name, status);
  }

  #unready(vmi: Vmi, pod: Launcher | undefined) {
    if (!pod) return "PodNotExists";
    if (pod.deleting || hasEnded(pod)) return "PodTerminating";
    if (vmi.phase !== "Running") return "GuestNotRunning";
    if (vmi.paused) return "ReadinessGatesNotReady";
    if (pod.probeFails) return "ContainersNotReady";
    return this.#objects.nodes.get(pod.host!)!.ready ? undefined : "NodeNotReady";
  }

  #createLauncher(vmi: Vmi, temporary: Launcher | undefined) {
    const { setup, kernel } = this.#universe;
    const { kubelets } = this.#infra;
    if (temporary) {
      if (temporary.compute === undefined || temporary.compute === "waiting") return;
      this.#provisioned.add(vmi.uid);
      this.#universe.reach("event: a temporary pod was force-deleted", temporary.name);
      return this.#objects.launchers.remove(temporary.name);
    }
    const unbound = setup.firstConsumer && kernel.now > 5000 && !this.#provisioned.has(vmi.uid);
    kubelets.createPod(vmi, unbound ? "temporary" : undefined);
  }

  /** An entry outlives the spec for as long as its pod, which goes only once the host has unmounted the volume. */
  #syncVolumes(vmi: Vmi, pod: Launcher) {
    const wanted = vmi.volumes.slice(1);
    const phases: Record<string, string> = {};
    for (const { name, claim } of this.#objects.attachmentsOf(pod)) {
      const phase = vmi.volumeStatus[claim];
      if (wanted.includes(claim)) phases[claim] = phase === "Ready" ? phase : "AttachedToNode";
      else if (phase === "Ready" || (phase && (vmi.deleting || pod.deleting))) phases[claim] = phase;
      else if (phase) phases[claim] = "Detaching";
      if (!wanted.includes(claim) && phase !== "Ready" && !vmi.deleting && !pod.deleting) {
        this.#objects.attachmentPods.remove(name);
      }
    }
    for (const claim of wanted) phases[claim] ??= vmi.volumeStatus[claim] === "Ready" ? "Ready" : "Bound";
    if (!vmi.deleting) this.#createAttachmentPods(vmi, pod);
    const entries = Object.entries(phases);
    const same =
      entries.length === Object.keys(vmi.volumeStatus).length &&
      entries.every(([claim, phase]) => vmi.volumeStatus[claim] === phase);
    return same ? vmi.volumeStatus : phases;
  }

  #createAttachmentPods(vmi: Vmi, pod: Launcher) {
    if (pod.deleting || pod.compute !== "running") return;
    const present = this.#objects.attachmentsOf(pod).map(({ claim }) => claim);
    for (const claim of vmi.volumes.slice(1).filter((each) => !present.includes(each))) {
      const uid = this.#universe.newUid();
      this.#objects.attachmentPods.put({
        name: `hp-volume-${uid}`,
        uid,
        version: "",
        launcherUid: pod.uid,
        host: pod.host!,
        claim,
      });
    }
  }

  #syncMigration(migration: Migration) {
    const { vmis, launchers } = this.#objects;
    const { kubelets } = this.#infra;
    const [vmi, target] = [vmis.get(migration.vmi.name), launchers.get(migration.targetPod)];
    const live = vmi?.uid === migration.vmi.uid && vmi.phase === "Running" && !vmi.deleting;
    if (!live || !target || target.deleting || hasEnded(target)) return this.#endMigration(migration, false);
    const { kernel } = this.#universe;
    if (kernel.now >= (migration.handoverAt ?? Infinity) && this.#isUp(target.host))
      return this.#endMigration(migration, true);
    if (target.compute !== "running" || migration.copying) return;
    this.#createAttachmentPods(vmi, target);
    if (!this.#objects.attachmentsOf(target).every(({ running }) => running)) return;
    if (vmi.migration?.targetPod !== target.name) {
      vmis.change(vmi.name, { migration: { sourceNode: vmi.host!, targetNode: target.host!, targetPod: target.name } });
    }
    // Only the source's virt-handler can begin, so a migration off a lost host waits here.
    if (!this.#isUp(vmi.host)) return;
    migration.copying = true;
    kernel.after(migration.copyMs, () => {
      if (this.#migrations.get(vmi.uid) !== migration) return;
      const now = vmis.get(vmi.name);
      const intact = now?.uid === vmi.uid && now.phase === "Running" && !now.deleting;
      if (!intact || !kubelets.moveGuest(vmi, target.name)) return this.#endMigration(migration, false);
      migration.handoverAt = kernel.now + this.#infra.controllerDelay(3000);
      kernel.after(migration.handoverAt - kernel.now, this.poke);
      kernel.after(HANDOVER_MS, () => this.#endMigration(migration, false));
    });
  }

  #isUp = (name: string | undefined) => this.#infra.hosts.some((host) => host.name === name && isUp(host));

  #endMigration(migration: Migration, moved: boolean) {
    const { vmis, launchers } = this.#objects;
    if (this.#migrations.get(migration.vmi.uid) !== migration) return;
    this.#migrations.delete(migration.vmi.uid);
    const [vmi, target] = [vmis.get(migration.vmi.name), launchers.get(migration.targetPod)];
    if (vmi?.migration?.targetPod === migration.targetPod) {
      const host = moved ? vmi.migration.targetNode : vmi.host;
      const phase = !moved && migration.handoverAt !== undefined && !isFinal(vmi) ? "Failed" : vmi.phase;
      vmis.change(vmi.name, { host, phase, migration: { ...vmi.migration, completed: true, failed: !moved } });
    }
    if (target && !moved) this.#objects.deletePod(target);
  }
}
