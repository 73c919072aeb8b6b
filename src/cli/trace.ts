/** Reads a pod's, a claim's or a PV's volumes and their attachments, with no right beyond the controller's own. */
import {
  type Attachment,
  ATTACHMENTS,
  NODES,
  PERSISTENT_VOLUMES,
  type PersistentVolumeInfo,
  type PodInfo,
  podName,
  PODS,
  type RawAttachment,
  type RawPod,
  slimAttachment,
  slimPersistentVolume,
  slimPod,
} from "../cluster/objects.ts";
import { NODE_VMS } from "../cluster/nodevm.ts";
import type { KubeClient, KubeObject, Selection } from "../kube/client.ts";
import { ignoring } from "../kube/errors.ts";
import { fieldEquals, type Resource } from "../kube/paths.ts";
import { closest } from "../support/suggest.ts";
import { anyOf, clip } from "../support/text.ts";
import type { Target } from "./target.ts";

interface PodWithStatus extends RawPod {
  status?: RawPod["status"] & {
    conditions?: { status?: string; reason?: string; message?: string }[];
    initContainerStatuses?: ContainerStatus[];
    containerStatuses?: ContainerStatus[];
  };
}
type ContainerStatus = { state?: { waiting?: { reason?: string } } };

export interface TracedVolume {
  /** Its claim as namespace/name, or else its PV or its handle. */
  name: string;
  /** Undefined for an inline volume, and for a claim that is bound to none. */
  pv?: PersistentVolumeInfo;
  handle?: string;
  attachments: Attachment[];
}

export interface Trace {
  /** Such as `pod shop/db-0`. */
  subject: string;
  /** `trouble` is what Kubernetes says keeps it from running, other than its volumes' attach. */
  pod?: PodInfo & { trouble: string | undefined };
  volumes: TracedVolume[];
}

const MOST_NAMED = 5;

/** Undefined if the target is a node's name, or else nothing's. */
export async function trace(client: KubeClient, target: Target, usual: string): Promise<Trace | undefined> {
  const { kind, name, namespace = usual } = target;
  if (kind === "node" || (kind === undefined && (await isNode(client, name)))) return undefined;
  if (kind === "pv" || kind === "pvc") return traceVolume(client, kind, namespace, name);
  const pod = await findPod(client, target, namespace);
  if (!pod) return undefined;
  const [pvs, attachments] = await Promise.all([
    listed(client, PERSISTENT_VOLUMES, slimPersistentVolume),
    listed<RawAttachment, Attachment>(client, ATTACHMENTS, slimAttachment),
  ]);
  const volumes = [
    ...pod.claims.map((claim) => traced(claim, boundTo(pvs, claim), attachments)),
    ...pod.inlineHandles.map((handle) => traced(handle, undefined, attachments, handle)),
  ];
  return { subject: `pod ${podName(pod)}`, pod, volumes };
}

async function isNode(client: KubeClient, name: string): Promise<boolean> {
  const reads = [NODES, NODE_VMS].map((each) => client.get(each, { name }).catch(ignoring("notFound")));
  return (await Promise.all(reads)).some(Boolean);
}

async function findPod(client: KubeClient, { kind, name }: Target, namespace: string): Promise<Trace["pod"]> {
  const slim = (raw: PodWithStatus) => ({ ...slimPod(raw), trouble: troubleOf(raw) });
  const named = await listed(client, PODS, slim, { fieldSelector: fieldEquals("metadata.name", name) });
  const pod = named.find((each) => each.namespace === namespace);
  if (pod) return pod;
  const problem = `Namespace ${namespace} has no pod "${name}"${kind ? "" : ", and no node has that name"}.`;
  if (named.length > 0) throw new Error(`${problem} ${elsewhere(named.map((each) => each.namespace))}`);
  if (!kind) return undefined;
  const guess = closest(name, await listed(client, PODS, ({ metadata }) => metadata.name, { namespace }));
  throw new Error(`${problem} ${guess ? `Did you mean ${guess}?` : '"nodebridge status" lists the pods that wait.'}`);
}

async function traceVolume(client: KubeClient, kind: "pv" | "pvc", namespace: string, name: string): Promise<Trace> {
  const [pvs, attachments] = await Promise.all([
    listed(client, PERSISTENT_VOLUMES, slimPersistentVolume),
    listed<RawAttachment, Attachment>(client, ATTACHMENTS, slimAttachment),
  ]);
  if (kind === "pv") {
    const pv = pvs.find((each) => each.name === name);
    // An attachment outlives a PV that was deleted by force.
    const left = attachments.filter((each) => each.persistentVolume === name);
    if (!pv && left.length === 0) throw new Error(`There is no PV "${name}". "kubectl get pv" lists them.`);
    return { subject: `PV ${name}`, volumes: [{ ...traced(pv?.claim ?? name, pv, []), attachments: left }] };
  }
  const claim = `${namespace}/${name}`;
  const pv = boundTo(pvs, claim);
  if (pv) return { subject: `claim ${claim}`, volumes: [traced(claim, pv, attachments)] };
  const others = pvs.flatMap((each) => (!each.released && each.claim?.endsWith(`/${name}`) ? each.claim : []));
  const namespaces = others.map((each) => each.slice(0, each.indexOf("/")));
  const remedy = others.length > 0 ? elsewhere(namespaces) : `See "kubectl get pvc -n ${namespace}".`;
  throw new Error(`No PV is bound to a claim "${name}" in namespace ${namespace}, so no node holds it. ${remedy}`);
}

const elsewhere = (namespaces: string[]): string =>
  `Add ${anyOf(namespaces.slice(0, MOST_NAMED).map((each) => `"-n ${each}"`))}, where there is one.`;

const boundTo = (pvs: PersistentVolumeInfo[], claim: string): PersistentVolumeInfo | undefined =>
  pvs.find((pv) => pv.claim === claim && !pv.released);

function traced(name: string, pv: TracedVolume["pv"], all: Attachment[], handle = pv?.volume?.handle): TracedVolume {
  const isIts = (each: Attachment): boolean =>
    pv ? each.persistentVolume === pv.name : handle !== undefined && each.inline?.handle === handle;
  return { name, pv, handle, attachments: all.filter(isIts) };
}

function troubleOf({ status = {} }: PodWithStatus): string | undefined {
  const scheduled = status.conditions?.find(({ type }) => type === "PodScheduled") as
    Record<string, string> | undefined;
  if (scheduled?.["status"] === "False")
    return clip(scheduled["message"] ?? scheduled["reason"] ?? "Unschedulable", 300);
  const containers: ContainerStatus[] = [...(status.initContainerStatuses ?? []), ...(status.containerStatuses ?? [])];
  return containers
    .map(({ state }) => state?.waiting?.reason)
    .find((reason) => reason !== undefined && reason !== "ContainerCreating" && reason !== "PodInitializing");
}

async function listed<Raw extends KubeObject, T>(
  client: KubeClient,
  resource: Resource,
  slim: (raw: Raw) => T,
  selection: Selection = {},
): Promise<T[]> {
  const all: T[] = [];
  await client.listPages<Raw>(resource, selection, (page) => all.push(...page.map(slim)));
  return all;
}
