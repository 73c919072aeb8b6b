/** A KubeVirt host dies, under `watch-hosts` and under a rival side by side. */
import { DEFAULT_RENEWAL_MS } from "../../src/cluster/objects.ts";
import type { InfraOptions } from "../lab/infra.ts";
import type { LabHost } from "../lab/kubevirt/host.ts";
import { type KubeVirtInfra, startKubeVirt } from "../lab/kubevirt/index.ts";
import type { Lab } from "../lab/lab.ts";
import { Rack } from "../lab/rack.ts";
import { faster, type Figure, progress, type Settings, slower } from "./figures.ts";
import { noteOf, printProfile } from "./profile.ts";
import { fenceAtNotReady } from "./rivals.ts";
import { inBatches, now, range, roundMs, runningOn, secondsBetween, sleepUntil, withLab } from "./stage.ts";

interface HostDeath {
  /** How many VMs each arm has on its host. The slowest starts first. */
  arms: Record<string, number>;
  kill: (host: LabHost) => Promise<void>;
  /** Of `watch-hosts`. */
  config?: Record<string, unknown>;
}

type Entry = { round: number; arm: string; vms: number };
type Cast = Awaited<ReturnType<typeof cast>>;

/** The arms take turns, so that none is timed while another is at work. */
const TURN_MS = 8000;

export async function hosts(settings: Settings): Promise<Figure[]> {
  if (!settings.providers.includes("kubevirt")) return [];
  const arms = { notReady: 1, one: 1, ten: 10 };
  const { notReady, one, ten } = await raceHosts({ arms, kill: (host) => host.powerOff() }, settings);
  return [
    faster("one VM, loss of power to its pod Running elsewhere", one, notReady, "a fence at NotReady", 3),
    slower(`${arms.ten} VMs, until the last pod runs elsewhere`, ten, one, "one VM's time", 1.5),
  ];
}

export async function hungHost(settings: Settings): Promise<Figure[]> {
  if (!settings.providers.includes("kubevirt")) return [];
  // Due before NotReady, so that both arms take the same risk of powering off a host whose kubelet alone has stopped.
  const config = { forceOffAfter: "30s", maxUnhealthy: "100%" };
  const death: HostDeath = { arms: { notReady: 1, one: 1 }, kill: (host) => host.hang(), config };
  const { notReady, one } = await raceHosts(death, settings);
  return [faster("one VM, the hang to its pod Running elsewhere", one, notReady, "a power-off at NotReady", 1)];
}

/** Gives each arm's seconds from the death until its last pod runs elsewhere. */
function raceHosts({ arms, kill, config }: HostDeath, { deaths, profile }: Settings) {
  const kubevirt = (options: InfraOptions) => startKubeVirt({ ...options, realControllers: true });
  return withLab({ providers: ["kubevirt"], start: { kubevirt } }, async (lab) => {
    const rounds = Math.ceil(deaths / 2);
    const entries = range(rounds).flatMap((round) => Object.entries(arms).map(([arm, vms]) => ({ round, arm, vms })));
    progress(`starting ${entries.length} hosts, and a StatefulSet on each of their VMs`);
    const guarded = await lab.scene(lab.infra("kubevirt") as KubeVirtInfra, "rack");
    const rack = new Rack(guarded);
    try {
      const casts = await inBatches(entries, 3, (entry) => cast(lab, rack, entry));
      const watcher = await rack.startWatcher({ config });

      progress(`killing ${casts.length} hosts`);
      const firstAt = now() + DEFAULT_RENEWAL_MS;
      const turnMs = roundMs(rounds, TURN_MS * Object.keys(arms).length) / Object.keys(arms).length;
      const laps = casts.map(async (each, index) => {
        const { scene, host, spare, nodes, apps, arm, round } = each;
        await beatBefore(firstAt + index * turnMs, each, rounds);
        const diedAt = now();
        await kill(host);
        const rival = arm === "notReady" && fenceAtNotReady(lab, host, nodes);
        const [runningAt] = await Promise.all([runningOn(lab, scene.name, apps, spare), rival]);
        const ofHost = () => watcher.writes().filter(({ name }) => name === host.name);
        if (profile && round === 0 && arm !== "notReady")
          await printProfile(scene, diedAt, runningAt, ofHost().map(noteOf));
        return secondsBetween(diedAt, runningAt);
      });
      const times = await Promise.all(laps);
      const timesOf = (arm: string) => times.filter((_, index) => casts[index].arm === arm);
      return Object.fromEntries(Object.keys(arms).map((arm) => [arm, timesOf(arm)]));
    } finally {
      for (const violation of await guarded.end()) lab.truth.complain(violation);
    }
  });
}

async function cast(lab: Lab, rack: Rack, { round, arm, vms }: Entry) {
  const scene = await lab.scene(lab.infra("kubevirt") as KubeVirtInfra, `${arm.toLowerCase()}${round}`);
  const rival = arm === "notReady";
  if (!rival) await scene.useSharedBridge();
  const host = await (rival ? scene.infra.addHost(scene.nextName("host")) : rack.addHost("sushy-tools"));
  const [spare, nodes] = await Promise.all([scene.addNode(), scene.addNodes(vms, { host: host.name })]);
  const apps = await Promise.all(nodes.map((node) => scene.run("StatefulSet", { on: node })));
  if (!rival) await scene.confirmed();
  return { round, arm, scene, host, spare, nodes, apps };
}

/** Resolves at `cutAt`. The cuts fall evenly over the host's heartbeat interval, and in another order over the guests'. */
async function beatBefore(cutAt: number, { round, host, nodes }: Cast, rounds: number): Promise<void> {
  const beat = (kubelet: { heartbeat(): Promise<void> }, share: number) =>
    sleepUntil(cutAt - share * DEFAULT_RENEWAL_MS).then(() => kubelet.heartbeat());
  const offset = (((round * 2 + 1) % rounds) + 0.5) / rounds;
  await Promise.all([
    beat(host, (round + 0.5) / rounds),
    ...nodes.map(({ kubelet }, index) => beat(kubelet, (index + offset) / nodes.length)),
  ]);
  await sleepUntil(cutAt);
}
