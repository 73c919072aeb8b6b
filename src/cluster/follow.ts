import type { KubeClient, KubeObject } from "../kube/client.ts";
import { isKubeError } from "../kube/errors.ts";
import { Informer } from "../kube/informer.ts";
import type { Versioned } from "../kube/store.ts";
import { ConfigError, messageOf } from "../support/errors.ts";
import type { Log } from "../support/log.ts";
import type { Cluster, Feed } from "./cluster.ts";
import { LEASES } from "./objects.ts";

export interface FollowOptions {
  /** `required`: the CRD must exist. `optional`: records live in memory without it. `readOnce`: they always do. */
  records: "required" | "optional" | "readOnce";
  signal: AbortSignal;
  log: Log;
}

/** Fills the cluster's view, which throws if a list fails, then keeps it current until `signal` aborts. */
export async function followCluster(client: KubeClient, cluster: Cluster, options: FollowOptions): Promise<void> {
  const { heartbeats } = cluster.view;
  const { records, ...others } = cluster.feeds;

  const informerOf = (feed: Feed): Informer<KubeObject, Versioned> => {
    const { resource, namespace, store } = feed;
    let failing = false;
    const onHealth = (error: unknown): void => {
      if (resource === LEASES) heartbeats.setDeaf(error !== undefined);
      if (failing === (error !== undefined)) return;
      failing = !failing;
      if (failing) options.log.warn({ resource: resource.plural, cause: messageOf(error) }, "watch interrupted");
      else options.log.info({ resource: resource.plural }, "watch resumed");
    };
    return new Informer(client, { resource, selection: { namespace }, store, slim: (raw) => feed.slim(raw), onHealth });
  };

  const informers = Object.values(others).map(informerOf);
  const recordInformer = informerOf(records);
  const [hasCrd] = await Promise.all([
    recordInformer.sync(options.signal).then(
      () => true,
      (error: unknown) => {
        if (isKubeError(error, "notFound")) return false;
        throw error;
      },
    ),
    ...informers.map((informer) => informer.sync(options.signal)),
  ]);
  if (!hasCrd && options.records === "required") {
    throw new ConfigError("The NodeVM CRD is not installed. Apply it with: kubectl apply -f deploy/crds/");
  }
  cluster.storesRecords = hasCrd && options.records !== "readOnce";
  if (cluster.storesRecords) informers.push(recordInformer);

  client.onCall((report) => heartbeats.noteCall(report));
  heartbeats.listen();
  for (const informer of informers) void informer.run(options.signal);
}
