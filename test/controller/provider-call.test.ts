/** A provider's call, from the guard before it to the audit record after it. */
import { afterEach, beforeEach, describe, expect, it, vi } from "vitest";
import { Actor } from "../../src/controller/act.ts";
import { confirmEffects } from "../../src/controller/expectations.ts";
import { Preconditions } from "../../src/controller/preconditions.ts";
import { instant } from "../../src/support/clock.ts";
import { followCall, reviewCall, send, withCallResult, writeOf } from "../../src/controller/provider-call.ts";
import { INITIAL_STATE } from "../../src/controller/node-state.ts";
import { StaleError, UnansweredError } from "../../src/support/errors.ts";
import { anObservation, aRecovery, aRequest, aVm, heldBy, kubelet } from "../policy/builders.ts";
import { aContext, beat, putNode, putRecord, silence } from "./context.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const pass = (ms) => vi.advanceTimersByTimeAsync(ms);
const after = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const holding = (ids, state = "stopped", more = {}) => aVm(state, {}, { disks: ids.map((id) => ({ id })), ...more });
const cause = { reason: "DetachRefused", message: "no", remedy: "r" };

/** A silent node whose stopped VM holds disks a and b. */
async function dead(call?: (...args: any[]) => Promise<any>, over = {}, step?: object) {
  const context = aContext({ detach: call, powerOff: call, powerOn: call, conditionalDetach: true });
  await silence(context, "n");
  let state: any = { ...INITIAL_STATE, status: { recoveries: [aRecovery()] } };
  const observe = (vm, more = {}) => {
    const now = instant(context.clock);
    return anObservation({ ...now, confirmedAt: now, vm, kubelet: kubelet("silent"), status: state.status, ...more });
  };
  const observation = observe(holding(["a", "b"]), over);
  const volumes = ["a", "b"].map((id) => heldBy(observation.vm, { persistentVolume: id }, { id }));
  const action: any = step ?? { do: "detach", vm: observation.vm, volumes };
  const write = writeOf(observation, action, context.clock.wall());
  const preconditions = new Preconditions(context, observation, () => {});
  return {
    context,
    get state() {
      return state;
    },
    write,
    action,
    observation,
    preconditions,
    send: () => (state = { ...state, call: send(context, observation, preconditions, action, write) }),
    read(vm, more = {}) {
      state = withCallResult(state, context.policy);
      const seen = observe(vm, more);
      reviewCall(state, seen);
      const followed = followCall(context, state, seen);
      const confirmed = confirmEffects(followed.state, seen);
      state = confirmed.state;
      const audit = confirmed.records.map(({ result, volumes: named }) =>
        [result, ...named.map((each) => each.persistentVolume)].join(" "),
      );
      return { outstanding: followed.outstanding !== undefined, audit };
    },
  };
}

describe("the guard", () => {
  it("refuses preconditions that nothing has confirmed for 10 s", async () => {
    const { preconditions } = await dead();
    await pass(10_000);
    expect(preconditions.guard).not.toThrow();
    await pass(1);
    preconditions.confirmed(0);
    expect(preconditions.guard).toThrow("read of the cluster is too old");
  });

  it("counts from when the provider's read was answered, not from when it is told", async () => {
    const { preconditions } = await dead();
    preconditions.confirmed(1500);
    await pass(8501);
    expect(preconditions.guard).toThrow("read of the VM is too old");
  });

  it.each([
    ["F3 lets a provider write whose read before it took 36 s", true, false, "sent"],
    ["refuses one that has not read again", false, false, "the last read of the VM is too old"],
    ["refuses one while the cluster can't be read", true, true, "the last read of the cluster is too old"],
  ])("%s", async (_, confirms, outage, want) => {
    let result;
    const it = await dead(async (_vm, _disks, { confirmed, guard }) => {
      await after(36_000);
      if (confirms) confirmed(0);
      result = await Promise.resolve()
        .then(guard)
        .then(
          () => "sent",
          (error) => error.message,
        );
      return { tasks: [], failed: [] };
    });
    if (outage) it.context.cluster.readHeartbeat.mockRejectedValue(new Error("down"));
    it.send();
    await pass(36_000);
    expect(result).toBe(want);
  });

  it("F5 stays fresh while each read of the cluster takes 6 s", async () => {
    const it = await dead(() => after(300_000));
    it.context.cluster.refresh = () => after(6000);
    it.send();
    for (let second = 0; second < 30; second++) {
      await pass(1000);
      it.preconditions.confirmed(0);
      expect(it.preconditions.guard).not.toThrow();
    }
  });

  it("counts the time in which our machine was suspended", async () => {
    const { preconditions, context } = await dead();
    const wallMs = context.clock.wall();
    context.clock.wall = () => wallMs + 11_000;
    expect(preconditions.guard).toThrow("too old");
  });

  it("refuses once the kubelet is heard", async () => {
    const { preconditions, context } = await dead();
    beat(context, "n");
    expect(preconditions.guard).toThrow("the kubelet is now beating");
  });

  it("F12 refuses once the request is withdrawn", async () => {
    const { preconditions, context } = await dead(undefined, { request: aRequest() });
    putRecord(context, "n", {}, aRequest());
    expect(preconditions.guard).not.toThrow();
    putRecord(context, "n", {});
    expect(preconditions.guard).toThrow("the request was withdrawn");
  });

  it("F9 refuses once the VM is heard under another name", async () => {
    const { preconditions, context } = await dead();
    putNode(context, "other");
    putRecord(context, "other", { vm: aVm("running").identity });
    expect(preconditions.guard).toThrow("heard as node other");
  });
});

