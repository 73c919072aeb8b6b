import { expect, test } from "vitest";
import { main } from "../../src/cli/program.ts";
import { styled, Terminal } from "../../src/cli/terminal.ts";
import { registerSecret } from "../../src/support/secrets.ts";

function screen(traits: { isTTY?: boolean; columns?: number } = {}, env = {}) {
  const seen = { out: "", err: "" };
  const stream = (name: "out" | "err") => ({ ...traits, write: (text: string) => (seen[name] += text) });
  return { seen, terminal: new Terminal(stream("out"), stream("err"), env) };
}

test("a table is aligned by what is shown", () => {
  const { seen, terminal } = screen();
  terminal.table(
    ["NODE", "STATE"],
    [
      ["a", styled("red", "stopped")],
      ["bell\u0007", "running"],
    ],
  );
  expect(seen.out).toBe("NODE         STATE\na            stopped\nbell\\u0007   running\n");
});

test.each([
  [{ isTTY: true }, {}, "\u001b[31mx\u001b[0m\n"],
  [{ isTTY: true }, { NO_COLOR: "1" }, "x\n"],
  [{ isTTY: true }, { TERM: "dumb" }, "x\n"],
  [{}, {}, "x\n"],
])("colour with %j and %j", (traits, env, shown) => {
  const { seen, terminal } = screen(traits, env);
  terminal.line(styled("red", "x"));
  expect(seen.out).toBe(shown);
});

test("outside text neither steers the terminal nor shows a credential, and JSON keeps its meaning", () => {
  const { seen, terminal } = screen();
  const hostile = "a\u001b[2J\u009b\u202e\r\nb";
  registerSecret("hunter22");
  terminal.json({ hostile, error: "bad password hunter22" });
  expect(JSON.parse(seen.out)).toEqual({ hostile, error: "bad password [redacted]" });
  terminal.field("Label:", `${hostile} hunter22`);
  terminal.progress(hostile);
  terminal.error(`${hostile} hunter22`);
  expect(seen.out + seen.err).toMatch(/^[\n -~]*$/);
  expect(seen.out + seen.err).not.toContain("hunter22");
});

test("a long field wraps under itself on a terminal", () => {
  const { seen, terminal } = screen({ isTTY: true, columns: 44 });
  terminal.field("Next:", "one two three four five six seven eight");
  expect(seen.out).toBe("Next:      one two three four five six\n           seven eight\n");
});

test.each([
  ["stats", "Did you mean status?"],
  ["recover", "missing required argument 'node'"],
  ["recover a b", "too many arguments"],
  ["recover a --dryrun", "Did you mean --dry-run?"],
  ["status -o yaml", "table, json"],
  ["pause --for 2", "such as 90s, 30m or 2h"],
  ["status --config no-such.yaml", "Cannot read no-such.yaml: no such file"],
  ["--kubeconfig no-such-file history", "Cannot read no-such-file"],
  ["check --kubevirt-namespace a_b", "--kubevirt-namespace: write the name of the namespace"],
])("bad usage exits 2: %s", async (line, message) => {
  const { seen, terminal } = screen();
  expect(await main(line.split(" "), terminal)).toBe(2);
  expect(seen.err).toContain(message);
  expect(seen.out).toBe("");
});
