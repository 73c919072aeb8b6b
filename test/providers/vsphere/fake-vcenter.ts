/** One vCenter with two hosts or more, as SOAP replies. Its tasks take time, and run one at a time on a VM. */
import { fault, object, property, response, retrieved, SERVICE_CONTENT } from "./wire.ts";

export const INSTANCE_UUID = "501a2b3c-4d5e-6f70-8192-a3b4c5d6e7f8";
export const diskId = (n: number) => `0000000${n}-aaaa-4bbb-8ccc-dddddddddddd`;

export interface FakeDisk {
  key: number;
  file: string;
  id?: string;
  /** The task's fault when it is removed: one that gives its place in the batch, or one that does not. */
  refuses?: "named" | "unnamed";
  sharing?: string;
}

export interface FakeTask {
  id: string;
  kind: string;
  state: string;
  error?: string;
}

type Reply = string | [number, string];

const wait = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
const tag = (name: string, content?: string | number) => (content === undefined ? "" : `<${name}>${content}</${name}>`);
const returned = (operation: string, type: string, id: string) =>
  response(operation, `<returnval type="${type}">${id}</returnval>`);
const notFound = (type: string, id: string) => fault("ManagedObjectNotFound", `<obj type="${type}">${id}</obj>`);
const active = ({ state }: FakeTask) => state === "queued" || state === "running";
export const taskError = (type: string, words = type, inner = "") =>
  `<fault xsi:type="${type}">${inner}</fault>${tag("localizedMessage", words)}`;

export class FakeVm {
  power = "poweredOff";
  connection = "connected";
  host = "host-1";
  sharedBus = "noSharing";
  bootTime: string | undefined;
  version = 1;
  disks: FakeDisk[];
  readonly tasks: FakeTask[] = [];
  readonly id: string;
  readonly name: string;
  readonly uuid: string;

  constructor(id: string, name: string, uuid: string) {
    [this.id, this.name, this.uuid] = [id, name, uuid];
    this.disks = [{ key: 2000, file: `[ds] ${name}/${name}.vmdk` }];
  }

  /** Adds first-class disks, numbered from 1, and gives their ids. */
  addVolumes(count: number): string[] {
    const ids = Array.from({ length: count }, (_, index) => diskId(index + 1));
    this.disks.push(...ids.map((id, index) => ({ key: 2001 + index, file: `[ds] fcd/${index}.vmdk`, id })));
    return ids;
  }

  get properties(): Record<string, unknown> {
    const device = ({ key, file, id, sharing }: FakeDisk) =>
      `<VirtualDevice xsi:type="VirtualDisk">${tag("key", key)}${tag("backing", tag("fileName", file) + tag("sharing", sharing))}${id ? tag("vDiskId", tag("id", id)) : ""}</VirtualDevice>`;
    const controller = `<VirtualDevice xsi:type="ParaVirtualSCSIController">${tag("key", 1000)}${tag("sharedBus", this.sharedBus)}</VirtualDevice>`;
    return {
      name: this.name,
      "config.uuid": this.uuid,
      "config.instanceUuid": INSTANCE_UUID,
      "config.changeVersion": this.version,
      "config.files.vmPathName": `[ds] ${this.name}/${this.name}.vmx`,
      "config.hardware.device": controller + this.disks.map(device).join(""),
      "runtime.connectionState": this.connection,
      "runtime.powerState": this.power,
      "runtime.bootTime": this.bootTime,
      "runtime.host": this.host,
    };
  }
}

/** A host's connection state and HA state. vCenter unsets the latter when someone disconnects the host. */
const HOST_STATES = {
  up: ["connected"],
  down: ["notResponding", "hostDown"],
  isolated: ["notResponding", "networkIsolated"],
  partitioned: ["connected", "networkPartitionedFromMaster"],
  disconnected: ["disconnected"],
  removed: [],
};

