/** The trigger endpoint's transport: TLS, limits, and JSON for every answer. */
import http, { type IncomingMessage, STATUS_CODES } from "node:http";
import https from "node:https";
import type { Duplex } from "node:stream";
import { KubeError } from "../kube/errors.ts";
import { systemClock } from "../support/clock.ts";
import { ConfigError, messageOf, StaleError } from "../support/errors.ts";
import type { Log } from "../support/log.ts";
import { safeJson } from "../support/text.ts";
import { assertSmall } from "./body.ts";
import { type Address, isLoopback, listen } from "./listen.ts";
import { Problem, type Reply } from "./problem.ts";
import { BURST, PER_SECOND, Throttle } from "./throttle.ts";
import { readKeyPair, type TlsFiles } from "./tls.ts";

const MOST_IN_FLIGHT = 64;
const MOST_CONNECTIONS = 512;
const LIMITS = {
  maxHeaderSize: 16 * 1024,
  headersTimeout: 5000,
  requestTimeout: 10_000,
  connectionsCheckingInterval: 1000,
};
const HEADERS = { "content-type": "application/json", "cache-control": "no-store" };
const TLS = { minVersion: "TLSv1.2", handshakeTimeout: 5000 } as const;

export interface ApiOptions {
  address: Address;
  tls: TlsFiles | undefined;
  handle: (request: IncomingMessage) => Promise<Reply>;
  log: Log;
}

export interface ApiServer {
  url: string;
  /** Serves a changed certificate from now on. If the new one is bad it throws, and the last stays. */
  reload(): Promise<void>;
  close(): void;
}

function requestListener({ handle, log }: ApiOptions): http.RequestListener {
  const throttle = new Throttle(systemClock);
  let inFlight = 0;

  async function replyTo(request: IncomingMessage): Promise<Reply> {
    inFlight++;
    try {
      if (!throttle.admits(request.socket.remoteAddress ?? "") || inFlight > MOST_IN_FLIGHT) throw tooMany();
      assertSmall(Number(request.headers["content-length"] ?? 0));
      return await handle(request);
    } catch (error) {
      if (error instanceof Problem) return error.reply;
      if (!request.socket.destroyed) log.warn({ cause: messageOf(error) }, "cannot answer a request");
      return failure(error).reply;
    } finally {
      inFlight--;
    }
  }

  return (request, response) => {
    void replyTo(request).then(({ status, body, headers }) => {
      // Otherwise the rest of a refused body would have to be read before the next request.
      const closing = request.complete ? {} : { connection: "close" };
      response.writeHead(status, { ...HEADERS, ...closing, ...headers }).end(`${safeJson(body)}\n`);
    });
  };
}

export async function serveApi(options: ApiOptions): Promise<ApiServer> {
  const { address, tls, log } = options;
  if (!tls && !isLoopback(address)) {
    throw new ConfigError(
      "--listen takes bearer tokens, so it needs TLS. Pass --tls-cert-file and --tls-key-file, or listen on 127.0.0.1.",
    );
  }
  const onRequest = requestListener(options);
  let pair = tls && (await readKeyPair(tls));
  const secure = pair && https.createServer({ ...LIMITS, ...TLS, ...pair }, onRequest);
  const server = secure ?? http.createServer(LIMITS, onRequest);
  server.maxConnections = MOST_CONNECTIONS;
  server.on("clientError", refuseMalformed);
  return {
    url: `${secure ? "https" : "http"}://${await listen(server, address, "--listen")}`,
    async reload() {
      const next = tls && (await readKeyPair(tls));
      if (!next || (next.cert === pair?.cert && next.key === pair.key)) return;
      secure?.setSecureContext({ ...TLS, ...next });
      pair = next;
      log.info({ file: tls?.certFile }, "serving a new certificate");
    },
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}

function tooMany(): Problem {
  const message = `Over ${PER_SECOND} requests a second from one address (after ${BURST}), or ${MOST_IN_FLIGHT} at once.`;
  return new Problem(429, { reason: "TooManyRequests", message, remedy: "Slow down." }, { "retry-after": "1" });
}

/** The caller may be unauthenticated, so the detail goes to the log alone. */
function failure(error: unknown): Problem {
  const remedy = "Try again. The bridge's log has the cause, and `nodebridge check` tests its rights.";
  if (!(error instanceof KubeError || error instanceof StaleError)) {
    return new Problem(500, { reason: "InternalError", message: "The request failed inside the bridge.", remedy });
  }
  const message = `The bridge's call to the cluster failed (${error instanceof KubeError ? error.kind : "conflict"}).`;
  return new Problem(503, { reason: "ClusterUnavailable", message, remedy }, { "retry-after": "2" });
}

const MALFORMED: Record<string, [status: number, reason: string, message: string]> = {
  HPE_HEADER_OVERFLOW: [431, "HeadersTooLarge", "The headers are over 16 KiB."],
  ERR_HTTP_REQUEST_TIMEOUT: [408, "RequestTimeout", "The headers took over 5 s to arrive, or the body over 10 s."],
};

function refuseMalformed({ code = "" }: NodeJS.ErrnoException, socket: Duplex): void {
  // A failed handshake comes here too, and there is nobody to answer.
  if (!socket.writable || !(code.startsWith("HPE_") || code in MALFORMED)) return void socket.destroy();
  const [status, reason, message] = MALFORMED[code] ?? [400, "BadRequest", "This is not valid HTTP."];
  const body = JSON.stringify({ error: { reason, message, remedy: "Correct the request, and send it again." } });
  const head = `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\ncontent-type: application/json\r\nconnection: close`;
  socket.end(`${head}\r\ncontent-length: ${body.length}\r\n\r\n${body}`, () => socket.destroy());
}
