import { readFileSync } from "node:fs";
import { CHART } from "../deploy/chart.ts";
import type { AuditEntry } from "../lab/audit.ts";
import { isReady, LEASES } from "../lab/cluster.ts";
import { run } from "../lab/process.ts";
import { BRIDGE_IMAGE } from "./images.ts";
import type { Machine } from "./machine.ts";
import { type Stage, until } from "./stage.ts";

const WHERE = { namespace: "kube-system", name: "nodebridge" };
const SECRET = { ...WHERE, name: "provider" };
const SECRETS = { apiVersion: "v1", plural: "secrets" };

/** The chart, installed with its defaults but for the provider and a short `powerOffAfter`. */
export class Release {
  readonly #stage: Stage;

  constructor(stage: Stage) {
    this.#stage = stage;
  }

  get pods(): any[] {
    const all = this.#stage.cluster.pods.all();
    return all.filter(({ metadata }) => metadata.labels?.["app.kubernetes.io/component"] === "controller");
  }

  async install(policy: object = { powerOffAfter: "30s" }, more: object = {}): Promise<void> {
    const { provider, files, values } = await this.#credentials();
    await this.#stage.cluster.client.create(
      SECRETS,
      { namespace: WHERE.namespace },
      { metadata: SECRET, stringData: files },
    );
    const config = { providers: [{ ...provider, secretRef: SECRET }], policy };
    await this.#helm(["install", WHERE.name, CHART, "--values=-"], { image: BRIDGE_IMAGE, config, ...values, ...more });
  }

  async uninstall(): Promise<void> {
    await this.#helm(["uninstall", WHERE.name]);
  }

  /** Waits for two ready replicas, and for their word that each of these nodes could be recovered. */
  async guards(machines: Machine[]): Promise<void> {
    await until("two ready replicas", () => this.pods.filter(isReady).length === 2);
    for (const machine of machines) {
      await until(`the match of ${machine.name} to be confirmed`, () => {
        const { vm, phase } = this.#stage.recordOf(machine);
        return vm.confirmed === true && phase === "Healthy";
      });
    }
  }

  lease(): Promise<any> {
    return this.#stage.cluster.client.get(LEASES, WHERE);
  }

  leader(): Promise<Machine> {
    return until("a leader", async () => {
      const { holderIdentity } = (await this.lease()).spec;
      const pod = this.pods.find(({ metadata }) => holderIdentity.startsWith(metadata.name));
      return this.#stage.machines.named(pod.spec.nodeName)!;
    });
  }

  /** To the workload cluster, but for Leases. */
  writes(): AuditEntry[] {
    const writes = this.#stage.lab.plane.writesBy({ ...WHERE, serviceAccount: WHERE.name });
    return writes.filter(({ resource }) => resource !== "leases");
  }

  /** All that it has done beyond keeping records. */
  async forced(): Promise<string[]> {
    const inCluster = this.writes().filter(({ resource }) => resource !== "nodevms" && resource !== "events");
    return [
      ...inCluster.map(({ verb, resource, name }) => `${verb} ${resource} ${name}`),
      ...(await this.#stage.infra.bridgeWrites()).map(({ action, vm }) => `${action} ${vm}`),
    ];
  }

  /** The lab gives credentials as files of this machine. A pod gets them from a Secret. */
  async #credentials() {
    const { infra, provider: via } = this.#stage;
    const { kubeconfig, configFile, ...provider } = (await infra.providerConfig({ via })) as Record<string, string>;
    if (kubeconfig) return { provider, files: { kubeconfig: readFileSync(kubeconfig, "utf8") }, values: {} };
    const conf = readFileSync(configFile!, "utf8").replace(/^ca-file = .*/m, 'ca-file = "/etc/vsphere/ca.pem"');
    const values = {
      extraVolumes: [{ name: "ca", secret: { secretName: SECRET.name, items: [{ key: "ca.pem", path: "ca.pem" }] } }],
      extraVolumeMounts: [{ name: "ca", mountPath: "/etc/vsphere" }],
    };
    return { provider, files: { "vsphere.conf": conf, "ca.pem": via.caPem }, values };
  }

  #helm(args: string[], values: object = {}): Promise<string> {
    const { directory, plane } = this.#stage.lab;
    const env = { PATH: process.env["PATH"], HOME: directory, KUBECONFIG: plane.adminKubeconfig };
    return run("helm", [...args, `--namespace=${WHERE.namespace}`], { env, input: JSON.stringify(values) });
  }
}
