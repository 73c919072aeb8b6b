import { pino } from "pino";
import type { Log } from "../support/log.ts";
import { escapedLines, safeJson } from "../support/text.ts";

/**
 * One JSON object a line on stdout, with every known credential blanked out. Control characters are escaped inside the
 * values, since a log viewer undoes JSON's own escapes.
 */
export function createLogger(level: string): Log {
  return pino(
    {
      level,
      base: null,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
    },
    { write: (line) => void process.stdout.write(`${safeJson(JSON.parse(line), 0, escapedLines)}\n`) },
  );
}
