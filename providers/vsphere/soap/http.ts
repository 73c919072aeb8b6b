/** HTTPS to one vCenter, verified by CA or by thumbprint. */
import { Agent } from "node:https";
import { type AxiosInstance, create } from "axios";
import { messageOf } from "../../../src/support/errors.ts";
import { PinningAgent } from "../../../src/support/pinning.ts";
import { proxyFor } from "../../../src/support/proxy.ts";
import { redact } from "../../../src/support/secrets.ts";
import { throughProxy } from "../../../src/support/tunnel.ts";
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

export class Http {
  readonly #endpoint: string;
  readonly #agent: Agent;
  readonly #axios: AxiosInstance;

  constructor({ endpoint, insecure, ca, thumbprint }: Settings) {
    this.#endpoint = endpoint;
    const agent =
      thumbprint && !insecure
        ? new PinningAgent(thumbprint, { ...AGENT_OPTIONS, ca })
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
