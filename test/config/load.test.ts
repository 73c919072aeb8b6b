import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { discoverProviders } from "../../src/config/discover.ts";
import { workloadConnection } from "../../src/config/kubeconfig.ts";
import { loadSetup, planProviders, withInstalled } from "../../src/config/load.ts";
import { inClusterConnection } from "../../src/kube/connection.ts";
import { json, object, scripted } from "../kube/server.ts";
import { cluster, file, folder, HEAD, kubeconfig } from "./cluster.ts";

// A pod's account is at a fixed path, which a test must not write to.
vi.mock("../../src/kube/connection.ts", async (original) => ({ ...(await original()), inClusterConnection: vi.fn() }));
vi.mock("node:fs", async (original) => {
  const fs = await original<typeof import("node:fs")>();
  return { ...fs, existsSync: vi.fn(fs.existsSync) };
});

describe("the workload cluster", () => {
  test("is --kubeconfig's, else KUBECONFIG's, whose files merge", async () => {
    const [a, b, c] = ["a", "b", "c"].map((name, port) => kubeconfig(name, `https://127.0.0.1:${port + 1}`));
    vi.stubEnv("KUBECONFIG", [join(folder, "absent"), b, c].join(delimiter));
    const servers = [{ kubeconfig: a }, {}, { context: "c" }].map(
      async (flags) => (await workloadConnection(flags)).server,
    );
    expect((await Promise.all(servers)).map((server) => new URL(server).port)).toEqual(["1", "2", "3"]);
    await expect(workloadConnection({ context: "d" })).rejects.toThrow("Choose one of: b, c");
  });

  test("takes up a rotated token only once the server accepts it", async () => {
    const { client } = await scripted((response, { headers }) =>
      json(response, headers.authorization?.includes("next") ? 200 : 401, {}),
    );
    const { server } = client.connection;
    const connection = await workloadConnection({ kubeconfig: kubeconfig("rotated", server) });
    const token = async () => ((await connection.credentials()).headers as any).Authorization;

    kubeconfig("rotated", server, "wrong-token");
    await expect(connection.reload()).rejects.toThrow("401");
    kubeconfig("rotated", "https://127.0.0.1:1", "next-token");
    await expect(connection.reload()).rejects.toThrow("another server");
    expect(await token()).toBe("Bearer first-token");
    kubeconfig("rotated", server, "next-token");
    await connection.reload();
    expect(await token()).toBe("Bearer next-token");
  });
});

test.each([
  ["127.0.0.1", "home"],
  ["", "workload"],
])("with KUBERNETES_SERVICE_HOST=%j a secretRef is read in the %s cluster", async (host, expected) => {
  const holding = (where: string) => cluster({ "ns/secrets/infra": { data: { where: btoa(where) } } });
  const [home, workload] = [await holding("home"), await holding("workload")];
  vi.stubEnv("KUBERNETES_SERVICE_HOST", host);
  vi.mocked(inClusterConnection).mockReturnValue(home.connection);
  const config = file("hosted.yaml", `${HEAD}providers: [{name: a, type: kubevirt}]`);
  const flags = { config, kubeconfig: kubeconfig("tenant", workload.connection.server) };
  const [plan] = await planProviders(await loadSetup(flags), flags);
  expect(String((await plan!.sources.secret({ namespace: "ns", name: "infra" }))["where"])).toBe(expected);
});

