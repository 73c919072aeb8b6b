import { fenceAgents } from "./fence-agents.ts";
import type { SourceType } from "./interface.ts";
import { redfish } from "./redfish/index.ts";

/** By their keys in a HostsConfig. */
export const sourceTypes: Readonly<Record<string, SourceType<unknown>>> = {
  redfish,
  fenceAgentsRemediation: fenceAgents,
};
