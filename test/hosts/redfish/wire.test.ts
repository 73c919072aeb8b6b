/** Over real TLS, against a stand-in that misbehaves. */
import { once } from "node:events";
import { createServer } from "node:http";
import { describe, expect, it, onTestFinished } from "vitest";
import { connect } from "../../../src/hosts/sources/redfish/https.ts";
import { redfish } from "../../../src/hosts/sources/redfish/index.ts";
import { ConfigError, UnansweredError } from "../../../src/support/errors.ts";
import { failure, json, SESSIONS, systemPath, SYSTEMS } from "../../lab/bmc/model.ts";
import { type Outcome, type StandIn, startStandIn } from "../../lab/bmc/stand-in.ts";
import { createAuthority } from "../../lab/certs.ts";
import { create, entry, hostOf, type Secrets, uuidOf } from "./bench.ts";

const host = hostOf(0);
const otherCa = (await createAuthority()).caPem;
const redirect = (location: string) => ({ status: 308, headers: { location }, body: "" });

async function standIn(certifiedFor?: string[]) {
  const bmc = await startStandIn([{ uuid: uuidOf(0), power: "On" }], certifiedFor);
  onTestFinished(() => bmc.stop());
  return bmc;
}

async function surveyed(bmc: StandIn, secret: Secrets[string] = bmc.secret, more = {}) {
  const source = await create([entry(bmc.address, "bmc", more)], { bmc: secret });
  onTestFinished(() => source.close());
  await source.survey!(() => [host]);
  return { source, result: (await source.check({ forceOff: false }))[0] };
}

describe("TLS", () => {
  const login = ({ secret: { username, password } }: StandIn) => ({ username, password });
  const utf16 = (text: string) => Buffer.from(`\ufeff${text}\r\n`, "utf16le");

  it.each<[string, (bmc: StandIn) => Secrets[string]]>([
    [
      "a SHA-1 thumbprint with no colons",
      ({ certificate }) => ({ thumbprint: certificate.fingerprint.replaceAll(":", "").toLowerCase() }),
    ],
    [
      "what openssl prints",
      ({ certificate }) => ({ Thumbprint: `sha256 Fingerprint=${certificate.fingerprint256}\n` }),
    ],
    [
      "a bundle with Windows line endings",
      ({ secret }) => ({ "CA.crt": (otherCa + secret["ca.crt"]).replaceAll("\n", "\r\n") }),
    ],
    [
      "a CA as DER",
      ({ secret }) => ({ "ca.crt": Buffer.from(secret["ca.crt"].replaceAll(/-----.*-----/g, ""), "base64") }),
    ],
    [
      "what echo wrote",
      ({ secret }) => Object.fromEntries(Object.entries(secret).map(([key, text]) => [key, `${text}\n`])),
    ],
    [
      "what PowerShell wrote",
      ({ secret }) => Object.fromEntries(Object.entries(secret).map(([key, text]) => [key, utf16(text)])),
    ],
  ])("takes %s", async (_, keys) => {
    const bmc = await standIn();
    expect((await surveyed(bmc, { ...login(bmc), ...keys(bmc) })).result.status).toBe("ok");
  });

  it("takes an entry's own thumbprint for a certificate with another name", async () => {
    const bmc = await standIn(["idrac-factory-default"]);
    const { result } = await surveyed(bmc, bmc.secret, { thumbprint: bmc.certificate.fingerprint256 });
    expect(result.status).toBe("ok");
  });

  it.each([
    { when: "no CA is given", keys: { "ca.crt": "" } },
    { when: "another CA is given", keys: { "ca.crt": otherCa } },
    { when: "another thumbprint is given", keys: { "ca.crt": "", thumbprint: "0".repeat(40) } },
    { when: "its entry has another thumbprint", more: { thumbprint: "0".repeat(64) } },
    { when: "the certificate has another name", names: ["bmc.example"] },
  ])("sends nothing when $when, and shows the thumbprint", async ({ keys, more, names }) => {
    const bmc = await standIn(names);
    const { result } = await surveyed(bmc, { ...bmc.secret, ...keys }, more);
    expect(result).toMatchObject({
      status: "failed",
      message: expect.stringContaining(bmc.certificate.fingerprint256),
    });
    expect(bmc.calls).toEqual([]);
  });
});

