/** R6: a write leaves within `FRESH_MS` of the start of the read that it rests on. */
import { MAX_EVIDENCE_AGE_MS } from "../policy/settings.ts";
import type { Clock } from "../support/clock.ts";
import { StaleError } from "../support/errors.ts";

export const FRESH_MS = MAX_EVIDENCE_AGE_MS;

export class OldReadError extends StaleError {}

/** Call it just before a read. The guard that it gives throws once that read is too old. */
export function beginRead(clock: Clock): () => void {
  const [at, wallMs] = [clock.now(), clock.wall()];
  return () => {
    // The monotonic clock stands still while our machine is suspended.
    if (Math.max(clock.now() - at, clock.wall() - wallMs) > FRESH_MS)
      throw new OldReadError("the read that this rests on is too old");
  };
}
