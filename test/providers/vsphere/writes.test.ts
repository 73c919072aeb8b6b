/** Writes to a vCenter that is slow, throttled, silent or refusing. */
import { describe, expect, it } from "vitest";
import { preconditionsOf, pass, REF, slowVCenters, through } from "./slow-vcenter.ts";
import { taskError } from "./fake-vcenter.ts";
import { fault } from "./wire.ts";

const UNANSWERED = { name: "UnansweredError" };
const STALE = { name: "StaleError" };
const outcome = (work: Promise<unknown>) => work.catch((error: unknown) => error);
const isPoll = (operation: string, body: string) =>
  operation === "RetrievePropertiesEx" && body.includes('type="Task"');

function withVolumes(count = 1) {
  const bench = slowVCenters();
  return { ...bench, handles: bench.vm.addVolumes(count), keys: () => bench.vm.disks.map(({ key }) => key) };
}

describe("F3 a slow vCenter", () => {
  it.each([
    [5000, false],
    [12_000, false],
    [12_000, true],
  ])("with calls of %i ms (throttled: %s) still gives a verdict and takes a detach", async (latencyMs, throttled) => {
    const { vCenter, detach, keys } = withVolumes(2);
    vCenter.latencyMs = latencyMs;
    vCenter.intercept = (operation) => {
      if (!throttled || vCenter.sent.length % 5 !== 1) return undefined;
      return [operation.endsWith("_Task") || vCenter.sent.length % 2 ? 429 : 503, "slow down"];
    };
    expect(await through((await detach()).ended)).toMatchObject({ failed: [], changed: false });
    expect(keys()).toEqual([2000]);
  });

  it("is read in one round for a verdict, one request before a write, and two rounds for a deleted VM", async () => {
    const { vCenter, provider, inspect, settled } = withVolumes();
    const proof = await settled();
    vCenter.latencyMs = 12_000;
    const rounds = async () => {
      const start = Date.now();
      await inspect();
      return Math.floor((Date.now() - start) / 12_000);
    };
    expect(await rounds()).toBe(1);
    vCenter.sent.length = 0;
    await through(provider.detach(REF, proof.disks!, preconditionsOf(proof)));
    expect(vCenter.sent.slice(0, 2)).toEqual(["RetrievePropertiesEx", "ReconfigVM_Task"]);
    vCenter.vms = [];
    expect(await rounds()).toBe(2);
  });

  it("gets the configured deadline, and is named when it misses that", async () => {
    const { vCenter, inspect } = slowVCenters({ deadlineMs: 3000 });
    vCenter.latencyMs = 4000;
    expect(await inspect()).toMatchObject({ state: "unknown", message: expect.stringMatching(/vc1:443.* 3 s/) });
  });

  it("keeps its watch through slow and throttled polls, and never waits a negative time", async () => {
    const { vCenter, provider, waits } = slowVCenters();
    vCenter.latencyMs = 12_000;
    vCenter.intercept = () => (vCenter.sent.length % 5 === 0 ? [503, ""] : undefined);
    await through(provider.watch(() => {}));
    await pass(600_000);
    expect(vCenter.sent.filter((operation) => operation === "WaitForUpdatesEx").length).toBeGreaterThan(10);
    expect(vCenter.sent.filter((operation) => operation === "DestroyPropertyCollector")).toEqual([]);
    expect(waits.filter((ms) => ms < 0)).toEqual([]);
  });

  it("does not let a slow answer of off undo a start that the watch has shown since", async () => {
    const { vCenter, vm, provider, inspect } = slowVCenters();
    await through(provider.watch(() => {}));
    await inspect();
    vCenter.latencyMs = 12_000;
    const slow = provider.inspect(REF, { fresh: true, memory: undefined, volumes: [], nodeExists: true });
    await pass(100);
    vCenter.latencyMs = 0;
    vm.power = "poweredOn";
    await through(slow);
    await pass(5000);
    vm.power = "poweredOff";
    expect(await inspect()).toMatchObject({ state: "unknown", reason: "Settling" });
  });
});

