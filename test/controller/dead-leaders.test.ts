/** E4: the Leases that a dead node's pods hold. */
import { describe, expect, it, vi } from "vitest";
import { PAUSED_UNTIL } from "../../src/cluster/pause.ts";
import { auditRecord } from "../../src/report/audit.ts";
import { eventsOfStep } from "../../src/report/event-messages.ts";
import { schemaOf } from "../http/contract.ts";
import { pass } from "../kube/virtual-api.ts";
import { advance, LEADER_LEASES, within } from "../kube/virtual-cluster.ts";
import { Dice } from "../simulation/kernel.ts";
import { followRemedy, letPass } from "../remedies/virtual.ts";
import { ATTACHER, Leaders, leadingOnN, OF_LEASES } from "./leaders.ts";

vi.mock("../../src/kube/transport.ts", async () => ({
  Transport: (await import("../kube/virtual-api.ts")).VirtualTransport,
}));

const LEASE = `csi/${ATTACHER}`;
const RELEASE = /^PATCH .*leases/;
const isRelease = ({ method, path }) => RELEASE.test(`${method} ${path}`);
const reasons = (rig: Leaders) => rig.findings.map(({ reason }) => reason);
/** The taint turns NoExecute 2 s after the eviction. */
const USUAL_RECOVERY_MS = 2100;

function pause(rig: Leaders, ms: number) {
  const { metadata, spec } = rig.api.get(LEADER_LEASES, "nodebridge");
  const annotations = { ...metadata.annotations, [PAUSED_UNTIL]: new Date(Date.now() + ms).toISOString() };
  rig.api.put(LEADER_LEASES, { metadata: { ...metadata, annotations }, spec });
}

describe("in a listed namespace", () => {
  it("releases the dead pod's Lease and no other, and tells of it", async () => {
    const rig = await leadingOnN();
    rig.hold("ctl-b", "resizer");
    await rig.recover();
    expect([rig.holder(), rig.holder("resizer"), rig.findings]).toEqual(["", "ctl-b", []]);
    expect(rig.releases().map((record) => auditRecord(record, "recover"))).toMatchObject([
      { result: "done", leases: [LEASE], description: "release 1 leader-election Lease" },
    ]);
    expect(eventsOfStep(rig.releases()[0]!)).toMatchObject([
      { reason: "LeasesReleased", message: expect.stringContaining(LEASE) },
    ]);
    expect(rig.api.get("nodevms", "n").status.recoveries[0]).toMatchObject({
      leases: [{ pod: "csi/ctl-a", releasedAt: expect.any(String) }],
      steps: { leasesReleased: expect.any(String) },
    });
  });

  it("asks nothing at rest, before the death or after it", async () => {
    const rig = await leadingOnN();
    await advance(60_000);
    expect(rig.requests(OF_LEASES)).toEqual([]);
    await rig.recover();
    await advance(10_000);
    const asked = rig.requests(OF_LEASES).length;
    await advance(120_000);
    expect(rig.requests(OF_LEASES)).toHaveLength(asked);
  });

  it("releases it for a command that leads with no controller", async () => {
    const rig = await leadingOnN({}, { only: ["n"] });
    await rig.recover();
    expect(rig.holder()).toBe("");
  });

  it("leaves a heartbeat, and the Lease of any nodebridge", async () => {
    const rig = await leadingOnN();
    rig.hold("ctl-a", "heartbeat", { spec: { acquireTime: undefined } });
    rig.hold("ctl-a", "second-bridge", { annotations: { "nodebridge.io/mode": "recover" } });
    await rig.recover();
    expect([rig.holder(), rig.holder("heartbeat"), rig.holder("second-bridge")]).toEqual(["", "ctl-a", "ctl-a"]);
  });

  it("does not overwrite a standby that takes the Lease just before our write", async () => {
    const rig = await leadingOnN();
    rig.api.loses = (exchange) => {
      if (isRelease(exchange) && rig.holder() === "ctl-a") rig.hold("ctl-b");
      return undefined;
    };
    await rig.recover();
    await advance(30_000);
    expect([rig.holder(), rig.releases(), rig.findings]).toEqual(["ctl-b", [], []]);
  });

  it("never releases one that is renewed after the proof, under this leader or the next", async () => {
    const rig = await leadingOnN();
    rig.denies = isRelease;
    await rig.recover();
    // By a clock that is behind, so that only the change shows it.
    rig.hold("ctl-a", ATTACHER, { spec: { renewTime: "2001-01-01T00:00:00.000000Z" } });
    rig.denies = () => false;
    await advance(30_000);
    await rig.settle(rig.bridge.close());
    await rig.start();
    await advance(60_000);
    expect([rig.holder(), rig.findings]).toEqual(["ctl-a", []]);
  });

  it("lets the next leader release it after the pod has gone", async () => {
    const rig = new Leaders();
    rig.addPod("ctl-a", "n", { hostname: "alias" });
    rig.hold("alias");
    await rig.start();
    rig.denies = isRelease;
    await rig.recover();
    await rig.settle(rig.bridge.close());
    expect(rig.pods.size).toBe(0);
    rig.denies = () => false;
    await rig.start();
    await within(30_000, () => rig.holder() === "");
  });

  it.each([
    ["in another namespace", (rig: Leaders) => rig.addPod("ctl-a", "other", {}, "elsewhere")],
    ["by its hostname", (rig: Leaders) => rig.addPod("twin", "other", { hostname: "ctl-a" })],
    ["that is a Node", (rig: Leaders) => rig.world.addNode("ctl-a.example")],
  ])("leaves it to a namesake %s", async (_, add) => {
    const rig = await leadingOnN();
    add(rig);
    await rig.recover();
    await letPass(rig.subject, "LeaseHolderUnclear", () => rig.hold("ctl-a"));
    expect(rig.requests(RELEASE)).toEqual([]);
  });
});

