/** A KubeVirt host loses power, under three arms side by side. */
import { DEFAULT_RENEWAL_MS } from "../../src/cluster/objects.ts";
import type { InfraOptions } from "../lab/infra.ts";
import { type KubeVirtInfra, startKubeVirt } from "../lab/kubevirt/index.ts";
import type { Lab } from "../lab/lab.ts";
import { Rack } from "../lab/rack.ts";
import { type Figure, median, progress, type Settings, spread } from "./figures.ts";
import { fenceAtNotReady } from "./rivals.ts";
import { inBatches, now, range, runningOn, secondsBetween, sleepUntil, withLab } from "./stage.ts";

/** How many VMs each has on its host. The slowest starts first. */
const ARMS = { notReady: 1, one: 1, ten: 10 };
type Arm = keyof typeof ARMS;
type Cast = Awaited<ReturnType<typeof cast>>;

/** The arms take turns, and five rounds cover the 20 s cycle of Kubernetes' pod collector evenly. */
const TURN_MS = 8000;

export async function hosts({ providers, deaths }: Settings): Promise<Figure[]> {
  if (!providers.includes("kubevirt")) return [];
  const laps = await powerCuts(Math.ceil(deaths / 2));
  const [theirs, one, ten] = Object.keys(ARMS).map((arm) =>
    laps.filter((lap) => lap.arm === arm).map((lap) => lap.time),
  );
  return [
    {
      what: "one VM, loss of power to its pod Running elsewhere",
      value: median(theirs) / median(one),
      unit: "times faster than a fence at NotReady",
      atLeast: 3,
      detail: `${spread(one)} against ${spread(theirs)}`,
    },
    {
      what: `${ARMS.ten} VMs, until the last pod runs elsewhere`,
      value: median(ten) / median(one),
      unit: "times one VM's time",
      atMost: 1.5,
      detail: `${spread(ten)} against ${spread(one)}`,
    },
  ];
}

function powerCuts(rounds: number) {
  const kubevirt = (options: InfraOptions) => startKubeVirt({ ...options, realControllers: true });
  return withLab({ providers: ["kubevirt"], start: { kubevirt } }, async (lab) => {
    const entries = range(rounds).flatMap((round) => Object.keys(ARMS).map((arm) => ({ round, arm: arm as Arm })));
    progress(`starting ${entries.length} hosts, and a StatefulSet on each of their VMs`);
    const guarded = await lab.scene(lab.infra("kubevirt") as KubeVirtInfra, "rack");
    const rack = new Rack(guarded);
    try {
      const casts = await inBatches(entries, 3, (entry) => cast(lab, rack, entry));
      await rack.startWatcher();

      progress(`cutting the power of ${casts.length} hosts`);
      const firstAt = now() + DEFAULT_RENEWAL_MS;
      return await Promise.all(casts.map((each, index) => lap(lab, each, firstAt + index * TURN_MS, rounds)));
    } finally {
      for (const violation of await guarded.end()) lab.truth.complain(violation);
    }
  });
}

async function cast(lab: Lab, rack: Rack, { round, arm }: { round: number; arm: Arm }) {
  const scene = await lab.scene(lab.infra("kubevirt") as KubeVirtInfra, `${arm.toLowerCase()}${round}`);
  const rival = arm === "notReady";
  if (!rival) await scene.useSharedBridge();
  const host = await (rival ? scene.infra.addHost(scene.nextName("host")) : rack.addHost("sushy-tools"));
  const [spare, nodes] = await Promise.all([scene.addNode(), scene.addNodes(ARMS[arm], { host: host.name })]);
  const apps = await Promise.all(nodes.map((node) => scene.run("StatefulSet", { on: node })));
  if (!rival) await scene.confirmed();
  return { round, arm, scene, host, spare, nodes, apps };
}

/** The cuts fall evenly over the host's heartbeat interval, and in another order over the guests'. */
async function lap(lab: Lab, { round, arm, scene, host, spare, nodes, apps }: Cast, cutAt: number, rounds: number) {
  const beat = (kubelet: { heartbeat(): Promise<void> }, share: number) =>
    sleepUntil(cutAt - share * DEFAULT_RENEWAL_MS).then(() => kubelet.heartbeat());
  const offset = (((round * 2 + 1) % rounds) + 0.5) / rounds;
  await Promise.all([
    beat(host, (round + 0.5) / rounds),
    ...nodes.map(({ kubelet }, index) => beat(kubelet, (index + offset) / nodes.length)),
  ]);
  await sleepUntil(cutAt);
  const diedAt = now();
  await host.powerOff();
  const [runningAt] = await Promise.all([
    runningOn(lab, scene.name, apps, spare),
    arm === "notReady" && fenceAtNotReady(lab, host, nodes),
  ]);
  return { arm, time: secondsBetween(diedAt, runningAt) };
}
