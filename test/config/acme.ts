/** A third provider type. It gets as far as reading its login, and then stops the command to say what it was given. */
import { Option } from "commander";
import * as z from "zod";
import { fromFile, fromObject, keyRef, text } from "../../src/provider/config.ts";
import type { ProviderType } from "../../src/provider/interface.ts";
import { ConfigError } from "../../src/support/errors.ts";

const schema = z.strictObject({
  name: text,
  type: z.literal("acme"),
  region: z.enum(["north", "south"]).default("south"),
  loginFile: text.optional(),
  secretRef: keyRef.optional(),
});

export const acme: ProviderType<z.output<typeof schema>> = {
  names: ["Acme"],
  schema,
  sourceKeys: ["loginFile", "secretRef"],
  flags: {
    loginFile: new Option("--acme-login <file>", "Acme's login"),
    region: new Option("--acme-region <name>", "the region of the VMs"),
  },
  nodeAnnotations: ["acme.example/"],
  async discover(cluster) {
    const secretRef = { namespace: "acme", name: "login" };
    return (
      (await cluster.get("Secret", secretRef)) && { keys: { type: "acme", secretRef }, origin: "Secret acme/login" }
    );
  },
  async create({ name, region, loginFile, secretRef }, { sources }) {
    const login = await (secretRef ? fromObject(sources, "Secret", secretRef, []) : fromFile(sources, loginFile!));
    throw new ConfigError(`${name} in ${region} with ${login.text}.`);
  },
};
