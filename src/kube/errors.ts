import { messageOf } from "../support/errors.ts";
import { redact } from "../support/secrets.ts";
import { clip } from "../support/text.ts";

const KIND_OF_STATUS = {
  400: "invalid",
  401: "unauthorized",
  403: "denied",
  404: "notFound",
  409: "conflict",
  410: "expired",
  422: "invalid",
  429: "throttled",
} as const;

type Status = keyof typeof KIND_OF_STATUS;
export type KubeErrorKind = (typeof KIND_OF_STATUS)[Status] | "server" | "unreachable" | "timeout" | "malformed";

export interface StatusBody {
  kind?: string;
  code?: number;
  message?: string;
  details?: { name?: string; kind?: string };
}

export class KubeError extends Error {
  override readonly name = "KubeError";
  readonly kind: KubeErrorKind;
  readonly status: number | undefined;
  /** The object that the server's Status names. A 404 without one is about the path, not about an object. */
  readonly objectName: string | undefined;
  /** No connection was made, so nothing was sent. */
  unsent = false;
  /** The reply's Retry-After. */
  retryAfterMs: number | undefined;

  constructor(kind: KubeErrorKind, message: string, status?: number, objectName?: string) {
    super(clip(redact(message), 1000));
    this.kind = kind;
    this.status = status;
    this.objectName = objectName;
  }

  static fromReply(what: string, status: number, body: unknown, retryAfter?: string): KubeError {
    const reply = typeof body === "object" && body !== null ? (body as StatusBody) : {};
    const isStatus = reply.kind === "Status";
    const cause = isStatus && typeof reply.message === "string" ? `: ${reply.message}` : "";
    const name = isStatus ? reply.details?.name : undefined;
    const kind = status in KIND_OF_STATUS ? KIND_OF_STATUS[status as Status] : "server";
    const error = new KubeError(kind, `${what} answered ${status}${cause}`, status, name);
    if (/^\d+$/.test(retryAfter ?? "")) error.retryAfterMs = Number(retryAfter) * 1000;
    return error;
  }

  /** From what the socket threw. */
  static fromFailure(what: string, cause: unknown): KubeError {
    const error = new KubeError("unreachable", `${what} failed: ${messageOf(cause)}`);
    error.unsent = failedToConnect(cause);
    return error;
  }
}

export function isKubeError(error: unknown, ...kinds: KubeErrorKind[]): error is KubeError {
  return error instanceof KubeError && kinds.includes(error.kind);
}

/** For `catch`: an error of these kinds gives undefined, and any other is thrown on. */
export function ignoring(...kinds: KubeErrorKind[]): (error: unknown) => undefined {
  return (error) => {
    if (!isKubeError(error, ...kinds)) throw error;
  };
}

export const isConflict = (error: unknown): boolean => isKubeError(error, "conflict");

/** The API server was not there to answer, as opposed to answering no. */
export function isOutage(error: unknown): error is KubeError {
  return isKubeError(error, "unreachable", "timeout", "malformed", "throttled", "server");
}

/** The server has no such resource at all, as when its CRD is not installed. */
export function isMissingApi(error: unknown): boolean {
  return isKubeError(error, "notFound") && error.objectName === undefined;
}

/** A write left and no definite answer came, so it may have taken effect, or may yet. */
export function mayHaveLanded(error: unknown): boolean {
  if (isKubeError(error, "server")) return (error.status ?? 500) >= 500;
  return isKubeError(error, "unreachable", "timeout", "malformed") && !error.unsent;
}

function failedToConnect(cause: unknown): boolean {
  if (cause instanceof AggregateError) return cause.errors.every(failedToConnect);
  const syscall = (cause as NodeJS.ErrnoException | undefined)?.syscall;
  return syscall === "connect" || syscall === "getaddrinfo";
}
