import { createReadStream } from "node:fs";
import { resolve } from "node:path";
import { buffer } from "node:stream/consumers";
import type { KubeClient, KubeObject } from "../kube/client.ts";
import { isKubeError } from "../kube/errors.ts";
import type { ObjectRef, Sources } from "../provider/interface.ts";
import { decodeText } from "../support/decode.ts";
import { ConfigError, messageOf } from "../support/errors.ts";

const LARGEST_FILE_BYTES = 4 * 1024 * 1024;
const FILE_PROBLEMS: Record<string, string> = {
  ENOENT: "no such file. Check the path, or mount the file there",
  EACCES: "permission denied. Make it readable by the user that runs nodebridge",
  EISDIR: "it is a folder. Name the file inside it",
};

export async function readTextFile(path: string): Promise<string> {
  const fail = (problem: string): never => {
    throw new ConfigError(`Cannot read ${path}: ${problem}.`);
  };
  // A pipe has no size to ask for.
  const bytes = await buffer(createReadStream(path, { end: LARGEST_FILE_BYTES })).catch(
    (error: NodeJS.ErrnoException) => fail(FILE_PROBLEMS[error.code ?? ""] ?? messageOf(error)),
  );
  return bytes.length > LARGEST_FILE_BYTES ? fail("it is over 4 MiB. Check the path") : decodeText(bytes, path);
}

/** `home` is the cluster where the bridge's pod runs, or the workload cluster outside any pod. */
export function createSources(home: KubeClient, directory: string): Sources {
  async function data(kind: "Secret" | "ConfigMap", ref: ObjectRef): Promise<Record<string, string>> {
    const resource = { apiVersion: "v1", plural: `${kind.toLowerCase()}s` };
    const what = `${kind} ${ref.namespace}/${ref.name}`;
    try {
      const where = { namespace: ref.namespace, name: ref.name };
      const object = await home.get<KubeObject & { data?: Record<string, string> }>(resource, where);
      if (object) return object.data ?? {};
    } catch (error) {
      // An outage is no fault of the configuration.
      if (!isKubeError(error, "denied", "invalid")) throw error;
      throw new ConfigError(`Cannot read ${what}: ${error.message}. Grant "get" on it, or correct the reference.`);
    }
    throw new ConfigError(`${what} does not exist at ${home.connection.server}. Create it, or correct the reference.`);
  }

  return {
    async file(path) {
      const absolute = resolve(directory, path);
      return { text: await readTextFile(absolute), path: absolute };
    },
    async secret(ref) {
      const entries = Object.entries(await data("Secret", ref));
      return Object.fromEntries(entries.map(([key, value]) => [key, Buffer.from(value, "base64")]));
    },
    configMap: (ref) => data("ConfigMap", ref),
  };
}

/**
 * R12: whoever can write to a cluster can write the config that is found there, so it must not reach into the operator's
 * machine. Nothing is judged by its text: files are refused here, and a kubeconfig where its connection is made.
 */
export function discoveredSources(cluster: KubeClient, mayReadFiles: boolean): Sources {
  const sources = createSources(cluster, process.cwd());
  const file: Sources["file"] = async (path) => {
    if (mayReadFiles) return sources.file(path);
    throw new ConfigError(`${path} is not read, since it is the cluster that names this file, not you.`);
  };
  return { ...sources, file, discovered: { mayReadFiles } };
}
