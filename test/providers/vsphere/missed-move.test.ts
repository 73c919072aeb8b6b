/** R2: a VM moves to a host, that host is cut off, and vSphere HA registers the VM elsewhere while it runs on. */
import { describe, expect, it, onTestFinished } from "vitest";
import { pass, slowVCenters, through } from "./slow-vcenter.ts";
import { diskId } from "./fake-vcenter.ts";

const BOOT = "2026-01-01T00:00:00Z";
const OFF = { connection: "connected", power: "poweredOff", bootTime: undefined };
const IN_DOUBT = { state: "unknown", reason: "HostUnreachable", fenceable: true, host: { name: "esx-3", lost: true } };

/** The VM has been seen running on the first of three hosts. */
async function running({ watched = true, trustHa = false } = {}) {
  const bench = slowVCenters({ trustHa });
  const { vCenter, vm } = bench;
  vCenter.moreHosts[3] = "up";
  Object.assign(vm, { power: "poweredOn", bootTime: BOOT });
  const handles = vm.addVolumes(1);
  async function restart(meanwhile?: () => unknown) {
    await through(bench.provider.close());
    meanwhile?.();
    // The fake has one collector, so the old long poll must end first.
    await pass(30_000);
    bench.provider = bench.start();
    if (watched) await through(bench.provider.watch(() => {}));
  }
  onTestFinished(() => through(bench.provider.close()));
  await restart();
  await bench.inspect(handles);
  return Object.assign(bench, {
    handles,
    restart,
    /** The watch tells all that `change` does in one update. */
    async atOnce(this: void, change: () => unknown) {
      change();
      await pass(1000);
    },
    /** The third host is down, and the VM is registered on `host`. */
    failOver(this: void, host = "host-2") {
      vCenter.moreHosts[3] = "down";
      Object.assign(vm, OFF, { host });
    },
    /** After time enough for a settle time that starts again. */
    async verdict(this: void, volumes = handles) {
      await bench.settled(volumes);
      return bench.settled(volumes);
    },
  });
}

