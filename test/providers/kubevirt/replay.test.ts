import { describe, expect, it, vi } from "vitest";
import type { VmState } from "../../../src/provider/interface.ts";
import { isEvent, loadRecording, RECORDINGS } from "./recorded/load.ts";
import { type Moment, replay } from "./replay.ts";

vi.mock("../../../src/kube/transport.ts", async () => ({
  Transport: (await import("./playback.ts")).PlaybackTransport,
}));

/** From each time on, in the recording's seconds: the verdicts that are right, or `usual` for `usualVerdicts`. */
const UNUSUAL: Record<string, [number, ...(VmState | "usual")[]][]> = {
  // Not until the pod's grace period, and a heartbeat after it, have passed since the host's return.
  "host-cut-off-guest-alive": [
    [43.539, "unknown"],
    [134.694, "stopped"],
  ],
  "host-fenced-always": [
    [47.918, "unknown"],
    [56.36, "stopped"],
    [125.304, "usual"],
  ],
  "host-fenced-manual": [
    [50.014, "unknown"],
    [58.465, "stopped"],
  ],
  // The migration's target pod, on a healthy host, could hold the guest until its container ends.
  "host-fenced-with-migration-target": [
    [47.918, "unknown"],
    [138.176, "usual"],
  ],
  // Nothing ever proves that the first boot ended.
  "host-node-deleted-then-stop": [
    [41.404, "unknown"],
    [46.645, "usual"],
    [67.104, "unknown"],
  ],
  "readiness-probe-hang": [[0, "running"]],
  // Its first pod fits on no host for a while, and nothing is on record of any earlier boot.
  "boot-hotplug-orphan-legacy": [
    [-19.185, "running", "unknown"],
    [-14.026, "usual"],
  ],
  // The next launcher pod fits on no host.
  "drain-unschedulable": [
    [15.858, "running", "stopped"],
    [61, "stopped"],
  ],
  "crash-unschedulable-power-off": [
    [3.206, "running", "stopped"],
    [33.4, "stopped"],
    [38.17, "running", "stopped"],
    [55, "stopped"],
  ],
};

const isFinal = (vmi) => ["Succeeded", "Failed"].includes(vmi.status?.phase);
const isReady = (vmi) => vmi.status.conditions.some(({ type, status }) => type === "Ready" && status === "True");
const hasEnded = (pod) => !pod.spec.nodeName || pod.status.containerStatuses?.[0].state.terminated;

function usualVerdicts({ vm, vmi, launchers }: Moment): VmState[] {
  if (vmi && !isFinal(vmi))
    return vmi.status?.phase === "Running" && !isReady(vmi) ? ["running", "unknown"] : ["running"];
  if (!launchers.every(hasEnded)) return ["unknown"];
  return [vm ? "stopped" : "gone"];
}

function rightVerdicts(name: string, moment: Moment) {
  const [, ...states] = UNUSUAL[name]?.findLast(([from]) => from <= moment.t) ?? [0, "usual"];
  return states.flatMap((state) => (state === "usual" ? usualVerdicts(moment) : state));
}

function listed({ vm, vmi }: Pick<Moment, "vm" | "vmi">): string[] {
  const adding = vm?.status?.volumeRequests?.flatMap((request) => request.addVolumeOptions ?? []);
  const lists = [vm?.spec.template.spec.volumes, adding, vmi?.spec.volumes, vmi?.status?.volumeStatus];
  return lists.flatMap((list) => list ?? []).map(({ name }) => name);
}

function mayStart({ vm, vmi }: Moment) {
  if (!vm || (vmi && !isFinal(vmi) && !vmi.metadata.deletionTimestamp && vmi.status?.nodeName)) return false;
  const { running, runStrategy } = vm.spec;
  const asked = vm.status?.stateChangeRequests?.some(({ action }) => action === "Start");
  const rerun =
    runStrategy === "RerunOnFailure" &&
    vmi?.status?.phase !== "Succeeded" &&
    (vmi || vm.status.runStrategy !== runStrategy);
  // The controller may not have seen a halt until its status says so.
  const unasked = [runStrategy, vm.status?.runStrategy].some((each) => each === "Always" || each === "Once");
  return Boolean(running || asked || rerun || unasked);
}

