import { expect, it } from "vitest";
import { slimPod } from "../../src/cluster/objects.ts";
import { lastPluginStart, pluginsRun } from "../../src/policy/returning-node.ts";
import { aNode } from "./builders.ts";

const [BEFORE, AFTER] = ["2001-01-01T00:00:00Z", "2001-01-01T00:00:01Z"];
const running = (startedAt) => ({ ready: true, state: { running: { startedAt } } });
const registry = { name: "registry", hostPath: { path: "/var/lib/kubelet/plugins_registry/" } };

function plugin(containerStatuses, { kind = "DaemonSet", volumes = [registry] }: any = {}) {
  const metadata = { name: "p", uid: "p", resourceVersion: "1", ownerReferences: [{ kind }] };
  return slimPod({ metadata, spec: { volumes }, status: { containerStatuses } });
}

it.each([
  ["a DaemonSet's pod that mounts the plugin registry", {}, true],
  ["on Windows", { volumes: [{ hostPath: { path: "C:\\var\\lib\\kubelet\\plugins_registry" } }] }, true],
  ["not another DaemonSet's", { volumes: [{ hostPath: { path: "/var/log" } }] }, false],
  ["not a pod that could run elsewhere", { kind: "ReplicaSet" }, false],
  ["not one with a volume to move", { volumes: [registry, { persistentVolumeClaim: { claimName: "c" } }] }, false],
])("knows a CSI node plugin: %s", (_, shape, want) => {
  expect(plugin([], shape).csiPlugin).toBe(want);
});

it.each([
  ["its status is still the last boot's", [running(BEFORE), running(BEFORE)], false],
  ["one container's is", [running(AFTER), running(BEFORE)], false],
  ["one container waits", [running(AFTER), { ready: false, state: { waiting: {} } }], false],
  ["one is not ready", [running(AFTER), { ...running(AFTER), ready: false }], false],
  ["the pod is new", undefined, false],
  ["all have started again", [running(AFTER), running(AFTER)], true],
])("a plugin runs in this boot, by the node's own clock: %s", (_, containers, want) => {
  const node: any = aNode({ pluginsMark: lastPluginStart([plugin([running(BEFORE), running(BEFORE)])]) });
  expect(pluginsRun([plugin([running(AFTER)]), plugin(containers)], node)).toBe(want);
});
