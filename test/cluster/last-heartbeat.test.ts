import { expect, it } from "vitest";
import { ClusterCache } from "../../src/cluster/cache.ts";
import { slimLease } from "../../src/cluster/objects.ts";
import { KubeError } from "../../src/kube/errors.ts";
import { aNode, WALL } from "../policy/builders.ts";

const HOUR = 3_600_000;
const time = (ms: number) => new Date(WALL + ms).toISOString();

/** The node's clock is an hour behind. Its Lease was last renewed 80 s before this process started. */
function started({ managed = true } = {}) {
  let [now, version] = [0, 0];
  const cache = new ClusterCache({ now: () => now, wall: () => WALL + now, after: () => () => {} }, 2000);
  const renew = (ms: number) => {
    const managedFields = [
      { time: time(0), fieldsV1: { "f:metadata": {} } },
      { time: time(ms), fieldsV1: { "f:spec": { "f:renewTime": {} } } },
    ];
    const metadata = { name: "n", uid: "u", resourceVersion: String(++version), ...(managed && { managedFields }) };
    cache.leases.put(slimLease({ metadata, spec: { renewTime: time(ms - HOUR) } } as any));
  };
  renew(-80_000);
  const heardAt = async () => {
    now += 60_000;
    await cache.heartbeats.confirm("n", async () => {});
    const { state, heardAt: wallMs } = cache.heartbeats.of("n");
    expect(state).toBe("silent");
    return wallMs && wallMs - WALL;
  };
  return { cache, heartbeats: cache.heartbeats, renew, heardAt, pass: (ms: number) => (now += ms) };
}

it("dates a heartbeat that it heard by its own clock, whatever outage follows", async () => {
  const { heartbeats, renew, heardAt, pass } = started();
  heartbeats.listen();
  pass(5000);
  renew(-HOUR);
  pass(5000);
  heartbeats.noteCall({ method: "GET", resource: "leases", seconds: 1, error: new KubeError("unreachable", "down") });
  expect(await heardAt()).toBe(5000);
});

it("dates one from before its start by the API server's clock", async () => {
  const { heartbeats, heardAt } = started();
  heartbeats.listen();
  expect(await heardAt()).toBe(-80_000);
});

it("counts a status post that came after the last renewal", async () => {
  const { cache, heartbeats, heardAt } = started();
  cache.nodes.put(aNode({ postedAt: time(-50_000 - HOUR) }) as any);
  heartbeats.listen();
  expect(await heardAt()).toBe(-50_000);
});

it("gives no time that rests on the node's clock alone, or on a restored Lease", async () => {
  const [bare, restored] = [started({ managed: false }), started()];
  restored.heartbeats.startAfresh();
  restored.renew(-HOUR);
  for (const { heartbeats, heardAt } of [bare, restored]) {
    heartbeats.listen();
    expect(await heardAt()).toBeUndefined();
  }
});
