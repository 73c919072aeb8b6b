import { describe, expect, it } from "vitest";
import { decide } from "../../src/policy/decide.ts";
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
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
  peers,
  returning,
  detaching,
  table,
  tainted,
  taintedByOthers,
  WALL,
} from "./builders.ts";

const [stopped, running] = [aVm("stopped"), aVm("running")];
const pod = aPod();
const LONG = 600_000;
const pause = { until: "later", remainingMs: LONG };
const mostAreDown = peers(6, 10);

describe("before a recovery begins", () => {
  table({ vm: stopped, kubelet: kubelet("silent"), volumes: [heldBy(stopped)] }, [
    ["both witnesses agree", {}, "record"],
    ["the proof is only cached", { read: "cached" }, "read"],
    ["only the cluster was read anew", { read: "cluster" }, "read"],
    [
      "the provider's wait can only be served by fresh reads",
      { read: "cached", kubelet: kubelet("beating"), vm: aVm("unknown", {}, { settling: true }) },
      "read",
    ],
    ["the kubelet beats", { kubelet: kubelet("beating") }, "AwaitingSilence"],
    ["we have not listened for long", { kubelet: kubelet("undecided") }, "AwaitingSilence"],
    ["the VM runs", { vm: running }, "VmRunning"],
    ["the provider does not know", { vm: aVm("unknown", {}, { reason: "ProviderError" }) }, "ProviderError"],
    ["the match was never confirmed", { vm: aVm("stopped", { confirmed: false }) }, "UnconfirmedMatch"],
    [
      "nor does a request confirm it",
      { vm: aVm("stopped", { confirmed: false }), request: aRequest() },
      "UnconfirmedMatch",
    ],
    [
      "an unconfirmed match is NotReady",
      { vm: aVm("stopped", { confirmed: false }), node: aNode({ ready: false }) },
      "record",
    ],
    ["an earlier VM of the name runs", { earlier: [running] }, "EarlierVmNotDown"],
    ["the Node is ignored", { exclusion: "Ignored" }, "Ignored"],
    ["there is a pause", { pause }, "Paused"],
    ["a request overrides the pause", { pause, request: aRequest() }, "record"],
    ["an expired request does not", { pause, request: aRequest(), wallMs: WALL + 2 * LONG }, "Paused"],
    ["most nodes are proven stopped", { peers: mostAreDown }, "record"],
    ["most nodes' VMs have vanished", { peers: mostAreDown, vm: aVm("gone") }, "TooManyUnhealthy"],
    [
      "the only node's VM has vanished",
      { peers: peers(1, 1), vm: aVm("gone") },
      "record",
      { maxUnhealthy: { count: 0 } },
    ],
    ["a request overrides maxUnhealthy", { peers: mostAreDown, vm: aVm("gone"), request: aRequest() }, "record"],
    ["Node and VM went leaving nothing", { node: undefined, vm: aVm("gone"), volumes: [] }, "NothingLeft"],
    [
      "and retention has passed",
      { node: undefined, vm: aVm("gone"), volumes: [], status: { absentSince: "2029-01-01T00:00:00Z" } },
      "forget",
    ],
  ]);
});

