/** Evens out what the XML parser gives: one item or many, bare text or text with attributes. */

export type Xml = unknown;

export interface Reference {
  type: string;
  id: string;
}

export function child(node: Xml, ...path: string[]): Xml {
  let at = node;
  for (const name of path)
    at =
      typeof at === "object" && at !== null && Object.hasOwn(at, name) ? (at as Record<string, Xml>)[name] : undefined;
  return at;
}

export function many(node: Xml): Xml[] {
  return node === undefined || node === null ? [] : Array.isArray(node) ? (node as Xml[]) : [node];
}

export function text(node: Xml, ...path: string[]): string | undefined {
  const found = child(node, ...path);
  const value = typeof found === "string" ? found : child(found, "$value");
  return typeof value === "string" && value !== "" ? value : undefined;
}

/** Servers differ in the prefix that they give `xsi:type`. */
export function typeOf(node: Xml): string | undefined {
  const attributes = child(node, "attributes");
  const name = Object.keys(attributes ?? {}).find((key) => key.endsWith(":type"));
  return name === undefined ? undefined : text(attributes, name)?.split(":").at(-1);
}

export function referenceOf(node: Xml): Reference | undefined {
  const [type, id] = [text(node, "attributes", "type"), text(node)];
  return type !== undefined && id !== undefined ? { type, id } : undefined;
}

/** Always built anew: a reference that is sent back as it came carries attributes that servers misread. */
export function refer({ type, id }: Reference): object {
  return { attributes: { type }, $value: id };
}

export function typed(type: string, fields: object): object {
  return { attributes: { "xsi:type": type }, ...fields };
}

/** A value that came from vCenter, fit to be sent back: of its attributes, only the two kinds of type are kept. */
export function echoed(node: Xml): Xml {
  if (Array.isArray(node)) return node.map(echoed);
  if (typeof node !== "object" || node === null) return node ?? "";
  const attributes = { "xsi:type": typeOf(node), type: text(node, "attributes", "type") };
  const fields = Object.entries(node).filter(([name]) => name !== "attributes");
  return { attributes, ...Object.fromEntries(fields.map(([name, value]) => [name, echoed(value)])) };
}
