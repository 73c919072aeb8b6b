/** Makes a bare API server look like a KubeVirt cluster, with the accounts that deploy/infra ships. */
import { readFileSync } from "node:fs";
import { request } from "node:https";
import { join } from "node:path";
import { stringify } from "yaml";
import type { AuditEntry } from "../audit.ts";
import type { ControlPlane } from "../control-plane.ts";
import { REPO } from "../process.ts";
import { eventually } from "../wait.ts";
import { NAMESPACE } from "./objects.ts";

export const ACCOUNTS = {
  full: "nodebridge",
  readOnly: "nodebridge-read-only",
  namespaceOnly: "nodebridge-no-hosts",
  noPatch: "nodebridge-no-patch",
};
const SHIPPED = ["kubevirt.yaml", "kubevirt-read-only.yaml", "kubevirt-hosts.yaml"];
const RBAC = "rbac.authorization.k8s.io";

const listOf = (items: object[]) => stringify({ apiVersion: "v1", kind: "List", items });

/** A namespace for VMs, and the accounts of its bridge. */
export async function installTenant(plane: ControlPlane, namespace: string): Promise<void> {
  const inNamespace = (name: string) => ({ name, namespace });
  const account = (name: string, ...roles: string[]) => [
    { apiVersion: "v1", kind: "ServiceAccount", metadata: inNamespace(name) },
    ...roles.map((role) => ({
      apiVersion: `${RBAC}/v1`,
      kind: "RoleBinding",
      metadata: inNamespace(`${name}-${role}`),
      roleRef: { apiGroup: RBAC, kind: "Role", name: role },
      subjects: [{ kind: "ServiceAccount", name }],
    })),
  ];
  const objects = [
    { apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } },
    // The shipped Role without the optional ClusterRole.
    ...account(ACCOUNTS.namespaceOnly, "nodebridge"),
    // What Harvester grants before 1.8.
    ...account(ACCOUNTS.noPatch, "nodebridge-read-only", "removevolume"),
    {
      apiVersion: `${RBAC}/v1`,
      kind: "Role",
      metadata: inNamespace("removevolume"),
      rules: [
        { apiGroups: ["subresources.kubevirt.io"], resources: ["virtualmachines/removevolume"], verbs: ["update"] },
      ],
    },
  ];
  const shipped = SHIPPED.map((file) => readFileSync(join(REPO, "deploy/infra", file), "utf8"));
  // As the file's own comment, and scripts written for the first release, do.
  const named = shipped.map((text) => text.replaceAll("tenant-a", namespace));
  await plane.apply([listOf(objects), ...named].join("---\n"), namespace);
}

export async function install(plane: ControlPlane, virtApiPort: number): Promise<void> {
  const objects = [
    definition("kubevirt.io", "v1", "VirtualMachine", true),
    definition("kubevirt.io", "v1", "VirtualMachineInstance", false),
    definition("cdi.kubevirt.io", "v1beta1", "DataVolume", true),
    {
      apiVersion: "v1",
      kind: "Service",
      metadata: { name: "virt-api", namespace: "default" },
      spec: { type: "ExternalName", externalName: "127.0.0.1" },
    },
  ];
  await plane.apply(listOf(objects));
  await installTenant(plane, NAMESPACE);
  await plane.admin.create(
    { apiVersion: "apiregistration.k8s.io/v1", plural: "apiservices" },
    {},
    {
      metadata: { name: "v1.subresources.kubevirt.io" },
      spec: {
        group: "subresources.kubevirt.io",
        version: "v1",
        groupPriorityMinimum: 1000,
        versionPriority: 15,
        insecureSkipTLSVerify: true,
        service: { namespace: "default", name: "virt-api", port: virtApiPort },
      },
    },
  );
  await untilSubresourcesServed(plane);
}

/** Calls `RESOURCE/NAME/ACTION` through the API server, as its administrator. Gives the status code. */
export function callSubresource(plane: ControlPlane, path: string, body = {}, accept = "*/*"): Promise<number> {
  const url = `${plane.url}/apis/subresources.kubevirt.io/v1/namespaces/${NAMESPACE}/${path}`;
  const headers = { accept, authorization: `Bearer ${plane.adminToken}`, "content-type": "application/json" };
  const call = () =>
    new Promise<number>((resolve, reject) => {
      request(url, { method: "PUT", headers, ca: plane.caPem }, (reply) => resolve(reply.resume().statusCode!))
        .on("error", reject)
        .end(JSON.stringify(body));
    });
  // After a probe that a busy machine answered late, the API server forwards nothing until the next.
  const forwarded = async () => {
    const code = await call();
    if (code === 503) throw new Error("The API server takes virt-api to be unavailable.");
    return code;
  };
  return eventually(forwarded, { what: path });
}

export async function untilSubresourcesServed(plane: ControlPlane): Promise<void> {
  // A 404 could be the API server's own.
  const answers = async () => (await callSubresource(plane, "virtualmachines/no-such-vm/removevolume")) === 400;
  await eventually(answers, { what: "virt-api to be reachable through the API server" });
}

export function actionOf({ verb, resource, subresource, body }: AuditEntry) {
  if (subresource === "stop") return "powerOff";
  if (subresource === "start") return "powerOn";
  if (subresource === "removevolume") return "detach";
  if (verb === "delete" && resource === "virtualmachineinstances") return "deleteInstance";
  if (verb !== "patch" || !Array.isArray(body)) return "other";
  const detaches = body.some(({ path, value }) => path.startsWith("/spec/template/") || value === "Halted");
  return detaches ? "detach" : "powerOn";
}

export function definition(group: string, version: string, kind: string, hasStatus: boolean): object {
  const plural = `${kind.toLowerCase()}s`;
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  const shortNames = { VirtualMachine: ["vm"], VirtualMachineInstance: ["vmi"] }[kind];
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${plural}.${group}` },
    spec: {
      group,
      scope: "Namespaced",
      names: { kind, plural, shortNames },
      versions: [{ name: version, served: true, storage: true, schema, subresources: hasStatus ? { status: {} } : {} }],
    },
  };
}
