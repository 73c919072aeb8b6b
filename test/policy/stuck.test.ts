/** R11, and the cures that it advises. */
import { describe, expect, it } from "vitest";
import { slimPod } from "../../src/cluster/objects.ts";
import { summarise } from "../../src/controller/status.ts";
import { decide } from "../../src/policy/decide.ts";
import { resultOf } from "../../src/policy/request.ts";
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
import { anAttachment, anObservation, aPod, aRecovery, aRequest, aVm, detaching, free, heldBy } from "./builders.ts";
import { kubelet, table, tainted, WALL } from "./builders.ts";

const [running, stopped] = [aVm("running"), aVm("stopped")];
const live = { vm: running, kubelet: kubelet("beating") };
const recovered = {
  vm: stopped,
  kubelet: kubelet("silent"),
  node: tainted("NoExecute"),
  status: { recoveries: [{ ...aRecovery({ finished: "T" }), request: "q" }] },
};
const old = { anomalousForMs: 30_000 };
const request = aRequest();
const DELETE = "release without its finalizer";
const pending = aPod({ containers: "unstarted", pendingSince: "T" });
const waiter = { pod: "ns/next", node: "m", handle: "h", holders: ["n"], attachments: ["va"], overdue: true };
const decided = (given): any => decide(anObservation({ ...live, ...given }), DEFAULT_POLICY);

describe("G1 an attachment that nothing uses", () => {
  const idle = (over = {}, disk = {}) => [heldBy(running, { ...old, idle: true, ...over }, disk)];
  const [allowed, shielded] = [{ detachOrphans: true }, { node: detaching(), ages: { detachTaint: 2000 } }];
  table({ ...live, volumes: idle() }, [
    ["stays unasked", {}, "VmRunning"],
    ["and on a plain request", { request }, "VmRunning"],
    ["with detachOrphans, new pods are kept off first", {}, "shield", allowed],
    ["as on request", { request: aRequest({ detachOrphans: true }) }, "shield"],
    ["the taint needs a moment", { node: detaching() }, "DetachingOrphan", allowed],
    ["then the driver is left to detach it", shielded, DELETE, allowed],
    ["not if a pod names it", { ...shielded, volumes: idle({ pods: [pending] }) }, "unshield", allowed],
    ["nor a boot disk", { ...shielded, volumes: idle({}, { removable: false }) }, "unshield", allowed],
    [
      "nor one whose detach is blocked",
      { ...shielded, volumes: idle({}, { blocked: { reason: "VmBusy", message: "m", remedy: "r" } }) },
      "unshield",
      allowed,
    ],
    ["nor on a VM with two Nodes", { ...shielded, sharers: [{ name: "m" }] }, "unshield", allowed],
    ["nor with the kubelet unheard", { ...shielded, kubelet: kubelet("undecided") }, "unshield", allowed],
    ["nor a young one", { request, volumes: idle({ anomalousForMs: 1 }) }, "DriversTurn", allowed],
  ]);

  it("is reported, unless a pod names it", () => {
    expect(decided({ volumes: idle() }).findings).toMatchObject([{ reason: "UnusedAttachment", subject: "va" }]);
    expect(decided({ volumes: idle({ pods: [aPod()] }) }).findings).toEqual([]);
  });
});

describe("G2 a pod on another node waits", () => {
  const inUse = (pods = []) => [heldBy(running, { anomalousForMs: undefined, inUse: true, pods })];
  it.each([
    ["the unmount hangs", { volumes: inUse() }, "UnmountStuck"],
    ["the last pod is terminating", { volumes: inUse([aPod({ terminating: true })]) }, "UnmountStuck"],
    ["a pod here has it", { volumes: inUse([aPod()]) }, "VolumeInUse"],
    ["the kubelet is silent", { volumes: inUse(), kubelet: kubelet("silent") }, "VmRunning"],
    ["the VM is unknown", { volumes: inUse(), vm: aVm("unknown") }, "Reason"],
    ["the node is ignored", { exclusion: "Ignored" }, "Ignored"],
    ["nothing holds it", {}, "AttachNotStarted"],
  ])("is named when %s", (_, given, reason) => {
    const { step, findings } = decided({ ...given, waiters: [waiter], request: aRequest({ detachOrphans: true }) });
    expect([step.do, findings]).toMatchObject(["wait", [{ reason, pods: ["ns/next"] }]]);
  });

  it("is not named before it is overdue, but by a command", () => {
    const given = { volumes: inUse(), waiters: [{ ...waiter, overdue: false }] };
    expect([decided(given).findings.length, decided({ ...given, oneShot: true }).findings.length]).toEqual([0, 1]);
  });
});

