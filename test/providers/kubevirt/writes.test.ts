import { describe, expect, it } from "vitest";
import { KubeError } from "../../../src/kube/errors.ts";
import type { Inquiry } from "../../../src/provider/interface.ts";
import { StaleError } from "../../../src/support/errors.ts";
import { crashed, healthy, host, pod, unschedulable, vm, vmi } from "./objects.ts";
import { Rig, W0 } from "./rig.ts";

const guard = () => {};
const ended = pod({ ended: "Error" });
const failed = (options = {}) => vmi({ phase: "Failed", ...options });
const fenced = host({ ready: false, fenced: "boot-id" });
const restarted = [host(), vm(), vmi({ uid: "boot-2" }), pod({ uid: "pod-2", of: "boot-2" })];

/** Asks for every disk but the boot disk, blocked or not. */
async function detach(rig: Rig, inquiry: Partial<Inquiry> = {}) {
  const proof = await rig.inspect(inquiry);
  const disks = proof.disks!.filter(({ id }) => id !== "root");
  return { disks, result: await rig.provider.detach(W0, disks, { proof, guard }) };
}

describe("detach", () => {
  // prettier-ignore
  it.each([
    { when: "Manual", given: crashed(), writes: ["patch -pvc-1", "delete boot-1"] },
    { when: "Once", given: crashed({ runStrategy: "Once" }), writes: ["patch -pvc-1 Halted"] },
    { when: "Once, plugged into the instance only", given: crashed({ runStrategy: "Once", disks: [] }), writes: ["patch Halted"] },
    { when: "Once, with an instance that lacks the disk", given: [vm({ runStrategy: "Once" }), failed({ disks: [] }), ended], writes: ["patch -pvc-1"] },
    { when: "Always", given: crashed({ runStrategy: "Always" }), writes: ["patch -pvc-1"] },
    { when: "RerunOnFailure", given: crashed({ runStrategy: "RerunOnFailure" }), writes: ["patch -pvc-1"] },
    { when: "Halted", given: crashed({ runStrategy: "Halted" }), writes: ["patch -pvc-1"] },
    { when: "WaitAsReceiver", given: crashed({ runStrategy: "WaitAsReceiver" }), writes: ["patch -pvc-1", "delete boot-1"] },
    { when: "plugged into the instance only", given: crashed({ disks: [] }), writes: ["delete boot-1"] },
    { when: "only the frozen volumeStatus lists it", given: [vm({ disks: [] }), failed({ disks: [], unplugging: ["pvc-1"] }), ended], writes: ["delete boot-1"] },
    { when: "the driver's remove request is stuck", given: crashed({ removing: ["pvc-1"] }), writes: ["patch -pvc-1", "delete boot-1"] },
    { when: "an add request is stuck", given: [vm({ disks: [], adding: ["pvc-1"] }), failed({ disks: [] }), ended], writes: ["delete boot-1"] },
    { when: "accepted but not finished", given: [vm({ disks: [] }), failed({ deleting: true }), ended], writes: [] },
    { when: "the host is fenced", given: [fenced, vm(), vmi(), pod()], writes: ["patch -pvc-1"] },
    { when: "the host is fenced and the spec clear", given: [fenced, vm({ disks: [] }), vmi(), pod()], writes: [], blocked: "InstanceLingers" },
    { when: "the fenced host died just after compute ended", given: [fenced, vm({ disks: [] }), vmi(), ended], writes: [], blocked: "InstanceLingers" },
    { when: "the host is lost", given: [host({ ready: false }), vm(), vmi(), pod()], writes: [], blocked: "HostUnreachable" },
    { when: "the finished instance has no VM", given: [failed(), ended], writes: [], blocked: "InstanceWithoutVm" },
    { when: "an orphan", given: healthy(), writes: ["patch -pvc-1", "unplug pvc-1"] },
    { when: "an orphan in the instance only", given: [host(), vm({ disks: [] }), vmi(), pod()], writes: ["unplug pvc-1"] },
    { when: "an orphan that is being unplugged", given: [host(), vm({ disks: [] }), vmi({ disks: [], unplugging: ["pvc-1"] }), pod()], writes: [] },
    { when: "an orphan that the driver is removing", given: [host(), vm({ removing: ["pvc-1"] }), vmi(), pod()], writes: [] },
    { when: "an orphan that is still being added", given: [host(), vm({ adding: ["pvc-1"] }), vmi(), pod()], writes: [], blocked: "AttachPending" },
    { when: "an orphan on a migrating VM", given: [host(), vm(), vmi({ status: { migrationState: {} } }), pod()], writes: [], blocked: "VmBusy" },
  ])("$when: $writes", async ({ given, writes, blocked }) => {
    const rig = new Rig().set(given);
    const { disks, result } = await detach(rig);
    expect(disks.map((disk) => [disk.handles, disk.blocked?.reason])).toEqual([[["pvc-1"], blocked]]);
    expect(rig.writes).toEqual(writes);
    expect(result).toMatchObject({ changed: false, failed: blocked ? [{ diskId: "pvc-1", reason: blocked }] : [] });
    expect(result.tasks).toHaveLength(writes.length);
  });

  it("clears the spec on confirmFenced for this incarnation, and for no other", async () => {
    const rig = new Rig().set([host({ ready: false }), vm(), vmi(), pod()]);
    const other = await rig.inspect({ fencedIncarnation: "boot-0" });
    expect(other.disks?.[1]?.blocked?.reason).toBe("HostUnreachable");
    await rig.provider.detach(W0, other.disks!.slice(1), { proof: other, guard });
    expect(rig.writes).toEqual([]);
    await detach(rig, { fencedIncarnation: "boot-1" });
    expect(rig.writes).toEqual(["patch -pvc-1"]);
  });

  it("sends nothing if the VM is in doubt for another reason than the one confirmed", async () => {
    const rig = new Rig().set([host({ ready: false }), vm(), vmi(), pod()]);
    await rig.inspect();
    await rig.set([host(), vm()]).inspect();
    const proof = await rig.pass(360_000).inspect({ fencedIncarnation: "boot-1" });
    expect(proof).toMatchObject({ reason: "AwaitingHost", fenceable: true });
    rig.set([host({ ready: false }), vm()]);
    await expect(rig.provider.detach(W0, proof.disks!.slice(1), { proof, guard })).rejects.toThrow(StaleError);
    expect(rig.writes).toEqual([]);
  });

  it("sends nothing while a stop is under way", async () => {
    const rig = new Rig().set(healthy());
    const proof = await rig.inspect();
    const stopping = vmi();
    stopping.spec.terminationGracePeriodSeconds = 0;
    rig.set([host(), vm({ runStrategy: "Halted" }), stopping, pod()]);
    await expect(rig.provider.detach(W0, proof.disks!.slice(1), { proof, guard })).rejects.toThrow(/told to stop/);
    expect(rig.writes).toEqual([]);
  });

  it("sends nothing once it is withdrawn", async () => {
    const rig = new Rig().set(crashed());
    const preconditions = { proof: await rig.inspect(), guard, withdrawn: AbortSignal.abort() };
    await expect(rig.provider.detach(W0, preconditions.proof.disks!, preconditions)).rejects.toThrow(StaleError);
    expect(rig.writes).toEqual([]);
  });

  it("asks a declarative VM's instance only once", async () => {
    const rig = new Rig().set(healthy());
    rig.declarative = true;
    await detach(rig);
    rig.writes = [];
    await detach(rig.set([host(), vm({ disks: [] }), vmi(), pod()]));
    expect(rig.writes).toEqual([]);
  });

  it.each([
    {
      when: "it is first and hot-pluggable",
      change: (spec: any) => (spec.template.spec.domain.devices.disks = [{ name: "pvc-1" }]),
    },
    { when: "it has a boot order", change: (spec: any) => (spec.template.spec.domain.devices.disks[1].bootOrder = 2) },
    { when: "the VM owns it", change: (spec: any) => (spec.dataVolumeTemplates = [{ metadata: { name: "pvc-1" } }]) },
    {
      when: "it was not hot-plugged",
      change: (spec: any) => delete spec.template.spec.volumes[1].dataVolume.hotpluggable,
    },
  ])("never removes a disk when $when, whatever the caller says", async ({ change }) => {
    const given = crashed();
    change(given[1].spec);
    const rig = new Rig().set(given);
    const proof = await rig.inspect();
    const { failed } = await rig.provider.detach(W0, [{ id: "pvc-1", handles: ["pvc-1"], removable: true }], {
      proof,
      guard,
    });
    expect(failed).toMatchObject([{ diskId: "pvc-1", reason: "NotRemovable" }]);
    expect(rig.writes).toEqual([]);
  });

  it("moves the rest when admission refuses one disk", async () => {
    const rig = new Rig().set(crashed({ disks: ["a", "b", "c"] }));
    rig.before = (call) => {
      if (call.includes("-b")) throw new KubeError("invalid", "admission webhook denied the request: b stays");
    };
    const { result } = await detach(rig);
    expect(rig.writes).toEqual(["patch -a", "patch -c", "delete boot-1"]);
    expect(result.failed).toMatchObject([
      { diskId: "b", reason: "DetachRefused", message: expect.stringContaining("b stays") },
    ]);
  });

  it("reports a start that raced the patch", async () => {
    const rig = new Rig().set(crashed({ runStrategy: "Always" }));
    rig.before = (call) => call.startsWith("patch") && rig.set(restarted);
    expect((await detach(rig)).result.changed).toBe(true);
  });

  it("turns a conflict into a StaleError", async () => {
    const rig = new Rig().set(crashed());
    rig.before = (call) => {
      if (call.startsWith("patch")) throw new KubeError("conflict", "409");
    };
    await expect(detach(rig)).rejects.toThrow(StaleError);
    expect(rig.writes).toEqual([]);
  });
});

