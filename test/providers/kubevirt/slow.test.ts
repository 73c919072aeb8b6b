import { describe, expect, it, onTestFinished, vi } from "vitest";
import { KubePort } from "../../../providers/kubevirt/client.ts";
import { DEFAULT_LIMITS } from "../../../src/kube/client.ts";
import { KubeError } from "../../../src/kube/errors.ts";
import type { Inspection } from "../../../src/provider/interface.ts";
import { systemClock } from "../../../src/support/clock.ts";
import { StaleError, UnansweredError } from "../../../src/support/errors.ts";
import { silentLog } from "../../../src/support/log.ts";
import { json, scripted } from "../../kube/server.ts";
import { crashed, healthy, host, pod, vm, vmi } from "./objects.ts";
import { Rig, W0 } from "./rig.ts";

const FRESH_FOR_MS = 10_000;
const isWrite = (call: string) => !/^(get|list) /.test(call);
const throttled = () => new KubeError("throttled", "429", 429);

/** As the loop's: the guard passes for 10 s after the last confirmation. */
function preconditionsOf(rig: Rig, proof: Inspection) {
  let confirmedAt = rig.now;
  const guard = () => {
    if (rig.now - confirmedAt >= FRESH_FOR_MS) throw new StaleError("The preconditions are too old");
  };
  return { proof, guard, confirmed: (agoMs) => void (confirmedAt = rig.now - agoMs) };
}

async function write(rig: Rig, kind: "detach" | "powerOff" | "powerOn") {
  const proof = await rig.finish(rig.inspect());
  const preconditions = preconditionsOf(rig, proof);
  const disks = proof.disks!.filter(({ removable }) => removable);
  return rig.finish(
    kind === "detach" ? rig.provider.detach(W0, disks, preconditions) : rig.provider[kind](W0, preconditions),
  );
}

// prettier-ignore
const WRITES = [
  { when: "a dead VM", kind: "detach", given: crashed(), writes: ["patch -pvc-1", "delete boot-1"] },
  { when: "an orphan", kind: "detach", given: healthy(), writes: ["patch -pvc-1", "unplug pvc-1"] },
  { when: "a power-off", kind: "powerOff", given: healthy(), writes: ["stop"] },
  { when: "a power-on", kind: "powerOn", given: crashed(), writes: ["start"] },
] as const;

it("R6 a read of the instance ages while a slower read beside it is awaited", async () => {
  const rig = new Rig().set(crashed());
  const proof = await rig.finish(rig.inspect());
  rig.latencyMs = (call) => (call === "get launchers" ? 1000 : 0);
  const confirmed = vi.fn();
  await rig.finish(rig.provider.powerOn(W0, { proof, guard() {}, confirmed }));
  expect(confirmed).toHaveBeenNthCalledWith(1, 1000);
});

describe.each([5000, 12_000])("F3 with calls of %i ms", (ms) => {
  it.each(WRITES)("$when gets its writes in one go", async ({ kind, given, writes }) => {
    const rig = new Rig().set([...given]);
    rig.latencyMs = () => ms;
    await write(rig, kind);
    expect(rig.writes).toEqual(writes);
  });

  it("an account that may not patch removes each disk", async () => {
    const rig = new Rig().set(crashed({ runStrategy: "Halted", disks: ["a", "b", "c"] }));
    rig.latencyMs = () => ms;
    rig.before = (call) => {
      if (call.startsWith("patch")) throw new KubeError("denied", "403");
    };
    await write(rig, "detach");
    expect(rig.writes).toEqual(["a", "b", "c"].map((id) => `removevolume ${id}`));
  });

  it("a watched death takes one round of reads to prove, and one more before the patch", async () => {
    const rig = await new Rig().set(healthy()).watch();
    rig.set(crashed()).latencyMs = () => ms;
    const sentAt: number[] = [];
    rig.before = (call) => call.startsWith("patch") && sentAt.push(rig.now - ms);
    await write(rig, "detach");
    expect(sentAt).toEqual([2 * ms]);
  });

  it("absence is proven though one call in five is throttled", async () => {
    const rig = new Rig().set([host(), vm()]);
    rig.latencyMs = () => ms;
    let [seed, state] = [7, "unknown"];
    const isThrottled = () => (seed = (seed * 48_271) % 2_147_483_647) % 5 === 0;
    // The client below the port tries five times.
    rig.before = () => {
      if ([1, 2, 3, 4, 5].every(isThrottled)) throw throttled();
    };
    while (state !== "stopped" && rig.now < 600_000) ({ state } = await rig.finish(rig.inspect()));
    expect(state).toBe("stopped");
  });
});

describe("R6 the read that confirms a write", () => {
  it("is of the instance, even if another read is answered long after it", async () => {
    const rig = new Rig().set(crashed());
    const proof = await rig.inspect();
    rig.latencyMs = (call) => (call === "get launchers" ? 24_000 : 0);
    rig.before = (call) => call === "get launchers" && rig.set([host(), vm(), vmi({ uid: "boot-2" })]);
    const detach = rig.provider.detach(W0, proof.disks!.slice(1), preconditionsOf(rig, proof));
    await expect(rig.finish(detach)).rejects.toThrow(/has changed/);
    expect(rig.writes).toEqual([]);
  });

  it("stops a power-off if a migration begins while a slower read is awaited", async () => {
    const rig = new Rig().set(healthy());
    const proof = await rig.inspect();
    rig.latencyMs = (call) => (call === "get launchers" ? 5000 : 0);
    const migrating = [host(), vm(), vmi({ status: { migrationState: {} } }), pod()];
    rig.before = (call) => call === "get launchers" && rig.set(migrating);
    await expect(rig.finish(rig.provider.powerOff(W0, preconditionsOf(rig, proof)))).rejects.toThrow(StaleError);
    expect(rig.writes).toEqual([]);
  });

  it("stops a power-off of a VM that has begun to migrate", async () => {
    const rig = new Rig().set(healthy());
    const proof = await rig.inspect();
    rig.set([host(), vm(), vmi({ status: { migrationState: {} } }), pod()]);
    await expect(rig.provider.powerOff(W0, preconditionsOf(rig, proof))).rejects.toThrow(StaleError);
    expect(rig.writes).toEqual([]);
  });
});

