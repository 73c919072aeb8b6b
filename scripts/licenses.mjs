// The licence texts and the SBOM of a bundle. Neither holds a time, a path or a registry, so equal inputs give equal files.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";

const PACKAGE_FOLDER = /^(?:.*\/)?node_modules\/(?:@[^/]+\/)?[^/]+/;
const LICENSE_FILE = /^(licen[cs]e|copying)\b/i;
const NOTICE_FILE = /^notice\b/i;
const README_SECTION = /^(?:#+ *Licen[cs]e|Licen[cs]e\n[-=]+)\n([^]*Copyright[^]*?)(?=^\[.+\]: |^#|$(?![^]))/m;
// These ship with their dependencies compiled in, where esbuild can't see them.
const PREBUNDLED = ["jsonpath-plus"];

const read = (...path) => readFileSync(join(...path), "utf8").replaceAll("\r\n", "\n");
const manifestOf = (folder) => JSON.parse(read(folder, "package.json"));

/** Throws if a bundled package names no licence or ships no text of it. `metafile`'s paths start from `root`. */
export function writeLicenses(metafile, root, outdir) {
  const packages = bundledPackages(metafile, root);
  const texts = packages.map(({ name, version, license, text }) => `${name} ${version} (${license})\n\n${text}\n`);
  writeFileSync(join(outdir, "THIRD-PARTY-LICENSES.txt"), texts.join(`\n${"=".repeat(80)}\n\n`));
  const sbom = {
    bomFormat: "CycloneDX",
    specVersion: "1.6",
    version: 1,
    metadata: { component: componentOf("application", manifestOf(root)) },
    components: packages.map((each) => componentOf("library", each)),
  };
  writeFileSync(join(outdir, "sbom.cdx.json"), `${JSON.stringify(sbom, null, 2)}\n`);
}

function bundledPackages({ outputs }, root) {
  const files = Object.values(outputs).flatMap(({ inputs }) => Object.keys(inputs));
  const folders = new Set(files.flatMap((file) => PACKAGE_FOLDER.exec(file) ?? []).map((each) => resolve(root, each)));
  const packages = new Map();
  for (const folder of folders) {
    const { name, version, license, dependencies } = manifestOf(folder);
    const text = licenseTextOf(folder);
    if (typeof license !== "string" || !text) {
      throw new Error(`${name} ${version} is bundled, but its licence can't be found. Replace it, or leave it out.`);
    }
    packages.set(`${name} ${version}`, { name, version, license, text });
    if (PREBUNDLED.includes(name))
      for (const inner of Object.keys(dependencies)) folders.add(join(folder, "..", inner));
  }
  return [...packages].toSorted(([a], [b]) => (a < b ? -1 : 1)).map(([, each]) => each);
}

function licenseTextOf(folder) {
  const names = readdirSync(folder).toSorted();
  const textsOf = (pattern) => names.filter((name) => pattern.test(name)).map((name) => read(folder, name).trim());
  // A few older packages have the text only in their README.
  const inReadme = () => textsOf(/^readme\.md$/i).map((readme) => README_SECTION.exec(readme)?.[1].trim());
  const license = textsOf(LICENSE_FILE).join("\n\n") || inReadme()[0];
  return license && [license, ...textsOf(NOTICE_FILE)].join("\n\n");
}

function componentOf(type, { name, version, license }) {
  const purl = `pkg:npm/${name.replace("@", "%40")}@${version}`;
  return { type, "bom-ref": purl, name, version, purl, licenses: [{ expression: license }] };
}
