/** Real bridges, with no provider, beside kubelets on a `VirtualApi`. The test file must mock the transport. */
import { expect, onTestFinished, vi } from "vitest";
import { Bridge } from "../../src/bridge.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
import { kubeTime } from "../../src/support/clock.ts";
import { silentLog } from "../../src/support/log.ts";
import { Dice } from "../simulation/kernel.ts";
import { pass, VirtualApi } from "./virtual-api.ts";

export const NODE_LEASES = "kube-node-lease/leases";
export const LEADER_LEASES = "kube-system/leases";
export const advance = (ms: number) => vi.advanceTimersByTimeAsync(ms);

/** Checks every half second of virtual time. */
export async function throughout(ms: number, check: () => void) {
  for (let passed = 0; passed < ms; passed += 500) {
    await advance(500);
    check();
  }
}

export async function within(ms: number, holds: () => unknown) {
  for (let passed = 0; passed < ms && !holds(); passed += 100) await advance(100);
  expect(holds(), holds.toString()).toBeTruthy();
}

export function virtualCluster(seed = 1) {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "Date", "performance"] });
  const dice = new Dice(seed, 0);
  const random = vi.spyOn(Math, "random").mockImplementation(() => dice.next());
  onTestFinished(() => {
    vi.useRealTimers();
    random.mockRestore();
  });
  const api = new VirtualApi(() => dice.next());
  const newClient = () => new KubeClient({ api } as any);

  /** As the real one, it waits its 10 s from the answer, and heeds Retry-After. */
  function addNode(name: string, speaks: "lease" | "status" = "lease") {
    const post = () => {
      const conditions = [{ type: "Ready", status: "True", lastHeartbeatTime: kubeTime(Date.now()) }];
      api.put("nodes", { metadata: { name }, ...api.get("nodes", name), status: { conditions } });
    };
    const renew = () =>
      api.put(NODE_LEASES, {
        metadata: { name },
        spec: { leaseDurationSeconds: 40, renewTime: new Date().toISOString() },
      });
    const kubelet = { runs: true };
    post();
    if (speaks === "lease") renew();
    void (async () => {
      for (let waitMs = 10_000; ;) {
        await pass(waitMs);
        waitMs = await api.admit().then(
          () => 10_000 + dice.between(0, 400),
          () => 1000,
        );
        if (kubelet.runs && waitMs > 1000) (speaks === "lease" ? renew : post)();
      }
    })();
    return kubelet;
  }

  async function startBridge() {
    const logs: { message: string; remedy?: string }[] = [];
    const keep = (fields: object, message: string) => void logs.push({ message, ...fields });
    const bridge = new Bridge({
      client: newClient(),
      providers: [],
      policy: DEFAULT_POLICY,
      lease: { namespace: "kube-system", name: "nodebridge" },
      log: { ...silentLog, info: keep, warn: keep, error: keep },
      listener: {},
    });
    let open = false;
    void bridge.open("required").then(() => (open = true));
    await within(60_000, () => open);
    bridge.lead();
    const { cache } = bridge.context.cluster;
    const count = (wanted: string) => logs.filter(({ message }) => message.includes(wanted)).length;
    return { bridge, cache, logs, count, stateOf: (name: string) => cache.heartbeats.of(name).state };
  }

  async function startLeader() {
    const started = await startBridge();
    await within(60_000, () => started.bridge.controller);
    return started;
  }

  return { api, newClient, addNode, startBridge, startLeader };
}
