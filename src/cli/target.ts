/** What an operator names: a node, a pod, a claim or a PV, in kubectl's spellings. */
import { ConfigError } from "../support/errors.ts";

export interface Target {
  /** Undefined for a bare name, which is a node's if there is one, and otherwise a pod's. */
  kind: "node" | "pod" | "pvc" | "pv" | undefined;
  namespace?: string;
  name: string;
}

const KINDS: [Target["kind"], RegExp][] = [
  ["node", /^((no|nodes?)(\.v1\.?)?|nodevms?(\.[\w.]*)?)$/],
  ["pod", /^(po|pods?)(\.v1\.?)?$/],
  ["pvc", /^(pvcs?|persistentvolumeclaims?)(\.v1\.?)?$/],
  ["pv", /^(pvs?|persistentvolumes?)(\.v1\.?)?$/],
];
const WORKLOAD = /^(deploy|deployments?|sts|statefulsets?|ds|daemonsets?|rs|replicasets?|jobs?)(\.[\w.]*)?$/;
const USAGE = "Write NODE, pod/NAME, pvc/NAME or pv/NAME.";

/** Takes `KIND/NAME` and `KIND NAME`. A name may start with its namespace, as we print it. */
export function parseTarget(args: readonly string[], namespaceFlag?: string): Target {
  const text = args.map((each) => each.trim().toLowerCase()).join("/");
  const parts = text.split("/");
  const kind = parts.length > 1 ? KINDS.find(([, spelling]) => spelling.test(parts[0] ?? ""))?.[0] : undefined;
  if (!kind && args.length > 1) throw new ConfigError(`There are too many arguments. ${USAGE}`);
  if (parts.length > 1 && WORKLOAD.test(parts[0] ?? "")) throw new ConfigError(`Name one of its pods. ${USAGE}`);
  const [name = "", inName, ...surplus] = parts.slice(kind ? 1 : 0).toReversed();
  const namespaced = kind !== "node" && kind !== "pv";
  if (parts.includes("") || surplus.length > 0 || (inName !== undefined && !namespaced)) {
    throw new ConfigError(`"${text}" names no node, pod or volume. ${USAGE}`);
  }
  if (inName !== undefined && namespaceFlag !== undefined && inName !== namespaceFlag) {
    throw new ConfigError(`"${text}" is in namespace ${inName}, but -n says ${namespaceFlag}. Keep one of the two.`);
  }
  const namespace = namespaced ? (inName ?? namespaceFlag) : undefined;
  if (namespace !== undefined && !/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(namespace)) {
    throw new ConfigError(`"${namespace}" is not the name of a namespace: write lower-case letters, digits and -.`);
  }
  return { kind: kind ?? (inName === undefined ? undefined : "pod"), namespace, name };
}
