/** Reads the config file. No error quotes a value, as the wrong file may have been given, with a password in it. */
import * as z from "zod";
import { providerTypes } from "../../providers/index.ts";
import { ConfigError } from "../support/errors.ts";
import { closest } from "../support/suggest.ts";
import { assertConfigSize, fold, readYaml, type Yaml } from "../support/yaml.ts";
import { Normalizer, type Path, type Problem, type Shape, spelling } from "./normalize.ts";
import { API_VERSION, type Config, configOf, fileSchema } from "./schema.ts";

const MOST_PROBLEMS = 10;
const RIGHT_COMMAND: Record<string, string> = {
  Config: 'a Config, which "nodebridge run" takes',
  HostsConfig: 'a HostsConfig, which only "watch-hosts", "check", "status" and "fence" take',
};
const SOURCE_KEYS = Object.values(providerTypes).flatMap(({ sourceKeys }) => sourceKeys);

/** A template may leave a key with no value. For these the default reaches further than what was meant. */
const WIDE_DEFAULTS: Record<string, string> = {
  "providers[].vmSelector": "take every VM in the namespace",
  "providers[].namespace": "take the namespace of the kubeconfig or cloud-config",
  "providers[].drivers": "take the usual CSI drivers",
  "policy.nodeSelector": "take every node",
  hostSelector: "take every host",
};

const FORMS: Record<string, string> = {
  object: 'write indented "key: value" lines under it',
  array: 'write a list, each item starting with "- "',
  string: "write one value, not a list or keys",
  boolean: "write true or false",
  number: "write a number in digits, such as 20",
};

export const parseConfig = (text: string, origin: string): Config =>
  configOf(parseFile(text, origin, "Config", fileSchema));

function documentOf(text: string, origin: string): Yaml | undefined {
  assertConfigSize(text, origin);
  // It holds no password, so a no-break space is a mistake wherever it stands.
  return readYaml(text.replaceAll("\u00a0", " "), origin);
}

/** Undefined unless it is one of ours. */
export const kindOf = (text: string, origin: string): string | undefined => kindIn(documentOf(text, origin));

function kindIn(root: Yaml | undefined): string | undefined {
  const kind = root?.kind === "map" ? root.entries.find(({ key }) => fold(key) === "kind")?.value : undefined;
  return kind?.kind === "scalar" ? spelling(kind.text.trim(), Object.keys(RIGHT_COMMAND)) : undefined;
}

/** Every error names the file, the line, the key and the remedy. */
export function parseFile<T>(text: string, origin: string, kind: string, schema: z.ZodType<T>): T {
  const root = documentOf(text, origin);
  const start = `Start it with "apiVersion: ${API_VERSION}" and "kind: ${kind}"`;
  if (root?.kind !== "map") throw new ConfigError(`${origin} holds no configuration. ${start}.`);
  const written = kindIn(root) ?? kind;
  if (written !== kind) throw new ConfigError(`${origin} is ${RIGHT_COMMAND[written]}. Give this command a ${kind}.`);
  if (root.entries.some(({ key }) => key === "clusters")) {
    throw new ConfigError(`${origin} is a kubeconfig. Pass it with --kubeconfig.`);
  }
  const file = new Normalizer(root, z.toJSONSchema(schema, { io: "input", unrepresentable: "any" }) as Shape);
  const problems = [...file.problems, ...file.emptyKeys.flatMap(wideDefault)];
  if (problems.length > 0) throw errorOf(problems, file, origin);
  const { data, error } = schema.safeParse(file.value, { error: remedyFor, reportInput: true });
  if (!error) return data;
  const unknown = error.issues.flatMap((issue) =>
    issue.code === "unrecognized_keys" ? issue.keys.map((key) => unknownKey(key, issue.path, file)) : [],
  );
  // A misspelt key is not also a missing one.
  const others = error.issues.filter(
    ({ code, input }) => code !== "unrecognized_keys" && (input !== undefined || unknown.length === 0),
  );
  throw errorOf([...unknown, ...others], file, origin);
}

function errorOf(problems: Problem[], file: Normalizer, origin: string): ConfigError {
  const lines = problems
    .map((problem) => ({ line: file.placeOf(problem.path).line, ...problem }))
    .toSorted((a, b) => a.line - b.line)
    .slice(0, MOST_PROBLEMS)
    .map(({ line, path, message }) =>
      [`${origin}, line ${line}`, z.core.toDotPath(path), message].filter(Boolean).join(": "),
    );
  return new ConfigError(lines.map((line) => line.replace(/(?<![.?])$/, ".")).join("\n"));
}

function wideDefault({ path, map }: { path: Path; map: object }): Problem[] {
  const noSource = SOURCE_KEYS.includes(String(path.at(-1))) && !SOURCE_KEYS.some((key) => key in map);
  const meaning = noSource ? "do without it" : WIDE_DEFAULTS[z.core.toDotPath(path).replace(/\[\d+\]/, "[]")];
  return meaning ? [{ path, message: `it is empty. Give a value, or remove the key to ${meaning}` }] : [];
}

function remedyFor(issue: z.core.$ZodRawIssue): string | undefined {
  // A bad `type` of a provider has `options`, and any other bad choice `values`.
  const choices = (issue["options"] ?? issue["values"]) as string[] | undefined;
  if (issue.input === undefined)
    return `it is missing. Add "${String(issue.path?.at(-1))}: ${choices?.[0] ?? "VALUE"}"`;
  if (issue.input === null) return `it is empty. ${choices ? `Write ${choices.join(" or ")}` : "Remove it"}`;
  if (choices) return `write ${choices.join(" or ")}`;
  return issue.code === "invalid_type" ? FORMS[issue.expected] : undefined;
}

function unknownKey(key: string, path: Path, file: Normalizer): Problem {
  if (!/^[\w.-]{1,40}$/.test(key)) {
    return { path, line: file.placeOf([...path, key]).line, message: 'this line is no known key. Write "key: value"' };
  }
  const known = Object.keys(file.placeOf(path).shape.properties ?? {});
  const guess = closest(key, known);
  const section = sectionOf(key, file.placeOf([]).shape, []);
  const where = section?.length ? `under "${section.join(".")}"` : "at the top level";
  const hint = section ? `It belongs ${where}; check the indentation` : `The keys here are: ${known.join(", ")}`;
  return { path: [...path, key], message: `unknown key. ${guess ? `Did you mean "${guess}"?` : hint}` };
}

/** The section that does have this key. A provider's keys are left out, as they depend on its type. */
function sectionOf(key: string, { properties = {} }: Shape, path: string[]): string[] | undefined {
  if (spelling(key, Object.keys(properties))) return path;
  return Object.entries(properties)
    .map(([name, shape]) => sectionOf(key, shape, [...path, name]))
    .find(Boolean);
}
