/** All that a command prints passes through here. Results go to stdout; notes, progress and questions to stderr. */
import { createInterface } from "node:readline/promises";
import { inspect } from "node:util";
import { ConfigError } from "../support/errors.ts";
import { escaped, safeJson } from "../support/text.ts";
import { Interrupted } from "./stop.ts";

const SPINNER = "|/-\\";
const CLEAR_LINE = "\r\u001b[K";

export type Style = "bold" | "dim" | "red" | "green" | "yellow";
export type Span = string | { text: string; style: Style | undefined };

export interface Stream {
  write(text: string): unknown;
  isTTY?: boolean;
  columns?: number;
}

export const styled = (style: Style | undefined, text: string): Span => ({ text, style });

const textOf = (span: Span): string => escaped(typeof span === "string" ? span : span.text);
const styleOf = (span: Span): Style | undefined => (typeof span === "string" ? undefined : span.style);

export class Terminal {
  readonly #out: Stream;
  readonly #err: Stream;
  readonly #env: NodeJS.ProcessEnv;
  #progress: { text: string; timer?: NodeJS.Timeout } | undefined;

  constructor(out: Stream = process.stdout, err: Stream = process.stderr, env = process.env) {
    this.#out = out;
    this.#err = err;
    this.#env = env;
  }

  line(...spans: Span[]): void {
    this.#write(this.#out, spans.map((span) => this.#paint(this.#out, textOf(span), styleOf(span))).join(""));
  }

  note(...spans: Span[]): void {
    this.#write(this.#err, spans.map((span) => this.#paint(this.#err, textOf(span), styleOf(span))).join(""));
  }

  error(message: string): void {
    for (const [index, line] of message.split("\n").entries()) {
      this.note(index === 0 ? styled("red", "error: ") : "       ", line);
    }
  }

  /** A label and a text, which on a terminal wraps under itself. */
  field(label: Span, text: Span, indent = 11): void {
    const room = this.#out.isTTY && this.#out.columns ? Math.max(30, this.#out.columns - indent - 1) : Infinity;
    for (const [index, part] of wrap(textOf(text), room).entries()) {
      const head = index === 0 ? textOf(label) : "";
      const gap = " ".repeat(Math.max(head ? 1 : 0, indent - head.length));
      this.line(styled(styleOf(label), head), gap, styled(styleOf(text), part));
    }
  }

  table(header: string[], rows: Span[][]): void {
    const all = [header.map((title) => styled("bold", title)), ...rows];
    const widths = header.map((_, column) =>
      all.reduce((most, row) => Math.max(most, textOf(row[column] ?? "").length), 0),
    );
    for (const row of all) {
      const gap = (cell: Span, column: number): string =>
        column === row.length - 1 ? "" : " ".repeat((widths[column] ?? 0) - textOf(cell).length + 3);
      this.line(...row.flatMap((cell, column) => [cell, gap(cell, column)]));
    }
  }

  json(value: unknown): void {
    this.#write(this.#out, safeJson(value, 2));
  }

  /** What we are waiting for: a live line on a terminal, and elsewhere one line for each change. */
  progress(text: string | undefined): void {
    if (text === this.#progress?.text) return;
    this.#erase();
    clearInterval(this.#progress?.timer);
    this.#progress = text === undefined ? undefined : { text };
    if (!this.#progress) return;
    if (!this.#isLive(this.#err)) return this.note(this.#progress.text);
    const [since, shown] = [performance.now(), escaped(this.#progress.text)];
    let frame = 0;
    this.#progress.timer = setInterval(() => {
      const line = `${SPINNER[frame++ % SPINNER.length]} ${Math.floor((performance.now() - since) / 1000)}s ${shown}`;
      this.#err.write(CLEAR_LINE + this.#paint(this.#err, line.slice(0, (this.#err.columns || 80) - 1), "dim"));
    }, 125).unref();
  }

  async confirm(question: string, stop: AbortSignal): Promise<boolean> {
    if (!process.stdin.isTTY) throw new ConfigError("There is no terminal to ask on. Pass --yes to go ahead.");
    this.progress(undefined);
    const reader = createInterface({ input: process.stdin, output: process.stderr, terminal: false });
    const ended = new Promise<string>((resolve) => reader.once("close", () => resolve("")));
    try {
      const answer = await Promise.race([reader.question(`${escaped(question)} [y/N] `, { signal: stop }), ended]);
      return /^y(es)?$/i.test(answer.trim());
    } catch {
      throw new Interrupted();
    } finally {
      reader.close();
    }
  }

  #isLive(stream: Stream): boolean {
    return stream.isTTY === true && this.#env["TERM"] !== "dumb";
  }

  #paint(stream: Stream, text: string, style: Style | undefined): string {
    const plain = !style || text === "" || !this.#isLive(stream) || this.#env["NO_COLOR"];
    // util.styleText needs Node.js 20.12.
    return plain ? text : `\u001b[${inspect.colors[style]?.[0]}m${text}\u001b[0m`;
  }

  #erase(): void {
    if (this.#progress?.timer) this.#err.write(CLEAR_LINE);
  }

  #write(stream: Stream, line: string): void {
    this.#erase();
    stream.write(`${line}\n`);
  }
}

function wrap(text: string, room: number): string[] {
  if (text.length <= room) return [text];
  const lines: string[] = [];
  for (const word of text.split(" ")) {
    const last = lines.at(-1);
    if (last !== undefined && last.length + 1 + word.length <= room) lines[lines.length - 1] = `${last} ${word}`;
    else lines.push(word);
  }
  return lines;
}
