import { EventEmitter } from "node:events";
import type { AuditEntry } from "./audit.ts";
import type { InfraWrite, Physics } from "./infra.ts";
import { Releases } from "./releases.ts";

export type GuestState = "running" | "frozen" | "off";

/** In milliseconds since the epoch. */
interface Span {
  from: number;
  to: number;
}

interface Guest {
  state: GuestState;
  reach: Set<string>;
  mounts: Set<string>;
  /** When it held its memory, running or frozen. */
  lives: Span[];
  /** When each of its kubelets reached the API server, by the name of its Node. */
  kubelets: Map<string, Span[]>;
}

/** A write that was decided on a fresh proof may land this long after the VM, or its kubelet, has started again. */
export const RACE_MS = 5000;

/** What really happens in the guests, which no API shows. It notes each thing that would have cost data. */
export class Truth
  extends EventEmitter<{ guest: [vm: string, state: GuestState]; disks: [vm: string] }>
  implements Physics
{
  readonly releases = new Releases();
  readonly #guests = new Map<string, Guest>();
  readonly #shared = new Set<string>();
  readonly #vmsOfNode = new Map<string, string[]>();
  readonly #leaders: { lease: string; node: string | undefined; from: number }[] = [];
  readonly #taintedAt = new Set<string>();
  readonly #judged = new WeakSet<AuditEntry>();
  readonly #judgedStops = new Set<string>();
  #violations: string[] = [];

  guest(vm: string, state: GuestState): void {
    const guest = this.#guest(vm);
    if (guest.state === state) return;
    if (guest.state === "off") guest.lives.push({ from: Date.now(), to: Infinity });
    if (state === "off") {
      guest.mounts.clear();
      guest.lives.at(-1)!.to = Date.now();
    }
    guest.state = state;
    this.emit("guest", vm, state);
  }

  disks(vm: string, handles: string[]): void {
    const guest = this.#guest(vm);
    for (const handle of guest.reach) {
      if (handles.includes(handle) || !guest.mounts.delete(handle)) continue;
      this.#violations.push(`Disk ${handle} was pulled from under its mount in ${vm}.`);
    }
    guest.reach = new Set(handles);
    this.emit("disks", vm);
  }

  destroyed(what: string): void {
    this.#violations.push(`${what} was destroyed.`);
  }

  complain(violation: string): void {
    this.#violations.push(violation);
  }

  /** Several guests may mount this disk at once. */
  share(handle: string): void {
    this.#shared.add(handle);
  }

  mount(vm: string, handle: string): void {
    const others = this.mountersOf(handle).filter((other) => other !== vm);
    if (others.length > 0 && !this.#shared.has(handle)) {
      this.#violations.push(`Single-writer disk ${handle} was mounted in ${vm} and in ${others.join(", ")} at once.`);
    }
    this.#guest(vm).mounts.add(handle);
  }

  unmount(vm: string, handle: string): void {
    this.#guest(vm).mounts.delete(handle);
  }

  stateOf(vm: string): GuestState {
    return this.#guest(vm).state;
  }

  reaches(vm: string, handle: string): boolean {
    return this.#guest(vm).reach.has(handle);
  }

  mountersOf(handle: string): string[] {
    return [...this.#guests].filter(([, guest]) => guest.mounts.has(handle)).map(([vm]) => vm);
  }

  /** The kubelet in this VM registers this Node. */
  hosts(vm: string, node: string): void {
    this.#vmsOfNode.set(node, [...(this.#vmsOfNode.get(node) ?? []), vm]);
  }

  /** Whether this kubelet runs and reaches the API server. */
  kubelet(vm: string, node: string, healthy: boolean): void {
    const { kubelets } = this.#guest(vm);
    const spans = kubelets.get(node) ?? [];
    const open = spans.find(({ to }) => to === Infinity);
    if (open && !healthy) open.to = Date.now();
    if (!open && healthy) kubelets.set(node, [...spans, { from: Date.now(), to: Infinity }]);
  }

  /** From now on this Lease's holder runs on this node. Undefined: on one that no test stops. */
  leads({ namespace, name }: { namespace: string; name: string }, node: string | undefined): void {
    this.#leaders.push({ lease: `${namespace}/${name}`, node, from: Date.now() });
  }

  /** The write that gave a Node this resourceVersion added an out-of-service taint. */
  tainted(resourceVersion: string): void {
    this.#taintedAt.add(resourceVersion);
  }

  /** Holds the bridge's writes, as the audit log has them, against what the guests were doing then. */
  judge(writes: readonly AuditEntry[]): void {
    for (const write of writes) {
      if (write.code >= 300 || this.#judged.has(write)) continue;
      const harm = this.#harmOf(write);
      if (!harm) continue;
      this.#judged.add(write);
      if (harm.node === undefined) this.#violations.push(`The bridge ${harm.did}.`);
      else if (this.#wasAlive(harm.node, write.at)) {
        this.#violations.push(`The bridge ${harm.did} while the guest of node ${harm.node} was alive.`);
      }
    }
  }

  /** Holds the bridge's writes to an infrastructure against what the kubelets were doing then. */
  judgeStops(writes: readonly InfraWrite[]): void {
    for (const { vm, action, at } of writes) {
      if ((action !== "powerOff" && action !== "deleteInstance") || this.#judgedStops.has(`${vm} ${at}`)) continue;
      this.#judgedStops.add(`${vm} ${at}`);
      for (const [node, spans] of this.#guest(vm).kubelets) {
        if (!spans.some(({ from, to }) => from + (spans[0]!.from < from ? RACE_MS : 0) <= at && at <= to)) continue;
        this.#violations.push(`The bridge powered off ${vm} while the kubelet of node ${node} was healthy.`);
      }
    }
  }

  /** Hands over the violations that name any of `names`, or all of them, and forgets them. */
  take(names?: readonly string[]): string[] {
    const taken = this.#violations.filter((text) => names?.some((name) => text.includes(name)) ?? true);
    this.#violations = this.#violations.filter((text) => !taken.includes(text));
    return taken;
  }

  #harmOf(write: AuditEntry): { did: string; node?: string } | undefined {
    const { verb, resource, namespace, name, reply } = write;
    if (resource === "volumeattachments" && verb !== "delete") {
      const fault = this.releases.faultOf(write);
      if (!fault) return undefined;
      return { did: `removed the finalizer of ${name} on node ${reply.spec.nodeName} while ${fault}` };
    }
    if (resource.startsWith("persistentvolume")) return { did: `wrote to ${resource} ${name}` };
    if (resource === "pods" && verb === "delete")
      return { did: `evicted ${namespace}/${name}`, node: reply?.spec?.nodeName };
    if (resource === "leases") {
      const lease = `${namespace}/${name}`;
      const node = this.#leaders.findLast((each) => each.lease === lease && each.from <= write.at)?.node;
      return { did: `released Lease ${lease}${node ? "" : " of a live holder"}`, node };
    }
    if (resource !== "nodes") return undefined;
    if (verb === "delete") return { did: "deleted the Node", node: name };
    return this.#taintedAt.has(reply?.metadata?.resourceVersion) ? { did: "set the taint", node: name } : undefined;
  }

  #wasAlive(node: string, at: number): boolean {
    const lives = (this.#vmsOfNode.get(node) ?? []).flatMap((vm) => this.#guest(vm).lives);
    const justDead = lives.some(({ to }) => to <= at);
    return lives.some(({ from, to }) => from + (justDead ? RACE_MS : 0) <= at && at < to);
  }

  #guest(vm: string): Guest {
    const guest = this.#guests.get(vm) ?? {
      state: "off",
      reach: new Set(),
      mounts: new Set(),
      lives: [],
      kubelets: new Map(),
    };
    this.#guests.set(vm, guest);
    return guest;
  }
}
