/** `npm run demo`: a VM dies on each provider, then a KubeVirt host, and their StatefulSets move. */
import { createInterface } from "node:readline";
import { parseArgs, styleText } from "node:util";
import { messageOf } from "../../src/support/errors.ts";
import type { Bridge } from "./bridge.ts";
import { buildBundle, bundlePath } from "./bundle.ts";
import type { KubeVirtInfra } from "./kubevirt/index.ts";
import { Lab } from "./lab.ts";
import type { LabNode } from "./node.ts";
import { findTool } from "./process.ts";
import { Rack } from "./rack.ts";
import { Timeline } from "./timeline.ts";
import { eventually } from "./wait.ts";

const USAGE = "Usage: npm run demo [-- --keep]\n  --keep  leave the lab up afterwards, until Ctrl-C";

interface Show {
  bridge: Bridge;
  nodes: LabNode[];
  timeline: Timeline;
}

async function play(lab: Lab): Promise<Show> {
  console.log("Starting nodebridge, and on each provider two nodes and a StatefulSet with a single-writer volume.");
  const bridge = await lab.installBridge({ name: "nodebridge", config: { providers: await lab.providerConfigs() } });
  const [casts, guarded] = await Promise.all([
    Promise.all(
      lab.infras.map(async (infra) => {
        const scene = await lab.scene(infra, infra.type);
        return { scene, ...(await scene.pair()) };
      }),
    ),
    guardHost(lab),
    bridge.start(),
  ]);
  await Promise.all(casts.map(({ scene }) => scene.confirmed()));

  const timeline = new Timeline();
  timeline.restart("A VM dies on each provider. Kubernetes alone would leave its pod stuck for ever.");
  const times = await Promise.all(
    casts.map(async ({ scene, node, spare, app }) => {
      timeline.follow(scene, node, app);
      timeline.say(scene, styleText("red", `VM ${node.vm.name} is powered off under pod ${app.name}-0`));
      await node.kill();
      await app.runsOn(spare);
      const time = `${timeline.seconds.toFixed(1)} s on ${scene.infra.type}`;
      await eventually(() => node.record?.phase === "Recovered");
      return time;
    }),
  );
  console.log(`\n${await lab.plane.kubectl("get", "nodevms")}`.trimEnd());

  timeline.restart("The VMs start again.");
  await Promise.all(
    casts.map(async ({ scene, node }) => {
      await node.start();
      timeline.say(
        scene,
        `VM ${node.vm.name} is powered on, with ${(await node.disks()).length} of the cluster's disks`,
      );
      await eventually(() => node.outOfService.length === 0 && node.record?.phase === "Healthy");
    }),
  );

  if (guarded) times.push(`${await cutPower(guarded, timeline)} s for the host`);

  const violations = lab.violations();
  if (violations.length > 0) throw new Error(violations.join("\n"));
  console.log(styleText("green", `\nFrom death to the pod running elsewhere: ${times.join(", ")}.`));
  console.log(
    "Most of that is the wait for a missed heartbeat. No disk was mounted twice or pulled from under a mount.",
  );
  const bmc = guarded ? ", and the BMC was sushy-tools" : "";
  console.log(`Kubernetes was real; the kubelets, CSI drivers and infrastructure were stand-ins${bmc}.`);
  return { bridge, timeline, nodes: casts.flatMap(({ node, spare }) => [node, spare]) };
}

/** A KubeVirt host with a BMC and `watch-hosts`, and a StatefulSet on one of its VMs. */
async function guardHost(lab: Lab) {
  if (!lab.infras.some(({ type }) => type === "kubevirt")) return undefined;
  const scene = await lab.scene(lab.infra("kubevirt") as KubeVirtInfra, "rack");
  const rack = new Rack(scene);
  const host = await rack.addHost("sushy-tools");
  const [pair] = await Promise.all([scene.pair({ host: host.name }), rack.startWatcher()]);
  return { scene, host, ...pair };
}

/** Gives the seconds until the pod runs elsewhere. */
async function cutPower(guarded: NonNullable<Awaited<ReturnType<typeof guardHost>>>, timeline: Timeline) {
  const { scene, host, node, spare, app } = guarded;
  await scene.confirmed();
  timeline.restart("A KubeVirt host loses power. nodebridge watch-hosts asks its BMC.");
  timeline.follow(scene, node, app);
  timeline.say(scene, styleText("red", `host ${host.name} is off, under VM ${node.vm.name} and pod ${app.name}-0`));
  await host.powerOff();
  await eventually(() => host.fenced !== undefined, { intervalMs: 10 });
  timeline.say(scene, `host ${host.name} is fenced: its BMC reads Off, and its kubelet is silent`);
  await app.runsOn(spare);
  const seconds = timeline.seconds.toFixed(1);
  const next = await eventually(() => scene.infra.world.alive(node.vm.name)?.host ?? false);
  timeline.say(scene, `VM ${node.vm.name} runs on ${next}, with ${(await node.disks()).length} of the cluster's disks`);
  await host.start();
  await eventually(() => !host.fenced && host.outOfService.length === 0);
  timeline.say(scene, `host ${host.name} has booted again, and its fence is lifted`);
  await eventually(() => node.outOfService.length === 0);
  return seconds;
}

/** Leaves the lab up, and lets the reader kill and start its VMs. */
async function keep(lab: Lab, { bridge, nodes, timeline }: Show): Promise<void> {
  const example = nodes[1]?.name;
  console.log(`
The lab stays up until Ctrl-C. In another terminal:

  export KUBECONFIG=${lab.plane.adminKubeconfig}
  alias kubectl=${findTool("kubectl")}
  alias nodebridge='${process.execPath} ${bundlePath()} --config ${bridge.configPath}'
  kubectl get nodevms,pods -A -o wide
  nodebridge status
  nodebridge explain ${example}
  nodebridge history
  curl ${bridge.metricsUrl}/metrics

Here, type "kill ${example}" or "start ${example}".`);
  for await (const line of createInterface({ input: process.stdin })) {
    const [verb, name] = line.trim().split(/\s+/);
    const node = nodes.find((each) => each.name === name);
    if (node && (verb === "kill" || verb === "start")) {
      timeline.restart(`${verb} ${name}`);
      await node[verb]().catch((error) => console.log(messageOf(error)));
    } else console.log(`Type "kill" or "start" and one of: ${nodes.map((each) => each.name).join(", ")}.`);
  }
  // Without a terminal the input ends at once.
  await new Promise(() => {});
}

function parseOptions() {
  try {
    return parseArgs({ options: { keep: { type: "boolean" }, help: { type: "boolean", short: "h" } } }).values;
  } catch (error) {
    console.error(`${messageOf(error)}\n${USAGE}`);
    return process.exit(2);
  }
}

const options = parseOptions();
if (options.help) {
  console.log(USAGE);
  process.exit(0);
}

console.log("Starting a Kubernetes control plane and each provider's stand-in on loopback.");
const interrupted = new Promise<void>((resolve) =>
  ["SIGINT", "SIGTERM", "SIGHUP"].forEach((signal) => process.on(signal, resolve)),
);
const building = buildBundle();
const starting = Lab.start();
try {
  const [lab] = await Promise.all([starting, building]);
  await Promise.race([interrupted, play(lab).then((show) => options.keep && keep(lab, show))]);
} catch (error) {
  console.error(`The demo failed: ${messageOf(error)}`);
  process.exitCode = 1;
}
await starting.then(
  (lab) => lab.stop(),
  () => {},
);
(await building)();
process.exit();
