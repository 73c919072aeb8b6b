/** R10: what operators have asked for, and for how long that stood. */
import type { Request } from "../../src/cluster/nodevm.ts";
import type { Departure } from "./evidence.ts";
import type { Universe } from "./universe.ts";

interface Filed {
  node: string;
  request: Request;
  at: number;
  endedAt: number;
  /** The kubelet's first heartbeat after it was filed. */
  heardAt: number;
}

export class Requests {
  readonly #universe: Universe;
  readonly #all: Filed[] = [];

  constructor(universe: Universe) {
    this.#universe = universe;
    universe.api.nodevms.listeners.add(({ metadata: { name }, spec }, deleted) => {
      const { now } = universe.kernel;
      const request = deleted ? undefined : spec.request;
      const standing = this.#all.find((each) => each.node === name && each.endedAt === Infinity);
      if (standing?.request.id === request?.id) return;
      if (standing) standing.endedAt = now;
      if (request) this.#all.push({ node: name, request, at: now, endedAt: Infinity, heardAt: Infinity });
    });
  }

  heartbeat(node: string) {
    for (const each of this.#all)
      if (each.node === node) each.heardAt = Math.min(each.heardAt, this.#universe.kernel.now);
  }

  everAsked = (node: string, option?: keyof Request) =>
    this.#all.some((each) => each.node === node && (!option || each.request[option]));

  /** The request behind a write: it stood at a fresh read, and the sender had not been told of its end. */
  behind({ by, at, requests }: Departure, node: string, option?: keyof Request) {
    const from = by.evidence.oldestFresh(`nodevms/${node}`, at)?.from ?? at;
    return this.#all.find(
      ({ request, endedAt }) =>
        request.id === requests.get(node)?.id && endedAt >= from && (!option || request[option]),
    );
  }
}
