import { isDeepStrictEqual } from "node:util";
import type { Resource } from "../../src/kube/paths.ts";
import { kubeTime } from "../../src/support/clock.ts";
import { messageOf } from "../../src/support/errors.ts";
import { Limiter } from "../../src/support/limiter.ts";
import { AttacherElection } from "./attacher-election.ts";
import { settingsOf } from "./attacher-settings.ts";
import { ATTACHMENTS, type Cluster, VOLUMES } from "./cluster.ts";
import { type CsiDriver, csiVolumeOf, finalizerOf, NODE_ID_ANNOTATION } from "./csi.ts";
import { WorkQueue } from "./queue.ts";
import type { Releases } from "./releases.ts";

/** Stands around one CSI call. It may wait, throw, make the call, or do several of these. */
export type Interceptor = (call: () => Promise<void>) => Promise<unknown>;
export type CsiCall = "publish" | "unpublish";

interface AttacherOptions {
  throttled: boolean;
  signal: AbortSignal;
  /** Hears of each attach. */
  releases?: Releases;
}

export const failWith =
  (message: string): Interceptor =>
  () =>
    Promise.reject(new Error(message));

export const DEADLINE_EXCEEDED = "rpc error: code = DeadlineExceeded desc = context deadline exceeded";
const UNTHROTTLED = { workers: 200, requestsPerSecond: 1e6, burst: 1e6 };

/** Stands in for kubernetes-csi/external-attacher, with the same writes in the same order. */
export class Attacher {
  readonly election: AttacherElection | undefined;
  /** The periodic reconcile skips these handles, for a test that counts calls. */
  readonly unreconciled = new Set<string>();
  readonly #callMs: number;
  readonly #forced = new Set<string>();
  readonly #cluster: Cluster;
  readonly #csi: CsiDriver;
  readonly #releases: Releases | undefined;
  readonly #finalizer: string;
  readonly #limiter: Limiter;
  readonly #attachments: WorkQueue;
  readonly #volumes: WorkQueue;
  readonly #interceptors = new Map<string, Interceptor>();
  readonly #ignored = new Set<string>();
  #stopped = false;

