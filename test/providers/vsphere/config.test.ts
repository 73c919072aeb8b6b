import { describe, expect, it } from "vitest";
import { parseConf } from "../../../providers/vsphere/config/conf.ts";
import { loadSettings } from "../../../providers/vsphere/config/load.ts";
import { loginsOf } from "../../../providers/vsphere/config/settings.ts";
import { ConfigError } from "../../../src/support/errors.ts";

const INI =
  '[Global]\ncluster-id = "c1"\n\n[VirtualCenter "vc.example.com"]\nuser = "bob@vsphere.local"\npassword = "pw"\ndatacenters = "dc1, dc2"\n';
const YAML =
  "global:\n  port: 443\nvcenter:\n  main:\n    server: vc.example.com\n    user: bob@vsphere.local\n    password: pw\n    datacenters:\n      - dc1\n      - dc2\n";
const WANTED = {
  endpoint: "vc.example.com:443",
  user: "bob@vsphere.local",
  password: "pw",
  datacenters: ["dc1", "dc2"],
  insecure: false,
};

function load(conf: string | Buffer, secret: Record<string, string> = {}, files: Record<string, string> = {}) {
  const bytes = (data) =>
    Object.fromEntries(Object.entries(data).map(([key, value]: any) => [key, Buffer.from(value)]));
  const sources: any = {
    secret: async ({ name }) => bytes(name === "conf" ? { "csi-vsphere.conf": conf } : secret),
    file: async (path) => ({ text: files[path], path }),
  };
  return loadSettings({ secretRef: { namespace: "ns", name: "conf" } } as any, sources);
}

describe.each([
  ["INI", INI],
  ["YAML", YAML],
])("%s", (_, text) => {
  it.each([
    ["as it is", text],
    ["with a BOM and CRLF", `\uFEFF${text.replaceAll("\n", "\r\n")}`],
    ["in UTF-16", Buffer.from(`\uFEFF${text}`, "utf16le")],
    [
      "in other letter case",
      text.replace(/global|virtualcenter|vcenter|user|password/gi, (word) => word.toUpperCase()),
    ],
    ["under a comment, with no last newline", `# ours\n\n${text.trimEnd()}`],
  ])("reads %s", async (_, saved) => expect(await load(saved)).toMatchObject([WANTED]));
});

const withPassword = (value: string) =>
  parseConf(
    INI.replace('"pw"', () => value),
    "f",
  )[0]?.password;

it.each([
  ['"DOM\\\\bob"', "DOM\\bob"],
  ['"a#b;c"', "a#b;c"],
  ["'a b'", "'a b'"],
  ['a"b"c', "abc"],
  ['a\\"b', 'a"b'],
  ["a=b", "a=b"],
  ["  a  b  ", "a  b"],
  ['" a "', " a "],
  ["a # a comment", "a"],
  ['"a"; a comment', "a"],
  ["a\\\nb", "ab"],
  ['"pä$$<&>wörd"', "pä$$<&>wörd"],
])("reads the INI password %s as gcfg does", (written, want) => expect(withPassword(written)).toBe(want));

it.each(["DOM\\secret", "DOM\\\\secret", '"DOM\\secret"', '"secret\\tom"', "secret#b", "secret;b", 'secret"b'])(
  "refuses the INI password %s, naming the line and not the value",
  (written) => {
    expect(() => withPassword(written)).toThrow(/^f, line 6: password has /);
    expect(() => withPassword(written)).not.toThrow(/secret/);
  },
);

it.each(["0123", "1e3", "yes", "null", "a#b"])("keeps the YAML password %s as written", (password) => {
  expect(parseConf(YAML.replace("pw", password), "f")[0]?.password).toBe(password);
});

it.each(["*secret", "{secret}", '"secret', "!secret x", "@secret"])(
  "refuses the YAML password %s without quoting it",
  (written) => {
    const parse = () => parseConf(YAML.replace("pw", written), "f");
    expect(parse).toThrow(/^f, line \d+: /);
    expect(parse).not.toThrow(/secret/);
  },
);

it.each([
  ["a list", "x: &a [dc1, dc2]\nvcenter: {vc: {datacenters: *a}}"],
  ["an item", "x: &a dc1\nvcenter: {vc: {datacenters: [*a, dc2]}}"],
  ["a section", "x: &a {datacenters: [dc1, dc2]}\nglobal: *a\nvcenter: {vc: }"],
  ["a merge", "x: &a {datacenters: [dc1, dc2], port: 1}\nvcenter: {vc: {port: 443, <<: *a}}"],
  ["the latest of two anchors", "x: &a [dc0]\ny: &a [dc1, dc2]\nvcenter: {vc: {datacenters: *a}}\nz: &a [dc3]"],
])("follows a YAML alias for %s", (_, text) => {
  expect(parseConf(text, "f")).toMatchObject([{ endpoint: "vc:443", datacenters: ["dc1", "dc2"] }]);
});

