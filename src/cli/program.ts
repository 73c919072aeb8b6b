/** The command line. Each command's code is loaded only when it runs. */
import { Command, CommanderError, InvalidArgumentError, Option } from "commander";
import manifest from "../../package.json" with { type: "json" };
import { providerTypes } from "../../providers/index.ts";
import { isKubeError } from "../kube/errors.ts";
import { parseDuration } from "../support/duration.ts";
import { ConfigError, messageOf } from "../support/errors.ts";
import { anyOf } from "../support/text.ts";
import type { CleanupFlags } from "./cleanup.ts";
import { EXIT, type ExitStatus } from "./exit.ts";
import type { CommonFlags, Invocation } from "./flags.ts";
import type { RecoverFlags } from "./recover.ts";
import type { RunFlags } from "./run.ts";
import { Interrupted, stopSignal, unlessStopped } from "./stop.ts";
import { Terminal } from "./terminal.ts";

const SEE_HELP = 'See "nodebridge --help", or "nodebridge COMMAND --help".';
const YEAR_MS = 365 * 86_400_000;

function span(text: string): number {
  const ms = parseDuration(text);
  if (ms !== undefined && ms >= 1000 && ms <= YEAR_MS) return ms;
  throw new InvalidArgumentError("Write a duration from 1s to 365d with its unit, such as 90s, 30m or 2h.");
}

const spanOption = (flags: string, description: string, usual: string): Option =>
  new Option(flags, description).argParser(span).default(span(usual), usual);

const examples = (...lines: string[]): string =>
  `\nExamples:\n${lines.map((line) => `  nodebridge ${line}`).join("\n")}`;

