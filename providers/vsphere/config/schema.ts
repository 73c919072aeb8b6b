import * as z from "zod";
import { keyRef, text } from "../../../src/provider/config.ts";
import { duration } from "../../../src/support/duration.ts";

export const VSPHERE_DRIVER = "csi.vsphere.vmware.com";

export const schema = z
  .strictObject({
    name: text,
    type: z.literal("vsphere"),
    configFile: text.optional(),
    secretRef: keyRef.optional(),
    configMapRef: keyRef.optional(),
    drivers: z.array(text).min(1).default([VSPHERE_DRIVER]),
    absenceGrace: duration.default(120_000),
    trustAbsence: z.boolean().default(false),
    trustHa: z.boolean().default(false),
    settleTime: duration.default(3000),
  })
  .refine((entry) => [entry.configFile, entry.secretRef, entry.configMapRef].filter(Boolean).length === 1, {
    message: "say where vsphere.conf is with exactly one of configFile, secretRef and configMapRef",
  });

export type VSphereConfig = z.output<typeof schema>;
