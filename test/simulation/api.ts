/** The workload cluster's API server: preconditions, patches, finalizers and graceful deletion. */
import type { ClusterCalls } from "../../src/cluster/cluster.ts";
import type { WorkloadClient } from "../../src/cluster/informers.ts";
import type { CallReport } from "../../src/kube/client.ts";
import { KubeError } from "../../src/kube/errors.ts";
import type { InformerCalls } from "../../src/kube/informer.ts";
import type { Resource, Where } from "../../src/kube/paths.ts";
import { isWorthRereading, throttledWaitMs } from "../../src/kube/retries.ts";
import { ApiWatch } from "./api-watch.ts";
import { WORKLOAD_DEADLINE_MS } from "./assumptions.ts";
import type { Departure } from "./evidence.ts";
import { type Process, wallTime } from "./kernel.ts";
import { type Call, type Client, type Failure, Server } from "./network.ts";
import { objectTable, type Table } from "./table.ts";
import type { Universe } from "./universe.ts";

export function kubeFailure(failure: Failure) {
  const error = new KubeError(failure === "cut" ? "unreachable" : failure, `the server is ${failure}`);
  return Object.assign(error, {
    unsent: failure === "unreachable",
    retryAfterMs: failure === "throttled" ? 1000 : undefined,
  });
}

export const kubeClient = (deadlineMs: number): Client => ({
  deadlineMs,
  errorOf: kubeFailure,
  retryInMs: (error, write, tries) =>
    throttledWaitMs(error, tries) ?? (!write && isWorthRereading(error) && tries < 3 ? 75 * tries : undefined),
});

export const conflict = (name: string) => new KubeError("conflict", `${name} has changed`, 409, name);
export const notFound = (name: string) => new KubeError("notFound", `${name} not found`, 404, name);

/** One write of the bridge's that is about to take effect. */
export interface Write {
  left: Departure;
  plural: string;
  before: any;
  /** Undefined for a deletion. */
  after: any;
  preconditions: { uid?: string; resourceVersion?: string };
}

type Send = (
  method: string,
  resource: Resource,
  where: Where,
  options: Call | undefined,
  serve: (table: Table, left: Departure) => any,
) => Promise<any>;

export class Api {
  readonly nodes = objectTable();
  readonly leases = objectTable();
  readonly leaderLeases = objectTable();
  readonly csinodes = objectTable();
  readonly persistentvolumes = objectTable();
  readonly volumeattachments = objectTable();
  readonly pods = objectTable();
  readonly nodevms = objectTable();
  readonly server: Server;
  /** An admission webhook denies the bridge's deletions of pods. */
  protectsPods = false;
  restored = false;
  readonly #universe: Universe;

  constructor(universe: Universe) {
    this.#universe = universe;
    this.server = new Server(universe, kubeClient(WORKLOAD_DEADLINE_MS));
  }

  tableOf(plural: string, namespace?: string): Table {
    return plural === "leases" && namespace !== "kube-node-lease" ? this.leaderLeases : this[plural];
  }

