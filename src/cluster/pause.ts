/** A pause is kept on the leader's Lease, which exists with or without the CRD and which the leader reads anyway. */
import type { ObjectMeta } from "../kube/client.ts";
import { clip } from "../support/text.ts";

export const PAUSED_UNTIL = "nodebridge.io/paused-until";
export const PAUSED_BY = "nodebridge.io/paused-by";
export const PAUSED_REASON = "nodebridge.io/paused-reason";

export interface Pause {
  until: string;
  by: string | undefined;
  reason?: string;
  /** Infinity if `until` is no timestamp: someone meant to stop us, so we stop. */
  remainingMs: number;
}

export function pauseOf(lease: { metadata: ObjectMeta } | undefined, wallMs: number): Pause | undefined {
  const annotations = lease?.metadata.annotations;
  const until = annotations?.[PAUSED_UNTIL];
  if (!until) return undefined;
  const remainingMs = Number.isNaN(Date.parse(until)) ? Infinity : Date.parse(until) - wallMs;
  return remainingMs > 0
    ? { until, by: annotations[PAUSED_BY], reason: annotations[PAUSED_REASON], remainingMs }
    : undefined;
}

export function describePause({ until, by, reason }: Pick<Pause, "until" | "by" | "reason">): string {
  return `Paused until ${until}${by ? ` by ${by}` : ""}${reason ? `: "${clip(reason)}"` : ""}.`;
}
