import { readFileSync } from "node:fs";
import { expect, it } from "vitest";

it("documents every reason code of the loop", () => {
  const source = ["reasons", "stuck-reasons"].map((name) => readFileSync(`src/policy/${name}.ts`, "utf8")).join("");
  const codes = [...source.matchAll(/cause\(\s*"(\w+)"/g)].map((match) => match[1]);
  const page = readFileSync("docs/troubleshooting.md", "utf8");
  expect(codes).toContain("VmRunning");
  expect(codes.filter((code) => !page.includes(`\`${code}\``))).toEqual([]);
});
