import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import { messageOf } from "../support/errors.ts";
import { throughProxy } from "../support/tunnel.ts";
import type { Connection, Credentials } from "./connection.ts";
import { KubeError } from "./errors.ts";

export interface Exchange {
  method: string;
  /** With its query. */
  path: string;
  body?: string;
  contentType?: string;
  /** For the whole exchange, body included. A wait for credentials before it gets as long again. */
  deadlineMs: number;
  signal?: AbortSignal;
  /** Runs at the last moment before the request leaves, and stops it by throwing. */
  guard?: () => void;
  /** Gets the `Date` of a 2xx reply, in milliseconds since the epoch, or NaN. */
  onDate?: (ms: number) => void;
}

const CREDENTIALS_LIFE_MS = 10_000;
/** Lets a plugin with the same deadline fail first, since its own error says more. */
const PLUGIN_SLACK_MS = 100;
const LARGEST_MESSAGE_CHARS = 128 * 1024 * 1024;
// Below the idle limit of common load balancers, which drop a connection silently.
const AGENT_OPTIONS = { keepAlive: true, timeout: 45_000, maxFreeSockets: 32, noDelay: true };

/** HTTP to one API server over kept-alive connections, with a deadline on everything. */
export class Transport {
  #connection: Connection;
  #credentials: { value: Promise<Credentials>; at: number } | undefined;
  /** By protocol and proxy. */
  readonly #agents = new Map<string, http.Agent>();

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  get connection(): Connection {
    return this.#connection;
  }

  use(connection: Connection): void {
    this.#connection = connection;
    this.#credentials = undefined;
  }

  close(): void {
    for (const agent of this.#agents.values()) agent.destroy();
  }

  /** The parsed body of a 2xx reply, or undefined if it has none. Anything else throws. */
  async json(exchange: Exchange): Promise<unknown> {
    const text = await this.#exchange(exchange, (reply) => this.#text(exchange, reply));
    return text === "" ? undefined : this.#parse(exchange, text);
  }

  /** Hands over each line of a streamed reply, parsed, until the server ends it. */
  stream(exchange: Exchange, onOpen: () => void, onLine: (value: unknown) => void): Promise<void> {
    return this.#exchange(exchange, async (reply) => {
      onOpen();
      let rest = "";
      for await (const chunk of reply as AsyncIterable<string>) {
        const lines = (rest + chunk).split("\n");
        rest = this.#bounded(exchange, lines.pop() ?? "");
        for (const line of lines) if (line !== "") onLine(this.#parse(exchange, line));
      }
    });
  }

  async #exchange<T>(exchange: Exchange, read: (reply: IncomingMessage) => Promise<T>): Promise<T> {
    const { proxy, onRefused, ...credentials } = await this.#currentCredentials(exchange);
    exchange.guard?.();
    const secure = this.#connection.server.startsWith("https:");
    const headers = {
      ...(credentials.headers as Record<string, string> | undefined),
      // KubeVirt answers 406 to a subresource call that does not accept */*.
      accept: "application/json, */*",
      "user-agent": "nodebridge",
      ...(exchange.body === undefined
        ? {}
        : { "content-type": exchange.contentType, "content-length": Buffer.byteLength(exchange.body) }),
    };
    const agent = this.#agent(secure, proxy);
    const options = { ...credentials, agent, headers, method: exchange.method, signal: exchange.signal };
    let timer: NodeJS.Timeout | undefined;
    let late = false;
    try {
      const reply = await new Promise<IncomingMessage>((resolve, reject) => {
        const request = (secure ? https : http).request(this.#connection.server + exchange.path, options, resolve);
        timer = setTimeout(() => {
          late = true;
          request.destroy(new Error("deadline"));
          // A request that still waits for a proxy's tunnel reports nothing until it has one.
          reject(new Error("deadline"));
        }, exchange.deadlineMs);
        request.on("error", reject).end(exchange.body);
      });
      reply.setEncoding("utf8");
      const status = reply.statusCode ?? 0;
      if (status >= 200 && status < 300) {
        exchange.onDate?.(Date.parse(reply.headers.date ?? ""));
        return await read(reply);
      }
      if (status === 401) {
        onRefused?.();
        this.#credentials = undefined;
      }
      const body = parseOrNothing(await this.#text(exchange, reply));
      throw KubeError.fromReply(this.#name(exchange), status, body, reply.headers["retry-after"]);
    } catch (error) {
      if (error instanceof KubeError) throw error;
      if (!late) throw KubeError.fromFailure(this.#name(exchange), error);
      this.#dropIdleSockets();
      throw new KubeError("timeout", `${this.#name(exchange)} got no answer in ${exchange.deadlineMs / 1000} s`);
    } finally {
      clearTimeout(timer);
    }
  }

  #agent(secure: boolean, proxy: URL | undefined): http.Agent {
    const key = `${secure} ${proxy?.href}`;
    const agent = this.#agents.get(key) ?? throughProxy(new (secure ? https : http).Agent(AGENT_OPTIONS), proxy);
    this.#agents.set(key, agent);
    return agent;
  }

  /** What silenced one connection has usually silenced its idle neighbours too. */
  #dropIdleSockets(): void {
    for (const agent of this.#agents.values()) {
      for (const socket of Object.values(agent.freeSockets).flat()) socket?.destroy();
    }
  }

  async #currentCredentials(exchange: Exchange): Promise<Credentials> {
    const now = performance.now();
    if (!this.#credentials || now - this.#credentials.at > CREDENTIALS_LIFE_MS) {
      this.#credentials = { value: this.#connection.credentials(), at: now };
    }
    try {
      return await inTime(this.#credentials.value, exchange);
    } catch (error) {
      this.#credentials = undefined;
      throw new KubeError("unauthorized", `${this.#name(exchange)} has no credentials: ${messageOf(error)}`);
    }
  }

  async #text(exchange: Exchange, reply: IncomingMessage): Promise<string> {
    let text = "";
    for await (const chunk of reply as AsyncIterable<string>) text = this.#bounded(exchange, text + chunk);
    return text;
  }

  #bounded(exchange: Exchange, text: string): string {
    if (text.length <= LARGEST_MESSAGE_CHARS) return text;
    throw new KubeError("malformed", `${this.#name(exchange)} answered with more than 128 MiB`);
  }

  #parse(exchange: Exchange, text: string): unknown {
    const value = parseOrNothing(text);
    if (value === undefined) throw new KubeError("malformed", `${this.#name(exchange)} did not answer with JSON`);
    return value;
  }

  #name({ method, path }: Exchange): string {
    return `${method} ${this.#connection.server}${path.split("?")[0]}`;
  }
}

/** Only the wait ends. A credential plugin is shared, and has a deadline of its own. */
function inTime(credentials: Promise<Credentials>, { deadlineMs, signal }: Exchange): Promise<Credentials> {
  let timer: NodeJS.Timeout | undefined;
  let onAbort: () => void;
  return new Promise<Credentials>((resolve, reject) => {
    const late = `none came in ${deadlineMs / 1000} s. Check the kubeconfig's credential plugin`;
    timer = setTimeout(() => reject(new Error(late)), deadlineMs + PLUGIN_SLACK_MS);
    onAbort = () => reject(new Error("the request was withdrawn before any came"));
    signal?.addEventListener("abort", onAbort);
    credentials.then(resolve, reject);
  }).finally(() => {
    clearTimeout(timer);
    signal?.removeEventListener("abort", onAbort);
  });
}

function parseOrNothing(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
