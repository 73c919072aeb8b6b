/** The chart's values. Under `config`, the keys are the config file's own, so the two can't drift apart. */
import { z } from "zod";
import { fileSchema, objectName } from "../src/config/schema.ts";
import { hostsSchema } from "../src/hosts/config.ts";

const keys = <Shape extends z.ZodRawShape>(shape: Shape) => z.strictObject(shape).partial();
const text = z.string();
const flag = z.boolean();
const texts = z.record(text, text);
/** Passed to Kubernetes as it is. */
const object = z.looseObject({});
const objects = z.array(object);

const values = keys({
  placement: z.enum(["workload", "hosted", "tenant", "watch-hosts"]),
  fullnameOverride: text.regex(/^([a-z]([-a-z0-9]{0,48}[a-z0-9])?)?$/),
  clusterName: text,
  config: fileSchema.omit({ apiVersion: true, kind: true }).extend({
    // Empty in values.yaml. The templates ask for one where it is needed.
    providers: z.array(fileSchema.shape.providers.unwrap().element).optional(),
    // For placement watch-hosts. The templates refuse a key of the other kind.
    ...hostsSchema.omit({ apiVersion: true, kind: true, mode: true, leaderElection: true }).shape,
  }),
  extraSecretRefs: z.array(z.strictObject({ namespace: objectName, name: objectName })),
  hostFiles: z.array(text.regex(/^\//)),
  hosted: keys({
    adminKubeconfigSecret: keys({ name: z.union([z.literal(""), objectName]), key: text.regex(/^[-._a-zA-Z0-9]*$/) }),
    // The API server grants no less than ten minutes, and the command asks for no more than a year.
    tokenLifetime: text.regex(/^([1-9][0-9]{1,4}m|[1-9][0-9]{0,2}h|([1-9][0-9]?|[12][0-9]{2}|3[0-5][0-9]|36[0-5])d)$/),
    renewSchedule: text,
    kubeconfigSecret: keys({ name: text, key: text.regex(/^[-._a-zA-Z0-9]+$/) }),
  }),
  image: keys({
    repository: text,
    tag: z.union([text, z.int()]),
    digest: text.regex(/^(sha256:[0-9a-f]{64})?$/),
    pullPolicy: z.enum(["Always", "IfNotPresent", "Never"]),
  }),
  imagePullSecrets: z.array(z.strictObject({ name: text })),
  replicaCount: z.int().min(0),
  logLevel: z.enum(["debug", "info", "warn", "error"]),
  resources: object,
  crds: keys({ install: flag, keep: flag }),
  serviceAccount: keys({ create: flag, name: text, annotations: texts }),
  rbac: keys({ create: flag, allFeatures: flag, extraSubjects: objects, userRoles: flag }),
  api: keys({ enabled: flag, tlsSecretName: text }),
  metrics: keys({
    serviceMonitor: keys({ enabled: flag, labels: texts, interval: text.regex(/^([0-9]+[smh])+$/) }),
    prometheusRule: keys({ enabled: flag, labels: texts }),
    dashboard: keys({ enabled: flag, labels: texts }),
  }),
  networkPolicy: keys({ enabled: flag, metricsFrom: objects, apiFrom: objects, egress: objects }),
  cleanup: keys({ enabled: flag }),
  podDisruptionBudget: keys({ enabled: flag }),
  podAntiAffinity: z.enum(["required", "preferred"]),
  nodeAffinity: object,
  nodeSelector: texts,
  topologySpreadConstraints: objects,
  priorityClassName: text.nullable(),
  tolerations: objects.nullable(),
  dnsPolicy: z.enum(["ClusterFirst", "Default"]).nullable(),
  podLabels: texts,
  podAnnotations: texts,
  podSecurityContext: object,
  securityContext: object,
  extraEnv: objects,
  extraVolumes: objects,
  extraVolumeMounts: objects,
  // Helm adds it to a subchart's values.
  global: object,
});

export const valuesSchema = z.toJSONSchema(values, {
  target: "draft-7",
  io: "input",
  override({ jsonSchema }) {
    // A default here is the parsed one, such as milliseconds, and would mislead an editor's completion.
    delete jsonSchema.default;
    // The templates give a reference to a Secret or ConfigMap the release's namespace.
    if (jsonSchema.required?.join() === "namespace,name") jsonSchema.required = ["name"];
  },
});
