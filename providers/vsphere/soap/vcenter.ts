/** The port, in real SOAP. */
import type { Clock } from "../../../src/support/clock.ts";
import type { CnsVolume, DiskFacts, HostFacts, TaskFacts, VmFacts, VmReading } from "../model.ts";
import { isFault, type VCenter, VSphereError, type WatchListener } from "../port.ts";
import type { Content } from "./collector.ts";
import { expectReference, retrieve, retrieveOne, valueOf, VMS_AND_HOSTS, withViews } from "./collector.ts";
import { findDatacenter } from "./datacenters.ts";
import { factsOf, HOST, type Readers, VM_OUTLINE, vmReaders, withDevices } from "./properties.ts";
import type { Login, Session } from "./session.ts";
import { stateOf, TASK_PROPERTIES, taskFacts } from "./tasks.ts";
import { child, echoed, many, refer, type Reference, text, typed } from "./values.ts";
import { keepWatching } from "./watch.ts";

const CNS_MANAGER = { type: "CnsVolumeManager", id: "cns-volume-manager" };
const CNS_BATCH = 500;
const HOST_HIDDEN = ["ManagedObjectNotFound", "NoPermission"];

const vmRef = (id: string): Reference => ({ type: "VirtualMachine", id });
const ofType = (contents: readonly Content[], type: string): Content[] => contents.filter((each) => each.type === type);
const taskRef = (id: string): Reference => ({ type: "Task", id });
const isRead = ({ properties }: Content): boolean => properties.length > 0;

function named<T>(readers: Readers<T>, { id, properties }: Content): Partial<T> & { id: string; name: string } {
  return { id, name: id, ...factsOf(readers, properties) };
}

export class SoapVCenter implements VCenter {
  readonly endpoint: string;
  readonly #session: Session;
  readonly #clock: Clock;
  readonly #closing = new AbortController();
  readonly #datacenters = new WeakMap<Login, Reference[]>();
  #instanceUuid: string | undefined;

  constructor(session: Session, clock: Clock) {
    this.endpoint = session.settings.endpoint;
    this.#session = session;
    this.#clock = clock;
  }

  async instance(): Promise<string> {
    return (this.#instanceUuid ??= await this.#session.run(async (login) => login.instanceUuid));
  }

  watch(listener: WatchListener): Promise<void> {
    const containers = (login: Login): Promise<Reference[]> => this.#containers(login);
    const parts = { session: this.#session, clock: this.#clock, signal: this.#closing.signal, containers };
    return new Promise((resolve) => {
      const synced = (): void => resolve(listener.synced());
      const broken = (problem: string): void => resolve(listener.broken(problem));
      void keepWatching(parts, { ...listener, synced, broken }).then(resolve);
    });
  }

  /** The VM, its host and its tasks come in one answer, so they describe one moment. */
  readVm(id: string): Promise<VmReading | undefined> {
    return this.#session.run(async (login) => {
      const readers = vmReaders(login.apiVersion);
      const contents = await retrieveOne(login, vmRef(id), {
        properties: {
          VirtualMachine: Object.keys(readers),
          HostSystem: Object.keys(HOST),
          Task: ["info.state", "info.descriptionId"],
        },
        follow: ["runtime.host", "recentTask"],
        tolerate: { HostSystem: HOST_HIDDEN, Task: ["ManagedObjectNotFound"] },
      });
      if (!contents) return undefined;
      const [content] = contents;
      const vm = withDevices(named(readers, content), valueOf(content, "config.hardware.device"));
      const host = ofType(contents, "HostSystem").find((each) => each.id === vm.host && isRead(each));
      const active = ofType(contents, "Task").filter(
        (task) => isRead(task) && !["success", "error"].includes(stateOf(task)),
      );
      return {
        vm,
        host: host && named(HOST, host),
        tasks: active.map((task) => ({ id: task.id, kind: text(valueOf(task, "info.descriptionId")) ?? "" })),
      };
    });
  }

