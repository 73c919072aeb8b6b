/** Seeded properties and a bounded fuzz run: a value or a clear error, never a crash, a hang or a false "gone". */
import fc from "fast-check";
import { expect, it } from "vitest";
import { parseConf } from "../../../providers/vsphere/config/conf.ts";
import { VSphereError } from "../../../providers/vsphere/port.ts";
import { SoapVCenter } from "../../../providers/vsphere/soap/vcenter.ts";
import { judgeVm } from "../../../providers/vsphere/verdict.ts";
import { systemClock } from "../../../src/support/clock.ts";
import { ConfigError } from "../../../src/support/errors.ts";
import { bothOrders, parseUuid, swapByteOrder } from "../../../src/support/uuid.ts";
import { codecs, response, SETTINGS, UUID, VM_REPLY } from "./wire.ts";

const RUNS = { seed: 20_240_229, numRuns: Number(process.env["FUZZ_RUNS"] ?? 2000) };

/** `text` with a few spans cut, repeated or overwritten. */
function damaged(text: string, pieces: string[]) {
  const edit = fc.tuple(
    fc.nat(text.length),
    fc.oneof(fc.nat(3), fc.nat(200)),
    fc.oneof(fc.constantFrom("", ...pieces), fc.string({ unit: "binary", maxLength: 3 }), fc.constant(undefined)),
  );
  return fc
    .array(edit, { minLength: 1, maxLength: 3 })
    .map((edits) =>
      edits.reduce(
        (now, [at, length, insert]) =>
          now.slice(0, at) + (insert ?? now.slice(at, at + length).repeat(2)) + now.slice(at + length),
        text,
      ),
    );
}

it("reads back any password that is quoted as gcfg asks", () => {
  const password = fc.string({ unit: "grapheme", minLength: 1 }).filter((text) => !text.includes("\n"));
  fc.assert(
    fc.property(password, (text) => {
      const written = `[VirtualCenter "vc"]\npassword = "${text.replaceAll(/["\\]/g, "\\$&")}" # note\n`;
      expect(parseConf(written, "f")[0]?.password).toBe(text);
    }),
    RUNS,
  );
});

it.each([
  [
    "INI",
    '[Global]\nport = "443"\ninsecure-flag = 1\n[VirtualCenter "vc"]\nuser = "D\\\\u"\npassword = "zq9zq9"\ndatacenters = a,b\n',
  ],
  ["YAML", "global:\n  port: 443\nvcenter:\n  a:\n    server: vc\n    password: 'zq9zq9'\n    datacenters: [a, b]\n"],
])("gives a value or a ConfigError for damaged %s", (_, text) => {
  fc.assert(
    fc.property(damaged(text, ['"', "\\", "\n", "[", "]", "#", ": ", "=", "*", "&", "__proto__"]), (broken) => {
      try {
        for (const { endpoint } of parseConf(broken, "f")) expect(endpoint).toMatch(/^[\w.:[\]-]+:\d+$/);
      } catch (error) {
        if (!(error instanceof ConfigError)) throw error;
        expect(error.message).not.toContain("zq9zq9");
      }
    }),
    RUNS,
  );
});

it("reads a UUID in any case, and swaps its byte order there and back", () => {
  expect(swapByteOrder("00112233-4455-6677-8899-aabbccddeeff")).toBe("33221100-5544-7766-8899-aabbccddeeff");
  fc.assert(
    fc.property(fc.uuid(), damaged(UUID, ["-", " ", "<"]), (uuid, broken) => {
      expect(parseUuid(` ${uuid.toUpperCase()}\n`)).toBe(uuid);
      expect(bothOrders(swapByteOrder(uuid))).toContain(uuid);
      expect(parseUuid(broken) ?? UUID).toMatch(/^[0-9a-f-]{36}$/);
    }),
    RUNS,
  );
});

/** The real reply handling, with the body in the place of the network. */
function answering(body: string) {
  const login = {
    apiVersion: "8.0",
    service: {},
    call: async (operation) => codecs.vim25.decode(operation, 200, body),
  };
  return new SoapVCenter({ settings: SETTINGS, run: (work) => work(login) } as any, systemClock);
}
const MARKUP = ["<", ">", "</returnval>", "<returnval/>", "<!--", "<![CDATA[", "&", '"', "<__proto__>x</__proto__>"];
const clear = (error: unknown) => (error instanceof VSphereError ? "error" : Promise.reject(error));

it("never reads a damaged account of a running VM as gone or stopped", async () => {
  await fc.assert(
    fc.asyncProperty(damaged(VM_REPLY, MARKUP), async (body) => {
      const reading = await answering(body).readVm("vm-1").catch(clear);
      expect(reading).toBeDefined();
      if (typeof reading === "object") expect(judgeVm(reading, 0).state).not.toBe("stopped");
    }),
    RUNS,
  );
});

it("never reads a damaged search result as no match, unless the result itself was cut out whole", async () => {
  const found = response("FindAllByUuid", '<returnval type="VirtualMachine">vm-1</returnval>');
  await fc.assert(
    fc.asyncProperty(damaged(found, MARKUP), async (body) => {
      fc.pre(body.includes("returnval"));
      expect(await answering(body).findByUuid(UUID).catch(clear)).not.toEqual([]);
    }),
    RUNS,
  );
});

it("never reads a reply cut off at any byte as an answer", async () => {
  for (let length = 0; length < VM_REPLY.length; length++) {
    expect(await answering(VM_REPLY.slice(0, length)).readVm("vm-1").catch(clear)).toBe("error");
  }
});
