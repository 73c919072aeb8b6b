import { expect, it } from "vitest";
import { parseConfig } from "../../src/config/file.ts";
import { withSighted } from "../../src/policy/dead-leaders.ts";
import { holderAmong, namesakeOf } from "../../src/policy/lease-holders.ts";
import { aPod } from "./builders.ts";

const UUID = "0f8fad5b-d9cb-469f-a165-70867728950e";
const NODE = "cp-1.dc1.example";
const LONG = `${"a".repeat(62)}-xyz`;
const aLease = (holder: string): any => ({ namespace: "ns", name: "lock", uid: "u", holder });

it.each([
  ["the pod's name", "pod", {}, true],
  ["with controller-runtime's suffix", `pod_${UUID}`, {}, true],
  ["with that suffix sanitised", `pod-${UUID}`, {}, true],
  ["a dotted name, sanitised", "my-pod", { name: "my.pod" }, true],
  ["a long name, cut as the kubelet cuts it", "a".repeat(62), { name: LONG }, true],
  ["the pod's own hostname", "alias", { hostname: "alias" }, true],
  ["the node's name, sanitised, for a pod on its network", "cp-1-dc1-example", { hostNetwork: true }, true],
  ["the node's short name, in capitals", `CP-1_${UUID}`, { hostNetwork: true }, true],
  ["the node's name with no such pod", NODE, {}, false],
  ["the node's name with such a pod in another namespace", NODE, { hostNetwork: true, namespace: "other" }, false],
  ["a longer name", "pod-1", {}, false],
  ["a shorter name", "pod", { name: "pod-1" }, false],
  ["nobody", "", {}, false],
])("a holder that is %s", (_, holder, pod, fits) => {
  expect(holderAmong(aLease(holder), [aPod(pod)], NODE) !== undefined).toBe(fits);
});

it.each([
  ["a StatefulSet's replacement", "pod", { node: "cp-2" }, [], "pod ns/pod on node cp-2"],
  ["one that has no node yet", "pod", {}, [], undefined],
  ["the dead pod itself", "pod", { node: NODE }, [], undefined],
  ["a node with the same short name", "cp-1", {}, ["cp-1.dc2.example"], "node cp-1.dc2.example"],
  ["that node, if the holder has the full name", NODE, {}, ["cp-1.dc2.example"], undefined],
])("the namesake: %s", (_, holder, pod, nodes, want) => {
  expect(namesakeOf(aLease(holder), NODE, { pods: [aPod(pod) as any], nodes: [NODE, ...nodes] })).toBe(want);
});

it("never counts our own Lease", () => {
  const death = { node: NODE, pods: [aPod()], provenAtMs: undefined };
  expect(withSighted([], [aLease("pod")], { ...death, owner: "ns/other" })).toHaveLength(1);
  expect(withSighted([], [aLease("pod")], { ...death, owner: "ns/lock" })).toEqual([]);
});

it.each([
  ["[kube-node-lease]", /kubelets' heartbeats/],
  ['["*"]', /name of one namespace/],
  ['[""]', /name of one namespace/],
  ["csi", /releaseLeasesIn/],
])("releaseLeasesIn: %s is refused", (value, message) => {
  const text = `apiVersion: nodebridge.io/v1alpha1\nkind: Config\npolicy: {releaseLeasesIn: ${value}}`;
  expect(() => parseConfig(text, "config.yaml")).toThrow(message);
});
