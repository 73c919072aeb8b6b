/** Finds the installed bridge, so that a command uses its policy, its providers and above all its Lease. */
import { isDeepStrictEqual } from "node:util";
import { NODE_VMS, type NodeRecord, type RawRecord, slimRecord } from "../cluster/nodevm.ts";
import type { KubeClient, KubeObject, Selection } from "../kube/client.ts";
import { ignoring } from "../kube/errors.ts";
import type { ObjectRef } from "../provider/interface.ts";
import { cleanText } from "../support/decode.ts";
import { parseConfig } from "./file.ts";
import { type Config, DEFAULT_LEASE, defaultConfig, objectName } from "./schema.ts";

const CONFIG_MAPS = { apiVersion: "v1", plural: "configmaps" };
const KEY = "config.yaml";
const ifAbsent = ignoring("denied", "notFound");

export interface Installed {
  config: Config;
  /** Undefined if no ConfigMap was found, and `config` holds the defaults. */
  origin: string | undefined;
}

/** `node` settles which installation is meant in a cluster that has several. */
export async function findInstalled(client: KubeClient, node: string | undefined): Promise<Installed> {
  const lease = (await leaseOfNodeVms(client, node)) ?? DEFAULT_LEASE;
  const installed = (await readConfigMap(client, lease)) ?? (await readConfigMap(client, DEFAULT_LEASE));
  if (installed && (lease === DEFAULT_LEASE || isDeepStrictEqual(installed.config.lease, lease))) return installed;
  return { config: { ...defaultConfig(), lease }, origin: undefined };
}

async function readConfigMap(client: KubeClient, where: ObjectRef): Promise<Installed | undefined> {
  const object = await client.get<KubeObject & { data?: Record<string, string> }>(CONFIG_MAPS, where).catch(ifAbsent);
  const text = object?.data?.[KEY];
  if (text === undefined) return undefined;
  const origin = `ConfigMap ${where.namespace}/${where.name}`;
  const place = `${origin}, key ${KEY}`;
  return { config: parseConfig(cleanText(text, place), place), origin };
}

export async function listRecords(client: KubeClient, selection: Selection = {}): Promise<NodeRecord[]> {
  const records: NodeRecord[] = [];
  await client.listPages<RawRecord>(NODE_VMS, selection, (page) => records.push(...page.map(slimRecord)));
  return records;
}

/** Each NodeVM names the Lease of the controller that owns it. */
async function leaseOfNodeVms(client: KubeClient, node: string | undefined): Promise<ObjectRef | undefined> {
  const records = (await listRecords(client).catch(ifAbsent)) ?? [];
  const owners = new Set(records.flatMap(({ status }) => status.owner ?? []));
  const ofNode = records.find(({ name }) => name === node)?.status.owner;
  const [namespace = "", name = ""] = (ofNode ?? (owners.size === 1 ? [...owners][0] : undefined))?.split("/") ?? [];
  return [namespace, name].every((part) => objectName.safeParse(part).success) ? { namespace, name } : undefined;
}
