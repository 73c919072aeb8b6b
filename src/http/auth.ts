/** The workload cluster says who a caller is and what they may do. Nothing is cached, so a revocation counts at once. */
import { NODE_VMS } from "../cluster/nodevm.ts";
import { type Access, rulesFor } from "../kube/access.ts";
import type { KubeClient } from "../kube/client.ts";
import { Problem } from "./problem.ts";

const TOKEN_REVIEWS = { apiVersion: "authentication.k8s.io/v1", plural: "tokenreviews" };
const ACCESS_REVIEWS = { apiVersion: "authorization.k8s.io/v1", plural: "subjectaccessreviews" };
const [GROUP = ""] = NODE_VMS.apiVersion.split("/");

export interface Caller {
  username: string;
  uid?: string;
  groups?: string[];
  extra?: Record<string, string[]>;
}

export type Right = Pick<Access, "verb" | "subresource" | "name">;

export class Authorizer {
  readonly #client: Pick<KubeClient, "create">;

  constructor(client: Pick<KubeClient, "create">) {
    this.#client = client;
  }

  async authenticate(authorization: string | undefined): Promise<Caller> {
    const token = /^Bearer +(\S+) *$/i.exec(authorization ?? "")?.[1];
    if (token === undefined) throw unauthenticated("The request has no bearer token.");
    const body = { apiVersion: TOKEN_REVIEWS.apiVersion, kind: "TokenReview", spec: { token } };
    type Review = { status?: { authenticated?: boolean; user?: Caller } };
    const { status } = await this.#client.create<Review>(TOKEN_REVIEWS, {}, body);
    if (status?.authenticated === true && status.user?.username) return status.user;
    throw unauthenticated("The cluster does not accept this token.");
  }

  async authorize({ username, uid, groups, extra }: Caller, right: Right): Promise<void> {
    const resourceAttributes = { ...right, group: GROUP, resource: NODE_VMS.plural };
    const spec = { user: username, uid, groups, extra, resourceAttributes };
    const body = { apiVersion: ACCESS_REVIEWS.apiVersion, kind: "SubjectAccessReview", spec };
    const { status } = await this.#client.create<{ status?: { allowed?: boolean } }>(ACCESS_REVIEWS, {}, body);
    if (status?.allowed === true) return;
    throw new Problem(403, {
      reason: "Forbidden",
      message: `${username} may not ${right.verb} ${[NODE_VMS.plural, right.subresource].filter(Boolean).join("/")}.`,
      remedy: `Bind a ClusterRole with this rule: ${rulesFor([{ ...resourceAttributes, name: undefined }]).join()}`,
    });
  }
}

function unauthenticated(message: string): Problem {
  const remedy = 'Send "Authorization: Bearer TOKEN", with a token such as "kubectl create token ACCOUNT" gives.';
  return new Problem(401, { reason: "Unauthorized", message, remedy }, { "www-authenticate": "Bearer" });
}
