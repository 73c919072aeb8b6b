/** Folds text to a width. The first line starts at column `indent`, and the others come with their own indent. */

/** Something to copy, in backticks or double quotes, or else a word. */
const PHRASE = /(?:`[^`]*`|"[^"]*"|\S)+/g;
const SHELL_WORD = /(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|\S)+/g;
const CONTINUED = " \\";

export function wrap(text: string, width: number, indent = 0): string[] {
  const room = Math.max(20, width - indent);
  if (text.length <= room) return [text];
  const pieces = (text.match(PHRASE) ?? [])
    .flatMap((phrase) => (phrase.length > room ? phrase.split(" ") : phrase))
    .flatMap((word) => word.match(new RegExp(`.{1,${room}}`, "gu")) ?? []);
  const lines: string[] = [];
  for (const piece of pieces) {
    const last = lines.at(-1);
    if (last !== undefined && last.length + 1 + piece.length <= room) lines[lines.length - 1] = `${last} ${piece}`;
    else lines.push(piece);
  }
  return lines.map((line, index) => (index === 0 ? line : " ".repeat(indent) + line));
}

/** A shell reads the lines as the one command. A quoted word is never broken, and so may be too wide. */
export function wrapCommand(command: string, width: number, indent = 0): string[] {
  if (indent + command.length <= width) return [command];
  const room = width - CONTINUED.length;
  const [first = "", ...words] = withValues(command.match(SHELL_WORD) ?? [], room - indent - 2);
  const lines: string[] = [];
  let line = " ".repeat(indent) + first;
  for (const word of words) {
    if (line.length + 1 + word.length <= room) line += ` ${word}`;
    else {
      lines.push(line + CONTINUED);
      line = " ".repeat(Math.max(0, Math.min(indent + 2, room - word.length))) + word;
    }
    // With no space on either side of the line's end, the word goes on.
    for (; line.length > room && !/['"\\]/.test(word); line = line.slice(room)) lines.push(`${line.slice(0, room)}\\`);
  }
  return [...lines, line].map((each, index) => (index === 0 ? each.slice(indent) : each));
}

/** Keeps a flag and the word after it together, where they fit. */
function withValues(words: readonly string[], room: number): string[] {
  const joined: string[] = [];
  for (const word of words) {
    const last = joined.at(-1) ?? "";
    if (/^-\S+$/.test(last) && !word.startsWith("-") && last.length + 1 + word.length <= room)
      joined.push(`${joined.pop()} ${word}`);
    else joined.push(word);
  }
  return joined;
}
