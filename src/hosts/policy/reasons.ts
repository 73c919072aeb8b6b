/** Why nothing more is being done about a host, and what would end that. */
import { benign, type Cause } from "../../provider/interface.ts";
import { formatDuration } from "../../support/duration.ts";

const ifOff = (host: string): string => `Once you know that it is off: \`nodebridge fence ${host}\`.`;
const byHand = (host: string): string => `Look at the host, and power it off if it is hung. ${ifOff(host)}`;
const readsOn = (host: string): string => `Host ${host} is silent, but has power, so its VMs may be running.`;

const nothing = (reason: string, message: string): Cause => ({ reason, message, ...benign("") });
const spared = (reason: string, host: string, why: string): Cause => ({
  reason,
  message: `${readsOn(host)} ${why}`,
  remedy: byHand(host),
});

export const because = {
  healthy: nothing("Healthy", "Its kubelet is heard."),
  listening: nothing("AwaitingHeartbeat", "Its kubelet has not missed a heartbeat."),
  excluded: nothing("NotSelected", "It is outside hostSelector, or runs no virt-handler."),
  fenced: (by: string): Cause => nothing("Fenced", `It is off, says ${by}. Its VMs have been freed.`),
  freeing: (by: string, left: string): Cause => nothing("FreeingVms", `It is off, says ${by}. ${left}`),

  uncovered: (host: string): Cause => ({
    reason: "NoSourceOfProof",
    message: `No source of proof covers host ${host}.`,
    remedy: "Add its BMC to the config.",
  }),
  noSource: (host: string): Cause => ({
    reason: "NoSourceOfProof",
    message: `Host ${host} is silent, and no source can say whether it is off.`,
    remedy: ifOff(host),
  }),
  unproven: (host: string, cause: Cause): Cause => ({
    reason: cause.reason,
    message: `Host ${host} is silent, and is not proven off. ${cause.message}`,
    remedy: cause.benign ? cause.remedy : `${cause.remedy} ${ifOff(host)}`.trim(),
    benign: cause.benign,
  }),
  noBootId: (host: string): Cause => ({
    reason: "NoBootId",
    message: `Host ${host} is silent, and its Node has no boot ID that a fence could be tied to.`,
    remedy: "Bring the host back, or delete its Node once it is off.",
  }),
  handlerHeard: (host: string): Cause => ({
    reason: "HandlerHeard",
    message: `The kubelet of host ${host} is silent, but its virt-handler has been heard since, so its VMs may be running.`,
    remedy: `Start the kubelet on that host. ${ifOff(host)}`,
  }),

  poweredOn: (host: string): Cause => ({ reason: "HostPoweredOn", message: readsOn(host), remedy: byHand(host) }),
  awaitingForceOff: (host: string, afterMs: number): Cause =>
    spared(
      "AwaitingForceOff",
      host,
      `It is forced off once it is NotReady and has been silent for ${formatDuration(afterMs)}.`,
    ),
  cordoned: (host: string): Cause => spared("HostCordoned", host, "A cordoned host is never forced off."),
  controlPlane: (host: string): Cause => spared("ControlPlaneHost", host, "A control-plane host is never forced off."),
  ownHost: (host: string): Cause => spared("OwnHost", host, "This watcher runs on it."),
  tooManyUnhealthy: (host: string): Cause => ({
    reason: "TooManyUnhealthy",
    message: `${readsOn(host)} More hosts are unhealthy than maxUnhealthy allows, so none is forced off.`,
    remedy: `Look for a common cause, such as a switch. ${ifOff(host)}`,
  }),
  otherForceOff: (host: string, other: string): Cause =>
    nothing("AnotherForceOff", `${readsOn(host)} Host ${other} is being forced off first.`),
  forcingOff: (host: string): Cause => nothing("ForcingOff", `Host ${host} was told to power off, and still reads On.`),
  forceOffIgnored: (host: string): Cause =>
    spared("ForceOffIgnored", host, "It was told to power off, and has not. That is tried again."),

  observeOnly: (host: string, step: string): Cause => ({
    reason: "ObserveOnly",
    message: `Host ${host} is silent. The next step would be to ${step}, but this watcher only observes.`,
    remedy: `Set mode: recover. ${ifOff(host)}`,
  }),
  stepFailed: (step: string, error: string): Cause => ({
    reason: "StepFailed",
    message: `Could not ${step}: ${error}`,
    remedy: 'It is tried again. "nodebridge check" with this config lists any right that is missing.',
  }),
};

export const HOST_STEPS = {
  match: "record which equipment is the host's",
  withdraw: "take off a fence that the host has outlived",
  fence: "declare the host fenced",
  markNotReady: "mark the host NotReady",
  taint: "taint the host out-of-service (NoSchedule)",
  forceOff: "force the host off",
  forgetForceOff: "remove the record of the power-off",
  unplug: "unplug disks from a dead VM",
  deletePods: "delete pods of a dead VM",
  lift: "lift the fence",
};
