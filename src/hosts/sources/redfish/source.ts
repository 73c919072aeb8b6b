/** Proof from hosts' BMCs. */
import pLimit from "p-limit";
import type { Cause, CheckResult } from "../../../provider/interface.ts";
import { StaleError, UnansweredError } from "../../../support/errors.ts";
import type { Coverage, HostRef, Outage, ProofSource, Reading, SourceContext, SurveyedHost } from "../interface.ts";
import { Account } from "./account.ts";
import { faultOf, powerUnclear, systemChanged } from "./causes.ts";
import { checkBmc } from "./check.ts";
import { type Bmc, type Found, Matches } from "./matches.ts";
import { Proof } from "./proof.ts";
import { nameOf, type RedfishConfig, secretsOf } from "./schema.ts";
import { basicToken, readSecret } from "./secret.ts";
import { Session } from "./session.ts";
import { identityOf, listSystems, readSystem, sendForceOff } from "./systems.ts";
import { BmcError, type Connect } from "./wire.ts";

const SURVEYED_AT_ONCE = 16;

type Context = Omit<SourceContext, "client">;

export class RedfishSource implements ProofSource {
  readonly #config: RedfishConfig;
  readonly #context: Context;
  readonly #connect: Connect;
  readonly #bmcs: Bmc[] = [];
  /** What each session was made with, by index. */
  readonly #settings: string[] = [];
  readonly #accounts = new Map<string, Account>();
  readonly #matches: Matches;
  /** By host. */
  readonly #proofs = new Map<string, Proof>();
  readonly #oneSurvey = pLimit(1);

  /** It has no BMCs until the first `reload`. */
  constructor(config: RedfishConfig, context: Context, connect: Connect) {
    this.#config = config;
    this.#context = context;
    this.#connect = connect;
    this.#matches = new Matches(this.#bmcs, context.clock);
  }

  async reload(): Promise<void> {
    const reads = new Map(
      [...secretsOf(this.#config)].map(([name, ref]) => [name, readSecret(this.#context.sources, ref)]),
    );
    await Promise.allSettled(reads.values());
    // One bad Secret must not keep the others' changes out.
    const results = await Promise.allSettled(
      this.#config.map(async (entry, index) => {
        const secret = await reads.get(nameOf(entry.secretRef));
        if (secret) await this.#use(index, entry, secret);
      }),
    );
    for (const result of results) if (result.status === "rejected") throw result.reason;
  }

