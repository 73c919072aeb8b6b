/** Bad usage or configuration: exit status 2. The message names the place, the cause and the remedy. */
export class ConfigError extends Error {
  override readonly name = "ConfigError";
}

export function failAt(origin: string, line: number | undefined, problem: string): never {
  throw new ConfigError(`${origin}${line === undefined ? "" : `, line ${line}`}: ${problem}.`);
}

/** A write that was not sent, or was refused, because its preconditions no longer hold. Observe again. */
export class StaleError extends Error {
  override readonly name = "StaleError";
}

/** A write left, and its end was not seen, so it may still land. */
export class UnansweredError extends Error {
  override readonly name = "UnansweredError";
}

/** The only part of an error that may be shown: its other fields can hold a request with its credentials. */
export function messageOf(error: unknown): string {
  if (error instanceof AggregateError && !error.message) return error.errors.map(messageOf).join("; ");
  return error instanceof Error ? error.message : "an error with no description";
}
