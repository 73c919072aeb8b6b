/** Three tenants' real pages and a watcher's series in one Prometheus. Host h7 is lost at minute 1. */
import { expect, test } from "vitest";
import { many, metricsOf, NOW, pageOf, unknown, verdict } from "./pages.ts";
import { rules, samplesOf, scraped, testRules } from "./promtool.ts";

const MINUTES = 25;
const QUERIED = rules.map(({ expr }) => expr).join();
const ago = (seconds: number) => new Date(NOW - seconds * 1000).toISOString();
const host = { name: "h7", lost: true };
const findings = [{ kind: "attachment", reason: "HostUnreachable", since: ago(3600) }];
const waiting = { ...unknown("HostUnreachable"), host, silent: true, attachments: 2, findings };
const fenced = (seconds: number) => ({
  ...waiting,
  host: { ...host, fencedBy: "admin" },
  phase: "Recovering",
  verdict: verdict("stopped", "ConfirmedFenced"),
  recoveries: [{ lastHeartbeat: ago(seconds), steps: {} }],
});

async function tenants(status: object, others = {}) {
  const nodes = { ...many(30, () => status), ...others };
  const all = ["a", "b", "c"].map(async (clusterName) => {
    const [before, after] = await Promise.all([{}, nodes].map((each) => pageOf(metricsOf(each, { clusterName }))));
    return scraped([before, ...Array(MINUTES).fill(after)]).filter(({ series }) =>
      QUERIED.includes(series.split("{")[0]!),
    );
  });
  return (await Promise.all(all)).flat();
}

const watcher = (state: string) => [
  { series: `nodebridge_host_${state}{job="watcher",host="h7"}`, values: `0 1x${MINUTES}` },
  { series: 'nodebridge_host_provable{job="watcher",host="h7"}', values: `1 0x${MINUTES}` },
  { series: 'nodebridge_watch_hosts_leader{job="watcher"}', values: `1x${MINUTES}` },
];

const alertsAt = (minute: number, ...labels: string[]) => ({
  expr: 'count without (alertstate) (ALERTS{alertstate="firing"})',
  eval_time: `${minute}m`,
  exp_samples: labels.map((each) => ({ labels: `{${each}}`, value: 1 })),
});

test.each([
  ["pods wait, and a watcher runs", waiting, "lost", "critical"],
  ["pods wait, with no watcher", waiting, undefined, "critical"],
  ["it is fenced, and its disks stay held", fenced(600), "fenced", "critical"],
  ["it is fenced, and the recoveries take their course", fenced(20), "fenced", "warning"],
  ["H7 the pods run elsewhere, and a person's step is left", { ...fenced(600), moved: true }, undefined, "warning"],
  ["H2 its guests run on", { ...waiting, silent: false }, "lost", "warning"],
  ["its guests run on, with no watcher", { ...waiting, silent: false }, undefined, "warning"],
  ["only the watcher has noticed", {}, "lost", "warning"],
])("a lost host is one alert when %s", async (_, status, state, severity) => {
  const series = [...(await tenants(status)), ...(state ? watcher(state) : [])];
  const alert = `alertname="NodeBridgeHostLost",host="h7",severity="${severity}"`;
  expect(await testRules(series, [alertsAt(0), alertsAt(2, alert), alertsAt(MINUTES, alert)])).toContain("SUCCESS");
});

test("a lost host's nodes hide no other node's stranded volumes", async () => {
  const series = await tenants(waiting, { other: { ...unknown("VmRunning"), silent: true, attachments: 1 } });
  const stranded = ["a", "b", "c"].map(
    (name) => `alertname="NodeBridgeVolumesStranded",cluster="${name}",node="other",severity="critical"`,
  );
  const alerts = alertsAt(10, 'alertname="NodeBridgeHostLost",host="h7",severity="critical"', ...stranded);
  expect(await testRules(series, [alerts])).toContain("SUCCESS");
});

test.each([
  ["holds up recoveries", waiting, 1],
  ["has guests that run on", { ...waiting, silent: false }, undefined],
  ["has only drained nodes", { ...waiting, attachments: 0, drained: true }, undefined],
  ["has only recovered nodes", { ...fenced(600), phase: "Recovered" }, undefined],
])("nodebridge_host_lost, for a host that %s", async (_, status, value) => {
  const samples = samplesOf(await pageOf(metricsOf(many(3, () => status))));
  expect(samples['nodebridge_host_lost{host="h7"}']).toBe(value);
});

test("edited records can't name hosts without bound", async () => {
  const page = await pageOf(
    metricsOf(many(5000, (index) => ({ ...waiting, host: { name: `h${index}`, lost: true } }))),
  );
  expect(Object.keys(samplesOf(page)).length).toBeLessThan(600);
});
