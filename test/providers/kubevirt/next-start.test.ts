/** D2: KubeVirt builds the next instance from its cached copy of the VM, which may still list a disk. */
import { describe, expect, it } from "vitest";
import { crashed, host, pod, unschedulable, vm, vmi } from "./objects.ts";
import { Rig } from "./rig.ts";

/** The disk has left the spec, and the controller has not shown that it knows. */
const patched = (runStrategy: string, synced = {}, options = {}) =>
  vm({ runStrategy, disks: [], generation: 2, synced: { desiredGeneration: 1, ...synced }, ...options });
const caughtUp = (runStrategy: string) => patched(runStrategy, { desiredGeneration: 2 });
const next = (options = {}) => vmi({ uid: "boot-2", phase: "Pending", host: null, disks: [], ...options });
const finished = (options = {}) => [vmi({ phase: "Failed", disks: [], ...options }), pod({ ended: "Error" })];
const onFencedHost = [host({ ready: false, fenced: "boot-id" }), vmi({ disks: [] }), pod()];

// prettier-ignore
const ROWS = [
  { when: "Always", history: [[patched("Always")]], held: true },
  { when: "Always, an hour later", history: [[patched("Always")], 3_600_000], held: true },
  { when: "Once", history: [[patched("Once")]], held: true },
  { when: "a run strategy that we don't know", history: [[patched("Sometimes")]], held: true },
  { when: "WaitAsReceiver", history: [[patched("WaitAsReceiver")]], held: true },
  { when: "Manual with a restart queued", history: [[patched("Manual", {}, { requests: ["Stop", "Start"] })]], held: true },
  { when: "Halted with a start queued", history: [[patched("Halted", {}, { requests: ["Start"] })]], held: true },
  { when: "RerunOnFailure with a start queued", history: [[patched("RerunOnFailure", {}, { requests: ["Start"] })]], held: true },
  { when: "RerunOnFailure, newly set", history: [[patched("RerunOnFailure", { runStrategy: "Halted" })]], held: true },
  { when: "RerunOnFailure, with no status from the controller", history: [[patched("RerunOnFailure", { runStrategy: undefined })]], held: true },
  { when: "halted, while the controller still acts on Always", history: [[patched("Halted", { runStrategy: "Always" })]], held: true },
  { when: "Always, with a finished instance that lacks the disk", history: [[patched("Always"), ...finished()]], held: true },
  { when: "Once, with such an instance being deleted", history: [[patched("Once"), ...finished({ deleting: true })]], held: true },
  { when: "a fenced instance lacks the disk, and the controller lags", history: [[patched("Always"), ...onFencedHost]], held: true },
  { when: "the same, with no status from the controller", history: [[patched("Always", { desiredGeneration: undefined }), ...onFencedHost]], held: true },
  { when: "the next instance lacks the disk, and the controller lags", history: [[patched("Always"), next()]], held: true },
  { when: "a waiting instance that had the disk has gone", history: [[caughtUp("Always"), unschedulable()], [caughtUp("Always"), unschedulable({ deleting: true })], [caughtUp("Always")]], held: true },
  { when: "the disk was added and removed again while we did not look", history: [[patched("Halted")], [patched("Always", {}, { generation: 5 })]], held: true },

  { when: "Halted", history: [[patched("Halted")]], held: false },
  { when: "Manual", history: [[patched("Manual")]], held: false },
  { when: "RerunOnFailure after a shutdown", history: [[patched("RerunOnFailure")]], held: false },
  { when: "Once, with a finished instance that stays", history: [[patched("Once"), ...finished()]], held: false },
  { when: "no instance came, and the VM was halted", history: [[patched("Always")], [patched("Halted", {}, { generation: 3 })]], held: false },
  { when: "the next instance lacks the disk", history: [[caughtUp("Always"), next()]], held: false },
  { when: "the next instance lacks the disk, and has no host", history: [[caughtUp("Always"), unschedulable({ disks: [] })]], held: false },
  { when: "a fenced instance lacks the disk", history: [[caughtUp("Always"), ...onFencedHost]], held: false },
];

async function play(rig: Rig, history: (any[] | number)[], restarts = false) {
  let inspection = await rig.set(crashed({ runStrategy: "Always" })).inspect();
  for (const step of history) {
    if (restarts) rig.restart();
    inspection = await (typeof step === "number" ? rig.pass(step) : rig.set(step)).inspect();
  }
  const disk = inspection.disks!.find(({ handles }) => handles.includes("pvc-1"));
  return { ...inspection, disk };
}

describe.each(["one leader", "a new leader at each step"])("a disk that no object lists, under %s", (leaders) => {
  it.each(ROWS)("$when: held $held", async ({ history, held }) => {
    const { disk, partial } = await play(new Rig(), history, leaders !== "one leader");
    expect(disk?.blocked?.reason).toBe(held ? "StartDue" : undefined);
    expect(disk !== undefined).toBe(held);
    expect(partial === true).toBe(held);
  });
});

it.each([
  {
    when: "a VM that was cleared while halted is started",
    history: [[patched("Halted")], [patched("Always", {}, { generation: 3 })]],
  },
  {
    when: "a later instance has failed too",
    history: [[caughtUp("Always"), next()], [caughtUp("Always"), next({ phase: "Failed" })], [caughtUp("Always")]],
  },
])("a free disk stays free when $when", async ({ history }) => {
  expect(await play(new Rig(), history)).toMatchObject({ state: "stopped", nextStart: "due", disk: undefined });
});

it("does not judge what it read by a later state that the watch has brought", async () => {
  const rig = await new Rig().watch();
  await play(rig, [[patched("Manual", {}, { requests: ["Start"] })]]);
  const getVmi = rig.port.getVmi.bind(rig.port);
  rig.port.getVmi = (name) => getVmi(name).finally(() => rig.set([patched("Manual")]));
  expect((await rig.inspect()).disks!.map(({ id }) => id)).toContain("pvc-1");
});

it("tells a person how to end the wait, once the next instance is overdue", async () => {
  const rig = new Rig();
  expect((await play(rig, [[patched("Always", {}, { requests: ["Start"] })]])).disk?.blocked?.remedy).toMatch(
    /^Nothing/,
  );
  const { remedy } = (await rig.pass(30_000).inspect()).disks!.at(-1)!.blocked!;
  expect(remedy).toContain(
    `kubectl patch vm -n ns w0 --subresource=status --type=merge -p '{"status":{"stateChangeRequests":null}}'`,
  );
  expect(remedy).toContain(
    `kubectl patch vm -n ns w0 --type=merge -p '{"spec":{"running":null,"runStrategy":"Halted"}}'`,
  );
});

it("does not advise halting a VM that is halted", async () => {
  const { disk } = await play(new Rig(), [[patched("Halted", { runStrategy: "Always" })], 30_000]);
  expect(disk?.blocked?.remedy).toContain("virt-controller");
});
