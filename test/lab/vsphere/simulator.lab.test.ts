/** The traps that the lab's vCenter sets. A provider that behaves never springs them, so only this shows that they work. */
import { mkdtempSync, rmSync } from "node:fs";
import type { IncomingMessage } from "node:http";
import { request } from "node:https";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Truth } from "../truth.ts";
import { eventually } from "../wait.ts";
import { BRIDGE_USER, READ_ONLY_USER, startVSphere, type VSphereInfra } from "./index.ts";

const directory = mkdtempSync(join(tmpdir(), "nodebridge-vcenter-"));
const truth = new Truth();
let infra: VSphereInfra;
beforeAll(async () => {
  infra = await startVSphere({ physics: truth, directory, settings: { reconfigureMs: 30 } });
});
afterAll(async () => {
  await infra?.stop();
  rmSync(directory, { recursive: true, force: true });
});

const tag = (name: string, content: string, attributes = "") => `<${name} ${attributes}>${content}</${name}>`;
const ref = (name: string, type: string, id: string) => tag(name, id, `type="${type}"`);
const valueOf = (name: string, xml: string) => new RegExp(`<${name}[^>]*>([^<]*)`).exec(xml)?.[1] ?? "";
const removal = (key: number, more = "") =>
  tag(
    "deviceChange",
    tag("operation", "remove") + more + tag("device", tag("key", `${key}`), 'xsi:type="VirtualDisk"'),
  );

/** Bare SOAP, so that nothing of the product stands between the test and the simulator. */
async function logIn(user = BRIDGE_USER, version = "8.0.3.0") {
  let cookie = "";
  async function call(operation: string, type: string, id: string, body = ""): Promise<string> {
    const content = tag("Body", tag(operation, ref("_this", type, id) + body, 'xmlns="urn:vim25"'));
    const spaces =
      'xmlns="http://schemas.xmlsoap.org/soap/envelope/" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"';
    const options = {
      method: "POST",
      ca: infra.upstream.caPem,
      headers: { cookie, SOAPAction: `urn:vim25/${version}` },
    };
    const reply = await new Promise<IncomingMessage>((resolve, reject) => {
      request(`${infra.upstream.url}/sdk`, options, resolve)
        .on("error", reject)
        .end(tag("Envelope", content, spaces));
    });
    cookie = reply.headers["set-cookie"]?.[0]?.split(";")[0] ?? cookie;
    return text(reply);
  }
  function read(type: string, id: string, path: string): Promise<string> {
    const spec = tag("propSet", tag("type", type) + tag("pathSet", path)) + tag("objectSet", ref("obj", type, id));
    return call("RetrievePropertiesEx", "PropertyCollector", "propertyCollector", tag("specSet", spec));
  }
  /** Gives the finished task, or the fault of the call. */
  async function reconfigure(vm: string, spec: string): Promise<string> {
    const reply = await call("ReconfigVM_Task", "VirtualMachine", vm, tag("spec", spec));
    if (reply.includes("Fault>")) return reply;
    return eventually(async () => {
      const info = await read("Task", valueOf("returnval", reply), "info");
      expect(valueOf("state", info)).toMatch(/success|error/);
      return info;
    });
  }
  await call(
    "Login",
    "SessionManager",
    "SessionManager",
    tag("userName", user) + tag("password", infra.passwordOf(user)),
  );
  return { call, read, reconfigure };
}

/** Its disk has the device key 2001. */
async function vmWithDisk(name: string) {
  const [{ csiNodeId }, { handle }] = await Promise.all([infra.createVm(name), infra.createDisk(name)]);
  await infra.publish(handle, csiNodeId);
  return { ...(await infra.describeVm(name)), handle };
}

test("a reconfigure that is stale, names an unknown device or meets a snapshot changes nothing", async () => {
  const [{ reconfigure }, { moRef, handle }] = await Promise.all([logIn(), vmWithDisk("refusing")]);
  expect(await reconfigure(moRef, tag("changeVersion", "old") + removal(2001))).toContain("ConcurrentAccess");
  expect(await reconfigure(moRef, removal(2001) + removal(2009))).toContain("InvalidDeviceSpec");
  const deleteSnapshot = await infra.snapshot("refusing");
  expect(await reconfigure(moRef, removal(2001))).toContain("InvalidDeviceSpec");
  expect(await infra.disksOf("refusing")).toEqual([handle]);

  await deleteSnapshot();
  expect(await reconfigure(moRef, removal(2001))).toContain("<state>success");
  expect(await infra.disksOf("refusing")).toEqual([]);
});

