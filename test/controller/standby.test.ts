/** E5, with two real bridges on the virtual clock. */
import { expect, it, vi } from "vitest";
import { Bridge, type BridgeOptions } from "../../src/bridge.ts";
import { ownTaint } from "../../src/cluster/taints.ts";
import { KubeClient } from "../../src/kube/client.ts";
import type { Exchange } from "../../src/kube/transport.ts";
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
import { silentLog } from "../../src/support/log.ts";
import { pass } from "../kube/virtual-api.ts";
import { advance, LEADER_LEASES, NODE_LEASES, virtualCluster, within } from "../kube/virtual-cluster.ts";
import { aVm } from "../policy/builders.ts";

vi.mock("../../src/kube/transport.ts", async () => ({
  Transport: (await import("../kube/virtual-api.ts")).VirtualTransport,
}));

const LEASE = { namespace: "kube-system", name: "nodebridge" };
const LEASE_MS = 15_000;
const HOSTED = { ownPod: { uid: "of-another-cluster", node: "a" } };
const isRenewal = ({ method, path }: Exchange) => method === "PUT" && path.endsWith("leases/nodebridge");

/** One node, which runs the leader, and a standby elsewhere. */
async function twoReplicas(leaderOptions: Partial<BridgeOptions> = {}, only?: string[]) {
  const { api, addNode } = virtualCluster();
  const kubelet = addNode("a");
  const node = api.get("nodes", "a");
  api.put("nodes", { ...node, status: { ...node.status, nodeInfo: { bootID: "boot" } } });
  const pod = api.put("pods", { metadata: { name: "bridge" }, spec: { nodeName: "a" } });
  const vm = { state: "running", details: {}, watchers: [] as ((id: string) => void)[] };

  async function start(identity: string, options: Partial<BridgeOptions> = {}, nodes?: string[]) {
    const link = { delayMs: (_exchange: Exchange) => 0, sent: [] as Exchange[], providerReads: 0, ledAt: Infinity };
    const serve = async (exchange: Exchange, watcher) => {
      link.sent.push(exchange);
      const delayMs = link.delayMs(exchange);
      if (delayMs > 0) await (delayMs === Infinity ? new Promise(() => {}) : pass(delayMs));
      return api.serve(exchange, watcher);
    };
    const provider: any = {
      name: "p",
      drivers: [],
      holders: () => [],
      watch: async (onChange) => void vm.watchers.push(onChange),
      identify: async () => ({ kind: "matched", vm: { id: "vm-id", name: "vm" } }),
      async inspect(_vm, { fresh }) {
        if (fresh) link.providerReads++;
        return aVm(vm.state, {}, vm.details).inspection;
      },
    };
    const info = (_: object, message: string) => {
      if (message === "leading") link.ledAt = Date.now();
    };
    const client = new KubeClient({ api: { serve } } as any);
    const common = { providers: [provider], policy: DEFAULT_POLICY, lease: LEASE, listener: {} };
    const bridge = new Bridge({ ...common, client, identity, log: { ...silentLog, info }, ...options });
    await Promise.all([bridge.open("required"), advance(1000)]);
    bridge.lead(nodes);
    return Object.assign(link, { bridge, cutOff: () => void (link.delayMs = () => Infinity) });
  }

  const leader = await start("leader", { ownPod: { uid: pod.metadata.uid, node: "a" }, ...leaderOptions }, only);
  api.remove("pods", "bridge");
  await within(30_000, () => api.get("nodevms", "a")?.status.vm?.confirmed);
  const standby = await start("standby");
  const lease = () => api.get(LEADER_LEASES, LEASE.name);
  const world = {
    api,
    kubelet,
    leader,
    standby,
    start,
    lease,
    /** Resolves this long after the kubelet's next heartbeat. */
    async afterHeartbeat(ms: number) {
      const last = api.get(NODE_LEASES, "a");
      await within(11_000, () => api.get(NODE_LEASES, "a") !== last);
      await advance(ms);
    },
    showVm(this: void, state: string, details = {}) {
      Object.assign(vm, { state, details });
      for (const onChange of vm.watchers) onChange("vm-id");
    },
    killNode(details = {}) {
      kubelet.runs = false;
      world.showVm("stopped", details);
    },
    /** How long after the Lease's last renewal the standby leads. */
    async standbyWaits() {
      let renewTime = "";
      await within(60_000, () => {
        if (lease().spec.holderIdentity === "standby") return standby.bridge.controller;
        return void (renewTime = lease().spec.renewTime);
      });
      return standby.ledAt - Date.parse(renewTime);
    },
    async untilTaint() {
      const [since, { nodes }] = [Date.now(), standby.bridge.context.cluster.cache];
      await within(60_000, () => ownTaint(nodes.get("a")));
      return Date.now() - since;
    },
  };
  await world.afterHeartbeat(4000);
  return world;
}

async function meanTimeToTaint(leaderDies: boolean, phases: number[], details: object) {
  const times: number[] = [];
  for (const sinceHeartbeatMs of phases) {
    const world = await twoReplicas();
    await world.afterHeartbeat(sinceHeartbeatMs);
    if (leaderDies) world.leader.cutOff();
    world.killNode(details);
    times.push(await world.untilTaint());
    vi.clearAllTimers();
  }
  return times.reduce((sum, each) => sum + each) / times.length;
}

