import { existsSync, mkdirSync, readdirSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { eventually } from "../lab/wait.ts";

const MOUNT = "/sys/fs/cgroup";
const V2 = "unified";
const KUBELET_NEEDS = ["cpu", "cpuset", "memory", "pids"];
const FREEZE_TIMEOUT_MS = 60_000;

const read = (...path: string[]) => readFileSync(join(...path), "utf8").trim();

/** One cgroup of ours: a folder in each v1 hierarchy, or one folder under v2. */
export class Cgroup {
  /** By the hierarchy's name. */
  readonly folders: Record<string, string>;

  constructor(folders: Record<string, string>) {
    this.folders = folders;
  }

  /** A new one, as near to this process's own as it can be, so that any limits on that go on holding. */
  static create(name: string): Cgroup {
    const lines = read("/proc/self/cgroup").matchAll(/^\d+:(?:name=)?([^:]*):(.*)$/gm);
    const own = [...lines].map(([, hierarchy, path]) => [hierarchy!, join(MOUNT, hierarchy!, path!)] as const);
    if (existsSync(join(MOUNT, "cgroup.controllers"))) {
      return new Cgroup({ [V2]: delegating(own.find(([hierarchy]) => hierarchy === "")![1]) }).child(name);
    }
    const mounted = own.filter(([hierarchy, folder]) => hierarchy !== "" && existsSync(folder));
    if (!mounted.some(([hierarchy]) => hierarchy === "freezer")) {
      throw new Error(`This process's freezer cgroup is not under ${MOUNT}. Run this outside a container.`);
    }
    return new Cgroup(Object.fromEntries(mounted)).child(name);
  }

  get version(): 1 | 2 {
    return V2 in this.folders ? 2 : 1;
  }

  child(name: string): Cgroup {
    const folders = Object.entries(this.folders).map(([hierarchy, parent]) => {
      const folder = join(parent, name);
      mkdirSync(folder);
      // Under v1, a cpuset is born empty and accepts no process.
      for (const file of hierarchy === "cpuset" ? ["cpuset.cpus", "cpuset.mems"] : []) {
        writeFileSync(join(folder, file), read(parent, file));
      }
      return [hierarchy, folder];
    });
    return new Cgroup(Object.fromEntries(folders));
  }

  /** Lets its children use its controllers. Under v2 it can then hold no process itself. */
  delegate(): this {
    if (this.version === 1) return this;
    const controllers = read(this.#freezer, "cgroup.controllers").replaceAll(/\S+/g, "+$&");
    writeFileSync(join(this.#freezer, "cgroup.subtree_control"), controllers);
    return this;
  }

  /** Blocks until every process has stopped, because `Physics` is synchronous. */
  freeze(): void {
    const deadline = performance.now() + FREEZE_TIMEOUT_MS;
    for (;;) {
      this.#setFrozen(this.#freezer, true);
      const state = read(this.#freezer, this.version === 1 ? "freezer.state" : "cgroup.events");
      if (/^(FROZEN|frozen 1)$/m.test(state)) return;
      if (performance.now() > deadline) throw new Error(`${this.#freezer} does not freeze.`);
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
    }
  }

  thaw(): void {
    this.#setFrozen(this.#freezer, false);
  }

  /** Under v1 a frozen process dies only when it is thawed. The signal comes first, so that it never runs again. */
  kill(): void {
    const folders = tree(this.#freezer);
    const pids = folders.flatMap((folder) => read(folder, "cgroup.procs").split("\n").map(Number));
    // An empty file, or a process of another PID namespace, reads as 0.
    for (const pid of pids.filter((each) => each > 0)) {
      try {
        process.kill(pid, "SIGKILL");
      } catch (error: any) {
        if (error.code !== "ESRCH") throw error;
      }
    }
    for (const folder of folders) this.#setFrozen(folder, false);
  }

  /** Ends every process in it, and removes it with all below it. */
  async remove(): Promise<void> {
    const attempt = () => {
      if (existsSync(this.#freezer)) this.kill();
      for (const folder of Object.values(this.folders).filter(existsSync).flatMap(tree)) rmdirSync(folder);
    };
    await eventually(attempt, { what: `${this.#freezer} to empty` });
  }

  get #freezer(): string {
    return this.folders[V2] ?? this.folders["freezer"]!;
  }

  #setFrozen(folder: string, frozen: boolean): void {
    if (this.version === 1) writeFileSync(join(folder, "freezer.state"), frozen ? "FROZEN" : "THAWED");
    else writeFileSync(join(folder, "cgroup.freeze"), frozen ? "1" : "0");
  }
}

/** Children come before their parents. */
function tree(folder: string): string[] {
  const children = readdirSync(folder, { withFileTypes: true }).filter((entry) => entry.isDirectory());
  return [...children.flatMap(({ name }) => tree(join(folder, name))), folder];
}

/** The nearest v2 cgroup that hands down what a kubelet needs. To make one do so would change what is not ours. */
function delegating(own: string): string {
  for (let folder = own; folder.startsWith(MOUNT); folder = dirname(folder)) {
    const offered = read(folder, "cgroup.subtree_control").split(" ");
    if (KUBELET_NEEDS.every((controller) => offered.includes(controller))) return folder;
  }
  const remedy = "Run: systemd-run --scope --property=Delegate=yes npm run e2e";
  throw new Error(`No cgroup above this process hands down ${KUBELET_NEEDS.join(", ")}. ${remedy}`);
}
