/** The command line. Each command's code is loaded only when it runs. */
import { Command, CommanderError, InvalidArgumentError, Option } from "commander";
import manifest from "../../package.json" with { type: "json" };
import { providerTypes } from "../../providers/index.ts";
import { isKubeError } from "../kube/errors.ts";
import { parseDuration } from "../support/duration.ts";
import { ConfigError, messageOf } from "../support/errors.ts";
import { anyOf } from "../support/text.ts";
import { EXIT, type ExitStatus } from "./exit.ts";
import type { Invocation } from "./flags.ts";
import { ownFlags } from "./own-flags.ts";
import { Interrupted, stopSignal, unlessStopped } from "./stop.ts";
import { Terminal } from "./terminal.ts";

const SEE_HELP = 'See "nodebridge --help", or "nodebridge COMMAND --help".';
const YEAR_MS = 365 * 86_400_000;
/** These write nothing, so a signal may end them anywhere. */
const READ_ONLY = ["status", "explain", "check", "history"];

type Handler<Flags> = (call: Invocation<Flags>, node: string) => Promise<ExitStatus>;
type AddCommand = <Flags extends object>(
  usage: string,
  load: () => Promise<Handler<Flags>>,
  ...examples: string[]
) => Command;

function durationMs(text: string): number {
  const ms = parseDuration(text);
  if (ms !== undefined && ms >= 1000 && ms <= YEAR_MS) return ms;
  throw new InvalidArgumentError("Write a duration from 1s to 365d with its unit, such as 90s, 30m or 2h.");
}

const durationOption = (flags: string, description: string, usual: string): Option =>
  new Option(flags, description).argParser(durationMs).default(durationMs(usual), usual);

const examples = (...lines: string[]): string =>
  `\nExamples:\n${lines.map((line) => `  nodebridge ${line}`).join("\n")}`;

