/** The config of `watch-hosts`. */
import * as z from "zod";
import { kindOf, parseFile } from "../config/file.ts";
import { type ConfigFlags, configText, peekConfig } from "../config/load.ts";
import { API_VERSION, labelSelector, leaderElection, maxUnhealthy } from "../config/schema.ts";
import type { ObjectRef } from "../provider/interface.ts";
import { duration, durationOrNever } from "../support/duration.ts";
import { ConfigError } from "../support/errors.ts";
import { anyOf } from "../support/text.ts";
import { DEFAULT_HOSTS_POLICY as DEFAULTS, type HostsPolicy } from "./policy/settings.ts";
import { sourceTypes } from "./sources/index.ts";

const KIND = "HostsConfig";

export interface HostsConfig {
  policy: HostsPolicy;
  lease: ObjectRef;
  /** The value of each source's key, if the file has it. */
  sources: Record<string, unknown>;
}

export const hostsSchema = z.strictObject({
  ...Object.fromEntries(Object.entries(sourceTypes).map(([key, type]) => [key, type.schema.optional()])),
  apiVersion: z.literal(API_VERSION),
  kind: z.literal(KIND),
  mode: z.enum(["recover", "observe"]).default(DEFAULTS.mode),
  hostSelector: labelSelector.default(DEFAULTS.hostSelector),
  heartbeatGrace: duration.default(DEFAULTS.heartbeatGrace),
  forceOffAfter: durationOrNever.default(DEFAULTS.forceOffAfter),
  maxUnhealthy: maxUnhealthy.default(DEFAULTS.maxUnhealthy),
  tenantTimeout: duration.default(DEFAULTS.tenantTimeout),
  leaderElection: leaderElection({ namespace: "kube-system", name: "nodebridge-watch-hosts" }),
});

export function parseHostsConfig(text: string, origin: string): HostsConfig {
  const file = parseFile(text, origin, KIND, hostsSchema);
  const { mode, hostSelector, heartbeatGrace, forceOffAfter, maxUnhealthy, tenantTimeout } = file;
  const sources = Object.fromEntries(Object.entries(file).filter(([key]) => Object.hasOwn(sourceTypes, key)));
  return {
    policy: { mode, hostSelector, heartbeatGrace, forceOffAfter, maxUnhealthy, tenantTimeout },
    lease: file.leaderElection,
    sources,
  };
}

export const SOURCE_KEYS = anyOf(Object.keys(sourceTypes));

export async function namesHostsConfig(flags: ConfigFlags): Promise<boolean> {
  return flags.config !== undefined && kindOf(await peekConfig(flags, flags.config), flags.config) === KIND;
}

export async function loadHostsConfig(flags: ConfigFlags): Promise<HostsConfig> {
  if (flags.config === undefined) {
    throw new ConfigError(`Pass --config FILE, a ${KIND} with a source of proof: ${SOURCE_KEYS}. See docs/hosts.md.`);
  }
  return parseHostsConfig(await configText(flags, flags.config), flags.config);
}
