import { parseSelector } from "../../src/kube/selector.ts";
import type { Provider, ProviderContext } from "../../src/provider/interface.ts";
import { ConfigError } from "../../src/support/errors.ts";
import { KubePort } from "./client.ts";
import type { KubeVirtConfig } from "./config.ts";
import { KubeVirtProvider } from "./provider.ts";
import { loadTarget, type Target } from "./target.ts";

export async function connect(entry: KubeVirtConfig, context: ProviderContext): Promise<Provider> {
  const config = { ...entry, byFlags: context.byFlags };
  const selector = parseSelector(config.vmSelector);
  if (!selector) throw new ConfigError(`Provider ${config.name}: write vmSelector as a label selector, such as a=b.`);
  const load = (): Promise<Target> => loadTarget(config, context.sources, context.deadlineMs);
  return new KubeVirtProvider(config, new KubePort(await load(), load, selector, context), context);
}
