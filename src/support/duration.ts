import * as z from "zod";
import { plural } from "./text.ts";

const UNIT_MS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const PART = /(\d+(?:\.\d+)?)(ms|s|m|h|d)/g;

/** Go's duration syntax, with days: `500ms`, `30s`, `1h30m`. */
export function parseDuration(text: string): number | undefined {
  const compact = text.replaceAll(/\s/g, "").toLowerCase();
  if (compact === "0") return 0;
  if (compact === "" || compact.length > 64 || compact.replaceAll(PART, "") !== "") return undefined;
  let total = 0;
  for (const [, amount, unit] of compact.matchAll(PART)) total += Number(amount) * (UNIT_MS[unit ?? ""] ?? 0);
  return total;
}

export function formatDuration(ms: number): string {
  if (ms === Infinity) return "never";
  if (ms < 1000) return `${Math.round(ms)}ms`;
  const seconds = Math.round(ms / 1000);
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m${seconds % 60 ? `${seconds % 60}s` : ""}`;
  const minutes = Math.floor(seconds / 60);
  return `${Math.floor(minutes / 60)}h${minutes % 60 ? `${minutes % 60}m` : ""}`;
}

/** For a sentence: `2 minutes`, `90 seconds`. */
export function durationInWords(ms: number): string {
  return ms >= 60_000 && ms % 60_000 === 0 ? plural(ms / 60_000, "minute") : plural(ms / 1000, "second");
}

function durationSchema(allowNever: boolean): z.ZodType<number> {
  return z.unknown().transform((value, context) => {
    const text = typeof value === "string" || typeof value === "number" ? String(value) : "";
    const ms = allowNever && text.trim().toLowerCase() === "never" ? Infinity : parseDuration(text);
    if (ms !== undefined) return ms;
    const message = `write a duration with its unit, such as 30s, 5m or 2h${allowNever ? ", or never" : ""}`;
    context.addIssue({ code: "custom", message });
    return z.NEVER;
  });
}

/** A config value in milliseconds. */
export const duration = durationSchema(false);
/** As `duration`, with `never` read as Infinity. */
export const durationOrNever = durationSchema(true);
