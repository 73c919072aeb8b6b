import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { REPO, run } from "../lab/process.ts";
import { ALERTS, dashboardQueries, firing, promtool, rules, testRules } from "./promtool.ts";

/** Each row: the series, one sample a minute; a minute at which all is still quiet; one at which the alert fires. */
const CASES: [string, Record<string, string>, number, number][] = [
  ["NodeBridgeDown", { "leader{}": "1x4 stale" }, 14, 16],
  ["NodeBridgeNoLeader", { "leader{}": "1x4 0x30", 'leader{instance="b"}': "0x35" }, 9, 11],
  ["NodeBridgeVolumesStranded", { 'node_stranded_attachments{node="a"}': "2x30" }, 4, 6],
  // A change of cause or of leader does not start the wait anew.
  [
    "NodeBridgeNodeUnrecoverable",
    {
      'node_unrecoverable{node="a",reason="ProviderError"}': "1x9 stale",
      'node_unrecoverable{node="a",reason="NoProvider",instance="b"}': "_x10 1x20",
    },
    14,
    16,
  ],
  ["NodeBridgeProviderCheckFailing", { 'provider_checks{provider="p",status="failed"}': "1x30" }, 9, 11],
  [
    "NodeBridgeProviderErrors",
    {
      'provider_requests_total{provider="p",result="failed"}': "0+9x30",
      'provider_requests_total{provider="p",result="ok"}': "0+1x30",
    },
    14,
    17,
  ],
  ["NodeBridgeStepFailing", { 'steps_total{step="lift",result="failed"}': "0+1x30" }, 14, 17],
  ["NodeBridgeStepStuck", { 'findings{kind="step",reason="StepNotStarting"}': "1x30" }, 4, 6],
  ["NodeBridgeRecoveryStalled", { 'node_waiting{node="a",phase="Recovering",reason="WriteFailed"}': "1x30" }, 9, 11],
  ["NodeBridgeTooManyUnhealthy", { 'waiting_nodes{reason="TooManyUnhealthy"}': "3x30" }, 9, 11],
  ["NodeBridgeAttachmentStuck", { 'oldest_finding_age_seconds{kind="attachment"}': "0+60x30" }, 15, 16],
  ["NodeBridgeOrphanDisk", { 'oldest_finding_age_seconds{kind="orphan"}': "0+60x70" }, 60, 61],
  ["NodeBridgePaused", { "paused{}": "1x370" }, 359, 361],
  ["NodeBridgeVolumesRecovered", { "recovered_attachments_total{}": "0x4 1x30" }, 4, 6],
  [
    "NodeBridgeHostLost",
    { 'host_stranded_attachments{host="h"}': "0x4 2x30", 'host_lost{host="h"}': "0x4 1x30" },
    4,
    6,
  ],
  ["NodeBridgeHostLost", { 'host_fenced{host="h"}': "0x4 1x30" }, 4, 6],
  ["NodeBridgeHostUnprovable", { 'host_provable{host="h"}': "0x30", 'host_lost{host="h"}': "0x30" }, 14, 16],
  ["NodeBridgeHostStepFailing", { 'host_steps_total{step="fence",result="failed"}': "0+1x30" }, 14, 17],
  [
    "NodeBridgeWatchHostsNoLeader",
    { "watch_hosts_leader{}": "1x4 stale", 'watch_hosts_leader{instance="b"}': "0x30" },
    9,
    11,
  ],
];

function series(given: Record<string, string>): object[] {
  return Object.entries({ "leader{}": "1x400", ...given }).map(([name, values]) => ({
    series: `nodebridge_${name.replace("{", '{job="nodebridge",')}`,
    values,
  }));
}

test("promtool accepts the rules, and each has a test and a line in the docs", async () => {
  expect(await run("promtool", ["check", "rules", ALERTS])).toContain(`SUCCESS: ${rules.length} rules`);
  expect(CASES.map(([name]) => name)).toEqual(rules.map(({ alert }) => alert));
  const docs = readFileSync(join(REPO, "docs/monitoring.md"), "utf8");
  for (const { alert } of rules) expect(docs).toContain(alert);
});

test.each(CASES)("%s fires, alone and not early", async (name, given, quiet, due) => {
  expect(await testRules(series(given), [firing(quiet, []), firing(due, [name])])).toContain("SUCCESS");
});

test.each([
  ["a handover", { "leader{}": "1x9 0 stale", 'leader{instance="b"}': "0x10 1x30" }],
  ["the release of watch-hosts, which has no bridge", { "leader{}": "stale", "watch_hosts_leader{}": "1x40" }],
  ["one failed step", { 'steps_total{step="detach",result="failed"}': "0x4 1x35" }],
  ["a provider's warning", { 'provider_checks{provider="p",status="warning"}': "1x40" }],
  [
    "new nodes, each unconfirmed for a while",
    {
      'node_unrecoverable{node="a",reason="UnconfirmedMatch"}': "1x12 stale",
      'node_unrecoverable{node="b",reason="UnconfirmedMatch"}': "_x10 1x12 stale",
    },
  ],
])("%s raises nothing", async (_, given) => {
  const always = Array.from({ length: 30 }, (__, minute) => firing(minute, []));
  expect(await testRules(series(given), always)).toContain("SUCCESS");
});

test("promtool parses every query of the dashboard", async () => {
  const recorded = dashboardQueries.map((expr, index) => ({ record: `panel:query${index}`, expr }));
  const verdict = await promtool(["check", "rules"], { groups: [{ name: "dashboard", rules: recorded }] });
  expect(verdict).toContain(`SUCCESS: ${dashboardQueries.length} rules`);
});
