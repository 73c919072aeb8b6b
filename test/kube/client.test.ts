import { describe, expect, it } from "vitest";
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

  it("never repeats a write", async () => {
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
