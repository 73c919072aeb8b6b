import { describe, expect, it, vi } from "vitest";
import { pass, preconditionsOf, REF, slowVCenters, through } from "./slow-vcenter.ts";
import { StaleError } from "../../../src/support/errors.ts";
import { diskId } from "./fake-vcenter.ts";
import { UUID } from "./wire.ts";

const BOOT = "2026-01-01T00:00:00Z";
const LOST = { name: "esx-1", lost: true };

/** A running VM that has been seen once. */
async function running(trustHa = false) {
  const bench = slowVCenters({ trustHa });
  const { vCenter, vm } = bench;
  Object.assign(vm, { power: "poweredOn", bootTime: BOOT });
  const handles = vm.addVolumes(1);
  await bench.inspect(handles);
  return Object.assign(bench, {
    handles,
    loseHost(this: void) {
      Object.assign(vCenter, { hostConnection: "notResponding", haState: "hostDown" });
      vm.connection = "disconnected";
    },
    registerElsewhere: () =>
      Object.assign(vm, { host: "host-2", connection: "connected", power: "poweredOff", bootTime: undefined }),
    restart: () => void (bench.provider = bench.start()),
  });
}

async function registeredElsewhere(trustHa: boolean) {
  const bench = await running(trustHa);
  bench.loseHost();
  bench.registerElsewhere();
  return bench;
}

