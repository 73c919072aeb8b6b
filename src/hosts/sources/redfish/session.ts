/** Requests to one BMC under one login: a session where it has them, and otherwise Basic. */
import * as z from "zod";
import { backoffMs } from "../../../support/retry.ts";
import { within } from "../../../support/within.ts";
import type { SourceContext } from "../interface.ts";
import type { Account } from "./account.ts";
import { errorOf, jsonOf, link, parse, pathOf, statusOf, succeeded } from "./replies.ts";
import { basicToken, type Login } from "./secret.ts";
import { BmcError, type Reply, type Request, type Wire } from "./wire.ts";

export const DEADLINE_MS = 10_000;
/** A login that we give up on may leave a session that nobody can end. */
const LOGIN_DEADLINE_MS = 30_000;
const CLOSE_DEADLINE_MS = 5000;
const BASIC_FOR_MS = 30 * 60_000;
const MOST_REDIRECTS = 3;
const NO_ROOM = /SessionLimitExceeded|CreateLimitReached|maximum number of (user )?sessions/i;

const serviceRoot = z.object({ Systems: link, Links: z.object({ Sessions: link }).optional().catch(undefined) });
type Root = z.output<typeof serviceRoot>;

export interface Call extends Pick<Request, "method" | "path" | "beforeSend"> {
  operation: "root" | "login" | "logout" | "list" | "read" | "forceOff";
  json?: object;
}

interface Token {
  value: string;
  path: string | undefined;
}

export interface Peer {
  name: string;
  origin: string;
  wire: Wire;
  login: Login;
  account: Account;
}

export class Session {
  /** How long the last read of a system took. */
  lastReadMs = 0;
  readonly #peer: Peer;
  readonly #context: Pick<SourceContext, "clock" | "onCall">;
  #root: Root | undefined;
  #token: Token | undefined;
  #loggingIn: Promise<Token | undefined> | undefined;
  #basicUntil = -Infinity;
  /** Logins that were not refused, yet gave no session that works. Each may have left one behind. */
  #failed: { count: number; until: number; error: BmcError } | undefined;
  #closed = false;

  constructor(peer: Peer, context: Pick<SourceContext, "clock" | "onCall">) {
    this.#peer = peer;
    this.#context = context;
  }

