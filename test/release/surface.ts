/** Compares what the product offers with what a release offered. docs/testing.md says how the list was taken. */
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { parse, parseDocument } from "yaml";

/** Names, each under the place where it stands, such as `["explain.vm", "state:string"]`. */
export type Surface = [place: string, name: string][];

const FILE = join(import.meta.dirname, "90fbe64.yaml");

export const release = parse(readFileSync(FILE, "utf8"));

/** More than the release had is fine. With RECORD_RELEASE=1, in the release's own tree, it takes the list first. */
export function expectKept(part: string, surface: Surface): void {
  if (process.env["RECORD_RELEASE"]) record(part, surface);
  const now = new Set(surface.map(([place, name]) => `${place}: ${name}`));
  const before = Object.entries<string>(release.surface[part]).flatMap(([place, names]) =>
    names.split(" ").map((name) => `${place}: ${name}`),
  );
  expect(before.length).toBeGreaterThan(0);
  expect(before.filter((each) => !now.has(each))).toEqual([]);
}

function record(part: string, surface: Surface): void {
  const places = [...Map.groupBy(surface, ([place]) => place)];
  release.surface[part] = Object.fromEntries(
    places.map(([place, pairs]) => [place, [...new Set(pairs.map(([, name]) => name))].join(" ")]),
  );
  const document = parseDocument(readFileSync(FILE, "utf8"));
  document.setIn(["surface", part], release.surface[part]);
  writeFileSync(FILE, document.toString({ lineWidth: 120 }));
}

/** Each scalar or empty collection inside `value`. The items of a list share one place. */
export function leavesOf(place: string, value: any): { place: string; key: string; value: unknown }[] {
  return Object.entries<any>(value).flatMap(([key, inner]) =>
    (Array.isArray(inner) && inner.length > 0 ? inner : [inner]).flatMap((item) =>
      typeof item === "object" && item !== null && Object.keys(item).length > 0
        ? leavesOf(`${place}.${key}${Array.isArray(inner) ? "[]" : ""}`, item)
        : [{ place, key, value: item }],
    ),
  );
}

/** The fields of a JSON value, with their types. Null or an empty list only says that the field is there. */
export const fieldsOf = (root: string, json: unknown): Surface =>
  leavesOf(root, json).map(({ place, key, value }) => [
    place,
    typeof value === "object" ? key : `${key}:${typeof value}`,
  ]);

export const valuesOf = (root: string, json: unknown): Surface =>
  leavesOf(root, json).map(({ place, key, value }) => [
    place,
    `${key}=${typeof value === "number" ? value : JSON.stringify(value)}`.replaceAll(" ", "_"),
  ]);

/** The properties of a JSON schema, with their types and choices. */
export function propertiesOf(place: string, schema: any): Surface {
  const variants = [...(schema.oneOf ?? []), ...(schema.anyOf ?? []), ...(schema.allOf ?? [])];
  return [
    ...variants.flatMap((variant) => propertiesOf(place, variant)),
    ...(schema.items ? propertiesOf(`${place}[]`, schema.items) : []),
    ...(schema.enum ?? []).map((choice: unknown) => [place, `=${JSON.stringify(choice)}`]),
    ...Object.entries<any>(schema.properties ?? {}).flatMap(([key, inner]) => [
      ...[inner.type ?? "any"].flat().map((type) => [place, `${key}:${type}`]),
      ...propertiesOf(`${place}.${key}`, inner),
    ]),
  ];
}
