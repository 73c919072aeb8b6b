import { describe, expect, it } from "vitest";
import { crashed, healthy, host, pod, vm, vmi } from "./objects.ts";
import { Rig } from "./rig.ts";

const boot = (n: number, ended?: string) => [
  vmi({ uid: `boot-${n}`, phase: ended ? "Failed" : "Running" }),
  pod({ uid: `pod-${n}`, of: `boot-${n}`, ended }),
];

describe.each([true, false])("F14 the infra cluster's etcd is restored, with a watch: %s", (watching) => {
  async function before(objects: any[]) {
    const rig = new Rig().skipVersions(1000).set(objects);
    if (watching) await rig.watch();
    await rig.inspect();
    return rig;
  }

  it("a migration that follows is seen", async () => {
    const rig = await before(healthy());
    await rig.restore(healthy()).inspect();
    await rig.set([host(), host({ name: "h2" }), vm(), vmi({ host: "h2" }), pod({ ended: "Completed" })]).inspect();
    const later = [host(), host({ name: "h2", ready: false }), vm(), vmi({ host: "h2", phase: "Failed" })];
    expect((await rig.set(later).inspect()).reason).toBe("HostUnreachable");
  });

  it("a later heartbeat proves a pod reaped, and the backup's own does not", async () => {
    const rig = await before(healthy());
    const rest = [vm(), vmi({ phase: "Failed" })];
    await rig.set([host({ beatAtMs: 5 }), ...rest]).inspect();
    rig.pass(60_000).restore([host(), ...rest]);
    expect((await rig.inspect()).reason).toBe("AwaitingHost");
    expect(
      (
        await rig
          .pass(60_000)
          .set([host({ beatAtMs: 9 }), ...rest])
          .inspect()
      ).state,
    ).toBe("stopped");
  });

  it("a boot that the backup lacks must still be proven over", async () => {
    const rig = await before(crashed());
    await rig.set([host(), vm(), ...boot(2)]).inspect();
    expect((await rig.restore(crashed()).inspect()).reason).toBe("AwaitingHost");
  });

  it.each([false, true])("the next boot is the last one, with a restart between: %s", async (restart) => {
    const rig = await before(crashed());
    rig.restore([host(), vm()]);
    if (restart) rig.restart();
    for (const n of [2, 3]) {
      await rig.set([host(), vm(), ...boot(n, "Error")]).inspect({ fresh: restart || !watching });
      expect((await rig.set([host(), vm()]).inspect()).incarnation).toBe(`boot-${n}`);
    }
    expect((await rig.restart().inspect()).incarnation).toBe("boot-3");
  });

  it("a new run strategy is remembered", async () => {
    const rig = await before(healthy());
    await rig.restore([host(), vm({ runStrategy: "Once" }), vmi(), pod()]).inspect();
    expect(JSON.parse(rig.memory!).runStrategy).toBe("Once");
  });

  it("a fence that the backup brings back does not count, and a new one does", async () => {
    const rig = await before(healthy());
    const on = (fenced?: string) => [host({ ready: false, fenced }), vm(), vmi(), pod()];
    expect((await rig.restore(on("boot-id")).inspect()).state).toBe("unknown");
    await rig.set(on()).inspect();
    expect((await rig.set(on("boot-id")).inspect()).state).toBe("stopped");
  });
});
