/** The decision table: from a snapshot of a VM to its state. Pure, and the first match wins. */
import { type Cause, NO_POSITIVE_CONTROL } from "../../src/provider/interface.ts";
import { CHECK } from "../../src/provider/remedies.ts";
import type { Trust } from "./config.ts";
import { outsideSelector } from "./identity.ts";
import { CONFIRM_FENCED, isFenced, standingOf, taintCommand } from "./launcher-proof.ts";
import { judgeLive } from "./live.ts";
import { isFinal, type Launcher, type Vmi } from "./model.ts";
import type { Doubt, Judged, Snapshot, Surroundings, Verdict } from "./types.ts";

export function judgeProcesses(snapshot: Snapshot, trust: Trust): Judged[] {
  const boots = snapshot.boots.filter(({ uid }) => uid !== snapshot.unstarted?.uid);
  return boots.flatMap((boot) =>
    boot.processes
      .filter(({ unused }) => !unused)
      .map((process) => {
        const pod = snapshot.launchers.find(({ uid }) => uid === process.uid);
        const context = { trust, now: snapshot.now, endingAt: boot.endingAt, superseded: boot !== snapshot.last };
        return { boot, process, pod, standing: standingOf(process, pod, snapshot.host(process.host), context) };
      }),
  );
}

/**
 * With no VMI, our record may be too thin to prove anything. `hosts`: this process missed the end of the last boot,
 * and so perhaps a migration or a later boot too, so no host at all may be silent. `all`: we know of no host, so the absence rule applies.
 */
export function scanNeeded({ vmi, last }: Snapshot): "hosts" | "all" | undefined {
  if (vmi || last?.vetted) return undefined;
  const used = last?.processes.filter(({ unused }) => !unused) ?? [];
  if (!last || used.length === 0) return "all";
  const sawEnd = last.version !== undefined && (last.finished ?? used.every(({ shown }) => shown === "terminated"));
  return sawEnd ? undefined : "hosts";
}

export function judge(snapshot: Snapshot, surroundings: Surroundings, trust: Trust): Verdict {
  const { label, vm, vmi, unstarted, last } = snapshot;
  const evidence = describe(snapshot);
  const unknown = (doubt: Doubt): Verdict => ({ state: "unknown", evidence, ...doubt });

  if ((vm ?? vmi ?? unstarted)?.selected === false)
    return { state: "unknown", evidence: [], ...outsideSelector(label, trust.vmSelector) };
  const judged = judgeProcesses(snapshot, trust);
  const doubts = judged.flatMap(({ standing }) => (standing.ended ? [] : [standing.doubt]));
  const { scan } = surroundings;
  if (scan?.doubt) doubts.push(scan.doubt);
  if (!vm && !vmi) {
    const answerable = surroundings.onRecord === true && !last?.moved && doubts.every((each) => each.fenceable);
    if (surroundings.control === undefined) return unknown(noControl(label, answerable));
    evidence.push(surroundings.control);
  }
  if (surroundings.namesake) return unknown(namesake(label));
  if (last?.moved) return unknown(movedAway(label));

  if (vmi && !isFinal(vmi)) {
    const own = judged.filter(({ boot }) => boot === last);
    const home = own.filter(({ process }) => process.host === vmi.host);
    const fenced = home.some(
      ({ standing, process }) => standing.ended === "fenced" || isFenced(snapshot.host(process.host), trust),
    );
    if (!fenced) return judgeLive(snapshot, vmi, judged, evidence);
    const target = own.find(
      ({ standing, pod }) =>
        standing.ended === undefined && !standing.doubt.fenceable && pod?.compute === "notTerminated",
    );
    if (target?.pod) return unknown(targetRemains(target.pod, vmi));
  }

  // `confirmFenced` stands in only if it answers every doubt, so any other doubt is the one to show.
  const firm = doubts.filter((each) => !each.fenceable);
  const doubt = firm.find((each) => !each.settling) ?? firm[0] ?? doubts[0];
  if (doubt) return unknown(doubt);

  const proofs = judged.flatMap(({ boot, standing }) => (boot === last && standing.ended ? [standing.evidence] : []));
  if (scan && !scan.doubt) proofs.push(...scan.evidence);
  evidence.push(...(proofs.length > 0 ? [...new Set(proofs)].sort() : ["Its last instance never reached a host."]));
  return vm
    ? { state: "stopped", evidence, reason: "VmStopped", message: `VM ${label} is stopped.`, remedy: "" }
    : { state: "gone", evidence, reason: "VmGone", message: `VM ${label} no longer exists.`, remedy: "" };
}

function describe({ label, vm, unstarted, vmi = unstarted }: Snapshot): string[] {
  const why = unstarted?.stalled === undefined ? "" : ` (${unstarted.stalled})`;
  const where = unstarted ? `, and no host has taken it${why}` : vmi?.host === undefined ? "" : ` on host ${vmi.host}`;
  return [
    vm ? `VirtualMachine ${label} has run strategy ${vm.runStrategy}.` : `VirtualMachine ${label} does not exist.`,
    vmi ? `Its instance ${vmi.uid} is ${vmi.phase || "new"}${where}.` : "It has no instance.",
  ];
}

const CHECK_NAMESPACE = `Check the provider's namespace and kubeconfig with ${CHECK}.`;

export function noControl(label: string, fenceable: boolean): Doubt {
  const orConfirm = ` If they are right, and the VM was deleted and is off, run ${CONFIRM_FENCED}.`;
  return {
    reason: NO_POSITIVE_CONTROL,
    message: `VM ${label} was not found, but neither was any of this cluster's volumes, so this may be the wrong place.`,
    remedy: CHECK_NAMESPACE + (fenceable ? orConfirm : ""),
    fenceable: fenceable || undefined,
  };
}

function namesake(label: string): Cause {
  return {
    reason: NO_POSITIVE_CONTROL,
    message: `Only its name ties VM ${label} to this node, and none of this cluster's volumes is beside it, so it may be another cluster's.`,
    remedy: `${CHECK_NAMESPACE} If they are right, any new volume of this cluster will show that, once it is attached.`,
  };
}

function movedAway(label: string): Cause {
  return {
    reason: "MigratedAway",
    message: `VM ${label} took part in a migration between clusters or namespaces, so its guest may run elsewhere.`,
    remedy: "Point the provider at where the VM lives now, and restart the VM there once.",
  };
}

function targetRemains({ name, host }: Launcher, vmi: Vmi): Doubt {
  return {
    reason: "MigrationTargetRemains",
    message: `Host ${vmi.host} is fenced, but the guest may have migrated to pod ${name} on host ${host}, which has not ended.`,
    remedy: `KubeVirt ends that pod once the fenced host's has gone. In the infra cluster: ${taintCommand(vmi.host)}.`,
  };
}