describe("during a recovery", () => {
  const status = { recoveries: [aRecovery()] };
  const failed = { count: 1, dueInMs: 500, failure: { reason: "DetachRefused", remedy: "r" } };
  const stuck = { volumes: [heldBy(stopped, { pods: [pod] })], pods: [pod], attempts: { "disk/vm-id/d": failed } };
  const unattached = (over, anomalousForMs = 0) => ({
    volumes: [free({ attachment: anAttachment({ attached: false, ...over }), anomalousForMs })],
  });
  const csiPlugin = aPod({ uid: "plugin", csiPlugin: true });
  const finished = {
    status: { recoveries: [aRecovery({ finished: new Date(WALL - LONG).toISOString() })] },
    node: tainted("NoExecute"),
  };
  const tolerant = aPod({ toleratesNoSchedule: true, toleratesNoExecute: true });
  table({ vm: stopped, kubelet: kubelet("silent"), status, node: tainted() }, [
    ["the taint comes first", { node: aNode(), volumes: [heldBy(stopped)], pods: [pod] }, "taint"],
    ["a volume is not in the record", { volumes: [heldBy(stopped, { volume: { handle: "new" } })] }, "record"],
    ["volumesInUse is set", { node: tainted("NoSchedule", { volumesInUse: ["h"] }) }, "clearInUse"],
    ["the disk is held", { volumes: [heldBy(stopped, { pods: [pod] })], pods: [pod] }, "detach"],
    ["its attachment has gone", { volumes: [heldBy(stopped, { attachment: undefined })] }, "detach"],
    ["someone else set the taint", { node: taintedByOthers(), volumes: [heldBy(stopped)] }, "detach"],
    ["the Node is gone", { node: undefined, volumes: [heldBy(stopped)] }, "detach"],
    ["it is a boot disk", { volumes: [heldBy(stopped, {}, { removable: false })] }, "NotRemovable"],
    [
      "a snapshot holds it",
      { volumes: [heldBy(stopped, {}, { blocked: { reason: "Snapshot", remedy: "r" } })] },
      "Snapshot",
    ],
    [
      "only a person can free it, so its pod goes at once",
      {
        volumes: [
          heldBy(stopped, { pods: [pod] }, { blocked: { reason: "HostUnreachable", remedy: "r" }, stranded: true }),
        ],
        pods: [pod],
      },
      "evict",
    ],
    ["it can't be identified", { volumes: [free({ place: "unidentified" })] }, "VolumeUnidentified"],
    ["the disk is free", { volumes: [free({ pods: [pod] })], pods: [pod] }, "release"],
    ["the attach never finished", unattached({}), "release without its finalizer"],
    ["and may still be running", unattached({ deleting: true }), "AttachMayBeUnderWay"],
    ["but the driver has tried a detach since", unattached({ deleting: true, detachTried: true }), "release"],
    ["a driver's call may take minutes", unattached({ deleting: true }, 300_000), "AttachMayBeUnderWay"],
    ["but the attacher has given it up by now", unattached({ deleting: true }, 330_000), "release"],
    [
      "an attached volume was published again, and that call failed",
      { volumes: [free({ attachment: anAttachment({ attachFailed: true }) })] },
      "release without its finalizer",
    ],
    ["a pod waits for its stuck disk", stuck, "DetachRefused"],
    ["but not for ever", { ...stuck, ages: { recovery: 30_000 } }, "evict"],
    ["nor does another pod", { ...stuck, pods: [pod, aPod({ uid: "other" })] }, "evict"],
    [
      "a pod tolerates the taint",
      { volumes: [heldBy(stopped, { pods: [tolerant] })], pods: [tolerant] },
      "AwaitingNoExecute",
    ],
    ["it is a mirror pod", { pods: [aPod({ mirror: true })] }, "AwaitingNoExecute"],
    ["the pods have only just gone", { ages: { emptied: 100 } }, "AwaitingNoExecute"],
    ["they went a moment ago", { ages: { emptied: 2000 } }, "noExecute"],
    ["NoExecute would take the CSI node plugin away", { pods: [csiPlugin], ages: { emptied: 2000 } }, "finish"],
    [
      "but another pod goes only under NoExecute",
      { pods: [csiPlugin, aPod({ toleratesNoSchedule: true })], ages: { emptied: 2000 } },
      "noExecute",
    ],
    ["the plugin goes with its Node", { node: undefined, pods: [csiPlugin] }, "evict"],
    ["a foreign taint is not ours to change", { node: taintedByOthers(), ages: { emptied: 2000 } }, "finish"],
    ["a pause begins", { volumes: [heldBy(stopped)], pause }, "Paused"],
    ["the VM comes back", { vm: running, volumes: [heldBy(running)], pods: [pod] }, "VmReturned"],
    ["all is done", finished, "Recovered"],
    ["and deleteNodeAfter has passed", finished, "deleteNode", { deleteNodeAfter: LONG }],
    [
      "but a volume stays",
      { ...finished, volumes: [heldBy(stopped, { pods: [tolerant] })] },
      "Recovered",
      { deleteNodeAfter: LONG },
    ],
    ["we powered it off", { ...finished, status: { ...finished.status, fence: { vmId: "vm-id" } } }, "powerOn"],
    [
      "and are to leave it off",
      { ...finished, status: { ...finished.status, fence: { vmId: "vm-id" } } },
      "Recovered",
      { afterPowerOff: "leaveOff" },
    ],
  ]);
});

