import { fenceAgents } from "./fence-agents.ts";
import type { SourceType } from "./interface.ts";

/** By their keys in a HostsConfig. */
export const sourceTypes: Readonly<Record<string, SourceType<unknown>>> = { fenceAgentsRemediation: fenceAgents };
