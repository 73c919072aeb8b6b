import { execFileSync } from "node:child_process";
import { closeSync, fstatSync, openSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { run } from "../lab/process.ts";

/** A volume's data: ext4 in a file. */
export async function formatImage(image: string): Promise<void> {
  await run("mkfs.ext4", ["-q", "-b", "4096", image, "128M"]);
}

/** One attachment of an image. Each has a loop device of its own, so that two nodes never share a page cache. */
export class PluggedDisk {
  readonly #image: string;
  readonly #file: string;
  readonly #descriptor: number;
  /** As `major:minor`. */
  readonly #number: string;

  /** The device appears as `file`. */
  constructor(image: string, file: string) {
    const device = execFileSync("losetup", ["--find", "--show", image], { encoding: "utf8" }).trim();
    this.#image = image;
    this.#file = file;
    this.#descriptor = openSync(device, "r");
    // On an open device this takes effect at the last close, so the kernel frees it however we end.
    execFileSync("losetup", ["--detach", device]);
    const { rdev } = fstatSync(this.#descriptor);
    this.#number = `${(rdev >> 8) & 0xfff}:${(rdev & 0xff) | ((rdev >> 12) & ~0xff)}`;
    execFileSync("mknod", [file, "b", ...this.#number.split(":")]);
  }

  /** Where it is mounted in this process's namespace, oldest first, as paths that lead there from ours. */
  mountsOf(pid: number): string[] {
    const mounts = readFileSync(`/proc/${pid}/mountinfo`, "utf8").split("\n");
    return mounts
      .map((line) => line.split(" "))
      .filter((fields) => fields[2] === this.#number)
      .map((fields) => join(`/proc/${pid}/root`, fields[4]!));
  }

  /** Loses all that its filesystem has not synced. A mere kill would unmount it cleanly. */
  shutDown(disktool: string, pid: number): void {
    const [mount] = this.mountsOf(pid);
    if (mount) execFileSync(disktool, ["shutdown", mount, this.#image]);
  }

  unplug(): void {
    rmSync(this.#file);
    closeSync(this.#descriptor);
  }
}
