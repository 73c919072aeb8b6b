import { describe, expect, it } from "vitest";
import { StaleError, UnansweredError } from "../../../src/support/errors.ts";
import { failure } from "../../lab/bmc/model.ts";
import { uuidOf } from "./bench.ts";
import { fleetOf, HOUR, MINUTE, SECOND } from "./fleet.ts";

async function matched(count = 1) {
  const fleet = fleetOf(count);
  const replica = await fleet.start();
  replica.store();
  return { ...fleet, replica, bmc: fleet.bmcs[0], host: fleet.hosts[0], system: fleet.bmcs[0].systems[0] };
}

describe("a match", () => {
  it("holds no address, and is the same in every process", async () => {
    const { replica, start, host } = await matched();
    expect(replica.coverage()).toEqual({
      provable: true,
      by: "Redfish",
      match: expect.stringMatching(/^[0-9a-f]{20}$/),
    });
    expect((await start(false)).coverage()).toEqual({ provable: true, by: "Redfish", match: host.match });
  });

  it.each([
    { when: "the host is not heard", host: { beating: false }, reason: "BmcNotMatchedYet" },
    { when: "the system reads Off", system: { power: "Off" }, reason: "BmcNotMatchedYet" },
    { when: "the system gives no power state", system: { power: null }, reason: "BmcNotMatchedYet" },
    { when: "the system has another UUID", system: { uuid: uuidOf(7) }, reason: "BmcNotMatched" },
    { when: "another host has its UUID", host: { systemUuid: uuidOf(1) }, reason: "BmcDuplicateUuid" },
    { when: "another BMC has its UUID", other: { uuid: uuidOf(0) }, reason: "BmcDuplicateUuid" },
    ...[uuidOf(0).replaceAll(/\w/g, "0"), uuidOf(0).replaceAll(/\w/g, "F"), "03000200-0400-0500-0006-000700080009"].map(
      (uuid) => ({
        when: `both give ${uuid}`,
        host: { systemUuid: uuid },
        system: { uuid },
        reason: "BmcUuidUnusable",
      }),
    ),
  ])("is not made when $when", async ({ host, system, other, reason }: any) => {
    const { hosts, bmcs, start, losePower } = fleetOf(2);
    Object.assign(hosts[0], host);
    Object.assign(bmcs[0].systems[0], system);
    Object.assign(bmcs[1].systems[0], other);
    const replica = await start();
    expect(replica.coverage()).toMatchObject({ provable: false, match: undefined, reason });
    expect((await replica.check())[0].status).toBe("warning");
    losePower();
    expect(await replica.poll(4)).toEqual(Array(4).fill(reason));
  });

  it("ends when a host with the same UUID joins, even between surveys", async () => {
    const { replica, hosts, losePower } = await matched();
    hosts.push({ ...hosts[0], name: "twin", match: undefined });
    losePower();
    expect(await replica.poll(4)).toEqual(Array(4).fill("BmcDuplicateUuid"));
  });

  it("outlasts a BMC that is down, in a process that starts after the death", async () => {
    const { bmc, host, start, losePower } = await matched();
    losePower();
    bmc.down = true;
    const next = await start();
    expect(next.coverage()).toMatchObject({ provable: false, reason: "BmcTimeout", match: host.match });
    expect(await next.poll(1)).toEqual(["BmcTimeout"]);
    bmc.down = false;
    expect((await next.poll(4)).at(-1)).toBe("off");
  });

  it("does not pass to a twin while the matched BMC is down", async () => {
    const { bmcs, host, start } = await matched(2);
    bmcs[0].down = true;
    bmcs[1].systems[0].uuid = uuidOf(0);
    expect((await start()).coverage()).toMatchObject({ reason: "BmcDuplicateUuid", match: host.match });
  });

  it("survives a survey just after a loss of power, and the boot that follows", async () => {
    const { replica, host, system, pass } = await matched();
    system.power = "Off";
    await replica.survey();
    await pass(12 * SECOND);
    // It is back before anyone has missed it.
    host.bootId = "boot-2";
    await pass(MINUTE);
    expect(replica.coverage()).toMatchObject({ provable: true, match: host.match });
  });

  it("survives a new boot whose Lease is seen long before its Node", async () => {
    const { replica, host, system, pass } = await matched();
    system.power = "Off";
    await replica.survey();
    system.power = "On";
    await pass(MINUTE);
    expect(replica.coverage()).toMatchObject({ provable: true, match: host.match });
  });

  it("survives a long grace, in which a dead host counts as beating", async () => {
    const { replica, host, system, pass } = await matched();
    system.power = "Off";
    Object.defineProperty(host, "heartbeat", { get: () => "the last", set() {} });
    await replica.survey();
    await pass(5 * MINUTE);
    expect(replica.coverage()).toMatchObject({ provable: true, match: host.match });
  });

  it("is lost to a system that reads Off beside a live host, until a person takes the mark off", async () => {
    const { replica, host, system, start, pass, losePower } = await matched();
    system.power = "Off";
    await replica.survey();
    expect(await replica.check()).toMatchObject([{ status: "warning", message: expect.stringContaining("reads Off") }]);
    await pass(35 * SECOND);
    replica.store();
    system.power = "On";
    await replica.survey();
    const next = await start();
    losePower();
    for (const each of [replica, next]) expect(await each.poll(4)).toEqual(Array(4).fill("BmcMiswired"));

    Object.assign(host, { match: undefined, beating: true });
    system.power = "On";
    await replica.survey();
    expect(replica.coverage().provable).toBe(true);
  });
});

