/** Asks the storage back end about troubled volumes, off the path of any step. */
import { openRecovery } from "../../cluster/nodevm.ts";
import type { Volume } from "../../provider/interface.ts";
import { findingOn } from "../../policy/predicates.ts";
import type { Finding, Observation } from "../../policy/types.ts";
import type { Context } from "./observe.ts";
import { because } from "../../policy/reasons.ts";
import type { NodeState } from "../node-state.ts";

function troubledVolumes({ status, volumes }: Observation, findings: readonly Finding[]): Volume[] {
  const recorded = (openRecovery(status)?.volumes ?? []).flatMap(({ driver, handle }) =>
    handle ? { driver, handle } : [],
  );
  const stuck = volumes.filter((observed) =>
    findings.some((each) => each.subject === findingOn(observed, because.healthy).subject),
  );
  return [...recorded, ...stuck.flatMap((observed) => observed.volume ?? [])];
}

/** Asks once for each set of troubled volumes. The answer lands in the session, and `onAnswer` is called. */
export function examine(
  context: Context,
  session: NodeState,
  observation: Observation,
  findings: readonly Finding[],
  onAnswer: () => void,
): Promise<void> | undefined {
  const provider = context.providers.find((each) => each.name === observation.vm.identity?.provider);
  const volumes = [...new Map(troubledVolumes(observation, findings).map((each) => [each.handle, each])).values()];
  const handles = volumes
    .map((volume) => volume.handle)
    .toSorted()
    .join("\n");
  if (session.examined?.handles === handles) return undefined;
  if (!provider?.volumeHealth || volumes.length === 0) {
    session.examined = { handles, notes: [] };
    return undefined;
  }
  const examined: NodeState["examined"] = { handles, notes: undefined };
  session.examined = examined;
  return provider.volumeHealth(volumes).then((notes) => {
    examined.notes = notes;
    onAnswer();
  });
}

export function backendFindings({ examined }: NodeState, { status }: Observation): Finding[] {
  if (!examined?.notes) return status.findings?.filter((finding) => finding.kind === "backend") ?? [];
  return examined.notes.map(({ handle, reason, message, remedy }) => ({
    kind: "backend",
    subject: handle,
    reason,
    message,
    remedy,
  }));
}
