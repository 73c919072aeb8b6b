/** What this process has seen of each host: when it was heard, and which fences on it have lapsed by that. */
import { isNewer } from "../../src/kube/store.ts";
import type { Clock } from "../../src/support/clock.ts";
import { MARKED_NOT_READY_MS, READY_AFTER_DEATH_MS } from "./fences.ts";
import type { StoredFence } from "./memory.ts";
import type { FenceKind, Host } from "./model.ts";

interface Entry {
  host: Host;
  heartbeatAt: number | undefined;
  steadySince: number;
  fences: Partial<Record<FenceKind, Fence>>;
  /** The host's last version from before each kind's present fence. */
  unfenced: Partial<Record<FenceKind, string>>;
  /** The next state counts, whatever its version. */
  rewound?: boolean;
}

type Fence = Omit<StoredFence, "host" | "kind"> & { seenAt: number };

/** A quick reboot may change only the last. */
const STEADY = ["ready", "readyChanged", "bootId"] as const;

export class HostHistory {
  readonly #clock: Clock;
  readonly #kinds: readonly FenceKind[];
  readonly #onDisproof: () => void;
  readonly #entries = new Map<string, Entry>();

  /** `onDisproof` is called when a host that counted as fenced is heard from. */
  constructor(clock: Clock, trustTaint: boolean, onDisproof: () => void) {
    this.#clock = clock;
    this.#kinds = trustTaint ? ["annotation", "taint"] : ["annotation"];
    this.#onDisproof = onDisproof;
  }

  newest(name: string): Host | undefined {
    return this.#entries.get(name)?.host;
  }

  /** When we last saw its heartbeat change, and since when we know its readiness not to have. */
  times(name: string): { heartbeatAt: number | undefined; steadySince: number | undefined } {
    const entry = this.#entries.get(name);
    return { heartbeatAt: entry?.heartbeatAt, steadySince: entry?.steadySince };
  }

