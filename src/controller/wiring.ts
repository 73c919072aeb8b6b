import type { ClusterView } from "../cluster/cache.ts";
import type { Controller } from "./controller.ts";

/** Wakes the current term's controller, if there is one, for whatever changes in the view. */
export function wakeOnChanges(view: ClusterView, current: () => Controller | undefined): void {
  const byName = (now?: { name: string }, before?: { name: string }): void =>
    current()?.wake((now ?? before)?.name ?? "");
  view.nodes.onChange(byName);
  view.csiNodes.onChange(byName);
  view.records.onChange(byName);
  view.attachments.onChange((now, before) => current()?.wake((now ?? before)?.node ?? ""));
  view.leases.onChange((now) => now && current()?.heartbeat(now.name));
  view.persistentVolumes.onChange((now, before) => {
    const handle = (now ?? before)?.volume?.handle;
    if (handle !== undefined && !(now && before)) current()?.volumeChanged(handle);
  });
}
