import { X509Certificate } from "node:crypto";
import { createServer } from "node:https";
import { afterAll, expect, it } from "vitest";
import { Http } from "../../../providers/vsphere/soap/http.ts";
import { Session } from "../../../providers/vsphere/soap/session.ts";
import { DEFAULT_LIMITS } from "../../../src/kube/client.ts";
import { createAuthority } from "../../lab/certs.ts";

const [authority, stranger] = await Promise.all([createAuthority("vcenter"), createAuthority("stranger")]);
const { certPem: cert, keyPem: key } = await authority.issue();
const { fingerprint, fingerprint256 } = new X509Certificate(cert);
const received: string[] = [];
const server = createServer({ cert, key }, (request, response) => {
  received.push(request.url!);
  if (request.url === "/moved") response.writeHead(302, { location: "/elsewhere" });
  if (request.url !== "/hang") response.end();
});
await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
afterAll(() => server.close().closeAllConnections());

async function send(path: string, trust: object, deadlineMs = 30_000) {
  const http = new Http({ endpoint: `127.0.0.1:${(server.address() as any).port}`, ...trust } as any);
  return http.send({ path, body: "password", deadlineMs }).finally(() => http.close());
}

it.each([
  ["its CA", { ca: authority.caPem }, true],
  ["its SHA-1 thumbprint", { thumbprint: fingerprint.replaceAll(":", "") }, true],
  ["its SHA-256 thumbprint", { thumbprint: fingerprint256.replaceAll(":", "") }, true],
  ["its CA and an outdated thumbprint", { ca: authority.caPem, thumbprint: "0".repeat(40) }, true],
  ["the insecure flag", { insecure: true }, true],
  ["nothing", {}, false],
  ["another CA", { ca: stranger.caPem }, false],
  ["another thumbprint", { thumbprint: "0".repeat(64) }, false],
])("trusts a server, or sends it nothing, given %s", async (what, trust, leaves) => {
  const path = `/${encodeURIComponent(what)}`;
  const outcome = await send(path, trust).then(
    ({ status }) => status,
    (error) => error.name,
  );
  expect([outcome, received.includes(path)]).toEqual([leaves ? 200 : "VSphereError", leaves]);
});

it("follows no redirect, and gives up at its deadline", async () => {
  expect(await send("/moved", { insecure: true })).toMatchObject({ status: 302 });
  await expect(send("/hang", { insecure: true }, 200)).rejects.toThrow("gave no answer");
});

it("keeps the last good CA when a new one does not fit", async () => {
  const trusting = (ca: string): any => ({ endpoint: `127.0.0.1:${(server.address() as any).port}`, ca });
  const session = new Session(
    trusting(authority.caPem),
    {} as any,
    { limits: DEFAULT_LIMITS, deadlineMs: 30_000 } as any,
  );

  await expect(session.use(trusting(stranger.caPem))).rejects.toThrow("not in use yet");
  expect(session.settings.ca).toBe(authority.caPem);
  await session.use(trusting(stranger.caPem + "\n" + authority.caPem));
  expect(session.settings.ca).toContain(stranger.caPem);
  await session.close();
});