describe("D3 an instance that waits for a host", () => {
  const cleared = (runStrategy: string, options = {}) => vm({ runStrategy, disks: [], generation: 2, ...options });
  async function after(objects: any[]) {
    const rig = new Rig();
    await rig.set(crashed()).inspect();
    return rig.set(objects);
  }

  it.each(["Always", "RerunOnFailure", "Once", "Manual"])(
    "is deleted under %s, once KubeVirt has seen the cleared spec",
    async (runStrategy) => {
      const rig = await after([vm({ runStrategy }), unschedulable()]);
      await detach(rig);
      const { disks } = await detach(
        rig.set([cleared(runStrategy, { synced: { desiredGeneration: 1 } }), unschedulable()]),
      );
      expect(disks[0]?.blocked?.reason).toBe("StartDue");
      expect(rig.writes).toEqual(["patch -pvc-1"]);
      await detach(rig.set([cleared(runStrategy), unschedulable()]));
      expect(rig.writes).toEqual(["patch -pvc-1", "delete boot-2"]);
    },
  );

  it("is followed by one that need not stall before the disk is free", async () => {
    const rig = await after([cleared("Always"), unschedulable()]);
    await detach(rig);
    const next = vmi({ uid: "boot-3", phase: "Pending", host: null, disks: [] });
    expect(await rig.set([cleared("Always"), next]).inspect()).toMatchObject({
      state: "stopped",
      disks: [{ id: "root" }],
    });
  });

  it("is deleted for the disks that have left the spec, though admission keeps another there", async () => {
    const rig = await after([cleared("Always", { disks: ["b"] }), unschedulable({ disks: ["a", "b"] })]);
    rig.before = (call) => {
      if (call.includes("-b")) throw new KubeError("invalid", "admission webhook denied the request");
    };
    expect((await detach(rig)).result.failed).toMatchObject([{ diskId: "b" }]);
    expect(rig.writes).toEqual(["delete boot-2"]);
  });

  it("makes its VM a holder of the disk", async () => {
    const rig = await new Rig().set([cleared("Always"), unschedulable()]).watch();
    expect([...rig.provider.holders()].map(({ handles }) => handles())).toEqual([["pvc-1"]]);
  });

  it("is not deleted once a host has taken it", async () => {
    const rig = await after([cleared("Always"), unschedulable()]);
    rig.before = (call) => {
      if (!call.startsWith("delete")) return;
      rig.before = () => {};
      rig.set([host(), cleared("Always"), vmi({ uid: "boot-2", phase: "Scheduled" })]);
      throw new KubeError("conflict", "409");
    };
    expect((await detach(rig)).result.changed).toBe(true);
    expect(rig.writes).toEqual([]);
  });

  it.each(["RerunOnFailure", "Manual"])("is asked for again under %s, by any leader", async (runStrategy) => {
    const rig = await after([cleared(runStrategy), unschedulable()]);
    await detach(rig);
    const going = await rig.set([cleared(runStrategy), unschedulable({ deleting: true })]).inspect();
    expect(going.nextStart).toBeUndefined();
    const proof = await rig
      .restart()
      .set([cleared(runStrategy)])
      .inspect();
    expect(proof).toMatchObject({ state: "stopped", nextStart: "owed" });
    await rig.provider.powerOn(W0, { proof, guard });
    expect(rig.writes).toEqual(["delete boot-2", "start"]);
    await rig.set([cleared(runStrategy), unschedulable({ uid: "boot-3", disks: [], deleting: true })]).inspect();
    expect((await rig.set([cleared(runStrategy)]).inspect()).nextStart).toBeUndefined();
  });

  // prettier-ignore
  it.each([
    { when: "the leader died as its delete landed", next: [[cleared("Manual"), unschedulable({ deleting: true })]], want: "owed" },
    { when: "an operator stopped it first", next: [[cleared("Manual", { requests: ["Stop"] }), unschedulable()], [cleared("Manual"), unschedulable({ deleting: true })]], want: undefined },
    { when: "it ran after all, and shut down", next: [[cleared("Manual"), vmi({ uid: "boot-2", phase: "Succeeded" }), pod({ uid: "pod-2", of: "boot-2", ended: "Completed" })]], want: undefined },
  ])("is $want a start if $when", async ({ next, want }) => {
    const rig = await after([cleared("Manual"), unschedulable()]);
    await rig.inspect();
    for (const objects of next) await rig.restart().set(objects).inspect();
    expect(await rig.set([cleared("Manual")]).inspect()).toMatchObject({ state: "stopped", nextStart: want });
  });

  it("is not asked for again if someone else deleted it, or has since halted the VM", async () => {
    const rig = await after([cleared("Manual"), unschedulable({ deleting: true })]);
    await detach(rig);
    expect((await rig.set([cleared("Manual")]).inspect()).nextStart).toBeUndefined();
    await detach(rig.set([cleared("Manual"), unschedulable({ uid: "boot-3" })]));
    await rig.set([cleared("Halted"), unschedulable({ uid: "boot-3", deleting: true })]).inspect();
    expect((await rig.set([cleared("Manual")]).inspect()).nextStart).toBeUndefined();
  });
});

