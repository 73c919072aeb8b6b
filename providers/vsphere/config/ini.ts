/**
 * INI as Go's gcfg reads it, since the same file feeds the cloud controller manager and the CSI driver. Where gcfg would
 * silently read something other than what was meant, this stops and names the line. No message quotes a value.
 */
import { failAt } from "../../../src/support/errors.ts";
import { fold } from "../../../src/support/yaml.ts";
import { CREDENTIAL_KEYS, type Keys, type Sections } from "./settings.ts";

const SECTION = /^\[\s*([A-Za-z][\w.-]*)\s*(?:"((?:[^"\\]|\\.)*)"\s*)?\]\s*(?:[#;].*)?$/;
const ENTRY = /^([A-Za-z][\w-]*)\s*(?:=(.*)|(?:[#;].*)?)$/s;

export function parseIni(text: string, origin: string): Sections {
  const sections: Sections = { global: new Map(), vCenters: new Map() };
  const lines = text.split("\n");
  let keys: Keys | undefined;
  for (let index = 0; index < lines.length; index++) {
    const line = index + 1;
    const fail = (problem: string): never => failAt(origin, line, problem);
    const content = lines[index]?.trim() ?? "";
    if (content === "" || content.startsWith("#") || content.startsWith(";")) continue;

    if (content.startsWith("[")) {
      const [, name, label] =
        SECTION.exec(content) ?? fail('this is not a section header. Write [Global] or [VirtualCenter "host"]');
      if (name?.toLowerCase() === "global") keys = sections.global;
      else if (name?.toLowerCase() !== "virtualcenter") keys = new Map();
      else if (!label) fail('the section has no name. Write [VirtualCenter "host"]');
      else sections.vCenters.set(label, (keys = sections.vCenters.get(label) ?? new Map()));
      continue;
    }
    const [, key = "", raw = "true"] =
      ENTRY.exec(content) ?? fail("this is neither a section nor a key. Write key = value");
    if (!keys) return fail(`${key} stands before any section. Put it under [Global]`);
    const nextLine = (): string | undefined => lines[++index];
    const isCredential = CREDENTIAL_KEYS.includes(fold(key));
    const value = readValue(raw, nextLine, isCredential, (problem) => fail(`${key} ${problem}`));
    keys.set(fold(key), { value, line });
  }
  return sections;
}

function readValue(
  first: string,
  nextLine: () => string | undefined,
  credential: boolean,
  fail: (problem: string) => never,
): string {
  let value = "";
  /** Unquoted space, which counts only if more follows. */
  let space = "";
  let quoted = false;
  let started = false;
  let text = first;
  for (let at = 0; at < text.length; at++) {
    let char = text.charAt(at);
    if (!quoted && (char === "#" || char === ";")) {
      if (credential && started && space === "" && text.charAt(at - 1) !== '"')
        fail(`has a ${char} that would start a comment. Put the value in double quotes`);
      break;
    }
    if (!quoted && /\s/.test(char)) {
      if (started) space += char;
      continue;
    }
    if (char === "\\") {
      const escaped = text.charAt(++at);
      if (escaped === "" && !quoted) {
        [text, at] = [nextLine() ?? "", -1];
        continue;
      }
      const control = quoted && !credential ? { n: "\n", t: "\t" }[escaped] : undefined;
      if (escaped !== '"' && !(quoted && escaped === "\\") && control === undefined) {
        fail('has a stray backslash. Put the value in double quotes and double it, as in "DOMAIN\\\\name"');
      }
      char = control ?? escaped;
    } else if (char === '"') {
      quoted = !quoted;
      char = "";
    }
    value += space + char;
    [space, started] = ["", true];
  }
  return quoted ? fail('has a quote that is not closed. Write a quote inside a value as \\"') : value;
}
