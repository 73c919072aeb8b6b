import { execFileSync } from "node:child_process";
import { closeSync, mkdirSync, openSync, realpathSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { LabVm } from "../lab/infra.ts";
import { Child, findTool } from "../lab/process.ts";
import type { GuestState } from "../lab/truth.ts";
import type { Cgroup } from "./cgroup.ts";
import { PluggedDisk } from "./disk.ts";
import { nodeFiles } from "./node-files.ts";
import { DEBIAN, debianEnv } from "./tools.ts";

/** What the machines of one cluster share. */
export interface Site {
  /** A tmpfs. */
  directory: string;
  /** The folder with the images' archives. */
  images: string;
  cgroup: Cgroup;
  disktool: string;
  imageOf(handle: string): string;
}

/** The inside of one VM: a kubelet and its containerd, in namespaces and a cgroup of their own. */
export class Machine {
  readonly vm: LabVm;
  readonly name: string;
  readonly address: string;
  /** When its power was last cut, by `performance.now()`. */
  cutAt = 0;
  /** The present boot, or the last. */
  boot: Child | undefined;
  readonly #site: Site;
  readonly #index: number;
  readonly #disks = new Map<string, PluggedDisk>();
  #cgroup: Cgroup | undefined;
  #boots = 0;

  constructor(site: Site, index: number, vm: LabVm, kubeconfig: string) {
    this.vm = vm;
    this.name = vm.name;
    this.address = `10.77.${index}.2`;
    this.#site = site;
    this.#index = index;
    mkdirSync(this.#path("disks"), { recursive: true });
    for (const [name, text] of Object.entries(nodeFiles(vm, kubeconfig, this.#podSubnet))) {
      const file = this.#path("root/etc", name);
      mkdirSync(dirname(file), { recursive: true });
      writeFileSync(file, text);
    }
  }

  setState(state: GuestState): void {
    if (!this.#cgroup) {
      if (state === "running") this.#start();
    } else if (state === "running") this.#cgroup.thaw();
    else if (state === "frozen") this.#cgroup.freeze();
    else this.#cutPower(this.#cgroup);
  }

  setDisks(handles: string[]): void {
    for (const [handle, disk] of this.#disks) {
      if (handles.includes(handle)) continue;
      if (this.#cgroup) disk.shutDown(this.#site.disktool, this.#pid);
      disk.unplug();
      this.#disks.delete(handle);
    }
    for (const handle of handles.filter((each) => !this.#disks.has(each))) {
      this.#disks.set(handle, new PluggedDisk(this.#site.imageOf(handle), this.#path("disks", handle)));
    }
  }

  /** From the kernel's own table. The first is the staging mount. */
  mountsOf(handle: string): string[] {
    return (this.#cgroup && this.#disks.get(handle)?.mountsOf(this.#pid)) ?? [];
  }

  /** Makes the volume's unstaging fail, as a stray process would, until the result is called. */
  keepBusy(handle: string): () => void {
    const descriptor = openSync(this.mountsOf(handle)[0]!, "r");
    return () => closeSync(descriptor);
  }

  #start(): void {
    const cgroup = (this.#cgroup = this.#site.cgroup.child(`${this.name}-boot-${++this.#boots}`));
    const [inside, outside] = [debianEnv("/opt/debian"), debianEnv(DEBIAN)];
    const env = {
      PATH: `${inside.PATH}:${outside.PATH}`,
      LD_LIBRARY_PATH: `${inside.LD_LIBRARY_PATH}:${outside.LD_LIBRARY_PATH}`,
      NAME: this.name,
      ROOT: this.#path("root"),
      DISKS: this.#path("disks"),
      DEBIAN,
      IMAGES: this.#site.images,
      KUBELET: realpathSync(findTool("kubelet")),
      CGROUPS: Object.entries(cgroup.folders)
        .map((pair) => pair.join(" "))
        .join("\n"),
      LINK: this.#link,
      ADDRESS: this.address,
      GATEWAY: `10.77.${this.#index}.1`,
      POD_SUBNET: this.#podSubnet,
    };
    const boot = (this.boot = new Child("/bin/sh", [join(import.meta.dirname, "boot.sh"), "enter"], { env }));
    void boot.exited.then(({ stderr }) => {
      if (this.#cgroup === cgroup) throw new Error(`${this.name} has stopped by itself:\n${stderr.slice(-4000)}`);
    });
  }

  #cutPower(cgroup: Cgroup): void {
    this.cutAt = performance.now();
    cgroup.freeze();
    for (const disk of this.#disks.values()) disk.shutDown(this.#site.disktool, this.#pid);
    // Before the kill, so that no connection is closed politely.
    execFileSync("ip", ["link", "delete", this.#link]);
    this.#cgroup = undefined;
    cgroup.kill();
  }

  /** It waits outside the node's PID namespace, but shares its mounts and its root. */
  get #pid(): number {
    return this.boot!.process.pid!;
  }

  get #link(): string {
    return `node${this.#index}`;
  }

  get #podSubnet(): string {
    return `10.78.${this.#index}.0/24`;
  }

  #path(...parts: string[]): string {
    return join(this.#site.directory, this.name, ...parts);
  }
}
