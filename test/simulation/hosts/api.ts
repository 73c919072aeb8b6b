/** The infra cluster's API server, as `watch-hosts` uses it. Its objects are those of the KubeVirt model. */
import type { InfraClient } from "../../../src/hosts/cache.ts";
import type { CallReport } from "../../../src/kube/client.ts";
import { ApiWatch } from "../api-watch.ts";
import { conflict, merge, notFound, overTheWire } from "../api.ts";
import { WORKLOAD_DEADLINE_MS } from "../assumptions.ts";
import type { Process } from "../kernel.ts";
import { type HostNode, rawAttachmentPod, rawLauncher, rawNode, rawVm, rawVmi } from "../kubevirt-objects.ts";
import type { KubeVirt } from "../kubevirt.ts";
import { objectTable, type Table } from "../table.ts";
import type { Universe } from "../universe.ts";
import type { Sent } from "./checks.ts";

const FENCED = "nodebridge.io/fenced";

export class InfraApi {
  readonly nodes = objectTable();
  readonly leases = objectTable();
  readonly leaderLeases = objectTable();
  readonly fenceagentsremediations = objectTable();
  readonly #universe: Universe;
  readonly #infra: KubeVirt;

  constructor(universe: Universe, infra: KubeVirt) {
    this.#universe = universe;
    this.#infra = infra;
    for (const node of infra.objects.nodes.all()) this.nodes.put(rawNode(node));
    infra.objects.nodes.listeners.add((node) => this.nodes.put(rawNode(node)));
  }

