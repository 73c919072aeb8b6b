import { expect, it } from "vitest";
import { checkPermissions } from "../../src/cli/permissions.ts";
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
import { json, scripted } from "../kube/server.ts";

it.each([
  { mode: "recover", status: "failed" },
  { mode: "observe", status: "warning" },
])("an account that may not delete pods is $status in mode $mode", async ({ mode, status }) => {
  const { client } = await scripted(async (response, request) => {
    const { verb, resource } = JSON.parse(Buffer.concat(await request.toArray()).toString()).spec.resourceAttributes;
    json(response, 201, { metadata: {}, status: { allowed: `${verb} ${resource}` !== "delete pods" } });
  });
  const config: any = { policy: { ...DEFAULT_POLICY, mode }, providers: [], lease: { namespace: "ns", name: "lease" } };
  expect((await checkPermissions(client, config)).filter((result) => result.status !== "ok")).toMatchObject([
    { status, subject: "right to recover", remedy: expect.stringContaining('["pods"], verbs: ["delete"]') },
  ]);
});

it.each([
  { type: "vsphere", leases: ["external-attacher-leader-csi-vsphere-vmware-com"] },
  { type: "kubevirt", leases: [] },
])("on $type it asks for the attachers' Leases $leases", async ({ type, leases }) => {
  const asked: string[] = [];
  const { client } = await scripted(async (response, request) => {
    const { name } = JSON.parse(Buffer.concat(await request.toArray()).toString()).spec.resourceAttributes;
    if (name?.startsWith("external-attacher")) asked.push(name);
    json(response, 201, { metadata: {}, status: { allowed: true } });
  });
  const config: any = {
    policy: DEFAULT_POLICY,
    providers: [{ type }, { type }],
    lease: { namespace: "ns", name: "a" },
  };
  await checkPermissions(client, config);
  expect(asked).toEqual(leases);
});
