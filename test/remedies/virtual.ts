/** The steps of `test/scenarios/remedies.ts`, on a virtual clock. Time is free here, so each has a control too. */
import { expect } from "vitest";
import type { Cause } from "../../src/provider/interface.ts";
import { expectAdvice, parseCode } from "./advice.ts";

/** Something that gives causes, while time passes on its clock. */
export interface Subject {
  readonly provider: string;
  /** Lets up to `ms` pass, and stops as soon as `test` gives something. */
  until<T>(ms: number, test: (shown: readonly Cause[]) => T | undefined): Promise<T | undefined>;
}

const PATIENCE_MS = 20 * 60_000;
/** Longer than any timer of ours that a remedy could be mistaken for, and shorter than Kubernetes' 5 minutes. */
const CONTROL_MS = 130_000;
/** "Passes by itself" has a bound. */
const PASSES_WITHIN_MS = 6 * 60_000;

const find = (shown: readonly Cause[], code: string) => shown.filter(({ reason }) => reason === parseCode(code).reason);
const gone = (subject: Subject, code: string, ms: number) =>
  subject.until(ms, (shown) => find(shown, code).length === 0 || undefined);

async function untilShown(subject: Subject, code: string, benign?: boolean): Promise<Cause> {
  const providers = parseCode(code).sources?.filter((source) => source !== "loop") ?? [];
  if (providers.length > 0) expect(providers).toEqual([subject.provider]);
  const seen = new Set<string>();
  const cause = await subject.until(PATIENCE_MS, (shown) => {
    for (const { reason, remedy } of shown) seen.add(`${reason}: ${remedy}`);
    return find(shown, code).find((each) => (benign ?? each.benign === true) === (each.benign === true));
  });
  expect(cause, `${code} among:\n${[...seen].join("\n")}\n`).toBeDefined();
  return cause!;
}

/** The code stays while nobody acts, and goes once `deed` has done what the remedy says. */
export async function followRemedy(
  subject: Subject,
  code: string,
  deed: (remedy: string) => unknown,
  controlMs = CONTROL_MS,
) {
  await untilShown(subject, code, false);
  await subject.until(controlMs, () => undefined);
  const cause = await subject.until(0, (shown) => find(shown, code)[0]);
  expect(cause, `${code} went with no remedy`).toBeDefined();
  expectAdvice(cause!, { benign: false });
  await deed(cause!.remedy);
  expect(await gone(subject, code, CONTROL_MS), `${code} outlasts its remedy: ${cause!.remedy}`).toBe(true);
}

/** The remedy is to do nothing. `meanwhile` is what the world does by itself, where the rig has no model of that. */
export async function letPass(subject: Subject, code: string, meanwhile?: () => unknown) {
  expectAdvice(await untilShown(subject, code, true), { benign: true });
  await meanwhile?.();
  expect(await gone(subject, code, PASSES_WITHIN_MS), `${code} does not pass`).toBe(true);
}

/** It states a fact, and asks nothing of anyone. */
export async function isNoWait(subject: Subject, code: string) {
  expect((await untilShown(subject, code)).remedy).toMatch(/^(Nothing\b.*)?$/);
}

/** For a provider that is asked directly, as the loop would ask it. */
export function polled(
  provider: string,
  look: () => Promise<readonly Cause[]>,
  pass: (ms: number) => unknown,
  everyMs = 10_000,
): Subject {
  return {
    provider,
    async until(ms, test) {
      for (let left = ms; ; left -= everyMs) {
        const result = test(await look());
        if (result !== undefined || left <= 0) return result;
        await pass(everyMs);
      }
    },
  };
}
