/** Why a BMC can't prove a death. Tenants may read these, so a BMC goes by its place in the config, not its address. */
import { benign, type Cause } from "../../../provider/interface.ts";
import { quoted } from "./replies.ts";
import { BmcError, type Fault } from "./wire.ts";

const CHECK = 'Run "nodebridge check" with this config, which lists each BMC and its systems.';
const TRY_AGAIN =
  "A changed username or password is tried at once. After a change on the BMC, restart watch-hosts: to keep the " +
  'account from being locked, it waits for over an hour. Each restart, and each "nodebridge check", costs one try.';

const REMEDIES: Record<Fault, (secret: string) => string> = {
  BmcUnreachable: () => "Check its address, its power, and the route to it from the pods of watch-hosts.",
  BmcTimeout: () => "Check its power, and the route to it from the pods of watch-hosts. If it is only slow, reset it.",
  BmcNotTrusted: (secret) =>
    `If the BMC's own console shows that thumbprint, set it as "thumbprint" in its entry. Or put its CA in Secret ${secret} as ca.crt, and use the name in its certificate.`,
  BmcLoginRefused: (secret) => `Correct username and password in Secret ${secret}, or the account. ${TRY_AGAIN}`,
  BmcLoginPaused: (secret) =>
    `Correct Secret ${secret}, or give the BMC that refused it a Secret of its own. ${TRY_AGAIN}`,
  BmcForbidden: (secret) =>
    `Give the account in Secret ${secret} the Login privilege, and ConfigureComponents for ForceOff. If its first password must be changed, change it.`,
  BmcBadReply: () => "Check that the address is a BMC's own, with Redfish turned on. If so, reset or update the BMC.",
};

export function faultOf({ name, secret }: { name: string; secret: string }, error: unknown): Cause {
  const { reason, message } = error instanceof BmcError ? error : new BmcError("BmcBadReply", "could not be read");
  return { reason, message: `BMC ${name} ${message}.`, remedy: REMEDIES[reason](secret) };
}

export const UUID_UNUSABLE: Cause = {
  reason: "BmcUuidUnusable",
  message: "The host's system UUID is missing or a placeholder, so no BMC can be matched to it.",
  remedy: "Give the machine a UUID of its own with its vendor's firmware tool, and reboot it.",
};

export const sharedByHosts = (other: string): Cause => ({
  reason: "BmcDuplicateUuid",
  message: `Host ${other} has the same system UUID, so no BMC can be matched to either.`,
  remedy: "If one Node is left over from an earlier install, delete it. Otherwise give each machine its own UUID.",
});

export const sharedBySystems = (bmcs: string[]): Cause => ({
  reason: "BmcDuplicateUuid",
  message: `Several systems have the host's UUID, on ${[...new Set(bmcs)].slice(0, 5).join(" and ")}.`,
  remedy: "If one BMC is listed under two addresses, remove one. Otherwise give each machine its own UUID.",
});

export const notMatched = (unread: string | undefined): Cause => ({
  reason: "BmcNotMatched",
  message: `No BMC has shown a system with the host's UUID.${unread ? ` ${unread}` : ""}`,
  remedy: `${unread ? "Mend that BMC, or add" : "Add"} the host's BMC under "redfish". ${CHECK}`,
});

export const NOT_MATCHED_YET: Cause = {
  reason: "BmcNotMatchedYet",
  message: "No system has yet been seen with its power on while the host was heard.",
  ...benign('It is matched while it is healthy. If it is dead, make sure that it is off, and run "nodebridge fence".'),
};

export const miswired = (bmc: string): Cause => ({
  reason: "BmcMiswired",
  message: `BMC ${bmc} read Off while the host was running, so it speaks for another machine, or is wrong.`,
  remedy:
    "Correct its address, or update its firmware and then remove the Node's annotation nodebridge.io/matched-redfish.",
});

export const systemChanged = (bmc: string): Cause => ({
  reason: "BmcSystemChanged",
  message: `BMC ${bmc} no longer shows the host's UUID on the system that was matched to it.`,
  remedy: `Check that its address still leads to this host's BMC. ${CHECK}`,
});

export const powerUnclear = (bmc: string, power: string | undefined): Cause => ({
  reason: "BmcPowerUnclear",
  message: `BMC ${bmc} gives ${power === undefined ? "no power state" : `the power state ${quoted(power)}`}.`,
  remedy: "Only Off is proof. If this lasts, reset the BMC.",
});

export const offButHeard = (bmc: string): Cause => ({
  reason: "BmcOffButHeard",
  message: `BMC ${bmc} reads Off, though the host was heard moments ago.`,
  remedy: "Unless the host has just lost power, check that this is its BMC.",
});

export const confirming = (bmc: string): Cause => ({
  reason: "BmcConfirming",
  message: `BMC ${bmc} has read Off once.`,
  ...benign("None: a second reading follows."),
});
