import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { HostMetrics } from "../../src/hosts/metrics.ts";
import { ProviderChecks } from "../../src/metrics/checks.ts";
import { NAMED_NODES } from "../../src/metrics/tally.ts";
import { silentLog } from "../../src/support/log.ts";
import { REPO, run } from "../lab/process.ts";
import { many, metricsOf, pageOf, unknown, verdict } from "./pages.ts";
import { dashboardQueries, firing, rules, samplesOf, scraped, testRules } from "./promtool.ts";

const samples = async (...args: Parameters<typeof metricsOf>) => samplesOf(await pageOf(metricsOf(...args)));
const named = (all: object, prefix: string) => Object.keys(all).filter((key) => key.startsWith(`nodebridge_${prefix}`));

test.each([
  ["NoProvider", { ...unknown("NoProvider"), vm: undefined }, []],
  ["ProviderError", unknown("ProviderError"), []],
  ["WrongMatch", { vm: { provider: "infra", confirmed: true, contradicted: true } }, []],
  ["UnconfirmedMatch", { vm: { provider: "infra" } }, []],
  ["NotInspected", { phase: undefined, verdict: undefined }, []],
  ["ProviderCheckFailed", {}, [{ status: "failed" }]],
])("a healthy node is unrecoverable with %s", async (reason, status, checks) => {
  expect(await samples({ a: status }, { checks })).toMatchObject({
    nodebridge_unrecoverable_nodes: 1,
    [`nodebridge_node_unrecoverable{node="a",reason="${reason}"}`]: 1,
  });
});

test("only a node that is silent or deleted has stranded attachments", async () => {
  const stuck = { ...unknown("HostUnreachable"), attachments: 2 };
  const all = await samples({
    silent: { ...stuck, silent: true },
    deleted: { ...stuck, deleted: true },
    alive: stuck,
    excluded: { ...stuck, silent: true, phase: "Excluded" },
  });
  expect(named(all, "node_stranded").map((key) => [key, all[key]])).toEqual([
    ['nodebridge_node_stranded_attachments{node="silent"}', 2],
    ['nodebridge_node_stranded_attachments{node="deleted"}', 2],
  ]);
  expect(all["nodebridge_unrecoverable_nodes"]).toBe(1);
});

test("findings are counted and aged, and go when they are settled", async () => {
  const finding = (kind: string, since: string) => ({ kind, reason: "Stuck", since: `2030-01-01T${since}:00Z` });
  const nodes = {
    a: { findings: [finding("attachment", "00:50"), finding("attachment", "00:59"), finding("orphan", "xx")] },
  };
  const metrics = metricsOf(nodes);
  expect(samplesOf(await pageOf(metrics))).toMatchObject({
    'nodebridge_findings{kind="attachment",reason="Stuck"}': 2,
    'nodebridge_oldest_finding_age_seconds{kind="attachment"}': 600,
    'nodebridge_oldest_finding_age_seconds{kind="orphan"}': 0,
  });
  nodes.a.findings = [];
  expect(named(samplesOf(await pageOf(metrics)), "findings")).toEqual([]);
});

test("5,000 healthy nodes make no more series than one", async () => {
  const healthy = () => ({ attachments: 3 });
  expect(Object.keys(await samples(many(5000, healthy)))).toEqual(Object.keys(await samples(many(1, healthy))));
});

test("an outage names a few nodes, counts them all, and hides no other cause", async () => {
  const all = await samples({ ...many(5000, () => unknown("ProviderError")), last: unknown("NoProvider") });
  expect(all["nodebridge_unrecoverable_nodes"]).toBe(5001);
  expect(named(all, "node_unrecoverable")).toHaveLength(NAMED_NODES + 1);
  expect(named(all, "node_unrecoverable").at(-1)).toContain("NoProvider");
});

test("edited records can't make series without bound", async () => {
  const all = await samples(many(5000, (index) => ({ ...unknown(`Made${index}`), vm: { provider: `p${index}` } })));
  expect(Object.keys(all).length).toBeLessThan(600);
});

test("a standby shows nothing of the nodes, and every series has the cluster's name", async () => {
  const all = await samples({ a: unknown("NoProvider") }, { leading: false, clusterName: "prod" });
  expect(all['nodebridge_leader{cluster="prod"}']).toBe(0);
  expect([...named(all, "node"), ...named(all, "unrecoverable"), ...named(all, "verdicts")]).toEqual([]);
  expect(Object.keys(all).filter((key) => !key.includes('cluster="prod"'))).toEqual([]);
});

