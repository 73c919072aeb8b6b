/** Prints a recovery's steps: as they are taken when this process leads, and from the NodeVM when another does. */
import type { NodeStatus, StepName } from "../cluster/nodevm.ts";
import type { Cause } from "../provider/interface.ts";
import type { ActionRecord, Listener } from "../controller/listener.ts";
import { remedyFor } from "./show.ts";
import { type Span, styled, type Terminal } from "./terminal.ts";

const STEPS: [StepName, string][] = [
  ["recorded", "recorded the proof and the node's volumes"],
  ["tainted", "tainted the node out-of-service (NoSchedule)"],
  ["detached", "detached its disks"],
  ["released", "released their VolumeAttachments"],
  ["evicted", "force-deleted its pods"],
  ["leasesReleased", "released the Leases that its pods held"],
  ["noExecute", "made the taint NoExecute"],
  ["finished", "finished the recovery"],
  ["lifted", "lifted the out-of-service taint"],
];

export class StepPrinter implements Listener {
  readonly #terminal: Terminal;
  readonly #namesNodes: boolean;
  readonly #printed = new Set<string>();

  /** With several nodes, each line has to say whose step it is. */
  constructor(terminal: Terminal, { namesNodes = false } = {}) {
    this.#terminal = terminal;
    this.#namesNodes = namesNodes;
  }

  acted({
    node,
    description,
    failures,
    result,
  }: Pick<ActionRecord, "node" | "description" | "failures" | "result">): void {
    const [failure] = failures;
    if (result === "pending") return this.#step(node, styled("yellow", "sent  "), description);
    if (!failure) return this.#step(node, styled("green", "done  "), description);
    if (this.#isNew(node, `${description}/${failure.message}`))
      this.#step(node, styled("red", "failed"), `${description}: ${failure.message}`);
  }

  /** The steps of earlier recoveries are not printed. */
  skip(node: string, status: NodeStatus | undefined): void {
    for (const { key } of stepsOf(status)) this.#isNew(node, key);
  }

  read(node: string, status: NodeStatus | undefined): void {
    for (const { key, text } of stepsOf(status))
      if (this.#isNew(node, key)) this.#step(node, styled("green", "done  "), text);
  }

  /** A wait that will not end by itself must not look like progress. */
  advise(node: string, wait: Cause): void {
    if (!wait.benign && this.#isNew(node, wait.reason))
      this.#step(node, styled("yellow", "held  "), `${wait.message} ${remedyFor(node, wait)}`);
  }

  #isNew(node: string, key: string): boolean {
    return this.#printed.size < this.#printed.add(`${node}/${key}`).size;
  }

  #step(node: string, mark: Span, text: string): void {
    const time = styled("dim", `${new Date().toTimeString().slice(0, 8)}  `);
    this.#terminal.noteUnder([time, mark, "  "], this.#namesNodes ? `${node}: ${text}` : text);
  }
}

function stepsOf({ recoveries, fence }: NodeStatus = {}): { key: string; text: string }[] {
  const recovery = recoveries?.[0];
  const steps = STEPS.filter(([step]) => recovery?.outcome !== "Observed" && recovery?.steps[step]);
  return [
    ...(fence ? [{ key: `off/${fence.at}`, text: "began to power the VM off" }] : []),
    ...steps.map(([step, text]) => ({ key: `${recovery?.id}/${step}`, text })),
    ...(fence?.restartedAt ? [{ key: `on/${fence.at}`, text: "started the VM again" }] : []),
  ];
}
