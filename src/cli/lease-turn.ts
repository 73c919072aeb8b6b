/** With no controller, commands take turns at the Lease. Each works on its own nodes, with its own credentials. */
import { missingAccess, rulesFor } from "../kube/access.ts";
import { isHeldByCommand, LEADER_LEASES } from "../kube/leader.ts";
import { durationOf } from "./live-controller.ts";
import { leaseAccess } from "./permissions.ts";
import type { Session } from "./session.ts";
import type { Terminal } from "./terminal.ts";

/** Names, by its `acquireTime`, the turn whose end another command waits for. */
const WANTED = "nodebridge.io/wanted";
/** A standby gets the first chance at the Lease, since it looks after every node. So does a command that has waited. */
const OTHERS_FIRST_MS = 3000;
/** A turn that only waits ends after this. It doubles, so that a wait that needs one unbroken turn gets it. */
const FIRST_IDLE_MS = 4000;

export class LeaseTurn {
  readonly #session: Session;
  readonly #nodes: readonly string[];
  readonly #terminal: Terminal;
  #campaigning = false;
  #restsUntil: number | undefined;
  #idleLimitMs = FIRST_IDLE_MS;
  #lease = { state: "", since: 0 };
  #work = { state: "", since: 0 };

  constructor(session: Session, nodes: readonly string[], terminal: Terminal) {
    this.#session = session;
    this.#nodes = nodes;
    this.#terminal = terminal;
  }

  /** No controller has the Lease, so this command has to serve its own requests. */
  get isOurJob(): boolean {
    const { lease } = this.#session.bridge.election;
    const noController = !lease?.spec?.holderIdentity || isHeldByCommand(lease) || this.isAbandoned;
    return this.#session.source === "provider" && noController;
  }

  /** By our own clock, as in the election. */
  get isAbandoned(): boolean {
    const { election, context } = this.#session.bridge;
    const { holderIdentity, renewTime } = election.lease?.spec ?? {};
    const state = `${holderIdentity}/${renewTime}`;
    if (state !== this.#lease.state) this.#lease = { state, since: context.clock.now() };
    const heldForMs = holderIdentity ? durationOf(election.lease) : 0;
    return context.clock.now() - this.#lease.since > heldForMs + OTHERS_FIRST_MS;
  }

  /** Without this check the election would retry for ever, and print nothing. */
  async assertMayLead(): Promise<void> {
    const { bridge, setup } = this.#session;
    const { lease } = setup.config;
    const needed = leaseAccess(lease).filter(({ verb }) => verb !== "create" || !bridge.election.lease);
    const missing = await missingAccess(setup.client, needed);
    if (missing.length === 0) return;
    const problem = "No controller is running, and this account may not take its Lease.";
    throw new Error([`${problem} Add to a Role in ${lease.namespace}:`, ...rulesFor(missing)].join("\n"));
  }

  campaign(): void {
    this.#campaigning = true;
    this.#restsUntil = undefined;
    this.#session.bridge.lead(this.#nodes);
  }

  /** Takes, asks for or hands on the Lease, as is due. */
  async tick(): Promise<void> {
    const { election, context } = this.#session.bridge;
    if (this.#session.source === "record") return;
    if (this.#campaigning) return election.leading ? this.#handOnIfIdle() : this.#askForTurn();
    if (this.#restsUntil !== undefined) return context.clock.now() < this.#restsUntil ? undefined : this.campaign();
    if (!this.isAbandoned) return;
    await this.assertMayLead();
    this.#terminal.note(`Nobody renews Lease ${context.owner}, so this command takes over.`);
    this.campaign();
  }

  async #askForTurn(): Promise<void> {
    const { bridge, setup } = this.#session;
    const { lease } = bridge.election;
    if (!lease || !isHeldByCommand(lease) || this.#isWanted) return;
    const annotations = { ...lease.metadata.annotations, [WANTED]: lease.spec?.acquireTime };
    const wanted = { ...lease, metadata: { ...lease.metadata, annotations } };
    // A conflict with a renewal is tried again at the next tick.
    await setup.client.put(LEADER_LEASES, setup.config.lease, wanted).catch(() => {});
  }

  get #isWanted(): boolean {
    const { lease } = this.#session.bridge.election;
    return lease?.metadata.annotations?.[WANTED] === lease?.spec?.acquireTime;
  }

  async #handOnIfIdle(): Promise<void> {
    const { bridge } = this.#session;
    const now = bridge.context.clock.now();
    const states = this.#nodes.map((node) => bridge.controller?.stateOf(node));
    const steps = states.map((each) => [each?.status.recoveries?.[0]?.steps, each?.status.fence]);
    const state = JSON.stringify([bridge.election.lease?.spec?.acquireTime, steps]);
    // R9: only the process that sent a write hears its answer.
    if (state !== this.#work.state || states.some((each) => each?.call)) this.#work = { state, since: now };
    if (!this.#isWanted || now - this.#work.since < this.#idleLimitMs) return;
    await bridge.stepDown();
    this.#campaigning = false;
    this.#idleLimitMs *= 2;
    this.#restsUntil = bridge.context.clock.now() + OTHERS_FIRST_MS;
  }
}
