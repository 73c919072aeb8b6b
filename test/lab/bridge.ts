import { mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { parseAllDocuments, stringify } from "yaml";
import type { AuditEntry } from "./audit.ts";
import { bundlePath } from "./bundle.ts";
import { resourceOf } from "./cluster.ts";
import { type Account, type ControlPlane, userOf } from "./control-plane.ts";
import type { Detour } from "./infra.ts";
import { Child, type Exit, freePort, REPO, type SpawnOptions } from "./process.ts";
import { eventually } from "./wait.ts";

export interface BridgeOptions {
  /** Names its ServiceAccount, so that the audit log tells bridges apart. */
  name: string;
  /** Its Lease in kube-system, and any Secret that it may read. Replicas share one. The default is `name`. */
  lease?: string;
  /** The config file, without `apiVersion`, `kind` and `leaderElection`. */
  config: Record<string, unknown>;
  /** A proxy before the workload cluster's API. */
  apiVia?: Detour;
  /** More arguments for `run`. */
  args?: string[];
  /** The environment of `run`. */
  env?: Record<string, string>;
  /** The default is `nodebridge run`. */
  controller?: Controller;
  /** Another build of the product than this run's. */
  bundle?: string;
}

/** A long-running command, and what is shipped for it. */
export interface Controller {
  command: string;
  configKind: string;
  rbacFile: string;
  /** Of its account and its Lease in that file. */
  shippedName: string;
}

const RUN: Controller = {
  command: "run",
  configKind: "Config",
  rbacFile: "deploy/manifests/rbac.yaml",
  shippedName: "nodebridge",
};

/** Hundreds of processes start in a test run, and need not each compile the bundle. Benchmarks get no such help. */
const compileCache = () => (process.env["VITEST"] ? { NODE_COMPILE_CACHE: join(dirname(bundlePath()), "cache") } : {});

/** Runs any `nodebridge` command from the built bundle, with nothing of this machine's own clusters in reach. */
export function nodebridge(args: string[], { env, ...options }: SpawnOptions = {}, bundle = bundlePath()): Child {
  const clean = { PATH: process.env["PATH"], HOME: "/nonexistent", ...compileCache(), ...env };
  return new Child(process.execPath, [bundle, ...args], { ...options, env: clean });
}

/** The shipped objects. Only their names, the account's, the Lease's and the Secret's, are changed. */
function shippedRbac({ rbacFile, shippedName }: Controller, name: string, lease: string): any[] {
  const rename = (old: string) => old.replace(shippedName, name);
  const documents = parseAllDocuments(readFileSync(join(REPO, rbacFile), "utf8"));
  const objects = documents.map((document) => document.toJS()).filter(Boolean);
  for (const { metadata, roleRef, subjects = [], rules = [] } of objects) {
    for (const named of [metadata, ...(roleRef ? [roleRef] : []), ...subjects]) named.name = rename(named.name);
    for (const rule of metadata.namespace ? rules : [])
      if (/leases|secrets/.test(rule.resources)) rule.resourceNames &&= [lease];
  }
  return objects;
}

/** One installation of the product: an account, a config file, and the `nodebridge run` process once started. */
export class Bridge {
  readonly account: Account;
  readonly lease: string;
  configPath = "";
  kubeconfig = "";
  /** Where `/metrics`, `/healthz` and `/readyz` are served. */
  metricsUrl = "";
  readonly #plane: ControlPlane;
  readonly #args: string[];
  readonly #env: BridgeOptions["env"];
  readonly #controller: Controller;
  readonly #bundle: string | undefined;
  readonly #children: Child[] = [];
  readonly #runs: Child[] = [];

  private constructor(plane: ControlPlane, options: BridgeOptions) {
    const { name, lease = name, args = [], env, controller = RUN, bundle } = options;
    this.#env = env;
    this.#controller = controller;
    this.#bundle = bundle;
    this.#plane = plane;
    this.#args = args;
    this.account = { namespace: "kube-system", serviceAccount: name };
    this.lease = lease;
  }

  static async install(plane: ControlPlane, directory: string, options: BridgeOptions): Promise<Bridge> {
    const bridge = new Bridge(plane, options);
    for (const object of shippedRbac(bridge.#controller, options.name, bridge.lease)) {
      await plane.admin.create(resourceOf(object), { namespace: object.metadata.namespace }, object);
    }
    bridge.kubeconfig = await plane.kubeconfigFor(bridge.account, options.apiVia);
    bridge.configPath = join(mkdtempSync(join(directory, `${options.name}-`)), "config.yaml");
    bridge.configure(options.config);
    return bridge;
  }

  /** Writes the config file anew. */
  configure(config: Record<string, unknown>): void {
    const leaderElection = { namespace: "kube-system", name: this.lease };
    writeFileSync(
      this.configPath,
      stringify({ apiVersion: "nodebridge.io/v1alpha1", kind: this.#controller.configKind, leaderElection, ...config }),
    );
  }

  /** The latest `nodebridge run`. */
  get child(): Child {
    const child = this.#runs.at(-1);
    if (!child) throw new Error("The bridge was never started.");
    return child;
  }

  /** Starts `nodebridge run`, also after a kill, without waiting for it. */
  async launch(): Promise<void> {
    const address = `127.0.0.1:${await freePort()}`;
    this.metricsUrl = `http://${address}`;
    this.#runs.push(
      this.spawn([this.#controller.command, "--metrics-listen", address, ...this.#args], { env: this.#env }),
    );
  }

  /** As `launch`, and waits until it is ready. */
  async start(): Promise<this> {
    await this.launch();
    const ready = async () => !this.child.running || (await this.probe("/readyz")).status === 200;
    await eventually(ready, { what: `bridge ${this.account.serviceAccount} to be ready`, intervalMs: 200 });
    if (this.child.running) return this;
    const { code, stdout, stderr } = await this.child.exited;
    throw new Error(`nodebridge ${this.#controller.command} exited with ${code}:\n${stderr}${stdout}`);
  }

  /** SIGKILL by default. Resolves once the process has gone. */
  kill(signal?: NodeJS.Signals): Promise<Exit> {
    return this.child.kill(signal);
  }

  /** For signals that it survives, such as SIGSTOP and SIGCONT. */
  signal(signal: NodeJS.Signals): void {
    this.child.signal(signal);
  }

  /** Starts any command with this installation's config and account. */
  spawn(args: string[], options?: SpawnOptions): Child {
    const child = nodebridge(
      [...args, "--config", this.configPath, "--kubeconfig", this.kubeconfig],
      options,
      this.#bundle,
    );
    this.#children.push(child);
    return child;
  }

  /** As `spawn`, and waits for its end. */
  cli(...args: string[]): Promise<Exit> {
    return this.spawn(args).exited;
  }

  probe(path: string): Promise<{ status: number | undefined; body: string }> {
    return new Promise((resolve, reject) => {
      get(this.metricsUrl + path, { agent: false }, (reply) => {
        text(reply).then((body) => resolve({ status: reply.statusCode, body }), reject);
      }).on("error", reject);
    });
  }

  /** All that its `run` processes have printed. */
  get output(): string {
    return this.#runs.map(({ stdout, stderr }) => stdout + stderr).join("");
  }

  logs(): any[] {
    const lines = this.#runs.flatMap(({ stdout }) => stdout.split("\n").slice(0, -1));
    return lines.map((line) => JSON.parse(line));
  }

  /** Its requests to the workload cluster, from the audit log. */
  requests(): AuditEntry[] {
    return this.#plane.audit().filter(({ user }) => user === userOf(this.account));
  }

  /** Those of them that are writes, without the renewals of its own Lease. */
  writes(): AuditEntry[] {
    return this.#plane.writesBy(this.account).filter(({ resource }) => resource !== "leases");
  }

  async stop(): Promise<void> {
    await Promise.all(this.#children.map((child) => child.kill()));
  }
}
