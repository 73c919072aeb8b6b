/**
 * medik8s's FenceAgentsRemediation. The object names no boot and can outlive its outage, so it counts only if it was
 * made after the host was last heard. Its parameters can hold BMC passwords, and none of them is kept.
 */
import * as z from "zod";
import { versioned } from "../../cluster/objects.ts";
import { objectName } from "../../config/schema.ts";
import { allow, READ } from "../../kube/access.ts";
import type { KubeObject } from "../../kube/client.ts";
import { isMissingApi } from "../../kube/errors.ts";
import { Informer } from "../../kube/informer.ts";
import { Store, type Versioned } from "../../kube/store.ts";
import type { Cause, CheckResult } from "../../provider/interface.ts";
import { messageOf } from "../../support/errors.ts";
import { clip } from "../../support/text.ts";
import type { Coverage, Outage, ProofSource, Reading, SourceContext, SourceType } from "./interface.ts";

const KIND = "FenceAgentsRemediation";
const GROUP = "fence-agents-remediation.medik8s.io";
const REMEDIATIONS = { apiVersion: `${GROUP}/v1alpha1`, plural: "fenceagentsremediations" };

const agent = z.string().regex(/^fence_[\w.-]+$/, "write the name of a fence agent, such as fence_ipmilan");
const schema = z.strictObject({
  namespace: objectName,
  agents: z.array(agent).min(1, "list the agents that you trust to cut a host's power, such as fence_ipmilan"),
});
type Config = z.output<typeof schema>;

interface RawRemediation extends KubeObject {
  spec?: {
    agent?: string;
    sharedparameters?: Record<string, string>;
    nodeparameters?: Record<string, Record<string, string> | undefined>;
  };
  status?: { conditions?: { type: string; status: string; reason?: string }[] };
}

interface Remediation extends Versioned {
  host: string;
  agent: string;
  /** By the API server's clock, in whole seconds. */
  createdAt: number;
  outcome: "succeeded" | "failed" | "running";
  /** Such an agent reports success without ever seeing the power off. */
  cycles: boolean;
}

function slim({ metadata, spec, status }: RawRemediation): Remediation {
  const host = metadata.annotations?.["remediation.medik8s.io/node-name"] ?? metadata.name;
  const action = status?.conditions?.find(({ type }) => type === "FenceAgentActionSucceeded");
  const ofHost = Object.entries(spec?.nodeparameters ?? {}).map(([key, values]) => [key, values?.[host] ?? ""]);
  const words = [...Object.entries(spec?.sharedparameters ?? {}), ...ofHost].map((pair) => pair.join("="));
  return {
    ...versioned(metadata),
    host,
    agent: clip(spec?.agent ?? "", 60),
    createdAt: Date.parse(metadata.creationTimestamp ?? ""),
    outcome: action?.status === "True" ? "succeeded" : action?.status === "False" ? "failed" : "running",
    // An agent takes any prefix of a long option, and any case of its value.
    cycles: words.some((word) => /^(-m|--me\w*)[=\s]*cycle/i.test(word)),
  };
}

const doubt = (reason: string, message: string, remedy: string): Reading => ({
  power: "unknown",
  reason,
  message,
  remedy,
});

function judge(remediation: Remediation, { name, lastHeardAt = Infinity }: Outage, config: Config): Reading {
  const { agent: used, createdAt, outcome, cycles } = remediation;
  const by = `${KIND} ${config.namespace}/${remediation.name}`;
  if (remediation.host !== name || !(createdAt > lastHeardAt)) {
    return doubt("RemediationStale", `${by} is older than this outage.`, "Delete it, so that a new one can be made.");
  }
  if (!config.agents.includes(used)) {
    const remedy = "If that agent cuts the host's power, list it under fenceAgentsRemediation.agents.";
    return doubt("AgentNotListed", `${by} uses the agent ${used}, which is not listed.`, remedy);
  }
  if (cycles) {
    const remedy = "Take --method out of its template.";
    return doubt("AgentCycles", `${by} uses --method=cycle, which never checks that the power went off.`, remedy);
  }
  if (outcome === "failed")
    return doubt("RemediationFailed", `The agent of ${by} has failed.`, "See that operator's log.");
  if (outcome === "running") return doubt("RemediationRunning", `The agent of ${by} has not finished.`, "");
  return {
    power: "off",
    by,
    evidence: [`Its agent ${used} succeeded, and it was made after the host was last heard.`],
  };
}

