/** What goes over the wire, and what a bad reply may never be taken for. */
import { inspect } from "node:util";
import nock from "nock";
import { afterEach, beforeAll, describe, expect, it } from "vitest";
import { systemClock } from "../../../src/support/clock.ts";
import { registerSecret } from "../../../src/support/secrets.ts";
import {
  DISK,
  envelope,
  fault,
  missing,
  object,
  property,
  response,
  retrieved,
  SETTINGS,
  UUID,
  VM_REPLY,
  wired,
} from "./wire.ts";

beforeAll(() => nock.disableNetConnect());
afterEach(() => nock.cleanAll());

const TASK = (operation) => response(operation, '<returnval type="Task">task-1</returnval>');
const taskInfo = (inner) => retrieved(object("Task", "task-1", inner));
const notFound = (type, id) => fault("ManagedObjectNotFound", `<obj type="${type}">${id}</obj>`);
const view = {
  CreateContainerView: [response("CreateContainerView", '<returnval type="ContainerView">view-1</returnval>')],
};
const guard = () => {};

describe("no such VM", () => {
  it("is a search's own empty response, or a fault that names that very VM", async () => {
    const { vCenter } = wired({ RetrievePropertiesEx: [notFound("VirtualMachine", "vm-1")] });
    expect([await vCenter.findByUuid(UUID), await vCenter.readVm("vm-1")]).toEqual([[], undefined]);
  });

  it.each<[string, any]>([
    ["an empty 200", ""],
    ["an empty SOAP body", envelope("")],
    ["another operation's response", response("Logout")],
    ["an unknown operation's response", response("Whatever")],
    ["a login page", "<html><body>Please sign in</body></html>"],
    ["JSON", "{}"],
    ["a cut-off reply", VM_REPLY.slice(0, 400)],
    ["plain text with a 503", [503, "no healthy upstream"]],
    ["a good body with a bad status", [502, response("FindAllByUuid")]],
    ["a refusal", fault("NoPermission", "<privilegeId>System.Read</privilegeId>")],
    ["a login that stays expired", fault("NotAuthenticated")],
    ["a fault that names a view", notFound("ContainerView", "vm-1")],
    ["a fault that names another VM", notFound("VirtualMachine", "vm-2")],
    ["a fault that names nothing", fault("ManagedObjectNotFound")],
  ])("is never %s", async (_, reply) => {
    const { vCenter } = wired({ FindAllByUuid: [reply], RetrievePropertiesEx: [reply] });
    for (const read of [() => vCenter.findByUuid(UUID), () => vCenter.readVm("vm-1")]) {
      await expect(read()).rejects.toMatchObject({ name: "VSphereError", message: expect.stringMatching(/\w/) });
    }
  });

  it.each([
    ["no result", response("RetrievePropertiesEx")],
    ["an object with no properties", retrieved(object("VirtualMachine", "vm-1", ""))],
    ["a missingSet", retrieved(object("VirtualMachine", "vm-1", missing("NoPermission")))],
  ])("is never a read with %s", async (_, reply) => {
    await expect(wired({ RetrievePropertiesEx: [reply] }).vCenter.readVm("vm-1")).rejects.toThrow();
  });
});

