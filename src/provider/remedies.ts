/** What several remedies say. A command goes between backticks, with NODE for the node's name. */
import { shellWord } from "../support/shell.ts";
import type { Cause } from "./interface.ts";

export const CHECK = "`nodebridge check`";
export const DELETE_NODEVM = "`kubectl delete nodevm NODE`";
/** The API server refuses a change of `spec.providerID`, and the pods of a deleted Node are force-deleted. */
export const REGISTER_ANEW =
  "drain the node, delete its Node, and let it register with the right providerID, which can't be edited";

export const confirmFenced = (vm: string): string =>
  `\`nodebridge recover NODE --confirm-fenced ${shellWord(vm, "VM")}\``;

/** The cause with its remedy ready to paste. */
export function onNode<Kind extends Pick<Cause, "remedy">>(cause: Kind, node: string): Kind {
  if (!cause.remedy.includes("NODE")) return cause;
  const remedy = cause.remedy.replaceAll(/\bNODE\b/g, () => shellWord(node, "NODE"));
  return remedy === cause.remedy ? cause : { ...cause, remedy };
}
