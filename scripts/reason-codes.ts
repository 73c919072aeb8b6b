// Lists the reason codes of a node's verdicts, waits and findings, as the source gives them.
import { globSync, readFileSync } from "node:fs";
import { join, sep } from "node:path";

const ROOT = join(import.meta.dirname, "..");
const FILES = ["src/{policy,controller,provider}/**/*.ts", "providers/*/**/*.ts"];

const MAKER = String.raw`(?:function|const) (\w+)(?: = )?\(\s*reason: string`;

export interface ReasonCode {
  code: string;
  /** `loop`, or the folder of a provider. Two sources may give one code, each with a remedy of its own. */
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
  return [...new Set(codes.map((code) => (parts.includes(code) ? prefix + code : code)))];
}

export function reasonCodes(): ReasonCode[] {
  const files = globSync(FILES, { cwd: ROOT }).map((path) => ({ path, text: readFileSync(join(ROOT, path), "utf8") }));
  const declared = files.flatMap(({ text }) => [...text.matchAll(/const ([A-Z_]+) = "([A-Z]\w+)"/g)]);
  const constants = new Map(declared.map(([, name, value]) => [name!, value!]));
  const shared = files.flatMap(({ text }) =>
    Array.from(text.matchAll(new RegExp(`export ${MAKER}`, "g")), (match) => match[1]!),
  );
  const found = new Map<string, ReasonCode>();
  // The reason of a condition or an Event comes with no remedy.
  for (const { path, text } of files.filter((each) => /remedy|benign/i.test(each.text))) {
    const [top, folder] = path.split(sep);
    const source = top === "providers" ? folder! : "loop";
    for (const code of codesIn(text, constants, shared)) found.set(`${source}:${code}`, { code, source });
  }
  return [...found.keys()].toSorted().map((key) => found.get(key)!);
}
