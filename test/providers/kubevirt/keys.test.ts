/** R2: a miss proves nothing unless we looked by the right key, in the right place. */
import { describe, expect, it } from "vitest";
import { crashed, DISK, host, pod, vm, vmi } from "./objects.ts";
import { Rig, W0 } from "./rig.ts";

const ended = [vmi({ phase: "Failed", disks: [] }), pod({ ended: "Error" })];

/** A stopped VM whose one hot-plugged disk has this volume name, claim and serial. */
function holding(name: string, claim: string, serial?: string) {
  const object = vm({ disks: [name] });
  const { volumes, domain } = object.spec.template.spec;
  volumes[1].dataVolume.name = claim;
  domain.devices.disks[1].serial = serial;
  return [host(), object, ...ended];
}

describe("a volume", () => {
  it.each([
    {
      when: "a storage migration has changed its claim",
      given: holding("pvc-1", "pvc-1-mig"),
      blocked: "ClaimDiffers",
    },
    { when: "only its serial is left", given: holding("data", "copy", DISK.serial), blocked: "ClaimDiffers" },
    { when: "an early driver named it disk-…", given: holding("disk-pvc-1", "pvc-1"), blocked: undefined },
  ])("is held when $when", async ({ given, blocked }) => {
    const rig = new Rig().set(given);
    const proof = await rig.inspect();
    const held = proof.disks!.filter(({ handles }) => handles.includes("pvc-1"));
    expect(held.map((disk) => disk.blocked?.reason)).toEqual([blocked]);
    await rig.provider.detach(W0, held, { proof, guard() {} });
    expect(rig.writes).toHaveLength(blocked ? 0 : 1);
  });

  // prettier-ignore
  it.each([
    { when: "its handle can be no claim's name", volume: { handle: "ns/pvc-1" }, unidentified: true },
    { when: "another driver's handle names no claim, beside a disk that nothing names", volume: { driver: "other", handle: "1234" }, unidentified: true },
    { when: "another driver's handle names a claim", volume: { driver: "other", handle: "pvc-2" }, unidentified: false },
    { when: "another driver's VM has no such disk", volume: { driver: "other", handle: "1234" }, given: [host(), vm({ disks: [] }), ...ended], unidentified: false },
    { when: "a known driver's claim was deleted", volume: { handle: "pvc-3" }, unidentified: false },
  ])("is unidentified: $unidentified, when $when", async ({ volume, given = crashed(), unidentified }) => {
    const rig = await new Rig().set(given).watch();
    rig.dataVolumes.set("pvc-2", "serial-2");
    for (const fresh of [true, false]) {
      const inspection = await rig.inspect({ fresh, volumes: [{ ...DISK, ...volume }] });
      expect(inspection.unidentified).toEqual(unidentified ? [volume.handle] : undefined);
    }
  });
});

it.each([
  { when: "by its volume name", given: holding("pvc-1", "pvc-1-mig") },
  { when: "in an add request", given: [vm({ disks: [], adding: ["pvc-1"] })] },
  { when: "while it is unplugged", given: [vm({ disks: [] }), vmi({ disks: [], unplugging: ["pvc-1"] })] },
  { when: "in an instance with no VM", given: [vmi({ owner: null })] },
])("holders lists a volume that is held $when", async ({ given }) => {
  const rig = await new Rig().set(given).watch();
  expect([...rig.provider.holders()].flatMap(({ handles }) => handles())).toContain("pvc-1");
});

it("a bare node id that looks like a UUID may be a VM's name", async () => {
  const name = "00000000-0000-4000-8000-000000000001";
  const { provider } = new Rig().set([vm({ name })]);
  const found = await provider.identify({ nodeName: "n", csiNodeIds: [name], annotations: {} }, true);
  expect(found).toMatchObject({ kind: "matched", vm: { name } });
});

