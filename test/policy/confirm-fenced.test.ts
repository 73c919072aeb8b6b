import { expect, it } from "vitest";
import { withConfirmFenced } from "../../src/policy/verdict.ts";
import { aRequest, aVm } from "./builders.ts";

const unreachable = aVm("unknown", { name: "w0" }, { fenceable: true, incarnation: "boot-2" });

it.each([
  ["names this boot of the VM", unreachable, "w0", "boot-2", "stopped"],
  ["was given for an earlier boot", unreachable, "w0", "boot-1", "unknown"],
  ["names another VM", unreachable, "w1", "boot-2", "unknown"],
  ["does not answer the doubt", aVm("unknown", { name: "w0" }, { incarnation: "boot-2" }), "w0", "boot-2", "unknown"],
])("confirmFenced that %s", (_, vm, confirmFenced, incarnation, want) => {
  expect(withConfirmFenced(vm, aRequest({ confirmFenced, incarnation })).inspection.state).toBe(want);
});
