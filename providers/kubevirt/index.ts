import type { ProviderType } from "../../src/provider/interface.ts";
import { ConfigError } from "../../src/support/errors.ts";
import { type KubeVirtConfig, schema } from "./config.ts";
import { KubePort } from "./client.ts";
import { KubeVirtProvider } from "./provider.ts";
import { parseSelector } from "../../src/kube/selector.ts";
import { loadTarget, type Target } from "./target.ts";

export type { KubeVirtConfig };

export const kubevirt: ProviderType<KubeVirtConfig> = {
  schema,
  async create(config, context) {
    const selector = parseSelector(config.vmSelector);
    if (!selector) throw new ConfigError(`Provider ${config.name}: write vmSelector as a label selector, such as a=b.`);
    const load = (): Promise<Target> => loadTarget(config, context.sources, context.deadlineMs);
    return new KubeVirtProvider(config, new KubePort(await load(), load, selector, context), context);
  },
};
