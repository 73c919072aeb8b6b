/** Observations for table tests. Each builder gives the ordinary case, so that a row states only what differs. */
import { expect, it } from "vitest";
import { decide } from "../../src/policy/decide.ts";
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";

export const WALL = Date.parse("2030-01-01T00:00:00Z");
export const FINALIZER = "external-attacher/csi-example-com";

export const aNode = (over = {}) => ({
  name: "n",
  uid: "node-uid",
  version: "1",
  ready: true,
  selected: true,
  taints: [],
  volumesInUse: [],
  volumesAttached: [],
  ...over,
});

const outOfService = (effect) => ({ key: "node.kubernetes.io/out-of-service", effect, timeAdded: "T" });
export const tainted = (effect = "NoSchedule", over = {}) =>
  aNode({ taints: [outOfService(effect)], taintMark: `${effect}/T`, ...over });
export const taintedByOthers = () => aNode({ taints: [outOfService("NoExecute")] });
export const detaching = () => aNode({ taints: [{ key: "nodebridge.io/detaching", effect: "NoSchedule" }] });

export const returning = () => aNode({ taints: [{ key: "nodebridge.io/returning", effect: "NoSchedule" }] });

export const aVm = (state, identity = {}, inspection = {}) => ({
  identity: { provider: "p", id: "vm-id", name: "vm", csiNodeIds: [], confirmed: true, ...identity },
  inspection: {
    state,
    reason: "Reason",
    message: "m",
    remedy: "r",
    evidence: ["e"],
    incarnation: "boot",
    disks: [],
    ...inspection,
  },
});

export const kubelet = (state, quietForMs = state === "silent" ? 12_000 : 1000) => ({
  state,
  quietForMs,
  limitMs: 12_000,
});

export const aPod = (over = {}) => ({
  namespace: "ns",
  name: "pod",
  uid: "pod-uid",
  claims: [],
  inlineHandles: [],
  finalizers: [],
  containers: "running",
  ...over,
});

export const anAttachment = (over = {}) => ({
  name: "va",
  uid: "va-uid",
  driver: "csi.example.com",
  attached: true,
  deleting: false,
  finalizers: [FINALIZER],
  ...over,
});

export const free = (over = {}) => ({
  driver: "csi.example.com",
  volume: { driver: "csi.example.com", handle: "h" },
  persistentVolume: "pv",
  attachment: anAttachment(),
  place: "free",
  pods: [],
  anomalousForMs: 0,
  ...over,
});

export const heldBy = (vm, over = {}, disk = {}) =>
  free({ place: "held", holder: { vm, disk: { id: "d", handles: ["h"], removable: true, ...disk } }, ...over });

export const aRecovery = (steps = {}) => ({
  id: "r",
  outcome: "InProgress",
  volumes: [{ handle: "h", attachmentUid: "va-uid" }],
  steps: { recorded: "T", ...steps },
});

export const aRequest = (over = {}) => ({
  id: "q",
  caller: "admin",
  at: new Date(WALL).toISOString(),
  incarnation: "boot",
  ...over,
});

export const peers = (unhealthy, total) =>
  Array.from({ length: total }, (_, index) => ({ ready: true, beating: index >= unhealthy, status: {} }));

export function anObservation({ ages = {}, attempts = {}, ...over }): any {
  return {
    name: "n",
    read: "fresh",
    at: 0,
    wallMs: WALL,
    node: aNode(),
    earlier: [],
    sharers: [],
    volumes: [],
    staleEntries: [],
    waiters: [],
    otherAttachments: [],
    pods: [],
    status: {},
    peers: peers(1, 10),
    ages: {
      state: 0,
      unknown: 0,
      recovery: 0,
      emptied: 0,
      detachTaint: 0,
      returned: 0,
      returning: 0,
      csiPlugins: 0,
      shown: new Map(),
      ...ages,
    },
    attempts: new Map(Object.entries(attempts)),
    ...over,
  };
}

/** Each row is [situation, what differs from `usual`, the step or the reason to wait, the policy's differences]. */
export function table(usual, rows) {
  it.each(rows)("%s", (_, given, want, policy) => {
    const { step } = decide(anObservation({ ...usual, ...given }), { ...DEFAULT_POLICY, ...policy });
    const finalizer = step.do === "release" && !step.releases[0]?.removeFinalizer ? " without its finalizer" : "";
    expect(step.do === "wait" ? step.cause.reason : step.do + finalizer).toBe(want);
  });
}
