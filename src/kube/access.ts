import type { KubeClient } from "./client.ts";

export interface Access {
  verb: string;
  group: string;
  resource: string;
  subresource?: string;
  namespace?: string;
  name?: string;
}

export const ONLY_ASKED = "Granted by RBAC; not tried.";

const SELF_REVIEWS = { apiVersion: "authorization.k8s.io/v1", plural: "selfsubjectaccessreviews" };

/** Those of `wanted` that the client's own account lacks. A review stores nothing. */
export async function missingAccess(client: KubeClient, wanted: readonly Access[]): Promise<Access[]> {
  const allowed = await Promise.all(
    wanted.map(async (resourceAttributes) => {
      const body = {
        apiVersion: SELF_REVIEWS.apiVersion,
        kind: "SelfSubjectAccessReview",
        spec: { resourceAttributes },
      };
      const review = await client.create<{ status?: { allowed?: boolean } }>(SELF_REVIEWS, {}, body);
      return review.status?.allowed === true;
    }),
  );
  return wanted.filter((_, index) => !allowed[index]);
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