  create(table: Table, object: any) {
    return table.put({ ...object, metadata: { ...object.metadata, uid: this.#universe.newUid() } });
  }

  patch(table: Table, name: string, patch: any) {
    const before = table.get(name);
    return before && this.#store(table, merge(before, patch));
  }

  delete(table: Table, name: string, graceful = false) {
    const before = table.get(name);
    if (!before) return undefined;
    if (!graceful && !before.metadata.finalizers?.length) {
      table.remove(name);
      // Both are owned by their Node.
      if (table === this.nodes) for (const owned of [this.leases, this.csinodes]) owned.remove(name);
      return before;
    }
    if (before.metadata.deletionTimestamp) return before;
    return table.put(merge(before, { metadata: { deletionTimestamp: wallTime(this.#universe.kernel.now) } }));
  }

  /** Returns a function that restores etcd as it is now, unless that would undo more than renewals of Leases. */
  backUp() {
    const describe = () => {
      const { metadata, spec } = this.leaderLeases.all()[0] ?? {};
      const tables = [
        this.nodes,
        this.csinodes,
        this.persistentvolumes,
        this.volumeattachments,
        this.pods,
        this.nodevms,
      ];
      const leader = [metadata?.annotations, spec?.holderIdentity, spec?.leaseTransitions];
      return JSON.stringify([leader, this.leases.rows.size, tables.map(({ version }) => version)]);
    };
    const [before, restores] = [describe(), [this.leases.backUp(), this.leaderLeases.backUp()]];
    return () => {
      if (this.restored || describe() !== before) return false;
      for (const restore of restores) restore();
      return (this.restored = true);
    };
  }

  #store(table: Table, object: any) {
    const { name, deletionTimestamp, finalizers } = object.metadata;
    if (!deletionTimestamp || finalizers?.length || table === this.pods) return table.put(object);
    const before = table.get(name);
    table.remove(name);
    return before;
  }

  /** The client of one process. */
  clientOf(by: Process): WorkloadClient {
    const listeners: ((report: CallReport) => void)[] = [];
    const call: Send = (method, { plural }, where, options, serve) =>
      this.server.call(by, (left) => serve(this.tableOf(plural, where.namespace), left), {
        write: method !== "GET",
        subject: method === "GET" ? `${plural}/${where.name ?? ""}` : undefined,
        ...options,
        report(seconds, error) {
          const list = method === "GET" && !where.name;
          for (const listener of listeners) listener({ method, resource: plural, list, seconds, error } as CallReport);
        },
      });
    return { ...this.#clusterCalls(call), ...this.#informerCalls(by, call), onCall: (each) => listeners.push(each) };
  }

  #informerCalls(by: Process, call: Send): InformerCalls {
    const watches = new Map<Table, ApiWatch>();
    // No write may rest on an informer's list.
    const list = (resource, selection, options) =>
      call("GET", resource, selection, { ...options, urgent: true, subject: undefined }, (table) => ({
        items: table.all(),
        version: String(table.version),
      }));
    return {
      async listPages(resource, selection, onPage, options) {
        const { items, version } = await list(resource, selection, options);
        onPage(items);
        return version;
      },
      versionOf: async (resource, selection, options) => (await list(resource, selection, options)).version,
      watch: ({ plural }, { namespace }, options) => {
        const table = this.tableOf(plural, namespace);
        if (!watches.has(table)) watches.set(table, new ApiWatch(this.#universe, by, table));
        return watches.get(table)!.connect(options);
      },
    };
  }

  /** What a write leaves of the object, unless it is refused. The checks see it first. */
  #admit(left: Departure, table: Table, plural: string, name: string, preconditions, change: (before: any) => any) {
    const before = table.get(name);
    if (!before) throw notFound(name);
    const { uid = before.metadata.uid, resourceVersion = before.metadata.resourceVersion } = preconditions;
    if (uid !== before.metadata.uid || resourceVersion !== before.metadata.resourceVersion) {
      if (plural !== "leases") this.#universe.reach("event: a precondition refused a write");
      throw conflict(name);
    }
    if (table === this.pods && this.protectsPods) {
      this.#universe.checks.podProtected(before);
      throw new KubeError("denied", "a webhook denied the request", 403);
    }
    const after = change(before);
    this.#universe.checks.clusterWrite({ left, plural, before, after, preconditions });
    return after;
  }

  #podsFitting(selector: string | undefined) {
    const pods = this.pods.all().map((pod) => {
      const running = this.#universe.volumeOfPod(pod).runningPod === pod.metadata.uid;
      return { ...pod, status: { phase: running ? "Running" : "Pending" } };
    });
    return pods.filter(({ spec: { nodeName }, status: { phase } }) =>
      selector === `status.phase=${phase},spec.nodeName!=` ? nodeName : selector === `spec.nodeName=${nodeName}`,
    );
  }

  #clusterCalls(call: Send): ClusterCalls {
    const admit = this.#admit.bind(this);
    return {
      get: (resource, where, options) => call("GET", resource, where, options, (table) => table.get(where.name!)),
      list: (resource, selection = {}, options) =>
        call("GET", resource, selection, options, (table) =>
          table === this.pods ? this.#podsFitting(selection.fieldSelector) : table.all(),
        ),
      create: (resource, where, body: any, options) =>
        call("POST", resource, where, options, (table, left) => {
          if (table.get(body.metadata.name)) throw conflict(body.metadata.name);
          const write = { left, plural: resource.plural, before: undefined, after: body, preconditions: {} };
          this.#universe.checks.clusterWrite(write);
          return this.create(table, overTheWire(body));
        }),
      put: (resource, where, body: any, options) =>
        call("PUT", resource, where, options, (table, left) =>
          table.put(admit(left, table, resource.plural, where.name!, body.metadata, () => body)),
        ),
      patch: (resource, where, patch: any, options) =>
        call("PATCH", resource, where, options, (table, left) => {
          const steps = Array.isArray(patch) ? overTheWire(patch) : undefined;
          const { metadata = {} } = steps
            ? applySteps(
                {},
                steps.filter(({ op }) => op !== "remove"),
              )
            : patch;
          const change = (before) => (steps ? applySteps(before, steps) : merge(before, patch));
          return this.#store(table, admit(left, table, resource.plural, where.name!, metadata, change));
        }),
      delete: (resource, where, options) =>
        call("DELETE", resource, where, options, (table, left) => {
          admit(left, table, resource.plural, where.name!, options.preconditions ?? {}, () => undefined);
          return this.delete(table, where.name!, table === this.pods && options.gracePeriodSeconds !== 0);
        }),
    };
  }
}

export const overTheWire = (value: unknown) => JSON.parse(JSON.stringify(value));

/** RFC 7386. */
export function merge(target: any, patch: any) {
  if (typeof patch !== "object" || Array.isArray(patch)) return patch;
  const result = { ...target };
  for (const key in patch) {
    if (patch[key] === null) delete result[key];
    else if (patch[key] !== undefined) result[key] = merge(result[key], patch[key]);
  }
  return result;
}

/** The `add` and `replace` of RFC 6902, on members of objects, and its `remove` on items of arrays. */
function applySteps(target: any, steps: { op: string; path: string; value: unknown }[]) {
  const set = (object, [key, ...rest]: string[], value) => ({
    ...object,
    [key]: rest.length > 0 ? set(object?.[key], rest, value) : value,
  });
  return steps.reduce((object, { op, path, value }) => {
    if (op === "remove") {
      const keys = path.slice(1).split("/");
      const index = Number(keys.pop());
      return set(object, keys, keys.reduce((part, key) => part[key], object).toSpliced(index, 1));
    }
    if (op !== "add" && op !== "replace") throw new TypeError(`The model has no JSON patch operation ${op}`);
    return set(object, path.slice(1).split("/"), value);
  }, target);
}
