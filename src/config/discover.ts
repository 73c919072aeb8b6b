/** Finds the config that the cluster's CSI driver or cloud controller manager already has. */
import { existsSync } from "node:fs";
import type { KubeClient, KubeObject } from "../kube/client.ts";
import { isKubeError } from "../kube/errors.ts";
import type { ObjectRef } from "../provider/interface.ts";

export interface Discovered {
  /** An entry of `providers:`, without its name. */
  keys: { type: string } & Record<string, unknown>;
  /** For people. */
  origin: string;
}

export interface Discovery {
  found: Discovered[];
  /** What may have been missed, and why. */
  notes: string[];
}

type Kind = "Secret" | "ConfigMap";

interface Workload extends KubeObject {
  spec?: { template?: { spec?: { volumes?: Volume[] } } };
}

interface Volume {
  name: string;
  secret?: { secretName: string; items?: { key: string }[] };
  hostPath?: { path: string };
}

// The CSI driver's come first: its account may detach disks, and the cloud controller manager's may be read-only.
const VSPHERE: [Kind, namespace: string, name: string, key: string][] = [
  ["Secret", "vmware-system-csi", "vsphere-config-secret", "csi-vsphere.conf"], // upstream
  ["Secret", "kube-system", "vsphere-config-secret", "csi-vsphere.conf"], // RKE2
  ["Secret", "openshift-cluster-csi-drivers", "vsphere-csi-config-secret", "cloud.conf"],
  ["ConfigMap", "kube-system", "vsphere-cloud-config", "vsphere.conf"], // upstream's manifests, Cluster API
  ["ConfigMap", "kube-system", "vsphere-cloud-config", "vsphere.yaml"], // RKE2
  ["Secret", "kube-system", "vsphere-cloud-config", "vsphere.conf"],
  ["ConfigMap", "kube-system", "cloud-config", "vsphere.conf"], // upstream's chart
  ["ConfigMap", "openshift-config", "cloud-provider-config", "config"],
];
const KUBEVIRT_CSI = "kubevirt-csi-driver";
const HARVESTER = { namespace: "kube-system", name: "harvester-cloud-provider" };
const DEPLOYMENTS = { apiVersion: "apps/v1", plural: "deployments" };

/** At most one of each kind of infrastructure. It reads only the workload cluster, and logs in nowhere. */
export async function discoverProviders(client: KubeClient, mayReadFiles = false): Promise<Discovery> {
  const search = new Search(client);
  const [vsphere, kubevirt] = await Promise.all([
    search.vsphere(),
    search.kubevirt().then((found) => found ?? search.harvester(mayReadFiles)),
  ]);
  const denied =
    search.denied.size > 0 ? [`This account may not read ${[...search.denied].toSorted().join(", ")}.`] : [];
  return { found: [kubevirt, vsphere].filter((each) => each !== undefined), notes: [...search.notes, ...denied] };
}

class Search {
  readonly denied = new Set<string>();
  readonly notes: string[] = [];
  readonly #client: KubeClient;

  constructor(client: KubeClient) {
    this.#client = client;
  }

  async vsphere(): Promise<Discovered | undefined> {
    for (const [kind, namespace, name, key] of VSPHERE) {
      const text = (await this.#data(kind, { namespace, name }))[key];
      // OpenShift uses the same ConfigMap on every platform.
      if (text === undefined || (key === "config" && !/vcenter|virtualcenter/i.test(text))) continue;
      const keys = { type: "vsphere", [kind === "Secret" ? "secretRef" : "configMapRef"]: { namespace, name, key } };
      return { keys, origin: `${kind} ${namespace}/${name}` };
    }
    return undefined;
  }

  async kubevirt(): Promise<Discovered | undefined> {
    const secretRef = { namespace: KUBEVIRT_CSI, name: "infra-cluster-credentials" };
    if ((await this.#data("Secret", secretRef))["kubeconfig"] === undefined) return undefined;
    const driver = await this.#data("ConfigMap", { namespace: KUBEVIRT_CSI, name: "driver-config" });
    const namespace = driver["infraClusterNamespace"]?.trim() || undefined;
    return { keys: { type: "kubevirt", secretRef, namespace }, origin: `Secret ${KUBEVIRT_CSI}/${secretRef.name}` };
  }

  /** Its chart has no fixed name for the Secret, and by default uses a file on the nodes instead. */
  async harvester(mayReadFiles: boolean): Promise<Discovered | undefined> {
    const deployment = await this.#get<Workload>("Deployment", HARVESTER);
    const volume = deployment?.spec?.template?.spec?.volumes?.find(({ name }) => name === "cloud-config");
    if (volume?.secret) {
      const { secretName: name, items } = volume.secret;
      const secretRef = { namespace: HARVESTER.namespace, name, key: items?.[0]?.key };
      return { keys: { type: "kubevirt", secretRef }, origin: `Secret ${HARVESTER.namespace}/${name}` };
    }
    const path = volume?.hostPath?.path;
    if (path === undefined) return undefined;
    const onANode = path.startsWith("/var/lib/rancher/") || path.startsWith("/etc/kubernetes/");
    if (mayReadFiles && onANode && !path.includes("..") && existsSync(path)) {
      return { keys: { type: "kubevirt", kubeconfig: path }, origin: path };
    }
    this.notes.push(
      `Harvester's config is the file ${path} on each node. Pass it, or a copy, with --kubevirt-kubeconfig.`,
    );
    return undefined;
  }

  async #data(kind: Kind, where: ObjectRef): Promise<Record<string, string>> {
    return (await this.#get<KubeObject & { data?: Record<string, string> }>(kind, where))?.data ?? {};
  }

  async #get<T extends KubeObject>(kind: Kind | "Deployment", where: ObjectRef): Promise<T | undefined> {
    const resource = kind === "Deployment" ? DEPLOYMENTS : { apiVersion: "v1", plural: `${kind.toLowerCase()}s` };
    try {
      return await this.#client.get<T>(resource, where);
    } catch (error) {
      if (!isKubeError(error, "denied", "notFound")) throw error;
      if (error.kind === "denied") this.denied.add(`${kind} ${where.namespace}/${where.name}`);
      return undefined;
    }
  }
}
