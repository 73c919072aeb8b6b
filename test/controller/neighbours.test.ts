/** What the rest of the cluster says about one node. */
import { afterEach, beforeEach, describe, expect, it, vi } from "vitest";
import { observePeers } from "../../src/controller/observe/peers.ts";
import { otherHoldersOf } from "../../src/controller/observe/nodeless-vms.ts";
import { sharersOf } from "../../src/controller/observe/shared-vm.ts";
import { countUnhealthy } from "../../src/policy/holds.ts";
import { withOtherHolder } from "../../src/policy/verdict.ts";
import { anObservation, aRecovery, aVm, free, WALL } from "../policy/builders.ts";
import { aContext, beat, putNode, putRecord } from "./context.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const vmOf = (id, over = {}) => aVm("running", { id, name: id, ...over }).identity;
const listing =
  (ids, handles: string[] = []) =>
  () =>
    ids.map((id) => ({ vm: { id, name: id }, handles: () => handles }));

describe("F13 the count of unhealthy nodes", () => {
  async function countOf(context, own) {
    const seen = await observePeers(context, own);
    return { ...countUnhealthy(anObservation({ ...seen, vm: aVm("gone") })), listed: seen.listed };
  }

  function cluster(listed, state = "unknown") {
    const context = aContext({ holders: listing(listed), inspect: async () => ({ state }) });
    for (const name of ["a", "b", "c"]) {
      putNode(context, name);
      beat(context, name);
      putRecord(context, name, { owner: "us", vm: vmOf(name) });
    }
    return context;
  }

  it("counts VMs that have vanished before their kubelets are missed", async () => {
    expect(await countOf(cluster(["c"]), vmOf("a"))).toEqual({ unhealthy: 2, total: 3, listed: false });
    expect(await countOf(cluster(["c"], "running"), vmOf("a"))).toMatchObject({ unhealthy: 0 });
  });

  it("says when the watch still lists the VM that asks", async () => {
    expect(await countOf(cluster(["a", "b", "c"]), vmOf("a"))).toMatchObject({ listed: true });
  });

  it("counts Nodes that were deleted with it, but no earlier scale-down and no finished recovery", async () => {
    const context = cluster(["a", "b", "c"]);
    const gone = (name, over) => putRecord(context, name, { owner: "us", vm: vmOf(name), ...over });
    gone("with-volumes", {});
    gone("just-now", { absentSince: new Date(WALL - 1000).toISOString() });
    gone("long-ago", { absentSince: new Date(WALL - 600_000).toISOString() });
    gone("recovered", { recoveries: [aRecovery({ finished: "T" })] });
    gone("foreign", { owner: "them" });
    expect(await countOf(context, vmOf("with-volumes"))).toMatchObject({ unhealthy: 2, total: 6 });
  });
});

describe("R2 a VM that is not found", () => {
  const verdict = async (context, volume = free()) =>
    withOtherHolder(
      aVm("gone") as any,
      (await otherHoldersOf(context, "n", aVm("gone").identity, [volume as any]))[0]?.name,
    ).inspection;
  const heldByStranger = (identify = async (): Promise<any> => ({ kind: "foreign" })) =>
    aContext({ holders: listing(["stranger"], ["h"]), identify });

  it("is not gone while a VM of no Node holds its volume", async () => {
    expect(await verdict(heldByStranger())).toMatchObject({ state: "unknown", reason: "VolumeOnOtherVm" });
  });

  it("is gone if that VM is another Node's, by its record or by its identifiers", async () => {
    const [recorded, matched] = [
      heldByStranger(),
      heldByStranger(async () => ({ kind: "matched", vm: vmOf("stranger") })),
    ];
    for (const context of [recorded, matched]) putNode(context, "other");
    putRecord(recorded, "other", { vm: vmOf("stranger") });
    expect([(await verdict(recorded)).state, (await verdict(matched)).state]).toEqual(["gone", "gone"]);
  });

  it("is gone if the volume is no longer attached to the node", async () => {
    expect((await verdict(heldByStranger(), free({ attachment: undefined }))).state).toBe("gone");
  });
});

it.each([
  ["whose record names the VM", {}, vmOf("vm"), [true]],
  ["with the same system UUID and no record", { systemUuid: "ABC" }, undefined, [false]],
  ["but not a clone that is known to be another VM", { systemUuid: "abc" }, vmOf("clone"), []],
  ["nor one whose match is known to be wrong", {}, vmOf("vm", { contradicted: true }), []],
])("F9 finds a Node %s", (_, node, vm, want) => {
  const context = aContext();
  putNode(context, "n", { systemUuid: "abc" });
  putNode(context, "other", node);
  putRecord(context, "other", { vm });
  expect(sharersOf(context.cache, "n", vmOf("vm", { systemUuid: "abc" })).map(({ matched }) => matched)).toEqual(want);
});
