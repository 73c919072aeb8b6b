/** From a pod's or a volume's trace to the nodes to look at. Pure. */
import type { NodeReport } from "../controller/node-report.ts";
import type { Trace, TracedVolume } from "./trace.ts";

export interface Lead {
  subject: string;
  /** What the pod is doing, and where each volume is, in sentences. */
  pod?: string;
  volumes: { name: string; driver?: string; holders: string[]; message: string }[];
  /** The nodes that keep it from running, or else those that have its volumes. */
  nodes: string[];
  /** Set if no node and no volume of ours is in its way, though it does not run. */
  otherCause?: string;
}

/** Kubernetes or we hold the node to be down, or in doubt. */
export function isDownNode({ ready, kubelet, vm, phase }: NodeReport): boolean {
  return !ready || kubelet === "silent" || (phase !== "Excluded" && (vm.state === "stopped" || vm.state === "gone"));
}

/** `drivers` are the providers'. */
export function leadOf({ subject, pod, volumes }: Trace, reports: readonly NodeReport[], drivers: string[]): Lead {
  const down = new Set(reports.filter(isDownNode).map(({ node }) => node));
  const isDown = (node: string): boolean => down.has(node) || !reports.some((each) => each.node === node);
  const found = volumes.map((volume) => {
    const driver = volume.pv?.volume?.driver ?? volume.attachments[0]?.driver;
    const holders = holdersOf(volume, reports);
    const others = holders.filter((node) => node !== pod?.node);
    // Several nodes may have a shared volume, and the pod may have it too. A PV alone says nothing of who is in the way.
    const inTheWay = pod && (volume.pv?.shared || isStarted(pod)) ? [] : others;
    const shown = { name: volume.name, driver, holders, message: whereabouts(volume, holders, driver, drivers) };
    return { shown, inTheWay: inTheWay.filter((node) => !driver || drivers.includes(driver) || isDown(node)) };
  });
  const shown = found.map((each) => each.shown);
  const blockers = [...new Set(found.flatMap(({ inTheWay }) => inTheWay))].toSorted();
  if (!pod) return { subject, volumes: shown, nodes: blockers };

  const own = pod.node === undefined || pod.finished ? [] : [pod.node];
  const lead = { subject, pod: stateOf(pod, own.some(isDown)), volumes: shown };
  // With no node yet it can't be waiting for an attach, unless a node that is down keeps its claim in use.
  const nodes =
    own.length > 0 ? [...own.filter(isDown), ...blockers] : blockers.filter((each) => !pod.finished && isDown(each));
  if (nodes.length > 0) return { ...lead, nodes };
  const otherCause = otherCauseOf(pod, volumes, drivers, reports);
  return otherCause ? { ...lead, nodes: [], otherCause } : { ...lead, nodes: own };
}

type Pod = NonNullable<Trace["pod"]>;

const isStarted = (pod: Pod): boolean => pod.pendingSince === undefined;

/** By their attachments, and by their VMs' disks: an orphan has no attachment. */
function holdersOf({ attachments, handle }: TracedVolume, reports: readonly NodeReport[]): string[] {
  const onVm = reports.filter(({ volumes }) => volumes.some((each) => each.handle === handle && each.place === "held"));
  const attached = attachments.filter((each) => each.attached || each.deleting);
  const holders = [...attached, ...(handle === undefined ? [] : onVm)].map(({ node }) => node);
  // An attach that never finished still keeps the volume from every other node.
  return [...new Set(holders.length > 0 ? holders : attachments.map(({ node }) => node))].toSorted();
}

function whereabouts(volume: TracedVolume, holders: string[], driver: string | undefined, drivers: string[]): string {
  if (!volume.pv && volume.handle === undefined && holders.length === 0) return "is bound to no PV";
  const attaching = volume.attachments.length > 0 && !volume.attachments.some((each) => each.attached || each.deleting);
  const pending = attaching && holders.every((node) => volume.attachments.some((each) => each.node === node));
  const nodes = `node${holders.length > 1 ? "s" : ""} ${holders.join(", ")}`;
  const where =
    holders.length === 0 ? "is held by no node" : `${pending ? "is being attached to" : "is held by"} ${nodes}`;
  if (driver === undefined) return volume.pv ? "is no CSI volume, so nodebridge leaves it alone" : where;
  return drivers.includes(driver)
    ? where
    : `${where}; its driver, ${driver}, is not one whose disks nodebridge detaches`;
}

function stateOf(pod: Pod, nodeIsDown: boolean): string {
  if (pod.finished) return "has ended";
  if (pod.node === undefined) return "has not been given a node";
  if (nodeIsDown) return `is bound to node ${pod.node}, which is down`;
  if (pod.terminating) return `is terminating on node ${pod.node}`;
  return `${isStarted(pod) ? "has started" : "waits to start"} on node ${pod.node}`;
}

function otherCauseOf(pod: Pod, volumes: TracedVolume[], drivers: string[], reports: readonly NodeReport[]) {
  if (pod.finished) return "It needs no volume any more.";
  const findings = reports.find(({ node }) => node === pod.node)?.findings ?? [];
  const ours = volumes.filter(({ pv, handle }) =>
    pv ? drivers.includes(pv.volume?.driver ?? "") : handle !== undefined,
  );
  const isUsable = ({ attachments }: TracedVolume): boolean =>
    attachments.some(
      ({ node, name, attached, deleting }) =>
        node === pod.node && attached && !deleting && !findings.some(({ subject }) => subject === name),
    );
  if (pod.node !== undefined && (pod.terminating || !ours.every(isUsable))) return undefined;
  if (pod.trouble) return `No attach holds it up. Kubernetes says: ${pod.trouble}`;
  if (isStarted(pod)) return undefined;
  return "It waits for nothing that nodebridge can free.";
}
