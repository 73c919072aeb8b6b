/** R10: a tenant's `fence`, with a controller that serves its requests and an account that may fence the host. */
import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { fenceInTenant } from "../../src/cli/fence/tenant.ts";
import { openSession } from "../../src/cli/session.ts";
import { HostHeardError } from "../../src/hosts/manual-fence.ts";
import { infraOf } from "../../src/hosts/tenant-access.ts";
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
import { aContext, beat, putRecord, silence } from "../controller/context.ts";
import { outcomeOf, SilentHost } from "../hosts/silent-host.ts";
import { pass } from "../kube/virtual-api.ts";
import { aRequest } from "../policy/builders.ts";

vi.mock("../../src/cli/session.ts", () => ({ openSession: vi.fn() }));
vi.mock("../../src/hosts/tenant-access.ts", () => ({ infraOf: vi.fn() }));
vi.mock("../../src/cli/connect.ts", () => ({ callerOf: async () => "admin" }));
vi.mock("../../src/config/load.ts", () => ({ planProviders: async () => [{ entry: { name: "p" } }] }));
vi.mock("../../src/report/recorder.ts", () => ({ eventsOf: () => ({ flush: async () => {} }) }));

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

async function tenant() {
  const [host, context] = [new SilentHost(), aContext()];
  context.cluster.storesRecords = true;
  context.cluster.writeRecord = async (name, _, { status, request }) => putRecord(context, name, status, request);
  beat(context, "n");
  await silence(context, "n");

  const vm = { provider: "p", name: "vm", state: "unknown" };
  const report = { node: "n", kubelet: "silent", host: { name: "host" }, vm, pods: [], next: {} };
  const file = async (name, request) => (putRecord(context, name, {}, request), request);
  const election = {
    get lease() {
      return { spec: { holderIdentity: "controller", renewTime: String(Date.now()) } };
    },
  };
  vi.mocked(infraOf).mockResolvedValue({ client: host.client, namespace: "tenant" });
  vi.mocked(openSession).mockResolvedValue({
    source: "provider",
    setup: { config: { policy: DEFAULT_POLICY } },
    bridge: { context, election, reporter: { file } },
    reports: async () => [report],
    report: async () => report,
    assess: async () => ({ report, request: aRequest() }),
    close: async () => {},
  } as any);

  const call = { flags: { timeout: 120_000 }, terminal: { note() {}, progress() {} }, stop: host.stop.signal };
  const printer = { skip() {}, read() {}, advise() {} };
  const dialog: any = { host: "host", call, printer, confirm: async () => {}, step() {} };
  const before = (write: string, deed: () => unknown) => (host.beforeWrite = (each) => each === write && deed());
  const run = () => outcomeOf(fenceInTenant(dialog, {} as any));
  return { host, context, dialog, before, run, heartbeat: () => beat(context, "n") };
}

type Tenant = Awaited<ReturnType<typeof tenant>>;

/** The watch misses it, and only a read shows it. */
function unwatchedHeartbeat({ before, context, heartbeat }: Tenant) {
  before("unplug two", () => context.cluster.readHeartbeat.mockImplementation(async () => heartbeat()));
}

function hostlessHeartbeat({ host, heartbeat }: Tenant) {
  delete host.vmi.status.nodeName;
  heartbeat();
}

it.each<[string, (it: Tenant) => unknown]>([
  ["just after it was read", (its) => its.heartbeat()],
  ["while the person is asked", (its) => (its.dialog.confirm = async () => its.heartbeat())],
  ["between two steps", (its) => its.before("unplug two", its.heartbeat)],
  ["as the deletion waits for its turn", (its) => its.before("delete launcher", its.heartbeat)],
  ["behind the watch's back", unwatchedHeartbeat],
  ["while its VMI names no host", (its) => its.before("unplug two", () => hostlessHeartbeat(its))],
])("a guest that is heard %s keeps its pods, and the word is taken back", async (_, arrange) => {
  const its = await tenant();
  arrange(its);

  expect(await its.run()).toEqual(new HostHeardError("Node n runs on host host, and its kubelet is heard."));

  expect(its.host.pods).toHaveLength(1);
  expect(Object.keys(its.host.node.metadata.annotations)).toEqual(["kubevirt.io/heartbeat"]);
  expect(its.context.cache.records.get("n")?.request).toBeUndefined();
});

it("takes it back at once, though no write is due", async () => {
  const { host, before, run, heartbeat } = await tenant();
  const fenced: unknown[] = [];
  before("unplug two", () => {
    void pass(500).then(heartbeat);
    void pass(3000).then(() => fenced.push(host.node.metadata.annotations["nodebridge.io/fenced"]));
  });
  await run();
  expect(fenced).toEqual([undefined]);
});

it("goes on if the guest that is heard has started on another host", async () => {
  const { host, before, run, heartbeat } = await tenant();
  before("unplug two", () => {
    host.vmi.status.nodeName = "other";
    heartbeat();
  });
  await run();
  expect(host.pods).toEqual([]);
});

it("deletes nothing while the kubelets can't be read, and goes on afterwards", async () => {
  const { host, context, before, run } = await tenant();
  const { readHeartbeat } = context.cluster;
  const pods: number[] = [];
  before("unplug two", () => {
    readHeartbeat.mockRejectedValue(new Error("connection refused"));
    void pass(60_000).then(() => (pods.push(host.pods.length), readHeartbeat.mockResolvedValue(undefined)));
  });
  await run();
  expect([...pods, host.pods.length]).toEqual([1, 0]);
});
