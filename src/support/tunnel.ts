/** Connections through a proxy. TLS runs inside the tunnel, so the server is verified as it is without one. */
import http from "node:http";
import https from "node:https";
import { isIP, isIPv6, type Socket } from "node:net";
import { unescape } from "node:querystring";
import { SocksClient } from "socks";
import { messageOf } from "./errors.ts";
import { hostOf } from "./proxy.ts";

/** Ends a connection that never opens. The request that waits for it has its own deadline. */
export const CONNECT_DEADLINE_MS = 60_000;

/** Makes `agent` open its connections through `proxy`, if there is one. */
export function throughProxy<Agent extends http.Agent>(agent: Agent, proxy: URL | undefined): Agent {
  if (!proxy) return agent;
  const secure = agent instanceof https.Agent ? agent.createConnection.bind(agent) : undefined;
  const open = proxy.protocol.startsWith("socks") ? socksTunnel : httpTunnel;
  agent.createConnection = (options, done): undefined => {
    const finish = done as (error: Error | null, socket?: unknown) => void;
    open(proxy, options.host ?? "", Number(options.port))
      .then((socket) => {
        const inner = { ...options, socket: socket.setNoDelay() };
        // An agent either returns its socket or calls back with it.
        const ready = secure ? secure(inner, done) : socket;
        if (ready) finish(null, ready);
      })
      .catch((error: unknown) => {
        const message = `the proxy ${proxy.host} opened no tunnel (${messageOf(error)}). Check it, or set NO_PROXY`;
        // As with any failure to connect, nothing has been sent.
        finish(Object.assign(new Error(message), { syscall: "connect" }));
      });
  };
  return agent;
}

function httpTunnel(proxy: URL, host: string, port: number): Promise<Socket> {
  const target = `${isIPv6(host) ? `[${host}]` : host}:${port}`;
  const login = Buffer.from(unescape(`${proxy.username}:${proxy.password}`)).toString("base64");
  const headers = { host: target, ...(proxy.username ? { "proxy-authorization": `Basic ${login}` } : {}) };
  // Node would take the name to verify from the Host header, which names the server and not the proxy.
  const servername = isIP(hostOf(proxy)) ? "" : proxy.hostname;
  const options = { method: "CONNECT", path: target, headers, servername, agent: false };
  return new Promise((resolve, reject) => {
    const request = (proxy.protocol === "https:" ? https : http).request(proxy.origin, options);
    const timer = setTimeout(() => request.destroy(new Error("no answer")), CONNECT_DEADLINE_MS);
    request.on("error", reject).on("close", () => clearTimeout(timer));
    request.on("connect", ({ statusCode }, socket) => {
      clearTimeout(timer);
      if (statusCode === 200) return resolve(socket);
      socket.destroy();
      reject(new Error(`it answered ${statusCode}`));
    });
    request.end();
  });
}

async function socksTunnel(proxy: URL, host: string, port: number): Promise<Socket> {
  const { socket } = await SocksClient.createConnection({
    command: "connect",
    proxy: {
      type: proxy.protocol.startsWith("socks4") ? 4 : 5,
      host: hostOf(proxy),
      port: Number(proxy.port || 1080),
      userId: unescape(proxy.username),
      password: unescape(proxy.password),
    },
    destination: { host, port },
    timeout: CONNECT_DEADLINE_MS,
  });
  return socket;
}
