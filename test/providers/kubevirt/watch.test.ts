import { expect, it } from "vitest";
import { crashed, healthy, host, pod, vm, vmi } from "./objects.ts";
import { Rig, W0 } from "./rig.ts";

const uuidOf = (index: number) => `00000000-0000-4000-8000-${String(index).padStart(12, "0")}`;
const fleet = (count: number) =>
  Array.from({ length: count }, (_, index) => {
    const [name, uuid] = [`n${index}`, uuidOf(index)];
    return [
      vm({ name, uuid, uid: `v${index}` }),
      vmi({ name, uuid, uid: `b${index}`, owner: `v${index}`, host: "h2" }),
      pod({ uid: `p${index}`, of: `b${index}`, vm: name, host: "h2" }),
    ];
  }).flat();

it("answers for 5,000 VMs from the cache with no request, and reads one afresh in one round by name", async () => {
  const rig = await new Rig().set([host({ name: "h2" }), ...healthy(), ...fleet(5000)]).watch();
  const ids = (index: number) => ({ nodeName: "", systemUuid: uuidOf(index), csiNodeIds: [], annotations: {} });
  for (let index = 0; index < 5000; index++) {
    const found: any = await rig.provider.identify(ids(index), false);
    expect((await rig.inspect({ fresh: false, memory: undefined }, found.vm)).incarnation).toBe(`b${index}`);
  }
  expect(rig.reads).toEqual([]);

  const inspection = rig.inspect();
  const firstRound = [...rig.reads];
  await inspection;
  expect(firstRound).toEqual(["get vm", "get vmi", "get launchers", "get host"]);
  expect(rig.reads).toEqual(firstRound);

  rig.reads = [];
  await rig.provider.identify(ids(7), true);
  expect(rig.reads).toEqual(["get vm", "get vmi"]);
});

it("shares the lists among nodes that ask together, and lists no more once a stopped VM is proven", async () => {
  const stopped = fleet(20).filter(({ kind }) => kind === "vms");
  const rig = new Rig().set([host(), ...stopped]);
  const refs = stopped.map(({ metadata: { name, uid } }) => ({ name, id: `${name}/${uid}` }));
  const inspectAll = async () =>
    (await Promise.all(refs.map((ref) => rig.inspect({ volumes: [] }, ref)))).map(({ state }) => state);
  await inspectAll();
  expect(rig.reads.filter((call) => call === "list pods")).toHaveLength(1);
  rig.pass(120_000);
  await inspectAll();
  rig.reads = [];
  expect(new Set(await inspectAll())).toEqual(new Set(["stopped"]));
  expect(new Set(rig.reads)).toEqual(new Set(["get vm", "get vmi"]));
});

it("reads the instance again after a VM that has changed, since it may have been built from the older spec", async () => {
  const rig = new Rig().set(crashed());
  await rig.inspect();
  rig.set([host(), vm({ disks: [] })]);
  let reads = 0;
  rig.before = (call) =>
    call === "get vmi" && ++reads === 2 && rig.set([host(), vm({ disks: [] }), vmi({ uid: "boot-2" })]);
  expect((await rig.inspect()).disks?.map(({ id }) => id)).toContain("pvc-1");
});

it.each([
  { when: "the VM dies", change: crashed(), changes: [W0.id] },
  { when: "its host turns NotReady", change: [host({ ready: false }), vm(), vmi(), pod()], changes: [W0.id] },
  { when: "it starts again", change: [host(), vm(), vmi({ uid: "boot-2" })], changes: [W0.id] },
  { when: "its host beats", change: [host({ beatAtMs: 1 }), vm(), vmi(), pod()], changes: [] },
  { when: "another host is lost", change: [...healthy(), host({ name: "h2", ready: false })], changes: [] },
  {
    when: "a field that no verdict uses changes",
    change: [host(), vm(), vmi({ status: { interfaces: [] } }), pod()],
    changes: [],
  },
])("when $when, the watch reports $changes", async ({ change, changes }) => {
  const rig = await new Rig().set(healthy()).watch();
  expect([...new Set(rig.set(change).pass(1000).changes)]).toEqual(changes);
});

it("reports a VM at the heartbeat that its proof waits for", async () => {
  const rig = await new Rig().set(healthy()).watch();
  await rig.set([host(), vm()]).inspect();
  rig.changes = [];
  expect(rig.set([host({ beatAtMs: 1 }), vm()]).changes).toEqual([W0.id]);
});

it("reports all VMs once for a burst of new VMs, and again when a twin goes", async () => {
  const rig = await new Rig().set(healthy()).watch();
  const changesOfAll = () => rig.pass(1000).changes.filter((id) => id === undefined).length;
  rig.set([...healthy(), ...fleet(50), vm({ name: "twin", uid: "vm-2" })]);
  expect(changesOfAll()).toBe(1);
  rig.set([...healthy(), vm({ name: "twin", uid: "vm-2" })]);
  expect(changesOfAll()).toBe(1);
  rig.set(healthy());
  expect(changesOfAll()).toBe(2);
});

it("rides out a short break in the watch, and admits a long one", async () => {
  const rig = new Rig().set(healthy());
  const cached = async () => (await rig.inspect({ fresh: false })).reason;
  expect(await cached()).toBe("ProviderError");
  await rig.watch();
  rig.setHealth({ error: "connection refused", hosts: true });
  rig.pass(9000);
  expect([await cached(), rig.changes]).toEqual(["VmRunning", []]);
  rig.pass(1000);
  expect([await cached(), rig.changes]).toEqual(["ProviderError", [undefined]]);
  expect((await rig.inspect()).state).toBe("running");
  rig.setHealth({ error: undefined, hosts: true });
  expect([await cached(), rig.changes]).toEqual(["VmRunning", [undefined, undefined]]);
});

it("counts a pod's grace period from its deletion, not from a read that came just too early to see it", async () => {
  const rig = await new Rig().set([host(), host({ name: "h2" }), vm(), vmi(), pod()]).watch();
  const target = pod({ uid: "pod-2", host: "h2" });
  rig.before = (call) => call === "get host" && rig.set([host(), host({ name: "h2" }), vm(), vmi(), pod(), target]);
  await rig.inspect();
  rig.before = () => {};
  const rest = [host(), host({ name: "h2", beatAtMs: 1 }), vm(), vmi({ phase: "Failed" }), pod({ ended: "Error" })];
  rig
    .pass(600_000)
    .set([...rest, target])
    .set(rest);
  expect((await rig.inspect()).reason).toBe("AwaitingHost");
});