describe("when the kubelet is heard again", () => {
  table({ vm: running, kubelet: kubelet("beating"), node: tainted("NoExecute"), read: "cluster" }, [
    ["our taint is lifted", {}, "lift"],
    ["whatever the provider says", { vm: aVm("unknown") }, "lift"],
    ["in a pause", { pause }, "lift"],
    ["outside the selector", { exclusion: "NotSelected" }, "lift"],
    [
      "with an old disk stuck",
      { volumes: [heldBy(running, { attachment: anAttachment({ deleting: true }) })] },
      "lift",
    ],
    ["once Kubernetes has dropped an unwanted attachment", { volumes: [heldBy(running)] }, "AttachmentsLeft"],
    ["or has had its time to", { volumes: [heldBy(running)], ages: { returned: 30_000 } }, "lift"],
    ["a foreign taint stays", { node: taintedByOthers() }, "VmRunning"],
    ["so does one that replaced ours", { node: tainted("NoExecute", { taintMark: "NoExecute/earlier" }) }, "VmRunning"],
  ]);
});

describe("while a node that is back cleans up its old mounts", () => {
  const after = (sinceReturn, sincePlugins) => ({ ages: { returning: sinceReturn, csiPlugins: sincePlugins } });
  const recovered = (over = {}) => ({
    node: aNode(),
    status: { recoveries: [{ ...aRecovery(), vm: "vm", state: "stopped", ...over }] },
  });
  table({ vm: running, kubelet: kubelet("beating"), node: returning(), read: "cluster" }, [
    ["only a fresh list of pods shows its CSI node plugin", { read: "cached" }, "read"],
    ["the plugin has not started", after(119_000, 0), "NodeReturning"],
    ["it has only just started", after(25_000, 19_000), "NodeReturning"],
    ["it has had its time", after(26_000, 20_000), "admitPods"],
    ["a late plugin needs as long again", after(65_000, 30_000), "NodeReturning"],
    ["and has had that", after(75_000, 40_000), "admitPods"],
    ["two minutes are the most", after(120_000, 0), "admitPods"],
    ["whatever the provider says", { ...after(120_000, 0), vm: aVm("unknown") }, "admitPods"],
    ["in a pause", { ...after(120_000, 0), pause }, "admitPods"],
    ["outside the selector", { ...after(120_000, 0), exclusion: "NotSelected" }, "admitPods"],
    ["a second death is recovered meanwhile", { vm: stopped, kubelet: kubelet("silent"), read: "fresh" }, "record"],
    ["its Node was deleted with our taint, and is registered anew", recovered(), "keepPodsOff"],
    ["but only once", recovered({ steps: { lifted: "T" } }), "VmRunning"],
    ["not for another VM of that name", recovered({ state: "gone" }), "VmRunning"],
    ["nor if we only observed", recovered({ outcome: "Observed" }), "VmRunning"],
  ]);
});

describe("with a silent kubelet on a running VM", () => {
  const auto = { powerOffAfter: 60_000 };
  const notReady = (over = {}) => aNode({ ready: false, ...over });
  const fence = { vmId: "vm-id", incarnation: "boot" };
  const restarted = (agoMs) => ({
    request: aRequest({ powerOff: true }),
    status: { fence: { ...fence, incarnation: "before", restartedAt: new Date(WALL - agoMs).toISOString() } },
  });
  table({ vm: running, kubelet: kubelet("silent", LONG), ages: { state: LONG }, node: notReady() }, [
    ["a Ready Node may have lost only a connection", { node: aNode() }, "AwaitingNotReady", auto],
    ["so a request waits too", { node: aNode(), request: aRequest({ powerOff: true }) }, "AwaitingNotReady"],
    ["and so does a power-off on record", { node: aNode(), status: { fence } }, "AwaitingNotReady", auto],
    ["nothing is powered off by default", { status: { fence } }, "VmRunning"],
    ["powerOffAfter has not passed", { kubelet: kubelet("silent", 30_000) }, "AwaitingPowerOff", auto],
    ["the VM has only just booted", { ages: { state: 1000 } }, "AwaitingPowerOff", auto],
    ["the power-off is recorded first", {}, "recordFence", auto],
    ["and then made", { status: { fence } }, "powerOff", auto],
    ["but once for one silence", { status: { fence: { ...fence, incarnation: "before" } } }, "VmReturned", auto],
    ["a control-plane node", { node: aNode({ controlPlane: true }) }, "NeverPoweredOff", auto],
    ["a cordoned node", { node: aNode({ cordoned: true }) }, "NeverPoweredOff", auto],
    ["the bridge's own node", { ownNode: true }, "NeverPoweredOff", auto],
    ["a deleted Node", { node: undefined }, "NodeDeletedVmRunning", auto],
    ["most nodes are silent", { peers: mostAreDown }, "TooManyUnhealthy", auto],
    [
      "a request overrides those",
      { node: notReady({ controlPlane: true }), peers: mostAreDown, request: aRequest({ powerOff: true }) },
      "recordFence",
    ],
    ["a repeated request spares the boot that it led to", restarted(1000), "VmReturned"],
    ["unless that boot hangs", restarted(LONG), "recordFence"],
    [
      "a request is not for a later boot",
      { request: aRequest({ powerOff: true, incarnation: "before" }) },
      "VmRunning",
    ],
    [
      "nor if the kubelet beats",
      { request: aRequest({ powerOff: true }), kubelet: kubelet("beating") },
      "KubeletAlive",
    ],
  ]);
});

