import { expect, test } from "vitest";
import { decideGuest } from "../../src/hosts/policy/guest.ts";
import { DEFAULT_HOSTS_POLICY } from "../../src/hosts/policy/settings.ts";

const pod = (name: string, ...volumes: string[]) => ({ namespace: "tenant", name, uid: name, volumes });
const DATA = { name: "data", claim: "data", removable: true };
const ROOT = { name: "root", claim: "root", removable: false };
const vm = (more = {}) => ({ vm: { plugs: [ROOT], adding: [], generation: 3, syncedGeneration: 3, ...more } });

/** The tenant has just taken "data" out of the spec, and the VMI has followed. */
function decide(guest: object, history: object) {
  const step = decideGuest(
    {
      launcher: pod("launcher"),
      attachmentPods: [pod("hp", "data")],
      ...vm(),
      vmi: { plugs: [ROOT] },
      ...guest,
    } as any,
    {
      fencedForMs: 1000,
      hadDisks: true,
      neighbourWaits: false,
      mixed: false,
      clearForMs: 0,
      tried: new Set(),
      ...history,
    },
    DEFAULT_HOSTS_POLICY,
  );
  const what =
    step.do === "wait" ? [step.for] : step.do === "unplug" ? step.volumes : step.pods.map(({ name }) => name);
  return [step.do, ...what].join(" ");
}

const legacy = { vmi: { plugs: [ROOT, DATA] } };
const freed = { attachmentPods: [] };

test.each([
  ["the spec still has a disk", vm({ plugs: [ROOT, DATA] }), { fencedForMs: 59_000 }, "wait tenant"],
  ["a disk is being added", vm({ adding: [DATA] }), {}, "wait tenant"],
  ["KubeVirt has not seen the patch", vm({ syncedGeneration: 2 }), {}, "wait tenant"],
  ["no tenant acts", vm({ plugs: [ROOT, DATA] }), { fencedForMs: 60_000 }, "deletePods hp launcher"],
  ["the attachment pod goes first", {}, {}, "deletePods hp"],
  ["but not while a pod could move to a dead neighbour", {}, { neighbourWaits: true }, "wait release"],
  ["unless that one's tenant is late", {}, { neighbourWaits: true, fencedForMs: 15_000 }, "deletePods hp"],
  ["under legacy hot-plug the VMI is unplugged before that", legacy, {}, "unplug data"],
  ["once", legacy, { tried: new Set(["data"]) }, "wait release"],
  ["never a VMI that runs elsewhere", { vmi: undefined }, {}, "wait release"],
  ["a pod for a boot disk would only be replaced", { attachmentPods: [pod("hp", "root")] }, {}, "wait release"],
  ["the tenant gets time to move its pods", freed, { fencedForMs: 30_000, clearForMs: 9000 }, "wait release"],
  ["and to miss its kubelet", freed, { fencedForMs: 14_000, clearForMs: 14_000 }, "wait release"],
  ["then the launcher goes", freed, { fencedForMs: 15_000, clearForMs: 10_000 }, "deletePods launcher"],
  ["a VM with no such disks goes at once", freed, { hadDisks: false }, "deletePods launcher"],
  ["unless a neighbour's pods could move to it", freed, { hadDisks: false, mixed: true }, "wait release"],
  [
    "which its taint prevents by now",
    freed,
    { hadDisks: false, mixed: true, fencedForMs: 15_000 },
    "deletePods launcher",
  ],
  ["nothing shows that taint, so the neighbour waits", {}, { mixed: true, fencedForMs: 8000 }, "wait release"],
  ["until it must be there", {}, { mixed: true, fencedForMs: 9000 }, "deletePods hp"],
  ["so does a pod whose launcher has gone", { launcher: undefined, vm: undefined }, {}, "deletePods hp"],
])("%s", (_, guest, history, expected) => expect(decide(guest, history)).toBe(expected));
