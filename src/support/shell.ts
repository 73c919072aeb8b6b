const PLAIN = /^\w[\w@%+=:,./-]*$/;
/** No quoting helps: it would read as a flag, end the backticks that set a command off, or work on the terminal. */
const UNFIT = /^-|^$|[`\p{C}\u2028\u2029]/u;

/** Outside text as one argument of a command that we print for pasting, or else `placeholder`. */
export function shellWord(text: string, placeholder: string): string {
  if (UNFIT.test(text)) return placeholder;
  // In fish a backslash escapes even between single quotes, so it stays outside them.
  const word = PLAIN.test(text) ? text : `'${text.replaceAll(/['\\]/g, String.raw`'\$&'`)}'`;
  // A VM may be called K8S-NODE-1, and in a remedy NODE stands for the node's name.
  return word.replaceAll(/\bNODE\b/g, "NO''DE");
}
