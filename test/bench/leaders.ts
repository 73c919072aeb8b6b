/** The node that dies also ran a leader: ours, or that of vSphere's CSI attacher. */
import { render } from "../deploy/chart.ts";
import { AttacherElection } from "../lab/attacher-election.ts";
import { settingsOf } from "../lab/attacher-settings.ts";
import { NAMESPACES } from "../lab/cluster.ts";
import type { Lab } from "../lab/lab.ts";
import { eventually } from "../lab/wait.ts";
import { bridge } from "./deaths.ts";
import { faster, type Figure, type Settings, slower } from "./figures.ts";
import { type Arm, providersOf, type Race, race, timesOf } from "./race.ts";

const RELEASING = { releaseLeasesIn: ["listed"] };
/** By then every standby has read the Lease, and their next reads fall at any time. */
const STANDBYS_SETTLE_MS = 70_000;
/** A standby must have seen its leader renew. */
const REPLICAS_SETTLE_MS = 5000;

/** Each death has two replicas of its own. The leader goes by the workload's pod, which is on the node. */
const withLeader: Arm = {
  async guard({ scene, node, app }) {
    const leader = await scene.startBridge({ env: { NODE_NAME: node.name, POD_UID: app.pods[0].metadata.uid } });
    await eventually(() => leader.logs().some(({ msg }) => msg === "leading"));
    await scene.startBridge({ lease: leader.lease });
    return () => leader.kill();
  },
};

export async function ourLeader(settings: Settings): Promise<Figure[]> {
  const laps = await race({ arms: { bridge, withLeader }, settleMs: REPLICAS_SETTLE_MS }, settings);
  return providersOf(laps).map((provider) => {
    const [hit, spared] = ["withLeader", "bridge"].map((arm) => timesOf(laps, arm, provider));
    return slower(`${provider}, death to pod Running`, hit, spared, "the time with a leader that lives", 1.25);
  });
}

/** Each death has an election of its own, with the shipped timings, and its volume waits for that one's next leader. */
function withAttacher(namespace: string, signal: AbortSignal, policy?: Record<string, unknown>): Arm {
  return {
    async guard({ lab, scene, node, app }) {
      await scene.useSharedBridge(policy);
      const pod = { containers: [{ name: "csi-attacher", image: "app" }] };
      const [holder] = (await scene.run("Deployment", { on: node, volumes: [], pod })).pods;
      let resume = () => {};
      const options = { ...settingsOf(scene.infra.driver).election!, namespace, signal, onLead: () => resume() };
      const election = new AttacherElection(lab.plane.admin, scene.name, options);
      await election.leadFrom(holder, lab.truth);
      return () => {
        election.killLeader();
        resume = scene.attacher.stop(app.volume.handle);
      };
    },
  };
}

/** What the chart adds for `releaseLeasesIn`. */
async function grantRelease(lab: Lab): Promise<void> {
  const [name] = RELEASING.releaseLeasesIn;
  await lab.plane.admin.create(NAMESPACES, {}, { metadata: { name } });
  const { namespace, serviceAccount } = (await lab.shared(RELEASING).bridge).account;
  const subjects = [{ kind: "ServiceAccount", namespace, name: serviceAccount }];
  const objects = await render("vsphere", { config: { policy: RELEASING } });
  for (const object of objects.filter(({ metadata }) => metadata.namespace === name)) {
    await lab.plane.apply(JSON.stringify({ ...object, subjects: object.subjects && subjects }));
  }
}

export async function attacherLeader(settings: Settings): Promise<Figure[]> {
  if (!settings.providers.includes("vsphere")) return [];
  const ended = new AbortController();
  const kind: Race = {
    arms: {
      released: withAttacher(RELEASING.releaseLeasesIn[0], ended.signal, RELEASING),
      waitedOut: withAttacher("unlisted", ended.signal),
    },
    open: grantRelease,
    settleMs: STANDBYS_SETTLE_MS,
  };
  const laps = await race(kind, { ...settings, providers: ["vsphere"] }).finally(() => ended.abort());
  const [released, waitedOut] = Object.keys(kind.arms).map((arm) => timesOf(laps, arm));
  return [faster("vsphere, death to pod Running", released, waitedOut, "without releaseLeasesIn", 3)];
}
