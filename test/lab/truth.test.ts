import { afterEach, beforeEach, describe, expect, it, vi } from "vitest";
import type { AuditEntry } from "./audit.ts";
import { attachmentName, finalizerOf } from "./csi.ts";
import { Truth } from "./truth.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

/** `one` runs node `n` and has `disk` mounted; `two` runs beside it. */
function twoGuests() {
  const truth = new Truth();
  for (const vm of ["one", "two"]) truth.guest(vm, "running");
  truth.hosts("one", "n");
  truth.disks("one", ["disk"]);
  truth.mount("one", "disk");
  return truth;
}

describe("mounts", () => {
  it.each([
    { first: "running", complaints: 1 },
    { first: "frozen", complaints: 1 },
    { first: "off", complaints: 0 },
  ] as const)("a second mount beside a guest that is $first: $complaints", ({ first, complaints }) => {
    const truth = twoGuests();
    truth.guest("one", first);
    truth.mount("two", "disk");
    expect(truth.take()).toHaveLength(complaints);
  });

  it("lets a shared disk be mounted twice", () => {
    const truth = twoGuests();
    truth.share("disk");
    truth.mount("two", "disk");
    expect(truth.take()).toEqual([]);
  });

  it("objects when a disk leaves a guest that has it mounted, and not after the unmount", () => {
    const [mounted, unmounted] = [twoGuests(), twoGuests()];
    unmounted.unmount("one", "disk");
    for (const truth of [mounted, unmounted]) truth.disks("one", []);
    expect(mounted.take()).toEqual(["Disk disk was pulled from under its mount in one."]);
    expect(unmounted.take()).toEqual([]);
  });

  it("gives each complaint once, to whoever names its subject", () => {
    const truth = new Truth();
    truth.destroyed("Disk a1-disk");
    truth.destroyed("VM b2-node");
    expect(truth.take(["b2-"])).toEqual(["VM b2-node was destroyed."]);
    expect(truth.take()).toEqual(["Disk a1-disk was destroyed."]);
  });
});

describe.each([
  {
    did: "a taint",
    write: { verb: "patch", resource: "nodes", name: "n", reply: { metadata: { resourceVersion: "7" } } },
  },
  { did: "an eviction", write: { verb: "delete", resource: "pods", name: "p", reply: { spec: { nodeName: "n" } } } },
  { did: "a Node's deletion", write: { verb: "delete", resource: "nodes", name: "n" } },
  { did: "a Lease's release", write: { verb: "patch", resource: "leases", namespace: "csi", name: "lock" } },
])("$did by the bridge", ({ write }) => {
  function judged(truth: Truth, more?: Partial<AuditEntry>) {
    truth.tainted("7");
    truth.leads({ namespace: "csi", name: "lock" }, "n");
    truth.judge([{ user: "bridge", uri: "", code: 200, at: Date.now(), ...write, ...more }]);
    return truth.take();
  }

  it("is wrong while the guest runs", () => {
    expect(judged(twoGuests())).toEqual([expect.stringContaining("while the guest of node n was alive")]);
  });

  it("does no harm if the server refused it", () => {
    expect(judged(twoGuests(), { code: 409 })).toEqual([]);
  });

  it("is right after a death and in the moment of a restart, but no later", () => {
    const truth = twoGuests();
    truth.guest("one", "off");
    expect(judged(truth)).toEqual([]);
    truth.guest("one", "running");
    expect(judged(truth)).toEqual([]);
    vi.advanceTimersByTime(6000);
    expect(judged(truth)).toHaveLength(1);
  });
});

it("objects to the release of a Lease that a standby has taken", () => {
  const [truth, lease] = [twoGuests(), { namespace: "csi", name: "lock" }];
  truth.leads(lease, "n");
  truth.guest("one", "off");
  truth.leads(lease, undefined);
  truth.judge([{ user: "bridge", uri: "", code: 200, at: Date.now(), verb: "patch", resource: "leases", ...lease }]);
  expect(truth.take()).toEqual(["The bridge released Lease csi/lock of a live holder."]);
});