it("names a VM's host as people know it, and says when vCenter has lost it", async () => {
  const { inspect, loseHost } = await running();
  expect((await inspect()).host).toEqual({ name: "esx-1" });
  loseHost();
  const lost = await inspect();
  expect(lost.host).toEqual(LOST);
  expect(lost.remedy).toMatch(/^[^`]*`nodebridge fence esx-1`/);
});

describe("H8 vSphere HA registers a lost host's VM elsewhere, powered off", () => {
  const IN_DOUBT = { state: "unknown", reason: "HostUnreachable", fenceable: true, host: LOST };

  it("is unknown and names the lost host, for the next leader too, until that host is back", async () => {
    const { vCenter, settled, restart } = await registeredElsewhere(false);
    expect(await settled()).toMatchObject({ ...IN_DOUBT, message: expect.stringContaining("esx-1") });
    restart();
    expect(await settled()).toMatchObject({ ...IN_DOUBT, remedy: expect.stringContaining("trustHa") });
    Object.assign(vCenter, { hostConnection: "connected", haState: "connectedToMaster" });
    expect(await settled()).toMatchObject({ state: "stopped", host: { name: "esx-2" } });
    vCenter.hostConnection = "notResponding";
    expect((await settled()).state).toBe("stopped");
  });

  it("is unknown in the cache, though vCenter showed the new host before the power state", async () => {
    const { vm, provider, inspect, loseHost, registerElsewhere } = await running();
    await through(provider.watch(() => {}));
    for (const step of [
      loseHost,
      () => Object.assign(vm, { host: "host-2", connection: "connected" }),
      registerElsewhere,
    ]) {
      step();
      await pass(5000);
    }
    expect(await inspect([], { fresh: false })).toMatchObject(IN_DOUBT);
    await through(provider.close());
  });

  it.each([false, true])("is still unknown after it was hidden for a while (new leader: %s)", async (restarts) => {
    const { vCenter, settled, restart } = await registeredElsewhere(false);
    await settled();
    const { vms } = vCenter;
    vCenter.vms = [];
    await settled();
    vCenter.vms = vms;
    if (restarts) restart();
    expect(await settled()).toMatchObject(IN_DOUBT);
  });

  it("is not gone once it is taken out of the inventory there", async () => {
    const { vCenter, settled } = await registeredElsewhere(false);
    await settled();
    vCenter.vms = [];
    expect(await settled()).toMatchObject(IN_DOUBT);
  });

  /** This replica last saw the VM on the second host. The record is by one that saw it move to the first. */
  async function movedUnheard({ provedStopped = false, recordedBoot = BOOT } = {}) {
    const bench = await running();
    const [behind, { vm }] = [bench.start(), bench];
    const record = bench.memory!.replace(BOOT, recordedBoot);
    Object.assign(bench, { provider: behind, memory: undefined });
    vm.host = "host-2";
    await bench.inspect();
    bench.registerElsewhere();
    if (provedStopped) expect((await bench.settled()).state).toBe("stopped");
    bench.loseHost();
    bench.registerElsewhere();
    return Object.assign(bench, { memory: record });
  }

  it.each([
    ["a move", {}, false],
    ["a move, and the VM has left the inventory", {}, true],
    ["a start after a proven stop", { provedStopped: true, recordedBoot: "2026-01-02T00:00:00Z" }, false],
  ])("R2 is unknown to a replica that has missed what the record shows: %s", async (_, given, removed) => {
    const { vCenter, settled } = await movedUnheard(given);
    if (removed) vCenter.vms = [];
    expect(await settled()).toMatchObject(IN_DOUBT);
    Object.assign(vCenter, { hostConnection: "connected", haState: "connectedToMaster" });
    expect((await settled()).state).toBe(removed ? "gone" : "stopped");
  });

  it("R2 is unknown in that replica's cache too, once its watch has caught up", async () => {
    const { provider, inspect } = await movedUnheard();
    await through(provider.watch(() => {}));
    await pass(5000);
    expect(await inspect([], { fresh: false })).toMatchObject(IN_DOUBT);
    await through(provider.close());
  });

  it("R2 keeps the lost host that it saw itself, though the record names another that is out of reach", async () => {
    const bench = await registeredElsewhere(false);
    bench.memory = JSON.stringify({ ...JSON.parse(bench.memory!), ranOn: "host-3" });
    expect(await bench.settled()).toMatchObject(IN_DOUBT);
  });

  it("is stopped if the record is of an earlier boot than the replica has seen", async () => {
    const { vCenter, settled } = await movedUnheard({ recordedBoot: "2025-12-31T00:00:00Z" });
    // With no watch, a host that HA calls down would be a suspect whatever the record says.
    vCenter.haState = undefined;
    expect((await settled()).state).toBe("stopped");
  });

  it.each(["notResponding", "connected"])("is stopped with trustHa, on a host that shows as %s", async (connection) => {
    const { vCenter, inspect, settled, handles } = await registeredElsewhere(true);
    vCenter.hostConnection = connection;
    expect((await inspect(handles)).reason).toBe("Settling");
    const stopped = await settled(handles);
    expect(stopped).toMatchObject({ state: "stopped", host: { ...LOST, fencedBy: "vSphere HA" } });
    expect(stopped.evidence.join()).toContain("trustHa");
  });

  // prettier-ignore
  it.each<[string, (bench: Awaited<ReturnType<typeof running>>) => unknown, string, RegExp]>([
    ["the node has a file volume", ({ handles }) => handles.push(`file:${diskId(7)}`), "HostUnreachable", /file volume/],
    ["it has a volume of unknown kind", ({ handles }) => handles.push("claim-7"), "HostUnreachable", /file volume/],
    ["a disk is multi-writer", ({ vm }) => (vm.disks[1]!.sharing = "sharingMultiWriter"), "HostUnreachable", /multi-writer/],
    ["a SCSI bus is shared", ({ vm }) => (vm.sharedBus = "physicalSharing"), "HostUnreachable", /multi-writer/],
    ["the host is outside HA", ({ vCenter }) => (vCenter.haState = undefined), "HostUnreachable", /esx-1/],
    ["the host has left the inventory", ({ vCenter }) => (vCenter.hostConnection = undefined), "HostUnreachable", /inventory/],
    ["HA hears the host", ({ vCenter }) => (vCenter.haState = "networkIsolated"), "HostAlive", /esx-1/],
    ["HA has yet to judge a host that shows as connected", ({ vCenter }) => Object.assign(vCenter, { hostConnection: "connected", haState: "fdmUnreachable" }), "HostInDoubt", /esx-1/],
  ])("is unknown in spite of trustHa if %s", async (_, change, reason, words) => {
    const bench = await registeredElsewhere(true);
    change(bench);
    expect(await bench.settled(bench.handles)).toMatchObject({ reason, message: expect.stringMatching(words) });
  });

  it("gives up its disk on a person's word, where trustHa does not count", async () => {
    const { vm, provider, settled, handles } = await registeredElsewhere(true);
    const proof = await settled([...handles, `file:${diskId(7)}`]);
    await through(provider.detach(REF, proof.disks!.slice(1), preconditionsOf(proof)));
    expect([proof.fenceable, vm.disks.length]).toEqual([true, 1]);
  });

  it("keeps its disk if HA starts it while a slow vCenter is asked about the host that it left", async () => {
    const { vCenter, vm, provider, settled, handles } = await registeredElsewhere(true);
    const proof = await settled(handles);
    vCenter.latencyMs = 12_000;
    const detach = provider.detach(REF, proof.disks!.slice(1), preconditionsOf(proof));
    detach.catch(() => {});
    await pass(13_000);
    Object.assign(vm, { power: "poweredOn", bootTime: "2026-01-02T00:00:00Z" });
    await expect(through(detach)).rejects.toThrow(StaleError);
    expect(vm.disks).toHaveLength(2);
  });

  it("R6 counts the read of that host into the age of the VM's", async () => {
    const { vCenter, provider, settled, handles } = await registeredElsewhere(true);
    await through(provider.watch(() => {}));
    const proof = await settled(handles);
    vCenter.latencyMs = 1500;
    const confirmed = vi.fn();
    await through(provider.detach(REF, proof.disks!.slice(1), preconditionsOf(proof, { confirmed })));
    expect(confirmed).toHaveBeenNthCalledWith(1, 1500);
    await through(provider.close());
  });

  it("needs no trust once HA has started it there and it stops again, nor after an ordinary move", async () => {
    const { vm, provider, inspect, settled, registerElsewhere } = await registeredElsewhere(false);
    Object.assign(vm, { power: "poweredOn", bootTime: "2026-01-02T00:00:00Z" });
    await through(provider.watch(() => {}));
    expect(await inspect()).toMatchObject({ state: "running", host: { name: "esx-2" } });
    registerElsewhere();
    expect((await settled()).state).toBe("stopped");
    await through(provider.close());

    const moved = await running();
    moved.registerElsewhere();
    // It is read once more after the host that it left.
    expect((await moved.settled()).reason).toBe("Settling");
    expect((await moved.settled()).state).toBe("stopped");
  });
});

describe("H8 the same, before anything of ours has seen the VM run", () => {
  async function unseen(trustHa = false) {
    const bench = await registeredElsewhere(trustHa);
    bench.restart();
    return Object.assign(bench, { memory: undefined });
  }

  it.each([false, true])("is unknown until no host is down, for the next leader too (watched: %s)", async (watched) => {
    const bench = await unseen();
    const inDoubt = { reason: "HostUnreachable", fenceable: true, host: LOST, message: expect.stringMatching(/esx-1/) };
    expect(await bench.settled()).toMatchObject(inDoubt);
    bench.restart();
    if (watched) await through(bench.provider.watch(() => {}));
    expect(await bench.settled()).toMatchObject(inDoubt);

    Object.assign(bench.vCenter, { hostConnection: "connected", haState: "connectedToMaster" });
    await pass(5000);
    expect((await bench.inspect()).reason).toBe("Settling");
    expect((await bench.settled()).state).toBe("stopped");
    await through(bench.provider.close());

    Object.assign(bench.vCenter, { hostConnection: "notResponding", haState: "hostDown" });
    bench.restart();
    expect((await bench.settled()).state).toBe("stopped");
  });

  it("is stopped with trustHa, unless no lock guards a volume", async () => {
    const { settled, handles } = await unseen(true);
    expect(await settled(handles)).toMatchObject({ state: "stopped", host: { fencedBy: "vSphere HA" } });
    expect((await settled([`file:${diskId(7)}`])).reason).toBe("HostUnreachable");
  });

  it("gives up its disk on a person's word", async () => {
    const { vm, provider, settled, handles } = await unseen();
    const proof = await settled(handles);
    await through(provider.detach(REF, proof.disks!.slice(1), preconditionsOf(proof)));
    expect([proof.fenceable, vm.disks.length]).toEqual([true, 1]);
  });

  it("is not held up by a lost host that HA does not call down", async () => {
    const { vCenter, settled } = await unseen();
    vCenter.haState = undefined;
    expect((await settled()).state).toBe("stopped");
  });
});

describe("H7 a VM on a lost host that is confirmed fenced", () => {
  const EXPIRED = { more: { fenceStands: true } };

  async function confirmed() {
    const bench = await running();
    bench.loseHost();
    const first = await bench.inspect(bench.handles, { more: { fenceStands: true, fencedIncarnation: BOOT } });
    const later = async (options: object = EXPIRED) => {
      bench.restart();
      await bench.inspect([], options);
      await pass(3000);
      return bench.inspect([], options);
    };
    return { ...bench, first, later };
  }

  it("says how to take it out of the inventory, also after the request has expired", async () => {
    const { first, later } = await confirmed();
    const { reason, remedy } = first.disks![1]!.blocked!;
    expect([reason, remedy.match(/`.*?`/g)]).toEqual([
      "HostUnreachable",
      [`\`govc vm.unregister -vm.uuid ${UUID}\``, "`govc host.disconnect esx-1 && govc host.remove esx-1`"],
    ]);
    expect(await later()).toMatchObject({ state: "unknown", remedy });
  });

  it("offers no such command before anyone has said that it is off", async () => {
    const { inspect, loseHost, handles } = await running();
    loseHost();
    expect((await inspect(handles)).disks![1]!.blocked!.remedy).toMatch(/^[^`]*`nodebridge fence esx-1`[^`]*$/);
  });

  it.each(["notResponding", undefined])(
    "is gone for a later leader once that is done, with its host %s",
    async (host) => {
      const { vCenter, vm, inspect, later } = await confirmed();
      vCenter.beginTask(vm, "VirtualMachine.unregister");
      await inspect([], EXPIRED);
      Object.assign(vCenter, { vms: [], hostConnection: host });
      expect(await later()).toMatchObject({ state: "gone", disks: [] });
      expect((await later()).state).toBe("gone");
    },
  );

  it.each([
    ["the word is withdrawn, or the kubelet heard", {}, {}],
    ["vSphere HA hears the host", { haState: "networkIsolated" }, EXPIRED],
    ["the host is connected for a moment", { hostConnection: "connected" }, EXPIRED],
  ])("R10 is not gone if %s in between", async (_, between, options) => {
    const { vCenter, inspect, later, loseHost } = await confirmed();
    Object.assign(vCenter, between);
    await inspect([], options);
    loseHost();
    vCenter.vms = [];
    expect((await later()).reason).toBe("HostUnreachable");
  });
});
