import { expect, test } from "vitest";
import type { NodeStatus } from "../../src/cluster/nodevm.ts";
import type { ActionRecord } from "../../src/controller/listener.ts";
import { because } from "../../src/policy/reasons.ts";
import { EventRecorder, MOST_QUEUED } from "../../src/report/events.ts";
import { systemClock } from "../../src/support/clock.ts";
import { silentLog } from "../../src/support/log.ts";
import { gate } from "../lab/wait.ts";

const node = { name: "worker", uid: "node-uid" };
const waiting = (wait: NodeStatus["wait"]): NodeStatus => ({ phase: "Waiting", wait });

function recorder(reply: () => Promise<unknown> = async () => {}) {
  const [sent, warnings]: any[][] = [[], []];
  const client: any = {
    create: (_: unknown, where: object, event: object) => (sent!.push({ ...where, ...event }), reply()),
  };
  const log = { ...silentLog, warn: (fields: object) => warnings!.push(fields) };
  const events = new EventRecorder({
    client,
    clock: systemClock,
    log,
    guard: () => {},
    claimUid: (via) => `uid-${via}`,
  });
  return { events, sent: sent!, warnings: warnings! };
}

function release(count: number) {
  const volumes = Array.from({ length: count }, (_, n) => ({
    driver: "d",
    claim: `db/data-${n}`,
    persistentVolume: `pv-${n}`,
  }));
  const step = { action: "release", result: "done", description: "release", failures: [], caller: "controller" };
  return { ...step, node: node.name, nodeUid: node.uid, volumes } as unknown as ActionRecord;
}

test("holds and wrong matches are warnings, told once; a wait that passes by itself is not told", async () => {
  const { events, sent } = recorder();
  const causes = [
    because.awaitingSilence,
    because.tooManyUnhealthy(3, 4, { percent: 50 }),
    because.wrongMatch("vm"),
    because.wrongMatch("vm"),
  ];
  for (const cause of causes) events.changed(node, waiting(cause), {});
  await events.flush(5000);
  expect(sent).toMatchObject([
    { namespace: "default", type: "Warning", reason: "TooManyUnhealthy", involvedObject: { kind: "Node", ...node } },
    { type: "Warning", reason: "WrongMatch" },
  ]);
});

test("a new finding is told on the Node and on its claim", async () => {
  const { events, sent } = recorder();
  const status: NodeStatus = {
    findings: [{ kind: "orphan", subject: "pv", claim: "db/data", since: "", ...because.orphan }],
  };
  events.changed(node, status, {});
  events.changed({ name: "known-already", uid: "" }, status, status);
  await events.flush(5000);
  expect(sent).toMatchObject([
    { reason: "OrphanDisk", involvedObject: { name: "worker" } },
    {
      reason: "OrphanDisk",
      namespace: "db",
      involvedObject: { kind: "PersistentVolumeClaim", name: "data", uid: "uid-pv" },
    },
  ]);
});

test("with the API stalled, a mass recovery is not held up, the queue is bounded and Nodes go first", async () => {
  const stalled = gate();
  const { events, sent, warnings } = recorder(() => stalled.opened);
  events.acted(release(MOST_QUEUED + 500));
  events.changed(node, waiting(because.wrongMatch("vm")), {});
  expect(sent).toHaveLength(1);
  expect(warnings).toHaveLength(1);
  stalled.open();
  await events.flush(30_000);
  expect(sent.slice(0, 3).map(({ reason }) => reason)).toEqual(["AttachmentsReleased", "WrongMatch", "VolumeReleased"]);
  expect(sent).toHaveLength(MOST_QUEUED + 2);
});

test("a refused Event is not sent again, and stops no other", async () => {
  const { events, sent, warnings } = recorder(() => Promise.reject(new Error("forbidden")));
  events.acted(release(2));
  await events.flush(5000);
  expect(sent).toHaveLength(3);
  expect(warnings).toMatchObject([{ cause: "forbidden" }]);
});

test("a VM's name can't steer the terminal that shows an Event, nor add a line to it", async () => {
  const { events, sent } = recorder();
  events.changed(node, waiting(because.wrongMatch("a\u009b\u202e\r\nb")), {});
  await events.flush(5000);
  expect(sent[0].message).toContain(String.raw`a\u009b\u202e\u000d\u000ab`);
});
