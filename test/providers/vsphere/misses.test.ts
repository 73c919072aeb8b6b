/** When a miss may become "free" or "gone", and which vCenters must answer for it. */
import { describe, expect, it } from "vitest";
import { pass, REF, slowVCenters, through } from "./slow-vcenter.ts";
import { diskId } from "./fake-vcenter.ts";
import { response, UUID } from "./wire.ts";

const OTHER = "42ffffff-4d5e-6f70-8192-a3b4c5d6e7f8";
const TANZU = `${OTHER}-${diskId(9)}`;
const IDENTIFIERS = { nodeName: "w1", providerId: `vsphere://${UUID}`, csiNodeIds: [], annotations: {} };

describe("F7 a handle that names no disk", () => {
  it("is never free, of a VM that is there or of one that is gone, and CNS is not said to have lost it", async () => {
    const { vCenter, vm, provider, settled } = slowVCenters();
    vm.addVolumes(1);
    expect(await settled([TANZU])).toMatchObject({ state: "stopped", unidentified: [TANZU] });
    vCenter.vms = [];
    expect(await settled([TANZU])).toMatchObject({ state: "gone", unidentified: [TANZU] });
    const volumes = [TANZU, diskId(1)].map((handle) => ({ driver: "d", handle }));
    expect(await through(provider.volumeHealth(volumes))).toMatchObject([{ handle: diskId(1) }]);
  });

  it("includes another driver's UUID, while the VM has a disk that nothing else names", async () => {
    const { vm, inspect } = slowVCenters();
    const [id] = vm.addVolumes(1);
    const driver = "csi.example.com";
    expect((await inspect([OTHER], { driver })).unidentified).toEqual([OTHER]);
    expect((await inspect([OTHER, id!], { driver })).unidentified).toEqual([]);
  });
});

describe("F8 beside a plain disk that CNS can't name", () => {
  async function seenOnce() {
    const bench = slowVCenters();
    const handles = bench.vm.addVolumes(1);
    bench.vm.disks.push({ key: 2005, file: "[ds] data/scratch.vmdk" });
    await bench.inspect(handles);
    return { bench, handles };
  }

  it("an id once seen and now absent is free, for the next leader too; one never seen is not", async () => {
    const { bench, handles } = await seenOnce();
    bench.vm.disks.splice(1, 1);
    bench.provider = bench.start();
    for (const _ of [1, 2]) expect((await bench.inspect([...handles, OTHER])).unidentified).toEqual([OTHER]);
  });

  it("a disk that has only lost its id is not", async () => {
    const { bench, handles } = await seenOnce();
    bench.vm.disks[1]!.id = undefined;
    expect((await bench.inspect(handles)).unidentified).toEqual(handles);
  });

  it("sixty such ids fit in a memory that an older release reads", async () => {
    const { vm, inspect } = slowVCenters();
    const ids = Array.from({ length: 60 }, (_, index) => `${10 + index}${OTHER.slice(2)}`);
    vm.disks.push({ key: 2005, file: "[ds] data/scratch.vmdk" });
    vm.disks.push(...ids.map((id, index) => ({ key: 32_000 + index, file: `[ds] fcd/${id}.vmdk`, id })));
    expect((await inspect(ids)).memory!.length).toBeLessThan(950);
    vm.disks.length = 2;
    expect((await inspect(ids)).unidentified).toEqual([]);
  });

  it("a CNS that takes 12 s holds no inspection up, and its answer serves the next", async () => {
    const { vCenter, vm, inspect } = slowVCenters();
    vm.disks.push({ key: 2005, file: "[ds] kubevols/a.vmdk" });
    const volume = `<volumeId><id>${OTHER}</id></volumeId><backingObjectDetails><backingDiskPath>[ds] kubevols/a.vmdk</backingDiskPath></backingObjectDetails>`;
    const reply = response("CnsQueryVolume", `<returnval><volumes>${volume}</volumes></returnval>`);
    vCenter.intercept = (operation) =>
      operation === "CnsQueryVolume" ? new Promise((resolve) => setTimeout(() => resolve(reply), 12_000)) : undefined;
    expect(await inspect([OTHER])).toMatchObject({ unidentified: [OTHER], recheckInMs: expect.any(Number) });
    await pass(12_000);
    expect((await inspect([OTHER])).disks![1]!.handles).toContain(OTHER);
  });
});

