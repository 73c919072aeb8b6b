/** What `src/provider/interface.ts` promises, held against each provider on its lab infrastructure. */
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest";
import { kubevirt } from "../../providers/kubevirt/index.ts";
import { vsphere } from "../../providers/vsphere/index.ts";
import { NO_POSITIVE_CONTROL, PROVIDER_ERROR, type VmState } from "../../src/provider/interface.ts";
import { StaleError, UnansweredError } from "../../src/support/errors.ts";
import type { Call } from "../lab/proxy.ts";
import { eventually, throughout } from "../lab/wait.ts";
import { Bench, identifiersOf, guard } from "./bench.ts";

// Each test has a provider of its own in this one process, and they would starve each other of their deadlines.
vi.setConfig({ maxConcurrency: 5 });

const TYPES = [
  { type: "kubevirt", provider: kubevirt, start: async () => (await import("../lab/kubevirt/index.ts")).startKubeVirt },
  { type: "vsphere", provider: vsphere, start: async () => (await import("../lab/vsphere/index.ts")).startVSphere },
];
/** Longer than any provider lets a stop settle. */
const PAST_SETTLING_MS = 5000;

describe.each(TYPES.map((each) => [each.type, each] as const))(
  "the provider contract [%s]",
  (_, { provider: type, start }) => {
    let bench: Bench;
    beforeAll(async () => {
      bench = await Bench.start(type, await start());
    });
    afterAll(async () => expect(await bench?.stop()).toEqual([]));

    describe.concurrent("side by side", () => {
      test("identifies a VM by each identifier alone, cached and fresh, and never by the Node's name", async () => {
        const { provider, vm, ref } = await bench.subject("ids");
        const none = { nodeName: "Other.example.com", csiNodeIds: [], annotations: {} };
        const lone = [
          { providerId: vm.providerId },
          { systemUuid: vm.systemUuid.toUpperCase() },
          { csiNodeIds: [vm.csiNodeId] },
        ];
        for (const fresh of [true, false]) {
          for (const identifier of lone)
            expect(await provider.identify({ ...none, ...identifier }, fresh)).toEqual({ kind: "matched", vm: ref });
          const stranger = { ...none, nodeName: vm.name, providerId: "aws:///us-east-1a/i-0123" };
          expect(await provider.identify(stranger, fresh)).toEqual({ kind: "foreign" });
        }
      });

      test("names both VMs when two match", async () => {
        const { provider, vm } = await bench.subject("twin");
        await bench.infra.cloneIdentity(vm.name, "second-of-two");
        for (const fresh of [true, false]) {
          const wanted = { kind: "unknown", message: expect.stringContaining("second-of-two") };
          await eventually(async () => expect(await provider.identify(identifiersOf(vm), fresh)).toMatchObject(wanted));
        }
      });

      test("answers for a healthy VM from its cache, with no request and the same text each time", async () => {
        const proxy = await bench.proxy();
        const it = await bench.subject("cached", { via: proxy });
        const first = await it.inspect({ fresh: false });
        expect(first).toMatchObject({ state: "running", evidence: expect.arrayContaining([expect.any(String)]) });
        const isWatch = ({ path, operation }: any) =>
          path.includes("watch=true") || operation?.startsWith("WaitForUpdates");
        const requests = () => proxy.calls.filter((call) => !isWatch(call)).length;
        const before = requests();
        for (let count = 0; count < 50; count++) {
          expect((await it.provider.identify(identifiersOf(it.vm), false)).kind).toBe("matched");
          expect(await it.inspect({ fresh: false })).toEqual(first);
        }
        expect(requests()).toBe(before);
      });

      test("hears a death, frees thirty disks with one write, and the VM comes back without them", async () => {
        const it = await bench.subject("death", { disks: 30 });
        const alive = await it.until("running");
        expect(it.held(alive)).toHaveLength(30);
        it.changes.length = 0;

        await bench.infra.kill(it.vm.name);
        await eventually(() => it.changes.includes(it.ref.id));
        const result = await it.detachOnceStopped();

        expect(result).toMatchObject({
          failed: [],
          changed: false,
          tasks: expect.arrayContaining([expect.any(String)]),
        });
        await it.detachUntilFree();
        expect(await bench.infra.disksOf(it.vm.name)).toEqual([]);
        expect((await it.writes()).filter((action) => action === "detach")).toHaveLength(1);
        expect((await it.inspect()).disks?.map(({ removable }) => removable)).toEqual([false]);

        await bench.infra.start(it.vm.name);
        const again = await it.until("running");
        expect(again.incarnation).not.toBe(alive.incarnation);
        expect(it.held(again)).toEqual([]);
      });

      test("writes nothing for a detach that is repeated, or that names the boot disk", async () => {
        const it = await bench.subject("repeat");
        await bench.infra.kill(it.vm.name);
        const first = await it.until("stopped");
        await it.detachUntilFree();
        const writes = await it.writes();

        const proof = await it.until("stopped");
        const claimed = first.disks!.map((disk) => ({ ...disk, removable: true }));
        await it.provider.detach(it.ref, claimed, { proof, guard });

        expect(await it.writes()).toEqual(writes);
        expect((await it.inspect()).disks).toHaveLength(1);
      });

      test("refuses a proof once the VM has started again, even if it has stopped again too", async () => {
        const it = await bench.subject("stale");
        await bench.infra.kill(it.vm.name);
        const proof = await it.until("stopped");
        await bench.infra.start(it.vm.name);
        await expect(it.detach(proof)).rejects.toThrow(StaleError);
        await it.until("running");
        await bench.infra.kill(it.vm.name);
        await it.until("stopped");
        await expect(it.detach(proof)).rejects.toThrow(StaleError);
        expect(await it.writes()).toEqual([]);
      });

      test("lets the guard stop every write", async () => {
        const it = await bench.subject("guard");
        const deposed = new Error("no longer the leader");
        const refuse = () => {
          throw deposed;
        };
        await expect(it.provider.powerOff(it.ref, { proof: await it.until("running"), guard: refuse })).rejects.toBe(
          deposed,
        );
        expect(await it.writes()).toEqual([]);
        // A VM that merely died may be due to start by itself, and then there is no write to stop.
        await it.provider.powerOff(it.ref, { proof: await it.until("running"), guard });
        const preconditions = { proof: await it.until("stopped"), guard: refuse };
        await expect(it.provider.detach(it.ref, it.held(preconditions.proof), preconditions)).rejects.toBe(deposed);
        await expect(it.provider.powerOn(it.ref, preconditions)).rejects.toBe(deposed);
        expect(await it.writes()).toEqual(["powerOff"]);
      });

      test("R6 and R9: confirms before it writes, and tells a refusal from a write that may have landed", async () => {
        const proxy = await bench.proxy();
        const it = await bench.subject("unanswered", { via: proxy });
        const isWrite = (call: Call) => call.isWrite;
        const said: string[] = [];
        const groundsFor = async (state: VmState) => ({
          proof: await it.until(state),
          guard: () => void said.push("guard"),
          confirmed: () => void said.push("confirmed"),
        });
        const outcome = (write: Promise<unknown>) =>
          write.then(
            () => "answered",
            (error) => (error instanceof UnansweredError ? "unanswered" : "failed"),
          );
        const powerOff = async () => outcome(it.provider.powerOff(it.ref, await groundsFor("running")));

        const mend = proxy.fail(429, isWrite);
        expect(await powerOff()).toBe("failed");
        mend();
        expect(said.slice(0, 1)).toEqual(["confirmed"]);
        expect(said).toContain("guard");
        expect((await it.inspect()).busy).toBeUndefined();

        void proxy.after(isWrite, () => "cut");
        expect(await powerOff()).toBe("unanswered");
        await eventually(async () => {
          const { state, busy, nextStart } = await it.inspect();
          expect([state, busy, nextStart]).toEqual(["stopped", undefined, undefined]);
        });

        // Every read of the VM fails from here on. A task can still be followed to its end.
        const readsVm = ({ method, path, body }: Call) =>
          method === "GET" ? !path.includes("watch=true") : /Retrieve.*type="VirtualMachine"/s.test(body);
        void proxy.after(
          (call) => call.isWrite && call.status! < 300,
          () => void proxy.fail(500, readsVm),
        );
        expect((await it.detachOnceStopped()).tasks).not.toEqual([]);
      });

      test("detaches an orphan from a running VM, and leaves its other disk", async () => {
        const it = await bench.subject("orphan", { disks: 2 });
        const [orphan, used] = it.volumes.map(({ handle }) => handle);
        bench.truth.mount(it.vm.name, used!);
        const proof = await it.until("running");
        const disks = it.held(proof).filter(({ handles }) => handles.includes(orphan!));
        expect(await it.provider.detach(it.ref, disks, { proof, guard })).toMatchObject({ failed: [], changed: false });
        await eventually(async () => expect(await bench.infra.disksOf(it.vm.name)).toEqual([used]));
        await eventually(async () => expect(it.held(await it.inspect())).toHaveLength(1));
      });

      test.each([
        { when: "paused", begin: (vm: string) => bench.infra.freeze(vm) },
        { when: "migrating", begin: (vm: string) => bench.infra.migrate(vm) },
        { when: "stopping", begin: (vm: string) => bench.infra.beginShutdown(vm) },
      ])("holds a VM that is $when to be running", async ({ when, begin }) => {
        const it = await bench.subject(when);
        await begin(it.vm.name);
        await throughout(PAST_SETTLING_MS, async () => expect((await it.inspect()).state).toBe("running"));
      });

      test("powers off, and a later process powers on from the memory", async () => {
        const it = await bench.subject("power");
        await it.provider.powerOff(it.ref, { proof: await it.until("running"), guard });
        await it.until("stopped");
        expect(bench.truth.stateOf(it.vm.name)).toBe("off");
        it.provider = await bench.provider();
        await it.powerOnOnceStopped();
        await eventually(() => bench.truth.stateOf(it.vm.name) === "running");
        expect(await it.writes()).toEqual(["powerOff", "powerOn"]);
      });

      test("finds a VM gone that it watched being deleted", async () => {
        const it = await bench.subject("deleted");
        await bench.infra.deleteVm(it.vm.name);
        expect(await it.until("gone", { nodeExists: false })).toMatchObject({ disks: [] });
      });

      test("takes a VM that it never saw for gone only on a second read, and only beside a positive control", async () => {
        // On vSphere the positive control is another VM.
        const [it] = await Promise.all([bench.subject("unseen"), bench.infra.createVm("bystander")]);
        await bench.infra.deleteVm(it.vm.name);
        const provider = await bench.provider({ config: { absenceGrace: "3s" } });
        const found = await provider.identify(identifiersOf(it.vm), true);
        if (found.kind !== "missing") throw new Error(`The VM is ${found.kind}`);
        const inquiry = { fresh: true, memory: undefined, volumes: it.volumes, nodeExists: false };

        const elsewhere = [{ ...it.volumes[0]!, handle: "0a0a0a0a-0000-4000-8000-000000000000" }];
        const lost = await (
          await bench.provider()
        ).inspect(found.vm, { ...inquiry, volumes: elsewhere, nodeExists: true });
        expect(lost.state).toBe("unknown");
        expect(lost.reason === NO_POSITIVE_CONTROL || !lost.settling).toBe(true);

        expect(await provider.inspect(found.vm, inquiry)).toMatchObject({ state: "unknown", settling: true });
        await eventually(async () =>
          expect(await provider.inspect(found.vm, inquiry)).toMatchObject({ state: "gone", disks: [] }),
        );
      });

      test.each([401, 403, 404, 500, "garbage", "empty", "cut"] as const)(
        "never reads a reply of %s as a death",
        async (fault) => {
          const proxy = await bench.proxy();
          const it = await bench.subject(`fault-${fault}`, { via: proxy });
          const { memory } = await it.inspect();
          proxy.fail(fault);
          const inspection = await it.inspect();
          expect(inspection).toMatchObject({ state: "unknown", reason: PROVIDER_ERROR, memory });
          expect(inspection.disks).toBeUndefined();
          expect(await it.provider.identify(identifiersOf(it.vm), true)).toMatchObject({
            kind: "unknown",
            reason: PROVIDER_ERROR,
          });
          expect((await it.provider.check({ detach: true, power: true })).map(({ status }) => status)).toContain(
            "failed",
          );
          await eventually(async () => (await it.inspect({ fresh: false })).reason === PROVIDER_ERROR);
        },
      );

      test("takes no memory on trust", async () => {
        const [dead, alive] = await Promise.all([bench.subject("donor"), bench.subject("forged")]);
        await bench.infra.kill(dead.vm.name);
        const { memory: stolen } = await dead.until("stopped");
        for (const memory of [stolen, stolen?.replaceAll(dead.ref.id, alive.ref.id), "{", "[]", "x".repeat(100_000)]) {
          expect((await alive.inspect({ memory })).state).toBe("running");
        }
      });

      test("check passes with the documented permissions, and names what a read-only account lacks", async () => {
        const it = await bench.subject("rights", { readOnly: true });
        const failures = async (provider = it.provider, write = true) =>
          (await provider.check({ detach: write, power: write })).filter(({ status }) => status === "failed");
        expect(await failures(await bench.provider())).toEqual([]);
        expect(await failures(it.provider, false)).toEqual([]);
        expect(await failures()).toContainEqual(expect.objectContaining({ remedy: expect.stringMatching(/\w/) }));

        await bench.infra.kill(it.vm.name);
        const refused = await it.detach(await it.until("stopped")).then(
          ({ failed }) => failed.length === 1,
          () => true,
        );
        expect(refused).toBe(true);
        expect(await bench.infra.disksOf(it.vm.name)).toHaveLength(1);
      });
    });

    test.each(["die", "live"] as const)("can't tell of a lost host whether its guests %s", async (guests) => {
      const host = `lost-${guests}`;
      const it = await bench.subject(`on-${host}`, { host });
      it.changes.length = 0;
      await bench.infra.loseHost(host, guests);
      await eventually(() => it.changes.some((id) => id === undefined || id === it.ref.id));
      expect(await it.until("unknown")).toMatchObject({ fenceable: true, reason: "HostUnreachable" });
      await bench.infra.restoreHost(host);
      await it.until(guests === "die" ? "stopped" : "running");
    });

    test("watches on after the API has restarted, and takes up a reload", async () => {
      const it = await bench.subject("restart");
      await bench.infra.restartApi();
      await it.provider.reload();
      await bench.infra.kill(it.vm.name);
      await eventually(async () => (await it.inspect({ fresh: false })).state !== "running");
      await it.until("stopped");
    });
  },
);
