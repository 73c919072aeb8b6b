/** Holds the provider's word against the kubelet's and the operator's. */
import { heardBetween, type Kubelet } from "../cluster/heartbeats.ts";
import type { Request } from "../cluster/nodevm.ts";
import type { Cause, Inspection } from "../provider/interface.ts";
import { isDown } from "./predicates.ts";
import type { ObservedVm } from "./types.ts";
import { LATE_HEARTBEAT_MS } from "./settings.ts";
import { because } from "./reasons.ts";
import type { NodeState } from "../controller/node-state.ts";

export interface Testimony {
  kubelet: Kubelet;
  fresh: boolean;
  at: number;
  /** The last heartbeat as known before the provider was asked, and as read after. */
  marks: { before: string; after: string };
}

export function unknownVm(cause: Cause): Inspection {
  return { ...cause, state: "unknown", evidence: [cause.message], incarnation: "", memory: undefined };
}

/** Confirms a match that runs beside heartbeats, and discredits one whose kubelet speaks while it is down. */
export function crossExamine(vm: ObservedVm, testimony: Testimony, session: NodeState): ObservedVm {
  const { identity, inspection } = vm;
  const { kubelet, fresh } = testimony;
  if (!identity) return vm;
  if (fresh && !isDown(vm)) session.lastWord = undefined;
  // A cache that lags behind a stop must not clear the contradiction.
  if (inspection.state === "running" && (fresh || !identity.contradicted)) {
    const confirmed = identity.confirmed || kubelet.state === "beating" || undefined;
    return { identity: { ...identity, confirmed, contradicted: undefined }, inspection };
  }
  const contradicted = identity.contradicted || (fresh && isDown(vm) && spokeWhileDown(vm, testimony, session));
  if (!contradicted) return vm;
  const cause = because.wrongMatch(identity.name);
  return {
    identity: { ...identity, confirmed: undefined, contradicted: true },
    inspection: { ...unknownVm(cause), evidence: [...inspection.evidence, cause.message] },
  };
}

function spokeWhileDown({ identity, inspection }: ObservedVm, { at, marks }: Testimony, session: NodeState): boolean {
  const proof = `${identity?.id}/${inspection.incarnation}`;
  const last = session.lastWord?.proof === proof ? session.lastWord : { proof, since: at };
  // Both ends come from reads, so a watch that delivers an old heartbeat late accuses nobody.
  if (last.mark !== undefined) return heardBetween(last.mark, marks.before);
  session.lastWord = at - last.since >= LATE_HEARTBEAT_MS ? { ...last, mark: marks.after } : last;
  return false;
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
  return { identity, inspection: { ...rest, ...cause, state: "stopped", evidence }, proof: inspection };
}
