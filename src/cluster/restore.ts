import type { Election } from "../kube/leader.ts";
import type { Store, Versioned } from "../kube/store.ts";
import type { Cluster } from "./cluster.ts";

type Cache = Pick<Store<Versioned>, "relisting" | "rewind" | "onRelisting">;

/**
 * A restore of etcd shows in one cache first, and voids them all. `onChange` is called with true before any restored
 * object is let in, and with false once every cache has been listed again.
 */
export function startAfreshOnRestore(
  cluster: Cluster,
  leaderLeases: Cache,
  election: Pick<Election, "startAfresh">,
  onChange: (relisting: boolean) => void,
): void {
  const { nodes, leases, csiNodes, attachments, persistentVolumes, records, heartbeats } = cluster.cache;
  const always: Cache[] = [leaderLeases, nodes, leases, csiNodes, attachments, persistentVolumes];
  let relisting = false;
  let spreading = false;

  const changed = (source: Cache): void => {
    if (spreading) return;
    const caches = cluster.storesRecords ? [...always, records] : always;
    if (source.relisting && caches.includes(source)) {
      spreading = true;
      for (const cache of caches) if (cache !== source) cache.rewind();
      spreading = false;
      heartbeats.startAfresh();
      election.startAfresh();
      if (!relisting) onChange((relisting = true));
    } else if (relisting && !caches.some((cache) => cache.relisting)) {
      heartbeats.listen();
      onChange((relisting = false));
    }
  };
  for (const cache of [...always, records]) cache.onRelisting(() => changed(cache));
}
