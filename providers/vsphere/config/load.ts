/** Reads vsphere.conf from wherever it is kept, with the credentials and CA that it points at. */
import { X509Certificate } from "node:crypto";
import { join, resolve } from "node:path";
import { fromFile, fromObject } from "../../../src/provider/config.ts";
import type { ObjectRef, Sources } from "../../../src/provider/interface.ts";
import { decodeText, type Document, oneLine } from "../../../src/support/decode.ts";
import { ConfigError } from "../../../src/support/errors.ts";
import { registerSecret } from "../../../src/support/secrets.ts";
import { parseConf } from "./conf.ts";
import type { VSphereConfig } from "./schema.ts";
import type { Described, Settings } from "./settings.ts";

const USUAL_KEYS = ["vsphere.conf", "csi-vsphere.conf", "cloud.conf", "vsphere.yaml"];

type Credentials = Partial<Pick<Settings, "user" | "password">>;

export async function loadSettings(config: VSphereConfig, sources: Sources): Promise<Settings[]> {
  const { text, origin } = await readConf(config, sources);
  return Promise.all(parseConf(text, origin.name).map((described) => complete(described, origin, sources)));
}

function readConf({ configFile = "", secretRef, configMapRef }: VSphereConfig, sources: Sources): Promise<Document> {
  if (secretRef) return fromObject(sources, "Secret", secretRef, USUAL_KEYS);
  return configMapRef ? fromObject(sources, "ConfigMap", configMapRef, USUAL_KEYS) : fromFile(sources, configFile);
}

async function complete(described: Described, origin: Document["origin"], sources: Sources): Promise<Settings> {
  const { server, endpoint, datacenters, insecure, thumbprint, caFile, secret, secretsDirectory } = described;
  const pathOf = (path: string): string => (origin.directory ? resolve(origin.directory, path) : path);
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
    throw new ConfigError(`${origin.name}: vCenter ${server} has no ${user ? "password" : "user"}. ${remedy}`);
  }
  if (user.includes("-----BEGIN")) {
    throw new ConfigError(
      `${origin.name}: vCenter ${server} logs in with a certificate, which is not supported. Give a user and password.`,
    );
  }
  const ca = caFile && !insecure ? await readCa(pathOf(caFile), sources) : undefined;
  return { endpoint, datacenters, user, password, fallback, fallbackProblem, insecure, ca, thumbprint };
}

/** `<server>.username` and `<server>.password`, or for an IPv6 server `server_<x>`, `username_<x>` and `password_<x>`. */
async function fromSecret(server: string, ref: ObjectRef, sources: Sources): Promise<Credentials> {
  const secret = `Secret ${ref.namespace}/${ref.name}`;
  const data = new Map(Object.entries(await sources.secret(ref)).map(([key, bytes]) => [key.toLowerCase(), bytes]));
  // Only on demand, since other keys may hold binary data.
  const read = (key: string): string | undefined => {
    const bytes = data.get(key);
    return bytes && oneLine(decodeText(bytes, `${secret}, key ${key}`));
  };
  const host = server.toLowerCase();
  if (data.has(`${host}.vc-session-manager-url`) && !data.has(`${host}.password`)) {
    throw new ConfigError(
      `${secret} uses a session manager, which is not supported. Add ${server}.username and ${server}.password.`,
    );
  }
  const serverKey = [...data.keys()].find(
    (key) => key.startsWith("server_") && read(key)?.trim().toLowerCase() === host,
  );
  const [user, password] = ["username", "password"].map(
    (part) => read(`${host}.${part}`) ?? (serverKey && read(serverKey.replace("server", part))),
  );
  return { user: user?.trim(), password };
}

async function fromDirectory(server: string, directory: string, sources: Sources): Promise<Credentials> {
  const read = async (part: string): Promise<string> =>
    oneLine((await sources.file(join(directory, `${server}.${part}`))).text);
  return { user: (await read("username")).trim(), password: await read("password") };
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
