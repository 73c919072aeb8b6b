/** The wire to a real BMC. The agent hands over only a trusted connection, so nothing is written to any other. */
import type { IncomingMessage } from "node:http";
import { type Agent, request as httpsRequest } from "node:https";
import { PinningAgent, UntrustedError } from "../../../support/pinning.ts";
import { proxyFor } from "../../../support/proxy.ts";
import { throughProxy } from "../../../support/tunnel.ts";
import { BmcError, type Connect, type Reply, type Request } from "./wire.ts";

const LARGEST_REPLY_BYTES = 1024 * 1024;
const HEADERS = { accept: "application/json", "odata-version": "4.0", "user-agent": "nodebridge" };

export const connect: Connect = (origin, { ca, thumbprint }) => {
  // An empty list keeps the system's CAs from standing in for a thumbprint.
  const options = { keepAlive: true, timeout: 45_000, noDelay: true, ca: ca ?? (thumbprint ? [] : undefined) };
  const agent = throughProxy(new PinningAgent(thumbprint, options), proxyFor(new URL(origin)));
  return { send: (request) => send(agent, origin, request), close: () => agent.destroy() };
};

function send(agent: Agent, origin: string, call: Request): Promise<Reply> {
  const { method, path, headers, body, deadlineMs, beforeSend } = call;
  return new Promise((resolve, reject) => {
    const request = httpsRequest(origin, { agent, method, path, headers: { ...HEADERS, ...headers } });
    let abandoned = false;
    const abandon = (error: unknown): void => {
      abandoned = true;
      reject(error);
      request.destroy();
    };
    const late = (): void => abandon(new BmcError("BmcTimeout", `gave no answer in ${deadlineMs / 1000} s`));
    const timer = setTimeout(late, deadlineMs);
    request.on("close", () => clearTimeout(timer));
    request.on("error", (error: NodeJS.ErrnoException) => {
      // The BMC closed an idle connection just as we took it up again.
      const again = method === "GET" && request.reusedSocket && error.code === "ECONNRESET" && !abandoned;
      if (again) resolve(send(agent, origin, call));
      else reject(failureOf(error));
    });
    request.on("socket", () => {
      try {
        beforeSend?.();
        request.end(body);
      } catch (error) {
        abandon(error);
      }
    });
    request.on("response", (reply) => {
      read(reply).then(resolve, (error: Error) => abandon(failureOf(error)));
    });
  });
}

async function read(reply: IncomingMessage): Promise<Reply> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of reply as AsyncIterable<Buffer>) {
    size += chunk.length;
    if (size > LARGEST_REPLY_BYTES) throw new BmcError("BmcBadReply", "sent a reply of over 1 MiB");
    chunks.push(chunk);
  }
  const headers = { location: reply.headers.location, "x-auth-token": reply.headersDistinct["x-auth-token"]?.[0] };
  return { status: reply.statusCode ?? 0, headers, body: new TextDecoder().decode(Buffer.concat(chunks)) };
}

/** Node's own messages name the address, so only the code is kept. */
function failureOf(error: NodeJS.ErrnoException): BmcError {
  if (error instanceof BmcError) return error;
  if (error instanceof UntrustedError)
    return new BmcError("BmcNotTrusted", `is not trusted (${error.code}). Its thumbprint is ${error.thumbprint}`);
  if (/^(ERR_SSL_|EPROTO$)/.test(error.code ?? ""))
    return new BmcError("BmcBadReply", `offers no TLS that is still safe on that port (${error.code})`);
  const proxied = !error.code && error.syscall === "connect";
  const why = proxied ? "the proxy opened no tunnel; see HTTPS_PROXY and NO_PROXY" : (error.code ?? "no connection");
  return new BmcError("BmcUnreachable", `can't be reached (${why})`);
}
