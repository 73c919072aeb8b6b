/** Our taints, and how we know that one is ours. */

export const OUT_OF_SERVICE = "node.kubernetes.io/out-of-service";
const OUT_OF_SERVICE_VALUE = "nodeshutdown";
/** Keeps new pods off a healthy node while an orphan disk is detached from it. */
export const DETACHING = "nodebridge.io/detaching";
/** Keeps new pods off a node that is back, until its kubelet has cleaned up the mounts of its last boot. */
export const RETURNING = "nodebridge.io/returning";
/** When the node's CSI plugins had last started as it died, by its own clock. A later start is in a later boot. */
export const PLUGINS_MARK = "nodebridge.io/csi-plugins-started";
/** `<effect>/<timeAdded>` of our out-of-service taint. It is written in the same patch as the taint. */
export const TAINT_MARK = "nodebridge.io/taint";
/** The Lease of the controller that wrote our taints, which lifts them even if the node leaves its selector. */
export const TAINT_OWNER = "nodebridge.io/tainted-by";

export type Effect = "NoSchedule" | "NoExecute";

type OwnKey = typeof DETACHING | typeof RETURNING;

export interface Taint {
  key: string;
  value?: string;
  effect: string;
  timeAdded?: string;
}

export interface Toleration {
  key?: string;
  operator?: string;
  value?: string;
  effect?: string;
}

export interface Tainted {
  taints: readonly Taint[];
  taintMark?: string;
  taintOwner?: string;
  pluginsMark?: string;
}

const markOf = (taint: Taint): string => `${taint.effect}/${taint.timeAdded}`;

export function ownTaint(node: Tainted | undefined): Taint | undefined {
  return node?.taints.find((taint) => taint.key === OUT_OF_SERVICE && markOf(taint) === node.taintMark);
}

/** By anyone, and with this effect if one is given. */
export function isOutOfService(node: Tainted, effect?: Effect): boolean {
  return node.taints.some((taint) => taint.key === OUT_OF_SERVICE && (effect ?? taint.effect) === taint.effect);
}

export function hasDetachTaint(node: Tainted | undefined): boolean {
  return node?.taints.some((taint) => taint.key === DETACHING) ?? false;
}

export function returningTaint(node: Tainted | undefined): Taint | undefined {
  return node?.taints.find((taint) => taint.key === RETURNING);
}

export const hasOwnKey = ({ key }: Taint): boolean => key === DETACHING || key === RETURNING;

export function toleratesOutOfService(tolerations: readonly Toleration[], effect: Effect): boolean {
  return tolerations.some(
    (each) =>
      (!each.effect || each.effect === effect) &&
      (!each.key || each.key === OUT_OF_SERVICE) &&
      (each.operator === "Exists" || each.value === OUT_OF_SERVICE_VALUE),
  );
}

/** The node's taints with our out-of-service taint set to `effect`, or lifted. Nobody else's change. */
export function withOwnTaint(node: Tainted, effect: Effect | undefined, now: string): Tainted {
  const own = ownTaint(node);
  const others = node.taints.filter((taint) => taint !== own);
  if (!effect) return { ...node, taints: others, taintMark: undefined };
  const taint = { key: OUT_OF_SERVICE, value: OUT_OF_SERVICE_VALUE, effect, timeAdded: own?.timeAdded ?? now };
  return { ...node, taints: [...others, taint], taintMark: markOf(taint) };
}

/** The node's taints with one of our own keys set anew, or removed. */
export function withKey(node: Tainted, key: OwnKey, on: boolean, timeAdded?: string): Tainted {
  const others = node.taints.filter((taint) => taint.key !== key);
  return { ...node, taints: on ? [...others, { key, effect: "NoSchedule", timeAdded }] : others };
}

export function withoutOurs(node: Tainted): Tainted {
  return { taints: node.taints.filter((taint) => taint !== ownTaint(node) && !hasOwnKey(taint)) };
}

/** The annotations stay for as long as a taint that they describe. */
export function ownedBy({ taints, taintMark, pluginsMark }: Tainted, owner: string): Tainted {
  return taintMark || taints.some(hasOwnKey) ? { taints, taintMark, pluginsMark, taintOwner: owner } : { taints };
}
