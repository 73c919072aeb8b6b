import { allow } from "../../../kube/access.ts";
import type { SourceType } from "../interface.ts";
import { type RedfishConfig, schema, secretsOf } from "./schema.ts";

export const redfish: SourceType<RedfishConfig> = {
  schema,
  permissions: (config) =>
    [...secretsOf(config)].map(([name, ref]) => ({
      subject: `right to read Secret ${name}`,
      access: allow(["get"], "", "secrets", ref),
      without: "its BMCs can't be asked",
    })),
  // Loaded on demand, since every command loads the schemas.
  async create(config, context) {
    const [{ RedfishSource }, { connect }] = await Promise.all([import("./source.ts"), import("./https.ts")]);
    const source = new RedfishSource(config, context, connect);
    await source.reload();
    return source;
  },
};
