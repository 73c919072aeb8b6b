/** TLS that trusts a server by its CA or by its thumbprint. */
import { Agent, type AgentOptions } from "node:https";
import type { Duplex } from "node:stream";
import { connect, type ConnectionOptions, type PeerCertificate, type TLSSocket } from "node:tls";
import { CONNECT_DEADLINE_MS } from "./tunnel.ts";

export class UntrustedError extends Error {
  override readonly name = "UntrustedError";
  /** Why no CA vouches for it. */
  readonly code: string;
  readonly thumbprint: string | undefined;

  constructor(code: string, thumbprint: string | undefined) {
    super(`its certificate is not trusted, and has another thumbprint (${thumbprint})`);
    this.code = code;
    this.thumbprint = thumbprint;
  }
}

/** Node skips `checkServerIdentity` when the chain fails, so the pin is compared before the socket is handed over. */
export class PinningAgent extends Agent {
  readonly #thumbprint: string | undefined;
  readonly #opening = new Set<TLSSocket>();

  /** `thumbprint` comes from `parseThumbprint`. */
  constructor(thumbprint: string | undefined, options: AgentOptions) {
    super(options);
    this.#thumbprint = thumbprint;
  }

  override createConnection(options: object, done?: (error: Error | null, socket: Duplex) => void): undefined {
    const socket: TLSSocket = connect({ ...(options as ConnectionOptions), rejectUnauthorized: false });
    const timer = setTimeout(() => socket.destroy(new Error("the TLS handshake timed out")), CONNECT_DEADLINE_MS);
    const failed = (error: Error): void => done?.(error, socket);
    const ended = (): void => {
      clearTimeout(timer);
      this.#opening.delete(socket);
    };
    this.#opening.add(socket);
    socket.once("error", failed).once("close", ended);
    socket.once("secureConnect", () => {
      ended();
      const { fingerprint, fingerprint256 }: Partial<PeerCertificate> = socket.getPeerCertificate();
      const pinned = [fingerprint, fingerprint256].some(
        (each) => each && each.replaceAll(":", "") === this.#thumbprint,
      );
      if (pinned || socket.authorized) done?.(null, socket.off("error", failed));
      else socket.destroy(new UntrustedError(String(socket.authorizationError), fingerprint256));
    });
    return undefined;
  }

  /** A handshake that hangs would keep the process from ending. */
  override destroy(): void {
    for (const socket of this.#opening) socket.destroy(new Error("the connection was closed"));
    super.destroy();
  }
}
