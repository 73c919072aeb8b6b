import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { createServer as createHttpsServer } from "node:https";
import { connect, createServer, type Server, type Socket } from "node:net";
import { beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { Http } from "../../providers/vsphere/soap/http.ts";
import { kubeconfigConnection } from "../../src/kube/connection.ts";
import { mayHaveLanded } from "../../src/kube/errors.ts";
import { Transport } from "../../src/kube/transport.ts";
import { proxyFor } from "../../src/support/proxy.ts";
import { createAuthority } from "../lab/certs.ts";
import { kubeconfigOf } from "./cluster.ts";

// Loopback's own names are never proxied. This address is none of them, yet it leads to the test's server.
const HOST = "0.0.0.0";
const [authority, stranger] = await Promise.all([createAuthority(), createAuthority("stranger")]);
const { certPem: cert, keyPem: key } = await authority.issue([HOST]);
const thumbprint = new X509Certificate(cert).fingerprint256.replaceAll(":", "");

async function listen(server: Server): Promise<number> {
  const sockets: Socket[] = [];
  server.on("connection", (socket) => sockets.push(socket.on("error", () => {})));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return (server.address() as any).port;
}

let port: number, proxy: string, received: number, tunnels: string[], answer: string;

function relay(socket: Socket): void {
  const upstream = connect(port, "127.0.0.1").on("error", () => {});
  socket.pipe(upstream).pipe(socket);
}

beforeEach(async () => {
  [received, tunnels, answer] = [0, [], "200 OK"];
  port = await listen(createHttpsServer({ cert, key }, (_, response) => response.end(String(++received))));
  const server = createHttpServer().on("connect", ({ url, headers }, socket: Socket) => {
    tunnels.push([url, headers["proxy-authorization"]].join(" ").trim());
    if (answer) socket.write(`HTTP/1.1 ${answer}\r\n\r\n`);
    if (answer === "200 OK") relay(socket);
  });
  proxy = `127.0.0.1:${await listen(server)}`;
  for (const name of ["https_proxy", "NO_PROXY", "no_proxy"]) vi.stubEnv(name, "");
  vi.stubEnv("HTTPS_PROXY", `http://${proxy}`);
});

type Send = (deadlineMs?: number) => Promise<unknown>;

function vCenter(trust: object): Send {
  const http = new Http({ endpoint: `${HOST}:${port}`, ...trust } as any);
  onTestFinished(() => http.close());
  return (deadlineMs = 30_000) => http.send({ path: "/sdk", body: "password", deadlineMs });
}

function kubernetes(ca: string, more: object = {}): Send {
  const cluster = { "insecure-skip-tls-verify": false, "certificate-authority-data": btoa(ca), ...more };
  const text = JSON.stringify(kubeconfigOf(`https://${HOST}:${port}`, { token: "t" }, cluster));
  const transport = new Transport(kubeconfigConnection([{ text, origin: { name: "f" } }]));
  onTestFinished(() => transport.close());
  return (deadlineMs = 30_000) => transport.json({ method: "GET", path: "/", deadlineMs });
}

describe.each<[string, (genuine: boolean) => Send]>([
  ["Kubernetes", (genuine) => kubernetes((genuine ? authority : stranger).caPem)],
  ["a vCenter with a CA", (genuine) => vCenter({ ca: (genuine ? authority : stranger).caPem })],
  ["a vCenter with a thumbprint", (genuine) => vCenter({ thumbprint: genuine ? thumbprint : "0".repeat(64) })],
])("%s", (_, client) => {
  test("is reached through HTTPS_PROXY, over one tunnel", async () => {
    const send = client(true);
    await send();
    await send();
    expect([tunnels, received]).toEqual([[`${HOST}:${port}`], 2]);
  });

  test("is sent nothing through the proxy if its certificate is another", async () => {
    await expect(client(false)()).rejects.toThrow(/certificate/);
    expect([tunnels.length, received]).toEqual([1, 0]);
  });

  test("is reached directly if NO_PROXY names it", async () => {
    vi.stubEnv("NO_PROXY", `.example.com, ${HOST}/32`);
    await client(true)();
    expect([tunnels, received]).toEqual([[], 1]);
  });

  test("names a proxy that refuses, and not its password", async () => {
    vi.stubEnv("HTTPS_PROXY", `bob:hunter%4022@${proxy}`);
    answer = "407 Proxy Authentication Required";
    const error: any = await client(true)().catch((each) => each);
    expect(tunnels).toEqual([`${HOST}:${port} Basic ${btoa("bob:hunter@22")}`]);
    expect(error.message).toMatch(new RegExp(`proxy ${proxy} .*407.*NO_PROXY`));
    expect(error.message).not.toContain("hunter");
    expect(mayHaveLanded(error)).toBe(false);
  });

  test("keeps its deadline when the proxy is silent", async () => {
    answer = "";
    await expect(client(true)(200)).rejects.toThrow("no answer in 0.2 s");
  });
});

test("a kubeconfig's proxy-url wins over the environment, and may be SOCKS", async () => {
  const socks = createServer(async (socket) => {
    await once(socket, "data");
    socket.write(Buffer.from([5, 0]));
    const [request] = await once(socket, "data");
    tunnels.push(`socks ${request.readUInt16BE(request.length - 2)}`);
    socket.write(Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]));
    relay(socket);
  });
  vi.stubEnv("NO_PROXY", "*");
  await kubernetes(authority.caPem, { "proxy-url": `socks5://127.0.0.1:${await listen(socks)}` })();
  expect([tunnels, received]).toEqual([[`socks ${port}`], 1]);
});

test.each([
  ["", "vc.example.com", true],
  ["", "localhost", false],
  ["", "127.0.0.2", false],
  ["", "[::1]", false],
  ["*", "vc.example.com", false],
  ["a, Example.COM", "example.com", false],
  ["example.com", "vc.example.com", false],
  ["example.com", "notexample.com", true],
  [".example.com", "example.com", true],
  ["*.example.com", "example.com", true],
  ["*.example.com", "vc.example.com", false],
  ["example.com:443", "example.com", false],
  ["example.com:443", "example.com:6443", true],
  ["192.0.2.0/24", "192.0.2.7:6443", false],
  ["192.0.2.0/24,192.0.2.0/99,a/8,,:443", "198.51.100.7", true],
  ["192.0.2.0/24", "vc.example.com", true],
  [".2.7", "192.0.2.7", true],
  ["192.0.2.7:443", "192.0.2.7", false],
  ["2001:db8::/32", "[2001:db8::1]", false],
  ["2001:DB8:0::1", "[2001:db8::1]", false],
  ["[2001:db8::1]:443", "[2001:db8::1]:6443", true],
])("with no_proxy=%j, whether %s is proxied is %s, as in Go", (no_proxy, host, proxied) => {
  const chosen = proxyFor(new URL(`https://${host}`), { https_proxy: "proxy:3128", no_proxy });
  expect(chosen?.href).toBe(proxied ? "http://proxy:3128/" : undefined);
});

test("a proxy that is no URL is named, and not quoted", () => {
  const choose = () => proxyFor(new URL("https://a"), { HTTPS_PROXY: "ftp://bob:hunter22@proxy" });
  expect(choose).toThrow(/^HTTPS_PROXY is not a proxy's URL/);
  expect(choose).not.toThrow("hunter22");
});
