/** What the contract suite leaves out, against the real API server: each kind of write, permissions, and reloads. */
import { readFileSync, writeFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { kubevirt } from "../../../providers/kubevirt/index.ts";
import { ConfigError, StaleError } from "../../../src/support/errors.ts";
import { type KubeVirtInfra, startKubeVirt } from "../../lab/kubevirt/index.ts";
import { callSubresource } from "../../lab/kubevirt/install.ts";
import { ORDERED, reenact, watchAll } from "../../lab/kubevirt/reenact.ts";
import { run } from "../../lab/process.ts";
import { eventually, sleep } from "../../lab/wait.ts";
import { Bench, identifiersOf, guard } from "../bench.ts";
import { RECORDINGS } from "./recorded/load.ts";

let bench: Bench<KubeVirtInfra>;
beforeAll(async () => {
  bench = await Bench.start(kubevirt, startKubeVirt);
});
afterAll(async () => expect(await bench?.stop()).toEqual([]));

const ALL = { detach: true, power: true };
const specOf = async (vm: string) => (await bench.infra.world.vms.read(vm)).spec;

describe.concurrent("writes", () => {
  test.each(["Always", "RerunOnFailure", "Once", "Manual", "running"] as const)(
    "a power-off and on leaves a VM under %s as it was",
    async (runStrategy) => {
      const it = await bench.subject(`power-${runStrategy.toLowerCase()}`, {
        infra: bench.infra.variant({ runStrategy }),
      });
      const spec = await specOf(it.vm.name);
      await it.provider.powerOff(it.ref, { proof: await it.until("running"), guard });
      await it.until("stopped");
      it.provider = await bench.provider();
      await eventually(async () => it.provider.powerOn(it.ref, { proof: await it.until("stopped"), guard }));
      await eventually(() => bench.truth.stateOf(it.vm.name) === "running");
      expect(await specOf(it.vm.name)).toEqual(spec);
    },
  );

  test.each([
    { name: "legacy", variant: { hotplug: "legacy" } },
    { name: "instance-level", variant: { driverAge: "2024-08" } },
  ] as const)("an orphan leaves a running VM with $name hot-plug", async ({ name, variant }) => {
    const it = await bench.subject(`orphan-${name}`, { infra: bench.infra.variant(variant) });
    await it.detach(await it.until("running"));
    await it.untilFree();
    expect(await bench.infra.disksOf(it.vm.name)).toEqual([]);
    expect(bench.truth.stateOf(it.vm.name)).toBe("running");
  });

  test("a detach that KubeVirt has yet to finish is not written again", async () => {
    const it = await bench.subject("unfinished", { infra: bench.infra.variant({ runStrategy: "Manual" }) });
    await bench.infra.kill(it.vm.name);
    const resume = bench.infra.hold(it.vm.name, "controller");
    for (let count = 0; count < 3; count++) {
      expect(it.held(await it.until("stopped"))).toHaveLength(1);
      await it.detachOnceStopped();
    }
    expect(await it.writes()).toEqual(["detach", "deleteInstance"]);
    resume();
    await it.untilFree();
  });

  test("a patch fails when the VM changes between our read and our write", async () => {
    const proxy = await bench.proxy();
    const it = await bench.subject("raced", { via: proxy, disks: 2 });
    await bench.infra.kill(it.vm.name);
    const proof = await it.until("stopped");
    void proxy.before(/^PATCH/, async () => {
      await bench.infra.world.vms.patch(it.vm.name, { metadata: { labels: { cluster: "tenant-b" } } });
    });
    await expect(it.detach(proof)).rejects.toThrow(StaleError);
    expect(await bench.infra.disksOf(it.vm.name)).toHaveLength(2);
  });

  test("one disk that admission won't let go does not hold up the others", async () => {
    const it = await bench.subject("admission", { disks: 3 });
    const stuck = it.volumes[1]!.handle;
    const rule = {
      apiGroups: ["kubevirt.io"],
      apiVersions: ["v1"],
      operations: ["UPDATE"],
      resources: ["virtualmachines"],
    };
    const expression = `object.metadata.name != '${it.vm.name}' || object.spec.template.spec.volumes.exists(v, v.name == '${stuck}')`;
    const object = (kind: string, spec: object) => ({
      apiVersion: "admissionregistration.k8s.io/v1",
      kind,
      metadata: { name: "keep" },
      spec,
    });
    const items = [
      object("ValidatingAdmissionPolicy", {
        matchConstraints: { resourceRules: [rule] },
        validations: [{ expression, message: "it stays" }],
      }),
      object("ValidatingAdmissionPolicyBinding", { policyName: "keep", validationActions: ["Deny"] }),
    ];
    const { plane, namespace } = bench.infra;
    await plane.apply(JSON.stringify({ apiVersion: "v1", kind: "List", items }));
    const trial = [
      "patch",
      "vm",
      it.vm.name,
      "-n",
      namespace,
      "--dry-run=server",
      "--type=merge",
      "-p",
      '{"spec":{"template":{"spec":{"volumes":[]}}}}',
    ];
    await eventually(() => expect(plane.kubectl(...trial)).rejects.toThrow(/it stays/), { intervalMs: 500 });

    await bench.infra.kill(it.vm.name);
    const { failed } = await it.detachOnceStopped();
    expect(failed).toMatchObject([{ diskId: stuck, message: expect.stringContaining("it stays") }]);
    await it.detachUntilFree([stuck]);
    expect(await bench.infra.disksOf(it.vm.name)).toEqual([stuck]);
  });
});

describe.concurrent("check", () => {
  const problems = async (config: Record<string, unknown>, readOnly = false) =>
    (await (await bench.provider({ config, readOnly })).check(ALL)).filter(({ status }) => status !== "ok");

  test("has nothing to say against the shipped manifests", async () => {
    await bench.infra.createVm("checked");
    expect(await problems({})).toEqual([]);
  });

  test("says what is lost without the ClusterRole, and prints its rules", async () => {
    await bench.infra.createVm("checked-without-hosts");
    expect(await problems(await bench.infra.providerConfig({ hosts: false }))).toMatchObject([
      {
        status: "warning",
        message: expect.stringContaining("--confirm-fenced"),
        remedy: expect.stringContaining('- {apiGroups: [""], resources: ["nodes"], verbs: ["get", "list", "watch"]}'),
      },
    ]);
  });

  test("prints exactly the rules that a read-only account lacks", async () => {
    const rules = (await problems({}, true)).flatMap(({ remedy }) => remedy!.split("\n").slice(1));
    expect(rules).toEqual([
      '- {apiGroups: ["kubevirt.io"], resources: ["virtualmachines"], verbs: ["patch"]}',
      '- {apiGroups: ["kubevirt.io"], resources: ["virtualmachineinstances"], verbs: ["delete"]}',
      '- {apiGroups: ["subresources.kubevirt.io"], resources: ["virtualmachineinstances/removevolume"], verbs: ["update"]}',
      '- {apiGroups: ["subresources.kubevirt.io"], resources: ["virtualmachines/stop"], verbs: ["update"]}',
      '- {apiGroups: ["subresources.kubevirt.io"], resources: ["virtualmachines/start"], verbs: ["update"]}',
    ]);
  });

  test("names a wrong namespace, with permissions there or without, and a selector that fits nothing", async () => {
    await bench.infra.createVm("checked-elsewhere");
    const messages = async (config: Record<string, unknown>) =>
      (await problems(config)).map(({ message }) => message).join("\n");
    expect(await messages({ namespace: "default" })).toMatch(/may read nothing in namespace default/);
    expect(await messages({ namespace: "default", kubeconfig: bench.infra.plane.adminKubeconfig })).toMatch(
      /wrong namespace/,
    );
    expect(await messages({ vmSelector: "cluster=nobody" })).toMatch(/selects none/);
  });
});

test("a reload takes up a new token, and keeps the last good one over a bad file or another cluster", async () => {
  const vm = await bench.infra.createVm("reloaded");
  const path = (await bench.infra.providerConfig())["kubeconfig"] as string;
  const good = readFileSync(path, "utf8");
  writeFileSync(path, good.replace(/"token":"[^"]+"/, '"token":"expired-token"'));
  const provider = await bench.provider({ config: { kubeconfig: path } });
  const answer = async () => (await provider.identify(identifiersOf(vm), true)).kind;
  expect(await answer()).toBe("unknown");

  writeFileSync(path, good);
  await provider.reload();
  expect(await answer()).toBe("matched");

  for (const bad of ["{", good.replace("127.0.0.1", "localhost")]) {
    writeFileSync(path, bad);
    await expect(provider.reload()).rejects.toThrow(ConfigError);
    expect(await answer()).toBe("matched");
  }
});

test("the stand-in's subresources refuse a client before they miss a VM, and a dry run changes nothing", async () => {
  const { plane, world } = bench.infra;
  const { name } = await bench.infra.createVm("dry-run");
  const before = [world.vms.get(name), world.vmis.get(name)];

  expect(await callSubresource(plane, "virtualmachines/missing/stop", {}, "application/json")).toBe(406);
  expect(await callSubresource(plane, "virtualmachines/missing/stop")).toBe(404);
  expect(await callSubresource(plane, `virtualmachines/${name}/stop`, { gracePeriod: 0, dryRun: ["All"] })).toBe(202);

  expect([await world.vms.read(name), await world.vmis.read(name)]).toEqual(before);
});

test("F11 the API server's own dates void a fence that no bridge saw lapse, and the remedy fences anew", async () => {
  const { infra } = bench;
  const host = "mistaken";
  const it = await bench.subject("on-mistaken", { host });
  await it.provider.close();
  const env = { PATH: process.env["PATH"], HOME: bench.directory, KUBECONFIG: infra.plane.adminKubeconfig };
  const shell = (command: string) => run("sh", ["-c", command], { env });
  const { bootID } = infra.world.hosts.get(host).status.nodeInfo;
  await shell(`kubectl annotate node ${host} nodebridge.io/fenced=${bootID}`);
  // Those dates are in whole seconds.
  await sleep(1100);
  await shell(
    `kubectl annotate --overwrite --field-manager=virt-handler node ${host} kubevirt.io/heartbeat=2001-01-01T00:00:00Z`,
  );
  await infra.loseHost(host, "die");

  it.provider = await bench.provider();
  const { warnings, remedy } = await it.until("unknown");
  expect(warnings).toMatchObject([{ reason: "FenceLapsed" }]);
  expect(await it.provider.check(ALL)).toContainEqual(expect.objectContaining({ subject: `host ${host}` }));

  await shell(/`(kubectl .*?)`/.exec(remedy)![1]!);
  it.provider = await bench.provider();
  await it.until("stopped");
  await infra.restoreHost(host);
});

// Last, because the hosts that these lose would block every proof by absence.
describe("the stand-in passes through the states that the real KubeVirt did", () => {
  const abort = new AbortController();
  const compared = new Set<unknown>();
  let watches: Awaited<ReturnType<typeof watchAll>>;
  beforeAll(async () => {
    watches = await watchAll(bench.infra, abort.signal);
  });
  afterAll(() => abort.abort());

  test.concurrent.each(RECORDINGS)("%s", async (name) => {
    for (const pair of await reenact(bench.infra, watches, name)) compared.add(pair);
  });

  test("and each order that is compared occurs in a recording", () => {
    expect(ORDERED.filter((pair) => !compared.has(pair))).toEqual([]);
  });
});
