/**
 * R2: a VM that vSphere HA has taken from a cut-off host looks like one that has stopped, and the watch may have missed
 * its move to that host. So a host that HA calls down is a suspect for each VM that was on it, or that went off in the
 * same update or gap of the watch. A VM that ran on elsewhere, or was off before, is clear of it.
 */
import type { VmFacts } from "./model.ts";

export const mayRun = ({ connection, power }: VmFacts): boolean =>
  connection === "disconnected" || (power !== undefined && power !== "poweredOff");

/** VMs go by their id, and hosts by their reference. */
export class Suspects {
  readonly #vmsByHost = new Map<string, Set<string>>();
  /** What this update has shown off or gone, and whether it had been out of sight until then. */
  readonly #wentOff = new Map<string, boolean>();

  of(id: string): string[] {
    return [...this.#vmsByHost].flatMap(([host, vms]) => (vms.has(id) ? host : []));
  }

  changed(id: string, before: VmFacts | undefined, now: VmFacts | undefined): void {
    if (now && mayRun(now)) this.#wentOff.delete(id);
    else if (!before || !now || mayRun(before) || before.host !== now.host)
      this.#wentOff.set(id, !before || this.#wentOff.get(id) === true);
  }

  /** The disks' locks let a VM start only if it runs nowhere else. */
  started(id: string): void {
    for (const vms of this.#vmsByHost.values()) vms.delete(id);
  }

  /**
   * Ends an update. `afterGap`: a host that was down before may have been back meanwhile. Gives the VMs that went off,
   * and those whose suspect is down no longer.
   */
  caughtUp(
    down: readonly string[],
    vmsOn: (host: string) => string[],
    afterGap: boolean,
  ): { wentOff: string[]; released: string[] } {
    const back = [...this.#vmsByHost].filter(([host]) => !down.includes(host));
    for (const [host] of back) this.#vmsByHost.delete(host);
    const wentOff = [...this.#wentOff.keys()];
    for (const host of down) {
      const known = this.#vmsByHost.get(host);
      const added = known && !afterGap ? wentOff.filter((id) => this.#wentOff.get(id)) : [...wentOff, ...vmsOn(host)];
      if (!known || added.length > 0) this.#vmsByHost.set(host, new Set([...(known ?? []), ...added]));
    }
    this.#wentOff.clear();
    return { wentOff, released: back.flatMap(([, vms]) => [...vms]) };
  }
}