describe("a VM that we never saw", () => {
  /** Another node's VM shows that this is the right place. */
  async function absent(
    key: string,
    handles: string[],
    prepare?: (bench: ReturnType<typeof slowVCenters>) => unknown,
    watched = true,
  ) {
    const bench = slowVCenters({ nodeIds: [OTHER] });
    bench.vCenter.addVm("w2", OTHER);
    prepare?.(bench);
    if (watched) await through(bench.provider.watch(() => {}));
    const look = () => bench.inspect(handles, { ref: { id: `?${key}`, name: key }, nodeExists: false });
    await look();
    await pass(121_000);
    const { reason, fenceable } = await look();
    return fenceable ? `${reason} fenceable` : reason;
  }

  it("is gone when nothing points at any VM", async () => {
    expect(await absent(diskId(7), [diskId(1)])).toBe("VmGone");
  });

  it.each([true, false])(
    "is not while a VM of no other node holds its volume, however spelt (watch: %s)",
    async (watched) => {
      const handle = diskId(1).toUpperCase();
      expect(await absent(diskId(7), [handle], ({ vm }) => vm.addVolumes(1), watched)).toBe("VolumeOnOtherVm");
    },
  );

  it("is gone though its volume has moved to another node", async () => {
    expect(await absent(diskId(7), [diskId(1)], ({ vCenter }) => vCenter.vms[1]!.addVolumes(1))).toBe("VmGone");
  });

  function reasons(nodeIds = [OTHER]) {
    const bench = slowVCenters({ nodeIds });
    bench.vCenter.addVm("w2", OTHER);
    const ref = { id: `?${diskId(7)}`, name: "w9" };
    const after = async (
      ms: number,
      nodeName: string,
      { nodeExists = false, handles = [diskId(1)], fresh = true } = {},
    ) => {
      await pass(ms);
      return (await bench.inspect(handles, { ref, nodeName, nodeExists, fresh })).reason;
    };
    return { after, vCenter: bench.vCenter };
  }

  it("is not gone by two reads half an hour apart", async () => {
    const { after } = reasons();
    await after(0, "old");
    expect(await after(1_800_000, "old")).toBe("AbsenceUnconfirmed");
  });

  it("is gone for one of two Nodes that share it, though the other has no positive control", async () => {
    const { after, vCenter } = reasons([]);
    const known = `<returnval><volumes><volumeId><id>${diskId(1)}</id></volumeId></volumes></returnval>`;
    vCenter.intercept = (operation) => (operation === "CnsQueryVolume" ? response(operation, known) : undefined);
    await after(0, "old");
    expect(await after(61_000, "new", { handles: [] })).toBe("NoPositiveControl");
    expect(await after(61_000, "old")).toBe("VmGone");
  });

  it("is not gone while its other Node exists, though that one has no positive control", async () => {
    const { after, vCenter } = reasons([]);
    const known = `<returnval><volumes><volumeId><id>${diskId(1)}</id></volumeId></volumes></returnval>`;
    vCenter.intercept = (operation) => (operation === "CnsQueryVolume" ? response(operation, known) : undefined);
    await after(0, "old");
    expect(await after(61_000, "new", { handles: [], nodeExists: true })).toBe("NoPositiveControl");
    expect(await after(61_000, "old")).toBe("VmNotFound");
  });

  it("is gone though a cached inspection found the watch down between the two reads", async () => {
    const { after } = reasons();
    await after(0, "old");
    expect(await after(61_000, "old", { fresh: false })).toBe("ProviderError");
    expect(await after(61_000, "old")).toBe("VmGone");
  });

  it("says that it waits for its other Node to be deleted, and is gone after that", async () => {
    const { after } = reasons();
    await after(0, "old");
    await after(61_000, "new", { nodeExists: true });
    expect(await after(61_000, "old")).toBe("VmNotFound");
    expect(await after(0, "new")).toBe("AbsenceUnconfirmed");
    expect(await after(121_000, "old")).toBe("VmGone");
  });

  it("is not if a VM has its name without the domain", async () => {
    expect(await absent("w1.example.com", [])).toBe("VmAppeared");
  });

  it("is not if we know only a name, and can't look for its volumes", async () => {
    expect(await absent("w9", [TANZU])).toBe("VmNotFound fenceable");
  });
});

describe("F18 with one of two vCenters down", () => {
  async function oneDown(failure: any) {
    const bench = slowVCenters({ count: 2 });
    bench.vm.addVolumes(1);
    await through(bench.provider.watch(() => {}));
    await bench.inspect();
    bench.fakes[1]!.intercept = () => failure;
    return bench;
  }
  const NAMED = { state: "unknown", message: expect.stringContaining("vc2:443") };

  it.each<[string, any]>([
    ["answering 503", [503, ""]],
    ["hanging", new Promise(() => {})],
  ])("%s, a VM in the other is stopped and loses its disks, after a restart too", async (_, failure) => {
    const bench = await oneDown(failure);
    expect((await bench.settled()).state).toBe("stopped");
    await pass(120_000);
    expect((await bench.inspect([], { fresh: false })).state).toBe("stopped");
    expect(await bench.provider.identify(IDENTIFIERS, false)).toEqual({ kind: "matched", vm: REF });

    bench.provider = bench.start();
    expect(await through((await bench.detach()).ended)).toMatchObject({ failed: [], tasks: [expect.any(String)] });
  });

  it("no VM is gone, and the error names the silent one", async () => {
    const { vCenter, settled } = await oneDown([503, ""]);
    vCenter.vms = [];
    expect(await settled()).toMatchObject(NAMED);
  });

  it("confirmFenced does not stand in for a lost host, which may have joined that vCenter", async () => {
    const { vCenter, inspect } = await oneDown([503, ""]);
    vCenter.hostConnection = "disconnected";
    expect(await inspect()).toMatchObject(NAMED);
  });

  it("a copy that was last seen there still counts", async () => {
    const { fakes, provider, settled } = slowVCenters({ count: 2 });
    await settled();
    fakes[1]!.addVm("copy", UUID);
    expect((await settled()).reason).toBe("AmbiguousVm");
    await through(provider.watch(() => {}));
    fakes[1]!.intercept = () => [503, ""];
    expect((await settled()).reason).toBe("AmbiguousVm");
  });
});

it("gives a start another incarnation though vCenter shows no boot time, and keeps it while the VM runs", async () => {
  const { vm, inspect } = slowVCenters();
  const after = async (power: string) => ((vm.power = power), (await inspect()).incarnation);
  const [first, off, second] = [await after("poweredOn"), await after("poweredOff"), await after("poweredOn")];
  expect([off, await after("poweredOn"), await after("poweredOff")]).toEqual([first, second, second]);
  expect(second).not.toBe(first);
});

it("lists a holder's volume as the asker spells it", async () => {
  const { vm, provider } = slowVCenters();
  const handle = vm.addVolumes(1)[0]!.toUpperCase();
  await through(provider.watch(() => {}));
  expect([...provider.holders()].flatMap(({ handles }: any) => handles([handle]))).toContain(handle);
});
