import { expect, it } from "vitest";
import { drill } from "../../src/controller/drill.ts";
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
import { aNode, anAttachment, anObservation, aPod, aVm, heldBy, kubelet, peers } from "../policy/builders.ts";

function drilled({ vm = aVm("running"), pod = aPod(), disk = {}, policy = {}, ...over }: any) {
  const volumes = [heldBy(vm, { pods: [pod], claim: "ns/data", anomalousForMs: undefined }, disk)];
  const live = anObservation({ vm, volumes, pods: [pod], kubelet: kubelet("beating"), peers: peers(0, 4), ...over });
  return drill(live, { ...DEFAULT_POLICY, ...policy });
}

const WHOLE = "record taint detach release evict noExecute finish";
const notReady = (count) => [...peers(0, 1), ...peers(0, count).map((peer) => ({ ...peer, ready: false }))];

it("names the disks and the pods", () => {
  expect(drilled({}).steps.filter(({ volumes, pods }) => volumes ?? pods)).toMatchObject([
    { step: "detach", volumes: ["ns/data"] },
    { step: "evict", pods: ["ns/pod"] },
  ]);
});

it.each([
  ["nothing in the way", {}, WHOLE, []],
  ["kubelets that this process has not heard yet", { peers: peers(4, 4) }, WHOLE, []],
  ["observe mode", { policy: { mode: "observe" } }, WHOLE, ["ObserveOnly"]],
  ["a pause", { pause: { until: "T", remainingMs: 1 } }, WHOLE, ["Paused"]],
  ["an unconfirmed match", { vm: aVm("running", { confirmed: false }) }, WHOLE, ["UnconfirmedMatch"]],
  ["many nodes down already", { peers: notReady(2) }, WHOLE, ["TooManyUnhealthy"]],
  ["a disk that can't be removed", { disk: { removable: false } }, "record taint evict noExecute", ["NotRemovable"]],
  [
    "a pod that tolerates the taint",
    { pod: aPod({ toleratesNoExecute: true }) },
    "record taint noExecute finish",
    ["PodToleratesTaint"],
  ],
  ["another driver's volume", { otherAttachments: [{ attachment: anAttachment() }] }, WHOLE, ["OtherDriver"]],
  ["a VM that can't be read", { vm: aVm("unknown", {}, { reason: "ProviderError" }) }, "", ["ProviderError"]],
  ["an ignored node", { exclusion: "Ignored", node: aNode({ ignored: true }) }, "", ["Ignored"]],
  ["deleteNodeAfter", { policy: { deleteNodeAfter: 0 } }, `${WHOLE} deleteNode`, []],
])("with %s", (_, given, steps, obstacles) => {
  const found = drilled(given);
  expect([found.steps.map(({ step }) => step).join(" "), found.obstacles.map(({ reason }) => reason)]).toEqual([
    steps,
    obstacles,
  ]);
});
