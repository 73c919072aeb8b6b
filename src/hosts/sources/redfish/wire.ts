/** The port to one BMC. Sessions, matching and proof all sit above it, so the simulation runs them. */

export interface Request {
  method: "GET" | "POST" | "DELETE";
  /** From the root of the BMC's own origin. */
  path: string;
  headers: Record<string, string>;
  body?: string;
  deadlineMs: number;
  /** Called once the connection is trusted, just before the first byte leaves. What it throws passes. */
  beforeSend?: () => void;
}

export interface Reply {
  status: number;
  headers: { location?: string; "x-auth-token"?: string };
  body: string;
}

export interface Wire {
  /** Throws a `BmcError` if there is no whole reply. */
  send(request: Request): Promise<Reply>;
  close(): void;
}

/** With neither, the system's CAs are trusted. */
export interface Trust {
  ca?: string;
  /** Hex digits in upper case, without colons. */
  thumbprint?: string;
}

export type Connect = (origin: string, trust: Trust) => Wire;

export type Fault =
  | "BmcUnreachable"
  | "BmcTimeout"
  | "BmcNotTrusted"
  | "BmcLoginRefused"
  | "BmcLoginPaused"
  | "BmcForbidden"
  | "BmcBadReply";

/** Its message goes on from the BMC's name, and holds neither an address nor a credential. */
export class BmcError extends Error {
  override readonly name = "BmcError";
  readonly reason: Fault;

  constructor(reason: Fault, message: string) {
    super(message);
    this.reason = reason;
  }
}
