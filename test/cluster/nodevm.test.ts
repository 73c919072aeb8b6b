import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { readMemory as kubevirt } from "../../providers/kubevirt/memory.ts";
import { readMemory as vsphere } from "../../providers/vsphere/memory.ts";
import { attacherFinalizer, attachmentName } from "../../src/cluster/objects.ts";
import { sameValue, slimRecord } from "../../src/cluster/nodevm.ts";

const MEMORY_READERS = { kubevirt, vsphere };
const metadata = { name: "n", uid: "u", resourceVersion: "1" };

it("ships the CRD that the code's shapes give", () => {
  const generated = execFileSync(process.execPath, ["scripts/crd.ts"], { encoding: "utf8" });
  expect(readFileSync("deploy/crds/nodevms.yaml", "utf8")).toBe(generated);
});

// Records as version 0.1.0 stored them. Never edit the file: a later version must still open it.
it("opens stored records whole, with each provider's memory", () => {
  const stored = JSON.parse(readFileSync("test/cluster/stored-v1alpha1.json", "utf8"));
  expect(stored.map(({ status }) => status.vm.provider)).toEqual(Object.keys(MEMORY_READERS));
  for (const raw of stored) {
    const { provider, memory, id } = raw.status.vm;
    expect(slimRecord(raw).status).toEqual(raw.status);
    expect(MEMORY_READERS[provider](memory, id)).toBeDefined();
  }
});

it("drops a part that has lost its shape", () => {
  const edited = { metadata, spec: { request: { powerOff: true } }, status: { vm: "worker-1" } };
  expect(slimRecord(edited)).toMatchObject({ request: undefined, status: {} });
});

it("F20 loses only the field whose value it does not know", () => {
  const [stored] = JSON.parse(readFileSync("test/cluster/stored-v1alpha1.json", "utf8"));
  const read = (change) => {
    const status = structuredClone(stored.status);
    change(status);
    return slimRecord({ metadata, status }).status;
  };
  const { phase: _phase, ...rest } = stored.status;
  const { outcome: _outcome, ...recovery } = stored.status.recoveries[0];
  const finding = { kind: "pod", subject: "s", reason: "R", message: "m", remedy: "r", since: "T" };

  expect(read((status) => (status.phase = "Hibernating"))).toEqual(rest);
  expect(read((status) => (status.recoveries[0].outcome = "Abandoned")).recoveries![0]).toEqual(recovery);
  expect(read((status) => (status.findings = [{ ...finding, kind: "host" }, 7, finding])).findings).toEqual([finding]);
  expect(read((status) => (status.later = ["new"]))).toEqual({ ...stored.status, later: ["new"] });
  expect(slimRecord({ metadata, status: "text" }).status).toEqual({});
});

it("compares records as JSON would", () => {
  expect(sameValue({ a: [1, { b: 2 }], c: undefined }, { a: [1, { b: 2, d: undefined }] })).toBe(true);
  expect([sameValue({ a: [1] }, { a: [1, 2] }), sameValue({ a: 1 }, {}), sameValue({}, undefined)]).toEqual([
    false,
    false,
    false,
  ]);
});

it("names finalizers and attachments as Kubernetes does", () => {
  expect(attacherFinalizer("csi.kubevirt.io")).toBe("external-attacher/csi-kubevirt-io");
  expect(attachmentName("a", "b", "c")).toBe("csi-ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
});

it.each([
  [{ a: 1, b: undefined }, { a: 1, c: undefined }, true],
  [{ a: [{ b: 1, c: 2 }] }, { a: [{ c: 2, b: 1 }] }, true],
  [{ a: 1 }, { a: 1, b: 2 }, false],
  [{ a: 1, b: undefined }, { a: 1, b: null }, false],
  [{ a: 1 }, { b: 1 }, false],
  [[1], [1, 2], false],
  [[1, 2], [2, 1], false],
])("compares %j and %j as JSON, either way round", (a, b, same) => {
  expect([sameValue(a, b), sameValue(b, a)]).toEqual([same, same]);
});
