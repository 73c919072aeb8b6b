/** How a tenant's `fence` reaches the infra cluster: by the account of its KubeVirt provider. */
import type { KubeVirtConfig } from "../../providers/kubevirt/config.ts";
import { loadTarget } from "../../providers/kubevirt/target.ts";
import type { ProviderPlan } from "../config/load.ts";
import { KubeClient } from "../kube/client.ts";

/** Undefined for a provider of another type. */
export async function infraOf({
  entry,
  sources,
}: ProviderPlan): Promise<{ client: KubeClient; namespace: string } | undefined> {
  if (entry.type !== "kubevirt") return undefined;
  const { connection, namespace } = await loadTarget(entry as KubeVirtConfig, sources);
  return { client: new KubeClient(connection), namespace };
}