  constructor(cluster: Cluster, csi: CsiDriver, { throttled, signal, releases }: AttacherOptions) {
    const settings = { ...settingsOf(csi.driver), ...(throttled ? {} : UNTHROTTLED) };
    const options = { ...settings, firstRetryMs: 1000, signal };
    this.#callMs = settings.callMs;
    this.#cluster = cluster;
    this.#csi = csi;
    this.#releases = releases;
    this.#finalizer = finalizerOf(csi.driver);
    this.#limiter = new Limiter({ ...settings, concurrency: settings.workers });
    this.#attachments = new WorkQueue((name) => this.#syncAttachment(name), options);
    this.#volumes = new WorkQueue((name) => this.#syncVolume(name), options);
    cluster.attachments.onChange((now, before) => {
      if (now && !onlyErrorsDiffer(now, before)) this.#attachments.add(now.metadata.name);
      const volume = before?.spec.source.persistentVolumeName;
      if (!now && volume) this.#volumes.add(volume);
    });
    cluster.volumes.onChange((now) => now?.metadata.deletionTimestamp && this.#volumes.add(now.metadata.name));
    this.election =
      settings.election &&
      new AttacherElection(cluster.client, csi.driver, { ...settings.election, signal, onLead: () => this.#resync() });
    if (settings.reconcileMs) {
      const periodic = () => void this.#reconcile((handle) => !this.unreconciled.has(handle)).catch(() => {});
      const timer = setInterval(periodic, settings.reconcileMs).unref();
      signal.addEventListener("abort", () => clearInterval(timer));
    }
  }

  /** The periodic reconcile comes round now, for one volume. */
  reconcile(handle: string): Promise<void> {
    return this.#reconcile((each) => each === handle);
  }

  /** Puts `interceptor` around this volume's calls until the result is called. */
  intercept(call: CsiCall, handle: string, interceptor: Interceptor): () => void {
    this.#interceptors.set(`${call} ${handle}`, interceptor);
    return () => this.#interceptors.delete(`${call} ${handle}`);
  }

  /** Acts as if stopped, for one volume or for all, until the result is called. */
  stop(handle?: string): () => void {
    if (handle === undefined) this.#stopped = true;
    else this.#ignored.add(handle);
    return () => {
      if (handle === undefined) this.#stopped = false;
      else this.#ignored.delete(handle);
      this.#resync();
    };
  }

  #resync(): void {
    for (const { metadata } of this.#cluster.attachments.all()) this.#attachments.add(metadata.name);
    for (const { metadata } of this.#cluster.volumes.all()) this.#volumes.add(metadata.name);
  }

  /** An attachment that the driver's list contradicts is synced again, whatever its status says. */
  async #reconcile(wanted: (handle: string) => boolean): Promise<void> {
    const attachments = this.#cluster.attachments.all().filter(({ spec }) => spec.attacher === this.#csi.driver);
    const published = await this.#csi.listVolumes!();
    for (const { metadata, spec, status } of attachments) {
      const handle = csiVolumeOf(this.#specOf(spec.source))?.handle;
      const nodeId = this.#registeredId(spec.nodeName) ?? metadata.annotations?.[NODE_ID_ANNOTATION];
      if (handle === undefined || nodeId === undefined || !wanted(handle)) continue;
      if (status.attached === (published[handle]?.includes(nodeId) ?? false)) continue;
      this.#forced.add(metadata.name);
      this.#attachments.add(metadata.name);
    }
  }

  #specOf({ persistentVolumeName, inlineVolumeSpec }: any): any {
    return inlineVolumeSpec ?? this.#cluster.volumes.get(persistentVolumeName)?.spec;
  }

  #isStoppedFor(spec: any): boolean {
    return this.#stopped || this.election?.leading === false || this.#ignored.has(csiVolumeOf(spec)?.handle ?? "");
  }

  async #syncAttachment(name: string): Promise<void> {
    const attachment = this.#cluster.attachments.get(name);
    if (attachment?.spec.attacher !== this.#csi.driver) return;
    const forced = this.#forced.delete(name);
    if (this.#isStoppedFor(this.#specOf(attachment.spec.source))) return;
    const deleting = attachment.metadata.deletionTimestamp !== undefined;
    if (!forced && (deleting ? !this.#holds(attachment) : attachment.status.attached)) return;
    try {
      await (deleting ? this.#detach(attachment) : this.#attach(attachment));
    } catch (error) {
      const failure = { message: messageOf(error).slice(0, 1000), time: kubeTime(Date.now()) };
      await this.#patchStatus(name, { [deleting ? "detachError" : "attachError"]: failure });
      throw error;
    }
    await this.#patchStatus(
      name,
      deleting ? { attached: false, detachError: null } : { attached: true, attachError: null },
    )
      // Dropping the finalizer has usually removed the object.
      .catch((error) => (deleting && error.kind === "notFound" ? undefined : Promise.reject(error)));
  }

  async #attach(attachment: any): Promise<void> {
    const { name, finalizers = [], annotations = {} } = attachment.metadata;
    const volume = this.#volumeOf(attachment);
    if (volume.metadata?.deletionTimestamp) {
      throw new Error(`PersistentVolume "${volume.metadata.name}" is marked for deletion`);
    }
    if (volume.metadata && !this.#holds(volume)) {
      await this.#setFinalizers(volume, [...(volume.metadata.finalizers ?? []), this.#finalizer]);
    }
    const nodeId = this.#nodeId(attachment.spec.nodeName);
    if (!this.#holds(attachment) || annotations[NODE_ID_ANNOTATION] !== nodeId) {
      const added = this.#holds(attachment) ? undefined : [...finalizers, this.#finalizer];
      await this.#patch(ATTACHMENTS, name, {
        metadata: { finalizers: added, annotations: { [NODE_ID_ANNOTATION]: nodeId } },
      });
    }
    // A repeat by the periodic reconcile leaves the status as it is.
    const begin = () => this.#releases?.attaching(name, attachment.status.attached ? 0 : this.#callMs);
    await this.#call("publish", volume, nodeId, begin);
  }

  async #detach(attachment: any): Promise<void> {
    const { name, finalizers = [], annotations } = attachment.metadata;
    const volume = this.#volumeOf(attachment);
    await this.#call("unpublish", volume, this.#nodeId(attachment.spec.nodeName, annotations?.[NODE_ID_ANNOTATION]));
    await this.#patch(ATTACHMENTS, name, { metadata: { finalizers: this.#without(finalizers) } });
  }

  async #syncVolume(name: string): Promise<void> {
    const volume = this.#cluster.volumes.get(name);
    if (!volume?.metadata.deletionTimestamp || !this.#holds(volume) || this.#isStoppedFor(volume.spec)) return;
    if (this.#cluster.attachments.all().some(({ spec }) => spec.source.persistentVolumeName === name)) return;
    await this.#setFinalizers(volume, this.#without(volume.metadata.finalizers));
  }

  #volumeOf({ spec: { source } }: any): any {
    if (source.inlineVolumeSpec) return { spec: source.inlineVolumeSpec };
    const volume = this.#cluster.volumes.get(source.persistentVolumeName);
    if (!volume) throw new Error(`persistentvolume "${source.persistentVolumeName}" not found`);
    return volume;
  }

  #registeredId(node: string): string | undefined {
    return this.#cluster.csiNodes.get(node)?.spec.drivers?.find(({ name }: any) => name === this.#csi.driver)?.nodeID;
  }

