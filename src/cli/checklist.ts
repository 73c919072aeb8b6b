/** The results of `nodebridge check`. */
import type { CheckResult } from "../provider/interface.ts";
import { ConfigError, messageOf } from "../support/errors.ts";
import { plural } from "../support/text.ts";
import { EXIT, type ExitStatus } from "./exit.ts";
import { styled, type Terminal } from "./terminal.ts";

const MARKS = {
  ok: styled("green", "  ok"),
  warning: styled("yellow", "  warning"),
  failed: styled("red", "  FAILED"),
};

export class Checklist {
  readonly all: (CheckResult & { area: string })[] = [];
  badConfig = false;
  readonly #terminal: Terminal | undefined;

  /** With a terminal, each result is shown as it comes. */
  constructor(terminal: Terminal | undefined) {
    this.#terminal = terminal;
  }

  add(area: string, results: CheckResult[], shown = results): void {
    const terminal = this.#terminal;
    if (this.all.at(-1)?.area !== area) terminal?.line(styled("bold", area));
    this.all.push(...results.map((result) => ({ area, ...result })));
    for (const { status, subject, message, remedy } of shown) {
      const [first, ...rest] = message.split("\n");
      terminal?.field(MARKS[status], `${subject}: ${first}`);
      for (const line of [...rest, ...(remedy?.split("\n") ?? [])]) {
        // A rule must stay on one line to be pasted.
        if (/^\s*- /.test(line)) terminal?.line(" ".repeat(11), line);
        else terminal?.field("", line);
      }
    }
  }

  async attempt<T>(area: string, subject: string, work: () => Promise<T>, remedy?: string): Promise<T | undefined> {
    try {
      return await work();
    } catch (error) {
      const inConfig = error instanceof ConfigError;
      this.badConfig ||= inConfig;
      this.add(area, [{ status: "failed", subject, message: messageOf(error), remedy: inConfig ? undefined : remedy }]);
      return undefined;
    }
  }

  count(status: CheckResult["status"]): number {
    return this.all.filter((each) => each.status === status).length;
  }

  /** Prints the sum, or all as JSON. */
  finish(terminal: Terminal): ExitStatus {
    const [failed, warnings] = [this.count("failed"), this.count("warning")];
    if (!this.#terminal) terminal.json({ ok: failed === 0, checks: this.all });
    else {
      const others = `${this.count("ok")} passed, ${plural(warnings, "warning")}, `;
      terminal.line();
      terminal.line(others, styled(failed > 0 ? "red" : undefined, `${failed} failed`), ".");
    }
    return this.badConfig ? EXIT.usage : failed > 0 ? EXIT.failed : EXIT.done;
  }
}