  survey(hosts: () => readonly SurveyedHost[]): Promise<void> {
    this.#matches.follow(hosts);
    return this.#oneSurvey(async () => {
      const before = hosts();
      await pLimit(SURVEYED_AT_ONCE).map(this.#bmcs, async (bmc) => {
        await this.#list(bmc).catch(() => {});
        for (const proof of this.#proofs.values()) proof.surveyed(bmc);
      });
      this.#matches.judge(before);
      const silent = new Set(hosts().flatMap(({ name, beating }) => (beating ? [] : [name])));
      for (const name of this.#proofs.keys()) if (!silent.has(name)) this.#proofs.delete(name);
    });
  }

  coverage(host: HostRef): Coverage {
    const found = this.#matches.lookUp(host);
    const { match } = found;
    if (found.cause) return { provable: false, match, ...found.cause };
    const { bmc, system } = found;
    const doubt = (): Cause | undefined => {
      if (!system) return bmc.systems && systemChanged(bmc.name);
      return system.power === "On" || system.power === "Off" ? undefined : powerUnclear(bmc.name, system.power);
    };
    const cause = bmc.problem ?? doubt();
    return cause ? { provable: false, match, ...cause } : { provable: true, by: "Redfish", match };
  }

  async read(outage: Outage): Promise<Reading> {
    const { clock } = this.#context;
    const found = this.#matches.lookUp(outage);
    if (found.cause) {
      this.#proofs.delete(outage.name);
      return { power: "unknown", ...found.cause };
    }
    const key = [outage.bootId, outage.lastHeardAt, found.match].join(" ");
    let proof = this.#proofs.get(outage.name);
    if (proof?.key !== key) proof = new Proof(key, found.bmc.name, identityOf(outage.systemUuid), clock);
    this.#proofs.set(outage.name, proof);
    const { held } = proof;
    if (held) return held;
    const askedAt = clock.now();
    const now = await this.#readNow(outage);
    if ("reason" in now) return proof.doubt(now);
    if (now.system.power === "Off") this.#matches.noteOff(outage.name, outage.bootId, now);
    return proof.saw(now.system.power, askedAt);
  }

  async forceOff(outage: Outage, guard: () => void): Promise<void> {
    const now = await this.#readNow(outage);
    if ("reason" in now) throw new StaleError(now.message);
    const { bmc, system } = now;
    if (system.power !== "On") throw new StaleError(`BMC ${bmc.name} no longer reads On.`);
    if (!system.resetTarget) throw new Error(`BMC ${bmc.name} offers no ForceOff. Power the host off by hand.`);
    try {
      await sendForceOff(bmc.session, system.resetTarget, guard);
    } catch (error) {
      if (error instanceof UnansweredError) throw new UnansweredError(`BMC ${bmc.name} ${error.message}.`);
      if (!(error instanceof BmcError)) throw error;
      const { message, remedy } = faultOf(bmc, error);
      throw new Error(`${message} ${remedy}`);
    } finally {
      // It is read eagerly again.
      this.#proofs.delete(outage.name);
    }
  }

  check(needs: { forceOff: boolean }): Promise<CheckResult[]> {
    this.#matches.refresh();
    return Promise.resolve(this.#bmcs.map((bmc) => checkBmc(bmc, this.#matches, needs)));
  }

  async close(): Promise<void> {
    this.#matches.close();
    await Promise.all(this.#bmcs.map(({ session }) => session.close()));
  }

  async #use(
    index: number,
    { address: origin, secretRef, thumbprint }: RedfishConfig[number],
    secret: Awaited<ReturnType<typeof readSecret>>,
  ): Promise<void> {
    const { login } = secret;
    const trust = thumbprint ? { thumbprint } : secret.trust;
    const settings = JSON.stringify([login, trust]);
    if (this.#settings[index] === settings) return;
    const name = `redfish[${index}]`;
    const account = this.#accounts.get(basicToken(login)) ?? new Account(this.#context.clock);
    this.#accounts.set(basicToken(login), account);
    const session = new Session({ name, origin, login, account, wire: this.#connect(origin, trust) }, this.#context);
    const bmc = (this.#bmcs[index] ??= { name, origin, secret: nameOf(secretRef), session });
    const old = bmc.session;
    [bmc.session, this.#settings[index]] = [session, settings];
    if (old !== session) await old.close();
  }

  /** The host's system as it is now, or why that can't be said. */
  async #readNow(host: HostRef): Promise<Found | Cause> {
    const known = this.#matches.lookUp(host);
    if (known.cause) return known.cause;
    const { bmc } = known;
    try {
      const path = known.system?.path;
      const read = path === undefined ? await this.#list(bmc) : await readSystem(bmc.session, path);
      // A duplicate may have turned up meanwhile.
      this.#matches.refresh();
      const found = this.#matches.lookUp(host);
      if (found.cause) return found.cause;
      const system = read ?? found.system;
      const same = found.match === known.match && system?.uuid === identityOf(host.systemUuid);
      return system && same ? { bmc, system } : systemChanged(bmc.name);
    } catch (error) {
      return faultOf(bmc, error);
    }
  }

  async #list(bmc: Bmc): Promise<undefined> {
    const { log } = this.#context;
    try {
      bmc.systems = await listSystems(bmc.session);
      bmc.problem = undefined;
    } catch (error) {
      const problem = faultOf(bmc, error);
      const { reason, message, remedy } = problem;
      if (message !== bmc.problem?.message) log.warn({ address: bmc.origin, reason, remedy }, message);
      bmc.problem = problem;
      throw error;
    }
  }
}
