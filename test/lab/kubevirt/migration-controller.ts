/** Stands in for virt-controller's migration and evacuation loops, and for virt-handler's part in a migration. */
import { randomUUID } from "node:crypto";
import { kubeTime } from "../../../src/support/clock.ts";
import { ensureAttachmentPod, isRunning } from "./attachment-pods.ts";
import { DRAIN, hasTaint, isDeleting, isFinal, isHotplug, MIGRATION } from "./objects.ts";
import { createLauncher, currentPod, isUp } from "./vmi-controller.ts";
import type { Migration, World } from "./world.ts";

export function beginMigration(world: World, vmi: any): Migration {
  const migration = { uid: randomUUID(), vmiUid: vmi.metadata.uid };
  world.migrations.set(vmi.metadata.name, migration);
  world.wake(vmi.metadata.name);
  return migration;
}

export async function syncMigration(world: World, name: string): Promise<void> {
  const { vmis, migrations } = world;
  const vmi = vmis.get(name);
  const migration = migrations.get(name);
  if (!migration) {
    if (mustEvacuate(world, vmi)) beginMigration(world, vmi);
    return;
  }
  const { uid, vmiUid, targetUid } = migration;
  const target = world.launchers(name).find(({ metadata }) => metadata.uid === targetUid);
  const state = vmi?.status.migrationState?.migrationUid === uid ? vmi.status.migrationState : undefined;
  const report = (migrationState: object, more = {}) =>
    vmis.update(vmi, ({ status }) => Object.assign(status, { migrationState: { ...state, ...migrationState } }, more));
  const now = kubeTime(Date.now());
  const end = (discarded: string | undefined) => {
    migrations.delete(name);
    if (discarded) world.discarded.add(discarded);
    world.wake(name);
  };

  if (
    vmi?.metadata.uid !== vmiUid ||
    isFinal(vmi) ||
    isDeleting(vmi) ||
    (targetUid && (!target || isDeleting(target)))
  ) {
    if (state)
      await report({ startTimestamp: state.startTimestamp ?? now, endTimestamp: now, completed: true, failed: true });
    return end(targetUid);
  }
  if (!target) {
    migration.targetUid = (await createLauncher(world, vmi, { labels: { [MIGRATION]: uid } })).metadata.uid;
    return;
  }
  const source = currentPod(world, vmi);
  if (!source || !isUp(target)) return;
  if (vmi.spec.volumes.some(isHotplug) && !isRunning(await ensureAttachmentPod(world, vmi, target))) return;

  const [sourceNode, targetNode] = [source.spec.nodeName, target.spec.nodeName];
  const guest = world.guests(name).find((each) => each.vmiUid === vmiUid && each.state !== "off");
  if (!state) {
    await report({
      migrationUid: uid,
      sourceNode,
      sourcePod: source.metadata.name,
      targetNode,
      targetPod: target.metadata.name,
    });
  } else if (!guest || world.cutOff.has(sourceNode)) {
    // Only the source host can begin, so the target waits with `compute` running and no guest in it.
  } else if (!state.startTimestamp) {
    await report({ startTimestamp: now });
  } else if (world.delays.isOver(name, "migration", uid)) {
    await report({ endTimestamp: now, completed: true }, { nodeName: targetNode, evacuationNodeName: undefined });
    world.change(guest, { host: targetNode, podUid: target.metadata.uid });
    end(source.metadata.uid);
  }
}

/** Nothing asks whether the host is alive. */
function mustEvacuate({ hosts }: World, vmi: any): boolean {
  if (vmi?.spec.evictionStrategy !== "LiveMigrate" || vmi.status.phase !== "Running" || isDeleting(vmi)) return false;
  return vmi.status.evacuationNodeName !== undefined || hasTaint(hosts.get(vmi.status.nodeName), DRAIN);
}
