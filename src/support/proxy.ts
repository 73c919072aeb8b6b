/** Which proxy leads to a server, by the rules of Go's net/http, which kubectl and the CSI drivers use. */
import { BlockList, isIP } from "node:net";
import { unescape } from "node:querystring";
import { ConfigError } from "./errors.ts";
import { registerSecret } from "./secrets.ts";

const LOOPBACK = ["127.0.0.0/8", "::1"];

/** A URL's host without the brackets of an IPv6 address. */
export const hostOf = (url: URL): string => url.hostname.replace(/^\[(.*)\]$/, "$1");

export function proxyFor(server: URL, env = process.env): URL | undefined {
  const proxy = env["HTTPS_PROXY"] || env["https_proxy"];
  if (!proxy || server.protocol !== "https:") return undefined;
  const host = hostOf(server);
  const exceptions = [...LOOPBACK, ...(env["NO_PROXY"] || env["no_proxy"] || "").toLowerCase().split(",")];
  const direct = host === "localhost" || exceptions.some((each) => covers(each.trim(), host, server.port || "443"));
  return direct ? undefined : parseProxy(proxy, "HTTPS_PROXY");
}

/** No error quotes the value, which may hold a password. */
export function parseProxy(written: string, what: string): URL {
  const text = written.includes("://") ? written : `http://${written}`;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url?.hostname || !/^(https?|socks(4a?|5h?)?):$/.test(url.protocol)) {
    throw new ConfigError(`${what} is not a proxy's URL. Write http://HOST:PORT, https://… or socks5://….`);
  }
  for (const form of [url.password, unescape(url.password)]) registerSecret(form);
  return url;
}

function covers(entry: string, host: string, port: string): boolean {
  if (entry === "*") return true;
  const [, network, bits] = /^(.+)\/(\d+)$/.exec(entry) ?? [];
  if (network) return inNetwork(host, network, Number(bits));
  const [, name = entry, onlyPort = port] = /^\[(.+)\]:(\d+)$/.exec(entry) ?? /^([^:]+):(\d+)$/.exec(entry) ?? [];
  if (name === "" || onlyPort !== port) return false;
  if (isIP(name) || isIP(host)) return inNetwork(host, name);
  const domain = name.replace(/^\*\./, ".");
  return domain.startsWith(".") ? host.endsWith(domain) : host === domain || host.endsWith(`.${domain}`);
}

function inNetwork(host: string, network: string, bits?: number): boolean {
  const [family, longest] = isIP(network) === 6 ? (["ipv6", 128] as const) : (["ipv4", 32] as const);
  if (!isIP(network) || isIP(host) !== isIP(network) || (bits ?? 0) > longest) return false;
  const list = new BlockList();
  list.addSubnet(network, bits ?? longest, family);
  return list.check(host, family);
}
