import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { HostCache } from "../../src/hosts/cache.ts";
import { HostLoop } from "../../src/hosts/loop.ts";
import { DEFAULT_HOSTS_POLICY } from "../../src/hosts/policy/settings.ts";
import { systemClock } from "../../src/support/clock.ts";
import { UnansweredError } from "../../src/support/errors.ts";
import { silentLog } from "../../src/support/log.ts";

const RECORD = "nodebridge.io/force-off";
const LAST = "2026-03-01T10:00:00Z";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

/** Two hung hosts, whose BMCs answer a power-off with `failure`. Gives the calls as "host@minute". */
async function hungHosts(failure: Error) {
  const metadata = (name: string) => ({ name, uid: name, resourceVersion: "1" });
  const nodes: any[] = ["a", "b"].map((name) => ({
    metadata: { ...metadata(name), annotations: { "kubevirt.io/heartbeat": LAST } },
    status: { conditions: [{ type: "Ready", status: "Unknown" }], nodeInfo: { bootID: "boot" } },
  }));
  const leases = ["a", "b"].map((name) => ({ metadata: metadata(name), spec: { renewTime: LAST } }));
  const all = ({ plural }: any) => (plural === "nodes" ? nodes : leases);
  const find = (resource: any, { name }: any) => all(resource).find((each) => each.metadata.name === name);
  const client: any = {
    onCall() {},
    watch: () => new Promise(() => {}),
    listPages: async (resource: any, _: unknown, onPage: any) => (onPage(all(resource)), "1"),
    get: async (resource: any, where: any) => find(resource, where),
    async patch(resource: any, where: any, patch: any) {
      const node = find(resource, where);
      const merged = Object.entries({ ...node.metadata.annotations, ...patch.metadata.annotations });
      node.metadata.annotations = Object.fromEntries(merged.filter(([, value]) => value !== null));
      node.metadata.resourceVersion = String(Number(node.metadata.resourceVersion) + 1);
      return node;
    },
  };
  const [calls, began] = [[] as string[], performance.now()];
  const source: any = {
    coverage: () => undefined,
    read: async () => ({ power: "on", evidence: [] }),
    async forceOff({ name }: any) {
      calls.push(`${name}@${Math.floor((performance.now() - began) / 60_000)}`);
      throw failure;
    },
  };
  const cache = new HostCache(client, () => true, systemClock, 2000);
  await cache.follow(new AbortController().signal, silentLog);
  const policy = { ...DEFAULT_HOSTS_POLICY, forceOffAfter: 15_000, maxUnhealthy: { count: 2 } };
  const context = { client, cache, sources: new Map([["bmc", source]]), policy, clock: systemClock };
  new HostLoop({ ...context, owner: "ours", ownHost: undefined, dryRun: false }, {}, () => {}).enqueueAll();
  return { calls, recorded: () => nodes.filter((node) => RECORD in node.metadata.annotations).length };
}

test("a power-off with no answer is outstanding, and the hosts then take turns", async () => {
  const { calls, recorded } = await hungHosts(new UnansweredError("no answer"));
  await vi.advanceTimersByTimeAsync(5 * 60_000);
  expect(calls).toEqual(["a@0", "b@2", "a@4"]);
  expect(recorded()).toBe(2);
});

test("a refused one leaves no record, holds up no other host, and is not hammered", async () => {
  const { calls, recorded } = await hungHosts(new Error("403"));
  await vi.advanceTimersByTimeAsync(110_000);
  expect(calls).toEqual(["a@0", "b@0", "a@1", "b@1"]);
  expect(recorded()).toBe(0);
});