it("reads YAML indented with no-break spaces, and keeps one in a password", () => {
  const text = YAML.replaceAll(" ", "\u00a0").replace("pw", "p\u00a0w");
  expect(parseConf(text, "f")).toMatchObject([{ ...WANTED, password: "p\u00a0w" }]);
});

it.each(["datacenters: *none", "datacenters: {dc1: }", "datacenters: [name: dc1]", "datacenters: [[dc1]]"])(
  "does not take %j for all datacenters",
  (line) => expect(() => parseConf(`vcenter:\n  vc:\n    ${line}`, "f")).toThrow(/^f, line 3: /),
);

it("refuses a YAML key that is set twice, and a second document", () => {
  expect(() => parseConf(`${YAML}    datacenters: []`, "f")).toThrow(/^f, line 11: .*twice/);
  expect(() => parseConf(`${YAML}---\n${YAML}`, "f")).toThrow(/^f, line 11: a second/);
});

it("lets a vCenter inherit from the global section, which may define one itself", () => {
  const text =
    '[Global]\nserver=a\nuser=u\nport=8443\ninsecure-flag\n[VirtualCenter "label"]\nserver=fd00::1\nuser=v\ninsecure-flag=false\n[Labels]\nzone=z\n';
  expect(parseConf(text, "f")).toMatchObject([
    { endpoint: "[fd00::1]:8443", user: "v", insecure: true },
    { endpoint: "a:8443", user: "u", datacenters: [] },
  ]);
});

it("takes two sections for one vCenter as one", () => {
  expect(parseConf(`${INI}[VirtualCenter "b"]\nserver=VC.example.com\ndatacenters=dc3`, "f")).toMatchObject([
    { datacenters: ["dc1", "dc2", "dc3"] },
  ]);
});

describe("credentials kept apart", () => {
  const conf = (more: string) => `[Global]\n${more}\n[VirtualCenter "vc"]\n`;
  const inSecret = conf("secret-name=creds\nsecret-namespace=ns");
  it.each([
    ["by server", { "vc.username": "u\n", "vc.password": "p w\r\n" }],
    ["by suffix", { server_0: "other", password_0: "x", server_1: "vc", username_1: "u", password_1: "p w" }],
  ])("are read from a Secret %s", async (_, secret) =>
    expect(await load(inSecret, secret)).toMatchObject([{ user: "u", password: "p w" }]),
  );

  it.each([
    ["p\n\n", "p"],
    ["p\r\n  \r\n", "p"],
    ["p \n", "p "],
  ])("lose the blank lines after a password, but no space of its own: %j", async (saved, password) =>
    expect(await load(inSecret, { "vc.username": "u", "vc.password": saved })).toMatchObject([{ password }]),
  );

  it("come second to a login in the file, which may be a placeholder", async () => {
    const both = conf("user=your-user\npassword=your-password\nsecret-name=creds\nsecret-namespace=ns");
    const logins = async (secret) =>
      loginsOf((await load(both, secret))[0]!).map(({ user, password }) => [user, password]);
    const inline = ["your-user", "your-password"];
    expect(await logins({ "vc.username": "u", "vc.password": "p" })).toEqual([inline, ["u", "p"]]);
    for (const useless of [{}, { "vc.vc-session-manager-url": "x" }]) expect(await logins(useless)).toEqual([inline]);
    expect((await load(both, { "vc.vc-session-manager-url": "x" }))[0]?.fallbackProblem).toContain("Secret ns/creds");
  });

  it("are read from a directory", async () => {
    const files = { "/etc/s/vc.username": "u", "/etc/s/vc.password": "p\n" };
    expect(await load(conf("secrets-directory=/etc/s"), {}, files)).toMatchObject([{ user: "u", password: "p" }]);
  });

  it.each([
    [inSecret, { "vc.username": "u" }, /no password\. Add vc\.username and vc\.password to Secret ns\/creds/],
    [inSecret, { "vc.vc-session-manager-url": "x" }, /session manager/],
    [inSecret, { "vc.username": "-----BEGIN CERTIFICATE-----", "vc.password": "k" }, /certificate/],
    [conf("secret-name=creds"), {}, /line 2: the Secret has no namespace/],
    [conf("user=u\npassword=p\nca-file=/ca"), {}, /\/ca holds no PEM certificate/],
    [conf("thumbprint=AB:CD"), {}, /line 2: the thumbprint/],
    [conf("port=https"), {}, /line 2: the port/],
    [conf("insecure-flag=t"), {}, /line 2: the insecure flag/],
    [conf("server=https://vc/sdk"), {}, /line 2: .*no scheme/],
    ["", {}, /names no vCenter/],
  ])("%#: a mistake is named", async (text, secret, message) => {
    const error = await load(text, secret, { "/ca": "junk" }).catch((each) => each);
    expect(error).toBeInstanceOf(ConfigError);
    expect(error.message).toMatch(message);
  });
});
