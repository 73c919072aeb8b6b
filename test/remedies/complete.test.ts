/** R11: no reason code ships without a test that makes it happen and follows its remedy. */
import { globSync, readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { codesIn, reasonCodes } from "../../scripts/reason-codes.ts";
import { parseCode } from "./advice.ts";

/** Each of these fails unless the product gives the code that it is called with. */
const STEP = /^\s*await (?:pasteRemedy|pasteRefusal|followRemedy|letPass|isNoWait)\([\w\s.,]*"([\w,:]+)"/gm;

const codes = reasonCodes();
const tested = globSync("test/**/*.ts").flatMap((path) =>
  Array.from(readFileSync(path, "utf8").matchAll(STEP), (match) => parseCode(match[1]!)),
);

/** A code that several sources give, and that a test does not qualify, is the loop's. */
function sourcesOf({ reason, sources }: ReturnType<typeof parseCode>): string[] {
  const giving = codes.filter(({ code }) => code === reason).map(({ source }) => source);
  return sources ?? (giving.length === 1 ? giving : ["loop"]);
}

const inSource = codes.map(({ source, code }) => `${source}:${code}`);
const inTests = tested.flatMap((each) => sourcesOf(each).map((source) => `${source}:${each.reason}`));

it("follows the remedy of every reason code", () => {
  expect(inSource.filter((code) => !inTests.includes(code))).toEqual([]);
});

it("finds in the source every code that a test has met", () => {
  expect(inTests.filter((code) => !inSource.includes(code))).toEqual([]);
});

it.each([
  ['return { reason: "Plain", message };', ["Plain"]],
  ['const reason = lost ? "Either" : "Or";', ["Either", "Or"]],
  ['function doubt(reason: string) {}\ndoubt(\n  "Argument",\n  "Message");', ["Argument"]],
  ['const cause = (reason: string) => 0;\n(why: "One" | "Other") => cause(why, "Message")', ["One", "Other"]],
  ["return { reason: SHARED, message };", ["Constant"]],
  ['({ reason: `Vm${part.reason}` });\nreturn { reason: "Part", words };', ["VmPart"]],
])("reads the codes in %j", (text, expected) => {
  expect(codesIn(text, new Map([["SHARED", "Constant"]]))).toEqual(expected);
});
