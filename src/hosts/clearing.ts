/** Takes a fenced host's VMs off it, side by side. `watch-hosts` and `fence` both use it. */
import { PODS } from "../cluster/objects.ts";
import { ignoring } from "../kube/errors.ts";
import type { Clock } from "../support/clock.ts";
import { StaleError } from "../support/errors.ts";
import { plural } from "../support/text.ts";
import type { InfraClient } from "./cache.ts";
import { beginRead } from "./freshness.ts";
import { listGuests, readGuest } from "./guests.ts";
import { awaitsNeighbour, decideGuest, type Guest, type GuestAction, hasDisks, isClear } from "./policy/guest.ts";
import { strayDisks } from "./policy/guest.ts";
import type { HostsPolicy } from "./policy/settings.ts";

const VMI_CALLS = { apiVersion: "subresources.kubevirt.io/v1", plural: "virtualmachineinstances" };
/** VMs are not watched. Each VM that waits lengthens the pause, which bounds the requests a second. */
const POLL_MS = { least: 200, eachVm: 20 };

export interface ClearingOptions {
  client: InfraClient;
  clock: Clock;
  policy: HostsPolicy;
  host: string;
  /** Only these VMs, and not all of the host's. */
  only?: { namespace: string; vms: readonly string[] };
  /** Reads the host anew, and throws `StaleError` unless the fence stands. Gives the guard for one write. */
  confirm(): Promise<() => void>;
  /** A step has been taken, or has failed with `error`. */
  onStep(guest: Guest, action: GuestAction, startedAt: number, error?: unknown): void;
}

export interface Progress {
  /** What is left, in a sentence. Undefined when the host has no VM's pod any more. */
  left: string | undefined;
  recheckInMs: number;
  /** The first failure. The other VMs have gone on regardless. */
  error?: unknown;
}

interface Memory {
  namespace: string;
  hadDisks: boolean;
  clearSince: number | undefined;
  tried: Set<string>;
}

export class Clearing {
  readonly #options: ClearingOptions;
  readonly #since: number;
  readonly #memory = new Map<string, Memory>();
  #confirming: Promise<() => void> | undefined;

  constructor(options: ClearingOptions) {
    this.#options = options;
    this.#since = options.clock.now();
  }

  /** At most one step for each VM. */
  async advance(): Promise<Progress> {
    const { client, host, only } = this.#options;
    const listed = await listGuests(client, host, only?.namespace);
    const guests = listed.filter(({ name }) => only?.vms.includes(name) ?? true);
    const reads = guests.map((pods) => readGuest(client, host, pods));
    const read = (await Promise.allSettled(reads)).flatMap((each) => (each.status === "fulfilled" ? [each.value] : []));
    for (const guest of read) this.#memoryOf(guest).hadDisks ||= hasDisks(guest);
    const uncleared = read.filter((guest) => !isClear(guest)).map(({ namespace }) => namespace);
    const steps = reads.map((read) => read.then((guest) => this.#advance(guest, uncleared.includes(guest.namespace))));
    const results = await Promise.allSettled(steps);
    const states = results.map((each) => (each.status === "fulfilled" ? each.value : undefined));
    const awaited = states.filter((state) => state === "tenant").length;
    const forTenant = awaited > 0 ? ` ${awaited} of them wait for a tenant to take their disks out.` : "";
    return {
      left: guests.length > 0 ? `Freeing ${plural(guests.length, "VM")}.${forTenant}` : undefined,
      recheckInMs: states.includes("acted") ? POLL_MS.eachVm : POLL_MS.least + POLL_MS.eachVm * guests.length,
      error: results.find((each) => each.status === "rejected")?.reason,
    };
  }

  #memoryOf({ namespace, launcher }: Guest): Memory {
    const key = launcher?.uid ?? namespace;
    const memory = this.#memory.get(key) ?? { namespace, hadDisks: false, clearSince: undefined, tried: new Set() };
    this.#memory.set(key, memory);
    return memory;
  }

  async #advance(guest: Guest, neighbourWaits: boolean): Promise<"acted" | "tenant" | "release"> {
    const { clock, policy } = this.#options;
    const [memory, now] = [this.#memoryOf(guest), clock.now()];
    const beside = [...this.#memory.values()].filter(({ namespace }) => namespace === guest.namespace);
    const mixed = beside.some(({ hadDisks }) => hadDisks !== memory.hadDisks);
    const ofHost = { neighbourWaits, mixed, fencedForMs: now - this.#since };
    memory.clearSince = isClear(guest) && !awaitsNeighbour(ofHost) ? (memory.clearSince ?? now) : undefined;
    const history = { ...memory, ...ofHost, clearForMs: now - (memory.clearSince ?? now) };
    const step = decideGuest(guest, history, policy);
    if (step.do === "wait") return step.for;
    try {
      if (step.do === "deletePods") await this.#deletePods(step.pods);
      else if (!(await this.#unplug(guest, step.volumes, memory))) return "acted";
      this.#options.onStep(guest, step, now);
    } catch (error) {
      if (!(error instanceof StaleError)) this.#options.onStep(guest, step, now, error);
      throw error;
    }
    return "acted";
  }

  /** Steps that begin together share a read. With one each, many VMs' reads would grow old in the client's queue. */
  #confirm(): Promise<() => void> {
    return (this.#confirming ??= Promise.resolve().then(() => {
      this.#confirming = undefined;
      return this.#options.confirm();
    }));
  }

  async #deletePods(pods: Guest["attachmentPods"]): Promise<void> {
    for (const { namespace, name, uid } of pods) {
      const options = { preconditions: { uid }, gracePeriodSeconds: 0, guard: await this.#confirm() };
      await this.#options.client.delete(PODS, { namespace, name }, options).catch(ignoring("notFound", "conflict"));
    }
  }

  /** False if none was accepted. That only costs time: the disks then leave with the VMI. */
  async #unplug(guest: Guest, volumes: readonly string[], { tried }: Memory): Promise<boolean> {
    const { client, clock, host } = this.#options;
    const { namespace, name, vmi, launcher } = guest;
    let accepted = false;
    for (const volume of volumes) {
      // R6: the call takes no precondition, and reaches whichever VMI has the name.
      const assertFresh = beginRead(clock);
      const reread = readGuest(client, host, { namespace, name, vmiUid: vmi?.uid, launcher, attachmentPods: [] });
      const [assertFenced, now] = await Promise.all([this.#confirm(), reread]);
      if (!strayDisks(now).includes(volume)) continue;
      const guard = (): void => {
        assertFenced();
        assertFresh();
      };
      tried.add(volume);
      const call = client.put(VMI_CALLS, { namespace, name, subresource: "removevolume" }, { name: volume }, { guard });
      // Declarative hot-plug refuses the call, and mirrors the spec by itself.
      accepted = (await call.then(() => true, ignoring("invalid", "conflict", "notFound", "denied"))) ?? accepted;
    }
    return accepted;
  }
}
