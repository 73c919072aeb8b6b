import type { KubeClient, KubeObject } from "../kube/client.ts";
import { ignoring, isKubeError, isMissingApi } from "../kube/errors.ts";
import { fieldEquals, type Resource } from "../kube/paths.ts";
import type { StoreInput, Versioned } from "../kube/store.ts";
import type { ObjectRef } from "../provider/interface.ts";
import { StaleError } from "../support/errors.ts";
import {
  type Attachment,
  ATTACHMENTS,
  attacherFinalizer,
  CSI_NODES,
  LEASES,
  NODE_LEASE_NAMESPACE,
  type NodeInfo,
  NODES,
  PERSISTENT_VOLUMES,
  type PodInfo,
  PODS,
  type RawAttachment,
  type RawNode,
  type RawPod,
  slimAttachment,
  slimCsiNode,
  slimLease,
  slimNode,
  slimPersistentVolume,
  slimPod,
} from "./objects.ts";
import { NODE_VMS, type NodeRecord, type NodeStatus, type RawRecord, slimRecord } from "./nodevm.ts";
import type { Selector } from "../kube/selector.ts";
import { PLUGINS_MARK, TAINT_MARK, TAINT_OWNER, type Tainted } from "./taints.ts";
import { type ElectionLease, type RawElectionLease, slimElectionLease } from "./election-leases.ts";
import type { ClusterCache } from "./cache.ts";

/** The calls that the loop makes. The simulation answers them from its model. */
export type ClusterCalls = Pick<KubeClient, "get" | "list" | "create" | "put" | "patch" | "delete">;

/** Throws if the write may no longer be made. */
export type Guard = () => void;

/** One collection that the cache follows. */
export interface Feed<T extends Versioned = Versioned> {
  resource: Resource;
  namespace?: string;
  store: StoreInput<T>;
  slim(this: void, raw: KubeObject): T;
}

type RecordContent = Omit<NodeRecord, keyof Versioned>;

/** Fresh reads and guarded writes of the workload cluster. Each reply goes straight into the cache. */
export class Cluster {
  readonly cache: ClusterCache;
  readonly feeds;
  /** False with no CRD, and in a dry run: records then live in the cache alone. */
  storesRecords = true;
  onRecordsInMemory: (() => void) | undefined;
  readonly #calls: ClusterCalls;

  constructor(calls: ClusterCalls, cache: ClusterCache, nodeSelector: Selector) {
    this.#calls = calls;
    this.cache = cache;
    this.feeds = {
      nodes: feed(NODES, cache.nodes, (raw: RawNode) => slimNode(raw, nodeSelector)),
      leases: feed(LEASES, cache.leases, slimLease, NODE_LEASE_NAMESPACE),
      csiNodes: feed(CSI_NODES, cache.csiNodes, slimCsiNode),
      persistentVolumes: feed(PERSISTENT_VOLUMES, cache.persistentVolumes, slimPersistentVolume),
      attachments: feed(ATTACHMENTS, cache.attachments, slimAttachment),
      records: feed(NODE_VMS, cache.records, slimRecord),
    };
  }

  /** Reads one object now, so that the cache holds its current state. */
  async refresh(kind: keyof Cluster["feeds"], name: string): Promise<void> {
    if (kind === "records" && !this.storesRecords) return;
    const source: Feed = this.feeds[kind];
    const before = source.store.get(name);
    const read = source.store.beginRead();
    try {
      const raw = await this.#calls.get(source.resource, { namespace: source.namespace, name });
      if (raw && !source.store.holds(raw.metadata)) read.put(source.slim(raw));
      if (!raw && before) source.store.tombstone(before);
    } catch (error) {
      if (kind !== "records" || !isMissingApi(error)) throw error;
      this.keepRecordsInMemory();
    }
  }

  /** The CRD has been deleted, which must not keep a taint on a node that is back. */
  keepRecordsInMemory(): void {
    if (!this.storesRecords) return;
    const { records } = this.cache;
    this.storesRecords = false;
    this.onRecordsInMemory?.();
    const kept = [...records.values()];
    // Nobody could withdraw a request now.
    for (const record of kept) {
      if (record.request) records.put({ ...record, version: nextVersion(record), request: undefined });
    }
    // No list will come to end a rewind.
    records.keepOnly(new Set(kept.map(({ uid }) => uid)), "");
  }

  /** The CRD is back. Its next list replaces what was kept in memory, whose versions were made up. */
  storeRecordsAgain(): void {
    this.cache.records.rewind();
    this.storesRecords = true;
  }

