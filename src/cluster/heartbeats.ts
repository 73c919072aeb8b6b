import type { CallReport } from "../kube/client.ts";
import type { Store } from "../kube/store.ts";
import type { Clock } from "../support/clock.ts";
import { ApiHealth } from "./api-health.ts";
import { DEFAULT_RENEWAL_MS, type LeaseInfo, type NodeInfo } from "./objects.ts";

export interface Kubelet {
  /**
   * `beating`: it renewed its Lease or posted its status within the last interval and grace. `silent`: it has done
   * neither for that long while the API server answered, and a fresh read agreed. `undecided`: we have not listened for
   * long enough to say.
   */
  state: "beating" | "undecided" | "silent";
  /** How long it has not been heard while the API server answered. */
  quietForMs: number;
  /** How long that must last to count as silent. Longer while the API server is slow. */
  limitMs: number;
  /** For reports: when a silent kubelet was last heard, in milliseconds since the epoch, if that is known. */
  heardAt?: number;
}

interface LastHeartbeat {
  /** When the kubelet was last heard, or first seen: by our clock, and by `ApiHealth`'s. */
  at: number;
  since: number;
  moved: boolean;
  limitMs: number;
  silent: boolean;
  /** The last seen of each, which outlives its object. */
  renewal?: string;
  postedAt?: string;
}

/** The part of a store of Nodes that shows their status posts. */
interface Posts {
  get(name: string): Pick<NodeInfo, "postedAt"> | undefined;
  onChange(listener: (node: Pick<NodeInfo, "name" | "postedAt"> | undefined) => void): void;
}

/** Flags a part of a mark that is remembered, and no longer in the cluster. */
const GONE = "~";

/** Whether the kubelet was heard between two of `Heartbeats.mark`, which may come from different processes. */
export function heardBetween(earlier: string, later: string): boolean {
  const before = earlier.replaceAll(GONE, "").split("/");
  return later.split("/").some((part, index) => {
    const value = part.replace(GONE, "");
    // A process that started after the Node or the Lease was deleted lacks that part.
    if (value === "" || (part !== value && !before[index])) return false;
    return value !== before[index];
  });
}

/** Judges kubelets by when their Leases and status change, on our own clock. Timestamps are only compared. */
export class Heartbeats {
  readonly #clock: Clock;
  readonly #api: ApiHealth;
  readonly #leases: Store<LeaseInfo>;
  readonly #nodes: Posts;
  readonly #graceMs: number;
  readonly #last = new Map<string, LastHeartbeat>();
  #healthySince: number;
  #listening = false;
  #relisting = false;
  #restored = false;
  #watchDown = false;

  constructor(leases: Store<LeaseInfo>, nodes: Posts, clock: Clock, graceMs: number) {
    this.#clock = clock;
    this.#api = new ApiHealth(clock);
    this.#leases = leases;
    this.#nodes = nodes;
    this.#graceMs = graceMs;
    this.#healthySince = this.#api.now();
    leases.onChange((lease) => {
      if (!lease) return;
      // Its version also moves when someone edits it, or when it goes with its Node.
      const renewal = lease.renewedAt ?? lease.version;
      if (renewal === this.#last.get(lease.name)?.renewal) return;
      this.#hear(lease.name, { renewal, limitMs: lease.renewalMs + graceMs });
    });
    nodes.onChange((node) => {
      if (!node?.postedAt || node.postedAt === this.#last.get(node.name)?.postedAt) return;
      this.#hear(node.name, { postedAt: node.postedAt });
    });
  }

  /** The lists are in: from here on, a change is a heartbeat. */
  listen(): void {
    this.#listening = true;
    this.#relisting = false;
    this.interrupt();
  }

  /** etcd was restored. Every kubelet is undecided until `listen`, and what the new lists change is no heartbeat. */
  startAfresh(): void {
    this.#listening = false;
    this.#relisting = true;
    this.#restored = true;
    this.#last.clear();
  }

  /** Takes every call of ours to the API server, answered or not. */
  noteCall(report: CallReport): void {
    if (this.#api.note(report)) this.interrupt();
  }

  /** An API server that fails us may be failing the kubelets, so silence counts anew from here. */
  interrupt(): void {
    this.#healthySince = this.#api.now();
  }

  /** No silence counts while the watch of the Leases is down. */
  setWatchDown(watchDown: boolean): void {
    if (this.#watchDown) this.interrupt();
    this.#watchDown = watchDown;
  }

  of(node: string): Kubelet {
    const last = this.#lastOf(node);
    const limitMs = last.limitMs + this.#api.slackMs;
    const quietForMs =
      this.#watchDown || this.#relisting ? 0 : this.#api.now() - Math.max(last.since, this.#healthySince);
    const beating = last.moved && this.#clock.now() - last.at < limitMs;
    if (last.silent) return { state: "silent", quietForMs, limitMs, heardAt: this.#heardAt(node, last) };
    return { state: beating ? "beating" : "undecided", quietForMs, limitMs };
  }

  /** Names the kubelet's last heartbeat. Compare two with `heardBetween`. */
  mark(node: string): string {
    const { renewal = "", postedAt = "" } = this.#last.get(node) ?? {};
    const part = (value: string, present: unknown): string => (value === "" || present ? value : GONE + value);
    return `${part(renewal, this.#leases.get(node))}/${part(postedAt, this.#nodes.get(node)?.postedAt)}`;
  }

  /** Quiet for long enough, and waiting for a fresh read to confirm it. */
  isOverdue(node: string): boolean {
    const { state, quietForMs, limitMs } = this.of(node);
    return state !== "silent" && quietForMs >= limitMs;
  }

  /** `read` must put the Lease and the Node into their stores. A kubelet overdue before and after it is silent. */
  async confirm(node: string, read: () => Promise<unknown>): Promise<void> {
    const overdue = this.isOverdue(node);
    await read();
    if (overdue && this.isOverdue(node)) this.#lastOf(node).silent = true;
  }

  /** For a process that takes no step, on a live leader's word. The next heartbeat ends it. */
  takeAsSilent(node: string): void {
    this.#lastOf(node).silent = true;
  }

  /** Not while the Node exists, or its next change would pass for a status post. */
  forget(node: string): void {
    if (!this.#nodes.get(node)) this.#last.delete(node);
  }

  /** By our clock if we heard it, and otherwise by the API server's. A node's own clock may be hours out. */
  #heardAt(node: string, { moved, at, postedAt = "" }: LastHeartbeat): number | undefined {
    if (moved) return this.#clock.wall() - (this.#clock.now() - at);
    const { storedAt, renewedAt = "" } = this.#leases.get(node) ?? {};
    if (!storedAt || this.#restored) return undefined;
    return Date.parse(storedAt) + Math.max(0, Date.parse(postedAt) - Date.parse(renewedAt) || 0);
  }

  #hear(node: string, change: Partial<LastHeartbeat>): void {
    const heard = { at: this.#clock.now(), since: this.#api.now(), moved: this.#listening, silent: false };
    Object.assign(this.#lastOf(node), heard, change);
  }

  #lastOf(node: string): LastHeartbeat {
    let last = this.#last.get(node);
    if (!last) {
      const limitMs = DEFAULT_RENEWAL_MS + this.#graceMs;
      last = { at: this.#clock.now(), since: this.#api.now(), moved: false, limitMs, silent: false };
      this.#last.set(node, last);
    }
    return last;
  }
}
