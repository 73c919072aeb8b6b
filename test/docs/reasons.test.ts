import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { everyReasonCode } from "../../scripts/reason-codes.ts";
import { SECTIONS } from "../../scripts/reason-meanings.ts";
import { reasonPage } from "../../scripts/reason-page.ts";

const codes = everyReasonCode();

it("has the page of reason codes that `npm run manifests` makes", () => {
  expect(readFileSync("docs/reasons.md", "utf8")).toBe(reasonPage(codes, SECTIONS));
});

it.each([
  ["loop", "VmRunning"],
  ["kubevirt", "VmPaused"],
  ["vsphere", "Settling"],
  ["hosts", "HostPoweredOn"],
  ["hosts", "BmcTimeout"],
  ["cli", "NoHolder"],
  ["http", "UnknownNode"],
  ["http", "HeadersTooLarge"],
  ["conditions", "VolumesHeld"],
])("finds the code of %s %s in the source", (source, code) => {
  expect(codes).toContainEqual({ source, code });
});

it.each([
  ["loop", "Unheard"],
  ["hosts", "VmRunning"],
])("refuses a code of %s, %s, that has no meaning there", (source, code) => {
  expect(() => reasonPage([...codes, { source, code }], SECTIONS)).toThrow(`Add a meaning for ${code}`);
});

it("refuses a meaning whose code has left the source", () => {
  const fewer = codes.filter(({ code }) => code !== "Paused");
  expect(() => reasonPage(fewer, SECTIONS)).toThrow("Remove Paused");
});