describe("on a healthy node", () => {
  const old = { anomalousForMs: 30_000 };
  const deleting = anAttachment({ deleting: true });
  const failed = anAttachment({ attached: false });
  const orphan = (over = {}) => [heldBy(running, { ...old, attachment: undefined, ...over })];
  const allowed = { detachOrphans: true };
  const ready = { node: detaching(), ages: { detachTaint: 2000 } };
  table({ vm: running, kubelet: kubelet("beating") }, [
    ["the driver has its turn", { volumes: [free({ attachment: deleting })] }, "VmRunning"],
    ["a deletion hangs and the disk is free", { volumes: [free({ ...old, attachment: deleting })] }, "release"],
    ["that is only cached", { volumes: [free({ ...old, attachment: deleting })], read: "cached" }, "read"],
    ["the disk is not free", { volumes: [heldBy(running, { ...old, attachment: deleting })] }, "VmRunning"],
    [
      "it can't be identified",
      { volumes: [free({ ...old, attachment: deleting, place: "unidentified" })] },
      "VmRunning",
    ],
    [
      "a failed attach is unwanted",
      { volumes: [free({ ...old, attachment: failed })] },
      "release without its finalizer",
    ],
    [
      "and landed after all",
      { volumes: [heldBy(running, { ...old, attachment: failed })] },
      "release without its finalizer",
    ],
    ["a pod wants a slow attach", { volumes: [free({ ...old, attachment: failed, pods: [pod] })] }, "VmRunning"],
    ["a pod wants a disk that the VM lacks", { volumes: [free({ ...old, pods: [pod] })] }, "VmRunning"],
    [
      "because we took it",
      { volumes: [free({ pods: [pod] })], status: { recoveries: [aRecovery({ ended: "T" })] } },
      "release without its finalizer",
    ],
    ["an orphan is only reported", { volumes: orphan() }, "VmRunning"],
    ["unless detachOrphans is set", { volumes: orphan() }, "shield", allowed],
    ["the detach taint needs a moment", { volumes: orphan(), node: detaching() }, "DetachingOrphan", allowed],
    ["and then the orphan goes", { volumes: orphan(), ...ready }, "detach", allowed],
    ["not if a pod has come for it", { volumes: orphan({ pods: [pod] }), ...ready }, "unshield", allowed],
    ["nor if the kubelet uses it", { volumes: orphan({ inUse: true }), ...ready }, "unshield", allowed],
    [
      "nor if the kubelet is not heard",
      { volumes: orphan(), kubelet: kubelet("undecided"), ...ready },
      "unshield",
      allowed,
    ],
    [
      "nor if it is young, even on request",
      { volumes: orphan({ anomalousForMs: 1 }), request: aRequest({ detachOrphans: true }) },
      "DriversTurn",
    ],
    ["an outage lifts the detach taint", { vm: aVm("unknown"), ...ready }, "unshield"],
    [
      "the Node was deleted",
      { node: undefined, volumes: [free({ ...old, attachment: deleting })] },
      "NodeDeletedVmRunning",
    ],
  ]);
});