  /** Reads the Lease and the Node now, which is what confirms that a kubelet is silent. */
  readHeartbeat(name: string): Promise<void> {
    const read = (): Promise<unknown> => Promise.all([this.refresh("leases", name), this.refresh("nodes", name)]);
    return this.cache.heartbeats.confirm(name, read);
  }

  /** Reads every Node now, for one that a stalled watch has yet to show. */
  async refreshNodes(): Promise<void> {
    for (const raw of await this.#calls.list<RawNode>(NODES)) this.cache.nodes.put(this.feeds.nodes.slim(raw));
  }

  async podsOn(node: string): Promise<PodInfo[]> {
    const pods = await this.#calls.list<RawPod>(PODS, { fieldSelector: fieldEquals("spec.nodeName", node) });
    return pods.map(slimPod);
  }

  /** Those that have a node. The ones that fit nowhere can be many, and wait for no attach. */
  async pendingPods(): Promise<PodInfo[]> {
    const pods = await this.#calls.list<RawPod>(PODS, { fieldSelector: "status.phase=Pending,spec.nodeName!=" });
    return pods.map(slimPod);
  }

  async podsIn(namespace: string): Promise<PodInfo[]> {
    return (await this.#calls.list<RawPod>(PODS, { namespace })).map(slimPod);
  }

  /** In any namespace. */
  async podsNamed(name: string): Promise<PodInfo[]> {
    return (await this.#calls.list<RawPod>(PODS, { fieldSelector: fieldEquals("metadata.name", name) })).map(slimPod);
  }

  async electionLeases(namespace: string): Promise<ElectionLease[]> {
    const leases = await this.#calls.list<RawElectionLease>(LEASES, { namespace });
    return leases.flatMap((raw) => slimElectionLease(raw) ?? []);
  }

  /** Undefined if there is none, or the account may not see it. */
  async electionLease(where: ObjectRef): Promise<ElectionLease | undefined> {
    const raw = await this.#calls.get<RawElectionLease>(LEASES, where).catch(ignoring("denied"));
    return raw && slimElectionLease(raw);
  }

  /** As a leader does that steps down: client-go's standbys take a Lease with no holder at their next try. */
  async releaseLease(lease: ElectionLease, guard: Guard): Promise<void> {
    const { namespace, name } = lease;
    const patch = { metadata: exactly(lease), spec: { holderIdentity: "" } };
    try {
      await this.#calls.patch(LEASES, { namespace, name }, patch, { guard });
    } catch (error) {
      throw isKubeError(error, "conflict", "notFound") ? new StaleError(`${name} changed before our write`) : error;
    }
  }

  async setTaints(node: NodeInfo, { taints, ...marks }: Tainted, guard: Guard): Promise<void> {
    const annotations = {
      [TAINT_MARK]: marks.taintMark ?? null,
      [TAINT_OWNER]: marks.taintOwner ?? null,
      [PLUGINS_MARK]: marks.pluginsMark ?? null,
    };
    await this.#patchNode(node, undefined, { metadata: { ...exactly(node), annotations }, spec: { taints } }, guard);
  }

  async clearVolumesInUse(node: NodeInfo, guard: Guard): Promise<void> {
    await this.#patchNode(node, "status", { metadata: exactly(node), status: { volumesInUse: null } }, guard);
  }

  /** By position, so that the other entries keep the fields that we do not read. */
  async removeVolumesAttached(node: NodeInfo, entries: readonly string[], guard: Guard): Promise<void> {
    const removals = node.volumesAttached.flatMap((entry, index) =>
      entries.includes(entry) ? { op: "remove", path: `/status/volumesAttached/${index}` } : [],
    );
    const patch = [
      { op: "replace", path: "/metadata/uid", value: node.uid },
      { op: "replace", path: "/metadata/resourceVersion", value: node.version },
      ...removals.toReversed(),
    ];
    await this.#patchNode(node, "status", patch, guard);
  }

  async deleteNode(node: NodeInfo, guard: Guard): Promise<void> {
    await this.#delete("nodes", node, guard);
    await this.refresh("nodes", node.name);
  }

  async deleteAttachment(attachment: Attachment, guard: Guard): Promise<void> {
    const reply = await this.#delete<RawAttachment>("attachments", attachment, guard);
    this.#keepAttachment(attachment, attachment.finalizers.length === 0 ? undefined : reply);
  }

  /** The attachment as it now is, or undefined if that ended it. */
  async removeAttacherFinalizer(attachment: Attachment, guard: Guard): Promise<Attachment | undefined> {
    const finalizers = attachment.finalizers.filter((each) => each !== attacherFinalizer(attachment.driver));
    const patch = { metadata: { ...exactly(attachment), finalizers } };
    const reply = await this.#write("attachments", attachment.name, () =>
      this.#calls.patch<RawAttachment>(ATTACHMENTS, { name: attachment.name }, patch, { guard }),
    );
    // The reply to the patch that ends an object shows it as it was before.
    return this.#keepAttachment(attachment, attachment.deleting && finalizers.length === 0 ? undefined : reply);
  }

  async forceDeletePod({ namespace, name, uid }: PodInfo, guard: Guard): Promise<void> {
    try {
      await this.#calls.delete(PODS, { namespace, name }, { preconditions: { uid }, gracePeriodSeconds: 0, guard });
    } catch (error) {
      // Either way this pod has gone: a conflict means that its name is already its replacement's.
      if (!isKubeError(error, "notFound", "conflict")) throw error;
    }
  }

  /** Writes the record whole, over `stored` and nothing newer. Returns the status that the server kept. */
  async writeRecord(
    name: string,
    stored: NodeRecord | undefined,
    content: RecordContent,
    guard: Guard,
  ): Promise<NodeStatus> {
    if (!this.storesRecords) {
      this.cache.records.put({ name, uid: stored?.uid ?? name, version: nextVersion(stored), ...content });
      return content.status;
    }
    const reply = await this.#write("records", name, () => {
      if (!stored) {
        const body = { apiVersion: NODE_VMS.apiVersion, kind: "NodeVM", metadata: { name } };
        const parts = { spec: { request: content.request }, status: content.status };
        return this.#calls.create<RawRecord>(NODE_VMS, {}, { ...body, ...parts }, { guard });
      }
      // A patch, so that other people's labels and annotations stay.
      const patch = [
        { op: "replace", path: "/metadata/uid", value: stored.uid },
        { op: "replace", path: "/metadata/resourceVersion", value: stored.version },
        { op: "add", path: "/spec", value: { request: content.request } },
        { op: "add", path: "/status", value: content.status },
      ];
      return this.#calls.patch<RawRecord>(NODE_VMS, { name }, patch, { guard });
    });
    const kept = slimRecord(reply);
    this.cache.records.put(kept);
    return kept.status;
  }

