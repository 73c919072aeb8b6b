import { createHash } from "node:crypto";

export interface CsiVolume {
  driver: string;
  handle: string;
}

/** The controller side of a CSI driver. */
export interface CsiDriver {
  readonly driver: string;
  publish(handle: string, csiNodeId: string): Promise<void>;
  unpublish(handle: string, csiNodeId: string): Promise<void>;
  /** The node ids that each volume is published to. */
  listVolumes?(): Promise<Record<string, string[]>>;
}

export const NODE_ID_ANNOTATION = "csi.alpha.kubernetes.io/node-id";

export const finalizerOf = (driver: string) => `external-attacher/${driver.replaceAll(/[^a-zA-Z0-9-]/g, "-")}`;

/** How a Node's status names a volume. */
export const uniqueName = ({ driver, handle }: CsiVolume) => `kubernetes.io/csi/${driver}^${handle}`;

export function attachmentName({ driver, handle }: CsiVolume, node: string): string {
  return `csi-${createHash("sha256").update(`${handle}${driver}${node}`).digest("hex")}`;
}

/** The CSI volume of a PV's spec or of a pod's volume. An in-tree vSphere volume is translated as Kubernetes does. */
export function csiVolumeOf(source: any): CsiVolume | undefined {
  if (source?.csi?.volumeHandle) return { driver: source.csi.driver, handle: source.csi.volumeHandle };
  if (source?.vsphereVolume) return { driver: "csi.vsphere.vmware.com", handle: source.vsphereVolume.volumePath };
  return undefined;
}

/** A driver that no provider owns, such as Ceph's. The guest reaches its volumes over the network. */
export class NetworkDriver implements CsiDriver {
  readonly driver = "network.csi.example.com";
  readonly #published = new Map<string, Set<string>>();

  nodesOf(handle: string): string[] {
    return [...(this.#published.get(handle) ?? [])];
  }

  async publish(handle: string, node: string): Promise<void> {
    this.#published.set(handle, new Set([...this.nodesOf(handle), node]));
  }

  async unpublish(handle: string, node: string): Promise<void> {
    this.#published.get(handle)?.delete(node);
  }
}
