import { describe, expect, test } from "vitest";
import { slimHostLease, slimHostNode } from "../../src/hosts/objects.ts";
import { decideHost } from "../../src/hosts/policy/decide.ts";
import { DEFAULT_HOSTS_POLICY } from "../../src/hosts/policy/settings.ts";

const RENEWED = "2026-03-01T10:00:00.000000Z";
const POSTED = "2026-03-01T09:58:00Z";
const HANDLER = "2026-03-01T09:59:30Z";
const MARK = `${RENEWED}/${POSTED}`;
const TAINT = { key: "node.kubernetes.io/out-of-service", effect: "NoSchedule", timeAdded: "2026-03-01T10:00:15Z" };
const RECORD = { bootID: "boot-1", heartbeat: MARK, handlerHeartbeat: HANDLER, at: TAINT.timeAdded, owner: "ns/ours" };
const FENCED = {
  "nodebridge.io/fenced": "boot-1",
  "nodebridge.io/fence-record": JSON.stringify({ ...RECORD, by: "Redfish", taintedAt: TAINT.timeAdded }),
};
const said = (reading: object) => [{ source: "redfish", canForceOff: true, reading }];
const OFF = said({ power: "off", by: "Redfish", evidence: ["Off twice."] });
const ON = said({ power: "on", evidence: ["On."] });
const peers = (...healthy: boolean[]) => healthy.map((each, index) => ({ name: `host-${index}`, healthy: each }));

/** host-0 has been silent for five minutes, and has just been read. */
function decide({ node = {}, policy = {}, ...seen }: any = {}): any {
  const { annotations, labels, spec, ready = "Unknown", bootID = "boot-1", posted = POSTED, managedFields } = node;
  const metadata = { name: "host-0", uid: "u", resourceVersion: "1" };
  const raw = {
    metadata: { ...metadata, labels, managedFields, annotations: { "kubevirt.io/heartbeat": HANDLER, ...annotations } },
    spec,
    status: { conditions: [{ type: "Ready", status: ready, lastHeartbeatTime: posted }], nodeInfo: { bootID } },
  };
  const lease = { metadata: { ...metadata, managedFields: [{ time: RENEWED }] }, spec: { renewTime: RENEWED } };
  const observation = {
    host: slimHostNode(raw, (its) => its?.["guarded"] !== "no"),
    lease: slimHostLease(lease),
    kubelet: { state: "silent", quietForMs: 300_000, limitMs: 12_000 },
    heartbeatMark: MARK,
    fresh: true,
    readings: OFF,
    newMatches: {},
    handlerQuietForMs: 0,
    peers: peers(false, true, true, true),
    owner: "ns/ours",
    ownHost: false,
    dryRun: false,
    ...seen,
  };
  const step = decideHost(observation, { ...DEFAULT_HOSTS_POLICY, ...policy });
  return { ...step, is: step.do === "wait" ? step.cause.reason : step.do };
}

const kubelet = (state: string, quietForMs = 0) => ({ kubelet: { state, quietForMs, limitMs: 12_000 } });
const handlerAt = (time: string) => ({ annotations: { "kubevirt.io/heartbeat": `2026-03-01T${time}Z` } });
const byHand = (time: string) => ({
  annotations: { "nodebridge.io/fenced": "boot-1" },
  managedFields: [{ time, fieldsV1: { "f:metadata": { "f:annotations": { "f:nodebridge.io/fenced": {} } } } }],
});

describe("a fence needs two witnesses", () => {
  const doubt = said({ power: "unknown", reason: "BmcUnreachable", message: "", remedy: "" });
  test.each([
    ["silent and off", {}, "fence"],
    ["off, but heard", kubelet("beating"), "Healthy"],
    ["off, and not listened to for long", kubelet("undecided", 5000), "AwaitingHeartbeat"],
    ["overdue by the cache alone", { ...kubelet("undecided", 12_000), fresh: false }, "read"],
    ["no source asked yet", { readings: undefined }, "ask"],
    ["not read again after the proof", { fresh: false }, "read"],
    ["on", { readings: ON }, "HostPoweredOn"],
    ["in doubt", { readings: doubt }, "BmcUnreachable"],
    ["rebooted by a fence agent, so on again", { readings: [...ON, ...OFF] }, "fence"],
    ["no source", { readings: [] }, "NoSourceOfProof"],
    ["no boot ID", { node: { bootID: "" } }, "NoBootId"],
    ["outside the selector", { node: { labels: { guarded: "no" } } }, "NotSelected"],
    ["virt-handler heard just before the death", { node: handlerAt("10:00:09") }, "fence"],
    [
      "virt-handler heard after the kubelet",
      { node: handlerAt("10:00:40"), handlerQuietForMs: 130_000 },
      "HandlerHeard",
    ],
    ["and then silent too", { node: handlerAt("10:00:40"), handlerQuietForMs: 135_000 }, "fence"],
    ["annotated by hand for this outage", { node: byHand("2026-03-01T10:00:05Z") }, "fence"],
    ["annotated by hand before it", { node: byHand("2026-03-01T09:00:00Z") }, "withdraw"],
  ])("%s", (_, seen, expected) => expect(decide(seen).is).toBe(expected));
});

