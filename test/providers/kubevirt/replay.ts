/** Runs the real provider through a recording, on a virtual clock. The test must mock `Transport`. */
import { setImmediate } from "node:timers/promises";
import { schema } from "../../../providers/kubevirt/config.ts";
import { KubePort } from "../../../providers/kubevirt/client.ts";
import { KubeVirtProvider } from "../../../providers/kubevirt/provider.ts";
import { parseSelector } from "../../../src/kube/selector.ts";
import type { Inspection, VmRef } from "../../../src/provider/interface.ts";
import { silentLog } from "../../../src/support/log.ts";
import { Kernel, Process } from "../../simulation/kernel.ts";
import { Playback } from "./playback.ts";
import { isEvent, type Recording } from "./recorded/load.ts";

/**
 * `watch`: from the caches, and only when the provider reports a change, as the loop does for a healthy node.
 * `fresh`: read anew at every event. `restart`: that, by a new process each time, which has only the stored memory.
 */
export type Reader = "watch" | "fresh" | "restart";

/** What the API and the provider showed just after one event. */
export interface Moment {
  t: number;
  qemuRuns: boolean;
  vm: any;
  vmi: any;
  launchers: any[];
  inspection: Inspection;
}

const CONFIG = schema.parse({ name: "infra", type: "kubevirt", vmSelector: "cluster=tenant-a" });
const UNLIMITED = { concurrency: 1000, requestsPerSecond: 1e9, burst: 1e9 };

export async function replay(recording: Recording, reader: Reader, handles = [recording.handle]): Promise<Moment[]> {
  const { lines, namespace } = recording;
  const playback = new Playback(recording);
  const kernel = new Kernel();
  // A recording opens with the objects that were there, or else with the VM's creation.
  const events = lines.filter(isEvent);
  const openedAt = events.find(({ kind }) => kind === "VirtualMachine")!.t;
  const opening = events.filter(({ t }) => t <= openedAt);
  const msOf = (t: number) => Math.round((t - openedAt) * 1000);
  for (const event of opening) playback.play(event);
  const heartbeats = playback.all("Node").map(({ metadata }) => metadata.annotations["kubevirt.io/heartbeat"]);
  const wallAtStart = Math.max(...heartbeats.map((each) => Date.parse(each)));

  let woken = true;
  const start = async () => {
    const process = new Process(kernel, "bridge", 0);
    process.wall = () => wallAtStart + kernel.now;
    const context: any = { clock: process, log: silentLog, limits: UNLIMITED, onCall() {} };
    const target: any = { namespace, connection: { server: "https://infra.example.com", playback } };
    const port = new KubePort(target, async () => target, parseSelector(CONFIG.vmSelector)!, context);
    const provider = new KubeVirtProvider(CONFIG, port, context);
    await provider.watch(() => (woken = true));
    return provider;
  };
  let provider = await start();
  const ids = { nodeName: "node-1", providerId: `kubevirt://${recording.vm}`, csiNodeIds: [], annotations: {} };
  const ref = ((await provider.identify(ids, true)) as { vm: VmRef }).vm;
  const volumes = handles.map((handle) => ({ driver: "csi.kubevirt.io", handle }));

  let inspection: Inspection | undefined;
  let recheckAt = Infinity;
  const look = async () => {
    woken = false;
    const inquiry = { fresh: reader !== "watch", memory: inspection?.memory, volumes, nodeExists: true };
    inspection = await provider.inspect(ref, inquiry);
    recheckAt = kernel.now + Math.max(1, inspection.recheckInMs ?? Infinity);
  };

  const moments: Moment[] = [];
  let qemuRuns = playback.all("VirtualMachineInstance").length > 0;
  await look();
  for (const line of lines.filter((each) => !opening.includes(each as any))) {
    while (recheckAt <= msOf(line.t)) {
      await kernel.runUntil(recheckAt);
      await look();
    }
    await kernel.runUntil(Math.max(kernel.now, msOf(line.t)));
    const truth = "note" in line ? /^truth: qemu on \S+ is (running|off)/.exec(line.note) : null;
    if (truth) qemuRuns = truth[1] === "running";
    if (reader === "restart") await provider.close();
    if (isEvent(line)) playback.play(line);
    if (reader === "restart") provider = await start();
    await setImmediate();
    if (woken || reader !== "watch") await look();
    const [[vm], [vmi]] = [playback.all("VirtualMachine"), playback.all("VirtualMachineInstance")];
    const launchers = playback.all("Pod").filter(({ metadata }) => metadata.labels["kubevirt.io"] === "virt-launcher");
    moments.push({ t: line.t, qemuRuns, vm, vmi, launchers, inspection: inspection! });
  }
  await provider.close();
  return moments;
}
