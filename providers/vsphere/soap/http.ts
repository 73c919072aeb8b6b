/** HTTPS to one vCenter, verified by CA or by thumbprint. */
import { Agent } from "node:https";
import type { Duplex } from "node:stream";
import { connect, type ConnectionOptions, type PeerCertificate, type TLSSocket } from "node:tls";
import { type AxiosInstance, create } from "axios";
import { messageOf } from "../../../src/support/errors.ts";
import { proxyFor } from "../../../src/support/proxy.ts";
import { redact } from "../../../src/support/secrets.ts";
import { CONNECT_DEADLINE_MS, throughProxy } from "../../../src/support/tunnel.ts";
import type { Settings } from "../config/settings.ts";
import { VSphereError } from "../port.ts";

const LARGEST_REPLY_BYTES = 64 * 1024 * 1024;
const AGENT_OPTIONS = { keepAlive: true, maxFreeSockets: 32, timeout: 45_000, noDelay: true };

export interface HttpRequest {
  path: string;
  /** Makes it a POST. */
  body?: string;
  headers?: Record<string, string>;
  deadlineMs: number;
  signal?: AbortSignal;
}

/** Node skips `checkServerIdentity` when the chain fails, so the pin is compared before the socket is handed over. */
class PinningAgent extends Agent {
  readonly #thumbprint: string;

  constructor(thumbprint: string, ca: string | undefined) {
    super({ ...AGENT_OPTIONS, ca });
    this.#thumbprint = thumbprint;
  }

  override createConnection(options: object, done?: (error: Error | null, socket: Duplex) => void): undefined {
    const socket: TLSSocket = connect({ ...(options as ConnectionOptions), rejectUnauthorized: false });
    const timer = setTimeout(() => socket.destroy(new Error("the TLS handshake timed out")), CONNECT_DEADLINE_MS);
    const failed = (error: Error): void => done?.(error, socket);
    socket.once("error", failed).once("close", () => clearTimeout(timer));
    socket.once("secureConnect", () => {
      clearTimeout(timer);
      const { fingerprint, fingerprint256 }: Partial<PeerCertificate> = socket.getPeerCertificate();
      const pinned = [fingerprint, fingerprint256].some((each) => each?.replaceAll(":", "") === this.#thumbprint);
      if (pinned || socket.authorized) done?.(null, socket.off("error", failed));
      else socket.destroy(new Error(`its certificate is not trusted, and has another thumbprint (${fingerprint256})`));
    });
    return undefined;
  }
}

export class Http {
  readonly #endpoint: string;
  readonly #agent: Agent;
  readonly #axios: AxiosInstance;

  constructor({ endpoint, insecure, ca, thumbprint }: Settings) {
    this.#endpoint = endpoint;
    const agent =
      thumbprint && !insecure
        ? new PinningAgent(thumbprint, ca)
        : new Agent({ ...AGENT_OPTIONS, ca, rejectUnauthorized: !insecure });
    this.#agent = throughProxy(agent, proxyFor(new URL(`https://${endpoint}`)));
    this.#axios = create({
      adapter: "http",
      baseURL: `https://${endpoint}`,
      httpsAgent: this.#agent,
      // The agent leads through the proxy, so that the thumbprint is checked there too.
      proxy: false,
      maxRedirects: 0,
      maxContentLength: LARGEST_REPLY_BYTES,
      responseType: "text",
      validateStatus: null,
      headers: { "User-Agent": "nodebridge" },
    });
  }

  async send(request: HttpRequest): Promise<{ status: number; body: string; cookies: string[] }> {
    const { path, body, headers, deadlineMs, signal } = request;
    const abort = new AbortController();
    const stop = (): void => abort.abort();
    const timer = setTimeout(stop, deadlineMs);
    if (signal?.aborted) stop();
    signal?.addEventListener("abort", stop);
    try {
      const method = body === undefined ? "GET" : "POST";
      const reply = await this.#axios.request<string>({ url: path, method, data: body, headers, signal: abort.signal });
      return { status: reply.status, body: reply.data, cookies: reply.headers["set-cookie"] ?? [] };
    } catch (error) {
      // An axios error carries the request, with its password and cookie. Only the message leaves here.
      const late = abort.signal.aborted;
      const problem = late
        ? `gave no answer in ${deadlineMs / 1000} s`
        : `can't be reached: ${redact(messageOf(error))}`;
      throw new VSphereError(`${this.#endpoint} ${problem}`, { transient: !late });
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", stop);
    }
  }

  close(): void {
    this.#agent.destroy();
  }
}
