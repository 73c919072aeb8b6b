/** What the scripts of release 90fbe64's users read: JSON output, HTTP answers and audit records. */
import { expect } from "vitest";
import { nodebridge, useLab } from "../lab/index.ts";
import { account, apiOf, audits, jsonOf, LISTEN, ownPair } from "../scenarios/operator/tools.ts";
import { expectMoved, expectWait } from "../scenarios/steps.ts";
import { expectKept, fieldsOf, type Surface } from "./surface.ts";

const { scenario } = useLab({ providers: ["kubevirt"] });

scenario("release: every command and route answers with the fields that it had", async (scene) => {
  const { bridge, pair, node, spare } = await ownPair(scene, { args: LISTEN });
  const api = apiOf(bridge, await account(scene, "get,list nodevms", "create nodevms/recover"));
  const surface: Surface = [];
  async function command(name: string, status: number, ...args: string[]) {
    surface.push(...fieldsOf(name, await jsonOf(status, bridge.cli(...args, "-o", "json"))));
  }
  async function route(name: string, reply: ReturnType<typeof api.get>) {
    const { status, body } = await reply;
    // The schemas in docs/openapi.yaml say what is inside, and `api` checks them.
    surface.push(...Object.keys(body).map((key): Surface[number] => [`${name} ${status}`, key]));
  }

  await command("check", 0, "check");
  await command("pause", 0, "pause");
  await node.kill();
  await expectWait(node, "stopped", "Paused");
  await Promise.all([
    command("status", 0, "status"),
    command("explain", 0, "explain", node.name),
    command("dryRun", 0, "recover", node.name, "--dry-run"),
    command("refused", 3, "recover", spare.name, "--yes"),
  ]);
  await route("list", api.get("/v1/nodes"));
  await route("get", api.get(`/v1/nodes/${node.name}`));
  await route("get", api.get("/v1/nodes/nobody"));
  await route("recover", api.post(`/v1/nodes/${node.name}/recover`, { dryRun: true }));
  await route("recover", api.post(`/v1/nodes/${spare.name}/recover`));
  await command("recover", 0, "recover", node.name, "--yes", "--reason", "ticket 7");
  await expectMoved(scene, pair);
  await route("recover", api.post(`/v1/nodes/${node.name}/recover`));
  await Promise.all([command("history", 0, "history"), command("resume", 0, "resume")]);
  for (const path of ["/metrics", "/healthz", "/readyz"]) surface.push([path, `${(await bridge.probe(path)).status}`]);

  await bridge.kill("SIGTERM");
  const asAdmin = ["--config", bridge.configPath, "--kubeconfig", scene.lab.plane.adminKubeconfig];
  surface.push(...fieldsOf("cleanup", await jsonOf(0, nodebridge(["cleanup", "--yes", "-o", "json", ...asAdmin]))));
  const requested = bridge.logs().filter(({ msg }) => msg === "recovery requested");
  expect(requested).toHaveLength(2);
  surface.push(
    ...audits(bridge).flatMap((record) => fieldsOf("audit", record)),
    ...fieldsOf("requested", requested[0]),
  );
  expectKept("output", surface);
});
