import type { Cause, CheckResult, Identification, Needs, NodeIdentifiers } from "../../src/provider/interface.ts";
import type { Provider, ProviderContext, Volume } from "../../src/provider/interface.ts";
import { failedIdentification, providerError } from "../../src/provider/unknown.ts";
import { check, checkHandles } from "./check.ts";
import { disksOf } from "./disks.ts";
import { isDiskId, isFileShare, normalId } from "./handles.ts";
import { type Identifiers, idOf, match, parseIdentifiers, uuidsOf } from "./identity.ts";
import type { VSphereConfig } from "./config/schema.ts";
import { Inspector } from "./inspector.ts";
import { Inventory } from "./inventory.ts";
import type { VmFacts } from "./model.ts";
import type { VCenter, Workload } from "./port.ts";
import { findCached, findFresh, vmsOf } from "./search.ts";
import { Writer } from "./writer.ts";

export interface Ports {
  vCenters: readonly VCenter[];
  workload: Workload;
  reload(): Promise<void>;
}

/** All its I/O goes through the ports and all its time through the clock, so it runs unchanged on a model of either. */
export class VSphereProvider implements Provider {
  readonly name: string;
  readonly drivers: readonly string[];
  readonly endpoints: readonly string[];
  readonly conditionalDetach = true;
  /** As shipped: up to 150 s to replace a leader that died with the node, a reconcile each minute, and the attach. */
  readonly republishMs = 4 * 60_000;
  readonly #ports: Ports;
  readonly #inventories: Inventory[];
  readonly #inspector: Inspector;
  readonly #writer: Writer;

  constructor(config: VSphereConfig, ports: Ports, { clock, log }: Pick<ProviderContext, "clock" | "log">) {
    this.name = config.name;
    this.drivers = config.drivers;
    this.endpoints = ports.vCenters.map(({ endpoint }) => `https://${endpoint}/sdk`);
    this.#ports = ports;
    this.#inventories = ports.vCenters.map((vCenter) => new Inventory(vCenter, clock, log));
    this.#inspector = new Inspector({ inventories: this.#inventories, workload: ports.workload, config, clock });
    this.#writer = new Writer(this.#inspector, { clock, log });
  }

  inspect: Provider["inspect"] = (vm, inquiry) => this.#inspector.inspect(vm, inquiry);
  detach: Provider["detach"] = (vm, disks, preconditions) => this.#writer.detach(vm, disks, preconditions);
  powerOff: Provider["powerOff"] = (vm, preconditions) => this.#writer.setPower(vm, false, preconditions);
  powerOn: Provider["powerOn"] = (vm, preconditions) => this.#writer.setPower(vm, true, preconditions);
  reload: Provider["reload"] = () => this.#ports.reload();

  async watch(onChange: (vmId?: string) => void): Promise<void> {
    await Promise.all(this.#inventories.map((inventory) => inventory.watch(onChange)));
  }

  async identify(node: NodeIdentifiers, fresh: boolean): Promise<Identification> {
    const ids = parseIdentifiers(node);
    const keys = [...uuidsOf(ids), ...ids.names];
    if (keys.length === 0) return { kind: "foreign" };
    // A node that names another cloud is matched only from the cache, so that our outage can't hold it up.
    const otherCloud = !ids.ours && Boolean(node.providerId);
    try {
      const cached = (): Identification => match(ids, vmsOf(findCached(this.#inventories, keys)));
      if (!fresh || (otherCloud && cached().kind === "foreign")) return cached();
      return match(ids, await this.#candidates(ids));
    } catch (error) {
      return failedIdentification(providerError("vCenter", error), otherCloud);
    }
  }

  *holders(): ReturnType<Provider["holders"]> {
    for (const inventory of this.#inventories) {
      for (const vm of inventory.vms()) {
        const id = idOf(vm);
        const handles = (asked: readonly string[] = []): string[] =>
          disksOf(inventory.reading(vm), asked, this.#inspector.aliases.of).disks.flatMap((disk) =>
            disk.removable ? disk.handles : [],
          );
        if (id !== undefined && !vm.template) yield { vm: { id, name: vm.name }, handles };
      }
    }
  }

  async volumeHealth(volumes: readonly Volume[]): Promise<({ handle: string } & Cause)[]> {
    const handles = volumes.map(({ handle }) => handle).filter((handle) => isDiskId(handle) || isFileShare(handle));
    const ids = handles.map(normalId);
    if (ids.length === 0) return [];
    const answers = await Promise.all(this.#ports.vCenters.map((vCenter) => vCenter.queryVolumes(ids))).catch(
      () => undefined,
    );
    const known = new Set(answers?.flat().map(({ id }) => normalId(id)) ?? ids);
    return handles
      .filter((handle) => !known.has(normalId(handle)))
      .map((handle) => ({
        handle,
        reason: "MissingFromCns",
        message: `CNS does not know volume ${handle}, so the CSI driver fails with "not found in QueryVolume".`,
        remedy: "If its disk still exists, register it with CNS again before a pod needs it.",
      }));
  }

  async check(needs: Needs): Promise<CheckResult[]> {
    const { workload, vCenters } = this.#ports;
    const nodeIds = await workload.nodeIds().catch(() => []);
    const checks = vCenters.map((vCenter) => check(vCenter, needs, nodeIds));
    return (await Promise.all([...checks, checkHandles(workload)])).flat();
  }

  async close(): Promise<void> {
    for (const inventory of this.#inventories) inventory.close();
    await Promise.all(this.#ports.vCenters.map((vCenter) => vCenter.close()));
  }

  async #candidates(ids: Identifiers): Promise<VmFacts[]> {
    if (ids.names.length === 0) return vmsOf(await findFresh(this.#inventories, uuidsOf(ids)));
    return (await Promise.all(this.#ports.vCenters.map((vCenter) => vCenter.listAll()))).flatMap(({ vms }) => vms);
  }
}
