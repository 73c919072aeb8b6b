/** The real `/metrics` page of a bridge whose nodes a test describes. */
import { Metrics } from "../../src/metrics/metrics.ts";
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
import { silentLog } from "../../src/support/log.ts";

export const NOW = Date.parse("2030-01-01T01:00:00Z");
export const verdict = (state: string, reason: string) => ({ state, reason, evidence: [] });
const HEALTHY = {
  phase: "Healthy",
  vm: { provider: "infra", confirmed: true },
  verdict: verdict("running", "Running"),
};
export const unknown = (reason: string) => ({
  phase: "Waiting",
  verdict: verdict("unknown", reason),
  wait: { reason },
});

/** Metrics of a bridge whose nodes differ from a healthy one as given. `silent` and `deleted` are the Node's. */
export function metricsOf(
  nodes: Record<string, any>,
  { leading = true, checks = [] as object[], clusterName = "" } = {},
) {
  const cache = {
    nodes: { get: (name) => (nodes[name].deleted ? undefined : { ready: true }) },
    heartbeats: { of: (name) => ({ state: nodes[name].silent ? "silent" : "beating" }) },
    attachmentsOf: (name) =>
      Array.from({ length: nodes[name].attachments ?? 0 }, () => ({ persistentVolume: name, deleting: true })),
    attachmentsOfVolume: (name) => (nodes[name].moved ? [{ attached: true }] : []),
  };
  const statuses = () => Object.entries(nodes).map(([name, status]) => [name, { ...HEALTHY, ...status }]);
  const providers = [{ name: "infra", check: async () => checks }];
  const context = { cluster: { cache }, providers, policy: DEFAULT_POLICY, clock: { wall: () => NOW }, pause() {} };
  const metrics = new Metrics(clusterName, silentLog);
  metrics.follow({ context, controller: leading ? { statuses } : undefined } as any);
  return metrics;
}

/** The second scrape, as the first only starts the providers' checks. */
export async function pageOf(metrics: Metrics): Promise<string> {
  await metrics.page();
  return (await metrics.page()).body;
}

export const many = (count: number, make: (index: number) => object) =>
  Object.fromEntries(Array.from({ length: count }, (_, index) => [`node-${index}`, make(index)]));
