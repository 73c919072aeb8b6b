import { existsSync, globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, it } from "vitest";

const prose = (path: string): string => readFileSync(path, "utf8").replaceAll(/^ *```[^]*?^ *```/gm, "");

/** As GitHub makes them. */
const anchorsOf = (path: string): string[] =>
  Array.from(prose(path).matchAll(/^#+ (.*)/gm), ([, title]) =>
    title!
      .toLowerCase()
      .replaceAll(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

function resolves(from: string, link: string): boolean {
  const [file, anchor] = link.split("#");
  const path = file ? join(dirname(from), file) : from;
  return existsSync(path) && (anchor === undefined || anchorsOf(path).includes(anchor));
}

const linksOf = (path: string): string[] =>
  Array.from(prose(path).matchAll(/\]\((?!https?:)([^)]+)\)/g), ([, link]) => link!);
const pages = globSync("docs/*.md");

it.each(["README.md", ...pages])("%s links only to files and headings that exist", (page) => {
  expect(linksOf(page).filter((link) => !resolves(page, link))).toEqual([]);
});

it("leads from the README to every page", () => {
  expect(linksOf("README.md")).toEqual(expect.arrayContaining(pages));
});

it("tells a broken link from a good one", () => {
  const links = ["docs/safety.md#the-rules", "docs/safety.md#no-such-heading", "docs/no-such-page.md"];
  expect(links.map((link) => resolves("README.md", link))).toEqual([true, false, false]);
});