describe.each(WRITES)("R9 $when", ({ kind, given, writes }) => {
  const failing = (fails: (call: string, rig: Rig) => boolean, error: KubeError) => {
    const rig = new Rig().set([...given]);
    rig.before = (call) => {
      if (fails(call, rig)) throw error;
    };
    return rig;
  };

  it.each(
    writes.flatMap((call) =>
      (["timeout", "unreachable", "server", "malformed"] as const).map((how) => [call, how] as const),
    ),
  )("is unanswered if %s ends in %s", async (lost, how) => {
    const rig = failing((call) => call === lost, new KubeError(how, "no answer"));
    await expect(write(rig, kind)).rejects.toThrow(UnansweredError);
  });

  it("has failed for certain after a 429", async () => {
    await expect(write(failing(isWrite, throttled()), kind)).rejects.toMatchObject({ kind: "throttled" });
  });

  it("has not failed if a read fails after its answer", async () => {
    const rig = failing(
      (call, { writes }) => writes.length > 0 && !isWrite(call),
      new KubeError("timeout", "no answer"),
    );
    expect((await write(rig, kind)).tasks).toHaveLength(rig.writes.length);
    expect(rig.writes[0]).toBe(writes[0]);
  });
});

// prettier-ignore
it.each([
  { when: "a hard stop is on its way", given: [host(), vm({ runStrategy: "Halted" }), vmi({ grace: 0 }), pod()], busy: "StopUnderWay" },
  { when: "a hard stop is requested", given: [host(), vm({ requests: ["Stop"] }), vmi({ grace: 0, deleting: true }), pod()], busy: "StopUnderWay" },
  { when: "its host is lost before the stop", given: [host({ ready: false }), vm({ runStrategy: "Halted" }), vmi({ grace: 0 }), pod()] },
  { when: "the stop has happened", given: [host(), vm({ runStrategy: "Halted" }), vmi({ grace: 0, phase: "Failed" }), pod({ ended: "Error" })] },
  { when: "a graceful stop may need hastening", given: [host(), vm({ runStrategy: "Halted" }), vmi({ deleting: true }), pod()] },
  { when: "a hung guest keeps an unplugged disk", given: [host(), vm({ disks: [] }), vmi({ disks: [], unplugging: ["pvc-1"] }), pod()] },
  { when: "the driver's request waits on a finished instance", given: crashed({ removing: ["pvc-1"] }) },
  { when: "a start is requested", given: crashed({ requests: ["Start"] }) },
])("R9 when $when, busy is $busy", async ({ given, busy }) => {
  expect((await new Rig().set(given).inspect()).busy?.reason).toBe(busy);
});

it.each([
  { when: "a patch", given: vm({ disks: [], generation: 2, synced: { desiredGeneration: 1 } }) },
  { when: "a remove request", given: vm({ removing: ["pvc-1"] }) },
])("R9 a running VM's disk is leaving while KubeVirt has yet to act on $when", async ({ given }) => {
  const { disks, busy } = await new Rig().set([host(), given, vmi(), pod()]).inspect();
  expect([disks!.at(-1)!.leaving?.reason, busy]).toEqual(["UnplugPending", undefined]);
});

it("R9 a refused patch does not pass for an unanswered one when the read after it fails", async () => {
  const { client } = await scripted((response, { method }) =>
    json(response, method === "PATCH" ? 422 : 500, { kind: "Status" }),
  );
  const target = { connection: client.connection, namespace: "ns" };
  const context: any = { clock: systemClock, log: silentLog, limits: DEFAULT_LIMITS, onCall() {} };
  const port = new KubePort(
    target,
    async () => target,
    () => true,
    context,
  );
  onTestFinished(() => port.close());
  const read: any = { name: "w0", uid: "vm-1", version: "1", layout: { volumes: [], disks: [] } };
  await expect(port.editVm(read, {}, () => {})).rejects.toMatchObject({ kind: "conflict" });
});

it("F3 a throttled watch is no outage until it has lasted two minutes", async () => {
  const rig = await new Rig().set(healthy()).watch();
  rig.setHealth({ error: "429", slow: true, hosts: true });
  expect((await rig.pass(119_000).inspect({ fresh: false })).reason).toBe("VmRunning");
  expect((await rig.pass(1000).inspect({ fresh: false })).reason).toBe("ProviderError");
});

it("R11 a cached inspection during an outage of the watch does not restart the absence timer", async () => {
  const rig = await new Rig().set([host(), vm()]).watch();
  rig.setHealth({ error: "403", hosts: true });
  expect((await rig.pass(10_000).inspect()).reason).toBe("AbsenceUnconfirmed");
  expect((await rig.pass(60_000).inspect({ fresh: false })).reason).toBe("ProviderError");
  expect((await rig.pass(61_000).inspect()).reason).toBe("VmStopped");
});