test("the hidden truth hears of a fileOperation, and of a disk pulled from under a mount", async () => {
  const [{ reconfigure }, { moRef, handle }] = await Promise.all([logIn(), vmWithDisk("harmed")]);
  truth.mount("harmed", handle);
  await reconfigure(moRef, removal(2001, tag("fileOperation", "destroy")));
  await infra.disksOf("harmed");
  expect(truth.take()).toEqual([expect.stringContaining("destroyed"), expect.stringContaining("pulled")]);
});

test("a running VM locks its disk, even on a lost host, and a VM that lists a locked disk can't start", async () => {
  const first = await infra.createVm("first", { host: "cut-off" });
  const second = await infra.createVm("second");
  const { handle } = await infra.createDisk("locked");
  await infra.publish(handle, first.csiNodeId);
  await infra.loseHost("cut-off", "live");
  await expect(infra.plug(handle, "second")).rejects.toThrow("locked");

  await infra.restoreHost("cut-off");
  await infra.kill("first");
  await expect(infra.publish(handle, second.csiNodeId)).rejects.toThrow("is in use");
  await infra.plug(handle, "second");
  await expect(infra.start("first")).rejects.toThrow("locked");
});

test("a VM runs one task at a time, and only a queued one can be cancelled", async ({ onTestFinished }) => {
  const [{ call }, { moRef }] = await Promise.all([logIn(), vmWithDisk("queueing")]);
  onTestFinished(() => infra.configure({ reconfigureMs: 30 }));
  const send = async () =>
    valueOf("returnval", await call("ReconfigVM_Task", "VirtualMachine", moRef, tag("spec", removal(2001))));
  const expectTasks = (...states: string[]) =>
    eventually(async () => expect(await infra.tasksOf("queueing")).toEqual(states));

  await infra.configure({ reconfigureMs: 4000 });
  const first = await send();
  await expectTasks("running");
  const second = await send();
  await expectTasks("running", "queued");
  expect(await call("CancelTask", "Task", first)).toContain("NotSupported");
  expect(await call("CancelTask", "Task", second)).toContain("CancelTaskResponse");

  await infra.freeze("queueing");
  expect(await infra.tasksOf("queueing")).toEqual(["success", "cancelled"]);
});

test("a VM that died with its host still shows as powered on", async () => {
  await infra.createVm("stale", { host: "dead" });
  const [{ read }, { moRef }] = await Promise.all([logIn(), infra.describeVm("stale")]);
  await infra.loseHost("dead", "die");
  expect(truth.stateOf("stale")).toBe("off");
  expect(await read("VirtualMachine", moRef, "runtime")).toMatch(/>disconnected<.*>poweredOn</);
});

test("a read-only user can't write, and nobody finds or reads a hidden VM", async () => {
  const [{ call, read, reconfigure }, { moRef, uuid }] = await Promise.all([logIn(READ_ONLY_USER), vmWithDisk("shy")]);
  const find = () => call("FindAllByUuid", "SearchIndex", "SearchIndex", tag("uuid", uuid) + tag("vmSearch", "true"));
  expect(await reconfigure(moRef, removal(2001))).toMatch(/NoPermission.*RemoveDisk/);
  expect(await find()).toContain(moRef);

  await infra.markVm("shy", { hidden: true });
  expect(await find()).not.toContain(moRef);
  expect(await read("VirtualMachine", moRef, "name")).toMatch(/<missingSet>.*NoPermission/);
});

test("a property that is newer than the client's API version fails the whole read", async () => {
  const [old, recent, { moRef }] = await Promise.all([logIn(BRIDGE_USER, "6.7.3"), logIn(), vmWithDisk("aged")]);
  expect(await old.read("VirtualMachine", moRef, "runtime.vmFailoverInProgress")).toContain("InvalidPropertyFault");
  expect(await recent.read("VirtualMachine", moRef, "runtime.vmFailoverInProgress")).toContain(">false<");
});
