/** The lab's own pods. */
import { LAB_IMAGE } from "./images.ts";

export const PLUGIN = "csi-node";

function controller(kind: string, namespace: string, name: string, pod: object, more: object = {}) {
  const labels = { app: name };
  const template = { metadata: { labels }, spec: { dnsPolicy: "Default", ...pod } };
  const spec = { selector: { matchLabels: labels }, template, ...more };
  return { apiVersion: "apps/v1", kind, metadata: { namespace, name }, spec };
}

/** Shaped as the real drivers' node plugins are, since the bridge knows them by their volumes. */
export function pluginDaemonSet(driver: string) {
  const mounts = [
    { name: "kubelet", path: "/var/lib/kubelet", mountPath: "/var/lib/kubelet", mountPropagation: "Bidirectional" },
    { name: "plugin", path: `/var/lib/kubelet/plugins/${driver}/`, mountPath: "/csi" },
    { name: "registration", path: "/var/lib/kubelet/plugins_registry/", mountPath: "/registration" },
    { name: "disks", path: "/dev/disk", mountPath: "/disks" },
    { name: "etc", path: "/etc", mountPath: "/node", readOnly: true },
  ];
  const container = {
    name: "plugin",
    image: LAB_IMAGE,
    command: ["/lab/disktool", "csi", driver, "/node/csi-node-id"],
    securityContext: { privileged: true },
    volumeMounts: mounts.map((mount) => ({ ...mount, path: undefined })),
  };
  return controller("DaemonSet", "kube-system", PLUGIN, {
    tolerations: [{ operator: "Exists" }],
    containers: [container],
    volumes: mounts.map(({ name, path }) => ({ name, hostPath: { path, type: "DirectoryOrCreate" } })),
  });
}

/** Its next pod goes to one of `nodes`: to the first, if that takes pods. */
export function databaseStatefulSet(name: string, claimName: string, nodes: string[]) {
  const among = (values: string[]) => ({
    matchExpressions: [{ key: "kubernetes.io/hostname", operator: "In", values }],
  });
  const nodeAffinity = {
    requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: [among(nodes)] },
    preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, preference: among(nodes.slice(0, 1)) }],
  };
  const container = {
    name: "sqlite",
    image: LAB_IMAGE,
    command: ["node", "/lab/database-server.mjs"],
    volumeMounts: [{ name: "data", mountPath: "/data" }],
  };
  const volumes = [{ name: "data", persistentVolumeClaim: { claimName } }];
  const pod = { affinity: { nodeAffinity }, containers: [container], volumes };
  return controller("StatefulSet", "default", name, pod, { updateStrategy: { type: "OnDelete" } });
}
