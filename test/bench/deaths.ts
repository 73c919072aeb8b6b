/** The kinds of death that strike one VM: each one's arms, and its target. */
import { SHARED_LABEL } from "../lab/scene.ts";
import type { InfraType, Lab } from "../lab/lab.ts";
import { FaultProxy } from "../lab/proxy.ts";
import type { VSphereInfra } from "../lab/vsphere/index.ts";
import { sleep } from "../lab/wait.ts";
import { faster, type Figure, type Settings, slower } from "./figures.ts";
import type { Note } from "./profile.ts";
import { type Arm, type Cast, type Lap, providersOf, type Race, race, timesOf } from "./race.ts";
import { sameWrites, taintAtNotReady } from "./rivals.ts";
import { sleepUntil } from "./stage.ts";

const RECONFIGURE_MS = 4000;
const SLOW_CALL_MS = 1000;
const TAINT = "a taint at NotReady";
/** The deaths overlap only to save time, so they must not count as one mass failure. */
const UNRELATED = { maxUnhealthy: "100%" };

export const bridge: Arm = { guard: ({ scene }) => scene.useSharedBridge().then(() => {}) };
const notReady: Arm = { rival: ({ lab, node }) => taintAtNotReady(lab, node) };
const script = (providerMs: number): Arm => ({
  async rival({ lab, scene, node, app }, { witnessedAt }) {
    // Its best case. If vSphere's attacher publishes the disk again before the release, the script's pod waits for ever.
    scene.attacher.unreconciled.add(app.volume.handle);
    await sleepUntil(witnessedAt);
    await sameWrites(lab, node, [app.volume.handle], providerMs);
  },
});

function speedUps(laps: Lap[], rival: string, target?: number | Record<InfraType, number>): Figure[] {
  return providersOf(laps).map((provider) => {
    const [ours, theirs] = ["bridge", "notReady"].map((arm) => timesOf(laps, arm, provider));
    const atLeast = typeof target === "object" ? target[provider] : target;
    return faster(`${provider}, death to pod Running`, ours, theirs, rival, atLeast);
  });
}

/** The CSI driver's attach and detach of the scene's volume take this long. */
function slowDriver({ scene, app }: Cast, ms: number): void {
  for (const name of ["publish", "unpublish"] as const) {
    scene.attacher.intercept(name, app.volume.handle, (call) => sleep(ms).then(call));
  }
}

export const stops = (settings: Settings) => race({ arms: { bridge, script: script(0), notReady } }, settings);

export function headline(laps: Lap[]): Figure[] {
  const all = faster("all deaths, death to pod Running", timesOf(laps, "bridge"), timesOf(laps, "notReady"), TAINT, 7);
  return [...speedUps(laps, TAINT, 7), all];
}

export function overhead(laps: Lap[]): Figure[] {
  return providersOf(laps).map((provider) => {
    const [ours, theirs] = ["bridge", "script"].map((arm) => timesOf(laps, arm, provider, "fromWitnesses"));
    return slower(`${provider}, both witnesses to pod Running`, ours, theirs, "the script's time", 1.5);
  });
}

export async function shortLease(settings: Settings): Promise<Figure[]> {
  const laps = await race({ arms: { bridge, notReady }, heartbeat: { leaseSeconds: 4, graceMs: 1000 } }, settings);
  return speedUps(laps, TAINT, { kubevirt: 24, vsphere: 12 });
}

/** No cloud controller manager deletes the Node, which would cost the rival its taint and six minutes. */
export async function deleted(settings: Settings): Promise<Figure[]> {
  const kill = ({ node }: Cast) => node.infra.deleteVm(node.vm.name);
  return speedUps(await race({ arms: { bridge, notReady }, kill, policy: UNRELATED }, settings), TAINT, 6);
}

export async function hungGuest(settings: Settings): Promise<Figure[]> {
  const powerOff: Arm = { rival: ({ lab, node }) => taintAtNotReady(lab, node, () => node.kill()) };
  const kind: Race = {
    arms: { bridge, notReady: powerOff },
    policy: { powerOffAfter: "30s", ...UNRELATED },
    kill: ({ node }) => node.kubelet.stop(),
  };
  return speedUps(await race(kind, settings), "a power-off at NotReady", 1);
}

export async function slowReconfigure(settings: Settings): Promise<Figure[]> {
  if (!settings.providers.includes("vsphere")) return [];
  const kind: Race = {
    arms: { bridge, notReady },
    open: (lab) => (lab.infra("vsphere") as VSphereInfra).configure({ reconfigureMs: RECONFIGURE_MS }),
    prepare: (cast) => slowDriver(cast, RECONFIGURE_MS),
  };
  return speedUps(await race(kind, { ...settings, providers: ["vsphere"] }), TAINT);
}

/** The script makes three calls in a row: a read, the detach and a read. The driver's attach is one more, in both arms. */
export async function slowProvider(settings: Settings): Promise<Figure[]> {
  const calls: Record<InfraType, Note[]> = { kubevirt: [], vsphere: [] };
  const kind: Race = {
    arms: {
      bridge: { guard: ({ node, spare }) => claim([node, spare]) },
      script: script(3 * SLOW_CALL_MS),
    },
    open: (lab) => startSlowBridge(lab, calls),
    prepare: (cast) => slowDriver(cast, SLOW_CALL_MS),
    notes: ({ scene }) => calls[scene.infra.type],
  };
  const laps = await race(kind, settings);
  return providersOf(laps).flatMap((provider) => {
    const figure = (from: string, clock: "fromDeath" | "fromWitnesses") => {
      const [ours, theirs] = ["bridge", "script"].map((arm) => timesOf(laps, arm, provider, clock));
      return slower(`${provider}, ${from} to pod Running`, ours, theirs, "the script's time", 1.5);
    };
    return [figure("death", "fromDeath"), figure("both witnesses", "fromWitnesses")];
  });
}

async function claim(nodes: Cast["node"][]): Promise<void> {
  await Promise.all(nodes.map((node) => node.patch({ metadata: { labels: { [SHARED_LABEL]: "slow" } } })));
}

async function startSlowBridge(lab: Lab, calls: Record<InfraType, Note[]>): Promise<void> {
  const providers = lab.infras.map(async (infra) => {
    const via = await FaultProxy.start(infra.upstream);
    via.always("before", /^/, ({ method, path, operation }) => {
      calls[infra.type].push({ at: Date.now(), what: `  sends ${operation ?? `${method} ${path.split("?")[0]}`}` });
      return sleep(SLOW_CALL_MS);
    });
    return infra.providerConfig({ via });
  });
  const config = { providers: await Promise.all(providers), policy: { nodeSelector: `${SHARED_LABEL}=slow` } };
  await (await lab.installBridge({ name: "nodebridge", config })).start();
}
