/** All that a command prints passes through here. Results go to stdout; notes, progress and questions to stderr. */
import { createInterface } from "node:readline/promises";
import { inspect } from "node:util";
import { ConfigError } from "../support/errors.ts";
import { escaped, safeJson } from "../support/text.ts";
import { Interrupted } from "./stop.ts";
import { wrap, wrapCommand } from "./wrap.ts";

const SPINNER = "|/-\\";
const GAP = 3;
const NARROWEST = 40;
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
  /** The flags that chose this cluster and its providers. A printed `nodebridge` command must reach the same ones. */
  ownFlags = "";
  readonly #out: Stream;
  readonly #err: Stream;
  readonly #env: NodeJS.ProcessEnv;
  #progress: { text: string; timer?: NodeJS.Timeout } | undefined;

  constructor(out: Stream = process.stdout, err: Stream = process.stderr, env = process.env) {
    this.#out = out;
    this.#err = err;
    this.#env = env;
  }

  /** The columns that results may fill. A pipe has no limit, unless COLUMNS sets one. */
  get width(): number {
    return this.#widthOf(this.#out);
  }

  line(...spans: Span[]): void {
    this.#write(this.#out, spans.map((span) => this.#paint(this.#out, textOf(span), styleOf(span))).join(""));
  }

  note(text: Span = ""): void {
    this.noteUnder([], text);
  }

  /** A note that wraps under itself, beside `head`. */
  noteUnder(head: Span[], text: Span): void {
    this.#hang(this.#err, head, text, wrap);
  }

  error(message: string): void {
    for (const [index, line] of message.split("\n").entries()) {
      const head = [index === 0 ? styled("red", "error: ") : "       "];
      // An indented line is a command, and a list item is YAML to paste.
      if (line.startsWith("  nodebridge "))
        this.#hang(this.#err, [...head, "  "], this.#whole(line.trim()), wrapCommand);
      else this.#hang(this.#err, head, line, /^[- ]/.test(line) ? (text) => [text] : wrap);
    }
  }

  /** A label and a text, which on a terminal wraps under itself. */
  field(label: Span, text: Span, indent = 11): void {
    this.#hang(this.#out, headOf(label, indent), text, wrap);
  }

  /** As `field`, for a command that works when it is pasted, however many lines it takes. */
  command(label: Span, text: string, indent = 11): void {
    this.#hang(this.#out, headOf(label, indent), styled("bold", this.#whole(text)), wrapCommand);
  }

  /** With `spare`, it fits the width: those columns go in that order, and then a long first cell gets its own line. */
  table(header: string[], rows: Span[][], spare?: string[]): void {
    const all = [header.map((title) => styled("bold", title)), ...rows];
    const widths = header.map((_, column) =>
      all.reduce((most, row) => Math.max(most, textOf(row[column] ?? "").length), 0),
    );
    const excess = spare ? widths.reduce((sum, each) => sum + each + GAP, 1 - GAP) - this.width : 0;
    if (excess > 0 && spare?.length) {
      const without = <T>(cells: T[]): T[] => cells.filter((_, column) => header[column] !== spare[0]);
      return this.table(without(header), rows.map(without), spare.slice(1));
    }
    if (excess > 0) widths[0] = Math.max(header[0]?.length ?? 0, (widths[0] ?? 0) - excess);
    for (const [first = "", ...rest] of all) {
      const alone = textOf(first).length > (widths[0] ?? 0);
      if (alone) this.field("", first, 0);
      const gap = (cell: Span, column: number): string =>
        column === rest.length ? "" : " ".repeat((widths[column] ?? 0) - textOf(cell).length + GAP);
      this.line(...[alone ? "" : first, ...rest].flatMap((cell, column) => [cell, gap(cell, column)]));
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
    const asked = wrap(`${escaped(question)} [y/N]`, this.#widthOf(this.#err) - 5).join("\n");
    const reader = createInterface({ input: process.stdin, output: process.stderr, terminal: false });
    const ended = new Promise<string>((resolve) => reader.once("close", () => resolve("")));
    try {
      const answer = await Promise.race([reader.question(`${asked} `, { signal: stop }), ended]);
      return /^y(es)?$/i.test(answer.trim());
    } catch {
      throw new Interrupted();
    } finally {
      reader.close();
    }
  }

  #whole(command: string): string {
    // One that names a kubeconfig is meant for another cluster.
    return command.startsWith("nodebridge ") && !command.includes(" --kubeconfig ")
      ? `${command} ${this.ownFlags}`.trim()
      : command;
  }

  #widthOf(stream: Stream): number {
    return Math.max(NARROWEST, (stream.isTTY && stream.columns) || Number(this.#env["COLUMNS"]) || Infinity);
  }

  /** Writes `text` beside `head`, on as many lines as `fold` makes of it. */
  #hang(stream: Stream, head: Span[], text: Span, fold: typeof wrap): void {
    const indent = head.reduce((sum, span) => sum + textOf(span).length, 0);
    const start = head.map((span) => this.#paint(stream, textOf(span), styleOf(span))).join("");
    for (const [index, line] of fold(textOf(text), this.#widthOf(stream) - 1, indent).entries()) {
      this.#write(stream, (index === 0 ? start : "") + this.#paint(stream, line, styleOf(text)));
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

function headOf(label: Span, indent: number): Span[] {
  const { length } = textOf(label);
  return [label, " ".repeat(Math.max(length > 0 ? 1 : 0, indent - length))];
}