describe.each([true, false])("the move was never seen (watched: %s)", (watched) => {
  it.each(["host-2", "host-1"])("is unknown on %s, for the next leader too, until that host is back", async (host) => {
    const { vCenter, atOnce, failOver, inspect, verdict, restart } = await running({ watched });
    await atOnce(() => failOver(host));
    expect(await verdict()).toMatchObject({ ...IN_DOUBT, message: expect.stringContaining("esx-3") });
    await restart();
    expect(await verdict()).toMatchObject(IN_DOUBT);

    // vCenter may yet show the guest that the host has run all along.
    await atOnce(() => (vCenter.moreHosts[3] = "up"));
    expect((await inspect()).reason).toBe("Settling");
    expect((await verdict()).state).toBe("stopped");
  });

  it("is stopped with trustHa, unless no lock guards a volume", async () => {
    const { atOnce, failOver, verdict } = await running({ watched, trustHa: true });
    await atOnce(failOver);
    expect(await verdict()).toMatchObject({ state: "stopped", host: { fencedBy: "vSphere HA" } });
    expect(await verdict([`file:${diskId(7)}`])).toMatchObject(IN_DOUBT);
  });

  it("names no one host to fence if its old host is down too, and stays unknown once that is back", async () => {
    const { vCenter, atOnce, failOver, verdict } = await running({ watched });
    await atOnce(() => {
      Object.assign(vCenter, { hostConnection: "notResponding", haState: "hostDown" });
      failOver();
    });
    const both = await verdict();
    expect([both.reason, both.host]).toEqual(["HostUnreachable", undefined]);
    expect(both.message).toContain("esx-1, esx-3");
    await atOnce(() => Object.assign(vCenter, { hostConnection: "connected", haState: undefined }));
    expect(await verdict()).toMatchObject(IN_DOUBT);
  });

  it.each([
    ["isolated", { reason: "HostAlive" }],
    ["disconnected", IN_DOUBT],
    ["removed", { reason: "HostUnreachable", fenceable: true }],
  ] as const)("stays unknown once that host is %s, with trustHa and for the next leader too", async (state, doubt) => {
    const { vCenter, atOnce, failOver, inspect, verdict, restart } = await running({ watched, trustHa: true });
    await atOnce(failOver);
    expect((await verdict()).state).toBe("stopped");
    await atOnce(() => (vCenter.moreHosts[3] = state));
    expect(await verdict()).toMatchObject({ state: "unknown", ...doubt });
    await restart();
    const later = await verdict();
    expect(later).toMatchObject({ state: "unknown", ...doubt });
    expect(Boolean(later.fenceable)).toBe(state !== "isolated");
    expect(later.host?.name).toBe(state === "removed" ? undefined : "esx-3");

    await atOnce(() => (vCenter.moreHosts[3] = "up"));
    expect((await inspect()).reason).toBe("Settling");
    expect((await verdict()).state).toBe("stopped");
  });

  it("is unknown if that host is isolated by the time that anyone looks", async () => {
    const { vCenter, atOnce, failOver, verdict } = await running({ watched });
    await atOnce(() => (failOver(), (vCenter.moreHosts[3] = "isolated")));
    expect(await verdict()).toMatchObject({ state: "unknown", reason: "HostAlive" });
  });

  it("names no one host to fence if its old host is silent, though HA does not call that one down", async () => {
    const { vCenter, atOnce, failOver, verdict } = await running({ watched });
    await atOnce(() => (failOver(), (vCenter.hostConnection = "disconnected")));
    const both = await verdict();
    expect([both.reason, both.host]).toEqual(["HostUnreachable", undefined]);
  });

  it.each(["down", "disconnected"] as const)(
    "is not gone if it is unregistered between two leaders while that host is %s",
    async (state) => {
      const { vCenter, atOnce, failOver, verdict, restart } = await running({ watched });
      await atOnce(failOver);
      if (state === "disconnected") await verdict();
      await restart(() => ((vCenter.vms = []), (vCenter.moreHosts[3] = state)));
      expect(await verdict()).toMatchObject(IN_DOUBT);
      await atOnce(() => (vCenter.moreHosts[3] = "up"));
      expect((await verdict()).state).toBe("gone");
    },
  );

  it("is not gone when one of two suspects is back", async () => {
    const { vCenter, atOnce, failOver, verdict } = await running({ watched });
    await atOnce(() => (failOver(), (vCenter.moreHosts[4] = "down")));
    await verdict();
    await atOnce(() => (vCenter.vms = []));
    const both = await verdict();
    expect([both.reason, both.host]).toEqual(["HostUnreachable", undefined]);
    await atOnce(() => (vCenter.moreHosts[3] = "up"));
    expect(await verdict()).toMatchObject({ ...IN_DOUBT, host: { name: "esx-4" } });
  });

  it("is clear of that host once it has been started again", async () => {
    const { vCenter, vm, atOnce, failOver, inspect, verdict } = await running({ watched });
    await atOnce(failOver);
    await verdict();
    await atOnce(() => (vCenter.moreHosts[3] = "disconnected"));
    await atOnce(() => Object.assign(vm, { power: "poweredOn", bootTime: "2026-01-02T00:00:00Z" }));
    if (!watched) await inspect();
    await atOnce(() => Object.assign(vm, OFF));
    expect((await verdict()).state).toBe("stopped");
  });

  it("is stopped beside a host that is partitioned, but shows vCenter its guests", async () => {
    const { vCenter, atOnce, failOver, verdict } = await running({ watched });
    await atOnce(() => (failOver(), (vCenter.moreHosts[3] = "partitioned")));
    expect((await verdict()).state).toBe("stopped");
  });
});

it("keeps 32 suspects in a record of 60 disks that an older release still reads", async () => {
  const { vCenter, vm, atOnce, failOver, inspect, verdict, restart } = await running();
  const ids = Array.from({ length: 60 }, (_, index) => `${10 + index}${diskId(1).slice(2)}`);
  vm.disks.push(...ids.map((id, index) => ({ key: 32_000 + index, file: `[ds] fcd/${id}.vmdk`, id })));
  const hosts = Array.from({ length: 31 }, (_, index) => 100_000 + index);
  const setAll = (state) => hosts.forEach((host) => (vCenter.moreHosts[host] = state));
  await atOnce(() => (failOver(), setAll("down")));
  expect((await inspect(ids)).memory!.length).toBeLessThanOrEqual(1000);
  await restart(() => (setAll("up"), (vCenter.moreHosts[3] = "disconnected")));
  expect(await verdict()).toMatchObject(IN_DOUBT);
});

it("heeds the suspects of a later boot than the one whose stop it proved", async () => {
  const bench = await running({ watched: false });
  const { vm, atOnce, failOver, inspect, verdict, start } = bench;
  await atOnce(() => Object.assign(vm, OFF));
  expect((await verdict()).state).toBe("stopped");
  const behind = bench.provider;
  bench.provider = start();
  await atOnce(() => Object.assign(vm, { power: "poweredOn", bootTime: "2026-01-02T00:00:00Z" }));
  await inspect();
  await atOnce(() => failOver("host-1"));
  await verdict();
  await through(bench.provider.close());
  bench.provider = behind;
  expect(await verdict()).toMatchObject(IN_DOUBT);
});

