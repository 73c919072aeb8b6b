/** What is in a node's /etc. */
import type { LabVm } from "../lab/infra.ts";
import { LAB_IMAGE } from "./images.ts";

const CONTAINERD = `version = 2
disabled_plugins = [${["aufs", "btrfs", "zfs", "devmapper"].map((name) => `"io.containerd.snapshotter.v1.${name}"`).join()}]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "${LAB_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/opt/debian/usr/lib/cni", conf_dir = "/etc/cni" }
`;

const KUBELET = {
  apiVersion: "kubelet.config.k8s.io/v1beta1",
  kind: "KubeletConfiguration",
  // It refuses to start rather than write a sysctl.
  protectKernelDefaults: true,
  cgroupDriver: "cgroupfs",
  failCgroupV1: false,
  // The defaults of these two need CAP_SYS_RESOURCE.
  oomScoreAdj: 0,
  maxOpenFiles: 20_000,
  // It sees the whole machine's pressure, and could not pull a collected image again.
  evictionHard: { "memory.available": "0%", "nodefs.available": "0%", "imagefs.available": "0%" },
  imageGCHighThresholdPercent: 100,
  imageGCLowThresholdPercent: 99,
  makeIPTablesUtilChains: false,
  failSwapOn: false,
  volumePluginDir: "/var/lib/kubelet/volume-plugins",
  // Nothing outside the test's own network namespace can reach it.
  authentication: { anonymous: { enabled: true }, webhook: { enabled: false } },
  authorization: { mode: "AlwaysAllow" },
};

export function nodeFiles(vm: LabVm, kubeconfig: string, podSubnet: string): Record<string, string> {
  const ipam = { type: "host-local", subnet: podSubnet, dataDir: "/run/ipam", routes: [{ dst: "0.0.0.0/0" }] };
  return {
    passwd: "root:x:0:0:root:/:/bin/sh\n",
    group: "root:x:0:\n",
    hosts: "127.0.0.1 localhost\n",
    "resolv.conf": "",
    "os-release": 'PRETTY_NAME="Lab"\n',
    // With no DMI, the kubelet reports this as systemUUID.
    "machine-id": `${vm.systemUuid}\n`,
    "csi-node-id": vm.csiNodeId,
    kubeconfig,
    "kubelet.json": JSON.stringify({ ...KUBELET, providerID: vm.providerId }),
    "containerd.toml": CONTAINERD,
    "cni/pods.conflist": JSON.stringify({ cniVersion: "1.0.0", name: "pods", plugins: [{ type: "ptp", ipam }] }),
  };
}
