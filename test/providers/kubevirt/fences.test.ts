import { describe, expect, it } from "vitest";
import { healthy, host, pod, vm, vmi } from "./objects.ts";
import { Rig, W0 } from "./rig.ts";

type HostOptions = NonNullable<Parameters<typeof host>[0]>;
/** The host at one inspection; time to let pass; or a new process that has only the memory. */
type Step = HostOptions | number | "restart";

const fenced = "boot-id";
const on = (options: HostOptions) => [host(options), vm(), vmi(), pod()];
const down = { ready: false };
const trustHostTaint = true;

async function play(rig: Rig, history: Step[], watching: boolean) {
  let restarted = true;
  for (const step of history) {
    if (step === "restart") {
      rig.restart();
      restarted = true;
      continue;
    }
    if (typeof step === "number") rig.pass(step);
    else rig.set(on(step));
    if (restarted && watching) await rig.watch();
    restarted = false;
    await rig.inspect({ fresh: !watching });
  }
  return rig.inspect();
}

describe.each([true, false])("F11 a fence on a host, with a watch: %s", (watching) => {
  const heard = [{}, { fenced }, { fenced, beatAtMs: 1 }];
  const cutOff = { fenced, beatAtMs: 1, ...down };
  const dated = [
    { fenced, fencedAtMs: 10_000 },
    { fenced, fencedAtMs: 10_000, beatAtMs: 70_000 },
  ];
  const datedLater = { fenced, fencedAtMs: 300_000, beatAtMs: 70_000, ...down };

  // prettier-ignore
  it.each<[string, Step[], object?]>([
    ["virt-handler is heard after it", [...heard, cutOff]],
    ["an earlier process heard it", [...heard, "restart", cutOff]],
    ["virt-handler is heard while no process runs", [{ fenced }, "restart", cutOff]],
    ["the host stays Ready", [{ fenced }, 90_000, { fenced, ...down }]],
    ["an earlier process saw it stay Ready", [{ fenced }, 90_000, "restart", { fenced, ...down }]],
    ["the host comes back for a moment", [{ fenced, ...down }, { fenced }, { fenced, ...down }]],
    ["virt-handler outlives the kubelet", [{ fenced, ...down }, cutOff]],
    ["nobody looked, and the Node dates a heartbeat after it", [{ fenced, fencedAtMs: 10_000, beatAtMs: 11_000, ...down }]],
    ["nobody looked, and the Node turned NotReady long after it", [{ fenced, fencedAtMs: 10_000, readyChangedMs: 101_000, ...down }]],
    ["its date moves because its manager wrote another annotation", [...dated, "restart", { ...datedLater, sharedManager: true }]],
    ["that other annotation is taken off again", [...dated, { ...datedLater, sharedManager: true }, datedLater]],
    ["it is a taint, and virt-handler is heard", [{ tainted: true }, { tainted: true, beatAtMs: 1 }, "restart", { tainted: true, beatAtMs: 1, ...down }], { trustHostTaint }],
    ["it is a taint from before the host's last boot", [{ tainted: true, ...down }, { tainted: true, bootId: "next" }, { tainted: true, bootId: "next", ...down }], { trustHostTaint }],
    ["it is a taint that is dated before a heartbeat", [{ tainted: true, taintedAtMs: 0, beatAtMs: 1000, ...down }], { trustHostTaint }],
  ])("lapses when %s", async (_, history, config) => {
    expect(await play(new Rig({ config }), history, watching)).toMatchObject({
      state: "unknown",
      reason: "HostUnreachable",
      warnings: [{ reason: "FenceLapsed", message: expect.stringContaining("h1") }],
    });
  });

  // prettier-ignore
  it.each<[string, Step[], object?]>([
    ["it follows the loss of the host", [{}, { beatAtMs: 1 }, { beatAtMs: 1, ...down }, cutOff, 600_000, "restart", cutOff]],
    ["it is written while the dead host still shows Ready", [{}, { fenced }, 55_000, { fenced, ...down }, 600_000]],
    ["the same happens across a restart, with dates", [{ fenced, fencedAtMs: 1000 }, "restart", { fenced, fencedAtMs: 1000, readyChangedMs: 56_000, ...down }]],
    ["a lapsed one is taken off and written again", [...heard, cutOff, { beatAtMs: 1, ...down }, cutOff, "restart", cutOff]],
    ["that is done while no process runs", [...dated, "restart", datedLater]],
    ["that is done between two reads", [...dated, datedLater]],
    ["only the taint beside it has lapsed", [{ tainted: true }, { tainted: true, beatAtMs: 1, ...down }, { tainted: true, ...cutOff }], { trustHostTaint }],
  ])("counts when %s", async (_, history, config) => {
    expect((await play(new Rig({ config }), history, watching)).state).toBe("stopped");
  });
});

