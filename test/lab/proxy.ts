import type { IncomingMessage, ServerResponse } from "node:http";
import { Agent, createServer, request, type Server } from "node:https";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { createAuthority } from "./certs.ts";
import type { Detour } from "./infra.ts";
import { sleep } from "./wait.ts";

export interface Call {
  method: string;
  /** With its query. */
  path: string;
  body: string;
  /** The SOAP operation, such as `ReconfigVM_Task`. */
  operation?: string;
  /** It changes something: a Kubernetes write other than a review, or a vSphere task. */
  isWrite: boolean;
  /** The upstream's status, once it has answered. */
  status?: number;
  /** Its sender closed the connection before the reply had ended. */
  abandoned?: boolean;
}

export interface Reply {
  status: number;
  body: string;
  headers?: Record<string, string>;
}

/** A status code; 200 with HTML; 200 with no body; no answer ever; a closed connection; or an exact reply. */
export type Fault = number | "garbage" | "empty" | "hang" | "cut" | Reply;
/** A RegExp is tried on `METHOD path` followed by the SOAP operation, if any. */
export type Match = RegExp | ((call: Call) => boolean);
/** The request or its reply waits for this. A fault that it returns takes the reply's place. */
export type Hook = (call: Call) => Fault | void | Promise<Fault | void>;

interface Rule {
  when: "before" | "after";
  match: Match;
  hook: Hook;
}

const EVERYTHING = () => true;

/** Ends TLS before any upstream API, to break chosen requests or to act at an exact moment. */
export class FaultProxy implements Detour {
  url = "";
  caPem = "";
  /** Every request so far, oldest first. */
  readonly calls: Call[] = [];
  readonly #upstream: Detour;
  readonly #agent: Agent;
  readonly #rules = new Set<Rule>();
  readonly #open = new Map<ServerResponse, () => void>();
  #server!: Server;

  private constructor(upstream: Detour) {
    this.#upstream = upstream;
    this.#agent = new Agent({ keepAlive: true, noDelay: true, ca: upstream.caPem });
  }

  static async start(upstream: Detour): Promise<FaultProxy> {
    const proxy = new FaultProxy(upstream);
    const authority = await createAuthority("lab-proxy");
    const { certPem: cert, keyPem: key } = await authority.issue();
    const server = createServer({ cert, key, keepAliveTimeout: 0, noDelay: true }, (incoming, response) => {
      proxy.#serve(incoming, response).catch(() => response.destroy());
    });
    await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
    proxy.#server = server;
    proxy.url = `https://127.0.0.1:${(server.address() as AddressInfo).port}`;
    proxy.caPem = authority.caPem;
    return proxy;
  }

  /** Answers matching requests with `fault` until the result is called. With no `match`, open watches break too. */
  fail(fault: Fault, match?: Match): () => void {
    if (!match && fault === "hang") this.silence();
    else if (!match) this.sever();
    return this.always("before", match ?? EVERYTHING, () => fault);
  }

  /** Adds latency until the result is called. */
  delay(ms: number, match: Match = EVERYTHING): () => void {
    return this.always("before", match, () => sleep(ms));
  }

  /** Holds the next matching request back while `hook` runs. Resolves when it has run. */
  before(match: Match, hook: Hook = () => {}): Promise<Call> {
    return this.#once("before", match, hook);
  }

  /** Lets the next matching request land, and holds its reply back while `hook` runs. Resolves when it has run. */
  after(match: Match, hook: Hook = () => {}): Promise<Call> {
    return this.#once("after", match, hook);
  }

  /** Runs `hook` for every matching request until the result is called. */
  always(when: Rule["when"], match: Match, hook: Hook): () => void {
    const rule = { when, match, hook };
    this.#rules.add(rule);
    return () => this.#rules.delete(rule);
  }

  /** Closes every connection that is waiting for the upstream, such as a watch. */
  sever(): void {
    for (const response of this.#open.keys()) response.destroy();
  }

  /** Leaves those connections open, but passes nothing more through them. */
  silence(): void {
    for (const mute of this.#open.values()) mute();
  }

  stop(): void {
    this.#server.close().closeAllConnections();
    this.#agent.destroy();
  }

  #once(when: Rule["when"], match: Match, hook: Hook): Promise<Call> {
    return new Promise((resolve, reject) => {
      const remove = this.always(when, match, (call) => {
        remove();
        const result = Promise.resolve(call).then(hook);
        result.then(() => resolve(call), reject);
        return result;
      });
    });
  }

  async #apply(when: Rule["when"], call: Call): Promise<Fault | undefined> {
    const text = `${call.method} ${call.path} ${call.operation ?? ""}`.trim();
    for (const rule of this.#rules) {
      if (rule.when !== when || !(rule.match instanceof RegExp ? rule.match.test(text) : rule.match(call))) continue;
      const fault = await rule.hook(call);
      if (fault !== undefined) return fault;
    }
    return undefined;
  }

  async #serve(incoming: IncomingMessage, response: ServerResponse): Promise<void> {
    const body = await buffer(incoming);
    const call = callOf(incoming, body.toString());
    this.calls.push(call);
    response.on("close", () => (call.abandoned = !response.writableFinished));
    const early = await this.#apply("before", call);
    if (early !== undefined) return answer(response, early);

    // A write goes on even if its sender has died meanwhile, as one already on the wire would.
    if (response.destroyed && !call.isWrite) return;
    const { method, headers } = incoming;
    const outgoing = request(new URL(this.#upstream.url).origin + call.path, {
      method,
      headers,
      agent: this.#agent,
      servername: "",
    });
    let muted = false;
    this.#open.set(response, () => (muted = true));
    response.on("close", () => {
      this.#open.delete(response);
      if (!response.writableFinished && !call.isWrite) outgoing.destroy();
    });
    const reply = await new Promise<IncomingMessage>((resolve, reject) => {
      outgoing.on("response", resolve).on("error", reject).end(body);
    });
    reply.on("error", () => muted || response.destroy());
    call.status = reply.statusCode;
    const late = await this.#apply("after", call);
    if (late !== undefined || muted) {
      reply.resume();
      return answer(response, late ?? "hang");
    }
    response.writeHead(reply.statusCode ?? 502, reply.headers).flushHeaders();
    reply.on("data", (chunk) => muted || response.write(chunk)).on("end", () => muted || response.end());
  }
}

function callOf({ method = "", url: path = "" }: IncomingMessage, body: string): Call {
  const operation = /<(?:[\w-]+:)?Body[^>]*>\s*<(?:[\w-]+:)?(\w+)/.exec(body)?.[1];
  const isWrite = operation ? operation.endsWith("_Task") : method !== "GET" && !/reviews(\?|$)/.test(path);
  return { method, path, body, operation, isWrite };
}

function answer(response: ServerResponse, fault: Fault): void {
  if (fault === "hang") return;
  if (fault === "cut") response.destroy();
  else if (fault === "empty") response.writeHead(200).end();
  else if (fault === "garbage")
    response.writeHead(200, { "content-type": "text/html" }).end("<html><h1>Please sign in");
  else if (typeof fault === "number")
    response.writeHead(fault, { "content-type": "text/plain" }).end("injected fault\n");
  else response.writeHead(fault.status, fault.headers).end(fault.body);
}
