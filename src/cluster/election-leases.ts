/** Other programs' leader-election Leases, cut down to the fields that decisions use. */
import type { KubeObject } from "../kube/client.ts";
import type { Versioned } from "../kube/store.ts";
import { type RawLease, slimLease, versioned } from "./objects.ts";

export interface RawElectionLease extends KubeObject {
  metadata: RawLease["metadata"];
  spec?: RawLease["spec"] & { holderIdentity?: string | null; acquireTime?: string | null };
}

export interface ElectionLease extends Versioned {
  namespace: string;
  /** Empty once it has been released. */
  holder: string;
  /** By the holder's clock, so it is only compared with itself. */
  renewTime: string;
  /** The same moment by the API server's clock, where that is kept. */
  storedAt: string;
  seconds: number;
  /** An installation of nodebridge elects its leader with it. */
  ofNodebridge: boolean;
}

/** Undefined for a Lease that nobody has won: a heartbeat, as a kubelet's or an API server's, has no `acquireTime`. */
export function slimElectionLease(raw: RawElectionLease): ElectionLease | undefined {
  const { metadata, spec } = raw;
  const { renewedAt, storedAt } = slimLease(raw);
  if (!spec?.acquireTime || !spec.leaseDurationSeconds || !renewedAt) return undefined;
  return {
    ...versioned(metadata),
    namespace: metadata.namespace ?? "",
    holder: spec.holderIdentity ?? "",
    renewTime: renewedAt,
    storedAt: storedAt ?? renewedAt,
    seconds: spec.leaseDurationSeconds,
    ofNodebridge: Object.keys(metadata.annotations ?? {}).some((key) => key.startsWith("nodebridge.io/")),
  };
}

export const leaseName = ({ namespace, name }: Pick<ElectionLease, "namespace" | "name">): string =>
  `${namespace}/${name}`;

/** As csi-lib-utils names it. */
export function attacherLeaseName(driver: string): string {
  return `external-attacher-leader-${driver.replaceAll(/[^a-zA-Z0-9-]/g, "-").replace(/-$/, "-X")}`;
}
