/** What `fence` shows and asks, in either cluster. */
import { HOST_STEPS } from "../../hosts/policy/reasons.ts";
import type { Cause } from "../../provider/interface.ts";
import { messageOf } from "../../support/errors.ts";
import { plural } from "../../support/text.ts";
import { EXIT, type ExitStatus } from "../exit.ts";
import type { Invocation } from "../flags.ts";
import type { RequestResult } from "../follow-request.ts";
import { StepPrinter } from "../progress.ts";
import { remedyFor, showRemedy } from "../show.ts";
import { styled } from "../terminal.ts";

export type FenceCall = Invocation<{ reason?: string; yes?: boolean; lift?: boolean; timeout: number }>;

export interface FencedVm {
  vm: string;
  /** Known in the workload cluster only. */
  node?: string;
  pods: string[];
}

export interface FenceResult extends Pick<Cause, "message"> {
  outcome: "Done" | "Refused" | "Stopped" | "DryRun";
  reason: string;
  nodes?: RequestResult[];
  /** What a person still has to do, each with its commands. */
  left?: string[];
}

const STATUS = { Done: EXIT.done, DryRun: EXIT.done, Refused: EXIT.refused, Stopped: EXIT.failed };

export const hostHeard = (sign: string): FenceResult => ({
  outcome: "Refused",
  reason: "HostAlive",
  message: `${sign} A host that is heard is not fenced.`,
  left: ["If it is hung, power it off, then run this again."],
});

export class FenceDialog {
  readonly host: string;
  readonly call: FenceCall;
  readonly printer: StepPrinter;
  /** Those in the infra cluster. */
  readonly #steps: { action: keyof typeof HOST_STEPS; vm?: string; error?: string }[] = [];
  #vms: FencedVm[] = [];

  constructor(call: FenceCall, host: string) {
    this.host = host;
    this.call = call;
    this.printer = new StepPrinter(call.terminal, { namesNodes: true });
  }

  /** Lists what the word would reach, and asks. Gives the result if the command ends here. */
  async confirm(vms: FencedVm[], plan: string): Promise<FenceResult | undefined> {
    const { flags, terminal, stop } = this.call;
    this.#vms = vms;
    const word = `Take your word that host ${this.host} is off. If it still runs, its VMs' disks may be corrupted.`;
    terminal.progress(undefined);
    if (flags.output !== "json") {
      terminal.line(styled("bold", `Host ${this.host} is silent, and has ${plural(vms.length, "VM")}.`));
      for (const { vm, node, pods } of vms) {
        terminal.field("  VM", node === undefined ? vm : `${vm}, which is node ${node}`);
        if (pods.length > 0) terminal.field("    pods", pods.join(", "));
      }
      terminal.line();
      terminal.field(styled("bold", "Plan:"), `${word} ${plan}`);
    }
    if (flags.dryRun) return { outcome: "DryRun", reason: "DryRun", message: "Nothing was written." };
    const question = flags.output === "json" ? `${word} Go ahead with ${plural(vms.length, "VM")}?` : "Is it off?";
    if (flags.yes || (await terminal.confirm(question, stop))) return undefined;
    return { outcome: "Stopped", reason: "Declined", message: "Nothing was done." };
  }

  step(action: keyof typeof HOST_STEPS, vm?: string, failure?: unknown): void {
    const error = failure === undefined ? undefined : messageOf(failure);
    const failures = error === undefined ? [] : [{ reason: "StepFailed", message: error, remedy: "" }];
    this.#steps.push({ action, vm, error });
    this.printer.acted({ node: vm ?? this.host, description: HOST_STEPS[action], result: "done", failures });
  }

  finish(result: FenceResult): ExitStatus {
    const { flags, terminal } = this.call;
    const { outcome, message, nodes = [], left = [] } = result;
    terminal.progress(undefined);
    if (flags.output === "json")
      terminal.json({ host: this.host, ...result, left, vms: this.#vms, steps: this.#steps });
    else {
      terminal.line();
      const label = outcome === "DryRun" ? "Dry run:" : `${outcome}:`;
      terminal.field(styled(STATUS[outcome] === EXIT.done ? "green" : "red", label), message);
      for (const each of nodes.filter((its) => its.outcome !== "Done")) {
        terminal.field("", `${each.node}: ${each.message}`);
        showRemedy(terminal, remedyFor(each.node, each));
      }
      for (const step of left) showRemedy(terminal, step);
    }
    return STATUS[outcome];
  }
}