  note(host: Host): void {
    const [last, now] = [this.#entries.get(host.name), this.#clock.now()];
    if (last && !last.rewound && !isNewer(host.version, last.host.version)) return;
    const before = last?.rewound ? undefined : last;
    const beat = before !== undefined && host.heartbeat !== undefined && host.heartbeat !== before.host.heartbeat;
    const steady = before !== undefined && STEADY.every((key) => before.host[key] === host[key]);
    const entry: Entry = {
      host,
      heartbeatAt: beat ? now : before?.heartbeatAt,
      steadySince: steady ? before.steadySince : now,
      fences: {},
      unfenced: { ...before?.unfenced },
    };
    this.#entries.set(host.name, entry);
    for (const kind of this.#kinds) {
      if (carries(host, kind)) entry.fences[kind] = this.#fence(kind, entry, last);
      else entry.unfenced[kind] = host.version;
    }
    const counted = last && !last.host.ready && Object.values(last.fences).some(({ lapsed }) => !lapsed);
    if (counted && (beat || host.ready) && host.bootId === last.host.bootId) this.#onDisproof();
  }

  /** The host is Ready at this moment, and not only in a cache that has fallen behind. */
  noteStillReady(name: string): void {
    for (const fence of Object.values(this.#entries.get(name)?.fences ?? {})) {
      if (this.#clock.now() - fence.seenAt >= READY_AFTER_DEATH_MS) fence.lapsed = true;
    }
  }

  /** How much longer it has to stay Ready for a fence on it to lapse. */
  lapsesInMs(name: string): number | undefined {
    const entry = this.#entries.get(name);
    const standing = Object.values(entry?.host.ready ? entry.fences : {}).filter(({ lapsed }) => !lapsed);
    const left = standing.map(({ seenAt }) => seenAt + READY_AFTER_DEATH_MS - this.#clock.now());
    return left.filter((ms) => ms > 0).sort((a, b) => a - b)[0];
  }

  /** How much longer it may show Ready because whoever has just recorded a fence has yet to say otherwise. */
  markedInMs(name: string): number | undefined {
    const { host, fences } = this.#entries.get(name) ?? {};
    const fence = host?.ready && host.declaredBy !== undefined ? fences?.annotation : undefined;
    const left = fence && !fence.lapsed ? fence.seenAt + MARKED_NOT_READY_MS - this.#clock.now() : 0;
    return left > 0 ? left : undefined;
  }

  /** This state of a host, less each fence that has lapsed or has since been taken off. */
  vet(host: Host): Host {
    if (!host.declaredFenced && !host.outOfService) return host;
    const entry = this.#entries.get(host.name);
    const present = this.#kinds.filter((kind) => {
      const unfenced = entry?.unfenced[kind];
      return carries(host, kind) && entry?.fences[kind] && (unfenced === undefined || isNewer(host.version, unfenced));
    });
    const lapsed = present.filter((kind) => entry?.fences[kind]?.lapsed);
    const counts = (kind: FenceKind): boolean => present.includes(kind) && !lapsed.includes(kind);
    return { ...host, declaredFenced: counts("annotation"), outOfService: counts("taint"), lapsed };
  }

  /** Takes in what an earlier process saw. It can only make a fence lapse, so a tenant's edit proves nothing. */
  recall(memory: readonly StoredFence[]): void {
    for (const stored of memory) {
      const entry = this.#entries.get(stored.host);
      const [fence, unfenced] = [entry?.fences[stored.kind], entry?.unfenced[stored.kind]];
      if (!entry || !fence || isWrittenAnew(entry.host, stored.kind, stored)) continue;
      if (unfenced !== undefined && !isNewer(stored.version, unfenced)) continue;
      const beat = isNewer(entry.host.version, stored.version) && entry.host.heartbeat !== stored.heartbeat;
      if (stored.lapsed || beat) fence.lapsed = true;
      // Its earliest version keeps the memory's text the same from one leader to the next.
      if (isNewer(fence.version, stored.version)) [fence.version, fence.heartbeat] = [stored.version, stored.heartbeat];
    }
  }

  /** It changes when a fence comes, lapses or goes, and not with each heartbeat. */
  toRemember(hosts: readonly string[], memory: readonly StoredFence[]): StoredFence[] {
    return [...new Set(hosts)].sort().flatMap((host) =>
      this.#kinds.flatMap((kind) => {
        const entry = this.#entries.get(host);
        const fence = entry?.fences[kind];
        if (fence) {
          const { version, heartbeat, writtenAt, lapsed } = fence;
          return { host, kind, version, heartbeat, writtenAt, lapsed };
        }
        const stored = memory.find((each) => each.host === host && each.kind === kind);
        return stored && !(entry && isNewer(entry.host.version, stored.version)) ? stored : [];
      }),
    );
  }

  forget(name: string): void {
    this.#entries.delete(name);
  }

  rewind(): void {
    for (const entry of this.#entries.values()) entry.rewound = true;
  }

  #fence(kind: FenceKind, { host, unfenced }: Entry, last: Entry | undefined): Fence {
    let known = last?.fences[kind];
    if (last && known && isWrittenAnew(host, kind, known)) {
      known = undefined;
      if (!last.rewound) unfenced[kind] = last.host.version;
    }
    const { version, heartbeat, ready, dates } = host;
    const fence = { ...(known ?? { version, heartbeat, seenAt: this.#clock.now() }), writtenAt: dates?.[kind]?.at };
    const cameBack = known !== undefined && ready && !last?.host.ready;
    // A backup can bring back a fence that was taken off, on a Node that has been Ready since.
    const restored = !known && last !== undefined && isNewer(last.host.version, version);
    const heard = dates?.[kind]?.heardLater === true || heartbeat !== fence.heartbeat || cameBack;
    return heard || restored ? { ...fence, lapsed: true } : fence;
  }
}

function carries(host: Host, kind: FenceKind): boolean {
  return kind === "annotation" ? host.declaredFenced : host.outOfService;
}

function isWrittenAnew({ dates }: Host, kind: FenceKind, { writtenAt }: Pick<Fence, "writtenAt">): boolean {
  const date = dates?.[kind];
  return date?.exact === true && writtenAt !== undefined && date.at > writtenAt;
}