describe("D7 an account that may not patch VMs", () => {
  const forbid = (rig: Rig, pattern: RegExp) => {
    const refused: string[] = [];
    rig.before = (call) => {
      if (pattern.test(call) && refused.push(call)) throw new KubeError("denied", `403: cannot ${call}`);
    };
    return refused;
  };

  // prettier-ignore
  it.each([
    { when: "stopped", given: crashed({ disks: ["a", "pvc-1"] }), writes: ["removevolume a", "removevolume pvc-1", "delete boot-1"] },
    { when: "stopped, and asked already", given: crashed({ runStrategy: "Halted", removing: ["pvc-1"] }), writes: [] },
    { when: "running", given: healthy(), writes: ["removevolume pvc-1"] },
  ])("$when: $writes", async ({ given, writes }) => {
    const rig = new Rig().set(given);
    const refused = forbid(rig, /^patch/);
    expect((await detach(rig)).result.failed).toEqual([]);
    expect(rig.writes).toEqual(writes);
    await detach(rig);
    expect(refused).toHaveLength(1);
  });

  it.each([
    { ran: "Always", writes: ["start"] },
    { ran: "Once", writes: [] },
  ])("starts a halted VM only if that restores its strategy, $ran: $writes", async ({ ran, writes }) => {
    const rig = new Rig();
    await rig.set([host(), vm({ runStrategy: ran }), vmi(), pod()]).inspect();
    await rig.set([host(), vm({ runStrategy: "Halted" }), failed({ deleting: true }), ended]).inspect();
    const proof = await rig.set([host(), vm({ runStrategy: "Halted" })]).inspect();
    forbid(rig, /^patch/);
    const refusal = await rig.provider.powerOn(W0, { proof, guard }).catch((error) => error.message);
    expect(rig.writes).toEqual(writes);
    expect(/cannot patch/.test(refusal)).toBe(writes.length === 0);
  });

  it("reports the patch's refusal if it may not call removevolume either", async () => {
    const rig = new Rig().set(crashed());
    forbid(rig, /^patch|^removevolume/);
    expect((await detach(rig)).result.failed).toMatchObject([{ message: expect.stringContaining("cannot patch") }]);
    expect(rig.writes).toEqual([]);
  });

  it("does not call removevolume, which takes no precondition, on a VM that has started meanwhile", async () => {
    const rig = new Rig().set(crashed());
    rig.before = (call) => {
      if (call.startsWith("patch") && rig.set(restarted)) throw new KubeError("denied", "403");
    };
    await expect(detach(rig)).rejects.toThrow(StaleError);
    expect(rig.writes).toEqual([]);
  });
});