it.each([
  ["stops", [1000, 3000, 5000, 7000, 9000], {}, 1.1],
  ["is due to start again, which is waited for", [1000], { nextStart: "due" }, 1.01],
])("a leader that dies with a VM that %s costs next to no time", async (_, phases, details, most) => {
  const [dead, alive] = [await meanTimeToTaint(true, phases, details), await meanTimeToTaint(false, phases, details)];
  expect(dead / alive).toBeLessThan(most);
});

it("a standby at rest reads nothing but the Lease, and writes nothing", async () => {
  const { standby, showVm } = await twoReplicas();
  standby.sent.length = 0;
  showVm("running");
  await advance(120_000);
  const others = standby.sent.filter(({ method, path }) => method !== "GET" || !/watch=|leases\/nodebridge/.test(path));
  expect([others.filter(({ path }) => !path.includes("limit=1")), standby.providerReads]).toEqual([[], 0]);
});

it("takes over though the provider's watch shows nothing", async () => {
  const world = await twoReplicas();
  vi.spyOn(world.standby.bridge.context.providers[0]!, "inspect").mockImplementation(
    async (_vm, { fresh }) => aVm(fresh ? "stopped" : "running").inspection as any,
  );
  world.leader.cutOff();
  world.kubelet.runs = false;
  expect(await world.standbyWaits()).toBeLessThan(11_000);
});

it("lets the dead leader's last writes land first", async () => {
  const world = await twoReplicas();
  await world.afterHeartbeat(9500);
  world.leader.cutOff();
  world.killNode();
  const diedAt = Date.now();
  expect(await world.standbyWaits()).toBeLessThan(8000);
  expect(world.standby.ledAt - diedAt).toBeGreaterThanOrEqual(5000);
});

it("R9 inherits the dead leader's outstanding write", async () => {
  const world = await twoReplicas();
  const { api, leader, standby } = world;
  leader.cutOff();
  const record = api.get("nodevms", "a");
  const outstanding = { step: "powerOff", provider: "p", vmId: "vm-id", incarnation: "boot", caller: "admin", at: "T" };
  api.put("nodevms", { ...record, status: { ...record.status, outstanding } });
  world.killNode();

  expect(await world.standbyWaits()).toBeLessThan(11_000);

  // The wait for it counts from the takeover.
  await advance(59_000);
  expect(standby.bridge.controller!.stateOf("a")!.status).toMatchObject({ outstanding, phase: "Recovering" });
  await within(10_000, () => api.get("nodevms", "a").status.phase === "Recovered");
});

type World = Awaited<ReturnType<typeof twoReplicas>>;

async function expectWholeLease(world: World) {
  world.leader.cutOff();
  world.killNode();
  expect(await world.standbyWaits()).toBeGreaterThanOrEqual(LEASE_MS);
}

it("waits for a hosted leader, whose own node has the name of the dead one", async () => {
  await expectWholeLease(await twoReplicas(HOSTED));
});

it("waits for a command", async () => {
  await expectWholeLease(await twoReplicas({}, ["a"]));
});

it("waits for a holder that has only left an earlier one's annotation in place", async () => {
  const world = await twoReplicas();
  const { api, leader, lease } = world;
  leader.cutOff();
  await advance(100);
  api.put(LEADER_LEASES, { ...lease(), spec: { ...lease().spec, holderIdentity: "older-release" } });
  expect(lease().metadata.annotations["nodebridge.io/runs-on"]).toContain('"leader"');
  await expectWholeLease(world);
});

it("waits for a leader that renewed its Lease after the proof", async () => {
  const world = await twoReplicas();
  await world.afterHeartbeat(100);
  world.killNode();
  await advance(2500);
  await expectWholeLease(world);
});

it.each([
  ["a renewal lands", LEADER_LEASES, LEASE.name],
  ["the kubelet is heard", NODE_LEASES, "a"],
])("waits if %s between its decision and its claim", async (_, leases, name) => {
  const world = await twoReplicas();
  const { api, standby } = world;
  const takeOver = standby.bridge.election.takeOver.bind(standby.bridge.election);
  const tried = vi.spyOn(standby.bridge.election, "takeOver").mockImplementation((...call) => {
    const lease = api.get(leases, name);
    api.put(leases, { ...lease, spec: { ...lease.spec, renewTime: new Date().toISOString() } });
    takeOver(...call);
  });
  await expectWholeLease(world);
  expect(tried).toHaveBeenCalledOnce();
});

it("a renewal that arrives after the takeover is refused", async () => {
  const world = await twoReplicas();
  const { leader, lease } = world;
  const sent = leader.sent.length;
  leader.delayMs = (exchange) => (isRenewal(exchange) ? 12_000 : 0);
  await within(2100, () => leader.sent.slice(sent).some(isRenewal));
  leader.cutOff();
  world.killNode();
  expect(await world.standbyWaits()).toBeLessThan(12_000);
  await advance(15_000);
  expect(lease().spec).toMatchObject({ holderIdentity: "standby", leaseTransitions: 1 });
});

it("waits out a Lease that it never saw renewed, which may be a restored one", async () => {
  const world = await twoReplicas();
  world.standby.cutOff();
  world.leader.cutOff();
  world.killNode();
  const startedAt = Date.now();
  const late = await world.start("late");
  // Any change to the Lease that is no renewal.
  world.api.put(LEADER_LEASES, world.lease());
  await within(20_000, () => late.bridge.controller);
  expect(late.ledAt - startedAt).toBeGreaterThanOrEqual(LEASE_MS);
});
