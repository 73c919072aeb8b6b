import { describe, expect, it, onTestFinished } from "vitest";
import { schema } from "../../../providers/kubevirt/config.ts";
import { KubePort } from "../../../providers/kubevirt/client.ts";
import { KubeVirtProvider } from "../../../providers/kubevirt/provider.ts";
import { DEFAULT_LIMITS } from "../../../src/kube/client.ts";
import { parseSelector } from "../../../src/kube/selector.ts";
import type { Needs } from "../../../src/provider/interface.ts";
import { systemClock } from "../../../src/support/clock.ts";
import { silentLog } from "../../../src/support/log.ts";
import { json, scripted } from "../../kube/server.ts";
import { vm } from "./objects.ts";

const ALL = { detach: true, power: true };

/** Runs the check against a server that answers as KubeVirt does, but for the writes that `odd` answers. */
async function check(needs: Needs, { denied = [] as string[], odd = (_call: string): any => undefined } = {}) {
  const vms = [vm({ name: "theirs", cluster: "b" }), vm()];
  const writes: string[] = [];
  const { client } = await scripted(async (response, request) => {
    const url = new URL(request.url!, "http://infra");
    const body = Buffer.concat(await request.toArray()).toString();
    if (request.method === "POST") {
      const { verb, resource, subresource } = JSON.parse(body).spec.resourceAttributes;
      const allowed = !denied.includes(`${verb} ${subresource ? `${resource}/${subresource}` : resource}`);
      return json(response, 201, { metadata: {}, status: { allowed } });
    }
    const [plural, name, subresource] = url.pathname.split("/").slice(6);
    const items = plural === "virtualmachines" ? vms : [];
    if (request.method === "GET") return json(response, 200, { metadata: { resourceVersion: "1" }, items });
    const call = [request.method, plural, name.length > 253 ? "IMPOSSIBLE" : name + url.search, subresource ?? []];
    writes.push(call.flat().join(" "));
    const usual = name === "w0" ? [200, vm()] : [404, { kind: "Status", details: { name } }];
    const [status, reply] = odd(writes.at(-1)!) ?? usual;
    json(response, status, reply);
  });
  const context: any = { clock: systemClock, log: silentLog, limits: DEFAULT_LIMITS, onCall() {} };
  const target = { connection: client.connection, namespace: "ns" };
  const port = new KubePort(target, async () => target, parseSelector("cluster=a")!, context);
  const provider = new KubeVirtProvider(schema.parse({ name: "kv", type: "kubevirt" }), port, context);
  onTestFinished(() => provider.close());
  const results = await provider.check(needs);
  const problems = results.filter(({ status }) => status !== "ok");
  return { results, problems, shown: problems.map((each) => `${each.status} ${each.subject}`), writes: writes.sort() };
}

describe("check", () => {
  it("tries each write, on no VM or as a dry run on one of ours", async () => {
    const { problems, writes } = await check(ALL);
    expect(problems).toEqual([]);
    expect(writes).toEqual([
      "DELETE virtualmachineinstances IMPOSSIBLE",
      "PATCH virtualmachines w0?dryRun=All",
      "PUT virtualmachineinstances IMPOSSIBLE removevolume",
      "PUT virtualmachines IMPOSSIBLE start",
      "PUT virtualmachines IMPOSSIBLE stop",
    ]);
  });

  it("tries no power call that the config does not enable", async () => {
    expect((await check({ detach: true, power: false })).writes.join()).not.toMatch(/stop|start/);
  });

  // prettier-ignore
  it.each([
    { when: "stop gets 406", call: /stop/, answer: [406, "Not Acceptable"], fails: "right to power off" },
    { when: "start is not served", call: /start/, answer: [404, "page not found"], fails: "right to power off" },
    { when: "something accepts a stop of no VM", call: /stop/, answer: [200, {}], fails: "right to power off" },
    { when: "virt-api is down", call: /removevolume/, answer: [503, "service unavailable"], fails: "right to hot-unplug" },
    { when: "admission refuses a patch", call: /PATCH/, answer: [403, { kind: "Status", message: "denied the request" }], fails: "right to detach" },
    { when: "a gateway refuses deletions", call: /DELETE/, answer: [405, ""], fails: "right to delete instances" },
  ])("fails when $when", async ({ call, answer, fails }) => {
    const { shown, problems } = await check(ALL, { odd: (each) => (call.test(each) ? answer : undefined) });
    expect(shown).toEqual([`failed ${fails}`]);
    expect(problems[0]!.message.length).toBeLessThan(250);
  });

  it("passes Harvester's account from before 1.8, and tries the call that it would use", async () => {
    const denied = ["patch virtualmachines", "delete virtualmachineinstances"];
    const { shown, writes } = await check({ detach: true, power: false }, { denied });
    expect(shown).toEqual(["warning right to detach", "warning right to delete instances"]);
    expect(writes).toContain("PUT virtualmachines IMPOSSIBLE removevolume");
  });

  it("in observe mode sends no write, and warns of what recovery would need", async () => {
    const denied = ["patch virtualmachines", "update virtualmachines/removevolume", "update virtualmachines/stop"];
    const { shown, problems, results, writes } = await check({ detach: false, power: false, later: ALL }, { denied });
    expect(writes).toEqual([]);
    expect(shown).toEqual(["warning right to detach", "warning right to power off"]);
    expect(problems[0]).toMatchObject({
      message: expect.stringContaining("mode: recover"),
      remedy: expect.stringContaining('resources: ["virtualmachines"], verbs: ["patch"]'),
    });
    expect(results.find(({ subject }) => subject === "right to hot-unplug")?.message).toMatch(/RBAC.*not tried/);
  });

  it("sends no write when it only asks", async () => {
    expect(await check({ ...ALL, askOnly: true })).toMatchObject({ problems: [], writes: [] });
  });
});
