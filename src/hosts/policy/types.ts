/** What `decideHost` is given, and what it hands back. Plain data: no clock and no connection. */
import type { Kubelet } from "../../cluster/heartbeats.ts";
import type { Cause } from "../../provider/interface.ts";
import type { Host, HostLease } from "../objects.ts";
import type { Reading } from "../sources/interface.ts";

export interface SourceReading {
  source: string;
  reading: Reading;
  canForceOff: boolean;
}

export interface HostPeer {
  name: string;
  /** It is Ready and heard, and has not only just come back. */
  healthy: boolean;
  /** How long ago a power-off was sent to it that has yet to show. */
  forcedOffForMs: number | undefined;
}

export interface HostObservation {
  host: Host;
  lease: HostLease | undefined;
  kubelet: Kubelet;
  /** Changes whenever the kubelet is heard. */
  heartbeatMark: string;
  /** The Node and the Lease have just been read, after any of `readings`. */
  fresh: boolean;
  /** Undefined until the sources have been asked about this very outage. */
  readings: readonly SourceReading[] | undefined;
  /** Each source's present match, where that differs from the Node's. Null takes one away. */
  newMatches: Readonly<Record<string, string | null>>;
  /** How long we have seen no new heartbeat of virt-handler. */
  handlerQuietForMs: number;
  forcedOffForMs: HostPeer["forcedOffForMs"];
  /** All watched hosts, this one included. Empty until there are `readings`. */
  peers: readonly HostPeer[];
  /** Names this installation. */
  owner: string;
  /** This process runs on the host. */
  ownHost: boolean;
  dryRun: boolean;
}

export type HostState = "Healthy" | "Silent" | "Fenced" | "Excluded";

export interface HostWait {
  do: "wait";
  state: HostState;
  cause: Cause;
  recheckInMs: number | undefined;
  /** The step that observe mode holds back. */
  skipped?: HostAction;
}

export type HostAction =
  | { do: "match"; matches: HostObservation["newMatches"] }
  | { do: "fence"; by: string; evidence: readonly string[] }
  | { do: "forceOff"; source: string; evidence: readonly string[] }
  | { do: "withdraw" | "markNotReady" | "taint" | "forgetForceOff" }
  /** `mistaken`: the boot that was declared off is alive. */
  | { do: "lift"; cause: string; mistaken: boolean };

/** `freeVms` hands over to `decideGuest`, for each VM that the host still has. */
export type HostStep = HostAction | HostWait | { do: "read" } | { do: "ask" } | { do: "freeVms" };