  get #checks() {
    return this.#universe.hostWatch!.checks;
  }

  #tableOf = (plural: string, namespace?: string): Table =>
    plural === "leases" && namespace !== "kube-node-lease" ? this.leaderLeases : this[plural];

  clientOf(by: Process): InfraClient {
    const listeners: ((report: CallReport) => void)[] = [];
    const watches = new Map<Table, ApiWatch>();
    const { server } = this.#infra;
    const call = (method: string, { plural }, where, options, serve: (sent: Sent) => any) => {
      let sent: Sent;
      return server.call(by, () => serve(sent), {
        write: method !== "GET",
        ...options,
        deadlineMs: options?.deadlineMs ?? WORKLOAD_DEADLINE_MS,
        guard: () => {
          options?.guard?.();
          if (method !== "GET") sent = this.#checks.leaves(by);
        },
        report(seconds, error) {
          const list = method === "GET" && !where.name;
          for (const listener of listeners) listener({ method, resource: plural, list, seconds, error } as CallReport);
        },
      });
    };
    const list = (resource, where, options) =>
      call("GET", resource, where, { ...options, urgent: true }, () => {
        const table = this.#tableOf(resource.plural, where.namespace);
        return { items: table.all(), version: String(table.version) };
      });
    return {
      onCall: (each) => listeners.push(each),
      async listPages(resource, where, onPage, options) {
        const { items, version } = await list(resource, where, options);
        onPage(items);
        return version;
      },
      versionOf: async (resource, where, options) => (await list(resource, where, options)).version,
      watch: ({ plural }, { namespace }, options) => {
        const table = this.#tableOf(plural, namespace);
        if (!watches.has(table)) watches.set(table, new ApiWatch(this.#universe, by, table, server));
        return watches.get(table)!.connect(options);
      },
      get: async (resource, where, options) => {
        const serve = () => [this.#get(resource.plural, where), this.#universe.kernel.now];
        const [object, servedAt] = await call("GET", resource, where, options, serve);
        this.#checks.read(by, `${resource.plural}/${where.name}`, servedAt);
        return object;
      },
      list: (resource, where, options) => call("GET", resource, where, options, () => this.#pods(where!.fieldSelector)),
      create: (resource, where, body, options) =>
        call("POST", resource, where, options, (sent) => this.#putLease(sent, overTheWire(body))),
      put: (resource, where, body: any, options) =>
        call("PUT", resource, where, options, (sent) =>
          resource.plural === "leases" ? this.#putLease(sent, overTheWire(body)) : this.#unplug(sent, where, body),
        ),
      patch: (resource, where, patch, options) =>
        call("PATCH", resource, where, options, (sent) => this.#patchNode(sent, where.name!, overTheWire(patch))),
      delete: (resource, where, options) =>
        call("DELETE", resource, where, options, (sent) => this.#deletePod(sent, where.name!, options.preconditions)),
    };
  }

  #get(plural: string, { name, namespace }: { name?: string; namespace?: string }) {
    const [vm, vmi] = [this.#infra.objects.vms.get(name!), this.#infra.objects.vmis.get(name!)];
    if (plural === "virtualmachines") return vm && rawVm(vm);
    if (plural === "virtualmachineinstances") return vmi && rawVmi(vmi, this.#universe.setup.probes === true);
    return this.#tableOf(plural, namespace).get(name!);
  }

  #pods(fieldSelector: string | undefined) {
    const { launchers, attachmentPods } = this.#infra.objects;
    const named = (raw, name: string) => merge(raw, { spec: { volumes: [{ name, ...raw.spec.volumes[0] }] } });
    return [
      ...launchers.all().map(rawLauncher),
      ...attachmentPods.all().map((pod) => named(rawAttachmentPod(pod), pod.claim)),
    ]
      .filter(({ spec }) => fieldSelector === `spec.nodeName=${spec.nodeName}`)
      .map((pod) => merge(pod, { metadata: { namespace: "tenant" } }));
  }

  #putLease({ by }: Sent, lease) {
    const { name, resourceVersion } = lease.metadata;
    if (by.name.startsWith("dry")) this.#universe.violate("R8", "a dry run of the watcher took the Lease");
    if (this.leaderLeases.get(name)?.metadata.resourceVersion !== resourceVersion) throw conflict(name);
    return this.leaderLeases.put(merge(lease, { metadata: { uid: "watcher-lease" } }));
  }

  #patchNode(sent: Sent, name: string, patch) {
    const { nodes } = this.#infra.objects;
    const [raw, before, at] = [this.nodes.get(name), nodes.get(name)!, this.#universe.kernel.now];
    const steps = Array.isArray(patch) && Object.fromEntries(patch.map(({ path, value }) => [path, value]));
    const { uid, resourceVersion } = steps
      ? { uid: steps["/metadata/uid"], resourceVersion: steps["/metadata/resourceVersion"] }
      : patch.metadata;
    if (!uid || !resourceVersion) this.#universe.violate("R6", `a write to ${name} lacks a precondition`);
    if (uid !== raw.metadata.uid || resourceVersion !== raw.metadata.resourceVersion) throw conflict(name);
    let after: HostNode = before;
    if (!steps) after = this.#flatten(before, raw, merge(raw, patch));
    else if (steps["/status/conditions/0/status"] === "False")
      after = { ...before, ready: false, readyChangedAt: at, markedAt: at };
    this.#checks.nodeWrite(sent, before, after);
    nodes.put(after);
    return this.nodes.get(name);
  }

  #flatten(node: HostNode, before, { metadata, spec }): HostNode {
    const { [FENCED]: fenced, "kubevirt.io/heartbeat": _, ...annotations } = metadata.annotations;
    const written = fenced && { boot: Number(fenced.replace("boot-", "")), at: this.#universe.kernel.now };
    const evicts = ({ effect }) => effect === "NoExecute";
    return {
      ...node,
      annotations,
      fence: fenced === before.metadata.annotations[FENCED] ? node.fence : written,
      outOfService: spec.taints.some(evicts) || undefined,
      taints: spec.taints.filter((each) => !evicts(each)),
    };
  }

  #deletePod(sent: Sent, name: string, { uid }: { uid?: string } = {}) {
    const { launchers, attachmentPods } = this.#infra.objects;
    const launcher = launchers.get(name);
    const pod = launcher ?? attachmentPods.get(name);
    if (!uid) this.#universe.violate("R6", `the deletion of ${name} lacks a precondition`);
    if (!pod) throw notFound(name);
    this.#checks.podDeleted(sent, pod, launcher);
    if (launcher) this.#infra.kubelets.forceDelete(launcher);
    else attachmentPods.remove(name);
  }

  #unplug(sent: Sent, { name }: { name?: string }, { name: volume }) {
    const vmi = this.#infra.objects.vmis.get(name!);
    this.#infra.subresources.removeVmiVolume(name!, volume);
    this.#checks.unplugged(sent, vmi!, volume);
  }
}