class FenceAgents implements ProofSource {
  readonly #config: Config;
  readonly #context: SourceContext;
  readonly #store = new Store<Remediation>();
  readonly #ofHost = this.#store.index(({ host }) => [host]);
  readonly #closed = new AbortController();
  #error: unknown;

  constructor(config: Config, context: SourceContext) {
    this.#config = config;
    this.#context = context;
  }

  watch(onChange: (host: string) => void): Promise<void> {
    const { client, clock } = this.#context;
    this.#store.onChange((now) => now && onChange(now.host));
    return new Promise((tried) => {
      const onHealth = (error: unknown): void => tried(void (this.#error = error));
      const selection = { namespace: this.#config.namespace };
      const options = { resource: REMEDIATIONS, selection, store: this.#store, slim, onHealth, clock };
      void new Informer(client, options).run(this.#closed.signal).then(tried);
    });
  }

  coverage(): Coverage {
    return this.#error ? { provable: false, ...this.#unreadable(this.#error) } : { provable: true, by: KIND };
  }

  async read(outage: Outage): Promise<Reading> {
    const { namespace } = this.#config;
    const newestFirst = this.#ofHost(outage.name).toSorted((a, b) => b.createdAt - a.createdAt);
    const proof = newestFirst.find((each) => judge(each, outage, this.#config).power === "off");
    try {
      // R6: the cache only says which object to read.
      const raw =
        proof && (await this.#context.client.get<RawRemediation>(REMEDIATIONS, { namespace, name: proof.name }));
      const remediation = proof ? raw && slim(raw) : newestFirst[0];
      if (remediation) return judge(remediation, outage, this.#config);
      if (this.#error) throw this.#error;
    } catch (error) {
      return { power: "unknown", ...this.#unreadable(error) };
    }
    const remedy = "Wait for Node Health Check to make one.";
    return doubt("NoRemediation", `No ${KIND} in namespace ${namespace} names it.`, remedy);
  }

  check(): Promise<CheckResult[]> {
    const { namespace, agents } = this.#config;
    const message = `Read in namespace ${namespace}. Trusted agents: ${agents.join(", ")}. Their wiring is not checked.`;
    const result = this.#error ? { status: "failed" as const, ...this.#unreadable(this.#error) } : undefined;
    return Promise.resolve([
      { subject: KIND, status: result?.status ?? "ok", message: result?.message ?? message, remedy: result?.remedy },
    ]);
  }

  close(): Promise<void> {
    return Promise.resolve(this.#closed.abort());
  }

  #unreadable(error: unknown): Cause {
    const remedy = isMissingApi(error)
      ? "Install medik8s's Fence Agents Remediation, or take fenceAgentsRemediation out of the config."
      : `Grant get, list and watch on ${REMEDIATIONS.plural} in namespace ${this.#config.namespace}.`;
    return { reason: "RemediationsUnreadable", message: `No ${KIND} can be read: ${messageOf(error)}.`, remedy };
  }
}

export const fenceAgents: SourceType<Config> = {
  schema,
  permissions: ({ namespace }) => [
    {
      subject: `right to read ${KIND}s`,
      without: "no fence of theirs counts",
      access: allow(READ, GROUP, REMEDIATIONS.plural, { namespace }),
    },
  ],
  create: (config, context) => Promise.resolve(new FenceAgents(config, context)),
};
