/** Hosts and their BMCs on a virtual clock, with the real source above the wire. */
import { schema } from "../../../src/hosts/sources/redfish/schema.ts";
import { RedfishSource } from "../../../src/hosts/sources/redfish/source.ts";
import { BmcError, type Reply, type Request } from "../../../src/hosts/sources/redfish/wire.ts";
import { sleep } from "../../../src/support/clock.ts";
import { BmcModel } from "../../lab/bmc/model.ts";
import { Kernel, Process } from "../../simulation/kernel.ts";
import { contextOf, entry, hostOf, uuidOf } from "./bench.ts";

export const [SECOND, MINUTE, HOUR] = [1000, 60_000, 3_600_000];

export function fleetOf(count: number) {
  const kernel = new Kernel();
  const clock = new Process(kernel, "watcher", 0);
  const hosts = Array.from({ length: count }, (_, index) => hostOf(index));
  const bmcs = hosts.map((_, index) =>
    Object.assign(new BmcModel([{ uuid: uuidOf(index), power: "On" }], clock.now), {
      address: `https://bmc-${index}.example`,
      calls: [] as Request[],
      latencyMs: 100,
      down: false,
      fault: undefined as ((call: Request) => Reply | undefined) | undefined,
    }),
  );
  const secret = { username: bmcs[0].account.username, password: bmcs[0].account.password };
  const beat = () => {
    for (const host of hosts) if (host.beating) host.heartbeat = String(kernel.now);
    kernel.after(10 * SECOND, beat);
  };
  beat();

  function connect(origin: string) {
    const bmc = bmcs.find(({ address }) => address === origin)!;
    async function send(call: Request) {
      if (bmc.down) {
        await sleep(clock, call.deadlineMs);
        throw new BmcError("BmcTimeout", "gave no answer");
      }
      call.beforeSend?.();
      bmc.calls.push(call);
      const reply = bmc.fault?.(call) ?? bmc.answer(call);
      await sleep(clock, Math.min(bmc.latencyMs, call.deadlineMs));
      if (bmc.latencyMs > call.deadlineMs) throw new BmcError("BmcTimeout", "gave no answer");
      return reply;
    }
    return { send, close() {} };
  }

  const pass = (ms: number) => kernel.runUntil(kernel.now + ms);
  async function finish<T>(work: Promise<T>) {
    let ended = false;
    void work.catch(() => {}).then(() => (ended = true));
    for (await new Promise(setImmediate); !ended;) await pass(50);
    return work;
  }

  /** One process. */
  async function start(surveys = true) {
    const config = schema.parse(bmcs.map(({ address }) => entry(address)));
    const source = new RedfishSource(config, contextOf({ bmc: secret }, clock), connect);
    await source.reload();
    const replica = {
      source,
      survey: () => finish(source.survey(() => hosts.map((host) => ({ ...host })))),
      read: (index = 0) => finish(source.read({ ...hosts[index] })),
      coverage: (index = 0) => source.coverage(hosts[index]),
      /** As the leader does. */
      store: () => hosts.forEach((host) => (host.match = source.coverage(host).match)),
      check: (forceOff = false) => source.check({ forceOff }),
      /** Reads once a second, and gives each power or reason. */
      async poll(times: number, index = 0) {
        const seen: string[] = [];
        for (; seen.length < times; await pass(SECOND)) {
          const reading = await replica.read(index);
          seen.push(reading.power === "unknown" ? reading.reason : reading.power);
        }
        return seen;
      },
    };
    if (surveys) await replica.survey();
    return replica;
  }

  function losePower(index = 0) {
    hosts[index].beating = false;
    bmcs[index].systems[0].power = "Off";
  }

  return { hosts, bmcs, secret, start, pass, finish, losePower };
}
