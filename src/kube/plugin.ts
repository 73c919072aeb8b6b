/** Credential plugins: programs that a kubeconfig names, and that print a token or a client certificate. */
import * as z from "zod";
import { messageOf } from "../support/errors.ts";
import type { Log } from "../support/log.ts";
import { type Program, ProgramTimeout, runProgram } from "../support/program.ts";
import type { Cluster, User } from "./kubeconfig.ts";

export const PLUGIN_RESULTS = ["ok", "failed", "timeout"] as const;
export type PluginResult = (typeof PLUGIN_RESULTS)[number];

/** A client holds its credentials for 10 s. */
const RENEW_EARLY_MS = 15_000;

const issuedSchema = z
  .object({
    token: z.string().nullish(),
    clientCertificateData: z.string().nullish(),
    clientKeyData: z.string().nullish(),
    expirationTimestamp: z.string().nullish(),
  })
  .refine((issued) => issued.token || (issued.clientCertificateData && issued.clientKeyData));

type Issued = z.output<typeof issuedSchema>;

interface Recipe extends Program {
  /** Where each field stands in the program's JSON, as a path with dots. */
  fields: Partial<Record<keyof Issued, string>>;
  /** A credential that the kubeconfig itself holds. */
  initial?: Issued;
  server: string | undefined;
}

let watcher: { log: Log; count: (result: PluginResult) => void } | undefined;
// A reload makes a new connection every 10 s, which must not run the plugin each time.
const plugins = new Map<string, Plugin>();

/** Logs and counts every run of a plugin in this process. */
export function watchPlugins(log: Log, count: (result: PluginResult) => void): void {
  watcher = { log, count };
}

export function pluginOf(user: User, cluster: Cluster): Plugin | undefined {
  const recipe = execRecipe(user, cluster) ?? authProviderRecipe(user, cluster);
  if (!recipe) return undefined;
  const key = JSON.stringify(recipe);
  if (!plugins.has(key)) plugins.set(key, new Plugin(recipe));
  return plugins.get(key);
}

class Plugin {
  readonly #recipe: Recipe;
  #issued: Issued | undefined;
  #running: Promise<Issued> | undefined;

  constructor(recipe: Recipe) {
    this.#recipe = recipe;
    this.#issued = recipe.initial;
  }

  /** The last credential while it lasts. Otherwise all callers share one run. */
  async credential(deadlineMs: number): Promise<Issued> {
    const expiring = Date.parse(this.#issued?.expirationTimestamp ?? "") < Date.now() + RENEW_EARLY_MS;
    if (this.#issued && !expiring) return this.#issued;
    return (this.#running ??= this.#run(deadlineMs).finally(() => (this.#running = undefined)));
  }

  /** A late 401 for an earlier credential leaves the present one in use. */
  refused(issued: Issued): void {
    if (issued !== this.#issued) return;
    this.#issued = undefined;
    const { command, server } = this.#recipe;
    watcher?.log.warn({ command, server }, "the server refused the plugin's credential; running the plugin again");
  }

  async #run(deadlineMs: number): Promise<Issued> {
    const { command, server, fields } = this.#recipe;
    try {
      this.#issued = issuedOf(await runProgram(this.#recipe, deadlineMs), fields);
      watcher?.count("ok");
      return this.#issued;
    } catch (error) {
      const cause = `the credential plugin ${command} ${messageOf(error)}`;
      watcher?.count(error instanceof ProgramTimeout ? "timeout" : "failed");
      watcher?.log.error({ command, server, cause }, "a credential plugin failed");
      throw new Error(cause, { cause: error });
    }
  }
}

function issuedOf(output: string, fields: Recipe["fields"]): Issued {
  try {
    const json: unknown = JSON.parse(output);
    const at = (path: string): unknown =>
      path.split(".").reduce((value, key) => (value as Record<string, unknown> | undefined)?.[key], json);
    return issuedSchema.parse(Object.fromEntries(Object.entries(fields).map(([name, path]) => [name, at(path)])));
  } catch {
    // The parser's message quotes the output.
    throw new Error("printed no credential as JSON. Run it yourself to see what it prints");
  }
}

function execRecipe(user: User, cluster: Cluster): Recipe | undefined {
  const exec = user.exec ?? user["auth-provider"]?.config.exec;
  if (!exec) return undefined;
  const { apiVersion, command, args, provideClusterInfo } = exec;
  const spec = { interactive: false, cluster: provideClusterInfo ? cluster : undefined };
  const env = Object.fromEntries(exec.env.map(({ name, value }) => [name, value]));
  if (apiVersion) env["KUBERNETES_EXEC_INFO"] = JSON.stringify({ apiVersion, kind: "ExecCredential", spec });
  const fields = Object.fromEntries(Object.keys(issuedSchema.shape).map((name) => [name, `status.${name}`]));
  return { command, args, env, fields, server: cluster.server };
}

/** The older form. The library would run this command with the whole process blocked. */
function authProviderRecipe(user: User, { server }: Cluster): Recipe | undefined {
  const config: Record<string, string | undefined> = user["auth-provider"]?.config ?? {};
  const { "cmd-path": command, "cmd-args": args = "", "access-token": token, expiry } = config;
  if (!command) return undefined;
  const [tokenAt, expiryAt] = [config["token-key"] ?? "access_token", config["expiry-key"] ?? "token_expiry"].map(
    (path) => path.replaceAll(/^\{?\.?|\}$/g, ""),
  );
  return {
    command,
    args: args.split(/\s+/).filter(Boolean),
    env: {},
    fields: { token: tokenAt, expirationTimestamp: expiryAt },
    initial: token ? { token, expirationTimestamp: expiry } : undefined,
    server,
  };
}
