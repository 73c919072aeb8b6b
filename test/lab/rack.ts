import { type Bmcs, startBmcs } from "./bmc/index.ts";
import { Account } from "./bmc/model.ts";
import { type StandIn, startStandIn } from "./bmc/stand-in.ts";
import { Bridge, type BridgeOptions, type Controller } from "./bridge.ts";
import type { LabHost } from "./kubevirt/host.ts";
import type { KubeVirtInfra } from "./kubevirt/index.ts";
import type { Scene } from "./scene.ts";
import { eventually } from "./wait.ts";

const WATCH_HOSTS: Controller = {
  command: "watch-hosts",
  configKind: "HostsConfig",
  rbacFile: "deploy/watch-hosts/rbac.yaml",
  shippedName: "nodebridge-watch-hosts",
};
const SECRETS = { apiVersion: "v1", plural: "secrets" };
const RACK_LABEL = "lab/rack";
/** A BMC shows a ForceOff only some time after it has accepted it. */
export const RESET_MS = 2000;

/** One scene's KubeVirt hosts, the BMCs that are wired to their power, and the `watch-hosts` that guards them. */
export class Rack {
  readonly hosts: LabHost[] = [];
  /** The login of its stand-in BMCs. */
  readonly account = new Account();
  readonly #scene: Scene<KubeVirtInfra>;
  readonly #standIns = new Map<LabHost, StandIn>();
  readonly #wired: LabHost[] = [];
  #emulator: Promise<Bmcs> | undefined;

  constructor(scene: Scene<KubeVirtInfra>) {
    this.#scene = scene;
  }

  /** A host with a stand-in BMC of its own, with a system in the rack's one sushy-tools, or with no BMC. */
  async addHost(bmc: "stand-in" | "sushy-tools" | "none" = "stand-in", labels = {}): Promise<LabHost> {
    const { infra, name } = this.#scene;
    const host = await infra.addHost(this.#scene.nextName("host"), { labels: { [RACK_LABEL]: name, ...labels } });
    this.hosts.push(host);
    if (bmc === "stand-in") await this.#wireStandIn(host);
    if (bmc === "sushy-tools") await this.#wireEmulator(host);
    if (bmc !== "none") this.#wired.push(host);
    return host;
  }

  bmcOf(host: LabHost): StandIn {
    return this.#standIns.get(host)!;
  }

  /** An account, a Secret and a HostsConfig for the hosts so far. A replica is given the first one's `lease`. */
  async installWatcher({ config, ...options }: Partial<BridgeOptions> = {}): Promise<Bridge> {
    const { infra, lab } = this.#scene;
    const name = options.name ?? this.#scene.nextName("watcher");
    const bmcs = [...(this.#emulator ? [await this.#emulator] : []), ...this.#standIns.values()];
    const secretRef = { namespace: "kube-system", name: options.lease ?? name };
    if (bmcs.length > 0 && !options.lease) {
      const stringData = { ...bmcs[0].secret, "ca.crt": bmcs.map(({ secret }) => secret["ca.crt"]).join("\n") };
      await infra.admin.create(SECRETS, { namespace: secretRef.namespace }, { metadata: secretRef, stringData });
    }
    const redfish = bmcs.length > 0 ? bmcs.map(({ address }) => ({ address, secretRef: { ...secretRef } })) : undefined;
    const watcher = await Bridge.install(infra.plane, lab.directory, {
      ...options,
      name,
      controller: WATCH_HOSTS,
      config: { hostSelector: `${RACK_LABEL}=${this.#scene.name}`, redfish, ...config },
    });
    this.#scene.bridges.push(watcher);
    return watcher;
  }

  /** Also waits until the watcher has matched each host so far to its BMC. Do so before a fault. */
  async startWatcher(options?: Partial<BridgeOptions>): Promise<Bridge> {
    const watcher = await (await this.installWatcher(options)).start();
    await this.matched(watcher, this.#wired);
    return watcher;
  }

  /** Sends extra heartbeats to save time. */
  async matched(leader: Bridge, hosts: LabHost[]): Promise<void> {
    const matched = async () => {
      await Promise.all(this.hosts.map((host) => host.heartbeat()));
      const { body } = await leader.probe("/metrics");
      return hosts.every((host) => body.includes(`nodebridge_host_provable{host="${host.name}"} 1`));
    };
    await eventually(matched, { what: `the BMCs of ${this.#scene.name} to be matched`, intervalMs: 1000 });
  }

  async #wireStandIn(host: LabHost): Promise<void> {
    const system = { uuid: host.systemUuid, power: "On" };
    const bmc = await startStandIn([system]);
    this.#scene.defer(() => bmc.stop());
    this.#standIns.set(host, bmc);
    bmc.model.account = this.account;
    bmc.model.onForceOff = () => void setTimeout(() => void host.forceOff(), RESET_MS).unref();
    host.on("power", (state) => (system.power = state === "on" ? "On" : "Off"));
  }

  async #wireEmulator(host: LabHost): Promise<void> {
    const emulator = await (this.#emulator ??= this.#startEmulator());
    // One Secret serves the whole rack.
    Object.assign(this.account, { username: emulator.secret.username, password: emulator.secret.password });
    await emulator.add({ uuid: host.systemUuid, name: host.name });
    host.on("power", (state) => void emulator.setPower(host.systemUuid, state === "on" ? "On" : "Off"));
  }

  async #startEmulator(): Promise<Bmcs> {
    const onPower = (uuid: string, state: string) => {
      const host = this.hosts.find(({ systemUuid }) => systemUuid === uuid)!;
      return state === "Off" ? host.forceOff() : host.powerOn();
    };
    const emulator = await startBmcs({ directory: this.#scene.lab.directory, onPower, resetMs: RESET_MS });
    this.#scene.defer(() => emulator.stop());
    return emulator;
  }
}
