/** One incident in the simulation's world: the whole bridge and a real provider, read through a NodeVM. */
import { execFileSync } from "node:child_process";
import { parseArgs } from "node:util";
import { expect, it } from "vitest";
import type { NodeStatus, Request } from "../../src/cluster/nodevm.ts";
import type { NodeReport } from "../../src/controller/node-report.ts";
import type { Policy } from "../../src/policy/settings.ts";
import type { Cause } from "../../src/provider/interface.ts";
import { inflict } from "../simulation/faults.ts";
import type { Setup } from "../simulation/history.ts";
import { Dice, wallTime } from "../simulation/kernel.ts";
import type { KubeVirt } from "../simulation/kubevirt.ts";
import { LEASE } from "../simulation/replica.ts";
import type { Infra, Machine, Volume } from "../simulation/truth.ts";
import { Universe } from "../simulation/universe.ts";
import { pickCommands } from "./advice.ts";
import { followRemedy, polled, type Subject } from "./virtual.ts";

const STEP_MS = 100;
const BEGINS_AT_MS = 30_000;
const OVER_WITHIN_MS = 15 * 60_000;

export class Incident<Kind extends Infra = Infra> implements Subject {
  readonly universe: Universe;
  readonly provider: string;
  /** The name of the NodeVM that is read. At first that of the node with the pod. */
  node = "";
  machine!: Machine;
  volume!: Volume;
  /** What the NodeVM has said since the last look, or else what it still says. */
  #unread: NodeStatus[] = [];

  constructor(setup: Partial<Setup>) {
    const usual = { infra: "vsphere", nodes: 3, volumes: "p", policy: {}, runStrategy: "Manual" } as const;
    this.universe = new Universe({ seed: 1, setup: { ...usual, ...setup }, faults: [] }, true);
    this.provider = this.universe.setup.infra;
    this.api.nodevms.listeners.add(({ metadata, status }, deleted) => {
      if (metadata.name === this.node && !deleted) this.#unread.push(status);
    });
  }

  get api() {
    return this.universe.api;
  }

  get infra() {
    return this.universe.infra as Kind;
  }

  get status(): NodeStatus | undefined {
    return this.api.nodevms.get(this.node)?.status;
  }

  get attachment() {
    return this.api.volumeattachments.get(this.universe.attachmentName(this.volume, this.node));
  }

  /** For what a NodeVM does not store: the verdict's remedy, and the wait of a healthy node. */
  get explained(): Subject {
    return this.#explaining(({ next }) => (next.step === "wait" ? [next] : []));
  }

  get verdicts(): Subject {
    return this.#explaining(({ vm }) => [vm]);
  }

  get drilled(): Subject {
    const look = async () => (await this.#answer(this.universe.replicas[0]!.drill(this.node))).obstacles;
    return polled(this.provider, look, (ms) => this.pass(ms));
  }

  async begin() {
    await this.pass(BEGINS_AT_MS);
    this.volume = this.universe.volumes.find(({ wanted }) => wanted)!;
    this.turnTo(this.api.pods.get(this.volume.name).spec.nodeName);
  }

  turnTo(node: string) {
    this.node = node;
    this.machine = this.universe.machinesNamed(node).at(-1) ?? this.machine;
  }

  async pass(ms: number) {
    await this.universe.kernel.runUntil(this.universe.kernel.now + ms);
    expect(this.universe.violation).toBeUndefined();
  }

  async until<T>(ms: number, test: (shown: readonly Cause[]) => T | undefined) {
    const { kernel } = this.universe;
    this.#unread = [];
    for (const end = kernel.now + ms; ; await kernel.runUntil(kernel.now + STEP_MS)) {
      for (const status of this.#unread.length > 0 ? this.#unread.splice(0) : [this.status]) {
        const result = test(causesIn(status));
        if (result !== undefined) return result;
      }
      if (kernel.now >= end || kernel.halted) break;
    }
    expect(this.universe.violation).toBeUndefined();
    return undefined;
  }

  /** One of `test/simulation/faults.ts`. By default it does not end within the test. */
  strike(kind: string, ms = 36_000_000) {
    const { node, machine } = this;
    expect(inflict(this.universe, kind, { node, machine, ms, pick: (items) => items[0]! }), kind).toBe(true);
    this.universe.pokeAll();
  }

  /** The kubelet is heard again. */
  reconnect() {
    for (const { kubelet } of this.machine.guests) if (kubelet) kubelet.cutUntil = 0;
  }

  /** Straight into the NodeVM, so that no replica has assessed it. */
  file(asked: Partial<Request>) {
    const owner = `${LEASE.namespace}/${LEASE.name}`;
    const request = { id: "1", caller: "operator", owner, at: wallTime(this.universe.kernel.now), ...asked };
    this.api.patch(this.api.nodevms, this.node, { spec: { request } });
  }

  /** As a change of the config does. */
  restartBridge(policy: Partial<Policy> = {}) {
    Object.assign(this.universe.policy, policy);
    this.universe.replicas[0]?.close();
    this.universe.startReplica(0);
  }

  /** A real shell splits each command, and the model does what its words ask. */
  paste(remedy: string, pick?: RegExp) {
    for (const command of pickCommands(remedy, pick)) {
      const words = execFileSync("sh", ["-c", String.raw`printf '%s\0' ${command}`], { encoding: "utf8" });
      const [program, ...args] = words.split("\0").slice(0, -1);
      if (program === "nodebridge") this.#nodebridge(args);
      else this.#kubectl(args);
    }
  }

  #explaining(causesOf: (report: NodeReport) => Cause[]): Subject {
    const look = async () => {
      const report = await this.#answer(this.universe.replicas[0]!.explain(this.node));
      // A report leaves `benign` out.
      return causesOf(report).map((cause) => ({ ...cause, benign: cause.remedy.startsWith("Nothing") }));
    };
    return polled(this.provider, look, (ms) => this.pass(ms), 1000);
  }