describe("R9 a task", () => {
  it("is waited for however long it takes, and through polls that fail", async () => {
    const { vCenter, detach, keys } = withVolumes();
    vCenter.taskMs = 600_000;
    const { ended } = await detach();
    const mendedAt = Date.now() + 120_000;
    vCenter.intercept = (operation, body) => (isPoll(operation, body) && Date.now() < mendedAt ? [502, ""] : undefined);
    expect(await through(ended)).toEqual({ tasks: [expect.any(String)], failed: [], changed: false });
    expect(keys()).toEqual([2000]);
  });

  it.each<[string, any]>([
    ["a 503", [503, ""]],
    ["garbage", "<html>"],
    ["silence", new Promise(() => {})],
    ["a fault of vCenter's own", fault("SystemError")],
  ])("may have been made if the answer is %s, and is not sent again", async (_, reply) => {
    const { vCenter, detach } = withVolumes();
    vCenter.intercept = (operation) => (operation === "ReconfigVM_Task" ? reply : undefined);
    await expect(through((await detach()).ended)).rejects.toMatchObject(UNANSWERED);
    expect(vCenter.sent.filter((operation) => operation === "ReconfigVM_Task")).toHaveLength(1);
  });

  it("was not made if the answer stays 429, or the read before it fails", async () => {
    const { vCenter, provider, settled } = withVolumes();
    const proof = await settled();
    for (const failing of ["ReconfigVM_Task", "RetrievePropertiesEx"]) {
      vCenter.intercept = (operation) => (operation === failing ? [429, ""] : undefined);
      const ended = provider.detach(REF, proof.disks!, preconditionsOf(proof));
      await expect(through(ended)).rejects.toMatchObject({ name: "VSphereError" });
    }
  });

  it.each<[string, (bench: ReturnType<typeof withVolumes>) => unknown]>([
    ["vCenter forgets it", ({ vm }) => vm.tasks.pop()],
    [
      "vCenter loses the host's answer",
      ({ vm }) => Object.assign(vm.tasks[0]!, { state: "error", error: taskError("HostCommunication") }),
    ],
    ["the bridge stops", ({ provider }) => provider.close()],
  ])("is unanswered if %s", async (_, happen) => {
    const bench = withVolumes();
    const ended = outcome((await bench.detach()).ended);
    await pass(1000);
    void happen(bench);
    expect(await through(ended)).toMatchObject(UNANSWERED);
  });

  it("of another's makes the VM busy, and none of ours is sent behind it", async () => {
    const { vCenter, vm, provider, inspect, settled } = withVolumes();
    const proof = await settled();
    const finish = vCenter.beginTask(vm, "vm.Snapshot.remove");
    expect(await inspect()).toMatchObject({ state: "stopped", busy: { reason: "TaskUnderWay" }, recheckInMs: 500 });
    await expect(through(provider.detach(REF, proof.disks!, preconditionsOf(proof)))).rejects.toMatchObject(STALE);
    vm.power = "poweredOn";
    await expect(through(provider.powerOff(REF, preconditionsOf(await inspect())))).rejects.toMatchObject(STALE);
    finish();
    expect([vm.tasks.length, (await inspect()).busy]).toEqual([1, undefined]);
  });
});

it("leaves a disk that was blocked when the detach was decided", async () => {
  const { vCenter, provider, settled } = withVolumes();
  const seen = await settled();
  const blocked = { reason: "DiskInSnapshot", message: "", remedy: "" };
  const proof = { ...seen, disks: seen.disks!.map((disk) => ({ ...disk, blocked })) };
  const { failed } = await through(provider.detach(REF, seen.disks!.slice(1), preconditionsOf(proof)));
  expect([failed, vCenter.batches]).toMatchObject([[blocked], []]);
});

