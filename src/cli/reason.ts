import { LONGEST_REASON } from "../http/body.ts";
import { ConfigError } from "../support/errors.ts";

/** `--reason`, within the limit that the API has too. */
export function reasonOf({ reason }: { reason?: string }): string | undefined {
  if ((reason?.length ?? 0) > LONGEST_REASON) throw new ConfigError(`Keep --reason to ${LONGEST_REASON} characters.`);
  return reason?.trim() || undefined;
}
