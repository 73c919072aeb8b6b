/** What tests do to hosts. Each change resolves once the guests, and the API if it can, show it. */
import { randomUUID } from "node:crypto";
import { kubeTime } from "../../../src/support/clock.ts";
import { DRAIN, OUT_OF_SERVICE } from "./objects.ts";
import type { World } from "./world.ts";

const heartbeat = (at = Date.now()) => ({ "kubevirt.io/heartbeat": kubeTime(at) });
const DAY_MS = 86_400_000;

export async function registerHost({ hosts }: World, name: string): Promise<void> {
  await hosts.create({
    kind: "Node",
    metadata: { name, labels: { "kubevirt.io/schedulable": "true" }, annotations: heartbeat() },
    status: { conditions: [{ type: "Ready", status: "True" }], nodeInfo: { bootID: randomUUID() } },
  });
  // The API server taints a new Node not-ready, and no controller runs here to lift that.
  await hosts.patch(name, { spec: { taints: null } });
}

export function hostControls(world: World) {
  const { hosts, cutOff } = world;
  const poweredOff = new Set<string>();
  const retired = new Set<string>();
  const setReady = (host: string, status: string, more = {}) =>
    hosts.patch(host, { status: { conditions: [{ type: "Ready", status }], ...more } }, "status");
  const beat = (host: string) => hosts.patch(host, { metadata: { annotations: heartbeat() } });
  const settled = (host: string) => Promise.all(world.guestsOn(host).map(({ vm }) => world.settled(vm)));
  const taint = async (host: string, added: object) => {
    await hosts.patch(host, { spec: { taints: [...(hosts.get(host).spec.taints ?? []), added] } });
  };
  const announceHost = async (host: string): Promise<void> => {
    if (!hosts.get(host)) await registerHost(world, host);
    await hosts.patch(host, { spec: { taints: null } });
    await setReady(host, "True", poweredOff.delete(host) ? { nodeInfo: { bootID: randomUUID() } } : {});
  };

  return {
    /**
     * Kubernetes would take 50 s to notice. Here the host's Node turns NotReady at once. A VM whose guest dies finds
     * no room on any host until `start` or `makeRoom`.
     */
    async loseHost(host: string, guests: "die" | "live"): Promise<void> {
      cutOff.add(host);
      if (guests === "die") poweredOff.add(host);
      for (const guest of world.guestsOn(host).filter(({ state }) => guests === "die" && state !== "off")) {
        world.noRoom.add(guest.vm);
        world.change(guest, { state: "off", end: "host lost power" });
      }
      await setReady(host, "Unknown");
      await settled(host);
    },

    /** The first half of `restoreHost`: a kubelet posts Ready before it reports on its pods. */
    announceHost,

    async restoreHost(host: string): Promise<void> {
      await announceHost(host);
      cutOff.delete(host);
      await beat(host);
      world.wakeHost(host);
      await settled(host);
    },

    /** The operator's word that the host is off, for its present boot. */
    async declareFenced(host: string): Promise<void> {
      const annotations = { "nodebridge.io/fenced": hosts.get(host).status.nodeInfo.bootID };
      await hosts.patch(host, { metadata: { annotations } });
    },

    /** As a fencing agent does after a power-off, or Harvester on a timer. Kubernetes then removes the host's pods. */
    taintHost: (host: string) => taint(host, { key: OUT_OF_SERVICE, value: "nodeshutdown", effect: "NoExecute" }),

    /** Asks KubeVirt to migrate the host's VMs away. Harvester does this to a silent host too. */
    drainHost: (host: string) => taint(host, { key: DRAIN, value: "draining", effect: "NoSchedule" }),

    deleteHost: (host: string) => hosts.delete(hosts.get(host)),

    /** A Ready node that virt-handler left a day ago. Nothing removes its last heartbeat. */
    async addFormerHost(host: string): Promise<void> {
      retired.add(host);
      await registerHost(world, host);
      const labels = { "kubevirt.io/schedulable": "false" };
      await hosts.patch(host, { metadata: { labels, annotations: heartbeat(Date.now() - DAY_MS) } });
    },

    /** virt-handler's heartbeat, on every host that can send one. */
    async heartbeats(): Promise<void> {
      const names = hosts.all().map(({ metadata }) => metadata.name as string);
      await Promise.all(names.filter((name) => !cutOff.has(name) && !retired.has(name)).map(beat));
    },
  };
}
