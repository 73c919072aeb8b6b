import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { showRecoveries, showSummary } from "../../src/cli/show-history.ts";
import { parseSince } from "../../src/cli/since.ts";
import { Terminal } from "../../src/cli/terminal.ts";
import { slimRecord } from "../../src/cluster/nodevm.ts";
import { decide } from "../../src/policy/decide.ts";
import { ENTRIES_KEPT } from "../../src/policy/settings.ts";
import { outcomeOf, recoveriesSince } from "../../src/report/past.ts";
import { summaryOf } from "../../src/report/summary.ts";
import { aNode, anObservation, aPod, aRequest, aVm, kubelet, peers, tainted, WALL } from "../policy/builders.ts";
import { at, freed, healthy, Life, silent } from "./life.ts";

const DAY = 86_400;
const observing = () => new Life({ mode: "observe" }).sees(-60, healthy());
const released = () => freed({}, { node: aNode() });
const past = (life: Life) => recoveriesSince([life.record()], -Infinity);
const summary = (life: Life, sinceMs = -Infinity) => summaryOf([life.record()], sinceMs);

function printed(show: (terminal: Terminal) => void): string {
  let text = "";
  const stream = { write: (more: string) => (text += more), isTTY: true, columns: 80 };
  show(new Terminal(stream, stream, { NO_COLOR: "1" }));
  expect(text.split("\n").filter((line) => line.length > 80)).toEqual([]);
  return text;
}

describe("a recovery's entry", () => {
  it("tells the whole outage, the host, our power-off, who asked and why", () => {
    const request = aRequest({
      caller: "system:serviceaccount:operations:on-call",
      reason: "kernel hang\u001b[2J, see ticket 7",
    });
    const life = new Life().sees(-60, healthy());
    life.status.fence = { vmId: "vm-id", incarnation: "boot", caller: request.caller, at: at(70) };
    life
      .did(73, "powerOff")
      .sees(74, silent("stopped", {}, { request }))
      .sees(80, freed())
      .did(81, "powerOn");
    life.sees(200, healthy());

    expect(printed((terminal) => showRecoveries(terminal, past(life)))).toMatchInlineSnapshot(`
      "2030-01-01T00:01:14Z  worker-3
        Outcome    Recovered 1m20s after the last heartbeat.
        Heartbeat  last at 2030-01-01T00:00:00Z
        VM         vm (stopped)
        Host       h7
        Power-off  by nodebridge at 2030-01-01T00:01:13Z, on request
        Restart    by nodebridge at 2030-01-01T00:01:21Z
        Volumes    1 freed: ns/data
        Asked by   system:serviceaccount:operations:on-call:
                   "kernel hang\\u001b[2J, see ticket 7"
      "
    `);
  });

  it("does not claim a power-off that was recorded but never seen to work", () => {
    const life = new Life();
    life.status.fence = { vmId: "vm-id", incarnation: "boot", caller: "controller", at: at(70) };
    expect(past(life.sees(74, silent("stopped")))[0]).not.toHaveProperty("powerOff");
  });

  it("names who fenced the host, in Events too, and a person who helped later", () => {
    const host = { name: "h7", lost: true, fencedBy: "redfish" };
    const request = aRequest({ reason: "pause is over" });
    const life = new Life().sees(12, silent("stopped", { host })).sees(90, freed({ host }, { request }));
    expect(past(life)).toMatchObject([{ host: "h7", fencedBy: "redfish", caller: "admin", reason: "pause is over" }]);
    const told = life.events.filter(({ claim }) => !claim).map(({ message }) => message);
    expect(told).toEqual(Array(2).fill(expect.stringContaining("Host: h7, fenced by redfish.")));
  });

  const dead = (life = new Life()) => life.sees(12, silent("stopped"));
  const inMode = (mode: string, life: Life) => ((life.policy.mode = mode), life);
  const resumed = (life: Life) => Object.assign(life, { resumed: true });
  const BEGUN = "Observed: would have begun 12s after the last heartbeat";

  // prettier-ignore
  it.each<[string, () => Life, string[]]>([
    ["no heartbeat is known", () => new Life().sees(12, silent("stopped", {}, { kubelet: kubelet("silent") })).sees(18, freed()), ["Recovered 6s after the proof of its death."]],
    ["it goes on", dead, ["Not finished."]],
    ["the node came back first", () => dead().did(29, "lift").sees(30, healthy()), ["Returned before the recovery had finished."]],
    ["observed, and released", () => dead(observing()).sees(421, released()), [`${BEGUN}; the volumes were released 6m49s later.`]],
    ["observed, and back", () => dead(observing()).sees(421, healthy()), [`${BEGUN}; the node came back 6m49s later.`]],
    ["observed, with no volume", () => observing().sees(12, silent("stopped", {}, { volumes: [] })), [`${BEGUN}.`]],
    ["observed, then ignored", () => dead(observing()).sees(421, silent("unknown", {}, { exclusion: "Ignored", volumes: [] })), [`${BEGUN}; no release is on record.`]],
    ["observed, and released while no controller ran", () => resumed(dead(observing())).sees(DAY, released()), [`${BEGUN}; the volumes were released at an unknown time.`]],
    ["observed, by two leaders in turn", () => resumed(dead(observing())).sees(60, silent("stopped")).sees(421, released()), [`${BEGUN}; the volumes were released 6m49s later.`]],
    ["observed, then recovered", () => inMode("recover", dead(observing())).sees(421, silent("stopped")).sees(425, freed()), ["Recovered 7m5s after the last heartbeat.", `${BEGUN}; the mode changed 6m49s later.`]],
    ["begun, then observed", () => inMode("observe", dead()).sees(20, silent("stopped")), [expect.stringMatching(/^Observed/), "Not finished: the mode changed to observe."]],
    ["recovered, and the mode changed twice", () => inMode("recover", inMode("observe", dead().sees(18, freed())).sees(DAY, freed())).sees(2 * DAY, freed()), ["Recovered 18s after the last heartbeat."]],
    ["a leader's clock was behind", () => dead().sees(-30, freed()), ["Recovered."]],
  ])("%s", (_, play, outcomes) => {
    expect(past(play()).map(outcomeOf)).toEqual(outcomes);
  });

  it("sees a change of mode in an older release's record", () => {
    const record = inMode("recover", dead(observing())).sees(421, silent("stopped")).record();
    delete record.status.recoveries[1].modeChanged;
    const text = printed((terminal) => showRecoveries(terminal, recoveriesSince([record], -Infinity)));
    expect(text).toMatch(/the\s+mode\s+changed\s+6m49s/);
    expect(text).not.toMatch(/back|heard again/);
  });

  it("prints the records of release 90fbe64", () => {
    const stored = JSON.parse(readFileSync("test/cluster/stored-v1alpha1.json", "utf8"));
    const recoveries = recoveriesSince(stored.map(slimRecord), -Infinity);
    const text = printed((terminal) => showRecoveries(terminal, recoveries));
    expect(text).toContain("after the proof of its death");
    expect(text).not.toMatch(/undefined|NaN/);
  });
});

