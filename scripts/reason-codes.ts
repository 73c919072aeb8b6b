// Lists the reason codes of verdicts, waits, findings and refusals, as the source gives them.
import { globSync, readFileSync } from "node:fs";
import { join, sep } from "node:path";

const ROOT = join(import.meta.dirname, "..");
const NODE_FILES = ["src/{policy,controller,provider}/**/*.ts", "providers/*/**/*.ts"];
const OTHER_FILES = ["src/hosts/{policy,sources}/**/*.ts", "src/{cli,http}/**/*.ts"];
const CONDITIONS = ["src/controller/conditions.ts"];

const MAKER = String.raw`(?:function|const) (\w+)(?: = )?\(\s*reason: string`;

export interface ReasonCode {
  code: string;
  /** `loop`, or the folder of a provider, or `conditions`, `hosts`, `cli` or `http`. Two sources may give one code, each with a remedy of its own. */
  source: string;
}

/** A code is the value of a `reason`, or the first argument of a function whose first parameter is one. */
export function codesIn(
  text: string,
  constants: ReadonlyMap<string, string> = new Map(),
  shared: readonly string[] = [],
): string[] {
  const all = (pattern: RegExp | string) => Array.from(text.matchAll(new RegExp(pattern, "g")), (match) => match[1]!);
  const makers = [...all(MAKER), ...shared];
  const values = [
    ...all(/\breason(?::| =)\s+([^,;\n]+)/),
    // A row of an HTTP status, its code and its message.
    ...all(/\[[45]\d\d, ("\w+"),/),
    ...makers.flatMap((name) => all(`\\b${name}\\(\\s*([^,]+),`)),
  ];
  const codes = values.flatMap((value) => {
    const name = /^\w+/.exec(value)?.[0];
    // A parameter's type lists the codes that it may be.
    const [spelt = value] = name === value ? all(`\\b${name}: ("\\w+"(?: \\| "\\w+")+)`) : [];
    return constants.get(name ?? "") ?? spelt.match(/(?<=")[A-Z]\w+(?=")/g) ?? [];
  });
  // As in `Vm${activity.reason}`, whose parts are the file's shorter codes.
  const [prefix] = all(/\breason: `(\w+)\$\{/);
  const parts = prefix ? all(/\{ reason: "(\w+)", words/) : [];
  // So does the named type of a `reason`.
  const unions = all(/\breason: (\w+)/).flatMap((name) => all(`\\btype ${name} =([^;]+);`));
  codes.push(...unions.flatMap((union) => union.match(/(?<=")[A-Z]\w+(?=")/g) ?? []));
  return [...new Set(codes.map((code) => (parts.includes(code) ? prefix + code : code)))];
}

const read = (patterns: string[]) =>
  globSync(patterns, { cwd: ROOT }).map((path) => ({ path, text: readFileSync(join(ROOT, path), "utf8") }));

function codesOf(files: ReturnType<typeof read>, sourceOf: (folders: string[]) => string): ReasonCode[] {
  const texts = read([...NODE_FILES, ...OTHER_FILES]).map(({ text }) => text);
  const declared = texts.flatMap((text) => [...text.matchAll(/const ([A-Z_]+) = "([A-Z]\w+)"/g)]);
  const constants = new Map(declared.map(([, name, value]) => [name!, value!]));
  const shared = texts.flatMap((text) =>
    Array.from(text.matchAll(new RegExp(`export ${MAKER}`, "g")), (match) => match[1]!),
  );
  const found = new Map<string, ReasonCode>();
  for (const { path, text } of files) {
    const source = sourceOf(path.split(sep));
    for (const code of codesIn(text, constants, shared)) found.set(`${source}:${code}`, { code, source });
  }
  return [...found.keys()].toSorted().map((key) => found.get(key)!);
}

/** A node's codes. */
export function reasonCodes(): ReasonCode[] {
  // The reason of a condition or an Event comes with no remedy.
  const files = read(NODE_FILES).filter(({ text }) => /remedy|benign/i.test(text));
  return codesOf(files, ([top, folder]) => (top === "providers" ? folder! : "loop"));
}

/** Also those of its conditions, of a host, of a command and of the API. */
export const everyReasonCode = (): ReasonCode[] => [
  ...reasonCodes(),
  ...codesOf(read(CONDITIONS), () => "conditions"),
  ...codesOf(read(OTHER_FILES), ([, folder]) => folder!),
];
