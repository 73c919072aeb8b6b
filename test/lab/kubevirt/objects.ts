import { isDeepStrictEqual } from "node:util";
import type { KubeClient } from "../../../src/kube/client.ts";
import { isKubeError } from "../../../src/kube/errors.ts";
import { Informer } from "../../../src/kube/informer.ts";
import { pathOf, type Resource, type Where, withQuery } from "../../../src/kube/paths.ts";
import { Store } from "../../../src/kube/store.ts";
import { Transport } from "../../../src/kube/transport.ts";

/** Of every VM that is not another tenant's. */
export const NAMESPACE = "tenant-a";
export const VMS = { apiVersion: "kubevirt.io/v1", plural: "virtualmachines" };
export const VMIS = { apiVersion: "kubevirt.io/v1", plural: "virtualmachineinstances" };
export const DATA_VOLUMES = { apiVersion: "cdi.kubevirt.io/v1beta1", plural: "datavolumes" };
export const CLAIMS = { apiVersion: "v1", plural: "persistentvolumeclaims" };
export const PODS = { apiVersion: "v1", plural: "pods" };
export const NODES = { apiVersion: "v1", plural: "nodes" };

export const VM_FINALIZER = "kubevirt.io/virtualMachineControllerFinalize";
export const VMI_FINALIZER = "kubevirt.io/foregroundDeleteVirtualMachine";
export const CREATED_BY = "kubevirt.io/created-by";
export const DOMAIN = "kubevirt.io/domain";
export const TEMPORARY = "kubevirt.io/ephemeral-provisioning";
export const MIGRATION = "kubevirt.io/migrationJobUID";
export const GENERATION = "kubevirt.io/vm-generation";
export const OUT_OF_SERVICE = "node.kubernetes.io/out-of-service";
export const DRAIN = "kubevirt.io/drain";
export const HEARTBEAT = "kubevirt.io/heartbeat";
export const FENCED = "nodebridge.io/fenced";

const entryOf = (object: any) => {
  const { name, uid, resourceVersion: version } = object.metadata;
  delete object.metadata.managedFields;
  return { name, uid, version, object };
};

/**
 * A controller's view of one kind: a watched cache that also takes in the replies to its own writes. In the lab a name
 * is unique across namespaces.
 */
export class Objects {
  readonly #store = new Store<ReturnType<typeof entryOf>>();
  readonly #client: KubeClient;
  readonly #resource: Resource;
  readonly #namespaceOf: (name: string) => string | undefined;
  #transport: Transport | undefined;

  constructor(client: KubeClient, resource: Resource, namespaceOf: (name: string) => string | undefined) {
    this.#client = client;
    this.#resource = resource;
    this.#namespaceOf = namespaceOf;
  }

