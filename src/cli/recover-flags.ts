/** The flags of `recover`, and the one node that they may apply to. */
import type { Cause } from "../provider/interface.ts";
import { ConfigError } from "../support/errors.ts";
import { shellWord } from "../support/shell.ts";
import type { Aim } from "./aim.ts";

export interface RecoverFlags {
  namespace?: string;
  powerOff?: boolean;
  detachOrphans?: boolean;
  confirmFenced?: string;
  vm?: string;
  reason?: string;
  yes?: boolean;
  dryRun?: boolean;
  timeout: number;
}

/** Undefined if no node holds what was named. A node that was only found must be seen before it is put at risk. */
export function chosenNode({ nodes, lead }: Pick<Aim, "nodes" | "lead">, flags: RecoverFlags): string | undefined {
  if (!lead || nodes.length === 0) return nodes[0];
  // --confirm-fenced names the VM, and is refused on any other node.
  const risky = [
    flags.powerOff && "--power-off",
    flags.detachOrphans && "--detach-orphans",
    flags.vm !== undefined && `--vm ${shellWord(flags.vm, "VM")}`,
  ].filter(Boolean);
  if (nodes.length === 1 && !(risky.length > 0 && flags.yes && !flags.dryRun)) return nodes[0];
  const problem =
    nodes.length > 1
      ? `The volumes of ${lead.subject} are held by ${nodes.length} nodes. Name one at a time:`
      : `With --yes, ${risky.join(" and ")} must be given the node's name. For ${lead.subject}, that is:`;
  const given = [
    ...risky,
    ...(flags.confirmFenced === undefined ? [] : ["--confirm-fenced", shellWord(flags.confirmFenced, "VM")]),
    ...(flags.reason === undefined ? [] : ["--reason", shellWord(flags.reason, "TEXT")]),
    ...(flags.dryRun ? ["--dry-run"] : []),
  ];
  const commands = nodes.map((node) => ["  nodebridge recover", shellWord(node, "NODE"), ...given].join(" "));
  throw new ConfigError([problem, ...commands].join("\n"));
}

const FLAG_OF: Record<string, string> = {
  confirmFenced: "--confirm-fenced",
  powerOff: "--power-off",
  detachOrphans: "--detach-orphans",
};
/** Not a config key, nor the step of that name. */
const REQUEST_KEY = /(?<![\w.]|[Tt]he )(confirmFenced|powerOff|detachOrphans)\b/g;

/** The loop speaks of a request's keys, which this caller gave as flags. */
export function inFlags<T extends Cause>(cause: T): T {
  const reworded = (text: string): string => text.replaceAll(REQUEST_KEY, (key) => FLAG_OF[key] ?? key);
  return { ...cause, message: reworded(cause.message), remedy: reworded(cause.remedy) };
}
