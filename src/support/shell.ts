const PLAIN = /^\w[\w@%+=:,./-]*$/;
/** No quoting helps: it would read as a flag, end the backticks that set a command off, or work on the terminal. */
const UNFIT = /^-|^$|[`\p{C}\u2028\u2029]/u;

/** Outside text as one argument of a command that we print for pasting, or else `placeholder`. */
export function shellWord(text: string, placeholder: string): string {
  if (PLAIN.test(text)) return text;
  // In fish a backslash escapes even between single quotes, so it stays outside them.
  return UNFIT.test(text) ? placeholder : `'${text.replaceAll(/['\\]/g, String.raw`'\$&'`)}'`;
}