  watch(signal: AbortSignal): void {
    void new Informer(this.#client, { resource: this.#resource, store: this.#store, slim: entryOf }).run(signal);
  }

  get(name: string): any {
    return this.#store.get(name)?.object;
  }

  all(): any[] {
    return [...this.#store.values()].map(({ object }) => object);
  }

  index(keyOf: (object: any) => string | undefined): (key: string) => any[] {
    const find = this.#store.index(({ object }) => [keyOf(object)]);
    return (key) => find(key).map(({ object }) => object);
  }

  onChange(listener: (object: any, deleted: boolean, before: any) => void): void {
    this.#store.onChange((now, before) => listener((now ?? before)!.object, !now, before?.object));
  }

  /** Bypasses the cache, as virt-api does. */
  async read(name: string): Promise<any> {
    const object = await this.#client.get(this.#resource, { namespace: this.#namespaceOf(name), name });
    return object && this.#take(object);
  }

  async create(object: any): Promise<any> {
    const body = { apiVersion: this.#resource.apiVersion, ...object };
    return this.#take(await this.#client.create(this.#resource, { namespace: object.metadata.namespace }, body));
  }

  /** Writes the object back if `change` alters it, and fails if someone else has written it meanwhile. */
  async update(object: any, change: (copy: any) => unknown, subresource?: "status"): Promise<any> {
    const copy = structuredClone(object);
    change(copy);
    if (isDeepStrictEqual(JSON.parse(JSON.stringify(copy)), object)) return object;
    const where = { namespace: object.metadata.namespace, name: object.metadata.name, subresource };
    const updated = this.#take(await this.#client.put(this.#resource, where, copy));
    if (object.metadata.finalizers?.length && copy.metadata.deletionTimestamp && !copy.metadata.finalizers?.length) {
      this.#store.tombstone(entryOf(object));
    }
    return updated;
  }

  async patch(name: string, patch: object, subresource?: "status"): Promise<any> {
    return this.#take(
      await this.#client.patch(this.#resource, { namespace: this.#namespaceOf(name), name, subresource }, patch),
    );
  }

  /** A creation or a merge patch under this field manager. */
  async writeAs(fieldManager: string, method: "POST" | "PATCH", where: Where, body: object): Promise<any> {
    const path = withQuery(pathOf(this.#resource, where), { fieldManager });
    const contentType = method === "POST" ? "application/json" : "application/merge-patch+json";
    this.#transport ??= new Transport(this.#client.connection);
    return this.#take(
      await this.#transport.json({ method, path, contentType, body: JSON.stringify(body), deadlineMs: 120_000 }),
    );
  }

  /** The scheduler's write. */
  async bind(name: string, host: string): Promise<void> {
    const where = { namespace: this.#namespaceOf(name), name, subresource: "binding" };
    await this.#client.create(this.#resource, where, { metadata: { name }, target: { kind: "Node", name: host } });
    await this.read(name);
  }

  async delete(object: any, gracePeriodSeconds?: number): Promise<void> {
    const { namespace, name, uid } = object.metadata;
    const left: any = await this.#client
      .delete(this.#resource, { namespace, name }, { preconditions: { uid }, gracePeriodSeconds })
      .catch((error) => (isKubeError(error, "notFound") ? undefined : Promise.reject(error)));
    if (left?.metadata.finalizers?.length || left?.metadata.deletionGracePeriodSeconds) this.#take(left);
    else this.#store.tombstone({ name, uid });
  }

  #take(object: any): any {
    this.#store.put(entryOf(object));
    return object;
  }
}

export const isFinal = (vmi: any) => ["Succeeded", "Failed"].includes(vmi.status?.phase);
export const isDeleting = (object: any) => object.metadata.deletionTimestamp !== undefined;
export const runStrategyOf = ({ spec }: any): string => spec.runStrategy ?? (spec.running ? "Always" : "Halted");
export const claimOf = (volume: any): string => volume.dataVolume?.name ?? volume.persistentVolumeClaim?.claimName;
export const isHotplug = (volume: any) => (volume.dataVolume ?? volume.persistentVolumeClaim)?.hotpluggable === true;
export const hasVolume = (spec: any, name: string): boolean => spec.volumes.some((each: any) => each.name === name);
export const conditionOf = (object: any, type: string) =>
  object?.status?.conditions?.find((each: any) => each.type === type);
export const isTrue = (object: any, type: string): boolean => conditionOf(object, type)?.status === "True";
export const isUnschedulable = (object: any) => conditionOf(object, "PodScheduled")?.reason === "Unschedulable";
export const hasTaint = (host: any, key: string, effect?: string): boolean =>
  host?.spec.taints?.some((each: any) => each.key === key && each.effect === (effect ?? each.effect));
/** They tolerate a cordon. */
export const takesAttachmentPods = (host: any): boolean =>
  isTrue(host, "Ready") && !host.spec.taints?.some(({ key }: any) => key !== "node.kubernetes.io/unschedulable");
export const computeOf = (pod: any) => pod?.status?.containerStatuses?.[0]?.state ?? {};
export const computeEnded = (pod: any) => computeOf(pod).terminated !== undefined;
export const isTemporary = (pod: any) => pod.metadata.annotations[TEMPORARY] !== undefined;

export function setCondition(object: any, type: string, status: string | undefined, reason?: string): void {
  const others = (object.status.conditions ?? []).filter((each: any) => each.type !== type);
  const all = status === undefined ? others : [...others, { type, status, reason }];
  object.status.conditions = all.sort((a: any, b: any) => a.type.localeCompare(b.type));
}

export function ownedBy(kind: string, { apiVersion, metadata }: any) {
  const { name, uid } = metadata;
  return [{ apiVersion: apiVersion ?? "v1", kind, name, uid, controller: true, blockOwnerDeletion: true }];
}

export function dropFinalizer(object: any, finalizer: string): void {
  if (object.metadata.finalizers)
    object.metadata.finalizers = object.metadata.finalizers.filter((each: string) => each !== finalizer);
}

/** A hot-plug request's effect on a VMI's spec, or on a VM's template. */
export function applyRequest(spec: any, { addVolumeOptions: add, removeVolumeOptions: remove }: any): void {
  const { devices } = spec.domain;
  if (remove) {
    spec.volumes = spec.volumes.filter(({ name }: any) => name !== remove.name);
    devices.disks = devices.disks.filter(({ name }: any) => name !== remove.name);
  } else if (!hasVolume(spec, add.name)) {
    spec.volumes.push({ name: add.name, ...add.volumeSource });
    devices.disks.push({ ...add.disk, name: add.name });
  }
}