  /** Lets time pass until the bridge has answered. */
  async #answer<T>(question: Promise<T>): Promise<T> {
    const answers: T[] = [];
    void question.then((answer) => answers.push(answer));
    return (await this.until(60_000, () => answers[0]))!;
  }

  #nodebridge(args: string[]) {
    const [flag, value] = [{ type: "boolean" }, { type: "string" }] as const;
    const options = { "power-off": flag, "detach-orphans": flag, "confirm-fenced": value };
    const { values, positionals } = parseArgs({ args, options, allowPositionals: true });
    expect(positionals).toEqual(["recover", this.node]);
    const { "power-off": powerOff, "detach-orphans": detachOrphans, "confirm-fenced": confirmFenced } = values;
    const asked = { caller: "operator", powerOff, detachOrphans, confirmFenced };
    this.universe.replicas[0]!.request(this.node, asked, () => true);
  }

  #kubectl(args: string[]) {
    const options = { n: { type: "string", short: "n" }, wait: { type: "string" } } as const;
    const { values, positionals } = parseArgs({ args, options, allowPositionals: true });
    const [verb, kind, name] = positionals as [string, string, string];
    const { api } = this;
    const deletions = {
      node: () => api.delete(api.nodes, name),
      nodevm: () => api.delete(api.nodevms, name),
      pod: () => values.n === "default" && api.pods.get(name) && (this.universe.control.deletePod(name), true),
      vmi() {
        const { vmis } = (this.infra as KubeVirt).objects;
        return values.n === "tenant" && vmis.get(name) && (vmis.change(name, { deleting: true }), true);
      },
    };
    expect(verb === "delete" && deletions[kind]?.call(this), `kubectl ${args.join(" ")}`).toBeTruthy();
  }

  /** The point of every remedy. */
  async expectPodsToRun() {
    const { volumes, guests } = this.universe;
    const runs = ({ handle }: Volume) =>
      guests().some(({ mounts, kubelet }) => mounts.has(handle) && kubelet?.connected);
    const waiting = () => volumes.filter((each) => each.wanted && !runs(each)).map(({ name }) => name);
    await this.until(OVER_WITHIN_MS, () => waiting().length === 0 || undefined);
    expect(waiting(), "pods that still wait").toEqual([]);
  }
}

function causesIn(status: NodeStatus | undefined): Cause[] {
  const { wait, findings = [], lastRequest } = status ?? {};
  return [wait ?? [], findings, lastRequest?.outcome === "Done" ? [] : (lastRequest ?? [])].flat();
}

export function pasteRemedy(incident: Incident, code: string, pick?: RegExp) {
  return followRemedy(incident, code, (remedy) => incident.paste(remedy, pick));
}

/** A test that begins with a healthy cluster, keeps every safety rule, and ends with every pod running. */
export function incident<Kind extends Infra>(
  title: string,
  setup: Partial<Setup>,
  play: (it: Incident<Kind>) => Promise<unknown>,
) {
  it(title, async ({ onTestFinished, onTestFailed }) => {
    const played = new Incident<Kind>(setup);
    // The product draws the jitter of its retries from here.
    const { random } = Math;
    const jitter = new Dice(1, 3);
    Math.random = () => jitter.next();
    onTestFailed(() => console.error(played.universe.trace!.slice(-25).join("\n")));
    onTestFinished(() => played.universe.dispose().finally(() => (Math.random = random)));
    await played.begin();
    await play(played);
    await played.expectPodsToRun();
  });
}
