/** R10: a guest that is heard shows that its host runs, though the infra cluster hears nothing of that host. */
import type { Cluster } from "../../cluster/cluster.ts";
import { heardBetween } from "../../cluster/heartbeats.ts";
import { beginRead } from "../../hosts/freshness.ts";
import { HostHeardError, type ManualFence, type Witness } from "../../hosts/manual-fence.ts";
import type { Clock } from "../../support/clock.ts";
import { messageOf, StaleError } from "../../support/errors.ts";

/** Writes that come this soon after a read share it, or each of many VMs would read every kubelet. */
const SHARED_MS = 1000;

export const guestHeard = (node: string, host: string): HostHeardError =>
  new HostHeardError(`Node ${node} runs on host ${host}, and its kubelet is heard.`);

/** `guests` have just been found silent. */
export function guestKubelets(
  { cluster, clock }: { cluster: Cluster; clock: Clock },
  fence: ManualFence,
  guests: readonly { node: string; vm: string }[],
): Witness {
  const { heartbeats } = cluster.cache;
  const silent = new Set(guests.map((guest) => ({ ...guest, mark: heartbeats.mark(guest.node) })));
  const isHeard = (node: string, mark: string): boolean =>
    heartbeats.of(node).state === "beating" || heardBetween(mark, heartbeats.mark(node));
  const heard = () => [...silent].filter(({ node, mark }) => isHeard(node, mark));

  const read: Witness = async () => {
    const assertFresh = beginRead(clock);
    await Promise.all(Array.from(silent, ({ node }) => cluster.readHeartbeat(node))).catch((error: unknown) => {
      // The workload cluster's API server may have lost a replica with the host.
      throw new StaleError(`The kubelets' heartbeats can't be read: ${messageOf(error)}`);
    });
    for (const guest of heard()) {
      // The VMs that were freed first are back while the last still wait.
      if (await fence.runsElsewhere(guest.vm)) silent.delete(guest);
      else throw guestHeard(guest.node, fence.host.name);
    }
    return () => {
      assertFresh();
      if (heard().length > 0) throw new StaleError("a guest was heard");
    };
  };
  let last: { at: number; guard: ReturnType<Witness> } | undefined;
  return () => {
    if (!last || clock.now() - last.at >= SHARED_MS) last = { at: clock.now(), guard: read() };
    return last.guard;
  };
}
