/** The host that an inspection names. Pure. */
import type { VmHost } from "../../src/provider/interface.ts";
import { lastThatRan } from "./boots.ts";
import type { Trust } from "./config.ts";
import { fencedBy } from "./launcher-proof.ts";
import { DENIED } from "./port.ts";
import type { Judged, Snapshot } from "./types.ts";

/**
 * Where the VM runs or last ran, unless another host's silence is what keeps it from being proven off. `inPlay` are
 * the hosts that may still run a qemu of it: what becomes of any other is not this VM's concern.
 */
export function vmHostOf(
  snapshot: Snapshot,
  { judged, hosts: inPlay }: { judged: readonly Judged[]; hosts: readonly string[] },
  running: boolean,
  trust: Trust,
): VmHost | undefined {
  const describe = (name: string): VmHost => {
    const host = inPlay.includes(name) ? snapshot.host(name) : DENIED;
    return host === DENIED || host?.ready ? { name } : { name, lost: true, fencedBy: fencedBy(host, trust) };
  };
  const boot = lastThatRan(snapshot.boots.filter(({ owner }) => owner !== undefined));
  const name = snapshot.vmi?.host ?? boot?.host ?? boot?.processes.find(({ unused }) => !unused)?.host;
  const home = name === undefined ? undefined : describe(name);
  if (running || (home?.lost && home.fencedBy === undefined)) return home;
  const unproven = judged.flatMap(({ process, standing }) => (standing.ended ? [] : process.host));
  const hosts = unproven.sort().map(describe);
  return hosts.find(({ lost }) => lost) ?? home;
}
