import { expect, onTestFinished, test } from "vitest";
import { fenceAgents } from "../../src/hosts/sources/fence-agents.ts";
import { KubeError } from "../../src/kube/errors.ts";
import { systemClock } from "../../src/support/clock.ts";

const OUTAGE = { name: "host-0", bootId: "b", systemUuid: "u", match: undefined };
const HEARD_AT = Date.parse("2026-03-01T10:00:00Z");

function remediation({ name = "host-0", made = "10:05:00", status = "True", annotations = {}, ...spec }: any = {}) {
  return {
    metadata: { name, uid: name, resourceVersion: "1", creationTimestamp: `2026-03-01T${made}Z`, annotations },
    spec: { agent: "fence_ipmilan", ...spec },
    status: { conditions: [{ type: "FenceAgentActionSucceeded", status }] },
  };
}

async function sourceOf(cached: any[], changes: object = {}) {
  const client = {
    listPages: async (_: unknown, __: unknown, onPage: any) => (onPage(cached), "1"),
    watch: (_: unknown, __: unknown, { onOpen }: any) => new Promise(() => onOpen()),
    get: async (_: unknown, { name }: any) => cached.find(({ metadata }) => metadata.name === name),
    ...changes,
  };
  const config = { namespace: "medik8s", agents: ["fence_ipmilan"] };
  const source = await fenceAgents.create(config, { client, clock: systemClock } as any);
  onTestFinished(() => source.close());
  await source.watch!(() => {});
  const read = async (lastHeardAt: number | undefined) => {
    const reading = (await source.read({ ...OUTAGE, lastHeardAt }))!;
    return reading.power === "unknown" ? reading.reason : reading.power;
  };
  return { source, read };
}

const names = (host: string) => ({ "remediation.medik8s.io/node-name": host });

test.each([
  ["a success in this outage", [{}], "off"],
  ["one named by its annotation", [{ name: "host-0-x7k2", annotations: names("host-0") }], "off"],
  ["one for another host, whatever its name", [{ annotations: names("host-1") }], "NoRemediation"],
  ["one left over", [{ made: "09:00:00" }], "RemediationStale"],
  ["one from the second of the last heartbeat", [{ made: "10:00:00" }], "RemediationStale"],
  ["a new one beside one left over", [{ made: "09:00:00" }, { name: "new", annotations: names("host-0") }], "off"],
  ["an agent that is not listed", [{ agent: "fence_dummy" }], "AgentNotListed"],
  ["an agent at work", [{ status: "Unknown" }], "RemediationRunning"],
  ["an agent that failed", [{ status: "False" }], "RemediationFailed"],
  ["a cycle", [{ sharedparameters: { "--method": "cycle" } }], "AgentCycles"],
  ["a cycle for this host", [{ nodeparameters: { "-m": { "host-0": "CYCLE" } } }], "AgentCycles"],
  ["a cycle for another", [{ nodeparameters: { "--method": { "host-1": "cycle" } } }], "off"],
])("%s", async (_, objects, expected) => {
  const { read } = await sourceOf(objects.map(remediation));
  expect(await read(HEARD_AT)).toBe(expected);
});

test("nothing counts when the last heartbeat has no date", async () => {
  expect(await (await sourceOf([remediation()])).read(undefined)).toBe("RemediationStale");
});

test("a cached success is read again", async () => {
  const deleted = await sourceOf([remediation()], { get: async () => undefined });
  expect(await deleted.read(HEARD_AT)).toBe("NoRemediation");
  const failing = await sourceOf([remediation()], { get: () => Promise.reject(new KubeError("timeout", "late")) });
  expect(await failing.read(HEARD_AT)).toBe("RemediationsUnreadable");
});

test("a missing CRD fails the check, with the remedy", async () => {
  const { source } = await sourceOf([], { listPages: () => Promise.reject(new KubeError("notFound", "404", 404)) });
  expect(source.coverage(OUTAGE)).toMatchObject({ provable: false });
  const [result] = await source.check({ forceOff: false });
  expect(result).toMatchObject({ status: "failed", remedy: expect.stringContaining("Install") });
});
