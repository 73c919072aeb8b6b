import { Option } from "commander";
import type { ProviderType } from "../../src/provider/interface.ts";
import { discover } from "./config/discover.ts";
import { schema, VSPHERE_DRIVER, type VSphereConfig } from "./config/schema.ts";

export const vsphere: ProviderType<VSphereConfig> = {
  names: ["vSphere"],
  schema,
  sourceKeys: ["configFile", "secretRef", "configMapRef"],
  flags: { configFile: new Option("--vsphere-config <file>", "a vsphere.conf or csi-vsphere.conf") },
  electingDrivers: [VSPHERE_DRIVER],
  discover,
  // Loaded on demand, so that a bridge without vSphere does not hold the SOAP stack in memory.
  create: async (config, context) => (await import("./connect.ts")).connect(config, context),
};