describe.each(["detach", "powerOff", "powerOn"] as const)("%s writes nothing", (write) => {
  const down = write !== "powerOff";
  const state = (options = {}) => (down ? crashed(options) : [host(), vm(options), vmi(), pod()]);

  it.each([
    { when: "the VM has started again", later: restarted },
    { when: "the VM has left vmSelector", later: state({ cluster: "b" }) },
    {
      when: "another VM has taken the name",
      later: [host(), vm({ uid: "vm-2" }), vmi({ uid: "boot-2", owner: "vm-2" })],
    },
  ])("when $when", async ({ later }) => {
    const rig = new Rig().set(state());
    const proof = await rig.inspect();
    const { provider } = rig.set(later);
    const preconditions = { proof, guard };
    await expect(
      write === "detach" ? provider.detach(W0, proof.disks!, preconditions) : provider[write](W0, preconditions),
    ).rejects.toThrow(StaleError);
    expect(rig.writes).toEqual([]);
  });

  it.each([true, false])("to a VM outside vmSelector, even on its own verdict (fenceable: %s)", async (fenceable) => {
    const rig = new Rig().set(state({ cluster: "b" }));
    const preconditions = { proof: { ...(await rig.inspect()), fenceable }, guard };
    const disks = [{ id: "pvc-1", handles: ["pvc-1"], removable: true }];
    await expect(
      write === "detach" ? rig.provider.detach(W0, disks, preconditions) : rig.provider[write](W0, preconditions),
    ).rejects.toThrow(/vmSelector/);
    expect(rig.writes).toEqual([]);
  });
});

