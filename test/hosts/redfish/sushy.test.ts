/** Against OpenStack's Redfish emulator. */
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { swapByteOrder } from "../../../src/support/uuid.ts";
import { type Bmcs, startBmcs } from "../../lab/bmc/index.ts";
import { eventually } from "../../lab/wait.ts";
import { create, entry, hostOf, uuidOf } from "./bench.ts";

const directory = mkdtempSync(join(tmpdir(), "sushy-"));
const hosts = [hostOf(0), { ...hostOf(1), systemUuid: swapByteOrder(uuidOf(1)).toUpperCase() }, hostOf(2)];
let bmcs: Bmcs;

beforeAll(async () => {
  const systems = hosts.map(({ name }, index) => ({ name, uuid: uuidOf(index) }));
  bmcs = await startBmcs({ directory, systems, resetMs: 500 });
}, 300_000);

afterAll(async () => {
  await bmcs?.stop();
  rmSync(directory, { recursive: true });
});

async function surveyed(secret: Record<string, string> = bmcs.secret) {
  const source = await create([entry(bmcs.address)], { bmc: secret });
  onTestFinished(() => source.close());
  await source.survey!(() => hosts);
  return source;
}

it("matches each host by UUID in either byte order, by thumbprint too", async () => {
  const source = await surveyed({ ...bmcs.secret, "ca.crt": "", thumbprint: bmcs.thumbprint });
  expect(await source.check({ forceOff: false })).toMatchObject([
    { status: "ok", message: "Matched to host-0, host-1, host-2." },
  ]);
});

it("names a refused login", async () => {
  const source = await surveyed({ ...bmcs.secret, password: "not-the-password" });
  expect(await source.check({ forceOff: false })).toMatchObject([
    { status: "failed", message: expect.stringContaining("refused the login (HTTP 401") },
  ]);
});

it("forces one system of three off, and a process that starts afterwards proves it", async () => {
  const first = await surveyed();
  const outage = { ...hosts[1], match: first.coverage(hosts[1])!.match };
  hosts[1].beating = false;
  expect(await first.read(outage)).toMatchObject({ power: "on" });
  await first.forceOff!(outage, () => {});
  await eventually(async () => (await first.read(outage))?.power !== "on");

  const second = await surveyed();
  expect(await second.read(hosts[1])).toMatchObject({ reason: "BmcNotMatchedYet" });
  expect(await second.read(outage)).toMatchObject({ reason: "BmcConfirming" });
  await eventually(async () => (await second.read(outage))?.power === "off");
  expect(bmcs.resets).toEqual([{ uuid: uuidOf(1), state: "Off" }]);
  expect(await second.read(hosts[2])).toMatchObject({ power: "on" });
});
