/** What the providers' configs share: the keys that say where a file is kept, and reading it from there. */
import { dirname } from "node:path";
import * as z from "zod";
import { cleanText, decodeText, type Document } from "../support/decode.ts";
import { ConfigError } from "../support/errors.ts";
import type { Sources } from "./interface.ts";

export const text = z.string().trim().min(1, "it is empty; give a value or leave the key out");
export const keyRef = z.strictObject({ namespace: text, name: text, key: text.optional() });
export type KeyRef = z.output<typeof keyRef>;

export async function fromFile(sources: Sources, path: string): Promise<Document> {
  const file = await sources.file(path);
  return { text: file.text, origin: { name: file.path, directory: dirname(file.path) } };
}

/** A reference with no `key` means the first of `usualKeys` that the object has, or else its only key. */
export async function fromObject(
  sources: Sources,
  kind: "Secret" | "ConfigMap",
  ref: KeyRef,
  usualKeys: string[],
): Promise<Document> {
  const data = await (kind === "Secret" ? sources.secret(ref) : sources.configMap(ref));
  const object = `${kind} ${ref.namespace}/${ref.name}`;
  const keys = Object.keys(data);
  const find = (wanted: string): string | undefined =>
    keys.includes(wanted) ? wanted : keys.find((key) => key.toLowerCase() === wanted.toLowerCase());
  const key = ref.key ? find(ref.key) : (usualKeys.map(find).find(Boolean) ?? (keys.length === 1 ? keys[0] : ""));
  const value = key ? data[key] : undefined;
  if (value === undefined) {
    const choices = keys.join(", ") || "(it has none)";
    throw new ConfigError(`${object} has no key "${ref.key ?? usualKeys[0]}". Set "key" to one of: ${choices}.`);
  }
  const name = `${object}, key ${key}`;
  return {
    text: typeof value === "string" ? cleanText(value, name) : decodeText(value, name),
    origin: { name, untrusted: sources.discovered !== undefined },
  };
}