describe("F11 a mistaken fence", () => {
  it("is warned of at once, reports a change as it lapses, and rewrites the memory only then", async () => {
    const rig = await new Rig().set(healthy()).watch();
    const cached = () => rig.inspect({ fresh: false });
    expect((await cached()).warnings).toBeUndefined();
    rig.set(on({ fenced }));
    const first = await cached();
    expect(first).toMatchObject({ state: "running", recheckInMs: 90_000, warnings: [{ reason: "FencedHostIsReady" }] });
    expect(first.warnings![0]!.remedy).toContain("`kubectl annotate node h1 nodebridge.io/fenced-`");

    rig.changes = [];
    expect(rig.set(on({ fenced, beatAtMs: 1 })).changes).toEqual([W0.id]);
    const lapsed = await cached();
    expect(lapsed).toMatchObject({ state: "running", warnings: [{ reason: "FenceLapsed" }] });
    expect(await rig.set(on({ fenced, beatAtMs: 2 })).inspect()).toEqual(lapsed);
    expect(
      await rig
        .restart()
        .set(on({ fenced, beatAtMs: 3 }))
        .inspect(),
    ).toEqual(lapsed);

    const mended = await rig.set(on({ beatAtMs: 3 })).inspect();
    expect([mended.warnings, JSON.parse(mended.memory!).fences]).toEqual([undefined, undefined]);
  });

  it("does not void the one that a standby's watch saw replace it", async () => {
    const rig = await new Rig().set(on({ fenced })).watch();
    await rig.inspect();
    await rig.set(on({ fenced, beatAtMs: 1, ...down })).inspect();
    rig.set(on({ beatAtMs: 1, ...down })).set(on({ fenced, beatAtMs: 1, ...down }));
    expect((await rig.inspect()).state).toBe("stopped");
  });

  it("is not mended by writing the same value over it, so the remedy takes it off first", async () => {
    const { remedy } = await play(new Rig(), [{ fenced }, { fenced, beatAtMs: 1, ...down }], false);
    expect(remedy).toMatch(/fenced- && kubectl annotate .*node h1 nodebridge.io\/fenced=boot-id/);
  });

  it("shows in check, but a taint does not unless it is trusted", async () => {
    const hosts = [
      host({ name: "a", fenced, fencedAtMs: 0, beatAtMs: 1000, ...down }),
      host({ name: "b", fenced }),
      host({ name: "c", fenced, ...down }),
      host({ name: "d", tainted: true }),
    ];
    const warned = async (config: object) =>
      (await new Rig({ config }).set([...hosts, vm()]).provider.check({ detach: false, power: false }))
        .filter(({ status }) => status !== "ok")
        .map(({ status, subject }) => `${status} ${subject}`);
    expect(await warned({})).toEqual(["warning host a", "warning host b"]);
    expect(await warned({ trustHostTaint })).toContain("warning host d");
  });

  it("excuses no silent host when a VM is proven absent", async () => {
    const rig = await new Rig().set([host({ fenced, ...down }), vm()]).watch();
    await rig.inspect();
    expect((await rig.pass(120_000).inspect()).state).toBe("stopped");
    expect((await rig.set([host({ fenced, beatAtMs: 1, ...down }), vm()]).inspect()).reason).toBe("SilentHost");
  });

  it("excuses no silent host for a boot whose end we missed", async () => {
    const other = (options: HostOptions) => host({ name: "h2", fenced, ...down, ...options });
    const rig = new Rig();
    await rig.set([host(), vm(), vmi({ phase: "Failed" }), pod({ ended: "Error" })]).inspect();
    await rig
      .restart()
      .set([host(), other({}), vm()])
      .watch();
    expect((await rig.inspect()).state).toBe("stopped");
    expect((await rig.set([host(), other({ beatAtMs: 1 }), vm()]).inspect()).reason).toBe("SilentHost");
  });
});

