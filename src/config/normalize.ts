/** Brings YAML as people type it into the spelling and types of a schema. What does not fit is left for the schema. */
import { core } from "zod";
import { fold, isNull, type Yaml, type YamlEntry } from "../support/yaml.ts";

/** The part of JSON Schema that zod gives for our config. */
export interface Shape {
  type?: string;
  properties?: Record<string, Shape>;
  items?: Shape;
  enum?: string[];
  const?: string;
  oneOf?: Shape[];
}

export type Path = PropertyKey[];

export interface Problem {
  path: Path;
  message: string;
  /** If it is not the line of `path`. */
  line?: number;
}

const LONGEST_VALUE = 4096;
const BOOLEANS = new Map(Object.entries({ true: true, yes: true, on: true, false: false, no: false, off: false }));

export const spelling = (text: string, known: string[]): string | undefined =>
  known.find((each) => fold(each) === fold(text));

export class Normalizer {
  readonly value: unknown;
  /** What the schema can't see in `value`. */
  readonly problems: Problem[] = [];
  /** The keys that were written with no value, and the map that each is left out of. */
  readonly emptyKeys: { path: Path; map: object }[] = [];
  readonly #places = new Map<string, { line: number; shape: Shape }>();

  constructor(document: Yaml, shape: Shape) {
    this.value = this.#convert(document, shape, [], 1);
  }

  /** Where this key, or the nearest one above it, was written, and what belongs there. */
  placeOf(path: Path): { line: number; shape: Shape } {
    return this.#places.get(core.toDotPath(path)) ?? this.placeOf(path.slice(0, -1));
  }

  #convert(node: Yaml, wanted: Shape, path: Path, line: number): unknown {
    const shape = wanted.oneOf && node.kind === "map" ? variantOf(node.entries, wanted.oneOf) : wanted;
    this.#places.set(core.toDotPath(path), { line, shape });
    if (node.kind === "map") return this.#convertMap(node.entries, shape, path);
    if (node.kind === "list") {
      const { items } = shape;
      return items ? node.items.map((item, index) => this.#convert(item, items, [...path, index], item.line)) : [];
    }
    if (node.text.length > LONGEST_VALUE) {
      this.problems.push({ path, message: `it is over ${LONGEST_VALUE} characters long. Shorten it` });
    }
    return isNull(node) ? null : scalarOf(node.text.trim(), shape);
  }

  #convertMap(entries: YamlEntry[], { properties = {} }: Shape, path: Path): object {
    const map = Object.create(null) as Record<string, unknown>;
    const seen = new Set<string>();
    for (const { key, line, value } of entries) {
      const known = spelling(key, Object.keys(properties));
      const name = known ?? key;
      const shape = (known && properties[known]) || {};
      const converted = this.#convert(value, shape, [...path, name], line);
      if (known && seen.has(known)) this.problems.push({ path: [...path, name], message: "it is set twice. Keep one" });
      seen.add(name);
      // An empty choice stays, for the schema to refuse: a template's `mode:` must not turn observing into recovering.
      if (converted === null && known && !shape.enum) this.emptyKeys.push({ path: [...path, name], map });
      else map[name] = converted;
    }
    return map;
  }
}

function scalarOf(text: string, shape: Shape): unknown {
  if (shape.type === "boolean") return BOOLEANS.get(text.toLowerCase()) ?? text;
  if (shape.type === "number" || shape.type === "integer") return /^[+-]?\d+(\.\d+)?$/.test(text) ? Number(text) : text;
  return spelling(text, shape.enum ?? (shape.const ? [shape.const] : [])) ?? text;
}

/** If `type` names no variant, only that key is respelt, and the schema refuses it. */
function variantOf(entries: YamlEntry[], variants: Shape[]): Shape {
  const type = entries.find(({ key }) => fold(key) === "type")?.value;
  const written = type?.kind === "scalar" ? fold(type.text) : "";
  return (
    variants.find((each) => fold(each.properties?.["type"]?.const ?? "") === written) ?? { properties: { type: {} } }
  );
}
