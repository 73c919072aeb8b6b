import type { ConfigFlags } from "../config/load.ts";
import type { Terminal } from "./terminal.ts";

/** The flags that every command takes. */
export interface CommonFlags extends ConfigFlags {
  dryRun?: boolean;
  output: "table" | "wide" | "json";
}

export interface Invocation<Flags = object> {
  flags: CommonFlags & Flags;
  /** What follows the command's name, without the flags. */
  args: readonly string[];
  terminal: Terminal;
  /** Aborts at SIGINT or SIGTERM, with the signal's name as its reason. */
  stop: AbortSignal;
}
