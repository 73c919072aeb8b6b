/** R6: a write leaves within `FRESH_MS` of the start of the read that it rests on. */
import { MAX_EVIDENCE_AGE_MS } from "../policy/settings.ts";
import { ageOf, type Clock, instant } from "../support/clock.ts";
import { StaleError } from "../support/errors.ts";

export const FRESH_MS = MAX_EVIDENCE_AGE_MS;

export class OldReadError extends StaleError {}

/** Call it just before a read. The guard that it gives throws once that read is too old. */
export function beginRead(clock: Clock): () => void {
  const began = instant(clock);
  return () => {
    if (ageOf(began, clock) > FRESH_MS) throw new OldReadError("the read that this rests on is too old");
  };
}
