/** The cloud controller manager's YAML form. Scalars stay strings, so a password such as `0123` is read as written. */
import { ConfigError } from "../../../src/support/errors.ts";
import { isNull, readYaml, uniqueEntries, type YamlEntry } from "../../../src/support/yaml.ts";
import { type Keys, plainKey, type Sections } from "./settings.ts";

const CREDENTIALS = ["user", "password"];

export function parseYaml(text: string, origin: string): Sections {
  const fail = (line: number, problem: string): never => {
    throw new ConfigError(`${origin}, line ${line}: ${problem}`);
  };
  const entriesOf = ({ key, line, value }: YamlEntry): YamlEntry[] => {
    if (value.kind === "map") return uniqueEntries(value, origin);
    const empty = value.kind === "scalar" && (value.isNull || value.text === "");
    return empty ? [] : fail(line, `${key} must hold keys. Indent them under it.`);
  };
  const textOf = ({ key, line, value }: YamlEntry): string => {
    if (CREDENTIALS.includes(plainKey(key))) {
      return value.kind === "scalar" ? value.text : fail(line, `${key} is not plain text. Put the value in quotes.`);
    }
    const items = (value.kind === "list" ? value.items : [value]).filter((each) => !isNull(each));
    const texts = items.flatMap((each) => (each.kind === "scalar" ? each.text : []));
    // Other keys may be ones that only upstream reads. This one, if passed over, would mean all datacenters.
    if (texts.length < items.length && plainKey(key) === "datacenters") {
      fail(line, `${key} is not a list of names. Write each as "- NAME".`);
    }
    return texts.join(",");
  };
  const keysOf = (section: YamlEntry): Keys =>
    new Map(entriesOf(section).map((entry) => [plainKey(entry.key), { value: textOf(entry), line: entry.line }]));

  const root = readYaml(text, origin);
  const sections: Sections = { global: new Map(), vCenters: new Map() };
  for (const entry of root?.kind === "map" ? uniqueEntries(root, origin) : []) {
    if (plainKey(entry.key) === "global") sections.global = keysOf(entry);
    if (plainKey(entry.key) !== "vcenter") continue;
    for (const each of entriesOf(entry)) sections.vCenters.set(each.key, keysOf(each));
  }
  return sections;
}
