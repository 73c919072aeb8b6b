import { execFileSync } from "node:child_process";
import fc from "fast-check";
import { expect, it } from "vitest";
import { wrap, wrapCommand } from "../../src/cli/wrap.ts";
import { shellWord } from "../../src/support/shell.ts";

const name = fc.stringMatching(/^[a-z][-a-z0-9.]{0,252}$/, { size: "max" });

it("a shell reads a wrapped command as the words that it had", () => {
  const word = fc.oneof(name, fc.stringMatching(/^[a-z][a-z '"\\$;*]{0,30}$/));
  const samples = fc.sample(fc.array(word, { minLength: 1, maxLength: 8 }), { seed: 1, numRuns: 200 });
  const commands = samples.map((words) => `printf '%s\\n' ${words.map((each) => shellWord(each, "?")).join(" ")}`);
  const lines = commands.flatMap((command) => wrapCommand(command, 79, 11));

  expect(execFileSync("sh", { input: lines.join("\n"), encoding: "utf8" })).toBe(`${samples.flat().join("\n")}\n`);
  expect(lines.filter((line) => line.length > 79 && !line.includes("'"))).toEqual([]);
});

it("wrapped text fits, and loses nothing", () => {
  const fits = fc.property(fc.array(name, { maxLength: 8 }), (words) => {
    const [first, ...rest] = wrap(words.join(" "), 79, 11);
    expect([`${" ".repeat(11)}${first}`, ...rest].filter((line) => line.length > 79)).toEqual([]);
    expect([first, ...rest].join("").replaceAll(" ", "")).toBe(words.join(""));
  });
  fc.assert(fits, { seed: 1 });
});

it("what is quoted stays on one line", () => {
  expect(wrap('This is long. Run "nodebridge resume" now.', 32)).toEqual([
    "This is long. Run",
    '"nodebridge resume" now.',
  ]);
});
