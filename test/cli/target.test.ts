/** From what an operator names to the node that holds the volume. */
import { describe, expect, it } from "vitest";
import { leadOf } from "../../src/cli/holders.ts";
import { chosenNode, inFlags } from "../../src/cli/recover-flags.ts";
import { parseTarget } from "../../src/cli/target.ts";

it.each([
  ["Worker-1", { kind: undefined, name: "worker-1" }],
  ["pod", { kind: undefined, name: "pod" }],
  ["no/w", { kind: "node", name: "w" }],
  ["nodevm.nodebridge.io/w", { kind: "node", name: "w" }],
  ["po db-0", { kind: "pod", name: "db-0" }],
  ["pods.v1./db-0", { kind: "pod", name: "db-0" }],
  ["shop/db-0", { kind: "pod", namespace: "shop", name: "db-0" }],
  ["persistentvolumeclaim/shop/data", { kind: "pvc", namespace: "shop", name: "data" }],
  ["persistentvolumes/pv-1", { kind: "pv", name: "pv-1" }],
])("reads %s", (text, want) => expect(parseTarget(text.split(" "))).toEqual(want));

it.each([
  ["pod/", undefined, "names no node"],
  ["pv/shop/x", undefined, "names no node"],
  ["sts/db", undefined, "Name one of its pods"],
  ["a b", undefined, "too many arguments"],
  ["shop/db-0", "web", "but -n says web"],
  ["pod/db-0", "../x", "not the name of a namespace"],
])("refuses %s with -n %s", (text, flag, message) => expect(() => parseTarget(text.split(" "), flag)).toThrow(message));

const on = (node, over = {}) => ({ node, name: `va-${node}`, driver: "ours", attached: true, ...over });
const volume = (attachments, { driver = "ours", shared = false } = {}) => ({
  name: "shop/data",
  handle: "h",
  pv: { name: "pv", shared, volume: { driver, handle: "h" } },
  attachments,
});
const report = (node, over = {}) => ({
  node,
  ready: true,
  vm: { state: "running" },
  volumes: [],
  findings: [],
  ...over,
});
const REPORTS = [report("own"), report("live"), report("dead", { ready: false })];
const PENDING = { node: "own", pendingSince: "T" };

describe("the nodes to look at", () => {
  it.each([
    ["the holder, not the pod's own", PENDING, [volume([on("dead")])], ["dead"]],
    ["a live holder", PENDING, [volume([on("live"), on("own", { attached: false })])], ["live"]],
    ["a holder with no Node", PENDING, [volume([on("deleted")])], ["deleted"]],
    ["each holder", PENDING, [volume([on("live")]), volume([on("dead")])], ["dead", "live"]],
    ["its own, if that is down", { node: "dead" }, [volume([on("dead")])], ["dead"]],
    ["its own, if that is down and it has no volume", { node: "dead", terminating: true }, [], ["dead"]],
    ["its own, while the attach is under way", PENDING, [volume([on("own", { attached: false })])], ["own"]],
    ["its own, if it runs", { node: "own" }, [volume([on("own")])], ["own"]],
    ["not another user of a shared volume", PENDING, [volume([on("dead")], { shared: true })], ["own"]],
    ["a dead holder of another driver's volume", PENDING, [volume([on("dead")], { driver: "x" })], ["dead"]],
    ["not a live one", PENDING, [volume([on("live")], { driver: "x" })], []],
    ["none for a pod that crashes", { node: "own", trouble: "CrashLoopBackOff" }, [volume([on("own")])], []],
    ["none for a pod that has its volumes", PENDING, [volume([on("own")])], []],
    ["none for a pod that fits nowhere", { trouble: "0/3 nodes" }, [volume([on("live")])], []],
    ["none for a pod that has ended", { node: "dead", finished: true }, [volume([on("dead")])], []],
    ["a claim's holder", undefined, [volume([on("live")])], ["live"]],
    ["none for a claim that nobody holds", undefined, [volume([])], []],
  ])("%s", (_, pod, volumes, want) => {
    expect(leadOf({ pod, volumes } as any, REPORTS as any, ["ours"]).nodes).toEqual(want);
  });

  it("the VM that has the disk with no attachment", () => {
    const reports = [...REPORTS, report("orphan", { volumes: [{ handle: "h", place: "held" }] })];
    const trace: any = { pod: PENDING, volumes: [volume([on("own", { attached: false })])] };
    expect(leadOf(trace, reports as any, ["ours"]).nodes).toEqual(["orphan"]);
  });
});

describe("recover, on a node that was only found", () => {
  const choose = (nodes, flags) => () => chosenNode({ nodes, lead: { subject: "pod a/b" } } as any, flags);

  it.each([{ yes: true }, { powerOff: true }, { confirmFenced: "vm", yes: true }])("goes on with %j", (flags) => {
    expect(choose(["n"], flags)()).toBe("n");
  });

  it.each([
    [["n"], { powerOff: true, yes: true }, "recover n --power-off"],
    [["n"], { detachOrphans: true, yes: true, reason: "a b" }, "recover n --detach-orphans --reason 'a b'"],
    [["m", "n"], {}, "recover m\n  nodebridge recover n"],
  ])("asks for a name, given %j and %j", (nodes, flags, command) => expect(choose(nodes, flags)).toThrow(command));
});

it("a refusal names the flag, and leaves config keys and steps as they are", () => {
  const cause = { reason: "R", message: "confirmFenced is wrong. The powerOff step", remedy: "policy.detachOrphans" };
  expect(inFlags(cause)).toEqual({ ...cause, message: "--confirm-fenced is wrong. The powerOff step" });
});