describe("a planned scale-down", () => {
  const pods = [aPod({ daemon: true })];
  const empty = (state: string, node?: object, over = {}) => silent(state, {}, { node, volumes: [], pods, ...over });
  const cordoned = aNode({ cordoned: true });
  const scaling = aNode({ taints: [{ key: "ToBeDeletedByClusterAutoscaler", effect: "NoSchedule" }] });

  // prettier-ignore
  const ways: [string, object[]][] = [
    ["the VM goes first", [empty("running", cordoned), empty("gone", cordoned), empty("gone", tainted("NoExecute", { cordoned: true }), { pods: [] }), empty("gone", undefined, { pods: [] })]],
    ["the Node goes first", [empty("running"), empty("gone"), empty("gone", undefined, { pods: [] })]],
    ["the VM settles before a heartbeat is missed", [empty("unknown", cordoned, { kubelet: kubelet("beating"), vm: aVm("unknown", {}, { settling: true }) })]],
    ["the autoscaler does not cordon", [empty("stopped", scaling)]],
    ["most of the cluster goes", [empty("gone", cordoned, { peers: peers(9, 10) })]],
    ["the VM's end can't be proven", [empty("unknown", cordoned), empty("unknown")]],
  ];

  it.each(["recover", "observe"].flatMap((mode) => ways.map(([way, stages]) => ({ mode, way, stages }))))(
    "is no recovery and no Warning in $mode mode, when $way",
    ({ mode, stages }) => {
      const life = new Life({ mode }).sees(0, healthy());
      for (const [index, stage] of stages.entries()) life.sees(20 * (index + 1), stage);
      expect([life.events, past(life), summary(life).declined]).toEqual([[], [], []]);
    },
  );

  it.each([
    ["is not cordoned", empty("gone", aNode())],
    ["has a pod left", empty("gone", cordoned, { pods: [aPod()] })],
    ["has a volume left", silent("gone", {}, { node: cordoned })],
  ])("is not that of a node that %s", (_, stage) => {
    const life = new Life().sees(20, stage);
    expect([life.events[0].reason, past(life).length]).toEqual(["RecoveryStarted", 1]);
  });
});

