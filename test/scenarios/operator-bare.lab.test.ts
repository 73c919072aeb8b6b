/** An operator in a cluster where nothing of ours is installed, not even the CRD. */
import { mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { stringify } from "yaml";
import { eventually, NAMESPACES, nodebridge, type Scene, useLab } from "../lab/index.ts";
import type { KubeVirtInfra } from "../lab/kubevirt/index.ts";
import { backdateStop } from "./kubevirt/backdate.ts";
import { breakDetach } from "./steps.ts";
import { account, credentialsOf, exits, expectEvents, jsonOf } from "./operator/tools.ts";

const { scenario } = useLab({ crd: false });

const asAdmin = (scene: Scene, ...args: string[]) =>
  nodebridge(args, { env: { KUBECONFIG: scene.lab.plane.adminKubeconfig } });

function flagsFor(entry: Record<string, unknown>, path = credentialsOf(entry).path): string[] {
  if (entry["type"] === "vsphere") return ["--vsphere-config", path];
  return ["--kubevirt-kubeconfig", path, "--kubevirt-namespace", entry["namespace"] as string];
}

function scratch(scene: Scene, text: string): string {
  const path = join(mkdtempSync(join(scene.lab.directory, "file-")), "given.conf");
  writeFileSync(path, text);
  return path;
}

/** Creates a Secret or a ConfigMap that goes with the scene. */
async function store(scene: Scene, kind: "Secret" | "ConfigMap", where: string, data: Record<string, string>) {
  const { admin } = scene.lab.plane;
  const [namespace, name] = where.split("/") as [string, string];
  const resource = { apiVersion: "v1", plural: `${kind.toLowerCase()}s` };
  if (!(await admin.get(NAMESPACES, { name: namespace })))
    await admin.create(NAMESPACES, {}, { metadata: { name: namespace } });
  const body = { metadata: { name }, [kind === "Secret" ? "stringData" : "data"]: data };
  const { metadata } = await admin.create<any>(resource, { namespace }, body);
  scene.defer(() => admin.delete(resource, { namespace, name }, { preconditions: { uid: metadata.uid } }));
}

scenario("night: from status to a running pod in two commands, and a third lifts the taint", async (scene) => {
  // Nothing is watching, so the proof must outlast the death. Under Always, KubeVirt deletes the pod that shows it.
  const kubevirt = scene.infra.type === "kubevirt" ? (scene.infra as KubeVirtInfra) : undefined;
  const { node, spare, app } = await scene.pair({ infra: kubevirt?.variant({ runStrategy: "Manual" }) });
  const flags = flagsFor(await scene.infra.providerConfig());
  await node.kill();

  const status = await exits(0, asAdmin(scene, "status", ...flags));
  expect(status.stdout).toMatch(new RegExp(`^${node.name} .* stopped `, "m"));
  expect(status.stdout).toContain("nodebridge recover ");
  const { text } = await exits(0, asAdmin(scene, "recover", node.name, "--yes", ...flags));

  expect(text).toMatch(/done +detach 1 disk/);
  expect(text).toMatch(new RegExp(`When the node is back, run\\s+nodebridge recover ${node.name}`));
  await app.runsOn(spare);
  expect(await node.disks()).toEqual([]);
  await expectEvents(scene, app.volume.name, "VolumeReleased");

  await node.start();
  await exits(0, asAdmin(scene, "recover", node.name, "--yes", ...flags));
  await eventually(() => expect(node.outOfService).toEqual([]));
});

scenario<KubeVirtInfra>(
  "G8 a VM that was stopped ten minutes ago is recovered without the two minutes' wait",
  async (scene) => {
    const { infra } = scene;
    const { node, spare, app } = await scene.pair();
    breakDetach(scene, app.volume);
    await infra.stopVm(node.vm.name);
    await backdateStop(scene, node, 600_000);
    const flags = flagsFor(await infra.providerConfig());

    const { text } = await exits(0, asAdmin(scene, "recover", node.name, "--yes", "--timeout", "110s", ...flags));

    expect(text).toMatch(/records\s+show\s+no\s+instance/);
    await app.runsOn(spare);
    expect(await node.disks()).toEqual([]);
  },
  { only: "kubevirt", realLeases: true },
);

scenario("check goes on after a failure, and prints the rules that are missing", async (scene) => {
  const [node, bridge, nobody] = await Promise.all([scene.addNode(), scene.installBridge(), account(scene)]);
  const good = await exits(0, bridge.cli("check", "--power-off"));
  expect(good.stdout).toContain(`${node.name}: VM `);
  expect(good.stdout).toMatch(/warning +NodeVM CRD/);

  const providers = [await scene.infra.providerConfig({ readOnly: true })];
  const config = scratch(scene, stringify({ apiVersion: "nodebridge.io/v1alpha1", kind: "Config", providers }));
  const kubeconfig = await scene.lab.plane.kubeconfigFor(nobody);
  const { checks } = await jsonOf(
    1,
    nodebridge(["check", "--config", config, "--kubeconfig", kubeconfig, "-o", "json"]),
  );
  const failed = checks.filter(({ status }: any) => status === "failed");
  const remedies = failed.map(({ remedy }: any) => remedy).join("\n");
  expect(new Set(failed.map(({ area }: any) => area)).size).toBe(3);
  expect(remedies).toContain(
    '- {apiGroups: ["storage.k8s.io"], resources: ["volumeattachments"], verbs: ["patch", "delete"]}',
  );
  expect(remedies).toContain("a Role in namespace kube-node-lease");
  expect(remedies).toMatch(
    scene.infra.type === "vsphere" ? /VirtualMachine\.Config\./ : /\["virtualmachines"\], verbs: \["patch"\]/,
  );
});

scenario("leaks: no failing run prints a credential, and a refused password is tried once", async (scene) => {
  const [node, proxy] = await Promise.all([scene.addNode(), scene.proxy(scene.infra.upstream)]);
  const entry = await scene.infra.providerConfig({ via: proxy });
  const { secret, text, withSecret } = credentialsOf(entry);
  const [wrong, { adminToken, adminKubeconfig }] = ["a-wrong-secret", scene.lab.plane];
  const refused = await exits(1, asAdmin(scene, "check", ...flagsFor(entry, scratch(scene, withSecret(wrong)))));
  if (scene.infra.type === "vsphere")
    expect(proxy.calls.filter(({ operation }) => operation === "Login")).toHaveLength(1);

  const echo = { kind: "Status", message: `no entry for ${secret}` };
  proxy.fail({ status: 500, body: JSON.stringify(echo) });
  const broken = scratch(scene, `[[ "${secret}\n${text}`);
  const failures = [
    refused,
    await exits(1, asAdmin(scene, "check", ...flagsFor(entry))),
    await exits(3, asAdmin(scene, "recover", node.name, "--yes", "-o", "json", ...flagsFor(entry))),
    await exits(2, asAdmin(scene, "run", "--log-level", "debug", ...flagsFor(entry, broken))),
    await exits(2, asAdmin(scene, "status", "--config", scratch(scene, text))),
    await exits(
      2,
      nodebridge(["history", "--kubeconfig", scratch(scene, readFileSync(adminKubeconfig, "utf8").slice(0, -9))]),
    ),
  ];
  for (const failure of failures) {
    expect(failure.text).not.toBe("");
    for (const credential of [secret, wrong, adminToken]) expect(failure.text).not.toContain(credential);
  }
});

scenario(
  "uninstalled: run needs the CRD, and history says that none is kept",
  async (scene) => {
    const bridge = await scene.installBridge();
    expect((await exits(2, bridge.cli("run"))).stderr).toContain("kubectl apply -f deploy/crds/");
    expect((await exits(0, bridge.cli("history"))).stderr).toContain("no history is kept");
    expect((await exits(1, bridge.cli("explain", "nobody"))).stderr).toContain('has the name "nobody"');
  },
  { only: "kubevirt" },
);

scenario(
  "discovery: with no flags, the CSI driver's config is used, or else the installed bridge's",
  async (scene) => {
    const [node, entry] = await Promise.all([scene.addNode(), scene.infra.providerConfig()]);
    // A config that is found in the cluster may name no file.
    const text = credentialsOf(entry).text.replaceAll(/^ca-file.*/gm, "insecure-flag = true");
    const vmOf = ({ stdout }: { stdout: string }) => JSON.parse(stdout).vm;
    const explain = () => asAdmin(scene, "explain", node.name, "--no-wait", "-o", "json");
    expect((await exits(2, explain())).stderr).toContain("Pass --config FILE, or --kubevirt-kubeconfig");

    const [where, key] =
      scene.infra.type === "vsphere"
        ? ["vmware-system-csi/vsphere-config-secret", "csi-vsphere.conf"]
        : ["kubevirt-csi-driver/infra-cluster-credentials", "kubeconfig"];
    await store(scene, "Secret", where, { [key]: text });
    if (entry["namespace"]) {
      await store(scene, "ConfigMap", "kubevirt-csi-driver/driver-config", {
        infraClusterNamespace: entry["namespace"] as string,
      });
    }
    const found = await exits(0, explain());
    expect(vmOf(found)).toMatchObject({ provider: scene.infra.type, state: "running" });
    expect(found.stderr).toMatch(new RegExp(`at .*${new URL(scene.infra.upstream.url).host}.*, from Secret ${where}`));

    await store(scene, "Secret", "kube-system/infra", { [key]: text });
    const providers = [
      {
        name: "installed",
        type: entry["type"],
        namespace: entry["namespace"],
        secretRef: { namespace: "kube-system", name: "infra" },
      },
    ];
    const config = stringify({ apiVersion: "nodebridge.io/v1alpha1", kind: "Config", providers });
    await store(scene, "ConfigMap", "kube-system/nodebridge", { "config.yaml": config });
    expect(vmOf(await exits(0, explain()))).toMatchObject({ provider: "installed", state: "running" });
  },
  { alone: true },
);