describe("a proof", () => {
  it("is Off twice, 2 s apart, and each later one is a new reading", async () => {
    const { replica, bmc, system, losePower, pass } = await matched();
    losePower();
    expect(await replica.read()).toMatchObject({ reason: "BmcConfirming", benign: true, recheckInMs: 2000 });
    await pass(1900);
    expect(await replica.read()).toMatchObject({ reason: "BmcConfirming" });
    await pass(100);
    expect(await replica.read()).toMatchObject({ power: "off", by: "Redfish" });
    expect(JSON.stringify(await replica.read())).not.toContain(new URL(bmc.address).host);
    system.power = "On";
    expect(await replica.read()).toMatchObject({ power: "on" });
  });

  it.each(["PoweringOff", "PoweringOn", "Paused", "off", "Off\u001b[2J", null])("is never %j", async (power) => {
    const { replica, host, system } = await matched();
    host.beating = false;
    system.power = power;
    expect(await replica.poll(4)).toEqual(Array(4).fill("BmcPowerUnclear"));
    expect(await replica.read()).toMatchObject({ message: expect.not.stringContaining("\u001b") });
  });

  it.each<[string, (world: Awaited<ReturnType<typeof matched>>) => unknown]>([
    ["On", ({ system, replica }) => ((system.power = "On"), replica.read())],
    ["an error", ({ bmc, replica }) => ((bmc.fault = () => failure(500, "InternalError")), replica.read())],
    ["another UUID", ({ system, replica }) => ((system.uuid = uuidOf(7)), replica.read())],
    ["a survey that saw On", ({ system, replica }) => ((system.power = "On"), replica.survey())],
    ["a heartbeat", ({ host }) => host.lastHeardAt++],
    ["a new boot", ({ host }) => (host.bootId = "boot-2")],
    ["a minute", ({ pass }) => pass(MINUTE)],
  ])("starts anew after %s", async (_, between) => {
    const world = await matched();
    const { replica, bmc, system, losePower, pass } = world;
    losePower();
    await replica.read();
    await pass(3 * SECOND);
    await between(world);
    Object.assign(system, { uuid: uuidOf(0), power: "Off" });
    bmc.fault = undefined;
    expect(await replica.poll(3)).toEqual(["BmcConfirming", "BmcConfirming", "off"]);
  });

  it("starts anew after a survey saw On, while that survey still waits for another BMC", async () => {
    const { replica, bmcs, hosts, system, losePower, pass } = await matched(2);
    losePower();
    await replica.read();
    [system.power, bmcs[1].down] = ["On", true];
    void replica.source.survey(() => hosts);
    await new Promise(setImmediate);
    await pass(3 * SECOND);
    system.power = "Off";
    expect(await replica.poll(1)).toEqual(["BmcConfirming"]);
  });

  it("is not Off from another machine at that address", async () => {
    const { replica, system, losePower } = await matched();
    losePower();
    system.uuid = uuidOf(7);
    expect(await replica.poll(4)).toEqual(Array(4).fill("BmcSystemChanged"));
  });

  it("comes from a BMC that takes 9 s over each answer, which check warns of", async () => {
    const { replica, bmc, losePower } = await matched();
    bmc.latencyMs = 9 * SECOND;
    await replica.survey();
    expect(await replica.check()).toMatchObject([{ status: "warning", message: expect.stringContaining("slow") }]);
    losePower();
    expect(await replica.poll(3)).toEqual(["BmcConfirming", "BmcConfirming", "off"]);
  });

  it("asks a BMC that has long read On four times a minute, and still sees it go off", async () => {
    const { replica, bmc, host, losePower, pass } = await matched();
    host.beating = false;
    await replica.read();
    await pass(HOUR);
    await replica.read();
    bmc.calls.length = 0;
    expect(new Set(await replica.poll(60))).toEqual(new Set(["on"]));
    expect(bmc.calls.length).toBeLessThanOrEqual(4);
    losePower();
    expect((await replica.poll(19)).at(-1)).toBe("off");
  });
});

