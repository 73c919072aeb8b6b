/** How each driver's own manifests run external-attacher. The lab and the simulation both follow this. */
export interface AttacherSettings {
  /** `--timeout` */
  callMs: number;
  workers: number;
  requestsPerSecond: number;
  burst: number;
  /** `--retry-interval-max` */
  longestRetryMs: number;
  /** Only a driver that can list its published volumes gets the periodic reconcile. */
  reconcileMs?: number;
  election?: { leaseMs: number; retryMs: number };
}

const UPSTREAM: AttacherSettings = {
  callMs: 15_000,
  workers: 10,
  requestsPerSecond: 5,
  burst: 10,
  longestRetryMs: 300_000,
};

const SHIPPED: Record<string, Partial<AttacherSettings>> = {
  "csi.kubevirt.io": { callMs: 180_000, longestRetryMs: 60_000 },
  "csi.vsphere.vmware.com": {
    callMs: 300_000,
    workers: 100,
    requestsPerSecond: 100,
    burst: 100,
    reconcileMs: 60_000,
    election: { leaseMs: 120_000, retryMs: 30_000 },
  },
};

export const settingsOf = (driver: string): AttacherSettings => ({ ...UPSTREAM, ...SHIPPED[driver] });
