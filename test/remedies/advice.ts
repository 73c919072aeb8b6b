/** What every remedy is held to, in the lab and on a virtual clock. */
import { expect } from "vitest";
import type { NodeStatus } from "../../src/cluster/nodevm.ts";
import type { Cause } from "../../src/provider/interface.ts";

const COMMAND_IN_PROSE = /\b(kubectl|virtctl|govc|nodebridge (check|explain|fence|recover|resume))\b|--confirm-fenced/;

/** A code, as in `Paused`. One that several sources give names those that are meant: `kubevirt,vsphere:SilentHost`. */
export function parseCode(code: string): { reason: string; sources: string[] | undefined } {
  const [reason, sources] = code.split(":").toReversed();
  return { reason: reason!, sources: sources?.split(",") };
}

/** The cause as the NodeVM shows it, in its wait or in a finding. */
export function shownIn(status: NodeStatus | undefined, code: string): Cause | undefined {
  return [status?.wait, ...(status?.findings ?? [])].find((each) => each?.reason === parseCode(code).reason);
}

export function commandsIn(remedy: string): string[] {
  const quoted = [...remedy.matchAll(/`([^`]+)`/g)].map((match) => match[1]!);
  return quoted.filter((text) => /^(kubectl|nodebridge|virtctl|govc) /.test(text));
}

/** The commands that `pick` matches, in their order. */
export function pickCommands(remedy: string, pick = /./): string[] {
  const commands = commandsIn(remedy).filter((command) => pick.test(command));
  expect(commands, `a command like ${pick} in: ${remedy}`).not.toEqual([]);
  return commands;
}

/** `benign` says whether the test is about to do nothing. */
export function expectAdvice({ remedy, benign = false }: Cause, expected: { benign: boolean }): void {
  expect(remedy.replaceAll(/`[^`]+`/g, ""), "a command outside backticks").not.toMatch(COMMAND_IN_PROSE);
  expect({ benign, nothing: remedy.startsWith("Nothing") }, remedy).toEqual({ ...expected, nothing: expected.benign });
}
