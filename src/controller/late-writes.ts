/**
 * R9: writes to the cluster that got no answer, and may still land. Most carry the version of all that they rest on.
 * But an attachment's deletion rests on a taint, and the lifting of a taint does not know of a deletion. Pure.
 */
import { hasOwnKey, ownTaint } from "../cluster/taints.ts";
import { clusterLandingMs, type Policy } from "../policy/settings.ts";
import { type LateWrites, type Observation, subject } from "../policy/types.ts";
import type { NodeState } from "./node-state.ts";

/** Stands for whatever the last leader may have sent under a taint that it left. Nothing records that. */
const INHERITED = "inherited";

/** Brings the state's late writes up to date with an observation, and says for how long they may land. */
export function followLateWrites(
  state: NodeState,
  observation: Observation,
  policy: Policy,
): { state: NodeState; late: LateWrites | undefined } {
  if (state.landsUntil?.size === 0) return { state, late: undefined };
  const { at, read, node } = observation;
  const known = state.landsUntil ?? new Map([[INHERITED, at + clusterLandingMs(policy)]]);
  const landsUntil = new Map([...known].filter(([, until]) => until > at));
  if (read !== "cached" && !ownTaint(node) && !node?.taints.some(hasOwnKey)) {
    landsUntil.delete(INHERITED);
    landsUntil.delete("unshield");
  }
  const longest = (keys: string[]): number => Math.max(0, ...keys.map((key) => (landsUntil.get(key) ?? at) - at));
  const late = { deletionMs: longest(deletionKeys(observation)), unshieldMs: longest([INHERITED, "unshield"]) };
  return { state: { ...state, landsUntil }, late };
}

/** The writes that could still delete an attachment of the node. No taint helps one that the kubelet has taken up. */
function deletionKeys({ volumes, otherAttachments, exclusion }: Observation): string[] {
  // An excluded node has no provider, so all its attachments count as other drivers'.
  const excluded = exclusion ? otherAttachments.map(({ attachment, wanted }) => ({ attachment, inUse: wanted })) : [];
  return [...volumes, ...excluded].flatMap(({ attachment, inUse }) => {
    if (!attachment || attachment.deleting) return [];
    return inUse ? [subject.attachment(attachment)] : [subject.attachment(attachment), INHERITED];
  });
}