describe("R10 an end that was taken on a fence, after its pod has gone", () => {
  const failed = vmi({ phase: "Failed" });
  it.each([
    { when: "the host returns in the same boot", later: host(), want: "AwaitingHost" },
    { when: "virt-handler is heard", later: host({ fenced, beatAtMs: 1, ...down }), want: "HostUnreachable" },
    { when: "the fence is taken off a silent host", later: host(down), want: "VmStopped" },
    { when: "the host has booted again", later: host({ bootId: "next", beatAtMs: 1 }), want: "VmStopped" },
  ])("is $want for the next leader if $when", async ({ later, want }) => {
    const rig = new Rig();
    await rig.set(healthy()).inspect();
    expect((await rig.set([host({ fenced, ...down }), vm(), failed]).inspect()).state).toBe("stopped");
    expect((await rig.restart().set([later, vm(), failed]).inspect()).reason).toBe(want);
  });
});

describe("R10 confirmFenced on a VM", () => {
  const confirmation = { fencedIncarnation: "boot-1", fenceRequest: "r1" };

  it.each([
    { when: "virt-handler is heard", between: { beatAtMs: 1, ...down }, last: { beatAtMs: 1, ...down } },
    { when: "its host is Ready for a moment", between: {}, last: down },
  ])("lapses when $when, and a new one counts", async ({ between, last }) => {
    const rig = new Rig();
    expect((await rig.set(on(down)).inspect(confirmation)).fenceable).toBe(true);
    await rig.set(on(between)).inspect(confirmation);
    const lapsed = await rig.restart().set(on(last)).inspect(confirmation);
    expect([lapsed.reason, lapsed.fenceable, lapsed.disks![1]!.blocked?.reason]).toEqual([
      "FenceLapsed",
      undefined,
      "FenceLapsed",
    ]);
    expect((await rig.inspect({ ...confirmation, fenceRequest: "r2" })).fenceable).toBe(true);
  });

  it("lapses between the proof and the write", async () => {
    const rig = new Rig().set(on(down));
    const proof = await rig.inspect(confirmation);
    rig.set(on({ beatAtMs: 1, ...down }));
    await expect(rig.provider.detach(W0, proof.disks!.slice(1), { proof, guard() {} })).rejects.toThrow(/heard from/);
    expect(rig.writes).toEqual([]);
  });

  it.each([
    { beatAtMs: 0, want: "VmStopped" },
    { beatAtMs: 1, want: "HostUnreachable" },
  ])("that was kept for an earlier boot gives $want after heartbeat $beatAtMs", async ({ beatAtMs, want }) => {
    const rig = new Rig();
    await rig.set(healthy()).inspect();
    await rig.set([host(down), vm()]).inspect({ fencedIncarnation: "boot-1", fenceActedOn: true });
    const next = [
      host({ name: "h2" }),
      vm(),
      vmi({ uid: "boot-2", host: "h2", phase: "Failed" }),
      pod({ uid: "pod-2", of: "boot-2", host: "h2", ended: "Error" }),
    ];
    expect((await rig.set([host(down), ...next]).inspect()).state).toBe("stopped");
    expect((await rig.set([host({ beatAtMs, ...down }), ...next]).inspect()).reason).toBe(want);
  });
});
