/** From flags to a HostsConfig, the infra cluster's client and the sources of proof. */
import { workloadConnection, type WorkloadConnection } from "../config/kubeconfig.ts";
import type { ConfigFlags } from "../config/load.ts";
import { createSources } from "../config/sources.ts";
import { KubeClient } from "../kube/client.ts";
import { systemClock } from "../support/clock.ts";
import type { Log } from "../support/log.ts";
import { type HostsConfig, loadHostsConfig } from "./config.ts";
import { sourceTypes } from "./sources/index.ts";
import type { ProofSource } from "./sources/interface.ts";

export interface HostsSetup {
  config: HostsConfig;
  connection: WorkloadConnection;
  client: KubeClient;
}

/** Reads local files only. */
export async function loadHostsSetup(flags: ConfigFlags): Promise<HostsSetup> {
  const config = await loadHostsConfig(flags);
  const connection = await workloadConnection(flags);
  return { config, connection, client: new KubeClient(connection) };
}

/** Reads their Secrets, and makes no call to their equipment. */
export async function createProofSources(
  { config, client }: HostsSetup,
  log: Log,
  onCall?: (source: string, operation: string, failed: boolean) => void,
): Promise<Map<string, ProofSource>> {
  const context = { clock: systemClock, log, client, sources: createSources(client, process.cwd()) };
  const created = Object.entries(sourceTypes)
    .filter(([key]) => config.sources[key] !== undefined)
    .map(async ([key, type]): Promise<[string, ProofSource]> => [
      key,
      await type.create(config.sources[key], {
        ...context,
        onCall: (operation, _seconds, failed) => onCall?.(key, operation, failed),
      }),
    ]);
  return new Map(await Promise.all(created));
}
