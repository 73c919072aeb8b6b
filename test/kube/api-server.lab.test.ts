import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { Bridge } from "../../src/bridge.ts";
import { LEASES, NODE_LEASE_NAMESPACE, NODES } from "../../src/cluster/objects.ts";
import { NODE_VMS } from "../../src/cluster/nodevm.ts";
import { KubeClient, type KubeObject } from "../../src/kube/client.ts";
import { Informer } from "../../src/kube/informer.ts";
import { Store } from "../../src/kube/store.ts";
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
import { silentLog } from "../../src/support/log.ts";
import { NAMESPACES } from "../lab/cluster.ts";
import { connectionTo, type ControlPlane, startControlPlane } from "../lab/control-plane.ts";
import { REPO } from "../lab/process.ts";
import { FaultProxy } from "../lab/proxy.ts";
import { eventually, sleep } from "../lab/wait.ts";

const MAPS = { apiVersion: "v1", plural: "configmaps" };
const WATCH = /watch=true/;
const directory = mkdtempSync(join(tmpdir(), "nodebridge-kube-"));
let plane: ControlPlane;

beforeAll(async () => {
  plane = await startControlPlane({ directory, controllers: false });
});
afterAll(async () => {
  await plane?.stop();
  rmSync(directory, { recursive: true });
});

/** A namespace of its own, and a client that reaches it through a fault proxy. */
async function setUp(namespace: string) {
  await plane.admin.create(NAMESPACES, {}, { metadata: { name: namespace } });
  const proxy = await FaultProxy.start(plane);
  const client = new KubeClient(connectionTo(proxy, plane.adminToken));
  const abort = new AbortController();
  onTestFinished(() => {
    abort.abort();
    client.close();
    proxy.stop();
  });
  const add = (name: string) => plane.admin.create<KubeObject>(MAPS, { namespace }, { metadata: { name } });
  const remove = ({ metadata: { name, uid } }: KubeObject) =>
    plane.admin.delete(MAPS, { namespace, name }, { preconditions: { uid } });

  async function inform(watchSeconds?: number) {
    const store = new Store();
    const health: unknown[] = [];
    const slim = ({ metadata }: KubeObject) => ({
      name: `${namespace}/${metadata.name}`,
      uid: metadata.uid,
      version: metadata.resourceVersion,
    });
    const onHealth = (error: unknown) => health.push(error);
    void new Informer(client, { resource: MAPS, selection: { namespace }, store, slim, watchSeconds, onHealth }).run(
      abort.signal,
    );
    await eventually(() => health.length > 0);
    const holds = (...names: string[]) =>
      eventually(() => expect([...store.values()].map(({ name }) => name.split("/")[1])).toEqual(names));
    return { holds, health };
  }
  return { proxy, client, add, remove, inform };
}

it("follows a list to its last page", async () => {
  const { proxy, client, add } = await setUp("paging");
  await Promise.all(Array.from({ length: 520 }, (_, index) => add(`map-${index}`)));
  const names = (await client.list(MAPS, { namespace: "paging" })).map(({ metadata }) => metadata.name);
  expect(new Set(names).size).toBe(520);
  expect(proxy.calls).toHaveLength(3);
});

it("tells a missing object from a missing API", async () => {
  const { client } = await setUp("missing");
  const where = { namespace: "missing", name: "nothing" };
  expect(await client.get(MAPS, where)).toBeUndefined();
  await expect(client.get({ apiVersion: "example.com/v1", plural: "things" }, where)).rejects.toMatchObject({
    kind: "notFound",
  });
});

it("has a delete refused when its preconditions no longer hold", async () => {
  const { client, add } = await setUp("guards");
  const { name, uid, resourceVersion } = (await add("a")).metadata;
  const where = { namespace: "guards", name };
  await client.patch(MAPS, where, { data: { changed: "yes" } });
  for (const preconditions of [{ uid: "another" }, { uid, resourceVersion }]) {
    await expect(client.delete(MAPS, where, { preconditions })).rejects.toMatchObject({ kind: "conflict" });
  }
  expect(await client.get(MAPS, where)).toBeDefined();
});