describe("a BMC that misbehaves", () => {
  it.each<[string, Outcome, string]>([
    ["HTML", { status: 200, headers: {}, body: "<html>Off</html>" }, "BmcBadReply"],
    [
      "JSON that is cut short",
      { status: 200, headers: {}, body: `{"UUID":"${uuidOf(0)}","PowerState":"Off"` },
      "BmcBadReply",
    ],
    ["Off with an error status", json({ UUID: uuidOf(0), PowerState: "Off" }, 503), "BmcBadReply"],
    ["over 1 MiB", json({ UUID: uuidOf(0), PowerState: "Off", pad: "x".repeat(2 ** 20) }), "BmcBadReply"],
    ["Off with no UUID", json({ PowerState: "Off" }), "BmcSystemChanged"],
    ["a redirect to itself", redirect(systemPath(0)), "BmcBadReply"],
    ["403", failure(403, "PasswordChangeRequired"), "BmcForbidden"],
    ["a cut connection", "cut", "BmcUnreachable"],
  ])("proves nothing with %s", async (_, outcome, reason) => {
    const bmc = await standIn();
    const { source } = await surveyed(bmc);
    bmc.fault = ({ path }) => (path === systemPath(0) ? outcome : undefined);
    expect(await source.read(host)).toMatchObject({ power: "unknown", reason });
  });

  it.each(["hang", "drip"] as const)("is given up on at the deadline: %s", async (outcome) => {
    const bmc = await standIn();
    bmc.fault = () => outcome;
    const wire = connect(bmc.address, { ca: bmc.secret["ca.crt"] });
    onTestFinished(() => wire.close());
    await expect(wire.send({ method: "GET", path: "/", headers: {}, deadlineMs: 300 })).rejects.toMatchObject({
      reason: "BmcTimeout",
    });
  });

  it("is told from one that is down when it speaks no TLS", async () => {
    const server = createServer().listen(0, "127.0.0.1");
    onTestFinished(() => void server.close());
    await once(server, "listening");
    const address = `127.0.0.1:${(server.address() as any).port}`;
    const { result } = await surveyed({ ...(await standIn()), address });
    expect(result.message).toContain("offers no TLS that is still safe");
  });

  it("is named without its address when it is down", async () => {
    const bmc = await standIn();
    const { source } = await surveyed(bmc);
    bmc.stop();
    expect(await source.read(host)).toMatchObject({ message: "BMC redfish[0] can't be reached (ECONNREFUSED)." });
  });

  it.each<[string, string, (elsewhere: string) => Outcome]>([
    ["a redirect of the login", SESSIONS, (elsewhere) => redirect(elsewhere + SESSIONS)],
    ["a redirect of a read", SYSTEMS, (elsewhere) => redirect(elsewhere + SYSTEMS)],
    ["a link", SYSTEMS, (elsewhere) => json({ Members: [{ "@odata.id": elsewhere + systemPath(0) }] })],
    ["a link with no scheme", SYSTEMS, (elsewhere) => json({ Members: [{ "@odata.id": elsewhere.slice(6) }] })],
  ])("is not followed to another origin by %s", async (_, at, outcome) => {
    const [bmc, other] = [await standIn(), await standIn()];
    bmc.fault = ({ path }) => (path === at ? outcome(other.address) : undefined);
    const { result } = await surveyed(bmc, { ...bmc.secret, "ca.crt": bmc.secret["ca.crt"] + other.secret["ca.crt"] });
    expect(result.message).toContain("points at another address");
    expect(other.calls).toEqual([]);
  });

  it("is followed through its own redirects and pages, and logged out of under another name", async () => {
    const bmc = await standIn();
    bmc.fault = (call) => {
      if (call.path === SYSTEMS) return json({ Members: [], "Members@odata.nextLink": "/more?$skip=0" });
      if (call.path === "/more?$skip=0") return redirect("last");
      if (call.path === "/last") return bmc.model.answer({ ...call, path: SYSTEMS });
      const reply = bmc.model.answer(call);
      if (reply.headers.location) reply.headers.location = `https://inside.invalid${reply.headers.location}`;
      return reply;
    };
    const { source, result } = await surveyed(bmc);
    expect(result.status).toBe("ok");
    await source.close();
    expect(bmc.model.sessions.size).toBe(0);
  });

  it("can't put the password into a message", async () => {
    const bmc = await standIn();
    bmc.fault = ({ path, body }) => (path === SESSIONS ? failure(500, `${body}`) : undefined);
    expect(JSON.stringify((await surveyed(bmc)).result)).not.toContain(bmc.secret.password);
  });

  it("leaves a ForceOff outstanding if it cuts the connection, and gets only the one", async () => {
    const bmc = await standIn();
    const { source } = await surveyed(bmc);
    bmc.fault = ({ method }) => (method === "POST" ? "cut" : undefined);
    await expect(source.forceOff!(host, () => {})).rejects.toThrow(UnansweredError);
    await expect(source.forceOff!(host, () => expect.unreachable("guarded"))).rejects.toThrow("guarded");
    expect(bmc.calls.filter(({ path }) => path.endsWith("Reset"))).toHaveLength(1);
  });
});

