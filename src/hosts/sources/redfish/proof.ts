/** What the readings of one system during one outage add up to. */
import type { Cause } from "../../../provider/interface.ts";
import type { Clock } from "../../../support/clock.ts";
import type { Reading } from "../interface.ts";
import { confirming, powerUnclear } from "./causes.ts";
import type { Bmc } from "./matches.ts";

const APART_MS = 2000;
/** After a longer gap between two readings, the earlier no longer counts. */
const LONGEST_GAP_MS = 30_000;
/** A BMC that does not read Off is asked at every call for this long, and then ever less often. */
const EAGER_MS = 30_000;
const SLOWEST_POLL_MS = 15_000;

export class Proof {
  /** Names the boot, the outage and the match. */
  readonly key: string;
  readonly #bmc: string;
  readonly #uuid: string | undefined;
  readonly #clock: Clock;
  readonly #startedAt: number;
  /** When the first and the last of an unbroken run of Off were answered. */
  #off: { first: number; last: number } | undefined;
  #held: { reading: Reading; until: number } | undefined;

  constructor(key: string, bmc: string, uuid: string | undefined, clock: Clock) {
    this.key = key;
    this.#bmc = bmc;
    this.#uuid = uuid;
    this.#clock = clock;
    this.#startedAt = clock.now();
  }

  /** The answer, if it is too soon to ask the BMC again. It is never `off`. */
  get held(): Reading | undefined {
    const left = (this.#held?.until ?? -Infinity) - this.#clock.now();
    const reading = left > 0 ? this.#held?.reading : undefined;
    return reading?.power === "unknown" ? { ...reading, recheckInMs: Math.ceil(left) } : reading;
  }

  /** A survey can break a run of Off, but never adds to one. */
  surveyed({ name, problem, systems }: Bmc): void {
    const stillOff = !problem && systems?.some(({ uuid, power }) => uuid === this.#uuid && power === "Off");
    if (name === this.#bmc && !stillOff) this.#off = undefined;
  }

  doubt(cause: Cause): Reading {
    return this.#notOff({ power: "unknown", ...cause });
  }

  saw(power: string | undefined, askedAt: number): Reading {
    const system = `The system with the host's UUID on BMC ${this.#bmc}`;
    if (power === "On") return this.#notOff({ power: "on", evidence: [`${system} reads On.`] });
    if (power !== "Off") return this.doubt(powerUnclear(this.#bmc, power));
    const now = this.#clock.now();
    const first = this.#off && now - this.#off.last <= LONGEST_GAP_MS ? this.#off.first : now;
    this.#off = { first, last: now };
    if (askedAt - first >= APART_MS)
      return { power: "off", by: "Redfish", evidence: [`${system} read Off twice, at least 2 s apart.`] };
    const reading = { power: "unknown", ...confirming(this.#bmc) } as const;
    this.#held = { reading, until: first + APART_MS };
    return this.held ?? reading;
  }

  #notOff(reading: Reading): Reading {
    const now = this.#clock.now();
    const age = now - this.#startedAt;
    this.#off = undefined;
    this.#held = { reading, until: age < EAGER_MS ? now : now + Math.min(age / 20, SLOWEST_POLL_MS) };
    return reading;
  }
}
