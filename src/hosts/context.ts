/** What a reconcile of a host works with, and what it tells whoever listens. */
import type { Cause } from "../provider/interface.ts";
import type { Clock } from "../support/clock.ts";
import type { HostCache, InfraClient } from "./cache.ts";
import type { Host } from "./objects.ts";
import type { HOST_STEPS } from "./policy/reasons.ts";
import type { HostsPolicy } from "./policy/settings.ts";
import type { HostState } from "./policy/types.ts";
import type { ProofSource } from "./sources/interface.ts";

export interface HostsContext {
  client: InfraClient;
  cache: HostCache;
  /** By their keys in the config. */
  sources: ReadonlyMap<string, ProofSource>;
  policy: HostsPolicy;
  clock: Clock;
  /** Names this installation. */
  owner: string;
  ownHost: string | undefined;
  dryRun: boolean;
}

/** One step that was taken or tried. */
export interface HostStepRecord {
  host: Host;
  action: keyof typeof HOST_STEPS;
  /** `pending`: it was sent and got no answer. `skipped`: only observing. */
  result: "done" | "failed" | "pending" | "skipped";
  error?: string;
  /** Who or what says that the host is off. */
  by?: string;
  evidence?: readonly string[];
  /** It needs a person's eye. */
  alarming?: boolean;
  /** namespace/name */
  vm?: string;
  pods?: string[];
  volumes?: readonly string[];
  seconds: number;
}

export interface HostStatus {
  state: HostState;
  cause: Cause;
}

/** A listener must not throw, and must not make the loop wait. */
export interface HostsListener {
  acted?(record: HostStepRecord): void;
  changed?(host: Host, now: HostStatus, before: HostStatus | undefined): void;
}