describe("a VM that is not found", () => {
  const other = { name: "w1", uuid: "00000000-0000-4000-8000-000000000001" };
  const runs = [vmi({ ...other, uid: "boot-9", owner: "vm-9" }), pod({ uid: "pod-9", of: "boot-9", vm: "w1" })];

  it.each([
    { when: "a running VM outside vmSelector", given: [host(), vm({ ...other, uid: "vm-9", cluster: "b" }), ...runs] },
    { when: "a stopped VM, on a migrated claim,", given: holding("pvc-1", "pvc-1-mig").slice(0, 2) },
  ])("is not gone while $when has its volume", async ({ given }) => {
    const rig = new Rig().set(given);
    const missing = { id: "?name:hostname", name: "hostname" };
    await rig.inspect({}, missing);
    expect((await rig.pass(120_000).inspect({}, missing)).reason).toBe("DiskStillHeld");
  });

  it.each([
    { when: "it is on record in this namespace", namespace: "ns", fenceable: true },
    { when: "it is on record in another", namespace: "elsewhere", fenceable: undefined },
  ])("F20 with no control left, takes confirmFenced: $fenceable, if $when", async ({ namespace, fenceable }) => {
    const rig = new Rig().set(crashed());
    const memory = JSON.stringify({ ...JSON.parse((await rig.inspect()).memory!), namespace });
    rig.dataVolumes.clear();
    const inspection = await rig.restart().set([host()]).inspect({ memory, fencedIncarnation: "boot-1" });
    expect(inspection).toMatchObject({ state: "unknown", reason: "NoPositiveControl" });
    expect([inspection.fenceable, inspection.disks]).toEqual([fenceable, fenceable && []]);
    expect(inspection.remedy.includes("--confirm-fenced w0")).toBe(fenceable === true);
  });
});

describe("a VM that only its name ties to the node", () => {
  const derived = [host(), vm({ uuid: null, disks: [] }), ...ended];
  const elsewhere = (objects: any[]) => {
    const rig = new Rig().set(objects);
    rig.dataVolumes.clear();
    return rig;
  };

  it.each([
    { when: "its UUID comes from that name", given: derived, nodeExists: true },
    { when: "the Node, and its UUID, have gone", given: [host(), vm({ disks: [] }), ...ended], nodeExists: false },
  ])("proves nothing in a namespace without our volumes, if $when", async ({ given, nodeExists }) => {
    const inspection = await elsewhere(given).inspect({ nodeExists });
    expect([inspection.state, inspection.reason, inspection.disks]).toEqual([
      "unknown",
      "NoPositiveControl",
      undefined,
    ]);
    expect((await new Rig().set(given).inspect({ nodeExists })).state).toBe("stopped");
  });

  it("is ours for good once it has held one of our volumes", async () => {
    const rig = elsewhere([host(), vm({ uuid: null }), ...ended]);
    await rig.inspect();
    expect((await rig.restart().set(derived).inspect()).state).toBe("stopped");
  });

  it("is ours if another node is tied to its VM here by a random UUID", async () => {
    const uuid = "00000000-0000-4000-8000-000000000001";
    const rig = elsewhere([...derived, vm({ name: "w1", uid: "vm-9", uuid, disks: [] })]);
    await rig.provider.identify({ nodeName: "w1", systemUuid: uuid, csiNodeIds: [], annotations: {} }, true);
    expect((await rig.inspect()).state).toBe("stopped");
  });

  it("costs a VM with a random UUID no read", async () => {
    const rig = elsewhere([host(), vm({ disks: [] }), ...ended]);
    expect((await rig.inspect()).state).toBe("stopped");
    expect(rig.reads).not.toContain("get datavolume");
  });
});

// The CSI driver finds a VM by its name, so a retried attach lands on the next VM of that name.
it.each([
  { watch: "is behind", disks: ["pvc-1"], unidentified: ["pvc-1"] },
  { watch: "is behind", disks: [], unidentified: undefined },
  { watch: "has shown it to the loop", disks: ["pvc-1"], unidentified: undefined },
])("a new VM of the name holds $disks, and the watch $watch", async ({ watch, disks, unidentified }) => {
  const rig = await new Rig().set(crashed()).watch();
  await rig.inspect();
  if (watch === "is behind") rig.stallWatch();
  rig.set([host(), vm({ uid: "vm-2", disks })]);
  const inspection = await rig.inspect();
  expect([inspection.state, inspection.unidentified]).toEqual(["gone", unidentified]);
  // An attachment that has outlived its PV has no handle to ask about.
  expect((await rig.inspect({ volumes: [] })).partial).toBe(watch === "is behind" || undefined);
});
