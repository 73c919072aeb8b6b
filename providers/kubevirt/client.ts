import { type Access, missingAccess } from "../../src/kube/access.ts";
import { KubeClient, type KubeObject } from "../../src/kube/client.ts";
import { ignoring, isKubeError, KubeError } from "../../src/kube/errors.ts";
import { Informer, type InformerOptions } from "../../src/kube/informer.ts";
import type { Resource, Where } from "../../src/kube/paths.ts";
import { vetReplacement } from "../../src/kube/rotation.ts";
import { Store, type Versioned } from "../../src/kube/store.ts";
import type { ProviderContext } from "../../src/provider/interface.ts";
import { sleep } from "../../src/support/clock.ts";
import { ConfigError, messageOf } from "../../src/support/errors.ts";
import { batched } from "./batch.ts";
import type { ClaimUser, Host, HostAttachment, Launcher, StopDates, Vm, Vmi } from "./model.ts";
import { type Caches, DENIED, type Denied, type Port, type VmEdit, type WatchHealth, type WriteKind } from "./port.ts";
import type { Selector } from "../../src/kube/selector.ts";
import { CREATED_BY_LABEL, isLauncher, LAUNCHER_LABEL, layoutOf } from "./slim.ts";
import type { RawNode, RawPod, RawVm, RawVmi } from "./slim.ts";
import { slimClaimUser, slimHost, slimLauncher, slimVm, slimVmi } from "./slim.ts";
import { hostDates, stoppedAt } from "./stop-dates.ts";
import type { Target } from "./target.ts";

const VMS = { apiVersion: "kubevirt.io/v1", plural: "virtualmachines" };
const VMIS = { apiVersion: "kubevirt.io/v1", plural: "virtualmachineinstances" };
const VM_CALLS = { ...VMS, apiVersion: "subresources.kubevirt.io/v1" };
const VMI_CALLS = { ...VMIS, apiVersion: "subresources.kubevirt.io/v1" };
const PODS = { apiVersion: "v1", plural: "pods" };
const NODES = { apiVersion: "v1", plural: "nodes" };
const CLAIMS = { apiVersion: "v1", plural: "persistentvolumeclaims" };
const DATA_VOLUMES = { apiVersion: "cdi.kubevirt.io/v1beta1", plural: "datavolumes" };
const ATTACHMENTS = { apiVersion: "storage.k8s.io/v1", plural: "volumeattachments" };
/** Reading hosts is optional, so a refusal is an answer, and asking often would only fill the audit log. */
const ASK_FOR_HOSTS_AGAIN_MS = 300_000;
/** One character longer than any object's name can be. */
const NO_SUCH_NAME = "nodebridge-check-".padEnd(254, "x");

interface RawAttachment extends KubeObject {
  spec: { nodeName: string; source: { persistentVolumeName?: string } };
}

/** The port over a real API server. */
export class KubePort implements Port {
  readonly endpoint: string;
  readonly namespace: string;
  readonly caches: Caches = { vms: new Store(), vmis: new Store(), launchers: new Store(), hosts: new Store() };
  readonly #client: KubeClient;
  readonly #load: () => Promise<Target>;
  readonly #selector: Selector;
  readonly #context: ProviderContext;
  readonly #closed = new AbortController();
  readonly #hostDates = batched(() => this.#list(NODES, undefined, hostDates));

