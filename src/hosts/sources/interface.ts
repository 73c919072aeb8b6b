/** What `watch-hosts` asks of a source of proof. A source knows power, and nothing of taints, pods or policy. */
import type * as z from "zod";
import type { Permission } from "../../kube/access.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { Cause, CheckResult, Sources } from "../../provider/interface.ts";
import type { Clock } from "../../support/clock.ts";
import type { Log } from "../../support/log.ts";

export interface HostRef {
  name: string;
  /** As its kubelet reports it, which may be in either byte order, or shared with another host. */
  systemUuid: string | undefined;
  /** What `Coverage.match` last gave for this host. It is kept on the Node, so it outlives a restart. */
  match: string | undefined;
}

export interface SurveyedHost extends HostRef {
  /** Its kubelet is being heard. */
  beating: boolean;
  bootId: string | undefined;
  /** Changes each time its kubelet is heard. */
  heartbeat: string;
}

/** Whether a source could prove this host's death. */
export type Coverage =
  /** `match` is short and opaque. Tenants can read it, so it holds no address. */
  { provable: true; by: string; match?: string } | ({ provable: false; match?: string } & Cause);

/** One boot of a host whose kubelet has missed a heartbeat. */
export interface Outage extends HostRef {
  bootId: string;
  /** When its kubelet last wrote, by the API server's clock, in milliseconds since the epoch. */
  lastHeardAt: number | undefined;
}

export type Reading =
  /** That boot is over. Tenants can read `by`, so it holds no address. */
  | { power: "off"; by: string; evidence: string[] }
  /** The machine that was matched to the host has power, so `forceOff` may be tried. */
  | { power: "on"; evidence: string[] }
  /** R2: any error or doubt. */
  | ({ power: "unknown"; recheckInMs?: number } & Cause);

export interface ProofSource {
  /** Keeps any watch going until `close`. Resolves once the first attempt has ended; never rejects. */
  watch?(onChange: (host: string) => void): Promise<void>;

  /**
   * Looks at its equipment while hosts are healthy. `hosts` gives all of them as they are at that moment, so a source
   * can ask again after a slow answer. Every replica calls it at its start, and then every few minutes. Never rejects.
   */
  survey?(hosts: () => readonly SurveyedHost[]): Promise<void>;

  /** Makes no request. Undefined if the source has nothing to do with this host. */
  coverage(host: HostRef): Coverage | undefined;

  /**
   * Reads now. It is asked every second or so, from the first missed heartbeat on, and never twice at once for a host.
   * Undefined as for `coverage`. Never rejects.
   */
  read(outage: Outage): Promise<Reading | undefined>;

  /**
   * Asks for a hard power-off, calling `guard` at the last moment. Only a later `read` shows that it happened.
   * R9: it throws `UnansweredError` if the request left and got no definite answer.
   */
  forceOff?(outage: Outage, guard: () => void): Promise<void>;

  /** After a survey: one result for each piece of equipment, such as a BMC. Never rejects. */
  check(needs: { forceOff: boolean }): Promise<CheckResult[]>;

  /** Reads its Secrets again. If that throws, the last good values stay in use. */
  reload?(): Promise<void>;

  /** Ends its sessions. */
  close(): Promise<void>;
}

export interface SourceContext {
  clock: Clock;
  log: Log;
  /** The infra cluster. */
  client: Pick<KubeClient, "get" | "list" | "listPages" | "versionOf" | "watch">;
  sources: Sources;
  /** Reports each call to its equipment, for metrics. `operation` comes from a small fixed set. */
  onCall(operation: string, seconds: number, failed: boolean): void;
}

/** All that the rest of the program knows of a kind of source. Its key in `index.ts` is its key in the config. */
export interface SourceType<Config> {
  schema: z.ZodType<Config>;
  /** What it needs in the infra cluster. */
  permissions(config: Config): Permission[];
  /** Reads its Secrets, and throws `ConfigError` if they are bad. It makes no call to its equipment. */
  create(config: Config, context: SourceContext): Promise<ProofSource>;
}
