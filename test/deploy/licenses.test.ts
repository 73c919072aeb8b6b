import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { writeLicenses } from "../../scripts/licenses.mjs";
import { REPO, run } from "../lab/process.ts";
import { expectLicenses } from "./package.ts";

const FILES = ["THIRD-PARTY-LICENSES.txt", "sbom.cdx.json"];

function scratch(): string {
  const folder = mkdtempSync(join(tmpdir(), "nodebridge-licenses-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

/** The licence texts of a bundle of one package, which has these files. */
function textsOf(files: Record<string, string>, manifest: object = { license: "MIT" }): string {
  const root = scratch();
  const folder = "node_modules/outer/node_modules/@scope/a";
  const own = { "package.json": JSON.stringify({ name: "@scope/a", version: "1.0.0", ...manifest }), ...files };
  mkdirSync(join(root, folder), { recursive: true });
  for (const [name, text] of Object.entries(own)) writeFileSync(join(root, folder, name), text);
  writeFileSync(join(root, "package.json"), readFileSync(join(REPO, "package.json")));
  writeLicenses({ outputs: { "main.js": { inputs: { "src/main.ts": {}, [`${folder}/lib/a.js`]: {} } } } }, root, root);
  return readFileSync(join(root, FILES[0]!), "utf8");
}

test("two builds write the same licences and SBOM, which name no path or registry", async () => {
  const [first, second] = [join(scratch(), "dist"), join(scratch(), "other")];
  for (const outdir of [first, second]) await run(process.execPath, [join(REPO, "scripts/build.mjs"), outdir]);
  const [texts, sbom] = FILES.map((name) => readFileSync(join(first, name), "utf8"));
  expect(FILES.map((name) => readFileSync(join(second, name), "utf8"))).toEqual([texts, sbom]);
  expectLicenses(first);
  expect(sbom).not.toMatch(/node_modules|:\/\//);
  for (const path of [REPO, dirname(first), "node_modules/"]) expect(texts).not.toContain(path);
});

test.each([
  [{ "license.md": "The terms.\r\n", NOTICE: "A notice." }, "The terms.\n\nA notice."],
  [{ "README.md": "# a\n\nLicense\n---\n\nCopyright A\n\nThe terms.\n\n[a]: a.html\n" }, "Copyright A\n\nThe terms."],
  [{ "Readme.md": "## Licence\n\nCopyright A\nThe terms." }, "Copyright A\nThe terms."],
])("the text is taken from %j", (files, text) => {
  expect(textsOf(files)).toBe(`@scope/a 1.0.0 (MIT)\n\n${text}\n`);
});

test.each([
  [{}, undefined],
  [{ LICENSE: "\n" }, undefined],
  [{ NOTICE: "A notice.", "README.md": "## License\n\nMIT\n" }, undefined],
  [{ LICENSE: "The terms." }, {}],
])("the build fails for a package with %j and %j", (files, manifest) => {
  expect(() => textsOf(files, manifest)).toThrow("@scope/a 1.0.0 is bundled, but its licence can't be found");
});
