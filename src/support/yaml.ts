/** The one reader of YAML: within stated limits, with aliases and merges written out. No error quotes the text. */
import { Composer, type CST, isAlias, isMap, isScalar, Lexer, LineCounter, type ParsedNode, Parser } from "yaml";
import { ConfigError, failAt } from "./errors.ts";

/** A scalar's text is as typed, so 007, 1e3 and yes stay what they are. A key that is written twice has two entries. */
export type Yaml =
  | { kind: "scalar"; line: number; text: string; isNull: boolean }
  | { kind: "list"; line: number; items: Yaml[] }
  | { kind: "map"; line: number; entries: YamlEntry[] };

export interface YamlEntry {
  key: string;
  line: number;
  value: Yaml;
}

type Fail = (offset: number, problem: string) => never;

const KIB = 1024;
const LARGEST_CONFIG_KIB = 512;
const MOST_ALIASED_KIB = 256;
const MOST_TOKENS = 200_000;
const MOST_LEVELS = 64;
// Text copied from a web page has no-break spaces here. One inside a value may be part of a password.
const INDENT_AND_KEY = /^[- \u00a0]*(?:[^\s:]+:[ \u00a0]+)?/gm;
const REMEDIES: Record<string, string> = {
  TAB_AS_INDENT: "Indent with spaces, not tabs",
  TAG_RESOLVE_FAILED: "Quote a value that starts with !",
  MISSING_CHAR: "Check its quotes, brackets and colon",
};

/** People spell a key in any letter case, with or without `-` and `_`. */
export const fold = (key: string): string => key.toLowerCase().replaceAll(/[\s_-]/g, "");

/** No value, `~` or `null`. */
export const isNull = (node: Yaml): boolean => node.kind === "scalar" && node.isNull;

export function assertConfigSize(text: string, origin: string): void {
  if (Buffer.byteLength(text) <= LARGEST_CONFIG_KIB * KIB) return;
  throw new ConfigError(`${origin} is over ${LARGEST_CONFIG_KIB} KiB. Check that it is the right file, or shorten it.`);
}

/** The text's one document, or undefined if it has none. */
export function readYaml(saved: string, origin: string): Yaml | undefined {
  const text = saved.replaceAll(INDENT_AND_KEY, (start) => start.replaceAll("\u00a0", " "));
  const lines = new LineCounter();
  const lineOf = (offset: number): number => lines.linePos(offset).line;
  const fail: Fail = (offset, problem) => failAt(origin, lineOf(offset), problem);

  // The library's own test for unique keys takes quadratic time.
  const composer = new Composer({ schema: "core", resolveKnownTags: false, uniqueKeys: false });
  const written: ParsedNode[] = [];
  for (const { contents, errors, warnings, range } of composer.compose(tokensOf(text, lines, fail))) {
    // A warning counts: an unquoted `nodeSelector: !key` is a tag with no value, and would select every node.
    const trouble = errors[0] ?? warnings[0];
    if (trouble) {
      const fenced = /^```/m.test(text) ? "Remove the ``` lines around it" : undefined;
      fail(trouble.pos[0], `not valid YAML. ${fenced ?? REMEDIES[trouble.code] ?? "Check its indentation and quotes"}`);
    }
    if (!contents || (isScalar(contents) && !contents.source)) continue;
    if (written.push(contents) > 1) fail(range[0], "a second YAML document starts here. Keep one");
  }
  return written[0] && expand(written[0], lineOf, fail);
}

/** Refuses a key that is set twice. */
export function uniqueEntries(entries: YamlEntry[], origin: string): YamlEntry[] {
  const seen = new Set<string>();
  for (const { key, line } of entries) {
    if (seen.has(key)) failAt(origin, line, "this key is set twice. Keep one");
    seen.add(key);
  }
  return entries;
}

function* tokensOf(text: string, lines: LineCounter, fail: Fail): Generator<CST.Token> {
  const parser = new Parser(lines.addNewLine);
  lines.addNewLine(0);
  let count = 0;
  for (const lexeme of new Lexer().lex(text)) {
    yield* parser.next(lexeme);
    if (++count > MOST_TOKENS) {
      fail(parser.offset, `it has over ${MOST_TOKENS.toLocaleString("en")} YAML tokens by here. Shorten it`);
    }
    if (parser.stack.length > MOST_LEVELS) {
      fail(parser.offset, `it is nested over ${MOST_LEVELS} levels deep. Check its brackets and indentation`);
    }
  }
  yield* parser.end();
}

function expand(root: ParsedNode, lineOf: (offset: number) => number, fail: Fail): Yaml {
  const anchors = new Map<string, { node: Yaml; size: number }>();
  let aliased = 0;

  function convert(written: ParsedNode | null, near: number): Yaml {
    if (!written) return { kind: "scalar", line: lineOf(near), text: "", isNull: true };
    const [start, end] = written.range;
    if (isAlias(written)) {
      const { node, size } =
        anchors.get(written.source) ??
        fail(start, "no anchor before this alias has its name. Quote a value that starts with *");
      aliased += size;
      if (aliased > MOST_ALIASED_KIB * KIB)
        fail(start, `its aliases stand for over ${MOST_ALIASED_KIB} KiB. Use fewer`);
      return node;
    }
    const [before, line] = [aliased, lineOf(start)];
    let node: Yaml;
    if (isScalar(written)) node = { kind: "scalar", line, text: written.source, isNull: written.value === null };
    else if (isMap(written)) {
      const entries = written.items.map(({ key, value }) => {
        const name = convert(key, start);
        return { key: name.kind === "scalar" ? name.text : "", line: name.line, value: convert(value, key.range[0]) };
      });
      node = { kind: "map", line, entries: merged(entries) };
    } else node = { kind: "list", line, items: written.items.map((item) => convert(item, start)) };
    // An anchor counts only once its value is complete, so no value can hold itself.
    if (written.anchor) anchors.set(written.anchor, { node, size: end - start + aliased - before });
    return node;
  }
  return convert(root, 0);
}

/** A map's own entries, and those that `<<` merges in and it does not override. */
function merged(entries: YamlEntry[]): YamlEntry[] {
  const own: YamlEntry[] = [];
  const inherited: YamlEntry[][] = [];
  for (const entry of entries) {
    const sources = entry.value.kind === "list" ? entry.value.items : [entry.value];
    const isMerge = entry.key === "<<" && sources.every((each) => each.kind === "map");
    if (isMerge) inherited.push(sources.flatMap((each) => each.entries));
    else own.push(entry);
  }
  const keys = new Set(own.map(({ key }) => fold(key)));
  for (const entry of inherited.flat()) {
    if (!keys.has(fold(entry.key))) own.push(entry);
    keys.add(fold(entry.key));
  }
  return own;
}
