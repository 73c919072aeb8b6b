import { join } from "node:path";
import { buildGo } from "../go.ts";

let built: Promise<string> | undefined;

/** The path of the simulator's program. */
export function buildSimulator(): Promise<string> {
  return (built ??= buildGo("vsphere-sim", join(import.meta.dirname, "sim")));
}

if (import.meta.main) await buildSimulator();
