/** The cloud controller manager's YAML form. Scalars stay strings, so a password such as `0123` is read as written. */
import { failAt } from "../../../src/support/errors.ts";
import { fold, isNull, readYaml, uniqueEntries, type YamlEntry } from "../../../src/support/yaml.ts";
import { CREDENTIAL_KEYS, type Keys, type Sections } from "./settings.ts";

export function parseYaml(text: string, origin: string): Sections {
  const entriesOf = ({ key, line, value }: YamlEntry): YamlEntry[] => {
    if (value.kind === "map") return uniqueEntries(value.entries, origin);
    const empty = value.kind === "scalar" && (value.isNull || value.text === "");
    return empty ? [] : failAt(origin, line, `${key} must hold keys. Indent them under it`);
  };
  const textOf = ({ key, line, value }: YamlEntry): string => {
    if (CREDENTIAL_KEYS.includes(fold(key))) {
      return value.kind === "scalar"
        ? value.text
        : failAt(origin, line, `${key} is not plain text. Put the value in quotes`);
    }
    const items = (value.kind === "list" ? value.items : [value]).filter((each) => !isNull(each));
    const texts = items.flatMap((each) => (each.kind === "scalar" ? each.text : []));
    // Other keys may be ones that only upstream reads. This one, if passed over, would mean all datacenters.
    if (texts.length < items.length && fold(key) === "datacenters") {
      failAt(origin, line, `${key} is not a list of names. Write each as "- NAME"`);
    }
    return texts.join(",");
  };
  const keysOf = (section: YamlEntry): Keys =>
    new Map(entriesOf(section).map((entry) => [fold(entry.key), { value: textOf(entry), line: entry.line }]));

  const root = readYaml(text, origin);
  const sections: Sections = { global: new Map(), vCenters: new Map() };
  for (const entry of root?.kind === "map" ? uniqueEntries(root.entries, origin) : []) {
    if (fold(entry.key) === "global") sections.global = keysOf(entry);
    if (fold(entry.key) !== "vcenter") continue;
    for (const each of entriesOf(entry)) sections.vCenters.set(each.key, keysOf(each));
  }
  return sections;
}
