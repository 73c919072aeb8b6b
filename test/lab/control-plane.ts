import { generateKeyPairSync, randomUUID } from "node:crypto";
import { cpSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { KubeClient } from "../../src/kube/client.ts";
import { kubeconfigConnection } from "../../src/kube/connection.ts";
import { Transport } from "../../src/kube/transport.ts";
import { AUDIT_POLICY, type AuditEntry, AuditLog, isWrite } from "./audit.ts";
import { createAuthority } from "./certs.ts";
import type { Detour } from "./infra.ts";
import { Child, freePort, run } from "./process.ts";
import { eventually } from "./wait.ts";

export interface Account {
  namespace: string;
  serviceAccount: string;
}

export interface ControlPlaneOptions {
  directory: string;
  /** Also run kube-controller-manager and kube-scheduler. */
  controllers: boolean;
  /** False leaves out kube-scheduler. */
  scheduler?: boolean;
  /** The names of nodes with real kubelets. Each gets a node's own limited rights, and pods get tokens. */
  realNodes?: string[];
  apiServerArgs?: string[];
  controllerManagerArgs?: string[];
}

export interface ControlPlane extends Detour {
  admin: KubeClient;
  adminKubeconfig: string;
  adminToken: string;
  /** By the name of each of `realNodes`. */
  nodeTokens: Record<string, string>;
  /** `kubectl apply`, then a wait until any CRD in it is served. */
  apply(yamlText: string, namespace?: string): Promise<void>;
  kubectl(...args: string[]): Promise<string>;
  /** A real token of a ServiceAccount that exists. */
  tokenFor(account: Account): Promise<string>;
  /** The path of a new kubeconfig with such a token. */
  kubeconfigFor(account: Account, via?: Detour): Promise<string>;
  audit(): readonly AuditEntry[];
  /** Every write that the account has sent, refused ones too, oldest first. */
  writesBy(account: Account): AuditEntry[];
  /** Kills the API server and starts it again on the same port, after `whileDown` if that is given. */
  restartApi(whileDown?: () => Promise<unknown>): Promise<void>;
  /** Copies etcd's data aside. The result restores it. Each restarts etcd and the API server. */
  backUpEtcd(): Promise<() => Promise<void>>;
  /** Kills kube-controller-manager and starts it again, after `whileDown` if that is given. */
  restartControllerManager(whileDown?: () => Promise<unknown>): Promise<void>;
  stop(): Promise<void>;
}

// Few at a time, so that a file's burst of set-up leaves the server free to answer the bridge.
const ADMIN_LIMITS = { concurrency: 8, requestsPerSecond: 1e6, burst: 1e6 };
// A busy machine makes the lab slow, and must not make it fail.
const ADMIN_DEADLINE_MS = 120_000;
const COMPONENTS = ["admin", "controller-manager", "scheduler"] as const;
const FOR_STAND_INS = ["--authorization-mode=RBAC", "--disable-admission-plugins=ServiceAccount"];
const FOR_REAL_NODES = [
  "--authorization-mode=Node,RBAC",
  "--enable-admission-plugins=NodeRestriction",
  "--kubelet-preferred-address-types=InternalIP",
];
// Trades memory for processor time, which is what a small CI machine lacks.
// With one thread a server does not spin for work either, which saves a tenth where labs run side by side.
const GO_ENV = { ...process.env, GOGC: "300", ...(process.env["VITEST"] && { GOMAXPROCS: "1" }) };

export const userOf = ({ namespace, serviceAccount }: Account) =>
  `system:serviceaccount:${namespace}:${serviceAccount}`;

export function kubeconfigText({ url, caPem }: Detour, token: string, namespace?: string): string {
  const cluster = { server: url, "certificate-authority-data": Buffer.from(caPem).toString("base64") };
  return JSON.stringify({
    apiVersion: "v1",
    kind: "Config",
    clusters: [{ name: "lab", cluster }],
    users: [{ name: "lab", user: { token } }],
    contexts: [{ name: "lab", context: { cluster: "lab", user: "lab", namespace } }],
    "current-context": "lab",
  });
}

export function connectionTo(server: Detour, token: string) {
  return kubeconfigConnection([{ text: kubeconfigText(server, token), origin: { name: "the lab" } }]);
}

/** A real etcd and kube-apiserver with RBAC, on loopback. */
export async function startControlPlane(options: ControlPlaneOptions): Promise<ControlPlane> {
  const { directory, realNodes } = options;
  mkdirSync(directory, { recursive: true });
  const file = (name: string, text: string) => {
    writeFileSync(join(directory, name), text, { mode: 0o600 });
    return join(directory, name);
  };
  const authority = await createAuthority();
  const serving = await authority.issue();
  const [port, etcdPort, peerPort] = [await freePort(), await freePort(), await freePort()];
  const server = { url: `https://127.0.0.1:${port}`, caPem: authority.caPem };
  const tokens = { admin: randomUUID(), "controller-manager": randomUUID(), scheduler: randomUUID() };
  const nodeTokens = Object.fromEntries((realNodes ?? []).map((name) => [name, randomUUID()]));
  const users = [
    ...COMPONENTS.map((user) => `${tokens[user]},${user},${user},system:masters\n`),
    ...Object.entries(nodeTokens).map(([name, token]) => `${token},system:node:${name},${name},system:nodes\n`),
  ];
  const kubeconfig = (user: keyof typeof tokens) => file(`${user}.kubeconfig`, kubeconfigText(server, tokens[user]));
  const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const accountKey = file("accounts.key", privateKey.export({ type: "sec1", format: "pem" }).toString());
  const auditPath = file("audit.log", "");

  const args = {
    etcd: [
      `--data-dir=${join(directory, "etcd")}`,
      `--listen-client-urls=http://127.0.0.1:${etcdPort}`,
      `--advertise-client-urls=http://127.0.0.1:${etcdPort}`,
      `--listen-peer-urls=http://127.0.0.1:${peerPort}`,
      "--unsafe-no-fsync",
    ],
    "kube-apiserver": [
      `--etcd-servers=http://127.0.0.1:${etcdPort}`,
      "--bind-address=127.0.0.1",
      "--advertise-address=127.0.0.1",
      "--endpoint-reconciler-type=none",
      `--secure-port=${port}`,
      `--tls-cert-file=${file("serving.crt", serving.certPem)}`,
      `--tls-private-key-file=${file("serving.key", serving.keyPem)}`,
      `--token-auth-file=${file("tokens.csv", users.join(""))}`,
      ...(realNodes ? FOR_REAL_NODES : FOR_STAND_INS),
      "--service-account-issuer=https://kubernetes.default.svc",
      `--service-account-key-file=${accountKey}`,
      `--service-account-signing-key-file=${accountKey}`,
      "--service-cluster-ip-range=10.96.0.0/16",
      "--allow-privileged",
      `--audit-policy-file=${file("audit-policy.json", JSON.stringify(AUDIT_POLICY))}`,
      `--audit-log-path=${auditPath}`,
      "--audit-log-maxsize=4096",
      ...(options.apiServerArgs ?? []),
    ],
    "kube-controller-manager": [
      `--kubeconfig=${kubeconfig("controller-manager")}`,
      "--leader-elect=false",
      "--secure-port=0",
      `--flex-volume-plugin-dir=${join(directory, "flex")}`,
      ...(realNodes ? [`--root-ca-file=${file("ca.crt", authority.caPem)}`] : []),
      ...(options.controllerManagerArgs ?? []),
    ],
    "kube-scheduler": [`--kubeconfig=${kubeconfig("scheduler")}`, "--leader-elect=false", "--secure-port=0"],
  };

  const children = new Map<keyof typeof args, Child>();
  const launch = (name: keyof typeof args) => children.set(name, new Child(name, args[name], { env: GO_ENV }));
  const connection = connectionTo(server, tokens.admin);
  const admin = new KubeClient(connection, ADMIN_LIMITS, ADMIN_DEADLINE_MS);
  const probe = new Transport(connection);
  const stop = async () => {
    admin.close();
    probe.close();
    await Promise.all([...children.values()].map((child) => child.kill()));
  };
  const untilServed = async (path: string) => {
    const crashed = () => [...children].find(([, child]) => !child.running);
    const served = () => probe.stream({ method: "HEAD", path, deadlineMs: 5000 }, noop, noop);
    const found = () => probe.json({ method: "GET", path, deadlineMs: 5000 });
    await eventually(() => crashed() ?? (path === "/readyz" ? served() : found()), { what: path, timeoutMs: 180_000 });
    const [name, child] = crashed() ?? [];
    if (child) throw new Error(`${name} exited:\n${(await child.exited).stderr.slice(-3000)}`);
  };
  const restart = async (name: keyof typeof args, whileDown?: () => Promise<unknown>) => {
    await children.get(name)?.kill();
    try {
      await whileDown?.();
    } finally {
      launch(name);
    }
    await untilServed("/readyz");
  };

  const copyEtcd = (from: string, to: string) =>
    restart("kube-apiserver", async () => {
      await children.get("etcd")?.kill();
      rmSync(join(directory, to), { recursive: true, force: true });
      cpSync(join(directory, from), join(directory, to), { recursive: true });
      launch("etcd");
    });

  try {
    launch("etcd");
    launch("kube-apiserver");
    await untilServed("/readyz");
    await untilServed("/api/v1/namespaces/default");
    if (options.controllers) {
      launch("kube-controller-manager");
      if (options.scheduler !== false) launch("kube-scheduler");
      await untilServed("/api/v1/namespaces/default/serviceaccounts/default");
    }
  } catch (error) {
    await stop();
    throw error;
  }

  const adminKubeconfig = kubeconfig("admin");
  const kubectl = (more: string[], input?: string) =>
    run("kubectl", [`--kubeconfig=${adminKubeconfig}`, `--cache-dir=${join(directory, "cache")}`, ...more], { input });
  const audit = new AuditLog(auditPath);
  const tokenFor = async ({ namespace, serviceAccount: name }: Account) => {
    const reply = await admin.create<{ status: { token: string } }>(
      { apiVersion: "v1", plural: "serviceaccounts" },
      { namespace, name, subresource: "token" },
      { apiVersion: "authentication.k8s.io/v1", kind: "TokenRequest", spec: { expirationSeconds: 7 * 86_400 } },
    );
    return reply.status.token;
  };

  return {
    ...server,
    admin,
    adminKubeconfig,
    adminToken: tokens.admin,
    nodeTokens,
    async apply(yamlText, namespace) {
      const flags = ["--server-side", "--force-conflicts", ...(namespace ? ["-n", namespace] : [])];
      const applied = await kubectl(["apply", ...flags, "-o", "name", "-f", "-"], yamlText);
      const crds = applied.split("\n").filter((name) => name.startsWith("customresourcedefinition"));
      for (const crd of crds) {
        const where = { name: crd.split("/")[1] };
        await eventually(async () => isEstablished(await admin.get(CRDS, where)), { what: crd });
      }
    },
    kubectl: (...more) => kubectl(more),
    tokenFor,
    async kubeconfigFor(account, via = server) {
      const text = kubeconfigText(via, await tokenFor(account), account.namespace);
      return file(`${account.serviceAccount}-${randomUUID().slice(0, 8)}.kubeconfig`, text);
    },
    audit: () => audit.entries(),
    writesBy: (account) => audit.entries().filter((entry) => entry.user === userOf(account) && isWrite(entry)),
    restartApi: (whileDown) => restart("kube-apiserver", whileDown),
    async backUpEtcd() {
      await copyEtcd("etcd", "etcd-backup");
      return () => copyEtcd("etcd-backup", "etcd");
    },
    restartControllerManager: (whileDown) => restart("kube-controller-manager", whileDown),
    stop,
  };
}

const CRDS = { apiVersion: "apiextensions.k8s.io/v1", plural: "customresourcedefinitions" };

function isEstablished(crd: any): boolean {
  return crd.status.conditions.some(({ type, status }: any) => type === "Established" && status === "True");
}

function noop(): void {}