/** Kubernetes' names are lower case, and `kubectl get -o name` puts the kind before them. */
const nodeName = (text: string): string =>
  text
    .trim()
    .toLowerCase()
    .replace(/^(nodes?|nodevms?[\w.]*)\//, "");

function define(program: Command, terminal: Terminal, finish: (status: ExitStatus) => void): void {
  /** `reads`: the command writes nothing, so a signal may end it anywhere. */
  function action<Flags extends object>(
    kind: "reads" | "writes",
    work: (call: Invocation<Flags>, node: string) => Promise<ExitStatus>,
  ) {
    return async function (this: Command): Promise<void> {
      const stop = stopSignal();
      const result = work(
        { flags: this.optsWithGlobals<CommonFlags & Flags>(), terminal, stop },
        nodeName(this.args[0] ?? ""),
      );
      finish(await (kind === "reads" ? unlessStopped(result, stop) : result));
    };
  }
  const command = (usage: string, description: string, ...shown: string[]): Command =>
    program
      .command(usage)
      .description(description)
      .addHelpText("after", examples(...shown));

  command(
    "status",
    "List nodes with their VMs, stuck volumes and orphans",
    "status",
    "status --vsphere-config csi-vsphere.conf -o json",
  )
    .option("--no-wait", "answer at once, even if a kubelet may turn out to be silent")
    .action(action<{ wait: boolean }>("reads", async (call) => (await import("./status.ts")).status(call)));

  command(
    "explain <node>",
    "Show the evidence, the verdict, and what would happen next",
    "explain worker-3",
    "explain worker-3 -o json",
  )
    .option("--no-wait", "answer at once, without listening for the kubelet")
    .action(
      action<{ wait: boolean }>("reads", async (call, node) => (await import("./explain.ts")).explain(call, node)),
    );

  command(
    "recover <node>",
    "Free a dead node's volumes and pods now, or lift our taint from one that is back",
    "recover worker-3 --dry-run",
    'recover worker-3 --power-off --reason "kernel hang"',
    "recover worker-3 --confirm-fenced worker-3-vm --yes",
  )
    .option("--power-off", "power the VM off first, if it runs and its kubelet is silent")
    .option("--detach-orphans", "detach unused disks from the running VM")
    .option("--confirm-fenced <vm>", "your word that this VM, whose host is unreachable, is off")
    .option("--reason <text>", "why, for the record")
    .option("-y, --yes", "do not ask first")
    .addOption(spanOption("--timeout <duration>", "how long to wait for the end", "5m"))
    .action(action<RecoverFlags>("writes", async (call, node) => (await import("./recover.ts")).recover(call, node)));

  command(
    "check",
    "Test the config, connections, rights and each node's match to a VM",
    "check --config config.yaml",
    "check --power-off",
  )
    .option("--power-off", "also test the rights that a power-off needs")
    .action(action<{ powerOff?: boolean }>("reads", async (call) => (await import("./check.ts")).check(call)));

  command("history [node]", "List past recoveries", "history", "history worker-3 -o json").action(
    action("reads", async (call, node) => (await import("./history.ts")).history(call, node || undefined)),
  );

  command("pause", "Hold automatic recoveries for a while", "pause --for 2h")
    .addOption(spanOption("--for <duration>", "how long", "1h"))
    .action(action<{ for: number }>("writes", async (call) => (await import("./pause.ts")).pause(call)));

  command("resume", "End a pause", "resume").action(
    action("writes", async (call) => (await import("./pause.ts")).resume(call)),
  );

  command("cleanup", "Remove our taints, NodeVMs and Lease, for an uninstall", "cleanup --dry-run", "cleanup --yes")
    .option("-y, --yes", "do not ask first")
    .addOption(spanOption("--timeout <duration>", "how long to wait for a running controller to stop", "1m"))
    .action(action<CleanupFlags>("writes", async (call) => (await import("./cleanup.ts")).cleanup(call)));

  command(
    "run",
    "Run the controller",
    "run --config config.yaml --metrics-listen :8080",
    "run --kubevirt-kubeconfig infra.kubeconfig --kubevirt-namespace tenant-a --dry-run",
  )
    .option("--metrics-listen <host:port>", "serve /metrics, /healthz and /readyz")
    .option("--cluster-name <name>", "label every metric with cluster=NAME")
    .option("--listen <host:port>", "serve the /v1 API")
    .option("--tls-cert-file <file>", "the API's certificate; needed unless it listens on loopback")
    .option("--tls-key-file <file>", "that certificate's key")
    .addOption(
      new Option("--log-level <level>", "audit records are written at any level")
        .choices(["debug", "info", "warn", "error"])
        .default("info"),
    )
    .action(action<RunFlags>("writes", async (call) => (await import("./run.ts")).run(call)));
}

export async function main(args: string[], terminal = new Terminal()): Promise<ExitStatus> {
  let status: ExitStatus = EXIT.done;
  const types = Object.values(providerTypes);
  const program = new Command("nodebridge")
    .description(`Proves a node's VM dead on ${anyOf(types.map(({ names }) => names[0]))}, and frees its volumes.`)
    .version(manifest.version)
    .option("--config <file>", "the config file (default: the installed bridge's)")
    .option("--kubeconfig <file>", "the workload cluster (default: KUBECONFIG, the pod's account, ~/.kube/config)")
    .option("--context <name>", "the kubeconfig's context");
  for (const { flags } of types) for (const flag of Object.values(flags)) program.addOption(flag);
  program
    .option("--dry-run", "write nothing at all")
    .addOption(new Option("-o, --output <format>", "how to print results").choices(["table", "json"]).default("table"))
    .configureHelp({ showGlobalOptions: true })
    .configureOutput({ outputError: (text) => terminal.error(`${text.replace(/^error: /, "")}${SEE_HELP}`) })
    .addHelpText("after", examples("status", "explain worker-3", "recover worker-3"))
    .addHelpText("after", "\nExit status: 0 done, 1 failed, 2 bad usage or config, 3 refused as unsafe.")
    .exitOverride();
  define(program, terminal, (result) => (status = result));
  try {
    await program.parseAsync(args, { from: "user" });
    return status;
  } catch (error) {
    if (error instanceof CommanderError) return error.exitCode === 0 ? EXIT.done : EXIT.usage;
    terminal.progress(undefined);
    if (error instanceof Interrupted) terminal.note(error.message);
    else terminal.error([messageOf(error), remedyFor(error)].filter(Boolean).join("\n"));
    return error instanceof ConfigError ? EXIT.usage : EXIT.failed;
  } finally {
    terminal.progress(undefined);
  }
}

function remedyFor(error: unknown): string | undefined {
  if (isKubeError(error, "denied")) return 'Grant that right. "nodebridge check" lists the rules that are missing.';
  if (isKubeError(error, "unauthorized")) return "Log in again, or renew the credentials in the kubeconfig.";
  if (!isKubeError(error, "unreachable", "timeout", "malformed")) return undefined;
  return "Check --kubeconfig and --context, and that the server can be reached from here.";
}
