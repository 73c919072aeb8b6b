import { expect, it } from "vitest";
import { decide } from "../../src/policy/decide.ts";
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
import { anAttachment, anObservation, aRequest, aVm, free, kubelet, peers } from "./builders.ts";

const live = { vm: aVm("running"), kubelet: kubelet("beating"), oneShot: true };
const dead = { vm: aVm("gone"), kubelet: kubelet("silent") };
const attached = (over) => ({ ...live, volumes: [free({ attachment: anAttachment(over) })] });
const observing = { ...dead, status: { recoveries: [{ outcome: "Observed", volumes: [], steps: {} }] } };

it.each([
  ["released after 2 minutes", attached({ deleting: true }), {}],
  ["deleted after 2 minutes", attached({ attached: false }), {}],
  ["or after 7 minutes", attached({ deleting: true, attached: false }), {}],
  ["silent for 90 seconds", { ...live, kubelet: kubelet("silent") }, { powerOffAfter: 90_000 }],
  ["the limit of 50%", { ...dead, peers: peers(9, 10) }, {}],
  ["the limit of 3", { ...dead, peers: peers(9, 10) }, { maxUnhealthy: { count: 3 } }],
  ['the selector "pool=a"', { ...live, exclusion: "NotSelected" }, { nodeSelector: "pool=a" }],
  ["--confirm-fenced vm`", { ...dead, vm: aVm("unknown"), request: aRequest({ confirmFenced: "other" }) }, {}],
  ["because of --dry-run", { ...observing, dryRun: true }, { mode: "observe" }],
])("says %s, and names no key", (words, given, policy: any) => {
  const { step, findings }: any = decide(anObservation(given), { ...DEFAULT_POLICY, stuckAfter: 120_000, ...policy });
  const causes = [step.cause, ...findings];
  expect(causes.map(({ message, remedy }) => `${message} ${remedy}`).join(" ")).toContain(words);
  expect(causes.map(({ message }) => message).join(" ")).not.toMatch(/policy\./);
});
