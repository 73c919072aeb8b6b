/** What a process costs, as Linux counts it. */
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { cpus } from "node:os";
import type { Child } from "../lab/process.ts";

/** The unit of /proc/PID/stat on every architecture that Node.js runs on. */
const TICKS_PER_SECOND = 100;

export function usageOf({ process: { pid } }: Child) {
  const status = readFileSync(`/proc/${pid}/status`, "utf8");
  const mebibytes = (key: string) => Number(new RegExp(`^${key}:\\s*(\\d+) kB`, "m").exec(status)![1]) / 1024;
  const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
  const [user, system] = stat
    .slice(stat.lastIndexOf(")") + 2)
    .split(" ")
    .slice(11, 13);
  return {
    residentMiB: mebibytes("VmRSS"),
    peakMiB: mebibytes("VmHWM"),
    cpuSeconds: (Number(user) + Number(system)) / TICKS_PER_SECOND,
  };
}

export function socketsOf({ process: { pid } }: Child): number {
  const isSocket = (fd: string) => {
    try {
      return readlinkSync(`/proc/${pid}/fd/${fd}`).startsWith("socket:");
    } catch {
      // It was closed meanwhile.
      return false;
    }
  };
  return readdirSync(`/proc/${pid}/fd`).filter(isSocket).length;
}

/** Summed over the cores, since the machine started. */
export function machineCpuSeconds(): number {
  return cpus().reduce((sum, { times: { user, nice, sys, irq } }) => sum + user + nice + sys + irq, 0) / 1000;
}
