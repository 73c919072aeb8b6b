/** RBAC: what an account needs, which of it is missing, and the rules that would grant it. */
import type { CheckResult, ObjectRef } from "../provider/interface.ts";
import type { KubeClient } from "./client.ts";

export interface Access {
  verb: string;
  group: string;
  resource: string;
  subresource?: string;
  namespace?: string;
  name?: string;
}

/** One line of `nodebridge check`. */
export interface Permission {
  subject: string;
  access: Access[];
  /** What is lost without it. */
  without: string;
  optional?: boolean;
}

export const READ = ["get", "list", "watch"];

/** `path` is a resource, or `resource/subresource`. */
export function allow(verbs: string[], group: string, path: string, where?: Partial<ObjectRef>): Access[] {
  const [resource = "", subresource] = path.split("/");
  return verbs.map((verb) => ({ verb, group, resource, subresource, ...where }));
}

/** The status of a review of who someone is or what they may do, which the server answers and does not store. */
export async function review<Status = { allowed?: boolean }>(
  client: Pick<KubeClient, "create">,
  kind: "TokenReview" | "SelfSubjectReview" | "SubjectAccessReview" | "SelfSubjectAccessReview",
  spec?: object,
): Promise<Status | undefined> {
  const apiVersion = kind.endsWith("AccessReview") ? "authorization.k8s.io/v1" : "authentication.k8s.io/v1";
  const resource = { apiVersion, plural: `${kind.toLowerCase()}s` };
  return (await client.create<{ status?: Status }>(resource, {}, { apiVersion, kind, spec })).status;
}

/** Those of `wanted` that the client's own account lacks. */
export async function missingAccess(client: KubeClient, wanted: readonly Access[]): Promise<Access[]> {
  const reviews = wanted.map((resourceAttributes) => review(client, "SelfSubjectAccessReview", { resourceAttributes }));
  const statuses = await Promise.all(reviews);
  return wanted.filter((_, index) => statuses[index]?.allowed !== true);
}

/** `addTo` gives the line above the rules that are missing in a namespace, or in the whole cluster. */
export function checkPermission(
  { subject, without, optional }: Permission,
  missing: readonly Access[],
  addTo: (namespace: string | undefined) => string,
): CheckResult {
  if (missing.length === 0) return { status: "ok", subject, message: "Granted by RBAC; not tried." };
  const remedy = [...new Set(missing.map(({ namespace }) => namespace))]
    .flatMap((namespace) => [addTo(namespace), ...rulesFor(missing.filter((each) => each.namespace === namespace))])
    .join("\n");
  return { status: optional ? "warning" : "failed", subject, message: `Not granted in full, so ${without}.`, remedy };
}

/** The RBAC rules that grant `missing`, one YAML list item a line, ready to paste under `rules:`. */
export function rulesFor(missing: readonly Access[]): string[] {
  const verbs = new Map<string, string[]>();
  for (const { verb, group, resource, subresource, name } of missing) {
    const names = name === undefined ? "" : `, resourceNames: ["${name}"]`;
    const target = `apiGroups: ["${group}"], resources: ["${resource}${subresource ? `/${subresource}` : ""}"]${names}`;
    verbs.set(target, [...(verbs.get(target) ?? []), `"${verb}"`]);
  }
  return [...verbs].map(([target, list]) => `- {${target}, verbs: [${list.join(", ")}]}`);
}
