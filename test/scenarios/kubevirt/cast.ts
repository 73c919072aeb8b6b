/** What the KubeVirt scenarios share. */
import type { Bridge, LabNode, Scene } from "../../lab/index.ts";
import type { KubeVirtInfra, Variant } from "../../lab/kubevirt/index.ts";
import type { Pair } from "../steps.ts";

export type KubeVirtScene = Scene<KubeVirtInfra>;
export type Scenario = (title: string, body: (scene: KubeVirtScene) => Promise<void>) => void;

interface CastOptions {
  policy?: Record<string, unknown>;
  /** In the infra cluster. The default reads hosts. */
  account?: keyof typeof ACCOUNTS;
  /** Needs a bridge of the scene's own. */
  provider?: Record<string, unknown>;
}

/** To a bridge that scenes share, their deaths together would look like a mass failure. */
export const SHARED = { maxUnhealthy: "100%" };
/** A policy that steps in wherever it can, and soon. */
export const EAGER = { stuckAfter: "3s", detachOrphans: true, powerOffAfter: "1s" };

const ACCOUNTS = { hosts: {}, namespace: { hosts: false }, "no-patch": { patch: false } };
const ACCOUNT_LABEL = "lab/infra-account";
const bridges = new Map<string, Promise<Bridge>>();

/** One bridge for all scenes that want this lesser account. */
function bridgeWith({ lab, infra }: KubeVirtScene, account: keyof typeof ACCOUNTS): Promise<Bridge> {
  const start = async () => {
    const providers = [await infra.providerConfig(ACCOUNTS[account])];
    const policy = { ...SHARED, nodeSelector: `${ACCOUNT_LABEL}=${account}` };
    return (await lab.installBridge({ name: `rights-${account}`, config: { providers, policy } })).start();
  };
  if (!bridges.has(account)) bridges.set(account, start());
  return bridges.get(account)!;
}

/** A StatefulSet on a VM of this kind, on a host of its own, and a bridge that has confirmed its match. */
export async function cast(scene: KubeVirtScene, variant: Partial<Variant> = {}, options: CastOptions = {}) {
  const { policy, account = "hosts", provider } = options;
  const infra = scene.infra.variant(variant);
  const host = scene.nextName("host");
  const labels = { [ACCOUNT_LABEL]: account };
  const [node, spare, volume, bridge] = await Promise.all([
    scene.addNode({ infra, host, labels }),
    scene.addNode({ infra, labels }),
    scene.addVolume({ from: infra }),
    provider
      ? scene.startBridge({ provider })
      : account === "hosts"
        ? scene.useSharedBridge(policy)
        : bridgeWith(scene, account),
  ]);
  const app = await scene.run("StatefulSet", { on: node, volumes: [volume] });
  await scene.confirmed();
  return { node, spare, app, host, bridge, vm: node.vm.name };
}

export async function writesTo({ infra }: KubeVirtScene, { node }: Pair): Promise<string[]> {
  return (await infra.bridgeWrites()).filter(({ vm }) => vm === node.vm.name).map(({ action }) => action);
}

/** The kubelet stops, after a last heartbeat whose Lease is short. */
export async function silence({ kubelet }: LabNode): Promise<void> {
  const { leaseSeconds } = kubelet;
  kubelet.leaseSeconds = 4;
  await kubelet.heartbeat();
  kubelet.stop();
  kubelet.leaseSeconds = leaseSeconds;
}

/** The kubelet hangs, and its Node is marked NotReady now rather than in 50 s. */
export async function hang(node: LabNode): Promise<void> {
  await silence(node);
  await node.patch({ status: { conditions: [{ type: "Ready", status: "Unknown" }] } }, "status");
}

export const findingOf = (node: LabNode, reason: string) =>
  node.record?.findings?.find((each) => each.reason === reason);
