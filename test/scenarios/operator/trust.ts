import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { eventually, OUT_OF_SERVICE } from "../../lab/index.ts";
import { expectMoved, expectWait } from "../steps.ts";
import {
  account,
  apiOf,
  audits,
  credentialsOf,
  exits,
  expectEvents,
  jsonOf,
  LISTEN,
  ownPair,
  type Scenario,
} from "./tools.ts";

export function trustScenarios(scenario: Scenario): void {
  scenario("dry runs write nothing at all", async (scene) => {
    const [bridge, { node }] = await Promise.all([scene.startBridge({ args: ["--dry-run", ...LISTEN] }), scene.pair()]);
    const api = apiOf(bridge, await account(scene, "list nodevms"));
    const confirmed = async () => {
      await node.kubelet.heartbeat();
      const { nodes } = (await api.get("/v1/nodes")).body;
      return nodes.some((report: any) => report.node === node.name && report.vm.confirmed);
    };
    await eventually(confirmed, { intervalMs: 1000 });
    await node.kubelet.heartbeat();
    await node.kill();

    await eventually(() => audits(bridge).some(({ result }) => result === "skipped"), { timeoutMs: 150_000 });
    expect(audits(bridge).at(-1)).toMatchObject({
      mode: "dryRun",
      node: node.name,
      action: "taint",
      vmState: "stopped",
    });
    const [recover] = await Promise.all([
      exits(0, bridge.cli("recover", node.name, "--dry-run")),
      exits(0, bridge.cli("pause", "--dry-run")),
      exits(0, bridge.kill("SIGTERM")),
    ]);
    expect(recover.text).toContain("nothing was written");
    expect(scene.lab.plane.writesBy(bridge.account)).toEqual([]);
    expect(await scene.forced()).toEqual([]);
  });

  scenario("observe mode, with read-only provider rights, says when it would have recovered", async (scene) => {
    const providers = [await scene.infra.providerConfig({ readOnly: true })];
    const { bridge, node, app } = await ownPair(scene, { config: { mode: "observe", providers }, args: LISTEN });
    const api = apiOf(bridge, await account(scene, "create nodevms/recover"));
    await node.kill();
    await expectWait(node, "stopped", "ObserveOnly");
    await expectEvents(scene, node.name, "WouldRecover", "ObserveOnly");
    expect(await api.post(`/v1/nodes/${node.name}/recover`)).toMatchObject({
      status: 409,
      body: { error: { reason: "ObserveOnly" } },
    });

    // An operator whose own config says recover meets a leader that only observes.
    const operator = await scene.installBridge({ lease: bridge.lease });
    const [refused] = await Promise.all([
      exits(3, operator.cli("recover", node.name, "--yes")),
      // A process that did not see the VM stop proves nothing while another scenario's host is lost.
      eventually(() => exits(0, bridge.cli("check")), { intervalMs: 5000, timeoutMs: 180_000 }),
    ]);
    expect(refused.text).toContain("scale it to 0");

    // Kubernetes' own way, without its six minutes.
    await node.addTaint({ key: OUT_OF_SERVICE, value: "nodeshutdown", effect: "NoExecute" });
    await scene.infra.deleteVm(node.vm.name);
    await eventually(() => node.record?.recoveries?.[0]?.steps.releasedByKubernetes !== undefined, {
      timeoutMs: 180_000,
    });
    await expectEvents(scene, node.name, "ReleasedByKubernetes");
    const { recoveries } = await jsonOf(0, bridge.cli("history", node.name, "-o", "json"));
    expect(recoveries).toMatchObject([{ outcome: "Observed", volumes: [{ handle: app.volume.handle }] }]);
    expect(await scene.forced()).toEqual([]);
  });

  scenario("reload: a bad value leaves the last good one in use, and a good one is taken up", async (scene) => {
    const entry = await scene.infra.providerConfig();
    const old = credentialsOf(entry);
    const path = join(scene.lab.directory, `${scene.name}.conf`);
    writeFileSync(path, old.text);
    const { bridge, pair, node } = await ownPair(scene, { config: { providers: [{ ...entry, [old.key]: path }] } });
    const reloads = () => bridge.logs().flatMap(({ what, msg }) => (what ? msg : []));

    writeFileSync(path, `[[ "${old.secret}`);
    await eventually(() => expect(reloads()).toEqual([expect.stringContaining("cannot reload")]));
    writeFileSync(path, old.withSecret("a-wrong-secret"));
    // KubeVirt tries a token at once; vSphere tries a password at its next login, to spare the account.
    await eventually(() => reloads().length === 2);
    await node.kill();
    await expectMoved(scene, pair);

    writeFileSync(path, old.text);
    await eventually(() => reloads().at(-1) === "reloaded");
    for (const secret of [old.secret, "a-wrong-secret"]) expect(bridge.output).not.toContain(secret);
  });

  scenario("rotation: a Secret that is corrected is taken up without a restart", async (scene) => {
    const { key, text, withSecret } = credentialsOf(await scene.infra.providerConfig());
    const { plane } = scene.lab;
    const [secretRef, secrets] = [
      { namespace: scene.name, name: "infra" },
      { apiVersion: "v1", plural: "secrets" },
    ];
    const holding = (value: string) => ({
      metadata: secretRef,
      stringData: { [key === "kubeconfig" ? key : "vsphere.conf"]: value },
    });
    await plane.admin.create(secrets, { namespace: scene.name }, holding(withSecret("a-wrong-secret")));
    const [bridge, node] = await Promise.all([
      scene.installBridge({ provider: { [key]: undefined, secretRef } }),
      scene.addNode(),
    ]);
    expect((await exits(2, bridge.cli("run"))).stderr).toContain(`Cannot read Secret ${scene.name}/infra`);
    await plane.kubectl("create", "role", "infra", "-n", scene.name, "--verb=get", "--resource=secrets");
    const subject = `--serviceaccount=kube-system:${bridge.account.serviceAccount}`;
    await plane.kubectl("create", "rolebinding", "infra", "-n", scene.name, "--role=infra", subject);

    await bridge.start();
    await eventually(() => node.record?.verdict?.state === "unknown");
    await plane.admin.put(secrets, secretRef, holding(text));
    await scene.confirmed();
    expect(bridge.output).not.toContain("a-wrong-secret");
  });

  scenario(
    "startup: run waits out an API outage, alive but not ready",
    async (scene) => {
      const api = await scene.proxy(scene.lab.plane);
      const mend = api.fail(503);
      const bridge = await scene.installBridge({ apiVia: api });
      await bridge.launch();
      await eventually(() => bridge.output.includes("cannot reach the cluster"));
      expect([await bridge.probe("/healthz"), await bridge.probe("/readyz")]).toMatchObject([
        { status: 200 },
        { status: 503 },
      ]);
      mend();
      await eventually(async () => (await bridge.probe("/readyz")).status === 200);
    },
    { only: "kubevirt" },
  );
}