describe("the recovery is not held up", () => {
  it("by a refused write, which is named and tried again", async () => {
    const rig = await leadingOnN();
    rig.denies = isRelease;
    expect(await rig.recover()).toBeLessThan(USUAL_RECOVERY_MS);
    expect(rig.findings).toMatchObject([{ reason: "LeaseHeld", message: expect.stringContaining("forbidden") }]);
    expect(rig.releases()[0]).toMatchObject({ result: "failed", leases: [] });
    rig.denies = () => false;
    await within(10_000, () => rig.holder() === "" && rig.findings.length === 0);
  });

  it("by a lost write, which is not sent again while it may land", async () => {
    const rig = await leadingOnN();
    rig.api.loses = (exchange) => (isRelease(exchange) ? "request" : undefined);
    expect(await rig.recover()).toBeLessThan(USUAL_RECOVERY_MS);
    rig.api.loses = () => undefined;
    await advance(15_000);
    expect(rig.releases().map(({ result }) => result)).toEqual(["pending"]);
    await within(10_000, () => rig.holder() === "");
  });

  it("by a lost answer, and a read then shows the release", async () => {
    const rig = await leadingOnN();
    rig.api.loses = (exchange) => (isRelease(exchange) ? "answer" : undefined);
    expect(await rig.recover()).toBeLessThan(USUAL_RECOVERY_MS);
    await advance(30_000);
    expect(rig.releases().map(({ result }) => result)).toEqual(["pending", "done"]);
    expect([rig.requests(RELEASE).length, rig.findings]).toEqual([1, []]);
  });

  it("by a read that hangs, and the Lease is released once one succeeds", async () => {
    const rig = await leadingOnN();
    rig.api.loses = ({ path }) => (OF_LEASES.test(path) ? "request" : undefined);
    expect(await rig.recover()).toBeLessThan(USUAL_RECOVERY_MS);
    expect(rig.records[0]).toMatchObject({ action: "record" });
    expect(Date.parse(rig.records[0]!.startedAt) - Date.parse(rig.records[0]!.recovery!.lastHeartbeat!)).toBeLessThan(
      14_000,
    );
    rig.api.loses = () => undefined;
    await within(120_000, () => rig.holder() === "");
  });

  it("by a slow first read, and what was renewed meanwhile stays", async () => {
    const rig = await leadingOnN();
    const serve = rig.api.serve.bind(rig.api);
    rig.api.serve = async (exchange, watcher) => {
      if (exchange.method === "GET" && OF_LEASES.test(exchange.path)) await pass(5000).then(() => rig.hold("ctl-a"));
      return serve(exchange, watcher);
    };
    await rig.recover();
    await advance(30_000);
    expect([rig.requests(RELEASE), rig.findings]).toEqual([[], []]);
  });

  it("by a refused read, and what was renewed meanwhile stays", async () => {
    const rig = await leadingOnN({ releaseLeasesIn: ["csi", "open"] });
    rig.hold("ctl-a", "lock", { namespace: "open" });
    rig.denies = ({ path }) => OF_LEASES.test(path);
    await rig.recover();
    expect(rig.holder("lock", "open")).toBe("");
    rig.hold("ctl-a", "renewed");
    await followRemedy(rig.subject, "LeasesUnreadable", () => (rig.denies = () => false), 20_000);
    expect([rig.holder(), rig.holder("renewed")]).toEqual(["", "ctl-a"]);
  });

  it("by an API server that takes 3 s", async () => {
    const rig = await leadingOnN();
    rig.api.latencyMs = 3000;
    await rig.recover();
    await within(60_000, () => rig.releases().at(-1)?.result === "done");
    expect([rig.holder(), rig.requests(RELEASE).length]).toEqual(["", 1]);
  });
});

