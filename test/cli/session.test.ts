/** Whether a command asks the providers or reads the controller's records. */
import { expect, it, onTestFinished, vi } from "vitest";
import { connect, openBridge } from "../../src/cli/connect.ts";
import { openSession, type Session } from "../../src/cli/session.ts";
import { defaultConfig } from "../../src/config/schema.ts";
import { ConfigError } from "../../src/support/errors.ts";
import { advance, LEADER_LEASES, virtualCluster, within } from "../kube/virtual-cluster.ts";

vi.mock("../../src/kube/transport.ts", async () => ({
  Transport: (await import("../kube/virtual-api.ts")).VirtualTransport,
}));
vi.mock("../../src/cli/connect.ts", async (original) => ({ ...(await original<object>()), connect: vi.fn() }));

const CHANGES = {
  none: (_collection, object) => object,
  olderCrd: (collection, object) =>
    collection === "nodevms" ? { ...object, status: { ...object.status, inspection: undefined } } : object,
  slowClock(collection, object) {
    const renewTime = new Date(Date.now() - 3_600_000).toISOString();
    return collection === LEADER_LEASES ? { ...object, spec: { ...object.spec, renewTime } } : object;
  },
};

it.each([
  ["nothing is named", { credentials: true }, "record"],
  ["a config names a provider", { named: true, credentials: true }, "provider"],
  ["its credentials can't be read", { named: true }, "record"],
  ["an older CRD prunes the records", { change: "olderCrd", credentials: true }, "provider"],
  ["the same, with no credentials to be found", { change: "olderCrd" }, "record"],
  ["the controller's clock is behind", { change: "slowClock", named: true, credentials: true }, "provider"],
])("beside a live controller, when %s", async (_, { change = "none", named, credentials }: any, source) => {
  const { api, addNode, newClient, startLeader } = virtualCluster();
  const put = api.put.bind(api);
  api.put = (collection, object) => put(collection, CHANGES[change](collection, object));
  addNode("n");
  await startLeader();
  await advance(15_000);
  vi.mocked(connect).mockImplementation(async (_call, setup) => {
    if (!credentials) throw new ConfigError("Cannot read Secret a/b.");
    return openBridge(setup, []);
  });
  const call: any = { flags: { config: named && "c.yaml" }, terminal: { note() {}, progress() {} } };
  const setup: any = { client: newClient(), config: { ...defaultConfig(), providers: named ? [{}] : [] } };

  let session: Session | undefined;
  void openSession(call, setup).then((opened) => (session = opened));
  await within(10_000, () => session);
  onTestFinished(() => void session?.close());

  expect([session?.source, session?.controller]).toEqual([source, { mode: "recover" }]);
});
