import { randomUUID } from "node:crypto";
import { chmodSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { loadSetup } from "../../src/config/load.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { watchPlugins } from "../../src/kube/plugin.ts";
import { vetReplacement } from "../../src/kube/rotation.ts";
import { silentLog } from "../../src/support/log.ts";
import { file, folder, HEAD, kubeconfigOf } from "../config/cluster.ts";
import { json, object, scripted } from "./server.ts";

const NODES = { apiVersion: "v1", plural: "nodes" };
const credential = (status: object) => `echo '${JSON.stringify({ kind: "ExecCredential", status })}'`;
const NUMBERED = credential({ token: `token-'$RUN'` });

/** A shell script beside the kubeconfig, in which $RUN counts its runs. */
function script(body: string) {
  const name = randomUUID();
  const log = file(`${name}.runs`, "");
  const path = file(name, `#!/bin/sh\necho >> ${log}\nRUN=$(($(wc -l < ${log})))\n${body}\n`);
  chmodSync(path, 0o700);
  return { name, path, runs: () => readFileSync(log, "utf8").length };
}

async function connect(user: object, deadline = "1m") {
  const api = { tokens: [] as string[], revoked: "" };
  const server = await scripted((response, { headers }) => {
    api.tokens.push(String(headers.authorization).replace("Bearer ", ""));
    json(response, api.tokens.at(-1) === api.revoked ? 401 : 200, object("a"));
  });
  const flags = {
    kubeconfig: file("kubeconfig", JSON.stringify(kubeconfigOf(server.client.connection.server, user))),
    config: file("config.yaml", `${HEAD}deadlines: {workload: ${deadline}}`),
  };
  const { client, connection } = await loadSetup(flags);
  onTestFinished(() => client.close());
  return { api, flags, client, connection, get: (options = {}) => client.get(NODES, { name: "a" }, options) };
}

describe.each<[string, (command: string) => object]>([
  ["exec", (command) => ({ exec: { command } })],
  [
    "an auth-provider's cmd-path",
    (command) => ({
      "auth-provider": { name: "gcp", config: { "cmd-path": command, "token-key": "{.status.token}" } },
    }),
  ],
])("a credential plugin under %s", (_, user) => {
  test("that hangs is ended at the deadline, with its children, and is run again", async () => {
    const child = join(folder, randomUUID());
    const plugin = script(`if [ $RUN = 1 ]; then sleep 30 & echo $! > ${child}; wait; fi\n${NUMBERED}`);
    const { api, client, get } = await connect(user(plugin.path), "2s");
    const results: unknown[] = [];
    client.onCall(({ error }) => results.push(error?.kind));
    await expect(get({ deadlineMs: 60_000 })).rejects.toThrow(`plugin ${plugin.path} gave no answer in 2 s`);
    await vi.waitFor(() => expect(() => process.kill(Number(readFileSync(child, "utf8")), 0)).toThrow(), 10_000);
    await get();
    expect([results, api.tokens]).toEqual([["unauthorized", undefined], ["token-2"]]);
  });

  test("holds a request no longer than that request's own deadline, or its signal", async () => {
    const go = join(folder, randomUUID());
    const plugin = script(`until [ -e ${go} ] || [ $((n += 1)) = 200 ]; do sleep 0.1; done\n${NUMBERED}`);
    const { api, get } = await connect(user(plugin.path));
    await expect(get({ deadlineMs: 50 })).rejects.toThrow(/no credentials.*0.05 s/);
    await expect(get({ signal: AbortSignal.timeout(50) })).rejects.toThrow("no credentials");
    file(go.slice(folder.length), "");
    await get();
    expect(api.tokens).toEqual(["token-1"]);
  });

  test("runs once for all clients, and once more when its token is revoked", async () => {
    const plugin = script(NUMBERED);
    const { api, connection, get } = await connect(user(plugin.path));
    const other = new KubeClient(connection);
    onTestFinished(() => other.close());
    const getOther = () => other.get(NODES, { name: "a" });
    await Promise.all([get(), get(), getOther()]);
    api.revoked = "token-1";
    for (const each of [get, getOther]) {
      await expect(each()).rejects.toThrow("401");
      await each();
    }
    expect(plugin.runs()).toBe(2);
  });

  test("is not run again by a reload", async () => {
    const plugin = script(NUMBERED);
    const { connection, flags, get } = await connect(user(plugin.path));
    await get();
    await vetReplacement(connection, (await loadSetup(flags)).connection);
    expect(plugin.runs()).toBe(1);
  });
});

test("a run that hangs, and a refused token, are logged and counted", async () => {
  const told: string[] = [];
  const tell = (_: object, message: string) => void told.push(message);
  watchPlugins({ ...silentLog, warn: tell, error: tell }, (result) => told.push(result));
  const plugin = script(`if [ $RUN = 1 ]; then sleep 30; fi\n${NUMBERED}`);
  const { api, get } = await connect({ exec: { command: plugin.path } }, "2s");
  api.revoked = "token-2";
  await expect(get({ deadlineMs: 60_000 })).rejects.toThrow("gave no answer");
  await expect(get()).rejects.toThrow("401");
  await get();
  expect(told).toEqual(["timeout", "a credential plugin failed", "ok", expect.stringContaining("refused"), "ok"]);
});

test("a plugin runs again when its token has expired", async () => {
  const plugin = script(credential({ token: "token-a", expirationTimestamp: "2001-01-01T00:00:00Z" }));
  const { connection } = await connect({ exec: { command: plugin.path } });
  await connection.credentials();
  await connection.credentials();
  expect(plugin.runs()).toBe(2);
});

test("a plugin gets what kubectl gives it, and may answer with a certificate", async () => {
  const seen = join(folder, "seen");
  const answer = credential({ clientCertificateData: "cert", clientKeyData: "key" });
  const plugin = script(`printf '[%s, %s, %s]' "$1" "$A" "$KUBERNETES_EXEC_INFO" > ${seen}\n${answer}`);
  const apiVersion = "client.authentication.k8s.io/v1";
  const exec = { apiVersion, command: `./${plugin.name}`, args: [1], env: [{ name: "A", value: "2" }] };
  const { connection } = await connect({ exec: { ...exec, provideClusterInfo: true } });
  expect(await connection.credentials()).toMatchObject({ cert: "cert", key: "key" });
  expect(JSON.parse(readFileSync(seen, "utf8"))).toMatchObject([
    1,
    2,
    { apiVersion, kind: "ExecCredential", spec: { interactive: false, cluster: { server: connection.server } } },
  ]);
});

test.each([
  ["fails", "echo 'please log in' >&2; exit 3", /exited with 3: please log in/],
  ["prints no JSON", "echo hunter22", /printed no credential/],
  ["prints no token", credential({ password: "hunter22" }), /printed no credential/],
  ["prints without end", "yes hunter22", /printed over 1 MiB/],
])("a plugin that %s is named, and its output is not", async (_, body, message) => {
  const { get } = await connect({ exec: { command: script(body).path } });
  const error: any = await get().catch((each) => each);
  expect(error).toMatchObject({ kind: "unauthorized", message: expect.stringMatching(message) });
  expect(error.message).not.toContain("hunter");
});

test("a plugin that is not installed is named", async () => {
  const { get } = await connect({ exec: { command: "./absent" } });
  await expect(get()).rejects.toThrow(/absent could not be started \(ENOENT\). Install it/);
});

test.each(["tokenFile", "token-file"])("a %s is read again after a 401", async (key) => {
  file("token", "token-old\n");
  const { api, get } = await connect({ [key]: "token" });
  await get();
  api.revoked = "token-old";
  file("token", "token-new\n");
  await expect(get()).rejects.toThrow("401");
  await get();
  expect(api.tokens).toEqual(["token-old", "token-old", "token-new"]);
});

test("deadlines.workload bounds a request to the workload cluster", async () => {
  const { server } = (await scripted(() => {})).client.connection;
  const { client } = await loadSetup({
    kubeconfig: file("kubeconfig", JSON.stringify(kubeconfigOf(server, {}))),
    config: file("config.yaml", `${HEAD}deadlines: {workload: 1s}`),
  });
  await expect(client.create(NODES, {}, {})).rejects.toThrow("no answer in 1 s");
});
