/** One provider's cluster of real nodes. It must run in namespaces of its own, which main.ts makes. */
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { SERVICE_ADDRESS } from "../lab/certs.ts";
import { isReady } from "../lab/cluster.ts";
import { kubeconfigText } from "../lab/control-plane.ts";
import type { InfraOptions, LabInfra } from "../lab/infra.ts";
import { startKubeVirt } from "../lab/kubevirt/index.ts";
import { type InfraType, Lab } from "../lab/lab.ts";
import { run } from "../lab/process.ts";
import type { Truth } from "../lab/truth.ts";
import { startVSphere } from "../lab/vsphere/index.ts";
import { eventually } from "../lab/wait.ts";
import { createVolume, type LabVolume } from "../lab/workloads.ts";
import { Cgroup } from "./cgroup.ts";
import { formatImage } from "./disk.ts";
import { Machine, type Site } from "./machine.ts";
import { Machines } from "./machines.ts";
import { pluginDaemonSet } from "./manifests.ts";
import { Relay } from "./relay.ts";

export interface Orders extends Pick<Site, "directory" | "images" | "disktool"> {
  type: InfraType;
  cgroups: Record<string, string>;
  /** Where to write the `Result`. */
  result: string;
}

export interface Result {
  /** From each death to the next commit. */
  seconds: number[];
  /** Acknowledged commits that are missing at the end. */
  lost: number;
}

export type Stage = Awaited<ReturnType<typeof startStage>>;

const LAYOUT = {
  names: ["node-a", "node-b", "node-c"],
  // A black-holed kubelet is silent for 45 s. On a busy machine the default of 50 s would call that NotReady.
  controllerManagerArgs: ["--node-monitor-grace-period=2m"],
  adapt: (infra: LabInfra) => infra,
};

/** The time-out only ends a hang. */
export const until = <T>(what: string, check: () => T | Promise<T>) => eventually(check, { what, timeoutMs: 240_000 });

export async function startStage(
  { type, cgroups, ...paths }: Orders,
  { names, controllerManagerArgs, adapt } = LAYOUT,
) {
  if (Object.keys(networkInterfaces()).length > 0) throw new Error("Start this with: npm run e2e");
  await run("ip", ["-batch", "-"], { input: `link set lo up\naddress add ${SERVICE_ADDRESS}/32 dev lo\n` });
  await run("mount", ["-t", "tmpfs", "-o", "mode=700", "lab", paths.directory]);
  const imageOf = (handle: string) => join(paths.directory, `${handle}.img`);
  const site: Site = { ...paths, cgroup: new Cgroup(cgroups), imageOf };

  const made = Promise.withResolvers<Machines>();
  const start = (options: InfraOptions) => {
    const physics = new Machines(options.physics as Truth);
    made.resolve(physics);
    return (type === "kubevirt" ? startKubeVirt : startVSphere)({ ...options, physics });
  };
  const plane = { realNodes: names, controllerManagerArgs };
  const lab = await Lab.start({ providers: [type], crd: false, start: { [type]: start }, plane });
  const [machines, infra, { cluster }] = [await made.promise, adapt(lab.infra(type)), lab];
  const [api, provider] = await Promise.all([Relay.start(lab.plane, 443), Relay.start(infra.upstream, 8443)]);

  await lab.plane.apply(JSON.stringify(pluginDaemonSet(infra.driver)));
  for (const [index, vm] of (await Promise.all(names.map((name) => infra.createVm(name)))).entries()) {
    machines.add(new Machine(site, index + 1, vm, kubeconfigText(api, lab.plane.nodeTokens[vm.name]!)));
    lab.truth.releases.concerns(vm.name, vm.name, () => infra.disksOf(vm.name));
  }

  const taintsOf = ({ name }: Machine): string[] => (cluster.nodes.get(name).spec.taints ?? []).map(({ key }) => key);
  return {
    lab,
    infra,
    cluster,
    machines,
    /** The way from nodes and pods to the API server. */
    api,
    /** And to the infrastructure. */
    provider,
    taintsOf,
    recordOf: ({ name }: Machine) => cluster.records.get(name)?.status,
    say: (text: string) => console.log(`${process.uptime().toFixed(0).padStart(4)} s  ${type.padEnd(8)}  ${text}`),

    takesPods: (machine: Machine) =>
      until(`${machine.name} to take pods with volumes`, () => {
        const registered = cluster.csiNodes.get(machine.name).spec.drivers.length > 0;
        return registered && isReady(cluster.nodes.get(machine.name)) && taintsOf(machine).length === 0;
      }),

    async addVolume(name: string): Promise<LabVolume> {
      const disk = await infra.createDisk(name);
      await formatImage(imageOf(disk.handle));
      return createVolume(cluster, { name, namespace: "default", driver: infra.driver, disk });
    },
  };
}