  /** It needs no login. */
  async root(): Promise<Root> {
    const reply = await this.#send({ operation: "root", method: "GET", path: "/redfish/v1/" }, {});
    return (this.#root = parse(serviceRoot, reply, "its service root"));
  }

  /** A read is repeated once if the session has expired. A write is not: its grounds would be stale by then. */
  async call(call: Call, repeat = call.method === "GET"): Promise<Reply> {
    const old = this.#token;
    const token = old ?? (await (this.#loggingIn ??= this.#logIn().finally(() => (this.#loggingIn = undefined))));
    if (!token) return this.#withBasic(call);
    const reply = await this.#send(call, { "x-auth-token": token.value });
    if (reply.status !== 401) {
      this.#failed = undefined;
      return reply;
    }
    const error = new BmcError("BmcBadReply", `does not honour the session that it gave (${statusOf(reply)})`);
    if (this.#token === token) {
      this.#token = undefined;
      if (!old) this.#noteFailure(error);
      await this.#logOut(token);
    }
    if (old && repeat) return this.call(call, false);
    if (call.method === "GET") throw error;
    return reply;
  }

  async close(): Promise<void> {
    this.#closed = true;
    const logOut = async (): Promise<void> => {
      await this.#loggingIn?.catch(() => {});
      if (this.#token) await this.#logOut(this.#token);
    };
    await within(this.#context.clock, CLOSE_DEADLINE_MS, logOut());
    this.#peer.wire.close();
  }

  /** Undefined means Basic. */
  async #logIn(): Promise<Token | undefined> {
    const { name, account } = this.#peer;
    const now = this.#context.clock.now();
    account.assertOpen(name);
    if (this.#failed && now < this.#failed.until) throw this.#failed.error;
    // BMCs take turns with a password that may be wrong, so one that is down must find that out first.
    const sessions = (account.vouched && this.#root ? this.#root : await this.root()).Links?.Sessions;
    if (sessions === undefined || now < this.#basicUntil) return undefined;
    this.#token = await account.attempt(name, () => this.#createSession(sessions), Boolean);
    if (!this.#token) this.#basicUntil = now + BASIC_FOR_MS;
    return this.#token;
  }

  async #createSession(path: string): Promise<Token | undefined> {
    const { login, origin } = this.#peer;
    let sent = false;
    const json = { UserName: login.username, Password: login.password };
    try {
      const beforeSend = (): void => void (sent = true);
      const reply = await this.#send({ operation: "login", method: "POST", path, json, beforeSend }, {});
      const value = reply.headers["x-auth-token"];
      if (succeeded(reply)) return value ? { value, path: sessionPath(reply, origin) } : undefined;
      if ([404, 405, 501].includes(reply.status) || NO_ROOM.test(reply.body)) return undefined;
      // Basic would be a second try with the same password. Some firmware refuses with 400.
      throw [400, 401, 403].includes(reply.status) ? refusal(reply) : errorOf(reply, "the login");
    } catch (error) {
      if (sent && error instanceof BmcError) this.#noteFailure(error);
      throw error;
    }
  }

  #noteFailure(error: BmcError): void {
    const count = (this.#failed?.count ?? 0) + 1;
    this.#failed = { count, until: this.#context.clock.now() + backoffMs(count, 5000, 10 * 60_000), error };
  }

  #withBasic(call: Call): Promise<Reply> {
    const { name, login, account } = this.#peer;
    const send = async (): Promise<Reply> => {
      const reply = await this.#send(call, { authorization: `Basic ${basicToken(login)}` });
      // Some firmware refuses a password with 403. To a write, that means a lack of privilege.
      if (reply.status === 401 || (reply.status === 403 && call.method === "GET")) throw refusal(reply);
      return reply;
    };
    return account.attempt(name, send, succeeded);
  }

  /** If this fails, the BMC's own time-out ends the session. */
  async #logOut({ value, path }: Token): Promise<void> {
    if (path === undefined) return;
    await this.#send({ operation: "logout", method: "DELETE", path }, { "x-auth-token": value }).catch(() => {});
  }

  async #send(call: Call, credentials: Record<string, string>): Promise<Reply> {
    const { operation, method, json, beforeSend } = call;
    const { origin, wire } = this.#peer;
    const { clock, onCall } = this.#context;
    const headers = json ? { ...credentials, "content-type": "application/json" } : credentials;
    const deadlineMs = operation === "login" ? LOGIN_DEADLINE_MS : DEADLINE_MS;
    const request = { method, headers, body: json && JSON.stringify(json), deadlineMs, beforeSend };
    const redirects = method === "GET" ? [301, 302, 303, 307, 308] : [307, 308];
    const startedAt = clock.now();
    let reply: Reply | undefined;
    try {
      for (let hops = 0, path = pathOf(call.path, origin); hops <= MOST_REDIRECTS; hops++) {
        if (this.#closed && operation !== "logout") throw new BmcError("BmcUnreachable", "is no longer connected");
        reply = await wire.send({ ...request, path });
        if (!redirects.includes(reply.status) || !reply.headers.location) return reply;
        path = pathOf(reply.headers.location, origin + path);
      }
      throw new BmcError("BmcBadReply", `redirects more than ${MOST_REDIRECTS} times`);
    } finally {
      if (operation === "read") this.lastReadMs = clock.now() - startedAt;
      onCall(operation, (clock.now() - startedAt) / 1000, !reply || !succeeded(reply));
    }
  }
}

const refusal = (reply: Reply): BmcError => new BmcError("BmcLoginRefused", `refused the login (${statusOf(reply)})`);

/** Only the path is taken, since a BMC behind NAT names itself by another address. */
function sessionPath(reply: Reply, origin: string): string | undefined {
  const location = reply.headers.location ?? link.safeParse(jsonOf(reply)).data;
  return location && URL.canParse(location, origin) ? new URL(location, origin).pathname : undefined;
}