describe("the summary", () => {
  const lostHost = () =>
    silent("unknown", {
      reason: "HostUnreachable",
      message: "Host h7 is not Ready.",
      host: { name: "h7", lost: true },
    });

  it("says what it would have done, what it declined, and what it would have saved", () => {
    const life = observing().sees(12, silent("stopped")).sees(372, released()).sees(400, healthy());
    life.sees(DAY, silent("stopped")).sees(DAY + 90, healthy());
    life
      .sees(2 * DAY, silent("running"))
      .sees(2 * DAY + 50, lostHost())
      .sees(2 * DAY + 900, healthy());
    life.policy.powerOffAfter = 60_000;
    const hung = { node: aNode({ ready: false }), kubelet: kubelet("silent", 90_000), ages: { state: 90_000 } };
    life.sees(3 * DAY, silent("running", {}, hung)).sees(3 * DAY + 60, healthy());
    life.sees(4 * DAY, silent("stopped"));

    expect(summary(life).saving).toMatchObject({ seconds: 360 + 90, deaths: 2 });
    expect(summary(life, WALL + DAY * 1000).saving).toMatchObject({ seconds: 90, deaths: 1 });
    expect(printed((terminal) => showSummary(terminal, summary(life)))).toMatchInlineSnapshot(`
      "On record:

      Would have recovered from 3 deaths
        2030-01-05T00:00:00Z  worker-3 on h7, 1 volume: no end of the wait is on
                              record, so it is not counted
        2030-01-02T00:00:00Z  worker-3 on h7, 1 volume: the node came back 1m30s
                              later
        2030-01-01T00:00:12Z  worker-3 on h7, 1 volume: the volumes were released 6m
                              later

      Would have taken 1 other step
        2030-01-04T00:00:00Z  worker-3: It would power the VM off.

      Declined 1 time
        HostUnreachable, 1 time. Host h7 is not Ready.
        2030-01-03T00:00:00Z  worker-3 on h7, 1 volume: over by 2030-01-03T00:15:00Z

      Downtime that it would have saved: up to 7m30s
        Summed over 2 deaths. For each death, the time from when a recovery would
        have begun until its VolumeAttachments went, the node came back or the mode
        changed. A recovery's own time is not taken off, so this is an upper bound.
      "
    `);
  });

  it("counts no saving where no volume was held up, or nobody saw the end", () => {
    const life = observing()
      .sees(12, silent("stopped", {}, { volumes: [] }))
      .sees(500, healthy());
    Object.assign(life.sees(DAY, silent("stopped")), { resumed: true });
    life.sees(2 * DAY, healthy({ kubelet: kubelet("undecided") })).sees(2 * DAY + 9, healthy());
    expect(summary(life)).toMatchObject({
      wouldRecover: [{ uncounted: "EndNotSeen" }, { uncounted: "NoAttachments" }],
      saving: { seconds: 0, deaths: 0 },
    });
  });

  it("has one case for one silence, which ends when a recovery is due", () => {
    const life = observing().sees(60, lostHost());
    const { declined } = life.status;
    expect(life.sees(600, lostHost()).status.declined).toBe(declined);
    life.sees(700, silent("stopped"));
    expect(life.status.declined).toMatchObject([{ host: "h7", until: "2030-01-01T00:11:40Z", proceeded: true }]);
  });

  it("keeps a bounded number of entries, and says when the period asked for has lost some", () => {
    const life = observing();
    for (let day = 0; day < ENTRIES_KEPT + 2; day++) {
      life
        .sees(day * DAY, lostHost())
        .sees(day * DAY + 9, silent("stopped"))
        .sees(day * DAY + 60, healthy());
    }
    expect([life.status.recoveries.length, life.status.declined.length]).toEqual([ENTRIES_KEPT, ENTRIES_KEPT]);
    expect([1, 2].map((day) => summary(life, WALL + day * DAY * 1000).incomplete)).toEqual([["worker-3"], []]);
  });

  it.each([
    ["observe", 9, "wait"],
    ["observe", 15, "forget"],
    ["recover", 8, "forget"],
  ])("in %s mode, %d days after a dead node was deleted, its record's next step is to %s", (mode, days, step) => {
    const gone = silent("gone", {}, { node: undefined, volumes: [] });
    const life = new Life({ mode }).sees(12, silent("gone")).sees(400, gone);
    const later = anObservation({ ...gone, vm: aVm("gone"), status: life.status, wallMs: WALL + days * DAY * 1000 });
    expect(decide(later, life.policy).step.do).toBe(step);
  });
});

describe("--since", () => {
  it.each([
    ["7d", "2029-12-25T00:00:00Z"],
    ["1h30m", "2029-12-31T22:30:00Z"],
    ["2029-12-30", "2029-12-30T00:00:00Z"],
    ["2029-12-30 08:00", "2029-12-30T08:00:00Z"],
    ["2029-12-30T08:00+02:00", "2029-12-30T06:00:00Z"],
    ["2029-12-30T08:00:01.5Z", "2029-12-30T08:00:01.5Z"],
    ["99999999999d", "1970-01-01T00:00:00Z"],
  ])("reads %s", (text, time) => expect(parseSince(text, WALL)).toBe(Date.parse(time)));

  it.each(["", "7", "-1h", "yesterday", "2029-02-30", "12/30/2029", "2031-01-01"])("refuses %j", (text) => {
    expect(() => parseSince(text, WALL)).toThrow(/--since/);
  });
});