describe("power", () => {
  it.each([
    { when: "it runs", given: healthy(), writes: ["stop"] },
    {
      when: "a graceful shutdown hangs",
      given: [host(), vm({ runStrategy: "Halted" }), vmi({ deleting: true }), pod()],
      writes: ["stop"],
    },
    {
      when: "it has been asked already",
      given: [host(), vm({ requests: ["Stop"] }), vmi({ grace: 0 }), pod()],
      writes: [],
    },
  ])("off when $when: $writes", async ({ given, writes }) => {
    const rig = new Rig().set(given);
    await rig.provider.powerOff(W0, { proof: await rig.inspect(), guard });
    expect(rig.writes).toEqual(writes);
  });

  it.each([
    { ran: "Always", now: "Halted", writes: ["patch Always"] },
    { ran: "Once", now: "Halted", writes: ["patch Once"] },
    { ran: "Manual", now: "Halted", writes: ["patch Manual", "start"] },
    { ran: "RerunOnFailure", now: "Halted", writes: ["patch RerunOnFailure"] },
    { ran: "Manual", now: "Manual", writes: ["start"] },
    { ran: "RerunOnFailure", now: "RerunOnFailure", writes: ["start"] },
    { ran: "Always", now: "Always", writes: [] },
  ])("on, from $now back to $ran, by another leader: $writes", async ({ ran, now, writes }) => {
    const rig = new Rig();
    await rig.set([host(), vm({ runStrategy: ran }), vmi(), pod()]).inspect();
    await rig
      .restart()
      .set([host(), vm({ runStrategy: now }), vmi({ deleting: true }), pod()])
      .inspect();
    await rig.set([host(), vm({ runStrategy: now }), failed({ deleting: true }), ended]).inspect();
    const proof = await rig
      .restart()
      .set([host(), vm({ runStrategy: now })])
      .inspect();
    await rig.provider.powerOn(W0, { proof, guard });
    expect(rig.writes).toEqual(writes);
  });

  it("does not start a VM that is being deleted", async () => {
    const doomed = vm();
    doomed.metadata.deletionTimestamp = "2030-01-01T00:00:00Z";
    const rig = new Rig().set([doomed, ...crashed().filter(({ kind }) => kind !== "vms")]);
    await expect(rig.provider.powerOn(W0, { proof: await rig.inspect(), guard })).rejects.toThrow(/being deleted/);
    expect(rig.writes).toEqual([]);
  });

  it("does not guess a run strategy that it never saw", async () => {
    const rig = new Rig().set(crashed({ runStrategy: "Halted" }));
    await expect(rig.provider.powerOn(W0, { proof: await rig.inspect(), guard })).rejects.toThrow(
      /never saw how it ran/,
    );
    expect(rig.writes).toEqual([]);
  });
});
