import { expect, it } from "vitest";
import { decideTakeover } from "../../src/policy/takeover.ts";
import { aNode, anObservation, aVm, kubelet } from "./builders.ts";

const DEAD = { node: aNode({ bootId: "boot" }), kubelet: kubelet("silent"), vm: aVm("stopped") };
const LEADER = {
  placement: { holder: "h", node: "n", nodeUID: "node-uid", bootID: "boot" },
  unrenewedForMs: 6000,
  handoverMs: 5000,
  downForMs: 5000,
  renewedSinceProof: false,
};
const RENEWING = { unrenewedForMs: 1000 };
const onLostHost = (fencedBy: string) => aVm("stopped", {}, { host: { name: "host", lost: true, fencedBy } });
const settling = aVm("unknown", {}, { settling: true, recheckInMs: 700 });

/** A number is a wait with a recheck after that long. */
it.each<[string, object, object, string | number]>([
  ["both witnesses, and a Lease that stands still", {}, {}, "takeOver"],
  ["the VM is gone", { vm: aVm("gone") }, {}, "takeOver"],
  ["a cached proof", { read: "cached" }, {}, "read"],
  ["at rest", { read: "cached", vm: aVm("running"), kubelet: kubelet("beating") }, RENEWING, "wait"],
  ["a missed renewal, and a watch that may be behind", { read: "cached", vm: aVm("running") }, {}, "read"],
  ["only the process died", { vm: aVm("running"), kubelet: kubelet("beating") }, {}, 11_000],
  ["the VM runs, cut off", { vm: aVm("running") }, {}, "wait"],
  ["the provider fails", { vm: aVm("unknown") }, {}, "wait"],
  ["the provider's own wait has begun", { vm: settling }, RENEWING, 700],
  ["no heartbeat has been missed", { kubelet: kubelet("beating", 9000) }, {}, 3000],
  ["the VM is heard under another name", { sharers: [{ name: "m", matched: true, silent: false }] }, {}, 1000],
  ["an earlier VM of the name runs", { earlier: [aVm("running")] }, {}, 5000],
  ["its last writes may still land", {}, { downForMs: 2000 }, 3000],
  ["its last renewal landed late", {}, { unrenewedForMs: 4000 }, 1000],
  ["it renewed after the proof", {}, { renewedSinceProof: true }, "wait"],
  ["the node has booted again", { node: aNode({ bootId: "other" }) }, {}, "wait"],
  ["another Node has the name", { node: aNode({ bootId: "boot", uid: "other" }) }, {}, "wait"],
  ["the Node was deleted", { node: undefined }, {}, "wait"],
  ["the node is not ours", { exclusion: "NotSelected", read: "cached" }, {}, "wait"],
  ["confirmFenced", { vm: { ...aVm("stopped"), proof: aVm("unknown").inspection } }, {}, "wait"],
  ["a fenced host", { vm: onLostHost("an annotation") }, {}, "wait"],
  ["vSphere HA's guess", { vm: onLostHost("vSphere HA") }, {}, "wait"],
  ["a VM that a person named", { vm: aVm("stopped", { named: true }) }, {}, "wait"],
  [
    "a match that was never confirmed",
    { vm: aVm("stopped", { confirmed: undefined }), node: aNode({ bootId: "boot", ready: false }) },
    {},
    "wait",
  ],
])("E5 %s", (_, seen, leader, want) => {
  const step = decideTakeover(anObservation({ ...DEAD, ...seen }), { ...LEADER, ...leader });
  expect((step.do === "wait" && step.recheckInMs) || step.do).toBe(want);
});
