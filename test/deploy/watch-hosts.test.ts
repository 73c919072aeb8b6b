/** The chart's placement for `watch-hosts`. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parseHostsConfig } from "../../src/hosts/config.ts";
import { hostPermissions } from "../../src/hosts/permissions.ts";
import { REPO } from "../lab/process.ts";
import { objectsOf, ofKind, render } from "./chart.ts";

const bmc = (address: string, secretRef: object = { name: "bmc" }) => ({ address, secretRef });
const configOf = (objects: any[]) => parseHostsConfig(ofKind(objects, "ConfigMap").data["config.yaml"], "the chart");
const line = (...parts: (string | undefined)[]) => parts.filter(Boolean).join(" ");

function granted(objects: any[]): string[] {
  const all = objects.flatMap(({ metadata, rules = [] }) =>
    rules.flatMap(({ apiGroups: [group], resources, verbs, resourceNames = [undefined] }) =>
      resources.flatMap((resource) =>
        verbs.flatMap((verb) => resourceNames.map((name) => line(verb, group, resource, metadata.namespace, name))),
      ),
    ),
  );
  return all.toSorted((a, b) => a.localeCompare(b));
}

function needed(objects: any[]): string[] {
  const all = hostPermissions(configOf(objects))
    .flatMap(({ access }) => access)
    .map(({ verb, group, resource, subresource, namespace, name }) =>
      line(verb, group, subresource ? `${resource}/${subresource}` : resource, namespace, name),
    );
  return [...new Set(all)].toSorted((a, b) => a.localeCompare(b));
}

test("its roles are exactly what the code asks for, with every source and in the plain manifests", async () => {
  const config = {
    redfish: [
      bmc("https://a.example"),
      bmc("https://b.example"),
      bmc("https://c.example", { namespace: "default", name: "c" }),
    ],
    fenceAgentsRemediation: { namespace: "medik8s", agents: ["fence_ipmilan"] },
    maxUnhealthy: 0,
    tenantTimeout: "30s",
  };
  const objects = await render("watch-hosts", { config }, "guards");
  expect(granted(objects)).toEqual(needed(objects));
  expect(granted(objects)).toContain("get secrets guards bmc");
  expect(configOf(objects).policy).toMatchObject({ maxUnhealthy: { count: 0 }, tenantTimeout: 30_000 });
  expect(new Set(objects.map(({ metadata }) => metadata.name))).toEqual(new Set(["nodebridge-watch-hosts"]));
  expect(objects.filter(({ kind }) => /Job|Definition/.test(kind))).toEqual([]);

  const plain = ["rbac", "config"].flatMap((file) =>
    objectsOf(readFileSync(join(REPO, `deploy/watch-hosts/${file}.yaml`), "utf8")),
  );
  expect(granted(plain)).toEqual(needed(plain));
});

test("observing, it may write only Events and its Lease; its network policy lets it reach each BMC", async () => {
  const redfish = ["https://192.0.2.7", "https://[2001:db8::7]:8443", "https://a.example", "https://b.example"].map(
    (each) => bmc(each),
  );
  const networkPolicy = { enabled: true, egress: [{ ports: [{ port: 6443 }] }] };
  const objects = await render("watch-hosts", { config: { mode: "observe", redfish }, networkPolicy });
  expect(granted(objects).filter((each) => !/^(get|list|watch) /.test(each))).toEqual([
    "create coordination.k8s.io leases kube-system",
    "create events default",
    "update coordination.k8s.io leases kube-system nodebridge-watch-hosts",
  ]);
  expect(ofKind(objects, "NetworkPolicy").spec.egress).toEqual([
    ...networkPolicy.egress,
    { ports: [{ port: 443 }], to: [{ ipBlock: { cidr: "192.0.2.7/32" } }] },
    { ports: [{ port: 8443 }], to: [{ ipBlock: { cidr: "2001:db8::7/128" } }] },
    { ports: [{ port: 443 }] },
  ]);
});

test.each([
  ["watch-hosts", { fullnameOverride: "nodebridge-hosts" }, /tenants are bound to/],
  ["watch-hosts", { config: { policy: { powerOffAfter: "5m" } } }, /config.policy is a bridge's key/],
  ["watch-hosts", { api: { enabled: true, tlsSecretName: "tls" } }, /no trigger API/],
  ["kubevirt", { config: { forceOffAfter: "5m" } }, /key of placement watch-hosts/],
])("the %s example refuses %j", async (example, values, message) => {
  await expect(render(example, values)).rejects.toThrow(message);
});
