import { expect, it } from "vitest";
import { crashed, host, UUID, vm } from "./objects.ts";
import { Rig } from "./rig.ts";

it("gives the value of absenceGrace, and not its name", async () => {
  const rig = new Rig({ config: { absenceGrace: "90s" } }).set([host(), vm()]);
  const { message, remedy } = await rig.inspect();
  const { evidence } = await rig.pass(90_000).inspect();
  for (const text of [message, remedy, evidence.join()]) expect(text).toMatch(/^(?!.*absenceGrace).*90 seconds/);
});

it("says which labels a VM outside the selector lacks", async () => {
  const rig = new Rig().set(crashed({ cluster: "b" }));
  const node = { nodeName: "w0", providerId: "kubevirt://w0", systemUuid: UUID, csiNodeIds: [], annotations: {} };
  for (const doubt of [await rig.inspect(), await rig.provider.identify(node, true)])
    expect(doubt).toMatchObject({ reason: "OutsideSelector", message: expect.stringContaining('"cluster=a"') });
});