  constructor(target: Target, load: () => Promise<Target>, selector: Selector, context: ProviderContext) {
    this.endpoint = target.connection.server;
    this.namespace = target.namespace;
    this.#load = load;
    this.#selector = selector;
    this.#context = context;
    this.#client = new KubeClient(target.connection, context.limits, context.deadlineMs);
    this.#client.onCall(({ method, resource, seconds, error }) => {
      const answered = error?.objectName !== undefined && error.kind === "notFound";
      context.onCall(`${method} ${resource}`, seconds, error !== undefined && !answered);
    });
  }

  async watch(onHealth: (health: WatchHealth) => void): Promise<void> {
    const { vms, vmis, launchers, hosts } = this.caches;
    const selection = { namespace: this.namespace };
    const launcherPods = { ...selection, labelSelector: LAUNCHER_LABEL };
    const errors = new Map<Resource, unknown>();
    let hostsAllowed = true;
    let started = false;
    const report = (): void => {
      const failures = [...errors.values()].filter(Boolean);
      const broken = failures.find((error) => !isKubeError(error, "throttled", "expired"));
      const error = failures.length > 0 ? messageOf(broken ?? failures[0]) : undefined;
      onHealth({ error, slow: error !== undefined && !broken, hosts: hostsAllowed });
    };

    const follow = <Raw extends KubeObject, T extends Versioned>(options: InformerOptions<Raw, T>): Promise<void> =>
      new Promise((tried) => {
        this.#closed.signal.addEventListener("abort", () => tried());
        void this.#keepWatching(options, (error) => {
          const optional = options.resource === NODES && isKubeError(error, "denied");
          if (options.resource === NODES && (optional || !error)) hostsAllowed = !optional;
          const matters = error !== undefined && (options.resource !== NODES || hostsAllowed);
          errors.set(options.resource, matters ? error : undefined);
          if (started) report();
          tried();
        });
      });

    await Promise.all([
      follow({ resource: VMS, selection, store: vms, slim: (raw: RawVm) => slimVm(raw, this.#selector) }),
      follow({ resource: VMIS, selection, store: vmis, slim: (raw: RawVmi) => slimVmi(raw, this.#selector) }),
      follow({ resource: PODS, selection: launcherPods, store: launchers, slim: slimLauncher }),
      follow({ resource: NODES, store: hosts, slim: slimHost }),
    ]);
    started = true;
    report();
  }

  async #keepWatching<Raw extends KubeObject, T extends Versioned>(
    options: InformerOptions<Raw, T>,
    onHealth: (error: unknown) => void,
  ): Promise<void> {
    const closed = this.#closed.signal;
    while (!closed.aborted) {
      const refused = new AbortController();
      const informer = new Informer(this.#client, {
        ...options,
        onHealth(error) {
          onHealth(error);
          if (options.resource === NODES && isKubeError(error, "denied")) refused.abort();
        },
      });
      await informer.run(AbortSignal.any([closed, refused.signal]));
      await sleep(this.#context.clock, ASK_FOR_HOSTS_AGAIN_MS, closed);
    }
  }

  async getVm(name: string): Promise<Vm | undefined> {
    const raw = await this.#client.get<RawVm>(VMS, this.#at(name));
    return raw && this.#patchable(raw);
  }

  async getVmi(name: string): Promise<Vmi | undefined> {
    const raw = await this.#client.get<RawVmi>(VMIS, this.#at(name));
    return raw && slimVmi(raw, this.#selector);
  }

  async launchersOf(vmiUids: readonly string[]): Promise<Launcher[]> {
    const labelSelector = `${LAUNCHER_LABEL},${CREATED_BY_LABEL} in (${vmiUids.join(",")})`;
    return (await this.#client.list<RawPod>(PODS, { namespace: this.namespace, labelSelector })).map(slimLauncher);
  }

  getHost(name: string): Promise<Host | undefined | Denied> {
    return unlessDenied(this.#client.get<RawNode>(NODES, { name }).then((raw) => raw && slimHost(raw)));
  }

  async getDataVolume(name: string): Promise<{ uid: string } | undefined> {
    const raw = await this.#client.get(DATA_VOLUMES, this.#at(name));
    return raw && { uid: raw.metadata.uid };
  }

  async getClaim(name: string): Promise<{ boundTo: string | undefined } | undefined> {
    const raw = await this.#client.get<KubeObject & { spec?: { volumeName?: string } }>(CLAIMS, this.#at(name));
    return raw && { boundTo: raw.spec?.volumeName || undefined };
  }

  async getStopDates({ name, uid }: Vm): Promise<StopDates> {
    let now = Number.NaN;
    const since = stoppedAt(await this.#client.get<RawVm>(VMS, this.#at(name), { onDate: (ms) => (now = ms) }), uid);
    const hosts = since < now ? await this.#hostDates() : [];
    return { now, stoppedAt: since, hosts: hosts.filter((host) => host !== undefined) };
  }

  listVms(): Promise<Vm[]> {
    return this.#list(VMS, this.namespace, (raw: RawVm) => slimVm(raw, this.#selector));
  }

  listVmis(): Promise<Vmi[]> {
    return this.#list(VMIS, this.namespace, (raw: RawVmi) => slimVmi(raw, this.#selector));
  }

  async listPods(): Promise<{ launchers: Launcher[]; claimUsers: ClaimUser[] }> {
    const pods = await this.#list(PODS, this.namespace, (raw: RawPod) => ({
      launcher: isLauncher(raw) ? slimLauncher(raw) : undefined,
      user: slimClaimUser(raw),
    }));
    return {
      launchers: pods.flatMap(({ launcher }) => launcher ?? []),
      claimUsers: pods.map(({ user }) => user).filter(({ claims }) => claims.length > 0),
    };
  }

  listHosts(): Promise<Host[] | Denied> {
    return unlessDenied(this.#list(NODES, undefined, slimHost));
  }

  listAttachments(): Promise<HostAttachment[] | Denied> {
    const slim = ({ metadata, spec }: RawAttachment): HostAttachment => ({
      name: metadata.name,
      host: spec.nodeName,
      persistentVolume: spec.source.persistentVolumeName,
    });
    return unlessDenied(this.#list(ATTACHMENTS, undefined, slim));
  }

  async editVm(vm: Vm, edit: VmEdit, guard: () => void): Promise<Vm> {
    try {
      return this.#patchable(await this.#client.patch<RawVm>(VMS, this.#at(vm.name), patchFor(vm, edit), { guard }));
    } catch (error) {
      if (!isKubeError(error, "invalid")) throw error;
      // A patch that no longer applies gets the same 422 as one that a webhook refuses. Either way it has not landed,
      // so the failure of this read must not pass for the patch's.
      const now = await this.getVm(vm.name).catch(() => undefined);
      if (now?.version === vm.version) throw error;
      throw new KubeError("conflict", `VirtualMachine ${vm.name} may have changed since it was read`);
    }
  }

  async deleteVmi({ name, uid, version }: Vmi, guard: () => void): Promise<void> {
    await this.#client.delete(VMIS, this.#at(name), { preconditions: { uid, resourceVersion: version }, guard });
  }

  async unplug(name: string, volume: string, guard: () => void): Promise<"accepted" | "mirrored"> {
    try {
      await this.#client.put(VMI_CALLS, this.#at(name, "removevolume"), { name: volume }, { guard });
      return "accepted";
    } catch (error) {
      if (isKubeError(error, "invalid") && error.message.includes("is owned by a VM")) return "mirrored";
      throw error;
    }
  }

  async removeVolume(name: string, volume: string, guard: () => void): Promise<void> {
    await this.#client.put(VM_CALLS, this.#at(name, "removevolume"), { name: volume }, { guard });
  }

  async stop(name: string, guard: () => void): Promise<void> {
    await this.#client.put(VM_CALLS, this.#at(name, "stop"), { gracePeriod: 0 }, { guard });
  }

  async start(name: string, guard: () => void): Promise<void> {
    await this.#client.put(VM_CALLS, this.#at(name, "start"), {}, { guard });
  }

  async tryWrite(kind: WriteKind, vm: Vm | undefined): Promise<void> {
    const [name, guard] = [NO_SUCH_NAME, (): void => {}];
    // Admission sees only a write to an object that exists. This one is both empty and a dry run.
    const patched = vm?.name ?? name;
    const empty = [{ op: "test", path: "/metadata/name", value: patched }];
    const writes: Record<WriteKind, () => Promise<unknown>> = {
      patch: () => this.#client.patch(VMS, this.#at(patched), empty, { dryRun: true }),
      deleteVmi: () => this.#client.delete(VMIS, this.#at(name), { preconditions: { uid: name } }),
      removeVolume: () => this.removeVolume(name, name, guard),
      unplug: () => this.unplug(name, name, guard),
      stop: () => this.stop(name, guard),
      start: () => this.start(name, guard),
    };
    try {
      await writes[kind]();
    } catch (error) {
      if (!(error instanceof KubeError)) throw error;
      // A 404 that names no object comes from a server that does not serve the call.
      if (error.kind === "notFound" && error.objectName === (kind === "patch" ? patched : name)) return;
      throw new KubeError(error.kind, error.message.replaceAll(name, "NO-SUCH-VM"), error.status);
    }
    if (kind === "patch" && vm) return;
    throw new KubeError("malformed", "A write to a VM that can't exist was accepted, so KubeVirt did not answer it");
  }

  missingAccess(wanted: readonly Access[]): Promise<Access[]> {
    return missingAccess(this.#client, wanted);
  }

  async reload(): Promise<void> {
    const { connection, namespace } = await this.#load();
    if (connection.server !== this.endpoint || namespace !== this.namespace) {
      // Every VM that we know would look deleted there.
      throw new ConfigError(
        `The infra cluster has changed from namespace ${this.namespace} at ${this.endpoint} ` +
          `to ${namespace} at ${connection.server}. If that is meant, restart nodebridge.`,
      );
    }
    await vetReplacement(this.#client.connection, connection);
    this.#client.use(connection);
  }

  close(): void {
    this.#closed.abort();
    this.#client.close();
  }

  #at(name: string, subresource?: string): Where {
    return { namespace: this.namespace, name, subresource };
  }

  #patchable(raw: RawVm): Vm {
    return { ...slimVm(raw, this.#selector), layout: layoutOf(raw) };
  }

  async #list<Raw extends KubeObject, T>(resource: Resource, namespace: string | undefined, slim: (raw: Raw) => T) {
    const all: T[] = [];
    await this.#client.listPages<Raw>(resource, { namespace }, (items) => all.push(...items.map(slim)));
    return all;
  }
}

/** Removes entries by position, so that fields which we don't know of are never rewritten. */
function patchFor({ name, uid, version, layout }: Vm, { removeVolumes = [], runStrategy }: VmEdit): object[] {
  if (!layout) throw new Error(`VirtualMachine ${name} came from a cache, and only a fresh one may be patched`);
  const removals = (path: string, names: readonly string[]): object[] =>
    names
      .flatMap((each, index) => (removeVolumes.includes(each) ? [{ op: "remove", path: `${path}/${index}` }] : []))
      .reverse();
  const strategy =
    layout.usesRunning && (runStrategy === "Always" || runStrategy === "Halted")
      ? [{ op: "replace", path: "/spec/running", value: runStrategy === "Always" }]
      : [
          ...(layout.usesRunning ? [{ op: "remove", path: "/spec/running" }] : []),
          { op: "add", path: "/spec/runStrategy", value: runStrategy },
        ];
  return [
    { op: "test", path: "/metadata/uid", value: uid },
    { op: "replace", path: "/metadata/resourceVersion", value: version },
    ...removals("/spec/template/spec/volumes", layout.volumes),
    ...removals("/spec/template/spec/domain/devices/disks", layout.disks),
    ...(runStrategy ? strategy : []),
  ];
}

function unlessDenied<T>(read: Promise<T>): Promise<T | Denied> {
  return read.catch((error: unknown) => ignoring("denied")(error) ?? DENIED);
}
