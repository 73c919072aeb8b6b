/** The leader states its mode on its Lease, for commands that have no config. */
import type { LeaderLease } from "../kube/leader.ts";
import type { Policy } from "../policy/settings.ts";

const MODE = "nodebridge.io/mode";
/** An older release, or a command, may take the Lease over and leave the mode behind. */
const MODE_OF = "nodebridge.io/mode-of";

export function modeAnnotations(mode: Policy["mode"], holder: string): Record<string, string> {
  return { [MODE]: mode, [MODE_OF]: holder };
}

/** Undefined unless the Lease's holder is a controller that has stated its mode. */
export function modeOf(lease: LeaderLease | undefined): Policy["mode"] | undefined {
  const { [MODE]: mode, [MODE_OF]: holder } = lease?.metadata.annotations ?? {};
  return holder === lease?.spec?.holderIdentity && (mode === "recover" || mode === "observe") ? mode : undefined;
}
