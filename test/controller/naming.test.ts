/** G6: which VM an operator may name, and for how long that counts. */
import { expect, it } from "vitest";
import { snapshot } from "../../src/controller/observe/cluster-reads.ts";
import { observeVms } from "../../src/controller/observe/vms.ts";
import { anAttachment, aRequest, aVm, WALL } from "../policy/builders.ts";
import { aContext, putNode, putRecord } from "./context.ts";

const driver = "csi.example.com";
const ref = (name) => ({ id: name, name });
const OUTSIDE = { kind: "unknown", reason: "OutsideSelector", message: "It is outside.", remedy: "r" };

/** Every VM is stopped. A providerID is its VM's name, or `lost` or `outside`. `holders` have the node's disk. */
async function judged({ providerId = "lost", holders = ["a"], vm, recorded, otherNode }: any) {
  const context = aContext({
    holders: () =>
      ["a", "b", "c"].map((name) => ({ vm: ref(name), handles: () => (holders.includes(name) ? ["h"] : []) })),
    identify: async ({ providerId: id }) =>
      id === "outside" ? OUTSIDE : { kind: id === "lost" ? "missing" : "matched", vm: ref(id) },
    inspect: async ({ id }) => aVm(id === "lost" ? "unknown" : "stopped").inspection,
  });
  const { cache } = context;
  putNode(context, "n", { providerId });
  if (otherNode) putNode(context, "m", { providerId: otherNode });
  cache.persistentVolumes.put({ name: "pv", uid: "u", version: "1", volume: { driver, handle: "h" } });
  cache.attachments.put(anAttachment({ node: "n", version: "1", persistentVolume: "pv" }));
  const status = { vm: recorded && { provider: "p", ...ref("a"), csiNodeIds: [], named: true, ...recorded } };
  putRecord(context, "n", status, vm && aRequest({ vm }));
  const before = snapshot(context, "n", status, { read: "fresh" });
  return (await observeVms(context, before, { status } as any, WALL)).vm;
}

it.each([
  ["the holder of its disk", { vm: "a" }, "a"],
  ["not a VM that holds nothing", { vm: "b" }, "VmNotNameable"],
  ["nor another Node's", { vm: "a", otherNode: "a" }, "VmNotNameable"],
  ["nor a holder, while the providerID fits another", { vm: "a", providerId: "b" }, "VmNotNameable"],
  ["nor while it fits one that we may not touch", { vm: "a", providerId: "outside" }, "VmNotNameable"],
  ["and not for dead while a second VM holds the disk", { vm: "a", holders: ["a", "c"] }, "VolumeOnOtherVm"],
  [
    "still, once its request has had the disk detached",
    { vm: "a", holders: [], recorded: { providerId: "lost" } },
    "a",
  ],
  ["the word outlasts its request", { recorded: { providerId: "lost" } }, "a"],
  ["but not a new providerID", { recorded: { providerId: "lost" }, providerId: "b" }, "b"],
  ["nor the return of the Node's own VM", { recorded: { providerId: "b" }, providerId: "b" }, "b"],
])("takes for the node's VM: %s", async (_, given, want) => {
  const { identity, inspection } = await judged(given);
  expect(inspection.state === "stopped" ? identity?.name : inspection.reason).toBe(want);
});

it("says what each clue names, and how to name the holder", async () => {
  expect((await judged({})).inspection).toMatchObject({
    evidence: ["e", "The providerID lost names no VM.", "VM a holds its volume."],
    remedy: expect.stringContaining("`nodebridge recover NODE --vm a`"),
  });
});
