import type { ClusterSearch, Discovered } from "../../../src/provider/interface.ts";

// The CSI driver's come first: its account may detach disks, and the cloud controller manager's may be read-only.
const PLACES: [kind: "Secret" | "ConfigMap", namespace: string, name: string, key: string][] = [
  ["Secret", "vmware-system-csi", "vsphere-config-secret", "csi-vsphere.conf"], // upstream
  ["Secret", "kube-system", "vsphere-config-secret", "csi-vsphere.conf"], // RKE2
  ["Secret", "openshift-cluster-csi-drivers", "vsphere-csi-config-secret", "cloud.conf"],
  ["ConfigMap", "kube-system", "vsphere-cloud-config", "vsphere.conf"], // upstream's manifests, Cluster API
  ["ConfigMap", "kube-system", "vsphere-cloud-config", "vsphere.yaml"], // RKE2
  ["Secret", "kube-system", "vsphere-cloud-config", "vsphere.conf"],
  ["ConfigMap", "kube-system", "cloud-config", "vsphere.conf"], // upstream's chart
  ["ConfigMap", "openshift-config", "cloud-provider-config", "config"],
];

export async function discover(cluster: ClusterSearch): Promise<Discovered | undefined> {
  for (const [kind, namespace, name, key] of PLACES) {
    const text = (await cluster.get(kind, { namespace, name }))?.data?.[key];
    // OpenShift uses the same ConfigMap on every platform.
    if (text === undefined || (key === "config" && !/vcenter|virtualcenter/i.test(text))) continue;
    const keys = { type: "vsphere", [kind === "Secret" ? "secretRef" : "configMapRef"]: { namespace, name, key } };
    return { keys, origin: `${kind} ${namespace}/${name}` };
  }
  return undefined;
}
