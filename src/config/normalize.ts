/** Brings YAML as people type it into the spelling and types of a schema, and says what does not fit. */
import { closest } from "../support/suggest.ts";
import { fold, isNull, type Yaml, type YamlEntry } from "../support/yaml.ts";

/** The part of JSON Schema that zod gives for our config. */
export interface Shape {
  type?: string;
  properties?: Record<string, Shape>;
  required?: string[];
  items?: Shape;
  enum?: string[];
  const?: string;
  oneOf?: Shape[];
}

export type Path = readonly PropertyKey[];

export interface Problem {
  path: Path;
  line: number;
  message: string;
}

/** A key that was written with no value. */
export interface Blank {
  path: Path;
  line: number;
  /** The keys of the same map that have a value. */
  beside: string[];
}

const LONGEST_VALUE = 4096;
const TRUE = /^(true|yes|on)$/i;
const FALSE = /^(false|no|off)$/i;
const KEY_LIKE = /^[\w.-]{1,40}$/;

const spelling = (text: string, known: string[]): string | undefined => known.find((each) => fold(each) === fold(text));

export const pathText = (path: Path): string =>
  path
    .map((part) => (typeof part === "number" ? `[${part}]` : `.${String(part)}`))
    .join("")
    .replace(/^\./, "");

/** No problem quotes a value, as the wrong file may have been given, with a password in it. */
export class Tidier {
  readonly problems: Problem[] = [];
  readonly blanks: Blank[] = [];
  readonly value: unknown;
  readonly #root: Shape;
  readonly #lines = new Map<string, number>();

  constructor(document: Yaml, shape: Shape) {
    this.#root = shape;
    this.value = this.#tidy(document, shape, []);
  }

  /** Where this key, or the nearest one above it, was written. */
  lineOf(path: Path): number {
    return this.#lines.get(pathText(path)) ?? (path.length > 0 ? this.lineOf(path.slice(0, -1)) : 1);
  }

  #complain(path: Path, message: string, line = this.lineOf(path)): undefined {
    this.problems.push({ path, line, message });
  }

  #tidy(node: Yaml, shape: Shape, path: Path): unknown {
    if (isNull(node)) {
      // A template that left `mode:` empty must not turn observing into recovering.
      return shape.enum && this.#complain(path, `it is empty. Write ${shape.enum.join(" or ")}`);
    }
    if (shape.properties ?? shape.oneOf) {
      return node.kind === "map"
        ? this.#map(node.entries, shape, path)
        : this.#complain(path, 'write indented "key: value" lines under it');
    }
    const { items } = shape;
    if (items) {
      if (node.kind !== "list") return this.#complain(path, 'write a list, each item starting with "- "');
      return node.items.map((item, index) => {
        this.#lines.set(pathText([...path, index]), item.line);
        const known = this.problems.length;
        const value = this.#tidy(item, items, [...path, index]);
        if (value === undefined && this.problems.length === known)
          this.#complain([...path, index], "it is empty. Remove it");
        return value;
      });
    }
    if (node.kind !== "scalar") return this.#complain(path, "write one value, not a list or keys");
    if (node.text.length > LONGEST_VALUE) {
      return this.#complain(path, `it is over ${LONGEST_VALUE} characters long. Shorten it`);
    }
    return this.#scalar(node.text.trim(), shape, path);
  }

  #scalar(text: string, shape: Shape, path: Path): unknown {
    const choices = shape.enum ?? (shape.const === undefined ? undefined : [shape.const]);
    if (choices) return spelling(text, choices) ?? this.#complain(path, `write ${choices.join(" or ")}`);
    if (shape.type === "boolean") {
      return TRUE.test(text) || (FALSE.test(text) ? false : this.#complain(path, "write true or false"));
    }
    if (shape.type !== "number" && shape.type !== "integer") return text;
    return /^[+-]?\d+(\.\d+)?$/.test(text)
      ? Number(text)
      : this.#complain(path, "write a number in digits, such as 20");
  }

  #map(entries: YamlEntry[], wanted: Shape, path: Path): unknown {
    const shape = wanted.oneOf ? this.#variant(entries, wanted.oneOf, path) : wanted;
    if (!shape) return undefined;
    const { properties = {}, required = [] } = shape;
    const result: Record<string, unknown> = {};
    const known = this.problems.length;
    for (const { key, line, value } of entries) {
      const name = spelling(key, Object.keys(properties));
      if (name === undefined) this.#unknown(key, line, Object.keys(properties), path);
      else if (name in result) this.#complain([...path, name], "it is set twice. Keep one", line);
      else {
        this.#lines.set(pathText([...path, name]), line);
        result[name] = this.#tidy(value, properties[name] ?? {}, [...path, name]);
      }
    }
    const beside = Object.keys(result).filter((name) => result[name] !== undefined);
    for (const name of this.problems.length === known ? Object.keys(result) : []) {
      if (beside.includes(name) || required.includes(name)) continue;
      this.blanks.push({ path: [...path, name], line: this.lineOf([...path, name]), beside });
    }
    // A misspelt key is not also a missing one.
    for (const name of this.problems.length === known ? required : []) {
      const example = properties[name]?.const ?? "VALUE";
      if (result[name] === undefined) this.#complain([...path, name], `it is missing. Add "${name}: ${example}"`);
    }
    return Object.fromEntries(Object.entries(result).filter(([, value]) => value !== undefined));
  }

  #variant(entries: YamlEntry[], variants: Shape[], path: Path): Shape | undefined {
    const types = variants.map((each) => each.properties?.["type"]?.const ?? "");
    const entry = entries.find(({ key }) => fold(key) === "type");
    const type = entry?.value.kind === "scalar" ? spelling(entry.value.text, types) : undefined;
    if (type !== undefined) return variants[types.indexOf(type)];
    return this.#complain(
      [...path, "type"],
      `${entry ? "" : "it is missing; "}write ${types.join(" or ")}`,
      entry?.line,
    );
  }

  #unknown(key: string, line: number, known: string[], path: Path): void {
    if (!KEY_LIKE.test(key)) return this.#complain(path, 'this line is no known key. Write "key: value"', line);
    const guess = closest(key, known);
    const home = homeOf(key, this.#root, []);
    const remedy = guess
      ? `Did you mean "${guess}"?`
      : home
        ? `It belongs ${home.length > 0 ? `under "${pathText(home)}"` : "at the top level"}; check the indentation`
        : `The keys here are: ${known.join(", ")}`;
    this.#complain([...path, key], `unknown key. ${remedy}`, line);
  }
}

/** The section that does have this key. A provider's keys are left out, as they depend on its type. */
function homeOf(key: string, { properties = {} }: Shape, path: Path): Path | undefined {
  if (spelling(key, Object.keys(properties))) return path;
  return Object.entries(properties)
    .map(([name, shape]) => homeOf(key, shape, [...path, name]))
    .find(Boolean);
}
