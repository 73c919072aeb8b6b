import { describe, expect, it } from "vitest";
import { KubeError } from "../../../src/kube/errors.ts";
import type { NodeIdentifiers } from "../../../src/provider/interface.ts";
import { healthy, UUID, vm, vmi } from "./objects.ts";
import { Rig } from "./rig.ts";

const OTHER = "00000000-0000-4000-8000-000000000001";
const identifiersOf = (ids: Partial<NodeIdentifiers>) => ({ nodeName: "w0", csiNodeIds: [], annotations: {}, ...ids });
const full = { providerId: "kubevirt://w0", systemUuid: UUID, csiNodeIds: ["ns/w0"] };

describe.each([
  { how: "cached", watching: true, fresh: false },
  { how: "fresh with a watch", watching: true, fresh: true },
  { how: "fresh with no watch", watching: false, fresh: true },
])("identify, $how", ({ watching, fresh }) => {
  // prettier-ignore
  it.each([
    { when: "all identifiers agree", ids: full, want: "w0/vm-1" },
    { when: "only the providerID", ids: { providerId: "kubevirt://w0" }, want: "w0/vm-1" },
    { when: "Harvester's providerID and bare node id", ids: { providerId: "harvester://vm-1", csiNodeIds: ["w0"] }, want: "w0/vm-1" },
    { when: "only the system UUID, in upper case", ids: { nodeName: "W0.example.com", systemUuid: UUID.toUpperCase() }, want: "w0/vm-1" },
    { when: "k3s's own providerID", ids: { providerId: "k3s://w0", systemUuid: UUID }, want: "w0/vm-1" },
    { when: "only an old driver's node id", ids: { csiNodeIds: [UUID] }, want: "w0/vm-1" },
    { when: "a node id with Cluster API's namespace", ids: { csiNodeIds: ["capi/w0"] }, want: "w0/vm-1" },
    { when: "only the driver's annotation", ids: { annotations: { "csi.kubevirt.io/infra-vm-name": "w0" } }, want: "w0/vm-1" },
    { when: "an earlier VM's node id is left over", ids: { ...full, csiNodeIds: [OTHER] }, want: "w0/vm-1" },
    { when: "a stopped VM has no UUID in its spec", given: [vm({ name: "worker-0", uuid: null })], ids: { csiNodeIds: ["f7f31b62-22bd-5351-a987-27f356ff5e2d"] }, want: "worker-0/vm-1" },
    { when: "an instance has no VM", given: [vmi({ owner: null })], ids: full, want: "w0/boot-1" },
    { when: "another tenant has copied the UUID", given: [...healthy(), vm({ name: "x", uid: "vm-2", cluster: "b" })], ids: full, want: "w0/vm-1" },
    { when: "no VM fits", given: [], ids: full, want: "missing" },
    { when: "an old node id, and a new VM has the Node's name", ids: { csiNodeIds: [OTHER] }, want: "missing" },
    { when: "a system UUID fits nothing", ids: { systemUuid: OTHER }, want: "foreign" },
    { when: "only the Node's name fits", ids: {}, want: "foreign" },
    { when: "the providerID is no name", ids: { providerId: "kubevirt://a,b?c" }, want: "foreign" },
    { when: "two VMs have the UUID", given: [...healthy(), vm({ name: "x", uid: "vm-2" })], ids: full, want: "AmbiguousVm" },
    { when: "identifiers point at two VMs", given: [...healthy(), vm({ name: "x", uid: "vm-2", uuid: OTHER })], ids: { ...full, systemUuid: OTHER }, want: "AmbiguousVm" },
    { when: "the VM of that name has another UUID", ids: { ...full, systemUuid: OTHER }, want: "CluesDisagree" },
    { when: "only a clone of the VM is left", given: [vm({ name: "clone" })], ids: full, want: "CluesDisagree" },
    { when: "the VM is another tenant's", given: [vm({ cluster: "b" }), vmi()], ids: full, want: "OutsideSelector" },
  ])("$when: $want", async ({ given = healthy(), ids, want }) => {
    const rig = new Rig().set(given);
    if (watching) await rig.watch();
    const answer = await rig.provider.identify(identifiersOf(ids as NodeIdentifiers), fresh);
    expect(answer.kind === "matched" ? answer.vm.id : answer.kind === "unknown" ? answer.reason : answer.kind).toBe(want);
  });
});

it("an outage is unknown for a node that may be ours, and no concern of one that names another cloud", async () => {
  const rig = new Rig().set(healthy());
  rig.before = () => {
    throw new KubeError("denied", "403");
  };
  const identify = (ids: Partial<NodeIdentifiers>) => rig.provider.identify(identifiersOf(ids), true);
  expect(await identify(full)).toMatchObject({ kind: "unknown", reason: "ProviderError" });
  expect(await identify({ systemUuid: OTHER })).toMatchObject({ kind: "unknown", reason: "ProviderError" });
  expect(await identify({ providerId: `vsphere://${OTHER}`, systemUuid: OTHER })).toEqual({ kind: "foreign" });
});

it.each(["", "w0", "../x/vm-1", "w0/a b", "?name:..", "?x:y"])("the recorded id %j leads to no request", async (id) => {
  const rig = new Rig().set(healthy());
  expect(await rig.inspect({}, { id, name: "w0" })).toMatchObject({ state: "unknown", reason: "BadRecord" });
  expect(rig.reads).toEqual([]);
});
