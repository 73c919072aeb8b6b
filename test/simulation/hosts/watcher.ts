/** One process that runs the product's `HostWatcher` and its sources of proof. */
import { fenceAgents } from "../../../src/hosts/sources/fence-agents.ts";
import type { ProofSource } from "../../../src/hosts/sources/interface.ts";
import { RedfishSource } from "../../../src/hosts/sources/redfish/source.ts";
import { HostWatcher } from "../../../src/hosts/watcher.ts";
import { isOutage } from "../../../src/kube/errors.ts";
import { silentLog } from "../../../src/support/log.ts";
import { Process } from "../kernel.ts";
import { PROGRAM_ERROR } from "../replica.ts";
import type { Universe } from "../universe.ts";
import type { HostWatch } from "./world.ts";

export const LISTED_AGENT = "fence_ipmilan";
const REOPEN_MS = 2000;

export class Watcher {
  readonly process: Process;
  readonly #universe: Universe;
  #watcher: HostWatcher | undefined;

  constructor(universe: Universe, world: HostWatch, name: string, dryRun: boolean) {
    this.#universe = universe;
    this.process = new Process(universe.kernel, name, universe.dice.between(-2000, 2000));
    this.process.after(0, async () => this.#open((this.#watcher = await this.#create(world, dryRun))));
  }

  get leading() {
    return !this.process.dead && this.#watcher?.loop !== undefined && !this.#watcher.context.dryRun;
  }

  /** As on SIGTERM. */
  close() {
    this.process.after(0, async () => {
      await this.#watcher?.close();
      this.process.dead = true;
    });
  }

  dispose() {
    this.process.dead = true;
    void this.#watcher?.close();
  }

  async #create({ api, bmcs, metals, policy }: HostWatch, dryRun: boolean) {
    const [universe, clock] = [this.#universe, this.process];
    const { only, spared } = universe.setup.hosts!;
    const client = api.clientOf(clock);
    const login = Object.fromEntries(Object.entries(bmcs[0].login).map(([key, text]) => [key, Buffer.from(text)]));
    const context = { clock, client, log: silentLog, onCall() {}, sources: { secret: async () => login } as any };
    const sources = new Map<string, ProofSource>();
    if (only !== "fenceAgents") {
      const config = bmcs.map(({ address }) => ({ address, secretRef: { namespace: "nodebridge", name: "bmc" } }));
      const connect = (origin: string) => bmcs.find(({ address }) => address === origin)!.wireOf(clock);
      await sources.set("redfish", new RedfishSource(config, context, connect)).get("redfish")!.reload!();
    }
    if (only !== "redfish") {
      const config = { namespace: "medik8s", agents: [LISTED_AGENT] };
      sources.set("fenceAgentsRemediation", await fenceAgents.create(config, context));
    }
    const info = (_: unknown, message: string) => universe.note(`${clock.name}: ${message}`);
    const changed = ({ name }, { state, cause }) => {
      if (PROGRAM_ERROR.test(cause.message)) universe.violate("crash", cause.message);
      universe.count(`hosts: reason ${cause.reason}`);
      universe.note(`${clock.name}: ${name} is ${state} (${cause.reason})`);
    };
    return new HostWatcher({
      client,
      sources,
      policy,
      dryRun,
      clock,
      identity: clock.name,
      lease: { namespace: "kube-system", name: "nodebridge-watch-hosts" },
      log: { ...silentLog, info },
      listener: { changed },
      ownHost: spared === "own" ? metals[0].host.name : undefined,
    });
  }

  /** As `nodebridge watch-hosts`. */
  async #open(watcher: HostWatcher) {
    try {
      await watcher.open();
    } catch (error) {
      // A process that is refused exits, and its pod starts again.
      if (!isOutage(error) && !/denied/.test(String(error))) return this.#universe.violate("crash", String(error));
      return void this.process.after(REOPEN_MS, () => this.#open(watcher));
    }
    watcher.lead();
  }
}
