import type { Bridge } from "../bridge.ts";
import { KubeClient } from "../kube/client.ts";
import type { Connection } from "../kube/connection.ts";
import { systemClock } from "../support/clock.ts";
import type { Log } from "../support/log.ts";
import { EVENT_LIMITS, EventRecorder } from "./events.ts";

/** `bridge` is a function because a Bridge is built after its listeners. */
export function eventsOf(bridge: () => Bridge, connection: Connection, log: Log): EventRecorder {
  return new EventRecorder({
    client: new KubeClient(connection, EVENT_LIMITS),
    clock: systemClock,
    log,
    guard: () => bridge().election.assertLeading(),
    claimUid(via) {
      const { attachments, persistentVolumes } = bridge().context.cluster.cache;
      return persistentVolumes.get(attachments.get(via)?.persistentVolume ?? via)?.claimUid;
    },
  });
}
