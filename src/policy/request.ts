/** The life of a manual request. */
import { heardBetween } from "../cluster/heartbeats.ts";
import { type NodeStatus, openRecovery, type Request } from "../cluster/nodevm.ts";
import type { Cause } from "../provider/interface.ts";
import { onNode } from "../provider/remedies.ts";
import type { Observation, Wait } from "./types.ts";
import { type Policy, REQUEST_LIFE_MS } from "./settings.ts";
import { because } from "./reasons.ts";

/** What a caller may ask for. */
export interface RequestOptions {
  caller: string;
  reason?: string;
  powerOff?: boolean;
  detachOrphans?: boolean;
  confirmFenced?: string;
  vm?: string;
}

export type RequestResult = Cause & { outcome: NonNullable<NodeStatus["lastRequest"]>["outcome"] };

export function isLive(request: Request, wallMs: number): boolean {
  return Math.abs(wallMs - Date.parse(request.at)) < REQUEST_LIFE_MS;
}

/** R10: to power a node off, or to confirm that it is fenced, is to say that it is not alive. */
export function hasLapsed({ heartbeat }: Request, heartbeatMark: string): boolean {
  return heartbeat !== undefined && heardBetween(heartbeat, heartbeatMark);
}

/** The request, if it carries a `confirmFenced` that still counts. */
export function standingConfirmation(
  request: Request | undefined,
  wallMs: number,
  heartbeatMark: string,
): Request | undefined {
  const stands = request?.confirmFenced !== undefined && isLive(request, wallMs) && !hasLapsed(request, heartbeatMark);
  return stands ? request : undefined;
}

/** In observe mode no request could ever be carried out. */
export function refusalByMode({ mode }: Policy): Cause | undefined {
  return mode === "observe" ? because.observeOnly("file the request") : undefined;
}

export function asksTheSame(request: Request, other: Request): boolean {
  const keys = ["powerOff", "detachOrphans", "confirmFenced", "vm", "incarnation", "heartbeat"] as const;
  return keys.every((key) => request[key] === other[key]);
}

/** How the request ends now that the loop waits, or undefined if it goes on. `acted`: a step was taken for it. */
export function resultOf(
  request: Request,
  wait: Wait,
  status: NodeStatus,
  acted: boolean,
  { name, wallMs, requestLapsed }: Pick<Observation, "name" | "wallMs" | "requestLapsed">,
): RequestResult | undefined {
  if (!isLive(request, wallMs)) return { outcome: "Expired", ...onNode(because.requestExpired, name) };
  if (wait.outcome === "pending" && !requestLapsed) return undefined;
  const recovery = openRecovery(status) ?? status.recoveries?.[0];
  const { finished = "" } = recovery?.steps ?? {};
  // A request may also carry on where an interrupted one left off.
  const itsOwn = recovery?.request === request.id || (acted && Date.parse(finished) >= Date.parse(request.at));
  const recovered = wait.cause.reason === because.recovered.reason ? wait.cause : because.recovered;
  if (finished && itsOwn) return { outcome: "Done", ...recovered };
  if (requestLapsed) return { outcome: "Refused", ...onNode(because.kubeletAlive, name) };
  // Asking to recover a healthy node is a mistake that the caller should hear of.
  const pointless = wait.phase === "Healthy" && !acted && !request.detachOrphans && request.vm === undefined;
  const cause = { ...wait.cause, benign: undefined };
  if (wait.outcome === "refused") return { outcome: "Refused", ...cause };
  return pointless ? { outcome: "Refused", ...onNode(because.kubeletAlive, name) } : { outcome: "Done", ...cause };
}
