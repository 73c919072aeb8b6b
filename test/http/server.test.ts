import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { describe, expect, onTestFinished, test } from "vitest";
import { parseBody, readBody } from "../../src/http/body.ts";
import { parseAddress } from "../../src/http/listen.ts";
import { type ApiOptions, serveApi } from "../../src/http/server.ts";
import { BURST, PER_SECOND, Throttle } from "../../src/http/throttle.ts";
import { KubeError } from "../../src/kube/errors.ts";
import { systemClock } from "../../src/support/clock.ts";
import { silentLog } from "../../src/support/log.ts";
import { createAuthority, type KeyPair } from "../lab/certs.ts";
import { eventually, gate } from "../lab/wait.ts";
import { call, openapi, schemaOf } from "./contract.ts";

const RECOVER = "/v1/nodes/a/recover";
const EMPTY = { status: 200, body: { nodes: [] } };

async function serve(options: Partial<ApiOptions> = {}) {
  const address = { host: "127.0.0.1", port: 0 };
  const api = await serveApi({ address, tls: undefined, log: silentLog, handle: async () => EMPTY, ...options });
  onTestFinished(() => api.close());
  return api;
}

async function raw(url: string, sent: string): Promise<string> {
  const socket = connect(Number(new URL(url).port), "127.0.0.1");
  await once(socket, "connect");
  socket.write(sent);
  return text(socket);
}

const reading: ApiOptions["handle"] = (request) => readBody(request).then(() => EMPTY);

describe("the body", () => {
  const documented = schemaOf(openapi.components.schemas.Wish);

  test.each([
    {},
    { dryRun: true },
    { powerOff: true, reason: 'a "quoted": one' },
    { confirmFenced: "vm", detachOrphans: false },
  ])("%j is accepted, by the document too", (body) => {
    expect(parseBody(JSON.stringify(body))).toEqual(body);
    expect(documented.safeParse(body).success).toBe(true);
  });

  test.each([
    [{ dryrun: true }, "Unknown field"],
    [{ dryRun: "true" }, "dryRun must be true or false"],
    [{ dryRun: null }, "dryRun must be true or false"],
    [{ confirmFenced: true }, "must be the VM's name"],
    [{ confirmFenced: "" }, "must be the VM's name"],
    [{ reason: "x".repeat(501) }, "at most 500"],
    [[], "must be a JSON object"],
    [null, "must be a JSON object"],
  ])("case %# is refused, by the document too", (body, message) => {
    expect(() => parseBody(JSON.stringify(body))).toThrow(message);
    expect(documented.safeParse(body).success).toBe(false);
  });

  test("a field given twice is refused, as the second would win", () => {
    expect(() => parseBody('{"dryRun": true, "dryRun": false}')).toThrow("given twice");
  });
});

describe("limits", () => {
  test.each([{}, { "transfer-encoding": "chunked" }])("a large body gets 413, sent with %j", async (headers) => {
    const { url } = await serve({ handle: reading });
    const reply = await call(url, "POST", RECOVER, { body: " ".repeat(17_000), headers });
    expect(reply).toMatchObject({ status: 413, body: { error: { reason: "BodyTooLarge" } } });
  });

  test("large headers get 431", async () => {
    const { url } = await serve();
    expect((await call(url, "GET", "/v1/nodes", { token: "x".repeat(17_000) })).status).toBe(431);
  });

  test("headers or a body that never end get 408, and text that is not HTTP 400", async () => {
    const { url } = await serve({ handle: reading });
    const head = `POST ${RECOVER} HTTP/1.1\r\nhost: a\r\n`;
    const replies = await Promise.all(
      [head, `${head}content-length: 9\r\n\r\n{`, "hello\r\n\r\n"].map((sent) => raw(url, sent)),
    );
    expect(replies.map((reply) => reply.split(" ")[1])).toEqual(["408", "408", "400"]);
    expect(JSON.parse(replies[0]!.split("\r\n\r\n")[1]!).error.reason).toBe("RequestTimeout");
  });

  test("the 65th request at once gets 429 without waiting for the others", async () => {
    const held = gate();
    let inside = 0;
    const { url } = await serve({ handle: () => (inside++, held.opened.then(() => EMPTY)) });
    const first = Array.from({ length: 64 }, () => call(url, "GET", "/v1/nodes"));
    await eventually(() => inside === 64);
    expect((await call(url, "GET", "/v1/nodes")).status).toBe(429);
    held.open();
    expect(new Set((await Promise.all(first)).map(({ status }) => status))).toEqual(new Set([200]));
  });

  test("each address has its own rate", () => {
    let now = 0;
    const throttle = new Throttle({ ...systemClock, now: () => now });
    const admitted = (address: string) =>
      Array.from({ length: 500 }, () => throttle.admits(address)).filter(Boolean).length;
    expect([admitted("a"), admitted("a"), admitted("b")]).toEqual([BURST, 0, BURST]);
    now = 1000;
    expect(admitted("a")).toBe(PER_SECOND);
  });
});

test.each([
  [new KubeError("timeout", "inner detail"), 503],
  [new Error("inner detail"), 500],
])("a failure's detail stays out of the reply: %s", async (error, status) => {
  const { url } = await serve({ handle: () => Promise.reject(error) });
  const reply = await call(url, "GET", "/v1/nodes");
  expect(reply.status).toBe(status);
  expect(JSON.stringify(reply.body)).not.toContain("inner detail");
});

describe("TLS", () => {
  test("an address beyond loopback is refused without it, before anything listens", async () => {
    await expect(serve({ address: parseAddress(":0", "--listen") })).rejects.toThrow("needs TLS");
  });

  test("a new certificate is served, and a bad one leaves the last in use", async () => {
    const folder = mkdtempSync(join(tmpdir(), "nodebridge-tls-"));
    onTestFinished(() => rmSync(folder, { recursive: true }));
    const tls = { certFile: join(folder, "tls.crt"), keyFile: join(folder, "tls.key") };
    const write = ({ certPem, keyPem }: KeyPair) => (
      writeFileSync(tls.certFile, certPem),
      writeFileSync(tls.keyFile, keyPem)
    );
    const [old, next] = [await createAuthority("old"), await createAuthority("next")];
    const [oldPair, nextPair] = [await old.issue(), await next.issue()];
    write(oldPair);
    const api = await serve({ tls });
    const statusWith = async ({ caPem: ca }: typeof old) => (await call(api.url, "GET", "/v1/nodes", { ca })).status;

    write({ ...oldPair, certPem: nextPair.certPem });
    await expect(api.reload()).rejects.toThrow("is not the key of");
    write({ ...nextPair, certPem: "" });
    await expect(api.reload()).rejects.toThrow("holds no certificate");
    expect(await statusWith(old)).toBe(200);

    write(nextPair);
    await api.reload();
    expect(await statusWith(next)).toBe(200);
    await expect(statusWith(old)).rejects.toThrow(/certificate/);
  });
});

test.each([
  ["127.0.0.1:8443", { host: "127.0.0.1", port: 8443 }],
  [":80", { host: undefined, port: 80 }],
  ["[::1]:80", { host: "::1", port: 80 }],
])("address %s", (given, address) => expect(parseAddress(given, "--listen")).toEqual(address));

test.each(["8080", "host", "a:99999", "http://a:80"])("%s is no address", (given) => {
  expect(() => parseAddress(given, "--listen")).toThrow("Write HOST:PORT");
});