describe("F2 a queued detach", () => {
  async function queued(more = {}) {
    const bench = withVolumes();
    bench.vCenter.holding = true;
    const ended = outcome((await bench.detach(more)).ended);
    await pass(5000);
    const release = async () => {
      await pass(3000);
      bench.vCenter.holding = false;
      return through(ended);
    };
    return { ...bench, release };
  }

  it.each<[string, (bench: Awaited<ReturnType<typeof queued>>) => unknown]>([
    ["has started", ({ vm }) => (vm.power = "poweredOn")],
    ["has a power-on under way", ({ vCenter, vm }) => vCenter.beginTask(vm, "VirtualMachine.powerOn")],
  ])("is cancelled when the VM %s", async (_, start) => {
    const bench = await queued();
    start(bench);
    expect(await bench.release()).toMatchObject(STALE);
    expect(bench.keys()).toEqual([2000, 2001]);
  });

  it("is cancelled when it is withdrawn, though the first tries fail", async () => {
    const withdrawal = new AbortController();
    const { vCenter, release, keys } = await queued({ withdrawn: withdrawal.signal });
    let failures = 4;
    vCenter.intercept = (operation) => (operation === "CancelTask" && failures-- > 0 ? [502, ""] : undefined);
    withdrawal.abort();
    expect(await release()).toMatchObject(STALE);
    expect(keys()).toEqual([2000, 2001]);
  });

  it("is not cancelled by a deposed leader", async () => {
    const { vCenter, vm, release } = await queued({ cancelGuard: () => expect.unreachable("deposed") });
    vm.power = "poweredOn";
    await release();
    expect(vCenter.sent).not.toContain("CancelTask");
  });

  it("is waited for, with one warning, if it may not be cancelled", async () => {
    const { vCenter, vm, release, log } = await queued();
    vCenter.intercept = (operation) => (operation === "CancelTask" ? fault("NoPermission") : undefined);
    vm.power = "poweredOn";
    expect(await release()).toMatchObject({ changed: true });
    expect(vCenter.sent.filter((operation) => operation === "CancelTask")).toHaveLength(1);
    expect(log.warn.mock.calls).toEqual([[expect.anything(), "Cannot cancel a task"]]);
  });

  it("is never sent for a VM that has started since the proof", async () => {
    const { vCenter, vm, provider, settled } = withVolumes();
    const proof = await settled();
    vm.power = "poweredOn";
    await expect(through(provider.detach(REF, proof.disks!, preconditionsOf(proof)))).rejects.toMatchObject(STALE);
    expect(vCenter.batches).toEqual([]);
  });
});

describe("F4 one disk of eight refuses", () => {
  it.each([1, 2, 3, 4, 5, 6, 7, 8])(
    "at place %i: seven are free in 45 s, and then it is tried alone",
    async (place) => {
      const { vCenter, vm, detach, keys } = withVolumes(8);
      vm.disks[place]!.refuses = "unnamed";
      const { ended } = await detach();
      const start = Date.now();
      expect((await through(ended)).failed).toMatchObject([{ diskId: expect.stringMatching(`^${2000 + place}/`) }]);
      expect(keys()).toEqual([2000, 2000 + place]);
      expect(Date.now() - start).toBeLessThan(35_000);

      vm.disks.push({ key: 2010, file: "[ds] fcd/new.vmdk", id: "new" });
      vCenter.batches.length = 0;
      await through((await detach()).ended);
      expect(vCenter.batches).toEqual([[2010], [2000 + place]]);
    },
  );

  it("costs one more task if the fault names it, and its reason is shown", async () => {
    const { vCenter, vm, detach, keys } = withVolumes(8);
    vm.disks[5]!.refuses = "named";
    const { failed } = await through((await detach()).ended);
    expect(failed).toMatchObject([{ reason: "DetachRefused", message: expect.stringContaining("It is locked.") }]);
    expect([keys(), vCenter.batches.map(({ length }) => length)]).toEqual([
      [2000, 2005],
      [8, 7],
    ]);
  });

  it("goes on from where it was interrupted", async () => {
    const { vCenter, vm, detach } = withVolumes(8);
    vm.disks[1]!.refuses = "unnamed";
    const guard = () => {
      if (vCenter.batches.length > 0) throw new Error("deposed");
    };
    await expect(through((await detach({ guard })).ended)).rejects.toThrow("deposed");
    await through((await detach()).ended);
    expect(vCenter.batches.slice(0, 3).map(({ length }) => length)).toEqual([8, 4, 4]);
  });

  it("lets another's task finish between two of ours", async () => {
    const { vCenter, vm, detach, keys } = withVolumes(2);
    vm.disks[1]!.refuses = "named";
    const { ended } = await detach();
    await pass(1000);
    const finish = vCenter.beginTask(vm, "com.vmware.cns.tasks.detachvolume");
    await pass(10_000);
    expect(vCenter.batches).toHaveLength(1);
    finish();
    await through(ended);
    expect(keys()).toEqual([2000, 2001]);
  });

  it("leaves the others free while it is tried again", async () => {
    const { vCenter, vm, handles, detach, inspect } = withVolumes(2);
    vm.disks.pop();
    const { ended } = await detach();
    await pass(1000);
    expect(await inspect(handles)).toMatchObject({ unidentified: [], busy: {} });
    vCenter.beginTask(vm, "com.vmware.cns.tasks.attachvolume");
    expect((await inspect(handles)).unidentified).toEqual([handles[1]]);
    await through(ended);
  });
});
