/** Makes `docs/reasons.md` from the codes in the source and their meanings. */
import type { ReasonCode } from "./reason-codes.ts";
import type { Section } from "./reason-meanings.ts";

const HEAD = `# Reason codes

<!-- Made by \`npm run manifests\` from scripts/reason-meanings.ts. -->

Codes are stable. \`nodebridge explain\`, \`status\` and the NodeVM give each with its evidence and a remedy for your case.
[Events](api.md#events) have further reasons.
`;

/** A command passes on a node's codes, which need no second entry. */
const explains = ({ sources, meanings }: Section, { source, code }: ReasonCode): boolean =>
  Object.hasOwn(meanings, code) && (sources.includes(source) || (source === "cli" && sources.includes("loop")));

function faultsOf(codes: readonly ReasonCode[], sections: readonly Section[]): string[] {
  const missing = codes.filter((each) => !sections.some((section) => explains(section, each)));
  const unused = sections.flatMap(({ title, sources, meanings }) =>
    Object.keys(meanings)
      .filter((name) => !codes.some(({ source, code }) => code === name && sources.includes(source)))
      .map((name) => `Remove ${name} from "${title}": the source does not give it.`),
  );
  return [...missing.map(({ source, code }) => `Add a meaning for ${code}, a code of ${source}.`), ...unused];
}

function render({ title, intro, meanings }: Section): string {
  const lines = Object.keys(meanings)
    .toSorted((a, b) => a.localeCompare(b, "en"))
    .map((code) => `- \`${code}\`: ${meanings[code]}\n`);
  return `## ${title}\n\n${intro ? `${intro}\n\n` : ""}${lines.join("")}`;
}

export function reasonPage(codes: readonly ReasonCode[], sections: readonly Section[]): string {
  const faults = faultsOf(codes, sections);
  if (faults.length > 0) throw new Error(["scripts/reason-meanings.ts is out of date.", ...faults].join("\n"));
  return [HEAD, ...sections.map(render)].join("\n");
}
