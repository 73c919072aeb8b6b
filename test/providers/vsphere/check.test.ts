import { expect, it } from "vitest";
import { check } from "../../../providers/vsphere/check.ts";

const readOnly: any = {
  endpoint: "vc",
  survey: async () => ({ vms: [{ id: "vm-1", name: "w0" }], hosts: [{}] }),
  missingPrivileges: async (vm: string | undefined, wanted: string[]) => (vm ? wanted : []),
  queryVolumes: async () => [],
};

it("in observe mode warns of the privileges that recovery would need", async () => {
  const results = await check(readOnly, { detach: false, power: false, later: { detach: true, power: false } }, []);
  expect(results.filter(({ status }) => status !== "ok")).toMatchObject([
    {
      status: "warning",
      message: expect.stringContaining("mode: recover"),
      remedy: expect.stringContaining("VirtualMachine.Config.RemoveDisk"),
    },
  ]);
});
