/** The provider's own reads of the workload cluster. */
import type { KubeClient, KubeObject } from "../../src/kube/client.ts";
import { ignoring } from "../../src/kube/errors.ts";
import type { Workload } from "./port.ts";

const MIGRATIONS = { apiVersion: "cns.vmware.com/v1alpha1", plural: "cnsvspherevolumemigrations" };
const CSI_NODES = { apiVersion: "storage.k8s.io/v1", plural: "csinodes" };
const PERSISTENT_VOLUMES = { apiVersion: "v1", plural: "persistentvolumes" };

type With<Spec> = KubeObject & { spec?: Spec };
type Migration = With<{ volumepath?: string; volumeid?: string }>;

export function workloadOf(client: KubeClient, drivers: readonly string[]): Workload {
  return {
    async migrations() {
      // The driver installs this resource only where it migrates in-tree volumes.
      const all = await client.list<Migration>(MIGRATIONS).catch(ignoring("notFound"));
      return (all ?? []).flatMap(({ spec }) =>
        spec?.volumepath && spec.volumeid ? { path: spec.volumepath, id: spec.volumeid } : [],
      );
    },
    async nodeIds() {
      const all = await client.list<With<{ drivers?: { name: string; nodeID: string }[] | null }>>(CSI_NODES);
      return all
        .flatMap(({ spec }) => spec?.drivers ?? [])
        .flatMap(({ name, nodeID }) => (drivers.includes(name) ? nodeID : []));
    },
    async volumeHandles() {
      const all = await client.list<With<{ csi?: { driver: string; volumeHandle: string } }>>(PERSISTENT_VOLUMES);
      return all.flatMap(({ spec }) => (spec?.csi && drivers.includes(spec.csi.driver) ? spec.csi.volumeHandle : []));
    },
  };
}
