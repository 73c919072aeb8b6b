/** The leader states on its Lease which boot of which Node it runs on, so that a standby can tell when it has died. */
import * as z from "zod";
import type { LeaderLease } from "../kube/leader.ts";
import type { Placement } from "../policy/takeover.ts";
import type { Cluster } from "./cluster.ts";

const RUNS_ON = "nodebridge.io/runs-on";

const schema = z.object({ holder: z.string(), node: z.string(), nodeUID: z.string(), bootID: z.string() });

/** From the downward API. */
export interface OwnPod {
  uid: string;
  node: string;
}

/** Undefined unless the pod is in this cluster. A hosted bridge's node may well have the name of a tenant's. */
export async function findPlacement(cluster: Cluster, pod: OwnPod, holder: string): Promise<Placement | undefined> {
  const node = cluster.cache.nodes.get(pod.node);
  if (!node?.bootId) return undefined;
  const isHere = (await cluster.podsOn(node.name)).some(({ uid }) => uid === pod.uid);
  return isHere ? { holder, node: node.name, nodeUID: node.uid, bootID: node.bootId } : undefined;
}

export function placementAnnotation(placement: Placement | undefined): Record<string, string> {
  return placement ? { [RUNS_ON]: JSON.stringify(placement) } : {};
}

/** Undefined unless the present holder has stated it. An older release, or a command, leaves an earlier holder's there. */
export function placementOf(lease: LeaderLease | undefined): Placement | undefined {
  try {
    const placement = schema.parse(JSON.parse(lease?.metadata.annotations?.[RUNS_ON] ?? ""));
    return placement.holder === lease?.spec?.holderIdentity ? placement : undefined;
  } catch {
    return undefined;
  }
}
