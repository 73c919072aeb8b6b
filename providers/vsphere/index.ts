import * as z from "zod";
import { keyRef, text } from "../../src/provider/config.ts";
import type { ProviderType } from "../../src/provider/interface.ts";
import { duration } from "../../src/support/duration.ts";

export const VSPHERE_DRIVER = "csi.vsphere.vmware.com";

const schema = z
  .strictObject({
    name: text,
    type: z.literal("vsphere"),
    configFile: text.optional(),
    secretRef: keyRef.optional(),
    configMapRef: keyRef.optional(),
    drivers: z.array(text).min(1).default([VSPHERE_DRIVER]),
    absenceGrace: duration.default(120_000),
    trustAbsence: z.boolean().default(false),
    settleTime: duration.default(3000),
  })
  .refine((entry) => [entry.configFile, entry.secretRef, entry.configMapRef].filter(Boolean).length === 1, {
    message: "say where vsphere.conf is with exactly one of configFile, secretRef and configMapRef",
  });

export type VSphereConfig = z.output<typeof schema>;

export const vsphere: ProviderType<VSphereConfig> = {
  schema,
  async create(config, context) {
    // Loaded on demand, so that a bridge without vSphere does not hold the SOAP stack in memory.
    const { connect } = await import("./connect.ts");
    return connect(config, context);
  },
};
