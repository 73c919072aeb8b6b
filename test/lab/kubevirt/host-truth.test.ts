import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { HostTruth } from "./host-truth.ts";
import { FENCED, OUT_OF_SERVICE } from "./objects.ts";

const node = (resourceVersion: string, { fenced, taints = 0 }: any = {}) => ({
  metadata: { resourceVersion, annotations: { [FENCED]: fenced } },
  spec: { taints: Array.from({ length: taints }, () => ({ key: OUT_OF_SERVICE })) },
});
const write = (more: object): any => ({
  user: "system:serviceaccount:a:b",
  code: 200,
  uri: "",
  at: Date.now(),
  ...more,
});

let truth: HostTruth;
beforeEach(() => {
  vi.useFakeTimers();
  truth = new HostTruth();
  truth.began("h", "first");
});
afterEach(() => void vi.useRealTimers());

function patch(to: object, from = {}): string[] {
  truth.changed(node("2", to), node("1", from));
  return truth.take([write({ verb: "patch", resource: "nodes", name: "h", reply: node("2", to) })]);
}

const deletePod = () =>
  truth.take([write({ verb: "delete", resource: "pods", name: "p", reply: { spec: { nodeName: "h" } } })]);

test.each([
  ["declared it fenced", () => patch({ fenced: "first" })],
  ["tainted it", () => patch({ taints: 1 })],
  [
    "marked it not Ready",
    () => truth.take([write({ verb: "patch", resource: "nodes", subresource: "status", name: "h" })]),
  ],
  ["deleted its pod p", deletePod],
])("it objects that the bridge %s only while the boot runs", (did, act) => {
  expect(act()).toEqual([`Host h was alive when the bridge ${did}.`]);
  truth.ended("h");
  expect(act()).toEqual([]);
});

test("a write may land just after the next boot, but no fence may name that boot", () => {
  truth.ended("h");
  truth.began("h", "second");
  expect([...deletePod(), ...patch({ fenced: "first" })]).toEqual([]);
  expect(patch({ fenced: "second" })).toHaveLength(1);
  vi.advanceTimersByTime(5000);
  expect(deletePod()).toHaveLength(1);
});

test("to lift a taint and a fence from a live host is no harm", () => {
  expect(patch({ taints: 1 }, { taints: 2, fenced: "earlier" })).toEqual([]);
});
