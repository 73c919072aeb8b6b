import type { ClusterCache } from "../cluster/cache.ts";
import type { Controller } from "./controller.ts";

/** Wakes the current term's controller, if there is one, for whatever changes in the view. */
export function enqueueOnChanges(cache: ClusterCache, current: () => Controller | undefined): void {
  const byName = (now?: { name: string }, before?: { name: string }): void =>
    current()?.wake((now ?? before)?.name ?? "");
  cache.nodes.onChange(byName);
  cache.csiNodes.onChange(byName);
  cache.records.onChange(byName);
  cache.attachments.onChange((now, before) => current()?.wake((now ?? before)?.node ?? ""));
  cache.leases.onChange((now) => now && current()?.heartbeat(now.name));
  cache.persistentVolumes.onChange((now, before) => {
    const handle = (now ?? before)?.volume?.handle;
    if (handle !== undefined && !(now && before)) current()?.volumeChanged(handle);
  });
}