describe("the config", () => {
  const problemOf = (...entries: object[]) => JSON.stringify(redfish.schema.safeParse(entries).error?.issues);

  it.each([
    ["bmc-7.example", "https://bmc-7.example"],
    [" HTTPS://BMC-7.example:443/redfish/v1/ ", "https://bmc-7.example"],
    ["[fd00::7]:8443", "https://[fd00::7]:8443"],
  ])("reads the address %j", (written, address) => {
    expect(redfish.schema.parse([entry(written)])).toEqual([entry(address)]);
  });

  it.each([
    ["http://bmc.example", "only https"],
    ["redfish://bmc.example", "only https"],
    ["https://root:calvin@bmc.example", "holds a login"],
    ["root:calvin/#@bmc.example", "holds a login"],
    ["https://bmc.example/redfish/v1/Systems/1", "has a path"],
    ["https:/bmc.example", "no address"],
    ["fd00::7", "in brackets"],
    ["", "no address"],
  ])("refuses the address %j", (written, problem) => {
    expect(problemOf(entry(written))).toContain(problem);
    expect(problemOf(entry(written))).not.toContain("calvin");
  });

  it("takes a host whose name begins like a scheme", () => {
    expect(problemOf(entry("https://http-bmc.example"))).toBeUndefined();
  });

  it("refuses one BMC in two spellings", () => {
    expect(problemOf(entry("bmc.example"), entry("https://BMC.example:443/"))).toContain("list each BMC once");
  });

  it.each([
    [{ password: "" }, 'has no password. Add the key "password"'],
    [{ password: "secret-one\nsecret-two\n" }, "several lines"],
    [{ thumbprint: "AB:CD" }, "neither SHA-1 nor SHA-256"],
    [{ "ca.crt": "/etc/ssl/ca.pem" }, "holds no certificate"],
  ])("refuses a Secret with %j", async (keys, problem) => {
    const secrets = { bmc: { username: "fencer", password: "a-password", ...keys } };
    const error = await create([entry("bmc.invalid")], secrets).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(ConfigError);
    expect(error.message).toContain(problem);
  });

  it("keeps the last good values of a Secret that has gone bad, and takes up the others' changes", async () => {
    const [first, second] = [await standIn(), await standIn()];
    second.model.systems[0].uuid = uuidOf(1);
    const secrets = { first: first.secret, second: { ...second.secret, "ca.crt": otherCa } };
    const source = await create([entry(first.address, "first"), entry(second.address, "second")], secrets);
    onTestFinished(() => source.close());
    Object.assign(secrets, { first: {}, second: second.secret });
    await expect(source.reload!()).rejects.toThrow("Secret nodebridge/first has no username");
    await source.survey!(() => [host, hostOf(1)]);
    expect(await source.check({ forceOff: false })).toMatchObject([{ status: "ok" }, { status: "ok" }]);
  });
});
