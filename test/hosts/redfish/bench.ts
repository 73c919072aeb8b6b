import { redfish } from "../../../src/hosts/sources/redfish/index.ts";
import { silentLog } from "../../../src/support/log.ts";
import { systemClock } from "../../../src/support/clock.ts";

export const uuidOf = (index: number) => `4c4c4544-0051-3010-8057-${String(index + 1).padStart(12, "0")}`;

export const hostOf = (index: number) => ({
  name: `host-${index}`,
  systemUuid: uuidOf(index) as string | undefined,
  match: undefined as string | undefined,
  beating: true,
  bootId: "boot-1",
  heartbeat: "0",
  lastHeardAt: 0,
});

export type Secrets = Record<string, Record<string, string | Uint8Array>>;

export const entry = (address: string, name = "bmc", more = {}) => ({
  address,
  secretRef: { namespace: "nodebridge", name },
  ...more,
});

export const contextOf = (secrets: Secrets, clock = systemClock) =>
  ({
    clock,
    log: silentLog,
    onCall() {},
    sources: {
      secret: async ({ name }: { name: string }) =>
        Object.fromEntries(Object.entries(secrets[name]).map(([key, value]) => [key, Buffer.from(value)])),
    },
  }) as any;

export const create = (entries: object[], secrets: Secrets) =>
  redfish.create(redfish.schema.parse(entries), contextOf(secrets));
