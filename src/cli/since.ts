import * as z from "zod";
import { parseDuration } from "../support/duration.ts";
import { ConfigError } from "../support/errors.ts";

const zoned = z.union([z.iso.date(), z.iso.datetime({ offset: true })]);
const unzoned = z.iso.datetime({ local: true });

/** `--since`, in milliseconds since the epoch. A time with no zone is in UTC, as all that we print is. */
export function parseSince(text: string, wallMs: number): number {
  const agoMs = parseDuration(text);
  if (agoMs !== undefined) return Math.max(0, wallMs - agoMs);
  const time = text
    .trim()
    .toUpperCase()
    .replace(/[ T](\d\d:\d\d)(:\d\d)?/, (_, minute: string, second = ":00") => `T${minute}${second}`);
  const ms = Date.parse(zoned.safeParse(time).success ? time : unzoned.safeParse(time).success ? `${time}Z` : "");
  if (Number.isNaN(ms)) {
    throw new ConfigError(
      "Give --since a duration such as 90m or 7d, or a time such as 2026-03-01 or 2026-03-01T08:00Z.",
    );
  }
  if (ms > wallMs) throw new ConfigError(`--since is in the future: it is now ${new Date(wallMs).toISOString()}.`);
  return ms;
}
