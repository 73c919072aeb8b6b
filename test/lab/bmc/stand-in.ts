/** `BmcModel` behind TLS on loopback, with faults on the wire. */
import { randomUUID, X509Certificate } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import type { Reply } from "../../../src/hosts/sources/redfish/wire.ts";
import { createAuthority } from "../certs.ts";
import { BmcModel, type Call, type ModelSystem } from "./model.ts";

/** `drip` starts a reply and never ends it. Undefined lets the model answer. */
export type Outcome = Reply | "hang" | "cut" | "drip" | undefined;
export type StandIn = Awaited<ReturnType<typeof startStandIn>>;

export async function startStandIn(systems: ModelSystem[], certifiedFor?: string[]) {
  // In a bundle of CAs, OpenSSL tries only the first of a name.
  const authority = await createAuthority(`bmc-ca-${randomUUID()}`);
  const { certPem, keyPem } = await authority.issue(certifiedFor);
  const model = new BmcModel(systems);
  const server = createServer({ cert: certPem, key: keyPem }, async (request, response) => {
    const { method, url: path, headers } = request;
    const call = { method, path, headers, body: await text(request).catch(() => "") } as Call;
    standIn.calls.push(call);
    const outcome = (await standIn.fault?.(call)) ?? model.answer(call);
    if (outcome === "cut") request.socket.destroy();
    else if (outcome === "drip") response.writeHead(200).write("{");
    else if (outcome !== "hang") response.writeHead(outcome.status, outcome.headers).end(outcome.body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const standIn = {
    address: `https://127.0.0.1:${(server.address() as AddressInfo).port}`,
    /** The `stringData` of its Secret. */
    secret: { username: model.account.username, password: model.account.password, "ca.crt": authority.caPem },
    certificate: new X509Certificate(certPem),
    model,
    calls: [] as Call[],
    /** Sees each request first, and may take its time. */
    fault: undefined as ((call: Call) => Outcome | Promise<Outcome>) | undefined,
    stop() {
      server.close().closeAllConnections();
    },
  };
  return standIn;
}
