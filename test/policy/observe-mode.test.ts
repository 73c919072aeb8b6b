import { describe } from "vitest";
import { aNode, aRecovery, aVm, detaching, free, kubelet, table, tainted } from "./builders.ts";

const observe = { mode: "observe" };
const back = { vm: aVm("running"), kubelet: kubelet("beating"), volumes: [] };
const leftBy = (taintOwner) => ({ ...back, node: aNode({ ...detaching(), taintOwner }) });

describe("observe mode", () => {
  const recorded = { recoveries: [{ ...aRecovery(), outcome: "Observed" }] };
  table({ vm: aVm("stopped"), kubelet: kubelet("silent"), volumes: [free()], owner: "us" }, [
    ["records a death", {}, "record", observe],
    ["and takes no other step", { status: recorded }, "ObserveOnly", observe],
    ["R7 lifts a taint that an earlier mode left", { ...back, node: tainted() }, "lift", observe],
    ["but not in a dry run", { ...back, node: tainted(), dryRun: true }, "ObserveOnly", observe],
    ["removes its own detach taint", leftBy("us"), "unshield", observe],
    ["leaves another installation's", leftBy("them"), "ObserveOnly", observe],
    ["until that is abandoned", { ...leftBy("them"), ages: { detachTaint: 300_000 } }, "unshield", observe],
  ]);
});
