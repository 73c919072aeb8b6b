/** The workload cluster says who a caller is and what they may do. Nothing is cached, so a revocation counts at once. */
import { NODE_VMS } from "../cluster/nodevm.ts";
import { type Access, review, rulesFor } from "../kube/access.ts";
import type { KubeClient } from "../kube/client.ts";
import { Problem } from "./problem.ts";

const [GROUP = ""] = NODE_VMS.apiVersion.split("/");

export interface Caller {
  username: string;
  uid?: string;
  groups?: string[];
  extra?: Record<string, string[]>;
}

export class Authorizer {
  readonly #client: Pick<KubeClient, "create">;

  constructor(client: Pick<KubeClient, "create">) {
    this.#client = client;
  }

  async authenticate(authorization: string | undefined): Promise<Caller> {
    const token = /^Bearer +(\S+) *$/i.exec(authorization ?? "")?.[1];
    if (token === undefined) throw unauthenticated("The request has no bearer token.");
    const status = await review<{ authenticated?: boolean; user?: Caller }>(this.#client, "TokenReview", { token });
    if (status?.authenticated === true && status.user?.username) return status.user;
    throw unauthenticated("The cluster does not accept this token.");
  }

  async authorize(caller: Caller, access: Pick<Access, "verb" | "subresource" | "name">): Promise<void> {
    const { username, uid, groups, extra } = caller;
    const resourceAttributes = { ...access, group: GROUP, resource: NODE_VMS.plural };
    const spec = { user: username, uid, groups, extra, resourceAttributes };
    if ((await review(this.#client, "SubjectAccessReview", spec))?.allowed === true) return;
    throw new Problem(403, {
      reason: "Forbidden",
      message: `${username} may not ${access.verb} ${[NODE_VMS.plural, access.subresource].filter(Boolean).join("/")}.`,
      remedy: `Bind a ClusterRole with this rule: ${rulesFor([{ ...resourceAttributes, name: undefined }]).join()}`,
    });
  }
}

function unauthenticated(message: string): Problem {
  const remedy = 'Send "Authorization: Bearer TOKEN", with a token such as "kubectl create token ACCOUNT" gives.';
  return new Problem(401, { reason: "Unauthorized", message, remedy }, { "www-authenticate": "Bearer" });
}