describe("an installed bridge", () => {
  test("lends a flag's provider its name and its vmSelector, but not its observe mode", async () => {
    const provider = "{name: infra, type: kubevirt, namespace: a, vmSelector: t=a, secretRef: {namespace: n, name: s}}";
    const data = { "config.yaml": `${HEAD}mode: observe\npolicy: {stuckAfter: 1s}\nproviders: [${provider}]` };
    const { connection } = await cluster({ "kube-system/configmaps/nodebridge": { data } });
    const flags = { kubeconfig: kubeconfig("installed", connection.server), kubevirtKubeconfig: "/mine" };
    const setup = await withInstalled(await loadSetup(flags), flags);
    expect(setup.config.policy).toMatchObject({ mode: "recover", stuckAfter: 1000 });
    expect(await planProviders(setup, flags)).toMatchObject([
      { entry: { name: "infra", namespace: "a", vmSelector: "t=a", kubeconfig: "/mine", secretRef: undefined } },
    ]);
  });

  test("lends a command its deadline", async () => {
    const data = { "config.yaml": `${HEAD}deadlines: {workload: 1s}` };
    const { client } = await scripted((response, { method, url }) => {
      if (url!.includes("/nodevms")) json(response, 404, {});
      else if (method === "GET") json(response, 200, { ...object("nodebridge"), data });
    });
    const flags = { kubeconfig: kubeconfig("slow", client.connection.server) };
    const setup = await withInstalled(await loadSetup(flags), flags);
    await expect(setup.client.create({ apiVersion: "v1", plural: "nodes" }, {}, {})).rejects.toThrow(
      "no answer in 1 s",
    );
  });

  test("is found by the Lease that the node's record names, so that there is one writer", async () => {
    const records = ["a", "b"].map((name) => ({ ...object(name), status: { owner: `ops/bridge-${name}` } }));
    const flags = { kubeconfig: kubeconfig("two", (await cluster({}, records)).connection.server) };
    expect((await withInstalled(await loadSetup(flags), flags, "b")).config.lease).toEqual({
      namespace: "ops",
      name: "bridge-b",
    });
  });
});

describe("discovery", () => {
  const harvester = (volume: object) => ({
    "kube-system/deployments/harvester-cloud-provider": {
      spec: { template: { spec: { volumes: [{ name: "cloud-config", ...volume }] } } },
    },
  });

  test.each([
    [
      "RKE2",
      { "kube-system/secrets/vsphere-config-secret": { data: { "csi-vsphere.conf": "" } } },
      { secretRef: { key: "csi-vsphere.conf" } },
    ],
    [
      "RKE2's cloud controller manager",
      { "kube-system/configmaps/vsphere-cloud-config": { data: { "vsphere.yaml": "" } } },
      { configMapRef: { name: "vsphere-cloud-config", key: "vsphere.yaml" } },
    ],
    [
      "upstream's chart",
      { "kube-system/configmaps/cloud-config": { data: { "vsphere.conf": "" } } },
      { configMapRef: { name: "cloud-config" } },
    ],
    [
      "OpenShift",
      { "openshift-config/configmaps/cloud-provider-config": { data: { config: '[VirtualCenter "a"]' } } },
      { type: "vsphere" },
    ],
    [
      "Harvester",
      harvester({ secret: { secretName: "h", items: [{ key: "k" }] } }),
      { type: "kubevirt", secretRef: { name: "h", key: "k" } },
    ],
  ])("finds %s", async (_, objects, keys) => {
    expect((await discoverProviders(await cluster(objects))).found).toMatchObject([{ keys }]);
  });

  test("takes Harvester's file on a node only where files may be read", async () => {
    const path = "/etc/kubernetes/cloud-config";
    vi.mocked(existsSync).mockReturnValue(true);
    onTestFinished(() => void vi.mocked(existsSync).mockReset());
    const client = await cluster(harvester({ hostPath: { path } }));
    expect(await discoverProviders(client)).toMatchObject({ found: [], notes: [expect.stringContaining(path)] });
    expect((await discoverProviders(client, true)).found).toMatchObject([{ keys: { kubeconfig: path } }]);
  });

  test("passes over another cloud's config, and says what it could not see", async () => {
    const { found, notes } = await discoverProviders(
      await cluster({
        "openshift-config/configmaps/cloud-provider-config": { data: { config: "[Global]\nauth-url = a" } },
        "vmware-system-csi/secrets/vsphere-config-secret": 403,
        ...harvester({ hostPath: { path: "/on/the/node" } }),
      }),
    );
    expect(found).toEqual([]);
    expect(notes.join()).toMatch(/\/on\/the\/node on each node.*may not read Secret vmware-system-csi/);
  });
});
