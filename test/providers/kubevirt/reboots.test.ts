import { describe, expect, it } from "vitest";
import { host, pod, vm, vmi } from "./objects.ts";
import { Rig } from "./rig.ts";

const down = host({ ready: false });
const fenced = host({ ready: false, fenced: "boot-id" });
const back = host({ bootId: "next" });
const stale = [vm(), vmi(), pod()];
const REBOOTED = { state: "unknown", reason: "HostRebooted", settling: true, benign: true };

async function seenOn(first: any, rest = stale) {
  const rig = await new Rig().set([first, ...rest]).watch();
  await rig.inspect();
  await rig.inspect();
  return rig;
}

describe("H5 a VM whose host has booted again", () => {
  it.each<[string, any, any[]]>([
    ["was never seen NotReady", host(), stale],
    ["was first seen NotReady", down, stale],
    ["was fenced, and the fence is taken off", fenced, stale],
    ["has reported the launcher, before KubeVirt has noticed", down, [vm(), vmi(), pod({ ended: "Unknown" })]],
    ["has lost the pod, before KubeVirt has noticed", down, [vm(), vmi()]],
    ["has yet to end a pod that is being deleted", down, [vm(), vmi({ deleting: true }), pod({ deleting: true })]],
  ])("is not running if the host %s", async (_, first, later) => {
    const rig = (await seenOn(first)).set([back, ...later]);
    const inspection = await rig.inspect({ fresh: false });
    expect(inspection).toMatchObject(REBOOTED);
    expect(inspection.fenceable).toBeUndefined();
    expect(await rig.restart().inspect()).toMatchObject(REBOOTED);
    const reported = [back, vm(), vmi({ phase: "Failed" }), pod({ ended: "Unknown" })];
    expect((await rig.set(reported).inspect()).state).toBe("stopped");
  });

  it("runs if its pod began only in the new boot, or if the host is back in the same one", async () => {
    const waiting = [vm(), vmi({ phase: "Scheduled" }), pod({ waiting: true })];
    expect((await (await seenOn(down, waiting)).set([back, ...stale]).inspect()).state).toBe("running");
    expect((await (await seenOn(down)).set([host(), ...stale]).inspect()).state).toBe("running");
  });

  it("runs after all if the host stays Ready and lets the pod stand, as when our cache of it had lagged", async () => {
    const rig = (await seenOn(host())).pass(600_000).set([back, ...stale]);
    expect(await rig.pass(119_000).inspect()).toMatchObject({ ...REBOOTED, recheckInMs: 1000 });
    expect((await rig.pass(1000).inspect()).state).toBe("running");
    expect((await rig.restart().inspect()).state).toBe("running");
  });

  it.each([[[]], [[pod({ ended: "ContainerStatusUnknown" })]]])(
    "is stopped at once, though its pod shows no end, if it was seen running in the fenced boot: %#",
    async (pods) => {
      const later = [back, vm(), vmi({ phase: "Failed" }), ...pods];
      const rig = (await seenOn(fenced)).set(later);
      expect((await rig.inspect()).state).toBe("stopped");
      expect((await rig.restart().inspect()).state).toBe("stopped");

      const starting = [vm(), vmi({ phase: "Scheduled" }), pod()];
      for (const unsure of [await seenOn(down), await seenOn(fenced, starting)])
        expect((await unsure.set(later).inspect()).reason).toBe("AwaitingHost");
    },
  );

  it("is not stopped by a fence that only a lagging cache showed", async () => {
    const rig = (await seenOn(host())).set([fenced, ...stale]);
    await rig.inspect({ fresh: false });
    expect((await rig.set([back, vm(), vmi({ phase: "Failed" })]).inspect()).reason).toBe("AwaitingHost");
  });
});
