import { expect, test, vi } from "vitest";
import { createLogger } from "../../src/report/logger.ts";
import { registerSecret } from "../../src/support/secrets.ts";

test("a log line shows outside text escaped, even once it is parsed, and no credential", () => {
  const write = vi.spyOn(process.stdout, "write").mockReturnValue(true);
  registerSecret("volumes");
  createLogger("info").warn({ vm: "é\u009b\u202e\r\u2028\u{e0041}", volumes: [{ cause: "a\nvolumes" }] }, "x\u007f");
  const line = String(write.mock.calls[0]![0]);
  write.mockRestore();
  expect(line).toMatch(/^[ -~é]*\n$/);
  expect(JSON.parse(line)).toMatchObject({
    vm: String.raw`é\u009b\u202e\u000d\u2028\udb40\udc41`,
    volumes: [{ cause: "a\n[redacted]" }],
    msg: String.raw`x\u007f`,
  });
});
