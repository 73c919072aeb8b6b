import { describe, expect, it } from "vitest";
import { attachmentPod, host, vm } from "./objects.ts";
import { Rig, type RigOptions } from "./rig.ts";

const ago = (seconds: number) => new Date(-seconds * 1000).toISOString();
const wrote = (manager: string, secondsAgo: number, fieldsV1: object) => ({ manager, time: ago(secondsAgo), fieldsV1 });
const conditions = (fields = {}) => ({ "f:status": { "f:conditions": fields } });

/** Each time is in seconds before the first read. */
function stopped({ reported = 600, edited = 610, reason = "VMINotExists", dated = true, ...options } = {} as any) {
  const object = vm({ runStrategy: "Halted", ...options });
  object.status.conditions = [{ type: "Ready", status: "False", reason, lastTransitionTime: ago(9000) }];
  object.metadata.managedFields = [wrote("virt-api", edited, { "f:spec": {} })];
  if (dated) object.metadata.managedFields.push(wrote("virt-controller", reported, conditions()));
  return object;
}

function dated({ readyFor = 9000, posted = 20, beat = 40, behind = 0, dates = true, ...options } = {} as any) {
  const object = host({ name: "h2", ...options });
  const times = { lastTransitionTime: ago(readyFor + behind), lastHeartbeatTime: ago(posted + behind) };
  Object.assign(object.status.conditions[0], times);
  object.metadata.managedFields = dates && [
    wrote("kubelet", posted, conditions({ 'k:{"type":"Ready"}': {} })),
    wrote("virt-handler", beat, { "f:metadata": { "f:annotations": { "f:kubevirt.io/heartbeat": {} } } }),
  ];
  object.metadata.managedFields ||= undefined;
  return object;
}

const sound = dated({ name: "h1" });
const start = (objects: any[], options?: RigOptions) => new Rig(options).set(objects).watch();

describe("G8 a VM that was stopped before we first looked", () => {
  it("is stopped at once, and says why", async () => {
    const rig = await start([stopped(), sound, dated()]);
    const first = await rig.inspect();
    expect(first.state).toBe("stopped");
    expect(first.evidence.join()).toMatch(/records show .* 2 minutes/);
    expect(await rig.pass(1000).inspect({ volumes: [{ driver: "csi.kubevirt.io", handle: "pvc-2" }] })).toMatchObject({
      evidence: first.evidence,
    });
  });

  // prettier-ignore
  it.each<[string, any[], number]>([
    ["it stopped 65 s ago, whatever virt-controller's clock says", [stopped({ reported: 65 }), dated()], 60],
    ["its spec was edited 35 s ago", [stopped({ edited: 35 }), dated()], 90],
    ["a host came back 25 s ago", [stopped(), dated({ readyFor: 25 })], 100],
    ["a host whose clock is an hour behind came back 20 s ago", [stopped(), dated({ readyFor: 20, behind: 3600 })], 105],
    ["a host's clock is ahead", [stopped(), dated({ behind: -3600 })], 105],
    ["KubeVirt has not said that the instance has gone", [stopped({ reason: "GuestNotRunning" }), dated()], 120],
    ["the API server has not dated that", [stopped({ dated: false }), dated()], 120],
    ["that date lies ahead", [stopped({ reported: -600 }), dated({ beat: -700 })], 120],
    ["its run strategy starts it unasked", [stopped({ runStrategy: "Always" }), dated()], 120],
    ["a start is asked for", [stopped({ runStrategy: "Manual", requests: ["Start"] }), dated()], 120],
    ["a host has no dates", [stopped(), dated({ dates: false })], 120],
    ["a host shows Ready, but has not been heard since the stop", [stopped(), dated({ posted: 700, beat: 700 })], 120],
    ["a host is fenced", [stopped(), dated({ ready: false, fenced: "boot-id" })], 120],
    ["the VM was deleted", [dated()], 120],
  ])("waits if %s", async (_, objects, seconds) => {
    const rig = await start([sound, ...objects]);
    expect(await rig.inspect()).toMatchObject({ reason: "AbsenceUnconfirmed", recheckInMs: seconds * 1000 });
    expect((await rig.pass(seconds * 1000).inspect()).state).toMatch(/stopped|gone/);
  });

  // prettier-ignore
  it.each<[string, (rig: Rig) => unknown, RigOptions?]>([
    ["the reply has no Date", (rig) => (rig.serverAheadMs = Number.NaN)],
    ["the Date is a proxy's, and an hour ahead", (rig) => (rig.set([sound, stopped({ reported: 5 })]).serverAheadMs = 3_600_000)],
    ["our own clock is an hour ahead", (rig) => (rig.serverAheadMs = -3_600_000)],
    ["the records can't be read", (rig) => (rig.before = (call) => expect(call).not.toBe("get dates"))],
    ["no Node is a host", (rig) => rig.set([stopped()])],
    ["hosts can't be read", () => {}, { blind: true, config: { trustAbsence: true } }],
    ["we saw etcd restored", (rig) => rig.restore([sound, stopped()])],
    ["we have just seen a pod on its claim", async (rig) => {
      expect((await rig.set([sound, stopped(), attachmentPod()]).inspect()).reason).toBe("DiskStillHeld");
      rig.set([sound, stopped()]);
    }],
  ])("waits in full if %s", async (_, change, options) => {
    const rig = await start([sound, stopped()], options);
    await change(rig);
    expect(await rig.inspect()).toMatchObject({ reason: "AbsenceUnconfirmed", recheckInMs: 120_000 });
  });

  it("is not stopped while a host is silent, or a pod names its claim", async () => {
    expect((await (await start([stopped(), sound, dated({ ready: false })])).inspect()).reason).toBe("SilentHost");
    expect((await (await start([stopped(), sound, attachmentPod()])).inspect()).reason).toBe("DiskStillHeld");
  });
});
