/** Parses kubeconfigs down to the one cluster and user in use. Pure: it reads no file and runs nothing. */
import { resolve } from "node:path";
import * as z from "zod";
import type { Document } from "../support/decode.ts";
import { ConfigError } from "../support/errors.ts";
import { isNull, readYaml, uniqueEntries, type Yaml } from "../support/yaml.ts";

const optional = z
  .string()
  .transform((value) => value || undefined)
  .optional();

function schemasOf(directory = ".") {
  const path = optional.transform((value) => value && resolve(directory, value)).optional();
  const exec = z.object({
    apiVersion: optional,
    // A bare name is looked for on the PATH.
    command: z
      .string()
      .min(1)
      .transform((value) => (/[\\/]/.test(value) ? resolve(directory, value) : value)),
    args: z.array(z.string()).default([]),
    env: z.array(z.object({ name: z.string(), value: z.string().default("") })).default([]),
    provideClusterInfo: z.stringbool().default(false),
  });
  return {
    context: z.object({ cluster: optional, user: optional, namespace: optional }),
    cluster: z.object({
      server: optional,
      "certificate-authority": path,
      "certificate-authority-data": optional,
      "insecure-skip-tls-verify": z.stringbool().optional(),
      "tls-server-name": optional,
      "proxy-url": optional,
    }),
    user: z.object({
      token: optional,
      tokenFile: path,
      "token-file": path,
      "client-certificate": path,
      "client-certificate-data": optional,
      "client-key": path,
      "client-key-data": optional,
      username: optional,
      password: optional,
      as: optional,
      exec: exec.optional(),
      "auth-provider": z
        .object({ name: optional, config: z.object({ exec: exec.optional() }).catchall(z.string()).default({}) })
        .optional(),
    }),
  };
}

type Schemas = ReturnType<typeof schemasOf>;
type Kind = keyof Schemas;
export type Cluster = z.output<Schemas["cluster"]>;
export type User = z.output<Schemas["user"]>;

export interface Kubeconfig {
  origin: Document["origin"];
  namespace: string | undefined;
  cluster: Cluster;
  user: User;
}

const named = z.array(z.looseObject({ name: z.string() })).default([]);
const fileSchema = z.object({ "current-context": optional, clusters: named, users: named, contexts: named });

/** Several kubeconfigs merge as kubectl merges them: the first to define a name wins. */
export function parseKubeconfigs(texts: Document[], context?: string): Kubeconfig {
  const files = texts.map(({ text, origin }) => {
    const root = readYaml(text, origin.name);
    if (root?.kind !== "map")
      throw new ConfigError(`${origin.name}: not a kubeconfig. Check that it is the right file.`);
    return { origin, ...checked(fileSchema, plain(root, origin.name), origin.name) };
  });
  const name = texts.map(({ origin }) => origin.name).join(", ");

  function find<K extends Kind>(kind: K, wanted: string | undefined): z.output<Schemas[K]> {
    const [first] = files.flatMap((file) =>
      file[`${kind}s`].filter((each) => each.name === wanted).map((each) => ({ ...file.origin, keys: each[kind] })),
    );
    const where = `${first?.name}, ${kind} "${wanted}"`;
    return checked(schemasOf(first?.directory)[kind], first?.keys ?? {}, where) as z.output<Schemas[K]>;
  }

  const contexts = files.flatMap((file) => file.contexts.map((each) => each.name));
  const current = files.map((file) => file["current-context"]).find(Boolean);
  const chosen = context ?? current ?? (contexts.length === 1 ? contexts[0] : undefined);
  if (chosen === undefined || !contexts.includes(chosen)) {
    const problem = chosen === undefined ? "no current-context is set" : `there is no context "${chosen}"`;
    throw new ConfigError(`${name}: ${problem}. Choose one of: ${contexts.join(", ") || "(it defines none)"}.`);
  }
  const { cluster, user, namespace } = find("context", chosen);
  const untrusted = texts.some(({ origin }) => origin.untrusted);
  return { origin: { name, untrusted }, namespace, cluster: find("cluster", cluster), user: find("user", user) };
}

function checked<Schema extends z.ZodType>(schema: Schema, value: unknown, where: string): z.output<Schema> {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const key = z.core.toDotPath(result.error.issues[0]?.path ?? []) || "it";
  throw new ConfigError(
    `${where}: ${key} has the wrong form, or is missing. Test it with "kubectl --kubeconfig FILE config view".`,
  );
}

function plain(node: Yaml, origin: string): unknown {
  if (node.kind === "scalar") return node.text;
  if (node.kind === "list") return node.items.map((item) => plain(item, origin));
  const entries = uniqueEntries(node.entries, origin).filter(({ value }) => !isNull(value));
  return Object.fromEntries(entries.map(({ key, value }) => [key, plain(value, origin)]));
}
