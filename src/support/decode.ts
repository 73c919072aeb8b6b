import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import { ConfigError, failAt } from "./errors.ts";

export interface Document {
  text: string;
  origin: {
    /** How errors name it, such as a path or `Secret kube-system/infra`. */
    name: string;
    /** What relative paths inside it start from. */
    directory?: string;
    /** It was found in the cluster, so it may run no program and name no file. */
    untrusted?: boolean;
  };
}

/** The Encoding Standard's "decode": UTF-8, or the UTF-16 that a byte order mark names. */
export const decodeText = (bytes: Uint8Array, origin: string): string => cleanText(legacyHookDecode(bytes), origin);

/** Drops a byte order mark and Windows line endings, and refuses text that a wrong encoding has damaged. */
export function cleanText(saved: string, origin: string): string {
  const text = saved.replace(/^\ufeff/, "").replaceAll(/\r\n?/g, "\n");
  if (text.includes("\0")) {
    throw new ConfigError(`${origin} holds zero bytes, as UTF-16 with no byte order mark does. Save it as UTF-8.`);
  }
  // A decoder puts this character in the place of bytes that it can't read. In a comment it does no harm.
  const damaged = text.split("\n").findIndex((line) => line.split(/(?:^|\s)[#;]/, 1)[0]?.includes("\ufffd"));
  return damaged < 0 ? text : failAt(origin, damaged + 1, "a character is not valid Unicode. Save it as UTF-8");
}

/** `echo` and editors add line endings, which no password has. It may end in a space. */
export const oneLine = (text: string): string => text.replace(/^([^\n]*)\n\s*$/, "$1");
