/**
 * Whoever can write to a cluster can write the config that is found there, so it must not reach into the operator's
 * machine. Nothing is judged by its text: files are refused here, and a kubeconfig where its connection is made.
 */
import type { Sources } from "../provider/interface.ts";
import { ConfigError } from "../support/errors.ts";

/** For providers that the operator did not name. */
export function untrustedSources(sources: Sources, mayReadFiles: boolean): Sources {
  return {
    ...sources,
    discovered: { mayReadFiles },
    async file(path) {
      if (mayReadFiles) return sources.file(path);
      throw new ConfigError(`${path} is not read, since it is the cluster that names this file, not you.`);
    },
  };
}
