/** The registry of providers, by the `type` that a config file gives them. */
import type { ProviderEntry, ProviderType } from "../src/provider/interface.ts";
import { kubevirt } from "./kubevirt/index.ts";
import { vsphere } from "./vsphere/index.ts";

export const providerTypes: Readonly<Record<string, ProviderType<ProviderEntry>>> = { kubevirt, vsphere };
