/** The chart beside a hosted control plane, as far as it can be judged without a cluster. */
import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parseEnrollment } from "../../src/enroll/objects.ts";
import { REPO } from "../lab/process.ts";
import { objectsOf, ofKind, permissions, render } from "./chart.ts";

const ADMIN = { adminKubeconfigSecret: { name: "b-kubeconfig" } };
const enrolling = (values: object = {}) => render("hosted", { hosted: ADMIN, ...values }, "tenant-b");
const enrolled = (objects: any[]) => objects.find(({ data }) => data?.["objects.json"]).data["objects.json"];
const itemsOf = (objects: any[]) => ofKind(objects, "Deployment").spec.template.spec.volumes[1].secret.items;

function grantedTo(account: string, objects: any[]): string[] {
  const bindings = objects.filter(({ subjects }) => subjects?.some(({ name }) => name === account));
  return permissions(objects.filter(({ metadata }) => bindings.some(({ roleRef }) => roleRef.name === metadata.name)));
}

test("no example or Role names a tenant's namespace, and an unedited example reads only its own", async () => {
  // A ClusterRoleBinding has to name one, and scripts written for 0.1.0 replace that name with sed.
  const exclude = ["deploy/infra/kubevirt-hosts.yaml"];
  for (const file of globSync("deploy/{examples,infra}/*.yaml", { cwd: REPO, exclude })) {
    expect([file, JSON.stringify(objectsOf(readFileSync(join(REPO, file), "utf8"))).match(/tenant-/)]).toEqual([
      file,
      null,
    ]);
  }
  for (const example of ["hosted", "kubevirt"]) {
    const granted = permissions(await render(example, {}, "tenant-b"));
    expect(granted.filter((each) => each.includes("secrets"))).toEqual(["get secrets tenant-b nodebridge-infra"]);
  }
});

test("only the Jobs may read the administrator's kubeconfig, and no pod mounts it", async () => {
  const objects = await enrolling();
  expect(new Set(objects.map(({ metadata }) => metadata.namespace))).toEqual(new Set(["tenant-b"]));
  expect(grantedTo("nodebridge", objects)).toEqual(["get secrets tenant-b nodebridge-infra"]);
  expect(grantedTo("nodebridge-cleanup", objects)).toEqual(["get secrets tenant-b b-kubeconfig"]);
  expect(grantedTo("nodebridge-enroll", objects)).toEqual([
    "get secrets tenant-b b-kubeconfig",
    "get secrets tenant-b nodebridge-account",
    "patch secrets tenant-b nodebridge-account",
  ]);
  const pods = objects.flatMap(({ spec }) => (spec?.jobTemplate?.spec ?? spec)?.template?.spec ?? []);
  expect(pods.flatMap(({ volumes }) => volumes.flatMap(({ secret }) => secret?.secretName ?? []))).toEqual([
    "nodebridge-account",
  ]);
});

test("one release installs in the tenant what placement tenant would, whatever its own account is", async () => {
  const values = { config: { policy: { deleteNodeAfter: "1h" } }, cleanup: { enabled: false } };
  const own = { serviceAccount: { create: false, name: "own" }, rbac: { create: false } };
  const objects = JSON.parse(enrolled(await enrolling({ ...values, ...own })));
  const wanted = await render("hosted", { ...values, placement: "tenant" });
  expect(objects).toHaveLength(wanted.length);
  expect(objects).toEqual(expect.arrayContaining(wanted));
});

test("an upgrade runs a new Job, and its pods wait for that only if the tenant's objects change", async () => {
  const changes = [{}, { image: { tag: "next" } }, { config: { mode: "observe" } }];
  const [first, image, roles] = await Promise.all(changes.map(enrolling));
  expect(new Set([first, image, roles].map((objects) => ofKind(objects!, "Job").metadata.name)).size).toBe(3);
  expect(itemsOf(image!)).toEqual(itemsOf(first!));
  expect(itemsOf(roles!)).not.toEqual(itemsOf(first!));
});

test.each([
  [{ extraSecretRefs: [{ name: "b-kubeconfig" }] }, /the bridge must not read/],
  [{ serviceAccount: { name: "nodebridge-enroll" } }, /reads the administrator's kubeconfig/],
  [{ hosted: { ...ADMIN, tokenLifetime: "5m" } }, /tokenLifetime/],
])("%j is refused", async (values, message) => {
  await expect(enrolling(values)).rejects.toThrow(message);
});

test.each(["", "{}", "[]", '[{"kind":"Pod","metadata":{"name":"a"}}]'])(
  "%j is no list of objects to enroll",
  (text) => {
    expect(() => parseEnrollment(text, "a.json")).toThrow(/^a.json is not a JSON list/);
  },
);

test("an upgrade with --reuse-values, which lacks the values that are new, keeps the given kubeconfig", async () => {
  const objects = await render("hosted", { hosted: { adminKubeconfigSecret: null, tokenLifetime: null } });
  expect(ofKind(objects, "Deployment").spec.template.spec.volumes[1].secret).toEqual({
    secretName: "nodebridge-workload",
  });
});

test("enrolment makes a Role in each namespace of releaseLeasesIn, and none in the management cluster", async () => {
  const objects = await enrolling({ config: { policy: { releaseLeasesIn: ["csi", "dns"] } } });
  const patches = (all: any[]) => permissions(all).filter((each) => each.startsWith("patch leases"));
  expect(patches(parseEnrollment(enrolled(objects), "").objects)).toEqual(["patch leases csi", "patch leases dns"]);
  expect(patches(objects)).toEqual([]);
});
