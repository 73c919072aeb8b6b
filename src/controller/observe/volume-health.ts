/** Asks the storage back end about troubled volumes, off the path of any step. */
import { openRecovery } from "../../cluster/nodevm.ts";
import { findingSubject } from "../../policy/predicates.ts";
import type { Finding, Observation } from "../../policy/types.ts";
import { causeOf, type Volume } from "../../provider/interface.ts";
import { type Context, providerNamed } from "../context.ts";

export const ASK_AGAIN_MS = 60_000;

/** One question to the back end. `findings` is set once it is `answered`. */
export interface VolumeHealth {
  handles: string;
  askedAt?: number;
  findings?: Finding[];
  answered?: Promise<void>;
}

function troubledVolumes({ status, volumes }: Observation, findings: readonly Finding[]): Volume[] {
  const recorded = (openRecovery(status)?.volumes ?? []).flatMap(({ driver, handle }) =>
    handle ? { driver, handle } : [],
  );
  const stuck = volumes.filter((observed) => findings.some((each) => each.subject === findingSubject(observed)));
  const all = [...recorded, ...stuck.flatMap((observed) => observed.volume ?? [])];
  return [...new Map(all.map((each) => [each.handle, each])).values()];
}

/** Asks once for each set of troubled volumes, and again each minute while it has a complaint that someone may mend. */
export function askVolumeHealth(
  { providers }: Context,
  last: VolumeHealth | undefined,
  observation: Observation,
  findings: readonly Finding[],
): VolumeHealth {
  const provider = providerNamed(providers, observation.vm.identity?.provider);
  const volumes = troubledVolumes(observation, findings);
  const handles = String(volumes.map((volume) => volume.handle).toSorted());
  const mayBeMended = Boolean(last?.findings?.length) && observation.at - (last?.askedAt ?? 0) >= ASK_AGAIN_MS;
  if (last?.handles === handles && !mayBeMended) return last;
  if (!provider?.volumeHealth || volumes.length === 0) return { handles, findings: [] };
  const health: VolumeHealth = { handles, askedAt: observation.at };
  health.answered = provider.volumeHealth(volumes).then((notes) => {
    health.findings = notes.map((note) => ({ kind: "backend", subject: note.handle, ...causeOf(note) }));
  });
  return health;
}

export function backendFindings(health: VolumeHealth | undefined, { status }: Observation): Finding[] {
  return health?.findings ?? status.findings?.filter((finding) => finding.kind === "backend") ?? [];
}
