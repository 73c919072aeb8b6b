import { expect, it } from "vitest";
import { attachmentName, slimPersistentVolume, slimPod } from "../../src/cluster/objects.ts";
import { awaitedVolumes, waitingPods } from "../../src/cluster/waiting-pods.ts";
import { aContext, putNode, putRecord } from "../controller/context.ts";

const driver = "csi.example.com";
const SCHEDULED = "2026-01-01T00:00:00Z";

function aCluster({ attachments = [], phase = "Pending", accessModes = ["ReadWriteOnce"], finding }: any) {
  const { cache } = aContext();
  for (const [name, state] of Object.entries({ pv: "Bound", "former-pv": "Released" })) {
    const spec = { csi: { driver, volumeHandle: name }, claimRef: { namespace: "shop", name: "data" }, accessModes };
    const metadata = { name, uid: name, resourceVersion: "1" };
    cache.persistentVolumes.put(slimPersistentVolume({ metadata, spec, status: { phase: state } } as any));
  }
  for (const each of attachments) {
    const name = `va-${each.node}`;
    cache.attachments.put({ name, uid: name, version: "1", driver, persistentVolume: "pv", attached: true, ...each });
  }
  if (finding) putRecord({ cache }, finding.node, { findings: [finding] });
  const pod = slimPod({
    metadata: { namespace: "shop", name: "db" },
    spec: { nodeName: "new", volumes: [{ name: "v", persistentVolumeClaim: { claimName: "data" } }] },
    status: { phase, conditions: [{ type: "PodScheduled", lastTransitionTime: SCHEDULED }] },
  } as any);
  return { cache, pendingPods: async () => (phase === "Pending" ? [pod] : []), podsOn: async () => [pod] };
}

it("names the pod, its claim, its PV and the other node that holds it", async () => {
  const volumes = [
    { claim: "shop/data", persistentVolume: "pv", handle: "pv", holders: ["old"], attachments: ["va-old"] },
  ];
  expect(await waitingPods(aCluster({ attachments: [{ node: "old" }] }))).toEqual([
    { pod: "shop/db", node: "new", since: SCHEDULED, stranded: false, volumes },
  ]);
});

const [here, there] = [[{ node: "new" }], [{ node: "old" }]];
it.each([
  ["its volume is attached", { attachments: here }, {}, undefined],
  ["the driver is not ours", { attachments: there }, { drivers: ["other"] }, undefined],
  ["its own attach has not finished", { attachments: [{ node: "new", attached: false }] }, {}, ["new"]],
  ["a shared volume is on another node", { attachments: there, accessModes: ["ReadWriteMany"] }, {}, ["new"]],
  ["its attachment has a finding", { attachments: here, finding: { node: "new", subject: "va-new" } }, {}, ["new"]],
  ["the disk is an orphan", { finding: { node: "old", kind: "orphan", subject: "pv" } }, {}, ["old"]],
  ["it ran on a node that is down", { attachments: here, phase: "Running" }, { down: ["new"] }, ["new"]],
])("finds the holder when %s", async (_when, given, options, holders) => {
  const found = await waitingPods(aCluster(given), { drivers: [driver], ...options });
  expect(found.map(({ volumes }) => volumes.flatMap((each) => each.holders))).toEqual(holders ? [holders] : []);
});

it("sees a stale entry beside an attachment that the Node omits, and follows each change", () => {
  const context = aContext();
  const attach = (handle) => {
    const name = attachmentName(handle, driver, "n");
    context.cache.attachments.put({ name, uid: name, version: "1", node: "n", driver, attached: true });
  };
  const entries = [`kubernetes.io/csi/${driver}^listed`];
  putNode(context, "n", { volumesInUse: entries, volumesAttached: entries });
  attach("omitted");
  expect(awaitedVolumes(context.cache, "n")).toEqual([{ driver, handle: "listed" }]);
  attach("listed");
  expect(awaitedVolumes(context.cache, "n")).toEqual([]);
  putNode(context, "n", { volumesInUse: entries, volumesAttached: [] });
  expect(awaitedVolumes(context.cache, "n")).toEqual([{ driver, handle: "listed" }]);
});
