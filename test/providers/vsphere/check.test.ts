import { expect, it } from "vitest";
import { check, checkHandles } from "../../../providers/vsphere/check.ts";

const readOnly: any = {
  endpoint: "vc",
  listAll: async () => ({
    vms: [{ id: "vm-1", name: "w0", host: "h" }],
    hosts: [{ id: "h", connection: "connected" }],
  }),
  missingPrivileges: async (vm: string | undefined, wanted: string[]) =>
    vm ? wanted.filter((each) => each.startsWith("Virtual")) : [],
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

const DETACH = { detach: true, power: false };
const complaints = async (vCenter: object) =>
  (await check({ ...readOnly, missingPrivileges: async () => [], ...vCenter }, DETACH, ["w0"])).filter(
    ({ status }) => status !== "ok",
  );

it("only warns of a role that can't cancel a task", async () => {
  const missingPrivileges = async (_: string, wanted: string[]) => wanted.filter((each) => each.startsWith("Global"));
  expect(await complaints({ missingPrivileges })).toMatchObject([
    { status: "warning", remedy: expect.stringContaining("Global.CancelTask") },
  ]);
});

it("fails if a node's host is hidden, though another host is visible", async () => {
  const hosts = [{ id: "h" }, { id: "other", connection: "connected" }];
  const listAll = async () => ({ ...(await readOnly.listAll()), hosts });
  expect(await complaints({ listAll })).toMatchObject([{ status: "failed", message: expect.stringContaining("w0") }]);
});

it("F7 says what a cluster gets whose handles name no disk", async () => {
  const id = "421a2b3c-4d5e-6f70-8192-a3b4c5d6e7f8";
  const of = (...handles: string[]) => checkHandles({ volumeHandles: async () => handles } as any);
  expect(await of(id, `file:${id}`, "[ds] a.vmdk")).toEqual([]);
  expect(await of(id, `${id}-${id}`)).toMatchObject([
    { status: "warning", message: expect.stringContaining("the taint and the eviction only") },
  ]);
});
