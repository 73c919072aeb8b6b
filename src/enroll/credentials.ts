/** From the kubeconfig of the workload cluster's administrator to one of the bridge's own account. */
import { createSources } from "../config/sources.ts";
import { review } from "../kube/access.ts";
import { KubeClient } from "../kube/client.ts";
import { kubeconfigConnection } from "../kube/connection.ts";
import { ignoring } from "../kube/errors.ts";
import { parseKubeconfigs } from "../kube/kubeconfig.ts";
import { fromObject, type KeyRef } from "../provider/config.ts";
import type { ObjectRef } from "../provider/interface.ts";
import type { Document } from "../support/decode.ts";
import { ConfigError } from "../support/errors.ts";
import { KINDS } from "./objects.ts";

export const SECRETS = { apiVersion: "v1", plural: "secrets" };
/** Cluster API's; Kamaji's, first with the address inside the management cluster; Kubermatic's and HyperShift's. */
const ADMIN_KEYS = ["value", "admin.svc", "admin.conf", "kubeconfig"];

/** Undefined if there is no such Secret. */
export async function readAdminKubeconfig(home: KubeClient, ref: KeyRef): Promise<Document | undefined> {
  if (!(await home.get(SECRETS, ref))) return undefined;
  const { text, origin } = await fromObject(createSources(home, "."), "Secret", ref, ADMIN_KEYS);
  // R12: it was found in a cluster.
  return { text, origin: { ...origin, untrusted: true } };
}

export async function using<T>(kubeconfig: Document, work: (client: KubeClient) => Promise<T>): Promise<T> {
  const client = new KubeClient(kubeconfigConnection([kubeconfig]));
  return work(client).finally(() => client.close());
}

/** The administrator's server and CA, with a new token of `account` that the server has been seen to take. */
export async function issueKubeconfig(
  tenant: KubeClient,
  admin: Document,
  account: ObjectRef,
  lifetimeMs: number,
): Promise<{ text: string; expires: string }> {
  const { status } = await tenant.create<{ status: { token: string; expirationTimestamp: string } }>(
    KINDS.ServiceAccount,
    { ...account, subresource: "token" },
    {
      apiVersion: "authentication.k8s.io/v1",
      kind: "TokenRequest",
      spec: { expirationSeconds: Math.ceil(lifetimeMs / 1000) },
    },
  );
  const text = JSON.stringify({
    apiVersion: "v1",
    kind: "Config",
    clusters: [{ name: "workload", cluster: parseKubeconfigs([admin]).cluster }],
    users: [{ name: account.name, user: { token: status.token } }],
    contexts: [{ name: "workload", context: { cluster: "workload", user: account.name } }],
    "current-context": "workload",
  });
  const seen = await using({ text, origin: admin.origin }, (client) =>
    review<{ userInfo?: { username?: string } }>(client, "SelfSubjectReview").catch(ignoring("unauthorized", "denied")),
  );
  if (seen?.userInfo?.username !== `system:serviceaccount:${account.namespace}:${account.name}`) {
    throw new ConfigError(
      `${tenant.connection.server} does not take a token of ServiceAccount ${account.namespace}/${account.name}. ` +
        `If that is a proxy, such as Rancher's, give a kubeconfig with the API server's own address.`,
    );
  }
  return { text, expires: status.expirationTimestamp };
}
