/** A strict Redfish service with what sushy-tools lacks, after DSP0266. It has no I/O, so the simulation uses it too. */
import type { Reply, Request } from "../../../src/hosts/sources/redfish/wire.ts";

export type Call = Pick<Request, "method" | "path" | "headers" | "body">;

export interface ModelSystem {
  uuid: string | null;
  /** Any `PowerState`, such as `PoweringOff`. */
  power: string | null;
  resetTypes?: string[];
}

/** An account that locks. BMCs that share one stand for a directory such as LDAP. */
export class Account {
  username = "fencer";
  password = "stand-in-password";
  threshold = 3;
  /** The count of failures starts anew this long after the last, or at a success. */
  resetAfterMs = 30 * 60_000;
  mayReset = true;
  locked = false;
  /** Every failure so far. */
  failures = 0;
  #count = 0;
  #failedAt = -Infinity;

  admits(username: unknown, password: unknown, now: number) {
    if (now - this.#failedAt > this.resetAfterMs) this.#count = 0;
    const right = username === this.username && password === this.password && !this.locked;
    this.#count = right ? 0 : this.#count + 1;
    if (right) return true;
    this.failures++;
    this.#failedAt = now;
    this.locked ||= this.#count >= this.threshold;
    return false;
  }
}

export const SESSIONS = "/redfish/v1/SessionService/Sessions";
export const SYSTEMS = "/redfish/v1/Systems";
export const systemPath = (index: number) => `${SYSTEMS}/System.Embedded.${index + 1}`;
const resetPath = (index: number) => `${systemPath(index)}/Actions/ComputerSystem.Reset`;

export const json = (body: unknown, status = 200, headers = {}): Reply => ({
  status,
  headers,
  body: JSON.stringify(body),
});
export const failure = (status: number, id: string) =>
  json({ error: { code: `Base.1.8.${id}`, message: id, "@Message.ExtendedInfo": [{ MessageId: id }] } }, status);
const link = (path: string) => ({ "@odata.id": path });

export class BmcModel {
  systems: ModelSystem[];
  account = new Account();
  /** `advertised`: its root links to sessions, which it does not have. */
  offersSessions: boolean | "advertised" = true;
  mostSessions = 4;
  sessionIdleMs = 30 * 60_000;
  /** By token. */
  readonly sessions = new Map<string, { path: string; usedAt: number }>();
  logins = 0;
  /** It has accepted a ForceOff. Nothing changes until this changes it. */
  onForceOff: (system: ModelSystem) => void = () => {};
  readonly #now: () => number;

  constructor(systems: ModelSystem[], now = () => performance.now()) {
    this.systems = systems;
    this.#now = now;
  }

  answer(call: Call): Reply {
    const { method, path, headers } = call;
    for (const [token, { usedAt }] of this.sessions)
      if (this.#now() - usedAt > this.sessionIdleMs) this.sessions.delete(token);
    if (method === "POST" && headers["content-type"] !== "application/json") return failure(415, "HeaderInvalid");
    if (method === "GET" && path === "/redfish/v1/")
      return json({ Systems: link(SYSTEMS), Links: this.offersSessions ? { Sessions: link(SESSIONS) } : {} });
    if (method === "POST" && path === SESSIONS) return this.#logIn(JSON.parse(call.body ?? "{}"));
    if (!this.#admits(headers)) return failure(401, "NoValidSession");
    const found = method === "GET" ? this.#get(path) : method === "POST" ? this.#reset(call) : this.#logOut(path);
    return found ?? failure(404, "ResourceMissingAtURI");
  }

  #logIn({ UserName, Password }: Record<string, unknown>) {
    if (this.offersSessions !== true) return failure(405, "OperationNotAllowed");
    if (!this.account.admits(UserName, Password, this.#now())) return failure(401, "ResourceAtUriUnauthorized");
    if (this.sessions.size >= this.mostSessions) return failure(503, "SessionLimitExceeded");
    const [token, path] = [`stand-in-token-${++this.logins}`, `${SESSIONS}/${this.logins}`];
    this.sessions.set(token, { path, usedAt: this.#now() });
    return json(link(path), 201, { "x-auth-token": token, location: path });
  }

  #logOut(path: string) {
    const [token] = [...this.sessions].find(([, session]) => session.path === path) ?? [];
    return token && this.sessions.delete(token) ? { status: 204, headers: {}, body: "" } : undefined;
  }

  #admits({ authorization, "x-auth-token": token }: Call["headers"]) {
    const session = this.sessions.get(token);
    if (session) session.usedAt = this.#now();
    if (token || !authorization?.startsWith("Basic ")) return session !== undefined;
    const [, username, password] = /^([^:]*):(.*)$/s.exec(Buffer.from(authorization.slice(6), "base64").toString())!;
    return this.account.admits(username, password, this.#now());
  }

  #get(path: string) {
    if (path === SYSTEMS) return json({ Members: this.systems.map((_, index) => link(systemPath(index))) });
    const index = this.systems.findIndex((_, at) => systemPath(at) === path);
    if (index < 0) return undefined;
    const { uuid, power, resetTypes } = this.systems[index];
    const reset = { target: resetPath(index), "ResetType@Redfish.AllowableValues": resetTypes };
    return json({ ...link(path), UUID: uuid, PowerState: power, Actions: { "#ComputerSystem.Reset": reset } });
  }

  #reset({ path, body }: Call) {
    const system = this.systems.find((_, index) => resetPath(index) === path);
    if (!system) return undefined;
    if (!this.account.mayReset) return failure(403, "InsufficientPrivilege");
    if (JSON.parse(body ?? "{}").ResetType !== "ForceOff" || system.resetTypes?.includes("ForceOff") === false)
      return failure(400, "ActionParameterNotSupported");
    this.onForceOff(system);
    return { status: 204, headers: {}, body: "" };
  }
}
