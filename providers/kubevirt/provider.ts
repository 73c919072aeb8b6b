import type { Provider, ProviderContext } from "../../src/provider/interface.ts";
import { check } from "./check.ts";
import type { KubeVirtConfig } from "./config.ts";
import { idOf, machineOf } from "./identity.ts";
import { inspect, type Parts } from "./inspector.ts";
import { BootHistory } from "./boot-history.ts";
import { identify } from "./matcher.ts";
import { handlesOf } from "./model.ts";
import type { Port } from "./port.ts";
import { SnapshotReader } from "./snapshot.ts";
import { AbsenceScanner } from "./absence-scan.ts";
import { Watcher } from "./watcher.ts";
import { Writer } from "./writer.ts";

/** All its I/O goes through the port and all its time through the clock, so it runs unchanged on a model of either. */
export class KubeVirtProvider implements Provider {
  readonly name: string;
  readonly drivers: readonly string[];
  readonly endpoints: readonly string[];
  /** `removevolume` takes no precondition. */
  readonly conditionalDetach = false;
  readonly #parts: Parts;
  readonly #writer: Writer;

  /** The port's caches must still be empty. */
  constructor(config: KubeVirtConfig, port: Port, { clock, log }: Pick<ProviderContext, "clock" | "log">) {
    this.name = config.name;
    this.drivers = config.drivers;
    this.endpoints = [`${port.endpoint} (namespace ${port.namespace})`];
    const history = new BootHistory(clock, config.trustHostTaint);
    const watcher = new Watcher(port, history, clock, log);
    const scanner = new AbsenceScanner(port, history, config, clock);
    const reader = new SnapshotReader(port, history, watcher, clock);
    this.#parts = { port, clock, history, watcher, scanner, reader, config };
    this.#writer = new Writer(this.#parts);
  }

  watch: Provider["watch"] = (onChange) => this.#parts.watcher.start(onChange);
  identify: Provider["identify"] = (node, fresh) => identify(this.#parts, node, fresh);
  inspect: Provider["inspect"] = (vm, inquiry) => inspect(this.#parts, vm, inquiry);
  detach: Provider["detach"] = (vm, disks, preconditions) => this.#writer.detach(vm, disks, preconditions);
  powerOff: Provider["powerOff"] = (vm, preconditions) => this.#writer.powerOff(vm, preconditions);
  powerOn: Provider["powerOn"] = (vm, preconditions) => this.#writer.powerOn(vm, preconditions);
  check: Provider["check"] = (needs) => check(this.#parts.port, this.#parts.config, needs, this.#parts.scanner.hosts);
  reload: Provider["reload"] = () => this.#parts.port.reload();

  *holders(): ReturnType<Provider["holders"]> {
    const { vms, vmis } = this.#parts.port.caches;
    const withoutVm = [...vmis.values()].filter(({ name, owner }) => vms.get(name)?.uid !== owner);
    for (const { name, uid, selected } of [...vms.values(), ...withoutVm].map(machineOf)) {
      const handles = (): string[] => {
        const [vm, vmi] = [vms.get(name), vmis.get(name)];
        const plugs = [
          ...(vm?.uid === uid ? [...vm.plugs, ...vm.adding] : []),
          ...(vmi?.owner === uid ? [...vmi.plugs, ...vmi.unplugging] : []),
        ];
        // Only the VM knows which claims it owns.
        const fixed = plugs.filter(({ removable }) => !removable).map((plug) => plug.name);
        return [...new Set(plugs.filter((plug) => !fixed.includes(plug.name)).flatMap(handlesOf))];
      };
      if (selected) yield { vm: { id: idOf({ name, uid }), name }, handles };
    }
  }

  close(): Promise<void> {
    this.#parts.watcher.close();
    this.#parts.port.close();
    return Promise.resolve();
  }
}
