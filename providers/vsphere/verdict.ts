/** The decision table: from one read of a VM to its state. Pure, and the first match wins. */
import { benign, type Cause, type Doubt, NO_POSITIVE_CONTROL, type Verdict } from "../../src/provider/interface.ts";
import { CHECK, confirmFenced } from "../../src/provider/remedies.ts";
import { unknown } from "../../src/provider/unknown.ts";
import { durationInWords } from "../../src/support/duration.ts";
import { clip } from "../../src/support/text.ts";
import { unreadable } from "./identity.ts";
import { hostInDoubt, isSound, lostHost } from "./lost-host.ts";
import type { HostFacts, VmFacts, VmReading } from "./model.ts";
import { mayStartVm } from "./task-kinds.ts";

/** The watch does not report the end of a task, nor what lies outside a VM. */
export const TASK_RECHECK_MS = 500;
const SCAN_RECHECK_MS = 15_000;
export const CHECK_SCOPE = `Check the vCenter, datacenters and permissions with ${CHECK}.`;

const orConfirm = (vm: string): string => `Or make sure that the node's VM is off, then run ${confirmFenced(vm)}.`;

/** Off, with nothing that could make that a stale or passing reading. It is a stop once it has lasted. */
export function looksOff(reading: VmReading): boolean {
  return judgeVm(reading, 0).state === "stopped";
}

/** `settleInMs` is how much longer the VM must look off. */
export function judgeVm(reading: VmReading, settleInMs: number): Verdict {
  const { vm, host } = reading;
  const evidence = [
    `VM ${vm.name} is ${vm.power ?? "in no power state"} and ${vm.connection ?? "in no connection state"}.`,
    host ? `Its host ${host.name} is ${host.connection ?? "in no connection state"}.` : "Its host can't be read.",
  ];
  const doubt = doubtOfPowerState(reading);
  if (doubt) return unknown(doubt, evidence);

  const running = (reason: string, how: string): Verdict => {
    const remedy =
      vm.power === "suspended" ? "Resume the VM, or power it off." : "Power the VM off if its guest is hung.";
    return { state: "running", evidence, reason, message: `VM ${vm.name} is ${how}.`, remedy };
  };
  if (vm.power === "poweredOn") return running("VmRunning", "running");
  if (vm.power === "suspended") return running("VmSuspended", "suspended, and can resume with its mounts");
  if (vm.power !== "poweredOff") return unknown(unreadable(vm), evidence);
  if (reading.tasks.some(mayStartVm)) return unknown(taskUnderWay(`VM ${vm.name} shows as off`), evidence);
  if (!host) {
    const message = `VM ${vm.name} shows as off, but this account can't see whether its host is connected.`;
    const remedy = `Grant Read-only on the hosts. ${orConfirm(vm.name)}`;
    return unknown({ reason: "HostUnreadable", message, remedy, fenceable: true }, evidence);
  }
  if (settleInMs > 0) return settling(`VM ${vm.name} has only just been seen off.`, settleInMs, evidence);
  evidence.push("It has stayed so, with no power or migration task.");
  return { state: "stopped", evidence, reason: "VmStopped", message: `VM ${vm.name} is powered off.`, remedy: "" };
}

/** Why the power state that vCenter shows may not be the VM's. */
function doubtOfPowerState({ vm, host, tasks }: VmReading): Doubt | undefined {
  if (vm.faultTolerance !== undefined && vm.faultTolerance !== "notConfigured") {
    const message = `VM ${vm.name} has Fault Tolerance, so a secondary can take over.`;
    return { reason: "FaultTolerant", message, remedy: "Turn Fault Tolerance off for node VMs." };
  }
  if (vm.failingOver) {
    const message = `vSphere HA is restarting VM ${vm.name}, which will come back with its disks.`;
    return {
      reason: "HaRestarting",
      message,
      remedy: "If that lasts, see the cluster's vSphere HA events for why the VM does not start.",
      settling: true,
    };
  }
  if (host ? host.connection !== "connected" : vm.connection === "disconnected") {
    // It may already run on the host that it was moving to.
    if (tasks.some(mayStartVm)) return taskUnderWay(`VM ${vm.name} is on a lost host`);
    return lostHost(host, vm.name);
  }
  if (vm.connection === "orphaned") {
    const message = `VM ${vm.name} is not registered on the host where vCenter expects it, and may run on another.`;
    const remedy = "Register the VM again, or remove it from the inventory once it is known to be off.";
    return { reason: "VmOrphaned", message, remedy };
  }
  // A VM always has a disk or at least a controller, so no list at all means that it was not read.
  if (vm.connection !== "connected" || !vm.uuid || !vm.disks) return unreadable(vm);
  return host && !isSound(host) ? hostInDoubt(host) : undefined;
}

function taskUnderWay(seen: string): Doubt {
  const message = `${seen}, but a power or migration task is under way.`;
  const remedy = "If the task hangs, cancel it in vCenter.";
  return { reason: "TaskUnderWay", message, remedy, settling: true, recheckInMs: TASK_RECHECK_MS };
}

/**
 * A VM that we saw, whose object vCenter now says does not exist, and whose UUID no vCenter knows. `confirmed`: a person
 * said that it was off while its host was lost, and that word stands.
 */