it("is unknown if only the watch saw that host down", async () => {
  const { vCenter, atOnce, failOver, verdict } = await running();
  await atOnce(failOver);
  await atOnce(() => (vCenter.moreHosts[3] = "disconnected"));
  expect(await verdict()).toMatchObject(IN_DOUBT);
});

it("is unknown if that host was isolated before, and may have been back within the update", async () => {
  const { vCenter, atOnce, failOver, verdict } = await running();
  await atOnce(() => (vCenter.moreHosts[3] = "isolated"));
  await atOnce(failOver);
  expect(await verdict()).toMatchObject(IN_DOUBT);
});

it("is unknown to a replica whose watch has stalled", async () => {
  const { vCenter, atOnce, failOver, verdict } = await running();
  vCenter.intercept = (operation) => (operation === "WaitForUpdatesEx" ? new Promise(() => {}) : undefined);
  await atOnce(() => (vCenter.moreHosts[4] = "up"));
  await atOnce(failOver);
  expect(await verdict()).toMatchObject(IN_DOUBT);
});

it("is unknown if it was seen to move just as its old host was lost, and that host comes back", async () => {
  const { vCenter, vm, atOnce, failOver, verdict } = await running();
  await atOnce(() => (vCenter.haState = "fdmUnreachable"));
  await atOnce(() => (vm.host = "host-3"));
  await atOnce(() => (vCenter.moreHosts[3] = "down"));
  await atOnce(failOver);
  await atOnce(() => (vCenter.haState = undefined));
  expect(await verdict()).toMatchObject(IN_DOUBT);
});

it("is unknown after a gap in the watch, in which a host that was down may have been back", async () => {
  const { vCenter, atOnce, failOver, verdict } = await running();
  await atOnce(() => (vCenter.moreHosts[3] = "down"));
  vCenter.intercept = (operation) => (operation === "WaitForUpdatesEx" ? [500, "gone"] : undefined);
  await pass(60_000);
  await atOnce(failOver);
  vCenter.intercept = () => undefined;
  await pass(60_000);
  expect(await verdict()).toMatchObject(IN_DOUBT);
});

it("is unknown if it was hidden from the account meanwhile", async () => {
  const { vCenter, vm, atOnce, failOver, verdict } = await running();
  await atOnce(() => (vCenter.vms = []));
  await atOnce(failOver);
  await atOnce(() => (vCenter.vms = [vm]));
  expect(await verdict()).toMatchObject(IN_DOUBT);
});

it("is not gone once it is taken out of the inventory, for the next leader too", async () => {
  const { vCenter, atOnce, failOver, verdict, restart } = await running();
  await atOnce(failOver);
  await atOnce(() => (vCenter.vms = []));
  expect(await verdict()).toMatchObject(IN_DOUBT);
  await restart();
  expect(await verdict()).toMatchObject(IN_DOUBT);
});

describe("a host that is down holds up no VM that can't be on it", () => {
  it.each([
    ["ran on after the host went down", ["down", "stop"]],
    ["stopped before", ["stop", "down"]],
    ["has been started since HA registered it", ["failOver", "start", "stop"]],
  ] as const)("one that %s, which takes no listing", async (_, steps) => {
    const { vCenter, vm, atOnce, failOver, inspect } = await running();
    const changes = {
      down: () => (vCenter.moreHosts[3] = "down"),
      stop: () => Object.assign(vm, OFF),
      start: () => Object.assign(vm, { power: "poweredOn", bootTime: "2026-01-02T00:00:00Z" }),
      failOver,
    };
    for (const step of steps) await atOnce(changes[step]);
    await pass(3000);
    vCenter.sent.length = 0;
    expect((await inspect()).state).toBe("stopped");
    expect(vCenter.sent).not.toContain("CreateContainerView");
  });

  it("one that ran when a new leader began", async () => {
    const { vCenter, vm, atOnce, restart, settled } = await running();
    vCenter.moreHosts[3] = "down";
    await restart();
    await atOnce(() => Object.assign(vm, OFF));
    expect((await settled()).state).toBe("stopped");
  });

  it("one whose stop an earlier leader proved", async () => {
    const { vCenter, vm, atOnce, restart, settled } = await running();
    await atOnce(() => Object.assign(vm, OFF));
    await settled();
    vCenter.moreHosts[3] = "down";
    await restart();
    expect((await settled()).state).toBe("stopped");
  });
});
