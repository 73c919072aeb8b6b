/** What a hosted bridge needs in the workload cluster: applies the chart's objects, and removes those of the past. */
import * as z from "zod";
import { NODES } from "../cluster/objects.ts";
import { TAINT_OWNER } from "../cluster/taints.ts";
import type { KubeClient, KubeObject } from "../kube/client.ts";
import { ignoring } from "../kube/errors.ts";
import type { Resource } from "../kube/paths.ts";
import type { ObjectRef } from "../provider/interface.ts";
import { ConfigError } from "../support/errors.ts";

/** Its value is the name of the account, or empty on an object that outlives the release. */
const OWNER = "nodebridge.io/enrolled";
/** Where Helm would look the names up, which it can do only in the cluster of the release. */
const TAINTED_NODES = "$(TAINTED_NODES)";
const RBAC = "rbac.authorization.k8s.io/v1";

/** In the order of removal: the account first, which ends its tokens. */
export const KINDS = {
  ServiceAccount: { apiVersion: "v1", plural: "serviceaccounts" },
  ClusterRoleBinding: { apiVersion: RBAC, plural: "clusterrolebindings" },
  RoleBinding: { apiVersion: RBAC, plural: "rolebindings" },
  ClusterRole: { apiVersion: RBAC, plural: "clusterroles" },
  Role: { apiVersion: RBAC, plural: "roles" },
  CustomResourceDefinition: { apiVersion: "apiextensions.k8s.io/v1", plural: "customresourcedefinitions" },
} satisfies Record<string, Resource>;

const texts = z.record(z.string(), z.string()).optional();
const manifest = z.looseObject({
  kind: z.literal(Object.keys(KINDS) as (keyof typeof KINDS)[]),
  metadata: z.object({ name: z.string(), namespace: z.string().optional(), labels: texts, annotations: texts }),
  rules: z.array(z.looseObject({ resourceNames: z.array(z.string()).optional() })).optional(),
});
type Manifest = z.output<typeof manifest>;

export interface Enrollment {
  objects: Manifest[];
  account: ObjectRef;
}

/** The workload cluster may yet get there by itself. */
export class NotYet extends Error {}

export function parseEnrollment(text: string, origin: string): Enrollment {
  try {
    const objects = z.array(manifest).parse(JSON.parse(text));
    const { namespace, name } = objects.find(({ kind }) => kind === "ServiceAccount")?.metadata ?? {};
    if (namespace && name) return { objects, account: { namespace, name } };
  } catch {
    // Said below.
  }
  throw new ConfigError(`${origin} is not a JSON list of a ServiceAccount, roles and CRDs. Use the chart's own file.`);
}

const titleOf = (kind: string, { namespace, name }: Manifest["metadata"]): string =>
  `${kind} ${namespace === undefined ? "" : `${namespace}/`}${name}`;

/** Writes nothing unless every name is free or ours: the same names may be those of another installation. */
export async function applyObjects(tenant: KubeClient, { objects, account }: Enrollment): Promise<void> {
  const found = await Promise.all(objects.map(({ kind, metadata }) => tenant.get(KINDS[kind], metadata)));
  for (const [index, { kind, metadata }] of objects.entries()) {
    const present = found[index]?.metadata;
    if (!present || kind === "CustomResourceDefinition" || present.labels?.[OWNER] === account.name) continue;
    throw new ConfigError(
      `The workload cluster has a ${titleOf(kind, metadata)} of another installation. ` +
        `Uninstall that one, or set the chart's fullnameOverride.`,
    );
  }
  for (const [index, object] of objects.entries()) {
    const { kind, metadata } = object;
    const kept = metadata.annotations?.["helm.sh/resource-policy"] === "keep";
    const labels = { ...metadata.labels, [OWNER]: kept ? "" : account.name };
    const uid = found[index]?.metadata.uid;
    const body = { ...object, metadata: { ...metadata, labels, uid }, rules: await rulesOf(tenant, object) };
    if (uid) await tenant.patch(KINDS[kind], metadata, body);
    else await tenant.create(KINDS[kind], { namespace: metadata.namespace }, body);
  }
}

/** R7: an observing bridge may patch the Nodes that have its taint. A rule that names none would cover all. */
async function rulesOf(tenant: KubeClient, { rules }: Manifest): Promise<Manifest["rules"]> {
  const open = rules?.find(({ resourceNames }) => resourceNames?.includes(TAINTED_NODES));
  if (!rules || !open) return rules;
  const resourceNames: string[] = [];
  await tenant.listPages(NODES, {}, (nodes) => {
    for (const { metadata } of nodes) if (metadata.annotations?.[TAINT_OWNER]) resourceNames.push(metadata.name);
  });
  const others = rules.filter((rule) => rule !== open);
  return resourceNames.length > 0 ? [...others, { ...open, resourceNames }] : others;
}

export async function assertServed(tenant: KubeClient, { objects }: Enrollment): Promise<void> {
  type Definition = KubeObject & { status?: { conditions?: { type: string; status: string }[] | null } };
  for (const { kind, metadata } of objects.filter((each) => each.kind === "CustomResourceDefinition")) {
    const conditions = (await tenant.get<Definition>(KINDS[kind], metadata))?.status?.conditions;
    if (conditions?.some(({ type, status }) => type === "Established" && status === "True")) continue;
    throw new NotYet(`${titleOf(kind, metadata)} is not established`);
  }
}

/** Deletes what was applied for this account and is not among `objects`, and gives the titles. */
export async function pruneObjects(tenant: KubeClient, { objects, account }: Enrollment): Promise<string[]> {
  const wanted = new Set(objects.map(({ kind, metadata }) => titleOf(kind, metadata)));
  const removed: string[] = [];
  for (const [kind, resource] of Object.entries(KINDS)) {
    for (const { metadata } of await tenant.list(resource, { labelSelector: `${OWNER}=${account.name}` })) {
      if (wanted.has(titleOf(kind, metadata))) continue;
      await tenant.delete(resource, metadata, { preconditions: { uid: metadata.uid } }).catch(ignoring("notFound"));
      removed.push(titleOf(kind, metadata));
    }
  }
  return removed;
}