/** Kubernetes' names are lower case, and `kubectl get -o name` puts the kind before them. */
const nodeName = (text: string): string =>
  text
    .trim()
    .toLowerCase()
    .replace(/^(nodes?|nodevms?[\w.]*)\//, "");

const TARGET_USAGE = "[options] <node> | pod/NAME | pvc/NAME | pv/NAME";

const namespaceOption = (): Option =>
  new Option("-n, --namespace <name>", "the pod's or the claim's (default: the context's)");

function addNodeCommands(add: AddCommand): void {
  add(
    "status",
    async () => (await import("./status.ts")).status,
    "",
    "-o wide",
    "--vsphere-config csi-vsphere.conf -o json",
  )
    .description("Show what is stuck and what to run, then each node")
    .option("--no-wait", "answer at once, even if a kubelet may turn out to be silent");

  add("explain <node>", async () => (await import("./explain.ts")).explain, "pod/db-0 -n shop", "worker-3 -o json")
    .usage(TARGET_USAGE)
    .allowExcessArguments()
    .addOption(namespaceOption())
    .description("Show the evidence, the verdict, and what would happen next")
    .option("--no-wait", "answer at once, without listening for the kubelet");

  add(
    "recover <node>",
    async () => (await import("./recover.ts")).recover,
    "pod/db-0 -n shop",
    "worker-3 --dry-run",
    'worker-3 --power-off --reason "kernel hang"',
    "worker-3 --confirm-fenced worker-3-vm --yes",
  )
    .usage(TARGET_USAGE)
    .allowExcessArguments()
    .addOption(namespaceOption())
    .description("Free a dead node's volumes and pods now, or lift our taint from one that is back")
    .option("--power-off", "power the VM off first, if it runs and its kubelet is silent")
    .option("--detach-orphans", "detach unused disks from the running VM")
    .option("--vm <name>", "your word that this is the node's VM, where that is in doubt")
    .option("--confirm-fenced <vm>", "your word that this VM, whose host is unreachable, is off")
    .option("--reason <text>", "why, for the record")
    .option("-y, --yes", "do not ask first")
    .addOption(durationOption("--timeout <duration>", "how long to wait for the end", "5m"));
}

function addFenceCommand(add: AddCommand): void {
  add(
    "fence <host>",
    async () => (await import("./fence/fence.ts")).fence,
    'host-7 --reason "PDU tripped"',
    "host-7 --lift",
  )
    .description("Give your word that a host is off, and free the volumes of all its VMs")
    .option("--reason <text>", "why, for the record")
    .option("--lift", "take the fence off a KubeVirt host, where no watch-hosts does")
    .option("-y, --yes", "do not ask first")
    .addOption(durationOption("--timeout <duration>", "how long to wait for the end", "5m"));
}

function addInstallationCommands(add: AddCommand): void {
  add("check", async () => (await import("./check.ts")).check, "--config config.yaml", "--power-off")
    .description("Test the config, connections, rights and each node's match to a VM")
    .option("--power-off", "also test the rights that a power-off needs");

  add(
    "history [node]",
    async () => (await import("./history.ts")).history,
    "",
    "worker-3 --since 2h -o json",
    "--summary --since 7d",
  )
    .description("List past recoveries")
    .option("--since <when>", "only what began within a duration, such as 7d, or since a time")
    .option("--summary", "sum up what observe mode would have done, declined and saved");

  add("pause", async () => (await import("./pause.ts")).pause, '--for 2h --reason "storage upgrade"')
    .description("Hold automatic recoveries for a while")
    .option("--reason <text>", "why, shown wherever the pause is")
    .addOption(durationOption("--for <duration>", "how long", "1h"));

  add("resume", async () => (await import("./pause.ts")).resume, "").description("End a pause");

  add("cleanup", async () => (await import("./cleanup.ts")).cleanup, "--dry-run", "--yes")
    .description("Remove our taints, NodeVMs and Lease, for an uninstall")
    .option("-y, --yes", "do not ask first")
    .addOption(durationOption("--timeout <duration>", "how long to wait for a running controller to stop", "1m"));
}

function addControllerCommands(add: AddCommand): void {
  const logLevel = (): Option =>
    new Option("--log-level <level>", "audit records are written at any level")
      .choices(["debug", "info", "warn", "error"])
      .default("info");
  add(
    "run",
    async () => (await import("./run.ts")).run,
    "--config config.yaml --metrics-listen :8080",
    "--kubevirt-kubeconfig infra.kubeconfig --kubevirt-namespace tenant-a --dry-run",
  )
    .description("Run the controller")
    .option("--metrics-listen <host:port>", "serve /metrics, /healthz and /readyz")
    .option("--cluster-name <name>", "label every metric with cluster=NAME")
    .option("--listen <host:port>", "serve the /v1 API")
    .option("--tls-cert-file <file>", "the API's certificate; needed unless it listens on loopback")
    .option("--tls-key-file <file>", "that certificate's key")
    .addOption(logLevel());

  add(
    "watch-hosts",
    async () => (await import("./watch-hosts.ts")).watchHosts,
    "--config hosts.yaml --metrics-listen :8080",
    "--config hosts.yaml --kubeconfig infra.kubeconfig --dry-run",
  )
    .description("In KubeVirt's infra cluster: prove dead hosts off, and free their VMs")
    .option("--metrics-listen <host:port>", "serve /metrics, /healthz and /readyz")
    .option("--cluster-name <name>", "label every metric with cluster=NAME")
    .addOption(logLevel());
}

/** These run in the management cluster, which `--kubeconfig` then names. */
function addHostedCommands(add: AddCommand): void {
  const withAdmin = (command: Command): Command =>
    command
      .requiredOption("--admin-secret <name>", "the Secret with the workload cluster's admin kubeconfig")
      .option("--admin-key <key>", "its key (default: value, admin.svc, admin.conf or kubeconfig)");
  const load = () => import("./enroll.ts");
  withAdmin(add("enroll", async () => (await load()).enroll, "--admin-secret a-kubeconfig --objects a.json --secret b"))
    .description("For the hosted chart's Job: make the bridge's account and token")
    .requiredOption("--objects <file>", "the CRD, account and roles, as a JSON list")
    .requiredOption("--secret <name>", "the Secret that gets the account's kubeconfig")
    .option("--marker <key>", "also set this key of it, for pods that wait for these objects")
    .addOption(durationOption("--token-lifetime <duration>", "how long the token lasts", "7d"))
    .addOption(durationOption("--timeout <duration>", "how long to wait for the workload cluster", "10m"));

  withAdmin(add("unenroll", async () => (await load()).unenroll, "--admin-secret a-kubeconfig"))
    .description("For the hosted chart's uninstall: clean up, and remove that account")
    .option("--account <name>", "the account", "nodebridge")
    .addOption(durationOption("--timeout <duration>", "how long to wait for a running controller to stop", "1m"));
}

function createProgram(terminal: Terminal): Command {
  const types = Object.values(providerTypes);
  const program = new Command("nodebridge")
    .description(`Proves a node's VM dead on ${anyOf(types.map(({ names }) => names[0]))}, and frees its volumes.`)
    .version(manifest.version)
    .option("--config <file>", "the config file (default: the installed bridge's)")
    .option("--kubeconfig <file>", "the workload cluster (default: KUBECONFIG, the pod's account, ~/.kube/config)")
    .option("--context <name>", "the kubeconfig's context");
  for (const { flags } of types) for (const flag of Object.values(flags)) program.addOption(flag);
  return program
    .option("--dry-run", "write nothing at all")
    .addOption(
      new Option("-o, --output <format>", "how to print results").choices(["table", "json", "wide"]).default("table"),
    )
    .configureHelp({ showGlobalOptions: true })
    .configureOutput({ outputError: (text) => terminal.error(`${text.replace(/^error: /, "")}${SEE_HELP}`) })
    .addHelpText("after", examples("status", "explain pod/db-0 -n shop", "recover worker-3"))
    .addHelpText("after", "\nExit status: 0 done, 1 failed, 2 bad usage or config, 3 refused as unsafe.")
    .exitOverride();
}

export async function main(args: string[], terminal = new Terminal()): Promise<ExitStatus> {
  let status: ExitStatus = EXIT.done;
  const program = createProgram(terminal);
  const add: AddCommand = (usage, load, ...shown) => {
    const command = program.command(usage);
    command.addHelpText("after", examples(...shown.map((each) => `${command.name()} ${each}`.trim())));
    return command.action(async () => {
      const stop = stopSignal();
      const node = nodeName(command.args[0] ?? "");
      terminal.ownFlags = ownFlags(command.optsWithGlobals());
      const call = { args: command.args, terminal, stop };
      const result = load().then((handle) => handle({ ...call, flags: command.optsWithGlobals() }, node));
      status = await (READ_ONLY.includes(command.name()) ? unlessStopped(result, stop) : result);
    });
  };
  addNodeCommands(add);
  addFenceCommand(add);
  addInstallationCommands(add);
  addControllerCommands(add);
  addHostedCommands(add);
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
