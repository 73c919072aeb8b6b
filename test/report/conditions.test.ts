import { expect, it } from "vitest";
import { sameValue } from "../../src/cluster/nodevm.ts";
import { aPod, aRequest, aVm, heldBy, kubelet, tainted } from "../policy/builders.ts";
import { withConfirmFenced } from "../../src/policy/verdict.ts";
import { freed, healthy, Life, silent } from "./life.ts";

const recovered = () => new Life().sees(0, healthy()).sees(12, silent("stopped")).sees(18, freed());
const both = (life: Life) => ["Recoverable", "VolumesDetached"].map((type) => life.condition(type).status).join();
const lost = { host: { name: "h7", lost: true }, fenceable: true };

it.each([
  ["a healthy node", healthy(), "True,False"],
  ["a match that is not confirmed", healthy({ vm: aVm("running", { confirmed: undefined }) }), "False,False"],
  ["a provider's error", healthy({ vm: aVm("unknown"), volumes: [] }), "False,False"],
  ["a silent guest that runs", silent("running"), "False,False"],
  ["a lost host", silent("unknown", lost), "False,False"],
  ["a lost host, with no volume", silent("unknown", lost, { volumes: [] }), "False,Unknown"],
  ["an ignored node", silent("unknown", {}, { exclusion: "Ignored", volumes: [] }), "False,Unknown"],
  ["a pause", silent("stopped", {}, { pause: { until: "T" } }), "True,False"],
  ["a finished recovery", freed(), "True,True"],
])("%s has Recoverable and VolumesDetached %s", (_, given, want) => {
  expect(both(new Life().sees(0, given))).toBe(want);
});

it("a healthy node's status does not change with time or with its volumes", () => {
  const life = new Life().sees(0, healthy());
  const before = life.status;
  expect(sameValue(life.sees(600, healthy({ volumes: [] })).status, before)).toBe(true);
});

it("a volume that stays with its pod is not detached, though the recovery finishes", () => {
  const [vm, pod] = [aVm("stopped"), aPod({ toleratesNoExecute: true })];
  const life = new Life().sees(12, freed({}, { vm, pods: [pod], volumes: [heldBy(vm, { pods: [pod] })] }));
  expect([life.status.phase, both(life)]).toEqual(["Recovered", "True,False"]);
  expect(life.events.find(({ reason }) => reason === "Recovered").message).toContain("with 0 volumes");
});

const undecided = { kubelet: kubelet("undecided") };

it.each([
  ["the VM starts", freed({}, { vm: aVm("running") })],
  ["a new leader finds it dead again, with a volume", silent("stopped", {}, undecided)],
  [
    "an attachment turns up, before the next wait",
    silent("stopped", {}, { node: tainted(), volumes: [heldBy(aVm("stopped"), { volume: { handle: "new" } })] }),
  ],
])("VolumesDetached is withdrawn when %s", (_, given) => {
  const life = recovered();
  expect(life.condition("VolumesDetached")).toMatchObject({
    status: "True",
    lastTransitionTime: "2030-01-01T00:00:18Z",
  });
  expect(life.sees(100, given).condition("VolumesDetached")).toMatchObject({
    status: "False",
    lastTransitionTime: "2030-01-01T00:01:40Z",
  });
});

it("a new leader that knows no better leaves a recovered node's status alone", () => {
  const life = recovered();
  const before = life.status;
  expect(sameValue(life.sees(100, freed({}, undecided)).status, before)).toBe(true);
});

it("keeps the host's name when a stopped VM has none, and names the caller of a confirmFenced", () => {
  expect(recovered().status.host).toEqual({ name: "h7" });
  const request = aRequest({ confirmFenced: "vm" });
  const vm = withConfirmFenced(aVm("unknown", {}, lost) as any, request as any);
  const { status } = new Life().sees(60, silent("stopped", {}, { vm, request }));
  expect(status).toMatchObject({
    host: { lost: true, fencedBy: "admin" },
    recoveries: [{ host: "h7", fencedBy: "admin" }],
  });
});
