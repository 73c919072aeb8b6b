import type { KubeClient } from "../../src/kube/client.ts";
import { Informer } from "../../src/kube/informer.ts";
import type { Resource } from "../../src/kube/paths.ts";
import { Store, type Versioned } from "../../src/kube/store.ts";

export const NODES = { apiVersion: "v1", plural: "nodes" };
export const PODS = { apiVersion: "v1", plural: "pods" };
export const EVENTS = { apiVersion: "v1", plural: "events" };
export const NAMESPACES = { apiVersion: "v1", plural: "namespaces" };
export const VOLUMES = { apiVersion: "v1", plural: "persistentvolumes" };
export const CLAIMS = { apiVersion: "v1", plural: "persistentvolumeclaims" };
export const LEASES = { apiVersion: "coordination.k8s.io/v1", plural: "leases" };
export const ATTACHMENTS = { apiVersion: "storage.k8s.io/v1", plural: "volumeattachments" };
export const CSI_NODES = { apiVersion: "storage.k8s.io/v1", plural: "csinodes" };
export const CSI_DRIVERS = { apiVersion: "storage.k8s.io/v1", plural: "csidrivers" };
export const NODE_VMS = { apiVersion: "nodebridge.io/v1alpha1", plural: "nodevms" };

export const OUT_OF_SERVICE = "node.kubernetes.io/out-of-service";
export const RETURNING = "nodebridge.io/returning";

export function resourceOf({ apiVersion, kind }: { apiVersion: string; kind: string }): Resource {
  return { apiVersion, plural: `${kind.toLowerCase()}s` };
}

const keyOf = ({ namespace, name }: any): string => (namespace ? `${namespace}/${name}` : name);

function entryOf(object: any) {
  const { metadata } = object;
  delete metadata.managedFields;
  return { name: keyOf(metadata), uid: metadata.uid, version: metadata.resourceVersion, object };
}

/** Whole objects of one kind, kept current by a watch. The key is `name` or `namespace/name`. */
export class Mirror {
  readonly #store = new Store<Versioned & { object: any }>();

  constructor(client: KubeClient, resource: Resource, signal: AbortSignal) {
    void new Informer(client, { resource, store: this.#store, slim: entryOf, watchSeconds: 300 }).run(signal);
  }

  get(key: string): any {
    return this.#store.get(key)?.object;
  }

  all(): any[] {
    return [...this.#store.values()].map((entry) => entry.object);
  }

  /** Takes in the reply to a write, ahead of the watch. */
  put(object: any): void {
    if (this.get(keyOf(object.metadata))) this.#store.put(entryOf(object));
  }

  onChange(listener: (now: any, before: any) => void): void {
    this.#store.onChange((now, before) => listener(now?.object, before?.object));
  }
}

/** The workload cluster as the stand-ins and the tests see it. One set of watches serves them all. */
export function watchCluster(client: KubeClient, signal: AbortSignal) {
  const mirror = (resource: Resource) => new Mirror(client, resource, signal);
  return {
    client,
    nodes: mirror(NODES),
    csiNodes: mirror(CSI_NODES),
    pods: mirror(PODS),
    claims: mirror(CLAIMS),
    volumes: mirror(VOLUMES),
    attachments: mirror(ATTACHMENTS),
    records: mirror(NODE_VMS),
  };
}

export type Cluster = ReturnType<typeof watchCluster>;

export function isReady(object: any): boolean {
  return object?.status?.conditions?.some(({ type, status }: any) => type === "Ready" && status === "True") ?? false;
}
