import { describe, expect, it } from "vitest";
import { healthy, host, pod, vm, vmi } from "./objects.ts";
import { Rig } from "./rig.ts";

const fenced = "boot-id";
const down = { ready: false };
const record = JSON.stringify({ bootID: "BOOT-ID", by: "Redfish at bmc-7", at: "2026-01-01T00:00:00Z" });
const on = (options: Parameters<typeof host>[0]) => [host(options), vm(), vmi(), pod()];
const ANNOTATION = "the annotation nodebridge.io/fenced";

describe.each([true, false])("the host of a VM, fresh: %s", (fresh) => {
  async function after(...history: any[][]) {
    const rig = await new Rig({ config: { trustHostTaint: true } }).set(healthy()).watch();
    let inspection = await rig.inspect({ fresh });
    for (const objects of history) inspection = await rig.set(objects).inspect({ fresh });
    return { rig, inspection };
  }

  it("is named, and is lost once it is not Ready or has no Node", async () => {
    expect((await after()).inspection.host).toEqual({ name: "h1" });
    const { inspection } = await after(on(down));
    expect(inspection.host).toEqual({ name: "h1", lost: true });
    expect(inspection.remedy).toMatch(/^[^`]*`nodebridge fence h1`/);
    expect((await after([vm(), vmi(), pod()])).inspection.host).toEqual({ name: "h1", lost: true });
  });

  it.each([
    [{ fenced, record }, "Redfish at bmc-7"],
    [{ fenced }, ANNOTATION],
    [{ fenced, record: record.replace("BOOT-ID", "earlier") }, ANNOTATION],
    [{ fenced, record: "{" }, ANNOTATION],
    [{ fenced, record: '{"bootID":"boot-id","by":7}' }, ANNOTATION],
    [{ fenced, record: record.replace("Redfish at bmc-7", "x".repeat(5000)) }, `${"x".repeat(199)}…`],
    [{ tainted: true, record }, "the taint node.kubernetes.io/out-of-service"],
  ])("says who fenced it, also once the instance has gone: %#", async (fence, fencedBy) => {
    for (const rest of [[vmi(), pod()], []]) {
      const { inspection } = await after(on({ ...down, ...fence }), [host({ ...down, ...fence }), vm(), ...rest]);
      expect(inspection.host).toEqual({ name: "h1", lost: true, fencedBy });
      expect(inspection.evidence).toContain(`Host h1 is declared fenced by ${fencedBy}.`);
    }
  });

  it("is not fenced by a word that has lapsed", async () => {
    const { inspection } = await after(on({ fenced, record, ...down }), on({ fenced, record, beatAtMs: 1, ...down }));
    expect(inspection.host).toEqual({ name: "h1", lost: true });
  });

  it("is where a migration took it, for the next leader too, and its loss after the stop is not the VM's", async () => {
    const ended = [pod({ ended: "Completed" }), pod({ uid: "pod-0", host: "h2", ended: "Error" })];
    const { rig } = await after([host(), host({ name: "h2" }), vm(), vmi({ host: "h2", phase: "Failed" }), ...ended]);
    const later = [host(), host({ name: "h2", ...down }), vm()];
    await rig.restart().set(later).watch();
    expect((await rig.inspect({ fresh })).host).toEqual({ name: "h2" });
  });

  it("is an earlier boot's lost one, while that keeps the VM from being proven off", async () => {
    const next = (phase: string, ended?: string) => [
      host(down),
      host({ name: "h2" }),
      vm(),
      vmi({ uid: "boot-2", host: "h2", phase }),
      pod({ uid: "pod-2", of: "boot-2", host: "h2", ended }),
    ];
    expect((await after(next("Running"))).inspection.host).toEqual({ name: "h2" });
    expect((await after(next("Failed", "Error"))).inspection.host).toEqual({ name: "h1", lost: true });
  });
});

it("gives whoever records a fence a moment to mark the host not Ready, and then warns", async () => {
  const rig = await new Rig().set(healthy()).watch();
  const first = await rig.set(on({ fenced, record })).inspect({ fresh: false });
  expect([first.warnings, first.recheckInMs]).toEqual([undefined, 15_000]);
  expect((await rig.pass(15_000).inspect({ fresh: false })).warnings).toMatchObject([{ reason: "FencedHostIsReady" }]);
});
