/** `nodebridge fence`: a person's word that a host is off, given once for all its VMs. */
import { NODES } from "../../cluster/objects.ts";
import { loadSetup, withInstalled } from "../../config/load.ts";
import { providersOfFlags } from "../../config/provider-flags.ts";
import { namesHostsConfig } from "../../hosts/config.ts";
import { HostHeardError } from "../../hosts/manual-fence.ts";
import { type RawHost, slimHostNode } from "../../hosts/objects.ts";
import { DEFAULT_HOSTS_POLICY } from "../../hosts/policy/settings.ts";
import { loadHostsSetup } from "../../hosts/setup.ts";
import type { KubeClient } from "../../kube/client.ts";
import { ignoring } from "../../kube/errors.ts";
import { ConfigError } from "../../support/errors.ts";
import type { ExitStatus } from "../exit.ts";
import { reasonOf } from "../reason.ts";
import { unlessStopped } from "../stop.ts";
import { type FenceCall, FenceDialog, type FenceResult, hostHeard } from "./dialog.ts";
import { fenceInInfra } from "./infra.ts";
import { fenceInTenant } from "./tenant.ts";

export async function fence(call: FenceCall, host: string): Promise<ExitStatus> {
  if (host === "") throw new ConfigError("The host's name is empty. `nodebridge status -o wide` lists the hosts.");
  const dialog = new FenceDialog({ ...call, flags: { ...call.flags, reason: reasonOf(call.flags) } }, host);
  try {
    return dialog.finish(await fenceInEitherCluster(dialog));
  } catch (error) {
    if (error instanceof HostHeardError) return dialog.finish(hostHeard(error.message));
    throw error;
  }
}

async function fenceInEitherCluster(dialog: FenceDialog): Promise<FenceResult> {
  const { flags, stop } = dialog.call;
  if (await namesHostsConfig(flags)) {
    const { client, config } = await loadHostsSetup(flags);
    return fenceInInfra(dialog, client, config.policy);
  }
  const setup = await loadSetup(flags);
  const unconfigured = flags.config === undefined && providersOfFlags(flags).length === 0;
  if (unconfigured && (await unlessStopped(isKubeVirtHost(setup.client, dialog.host), stop))) {
    return fenceInInfra(dialog, setup.client, DEFAULT_HOSTS_POLICY);
  }
  return fenceInTenant(dialog, await unlessStopped(withInstalled(setup, flags), stop));
}

async function isKubeVirtHost(client: KubeClient, name: string): Promise<boolean> {
  const raw = await client.get<RawHost>(NODES, { name }).catch(ignoring("denied", "invalid"));
  return raw !== undefined && slimHostNode(raw, () => true).selected;
}