test("a recovery is counted once, however it ends", async () => {
  const metrics = metricsOf({});
  const of = (id: string, outcome: string): any => ({ recoveries: [{ id, outcome }] });
  metrics.activity.changed({}, of("1", "Returned"), of("1", "InProgress"));
  metrics.activity.changed({}, of("1", "Returned"), of("1", "Returned"));
  metrics.activity.changed({}, of("2", "Observed"), of("1", "Returned"));
  metrics.activity.changed({}, of("2", "Observed"), of("2", "Observed"));
  const steps = { recorded: "2030-01-01T00:00:00Z", finished: "2030-01-01T00:00:03Z" };
  const finish = { action: "finish", seconds: 0.1, recovery: { steps, volumes: [{ attachment: "va" }, {}] } };
  for (const result of ["failed", "done"]) metrics.activity.acted({ ...finish, result } as any);
  // A planned scale-down.
  metrics.activity.acted({ ...finish, result: "done", recovery: { steps, volumes: [], nothingToFree: true } } as any);
  metrics.activity.changed({}, { recoveries: [{ id: "3", outcome: "Observed", nothingToFree: true }] } as any, {});
  expect(samplesOf(await pageOf(metrics))).toMatchObject({
    'nodebridge_recoveries_total{outcome="Returned"}': 1,
    'nodebridge_recoveries_total{outcome="Observed"}': 1,
    'nodebridge_recoveries_total{outcome="Recovered"}': 1,
    nodebridge_recovered_attachments_total: 1,
    nodebridge_recovery_duration_seconds_sum: 3,
  });
});

test("a provider is checked again after ten minutes, after one if it failed, and never twice at once", async () => {
  let minute = 0;
  const checks = new ProviderChecks({ now: () => minute * 60_000 } as any, silentLog);
  const providers = [
    { name: "well", check: vi.fn(async () => [{ status: "ok" }]) },
    { name: "denied", check: vi.fn(async () => [{ status: "failed" }]) },
    { name: "hung", check: vi.fn(() => new Promise(() => {})) },
  ];
  for (; minute <= 10; minute += 0.5) {
    checks.refresh(providers as any, { detach: true, power: false });
    await Promise.resolve();
  }
  expect(providers.map(({ check }) => check.mock.calls.length)).toEqual([2, 11, 1]);
});

test("a scale-down raises no alert, even where the VM's end can't be proven", async () => {
  const stages = [
    {},
    { silent: true, phase: "Waiting", verdict: verdict("stopped", "Stopped"), wait: { reason: "AwaitingSilence" } },
    { silent: true, phase: "Recovering", verdict: verdict("stopped", "Stopped") },
    ...Array(30).fill({ silent: true, phase: "Recovered", verdict: verdict("stopped", "Stopped") }),
    ...Array(30).fill({ silent: true, drained: true, ...unknown("TooManyUnhealthy") }),
    ...Array(30).fill({ silent: true, ...unknown("NoPositiveControl") }),
    ...Array(30).fill({ deleted: true, ...unknown("NoPositiveControl") }),
  ];
  const pages = await Promise.all(stages.map((stage) => pageOf(metricsOf({ stays: { attachments: 1 }, goes: stage }))));
  expect(
    await testRules(
      scraped(pages),
      stages.map((_, minute) => firing(minute, [])),
    ),
  ).toContain("SUCCESS");
});

test("promtool has nothing against the page, which holds every metric that a rule, panel or doc names", async () => {
  const pages = [await pageOf(metricsOf({})), (await new HostMetrics(undefined, () => undefined).page()).body];
  for (const page of pages) await run("promtool", ["check", "metrics"], { input: page });
  const served = [...pages.join("").matchAll(/^# TYPE (\w+)/gm)].map((match) => match[1]);
  const docs = readFileSync(join(REPO, "docs/monitoring.md"), "utf8");
  const mentioned = [...dashboardQueries, ...rules.map(({ expr }) => expr), docs]
    .join()
    .match(/\b(nodebridge|process)_\w+/g);
  for (const name of mentioned!) expect(served).toContain(name.replace(/_(bucket|sum|count)$/, ""));
  for (const name of served) expect(docs).toContain(name);
});
