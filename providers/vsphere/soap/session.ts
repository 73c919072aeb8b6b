/** The one login to a vCenter, shared by every call. */
import pRetry from "p-retry";
import type { ProviderContext } from "../../../src/provider/interface.ts";
import { systemClock } from "../../../src/support/clock.ts";
import { ConfigError, messageOf } from "../../../src/support/errors.ts";
import { Limiter } from "../../../src/support/limiter.ts";
import { backoffMs } from "../../../src/support/retry.ts";
import { registerSecret } from "../../../src/support/secrets.ts";
import { within } from "../../../src/support/within.ts";
import { loginsOf, type Settings } from "../config/settings.ts";
import { isFault, VSphereError } from "../port.ts";
import { type Codec, isThrottled } from "./codec.ts";
import { Http } from "./http.ts";
import { child, refer, type Reference, referenceOf, text, type Xml } from "./values.ts";
import { vimVersionIn, vsanVersionIn } from "./versions.ts";

const LOGOUT_DEADLINE_MS = 2000;
/** Five bad passwords in three minutes lock an account, which other replicas and the CSI driver may share. */
const FIRST_LOCKOUT_PAUSE_MS = 10 * 60_000;
const LONGEST_LOCKOUT_PAUSE_MS = 30 * 60_000;
/** With one request in five throttled, five tries fail once in 3,000 calls. */
const MOST_TRIES = { throttled: 5, failed: 3 };
const OLDEST_VERSION = "6.7.3";
const PATHS = { vim25: "/sdk", vsan: "/vsanHealth" };
const SERVICE_OBJECTS = [
  "rootFolder",
  "propertyCollector",
  "viewManager",
  "searchIndex",
  "sessionManager",
  "authorizationManager",
] as const;

type Api = keyof typeof PATHS;
/** What every request of one login carries. */
type Wire = { versions: Record<Api, string>; cookie: string };
type Context = Pick<ProviderContext, "clock" | "log" | "limits" | "deadlineMs" | "onCall">;

export interface CallOptions {
  api?: Api;
  /** Runs after any queueing, just before the request leaves. */
  guard?: () => void;
  /** Which failures are worth another try at once. The default suits a read. */
  retry?: (error: VSphereError) => boolean;
  /** How long vCenter was asked to wait before it answers. The deadline starts after that. */
  waitMs?: number;
  deadlineMs?: number;
  /** Marks a long poll, which neither takes a place in the limiter nor counts as latency. */
  signal?: AbortSignal;
}

export interface Login {
  readonly service: Record<(typeof SERVICE_OBJECTS)[number], Reference>;
  readonly instanceUuid: string;
  readonly apiVersion: string;
  readonly sessionKey: string;
  call(operation: string, on: Reference, fields?: object, options?: CallOptions): Promise<Xml>;
}

export class Session {
  readonly #codecs: Record<Api, Codec>;
  readonly #context: Context;
  readonly #limiter: Limiter;
  #settings: Settings;
  #lastGood: Settings | undefined;
  #http: Http;
  #login: Promise<Login> | undefined;
  /** By user and password. */
  #refusals = new Map<string, { count: number; until: number; error: VSphereError }>();
  #closed = false;

  constructor(settings: Settings, codecs: Record<Api, Codec>, context: Context) {
    this.#settings = settings;
    this.#codecs = codecs;
    this.#context = context;
    this.#limiter = new Limiter(context.limits, context.clock);
    this.#http = new Http(settings);
  }

  get settings(): Settings {
    return this.#settings;
  }