  async readHost(id: string): Promise<HostFacts | undefined> {
    const query = { properties: { HostSystem: Object.keys(HOST) } };
    try {
      const [content] =
        (await this.#session.run((login) => retrieveOne(login, { type: "HostSystem", id }, query))) ?? [];
      return content && named(HOST, content);
    } catch (error) {
      if (isFault(error, "NoPermission")) return undefined;
      throw error;
    }
  }

  findByUuid(uuid: string, anywhere = false): Promise<string[]> {
    return this.#session.run(async (login) => {
      const datacenters = anywhere ? [] : await this.#configuredDatacenters(login);
      const wanted = { uuid, vmSearch: true, instanceUuid: false };
      const searches = (datacenters.length > 0 ? datacenters.map(refer) : [undefined]).map((datacenter) =>
        login.call("FindAllByUuid", login.service.searchIndex, { datacenter, ...wanted }),
      );
      return (await Promise.all(searches)).flatMap(many).map((value) => expectReference("FindAllByUuid", value).id);
    });
  }

  listAll(withDisks = false): Promise<{ vms: VmFacts[]; hosts: HostFacts[] }> {
    return this.#session.run(async (login) => {
      const readers = withDisks ? vmReaders(login.apiVersion) : VM_OUTLINE;
      const properties = { VirtualMachine: Object.keys(readers), HostSystem: Object.keys(HOST) };
      const contents = await withViews(login, await this.#containers(login), VMS_AND_HOSTS, (start) =>
        retrieve(login, { properties, start, follow: ["view"], tolerate: { HostSystem: HOST_HIDDEN } }),
      );
      return {
        vms: ofType(contents, "VirtualMachine").map((content) => named(readers, content)),
        hosts: ofType(contents, "HostSystem").map((content) => named(HOST, content)),
      };
    });
  }

  async queryVolumes(ids: readonly string[]): Promise<CnsVolume[]> {
    const volumes: CnsVolume[] = [];
    // No ids would ask for every volume, so an empty list makes no call.
    for (let from = 0; from < ids.length; from += CNS_BATCH) {
      const volumeIds = ids.slice(from, from + CNS_BATCH).map((id) => ({ id }));
      for (let cursor: { offset: number; limit: number } | undefined; ;) {
        const fields = { filter: typed("CnsQueryFilter", { volumeIds, cursor }) };
        const page = await this.#session.run((login) =>
          login.call("CnsQueryVolume", CNS_MANAGER, fields, { api: "vsan" }),
        );
        if (page === undefined) throw new VSphereError("CnsQueryVolume answered with no result");
        for (const volume of many(child(page, "volumes"))) {
          volumes.push({
            id: text(volume, "volumeId", "id") ?? "",
            file: text(volume, "backingObjectDetails", "backingDiskPath"),
          });
        }
        const [offset = 0, limit = 0, total = 0] = ["offset", "limit", "totalRecords"].map((name) =>
          Number(text(page, "cursor", name) ?? 0),
        );
        if (!(offset < total)) break;
        if (offset <= (cursor?.offset ?? 0) || offset > CNS_BATCH)
          throw new VSphereError("CnsQueryVolume's pages do not advance");
        cursor = { offset, limit: limit || CNS_BATCH };
      }
    }
    return volumes;
  }

  missingPrivileges(vmId: string | undefined, privileges: readonly string[]): Promise<string[]> {
    return this.#session.run(async (login) => {
      const entity = refer(vmId === undefined ? login.service.rootFolder : vmRef(vmId));
      const fields = { entity, sessionId: login.sessionKey, privId: privileges };
      const granted = many(await login.call("HasPrivilegeOnEntity", login.service.authorizationManager, fields));
      return privileges.filter((_, index) => text(granted[index]) !== "true");
    });
  }

  /**
   * The whole device goes back, as VMware's own clients send it. There is no `fileOperation` here, and there must never
   * be one: `destroy` deletes the data.
   */
  removeDisks(vmId: string, changeVersion: string, disks: readonly DiskFacts[], guard: () => void): Promise<string> {
    const deviceChange = disks.map(({ device }) => ({ operation: "remove", device: echoed(device) }));
    return this.#startTask("ReconfigVM_Task", vmId, { spec: { changeVersion, deviceChange } }, guard);
  }

  setPower(vmId: string, on: boolean, guard: () => void): Promise<string> {
    return this.#startTask(on ? "PowerOnVM_Task" : "PowerOffVM_Task", vmId, {}, guard);
  }

  async readTask(id: string): Promise<TaskFacts | undefined> {
    const query = { properties: { Task: TASK_PROPERTIES } };
    const [content] = (await this.#session.run((login) => retrieveOne(login, taskRef(id), query))) ?? [];
    return content && taskFacts(content);
  }

  async cancelTask(id: string, guard: () => void): Promise<void> {
    await this.#session.run((login) => login.call("CancelTask", taskRef(id), {}, { guard }));
  }

  close(): Promise<void> {
    this.#closing.abort();
    return this.#session.close();
  }

  /** A write is sent again only after a 429. A 503 may come from a proxy that had passed it on. */
  #startTask(operation: string, vmId: string, fields: object, guard: () => void): Promise<string> {
    const options = { guard, retry: (error: VSphereError) => error.throttled && error.refused };
    return this.#session.run(
      async (login) => expectReference(operation, await login.call(operation, vmRef(vmId), fields, options)).id,
    );
  }

  async #containers(login: Login): Promise<Reference[]> {
    const datacenters = await this.#configuredDatacenters(login);
    return datacenters.length > 0 ? datacenters : [login.service.rootFolder];
  }

  async #configuredDatacenters(login: Login): Promise<Reference[]> {
    this.#instanceUuid = login.instanceUuid;
    const datacenters =
      this.#datacenters.get(login) ??
      (await Promise.all(this.#session.settings.datacenters.map((name) => findDatacenter(login, name))));
    this.#datacenters.set(login, datacenters);
    return datacenters;
  }
}
