/** Reads vsphere.conf from wherever it is kept, with the credentials and CA that it points at. */
import { X509Certificate } from "node:crypto";
import { dirname, join, resolve } from "node:path";
import type { ObjectRef, Sources } from "../../../src/provider/interface.ts";
import { ConfigError } from "../../../src/support/errors.ts";
import { registerSecret } from "../../../src/support/secrets.ts";
import { decodeText } from "../../../src/support/text.ts";
import type { VSphereConfig } from "../index.ts";
import { parseConf } from "./conf.ts";
import type { Described, Settings } from "./settings.ts";

const USUAL_KEYS = ["vsphere.conf", "csi-vsphere.conf", "cloud.conf", "vsphere.yaml"];

interface Conf {
  text: string;
  origin: string;
  /** What a relative path inside it starts from. */
  directory?: string;
}

type Credentials = Partial<Pick<Settings, "user" | "password">>;

export async function loadSettings(config: VSphereConfig, sources: Sources): Promise<Settings[]> {
  const conf = await readConf(config, sources);
  return Promise.all(parseConf(conf.text, conf.origin).map((described) => complete(described, conf, sources)));
}

async function readConf({ configFile, secretRef, configMapRef }: VSphereConfig, sources: Sources): Promise<Conf> {
  const ref = secretRef ?? configMapRef;
  if (!ref) {
    const { text, path } = await sources.file(configFile ?? "");
    return { text, origin: path, directory: dirname(path) };
  }
  const what = `${secretRef ? "Secret" : "ConfigMap"} ${ref.namespace}/${ref.name}`;
  const data = secretRef ? await sources.secret(ref) : await sources.configMap(ref);
  const keys = Object.keys(data);
  const key = ref.key ?? USUAL_KEYS.find((each) => keys.includes(each)) ?? (keys.length === 1 ? keys[0] : undefined);
  const value = key === undefined ? undefined : data[key];
  if (value === undefined) {
    throw new ConfigError(
      `${what} has no key ${key ?? USUAL_KEYS.join(" or ")}. Set \`key\` to one of: ${keys.join(", ") || "(it is empty)"}.`,
    );
  }
  return { text: decodeText(typeof value === "string" ? Buffer.from(value) : value), origin: `${what}, key ${key}` };
}

async function complete(described: Described, conf: Conf, sources: Sources): Promise<Settings> {
  const { server, endpoint, datacenters, insecure, thumbprint, caFile, secret, secretsDirectory } = described;
  const pathOf = (path: string): string => (conf.directory ? resolve(conf.directory, path) : path);
  const readStored = async (): Promise<Credentials> => {
    if (secret) return fromSecret(server, secret, sources);
    return secretsDirectory ? fromDirectory(server, pathOf(secretsDirectory), sources) : {};
  };
  const inline = Boolean(described.user && described.password);
  let fallbackProblem: string | undefined;
  // A login in the file may be all that is needed, so a Secret beside it need not be readable.
  const stored = await readStored().catch((error: unknown): Credentials => {
    if (!inline || !(error instanceof ConfigError)) throw error;
    fallbackProblem = error.message;
    return {};
  });
  const { user = described.user, password = described.password } = inline ? described : stored;
  const fallback =
    inline && stored.user && stored.password ? { user: stored.user, password: stored.password } : undefined;
  for (const each of [password, fallback?.password]) registerSecret(each);
  if (!user || !password) {
    const remedy = secret
      ? `Add ${server}.username and ${server}.password to Secret ${secret.namespace}/${secret.name}.`
      : "Set user and password, or secret-name and secret-namespace.";
    throw new ConfigError(`${conf.origin}: vCenter ${server} has no ${user ? "password" : "user"}. ${remedy}`);
  }
  if (user.includes("-----BEGIN")) {
    throw new ConfigError(
      `${conf.origin}: vCenter ${server} logs in with a certificate, which is not supported. Give a user and password.`,
    );
  }
  const ca = caFile && !insecure ? await readCa(pathOf(caFile), sources) : undefined;
  return { endpoint, datacenters, user, password, fallback, fallbackProblem, insecure, ca, thumbprint };
}

/** `<server>.username` and `<server>.password`, or for an IPv6 server `server_<x>`, `username_<x>` and `password_<x>`. */
async function fromSecret(server: string, ref: ObjectRef, sources: Sources): Promise<Credentials> {
  const entries = Object.entries(await sources.secret(ref));
  const data = new Map(entries.map(([key, bytes]) => [key.toLowerCase(), oneLine(decodeText(bytes))]));
  const host = server.toLowerCase();
  if (data.has(`${host}.vc-session-manager-url`) && !data.has(`${host}.password`)) {
    throw new ConfigError(
      `Secret ${ref.namespace}/${ref.name} uses a session manager, which is not supported. Add ${server}.username and ${server}.password.`,
    );
  }
  const suffix = [...data]
    .find(([key, value]) => key.startsWith("server_") && value.trim().toLowerCase() === host)?.[0]
    .slice("server".length);
  const [user, password] = ["username", "password"].map(
    (part) => data.get(`${host}.${part}`) ?? (suffix && data.get(`${part}${suffix}`)),
  );
  return { user: user?.trim(), password };
}

async function fromDirectory(server: string, directory: string, sources: Sources): Promise<Credentials> {
  const read = async (part: string): Promise<string> =>
    oneLine((await sources.file(join(directory, `${server}.${part}`))).text);
  return { user: (await read("username")).trim(), password: await read("password") };
}

/** `echo` and editors add a line ending, which no vCenter password has. */
function oneLine(text: string): string {
  return text.endsWith("\n") ? text.slice(0, -1) : text;
}

async function readCa(path: string, sources: Sources): Promise<string> {
  const { text } = await sources.file(path);
  try {
    new X509Certificate(text);
    return text;
  } catch {
    throw new ConfigError(
      `${path} holds no PEM certificate. Point ca-file at vCenter's CA in PEM form, or use thumbprint.`,
    );
  }
}