describe("the login", () => {
  it("is made once for many calls, and again when a missingSet says that it has expired", async () => {
    const expired = retrieved(object("VirtualMachine", "vm-1", missing("NotAuthenticated")));
    const { vCenter, sentOf } = wired({ RetrievePropertiesEx: [expired, expired, expired, VM_REPLY] });
    const readings = await Promise.all([1, 2, 3].map(() => vCenter.readVm("vm-1")));
    expect(readings.map((reading) => reading?.vm.power)).toEqual(["poweredOn", "poweredOn", "poweredOn"]);
    expect(sentOf("Login")).toHaveLength(2);
    expect(sentOf("RetrievePropertiesEx").at(-1)?.headers.cookie).toBe('vmware_soap_session="cookie-2-abcdef"');
    await vCenter.close();
    expect(sentOf("Logout")).toHaveLength(1);
  });

  it("is not tried again for ten minutes after a refusal, unless the password changes", async () => {
    let now = 0;
    const { vCenter, session, sentOf } = wired(
      { Login: [fault("InvalidLogin")] },
      { clock: { ...systemClock, now: () => now } },
    );
    const triesAt = async (ms: number) => {
      now = ms;
      await expect(vCenter.findByUuid(UUID)).rejects.toMatchObject({ fault: "InvalidLogin" });
      return sentOf("Login").length;
    };
    expect([await triesAt(0), await triesAt(599_000), await triesAt(601_000), await triesAt(1_700_000)]).toEqual([
      1, 1, 2, 2,
    ]);
    await session.use({ ...SETTINGS, password: "rotated" });
    expect(await triesAt(1_700_000)).toBe(3);
  });

  it("goes on to the Secret's when the file's is a placeholder, and does not send that again", async () => {
    const found = response("FindAllByUuid");
    const { vCenter, sentOf } = wired(
      {
        Login: [fault("InvalidLogin"), response("Login", "<returnval><key>k</key></returnval>")],
        FindAllByUuid: [found, fault("NotAuthenticated"), found],
      },
      { settings: { user: "placeholder", fallback: { user: "real", password: "from-secret" } } },
    );
    expect([await vCenter.findByUuid(UUID), await vCenter.findByUuid(UUID)]).toEqual([[], []]);
    const users = sentOf("Login").map(({ body }) => /<userName>(.*)<\/userName>/.exec(body)?.[1]);
    expect(users).toEqual(["placeholder", "real", "real"]);
  });

  it("says why the Secret's could not be tried, when the file's is refused", async () => {
    const { vCenter } = wired({ Login: [fault("InvalidLogin")] }, { settings: { fallbackProblem: "it is forbidden" } });
    await expect(vCenter.findByUuid(UUID)).rejects.toThrow(/InvalidLogin.*Secret.*it is forbidden/);
  });

  it("falls back on the last good password when a new one is refused", async () => {
    const good = response("Login", "<returnval><key>k</key></returnval>");
    const found = response("FindAllByUuid");
    const { vCenter, session, sentOf } = wired({
      Login: [good, fault("InvalidLogin"), good],
      FindAllByUuid: [found, fault("NotAuthenticated"), found],
    });
    await vCenter.findByUuid(UUID);
    await session.use({ ...SETTINGS, password: "mistyped" });
    expect(await vCenter.findByUuid(UUID)).toEqual([]);
    expect(sentOf("Login").map(({ body }) => /<password>(.*)<\/password>/.exec(body)?.[1])).toEqual([
      SETTINGS.password,
      "mistyped",
      SETTINGS.password,
    ]);
  });

  it.each([
    ["a<b>&'\"", "a&lt;b&gt;&amp;&apos;&quot;"],
    ["<![CDATA[x]]></password><y>]]>", "&lt;![CDATA[x]]&gt;&lt;/password&gt;&lt;y&gt;]]&gt;"],
  ])("sends the password %s as text", async (password, want) => {
    const { vCenter, sentOf } = wired({}, { settings: { password } });
    await vCenter.findByUuid(UUID);
    expect(sentOf("Login")[0]?.body).toContain(`<password>${want}</password></Login>`);
  });

  it("leaves neither password nor cookie in an error, even if the server echoes them", async () => {
    registerSecret(SETTINGS.password);
    const { vCenter } = wired({ FindAllByUuid: [fault("SystemError", "", `${SETTINGS.password} cookie-1-abcdef`)] });
    const errors = [await vCenter.findByUuid(UUID).catch((error) => error)];
    nock.cleanAll();
    errors.push(await vCenter.findByUuid(UUID).catch((error) => error));
    expect(errors).toMatchObject([{ fault: "SystemError" }, { name: "VSphereError" }]);
    expect(inspect(errors, { depth: null, showHidden: true })).not.toMatch(/hunter2|abcdef/);
  });
});

