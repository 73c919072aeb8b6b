export const THUMBPRINT_FORM = "Write it as hex pairs, such as 2C:11:ED:…";

/** A SHA-1 or SHA-256 thumbprint in upper case, without separators or the label that openssl prints before it. */
export function parseThumbprint(text: string): string | undefined {
  // Windows puts an invisible mark before one that is copied from its certificate dialog.
  const digits = text
    .toUpperCase()
    .replaceAll(/[\s\p{Cf}:-]/gu, "")
    .replace(/^SHA(1|256)(FINGERPRINT=)?/, "");
  return /^([0-9A-F]{40}|[0-9A-F]{64})$/.test(digits) ? digits : undefined;
}
