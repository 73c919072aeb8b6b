import { expect, it } from "vitest";
import { showNodes, showTroubles } from "../../src/cli/show-status.ts";
import { Terminal } from "../../src/cli/terminal.ts";
import { troublesOf } from "../../src/cli/troubles.ts";

const waits = (reason, remedy, message = "Why.") => ({ step: "wait", stance: "refused", reason, message, remedy });
const healthy = { ready: true, phase: "Healthy", kubelet: "beating", next: waits("VmRunning", "Nothing.") };
const report = (node, over = {}): any => ({
  node,
  nodeExists: true,
  ready: false,
  phase: "Waiting",
  kubelet: "silent",
  vm: { name: `vm-${node}`, state: "unknown" },
  volumes: [],
  findings: [],
  next: waits("ProviderError", "Run `nodebridge check`."),
  ...over,
});
const waiter = (pod, holder): any => ({
  pod,
  node: "spare",
  stranded: false,
  volumes: [{ claim: `${pod}-data`, holders: [holder], attachments: [`va-${holder}`] }],
});
const LIVE = { mode: "recover" } as const;
const due = { phase: "Recovering", next: { step: "record", description: "record the proof" } };
const finding = {
  kind: "attachment",
  subject: "va-n",
  claim: "a/p-data",
  reason: "DetachStuck",
  message: "m",
  remedy: "`kubectl x NODE`",
};

it.each([
  ["a step that nobody takes", due, undefined, "StepDue", "Run `nodebridge recover n`."],
  ["a step that the controller takes", due, LIVE, "StepDue", "at work"],
  ["a step under a controller that observes", due, { mode: "observe" }, "ObserveOnly", "Set mode: recover"],
  [
    "a wait that nobody watches",
    { next: waits("Settling", "Nothing: it passes.") },
    undefined,
    "Settling",
    "recover n`",
  ],
  [
    "a wait that the controller watches",
    { next: waits("Settling", "Nothing: it passes.") },
    LIVE,
    "Settling",
    "passes",
  ],
  ["a finding on its attachment", { ...healthy, findings: [finding] }, LIVE, "DetachStuck", "kubectl x n"],
  ["a live holder", healthy, LIVE, "AttachedElsewhere", "explain n"],
  ["a lost host", { host: { name: "h; rm", lost: true } }, LIVE, "HostUnreachable", "`nodebridge fence 'h; rm'`"],
  ["a host that is fenced already", { host: { name: "h", lost: true, fencedBy: "x" } }, LIVE, "ProviderError", "check"],
])("a pod that waits for %s is one entry", (_, over, controller: any, reason, remedy) => {
  expect(troublesOf([report("n", over)], [waiter("a/p", "n")], controller)).toMatchObject([
    { reason, remedies: [expect.stringContaining(remedy)], nodes: ["n"], subjects: [], pods: [{ pod: "a/p" }] },
  ]);
});

it("nodes that share a cause are one entry, and those with a pod come first", () => {
  const onHost = (node, name) => report(node, { host: { name, lost: true } });
  const reports = [report("a"), report("b"), onHost("c", "h1"), onHost("d", "h1"), onHost("e", "h2")];
  expect(troublesOf(reports, [waiter("a/p", "e")], LIVE)).toMatchObject([
    { host: "h2", nodes: ["e"] },
    { nodes: ["a", "b"], remedies: ["Run `nodebridge check`."] },
    { host: "h1", nodes: ["c", "d"], remedies: [expect.stringContaining("fence h1")] },
  ]);
});

it.each([8, 45, 63, 253])("it fits 80 columns, and a screen, with names of %i characters", (length) => {
  let out = "";
  const stream = { isTTY: true, columns: 80, write: (text: string) => (out += text) };
  const terminal = new Terminal(stream, stream, { NO_COLOR: "1" });
  const [node, next] = [
    "n".repeat(length),
    waits("NodeDeletedVmRunning", "Stop it, or run `nodebridge recover NODE`."),
  ];
  const reports = [report(node, { next }), ...Array.from({ length: 500 }, (_, index) => report(`w${index}`, healthy))];

  showTroubles(terminal, troublesOf(reports, [waiter(`a/${"p".repeat(length)}`, node)], LIVE), reports, 0);
  showNodes(terminal, reports, false, []);

  expect(out.split("\n").filter((line) => line.length > 80)).toEqual([]);
  expect(out.split("\n").length).toBeLessThan(50);
  expect(out.replaceAll("\\\n", "")).toMatch(new RegExp(`^ +nodebridge recover +${node}$`, "m"));
  expect(out).toContain("500 more nodes are healthy");
});

it("says once what several nodes' remedies share", () => {
  let out = "";
  const stream = { write: (text: string) => (out += text) };
  const next = waits("VmRunning", "Stop it, or run `nodebridge recover NODE`.");
  const reports = [report("a", { next }), report("b", { next }), report("drained", { next, nodeExists: false })];
  showTroubles(new Terminal(stream, stream, {}), troublesOf(reports, [], LIVE), reports, 0);
  expect(out).toMatch(/To do: +Stop it, or run\n +nodebridge recover a\n +nodebridge recover b\n\n$/);
});

it("counts a volume that a pod waits for as stuck, before it has a finding", () => {
  let out = "";
  const stream = { write: (text: string) => (out += text) };
  const volumes = (node) => [{ claim: `a/${node}-data` }];
  const reports = ["p", "q"].map((node) => report(node, { volumes: volumes(node) }));
  showNodes(new Terminal(stream, stream, {}), reports, false, troublesOf(reports, [waiter("a/p", "p")], LIVE));
  expect(out).toMatch(/^p .* 1 +1 +0 +ProviderError\nq .* 1 +0 +0 /m);
});