export class FakeVCenter {
  readonly endpoint: string;
  vms: FakeVm[] = [];
  /** Of the first host, which is out of the inventory if it is undefined. The second is always connected. */
  hostConnection: string | undefined = "connected";
  haState: string | undefined;
  /** Further hosts by their number. */
  readonly moreHosts: Record<number, keyof typeof HOST_STATES> = {};
  /** A reply describes the moment at which its request came. */
  latencyMs = 0;
  taskMs = 4000;
  /** Our tasks stay queued, and so can be cancelled. */
  holding = false;
  /** May answer in vCenter's place, or take its time. */
  intercept: (operation: string, body: string) => Reply | undefined | Promise<Reply | undefined> = () => undefined;
  readonly sent: string[] = [];
  /** The device keys of each reconfigure. */
  readonly batches: number[][] = [];
  #serial = 0;
  #published = "";
  #inView: string[] = [];

  constructor(endpoint: string) {
    this.endpoint = endpoint;
  }

  addVm(name: string, uuid: string): FakeVm {
    this.vms.push(new FakeVm(`vm-${++this.#serial}`, name, uuid));
    return this.vms.at(-1)!;
  }

  /** Somebody else's task, which runs until the result is called. */
  beginTask(vm: FakeVm, kind: string) {
    const task = { id: `task-${++this.#serial}`, kind, state: "running" };
    vm.tasks.push(task);
    return () => void (task.state = "success");
  }

  async serve(path: string, body: string) {
    const operation = /Body><(\w+)/.exec(body)?.[1] ?? path;
    this.sent.push(operation);
    const reply = (await this.intercept(operation, body)) ?? (await this.#answer(operation, body));
    if (this.latencyMs > 0) await wait(this.latencyMs);
    const [status, text] = typeof reply === "string" ? [200, reply] : reply;
    return { status, body: text, cookies: ['vmware_soap_session="cookie-abcdef"'] };
  }

  #answer(operation: string, body: string): Reply | Promise<Reply> {
    const value = (name: string) => new RegExp(`<${name}\\b[^>]*>([^<]*)`).exec(body)?.[1] ?? "";
    const vm = this.vms.find(({ id }) => id === value("_this"))!;
    if (operation.endsWith(".xml")) return "<namespaces><version>8.0.3.0</version></namespaces>";
    switch (operation) {
      case "RetrieveServiceContent":
        return SERVICE_CONTENT.replace("</returnval>", `${tag("about", tag("instanceUuid", this.endpoint))}$&`);
      case "Login":
        return response(operation, "<returnval><key>k</key></returnval>");
      case "CreateContainerView":
        return returned(operation, "ContainerView", "view");
      case "CreatePropertyCollector":
        return returned(operation, "PropertyCollector", "collector");
      case "CnsQueryVolume":
        return response(operation, "<returnval><cursor><totalRecords>0</totalRecords></cursor></returnval>");
      case "FindAllByUuid": {
        const found = this.vms.filter(({ uuid }) => uuid === value("uuid"));
        return response(
          operation,
          found.map(({ id }) => `<returnval type="VirtualMachine">${id}</returnval>`).join(""),
        );
      }
      case "RetrievePropertiesEx":
        return this.#retrieve(value("obj"));
      case "WaitForUpdatesEx":
        return this.#updates(value("version"), Number(value("maxWaitSeconds")));
      case "ReconfigVM_Task": {
        const keys = [...body.matchAll(/<key>(\d+)/g)].map((match) => Number(match[1]));
        this.batches.push(keys);
        return this.#start(operation, vm, "reconfigure", () => this.#remove(vm, keys, value("changeVersion")));
      }
      case "PowerOffVM_Task":
        return this.#start(operation, vm, "powerOff", () => void (vm.power = "poweredOff"));
      case "CancelTask": {
        const task = this.#task(value("_this"))!;
        if (task.state !== "queued") return fault("NotSupported");
        Object.assign(task, { state: "error", error: taskError("RequestCanceled") });
        return response(operation);
      }
      default:
        return response(operation);
    }
  }

  #task = (id: string) => this.vms.flatMap(({ tasks }) => tasks).find((task) => task.id === id);

