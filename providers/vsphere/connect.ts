/** Builds the provider over real vCenters and the real workload cluster. */
import type { Provider, ProviderContext } from "../../src/provider/interface.ts";
import { ConfigError } from "../../src/support/errors.ts";
import { loadSettings } from "./config/load.ts";
import type { Settings } from "./config/settings.ts";
import type { VSphereConfig } from "./config/schema.ts";
import { VSphereProvider } from "./provider.ts";
import { loadCodec } from "./soap/codec.ts";
import { Session } from "./soap/session.ts";
import { SoapVCenter } from "./soap/vcenter.ts";
import { workloadOf } from "./workload.ts";

export async function loadCodecs(): Promise<ConstructorParameters<typeof Session>[1]> {
  const [vim25, vsan] = await Promise.all([
    loadCodec(new URL("./wsdl/vim25.wsdl", import.meta.url), "urn:vim25"),
    loadCodec(new URL("./wsdl/vsan.wsdl", import.meta.url), "urn:vsan"),
  ]);
  return { vim25, vsan };
}

export async function connect(config: VSphereConfig, context: ProviderContext): Promise<Provider> {
  const [first, codecs] = await Promise.all([loadSettings(config, context.sources), loadCodecs()]);
  const sessions = first.map((settings) => new Session(settings, codecs, context));
  const vCenters = sessions.map((session) => new SoapVCenter(session, context.clock));
  const scope = (all: Settings[]): string =>
    JSON.stringify(all.map(({ endpoint, datacenters }) => [endpoint, datacenters]));

  async function reload(): Promise<void> {
    const next = await loadSettings(config, context.sources);
    if (scope(next) !== scope(first)) {
      throw new ConfigError(
        `Provider ${config.name}: its vCenters or datacenters have changed. Restart nodebridge to take that up.`,
      );
    }
    await Promise.all(next.map(async (settings, index) => sessions[index]?.use(settings)));
  }
  const workload = workloadOf(context.workload, config.drivers);
  return new VSphereProvider(config, { vCenters, workload, reload }, context);
}