describe("G3 the attachment and the VM disagree", () => {
  const failing = anAttachment({ attached: false, attachFailed: true });
  const conflict = (over = {}, disk = {}) => [
    heldBy(running, { ...old, attachment: failing, inUse: true, pods: [pending], ...over }, disk),
  ];
  const missing = (containers) => [free({ ...old, pods: [aPod({ containers })] })];
  const elsewhere = [{ ...waiter, node: "n", holders: ["m"] }];
  table({ ...live, request }, [
    ["a failing attach of a disk on the VM is renewed", { volumes: conflict() }, DELETE],
    ["not unasked", { volumes: conflict(), request: undefined }, "VmRunning", { detachOrphans: true }],
    ["nor at its first failure", { volumes: conflict({ anomalousForMs: 1 }) }, "DriversTurn"],
    ["nor under a container", { volumes: conflict({ pods: [pending, aPod()] }) }, "VmRunning"],
    ["nor between its runs", { volumes: conflict({ pods: [aPod({ containers: "stopped" })] }) }, "VmRunning"],
    ["nor if only the kubelet uses it", { volumes: conflict({ pods: [] }) }, "VmRunning"],
    ["nor a boot disk", { volumes: conflict({}, { removable: false }) }, "VmRunning"],
    ["nor on a VM with two Nodes", { volumes: conflict(), sharers: [{ name: "m" }] }, "VmRunning"],
    ["nor while another node has it", { volumes: conflict(), waiters: elsewhere }, "VmRunning"],
    ["an attachment with no disk is renewed", { volumes: missing("stopped") }, DELETE],
    ["but not under a container", { volumes: missing("running") }, "VmRunning"],
  ]);

  it("advises the command that will be carried out", () => {
    expect([missing("running"), conflict()].flatMap((volumes) => decided({ volumes }).findings)).toMatchObject([
      { reason: "DiskMissing", remedy: expect.stringContaining("`kubectl delete pod -n ns pod`") },
      { reason: "AttachConflict", remedy: expect.stringContaining("`nodebridge recover n`"), pods: ["ns/pod"] },
    ]);
  });

  const waiting = { state: { waiting: {} } };
  it.each([
    [{ phase: "Pending" }, "unstarted"],
    [{ phase: "Pending", containerStatuses: [waiting] }, "unstarted"],
    [{ phase: "Pending", initContainerStatuses: [{ state: { running: {} } }] }, "running"],
    [{ phase: "Pending", initContainerStatuses: [{ ...waiting, lastState: { terminated: {} } }] }, "stopped"],
    [{ phase: "Running", containerStatuses: [waiting] }, "stopped"],
    [{ phase: "Running" }, "running"],
  ])("takes the containers of %j for %s", (status, containers) => {
    expect(slimPod({ metadata: {}, spec: {}, status } as any).containers).toBe(containers);
  });
});

describe.each([
  ["we detached", {}, { recoveries: [aRecovery({ ended: "T" })] }],
  ["an earlier VM had", { inherited: true }, {}],
])("the VM lacks a disk that %s", (_, kind, status) => {
  const lacks = (anomalousForMs, over = {}) => [free({ ...kind, pods: [pending], anomalousForMs, ...over })];
  const late = { volumes: lacks(240_000), ages: { state: 240_000 } };
  const failing = { ...late, volumes: lacks(240_000, { attachment: anAttachment({ attachFailed: true }) }) };
  table({ ...live, status, volumes: lacks(239_000), ages: late.ages, republishMs: 240_000 }, [
    ["an attacher that may publish it has its turn", {}, "DiskMissing"],
    ["on request too", { request }, "DiskMissing"],
    ["counted from this boot", { ...late, ages: { state: 239_000 } }, "DiskMissing"],
    ["then the attachment is renewed", late, DELETE],
    ["not while the attacher is seen to try", failing, "VmRunning"],
    ["but for a request", { ...failing, request }, DELETE],
    ["one that nothing wants need not wait", { volumes: lacks(30_000, { pods: [] }) }, DELETE],
    ["nor one of any other attacher", { volumes: lacks(30_000), republishMs: undefined }, DELETE],
  ]);
});

describe("G4 a stale entry of volumesAttached", () => {
  const entries = (anomalousForMs) => [free({ attachment: undefined, entry: "e", anomalousForMs })];
  const status = { recoveries: [aRecovery({ finished: new Date(WALL).toISOString() })] };
  const justFreed = { ...recovered, status, request, staleEntries: entries(1) };
  table({ staleEntries: entries(30_000) }, [
    ["stays on a live node", live, "VmRunning", { detachOrphans: true }],
    ["but for a request", { ...live, request }, "clearAttached"],
    ["which reads anew", { ...live, request, read: "cached" }, "read"],
    ["goes on a dead node", recovered, "clearAttached"],
    ["once Kubernetes has had its time", { ...recovered, staleEntries: entries(1) }, "Recovered"],
    ["on request too, if the recovery has only just freed it", justFreed, "Recovered"],
    ["but at once if that was long ago", { ...justFreed, wallMs: WALL + 30_000 }, "clearAttached"],
    ["and not in a pause", { ...recovered, pause: { until: "T" } }, "Paused"],
  ]);
});

