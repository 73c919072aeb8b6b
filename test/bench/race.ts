/** One StatefulSet with one volume loses its node, under several arms side by side. `deaths.ts` declares them. */
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
import type { LabInfra } from "../lab/infra.ts";
import type { InfraType, Lab } from "../lab/lab.ts";
import type { Scene } from "../lab/scene.ts";
import { progress, type Settings } from "./figures.ts";
import { type Note, printProfile } from "./profile.ts";
import { type Death, die, fair, inBatches, now, range, roundMs, runningOn, secondsBetween } from "./stage.ts";
import { sleepUntil, withLab } from "./stage.ts";

export interface Cast extends Awaited<ReturnType<Scene["pair"]>> {
  lab: Lab;
  scene: Scene;
}

export interface Arm {
  /** Puts the scene under a bridge. What it returns dies with the node. */
  guard?(cast: Cast): Promise<(() => unknown) | void>;
  /** Frees the volume in another way. */
  rival?(cast: Cast, death: Death): Promise<void>;
}

export interface Race {
  arms: Record<string, Arm>;
  /** Of the lab's shared bridge. */
  policy?: Record<string, unknown>;
  /** The kubelet's `nodeLeaseDurationSeconds` and the bridge's `heartbeatGrace`, if not the defaults. */
  heartbeat?: { leaseSeconds: number; graceMs: number };
  /** Once, before any scene. */
  open?(lab: Lab): Promise<unknown>;
  /** For each scene, whatever its arm. */
  prepare?(cast: Cast): unknown;
  /** From the last scene being ready to the first death. */
  settleMs?: number;
  /** The default stops the VM. */
  kill?(cast: Cast): unknown;
  /** What else `--profile` shows. */
  notes?(cast: Cast): Note[];
}

export interface Lap {
  provider: InfraType;
  arm: string;
  fromDeath: number;
  fromWitnesses: number;
}

/** The arms of a round take turns, so that none is timed while another is at work. */
const TURN_MS = 1000;

export function race(kind: Race, { providers, deaths, profile }: Settings): Promise<Lap[]> {
  const { leaseSeconds, graceMs = DEFAULT_POLICY.heartbeatGrace } = kind.heartbeat ?? {};
  return withLab({ providers, policy: { heartbeatGrace: `${graceMs}ms`, ...kind.policy } }, async (lab) => {
    const entries = range(deaths).flatMap((round) =>
      Object.keys(kind.arms).flatMap((arm) => lab.infras.map((infra) => ({ round, arm, infra: fair(infra) }))),
    );
    progress(`starting ${entries.length} StatefulSets, each with a node and a spare`);
    await kind.open?.(lab);
    const casts = await inBatches(entries, 10, (entry) => castOf(lab, kind, entry));

    progress(`killing ${entries.length} nodes`);
    const [startedAt, turns] = [now() + (kind.settleMs ?? 0), casts.length / deaths];
    const turnMs = roundMs(deaths, turns * TURN_MS) / turns;
    const laps = casts.map(async ({ round, arm, cast, diesToo }, index) => {
      const { scene, node, spare, app } = cast;
      await sleepUntil(startedAt + index * turnMs);
      // Only now, or the nodes that wait their turn would load the machine with ten times the heartbeats.
      if (leaseSeconds) node.kubelet.leaseSeconds = leaseSeconds;
      const kill = () => Promise.all([diesToo?.(), kind.kill ? kind.kill(cast) : node.kill()]);
      const death = await die(node, round, deaths, { kill, graceMs });
      const rival = kind.arms[arm].rival?.(cast, death);
      const [runningAt] = await Promise.all([runningOn(lab, scene.name, [app], spare), rival]);
      if (profile && round === 0 && kind.arms[arm].guard)
        await printProfile(scene, death.diedAt, runningAt, kind.notes?.(cast) ?? []);
      const [fromDeath, fromWitnesses] = [death.diedAt, death.witnessedAt].map((at) => secondsBetween(at, runningAt));
      return { provider: scene.infra.type, arm, fromDeath, fromWitnesses };
    });
    return Promise.all(laps);
  });
}

async function castOf(lab: Lab, kind: Race, { round, arm, infra }: { round: number; arm: string; infra: LabInfra }) {
  const scene = await lab.scene(infra, `${arm.toLowerCase()}${round}-${infra.type}`);
  const cast = { lab, scene, ...(await scene.pair()) };
  await kind.prepare?.(cast);
  const diesToo = (await kind.arms[arm].guard?.(cast)) ?? undefined;
  if (kind.arms[arm].guard) await scene.confirmed();
  return { round, arm, cast, diesToo };
}

export const providersOf = (laps: Lap[]) => [...new Set(laps.map(({ provider }) => provider))];

/** With no provider, those of all. */
export function timesOf(
  laps: Lap[],
  arm: string,
  provider?: InfraType,
  clock: "fromDeath" | "fromWitnesses" = "fromDeath",
): number[] {
  return laps.filter((lap) => lap.arm === arm && lap.provider === (provider ?? lap.provider)).map((lap) => lap[clock]);
}
