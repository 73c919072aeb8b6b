import { existsSync } from "node:fs";
import type { KeyRef } from "../../src/provider/config.ts";
import type { ClusterSearch, Discovered } from "../../src/provider/interface.ts";

const CSI_SECRET = { namespace: "kubevirt-csi-driver", name: "infra-cluster-credentials" };
const HARVESTER = { namespace: "kube-system", name: "harvester-cloud-provider" };

interface Deployment {
  spec?: { template?: { spec?: { volumes?: PodVolume[] } } };
}

interface PodVolume {
  name: string;
  secret?: { secretName: string; items?: { key: string }[] };
  hostPath?: { path: string };
}

export async function discover(cluster: ClusterSearch): Promise<Discovered | undefined> {
  if ((await cluster.get("Secret", CSI_SECRET))?.data?.["kubeconfig"] === undefined) return discoverHarvester(cluster);
  const driver = await cluster.get("ConfigMap", { ...CSI_SECRET, name: "driver-config" });
  return inSecret(CSI_SECRET, driver?.data?.["infraClusterNamespace"]?.trim() || undefined);
}

/** Its chart has no fixed name for the Secret, and by default uses a file on the nodes instead. */
async function discoverHarvester(cluster: ClusterSearch): Promise<Discovered | undefined> {
  const deployment = await cluster.get<Deployment>("Deployment", HARVESTER, "apps/v1");
  const { secret, hostPath } =
    deployment?.spec?.template?.spec?.volumes?.find(({ name }) => name === "cloud-config") ?? {};
  if (secret) return inSecret({ ...HARVESTER, name: secret.secretName, key: secret.items?.[0]?.key });
  const path = hostPath?.path;
  if (path === undefined) return undefined;
  const onANode = path.startsWith("/var/lib/rancher/") || path.startsWith("/etc/kubernetes/");
  if (cluster.mayReadFiles && onANode && !path.includes("..") && existsSync(path)) {
    return { keys: { type: "kubevirt", kubeconfig: path }, origin: path };
  }
  cluster.note(`Harvester's config is the file ${path} on each node. Pass it, or a copy, with --kubevirt-kubeconfig.`);
  return undefined;
}

function inSecret(secretRef: KeyRef, namespace?: string): Discovered {
  return {
    keys: { type: "kubevirt", secretRef, namespace },
    origin: `Secret ${secretRef.namespace}/${secretRef.name}`,
  };
}
