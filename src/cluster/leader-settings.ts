/** The leader states its policy and its providers' drivers on its Lease, for commands that have no config. */
import * as z from "zod";
import type { LeaderLease } from "../kube/leader.ts";
import { DEFAULT_POLICY, type Policy } from "../policy/settings.ts";
import type { Provider } from "../provider/interface.ts";
import { modeOf } from "./mode.ts";

const SETTINGS = "nodebridge.io/settings";

export interface LeaderSettings {
  policy: Policy;
  providers: readonly Pick<Provider, "name" | "drivers">[];
}

/** JSON writes Infinity as null. */
const orNever = z.union([z.number(), z.null().transform(() => Infinity)]);

const schema = z.object({
  policy: z.object({
    nodeSelector: z.string(),
    heartbeatGrace: z.number(),
    stuckAfter: z.number(),
    maxUnhealthy: z.union([z.object({ percent: z.number() }), z.object({ count: z.number() })]),
    powerOffAfter: orNever,
    afterPowerOff: z.enum(["restart", "leaveOff"]),
    retention: z.number(),
    detachOrphans: z.boolean(),
    deleteNodeAfter: orNever,
    releaseLeasesIn: z.array(z.string()).default([]),
  }),
  providers: z.array(z.object({ name: z.string(), drivers: z.array(z.string()) })),
});

export function settingsAnnotation({ policy, providers }: LeaderSettings): Record<string, string> {
  // Only the schema's keys, since tenants read this.
  const keys = Object.keys(schema.shape.policy.shape);
  const stated = {
    policy: Object.fromEntries(Object.entries(policy).filter(([key]) => keys.includes(key))),
    providers: providers.map(({ name, drivers }) => ({ name, drivers })),
  };
  return { [SETTINGS]: JSON.stringify(stated) };
}

/** Undefined unless the Lease's holder is a controller that has stated them, in a form that this release reads. */
export function settingsOf(lease: LeaderLease | undefined): LeaderSettings | undefined {
  const mode = modeOf(lease);
  try {
    const { policy, providers } = schema.parse(JSON.parse(lease?.metadata.annotations?.[SETTINGS] ?? ""));
    return mode && { policy: { ...DEFAULT_POLICY, ...policy, mode }, providers };
  } catch {
    return undefined;
  }
}
