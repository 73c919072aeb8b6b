import * as z from "zod";
import { providerTypes } from "../../providers/index.ts";
import { NODE_LEASE_NAMESPACE } from "../cluster/objects.ts";
import { DEFAULT_LIMITS, REQUEST_DEADLINE_MS } from "../kube/client.ts";
import { parseSelector } from "../kube/selector.ts";
import type { Discovered, ObjectRef, ProviderEntry, ProviderType } from "../provider/interface.ts";
import { DEFAULT_POLICY, type Policy } from "../policy/settings.ts";
import { duration, durationOrNever } from "../support/duration.ts";
import { ConfigError } from "../support/errors.ts";
import type { Limits } from "../support/limiter.ts";

export const API_VERSION = "nodebridge.io/v1alpha1";
export const DEFAULT_LEASE: ObjectRef = { namespace: "kube-system", name: "nodebridge" };
const PROVIDER_LIMITS: Limits = { concurrency: 16, requestsPerSecond: 100, burst: 300 };

export interface Config {
  providers: ProviderEntry[];
  policy: Policy;
  lease: ObjectRef;
  limits: { workload: Limits; provider: Limits };
  deadlines: { workload: number; provider: number };
}

export const objectName = z
  .string()
  .regex(/^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$/, "write a Kubernetes name: lower-case letters, digits, - and .");

export const labelSelector = z.string().refine((value) => parseSelector(value) !== undefined, {
  error: ({ input }) =>
    `"${String(input)}" is not a label selector. Write key=value, key!=value, key in (a,b), key or !key.`,
});

export const maxUnhealthy = z.unknown().transform((value, context): Policy["maxUnhealthy"] => {
  const text = typeof value === "string" || typeof value === "number" ? String(value).trim() : "";
  const percent = /^(\d+(?:\.\d+)?)\s*%$/.exec(text)?.[1];
  if (percent !== undefined && Number(percent) <= 100) return { percent: Number(percent) };
  if (/^\d+$/.test(text)) return { count: Number(text) };
  context.addIssue({ code: "custom", message: "write a share of up to 100%, such as 50%, or a number of nodes" });
  return z.NEVER;
});

const leaseNamespace = z
  .string()
  .regex(/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/, "write the name of one namespace, such as vmware-system-csi")
  .refine((name) => name !== NODE_LEASE_NAMESPACE, "its Leases are the kubelets' heartbeats; take it off the list");

const policy = z.strictObject({
  nodeSelector: labelSelector.default(DEFAULT_POLICY.nodeSelector),
  heartbeatGrace: duration.default(DEFAULT_POLICY.heartbeatGrace),
  stuckAfter: duration.default(DEFAULT_POLICY.stuckAfter),
  maxUnhealthy: maxUnhealthy.default(DEFAULT_POLICY.maxUnhealthy),
  powerOffAfter: durationOrNever.default(DEFAULT_POLICY.powerOffAfter),
  afterPowerOff: z.enum(["restart", "leaveOff"]).default(DEFAULT_POLICY.afterPowerOff),
  retention: duration.default(DEFAULT_POLICY.retention),
  detachOrphans: z.boolean().default(DEFAULT_POLICY.detachOrphans),
  deleteNodeAfter: durationOrNever.default(DEFAULT_POLICY.deleteNodeAfter),
  releaseLeasesIn: z.array(leaseNamespace).default([]),
});

const count = z.int("write a whole number").min(1, "write a number of 1 or more");
const limits = z.strictObject({
  concurrency: count.optional(),
  requestsPerSecond: z.number().positive("write a number above 0").optional(),
  burst: count.optional(),
});

const deadline = duration.refine((ms) => ms >= 1000 && ms <= 600_000, "write a duration from 1s to 10m");
const deadlines = z.strictObject({
  workload: deadline.default(REQUEST_DEADLINE_MS),
  provider: deadline.default(DEFAULT_POLICY.providerDeadline),
});

type Discriminable = z.ZodType<ProviderEntry> & z.core.$ZodTypeDiscriminable;
const entries = Object.values(providerTypes).map(({ schema }) => schema) as [Discriminable, ...Discriminable[]];

const providers = z
  .array(z.discriminatedUnion("type", entries))
  .min(1, "add at least one provider, or leave the key out")
  .check(({ value, issues }) => {
    const index = value.findIndex(({ name }, at) => value.findIndex((other) => other.name === name) < at);
    const message = "another provider has this name; give each its own";
    if (index >= 0) issues.push({ code: "custom", path: [index, "name"], message, input: value });
  });

export const leaderElection = ({ namespace, name }: ObjectRef): z.ZodType<ObjectRef> =>
  z.strictObject({ namespace: objectName.default(namespace), name: objectName.default(name) }).prefault({});

export const fileSchema = z.strictObject({
  apiVersion: z.literal(API_VERSION),
  kind: z.literal("Config"),
  mode: z.enum(["recover", "observe"]).default(DEFAULT_POLICY.mode),
  providers: providers.optional(),
  policy: policy.prefault({}),
  leaderElection: leaderElection(DEFAULT_LEASE),
  limits: limits.prefault({}),
  deadlines: deadlines.prefault({}),
});

export function configOf(file: z.output<typeof fileSchema>): Config {
  return {
    providers: file.providers ?? [],
    policy: {
      mode: file.mode,
      ...file.policy,
      workloadDeadline: file.deadlines.workload,
      providerDeadline: file.deadlines.provider,
    },
    lease: file.leaderElection,
    limits: { workload: { ...DEFAULT_LIMITS, ...file.limits }, provider: { ...PROVIDER_LIMITS, ...file.limits } },
    deadlines: file.deadlines,
  };
}

export const defaultConfig = (): Config => configOf(fileSchema.parse({ apiVersion: API_VERSION, kind: "Config" }));

export function typeOf({ type }: { type: string }): ProviderType<ProviderEntry> {
  const found = providerTypes[type];
  if (!found) throw new ConfigError(`There is no provider type "${type}".`);
  return found;
}

/** Checks an entry that came from no config file. It is named after its type. */
export function entryOf(keys: Discovered["keys"], placeOf: (key: string) => string): ProviderEntry {
  const result = typeOf(keys).schema.safeParse({ name: keys.type, ...keys });
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  throw new ConfigError(`${placeOf(String(issue?.path[0]))}: ${issue?.message}.`);
}
