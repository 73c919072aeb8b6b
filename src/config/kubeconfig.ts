import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { type Connection, inClusterConnection, kubeconfigConnection, runsInPod } from "../kube/connection.ts";
import { vetReplacement } from "../kube/rotation.ts";
import type { Document } from "../support/decode.ts";
import { ConfigError } from "../support/errors.ts";
import { readTextFile } from "./sources.ts";

export interface ClusterFlags {
  kubeconfig?: string;
  context?: string;
}

/** The workload cluster's connection, which follows its kubeconfig as that is rotated. */
export interface WorkloadConnection extends Connection {
  /** This is a pod that reaches the cluster by its own account, and so no operator's machine. */
  readonly ownAccount: boolean;
  /** Takes up changed credentials once the server has accepted them. Otherwise it throws and keeps the last. */
  reload(): Promise<void>;
}

/** `--kubeconfig`, else `KUBECONFIG`, else the pod's own account, else `~/.kube/config`. */
export async function workloadConnection(
  { kubeconfig, context }: ClusterFlags,
  pluginDeadlineMs?: number,
): Promise<WorkloadConnection> {
  const from = (paths: string[]): Promise<WorkloadConnection> => fromFiles(paths, context, pluginDeadlineMs);
  const listed = process.env["KUBECONFIG"]?.split(delimiter).filter(Boolean) ?? [];
  if (kubeconfig !== undefined) return from([kubeconfig]);
  if (listed.length > 0) {
    // kubectl skips a listed file that does not exist.
    const present = listed.filter((path) => existsSync(path));
    return from(present.length > 0 ? present : listed);
  }
  if (runsInPod() && context === undefined) {
    // It reads its token and CA anew by itself.
    return { ...inClusterConnection(), ownAccount: true, reload: async () => {} };
  }
  const usual = join(homedir(), ".kube", "config");
  if (existsSync(usual)) return from([usual]);
  throw new ConfigError(`No cluster to connect to: ${usual} does not exist. Pass --kubeconfig FILE or set KUBECONFIG.`);
}

async function fromFiles(paths: string[], context?: string, pluginDeadlineMs?: number): Promise<WorkloadConnection> {
  const read = (): Promise<Document[]> =>
    Promise.all(
      paths.map(async (name) => ({
        text: await readTextFile(name),
        origin: { name, directory: dirname(resolve(name)) },
      })),
    );
  const connect = (files: Document[]): Connection => kubeconfigConnection(files, context, pluginDeadlineMs);
  let files = await read();
  let current = connect(files);
  return {
    server: current.server,
    namespace: current.namespace,
    ownAccount: false,
    credentials: () => current.credentials(),
    async reload() {
      const now = await read();
      if (isDeepStrictEqual(now, files)) return;
      const next = connect(now);
      if (next.server !== current.server) {
        throw new ConfigError(`${paths.join(", ")} now names another server, ${next.server}. Restart to move there.`);
      }
      await vetReplacement(current, next);
      [files, current] = [now, next];
    },
  };
}
