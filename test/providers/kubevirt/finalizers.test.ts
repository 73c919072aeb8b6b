import { describe, expect, it } from "vitest";
import { host, pod, vm, vmi } from "./objects.ts";
import { Rig } from "./rig.ts";

const OWN = ["kubevirt.io/virtualMachineControllerFinalize", "foregroundDeleteVirtualMachine"];
const FOREIGN = "backup.example.com/hold";
const keep = (object: any, ...finalizers: string[]) => ({ ...object, metadata: { ...object.metadata, finalizers } });
const finished = (options = {}) => vmi({ phase: "Failed", deleting: true, ...options });
const ended = pod({ ended: "Error", deleting: true });
const cleared = vm({ disks: [] });

async function blockOf(objects: any[]) {
  const rig = new Rig().set(objects);
  const blocked = async () => (await rig.inspect()).disks!.find(({ id }) => id === "pvc-1")!.blocked;
  const first = await blocked();
  rig.pass(15_000);
  return { first, later: await blocked() };
}

describe("G5 what keeps a dead VM's instance in the API is named", () => {
  // prettier-ignore
  it.each<[string, any[], string, number]>([
    ["on the instance", [host(), cleared, keep(finished(), ...OWN, FOREIGN), ended], "vmi -n ns w0", 2],
    ["on its launcher pod", [host(), cleared, keep(finished(), ...OWN), keep(ended, FOREIGN)], "pod -n ns pod-1", 0],
    ["on the pod of a fenced host", [host({ ready: false, fenced: "boot-id" }), cleared, vmi(), keep(pod({ deleting: true }), FOREIGN)], "pod -n ns pod-1", 0],
    ["that holds up the next start", [host(), vm({ disks: [], runStrategy: "Always" }), keep(finished({ disks: [] }), FOREIGN), ended], "vmi -n ns w0", 0],
  ])("a finalizer %s", async (_, objects, target, index) => {
    const { first, later } = await blockOf(objects);
    expect(first).toMatchObject({ reason: "InstanceFinalizer", benign: true });
    expect(later).toMatchObject({ reason: "InstanceFinalizer", message: expect.stringContaining(FOREIGN) });
    const [, patch] = new RegExp(`\`kubectl patch ${target} --type=json -p '(.*)'\``).exec(later!.remedy)!;
    const path = `/metadata/finalizers/${index}`;
    expect(JSON.parse(patch!)).toEqual([{ op: "test", path, value: FOREIGN }, { op: "remove", path }]);
  });

  it("but holds up no write of ours, and KubeVirt's own are none", async () => {
    for (const objects of [
      [host(), vm(), keep(finished(), FOREIGN), ended],
      [host(), cleared, keep(finished({ deleting: false }), FOREIGN), ended],
      [host(), cleared, keep(finished(), ...OWN), ended],
    ])
      expect((await blockOf(objects)).later).toBeUndefined();
  });
});
