/** Turns the flags that provider types declare into entries of `providers:`. */
import { resolve } from "node:path";
import { providerTypes } from "../../providers/index.ts";
import type { ProviderEntry } from "../provider/interface.ts";
import { entryOf } from "./schema.ts";

export interface FlaggedProvider {
  entry: ProviderEntry;
  /** Its credentials are still those of the configured provider. */
  inheritsSource: boolean;
}

/** For errors: every type's flags, as the docs write them. */
export const FLAGS_HINT = Object.values(providerTypes)
  .map(({ flags }) =>
    Object.values(flags)
      .map((flag) => flag.flags)
      .join(" "),
  )
  .join(", or ")
  .replaceAll(/<(\w+)>/g, (_, value: string) => value.toUpperCase());

/** Flags replace the credentials of a type's one `configured` provider. Its name and its other keys stay. */
export function providersOfFlags(parsed: object, configured: ProviderEntry[] = []): FlaggedProvider[] {
  return Object.entries(providerTypes).flatMap(([type, { flags, sourceKeys }]) => {
    const keys: Record<string, string> = {};
    for (const [key, flag] of Object.entries(flags)) {
      const value = (parsed as Record<string, string | undefined>)[flag.attributeName()];
      if (value !== undefined) keys[key] = value && flag.flags.endsWith("<file>") ? resolve(value) : value;
    }
    if (Object.keys(keys).length === 0) return [];
    const own = entryOf({ type, ...keys }, (key) => flags[key]?.long ?? `The flags for ${type}`);
    const [base, second] = configured.filter((each) => each.type === type);
    if (!base || second) return { entry: own, inheritsSource: false };
    const inheritsSource = !sourceKeys.some((key) => key in keys);
    const replaced = [...Object.keys(keys), ...(inheritsSource ? [] : sourceKeys)];
    return { entry: { ...base, ...Object.fromEntries(replaced.map((key) => [key, own[key]])) }, inheritsSource };
  });
}
