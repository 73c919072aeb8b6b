/** A silent host that has power. Its VMs may be serving, so every doubt spares it. */
import { unhealthyLimit } from "../../policy/holds.ts";
import type { Cause } from "../../provider/interface.ts";
import { because } from "./reasons.ts";
import type { HostsPolicy } from "./settings.ts";
import type { HostAction, HostObservation, SourceReading } from "./types.ts";

/** R9: for this long a power-off may still take effect, so no other is sent to any host. */
export const OUTSTANDING_MS = 2 * 60_000;
/** Longer, so that a BMC which ignores us does not keep the other hosts from their turn. */
const RETRY_MS = 3 * 60_000;
/** Hosts come back one by one after a shared fault, and the last of them must not pass for a lone failure. */
export const RETURN_MS = 2 * 60_000;

/** The step, or why it is not taken. */
export function decideForceOff(
  { host, kubelet, peers, ownHost }: HostObservation,
  { source, reading, canForceOff }: SourceReading,
  { forceOffAfter, maxUnhealthy }: HostsPolicy,
): HostAction | Cause {
  const { name } = host;
  if (forceOffAfter === Infinity || !canForceOff || reading.power !== "on") return because.poweredOn(name);
  const sentMs = peers.find((peer) => peer.name === name)?.forcedOffForMs ?? Infinity;
  if (sentMs < OUTSTANDING_MS) return because.forcingOff(name);
  if (host.cordoned) return because.cordoned(name);
  if (host.controlPlane) return because.controlPlane(name);
  if (ownHost) return because.ownHost(name);

  const limit = unhealthyLimit(maxUnhealthy, peers.length);
  if (peers.filter(({ healthy }) => !healthy).length > limit) return because.tooManyUnhealthy(name);
  if (host.ready || kubelet.quietForMs < forceOffAfter) return because.awaitingForceOff(name, forceOffAfter);
  if (sentMs < RETRY_MS) return because.forceOffIgnored(name);
  const other = peers.find(({ forcedOffForMs = Infinity }) => forcedOffForMs < OUTSTANDING_MS);
  if (other) return because.otherForceOff(name, other.name);
  return {
    do: "forceOff",
    source,
    evidence: [...reading.evidence, "The host is NotReady, and its kubelet is silent."],
  };
}
