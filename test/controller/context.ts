/** A world with a real view, a clock that the test moves, and no API behind it. */
import { vi } from "vitest";
import { ClusterView } from "../../src/cluster/cache.ts";
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
import { aNode, WALL } from "../policy/builders.ts";

/** Call it under vitest's fake timers. */
export function aWorld(provider = {}): any {
  const start = Date.now();
  const clock = {
    now: () => Date.now() - start,
    wall: () => WALL + Date.now() - start,
    after(ms: number, callback: () => void) {
      const timer = setTimeout(callback, ms);
      return () => clearTimeout(timer);
    },
  };
  const view = new ClusterView(clock, 2000);
  view.heartbeats.listen();
  const cluster = { view, refresh: vi.fn(async () => {}), readHeartbeat: vi.fn(async () => {}) };
  const providers = [{ name: "p", drivers: ["csi.example.com"], holders: () => [], ...provider }];
  return { cluster, view, providers, clock, policy: DEFAULT_POLICY, owner: "us", pause: () => undefined };
}

let version = 1;
const next = (name) => ({ name, uid: `${name}-uid`, version: String(++version) });

export const putNode = ({ view }, name, over = {}) => view.nodes.put(aNode({ ...next(name), ...over }));
export const putRecord = ({ view }, name, status, request?) => view.records.put({ ...next(name), status, request });
export const beat = ({ view }, name) => view.leases.put({ ...next(name), renewalMs: 10_000 });

export async function silence({ view }, name) {
  view.heartbeats.of(name);
  await vi.advanceTimersByTimeAsync(13_000);
  await view.heartbeats.confirm(name, async () => {});
}
