/** A template leaves a key with no value. Where the default reaches further than what was meant, that is an error. */
import { providerTypes } from "../../providers/index.ts";
import { type Blank, pathText, type Problem } from "./normalize.ts";

const SOURCES = Object.values(providerTypes).flatMap(({ sourceKeys }) => sourceKeys);

const DEFAULTS: Record<string, string> = {
  "providers[].vmSelector": "take every VM in the namespace",
  "providers[].namespace": "take the namespace of the kubeconfig or cloud-config",
  "providers[].drivers": "take the usual CSI drivers",
  "policy.nodeSelector": "take every node",
};

export function problemsOfBlanks(blanks: readonly Blank[]): Problem[] {
  return blanks.flatMap(({ path, line, beside }) => {
    const noSource = SOURCES.includes(String(path.at(-1))) && !SOURCES.some((key) => beside.includes(key));
    const meaning = noSource ? "do without it" : DEFAULTS[pathText(path).replace(/\[\d+\]/, "[]")];
    return meaning ? { path, line, message: `it is empty. Give a value, or remove the key to ${meaning}` } : [];
  });
}