describe("requests", () => {
  it("remove a whole device under a changeVersion, in schema order, typed, and with no fileOperation", async () => {
    const fields =
      '<key>2001</key><deviceInfo xsi:type="Description"><label>R&amp;D &lt;1&gt;</label><summary></summary></deviceInfo>' +
      '<backing xsi:type="VirtualDiskFlatVer2BackingInfo"><fileName>[ds] fcd/1.vmdk</fileName><datastore type="Datastore">ds-1</datastore>' +
      "<parent><fileName>[ds] fcd/0.vmdk</fileName></parent></backing><controllerKey>1000</controllerKey><unitNumber>0</unitNumber>" +
      "<capacityInKB>1024</capacityInKB><iofilter>a</iofilter><iofilter>b</iofilter><vDiskId><id>id-1</id></vDiskId>";
    const reply = VM_REPLY.replace(DISK, () => `<VirtualDevice xsi:type="VirtualDisk">${fields}</VirtualDevice>`);
    const { vCenter, sentOf } = wired({
      ReconfigVM_Task: [TASK("ReconfigVM_Task")],
      RetrievePropertiesEx: [reply.replaceAll("xsi", "_XMLSchema-instance")],
    });
    const disk = (await vCenter.readVm("vm-1"))!.vm.disks![0]!;
    expect(await vCenter.removeDisks("vm-1", "v7", [disk, disk], guard)).toBe("task-1");
    const change = `<deviceChange><operation>remove</operation><device xsi:type="VirtualDisk">${fields}</device></deviceChange>`;
    expect(sentOf("ReconfigVM_Task")[0]?.body).toContain(
      `<ReconfigVM_Task xmlns="urn:vim25"><_this type="VirtualMachine">vm-1</_this><spec><changeVersion>v7</changeVersion>${change}${change}</spec></ReconfigVM_Task>`,
    );
  });

  it.each([
    ["north", "datacenter-1"],
    ["datacenter-2", "datacenter-2"],
    ["Datacenter:datacenter-3", "datacenter-3"],
    ["south", /Several datacenters are named "south"/],
    ["west", /127.0.0.1:8443: No datacenter "west" is visible/],
  ])("find the datacenter %s, which is in a folder", async (name, want) => {
    const all = ["north", "south", "south"].map((each, index) =>
      object("Datacenter", `datacenter-${index + 1}`, property("name", "xsd:string", each)),
    );
    const answers = { ...view, RetrievePropertiesEx: [retrieved(all.join(""))] };
    const { vCenter, sentOf } = wired(answers, { settings: { datacenters: [name] } });
    const said = await vCenter.findByUuid(UUID).then(
      () => sentOf("FindAllByUuid")[0]?.body,
      (error) => error.message,
    );
    expect(said).toMatch(typeof want === "string" ? `<datacenter type="Datacenter">${want}<` : want);
  });

  it("send a write once, whatever the reply, and a read again", async () => {
    const { vCenter, sentOf } = wired({
      PowerOffVM_Task: [[503, ""]],
      FindAllByUuid: [[503, ""], response("FindAllByUuid")],
    });
    await expect(vCenter.setPower("vm-1", false, guard)).rejects.toThrow("503");
    await vCenter.findByUuid(UUID);
    expect([sentOf("PowerOffVM_Task").length, sentOf("FindAllByUuid").length]).toEqual([1, 2]);
  });

  it("search for VMs by BIOS UUID, with the server's version as SOAPAction", async () => {
    const { vCenter, sentOf } = wired({});
    await vCenter.findByUuid(UUID);
    expect(sentOf("FindAllByUuid")).toMatchObject([
      {
        headers: { action: '"urn:vim25/8.0.3.0"' },
        body: expect.stringContaining(
          `</_this><uuid>${UUID}</uuid><vmSearch>true</vmSearch><instanceUuid>false</instanceUuid></FindAllByUuid>`,
        ),
      },
    ]);
  });

  it.each([
    ["6.7.3", false],
    ["7.0.1.0", false],
    ["7.0.3.0", true],
    ["8.0.3.0", true],
    ["u1A2B3C4D</version><priorVersions><version>8.0.2.0</version><version>6.7.3", true],
  ])("ask API %s only for properties that it has", async (version, asked) => {
    const { vCenter, sentOf } = wired({ RetrievePropertiesEx: [VM_REPLY] }, { version });
    await vCenter.readVm("vm-1");
    const { body } = sentOf("RetrievePropertiesEx")[0]!;
    expect(body.includes("vmFailoverInProgress")).toBe(asked);
    expect(body).toContain('<selectSet xsi:type="TraversalSpec"><type>VirtualMachine</type><path>runtime.host</path>');
  });

  it("ask CNS with a typed filter and the cookie, page by page, and never for every volume", async () => {
    const page = (id, offset) =>
      response(
        "CnsQueryVolume",
        `<returnval><volumes><volumeId><id>${id}</id></volumeId></volumes><cursor><offset>${offset}</offset><limit>1</limit><totalRecords>2</totalRecords></cursor></returnval>`,
      );
    const { vCenter, sentOf } = wired({ CnsQueryVolume: [page("a", 1), page("b", 2)] });
    expect(await vCenter.queryVolumes([])).toEqual([]);
    expect(await vCenter.queryVolumes(["a", "b", "c"])).toMatchObject([{ id: "a" }, { id: "b" }]);
    const body =
      '<CnsQueryVolume xmlns="urn:vsan"><_this type="CnsVolumeManager">cns-volume-manager</_this><filter xsi:type="CnsQueryFilter"><volumeIds><id>a</id>';
    const wanted = {
      path: "/vsanHealth",
      body: expect.stringContaining(body),
      headers: { action: '"urn:vsan/8.0.3.0"', cookie: expect.stringContaining("cookie-1") },
    };
    expect(sentOf("CnsQueryVolume")).toMatchObject([wanted, wanted]);
  });
});