describe("a VM that its infrastructure may start again", () => {
  const [due, stalled, owed] = ["due", "stalled", "owed"].map((nextStart) => aVm("stopped", {}, { nextStart }));
  const blocked = { reason: "StartDue", message: "m", remedy: "r" };
  const begun = { node: tainted(), status: { recoveries: [aRecovery()] } };
  const held = (vm) => ({ ...begun, vm, volumes: [heldBy(vm, { pods: [pod] }, { blocked })], pods: [pod] });
  const done = { ...begun, vm: owed, node: tainted("NoExecute"), volumes: [] };
  table({ vm: due, kubelet: kubelet("silent"), volumes: [heldBy(due)] }, [
    ["a restart is given time", {}, "AwaitingRestart"],
    ["but not for ever", { ages: { state: 30_000 } }, "record"],
    ["nor against a request", { request: aRequest() }, "record"],
    ["nor when it is stalled", { vm: stalled }, "record"],
    ["nor in the middle of a recovery", begun, "detach"],
    [
      "no timer evicts a pod whose disk the next start may take",
      { ...held(due), ages: { recovery: LONG } },
      "StartDue",
    ],
    [
      "a forgotten VM is not done with meanwhile",
      { ...held({ ...due, identity: { ...due.identity, forgotten: true } }), node: undefined },
      "StartDue",
    ],
    ["nor a stalled start", { ...held(stalled), ages: { recovery: LONG } }, "StartDue"],
    ["a start that a detach cancelled waits for the recovery", done, "finish"],
    ["but not for a disk that stays stuck", held(owed), "powerOn"],
    [
      "which still shows while the start fails",
      { ...held(owed), attempts: { powerOn: { dueInMs: 1000 } } },
      "StartDue",
    ],
    [
      "an operator's word does not void it",
      { ...done, vm: { ...owed, proof: {} }, status: { recoveries: [aRecovery({ finished: "T" })] } },
      "powerOn",
    ],
    [
      "it is made once the recovery has finished",
      { ...done, status: { recoveries: [aRecovery({ finished: "T" })] } },
      "powerOn",
    ],
  ]);
});

describe("advice", () => {
  const cause = { reason: "FromProvider", message: "m", remedy: "r" };
  const decided = (given, policy = {}): any => decide(anObservation(given), { ...DEFAULT_POLICY, ...policy });
  const silent = (inspection) => ({ kubelet: kubelet("silent", LONG), vm: aVm("running", {}, inspection) });

  it("needs no person while a guest shuts down or boots", () => {
    const { step } = decided(silent({ inTransition: true }));
    expect(step.cause).toMatchObject({ reason: "VmRunning", remedy: expect.stringMatching(/^Nothing/) });
  });

  it.each([{}, { status: { recoveries: [aRecovery()] } }, { node: undefined }])(
    "is to wait, and not a refusal, while a start may yet stall",
    (given) => {
      expect(decided({ ...silent({ settling: true }), request: aRequest(), ...given }).step.outcome).toBe("pending");
      expect(decided({ ...silent({}), request: aRequest(), ...given }).step.outcome).toBe("refused");
    },
  );

  it("is to look again when a read fails after a recovery, as a restart may be waiting", () => {
    const vm = aVm("unknown", {}, { reason: "ProviderError" });
    const { step } = decided({
      vm,
      kubelet: kubelet("silent"),
      status: { recoveries: [aRecovery({ finished: "T" })] },
    });
    expect(step).toMatchObject({ phase: "Recovered", recheckInMs: 5000 });
  });

  it.each([{}, { node: undefined }, { node: aNode({ ready: false }), request: aRequest({ powerOff: true }) }])(
    "is the provider's for a VM that it can't power off",
    (given) => expect(decided({ ...silent({ unstoppable: cause }), ...given }).step.cause).toEqual(cause),
  );

  it.each([
    { detachOrphans: false, count: 0, want: "FromProvider" },
    { detachOrphans: true, count: 1, want: "OrphanDisk" },
    { detachOrphans: true, count: 5, want: "FromProvider" },
  ])("on an orphan that is slow to leave, with $detachOrphans after $count tries", ({ detachOrphans, count, want }) => {
    const volumes = [heldBy(running, { attachment: undefined, anomalousForMs: LONG }, { leaving: cause })];
    const attempts = { "disk/vm-id/d": { count, dueInMs: 1000 } };
    const { findings } = decided({ vm: running, kubelet: kubelet("beating"), volumes, attempts }, { detachOrphans });
    expect(findings).toMatchObject([{ reason: want }]);
  });
});
