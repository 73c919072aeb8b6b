// Gets programs from the system's packages without installing them. The lists are our own, so it needs no root.
import { execFileSync, spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";

/** `work` must move away what it wants to keep: all else is in a scratch folder under `parent`. */
export function withApt(parent, work) {
  const cwd = mkdtempSync(join(parent, "apt-"));
  const own = ["-o", `Dir::State::Lists=${cwd}/lists`, "-o", `Dir::Cache=${cwd}`];
  const options = { cwd, encoding: "utf8", stdio: "pipe", env: { ...process.env, LC_ALL: "C" } };
  const apt = (...args) => execFileSync("apt-get", [...own, ...args], options);
  try {
    mkdirSync(join(cwd, "lists", "partial"), { recursive: true });
    // One broken source fails this, though the others may have all that we need.
    spawnSync("apt-get", [...own, "update"], options);
    work({
      has: (name) => spawnSync("apt-get", [...own, "download", "--print-uris", name], options).status === 0,
      /** These packages, and those that they depend on and this machine lacks. */
      withDependencies(names) {
        const plan = apt("install", "--simulate", "--no-install-recommends", ...names);
        return [...new Set([...names, ...[...plan.matchAll(/^Inst (\S+) \(/gm)].map((match) => match[1])])];
      },
      /** Gives the folder with their files. */
      unpack(names) {
        apt("download", ...names);
        const archives = readdirSync(cwd).filter((name) => name.endsWith(".deb"));
        for (const archive of archives) execFileSync("dpkg-deb", ["--extract", archive, "files"], options);
        return join(cwd, "files");
      },
    });
  } finally {
    rmSync(cwd, { recursive: true, force: true });
  }
}