describe("replies", () => {
  it.each([
    ["a real server's xsi prefix", VM_REPLY, 1],
    ["the simulator's", VM_REPLY.replaceAll("xsi", "_XMLSchema-instance"), 1],
    [
      "several devices",
      VM_REPLY.replace(DISK, `${DISK}<VirtualDevice xsi:type="VirtualCdrom"><key>3000</key></VirtualDevice>${DISK}`),
      2,
    ],
  ])("are read with %s", async (_, reply, count) => {
    expect(await wired({ RetrievePropertiesEx: [reply] }).vCenter.readVm("vm-1")).toMatchObject({
      vm: {
        uuid: UUID,
        template: false,
        failingOver: false,
        host: "host-1",
        disks: Array.from({ length: count }, () => ({ key: 2001, fcdId: "id-1" })),
      },
      host: { name: "esx-1", connection: "connected" },
    });
  });

  it("give no disk list at all when the devices are empty or untyped", async () => {
    const { vCenter } = wired({
      RetrievePropertiesEx: [VM_REPLY.replace(DISK, ""), VM_REPLY.replace(' xsi:type="VirtualDisk"', "")],
    });
    expect([(await vCenter.readVm("vm-1"))?.vm.disks, (await vCenter.readVm("vm-1"))?.vm.disks]).toEqual([
      undefined,
      undefined,
    ]);
  });

  it("give a task's own fault", async () => {
    const error = property(
      "info.error",
      "LocalizedMethodFault",
      '<fault xsi:type="InvalidPowerState"></fault><localizedMessage>It is off.</localizedMessage>',
    );
    const states = [
      taskInfo(property("info.state", "TaskInfoState", "running")),
      taskInfo(property("info.state", "TaskInfoState", "error") + error),
    ];
    const { vCenter } = wired({ RetrievePropertiesEx: states });
    expect([await vCenter.readTask("task-1"), await vCenter.readTask("task-1")]).toEqual([
      { state: "running", cancelable: false },
      { state: "error", cancelable: false, error: { fault: "InvalidPowerState", message: "It is off." } },
    ]);
  });

  it("give a VM without its host if the account may not read that, but never without one of its tasks", async () => {
    const host = /<objects><obj type="HostSystem">.*<\/objects>/;
    const hidden = (type, id) => VM_REPLY.replace(host, object(type, id, missing("NoPermission")));
    const { vCenter } = wired({ RetrievePropertiesEx: [hidden("HostSystem", "host-1"), hidden("Task", "task-1")] });
    expect(await vCenter.readVm("vm-1")).toMatchObject({ vm: { power: "poweredOn" }, host: undefined });
    await expect(vCenter.readVm("vm-1")).rejects.toMatchObject({ fault: "NoPermission" });
  });

  it("are followed to the last page, and a lost page fails the list", async () => {
    const vm = (id) => object("VirtualMachine", id, property("name", "xsd:string", id));
    const next = [
      response("ContinueRetrievePropertiesEx", `<returnval>${vm("vm-2")}</returnval>`),
      response("ContinueRetrievePropertiesEx"),
    ];
    const { vCenter, sentOf } = wired({
      ...view,
      RetrievePropertiesEx: [retrieved(`<token>t</token>${vm("vm-1")}`)],
      ContinueRetrievePropertiesEx: next,
    });
    expect((await vCenter.listAll()).vms).toMatchObject([{ name: "vm-1" }, { name: "vm-2" }]);
    await expect(vCenter.listAll()).rejects.toThrow("no page");
    await expect.poll(() => sentOf("DestroyView")).toHaveLength(2);
  });

  it("keep a watch going through an idle poll, and rebuild it after a new login", async () => {
    const update = (version, name, truncated = false) =>
      response(
        "WaitForUpdatesEx",
        `<returnval><version>${version}</version><filterSet><objectSet><kind>enter</kind><obj type="VirtualMachine">vm-1</obj><changeSet><name>name</name><op>assign</op><val xsi:type="xsd:string">${name}</val></changeSet></objectSet></filterSet><truncated>${truncated}</truncated></returnval>`,
      );
    const idle = response("WaitForUpdatesEx");
    const { vCenter, sentOf } = wired({
      ...view,
      CreatePropertyCollector: [
        response("CreatePropertyCollector", '<returnval type="PropertyCollector">own</returnval>'),
      ],
      WaitForUpdatesEx: [
        update(1, "a", true),
        update(2, "b"),
        idle,
        fault("NotAuthenticated"),
        update(1, "c"),
        update(2, "d", true),
        update(3, "e"),
        idle,
      ],
    });
    const heard: unknown[] = [];
    const say = (word) => () => void heard.push(word);
    await vCenter.watch({
      vm: (_, change) => void heard.push(change?.name),
      host() {},
      listing: say("listing"),
      synced: say("synced"),
      caughtUp: say("caughtUp"),
      broken: say("broken"),
    });
    await expect
      .poll(() => heard.slice(0, 11), { timeout: 20_000 })
      .toEqual(["listing", "a", "b", "synced", "caughtUp", "listing", "c", "synced", "d", "e", "caughtUp"]);
    await vCenter.close();
    expect(
      sentOf("WaitForUpdatesEx")
        .slice(0, 5)
        .map(({ body }) => /<version>(.*)<\/version>/.exec(body)?.[1]),
    ).toEqual(["", "1", "2", "2", ""]);
  });
});
