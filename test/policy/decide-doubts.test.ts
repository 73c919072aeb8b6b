/** Decisions on slow systems, beside writes that may still land, and on signs of life. */
import { describe, expect, it } from "vitest";
import { decide } from "../../src/policy/decide.ts";
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
import { because } from "../../src/policy/reasons.ts";
import { resultOf } from "../../src/policy/request.ts";
import { summarise } from "../../src/controller/status.ts";
import {
  anAttachment,
  aNode,
  anObservation,
  aPod,
  aRecovery,
  aRequest,
  aVm,
  free,
  heldBy,
  kubelet,
  returning,
  detaching,
  table,
  tainted,
} from "./builders.ts";

const LONG = 600_000;
const [stopped, running, gone] = [aVm("stopped"), aVm("running"), aVm("gone")];
const busy = { busy: { reason: "TaskUnderWay", message: "m", remedy: "r" } };
const inFlight = (over = {}) => ({ step: "detach", vm: "vm", running: true, forMs: 1000, ...over });
const recovering = { kubelet: kubelet("silent"), vm: stopped, node: tainted(), status: { recoveries: [aRecovery()] } };
const hung = { vm: running, kubelet: kubelet("silent", LONG), ages: { state: LONG }, node: aNode({ ready: false }) };
const healthy = { vm: running, kubelet: kubelet("beating") };
const fence = { vmId: "vm-id", incarnation: "boot", caller: "controller", at: "T" };
const auto = { powerOffAfter: 60_000 };
const findingsOf = (given) =>
  decide(anObservation(given), DEFAULT_POLICY).findings.map(({ kind, subject, reason }) => [kind, subject, reason]);

describe("while a write may still land", () => {
  const [pod, busyVm] = [aPod(), aVm("stopped", {}, busy)];
  const orphan = (vm, disk = {}) => heldBy(vm, { attachment: undefined, anomalousForMs: LONG }, disk);
  const [busyGuest, orphans] = [aVm("running", {}, busy), { detachOrphans: true }];
  const waitingPod = { ...recovering, volumes: [heldBy(stopped, { pods: [pod] })], pods: [pod] };
  const guarded = { ...healthy, node: detaching(), outstanding: undefined };
  const unplugging = { ...guarded, volumes: [orphan(running, { leaving: busy.busy })] };
  table({ outstanding: inFlight() }, [
    ["no second detach is sent", { ...recovering, volumes: [heldBy(stopped)] }, "WriteOutstanding"],
    [
      "nor one beside somebody else's task",
      { ...recovering, vm: busyVm, volumes: [heldBy(busyVm)], outstanding: undefined },
      "TaskUnderWay",
    ],
    ["no second power-off is sent", { ...hung, status: { fence } }, "WriteOutstanding", auto],
    ["a disk that is free is released", { ...recovering, volumes: [free()] }, "release"],
    ["a pod waits for its disk", waitingPod, "WriteOutstanding"],
    [
      "F2 but a slow detach leaves no pod to mount it",
      { ...waitingPod, outstanding: inFlight({ forMs: 8000 }) },
      "evict",
    ],
    ["the recovery does not finish", { ...recovering, node: tainted("NoExecute") }, "WriteOutstanding"],
    ["F1 the taint that guards an orphan's detach stays", { ...healthy, node: detaching() }, "WriteOutstanding"],
    ["and goes when it has ended", guarded, "unshield"],
    ["but not while the guest has yet to let go", unplugging, "VmRunning"],
    ["unless it never does", { ...unplugging, ages: { detachTaint: LONG } }, "unshield"],
    [
      "no orphan's detach joins a task",
      { ...healthy, vm: busyGuest, volumes: [orphan(busyGuest)], outstanding: undefined },
      "TaskUnderWay",
      orphans,
    ],
    ["the out-of-service taint is lifted all the same", { ...healthy, node: tainted(), read: "cluster" }, "lift"],
    [
      "F2 new pods stay off a node that is back",
      { ...healthy, node: returning(), ages: { returning: LONG } },
      "WriteOutstanding",
    ],
    ["only a fresh read can end it", { ...healthy, read: "cached" }, "read"],
  ]);

  it("reports one that lasts", () => {
    expect(findingsOf({ ...recovering, outstanding: inFlight() })).toEqual([]);
    expect(findingsOf({ ...recovering, outstanding: inFlight({ forMs: LONG }) })).toEqual([
      ["step", "detach", "WriteOutstanding"],
    ]);
  });
});

describe("F6 when pods can't be deleted", () => {
  const [pod, other] = [aPod(), aPod({ uid: "other" })];
  const attempts = { "pod/pod-uid": { step: "evict", dueInMs: 1000, failure: because.writeFailed("evict", "denied") } };
  table({ ...recovering, pods: [pod], attempts, ages: { emptied: LONG } }, [
    ["Kubernetes is left to evict them", {}, "noExecute"],
    ["but not before stuckAfter", { ages: { emptied: 5000 } }, "WriteFailed"],
    ["nor before the others have gone", { pods: [pod, other] }, "evict"],
  ]);

  const backingOff = { ...attempts, record: { step: "record", dueInMs: 60_000 } };
  const remade = [free({ attachment: anAttachment({ uid: "remade" }) })];
  table({ ...recovering, pods: [pod], volumes: remade, attempts: backingOff, ages: { emptied: LONG } }, [
    ["that does not wait for an attachment that keeps coming back to be recorded", {}, "noExecute"],
    ["unless its record is due", { attempts }, "record"],
    ["or stuckAfter has not passed", { ages: { emptied: 5000 } }, "AwaitingEffect"],
    ["or no pod is left", { pods: [] }, "AwaitingEffect"],
    ["or the volume was never recorded", { volumes: [free({ volume: { handle: "new" } })] }, "AwaitingEffect"],
  ]);
});