describe("a write", () => {
  const answering =
    (failed: any[] = []) =>
    async () => ({ tasks: ["task-1"], failed });
  const unanswered = () => Promise.reject(new UnansweredError("no answer"));

  it("is outstanding for as long as its task runs, and done only when a read shows it", async () => {
    const it = await dead(() => after(300_000).then(answering()));
    it.send();
    await pass(299_000);
    expect(it.read(holding(["a", "b"]))).toEqual({ outstanding: true, audit: [] });
    await pass(1000);
    expect(it.read(holding(["a", "b"]))).toEqual({ outstanding: false, audit: ["pending"] });
    expect(it.state.status.recoveries![0].steps.detached).toBeUndefined();
    expect(it.read(holding([], "unknown")).audit).toEqual([]);
    expect(it.read(holding([]), { read: "cluster" }).audit).toEqual([]);
    expect(it.read(holding(["b"])).audit).toEqual(["done a"]);
    expect(it.read(holding([])).audit).toEqual(["done b"]);
    expect(it.state.status.recoveries![0].steps.detached).toBeDefined();
  });

  it("F4 names only the disks that were seen gone", async () => {
    const it = await dead(answering([{ diskId: "b", ...cause }]));
    it.send();
    await pass(1);
    expect(it.read(holding(["b"]))).toEqual({ outstanding: false, audit: ["partial a"] });
    expect(it.state.status.outstanding).toBeUndefined();
  });

  it("is not done while the VM may hold more than it lists", async () => {
    const it = await dead(async () => ({ tasks: [], failed: [] }));
    it.send();
    await pass(1);
    expect(it.read(holding([], "running", { partial: true })).audit).toEqual(["pending"]);
    expect(it.read(holding([], "running")).audit).toEqual(["done a b"]);
  });

  it("that takes two calls is done once", async () => {
    const it = await dead(() => after(5000).then(answering()));
    it.send();
    await pass(5000);
    expect(it.read(holding(["a", "b"])).audit).toEqual(["pending"]);
    it.send();
    expect(it.read(holding([])).audit).toEqual([]);
    await pass(5000);
    expect(it.read(holding([])).audit).toEqual(["done a b"]);
  });

  it("that is refused has failed, and is over", async () => {
    const it = await dead(() => Promise.reject(new Error("403")));
    it.send();
    await pass(1);
    expect(it.read(holding(["a", "b"]))).toEqual({ outstanding: false, audit: ["failed"] });
  });

  it("that got no answer ends when its effect shows", async () => {
    const it = await dead(unanswered);
    it.send();
    await pass(1);
    expect(it.read(holding(["a", "b"]))).toEqual({ outstanding: true, audit: ["pending"] });
    expect(it.state.status.outstanding).toBe(it.write);
    expect(it.read(holding([]))).toEqual({ outstanding: false, audit: ["done a b"] });
  });

  it.each([
    ["a power-off, whose VM someone else may have stopped", { do: "powerOff" }, "running", holding([])],
    ["a power-on, whose VM someone else may have started", { do: "powerOn" }, "stopped", holding([], "running")],
    ["a detach with no precondition, which the driver may have made", undefined, "stopped", holding([])],
  ])("but not %s", async (_, action, state, effect) => {
    const it = await dead(unanswered, { vm: holding(["a", "b"], state) }, action);
    it.context.providers[0].conditionalDetach = action !== undefined;
    it.send();
    await pass(1);
    expect(it.read(effect)).toEqual({ outstanding: true, audit: ["pending"] });
    await pass(59_000);
    expect(it.read(effect)).toEqual({ outstanding: true, audit: [] });
    await pass(1000);
    expect(it.read(effect)).toEqual({ outstanding: false, audit: [expect.stringMatching(/^done/)] });
  });

  it("or, with no trace of it, after twice the deadline and a read that shows no task", async () => {
    const it = await dead(unanswered);
    it.send();
    await pass(59_000);
    expect(it.read(holding(["a"])).outstanding).toBe(true);
    await pass(1000);
    expect(it.read(holding(["a"], "stopped", { busy: cause })).outstanding).toBe(true);
    expect(it.read(holding(["a"], "unknown", { reason: "ProviderError" })).outstanding).toBe(true);
    expect(it.read(holding(["a"]), { read: "cached" }).outstanding).toBe(true);
    expect(it.read(holding(["a"])).outstanding).toBe(false);
  });

  it("holds the VM's other Node too", async () => {
    const it = await dead();
    const vm = holding(["a", "b"]);
    putRecord(it.context, "renamed", { vm: vm.identity, outstanding: it.write });
    expect(it.read(vm).outstanding).toBe(true);
    putRecord(it.context, "renamed", { vm: vm.identity });
    expect(it.read(vm).outstanding).toBe(false);
  });

  it("is not sent if the VM's other Node has stored one meanwhile", async () => {
    const detach = vi.fn();
    const it = await dead(detach);
    const { vm } = it.observation;
    it.context.cluster.writeRecord = async () =>
      putRecord(it.context, "renamed", { vm: vm.identity, outstanding: it.write });
    const { call } = await new Actor(it.context, undefined, it.observation, () => {}).perform(it.action);
    expect([call, detach.mock.calls]).toEqual([undefined, []]);
  });

  it("holds the VM after its node has been given another", async () => {
    const it = await dead();
    const vm = holding(["a", "b"]);
    putRecord(it.context, "replaced", { vm: { ...vm.identity, id: "new" }, outstanding: it.write });
    expect(it.read(vm).outstanding).toBe(true);
  });

  it("holds a Node whose earlier VM it is", async () => {
    const it = await dead();
    const [old, current] = [holding(["a", "b"]), aVm("running", { id: "new" })];
    putRecord(it.context, "renamed", { vm: old.identity, outstanding: it.write });
    expect(it.read(current).outstanding).toBe(false);
    expect(it.read(current, { earlier: [old] }).outstanding).toBe(true);
  });

  it("is not sent to an earlier VM if another Node has stored one meanwhile", async () => {
    const detach = vi.fn();
    const it = await dead(detach);
    const observation = { ...it.observation, vm: aVm("running", { id: "new" }), earlier: [it.observation.vm] };
    it.context.cluster.writeRecord = async () => putRecord(it.context, "renamed", { outstanding: it.write });
    const { call } = await new Actor(it.context, undefined, observation, () => {}).perform(it.action);
    expect([call, detach.mock.calls]).toEqual([undefined, []]);
  });

  it("is inherited by the next leader", async () => {
    const it = await dead();
    it.state.status.outstanding = it.write;
    expect(it.read(holding(["a", "b"])).outstanding).toBe(true);
    await pass(59_000);
    expect(it.read(holding(["a", "b"])).outstanding).toBe(true);
    expect(it.read(holding([]))).toEqual({ outstanding: false, audit: ["done a b"] });
  });

  it.each([
    ["F2 the VM starts", (it) => it.read(holding(["a", "b"], "running"))],
    ["the kubelet is heard", (it) => (beat(it.context, "n"), pass(3000))],
  ])("is cancelled when %s", async (_, happen) => {
    let signal;
    const it = await dead((_vm, _disks, { withdrawn }) => ((signal = withdrawn), after(300_000)));
    it.send();
    await pass(10_000);
    it.read(holding(["a", "b"]));
    expect(signal.aborted).toBe(false);
    await happen(it);
    expect(signal.aborted).toBe(true);
  });

  it("that keeps failing to start becomes a failure after stuckAfter", async () => {
    const it = await dead(() => Promise.reject(new StaleError("the VM has changed")));
    const audits: string[] = [];
    for (let tries = 0; tries < 4; tries++) {
      it.send();
      await pass(10_000);
      audits.push(...it.read(holding(["a", "b"])).audit);
    }
    expect(audits).toEqual(["failed"]);
    expect(it.state.attempts.get("disk/vm-id/a")?.failure?.reason).toBe("StepNotStarting");
  });
});

it("a call that nobody asked for leaves a request its credit for a later step", async () => {
  const node = await dead(async () => ({ tasks: [], failed: [] }));
  node.send();
  await pass(1);
  expect(withCallResult({ ...node.state, actedFor: "q" }, node.context.policy).actedFor).toBe("q");
});

describe("the audit of an inherited power-off names the VM that it was sent to", () => {
  const [old, successor] = [aVm("stopped", { id: "old-id", name: "old" }), aVm("running")];

  it.each([
    ["though the node has a new one", [old], { vm: "old", vmState: "stopped" }],
    ["by its id, if the node no longer leads to it", [], { vm: "old-id", vmState: "unknown" }],
  ])("%s", (_, earlier, want) => {
    const outstanding = { step: "powerOff", provider: "p", vmId: "old-id", caller: "ops", at: "T" };
    const seen = anObservation({ vm: successor, earlier, kubelet: kubelet("beating"), status: { outstanding } });
    expect(followCall(aContext(), INITIAL_STATE, seen).state.expected[0]?.record).toMatchObject(want);
  });
});
