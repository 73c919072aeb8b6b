import { readFileSync } from "node:fs";
import type { RequestOptions } from "node:https";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { decodeText, type Document } from "../support/decode.ts";
import { ConfigError } from "../support/errors.ts";
import { parseProxy, proxyFor } from "../support/proxy.ts";
import { registerSecret } from "../support/secrets.ts";
import { type Cluster, type Kubeconfig, parseKubeconfigs, type User } from "./kubeconfig.ts";
import { pluginOf } from "./plugin.ts";

/** Where an API server is and how we prove who we are. */
export interface Connection {
  readonly server: string;
  /** The context's namespace, or the pod's own. */
  readonly namespace: string | undefined;
  /** It reads rotated files and runs credential plugins, so ask again now and then. */
  credentials(): Promise<Credentials>;
}

/** TLS material and headers. */
export interface Credentials extends RequestOptions {
  proxy?: URL;
  /** Call it when the server answers 401. */
  onRefused?: () => void;
}

const PLUGIN_DEADLINE_MS = 20_000;

/** All that an untrusted kubeconfig may set. Any other key that we read runs a program or names a file. */
const SELF_CONTAINED = new Set<string>([
  "server",
  "certificate-authority-data",
  "insecure-skip-tls-verify",
  "tls-server-name",
  "proxy-url",
  "token",
  "client-certificate-data",
  "client-key-data",
  "username",
  "password",
  "as",
] satisfies (keyof Cluster | keyof User)[]);

export function runsInPod(): boolean {
  return Boolean(process.env["KUBERNETES_SERVICE_HOST"]);
}

export function inClusterConnection(): Connection {
  if (!runsInPod()) throw new ConfigError("Not in a pod, so there is no in-cluster account. Give a kubeconfig.");
  const pod = new KubeConfig();
  pod.loadFromCluster();
  const account = pod.users[0]?.authProvider as { config: { tokenFile: string } };
  return connectionOf({
    origin: { name: "the pod's service account" },
    namespace: pod.contexts[0]?.namespace,
    cluster: { server: pod.clusters[0]?.server, "certificate-authority": pod.clusters[0]?.caFile },
    user: { tokenFile: account.config.tokenFile },
  });
}

export function kubeconfigConnection(files: Document[], context?: string, pluginDeadlineMs?: number): Connection {
  return connectionOf(parseKubeconfigs(files, context), pluginDeadlineMs);
}

function connectionOf(kubeconfig: Kubeconfig, pluginDeadlineMs = PLUGIN_DEADLINE_MS): Connection {
  const { origin, namespace, cluster, user } = kubeconfig;
  if (origin.untrusted) assertSelfContained(kubeconfig);
  const { server = "", "proxy-url": proxyUrl } = cluster;
  if (!/^https?:\/\//.test(server) || !URL.canParse(server)) {
    throw new ConfigError(
      `${origin.name}: its context names no cluster with an https:// server. Set clusters[].cluster.server.`,
    );
  }
  const url = new URL(server);
  const proxy = proxyUrl ? parseProxy(proxyUrl, `${origin.name}: proxy-url`) : proxyFor(url);
  const tokenFile = user.token ? undefined : (user.tokenFile ?? user["token-file"]);
  const plugin = (user.token ?? tokenFile) ? undefined : pluginOf(user, cluster);
  // A provider whose command is our plugin is kept from the library.
  const authProvider = pluginOf(user, cluster) ? undefined : user["auth-provider"];
  const library = libraryConfig(
    server,
    { ...cluster, "proxy-url": proxy?.href },
    { ...user, "auth-provider": authProvider },
  );
  return {
    server: url.origin + url.pathname.replace(/\/$/, ""),
    namespace,
    async credentials() {
      const headers: Record<string, string> = {};
      const options: Credentials = { headers, proxy };
      await library.applyToHTTPSOptions(options);
      // The transport has agents of its own, which keep connections alive.
      delete options.agent;
      const issued = await plugin?.credential(pluginDeadlineMs);
      if (issued) options.onRefused = () => plugin?.refused(issued);
      if (issued?.clientCertificateData && issued.clientKeyData) {
        [options.cert, options.key] = [issued.clientCertificateData, issued.clientKeyData];
      }
      const given = issued?.token ?? headers["Authorization"]?.replace(/^Bearer /, "");
      const token = (tokenFile ? decodeText(readFileSync(tokenFile), tokenFile) : given)?.trim();
      if (token) headers["Authorization"] = `Bearer ${token}`;
      for (const secret of [token, user.password]) registerSecret(secret);
      return options;
    },
  };
}

function assertSelfContained({ origin, cluster, user }: Kubeconfig): void {
  const [key] =
    Object.entries({ ...cluster, ...user }).find(([name, value]) => value && !SELF_CONTAINED.has(name)) ?? [];
  if (key === undefined) return;
  throw new ConfigError(
    `${origin.name} holds a kubeconfig with "${key}", which would run a program or read a file on this machine. ` +
      `Read it before you use it.`,
  );
}

/** The library gets parsed values, never the text: its own parser reads files as it goes. */
function libraryConfig(server: string, cluster: Cluster, user: User): KubeConfig {
  const config = new KubeConfig();
  config.loadFromClusterAndUser(
    {
      name: "cluster",
      server,
      caFile: cluster["certificate-authority"],
      caData: cluster["certificate-authority-data"],
      skipTLSVerify: cluster["insecure-skip-tls-verify"] === true,
      tlsServerName: cluster["tls-server-name"],
      proxyUrl: cluster["proxy-url"],
    },
    {
      name: "user",
      token: user.token,
      certFile: user["client-certificate"],
      certData: user["client-certificate-data"],
      keyFile: user["client-key"],
      keyData: user["client-key-data"],
      username: user.username,
      password: user.password,
      impersonateUser: user.as,
      authProvider: user["auth-provider"],
    },
  );
  return config;
}
