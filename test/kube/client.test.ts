import { text } from "node:stream/consumers";
import { describe, expect, it } from "vitest";
import type { KubeClient } from "../../src/kube/client.ts";
import { mayHaveLanded } from "../../src/kube/errors.ts";
import { type Handler, json, object, scripted } from "./server.ts";

const NODES = { apiVersion: "v1", plural: "nodes" };
const A = { name: "a" };

describe("connections", () => {
  it("uses one for many requests", async () => {
    const { client, seen } = await scripted((response) => json(response, 200, object("a")));
    for (let count = 0; count < 20; count++) await client.get(NODES, A);
    expect(seen.requests).toHaveLength(20);
    expect(seen.connections).toBe(1);
  });

  it.each<[string, Handler]>([
    ["never answers", () => {}],
    ["stops in the middle of the body", (response) => void response.writeHead(200).write('{"metadata":')],
  ])("gives up at the deadline, without a retry, on a server that %s", async (_, handler) => {
    const { client, seen } = await scripted(handler);
    await expect(client.get(NODES, A, { deadlineMs: 1000 })).rejects.toMatchObject({ kind: "timeout" });
    expect(seen.requests).toHaveLength(1);
  });
});

it("accepts */* from a subresource, or KubeVirt answers 406", async () => {
  const { client } = await scripted((response, { headers }) => {
    response.writeHead(headers.accept?.includes("*/*") ? 202 : 406).end();
  });
  await expect(client.put(NODES, { ...A, subresource: "stop" }, {})).resolves.toBeUndefined();
});

describe("get", () => {
  it("reads a 404 that names the object as its absence", async () => {
    const { client } = await scripted((response) => json(response, 404, { kind: "Status", details: A }));
    expect(await client.get(NODES, A)).toBeUndefined();
  });

  it.each<[string, string, Handler]>([
    ["a 404 that names no object", "notFound", (response) => json(response, 404, { kind: "Status", details: {} })],
    [
      "a 404 that names another",
      "notFound",
      (response) => json(response, 404, { kind: "Status", details: { name: "b" } }),
    ],
    ["a load balancer's 404", "notFound", (response) => void response.writeHead(404).end("no such route")],
    ["a 401", "unauthorized", (response) => json(response, 401, {})],
    ["a 403", "denied", (response) => json(response, 403, { kind: "Status", details: A })],
    ["an empty 200", "malformed", (response) => void response.end()],
    ["a login page", "malformed", (response) => void response.end("<html>")],
    ["another object", "malformed", (response) => json(response, 200, object("b"))],
    ["a closed connection", "unreachable", (response) => void response.destroy()],
  ])("never reads %s as an absence", async (_, kind, handler) => {
    const { client } = await scripted(handler);
    await expect(client.get(NODES, A)).rejects.toMatchObject({ kind });
  });

  it.each(["", ".", "..", "a/b"])("sends nothing for the name %j", async (name) => {
    const { client, seen } = await scripted((response) => json(response, 200, {}));
    await expect(client.get(NODES, { name })).rejects.toMatchObject({ kind: "invalid" });
    expect(seen.requests).toEqual([]);
  });
});

describe("list", () => {
  const firstPage = { metadata: { resourceVersion: "5", continue: "more" }, items: [object("a")] };

  it.each<[string, Handler]>([
    ["has expired", (response) => json(response, 410, { kind: "Status" })],
    ["is empty", (response) => void response.end()],
    ["is no list", (response) => json(response, 200, { metadata: { resourceVersion: "5" } })],
  ])("gives no partial result when the second page %s", async (_, second) => {
    const { client } = await scripted((response, request, count) =>
      count === 1 ? json(response, 200, firstPage) : second(response, request, count),
    );
    await expect(client.list(NODES)).rejects.toMatchObject({ name: "KubeError" });
  });
});

describe("retries", () => {
  const failsOnce: Handler = (response, _, count) => json(response, count === 1 ? 503 : 200, object("a"));

  it("repeats a read", async () => {
    const { client } = await scripted(failsOnce);
    expect(await client.get(NODES, A)).toEqual(object("a"));
  });

  it("repeats a write after a 429, and asks the guard again", async () => {
    const { client, seen } = await scripted((response, _, count) => json(response, count < 3 ? 429 : 200, object("a")));
    const asked: number[] = [];
    await client.patch(NODES, A, {}, { guard: () => asked.push(seen.requests.length) });
    expect(asked).toEqual([0, 1, 2]);
  });

  it("does not wait for a Retry-After beyond the deadline", async () => {
    const { client, seen } = await scripted(
      (response) => void response.writeHead(429, { "retry-after": "3600" }).end(),
    );
    await expect(client.patch(NODES, A, {}, { deadlineMs: 4000 })).rejects.toMatchObject({ kind: "throttled" });
    expect(seen.requests).toHaveLength(1);
  });

  it("repeats no other write", async () => {
    const { client, seen } = await scripted(failsOnce);
    await expect(client.patch(NODES, A, {})).rejects.toMatchObject({ kind: "server" });
    expect(seen.requests).toEqual(["PATCH /api/v1/nodes/a"]);
  });

  it("sends nothing once the guard objects", async () => {
    const { client, seen } = await scripted(failsOnce);
    const guard = () => {
      throw new Error("deposed");
    };
    await expect(client.patch(NODES, A, {}, { guard })).rejects.toThrow("deposed");
    expect(seen.requests).toEqual([]);
  });
});

it("puts a DELETE's dry run in its body, where Kubernetes reads it", async () => {
  const { client } = await scripted((response, request) => {
    void text(request).then((body) => json(response, 200, { ...object("a"), sent: JSON.parse(body) }));
  });
  const reply = await client.delete(NODES, A, { preconditions: { uid: "u" }, dryRun: true });
  expect(reply).toMatchObject({ sent: { dryRun: ["All"] } });
});

describe("whether a write may have landed", () => {
  const afterWrite = (client: KubeClient) =>
    client.patch(NODES, A, {}, { deadlineMs: 1000 }).then(() => "answered", mayHaveLanded);

  it.each<[string, boolean, Handler]>([
    ["no answer", true, () => {}],
    ["a cut connection", true, (response) => void response.destroy()],
    ["a 502", true, (response) => json(response, 502, {})],
    ["garbage", true, (response) => void response.end("<html>")],
    ["a 405", false, (response) => json(response, 405, {})],
    ["a 409", false, (response) => json(response, 409, {})],
    ["a 429", false, (response) => void response.writeHead(429, { "retry-after": "2" }).end()],
  ])("after %s: %s", async (_, landed, handler) => {
    expect(await afterWrite((await scripted(handler)).client)).toBe(landed);
  });

  it("after a refused connection: false", async () => {
    const { client, server } = await scripted(() => {});
    server.close();
    expect(await afterWrite(client)).toBe(false);
  });

  it("with no credentials: false", async () => {
    const { client } = await scripted(() => {});
    client.use({ ...client.connection, credentials: () => Promise.reject(new Error("no token")) });
    expect(await afterWrite(client)).toBe(false);
  });
});
