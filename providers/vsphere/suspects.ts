/**
 * R2: a VM that vSphere HA has taken from a cut-off host looks like one that has stopped, and the watch may have missed
 * its move to that host. So a host that HA has lost is a suspect for each VM that was on it, or that went off in the
 * same update or gap of the watch, until it lets go. A VM that ran on elsewhere, or was off before, is clear of it.
 */
import type { HostFacts, VmFacts } from "./model.ts";

export const mayRun = ({ connection, power }: VmFacts): boolean =>
  connection === "disconnected" || (power !== undefined && power !== "poweredOff");

interface Hosts {
  lost: readonly HostFacts[];
  hasLetGo(host: string): boolean;
  vmsOn(host: string): string[];
}

/** VMs go by their id, and hosts by their reference. */
export class Suspects {
  readonly #byHost = new Map<string, { haState: string | undefined; vms: Set<string> }>();
  /** What this update has shown off or gone, and whether it had been out of sight until then. */
  readonly #wentOff = new Map<string, boolean>();

  of(id: string): string[] {
    return [...this.#byHost].flatMap(([host, { vms }]) => (vms.has(id) ? host : []));
  }

  changed(id: string, before: VmFacts | undefined, now: VmFacts | undefined): void {
    if (now && mayRun(now)) this.#wentOff.delete(id);
    else if (!before || !now || mayRun(before) || before.host !== now.host)
      this.#wentOff.set(id, !before || this.#wentOff.get(id) === true);
  }

  clear(id: string): void {
    for (const { vms } of this.#byHost.values()) vms.delete(id);
  }

  /**
   * Ends an update. A host that was lost before may have been back meanwhile, if there was a gap or its HA state has
   * changed. Gives the VMs that went off, and those whose suspect has let go.
   */
  caughtUp(hosts: Hosts, afterGap: boolean): { wentOff: string[]; released: string[] } {
    const released: string[] = [];
    for (const [host, suspect] of this.#byHost) {
      if (hosts.lost.some(({ id }) => id === host)) continue;
      suspect.haState = undefined;
      if (suspect.vms.size > 0 && !hosts.hasLetGo(host)) continue;
      released.push(...suspect.vms);
      this.#byHost.delete(host);
    }
    const wentOff = [...this.#wentOff.keys()];
    for (const { id: host, haState } of hosts.lost) {
      const known = this.#byHost.get(host);
      const unchanged = !afterGap && known?.haState === haState;
      const added = unchanged ? wentOff.filter((id) => this.#wentOff.get(id)) : [...wentOff, ...hosts.vmsOn(host)];
      const vms = known?.vms ?? new Set();
      for (const id of added) vms.add(id);
      this.#byHost.set(host, { haState, vms });
    }
    this.#wentOff.clear();
    return { wentOff, released };
  }
}
