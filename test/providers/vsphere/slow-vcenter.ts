/**
 * The whole provider, SOAP included, on vCenters that are slow on a virtual clock. Only HTTPS is replaced, so import
 * this before any other module that loads it.
 */
import { onTestFinished, vi } from "vitest";
import { VSPHERE_DRIVER } from "../../../providers/vsphere/config/schema.ts";
import { vsphere } from "../../../providers/vsphere/index.ts";
import { VSphereError } from "../../../providers/vsphere/port.ts";
import { VSphereProvider } from "../../../providers/vsphere/provider.ts";
import { Session } from "../../../providers/vsphere/soap/session.ts";
import { SoapVCenter } from "../../../providers/vsphere/soap/vcenter.ts";
import { DEFAULT_LIMITS } from "../../../src/kube/client.ts";
import type { Inspection, WritePreconditions } from "../../../src/provider/interface.ts";
import { type Clock, sleep, systemClock } from "../../../src/support/clock.ts";
import { StaleError } from "../../../src/support/errors.ts";
import { silentLog } from "../../../src/support/log.ts";
import { FakeVCenter, INSTANCE_UUID } from "./fake-vcenter.ts";
import { codecs, SETTINGS, UUID } from "./wire.ts";

const network = vi.hoisted(() => new Map<string, (request: any) => Promise<unknown>>());
vi.mock("../../../providers/vsphere/soap/http.ts", () => ({
  Http: class {
    send: unknown;
    constructor({ endpoint }) {
      this.send = network.get(endpoint);
    }
    close() {}
  },
}));

export const REF = { id: `${UUID}/${INSTANCE_UUID}`, name: "w1" };
export const pass = (ms: number) => vi.advanceTimersByTimeAsync(ms);

/** Lets time pass until `work` has settled. */
export async function through<T>(work: Promise<T>): Promise<T> {
  const state = { done: false };
  const end = () => (state.done = true);
  void work.then(end, end);
  for (const until = Date.now() + 3_600_000; !state.done; await pass(50)) {
    if (Date.now() > until) throw new Error("It did not end in an hour");
  }
  return work;
}

/** VM w1 is in the first vCenter. */
export function slowVCenters({ count = 1, deadlineMs = 30_000, nodeIds = [] as string[], trustHa = false } = {}) {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "Date"] });
  const waits: number[] = [];
  const after: Clock["after"] = (ms, run) => (waits.push(ms), systemClock.after(ms, run));
  const clock = { now: () => Date.now(), wall: () => Date.now(), after };
  const log = { ...silentLog, warn: vi.fn<(...parts: unknown[]) => void>() };
  const fakes = Array.from({ length: count }, (_, index) => new FakeVCenter(`vc${index + 1}:443`));
  for (const fake of fakes) {
    network.set(fake.endpoint, async ({ path, body = "", deadlineMs: limit, signal }) => {
      const done = new AbortController();
      const late = sleep(clock, limit, AbortSignal.any([done.signal, signal ?? done.signal])).then(() =>
        Promise.reject(new VSphereError(`${fake.endpoint} gave no answer in ${limit / 1000} s`)),
      );
      return Promise.race([fake.serve(path, body), late]).finally(() => done.abort());
    });
  }
  const config = vsphere.schema.parse({
    name: "p",
    type: "vsphere",
    configFile: "unread",
    ...(trustHa && { trustHa }),
  });
  const context = { clock, log, limits: DEFAULT_LIMITS, deadlineMs, onCall() {} };
  const workload = { migrations: async () => [], nodeIds: async () => nodeIds, volumeHandles: async () => [] };

  /** A process of its own, which remembers nothing. */
  function start(settings = {}) {
    const connect = ({ endpoint }) =>
      new SoapVCenter(new Session({ ...SETTINGS, endpoint, ...settings }, codecs, context), clock);
    return new VSphereProvider(config, { vCenters: fakes.map(connect), workload, reload: async () => {} }, context);
  }
  onTestFinished(() => void vi.useRealTimers());

  const bench = {
    fakes,
    vCenter: fakes[0]!,
    vm: fakes[0]!.addVm("w1", UUID),
    provider: start(),
    memory: undefined as string | undefined,
    start,
    waits,
    log,
    async inspect(
      this: void,
      handles: string[] = [],
      { fresh = true, ref = REF, nodeName = "w1", nodeExists = true, driver = VSPHERE_DRIVER, more = {} } = {},
    ) {
      const volumes = handles.map((handle) => ({ driver, handle }));
      const inquiry = { fresh, memory: bench.memory, volumes, nodeName, nodeExists, ...more };
      const seen = await through(bench.provider.inspect(ref, inquiry));
      bench.memory = seen.memory;
      return seen;
    },
    /** Two inspections, a settle time apart. */
    async settled(this: void, handles: string[] = []) {
      await bench.inspect(handles);
      await pass(config.settleTime);
      return bench.inspect(handles);
    },
    async detach(this: void, more: Partial<WritePreconditions> = {}) {
      const proof = await bench.settled();
      const disks = proof.disks!.filter(({ removable }) => removable);
      return { ended: bench.provider.detach(REF, disks, preconditionsOf(proof, more)) };
    },
  };
  return bench;
}

/** With the loop's rule of freshness. */
export function preconditionsOf(proof: Inspection, more: Partial<WritePreconditions> = {}): WritePreconditions {
  let confirmedAt = Date.now();
  const guard = () => {
    if (Date.now() - confirmedAt > 10_000) throw new StaleError("its evidence is too old");
  };
  return { proof, guard, confirmed: (agoMs) => (confirmedAt = Date.now() - agoMs), ...more };
}
