/** R6 and R10 for the writes of `watch-hosts` and `fence`. */
import { afterEach, beforeEach, describe, expect, it, vi } from "vitest";
import { HostHeardError } from "../../src/hosts/manual-fence.ts";
import { pass } from "../kube/virtual-api.ts";
import { fenceWith, hotplugged, outcomeOf, SilentHost } from "./silent-host.ts";

const FENCED = ["patch", "patch"];
const FREED = [...FENCED, "unplug one", "unplug two", "delete launcher"];

let host: SilentHost;
beforeEach(() => {
  vi.useFakeTimers();
  host = new SilentHost();
});
afterEach(() => void vi.useRealTimers());

const byWatcher = () => outcomeOf(host.watch("off"));
const byPerson = async () => outcomeOf(fenceWith(await host.openFence()));
const before = (write: string, deed: () => unknown) => (host.beforeWrite = (each) => each === write && deed());
const suspend = () => vi.setSystemTime(Date.now() + 11_000);

describe.each([
  ["watch-hosts", byWatcher],
  ["fence", byPerson],
])("%s", (_, run) => {
  it("frees the VM", async () => {
    await run();
    expect(host.writes).toEqual(FREED);
  });

  it("still does when each read takes 7 s", async () => {
    before("patch", () => (host.readMs = () => 7000));
    await run();
    expect(host.writes).toEqual(expect.arrayContaining(["patch", "delete launcher"]));
  });

  describe.each([
    ["patch", 0],
    ["delete launcher", 4],
  ])("its %s", (write, earlier) => {
    it("counts a read's age from its start", async () => {
      const began = Date.now();
      const isDue = () => host.writes.length >= earlier && Date.now() - began > 50;
      host.readMs = (plural) => (plural === "leases" && isDue() ? 6000 : 2);
      before(write, () => pass(5000));
      await run();
      expect(host.writes).toEqual(FREED.slice(0, earlier));
    });

    it("does not leave after our machine was suspended", async () => {
      before(write, suspend);
      await run();
      expect(host.writes).toEqual(FREED.slice(0, earlier));
    });

    it("is tried again on a new read", async () => {
      before(write, vi.fn().mockImplementationOnce(suspend));
      await run();
      expect(host.writes).toEqual(FREED);
    });
  });

  it.each([
    ["another VMI has the name", () => (host.vmi.metadata.uid = "next")],
    ["the VMI has begun to migrate", () => (host.vmi.status.migrationState = {})],
    ["the VM's spec has it again", () => (host.vm.spec = { template: { spec: { volumes: [hotplugged("two")] } } })],
  ])("unplugs no disk once %s", async (_, change) => {
    before("unplug one", change);
    await run();
    expect(host.writes).toEqual([...FENCED, "unplug one", "delete launcher"]);
  });

  it("nor on an old read of the VMI", async () => {
    before("patch", () => (host.readMs = (plural) => (plural === "virtualmachineinstances" ? 11_000 : 2)));
    await run();
    expect(host.writes).toEqual([...FENCED, "delete launcher"]);
  });
});

describe("a power-off", () => {
  it("is not sent on a read from before a slow write of its record", async () => {
    before("patch", async () => {
      host.readMs = () => 19_000;
      await pass(6000);
    });
    const { beforeWrite } = host;
    host.beforeWrite = (write) => (write === "force off" ? pass(5000) : beforeWrite(write));
    await outcomeOf(host.watch("on"));
    expect(new Set(host.writes)).toEqual(new Set(["patch"]));
  });

  it("waits its time anew if the kubelet is heard while that record is written", async () => {
    const times = new Map<string, number>();
    host.afterWrite = async (write) => {
      if (times.has(write)) return;
      times.set(write, Date.now());
      if (write !== "patch") return;
      Object.assign(host.lease.metadata, { resourceVersion: "2" });
      host.lease.spec.renewTime = "2026-03-01T10:05:00Z";
      await host.cache.refresh("host");
    };
    await outcomeOf(host.watch("on"));
    expect(times.get("force off")! - times.get("patch")!).toBeGreaterThanOrEqual(15_000);
  });

  it("is sent though that record and each read take 4 s, and the BMC 20 s", async () => {
    host.readMs = () => 4000;
    host.beforeWrite = (write) => pass(write === "patch" ? 4000 : 20_000);
    await outcomeOf(host.watch("on"));
    expect(host.writes).toContain("force off");
  });
});

describe("a person's word", () => {
  it.each([
    ["booted", () => (host.node.status.nodeInfo.bootID = "next")],
    ["kubelet", () => (host.lease.spec.renewTime = "2026-03-01T10:05:00Z")],
    ["virt-handler", () => (host.node.metadata.annotations["kubevirt.io/heartbeat"] = "2026-03-01T10:05:00Z")],
    ["withdrawn", () => delete host.node.metadata.annotations["nodebridge.io/fenced"]],
  ])("lapses: %s", async (sign, change) => {
    before("unplug one", change);
    const error = await byPerson();
    expect(error).toBeInstanceOf(HostHeardError);
    expect([String(error), host.writes]).toEqual([expect.stringContaining(sign), FREED.slice(0, 3)]);
  });

  it("ends with the command", async () => {
    before("delete launcher", () => host.stop.abort());
    expect([await byPerson(), host.writes]).toEqual([false, FREED.slice(0, 4)]);
  });

  it("names the cause if every read is too slow", async () => {
    const fence = await host.openFence();
    host.readMs = () => 11_000;
    expect(String(await outcomeOf(fenceWith(fence)))).toMatch(/API server is too slow.*again/);
  });
});