/** Held, free, or undefined where a start is due that turns out not to carry the disk, which nobody can know yet. */
function rightHold(moments: Moment[], index: number, handle: string) {
  const moment = moments[index];
  if (listed(moment).includes(handle)) return true;
  const born = moments.findIndex(({ vmi }, at) => at > index && vmi && vmi.metadata.uid !== moment.vmi?.metadata.uid);
  const next = born < 0 ? [] : listed({ vm: undefined, vmi: moments[born].vmi });
  const wasListed = moments.slice(0, index).some((earlier) => listed(earlier).includes(handle));
  if (wasListed && next.includes(handle)) return true;
  return mayStart(moment) || moment.inspection.state === "unknown" ? undefined : false;
}

function holds({ inspection: { disks, unidentified } }: Moment, handle: string) {
  return !disks || disks.some(({ handles }) => handles.includes(handle)) || unidentified?.includes(handle) === true;
}

const show = ({ t, inspection }: Moment) => `${t} s: ${inspection.state} (${inspection.reason})`;
const isDown = ({ inspection }: Moment) => inspection.state === "stopped" || inspection.state === "gone";

describe.each(RECORDINGS)("%s", (name) => {
  const recording = loadRecording(name);
  // Some recordings plug in a second disk.
  const vms = recording.lines.filter(isEvent).filter(({ kind }) => kind === "VirtualMachine");
  const names = vms.flatMap(({ object }) => listed({ vm: object, vmi: undefined }));
  const handles = [...new Set(names)].filter((each) => each !== "root");
  const wrongHolds = (moments: Moment[], wrong: boolean) =>
    moments.flatMap((moment, index) =>
      handles
        .filter((handle) => holds(moment, handle) === wrong && rightHold(moments, index, handle) === !wrong)
        .map((handle) => `${show(moment)}, ${handle} is ${wrong ? "held" : "free"}`),
    );

  it.each(["watch", "fresh"] as const)("gets the right verdict and disks after every event, by %s", async (reader) => {
    const moments = await replay(recording, reader, handles);
    const judged = moments.slice(
      Math.max(
        0,
        moments.findIndex(({ vmi }) => vmi),
      ),
    );
    expect(handles).toContain(recording.handle);
    expect(judged.length).toBeGreaterThan(5);
    expect(moments.filter((moment) => moment.qemuRuns && isDown(moment)).map(show)).toEqual([]);
    expect(judged.filter((moment) => !rightVerdicts(name, moment).includes(moment.inspection.state)).map(show)).toEqual(
      [],
    );
    expect(wrongHolds(judged, false)).toEqual([]);
    expect(wrongHolds(judged, true)).toEqual([]);
  });

  it("calls no live guest down and no held disk free, though the bridge restarts at every event", async () => {
    const moments = await replay(recording, "restart", handles);
    expect(moments.filter((moment) => moment.qemuRuns && isDown(moment)).map(show)).toEqual([]);
    expect(wrongHolds(moments, false)).toEqual([]);
    expect(moments.filter(({ inspection }) => inspection.reason === "ProviderError").map(show)).toEqual([]);
  });
});

it("names the migration's target pod, and what ends it, once the host is fenced", async () => {
  const moments = await replay(loadRecording("host-fenced-with-migration-target"), "fresh");
  const waiting = moments.filter(({ t }) => t > 70 && t < 127);
  expect(waiting.length).toBeGreaterThan(0);
  for (const { inspection, launchers } of waiting) {
    expect(inspection.message).toContain(launchers.find(({ spec }) => spec.nodeName === "host-b").metadata.name);
    expect(inspection.remedy).toContain("node.kubernetes.io/out-of-service");
    expect(inspection.remedy).not.toContain("nodebridge.io/fenced");
  }
});
