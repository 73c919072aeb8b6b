import { redact } from "./secrets.ts";

// Control characters move the cursor, and the others reorder or hide what is shown.
const UNSAFE = /[\p{Cc}\p{Cf}\p{Cs}\u2028\u2029]/gu;

/** Bounds text from outside before it goes into a record, an event or a log. */
export function clip(text: string, most = 500): string {
  return text.length > most ? `${text.slice(0, most - 1)}…` : text;
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export const anyOf = (words: string[]): string => words.join(", ").replace(/, (?=[^,]*$)/, " or ");

const codeOf = (char: string): string =>
  char
    .split("")
    .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)
    .join("");

const codeUnlessNewline = (char: string): string => (char === "\n" ? char : codeOf(char));

/** One line that is safe to show, with no credential. Names, reasons and errors come from outside. */
export const escaped = (text: string): string => redact(text).replaceAll(UNSAFE, codeOf);

/** As `escaped`, for text that may have several lines. */
export const escapedLines = (text: string): string => redact(text).replaceAll(UNSAFE, codeUnlessNewline);

/** JSON that is safe to show. Each string passes through `clean`, so a password such as "reason" can't change a key. */
export function safeJson(value: unknown, indent = 0, clean = redact): string {
  const json = JSON.stringify(value, (_key, item: unknown) => (typeof item === "string" ? clean(item) : item), indent);
  return json.replaceAll(UNSAFE, codeUnlessNewline);
}
