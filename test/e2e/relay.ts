import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import { SERVICE_ADDRESS } from "../lab/certs.ts";
import type { Detour } from "../lab/infra.ts";

/** Carries TCP from nodes and pods to one of the lab's servers, which listen on loopback. */
export class Relay implements Detour {
  readonly url: string;
  readonly caPem: string;
  readonly #connections = new Map<Socket, Socket>();
  readonly #refused = new Set<string | undefined>();

  private constructor({ caPem }: Detour, port: number) {
    this.url = `https://${SERVICE_ADDRESS}:${port}`;
    this.caPem = caPem;
  }

  static async start(upstream: Detour, port: number): Promise<Relay> {
    const relay = new Relay(upstream, port);
    const server = createServer({ noDelay: true }, (near) => {
      if (relay.#refused.has(near.remoteAddress)) return near.destroy();
      const far = connect({ host: "127.0.0.1", port: Number(new URL(upstream.url).port), noDelay: true });
      const end = () => {
        if (relay.#connections.delete(near)) for (const socket of [near, far]) socket.destroy();
      };
      relay.#connections.set(near, far);
      near.on("error", end).on("close", end).pipe(far).on("error", end).pipe(near);
    });
    await once(server.listen(port, SERVICE_ADDRESS), "listening");
    return relay;
  }

  /** Connections from this address carry nothing more, and are not closed. New ones work once the result is called. */
  blackHole(address: string): () => void {
    for (const [near, far] of this.#connections) {
      if (near.remoteAddress !== address) continue;
      for (const socket of [near, far]) socket.unpipe().resume();
    }
    this.#refused.add(address);
    return () => this.#refused.delete(address);
  }
}
