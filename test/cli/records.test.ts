/** What a command with no provider credentials may take from a controller. */
import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { renewedLease } from "../../src/cli/live-controller.ts";
import { adoptSilences, recordedProvider } from "../../src/cli/recorded-provider.ts";
import { settingsAnnotation, settingsOf } from "../../src/cluster/leader-settings.ts";
import { modeAnnotations } from "../../src/cluster/mode.ts";
import { recordedInspection } from "../../src/controller/recorded-inspection.ts";
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
import { withConfirmFenced } from "../../src/policy/verdict.ts";
import { aContext, beat, putRecord } from "../controller/context.ts";
import { anObservation, aRequest, aVm, free, heldBy, kubelet, WALL } from "../policy/builders.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

it.each([
  ["a controller that renews", "c", 0, true, true],
  ["one whose clock is an hour behind", "c", -3_600_000, true, true],
  ["one that has just died", "c", 0, false, false],
  ["a dead one whose clock was ahead", "c", 3_600_000, false, false],
  ["a command", "c_command", 0, true, false],
  ["nobody", "", 0, true, false],
])("a Lease held by %s", async (_, holderIdentity, skewMs, renews, live) => {
  const { clock } = aContext();
  const renewedAt = () => WALL + skewMs + (renews ? clock.now() - (clock.now() % 2000) : 0);
  const client: any = {
    get: async () => ({ spec: { holderIdentity, renewTime: new Date(renewedAt()).toISOString() } }),
  };
  const lease = renewedLease(client, { namespace: "a", name: "b" }, clock);
  await vi.advanceTimersByTimeAsync(16_000);
  expect((await lease) !== undefined).toBe(live);
});

it("the settings on a Lease count only for the holder that stated them", () => {
  const settings: any = { policy: { ...DEFAULT_POLICY, mode: "observe" }, providers: [{ name: "p", drivers: ["d"] }] };
  const annotations = { ...modeAnnotations("observe", "c"), ...settingsAnnotation(settings) };
  const heldBy = (holderIdentity, over = {}): any => ({
    metadata: { annotations: { ...annotations, ...over } },
    spec: { holderIdentity },
  });
  expect(settingsOf(heldBy("c"))).toEqual(settings);
  expect([settingsOf(heldBy("older")), settingsOf(heldBy("c", { "nodebridge.io/settings": "{" }))]).toEqual([
    undefined,
    undefined,
  ]);
});

it("R10: a recorded silence holds until the next heartbeat, and an older one not at all", () => {
  const context = aContext();
  const { heartbeats } = context.cache;
  beat(context, "n");
  const status = { inspection: { silentAfter: heartbeats.mark("n") } };
  putRecord(context, "n", status);
  adoptSilences(context.cache);
  expect(heartbeats.of("n").state).toBe("silent");

  beat(context, "n");
  putRecord(context, "n", status);
  expect(heartbeats.of("n").state).toBe("beating");
});

function replayed(vm, volumes: any[] = []) {
  const context = aContext();
  const { state, reason, evidence } = vm.inspection;
  const inspection = recordedInspection(anObservation({ vm, volumes, kubelet: kubelet("beating") }), []);
  putRecord(context, "n", { vm: vm.identity, verdict: { state, reason, evidence }, inspection });
  const provider = recordedProvider({ name: "p", drivers: [] }, () => context.cache);
  return provider.inspect(vm.identity, { nodeName: "n", volumes: volumes.map(({ volume }) => volume) } as any);
}

it("a person's word does not come back as a proof", async () => {
  const vm = withConfirmFenced(
    aVm("unknown", {}, { fenceable: true }) as any,
    aRequest({ confirmFenced: "vm" }) as any,
  );
  expect(vm.inspection.state).toBe("stopped");
  expect(await replayed(vm)).toMatchObject({ state: "unknown", fenceable: true, incarnation: "boot" });
});

it("a disk that is not the cluster's is counted, and not named", async () => {
  const vm = aVm("stopped", {}, { disks: [{ id: "theirs", handles: ["secret"], removable: true }] });
  expect((await replayed(vm)).disks).toEqual([{ id: "0", handles: [], removable: true }]);
});

it("a healthy node's record is the same through an attach, and tells of a disk that can't be removed", async () => {
  const vm: any = aVm("running");
  const recorded = (...volumes) => recordedInspection(anObservation({ vm, volumes, kubelet: kubelet("beating") }), []);
  expect([recorded(free()), recorded(heldBy(vm, { anomalousForMs: undefined }))]).toEqual([recorded(), recorded()]);

  const boot: any = heldBy(vm, { anomalousForMs: undefined }, { removable: false });
  vm.inspection.disks = [boot.holder.disk];
  expect((await replayed(vm, [boot])).disks).toMatchObject([{ handles: ["h"], removable: false }]);
});
