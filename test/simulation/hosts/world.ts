/** The part of a history's world that `watch-hosts` lives in. */
import { DEFAULT_HOSTS_POLICY, type HostsPolicy } from "../../../src/hosts/policy/settings.ts";
import type { Process } from "../kernel.ts";
import type { KubeVirt } from "../kubevirt.ts";
import type { Host } from "../truth.ts";
import type { Universe } from "../universe.ts";
import { InfraApi } from "./api.ts";
import { Bmc } from "./bmc.ts";
import { HostChecks } from "./checks.ts";
import { Metal } from "./machines.ts";
import { Watcher } from "./watcher.ts";

/** By then the first VMs have their hosts. */
const INSTALLED_AT_MS = 3000;

export class HostWatch {
  readonly policy: HostsPolicy;
  readonly infra: KubeVirt;
  readonly api: InfraApi;
  readonly checks: HostChecks;
  /** The one with the most VMs is first, and most faults strike it. */
  readonly metals: Metal[];
  readonly bmcs: Bmc[] = [];
  /** The present one of each replica. */
  readonly watchers: Watcher[] = [];
  readonly #all: Watcher[] = [];
  readonly #universe: Universe;

  constructor(universe: Universe, infra: KubeVirt) {
    this.#universe = universe;
    this.infra = infra;
    this.policy = { ...DEFAULT_HOSTS_POLICY, ...universe.setup.hosts!.policy };
    this.api = new InfraApi(universe, infra);
    this.checks = new HostChecks(universe, infra, this);
    this.metals = infra.hosts.map((host) => new Metal(universe, infra, this.api.leases, host));
    universe.kernel.after(INSTALLED_AT_MS, () => this.#install());
  }

  metalNamed = (name: string) => this.metals.find(({ host }) => host.name === name)!;
  hostChanged = ({ name }: Host) => this.metalNamed(name).changed();
  bmcOf = (metal: Metal) => this.bmcs.find((each) => each.metal === metal)!;

  start(index: number) {
    const dryRun = index === 1 && this.#universe.setup.hosts!.second === "dryRun";
    const name = `${dryRun ? "dry-watcher" : "watcher"}-${this.#all.length + 1}`;
    this.#all.push((this.watchers[index] = new Watcher(this.#universe, this, name, dryRun)));
  }

  /** A write of a watcher's has landed. */
  wrote(step: string, by: Process, { host }: Metal) {
    const universe = this.#universe;
    universe.checks.lastWriteAt = universe.kernel.now;
    universe.reach(`hosts: ${step}`, `${host.name}, by ${by.name}`);
    universe.stepBegan(step);
  }

  dispose() {
    for (const watcher of this.#all) watcher.dispose();
  }

  #install() {
    const universe = this.#universe;
    const { twin, spared, second } = universe.setup.hosts!;
    const load = ({ host }: Metal) => universe.guests().filter((guest) => guest.host === host).length;
    const [first] = this.metals.sort((a, b) => load(b) - load(a));
    if (twin) this.bmcs.push(new Bmc(universe, first, { uuid: first.uuid, powered: twin !== "off" }));
    for (const metal of this.metals.slice(twin && twin !== "beside" ? 1 : 0)) this.bmcs.push(new Bmc(universe, metal));
    if (spared && spared !== "own") this.infra.objects.nodes.change(first.host.name, { [spared]: true });
    this.start(0);
    if (second) this.start(1);
  }
}
