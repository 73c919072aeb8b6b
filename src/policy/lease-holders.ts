/** Who a Lease's `holderIdentity` can be. It is free text, which by custom begins with a host's or a pod's name. */
import type { ElectionLease } from "../cluster/election-leases.ts";
import { type PodInfo, podName } from "../cluster/objects.ts";

/** Kubernetes' controllers and controller-runtime append `_` and a UUID. Sanitised, that is `-` and a UUID. */
const SUFFIX = /_.*$|-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/s;
const LONGEST_HOSTNAME = 63;

/** CSI sidecars turn each dot into a dash, and a kubelet lowers its host's name. */
const plain = (name: string): string => name.toLowerCase().replaceAll(/[^a-z0-9]/g, "-");
const firstLabel = (name: string): string => name.split(".")[0] ?? name;

export const holderName = ({ holder }: ElectionLease): string => holder.replace(SUFFIX, "");

const isAmong = (lease: ElectionLease, names: readonly string[]): boolean =>
  names.some((name) => plain(name) === plain(holderName(lease)));

function namesOf({ name, hostname }: Pick<PodInfo, "name" | "hostname">): string[] {
  return [name, hostname ?? name.slice(0, LONGEST_HOSTNAME).replace(/[-.]+$/, "")];
}

/** The pod of this node that the holder's name stands for. */
export function holderAmong(
  lease: ElectionLease,
  pods: readonly Pick<PodInfo, "namespace" | "name" | "hostname" | "hostNetwork">[],
  node: string,
): string | undefined {
  // Every node has some pod on its network, so only one beside the Lease accounts for a holder with the node's name.
  const asNode = isAmong(lease, [node, firstLabel(node)]);
  const pod = pods.find(
    (each) => isAmong(lease, namesOf(each)) || (asNode && each.hostNetwork && each.namespace === lease.namespace),
  );
  return pod && `${pod.namespace}/${pod.name}`;
}

/** Something away from this node that goes by the holder's name too, in words. */
export function namesakeOf(
  lease: ElectionLease,
  node: string,
  others: { pods: readonly PodInfo[]; nodes: readonly string[] },
): string | undefined {
  const pod = others.pods.find((each) => each.node && each.node !== node && isAmong(lease, namesOf(each)));
  if (pod) return `pod ${podName(pod)} on node ${pod.node}`;
  const twin = others.nodes.find((each) => each !== node && isAmong(lease, [each, firstLabel(each)]));
  return twin && `node ${twin}`;
}
