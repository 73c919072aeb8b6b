import leven from "leven";

/** The candidate that `word` is most likely a typo of, if any is close. */
export function closest(word: string, candidates: Iterable<string>): string | undefined {
  const typed = word.toLowerCase().slice(0, 100);
  let best: { candidate: string; distance: number } | undefined;
  for (const candidate of candidates) {
    const distance = leven(typed, candidate.toLowerCase());
    const close = distance <= Math.max(2, candidate.length / 3) && distance < candidate.length;
    if (close && distance < (best?.distance ?? Infinity)) best = { candidate, distance };
  }
  return best?.candidate;
}