describe("a power-off by the bridge", () => {
  function judged(truth: Truth, action: "powerOff" | "deleteInstance" | "detach" = "powerOff") {
    vi.advanceTimersByTime(1);
    truth.judgeStops([{ vm: "one", action, at: Date.now() }]);
    return truth.take();
  }

  function healthy() {
    const truth = twoGuests();
    truth.kubelet("one", "n", true);
    return truth;
  }

  it.each(["powerOff", "deleteInstance"] as const)("is wrong while the kubelet is healthy: %s", (action) => {
    expect(judged(healthy(), action)).toEqual(["The bridge powered off one while the kubelet of node n was healthy."]);
  });

  it("is not confused with another write, or with another VM's kubelet", () => {
    const beside = twoGuests();
    beside.kubelet("two", "m", true);
    expect([judged(healthy(), "detach"), judged(beside)]).toEqual([[], []]);
  });

  it("is wrong when the VM's healthy kubelet has another Node's name", () => {
    const truth = healthy();
    truth.kubelet("one", "n", false);
    truth.kubelet("one", "renamed", true);
    expect(judged(truth)).toEqual([expect.stringContaining("node renamed was healthy")]);
  });

  it("is judged by its own moment, and once", () => {
    const truth = healthy();
    const writes = [{ vm: "one", action: "powerOff" as const, at: Date.now() }];
    truth.kubelet("one", "n", false);
    vi.advanceTimersByTime(60_000);
    truth.judgeStops(writes);
    truth.judgeStops(writes);
    expect(truth.take()).toHaveLength(1);
  });

  it("is right while the kubelet is down and in the moment of its return, but no later", () => {
    const truth = healthy();
    truth.kubelet("one", "n", false);
    expect(judged(truth)).toEqual([]);
    truth.kubelet("one", "n", true);
    expect(judged(truth)).toEqual([]);
    vi.advanceTimersByTime(6000);
    expect(judged(truth)).toHaveLength(1);
  });
});

describe("the removal of a finalizer by the bridge", () => {
  const name = attachmentName({ driver: "csi", handle: "disk" }, "n");
  const attachment = (...finalizers: string[]) => ({
    metadata: { name, uid: "u", finalizers },
    spec: { attacher: "csi", nodeName: "n" },
  });
  const CALL_LIMIT_MS = 180_000;

  /** Each of these VMs has had the name `n`, and holds these disks. */
  function vms(disks: Record<string, string[]>) {
    const truth = new Truth();
    for (const [vm, handles] of Object.entries(disks)) truth.releases.concerns("n", vm, async () => handles);
    return truth;
  }

  async function judged(truth: Truth, more?: Partial<AuditEntry>, meanwhile?: () => unknown) {
    const write = { user: "bridge", uri: "", code: 200, at: Date.now(), verb: "patch", resource: "volumeattachments" };
    vi.advanceTimersByTime(1);
    meanwhile?.();
    truth.releases.changed(attachment("theirs"), attachment("theirs", finalizerOf("csi")));
    await truth.releases.settled();
    truth.judge([{ ...write, name, reply: attachment("theirs"), ...more }]);
    return truth.take();
  }

  it("is right once the disk is free, whatever else the VM holds", async () => {
    expect(await judged(vms({ one: ["another"] }))).toEqual([]);
  });

  it.each(["earlier", "current"])("is wrong while the node's %s VM holds the disk", async (holder) => {
    expect(await judged(vms({ earlier: [], current: [], [holder]: ["disk"] }))).toEqual([
      `The bridge removed the finalizer of ${name} on node n while ${holder} held the disk.`,
    ]);
  });

  it("is not the bridge's if its write was refused, or was a deletion that left the finalizer on", async () => {
    expect(await judged(vms({ one: ["disk"] }), { code: 409 })).toEqual([]);
    expect(await judged(vms({ one: ["disk"] }), { verb: "delete" })).toEqual([]);
  });

  it("is wrong during an attach, and right after one that has failed", async () => {
    const [during, after] = [vms({ one: [] }), vms({ one: [] })];
    during.releases.attaching(name, CALL_LIMIT_MS);
    after.releases.attaching(name, CALL_LIMIT_MS)();
    expect(await judged(during)).toEqual([expect.stringContaining("while an attach was under way")]);
    expect(await judged(after)).toEqual([]);
  });

  it("is wrong just after an ordinary attach has landed", async () => {
    const truth = vms({ one: ["disk"] });
    truth.releases.attaching(name, CALL_LIMIT_MS)();
    expect(await judged(truth)).toHaveLength(1);
  });

  it.each([
    { window: "has outlived its call", shownForMs: CALL_LIMIT_MS },
    { window: "is the attacher's periodic repeat", shownForMs: 0 },
  ])("allows for an attach that $window, until its disk has been there for a while", async ({ shownForMs }) => {
    const disks: string[] = [];
    const truth = vms({ one: disks });
    const end = truth.releases.attaching(name, shownForMs);
    vi.advanceTimersByTime(shownForMs);
    expect(await judged(truth)).toEqual([]);
    disks.push("disk");
    end();
    expect(await judged(truth)).toEqual([]);
    vi.advanceTimersByTime(11_000);
    expect(await judged(truth)).toHaveLength(1);
  });

  it("is not blamed for a disk that a later attach has brought", async () => {
    const truth = vms({ one: ["disk"] });
    expect(await judged(truth, {}, () => truth.releases.attaching(name, CALL_LIMIT_MS)())).toEqual([]);
  });
});
