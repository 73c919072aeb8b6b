/** Lets each provider type look for the config that the cluster's CSI driver or cloud controller manager already has. */
import { providerTypes } from "../../providers/index.ts";
import type { KubeClient, KubeObject } from "../kube/client.ts";
import { isKubeError } from "../kube/errors.ts";
import type { ClusterSearch, Discovered, ObjectRef } from "../provider/interface.ts";

export interface Discovery {
  found: Discovered[];
  /** What may have been missed, and why. */
  notes: string[];
}

/** At most one of each type. It reads only the workload cluster, and logs in nowhere. */
export async function discoverProviders(client: KubeClient, mayReadFiles = false): Promise<Discovery> {
  const denied = new Set<string>();
  const notes: string[] = [];
  const search: ClusterSearch = {
    mayReadFiles,
    note: (text) => notes.push(text),
    get: <T>(kind: string, where: ObjectRef, apiVersion = "v1") =>
      client.get<KubeObject & T>({ apiVersion, plural: `${kind.toLowerCase()}s` }, where).catch((error: unknown) => {
        if (!isKubeError(error, "denied", "notFound")) throw error;
        if (error.kind === "denied") denied.add(`${kind} ${where.namespace}/${where.name}`);
        return undefined;
      }),
  };
  const found = await Promise.all(Object.values(providerTypes).map((type) => type.discover(search)));
  if (denied.size > 0) notes.push(`This account may not read ${[...denied].toSorted().join(", ")}.`);
  return { found: found.filter((each) => each !== undefined), notes };
}
