import { Option } from "commander";
import type { ProviderType } from "../../src/provider/interface.ts";
import { type KubeVirtConfig, schema } from "./config.ts";
import { discover } from "./discover.ts";

export const kubevirt: ProviderType<KubeVirtConfig> = {
  names: ["KubeVirt", "Harvester"],
  schema,
  sourceKeys: ["kubeconfig", "secretRef", "configFile", "configMapRef"],
  flags: {
    kubeconfig: new Option("--kubevirt-kubeconfig <file>", "the KubeVirt infra cluster"),
    namespace: new Option("--kubevirt-namespace <name>", "the namespace of the VMs in it"),
  },
  nodeAnnotations: ["csi.kubevirt.io/"],
  discover,
  // Loaded on demand, since even `--help` loads this file.
  create: async (config, context) => (await import("./connect.ts")).connect(config, context),
};
