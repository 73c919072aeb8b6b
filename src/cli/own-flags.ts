import { providerTypes } from "../../providers/index.ts";
import { shellWord } from "../support/shell.ts";

/** A path needs no quotes for its first character, and a quoted word could not be wrapped. */
export const pathWord = (text: string): string => (/^[./][\w./-]*$/.test(text) ? text : shellWord(text, "VALUE"));

/** The flags that chose the cluster, the config and the providers, as they would be typed again. */
export function ownFlags(parsed: Record<string, unknown>): string {
  const ofProviders = Object.values(providerTypes).flatMap(({ flags }) => Object.values(flags));
  const named = [
    ...["kubeconfig", "context", "config"].map((key) => [`--${key}`, parsed[key]] as const),
    ...ofProviders.map((flag) => [flag.long, parsed[flag.attributeName()]] as const),
  ];
  return named.flatMap(([flag, value]) => (typeof value === "string" ? [flag, pathWord(value)] : [])).join(" ");
}
