/** The three things that overrule a provider's verdict: a heartbeat, another holder of the disks, and `confirmFenced`. */
import { heardBetween, type Kubelet } from "../cluster/heartbeats.ts";
import type { Request } from "../cluster/nodevm.ts";
import type { Cause, Inspection } from "../provider/interface.ts";
import { isDown } from "./predicates.ts";
import { because } from "./reasons.ts";
import { LATE_HEARTBEAT_MS } from "./settings.ts";
import type { ObservedVm } from "./types.ts";

/** Since when this boot has been seen down, and the heartbeat's mark once no heartbeat could still be in flight. */
export interface SeenDown {
  boot: string;
  since: number;
  mark?: string;
}

export interface Heard {
  kubelet: Kubelet;
  fresh: boolean;
  at: number;
  /** The last heartbeat as known before the provider was asked, and as read after. */
  marks: { before: string; after: string };
}

export function unknownVm(cause: Cause, earlier: readonly string[] = []): Inspection {
  return { ...cause, state: "unknown", evidence: [...earlier, cause.message], incarnation: "", memory: undefined };
}

export function nextSeenDown(vm: ObservedVm, { fresh, at, marks }: Heard, last?: SeenDown): SeenDown | undefined {
  if (!fresh || !vm.identity) return last;
  if (!isDown(vm)) return undefined;
  const boot = `${vm.identity.id}/${vm.inspection.incarnation}`;
  if (last?.boot !== boot) return { boot, since: at };
  return last.mark === undefined && at - last.since >= LATE_HEARTBEAT_MS ? { ...last, mark: marks.after } : last;
}

/** Confirms a match that runs beside heartbeats, and discredits one whose kubelet is heard while it is down. */
export function withMatchChecked(vm: ObservedVm, heard: Heard, last: SeenDown | undefined): ObservedVm {
  const { identity, inspection } = vm;
  const { kubelet, fresh, marks } = heard;
  if (!identity) return vm;
  // A cache that lags behind a stop must not clear the contradiction.
  if (inspection.state === "running" && (fresh || !identity.contradicted)) {
    const confirmed = identity.confirmed || kubelet.state === "beating" || undefined;
    return { identity: { ...identity, confirmed, contradicted: undefined }, inspection };
  }
  // Both marks come from reads, so a watch that delivers an old heartbeat late proves nothing.
  const mark = fresh && nextSeenDown(vm, heard, last) === last ? last?.mark : undefined;
  const contradicted = identity.contradicted || (mark !== undefined && heardBetween(mark, marks.before));
  if (!contradicted) return vm;
  return {
    identity: { ...identity, confirmed: undefined, contradicted: true },
    inspection: unknownVm(because.wrongMatch(identity.name), inspection.evidence),
  };
}

/** The provider found no such VM, or none that it can reach. */
export function isNotFound({ inspection: { state, fenceable, disks } }: ObservedVm): boolean {
  return state === "gone" || (fenceable === true && disks?.length === 0);
}

/** R2: we may have looked by the wrong key, if a VM that is no other Node's holds one of this node's volumes. */
export function withOtherHolder(vm: ObservedVm, holder: string | undefined): ObservedVm {
  const { identity, inspection } = vm;
  if (!identity || holder === undefined) return vm;
  const doubted = unknownVm(because.volumeOnOtherVm(identity.name, holder), inspection.evidence);
  return { identity, inspection: { ...doubted, memory: inspection.memory } };
}

/** `confirmFenced` stands in for a proof that the provider can't give because the VM's host is out of reach. */
export function withConfirmFenced(vm: ObservedVm, request: Request | undefined): ObservedVm {
  const { identity, inspection } = vm;
  const applies =
    inspection.state === "unknown" &&
    inspection.fenceable === true &&
    request?.confirmFenced === identity?.name &&
    request?.incarnation === inspection.incarnation;
  if (!applies) return vm;
  const cause = because.confirmedFenced(request.caller, identity?.name ?? "");
  const evidence = [...inspection.evidence, cause.message];
  const { fenceable: _fenceable, settling: _settling, ...rest } = inspection;
  const host = inspection.host && { ...inspection.host, fencedBy: request.caller };
  return { identity, inspection: { ...rest, ...cause, host, state: "stopped", evidence }, proof: inspection };
}
