/** One process that runs the product's `Bridge`, on the model's clock and servers. */
import { Bridge } from "../../src/bridge.ts";
import type { Listener } from "../../src/controller/listener.ts";
import { isOutage } from "../../src/kube/errors.ts";
import type { RequestOptions } from "../../src/policy/request.ts";
import { type Log, silentLog } from "../../src/support/log.ts";
import { Process } from "./kernel.ts";
import type { Guest } from "./truth.ts";
import type { Universe } from "./universe.ts";

export const LEASE = { namespace: "kube-system", name: "nodebridge" };
/** The product logs these and goes on, but they are faults of its own. */
export const PROGRAM_ERROR =
  /Cannot read properties|is not a function|is not iterable|is not defined|Invalid time value/;
const REOPEN_MS = 2000;

export class Replica {
  readonly process: Process;
  /** Undefined if it runs outside the cluster. */
  readonly guest: Guest | undefined;
  readonly #universe: Universe;
  readonly #bridge: Bridge;
  #state: "starting" | "ready" | "stopping" = "starting";

  constructor(universe: Universe, name: string, dryRun: boolean, guest?: Guest) {
    const { kernel, api, infra, checks, dice, policy } = universe;
    const process = (this.process = new Process(kernel, name, dice.between(-2000, 2000)));
    this.#universe = universe;
    this.guest = guest;
    const client = api.clientOf(process);
    // The model's pods are those of its volumes, so this one is shown only to the process that looks for it.
    const list = async (...call: Parameters<typeof client.list>): Promise<any[]> => {
      const items = await client.list(...call);
      const looks = this.#state === "starting" && call[0].plural === "pods";
      return looks ? [...items, { metadata: { name, uid: name }, spec: {} }] : items;
    };
    this.#bridge = new Bridge({
      client: guest ? { ...client, list } : client,
      ownPod: guest && { uid: name, node: guest.kubelet!.name },
      providers: [checks.watched(process, infra.providerFor(process))],
      policy,
      lease: LEASE,
      log: this.#log(),
      listener: this.#listener(),
      dryRun,
      clock: process,
      identity: name,
    });
    process.after(0, () => this.#start());
  }

  get leading() {
    return this.#bridge.controller !== undefined && !this.#bridge.context.dryRun;
  }

  knownRequests() {
    const { records } = this.#bridge.context.cluster.cache;
    return new Map(Array.from(records.values(), ({ name, request }) => [name, request]));
  }

  /** As `nodebridge run`. */
  async #start() {
    try {
      await this.#bridge.open("required");
    } catch (error) {
      if (!isOutage(error)) return this.#universe.violate("crash", String(error));
      return void this.process.after(REOPEN_MS, () => this.#start());
    }
    this.#bridge.lead();
    this.#state = "ready";
  }

  /** As on SIGTERM. */
  close() {
    this.process.after(0, async () => {
      this.#state = "stopping";
      await this.#bridge.close();
      this.process.dead = true;
    });
  }

  /** The history is over. */
  dispose() {
    this.process.dead = true;
    void this.#bridge.close();
  }

  /** As `GET /v1/nodes/{name}`. */
  explain = (node: string) => this.#bridge.reporter.report(node, true);

  /** As `recover --dry-run` on a healthy node. */
  drill = (node: string) => this.#bridge.reporter.drill(node, this.#universe.policy);

  /** As `POST /v1/nodes/{name}/recover`. The caller withdraws if `stillMeant` turns false before it is filed. */
  request(node: string, options: RequestOptions, stillMeant: () => boolean) {
    const universe = this.#universe;
    const { reporter, context } = this.#bridge;
    if (this.#state !== "ready" || context.dryRun) return;
    this.process.after(0, async () => {
      try {
        if (!reporter.knows(node)) return;
        const { request, refusal } = await reporter.assess(node, options);
        if (refusal) return universe.reach("request: refused", `${node}: ${refusal.reason}`);
        if (!stillMeant()) return;
        await reporter.file(node, { ...request, id: universe.newUid() });
        universe.reach("request: filed", node);
      } catch (error) {
        this.#checkProblem((error as Error).message);
      }
    });
  }

  #checkProblem(problem: string) {
    if (PROGRAM_ERROR.test(problem)) this.#universe.violate("crash", problem);
  }

  #log(): Log {
    const universe = this.#universe;
    const { name } = this.process;
    const warn = ({ cause }: any, message: string) => {
      this.#checkProblem(String(cause));
      if (!message.includes("restore of etcd")) return;
      if (universe.api.restored) universe.reach("event: a replica started afresh after a restore of etcd", name);
      else universe.violate("crash", `${name} sees a restore of etcd, and there was none`);
    };
    const info = ({ holder }: any, message: string) => {
      if (message === "the leader has died with its node") {
        universe.reach("event: a standby found the leader dead with its node", name);
        if (universe.isAlive(holder)) universe.violate("R8", `${name} takes ${holder} for dead`);
      }
      if (message === "no longer leading") universe.note(`${name} no longer leads`);
      if (message !== "leading") return;
      universe.reach(universe.terms++ > 0 ? "event: the leader changed" : "event: a first leader", name);
    };
    return { ...silentLog, info, warn, error: warn };
  }

  #listener(): Listener {
    const universe = this.#universe;
    const { name } = this.process;
    return {
      acted: (record) => {
        const { action, result, node, failures } = record;
        universe.outstanding.audited(this.process, record);
        for (const { message } of failures) this.#checkProblem(message);
        if (result === "done") universe.reach(`step: ${action}`, `${node}, by ${name}`);
        else universe.note(`${name}: ${action} on ${node} is ${result}. ${failures[0]?.message ?? ""}`);
      },
      changed: (node, { phase, verdict, wait, findings }) => {
        this.#checkProblem(wait?.message ?? "");
        const misflagged = [wait ?? [], findings ?? []]
          .flat()
          .find((it) => it.remedy.startsWith("Nothing") !== !!it.benign);
        if (misflagged) universe.violate("R11", `${misflagged.reason} is marked benign against its remedy`);
        if (wait?.reason === "ForgottenVm") universe.count("event: the sweep found a VM with no Node");
        if (!universe.trace) return;
        const reasons = [verdict?.state, verdict?.reason, wait?.reason, ...(findings ?? []).map((each) => each.reason)];
        universe.note(`${name}: ${node.name} is ${phase} (${[...new Set(reasons)].filter(Boolean).join(", ")})`);
      },
    };
  }
}
