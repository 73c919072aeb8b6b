import { execFileSync } from "node:child_process";
import fc from "fast-check";
import { expect, it } from "vitest";
import { shellWord } from "../../src/support/shell.ts";

it("gives a real shell each text back as one argument", () => {
  const unit = fc.constantFrom(...String.raw`a1 '"\$(){}[];&|<>*?~#!=é-`.split(""));
  const texts = fc.sample(fc.string({ unit }), { seed: 1, numRuns: 500 }).map((text) => `x${text}`);
  texts.push("~", "#", "=a", "$HOME", "w1 (old)", "K8S-NODE-1", "a NODE b");
  const words = texts.map((text) => shellWord(text, "VM")).join(" ");
  expect(words).not.toMatch(/\bNODE\b/);
  const printed = execFileSync("sh", ["-c", String.raw`printf '%s\n' ${words}`], { encoding: "utf8" });
  expect(printed.split("\n").slice(0, -1)).toEqual(texts);
});

it("leaves an ordinary name as it is", () => {
  expect(shellWord("worker-1.example.com", "VM")).toBe("worker-1.example.com");
});

it.each(["", "--all", "a`b", "a\nb", "a\u001B[2J", "a\u202Eb"])("keeps the placeholder for %j", (text) => {
  expect(shellWord(text, "VM")).toBe("VM");
});
