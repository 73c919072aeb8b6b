import type { Cause } from "../provider/interface.ts";

export interface Reply {
  status: number;
  body: unknown;
  headers?: Record<string, string>;
}

/** Ends a request with a JSON error that names its cause. */
export class Problem extends Error {
  readonly reply: Reply;

  constructor(status: number, { reason, message, remedy }: Cause, headers?: Record<string, string>) {
    super(message);
    this.reply = { status, body: { error: { reason, message, remedy } }, headers };
  }
}
