/** What an inspection reads, and what it makes of that. */
import type { Doubt as BaseDoubt, Verdict as BaseVerdict } from "../../src/provider/interface.ts";
import type { Boot, Process } from "./boots.ts";
import type { EndProof } from "./memory.ts";
import type { Host, Launcher, Vm, Vmi } from "./model.ts";
import type { Denied } from "./port.ts";

/** Undefined when the host's Node does not exist. */
export type ObservedHost = (Host & { heartbeatAt: number | undefined; steadySince?: number }) | undefined | Denied;

export interface Doubt extends BaseDoubt {
  /** The hosts whose next heartbeat may end the doubt. */
  awaits?: readonly string[];
}

export type Standing = { ended: EndProof; evidence: string } | { ended?: undefined; doubt: Doubt };

export interface Snapshot {
  namespace: string;
  /** `namespace/name`, for messages. */
  label: string;
  /** `-n namespace name`, for commands. */
  target: string;
  /** Only if they are the very VM that was asked about, and not a later one of its name. */
  vm: Vm | undefined;
  vmi: Vmi | undefined;
  /** In place of `vmi`: an instance that is stalled or ending before any host has taken it, and so has no qemu. */
  unstarted: Vmi | undefined;
  /** When we last saw the VM change. */
  changedAt: number | undefined;
  launchers: readonly Launcher[];
  host(name: string): ObservedHost;
  /** Oldest first. */
  boots: readonly Boot[];
  /** The VMI's boot, or with no VMI the last one that we know this VM to have had, and that may have run. */
  last: Boot | undefined;
  /** The last one, whether it ran or not. */
  newest: Boot | undefined;
  now: number;
  /** When the read of the VMI was answered. A cached snapshot has none. */
  readAt?: number;
  /** What a later VM of the name holds, as far as the watch has yet to show it. */
  unwatched?: readonly string[];
}

/** What the reads beyond the VM's own objects showed. */
export interface Surroundings {
  /** Why we know that this is the right place to miss the VM in. */
  control?: string;
  /** The memory has the VM in this very namespace. That is no control, but lets `confirmFenced` be one. */
  onRecord?: boolean;
  /** Only its name ties the VM to the node, and nothing shows that this is the cluster's namespace. */
  namesake?: boolean;
  /** Given when `scanNeeded` asks for it. */
  scan?: { evidence: readonly string[]; doubt?: undefined } | { doubt: Doubt };
}

export type Verdict = BaseVerdict & Pick<Doubt, "awaits">;

export interface Judged {
  boot: Boot;
  process: Process;
  pod: Launcher | undefined;
  standing: Standing;
}
