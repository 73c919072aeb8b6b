/** The writes that release an attachment. */
import { expect, it, vi } from "vitest";
import { Cluster } from "../../src/cluster/cluster.ts";
import { Actor } from "../../src/controller/act.ts";
import { instant } from "../../src/support/clock.ts";
import { anAttachment, anObservation, aVm, kubelet } from "../policy/builders.ts";
import { aContext, putNode } from "./context.ts";

/** The metadata of the patch, when the attacher has written version 2 since version 1 was observed. */
async function patchFor(observed, now = {}) {
  const context = aContext();
  const patch = vi.fn(async (..._args) => undefined);
  context.cluster = new Cluster({ patch } as any, context.cache, () => true);
  const attachment: any = anAttachment({ node: "n", version: "1", ...observed });
  context.cache.attachments.put({ ...attachment, version: "2", ...now });
  const observation = anObservation({
    confirmedAt: instant(context.clock),
    kubelet: kubelet("beating"),
    vm: aVm("stopped"),
  });
  const releases = [{ attachment, removeFinalizer: true }];
  await new Actor(context, undefined, observation, () => {}).perform({ do: "release", releases });
  return patch.mock.calls[0][2].metadata;
}

it("removes only the attacher's finalizer", async () => {
  const finalizers = [...anAttachment().finalizers, "example.com/backup"];
  expect((await patchFor({ finalizers })).finalizers).toEqual(["example.com/backup"]);
});

it.each([
  ["the observed version while an attach may follow", { deleting: true }, {}, "1"],
  ["the latest once the attacher only retries a detach", { deleting: true, detachTried: true }, {}, "2"],
  ["never that of a new attachment", { deleting: true, detachTried: true }, { uid: "new" }, "1"],
])("names %s", async (_, observed, now, want) => {
  expect((await patchFor(observed, now)).resourceVersion).toBe(want);
});

it.each([
  ["is deleted", [], 1],
  ["is kept once the kubelet has taken its volume up", ["kubernetes.io/csi/csi.example.com^h"], 0],
])("an attachment that is to be made anew %s", async (_, volumesInUse, deletions) => {
  const context = aContext();
  const sent = vi.fn();
  const calls = { delete: async (_resource, _where, { guard }) => (guard(), sent()) };
  context.cluster = new Cluster(calls as any, context.cache, () => true);
  putNode(context, "n", { volumesInUse });
  const observation = anObservation({
    confirmedAt: instant(context.clock),
    kubelet: kubelet("beating"),
    vm: aVm("running"),
  });
  const releases: any = [{ attachment: anAttachment({ node: "n", version: "1" }), removeFinalizer: false }];
  await new Actor(context, undefined, observation, () => {}).perform({ do: "release", releases });
  expect(sent).toHaveBeenCalledTimes(deletions);
});
