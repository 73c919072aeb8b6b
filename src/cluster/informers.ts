import type { KubeClient, KubeObject } from "../kube/client.ts";
import { isMissingApi } from "../kube/errors.ts";
import { Informer, type InformerCalls } from "../kube/informer.ts";
import type { Versioned } from "../kube/store.ts";
import { type Clock, sleep } from "../support/clock.ts";
import { ConfigError, messageOf } from "../support/errors.ts";
import type { Log } from "../support/log.ts";
import type { Cluster, ClusterCalls, Feed } from "./cluster.ts";
import { LEASES } from "./objects.ts";
import { APPLY_THE_CRD, NODE_VMS } from "./nodevm.ts";

const LOOK_FOR_CRD_MS = 5000;

export type WorkloadClient = ClusterCalls & InformerCalls & Pick<KubeClient, "onCall">;

export interface FollowOptions {
  /**
   * `required`: the CRD must exist at the start, and records live in memory for as long as it is missing later.
   * `optional`: they do for good once it is missing. `readOnce`: they always do.
   */
  records: "required" | "optional" | "readOnce";
  signal: AbortSignal;
  log: Log;
  clock: Clock;
}

/** Fills the cluster's cache, which throws if a list fails, then keeps it current until `signal` aborts. */
export async function followCluster(client: WorkloadClient, cluster: Cluster, options: FollowOptions): Promise<void> {
  const { heartbeats } = cluster.cache;
  const { records, ...others } = cluster.feeds;

  const informerOf = ({ resource, namespace, store, slim }: Feed): Informer<KubeObject, Versioned> => {
    let failing = false;
    const onHealth = (error: unknown): void => {
      if (resource === NODE_VMS && isMissingApi(error)) return cluster.keepRecordsInMemory();
      if (resource === LEASES) heartbeats.setWatchDown(error !== undefined);
      if (failing === (error !== undefined)) return;
      failing = !failing;
      if (failing) options.log.warn({ resource: resource.plural, cause: messageOf(error) }, "watch interrupted");
      else options.log.info({ resource: resource.plural }, "watch resumed");
    };
    return new Informer(client, { resource, selection: { namespace }, store, slim, onHealth, clock: options.clock });
  };

  const informers = Object.values(others).map(informerOf);
  const recordInformer = informerOf(records);
  const [hasCrd] = await Promise.all([
    recordInformer.sync(options.signal).then(
      () => true,
      (error: unknown) => {
        if (isMissingApi(error)) return false;
        throw error;
      },
    ),
    ...informers.map((informer) => informer.sync(options.signal)),
  ]);
  if (!hasCrd && options.records === "required") {
    throw new ConfigError(`The NodeVM CRD is not installed. ${APPLY_THE_CRD}`);
  }
  cluster.storesRecords = hasCrd && options.records !== "readOnce";

  client.onCall((report) => heartbeats.noteCall(report));
  heartbeats.listen();
  for (const informer of informers) void informer.run(options.signal);
  if (cluster.storesRecords) void followRecords(client, cluster, recordInformer, options);
}

async function followRecords(
  client: WorkloadClient,
  cluster: Cluster,
  informer: Informer<KubeObject, Versioned>,
  { records, signal, log, clock }: FollowOptions,
): Promise<void> {
  const isServed = (): Promise<boolean> => client.versionOf(NODE_VMS, {}, { signal }).then(Boolean, () => false);
  for (;;) {
    const deleted = new AbortController();
    cluster.onRecordsInMemory = () => deleted.abort();
    await informer.run(AbortSignal.any([signal, deleted.signal]));
    if (signal.aborted || records === "optional") return;
    const cause = "Records are kept in this process alone, no request can reach it, and it could not start again.";
    log.error({ cause, remedy: APPLY_THE_CRD }, "the NodeVM CRD has been deleted");
    do await sleep(clock, LOOK_FOR_CRD_MS, signal);
    while (!signal.aborted && !(await isServed()));
    if (signal.aborted) return;
    log.info({}, "the NodeVM CRD is back");
    cluster.storeRecordsAgain();
  }
}
