import { DEFAULT_POLICY, type Policy } from "../../policy/settings.ts";

/** Durations are in milliseconds, and `never` is Infinity. */
export interface HostsPolicy extends Pick<Policy, "mode" | "heartbeatGrace" | "maxUnhealthy"> {
  hostSelector: string;
  forceOffAfter: number;
  tenantTimeout: number;
}

export const DEFAULT_HOSTS_POLICY: HostsPolicy = {
  mode: "recover",
  hostSelector: "",
  heartbeatGrace: DEFAULT_POLICY.heartbeatGrace,
  forceOffAfter: Infinity,
  maxUnhealthy: { percent: 50 },
  tenantTimeout: 60_000,
};

/** virt-handler's interval is a minute, plus up to 1.2 times that in jitter. */
export const HANDLER_INTERVAL_MS = 132_000;