describe("a fenced host", () => {
  const fenced = ({ annotations, ...more }: any = {}) => ({
    node: { annotations: { ...FENCED, ...annotations }, spec: { taints: [TAINT] }, ...more },
  });
  const heard = { heartbeatMark: `2026-03-01T10:05:00.000000Z/${POSTED}`, ...kubelet("beating") };
  const deselected = fenced({ labels: { guarded: "no" } });
  test.each([
    ["is marked NotReady first", fenced({ ready: "True", spec: {} }), "markNotReady"],
    ["is tainted next", fenced({ spec: {} }), "taint"],
    ["then loses its VMs", fenced(), "freeVms"],
    ["waits for a new process to miss it too", { ...fenced(), ...kubelet("undecided") }, "AwaitingHeartbeat"],
    ["is let go when it boots", fenced({ bootID: "boot-2" }), "lift"],
    ["when its Lease moves", { ...fenced(), ...heard }, "lift"],
    ["when virt-handler is heard", fenced(handlerAt("10:03:00")), "lift"],
    ["when the annotation is withdrawn", fenced({ annotations: { "nodebridge.io/fenced": undefined } }), "lift"],
    ["in observe mode too", { ...fenced(), ...heard, policy: { mode: "observe" } }, "lift"],
    ["but not in a dry run", { ...fenced(), ...heard, dryRun: true }, "Healthy"],
    ["outside the selector too", { ...deselected, ...heard }, "lift"],
    ["unless the fence is another watcher's", { ...deselected, ...heard, owner: "ns/other" }, "NotSelected"],
    ["keeps its VMs in observe mode", { ...fenced(), policy: { mode: "observe" } }, "ObserveOnly"],
  ])("%s", (_, seen, expected) => expect(decide(seen).is).toBe(expected));

  test("is called a mistake only if the same boot posts its status", () => {
    const posted = "2026-03-01T10:05:00Z";
    const same = { ...fenced({ ready: "True", posted }), heartbeatMark: `${RENEWED}/${posted}` };
    expect(decide(same)).toMatchObject({ do: "lift", mistaken: true });
    expect(decide({ ...fenced(), ...heard })).toMatchObject({ do: "lift", mistaken: false });
  });

  test("a damaged record authorises nothing", () => {
    const damaged = fenced({ annotations: { "nodebridge.io/fence-record": '{"bootID":' } });
    expect(decide({ ...damaged, readings: ON }).is).toBe("HostPoweredOn");
  });
});

describe("a silent host that has power", () => {
  const sent = (index: number, forcedOffForMs: number) => ({
    peers: peers(false, false, true, true).map((peer, at) => (at === index ? { ...peer, forcedOffForMs } : peer)),
  });
  test.each([
    ["is forced off", {}, "forceOff"],
    ["only on a fresh read", { fresh: false }, "read"],
    ["not early", kubelet("silent", 179_000), "AwaitingForceOff"],
    ["not while Ready", { node: { ready: "True" } }, "AwaitingForceOff"],
    [
      "not if virt-handler outlived the kubelet",
      { node: handlerAt("10:00:40"), handlerQuietForMs: 1e7 },
      "HandlerHeard",
    ],
    ["not if cordoned", { node: { spec: { unschedulable: true } } }, "HostCordoned"],
    ["not a control plane", { node: { labels: { "node-role.kubernetes.io/control-plane": "" } } }, "ControlPlaneHost"],
    ["not our own", { ownHost: true }, "OwnHost"],
    ["at half of the hosts", { peers: peers(false, false, true, true) }, "forceOff"],
    ["not above", { peers: peers(false, false, false, true) }, "TooManyUnhealthy"],
    ["a lone one always", { peers: peers(false) }, "forceOff"],
    ["not twice", sent(0, 100_000), "ForcingOff"],
    ["not beside another", sent(1, 100_000), "AnotherForceOff"],
    ["after another that was ignored", sent(1, 121_000), "forceOff"],
    ["which yields its turn", sent(0, 121_000), "ForceOffIgnored"],
    ["and is tried again later", sent(0, 181_000), "forceOff"],
    ["not in a dry run", { dryRun: true }, "ObserveOnly"],
  ])("%s", (_, seen, expected) => {
    expect(decide({ readings: ON, policy: { forceOffAfter: 180_000 }, ...seen }).is).toBe(expected);
  });
});
