/** A world with a real cache, a clock that the test moves, and no API behind it. */
import { vi } from "vitest";
import { ClusterCache } from "../../src/cluster/cache.ts";
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
import { aNode, WALL } from "../policy/builders.ts";

/** Call it under vitest's fake timers. */
export function aContext(provider = {}): any {
  const start = Date.now();
  const clock = {
    now: () => Date.now() - start,
    wall: () => WALL + Date.now() - start,
    after(ms: number, callback: () => void) {
      const timer = setTimeout(callback, ms);
      return () => clearTimeout(timer);
    },
  };
  const cache = new ClusterCache(clock, 2000);
  cache.heartbeats.listen();
  const cluster = { cache, refresh: vi.fn(async () => {}), readHeartbeat: vi.fn(async () => {}) };
  const providers = [{ name: "p", drivers: ["csi.example.com"], holders: () => [], ...provider }];
  return { cluster, cache, providers, clock, policy: DEFAULT_POLICY, owner: "us", pause: () => undefined };
}

let version = 1;
const next = (name) => ({ name, uid: `${name}-uid`, version: String(++version) });

export const putNode = ({ cache }, name, over = {}) => cache.nodes.put(aNode({ ...next(name), ...over }));
export const putRecord = ({ cache }, name, status, request?) => cache.records.put({ ...next(name), status, request });
export const beat = ({ cache }, name) => cache.leases.put({ ...next(name), renewalMs: 10_000 });

export async function silence({ cache }, name) {
  cache.heartbeats.of(name);
  await vi.advanceTimersByTimeAsync(13_000);
  await cache.heartbeats.confirm(name, async () => {});
}