it("G5 names the finalizer that keeps an evicted pod, and does not call the pods freed", () => {
  const given = { ...recovered, request, pods: [aPod({ evicted: true, finalizers: ["example.com/backup"] })] };
  const { step, findings } = decided(given);
  expect(findings).toMatchObject([{ kind: "pod", subject: "ns/pod", reason: "PodFinalizer" }]);
  expect(resultOf(request as any, step, given.status as any, true, { name: "n", wallMs: WALL } as any)).toMatchObject({
    outcome: "Done",
    reason: "Recovered",
    message: expect.stringMatching(/^The node's volumes have been freed.*example.com\/backup/),
  });
});

it("names the finalizer that keeps a dead node's attachment, once a pod waits for it", () => {
  const volumes = [free({ attachment: anAttachment({ deleting: true, finalizers: ["example.com/backup"] }) })];
  expect(decided({ ...recovered, volumes }).findings).toEqual([]);
  expect(decided({ ...recovered, volumes, waiters: [waiter] }).findings).toMatchObject([
    { reason: "ForeignFinalizer", pods: ["ns/next"], message: expect.stringContaining("example.com/backup") },
  ]);
});

describe("a recovered node whose VM can no longer be read", () => {
  const [verdict, conditions] = [{ state: "stopped" }, [{ type: "VolumesDetached", status: "True" }]];
  const findings = [{ kind: "attachment", subject: "gone", reason: "ForeignFinalizer" }];
  const status = { ...recovered.status, phase: "Recovered", verdict, conditions, findings };
  const after = (ms, over = {}) => {
    const seen = anObservation({ ...recovered, vm: aVm("unknown"), status, ages: { state: ms }, ...over });
    const { step, findings: found }: any = decide(seen, DEFAULT_POLICY);
    return { ...summarise(seen, step, found), recheckInMs: step.recheckInMs };
  };

  it("keeps its account through a passing error, and is looked at again", () => {
    expect(after(1000)).toMatchObject({ verdict, conditions, findings, recheckInMs: 29_000 });
  });

  it("then keeps its verdict, and loses the findings that no longer hold", () => {
    expect(after(30_000)).toMatchObject({ phase: "Recovered", verdict, conditions, findings: undefined });
  });

  it.each([
    ["PodFinalizer", { pods: [aPod({ evicted: true, finalizers: ["example.com/backup"] })] }],
    ["AttachNotStarted", { waiters: [waiter] }],
  ])("and still reports %s, which needs no provider", (reason, over) => {
    expect(after(30_000, over)).toMatchObject({ verdict, findings: [{ reason }] });
  });
});

describe("G6 another VM that a CSI node id names", () => {
  const stranger = aVm("running", { id: "other", confirmed: undefined });
  table({ vm: aVm("stopped", { named: true }), kubelet: kubelet("silent"), earlier: [stranger] }, [
    ["holds nothing up once the operator has named the node's", {}, "record"],
    ["but until then", { vm: stopped }, "EarlierVmNotDown"],
    ["or if it holds a volume of the node", { volumes: [heldBy(stranger)] }, "EarlierVmNotDown"],
    ["or was once seen to be the node's", { earlier: [aVm("running")] }, "EarlierVmNotDown"],
    ["or can't be read", { earlier: [aVm("unknown", { confirmed: undefined })] }, "EarlierVmNotDown"],
    ["and a heartbeat still vetoes", { kubelet: kubelet("beating") }, "AwaitingSilence"],
  ]);
});

describe("what passes by itself", () => {
  const unconfirmed = { vm: aVm("stopped", { confirmed: undefined }), kubelet: kubelet("silent") };
  const after = (ms) => decided({ ...unconfirmed, ages: { shown: new Map([["wait/UnconfirmedMatch", ms]]) } });

  it("is looked at again at its bound", () => {
    expect(after(359_000)).toMatchObject({ step: { cause: { benign: true }, recheckInMs: 1000 }, findings: [] });
  });

  it("then becomes a finding that asks for a person", () => {
    const cause = {
      reason: "UnconfirmedMatch",
      message: expect.stringContaining("not passed in 6 minutes"),
      remedy: expect.stringContaining("kube-controller-manager"),
      benign: undefined,
    };
    expect(after(360_000)).toMatchObject({ step: { cause }, findings: [cause] });
  });
});
