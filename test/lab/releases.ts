import type { AuditEntry } from "./audit.ts";
import { attachmentName, finalizerOf } from "./csi.ts";

/** The handles that a VM holds now, or would get back at its next start. */
export type DiskReader = () => Promise<string[]>;

interface Attach {
  from: number;
  to: number;
  /** From then on the VolumeAttachment shows nothing of it. */
  unseenFrom: number;
}

interface Release {
  heardAt: number;
  readAt: number;
  holders: string[];
}

/** An attach that nothing showed may land between the bridge's last read of the VM and its write. */
const UNSEEN_ATTACH_MS = 10_000;

/**
 * R4: judges each removal of an attacher's finalizer. The VMs are read once it has gone, since word of a detach can
 * reach a busy lab later than it reaches the bridge.
 */
export class Releases {
  readonly #vmsOfNode = new Map<string, Map<string, DiskReader>>();
  /** By the attachment's name, which stands for one volume on one node. */
  readonly #attaches = new Map<string, Attach[]>();
  /** By the attachment's UID. */
  readonly #releases = new Map<string, Release[]>();
  #reads: Promise<unknown> = Promise.resolve();

  /** This node's attachments concern this VM from now on, beside any that had its name before. */
  concerns(node: string, vm: string, disks: DiskReader): void {
    this.#vmsOfNode.set(node, (this.#vmsOfNode.get(node) ?? new Map()).set(vm, disks));
  }

  /** The driver works on an attach until the result is called. The attachment shows that for `shownForMs`. */
  attaching(attachment: string, shownForMs: number): () => void {
    const attach = { from: Date.now(), to: Infinity, unseenFrom: Date.now() + shownForMs };
    this.#attaches.set(attachment, [...(this.#attaches.get(attachment) ?? []), attach]);
    return () => void (attach.to = Date.now());
  }

  /** Takes each change of a VolumeAttachment. */
  changed(now: any, before: any): void {
    const guarded = (each: any) => each?.metadata.finalizers?.includes(finalizerOf(each.spec.attacher));
    if (guarded(before) && !guarded(now)) this.#reads = Promise.all([this.#reads, this.#read(before)]).then(() => {});
  }

  /** Resolves once every removal that has been heard of can be judged. */
  async settled(): Promise<void> {
    await this.#reads;
  }

  /** What is wrong with this patch of a VolumeAttachment, if anything is known to be. */
  faultOf({ name = "", at, reply }: AuditEntry): string | undefined {
    const release = this.#releases.get(reply?.metadata.uid)?.find(({ heardAt }) => heardAt >= at);
    if (!release) return undefined;
    const attaches = this.#attaches.get(name) ?? [];
    if (attaches.some(({ from, to, unseenFrom }) => from <= at && at < Math.min(to, unseenFrom))) {
      return "an attach was under way";
    }
    const mayHaveBroughtIt = ({ from, to, unseenFrom }: Attach) =>
      from <= release.readAt && (from > at || (unseenFrom <= to && to > at - UNSEEN_ATTACH_MS));
    if (release.holders.length === 0 || attaches.some(mayHaveBroughtIt)) return undefined;
    return `${release.holders.join(" and ")} held the disk`;
  }

  async #read({ metadata: { name, uid }, spec }: any): Promise<void> {
    const heardAt = Date.now();
    const isItsDisk = (handle: string) => attachmentName({ driver: spec.attacher, handle }, spec.nodeName) === name;
    const held = Array.from(this.#vmsOfNode.get(spec.nodeName) ?? [], async ([vm, disks]) =>
      // A test may have stopped the infrastructure's API, and a later answer would prove nothing.
      (await disks().catch(() => [])).some(isItsDisk) ? [vm] : [],
    );
    const holders = (await Promise.all(held)).flat();
    this.#releases.set(uid, [...(this.#releases.get(uid) ?? []), { heardAt, readAt: Date.now(), holders }]);
  }
}