  #start(operation: string, vm: FakeVm, kind: string, work: () => string | undefined): Reply {
    const earlier = [...vm.tasks];
    const task: FakeTask = { id: `task-${++this.#serial}`, kind: `VirtualMachine.${kind}`, state: "queued" };
    vm.tasks.push(task);
    const waits = () => task.state === "queued" && (this.holding || earlier.some(active));
    const run = async () => {
      while (waits()) await wait(100);
      if (task.state !== "queued") return;
      task.state = "running";
      await wait(this.taskMs);
      task.error = work();
      task.state = task.error ? "error" : "success";
    };
    void run();
    return returned(operation, "Task", task.id);
  }

  #remove(vm: FakeVm, keys: number[], version: string): string | undefined {
    if (version !== String(vm.version)) return taskError("ConcurrentAccess");
    const bad = vm.disks.find(({ key, refuses }) => refuses && keys.includes(key));
    if (bad?.refuses === "unnamed") return taskError("GenericVmConfigFault", "The disk is locked.");
    if (bad) {
      const index = keys.indexOf(bad.key);
      const detail =
        tag("faultMessage", tag("key", "msg") + tag("message", "It is locked.")) + tag("deviceIndex", index);
      return taskError("InvalidDeviceSpec", `Invalid configuration for device '${index}'.`, detail);
    }
    vm.disks = vm.disks.filter(({ key }) => !keys.includes(key));
    vm.version++;
    return undefined;
  }

  #objects(vms: FakeVm[]): [type: string, id: string, properties: Record<string, unknown>][] {
    const host = (n: number, connection?: string, ha?: string): any[] => {
      const states = { "runtime.connectionState": connection, "runtime.dasHostState": ha && tag("state", ha) };
      return connection ? [["HostSystem", `host-${n}`, { name: `esx-${n}`, ...states }]] : [];
    };
    const more = Object.entries(this.moreHosts).flatMap(([n, state]) => host(Number(n), ...HOST_STATES[state]));
    const hosts = [...host(1, this.hostConnection, this.haState), ...host(2, "connected"), ...more];
    return [...vms.map((vm): any => ["VirtualMachine", vm.id, vm.properties]), ...hosts];
  }

  #retrieve(id: string): Reply {
    const [vm, task] = [this.vms.find((each) => each.id === id), this.#task(id)];
    if (id.startsWith("vm-") && !vm) return notFound("VirtualMachine", id);
    if (id.startsWith("task-") && !task) return notFound("Task", id);
    const reached = this.#objects(id === "view" ? this.vms : vm ? [vm] : []);
    const objects = reached.filter(([, each]) => id === "view" || each === id || each === vm?.host);
    if (id.startsWith("host-") && objects.length === 0) return notFound("HostSystem", id);
    for (const each of task ? [task] : (vm?.tasks ?? [])) {
      const { state, kind, error } = each;
      const info = { "info.state": state, "info.descriptionId": kind, "info.cancelable": state === "queued" };
      objects.push(["Task", each.id, { ...info, "info.error": error }]);
    }
    const propSets = (properties: object) =>
      Object.entries(properties).map(([name, value]) => (value === undefined ? "" : property(name, "T", value)));
    return retrieved(
      objects.map(([type, each, properties]) => object(type, each, propSets(properties).join(""))).join(""),
    );
  }

  async #updates(version: string, seconds: number): Promise<Reply> {
    const changes = (properties: object) =>
      Object.entries(properties).map(([name, value]) => tag("changeSet", tag("name", name) + tag("val", value)));
    const all = () =>
      this.#objects(this.vms)
        .map(([type, id, properties]) =>
          tag("objectSet", `<obj type="${type}">${id}</obj>${changes(properties).join("")}`),
        )
        .join("");
    for (let left = seconds; version !== "" && all() === this.#published; left -= 0.25) {
      if (left <= 0) return response("WaitForUpdatesEx");
      await wait(250);
    }
    const inView = this.#objects(this.vms).map(([type, id]) => `<obj type="${type}">${id}</obj>`);
    const left = this.#inView
      .filter((object) => version !== "" && !inView.includes(object))
      .map((object) => tag("objectSet", `<kind>leave</kind>${object}`));
    [this.#published, this.#inView] = [all(), inView];
    const updates = tag("filterSet", all() + left.join(""));
    return response("WaitForUpdatesEx", tag("returnval", tag("version", ++this.#serial) + updates));
  }
}
