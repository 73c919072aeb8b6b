import { describe, expect, it } from "vitest";
import { failure, SESSIONS, SYSTEMS } from "../../lab/bmc/model.ts";
import { fleetOf, HOUR, MINUTE, SECOND } from "./fleet.ts";

describe("sessions", () => {
  it("keeps one, logs in again when it has expired, and logs out", async () => {
    const { bmcs, start, pass, finish } = fleetOf(1);
    const replica = await start();
    await replica.survey();
    await replica.poll(3);
    expect(bmcs[0].logins).toBe(1);
    await pass(HOUR);
    expect(await replica.poll(1)).toEqual(["on"]);
    expect(bmcs[0].logins).toBe(2);
    await finish(replica.source.close());
    expect(bmcs[0].sessions.size).toBe(0);
    expect(bmcs[0].calls.filter(({ headers }) => headers["authorization"])).toEqual([]);
  });

  it("ends one whose login was under way at the close", async () => {
    const { bmcs, hosts, start, pass, finish } = fleetOf(1);
    const { source } = await start(false);
    void source.survey(() => hosts);
    while (bmcs[0].logins === 0) await pass(10);
    await finish(source.close());
    expect(bmcs[0].sessions.size).toBe(0);
  });

  it.each([
    ["has none", { offersSessions: false }],
    ["only links to them", { offersSessions: "advertised" }],
    ["has no room for another", { mostSessions: 0 }],
  ])("falls back to Basic on a BMC that %s", async (_, change) => {
    const { bmcs, start } = fleetOf(1);
    Object.assign(bmcs[0], change);
    expect((await start()).coverage().provable).toBe(true);
    expect(bmcs[0].calls.filter(({ path }) => path === SESSIONS).length).toBeLessThanOrEqual(1);
  });

  it("leaves none behind on a BMC that does not honour them, and logs in ever less often", async () => {
    const { bmcs, start } = fleetOf(1);
    const replica = await start();
    bmcs[0].fault = ({ path }) => (path.startsWith(SYSTEMS) ? failure(401, "NoValidSession") : undefined);
    expect(new Set(await replica.poll(300))).toEqual(new Set(["BmcBadReply"]));
    expect(bmcs[0].sessions.size).toBe(0);
    expect(bmcs[0].logins).toBeLessThan(10);
  });
});

describe.each([true, false, "advertised"] as const)("a wrong password, with sessions %s", (offersSessions) => {
  function directory(count: number) {
    const fleet = fleetOf(count);
    const { account } = fleet.bmcs[0];
    for (const bmc of fleet.bmcs) Object.assign(bmc, { account, offersSessions });
    return { ...fleet, account };
  }

  it("costs 20 BMCs in one directory one try, and a changed Secret is tried at once", async () => {
    const { account, secret, start } = directory(20);
    account.password = "rotated";
    const replica = await start();
    await replica.source.reload();
    await replica.survey();
    expect(account.failures).toBe(1);
    const results = await replica.check();
    expect(new Set(results.map(({ status }) => status))).toEqual(new Set(["failed"]));
    expect(results[0].message).toContain("refused the login (HTTP 401");
    expect(results[1].message).toContain("redfish[0] refused the login that they share");

    secret.password = "rotated";
    await replica.source.reload();
    await replica.survey();
    expect(replica.coverage().provable).toBe(true);
  });

  it.each([0, 20, 35])("never locks at three tries under two replicas, %i minutes apart", async (minutes) => {
    const { account, bmcs, start, pass, losePower } = directory(4);
    const replicas = [await start(), await start()];
    await pass(MINUTE);
    account.password = "rotated";
    for (const bmc of bmcs) bmc.sessions.clear();
    losePower();
    for (let minute = 0; minute < 48 * 60; minute += 5) {
      for (const replica of replicas.slice(0, minute < minutes ? 1 : 2)) await replica.survey();
      await replicas[0].read();
      await pass(5 * MINUTE);
    }
    expect(account.failures).toBeGreaterThan(4);
    expect(account.locked).toBe(false);
  });

  it("on one BMC with its own account leaves the others guarded", async () => {
    const { bmcs, start } = fleetOf(4);
    for (const bmc of bmcs) bmc.offersSessions = offersSessions;
    Object.assign(bmcs[2], { latencyMs: 300 }).account.password = "another";
    const replica = await start();
    await replica.survey();
    expect([0, 1, 2, 3].map((index) => replica.coverage(index).provable)).toEqual([true, true, false, true]);
    expect(bmcs[2].account.failures).toBe(1);
  });

  it("on the BMC that is asked first holds the others up for one pause only", async () => {
    const { bmcs, start, pass } = fleetOf(3);
    for (const bmc of bmcs) bmc.offersSessions = offersSessions;
    bmcs[0].account.password = "another";
    const replica = await start();
    await pass(66 * MINUTE);
    await replica.survey();
    expect([0, 1, 2].map((index) => replica.coverage(index).provable)).toEqual([false, true, true]);
  });
});

it.each([400, 403])("takes HTTP %i to a login for a refusal, and does not try Basic", async (status) => {
  const { bmcs, start } = fleetOf(1);
  bmcs[0].fault = ({ path }) => (path === SESSIONS ? failure(status, "UnauthorizedLoginAttempt") : undefined);
  const replica = await start();
  await replica.survey();
  expect(bmcs[0].calls.filter(({ path }) => path !== "/redfish/v1/")).toHaveLength(1);
});

it("does not keep a host's proof waiting for the BMCs that went down with it", async () => {
  const { bmcs, hosts, start, pass, losePower } = fleetOf(4);
  for (const bmc of bmcs) bmc.offersSessions = false;
  const { source } = await start();
  await pass(MINUTE);
  const answered: string[] = [];
  for (const index of [1, 2, 3, 0]) {
    losePower(index);
    bmcs[index].down = index > 0;
    void source.read(hosts[index]).then(() => answered.push(hosts[index].name));
  }
  await new Promise(setImmediate);
  await pass(SECOND);
  expect(answered).toEqual(["host-0"]);
});
