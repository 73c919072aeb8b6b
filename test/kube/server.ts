import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { onTestFinished } from "vitest";
import { KubeClient } from "../../src/kube/client.ts";

export type Handler = (response: ServerResponse, request: IncomingMessage, count: number) => void;

/** A client of a scripted HTTP server, for answers that no healthy API server gives. Both end with the test. */
export async function scripted(handler: Handler) {
  const seen = { requests: [] as string[], connections: 0 };
  const server = createServer((request, response) => {
    seen.requests.push(`${request.method} ${request.url}`);
    handler(response, request, seen.requests.length);
  }).on("connection", () => seen.connections++);
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const client = new KubeClient({ server: url, namespace: undefined, credentials: async () => ({}) });
  onTestFinished(() => {
    client.close();
    server.close().closeAllConnections();
  });
  return { client, seen, server };
}

export function json(response: ServerResponse, status: number, body: unknown): void {
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
}

export const object = (name: string) => ({ metadata: { name, uid: `uid-${name}`, resourceVersion: "1" } });