  async deleteRecord(record: NodeRecord, guard: Guard): Promise<void> {
    if (!this.storesRecords) return this.cache.records.remove(record);
    await this.#delete("records", record, guard);
    this.cache.records.tombstone(record);
  }

  async #patchNode(node: NodeInfo, subresource: string | undefined, patch: unknown, guard: Guard): Promise<void> {
    const reply = await this.#write("nodes", node.name, () =>
      this.#calls.patch<RawNode>(NODES, { name: node.name, subresource }, patch, { guard }),
    );
    this.cache.nodes.put(this.feeds.nodes.slim(reply));
  }

  #delete<T extends KubeObject>(kind: keyof Cluster["feeds"], object: Versioned, guard: Guard): Promise<T | undefined> {
    const options = { preconditions: exactly(object), guard };
    return this.#write(kind, object.name, () =>
      this.#calls.delete<T>(this.feeds[kind].resource, { name: object.name }, options),
    );
  }

  #keepAttachment(attachment: Attachment, reply: RawAttachment | undefined): Attachment | undefined {
    const now = reply && slimAttachment(reply);
    if (now) this.cache.attachments.put(now);
    else this.cache.attachments.tombstone(attachment);
    return now;
  }

  /** A write that fails may have landed, or met a newer object. Either way the object is read again, never resent. */
  async #write<T>(kind: keyof Cluster["feeds"], name: string, send: () => Promise<T>): Promise<T> {
    try {
      return await send();
    } catch (error) {
      if (error instanceof StaleError) throw error;
      await this.refresh(kind, name).catch(() => {});
      if (kind === "records" && !this.storesRecords) throw new StaleError("the NodeVM CRD has been deleted");
      const outrun = isKubeError(error, "conflict") || (isKubeError(error, "notFound") && error.objectName === name);
      throw outrun ? new StaleError(`${name} changed before our write`) : error;
    }
  }
}

function feed<Raw extends KubeObject, T extends Versioned>(
  resource: Resource,
  store: StoreInput<T>,
  slim: (raw: Raw) => T,
  namespace?: string,
): Feed<T> {
  return { resource, namespace, store, slim: slim as (raw: KubeObject) => T };
}

function nextVersion(record: NodeRecord | undefined): string {
  return String(BigInt(record?.version ?? 0) + 1n);
}

function exactly({ uid, version }: Versioned): { uid: string; resourceVersion: string } {
  return { uid, resourceVersion: version };
}