export function judgeDeleted(
  name: string,
  lastHost: HostFacts | undefined,
  settleInMs: number,
  confirmed = false,
): Verdict {
  const evidence = [`vCenter says that VM ${name} does not exist, and no VM has its UUID.`];
  // Taking a dead host out of the inventory takes its VMs along, running or not.
  if (isSound(lastHost)) evidence.push(`Its last host ${lastHost.name} is connected.`);
  else if (confirmed) evidence.push("It was confirmed to be off, and its host has not been heard from since.");
  else return unknown({ ...lostHost(lastHost, name), recheckInMs: SCAN_RECHECK_MS }, evidence);
  return settleInMs > 0 ? settling(`VM ${name} has only just gone.`, settleInMs, evidence) : gone(name, evidence);
}

export interface Scan {
  vms: readonly VmFacts[];
  hosts: readonly HostFacts[];
  /** Why we know that this is the right place to miss the VM in. */
  control: string | undefined;
  /** A VM outside the configured datacenters has the UUID. */
  elsewhere: boolean;
  /** We know neither the VM's UUID nor which disks its volumes are. */
  onlyName?: boolean;
}

/** What speaks against a VM that we never saw being gone. */
export function objectionToAbsence(name: string, scan: Scan, nodeExists: boolean, trust: boolean): Verdict | undefined {
  const doubt = (reason: string, message: string, remedy: string, fenceable?: boolean): Verdict =>
    unknown({ reason, message: clip(message), remedy, fenceable, recheckInMs: SCAN_RECHECK_MS });
  if (scan.elsewhere) return unknown({ ...outsideDatacenters(name), recheckInMs: SCAN_RECHECK_MS });
  if (scan.control === undefined) {
    const message = `No VM fits ${name}, but nothing else of this cluster was found either, so this may be the wrong place.`;
    return doubt(NO_POSITIVE_CONTROL, message, CHECK_SCOPE);
  }
  if (nodeExists) {
    const message = `No VM fits ${name}, but a permission could be hiding it, and its Node still exists.`;
    return doubt(
      "VmNotFound",
      message,
      "Grant Read-only on the VM. If it has been deleted, run `kubectl delete node NODE`.",
      true,
    );
  }
  if (scan.onlyName) {
    const message = `No VM is named ${name}, but a VM can have any name, and its volumes can't be looked for.`;
    return doubt(
      "VmNotFound",
      message,
      `Make sure that the VM is off or deleted, then run ${confirmFenced(name)}.`,
      true,
    );
  }
  const blind = scan.vms.find((vm) => !vm.uuid || vm.connection === "inaccessible" || vm.connection === "invalid");
  if (blind) {
    const message = `No VM fits ${name}, but VM ${blind.name} can't be read and might be it.`;
    return doubt("VmUnreadable", message, `Restore or unregister that VM. ${orConfirm(name)}`, true);
  }
  const silent = scan.hosts.filter((host) => host.connection !== "connected").map((host) => host.name);
  if (silent.length > 0) {
    const message = `We never saw where the VM ran, and these hosts are silent: ${silent.toSorted().join(", ")}.`;
    const remedy = `Bring them back. ${orConfirm(name)}`;
    return doubt("SilentHost", message, remedy, true);
  }
  if (scan.hosts.length > 0 || trust) return undefined;
  const message = `No VM fits ${name}, but this account can see no host.`;
  return doubt(
    "HostsUnreadable",
    message,
    `Grant Read-only on the hosts, or set trustAbsence. ${orConfirm(name)}`,
    true,
  );
}

/** `pending` is from the absence timer. */
export function judgeAbsent(name: string, control: string, graceMs: number, pending: Doubt | undefined): Verdict {
  const evidence = [`No VM fits ${name}, and no VM is unreadable and no host silent.`, control];
  if (pending) return unknown(pending, evidence);
  return gone(name, [...evidence, `Two reads ${durationInWords(graceMs)} apart agree.`]);
}

export function outsideDatacenters(name: string): Cause {
  return {
    reason: "OutsideDatacenters",
    message: `VM ${name} exists, but outside the configured datacenters.`,
    remedy: "Add its datacenter to vsphere.conf.",
  };
}

/** vCenter runs one task at a time on a VM. */
export function busyWith({ vm, tasks }: VmReading): Cause | undefined {
  if (tasks.length === 0) return undefined;
  const kinds = [...new Set(tasks.map(({ kind }) => kind || "unnamed"))].toSorted();
  return {
    reason: "TaskUnderWay",
    message: clip(`A task is queued or running on VM ${vm.name}: ${kinds.join(", ")}.`),
    remedy: "Wait for it, or cancel it in vCenter.",
  };
}

function settling(message: string, recheckInMs: number, evidence: string[]): Verdict {
  const remedy = "Nothing: that counts once it has lasted a moment.";
  return unknown({ reason: "Settling", message, ...benign(remedy), settling: true, recheckInMs }, evidence);
}

function gone(name: string, evidence: string[]): Verdict {
  return { state: "gone", evidence, reason: "VmGone", message: `VM ${name} no longer exists.`, remedy: "" };
}