describe("the Lease is only named", () => {
  it("with no namespace listed, and the remedy releases it", async () => {
    const rig = await leadingOnN({ releaseLeasesIn: [] });
    await rig.recover();
    expect(rig.status.wait).toMatchObject({ reason: "Recovered", message: expect.stringContaining(LEASE) });
    await followRemedy(rig.subject, "LeaseHeld", (remedy) => rig.paste(remedy), 60_000);
    expect([rig.holder(), rig.releases()]).toEqual(["", []]);
  });

  it("with a remedy that does nothing once a standby leads", async () => {
    const rig = await leadingOnN({ releaseLeasesIn: [] });
    await rig.recover();
    const { remedy } = rig.findings[0]!;
    rig.hold("ctl-b");
    await expect(rig.paste(remedy)).rejects.toMatchObject({ kind: "conflict" });
  });

  it("and only until no standby can still be waiting", async () => {
    const rig = await leadingOnN({ releaseLeasesIn: [] });
    await rig.recover();
    await advance(370_000);
    const asked = rig.requests(OF_LEASES).length;
    await advance(60_000);
    expect([rig.findings, rig.requests(OF_LEASES).length]).toEqual([[], asked]);
  });

  it.each([
    ["in observe mode", { mode: "observe" as const }, {}],
    ["in a dry run", {}, { dryRun: true }],
  ])("%s", async (_, policy, options) => {
    const rig = await leadingOnN(policy, options);
    rig.kill();
    await advance(60_000);
    expect([reasons(rig), rig.requests(RELEASE)]).toEqual([["LeaseHeld"], []]);
  });

  it("during a pause, and released after it", async () => {
    const rig = await leadingOnN();
    pause(rig, 60_000);
    rig.kill();
    await advance(50_000);
    expect([reasons(rig), rig.holder()]).toEqual([["LeaseHeld"], "ctl-a"]);
    await within(20_000, () => rig.holder() === "");
  });

  it("also where a pod waits for that attacher", async () => {
    const rig = await leadingOnN({ releaseLeasesIn: [] });
    await rig.recover();
    rig.awaitVolume("other");
    const shown = () => rig.api.get("nodevms", "other").status.findings;
    await within(60_000, shown);
    const [message, remedy] = [expect.stringContaining(LEASE), expect.stringContaining("`nodebridge explain n`")];
    expect(shown()).toMatchObject([{ reason: "AttachPending", message, remedy }]);
    rig.hold("ctl-b");
    await within(60_000, () => !shown()[0].message.includes(LEASE));
  });

  it("by `explain` in another process, after the pod has gone", async () => {
    const rig = await leadingOnN({ releaseLeasesIn: [] });
    await rig.recover();
    await rig.settle(rig.bridge.stepDown());
    const report = await rig.settle(rig.bridge.reporter.report("n", true));
    const documented = schemaOf({ $ref: "#/$defs/Report" });
    expect(documented.safeParse(JSON.parse(JSON.stringify(report))).error?.issues).toBeUndefined();
    expect(report.findings).toMatchObject([{ reason: "LeaseHeld", subject: `lease/${LEASE}` }]);
  });
});

it("with no namespace listed, an account that may not read the Lease asks once", async () => {
  const rig = await leadingOnN({ releaseLeasesIn: [] });
  rig.denies = ({ path }) => OF_LEASES.test(path);
  await rig.recover();
  await advance(60_000);
  expect([rig.findings, rig.requests(OF_LEASES).length]).toEqual([[], 1]);
});

it("the drill lists the release, and writes nothing", async () => {
  const rig = await leadingOnN();
  const { reporter, context } = rig.bridge;
  const { steps, obstacles } = await rig.settle(reporter.drill("n", context.policy));
  expect(steps.filter(({ step }) => step === "releaseLeases")).toMatchObject([{ leases: [LEASE] }]);
  expect([steps.at(-1)?.step, obstacles, rig.holder()]).toEqual(["finish", [], "ctl-a"]);
});

it.each(Array.from({ length: 12 }, (_, seed) => seed))("history %i releases no live holder's Lease", async (seed) => {
  const [rig, dice] = [new Leaders(seed), new Dice(seed, 1)];
  const names = ["a", "b", "c", "d"];
  /** The hidden truth: those whose holder is not on the dead node. */
  const alive = new Set<string>();
  for (const name of names) rig.hold(rig.addPod(`${name}-0`, "n").metadata.name, name);
  await rig.start();
  // A standby, or a StatefulSet's replacement, which has the dead pod's name and so need not wait.
  const takeOver = (name: string) => {
    rig.hold(rig.addPod(`${name}-${dice.next() < 0.5 ? 0 : 1}`, "other").metadata.name, name);
    alive.add(name);
  };
  const mishaps = [undefined, "request", "answer"] as const;
  rig.api.loses = (exchange) => {
    if (!OF_LEASES.test(exchange.path)) return undefined;
    if (dice.next() < 0.3) takeOver(names[Math.floor(dice.between(1, names.length))] ?? "b");
    return mishaps[Math.floor(dice.next() ** 3 * mishaps.length)];
  };
  rig.api.latencyMs = dice.between(2, 600);
  rig.kill();
  for (let round = 0; round < 4; round++) {
    await advance(dice.between(3000, 15_000));
    if (dice.next() < 0.4) await rig.settle(rig.bridge.close()).then(() => rig.start());
  }
  rig.api.loses = () => undefined;
  await within(150_000, () => names.every((name) => alive.has(name) || rig.holder(name) === ""));
  await advance(20_000);
  expect([...alive].filter((name) => rig.holder(name) === "")).toEqual([]);
});