it("an informer follows additions and deletions, under its own keys", async () => {
  const { add, remove, inform } = await setUp("plain");
  const first = await add("a");
  const { holds } = await inform();
  await add("b");
  await holds("a", "b");
  await remove(first);
  await holds("b");
});

it("an informer lists again after a 410, and drops what went meanwhile", async () => {
  const { proxy, add, remove, inform } = await setUp("expired");
  const first = await add("a");
  const { holds, health } = await inform();
  const expired = JSON.stringify({ type: "ERROR", object: { kind: "Status", code: 410, message: "too old" } });
  const reconnected = proxy.before(WATCH, async () => {
    await remove(first);
    await add("b");
    return { status: 200, body: `${expired}\n` };
  });
  proxy.sever();
  await reconnected;
  await holds("b");
  expect(health).toContainEqual(expect.objectContaining({ kind: "expired" }));
  expect(proxy.calls.filter(({ path }) => !WATCH.test(path) && !path.endsWith("limit=1"))).toHaveLength(2);
});

it("an informer notices a silent connection and catches up", async () => {
  const { proxy, add, inform } = await setUp("silent");
  const { holds, health } = await inform(3);
  proxy.silence();
  await add("a");
  await holds("a");
  expect(health).toContainEqual(expect.objectContaining({ kind: "timeout" }));
});

it("an informer lives through a restart of the API server", async () => {
  const { add, remove, inform } = await setUp("restart");
  const first = await add("a");
  const { holds, health } = await inform();
  await plane.restartApi(() => eventually(() => health.at(-1) !== undefined));
  await remove(first);
  await add("b");
  await holds("b");
  await eventually(() => health.at(-1) === undefined);
});

it("a DELETE that is a dry run deletes nothing", async () => {
  const { client, add } = await setUp("dry");
  const { name, uid } = (await add("a")).metadata;
  await client.delete(MAPS, { namespace: "dry", name }, { preconditions: { uid }, dryRun: true });
  expect(await client.get(MAPS, { namespace: "dry", name })).toBeDefined();
});

it("F14 a running bridge starts afresh when etcd is restored, and finds no live kubelet silent", async () => {
  const { client } = await setUp("restored");
  const { admin } = plane;
  const where = { namespace: NODE_LEASE_NAMESPACE, name: "live" };
  const renew = () =>
    admin.patch(LEASES, where, { spec: { renewTime: new Date().toISOString().replace("Z", "000Z") } });
  await plane.apply(readFileSync(join(REPO, "deploy/crds/nodevms.yaml"), "utf8"));
  await admin.create(NODES, {}, { metadata: { name: "live" } });
  await admin.create(LEASES, { namespace: where.namespace }, { metadata: where, spec: { leaseDurationSeconds: 20 } });
  const restore = await plane.backUpEtcd();
  await admin.create(NODES, {}, { metadata: { name: "undone" } });
  // Further ahead than the restored server gets during this test.
  for (let count = 0; count < 200; count++) await renew();

  const lease = { namespace: "kube-system", name: "nodebridge" };
  const bridge = new Bridge({ client, providers: [], policy: DEFAULT_POLICY, lease, log: silentLog, listener: {} });
  const { heartbeats, nodes, records } = bridge.context.cluster.cache;
  const states = new Set<string>();
  const timers = [
    setInterval(() => void renew().catch(() => {}), 1000),
    setInterval(() => states.add(heartbeats.of("live").state), 20),
  ];
  onTestFinished(() => {
    timers.forEach(clearInterval);
    return bridge.close();
  });
  await bridge.open("required");
  bridge.lead();
  await eventually(() => records.get("undone") !== undefined && heartbeats.of("live").state === "beating");
  const term = bridge.controller;

  await restore();

  await eventually(() => expect([nodes.get("undone"), records.get("undone")]).toEqual([undefined, undefined]));
  await eventually(async () => expect(await admin.get(NODE_VMS, { name: "live" })).toBeDefined());
  await sleep(heartbeats.of("live").limitMs + 2000);
  expect([undefined, term]).not.toContain(bridge.controller);
  expect(heartbeats.of("live").state).toBe("beating");
  expect(states).not.toContain("silent");
});
