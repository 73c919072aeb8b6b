/** What tests do to hosts by name. Each change resolves once the guests, and the API if it can, show it. */
import { kubeTime } from "../../../src/support/clock.ts";
import { type HostOptions, LabHost } from "./host.ts";
import { DRAIN, FENCED, HEARTBEAT, OUT_OF_SERVICE } from "./objects.ts";
import type { World } from "./world.ts";

const DAY_MS = 86_400_000;

export function hostControls(world: World) {
  const machines = new Map<string, { host: LabHost; started: Promise<void> }>();
  const settled = (name: string) => Promise.all(world.guestsOn(name).map(({ vm }) => world.settled(vm)));

  /** Starts a host, unless one has this name already. */
  async function addHost(name: string, options?: HostOptions): Promise<LabHost> {
    if (!machines.has(name)) {
      const added = new LabHost(world, name, options);
      machines.set(name, { host: added, started: added.start() });
    }
    await machines.get(name)!.started;
    return host(name);
  }

  function host(name: string): LabHost {
    if (!machines.has(name)) throw new Error(`There is no host ${name}.`);
    return machines.get(name)!.host;
  }

  async function liftTaints(name: string): Promise<void> {
    if (host(name).object) await host(name).patchAs("kubectl-taint", { spec: { taints: null } });
  }

  return {
    addHost,
    host,

    /**
     * Kubernetes would take 50 s to notice. Here the host's Node turns NotReady at once. A VM whose guest dies finds
     * no room on any host until `start` or `makeRoom`.
     */
    async loseHost(name: string, guests: "die" | "live"): Promise<void> {
      for (const { vm, state } of world.guestsOn(name)) if (guests === "die" && state !== "off") world.noRoom.add(vm);
      await (guests === "die" ? host(name).powerOff() : host(name).cutOff());
      await host(name).markNotReady();
      await settled(name);
    },

    /** The first half of `restoreHost`: a kubelet posts Ready before it reports on its pods. */
    async announceHost(name: string): Promise<void> {
      await liftTaints(name);
      await host(name).announce();
    },

    /** Starts the host, as someone who has also taken off every taint. */
    async restoreHost(name: string): Promise<void> {
      await liftTaints(name);
      await host(name).start();
      await settled(name);
    },

    /** The operator's word that the host is off, for its present boot. */
    async declareFenced(name: string): Promise<void> {
      const annotations = { [FENCED]: host(name).object.status.nodeInfo.bootID };
      await host(name).patchAs("kubectl-annotate", { metadata: { annotations } });
    },

    /** As a fencing agent does after a power-off, or Harvester on a timer. Kubernetes then removes the host's pods. */
    taintHost: (name: string) =>
      host(name).addTaint({ key: OUT_OF_SERVICE, value: "nodeshutdown", effect: "NoExecute" }),

    /** Asks KubeVirt to migrate the host's VMs away. Harvester does this to a silent host too. */
    drainHost: (name: string) => host(name).addTaint({ key: DRAIN, value: "draining", effect: "NoSchedule" }),

    deleteHost: (name: string) => world.hosts.delete(host(name).object),

    /** A Ready node that virt-handler left a day ago. Nothing removes its last heartbeat. */
    async addFormerHost(name: string): Promise<void> {
      (await addHost(name)).removeHandler();
      const annotations = { [HEARTBEAT]: kubeTime(Date.now() - DAY_MS) };
      const metadata = { labels: { "kubevirt.io/schedulable": "false" }, annotations };
      await host(name).patchAs("virt-handler", { metadata });
    },

    /** virt-handler's heartbeat, on every host that can send one. */
    async heartbeats(): Promise<void> {
      await Promise.all([...machines.values()].map((each) => each.host.handlerHeartbeat()));
    },
  };
}