describe("F9 when another Node stands for the same VM", () => {
  const sharer = (over = {}) => [{ name: "other", matched: true, silent: false, ready: true, ...over }];
  const [request, dead] = [aRequest({ powerOff: true }), sharer({ silent: true, ready: false })];
  const vouched = { ...stopped, proof: aVm("unknown").inspection };
  const down = { kubelet: kubelet("silent"), vm: stopped, volumes: [heldBy(stopped)] };
  const orphan = heldBy(running, { attachment: undefined, anomalousForMs: LONG });
  table({ ...hung, sharers: sharer() }, [
    ["it is not powered off", {}, "VmSharedWithNode", auto],
    ["not on request", { request }, "VmSharedWithNode"],
    ["not while the other is silent but Ready", { request, sharers: sharer({ silent: true }) }, "VmSharedWithNode"],
    ["nor while it is NotReady but heard", { request, sharers: sharer({ ready: false }) }, "VmSharedWithNode"],
    ["nor unasked, even if both are dead", { sharers: dead }, "VmSharedWithNode", auto],
    ["but then on request", { request, sharers: dead }, "recordFence"],
    ["a death needs the other's silence too", down, "AwaitingSilence"],
    ["which a clone's UUID does not hold up", { ...down, sharers: sharer({ matched: false }) }, "record"],
    [
      "unless the proof is a person's word",
      { ...down, vm: vouched, sharers: sharer({ matched: false }) },
      "VmSharedWithNode",
    ],
    ["its disks are no orphans", { ...healthy, volumes: [orphan] }, "VmRunning", { detachOrphans: true }],
  ]);
});

describe("a person's word", () => {
  const request = aRequest({ powerOff: true });
  table({ ...hung, request }, [
    ["counts", {}, "recordFence"],
    ["lapses once the kubelet is heard", { requestLapsed: true }, "VmRunning"],
    [
      "waits out a lost connection where there is no Node",
      { node: undefined, kubelet: kubelet("silent") },
      "AwaitingNotReady",
    ],
    ["listens for its kubelet first", { node: undefined, kubelet: kubelet("undecided") }, "AwaitingHeartbeat"],
    ["and then counts", { node: undefined }, "recordFence"],
  ]);

  it("is refused when it has lapsed, whatever the node waits for", () => {
    const wait: any = { outcome: "pending", cause: because.awaitingNotReady };
    const ending = resultOf(request as any, wait, {}, false, anObservation({ requestLapsed: true }));
    expect(ending).toMatchObject({ outcome: "Refused", reason: "KubeletAlive" });
  });

  it.each([
    ["F12 leaves no power-off on record when it is withdrawn in time", {}, false],
    ["leaves one that was sent", { unconfirmed: ["powerOff"] }, true],
    ["or that may still land", { outstanding: inFlight() }, true],
  ])("%s", (_, over, kept) => {
    const observation = anObservation({ ...hung, status: { fence: { ...fence, caller: "admin" } }, ...over });
    const wait: any = { phase: "Waiting", cause: because.healthy };
    expect(summarise(observation, wait, []).fence !== undefined).toBe(kept);
  });
});

describe("F13 when the provider's watch lags behind a VM's deletion", () => {
  table({ vm: gone, kubelet: kubelet("silent"), volumes: [free()], listed: true }, [
    ["the others' kubelets get time to be missed", {}, "AwaitingCensus"],
    ["but no more", { ages: { state: 24_000 } }, "record"],
  ]);
});

describe("findings", () => {
  it("names a step that keeps failing to start", () => {
    const attempts = {
      taint: { step: "taint", dueInMs: 1000, failure: because.stepNotStarting("taint", "n changed") },
    };
    expect(findingsOf({ ...recovering, node: aNode(), attempts })).toEqual([["step", "taint", "StepNotStarting"]]);
    expect(findingsOf({ ...healthy, attempts })).toEqual([]);
  });

  it("F20 names an attachment that waits on a VM whose state stays unknown", () => {
    const volumes = [free({ place: "unreadable", attachment: anAttachment({ deleting: true }) })];
    const given = { vm: aVm("unknown", {}, { reason: "NoPositiveControl" }), kubelet: kubelet("silent"), volumes };
    expect(findingsOf(given)).toEqual([]);
    expect(findingsOf({ ...given, ages: { unknown: LONG } })).toEqual([["attachment", "va", "NoPositiveControl"]]);
  });

  it("calls the driver's own slow attach pending", () => {
    const volumes = [
      free({
        place: "unidentified",
        attachment: anAttachment({ attached: false }),
        pods: [aPod()],
        anomalousForMs: LONG,
      }),
    ];
    expect(findingsOf({ ...healthy, vm: aVm("running", {}, busy), volumes })).toEqual([
      ["attachment", "va", "AttachPending"],
    ]);
  });

  it("F11 passes a provider's warning on", () => {
    const vm = aVm("running", {}, { warnings: [{ reason: "FenceLapsed", message: "m", remedy: "r" }] });
    expect(findingsOf({ ...healthy, vm })).toEqual([["vm", "vm", "FenceLapsed"]]);
  });
});