  #nodeId(node: string, saved?: string): string {
    const id = this.#registeredId(node) ?? saved;
    if (id !== undefined) return id;
    if (this.#cluster.csiNodes.get(node))
      throw new Error(`CSINode ${node} does not contain driver ${this.#csi.driver}`);
    throw new Error(`csinode.storage.k8s.io "${node}" not found`);
  }

  /** After a time-out the driver's work goes on, as it does behind a real socket. */
  #call(call: CsiCall, volume: any, nodeId: string, begin?: () => (() => void) | undefined): Promise<unknown> {
    const handle = csiVolumeOf(volume.spec)?.handle;
    if (handle === undefined) throw new Error("pv spec contained non-csi source that was not migrated");
    const around: Interceptor = this.#interceptors.get(`${call} ${handle}`) ?? ((work) => work());
    return new Promise((resolve, reject) => {
      setTimeout(reject, this.#callMs, new Error(DEADLINE_EXCEEDED)).unref();
      const end = begin?.();
      around(() => this.#csi[call](handle, nodeId))
        .finally(end)
        .then(resolve, reject);
    });
  }

  #holds({ metadata }: any): boolean {
    return metadata.finalizers?.includes(this.#finalizer) ?? false;
  }

  #without(finalizers: string[]): string[] {
    return finalizers.filter((finalizer) => finalizer !== this.#finalizer);
  }

  #setFinalizers({ metadata }: any, finalizers: string[]) {
    return this.#patch(VOLUMES, metadata.name, [
      { op: "test", path: "/metadata/finalizers", value: metadata.finalizers ?? null },
      { op: "add", path: "/metadata/finalizers", value: finalizers },
    ]);
  }

  #patchStatus(name: string, status: object) {
    return this.#patch(ATTACHMENTS, name, { status }, "status");
  }

  #patch(resource: Resource, name: string, patch: unknown, subresource?: string) {
    return this.#limiter.run(() => this.#cluster.client.patch(resource, { name, subresource }, patch));
  }
}

/** The attacher's own error reports must not cut its back-off short. */
function onlyErrorsDiffer(now: any, before: any): boolean {
  const essence = ({ metadata, spec, status }: any) => [{ ...metadata, resourceVersion: "" }, spec, status.attached];
  return before !== undefined && isDeepStrictEqual(essence(now), essence(before));
}
