import { expect, it } from "vitest";
import { identify } from "../../src/controller/observe/identify.ts";

const driver = "csi.example.com";
const blind: any = {
  name: "p",
  drivers: [driver],
  identify: async ({ providerId, csiNodeIds }) => ({ kind: "missing", vm: { id: `?${providerId}${csiNodeIds}` } }),
};
const vm = { provider: "p", id: "vm-id", name: "vm", providerId: "p://vm", csiNodeIds: [] };

const attachedAs = (nodeId: string, fresh: boolean): any => ({
  name: "n",
  node: { providerId: "p://vm" },
  csiNode: { ids: [{ driver, id: "own" }] },
  attachments: [{ uid: "va-uid", driver, nodeId }],
  volumes: [],
  fresh,
});

async function earlierVmsFor(nodeId: string) {
  const { current, earlier } = await identify([blind], attachedAs(nodeId, true), { vm });
  expect(current?.id).toBe("vm-id");
  return earlier;
}

it("R2 takes a VM that was hidden before its CSI node id was seen for no earlier one", async () => {
  expect(await earlierVmsFor("own")).toEqual([]);
});

it("R4 learns no id from a cached read, in which the CSINode may be ahead of its Node", async () => {
  const { current, unplaced } = await identify([blind], attachedAs("own", false), { vm });
  expect([current?.csiNodeIds, [...unplaced]]).toEqual([[], ["va-uid"]]);
});

it("still takes an id that the CSINode does not give for an earlier VM's", async () => {
  expect(await earlierVmsFor("other")).toMatchObject([{ missing: true, attachments: ["va-uid"] }]);
});

it("R2 gives a hidden VM no id that only an attachment has", async () => {
  const subject = { ...attachedAs("other", true), node: {}, csiNode: undefined };
  const { current } = await identify([blind], subject, { vm: { ...vm, providerId: undefined } });
  expect(current).toMatchObject({ id: "vm-id", csiNodeIds: [] });
});