  /** New credentials are used at the next login. A new CA or thumbprint is used once it fits vCenter's certificate. */
  async use(next: Settings): Promise<void> {
    const { ca, thumbprint, insecure } = this.#settings;
    const kept = this.#loginsToTry(next).map(keyOf);
    this.#refusals = new Map([...this.#refusals].filter(([key]) => kept.includes(key)));
    this.#settings = { ...next, ca, thumbprint, insecure };
    if (ca === next.ca && thumbprint === next.thumbprint && insecure === next.insecure) return;
    const http = new Http(next);
    try {
      await http.send({ path: "/sdk/vimServiceVersions.xml", deadlineMs: this.#context.deadlineMs });
    } catch (error) {
      http.close();
      throw new ConfigError(`The new CA or thumbprint is not in use yet, since with it ${messageOf(error)}.`);
    }
    this.#http.close();
    [this.#http, this.#settings] = [http, next];
  }

  /** Its errors name the vCenter, as one provider may have several. */
  async run<T>(work: (login: Login) => Promise<T>): Promise<T> {
    try {
      return await this.#loggedIn(work);
    } catch (error) {
      const { endpoint } = this.#settings;
      if (!(error instanceof VSphereError) || error.message.includes(endpoint)) throw error;
      throw new VSphereError(`${endpoint}: ${error.message}`, error);
    }
  }

  /** Runs `work`, once more after a new login if vCenter says that the old one has expired. It did nothing then. */
  async #loggedIn<T>(work: (login: Login) => Promise<T>): Promise<T> {
    const pending = this.#currentLogin();
    const login = await pending;
    try {
      return await work(login);
    } catch (error) {
      if (!isFault(error, "NotAuthenticated")) throw error;
      if (this.#login === pending) this.#login = undefined;
      return work(await this.#currentLogin());
    }
  }

  async close(): Promise<void> {
    this.#closed = true;
    const login = this.#login && (await within(systemClock, LOGOUT_DEADLINE_MS, this.#login).catch(() => undefined));
    await login?.call("Logout", login.service.sessionManager, {}, { deadlineMs: LOGOUT_DEADLINE_MS }).catch(() => {});
    this.#http.close();
  }

  #currentLogin(): Promise<Login> {
    if (this.#closed) return Promise.reject(new VSphereError("The provider is closed"));
    this.#login ??= this.#logInWithFallback().catch((error: unknown) => {
      this.#login = undefined;
      throw error;
    });
    return this.#login;
  }

  #loginsToTry(newest: Settings): Settings[] {
    const all = [...loginsOf(newest), ...(this.#lastGood ? [this.#lastGood] : [])];
    return all.filter((each, index) => all.findIndex((other) => keyOf(other) === keyOf(each)) === index);
  }

  async #logInWithFallback(): Promise<Login> {
    const logins = this.#loginsToTry(this.#settings);
    for (const settings of logins.slice(0, -1)) {
      try {
        return await this.#logIn(settings, "warn");
      } catch (error) {
        if (!isFault(error, "InvalidLogin")) throw error;
      }
    }
    return this.#logIn(logins.at(-1) ?? this.#settings, "error");
  }

  async #logIn(settings: Settings, level: "warn" | "error"): Promise<Login> {
    const refusal = this.#refusals.get(keyOf(settings));
    if (refusal && this.#context.clock.now() < refusal.until) throw refusal.error;

    const [vim25, vsan] = await Promise.all([
      this.#versions("vimServiceVersions").then(vimVersionIn),
      this.#versions("vsanServiceVersions").then(vsanVersionIn),
    ]);
    const wire = { versions: { vim25: vim25 ?? OLDEST_VERSION, vsan: vsan ?? vim25 ?? OLDEST_VERSION }, cookie: "" };
    const call: Login["call"] = (operation, on, fields = {}, options = {}) =>
      this.#call(wire, operation, { _this: refer(on), ...fields }, options);

    const content = await call("RetrieveServiceContent", { type: "ServiceInstance", id: "ServiceInstance" });
    const references = SERVICE_OBJECTS.map((name) => [name, referenceOf(child(content, name))] as const);
    if (references.some(([, reference]) => !reference))
      throw new VSphereError(`${settings.endpoint} does not answer as a vCenter does`);
    const service = Object.fromEntries(references) as Login["service"];
    const apiVersion = vim25 ?? text(content, "about", "apiVersion") ?? OLDEST_VERSION;
    wire.versions.vim25 = apiVersion;

    let session: Xml;
    try {
      const fields = { userName: settings.user, password: settings.password };
      // A login whose answer was lost may have counted against the account, so it is not retried at once.
      session = await call("Login", service.sessionManager, fields, { retry: (error) => error.throttled });
    } catch (error) {
      throw isFault(error, "InvalidLogin") ? this.#noteRefusal(settings, level) : new VSphereError(messageOf(error));
    }
    const sessionKey = text(session, "key");
    if (sessionKey === undefined || wire.cookie === "")
      throw new VSphereError(`${settings.endpoint} answered the login with no session`);
    this.#refusals.delete(keyOf(settings));
    this.#lastGood = settings;
    const instanceUuid = text(content, "about", "instanceUuid") ?? "standalone";
    return { service, apiVersion, sessionKey, instanceUuid, call };
  }

  #noteRefusal(settings: Settings, level: "warn" | "error"): VSphereError {
    const { clock, log } = this.#context;
    const count = (this.#refusals.get(keyOf(settings))?.count ?? 0) + 1;
    const pauseMs = backoffMs(count, FIRST_LOCKOUT_PAUSE_MS, LONGEST_LOCKOUT_PAUSE_MS);
    const also = settings.fallbackProblem ? `, and the Secret's login can't be used: ${settings.fallbackProblem}` : "";
    const message = `${settings.endpoint} refused the user or password (InvalidLogin)${also}`;
    const error = new VSphereError(message, { fault: "InvalidLogin" });
    this.#refusals.set(keyOf(settings), { count, until: clock.now() + pauseMs, error });
    log[level]({ vCenter: settings.endpoint, nextTryInSeconds: pauseMs / 1000 }, "vCenter refused the login");
    return error;
  }

  /** Empty if the server has no such document. A failure must not pass for that, and so for an old vCenter. */
  #versions(document: string): Promise<string> {
    const path = `/sdk/${document}.xml`;
    return this.#retrying(async () => {
      const { status, body } = await this.#http.send({ path, deadlineMs: this.#context.deadlineMs });
      if (status < 500 && status !== 429) return status === 200 ? body : "";
      throw new VSphereError(`${path} got HTTP ${status}`, { transient: true, throttled: isThrottled(status) });
    });
  }

  /** Each request is retried by itself, so that a login or a listing of many survives throttling. */
  #retrying<T>(send: () => Promise<T>, retry = (error: VSphereError): boolean => error.transient): Promise<T> {
    return pRetry(send, {
      retries: MOST_TRIES.throttled - 1,
      minTimeout: 50,
      randomize: true,
      shouldRetry: ({ error, attemptNumber }) =>
        error instanceof VSphereError &&
        retry(error) &&
        !this.#closed &&
        (error.throttled || attemptNumber < MOST_TRIES.failed),
    });
  }

  #call(wire: Wire, operation: string, fields: object, options: CallOptions): Promise<Xml> {
    const { api = "vim25", guard, retry, waitMs = 0, deadlineMs = waitMs + this.#context.deadlineMs, signal } = options;
    const { clock, onCall } = this.#context;
    const codec = this.#codecs[api];
    const send = async (): Promise<Xml> => {
      const body = codec.encode(operation, fields);
      const headers = {
        "Content-Type": 'text/xml; charset="utf-8"',
        SOAPAction: `"${codec.namespace}/${wire.versions[api]}"`,
        ...(wire.cookie ? { Cookie: wire.cookie } : {}),
      };
      guard?.();
      const startedAt = clock.now();
      let failed = true;
      try {
        const reply = await this.#http.send({ path: PATHS[api], body, headers, deadlineMs, signal });
        const cookie = reply.cookies.find((each) => each.startsWith("vmware_soap_session="))?.split(";")[0];
        if (cookie && operation === "Login") registerSecret((wire.cookie = cookie).replace(/^[^=]*="?|"$/g, ""));
        const value = codec.decode(operation, reply.status, reply.body);
        failed = false;
        return value;
      } catch (error) {
        failed = !isFault(error, "ManagedObjectNotFound");
        throw error;
      } finally {
        if (!signal) onCall(operation, (clock.now() - startedAt) / 1000, failed);
      }
    };
    return this.#retrying(signal ? send : () => this.#limiter.run(send), retry);
  }
}

function keyOf({ user, password }: Settings): string {
  return JSON.stringify([user, password]);
}
