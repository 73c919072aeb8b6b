/** Which system of which BMC is a host's own. */
import { createHash } from "node:crypto";
import type { Cause } from "../../../provider/interface.ts";
import type { Clock } from "../../../support/clock.ts";
import { NamedTimers } from "../../../support/timers.ts";
import type { HostRef, SurveyedHost } from "../interface.ts";
import * as causes from "./causes.ts";
import type { Session } from "./session.ts";
import { identityOf, readSystem, type System } from "./systems.ts";

/** Longer than a kubelet takes between two heartbeats. */
const LISTEN_MS = 15_000;
const MISWIRED = "miswired-";

export interface Bmc {
  /** Its place in the config. */
  name: string;
  origin: string;
  secret: string;
  session: Session;
  /** From the last list that was read whole. */
  systems?: System[];
  /** Why the last list failed. */
  problem?: Cause;
}

export interface Found {
  bmc: Bmc;
  system: System;
}

export type Lookup =
  /** `system` is missing if the BMC has not been listed yet, or no longer shows it. */
  | { match: string; bmc: Bmc; system: System | undefined; cause?: undefined }
  | { match: string | undefined; cause: Cause };

const digest = (...parts: string[]): string => createHash("sha256").update(parts.join(" ")).digest("hex").slice(0, 10);

/** Its first half finds the BMC, even one that is down. */
const matchOf = ({ bmc, system: { uuid = "", path } }: Found): string =>
  digest(bmc.origin, uuid) + digest(bmc.origin, uuid, path);

function byUuid<T>(items: readonly T[], uuidOf: (item: T) => string | undefined): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    const uuid = uuidOf(item);
    if (uuid) groups.set(uuid, [...(groups.get(uuid) ?? []), item]);
  }
  return groups;
}

export class Matches {
  readonly #bmcs: readonly Bmc[];
  readonly #timers: NamedTimers;
  /** By host. It is newer than the Node's, which a follower or a dry run never writes. */
  readonly #own = new Map<string, string>();
  #hostsNow: () => readonly SurveyedHost[] = () => [];
  #hosts = new Map<string, SurveyedHost[]>();
  #systems = new Map<string, Found[]>();
  #surveyed = false;

  constructor(bmcs: readonly Bmc[], clock: Clock) {
    this.#bmcs = bmcs;
    this.#timers = new NamedTimers(clock);
  }

  follow(hosts: () => readonly SurveyedHost[]): void {
    this.#hostsNow = hosts;
    this.refresh();
  }

  /** Takes in the hosts and the BMCs' lists as they are now. */
  refresh(): void {
    const found = this.#bmcs.flatMap((bmc) => (bmc.systems ?? []).map((system) => ({ bmc, system })));
    this.#systems = byUuid(found, ({ system }) => system.uuid);
    this.#hosts = byUuid(this.#hostsNow(), ({ systemUuid }) => identityOf(systemUuid));
  }

  hostWith(uuid: string): SurveyedHost | undefined {
    return this.#hosts.get(uuid)?.[0];
  }

  lookUp(host: HostRef): Lookup {
    const uuid = identityOf(host.systemUuid);
    if (!uuid) return { match: undefined, cause: causes.UUID_UNUSABLE };
    const found = this.#systems.get(uuid) ?? [];
    const match = this.#current(host);
    const bmc = match ? this.#bmcOf(match.replace(MISWIRED, ""), uuid) : undefined;
    if (bmc && match?.startsWith(MISWIRED)) return { match, cause: causes.miswired(bmc.name) };
    const twin = this.#hosts.get(uuid)?.find(({ name }) => name !== host.name);
    if (twin) return { match: undefined, cause: causes.sharedByHosts(twin.name) };
    // A BMC that we could not list yet still counts as having the system that it was matched by.
    const unlisted = bmc && !bmc.systems ? [bmc] : [];
    const holders = [...found.map((each) => each.bmc), ...unlisted].map(({ name }) => name);
    if (holders.length > 1) return { match: unlisted[0] && match, cause: causes.sharedBySystems(holders) };
    if (bmc && match) return { match, bmc, system: found.find((each) => matchOf(each) === match)?.system };
    if (found[0] || !this.#surveyed) return { match: undefined, cause: causes.NOT_MATCHED_YET };
    const unread = this.#bmcs.find(({ systems, problem }) => !systems && problem);
    return { match: undefined, cause: causes.notMatched(unread?.problem?.message) };
  }

  /** After a survey of every BMC. `before` are the hosts as they were when it began. */
  judge(before: readonly SurveyedHost[]): void {
    this.#surveyed = true;
    this.refresh();
    const boots = new Map(before.map(({ name, bootId }) => [name, bootId]));
    const names = new Set(this.#hostsNow().map(({ name }) => name));
    for (const name of this.#own.keys()) if (!names.has(name)) this.#own.delete(name);
    for (const [uuid, hosts] of this.#hosts) {
      const [found] = this.#systems.get(uuid) ?? [];
      for (const host of hosts) if (found && !found.bmc.problem) this.#judgeHost(host, found, boots.get(host.name));
    }
  }

  /** The system read Off after this boot had begun. If the boot goes on, the system is not the host's. */
  noteOff(name: string, bootId: string | undefined, found: Found): void {
    const current = (): SurveyedHost | undefined => this.#hostsNow().find((host) => host.name === name);
    // A host that has just lost power still counts as beating, and its last heartbeat may still be on its way.
    const listen = (last: string | undefined, heard: number): void =>
      this.#timers.start(name, LISTEN_MS, () => {
        const host = current();
        if (!host?.beating || host.bootId !== bootId) return;
        if (host.heartbeat === last) listen(last, heard);
        else if (heard === 0) listen(host.heartbeat, 1);
        else void this.#markIfStillOff(name, found);
      });
    listen(current()?.heartbeat, 0);
  }

  close(): void {
    this.#timers.close();
  }

  /** The heartbeats may be those of a new boot that our cache of the Node does not show yet. */
  async #markIfStillOff(name: string, found: Found): Promise<void> {
    const now = await readSystem(found.bmc.session, found.system.path).catch(() => undefined);
    if (now?.power === "Off" && now.uuid === found.system.uuid) this.#own.set(name, MISWIRED + matchOf(found));
  }

  #judgeHost(host: SurveyedHost, found: Found, bootId: string | undefined): void {
    const { cause } = this.lookUp(host);
    if (cause && cause !== causes.NOT_MATCHED_YET) {
      if (cause.reason === "BmcDuplicateUuid") this.#own.delete(host.name);
    } else if (found.system.power === "Off") this.noteOff(host.name, bootId, found);
    else if (found.system.power === "On" && host.beating) this.#own.set(host.name, matchOf(found));
  }

  #current({ name, match, systemUuid }: HostRef): string | undefined {
    // Once the Node bears the mark, only the Node does, so that a person can take it off.
    const marked = match?.startsWith(MISWIRED) && this.#bmcOf(match.slice(MISWIRED.length), identityOf(systemUuid));
    if (marked) this.#own.delete(name);
    return this.#own.get(name) ?? match;
  }

  #bmcOf(match: string, uuid = ""): Bmc | undefined {
    const likely = this.#systems.get(uuid)?.map(({ bmc }) => bmc) ?? [];
    return [...likely, ...this.#bmcs].find(({ origin }) => match.startsWith(digest(origin, uuid)));
  }
}