describe("ForceOff", () => {
  async function attempt(prepare: (world: Awaited<ReturnType<typeof matched>>) => unknown, guard = () => {}) {
    const world = await matched();
    const { replica, bmc, host, finish } = world;
    let accepted = 0;
    bmc.onForceOff = () => accepted++;
    prepare(world);
    bmc.calls.length = 0;
    const error = await finish(replica.source.forceOff(host, guard)).catch((thrown) => thrown);
    return { error, accepted, methods: bmc.calls.map(({ method }) => method).join(" ") };
  }
  const onPost = (status: number) => (world) =>
    (world.bmc.fault = ({ method }) => (method === "POST" ? failure(status, "GeneralError") : undefined));

  it("follows a read of the UUID", async () => {
    expect(await attempt(() => {})).toEqual({ error: undefined, accepted: 1, methods: "GET POST" });
  });

  it.each([{ uuid: uuidOf(7) }, { power: "Off" }, { power: "PoweringOn" }])("is not sent after %j", async (change) => {
    const outcome = await attempt(({ system }) => Object.assign(system, change));
    expect(outcome).toEqual({ error: expect.any(StaleError), accepted: 0, methods: "GET" });
  });

  it("is not sent once the guard throws", async () => {
    const error = new StaleError("the host was heard from");
    const guard = () => {
      throw error;
    };
    expect(await attempt(() => {}, guard)).toEqual({ error, accepted: 0, methods: "GET" });
  });

  it.each([500, 503, 302])("may still land after HTTP %i, and is not sent again", async (status) => {
    expect(await attempt(onPost(status))).toMatchObject({ error: expect.any(UnansweredError), methods: "GET POST" });
  });

  it("names the privilege that it lacks", async () => {
    const { error } = await attempt(({ bmc }) => (bmc.account.mayReset = false));
    expect(error).not.toBeInstanceOf(UnansweredError);
    expect(error.message).toMatch(/forbids ForceOff \(HTTP 403, InsufficientPrivilege\).*ConfigureComponents/);
  });

  it("is warned of where the system does not offer it", async () => {
    const { replica, system } = await matched();
    system.resetTypes = ["On", "GracefulShutdown"];
    await replica.survey();
    expect([(await replica.check(false))[0].status, (await replica.check(true))[0].status]).toEqual(["ok", "warning"]);
  });
});
